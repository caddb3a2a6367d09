package agentstream;

/** The stream's producer threw, or made an item that does not fit the stream's type. */
public final class ProducerFailed extends AgentStreamException {
    private static final long serialVersionUID = 1L;

    ProducerFailed(String message, ErrorCode code, Throwable cause) {
        super(message, code, cause);
    }
}
