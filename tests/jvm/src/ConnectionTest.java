import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import agentstream.AgentClient;
import agentstream.CommandError;
import agentstream.Disconnected;
import agentstream.ErrorCode;
import agentstream.InvocationFailed;
import agentstream.Limits;
import agentstream.Outcome;
import agentstream.StreamConsumer;
import com.example.agents.Lab;
import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.Test;

/** Dialling, liveness, and the ways that a connection ends. */
class ConnectionTest extends Support {
    @Test
    void theTokenAndMetadataReachTheAgent() {
        try (AgentClient known = AgentClient.builder(" " + SERVER.url + "\r\n").token("ada\n").connect()) {
            Lab traced = new Lab(known.withMetadata(Map.of("trace", "t1")), name);
            assertEquals(List.of("ada", "t1"), traced.caller().join());
            assertTrue(known.manifest().join().contains("\"Writer\""));
        }
    }

    @Test
    void aBadAddressOrTokenNamesItsCause() throws IOException {
        assertEquals(ErrorCode.UNAUTHORIZED, assertThrows(CommandError.class,
                AgentClient.builder(SERVER.url).header("Authorization", "Bearer wrong")::connect).code());
        for (String url : List.of("localhost:7878", "127.0.0.1:7878", "ftp://127.0.0.1", "")) {
            assertTrue(assertThrows(IllegalArgumentException.class, () -> AgentClient.builder(url)).getMessage()
                    .contains("ws://"));
        }
        try (Proxy proxy = new Proxy(SERVER)) {
            proxy.refusing = true;
            assertTrue(assertThrows(Disconnected.class, () -> AgentClient.connect(proxy.url())).getMessage()
                    .startsWith("cannot connect to " + proxy.url()));
        }
    }

    @Test
    void aLostCallIsNotSentAgainAndTheNextOneDialsWithAFreshToken() throws IOException {
        AtomicInteger tokens = new AtomicInteger();
        try (Proxy proxy = new Proxy(SERVER);
                AgentClient far = AgentClient.builder(proxy.url()).token(() -> "t" + tokens.incrementAndGet())
                        .connect()) {
            CompletableFuture<Void> call = new Lab(far, name).wait_();
            awaitSeen("started");
            proxy.cut();
            fails(Disconnected.class, ErrorCode.UNAVAILABLE, call);
            assertEquals("t2", new Lab(far, name).caller().join().get(0));
            assertEquals(1, lab.seen("started").join());
        }
    }

    @Test
    void heartbeatsKeepAnIdleConnectionAndFindASilentOne() throws IOException {
        try (Proxy proxy = new Proxy(SERVER);
                AgentClient far = connect(proxy.url(), Limits.DEFAULT.withHeartbeat(Duration.ofSeconds(1)))) {
            StreamConsumer<Long> slow = new Lab(far, name).count(1, 2.5, true).consume();
            assertEquals(Optional.of(0L), slow.pull().join());
            proxy.silent = true;
            CompletableFuture<Long> total = new Lab(far, name).total(endless());
            assertTrue(fails(Disconnected.class, ErrorCode.UNAVAILABLE, slow.pull()).getMessage().contains("lost"));
            fails(Disconnected.class, ErrorCode.UNAVAILABLE, total);
            assertEquals(Outcome.DISCONNECTED, closed.join());
            awaitSeen("stopped");
        }
    }

    @Test
    void aKilledServerIsNeverAnEndAndAShutdownIsUnavailable() {
        try (Server first = new Server(0); AgentClient own = AgentClient.connect(first.url)) {
            Lab session = new Lab(own, name);
            StreamConsumer<Long> stream = session.count(1, null, true).consume();
            stream.pull().join();
            first.process.destroyForcibly().onExit().join();
            fails(Disconnected.class, ErrorCode.UNAVAILABLE, stream.pull());
            assertEquals(Optional.of(Outcome.DISCONNECTED), stream.outcome());
            try (Server second = new Server(first.port())) {
                stream = session.count(1, null, true).consume();
                stream.pull().join();
                second.process.toHandle().destroy();
                fails(InvocationFailed.class, ErrorCode.UNAVAILABLE, stream.pull());
            }
        }
    }

    @Test
    void aDeadlineHoldsEvenIfTheServerIsOutOfReach() throws IOException {
        try (Proxy proxy = new Proxy(SERVER); AgentClient far = AgentClient.connect(proxy.url())) {
            proxy.silent = true;
            fails(InvocationFailed.class, ErrorCode.TIMEOUT,
                    new Lab(far.withTimeout(Duration.ofMillis(50)), name).total(endless()));
            assertEquals(Outcome.INVOCATION_FAILED, closed.join());
            proxy.cut();
        }
    }

    @Test
    void timingOutTheFutureCancelsTheCall() {
        CompletableFuture<Void> call = lab.wait_();
        awaitSeen("started");
        assertFalse(call.isDone());
        call.orTimeout(1, TimeUnit.MILLISECONDS);
        awaitSeen("stopped");
    }
}
