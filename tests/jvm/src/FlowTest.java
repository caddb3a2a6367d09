import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import agentstream.AgentClient;
import agentstream.AgentStream;
import agentstream.AgentStreamException;
import agentstream.Bytes;
import agentstream.CommandError;
import agentstream.ErrorCode;
import agentstream.InvalidValue;
import agentstream.Limits;
import agentstream.ProducerFailed;
import agentstream.StreamConsumer;
import com.example.agents.Lab;
import com.example.agents.Writer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

/** Credit, large values and limits. */
class FlowTest extends Support {
    private static final int MIB = 1 << 20;

    @Test
    void aReaderThatStopsHoldsTheProducerWithinItsWindow() {
        try (StreamConsumer<Bytes> tiny = lab.blobs(1).withWindow(8).consume();
                StreamConsumer<Bytes> large = new Lab(client, name + "!").blobs(MIB).consume()) {
            tiny.pull().join();
            large.pull().join();
            assertEquals(range(0, 5000), all(lab.count(5000)));
            assertEquals(8, lab.seen("made").join());
            assertTrue(new Lab(client, name + "!").seen("made").join() <= 4);
        }
    }

    @Test
    void anEndlessInputStopsWhenTheServerDoesNotRead() {
        AtomicInteger made = new AtomicInteger();
        Bytes blob = Bytes.of(new byte[MIB]);
        Iterable<Bytes> blobs = () -> Stream.generate(() -> blob).peek(each -> made.incrementAndGet()).iterator();
        try (StreamConsumer<Bytes> mirror = lab.mirror(AgentStream.of(blobs)).consume()) {
            mirror.pull().join();
            assertEquals(range(0, 5000), all(lab.count(5000)));
            assertTrue(made.get() <= 8, made + " were made");
        }
    }

    /** With one more item each they would need more than twice the heap. */
    @Test
    void tenThousandStreamsThatArePulledOnceStayWithinTheBudget() {
        try (AgentClient small = connect(SERVER.url, Limits.DEFAULT.withMaxBufferedBytes(16 * MIB))) {
            Lab session = new Lab(small, name);
            List<StreamConsumer<Bytes>> streams = Stream.generate(() -> session.blobs(64 << 10).consume())
                    .limit(10_000).toList();
            streams.stream().map(stream -> stream.pull().thenApply(item -> item.get().size())).toList()
                    .forEach(size -> assertEquals(64 << 10, size.join()));
            for (int i = 0; i < 100; i++) {
                assertTrue(streams.get(9_999).pull().join().isPresent());
            }
        }
    }

    @Test
    void itemsLargerThanTheWindowCrossInBothDirectionsAtOnce() {
        Random random = new Random(1);
        List<Bytes> blobs = Stream.of(0, 96 << 10, 3 * MIB, 1, MIB, MIB, 5 * MIB, 7).map(size -> {
            byte[] bytes = new byte[size];
            random.nextBytes(bytes);
            return Bytes.of(bytes);
        }).toList();
        CompletableFuture<List<Long>> sibling = lab.count(3000).consume().toList();
        assertEquals(blobs, all(lab.mirror(AgentStream.of(blobs))));
        assertEquals(range(0, 3000), sibling.join());
    }

    @Test
    void argumentsAndResultsBeyondTheValueCreditWaitTheirTurn() {
        Map<String, List<String>> value = Map.of("k".repeat(70_000), List.of("\u00e9".repeat(MIB)));
        Stream.generate(() -> lab.texts(value).thenApply(value::equals)).limit(20).toList()
                .forEach(same -> assertTrue(same.join()));
    }

    @Test
    void keysKeepEveryCharacter() {
        Map<String, List<String>> value = Map.of("", List.of(), "\0", List.of(), "a", List.of(), "a\0", List.of(),
                "\ufeff\ud83d\ude00\u2028", List.of("\ud83d\ude00".repeat(5000)));
        assertEquals(value, lab.texts(value).join());
    }

    @Test
    void aBadValueIsRefusedByItsPath() {
        assertEquals("texts.value[\"k\"][1]: the text has a lone surrogate at index 1", fails(InvalidValue.class,
                ErrorCode.BAD_REQUEST, lab.texts(Map.of("k", List.of("", "a\ud83d")))).getMessage());
        assertEquals("texts.value[\"k\"][0]: Java's null is not a value here", fails(InvalidValue.class,
                ErrorCode.BAD_REQUEST, lab.texts(Map.of("k", Arrays.asList((String) null)))).getMessage());
        assertEquals("report.topics: Java's null is not a value here",
                assertThrows(InvalidValue.class, () -> new Writer(client, name).report(null)).getMessage());
        assertEquals(ErrorCode.LIMIT_EXCEEDED,
                assertThrows(InvalidValue.class, () -> new Lab(client, "x".repeat(16 << 10))).code());
    }

    @Test
    void aValuePastALimitFailsOnlyItsOwnCallOrStream() {
        try (AgentClient small = connect(SERVER.url,
                Limits.DEFAULT.withMaxValueBytes(1000).withMaxElements(10).withMaxDepth(3))) {
            Lab session = new Lab(small, name);
            assertEquals(997, session.zeros(997).join().size());
            assertNames("max_value_bytes", session.zeros(998));
            assertNames("max_value_bytes", session.blobs(998).consume().pull());
            assertNames("max_value_bytes", session.texts(Map.of("k", List.of("x".repeat(1000)))));
            assertEquals(8, session.texts(Map.of("k", Collections.nCopies(8, ""))).join().get("k").size());
            assertNames("max_elements", session.texts(Map.of("k", Collections.nCopies(9, ""))));
            assertNames("max_elements", session.lists(AgentStream.of(List.of(range(0, 5), range(0, 5)))));
        }
        try (AgentClient flat = connect(SERVER.url, Limits.DEFAULT.withMaxDepth(2))) {
            assertNames("max_depth", new Lab(flat, name).texts(Map.of("k", List.of())));
        }
    }

    private static void assertNames(String limit, CompletableFuture<?> future) {
        Throwable failure = future.handle((value, thrown) -> thrown).join();
        assertEquals(ErrorCode.LIMIT_EXCEEDED, ((AgentStreamException) failure).code());
        assertTrue(failure.getMessage().contains(limit), failure::toString);
    }

    @Test
    void callsAndStreamsPastTheirLimitsAreRefused() {
        try (AgentClient small = connect(SERVER.url, Limits.DEFAULT.withMaxCalls(2).withMaxStreams(3))) {
            Lab session = new Lab(small, name);
            List<CompletableFuture<Void>> waits = List.of(session.wait_(), session.wait_());
            fails(CommandError.class, ErrorCode.LIMIT_EXCEEDED, session.seen("x"));
            waits.forEach(call -> call.cancel(false));
            StreamConsumer<?> sections = new Writer(small, name).report(List.of("a", "b", "c")).consume();
            List<Optional<?>> held = new ArrayList<>(List.of(sections.pull().join(), sections.pull().join()));
            fails(ProducerFailed.class, ErrorCode.LIMIT_EXCEEDED, sections.pull());
            assertTrue(held.stream().allMatch(Optional::isPresent));
        }
    }

    /** More than max_calls, so a call that was not forgotten would show as a refusal. */
    @Test
    void callsThatAreCancelledAtOnceLeaveNothing() {
        for (int i = 0; i < 100_000; i++) {
            lab.wait_().cancel(false);
        }
        until(() -> lab.seen("started").join().equals(lab.seen("stopped").join()));
    }
}
