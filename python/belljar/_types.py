"""What calls take and return."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from os import PathLike
from typing import Any, Literal, NotRequired, Self, TypedDict

StrPath = str | PathLike[str]


class Limits(TypedDict, total=False):
    """Sizes are bytes, or text such as "512M"."""

    memory: int | str
    cpus: float
    processes: int
    scratch: int | str
    disk: int | str


class Mount(TypedDict):
    source: StrPath
    target: str
    writable: NotRequired[bool]


class Volume(TypedDict):
    name: str
    target: str
    read_only: NotRequired[bool]


class Spec(TypedDict, total=False):
    """The fields of `POST /api/sandboxes`. Times are seconds, or text such as "15m"."""

    workspace: StrPath
    draft: bool
    upload: StrPath
    repository: Mapping[str, str]
    template: str
    runtime: str
    image: str
    policy: str | Mapping[str, Any]
    unattended: bool
    network: Literal["none", "allow-list", "public"]
    host_ports: Sequence[int]
    publish: Sequence[Mapping[str, int]]
    ssh_agent: bool
    secrets: Sequence[str]
    agent: str
    limits: Limits
    env: Mapping[str, str]
    labels: Mapping[str, str]
    mounts: Sequence[Mount]
    volumes: Sequence[Volume]
    exclude: Sequence[str]
    disable: Sequence[str]
    mcp_servers: Mapping[str, Mapping[str, Any] | None]
    shell: str
    lifetime: float | str
    idle_timeout: float | str
    idempotency_key: str


@dataclass(frozen=True)
class Result:
    """How a command ended. One that the policy stopped has the exit code 126."""

    command: str
    exit_code: int
    stdout: str
    stderr: str
    timed_out: bool

    @property
    def ok(self) -> bool:
        return self.exit_code == 0 and not self.timed_out


@dataclass(frozen=True)
class Entry:
    """A file or folder. A folder's `size` is None."""

    name: str
    path: str
    is_directory: bool
    size: int | None


@dataclass(frozen=True)
class Checkpoint:
    """The workspace at one time. `title` is the command or call that led to it."""

    id: str
    name: str | None
    time: datetime
    cause: str
    title: str

    @classmethod
    def _read(cls, data: Any) -> Self:
        time = datetime.fromisoformat(data["time"])
        return cls(data["id"], data["name"], time, data["cause"], data["title"])


@dataclass(frozen=True)
class Changes:
    """Paths relative to the workspace; a folder's ends in "/". False if nothing changed."""

    added: list[str]
    modified: list[str]
    deleted: list[str]
    #: Whether more than the 10,000 listed paths changed.
    truncated: bool

    def __bool__(self) -> bool:
        return bool(self.added or self.modified or self.deleted)

    @classmethod
    def _read(cls, data: Any) -> Self:
        added, modified, deleted = (
            [entry["path"] for entry in data["paths"] if entry["change"] == kind]
            for kind in ("added", "modified", "deleted")
        )
        return cls(added, modified, deleted, sum(data["counts"].values()) > len(data["paths"]))


@dataclass(frozen=True)
class Restored:
    """What a rollback, an undo or the application of a draft did."""

    changes: Changes
    #: Paths that someone else changed too, and that were left as they are.
    conflicts: list[str]
    #: The cause for each path that could not be written.
    problems: dict[str, str]
    #: After a rollback or undo: the checkpoint that holds the workspace as it was just before.
    saved: str | None
    #: What no rollback can take back, such as connections.
    irreversible: list[str]

    @classmethod
    def _read(cls, data: Any) -> Self:
        return cls(
            Changes._read(data["changes"]),
            data["conflicts"],
            {problem["path"]: problem["reason"] for problem in data["problems"]},
            data.get("saved"),
            data.get("irreversible", []),
        )
