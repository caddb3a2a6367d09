import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertSame;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import agentstream.AgentStream;
import agentstream.Disconnected;
import agentstream.ErrorCode;
import agentstream.Outcome;
import agentstream.ProducerFailed;
import agentstream.StreamBusy;
import agentstream.StreamClosed;
import agentstream.StreamConsumer;
import agentstream.StreamMoved;
import com.example.agents.Writer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Iterator;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Flow;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.SubmissionPublisher;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

/** Handles, adapters and clean-up. The fixture suite has what all languages share. */
class StreamTest extends Support {
    @Test
    void aStreamIsClaimedOnce() {
        AgentStream<Long> stream = lab.count(2);
        StreamConsumer<Long> consumer = stream.consume();
        assertThrows(StreamMoved.class, stream::consume);
        fails(StreamMoved.class, ErrorCode.BAD_REQUEST, lab.total(stream));
        stream.close();
        assertEquals(Optional.of(0L), consumer.pull().join());
        assertEquals(1, lab.total(consumer.remainder()).join());
        fails(StreamMoved.class, ErrorCode.BAD_REQUEST, consumer.pull());
        assertThrows(StreamMoved.class, consumer::cancel);
    }

    @Test
    void aWaitingPullIsLeftAloneUntilTheStreamIsCancelled() {
        StreamConsumer<Long> consumer = lab.count(0, null, true).consume();
        CompletableFuture<Optional<Long>> first = consumer.pull();
        fails(StreamBusy.class, ErrorCode.CONFLICT, consumer.pull());
        assertThrows(StreamBusy.class, consumer::remainder);
        awaitSeen("started");
        assertFalse(first.isDone());
        consumer.drop().join();
        fails(StreamClosed.class, ErrorCode.CANCELLED, first);
        assertEquals(Optional.of(Outcome.CLOSED), consumer.outcome());
        awaitSeen("stopped");
    }

    @Test
    void pullsThatTimeOutLoseNoItem() {
        StreamConsumer<Long> consumer = lab.count(300, 0.002, null).consume();
        List<Long> items = new ArrayList<>();
        int timeouts = 0;
        while (consumer.outcome().isEmpty()) {
            try {
                consumer.pull().orTimeout(100, TimeUnit.MICROSECONDS).join().ifPresent(items::add);
            } catch (CompletionException e) {
                assertInstanceOf(TimeoutException.class, e.getCause());
                timeouts++;
            }
        }
        assertEquals(range(0, 300), items);
        assertTrue(timeouts > 0);
    }

    @Test
    void anInterruptedIteratorLosesNoItem() {
        try (SubmissionPublisher<Long> input = new SubmissionPublisher<>()) {
            Iterator<Long> items =
                    new Writer(client, name).doubled(AgentStream.from(input)).join().consume().iterator();
            Thread.currentThread().interrupt();
            assertThrows(CancellationException.class, items::hasNext);
            assertTrue(Thread.interrupted());
            until(input::hasSubscribers);
            input.submit(21L);
            assertEquals(42, items.next());
        }
    }

    @Test
    void aCancelFreesAThreadThatBlocksInTheIterator() {
        StreamConsumer<Long> consumer = lab.count(0, null, true).consume();
        CompletableFuture<Boolean> blocked = CompletableFuture.supplyAsync(consumer.iterator()::hasNext);
        awaitSeen("started");
        consumer.cancel();
        fails(StreamClosed.class, ErrorCode.CANCELLED, blocked);
    }

    @Test
    void aStreamThatNothingRefersToIsClosed() {
        assertEquals(Optional.of(0L), lab.count(1, null, true).consume().pull().join());
        lab.grid(AgentStream.<AgentStream<Long>>of(List.of()).onClose(closed::complete));
        until(() -> {
            System.gc();
            return closed.isDone() && lab.seen("stopped").join() == 1;
        });
        assertEquals(Outcome.CLOSED, closed.join());
    }

    @Test
    void aWaitingPullKeepsItsStreamAlive() {
        try (SubmissionPublisher<Long> input = new SubmissionPublisher<>()) {
            CompletableFuture<Optional<Long>> pull =
                    new Writer(client, name).doubled(AgentStream.from(input)).join().consume().pull();
            until(input::hasSubscribers);
            System.gc();
            lab.seen("a round trip").join();
            input.submit(1L);
            assertEquals(Optional.of(2L), pull.join());
        }
    }

    @Test
    void aPublisherSendsOnlyWhatIsRequestedAndCancelStopsTheProducer() throws InterruptedException {
        Flow.Publisher<Long> publisher = lab.count(100, null, true).consume().toPublisher();
        Recorder first = new Recorder();
        publisher.subscribe(first);
        first.subscription.request(2);
        assertEquals(List.of(0L, 1L), List.of(first.signals.take(), first.signals.take()));
        Recorder second = new Recorder();
        publisher.subscribe(second);
        assertInstanceOf(StreamMoved.class, second.signals.take());
        first.subscription.cancel();
        awaitSeen("stopped");
        assertTrue(first.signals.isEmpty());
    }

