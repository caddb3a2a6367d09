"""An entity: stored state with commands. Serve it with `agentstream serve examples/account.py`."""

from agentstream import CommandError, entity


@entity
class Account:
    state: int = 0

    def __init__(self, owner: str) -> None: ...

    async def change(self, amount: int) -> int:
        self.state += amount
        if self.state < 0:
            raise CommandError("the balance is too low")  # A turn that fails changes nothing.
        return self.state
