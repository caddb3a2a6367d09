import contextlib
import json

import pytest

from agentstream import ErrorCode, InvalidValue, Limits, agent
from agentstream.schema import Manifest, codec_for, definition_of, manifest_of

LIMITS = Limits()


def codec(hint, limits=LIMITS):
    return codec_for(hint, "v", limits)


def round_trip(hint, value):
    return codec(hint).decode(codec(hint).encode(value, None), None)


def echo_agent(hint):
    """An agent with one method, `echo(value: hint) -> hint`."""

    async def echo(self, value):
        return value

    echo.__annotations__ = {"value": hint, "return": hint}
    return agent(type("Echo", (), {"echo": echo}))


def manifest(*classes):
    return json.loads(json.dumps(manifest_of([definition_of(each) for each in classes]), allow_nan=False))


def by_name(hint):
    """The type that a caller gets for this hint from the manifest."""
    return Manifest.parse(manifest(echo_agent(hint))).agents["Echo"].methods["echo"].result_type


@contextlib.contextmanager
def refused(message, code=ErrorCode.BAD_REQUEST):
    with pytest.raises(InvalidValue) as caught:
        yield
    assert message in caught.value.message
    assert caught.value.code is code
    assert len(caught.value.message.encode()) < 500
