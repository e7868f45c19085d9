"""Starts ipykernel on the sandbox's own Python, so that a cell imports what the shell installed.

Arguments: the component's folder, then "serve" or "describe". The kernel's sockets are beside this
file, and a line on descriptor 3 tells that they are bound.
"""

from __future__ import annotations

import codecs
import collections
import contextlib
import gc
import importlib
import importlib.util
import io
import json
import os
import select
import signal
import site
import sys
import threading
import time
from typing import Any

NO_IPYKERNEL = 78
READY = 3
PORTS = {"shell_port": 1, "iopub_port": 2, "stdin_port": 3, "control_port": 4, "hb_port": 5}
FILE_TYPES = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)


def add_packages(component: str) -> None:
    """The component's come last, so that whatever the sandbox installs takes their place."""
    del sys.path[0]
    if site.ENABLE_USER_SITE and site.getusersitepackages() not in sys.path:
        # It does not exist until pip first uses it.
        system = [at for at, path in enumerate(sys.path) if path in site.getsitepackages()]
        sys.path.insert(min(system, default=len(sys.path)), site.getusersitepackages())
    version = ".".join(map(str, sys.version_info[:2]))
    sys.path.append(f"{component}/lib/python{version}/site-packages")


def describe() -> None:
    from importlib.metadata import distributions

    packages: dict[str, dict[str, str]] = {}
    for found in distributions():
        about = found.metadata
        if (name := about.get("Name")) and (version := about.get("Version")):
            packages.setdefault(name.lower().replace("_", "-"), {"name": name, "version": version})
    facts = {
        "version": ".".join(map(str, sys.version_info[:3])),
        "has_kernel": importlib.util.find_spec("ipykernel") is not None,
        "packages": [packages[name] for name in sorted(packages)],
    }
    json.dump(facts, sys.stdout)


class Installs:
    """Notices what pip has installed since the last cell, also by way of a .pth file."""

    def __init__(self) -> None:
        user = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
        self.times = {path: self.time(path) for path in user + site.getsitepackages()}

    @staticmethod
    def time(path: str) -> int:
        try:
            return os.stat(path).st_mtime_ns
        except OSError:
            return 0

    def refresh(self) -> None:
        for path, before in self.times.items():
            if (now := self.time(path)) != before:
                self.times[path] = now
                site.addsitedir(path)
                importlib.invalidate_caches()


class Gathered:
    """Joins a stream's small writes, each of which costs ipykernel microseconds."""

    MOST, PAUSE = 1000, 0.02

    def __init__(self, stream: Any) -> None:
        self.pending: collections.deque[str] = collections.deque()
        self.lock, self.wake, self.is_due = threading.RLock(), threading.Event(), False
        self.send, self.send_now = stream.write, stream.flush
        stream.write, stream.flush = self.write, self.flush
        os.register_at_fork(after_in_child=self.step_aside)
        threading.Thread(target=self.watch, daemon=True).start()

    def write(self, text: str) -> Any:
        if type(text) is not str or len(text) > self.MOST or len(self.pending) > self.MOST:
            self.pass_on()
            return self.send(text)
        self.pending.append(text)
        if not self.is_due:
            self.is_due = True
            self.wake.set()
        return len(text)

    def flush(self) -> None:
        self.pass_on()
        self.send_now()

    def pass_on(self) -> None:
        with self.lock:
            if self.pending:
                self.send("".join([self.pending.popleft() for _ in range(len(self.pending))]))

    def watch(self) -> None:
        while self.wake.wait():
            time.sleep(self.PAUSE)
            self.wake.clear()
            self.is_due = False
            self.pass_on()

    def step_aside(self) -> None:
        """A forked child has no thread to watch, so all its writes go straight on."""
        self.pending.clear()
        self.lock, self.MOST = threading.RLock(), -1


