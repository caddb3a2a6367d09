import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Stream;

/** A network that fails when it is told to. */
final class Proxy implements AutoCloseable {
    final AtomicInteger dials = new AtomicInteger();
    /** Cuts the connection in place of passing on the chunk that brings this to 0. */
    final AtomicInteger chunksLeft = new AtomicInteger(-1);
    /** The bytes that were lost to silence. */
    final AtomicInteger swallowed = new AtomicInteger();
    volatile Server target;
    /** Lasts until the next cut. */
    volatile boolean silent;
    volatile boolean refusing;
    /** Whether a cut leaves the server's side open, so that it still believes in the connection. */
    volatile boolean halfOpen;

    private final ServerSocket listener = new ServerSocket(0, 50, InetAddress.getLoopbackAddress());
    private final List<Socket> near = new CopyOnWriteArrayList<>();
    private final List<Socket> far = new CopyOnWriteArrayList<>();

    private interface Step {
        void run() throws IOException;
    }

    Proxy(Server server) throws IOException {
        target = server;
        inBackground(() -> {
            while (true) {
                Socket client = listener.accept();
                dials.incrementAndGet();
                if (refusing) {
                    client.close();
                    continue;
                }
                Socket upstream = new Socket(InetAddress.getLoopbackAddress(), target.port());
                near.add(client);
                far.add(upstream);
                inBackground(() -> copy(client, upstream));
                inBackground(() -> copy(upstream, client));
            }
        });
    }

    String url() {
        return "ws://127.0.0.1:" + listener.getLocalPort();
    }

    void cut() throws IOException {
        List<Socket> open = Stream.concat(near.stream(), halfOpen ? Stream.empty() : far.stream()).toList();
        silent = false;
        for (Socket socket : open) {
            socket.close();
        }
    }

    private void copy(Socket from, Socket to) throws IOException {
        to.setTcpNoDelay(true);
        byte[] chunk = new byte[1 << 16];
        for (int size = from.getInputStream().read(chunk); size >= 0; size = from.getInputStream().read(chunk)) {
            if (chunksLeft.decrementAndGet() == 0) {
                cut();
            } else if (silent) {
                swallowed.addAndGet(size);
            } else {
                to.getOutputStream().write(chunk, 0, size);
            }
        }
        to.close();
    }

    private static void inBackground(Step step) {
        Thread thread = new Thread(() -> {
            try {
                step.run();
            } catch (IOException closed) {
                // A cut, or the end of the test.
            }
        });
        thread.setDaemon(true);
        thread.start();
    }

    @Override
    public void close() throws IOException {
        listener.close();
        halfOpen = false;
        cut();
    }
}