    @Test
    void aRequestForNothingFailsTheSubscriber() throws InterruptedException {
        Recorder recorder = new Recorder();
        endless().consume().toPublisher().subscribe(recorder);
        recorder.subscription.request(0);
        assertInstanceOf(IllegalArgumentException.class, recorder.signals.take());
        assertEquals(Outcome.CLOSED, closed.join());
    }

    @Test
    void aStreamGoesThroughBothPublisherAdapters() {
        assertEquals(49_995_000, lab.total(AgentStream.from(lab.count(10_000).consume().toPublisher())).join());
    }

    @Test
    void cancellingACallCancelsThePublisherOfItsInput() {
        try (SubmissionPublisher<Long> input = new SubmissionPublisher<>()) {
            CompletableFuture<Long> total = lab.total(AgentStream.from(input).onClose(closed::complete));
            until(input::hasSubscribers);
            total.cancel(false);
            assertEquals(Outcome.INVOCATION_FAILED, closed.join());
            until(() -> !input.hasSubscribers());
        }
    }

    @Test
    void anIteratorThatBlocksHoldsNoItemBackAndIsInterruptedAndClosed() throws InterruptedException {
        CountDownLatch cleanedUp = new CountDownLatch(1);
        CountDownLatch asleep = new CountDownLatch(1);
        final class Sleeper implements Iterator<Long>, AutoCloseable {
            private boolean first = true;

            @Override
            public boolean hasNext() {
                return true;
            }

            @Override
            public Long next() {
                try {
                    if (!first) {
                        asleep.countDown();
                        TimeUnit.HOURS.sleep(1);
                    }
                } catch (InterruptedException e) {
                    throw new IllegalStateException(e);
                }
                first = false;
                return 4L;
            }

            @Override
            public void close() {
                cleanedUp.countDown();
            }
        }
        StreamConsumer<Long> doubled = new Writer(client, name).doubled(AgentStream.of(Sleeper::new)).join().consume();
        assertEquals(Optional.of(8L), doubled.pull().join());
        asleep.await();
        doubled.cancel();
        cleanedUp.await();
    }

    @Test
    void eachItemIsAsItWasWhenItWasMade() {
        List<Long> growing = new ArrayList<>();
        Iterable<List<Long>> views = () -> Stream.of(1L, 2L, 3L).map(item -> {
            growing.add(item);
            return growing;
        }).iterator();
        assertEquals(List.of(range(1, 2), range(1, 3), range(1, 4)), lab.lists(AgentStream.of(views)).join());
    }

    @Test
    void whatAnInputThrowsIsTheCauseOfItsCallsFailure() {
        IllegalStateException own = new IllegalStateException("secret");
        Iterable<Long> broken = () -> {
            throw own;
        };
        Throwable failure = assertThrows(CompletionException.class, lab.total(AgentStream.of(broken))::join).getCause();
        assertSame(own, failure.getCause());
        assertFalse(failure.getMessage().contains("secret"));
    }

    @Test
    void aNullItemFailsItsStream() {
        StreamConsumer<Long> consumer = AgentStream.of(Arrays.asList(1L, null)).consume();
        assertEquals(Optional.of(1L), consumer.pull().join());
        fails(ProducerFailed.class, ErrorCode.INTERNAL, consumer.pull());
        assertEquals(Optional.of(Outcome.PRODUCER_FAILED), consumer.outcome());
    }

    @Test
    void codeThatBlocksOrThrowsInACallbackHoldsNothingElseUp() {
        CompletableFuture<Void> release = new CompletableFuture<>();
        CompletableFuture<Long> total = lab.total(endless().onClose(outcome -> {
            release.join();
            throw new IllegalStateException("this finalizer is meant to throw");
        }));
        total.cancel(false);
        closed.join();
        assertEquals(0, lab.seen("x").thenApply(first -> lab.seen("y").join()).join());
        release.complete(null);
    }

    @Test
    void skipPassesOverItems() {
        assertEquals(range(7, 10), all(lab.count(10).skip(7)));
        assertEquals(range(2, 4), all(AgentStream.of(range(0, 4)).skip(1).skip(1)));
    }

    @Test
    void closingTheClientFailsItsStreamsAndCallsAndClosesItsInputs() {
        CompletableFuture<Optional<Long>> pull = lab.count(0, null, true).consume().pull();
        StreamConsumer<Long> lazy = lab.count(1).consume();
        CompletableFuture<Long> total = lab.total(endless());
        awaitSeen("started");
        client.close();
        assertEquals(Outcome.DISCONNECTED, closed.getNow(null));
        for (CompletableFuture<?> future : List.of(pull, total, lazy.pull(), lab.seen("x"))) {
            fails(Disconnected.class, ErrorCode.UNAVAILABLE, future);
        }
    }

    private static final class Recorder implements Flow.Subscriber<Long> {
        final BlockingQueue<Object> signals = new LinkedBlockingQueue<>();
        Flow.Subscription subscription;

        @Override
        public void onSubscribe(Flow.Subscription given) {
            subscription = given;
        }

        @Override
        public void onNext(Long item) {
            signals.add(item);
        }

        @Override
        public void onError(Throwable thrown) {
            signals.add(thrown);
        }

        @Override
        public void onComplete() {
            signals.add("end");
        }
    }
}
