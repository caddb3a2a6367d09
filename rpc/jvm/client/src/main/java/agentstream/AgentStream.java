package agentstream;

import java.util.Objects;
import java.util.Optional;
import java.util.concurrent.Flow;
import java.util.function.Consumer;

/**
 * A stream that nobody is reading yet. It has one owner: {@link #consume} it, or pass it in a call, and this handle
 * then throws {@link StreamMoved}. A stream that nothing refers to is dropped when the collector finds it.
 */
public final class AgentStream<T> implements AutoCloseable {
    private Cursor<T> cursor;
    private String movedHow;

    AgentStream(Cursor<T> cursor) {
        this.cursor = cursor;
    }

    /**
     * A stream of these items, none of which may be null. The iterator is made at the first pull and stepped once for
     * each. It may block: a close interrupts it. If it is {@link AutoCloseable}, it is closed at the end.
     */
    public static <T> AgentStream<T> of(Iterable<? extends T> items) {
        return new AgentStream<>(new Cursor<>(new IterableSource(Objects.requireNonNull(items))));
    }

    /** A stream of what this publisher sends. It is subscribed to at the first pull, and asked for one item a pull. */
    public static <T> AgentStream<T> from(Flow.Publisher<? extends T> publisher) {
        return new AgentStream<>(new Cursor<>(new PublisherSource(Objects.requireNonNull(publisher))));
    }

    /** Claims the stream for reading. */
    public StreamConsumer<T> consume() {
        return new StreamConsumer<>(move("consumed"));
    }

    /** Moves the stream into one that calls back exactly once when it is over, even if it was never pulled. */
    public AgentStream<T> onClose(Consumer<Outcome> callback) {
        Objects.requireNonNull(callback);
        Cursor<T> moved = move("moved by onClose");
        moved.onClose(callback);
        return new AgentStream<>(moved);
    }

    /** Moves the stream into one whose producer runs at most this far ahead. With 1, it never runs ahead. */
    public AgentStream<T> withWindow(int items) {
        if (items < 1) {
            throw new IllegalArgumentException("a window is at least 1 item, not " + items);
        }
        Cursor<T> moved = move("moved by withWindow");
        moved.source.window(items);
        return new AgentStream<>(moved);
    }

    /** Moves the stream into one without its first items. An unread durable stream skips them on the server. */
    public AgentStream<T> skip(long count) {
        if (count < 0) {
            throw new IllegalArgumentException("cannot skip " + count + " items");
        }
        Cursor<T> moved = move("moved by skip");
        moved.skip(count);
        return new AgentStream<>(moved);
    }

    /** The id of the durable call that this stream comes from. */
    public synchronized Optional<String> callId() {
        return Optional.ofNullable(owned().source.callId());
    }

    /** Cancels the stream unread. It does nothing once the stream has moved, so it suits try-with-resources. */
    @Override
    public void close() {
        Cursor<T> owned;
        synchronized (this) {
            owned = cursor;
        }
        if (owned != null) {
            owned.close(Outcome.CLOSED, Source.Stop.CANCEL);
        }
    }

    synchronized void checkOwned() {
        owned().checkMovable();
    }

    synchronized Cursor<T> move(String how) {
        checkOwned();
        Cursor<T> moved = cursor;
        cursor = null;
        movedHow = how;
        return moved;
    }

    private Cursor<T> owned() {
        if (cursor == null) {
            throw new StreamMoved(movedHow);
        }
        return cursor;
    }
}
