"""Starts Belljar and its peers, and gives the same work to each in its own terms.

Every method that does work checks the answer, and returns the seconds that it took.
"""

import secrets
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from . import machine
from .client import Client, WrongAnswerError, expect

START_LIMIT = 120


@dataclass
class Stage:
    """Where one row runs. All that it starts or makes ends with the row."""

    belljar: Path
    peers: Path
    cleanup: ExitStack

    def folder(self) -> Path:
        return Path(self.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))

    def environment(self) -> dict[str, str]:
        return {
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "HOME": str(self.folder()),
            "BELLJAR_HOME": str(self.folder()),
            "BELLJAR_COMPONENTS": str((self.peers.parent / "components").resolve()),
        }


def run_program(argv: Sequence[str | Path], env: Mapping[str, str], folder: Path) -> float:
    start = time.perf_counter()
    done = subprocess.run(
        argv, env=env, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, check=False
    )
    seconds = time.perf_counter() - start
    if done.returncode != 0:
        raise WrongAnswerError(f"{argv[0]} exited with {done.returncode}: {done.stderr!r}")
    return seconds


class Bubblewrap:
    name = "bubblewrap"

    def __init__(self, stage: Stage) -> None:
        self._env, self._folder = stage.environment(), stage.folder()
        self._argv = ["bwrap", "--unshare-all", "--die-with-parent", "--ro-bind", "/", "/"]
        self._argv += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
        self._argv += ["--bind", str(self._folder), str(self._folder)]

    def run_true(self) -> float:
        return self.run("true")

    def run(self, *argv: str) -> float:
        return run_program([*self._argv, *argv], self._env, self._folder)


class Server(ABC):
    name: str

    def __init__(
        self,
        stage: Stage,
        argv: Sequence[str | Path],
        port: int,
        env: Mapping[str, str],
        headers: Mapping[str, str],
    ) -> None:
        self.folder, self.env = stage.folder(), {**stage.environment(), **env}
        log = stage.folder() / "log"
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                argv,
                env=self.env,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        stage.cleanup.callback(self.process.wait)
        stage.cleanup.callback(self.process.terminate)
        deadline = time.monotonic() + START_LIMIT
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                self.client = Client(port, headers)
            except ConnectionRefusedError:
                time.sleep(0.05)
            else:
                stage.cleanup.callback(self.client.close)
                return
        raise WrongAnswerError(f"{self.name} did not start:\n{log.read_text()}")

    def peak_memory(self) -> int:
        return machine.peak_memory(machine.tree(self.process.pid))

    @abstractmethod
    def execute(self, command: str, output: str) -> float:
        """Runs `command` in a new shell; it must succeed and print `output`."""

    @abstractmethod
    def write_file(self, text: str) -> float:
        """Stores the file that `read_file` fetches."""

    @abstractmethod
    def read_file(self, text: str) -> float:
        """Fetches the file; it must hold `text`."""


class Belljar(Server):
    name = "Belljar"

    def __init__(self, stage: Stage, *options: str, env: Mapping[str, str] | None = None) -> None:
        port, key = machine.free_port(), secrets.token_hex(16)
        argv = [str(stage.belljar), "serve", "--listen", f"127.0.0.1:{port}", *options]
        headers = {"Authorization": f"Bearer {key}"}
        super().__init__(stage, argv, port, {**(env or {}), "BELLJAR_API_KEY": key}, headers)
        self.url, self.key = f"http://127.0.0.1:{port}", key

    def create(self) -> tuple[str, float]:
        """A new sandbox's id, and the seconds that it took."""
        answer = self.client.post("/api/sandboxes", {})
        return answer.json()["id"], answer.seconds

    def delete(self, sandbox: str) -> None:
        self.client.request("DELETE", f"/api/sandboxes/{sandbox}")

    def shell(self, command: str, output: str, base: str = "", session: str | None = None) -> float:
        answer = self.client.post(f"{base}/v1/shell/exec", {"command": command, "id": session})
        data = answer.json()["data"]
        expect((data["output"].rstrip("\n"), data["exit_code"]), (output.rstrip("\n"), 0))
        return answer.seconds

    def new_shell(self, base: str = "") -> str:
        answer = self.client.post(f"{base}/v1/shell/sessions/create", {})
        return str(answer.json()["data"]["session_id"])

    def execute(self, command: str, output: str, base: str = "") -> float:
        request = {"command": command, "max_output_length": 0}
        answer = self.client.post(f"{base}/v1/bash/exec", request)
        data = answer.json()["data"]
        expect((data["stdout"] or "", data["exit_code"]), (output, 0))
        return answer.seconds

    def write_file(self, text: str) -> float:
        answer = self.client.upload("/v1/file/upload", {"path": "/workspace/f"}, text.encode())
        expect(answer.json()["data"]["file_size"], len(text))
        return answer.seconds

    def read_file(self, text: str) -> float:
        answer = self.client.request("GET", "/v1/file/download?path=/workspace/f")
        expect(answer.body.decode(), text)
        return answer.seconds


class SweRex(Server):
    name = "SWE-ReX"
    # It has two ways to write, and each is the faster for some sizes.
    UPLOAD_FROM = 1 << 20

    def __init__(self, stage: Stage) -> None:
        port, key = machine.free_port(), secrets.token_hex(16)
        argv = [str(stage.peers / "swe-rex/bin/swerex-remote"), "--host", "127.0.0.1"]
        argv += ["--port", str(port), "--auth-token", key]
        super().__init__(stage, argv, port, {}, {"X-API-Key": key})
        self._file = self.folder / "f"

    def execute(self, command: str, output: str) -> float:
        answer = self.client.post("/execute", {"command": command, "shell": True})
        data = answer.json()
        expect((data["stdout"], data["exit_code"]), (output, 0))
        return answer.seconds

    def write_file(self, text: str) -> float:
        if len(text) < self.UPLOAD_FROM:
            answer = self.client.post("/write_file", {"path": str(self._file), "content": text})
        else:
            answer = self.client.upload("/upload", {"target_path": str(self._file)}, text.encode())
        expect(self._file.stat().st_size, len(text))
        return answer.seconds

    def read_file(self, text: str) -> float:
        answer = self.client.post("/read_file", {"path": str(self._file)})
        expect(answer.json()["content"], text)
        return answer.seconds


class OpenHands(Server):
    name = "OpenHands"

    def __init__(self, stage: Stage) -> None:
        port = machine.free_port()
        argv = [str(stage.peers / "openhands/bin/python"), "-m", "openhands.agent_server"]
        argv += ["--host", "127.0.0.1", "--port", str(port)]
        env = {
            "DO_NOT_TRACK": "1",
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "OH_ENABLE_VSCODE": "false",
        }
        super().__init__(stage, argv, port, env, {})
        self._file = self.folder / "f"

    def execute(self, command: str, output: str) -> float:
        answer = self.client.post("/api/bash/execute_bash_command", {"command": command})
        data = answer.json()
        expect((data["stdout"] or "", data["exit_code"]), (output, 0))
        return answer.seconds

    def write_file(self, text: str) -> float:
        answer = self.client.upload(f"/api/file/upload?path={self._file}", {}, text.encode())
        expect(self._file.stat().st_size, len(text))
        return answer.seconds

    def read_file(self, text: str) -> float:
        answer = self.client.request("GET", f"/api/file/download?path={self._file}")
        expect(answer.body.decode(), text)
        return answer.seconds
