"""A second Belljar, whose server runs in a network namespace of its own.

One cable leads there: a relay through a Unix socket, which a test can cut. A test with a network of
its own can add a real link. As a program, this file enters the namespace, plugs the cable in, and
becomes the server.
"""

import contextlib
import functools
import os
import signal
import socket
import struct
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from harness import Belljar, Server
from own_network import CLONE_NEWNET, LIBC, checked, enter, set_address, switch

PEERS = ("127.0.0.1", 7443)
PR_SET_PDEATHSIG = 1
RTM_NEWLINK, REQUEST_ACK_CREATE = 16, 0x405
IFLA_IFNAME, IFLA_LINKINFO, IFLA_NET_NS_PID = 3, 18, 19
IFLA_INFO_KIND, IFLA_INFO_DATA, VETH_INFO_PEER = 1, 2, 1


def unix_server(path: Path) -> socket.socket:
    path.unlink(missing_ok=True)
    return socket.create_server(str(path), family=socket.AF_UNIX)


def unix_client(path: Path) -> socket.socket:
    client = socket.socket(socket.AF_UNIX)
    client.connect(str(path))
    return client


class Cable:
    """Carries each connection to `listener` on to a new one from `dial`."""

    def __init__(self, listener: socket.socket, dial: Callable[[], socket.socket]) -> None:
        self.listener, self._dial = listener, dial
        self._open: list[socket.socket] = []
        self._state = "whole"
        self._lock = threading.Lock()
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while near := self.listener.accept()[0]:
                with self._lock:
                    self._open.append(near)
                    if self._state == "whole":
                        self._plug(near)
                    elif self._state == "broken":
                        near.close()

    def _plug(self, near: socket.socket) -> None:
        try:
            far = self._dial()
        except OSError:
            return near.close()
        self._open.append(far)
        for source, sink in [(near, far), (far, near)]:
            if source.family == socket.AF_INET:
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._copy, args=(source, sink), daemon=True).start()

    def _copy(self, source: socket.socket, sink: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                if self._state == "whole":
                    sink.sendall(data)
        if self._state == "whole":
            with contextlib.suppress(OSError):
                sink.shutdown(socket.SHUT_RDWR)

    def _drop_all(self) -> None:
        while self._open:
            with contextlib.suppress(OSError):
                self._open.pop().shutdown(socket.SHUT_RDWR)

    @contextlib.contextmanager
    def cut(self, *, silently: bool = False) -> Iterator[None]:
        """Silently, whatever is sent vanishes and neither end is told."""
        with self._lock:
            self._state = "silent" if silently else "broken"
            if not silently:
                self._drop_all()
        try:
            yield
        finally:
            with self._lock:
                self._drop_all()
                self._state = "whole"

    def close(self) -> None:
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()
        self._drop_all()


def add_veth(pid: int) -> None:
    """From `near` here to `far` beside that process. Unless root runs it, `ip` lacks the right."""

    def attribute(kind: int, data: bytes) -> bytes:
        return struct.pack("HH", 4 + len(data), kind) + data + bytes(-len(data) % 4)

    def link(name: bytes, more: bytes) -> bytes:
        return bytes(16) + attribute(IFLA_IFNAME, name + b"\0") + more

    peer = attribute(
        VETH_INFO_PEER, link(b"far", attribute(IFLA_NET_NS_PID, struct.pack("I", pid)))
    )
    kind = attribute(IFLA_INFO_KIND, b"veth") + attribute(IFLA_INFO_DATA, peer)
    body = link(b"near", attribute(IFLA_LINKINFO, kind))
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW) as kernel:
        kernel.send(struct.pack("IHH8x", 16 + len(body), RTM_NEWLINK, REQUEST_ACK_CREATE) + body)
        (error,) = struct.unpack_from("i", kernel.recv(4096), 16)
    assert error == 0, os.strerror(-error)


def socket_beside(pid: int) -> socket.socket:
    def make() -> socket.socket:
        with Path(f"/proc/{pid}/ns/net").open() as network:
            checked(LIBC.setns(network.fileno(), CLONE_NEWNET))
        return socket.socket()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(make).result()


class Wire:
    """A veth pair to a running far machine. Only for a test that is marked `own_network`."""

    def __init__(self, far: "Far") -> None:
        self._pid = far.server.process.pid
        add_veth(self._pid)
        ends = [
            (socket.socket(), "near", "192.0.2.1"),
            (socket_beside(self._pid), "far", "192.0.2.2"),
        ]
        for end, name, address in ends:
            with end:
                set_address(end, name, address)
                switch(end, name, up=True)
        far.address = f"192.0.2.2:{PEERS[1]}"

    @contextlib.contextmanager
    def cut(self) -> Iterator[None]:
        """At the far end, so that packets vanish and no socket is closed."""
        with socket_beside(self._pid) as end:
            switch(end, "far", up=False)
            try:
                yield
            finally:
                switch(end, "far", up=True)


class Far(Belljar):
    """`lent` is a port of the test's loopback that answers on the far one too, as a model's."""

    def start(self, env: dict[str, Any] | None = None, lent: int | None = None) -> Server:
        link = functools.partial(unix_client, self.folder / "link")
        self.cable = Cable(socket.create_server(("127.0.0.1", 0)), link)
        self.address = f"127.0.0.1:{self.cable.listener.getsockname()[1]}"
        self._cables, self._lent = [self.cable], lent or 0
        if lent:
            dial = functools.partial(socket.create_connection, ("127.0.0.1", lent))
            self._cables.append(Cable(unix_server(self.folder / "lent"), dial))
        self.server = self.serve("--peers", f"0.0.0.0:{PEERS[1]}", env=env)
        return self.server

    def popen(self, *args: str | Path, **options: Any) -> subprocess.Popen[Any]:
        command = [sys.executable, __file__, self.folder, str(self._lent), self.binary, *args]
        return subprocess.Popen(command, **self.process_options(**options))

    def invite(self, name: str, *more: str) -> str:
        invited = self.run("remote", "invite", name, "--address", self.address, *more)
        assert invited.returncode == 0, invited.stderr
        return str(invited.stdout.strip())

    def pair(self, near: Belljar, name: str) -> None:
        """`near` then has the runtime `far`, and is the peer `name` here."""
        added = near.run("remote", "add", "far", self.invite(name))
        assert added.returncode == 0, added.stderr

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        for cable in getattr(self, "_cables", []):
            cable.close()


def main(folder: Path, lent: int, command: list[str]) -> None:
    enter()
    link = unix_server(folder / "link")
    borrowed = socket.create_server(("127.0.0.1", lent))
    if os.fork() == 0:
        LIBC.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        os.close(1)
        Cable(link, functools.partial(socket.create_connection, PEERS))
        Cable(borrowed, functools.partial(unix_client, folder / "lent"))
        threading.Event().wait()
    os.execv(command[0], command)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
