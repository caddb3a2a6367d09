import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.URI;

/** A process that serves ../agents.py. It exits when this one does, since its input then ends. */
final class Server implements AutoCloseable {
    final Process process;
    final String url;

    Server(int port) {
        this(port, "");
    }

    /** With a path, it serves TLS, and writes its authority's certificate there. */
    Server(int port, String authority) {
        try {
            process = new ProcessBuilder(System.getenv("PYTHON"), System.getenv("AGENTS"), "" + port, authority)
                    .start();
            new Thread(() -> process.errorReader().lines().forEach(System.err::println)).start();
            url = process.inputReader().readLine();
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    int port() {
        return URI.create(url).getPort();
    }

    @Override
    public void close() {
        process.destroyForcibly().onExit().join();
    }
}
