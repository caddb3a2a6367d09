package agentstream;

import java.util.concurrent.CompletableFuture;

/** One method of an agent. {@code R} is its result, or one item if it is a streaming method. For generated code. */
public final class RemoteMethod<R> {
    final String agent;
    final String name;
    final Codec<R> result;
    final Codec<Object[]> parameters;

    /** Describes a method by its names on the wire. */
    public RemoteMethod(String agent, String name, Codec<R> result, Field... parameters) {
        this.agent = agent;
        this.name = name;
        this.result = result;
        this.parameters = Field.arguments(parameters);
    }

    /** The result of a durable call of this method, replayed from its start. */
    public CompletableFuture<R> attach(AgentClient client, String callId) {
        return RemoteAgent.answerOf(client.durable(callId).newCall(this, null, null, false, -1));
    }

    /** The stream of a durable call of this streaming method, replayed from its start. */
    public AgentStream<R> attachStream(AgentClient client, String callId) {
        return client.durable(callId).newCall(this, null, null, true, -1).root.handle(result);
    }
}
