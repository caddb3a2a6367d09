"""A workflow, which goes on after a crash. Serve it with `agentstream serve examples/order.py`."""

import secrets

from agentstream import context, workflow


async def charge(key: str, cents: int) -> str:
    """Stands for a payment service. A step that a crash cuts short runs again, so give such a service `key`."""
    return f"receipt-{key}-{cents}"


async def ship(item: str) -> str:
    return f"parcel-{secrets.token_hex(4)}-{item}"


@workflow
class Order:
    def __init__(self, number: int) -> None: ...

    async def place(self, item: str, cents: int) -> list[str]:
        call = context()
        receipt = await call.step("charge", charge, call.call_id, cents)
        return [receipt, await call.step("ship", ship, item)]
