import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import agentstream.AgentClient;
import agentstream.AgentStream;
import agentstream.AgentStreamException;
import agentstream.ErrorCode;
import agentstream.Limits;
import agentstream.Outcome;
import com.example.agents.Lab;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BooleanSupplier;
import java.util.stream.LongStream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Timeout;

/** A client and a session of its own for each test. No test may leave a connection's thread behind. */
@Timeout(value = 60, threadMode = Timeout.ThreadMode.SEPARATE_THREAD)
abstract class Support {
    static final Server SERVER = new Server(0);

    final String name = UUID.randomUUID().toString();
    final AgentClient client = AgentClient.connect(SERVER.url);
    final Lab lab = new Lab(client, name);
    final CompletableFuture<Outcome> closed = new CompletableFuture<>();

    @AfterEach
    @Timeout(value = 20, threadMode = Timeout.ThreadMode.SEPARATE_THREAD)
    void leavesNothingBehind() {
        client.close();
        until(() -> Thread.getAllStackTraces().keySet().stream()
                .noneMatch(thread -> thread.getName().equals("agentstream-writer")));
    }

    static AgentClient connect(String url, Limits limits) {
        return AgentClient.builder(url).limits(limits).connect();
    }

    static void until(BooleanSupplier condition) {
        while (!condition.getAsBoolean()) {
            LockSupport.parkNanos(TimeUnit.MILLISECONDS.toNanos(2));
            if (Thread.interrupted()) {
                throw new AssertionError("the condition never came true");
            }
        }
    }

    static List<Long> range(long from, long to) {
        return LongStream.range(from, to).boxed().toList();
    }

    static <T> List<T> all(AgentStream<T> stream) {
        return stream.consume().toList().join();
    }

    static <E extends AgentStreamException> E fails(Class<E> type, ErrorCode code, CompletableFuture<?> future) {
        Throwable cause = assertThrows(CompletionException.class, future::join).getCause();
        assertEquals(type, cause.getClass(), cause::toString);
        assertEquals(code, type.cast(cause).code(), cause::toString);
        return type.cast(cause);
    }

    /** Counts from 0 for ever, and reports its outcome to {@link #closed}. */
    AgentStream<Long> endless() {
        Iterable<Long> numbers = () -> LongStream.iterate(0, number -> number + 1).iterator();
        return AgentStream.of(numbers).onClose(closed::complete);
    }

    void awaitSeen(String event) {
        until(() -> lab.seen(event).join() == 1);
    }
}
