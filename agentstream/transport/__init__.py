"""Connections, and streams across them. The layers above reach the protocol core only through here."""

from agentstream.transport._connection import Connection
from agentstream.transport._exchange import Exchange, Input, Output, Taken, misfit, pack, unpack
from agentstream.transport._failures import LOST, from_failure, report, to_failure
from agentstream.transport._inbound import Inbound, read_value
from agentstream.transport._link import GOING_AWAY, HIGH_WATER, REFUSED, Link, MemoryLink
from agentstream.transport._log import Entry, Log, Recorder
from agentstream.transport._outbound import Outbound, check_room, close_all, send_all, too_many_streams
from agentstream.transport._resumable import DurableExchange, Resumable
from agentstream.transport._sites import host_refusal, hostname, is_address, is_loopback, origin_refusal
from agentstream.transport._sockets import Listener, bind, dial, reason_of
from agentstream.transport._websocket import GREETING_TIMEOUT, ClientLink
from agentstream_rpc import (
    MAX_MESSAGE,
    MAX_STREAMS_IN_VALUE,
    SUBPROTOCOL,
    CallListener,
    Failure,
    Incoming,
    Producer,
    Reading,
    Request,
    Resume,
    Splice,
    splice_all,
)

__all__ = [
    "GOING_AWAY",
    "GREETING_TIMEOUT",
    "HIGH_WATER",
    "LOST",
    "MAX_MESSAGE",
    "MAX_STREAMS_IN_VALUE",
    "REFUSED",
    "SUBPROTOCOL",
    "CallListener",
    "ClientLink",
    "Connection",
    "DurableExchange",
    "Entry",
    "Exchange",
    "Failure",
    "Inbound",
    "Incoming",
    "Input",
    "Link",
    "Listener",
    "Log",
    "MemoryLink",
    "Outbound",
    "Output",
    "Producer",
    "Reading",
    "Recorder",
    "Request",
    "Resumable",
    "Resume",
    "Splice",
    "Taken",
    "bind",
    "check_room",
    "close_all",
    "dial",
    "from_failure",
    "host_refusal",
    "hostname",
    "is_address",
    "is_loopback",
    "misfit",
    "origin_refusal",
    "pack",
    "read_value",
    "reason_of",
    "report",
    "send_all",
    "splice_all",
    "to_failure",
    "too_many_streams",
    "unpack",
]
