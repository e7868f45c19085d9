"""All that can be done with one sandbox. `_blocking` runs the same code without an event loop."""

import os
import posixpath
import shlex
import warnings
from collections.abc import Generator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import quote

from ._connection import Connection
from ._errors import (
    BY_CODE,
    CommandError,
    ConflictError,
    IncompleteError,
    NotFoundError,
    RefusedError,
)
from ._types import Changes, Checkpoint, Entry, Restored, Result, StrPath

if TYPE_CHECKING:
    import agent_sandbox

WORKSPACE = "/workspace"


class AsyncSandbox:
    """A sandbox on a server. The end of an `async with` block deletes it.

    A relative path starts at /workspace.
    """

    def __init__(self, connection: Connection, id: str) -> None:
        self.id = id
        self._connection = connection
        self._api = f"/api/sandboxes/{quote(id, safe='')}"
        self._base = f"/s/{quote(id, safe='')}"

    def __repr__(self) -> str:
        return f"<AsyncSandbox {self.id}>"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            with suppress(NotFoundError):
                await self.delete()
        except ConflictError as error:
            warnings.warn(f"the sandbox {self.id} was kept: {error}", stacklevel=2)

    @property
    def url(self) -> str:
        """The base of its /v1 and /mcp routes."""
        return self._connection.url + self._base

    def aio(self) -> "agent_sandbox.AsyncSandbox":
        """AIO Sandbox's client for it, on the same connections."""
        client: agent_sandbox.AsyncSandbox = self._aio("AsyncSandbox")
        return client

    def _aio(self, name: str) -> Any:
        try:
            import agent_sandbox
        except ModuleNotFoundError as error:
            error.add_note("aio() needs AIO Sandbox's SDK: pip install agent-sandbox")
            raise
        http, headers = self._connection.http, self._connection.headers
        return getattr(agent_sandbox, name)(base_url=self.url, headers=headers, httpx_client=http)

    async def exec(
        self,
        command: str | Sequence[StrPath],
        *,
        cwd: StrPath | None = None,
        env: Mapping[str, str | None] | None = None,
        timeout: float | None = None,
        check: bool = False,
    ) -> Result:
        """Runs shell text, or a list of words, in a new bash and waits for its end.

        After `timeout` seconds it is killed, with all that it started. If the policy asks a
        person, this waits for the answer. With `check`, a failure raises `CommandError`.
        """
        text = command if isinstance(command, str) else shlex.join(map(os.fsdecode, command))
        state = ending = await self._call(
            "bash/exec",
            command=text,
            exec_dir=None if cwd is None else _absolute(cwd),
            env=env,
            hard_timeout=timeout,
            max_output_length=0,
        )
        stdout, stderr = state["stdout"] or "", state["stderr"] or ""
        if ending["status"] == "running":
            # It waits for approval. Read from the start, as that answer's output says so.
            stdout = stderr = ""
            state = state | {"offset": 0, "stderr_offset": 0}
        while ending["status"] == "running":
            place = {name: state[name] for name in ("session_id", "offset", "stderr_offset")}
            state = await self._call(
                "bash/output", command_id=ending["command_id"], wait=True, **place
            )
            stdout, stderr = stdout + state["stdout"], stderr + state["stderr"]
            ending = state["command"]
        result = Result(text, ending["exit_code"], stdout, stderr, ending["status"] == "timed_out")
        if check and not result.ok:
            raise CommandError(result)
        return result

    async def read_bytes(self, path: StrPath) -> bytes:
        route, query = f"{self._base}/v1/file/download", {"path": _absolute(path)}
        return (await self._connection.send("GET", route, params=query)).content

    async def read_text(self, path: StrPath, encoding: str = "utf-8") -> str:
        return (await self.read_bytes(path)).decode(encoding)

    async def write(self, path: StrPath, content: str | bytes) -> None:
        """Replaces a file whole, and makes missing folders. Text becomes UTF-8."""
        response = await self._connection.send(
            "POST",
            f"{self._base}/v1/file/upload",
            data={"path": _absolute(path)},
            files={"file": (None, content.encode() if isinstance(content, str) else content)},
        )
        _data(response.json())

    async def list_dir(self, path: StrPath = WORKSPACE) -> list[Entry]:
        """A folder's entries, by name."""
        listing = await self._call("file/list", path=_absolute(path))
        if listing["truncated"]:
            raise RefusedError(f"{listing['path']} has too many entries to list; use exec()")
        return [Entry(f["name"], f["path"], f["is_directory"], f["size"]) for f in listing["files"]]

    async def remove(self, path: StrPath, *, recursive: bool = False) -> None:
        await self._call("file/delete", path=_absolute(path), recursive=recursive)

    async def checkpoint(self, name: str | None = None) -> Checkpoint:
        """Records the workspace as it is now. One with a name is never thinned out."""
        return Checkpoint._read(await self._connection.post(f"{self._api}/checkpoints", name=name))

    async def checkpoints(self) -> list[Checkpoint]:
        """Oldest first. Each step that changed something has one."""
        items = await self._connection.items(f"{self._api}/checkpoints")
        return [Checkpoint._read(item) for item in items]

    async def diff(
        self, since: Checkpoint | str = "start", until: Checkpoint | str | None = None
    ) -> Changes:
        """The paths that changed after a checkpoint, which can be given by its id or name."""
        query = _range(since, until)
        response = await self._connection.send("GET", f"{self._api}/diff", params=query)
        return Changes._read(response.json())

    async def patch(
        self, since: Checkpoint | str = "start", until: Checkpoint | str | None = None
    ) -> bytes:
        """The changes after a checkpoint, for `git apply`."""
        query = _range(since, until)
        return (await self._connection.send("GET", f"{self._api}/patch", params=query)).content

    async def rollback(self, to: Checkpoint | str, *, force: bool = False) -> Restored:
        """Takes the workspace back to a checkpoint, and ends the processes started since."""
        return await self._restore("rollback", checkpoint=_name(to), force=force)

    async def undo(self, *, force: bool = False) -> Restored:
        """Takes back the last step that changed something."""
        return await self._restore("undo", force=force)

    async def apply(self, *paths: StrPath, force: bool = False) -> Restored:
        """Brings a draft's changes to its project: all, or those at `paths`."""
        inside = [posixpath.relpath(_absolute(path), WORKSPACE) for path in paths]
        return await self._restore("apply", paths=inside, force=force)

    def fork(self, *, labels: Mapping[str, str] | None = None) -> "Starting":
        """A new sandbox with a copy of this one's workspace, home and packages."""
        return Starting(self._connection, f"{self._api}/fork", {"labels": labels})

    async def save_template(self, name: str) -> None:
        """Keeps its workspace, home and packages, for `sandbox(template=name)`."""
        await self._connection.post("/api/templates", sandbox=self.id, name=name)

    async def info(self) -> dict[str, Any]:
        """Its state, labels, limits and mounts."""
        return dict((await self._connection.send("GET", self._api)).json())

    async def stop(self) -> None:
        """Ends its processes and keeps its files. The next call resumes it."""
        await self._connection.post(f"{self._api}/stop")

    async def delete(self, *, force: bool = False) -> None:
        """A mounted project stays. A draft with unapplied changes needs `force`."""
        await self._connection.send("DELETE", self._api, params={"force": force})

    async def _call(self, route: str, **fields: object) -> Any:
        return _data(await self._connection.post(f"{self._base}/v1/{route}", **fields))

    async def _restore(self, route: str, **fields: object) -> Restored:
        result = Restored._read(await self._connection.post(f"{self._api}/{route}", **fields))
        if result.conflicts or result.problems:
            raise IncompleteError(result)
        return result


