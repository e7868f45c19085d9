"""The synchronous classes.

They run the asynchronous ones over a blocking connection. Those coroutines then never suspend, so
one step takes each to its end, with no event loop or thread.
"""

import functools
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self, TypeVar, Unpack

from ._client import AsyncClient
from ._sandbox import AsyncSandbox
from ._types import Spec

if TYPE_CHECKING:
    import agent_sandbox

P = ParamSpec("P")
T = TypeVar("T")


def _finish(work: Awaitable[T]) -> T:
    try:
        next(work.__await__())
    except StopIteration as end:
        result: T = end.value
        return result
    raise AssertionError("a coroutine suspended on a blocking connection")


def _blocking(
    method: Callable[Concatenate[Any, P], Awaitable[T]],
) -> Callable[Concatenate[Any, P], T]:
    @functools.wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return _finish(method(self._inner, *args, **kwargs))

    return call


class Sandbox:
    """A sandbox on a server. The end of a `with` block deletes it.

    A relative path starts at /workspace.
    """

    def __init__(self, inner: AsyncSandbox) -> None:
        self._inner = inner
        self.id = inner.id
        #: The base of its /v1 and /mcp routes.
        self.url = inner.url

    def __repr__(self) -> str:
        return f"<Sandbox {self.id}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        _finish(self._inner.__aexit__())

    def aio(self) -> "agent_sandbox.Sandbox":
        """AIO Sandbox's client for it, on the same connections."""
        client: agent_sandbox.Sandbox = self._inner._aio("Sandbox")
        return client

    def fork(self, *, labels: Mapping[str, str] | None = None) -> "Sandbox":
        """A new sandbox with a copy of this one's workspace, home and packages."""
        return Sandbox(_finish(self._inner.fork(labels=labels)))

    exec = _blocking(AsyncSandbox.exec)
    read_bytes = _blocking(AsyncSandbox.read_bytes)
    read_text = _blocking(AsyncSandbox.read_text)
    write = _blocking(AsyncSandbox.write)
    list_dir = _blocking(AsyncSandbox.list_dir)
    remove = _blocking(AsyncSandbox.remove)
    checkpoint = _blocking(AsyncSandbox.checkpoint)
    checkpoints = _blocking(AsyncSandbox.checkpoints)
    diff = _blocking(AsyncSandbox.diff)
    patch = _blocking(AsyncSandbox.patch)
    rollback = _blocking(AsyncSandbox.rollback)
    undo = _blocking(AsyncSandbox.undo)
    apply = _blocking(AsyncSandbox.apply)
    save_template = _blocking(AsyncSandbox.save_template)
    info = _blocking(AsyncSandbox.info)
    stop = _blocking(AsyncSandbox.stop)
    delete = _blocking(AsyncSandbox.delete)


class _BlockingClient(AsyncClient):
    _blocking = True


class Client:
    """One pool of connections to a server, which its sandboxes and any threads share.

    `url` defaults to BELLJAR_URL, then to http://127.0.0.1:8080. `key` defaults to
    BELLJAR_API_KEY, then for a local server to the key that it made at its first start.
    """

    def __init__(self, url: str | None = None, key: str | None = None) -> None:
        self._inner = _BlockingClient(url, key)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def sandbox(self, **spec: Unpack[Spec]) -> Sandbox:
        """Makes a sandbox and starts it."""
        return Sandbox(_finish(self._inner.sandbox(**spec)))

    def get(self, id: str) -> Sandbox:
        """A sandbox that exists."""
        return Sandbox(_finish(self._inner.get(id)))

    def sandboxes(self, *, labels: Mapping[str, str] | None = None) -> list[Sandbox]:
        """Those that have all of `labels`."""
        return [Sandbox(inner) for inner in _finish(self._inner.sandboxes(labels=labels))]

    templates = _blocking(AsyncClient.templates)
    delete_template = _blocking(AsyncClient.delete_template)
    close = _blocking(AsyncClient.close)
