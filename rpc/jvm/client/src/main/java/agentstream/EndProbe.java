package agentstream;

import java.util.concurrent.TimeUnit;

/**
 * Finds a closed socket that java.net.http has not reported.
 *
 * <p>If the end of input comes while the listener still has the last message, the JDK's WebSocket (17 to 25 at least)
 * throws an InternalError on a thread of its own, and calls neither onClose nor onError. Only a write shows the loss
 * then: the first draws the peer's reset, the second fails, and the third is told so. Left to heartbeats, that takes
 * half a minute. So a few extra ones follow the last message of each burst.
 */
final class EndProbe {
    /** The silence before each heartbeat. The later ones are for a reset that has far to come. */
    private static final long[] PAUSES_MILLIS = {100, 20, 20, 1000, 20};

    private final Runnable sendHeartbeat;
    private boolean heard;
    private boolean running;
    private int step;

    EndProbe(Runnable sendHeartbeat) {
        this.sendHeartbeat = sendHeartbeat;
    }

    synchronized void onInput() {
        heard = running;
        if (!running) {
            running = true;
            step = 0;
            plan();
        }
    }

    private void plan() {
        Threads.TIMER.schedule(this::check, PAUSES_MILLIS[step], TimeUnit.MILLISECONDS);
    }

    private void check() {
        boolean silent;
        synchronized (this) {
            silent = !heard;
            heard = false;
            step = silent ? step + 1 : 0;
            running = step < PAUSES_MILLIS.length;
            if (running) {
                plan();
            }
        }
        if (silent) {
            sendHeartbeat.run();
        }
    }
}
