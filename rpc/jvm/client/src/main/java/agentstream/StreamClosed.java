package agentstream;

/** The stream's reader cancelled or dropped it. */
public final class StreamClosed extends AgentStreamException {
    private static final long serialVersionUID = 1L;

    StreamClosed() {
        super("this stream was closed by its reader", ErrorCode.CANCELLED, null);
    }
}
