"""Stdin as a stream: chunks of bytes, lines of text, or a line of JSON an item."""

import asyncio
import codecs
import io
import json
import re
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from typing import Any

from agentstream.cli.invoke._pipes import read_block
from agentstream.cli.invoke._values import is_plain_json, read_value, unaliased
from agentstream.errors import ErrorCode, InvalidValue, ProducerFailed
from agentstream.limits import DEFAULT_LIMITS
from agentstream.schema import Codec, ListType, Node, codec_for, type_text
from agentstream.streams import AgentStream

MOST_LINE_BYTES = DEFAULT_LIMITS.max_value_bytes - 16

_UNDECODED = re.compile("[\udc80-\udcff]")


class Stdin:
    def __init__(self, item: Node) -> None:
        if sys.stdin is None:
            raise InvalidValue("`-` reads stdin, which is closed")
        self.ended = False
        self.interrupted: Callable[[], bool] = lambda: False
        self.error: ProducerFailed | None = None
        self._item, self._kind = item, unaliased(item).kind
        self._plain = codec_for(ListType(item), "stdin", DEFAULT_LIMITS) if is_plain_json(item) else None
        self._decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder("utf-8-sig")("surrogateescape"), True)
        self._number = 1  # of the line that is being read
        self._begun: list[str] = []
        self._begun_bytes = 0

    def stream(self) -> AgentStream[Any]:
        return AgentStream.of(self._items())

    async def _items(self) -> AsyncIterator[Any]:
        try:
            while block := await read_block():
                for item in (block,) if self._kind == "bytes" else self._values(self._lines(block)):
                    yield item
            if self.interrupted():  # Ctrl-C has also killed the program that was writing, so this is no real end.
                await asyncio.Event().wait()
            for item in self._values(self._lines(b"")):
                yield item
        except InvalidValue as error:
            self.error = ProducerFailed(error.message, error.code)
        except OSError as error:
            self.error = ProducerFailed(f"cannot read stdin: {error.strerror}", ErrorCode.BAD_REQUEST)
        self.ended = True
        if self.error is not None:
            raise self.error

    def _lines(self, block: bytes) -> list[str]:
        """The lines that this block completes. An empty block is the end."""
        lines = self._decoder.decode(block, final=not block).split("\n")
        self._begun.append(lines[0])
        self._begun_bytes += len(lines[0].encode(errors="replace"))
        if self._begun_bytes > MOST_LINE_BYTES:
            raise InvalidValue(
                f"stdin line {self._number} is past the limit of {MOST_LINE_BYTES} bytes", ErrorCode.LIMIT_EXCEEDED
            )
        if block and len(lines) == 1:
            return []
        lines[0] = "".join(self._begun)
        rest = lines.pop() if block or not lines[-1] else ""
        self._begun, self._begun_bytes = [rest], len(rest.encode(errors="replace"))
        return lines

    def _values(self, lines: list[str]) -> Iterator[Any]:
        first, self._number = self._number, self._number + len(lines)
        if self._kind == "str" and not _UNDECODED.search("".join(lines)):
            return iter(lines)
        if self._kind != "str" and self._plain is not None:
            with suppress(ValueError, RecursionError, InvalidValue):
                return iter(self._all_at_once(list(filter(str.strip, lines)), self._plain))
        return self._one_by_one(lines, first)

    def _all_at_once(self, lines: list[str], codec: Codec) -> list[Any]:
        """The quick way for lines that are just what the type wants. It raises for any others."""
        if self._kind == "int":
            # If n lines that are not blank make an array of n integers, each line is one of them.
            values: list[Any] = json.loads(f"[{','.join(lines)}]")
            if len(values) == len(lines) and set(map(type, values)) == {int}:
                codec.encode([min(values), max(values)], None)
                return values
        values = list(map(json.loads, lines))
        codec.encode(values, None)
        return values

    def _one_by_one(self, lines: list[str], first: int) -> Iterator[Any]:
        for number, line in enumerate(lines, first):
            if _UNDECODED.search(line):
                raise InvalidValue(f"stdin line {number}: expected {type_text(self._item)} in UTF-8, got other bytes")
            if self._kind == "str" or line.strip():
                try:
                    value = read_value(self._item, line, "item")
                except InvalidValue as error:
                    raise InvalidValue(f"stdin line {number}: {self._explain(error)}", error.code) from None
                yield value

    def _explain(self, error: InvalidValue) -> str:
        why, wanted = error.message.removeprefix("item: "), f"expected {type_text(self._item)}"
        return why if why.startswith(wanted) else f"{wanted}: {why}"
