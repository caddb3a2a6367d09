package agentstream.scaladsl

import agentstream.{AgentClient, Field, RemoteAgent, RemoteMethod}
import java.time.Instant
import scala.concurrent.Future
import scala.jdk.FutureConverters.*

/** In place of an argument: leave it out, so that the server takes its default. */
case object Omitted

/** Cancels the call whose future this is. It must be the very future that a generated method returned. */
def cancelCall(call: Future[?]): Boolean = call.asJava.toCompletableFuture.cancel(false)

/** One session of an agent, and the ways to call it. For generated code. */
final class Remote(client: AgentClient, name: String, identity: Seq[Field], values: Any*) {
  private val agent = new RemoteAgent(client, name, identity.toArray, Codecs.forJava(values)*)

  def call[R](method: RemoteMethod[R], arguments: Any*): Future[R] =
    agent.call(method, Codecs.forJava(arguments)*).asScala

  def stream[R](method: RemoteMethod[R], arguments: Any*): AgentStream[R] =
    AgentStream(agent.stream(method, Codecs.forJava(arguments)*))

  def schedule(when: Instant, method: RemoteMethod[?], arguments: Any*): Future[String] =
    agent.schedule(when, method, Codecs.forJava(arguments)*).asScala
}

object Remote {
  def attach[R](method: RemoteMethod[R], client: AgentClient, callId: String): Future[R] =
    method.attach(client, callId).asScala

  def attachStream[R](method: RemoteMethod[R], client: AgentClient, callId: String): AgentStream[R] =
    AgentStream(method.attachStream(client, callId))
}
