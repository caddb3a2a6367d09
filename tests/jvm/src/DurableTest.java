import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import agentstream.AgentClient;
import agentstream.AgentStream;
import agentstream.Bytes;
import agentstream.CommandError;
import agentstream.Disconnected;
import agentstream.ErrorCode;
import agentstream.Limits;
import agentstream.StreamConsumer;
import com.example.agents.Lab;
import com.example.agents.Writer;
import java.io.IOException;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Calls that outlive their connection. */
class DurableTest extends Support {
    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void aCutAtAnyMessageLosesAndRepeatsNothingInNestedStreamsBothWays(boolean halfOpen) throws IOException {
        try (Proxy proxy = new Proxy(SERVER);
                AgentClient far = connect(proxy.url(), Limits.DEFAULT.withWindowItems(2))) {
            proxy.halfOpen = halfOpen;
            int chunk = 0;
            do {
                proxy.chunksLeft.set(++chunk);
                AgentStream<AgentStream<Long>> rows = AgentStream.of(List.of(
                        AgentStream.of(range(1, 4)), AgentStream.of(range(0, 0)), AgentStream.of(range(4, 6))));
                List<List<Long>> grid = new ArrayList<>();
                new Lab(far.durable(), name + chunk).grid(rows).consume().forEach(row -> grid.add(all(row)));
                assertEquals(List.of(List.of(-1L, -2L, -3L), List.of(), List.of(-4L, -5L)), grid, "cut " + chunk);
                assertEquals(1, new Lab(client, name + chunk).seen("started").join());
            } while (proxy.chunksLeft.get() <= 0);
            assertTrue(chunk > 10 && proxy.dials.get() > 10, chunk + " cuts, " + proxy.dials + " dials");
        }
    }

    @Test
    void aCutInsideALargeValueLosesNothing() throws IOException {
        List<Bytes> blobs = Collections.nCopies(3, Bytes.of(new byte[300_000]));
        try (Proxy proxy = new Proxy(SERVER); AgentClient far = AgentClient.connect(proxy.url())) {
            Lab session = new Lab(far.durable(), name);
            for (int chunk = 2; chunk < 40; chunk += 4) {
                proxy.chunksLeft.set(chunk);
                assertEquals(blobs, all(session.mirror(AgentStream.of(blobs))));
                proxy.chunksLeft.set(chunk / 2);
                assertEquals(1_000_000, session.zeros(1_000_000).join().size());
            }
        }
    }

    @Test
    void aDroppedCallRunsOnAndAnotherClientAttaches() {
        StreamConsumer<Long> first = new Lab(client.durable(), name).count(50).consume();
        String callId = first.callId().orElseThrow();
        first.drop().join();
        awaitSeen("stopped");
        try (AgentClient other = AgentClient.connect(SERVER.url)) {
            assertEquals(range(0, 50), all(Lab.attach(other, callId).count()));
            assertEquals(range(45, 50), all(Lab.attach(other, callId).count().skip(45)));
            assertEquals(range(0, 50), all(new Lab(other.durable(callId), name).count(50)));
            fails(CommandError.class, ErrorCode.CONFLICT,
                    new Lab(other.durable(callId), name).count(9).consume().pull());
            fails(CommandError.class, ErrorCode.BAD_REQUEST, Lab.attach(other, callId).zeros());
            fails(CommandError.class, ErrorCode.NOT_FOUND, Lab.attach(other, "unknown").zeros());
        }
        assertEquals(1, lab.seen("started").join());
    }

    @Test
    void theNewestReaderTakesOver() {
        StreamConsumer<Long> old = new Lab(client.durable(name), name).count(1, null, true).consume();
        old.pull().join();
        StreamConsumer<Long> fresh = Lab.attach(client, name).count().consume();
        assertEquals(Optional.of(0L), fresh.pull().join());
        fails(CommandError.class, ErrorCode.CONFLICT, old.pull());
        fresh.cancel().join();
        awaitSeen("stopped");
    }

    @Test
    void closingTheClientLeavesTheCallRunningUntilItIsCancelled() {
        try (AgentClient other = AgentClient.connect(SERVER.url)) {
            new Lab(other.durable(name), name).wait_();
            awaitSeen("started");
        }
        assertEquals(0, lab.seen("stopped").join());
        client.cancel(name).join();
        awaitSeen("stopped");
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void aCancelThatFindsNoConnectionWaitsForTheNext(boolean streaming) throws IOException {
        try (Proxy proxy = new Proxy(SERVER); AgentClient far = AgentClient.connect(proxy.url())) {
            Lab session = new Lab(far.durable(), name);
            StreamConsumer<Long> stream = session.count(1, null, true).consume();
            CompletableFuture<?> call = streaming ? stream.pull() : session.wait_();
            until(() -> lab.seen("started").join() == 1 && call.isDone() == streaming);
            proxy.refusing = true;
            proxy.cut();
            until(() -> proxy.dials.get() > 1);
            CompletableFuture<Void> confirmed = stream.cancel();
            call.cancel(false);
            proxy.refusing = false;
            confirmed.join();
            awaitSeen("stopped");
        }
    }

    @Test
    void theClientGivesUpAfterReconnectFor() throws IOException {
        try (Proxy proxy = new Proxy(SERVER);
                AgentClient far = connect(proxy.url(), Limits.DEFAULT.withReconnectFor(Duration.ofMillis(200)))) {
            StreamConsumer<Long> stream = new Lab(far.durable(name), name).count(1, null, true).consume();
            stream.pull().join();
            proxy.refusing = true;
            proxy.cut();
            assertTrue(fails(Disconnected.class, ErrorCode.UNAVAILABLE, stream.pull()).getMessage().contains(name));
        }
    }

    @Test
    void aServerWithAnotherStoreNeitherResumesNorStartsACallAgain() throws IOException {
        try (Server first = new Server(0); Proxy proxy = new Proxy(first);
                AgentClient far = AgentClient.connect(proxy.url())) {
            Lab session = new Lab(far.durable(), name);
            StreamConsumer<Long> accepted = session.count(1, null, true).consume();
            accepted.pull().join();
            proxy.silent = true;
            CompletableFuture<Void> unaccepted =
                    new Lab(far.durable().withMetadata(Map.of("padding", "x".repeat(5000))), name).wait_();
            // More than heartbeats and credit come to, so the call is among it.
            until(() -> proxy.swallowed.get() > 5000);
            proxy.target = SERVER;
            proxy.cut();
            fails(CommandError.class, ErrorCode.NOT_FOUND, accepted.pull());
            assertTrue(fails(Disconnected.class, ErrorCode.UNAVAILABLE, unaccepted).getMessage().contains("store"));
            assertEquals(0, lab.seen("started").join());
        }
    }

    @Test
    void triggersRunNowAndSchedulesWait() {
        Writer writer = new Writer(client, name);
        String later = writer.schedule(Instant.now().plusSeconds(3600)).add(100L).join();
        assertEquals(5, Writer.attach(client, writer.trigger().add(5L).join()).add().join());
        client.cancel(later).join();
        assertEquals(6, writer.add().join());
    }
}
