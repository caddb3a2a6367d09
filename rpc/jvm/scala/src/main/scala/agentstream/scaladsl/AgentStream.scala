package agentstream.scaladsl

import agentstream.Outcome
import java.util.concurrent.{CompletableFuture, Flow}
import scala.concurrent.ExecutionContext.parasitic
import scala.concurrent.Future
import scala.jdk.CollectionConverters.*
import scala.jdk.FutureConverters.*
import scala.jdk.OptionConverters.*

/** A stream that nobody is reading yet. It keeps the rules of `agentstream.AgentStream`, which it wraps. */
final class AgentStream[A](val asJava: agentstream.AgentStream[A]) extends AutoCloseable {

  /** Claims the stream for reading. */
  def consume(): StreamConsumer[A] = StreamConsumer(asJava.consume())

  /** Moves the stream into one that calls back exactly once when it is over. */
  def onClose(callback: Outcome => Unit): AgentStream[A] = AgentStream(asJava.onClose(callback(_)))

  /** Moves the stream into one whose producer runs at most this far ahead. */
  def withWindow(items: Int): AgentStream[A] = AgentStream(asJava.withWindow(items))

  /** Moves the stream into one without its first items. */
  def skip(count: Long): AgentStream[A] = AgentStream(asJava.skip(count))

  /** The id of the durable call that this stream comes from. */
  def callId: Option[String] = asJava.callId().toScala

  /** Cancels the stream unread, unless it has moved. */
  def close(): Unit = asJava.close()
}

object AgentStream {

  /** A stream of these items. Their iterator is stepped once for each pull, and may block. */
  def of[A](items: IterableOnce[A]): AgentStream[A] = {
    // Not asJava: it gives a Collection, which the runtime takes never to block, and a LazyList may.
    val iterable: java.lang.Iterable[A] = () => items.iterator.asJava
    AgentStream(agentstream.AgentStream.of(iterable))
  }

  /** A stream of what this publisher sends. */
  def from[A](publisher: Flow.Publisher[? <: A]): AgentStream[A] = AgentStream(agentstream.AgentStream.from(publisher))
}

/** The reader of a stream. It keeps the rules of `agentstream.StreamConsumer`, which it wraps. */
final class StreamConsumer[A](val asJava: agentstream.StreamConsumer[A]) extends AutoCloseable {

  /** The next item, or `None` if the producer has finished. Any other ending fails the future. */
  def pull(): Future[Option[A]] = asJava.pull().asScala.map(_.toScala)(parasitic)

  /** Stops the producer. */
  def cancel(): Future[Unit] = done(asJava.cancel())

  /** Stops reading. A durable call runs on, and any other stream is cancelled. */
  def drop(): Future[Unit] = done(asJava.drop())

  /** How the stream ended, once its reader has come to that ending. */
  def outcome: Option[Outcome] = asJava.outcome().toScala

  /** The id of the durable call that this stream comes from. */
  def callId: Option[String] = asJava.callId().toScala

  /** Moves the unread rest into a stream that can be passed in a call. */
  def remainder(): AgentStream[A] = AgentStream(asJava.remainder())

  /** Moves the unread rest into a publisher for one subscriber. */
  def toPublisher(): Flow.Publisher[A] = asJava.toPublisher()

  /** Reads all the rest. */
  def toSeq(): Future[Seq[A]] = asJava.toList().asScala.map(_.asScala.toVector)(parasitic)

  /** An iterator that blocks for each item. */
  def iterator: Iterator[A] = asJava.iterator().asScala

  /** Cancels the stream, unless it has moved. */
  def close(): Unit = asJava.close()

  private def done(future: CompletableFuture[Void]): Future[Unit] = future.asScala.map(_ => ())(parasitic)
}