class Descriptor:
    """Passes on what C code and child processes write. Unlike ipykernel's own capture, it can be
    emptied when a cell ends, so that no output arrives after its cell."""

    def __init__(self, number: int, stream: Any) -> None:
        self.source, sink = os.pipe()
        os.dup2(sink, number)
        os.close(sink)
        os.set_blocking(self.source, False)
        stream.fileno = lambda: number
        self.stream, self.lock = stream, threading.Lock()
        self.decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        threading.Thread(target=self.watch, daemon=True).start()

    def forward(self) -> bool:
        """False once nobody can write to it any more."""
        with self.lock, contextlib.suppress(BlockingIOError):
            data = os.read(self.source, 1 << 16)
            self.stream.write(self.decode(data))
            return bool(data)
        return True

    def watch(self) -> None:
        while select.select([self.source], [], []) and self.forward():
            pass


def tolerate_surrogates(session: Any) -> None:
    """Half of a UTF-16 pair, as in JSON that was cut, would lose its whole message."""
    strict = session.pack

    def pack(message: Any) -> Any:
        try:
            return strict(message)
        except UnicodeEncodeError:
            return json.dumps(message, default=str, ensure_ascii=False).encode(errors="replace")

    session.pack = pack


def flush_files() -> None:
    for found in gc.get_objects():
        if type(found) in FILE_TYPES:
            with contextlib.suppress(OSError, ValueError):
                found.flush()


def serve() -> None:
    import asyncio

    import zmq
    from ipykernel.kernelapp import IPKernelApp

    class App(IPKernelApp):
        def init_iopub(self, context: Any) -> None:
            # By default, a burst of output is dropped, and with it perhaps the cell's end.
            context.setsockopt(zmq.SNDHWM, 0)
            super().init_iopub(context)

    os.set_inheritable(READY, False)
    home = os.path.dirname(__file__)
    connection_file = f"{home}/connection.json"
    with open(connection_file, "w") as file:
        # Only the sandbox's own user can reach the sockets, so messages are not signed.
        json.dump({"transport": "ipc", "ip": f"{home}/socket", "key": "", **PORTS}, file)
    app = App.instance()
    app.initialize(
        [
            f"--f={connection_file}",
            "--IPKernelApp.capture_fd_output=False",
            "--HistoryManager.enabled=False",
            "--InteractiveShell.colors=nocolor",
            # The guest waits for the kernel to be idle, so the reply need not wait for the output.
            "--Kernel._execute_sleep=0",
        ]
    )
    tolerate_surrogates(app.session)
    # IPython would keep a copy of all that is ever printed.
    app.shell._tee = lambda channel: contextlib.nullcontext()
    gathered = [Gathered(sys.stdout), Gathered(sys.stderr)]
    installs, descriptors = Installs(), [Descriptor(1, sys.stdout), Descriptor(2, sys.stderr)]

    def wishes() -> Any:
        return app.kernel.get_parent()["metadata"]

    def before_cell() -> None:
        installs.refresh()
        if folder := wishes().get("folder"):
            os.chdir(folder)

    def after_cell() -> None:
        # A kernel that nobody names again is killed.
        if wishes().get("flush"):
            flush_files()
        for descriptor in descriptors:
            descriptor.forward()
        for stream in gathered:
            stream.pass_on()

    app.shell.events.register("pre_execute", before_cell)
    app.shell.events.register("post_execute", after_cell)
    # With a handler for any one signal, each wakes the loop, and so interrupts a cell that awaits.
    asyncio.get_event_loop().add_signal_handler(signal.SIGURG, lambda: None)
    sys.argv = [""]
    # It stays in os.environ for the kernel. A Python that a cell starts may lack that backend.
    os.unsetenv("MPLBACKEND")
    gc.freeze()
    os.write(READY, b"\n")
    os.close(READY)
    app.start()


def main(component: str, task: str) -> None:
    add_packages(component)
    if task == "describe":
        describe()
    elif importlib.util.find_spec("ipykernel"):
        serve()
    else:
        print("Python {}.{}".format(*sys.version_info), end="")
        sys.exit(NO_IPYKERNEL)


if __name__ == "__main__":
    main(*sys.argv[1:])
