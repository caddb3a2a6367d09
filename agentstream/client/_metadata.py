"""The text that goes along with a call."""

from collections.abc import Mapping

from agentstream.errors import ErrorCode, InvalidValue

MOST_METADATA = 16384
TRACE_KEYS = ("traceparent", "tracestate")
"""W3C Trace Context."""


def is_text(text: str) -> bool:
    return text.encode(errors="replace").decode() == text


def checked_metadata(metadata: Mapping[str, str]) -> dict[str, str]:
    """A copy. Raises `InvalidValue`."""
    for key, value in metadata.items():
        if not isinstance(key, str) or not isinstance(value, str) or not is_text(key + value):
            raise InvalidValue(f"metadata[{key!r}]: keys and values must be valid text")
    if sum(len(key) + len(value) for key, value in metadata.items()) > MOST_METADATA:
        raise InvalidValue(f"metadata is past the limit of {MOST_METADATA} characters", ErrorCode.LIMIT_EXCEEDED)
    return dict(metadata)