class Starting:
    """A sandbox to be made. `await` it to keep it, or use it in `async with`."""

    def __init__(self, connection: Connection, route: str, fields: Mapping[str, object]) -> None:
        self._connection, self._route, self._fields = connection, route, fields

    async def _start(self) -> AsyncSandbox:
        info = await self._connection.post(self._route, **self._fields)
        return AsyncSandbox(self._connection, info["id"])

    def __await__(self) -> Generator[Any, None, AsyncSandbox]:
        return self._start().__await__()

    async def __aenter__(self) -> AsyncSandbox:
        self._sandbox = await self._start()
        return self._sandbox

    async def __aexit__(self, *_: object) -> None:
        await self._sandbox.__aexit__()


def _data(reply: Any) -> Any:
    """A failure of the file system comes with status 200."""
    if not reply["success"]:
        raise BY_CODE.get(reply["data"]["error_type"], RefusedError)(reply["message"])
    return reply["data"]


def _absolute(path: StrPath) -> str:
    return posixpath.join(WORKSPACE, path)


def _name(checkpoint: Checkpoint | str) -> str:
    return checkpoint if isinstance(checkpoint, str) else checkpoint.id


def _range(since: Checkpoint | str, until: Checkpoint | str | None) -> dict[str, str]:
    return {"since": _name(since)} | ({} if until is None else {"until": _name(until)})
