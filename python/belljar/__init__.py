"""A client for `belljar serve`.

import belljar

with belljar.sandbox() as box:  # or `async with`
    print(box.exec("uname -a").stdout)
"""

from contextlib import AsyncExitStack, ExitStack
from typing import Unpack

from ._blocking import Client, Sandbox
from ._client import AsyncClient
from ._errors import (
    BelljarError,
    CommandError,
    ConflictError,
    FailedError,
    ForbiddenError,
    IncompleteError,
    InvalidError,
    NotFoundError,
    RefusedError,
    UnauthorizedError,
    UnavailableError,
)
from ._sandbox import AsyncSandbox
from ._types import Changes, Checkpoint, Entry, Limits, Mount, Restored, Result, Spec, Volume

__all__ = [
    "AsyncClient",
    "AsyncSandbox",
    "BelljarError",
    "Changes",
    "Checkpoint",
    "Client",
    "CommandError",
    "ConflictError",
    "Entry",
    "FailedError",
    "ForbiddenError",
    "IncompleteError",
    "InvalidError",
    "Limits",
    "Mount",
    "NotFoundError",
    "RefusedError",
    "Restored",
    "Result",
    "Sandbox",
    "Spec",
    "UnauthorizedError",
    "UnavailableError",
    "Volume",
    "sandbox",
]


class _Temporary:
    """A sandbox and its client, for the length of a block."""

    def __init__(self, url: str | None, key: str | None, spec: Spec) -> None:
        self._url, self._key, self._spec = url, key, spec

    def __enter__(self) -> Sandbox:
        with ExitStack() as stack:
            client = stack.enter_context(Client(self._url, self._key))
            box = stack.enter_context(client.sandbox(**self._spec))
            self._stack = stack.pop_all()
        return box

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    async def __aenter__(self) -> AsyncSandbox:
        async with AsyncExitStack() as stack:
            client = await stack.enter_async_context(AsyncClient(self._url, self._key))
            box = await stack.enter_async_context(client.sandbox(**self._spec))
            self._async_stack = stack.pop_all()
        return box

    async def __aexit__(self, *_: object) -> None:
        await self._async_stack.aclose()


def sandbox(*, url: str | None = None, key: str | None = None, **spec: Unpack[Spec]) -> _Temporary:
    """A new sandbox for a `with` or `async with` block, which deletes it at its end.

    `url` and `key` are those of `Client`. For many sandboxes, share one `Client`.
    """
    return _Temporary(url, key, spec)
