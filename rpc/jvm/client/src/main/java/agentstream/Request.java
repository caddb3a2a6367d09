package agentstream;

import java.util.Map;

/**
 * All that a call is made of. {@code timeout} and {@code at} are milliseconds, or -1. {@code durableId} is null for an
 * ordinary call, and {@code arguments} for an attach.
 */
record Request(RemoteMethod<?> method, byte[] identity, ValueWriter.Encoded arguments, boolean streaming,
        Map<String, String> metadata, long timeout, String durableId, long at) { }
