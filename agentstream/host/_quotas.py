"""What each principal uses of one server, and the refusals when that is too much."""

from __future__ import annotations

from collections import Counter, deque
from math import ceil
from time import monotonic, time
from typing import TYPE_CHECKING

from agentstream.errors import CommandError, ErrorCode
from agentstream.host._principal import Principal
from agentstream.limits import Limits
from agentstream.store import CallKey, CallRecord

if TYPE_CHECKING:
    from agentstream.host._host import Host
    from agentstream.host._invocation import Invocation
    from agentstream.host._sessions import Session

_RECORD_BYTES = 1024
_FEWEST_TO_SWEEP = 1024


class Account:
    def __init__(self, name: str, limits: Limits) -> None:
        self.name, self._limits = name, limits
        self.connections = 0
        self.queued: set[Invocation] = set()
        self.sessions: Counter[Session] = Counter()
        self.stored = 0
        """Bytes, of all in `unfinished` and `finished`."""
        self.unfinished: dict[str, tuple[int, float]] = {}
        """By call id: its bytes, and when to stop counting them if it is not running here."""
        self.finished: deque[list[int]] = deque()
        """Pairs of the second at which the store forgets some calls, and their bytes."""
        self.next_search = 0.0
        self._allowance, self._counted = float(limits.principal_calls_per_second), monotonic()

    def refusal(self, what: str, limit: str) -> CommandError:
        who = self.name or "the anonymous callers"
        return CommandError(f"{what} of {who}: past {limit} = {getattr(self._limits, limit)}", ErrorCode.LIMIT_EXCEEDED)

    def count_call(self) -> None:
        """A bucket that holds one second's worth. Raises `CommandError`."""
        rate, now = self._limits.principal_calls_per_second, monotonic()
        self._allowance, self._counted = min(rate, self._allowance + (now - self._counted) * rate), now
        if self._allowance < 1:
            raise self.refusal("too many calls", "principal_calls_per_second")
        self._allowance -= 1

    def connect(self) -> None:
        """Counts a WebSocket or an HTTP request, until its owner lowers `connections`. Raises `CommandError`."""
        if self.connections >= self._limits.principal_connections:
            raise self.refusal("too many connections", "principal_connections")
        self.connections += 1

    def leave(self, call: Invocation) -> None:
        self.queued.discard(call)
        self.sessions[call.session] -= 1
        if not self.sessions[call.session]:
            del self.sessions[call.session]

    def is_idle(self) -> bool:
        return not (self.connections or self.sessions or self.stored) and monotonic() - self._counted > 1


class Quotas:
    """Callers with no principal share the account with the empty name, as they share durable call ids."""

    def __init__(self, host: Host) -> None:
        self._host, self._limits = host, host.limits
        self._accounts: dict[str, Account] = {}
        self._sweep_at = _FEWEST_TO_SWEEP

    def account(self, principal: Principal | None) -> Account:
        return self._named("" if principal is None else principal.name)

    def admit(self, call: Invocation) -> bool:
        """Counts a call that is about to ask for its turn, or fails it."""
        session, limits = call.session, self._limits
        if call.patient or session.name.startswith("$"):  # Stored work was counted when it was accepted.
            return True
        account = self.account(call.principal)
        queues = not call.method.concurrent and session.turns.holder is not None
        if session not in account.sessions and len(account.sessions) >= limits.principal_sessions:
            call.fail(account.refusal("too many busy sessions", "principal_sessions"))
        elif queues and len(account.queued) >= limits.principal_queued_turns:
            call.fail(account.refusal("too many waiting calls", "principal_queued_turns"))
        else:
            call.account = account
            account.sessions[session] += 1
            if queues:
                account.queued.add(call)
        return call.account is not None

    def admit_stored(self, record: CallRecord) -> None:
        """Counts a new durable call. Raises `CommandError`."""
        account, size = self._named(record.key.owner), _size(record)
        if not self._has_room(account, size):
            raise account.refusal("too many stored bytes", "principal_journal_bytes")
        self._charge(account, record, size)

    def note_stored(self, record: CallRecord, journal: int = 0) -> CommandError | None:
        """Takes a durable call's present size and state. Gives the error to stop it with, if it takes too much."""
        account = self._named(record.key.owner)
        if record.finished is None:
            before = self._charge(account, record, size := _size(record) + journal)
            if size > before and not self._has_room(account, 0):
                return account.refusal("too many stored bytes", "principal_journal_bytes")
        elif (entry := account.unfinished.pop(record.key.id, None)) is not None:
            size, until = _size(record) + journal, ceil(time() + self._limits.resume_window)
            account.stored += size - entry[0]
            if not account.finished or account.finished[-1][0] != until:
                self._release_finished(account)
                account.finished.append([until, 0])
            account.finished[-1][1] += size
        return None

    def _charge(self, account: Account, record: CallRecord, size: int) -> int:
        before = account.unfinished.get(record.key.id, (0,))[0]
        account.stored += size - before
        account.unfinished[record.key.id] = size, max(time(), (record.due or 0) / 1000) + self._limits.resume_window
        return before

    def _has_room(self, account: Account, size: int) -> bool:
        if account.stored + size > self._limits.principal_journal_bytes:
            self._release(account)
        return account.stored + size <= self._limits.principal_journal_bytes

    def _release_finished(self, account: Account) -> None:
        while account.finished and account.finished[0][0] <= time():
            account.stored -= account.finished.popleft()[1]

    def _release(self, account: Account) -> None:
        self._release_finished(account)
        # A call that another server ran never ends here. The search is rare, or each refusal would pay for it.
        if (now := time()) >= account.next_search:
            account.next_search = now + 60
            for call_id, (size, until) in list(account.unfinished.items()):
                if until <= now and CallKey(account.name, call_id) not in self._host.durable.live:
                    del account.unfinished[call_id]
                    account.stored -= size

    def _named(self, name: str) -> Account:
        if (account := self._accounts.get(name)) is None:
            if len(self._accounts) >= self._sweep_at:
                for each in self._accounts.values():
                    self._release(each)
                self._accounts = {each.name: each for each in self._accounts.values() if not each.is_idle()}
                self._sweep_at = max(_FEWEST_TO_SWEEP, 2 * len(self._accounts))
            account = self._accounts[name] = Account(name, self._limits)
        return account


def _size(record: CallRecord) -> int:
    return (
        _RECORD_BYTES + len(record.identity) + len(record.context) + len(record.arguments) + len(record.result or b"")
    )
