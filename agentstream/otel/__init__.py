"""OpenTelemetry spans and metrics for calls, as middleware."""

from agentstream._extras import require

require("otel", "agentstream.otel", "opentelemetry", "opentelemetry.trace")

from agentstream.otel._telemetry import telemetry  # noqa: E402

__all__ = ["telemetry"]
