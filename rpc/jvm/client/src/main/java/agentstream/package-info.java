/**
 * A client for agentstream agents. Start at {@link agentstream.AgentClient}.
 *
 * <p>Inside, there are three layers. Values ({@code Codec}, {@code ValueReader}, {@code ValueWriter}) know nothing of
 * connections. Handles ({@code AgentStream}, {@code StreamConsumer}, {@code Cursor}) keep the ownership rules over any
 * {@code Source}. The protocol ({@code Session}, {@code Connection}, {@code Call}, {@code Inbound}, {@code Outbound})
 * runs under one lock, the session's, and never runs the application's code or waits while it holds that lock.
 */
package agentstream;
