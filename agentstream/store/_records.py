"""What a store holds, and the changes that can be made to it. Times are milliseconds since 1970."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

CallState: TypeAlias = Literal["scheduled", "queued", "running", "succeeded", "failed", "cancelled"]
StoredError: TypeAlias = tuple[int, str, str]
"""An error in its wire form."""
ALL_READ = 1 << 62
"""The position in a stream that its reader is done with, ending and all."""


class CallKey(NamedTuple):
    owner: str
    """The principal's name, or empty with no principal."""
    id: str


@dataclass(slots=True)
class CallRecord:
    key: CallKey
    agent: str
    identity: bytes
    session: str
    method: str
    streaming: bool
    arguments: bytes
    inputs: int
    fingerprint: str
    """Of the session, the method and the arguments in canonical form."""
    context: str
    """JSON: the metadata and the principal."""
    reader: str
    state: CallState
    created: int
    due: int | None = None
    """Only a trigger or a scheduled call has this."""
    deadline: int | None = None
    finished: int | None = None
    result: bytes | None = None
    outputs: int = 0
    """How many streams the result holds."""
    error: StoredError | None = None


class Items(NamedTuple):
    """Consecutive items of one stream."""

    seq: int
    items: list[bytes]
    first_child: int
    children: int


class StreamPage(NamedTuple):
    entries: list[Items]
    length: int
    """How many items the stream has had."""
    ended: bool
    error: StoredError | None


class Step(NamedTuple):
    """How a step of a workflow finished: with an encoded result, or with an exception."""

    raised: bool
    data: bytes


class SaveState(NamedTuple):
    session: str
    data: bytes


class AppendHistory(NamedTuple):
    session: str
    data: bytes


class ClearHistory(NamedTuple):
    session: str
    keep: int = 0
    """How many of the newest entries stay."""


class DeleteSession(NamedTuple):
    session: str


class AddCall(NamedTuple):
    """Replaces an expired call of the same key."""

    record: CallRecord


class SetReader(NamedTuple):
    key: CallKey
    reader: str


class StartCall(NamedTuple):
    key: CallKey


class SaveResult(NamedTuple):
    key: CallKey
    result: bytes
    outputs: int


class FinishCall(NamedTuple):
    """The first ending stands. It drops the call's arguments and steps."""

    key: CallKey
    state: CallState
    error: StoredError | None
    at: int


class AppendItems(NamedTuple):
    key: CallKey
    ordinal: int
    entry: Items
    size: int
    """What it counts for against the journal's bound."""


class EndStream(NamedTuple):
    key: CallKey
    ordinal: int
    length: int
    error: StoredError | None


class SaveStep(NamedTuple):
    key: CallKey
    name: str
    occurrence: int
    step: Step


Change: TypeAlias = (
    SaveState
    | AppendHistory
    | ClearHistory
    | DeleteSession
    | AddCall
    | SetReader
    | StartCall
    | SaveResult
    | FinishCall
    | AppendItems
    | EndStream
    | SaveStep
)
