"""Runs the real `belljar` binary, with a state folder and an environment of its own."""

import atexit
import contextlib
import functools
import os
import pwd
import secrets
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from subprocess import PIPE
from typing import Any, Self, TypeVar

import agent_sandbox
import httpx
from websockets.sync.client import ClientConnection, connect

REPOSITORY = Path(__file__).resolve().parent.parent
BINARY = Path(os.environ.get("BELLJAR_BIN", REPOSITORY / "target/debug/belljar")).resolve()
COMPONENTS = (REPOSITORY / "target/components").resolve()
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# Seconds after which something counts as hung.
PATIENCE = 60

# Each is shown every reply that an `Endpoint` gets.
REPLY_OBSERVERS: list[Callable[[httpx.Response], None]] = []

T = TypeVar("T")


def eventually(probe: Callable[[], T]) -> T:
    """Waits for `probe` to return something true, for changes that nothing announces."""
    deadline = time.monotonic() + PATIENCE
    while not (result := probe()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


@functools.cache
def unused_uid() -> int:
    taken = {account.pw_uid for account in pwd.getpwall()}
    return next(uid for uid in range(40_000 + os.getpid() % 10_000, 60_000) if uid not in taken)


@functools.cache
def public_binary() -> Path:
    """A copy that any user can reach."""
    folder = Path(tempfile.mkdtemp(prefix="belljar-bin-"))
    atexit.register(shutil.rmtree, folder)
    folder.chmod(0o755)
    binary = Path(shutil.copy(BINARY, folder))
    binary.chmod(0o755)
    return binary


class Belljar:
    """One user's installation, in a temporary folder.

    With `ordinary=True`, tests that run as root start the binary under an unused numeric id.
    `settings` is the text of belljar.toml. In any `env`, a value of None removes the variable.
    """

    def __init__(
        self, *, ordinary: bool = False, settings: str = "", folder: Path | None = None
    ) -> None:
        assert BINARY.is_file(), f"{BINARY} is missing; run `cargo build`"
        self.switches_user = ordinary and os.geteuid() == 0
        self.uid = unused_uid() if self.switches_user else os.geteuid()
        self.gid = self.uid if self.switches_user else os.getegid()
        # Not under pytest's own folder, which another user cannot enter.
        self.folder = folder or Path(tempfile.mkdtemp(prefix="belljar-")).resolve()
        self.folder.mkdir(exist_ok=not folder)
        self.folder.chmod(0o755)
        self.own(self.folder)
        self.home = self.mkdir("belljar")
        self.user_home = self.mkdir("home")
        self.projects = self.mkdir("projects")
        self.workspace = self.mkdir("projects/main")
        self.binary = public_binary() if self.switches_user else BINARY
        self.key = secrets.token_hex(16)
        self.env = {
            "PATH": SYSTEM_PATH,
            "HOME": str(self.user_home),
            "LANG": "C.UTF-8",
            "BELLJAR_HOME": str(self.home),
            "BELLJAR_COMPONENTS": str(COMPONENTS),
            "BELLJAR_API_KEY": self.key,
            # So that no test reaches out. `World` removes it, in a network of its own.
            "BELLJAR_NETWORK": "none",
            # Nor calls an engine of this machine's.
            "DOCKER_HOST": f"unix://{self.folder}/no-docker.sock",
            "CONTAINER_HOST": f"unix://{self.folder}/no-podman.sock",
        }
        self.servers: list[Server] = []
        if settings:
            self.configure(settings)

    def configure(self, settings: str) -> None:
        (self.home / "belljar.toml").write_text(settings)
        self.own(self.home / "belljar.toml")

    def mkdir(self, name: str) -> Path:
        """Makes a folder that belongs to this installation's user."""
        (self.folder / name).mkdir(parents=True)
        self.own(self.folder / Path(name).parts[0])
        return self.folder / name

    def own(self, path: Path) -> None:
        """Gives `path`, and all below it, to this installation's user."""
        if self.switches_user:
            subprocess.run(["chown", "-hR", f"{self.uid}:{self.gid}", path], check=True)

    def process_options(
        self, env: dict[str, str | None] | None = None, **options: Any
    ) -> dict[str, Any]:
        """Arguments for `subprocess` that start a program as this user, in `workspace`."""
        merged = {**self.env, **(env or {})}
        defaults: dict[str, Any] = {
            "env": {name: value for name, value in merged.items() if value is not None},
            "cwd": self.workspace,
            "text": True,
        }
        if "input" not in options:
            defaults["stdin"] = subprocess.DEVNULL
        if self.switches_user:
            defaults |= {"user": self.uid, "group": self.gid, "extra_groups": []}
        return defaults | options

    def run(self, *args: str | Path, **options: Any) -> subprocess.CompletedProcess[Any]:
        """Runs `belljar ARGS` to its end and captures its output. The exit code is not checked."""
        options = {"stdout": PIPE, "stderr": PIPE, "timeout": PATIENCE} | options
        return subprocess.run([self.binary, *args], **self.process_options(**options))

    def popen(self, *args: str | Path, **options: Any) -> subprocess.Popen[Any]:
        return subprocess.Popen([self.binary, *args], **self.process_options(**options))

    def serve(
        self, *args: str | Path, env: dict[str, str | None] | None = None, projects: bool = True
    ) -> "Server":
        """Starts `belljar serve ARGS` on a free loopback port, and waits until it is ready."""
        server = Server(self, ["--projects", self.projects, *args] if projects else [*args], env)
        self.servers.append(server)
        server.start()
        return server

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(self._remove)
            for server in self.servers:
                cleanup.callback(server.stop)

    def _remove(self) -> None:
        # Ends the sandboxes that the command line left running.
        self.configure("")
        self.run("rm", "--all", "--force", cwd="/")
        # The kernel leaves an overlay's work folder without any permissions.
        subprocess.run(["chmod", "-R", "u+rwX", self.folder], check=True)
        shutil.rmtree(self.folder)


class Endpoint:
    """A base URL with clients that carry a key: `http` for plain requests, `sdk` for AIO's SDK."""

    def __init__(self, url: str, key: str) -> None:
        self.key = key
        self.headers = {"Authorization": f"Bearer {key}"}
        # Nearly every port is plain HTTP, and loading certificates would slow every test.
        self.http = httpx.Client(
            base_url=url, headers=self.headers, timeout=PATIENCE, trust_env=False, verify=False
        )
        self.http.event_hooks["response"] += REPLY_OBSERVERS
        self.url = url

    @property
    def sdk(self) -> agent_sandbox.Sandbox:
        return agent_sandbox.Sandbox(
            base_url=self.url, headers=self.headers, httpx_client=self.http, timeout=PATIENCE
        )

    def websocket(self, path: str = "/v1/shell/ws", **options: Any) -> ClientConnection:
        options = {"additional_headers": self.headers, "proxy": None, "max_size": None} | options
        url = "ws" + self.url.removeprefix("http") + path
        socket: ClientConnection = connect(url, **options)
        return socket

    def sh(self, command: str) -> str:
        """Runs `command` through /v1/bash, requires success, and returns its standard output."""
        reply = self.http.post("/v1/bash/exec", json={"command": command, "max_output_length": 0})
        assert reply.status_code == 200, reply.text
        result = reply.json()["data"]
        assert result["exit_code"] == 0, str(result)
        return result["stdout"] or ""


class Server(Endpoint):
    """A running `belljar serve`. Its clients lead to the default sandbox, and to /api."""

    def __init__(
        self, belljar: Belljar, args: list[str | Path], env: dict[str, str | None] | None
    ) -> None:
        super().__init__("", belljar.key)
        self.belljar, self._args, self._env = belljar, args, env
        self._log = belljar.folder / f"server-{len(belljar.servers)}.log"
        self._sandboxes: list[Sandbox] = []

    def start(self) -> None:
        """Also restarts it after `stop` or `kill`. Clients follow it to its new port."""
        with self._log.open("w") as log:
            listen = [] if "--listen" in self._args else ["--listen", "127.0.0.1:0"]
            command = ["serve", *listen, *self._args]
            self.process = self.belljar.popen(*command, env=self._env, stdout=PIPE, stderr=log)
        assert self.process.stdout
        self.http.base_url = self.url = self.process.stdout.readline().strip()
        assert self.url.startswith("http"), f"the server did not start: {self.log}"
        for sandbox in self._sandboxes:
            sandbox.http.base_url = sandbox.url = f"{self.url}/s/{sandbox.id}"

    @property
    def log(self) -> str:
        """What it wrote to standard error since its last start."""
        return self._log.read_text()

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        self.process.send_signal(how)
        try:
            return self.process.wait(PATIENCE)
        finally:
            self.process.kill()

    def kill(self) -> None:
        self.stop(signal.SIGKILL)

    def create(self, **spec: Any) -> "Sandbox":
        reply = self.http.post("/api/sandboxes", json=spec)
        assert reply.status_code == 201, reply.text
        self._sandboxes.append(Sandbox(self, reply.json()["id"]))
        return self._sandboxes[-1]


class Sandbox(Endpoint):
    """A sandbox made through the API. As a context manager, it deletes itself."""

    def __init__(self, server: Server, id: str) -> None:
        super().__init__(f"{server.url}/s/{id}", server.key)
        self.server, self.id = server, id
        self.api_path = f"/api/sandboxes/{id}"

    def info(self) -> Any:
        return self.server.http.get(self.api_path).raise_for_status().json()

    def stop(self) -> None:
        self.server.http.post(f"{self.api_path}/stop").raise_for_status()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.http.close()
        reply = self.server.http.delete(self.api_path, params={"force": True})
        assert reply.status_code in (200, 404), reply.text
