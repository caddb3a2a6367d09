"""The app's `authorize` function: what it is asked, and how its answer is read."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any

import attrs

from agentstream.client import CONTROL, find
from agentstream.errors import CommandError, ErrorCode, InvalidValue, InvocationFailed
from agentstream.host._principal import Principal
from agentstream.transport import Request, report

if TYPE_CHECKING:
    from agentstream.host._host import Host

DELETE = "$delete"

# These touch no session, and give a principal only what is its own. Any other built-in method is asked about.
_FREE = {(CONTROL, name) for name in ("manifest", "cancel", "status", "calls", "activity")} | {("$sse", "events")}


@attrs.frozen(kw_only=True)
class Access:
    """A call that is about to be made, as `App(authorize=...)` sees it."""

    principal: Principal | None
    agent: str
    identity: Mapping[str, Any] = attrs.field(hash=False)
    """The arguments of the agent's constructor, by name, with their defaults."""
    session: str
    """The agent's name and identity, as in `Writer(name="main")`."""
    method: str
    """Its name on the wire, or `$delete` for the deletion of the session."""
    from_agent: bool = False
    """Whether one of the app's own agents makes the call, for the principal that called it."""


Authorize = Callable[[Access], bool | Awaitable[bool]]


def access_of(host: Host, request: Request, principal: Principal | None, from_agent: bool) -> Access | None:
    """None for a call that anybody who is let in may make. Raises `InvocationFailed` for one that is malformed."""
    if (request.agent, request.method) in _FREE:
        return None
    definition, method = host.find(request.agent, request.method, request.streaming)
    identity, name = request.identity, method.name
    try:
        if (request.agent, name) == (CONTROL, "delete"):
            target = method.params.codec(host.limits).decode(request.payload, None)
            definition, identity, name = find(host.agents, target["agent"], "agent"), target["identity"], DELETE
        session = host.sessions.name_of(definition, identity)
        arguments = definition.identity.codec(host.limits).decode(identity, None)
    except InvalidValue as error:
        raise CommandError(error.message, error.code) from None
    return Access(
        principal=principal,
        agent=definition.name,
        identity={each.attr: arguments.get(each.attr, each.default) for each in definition.identity.type.fields},
        session=session,
        method=name,
        from_agent=from_agent,
    )


def refusal_for(access: Access, answer: object, debug: bool) -> InvocationFailed | None:
    """`answer` is what the function returned or raised. Only True lets a call through."""
    if answer is True:
        return None
    if answer is False or answer is None:
        who = "an anonymous caller" if access.principal is None else access.principal.name
        what = f"delete {access.session}" if access.method == DELETE else f"call {access.session}.{access.method}"
        return CommandError(f"{who} may not {what}", ErrorCode.FORBIDDEN)
    if isinstance(answer, CommandError):
        return answer
    if not isinstance(answer, BaseException):
        answer = TypeError(f"authorize must return True or False, not {type(answer).__name__}")
    return InvocationFailed(report("authorize", answer, debug))
