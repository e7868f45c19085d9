"""A server's sandboxes and templates."""

from collections.abc import Mapping
from typing import Self, Unpack
from urllib.parse import quote

from ._connection import Connection
from ._sandbox import AsyncSandbox, Starting
from ._types import Spec


class AsyncClient:
    """As `Client`, for `await`. It belongs to one event loop."""

    _blocking = False

    def __init__(self, url: str | None = None, key: str | None = None) -> None:
        self._connection = Connection(url, key, blocking=self._blocking)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def sandbox(self, **spec: Unpack[Spec]) -> Starting:
        """Makes a sandbox and starts it."""
        return Starting(self._connection, "/api/sandboxes", spec)

    async def get(self, id: str) -> AsyncSandbox:
        """A sandbox that exists."""
        sandbox = AsyncSandbox(self._connection, id)
        await sandbox.info()
        return sandbox

    async def sandboxes(self, *, labels: Mapping[str, str] | None = None) -> list[AsyncSandbox]:
        """Those that have all of `labels`."""
        wanted = [f"{name}={value}" for name, value in (labels or {}).items()]
        items = await self._connection.items("/api/sandboxes", label=wanted)
        return [AsyncSandbox(self._connection, item["id"]) for item in items]

    async def templates(self) -> list[str]:
        return [item["name"] for item in await self._connection.items("/api/templates")]

    async def delete_template(self, name: str) -> None:
        """The sandboxes that were made from it stay."""
        await self._connection.send("DELETE", f"/api/templates/{quote(name, safe='')}")

    async def close(self) -> None:
        """Closes the connections. Sandboxes stay."""
        await self._connection.close()
