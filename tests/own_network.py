"""Runs each test that is marked `own_network` in a child process with no route to anywhere.

The child has a loopback interface with documentation addresses on it, and its own resolver files.
"""

import contextlib
import ctypes
import fcntl
import os
import pickle
import signal
import socket
import struct
import tempfile
import traceback
from collections.abc import Iterator
from pathlib import Path

import pytest
from _pytest.runner import runtestprotocol

from harness import public_binary

ADDRESSES = ["203.0.113.10", "203.0.113.20", "203.0.113.30"]
ADDRESS_V6 = "2001:db8::10"

CLONE_NEWNS, CLONE_NEWUSER, CLONE_NEWNET = 0x20000, 0x10000000, 0x40000000
MS_BIND, MS_REC, MS_PRIVATE = 0x1000, 0x4000, 0x40000
SIOCSIFFLAGS, SIOCSIFADDR, SIOCBRADDBR, IFF_UP = 0x8914, 0x8916, 0x89A0, 1

MNT_DETACH = 2
LIBC = ctypes.CDLL(None, use_errno=True)


def checked(result: int) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def replace_file(path: str, text: str) -> None:
    """For this test's processes only."""
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(text)
        file.flush()
        os.chmod(file.name, 0o644)
        checked(LIBC.mount(file.name.encode(), path.encode(), None, MS_BIND, None))


def set_address(any_socket: socket.socket, interface: str, address: str) -> None:
    fields = (interface.encode(), socket.AF_INET, socket.inet_aton(address))
    fcntl.ioctl(any_socket, SIOCSIFADDR, struct.pack("16sH2x4s16x", *fields))


def set_address_v6(interface: str, address: str) -> None:
    packed = socket.inet_pton(socket.AF_INET6, address)
    request = struct.pack("16sIi", packed, 128, socket.if_nametoindex(interface))
    with socket.socket(socket.AF_INET6) as v6:
        fcntl.ioctl(v6, SIOCSIFADDR, request)


def switch(any_socket: socket.socket, interface: str, *, up: bool) -> None:
    flags = IFF_UP if up else 0
    fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", interface.encode(), flags))


def add_interface(address: str) -> None:
    """Gives the test's machine a network card, which leads nowhere."""
    with socket.socket() as v4:
        fcntl.ioctl(v4, SIOCBRADDBR, struct.pack("16s", b"card"))
        set_address(v4, "card", address)
        switch(v4, "card", up=True)


@contextlib.contextmanager
def small_disk(folder: Path, size: str) -> Iterator[Path]:
    checked(LIBC.mount(b"tmpfs", bytes(folder), b"tmpfs", 0, f"size={size},mode=700".encode()))
    try:
        yield folder
    finally:
        checked(LIBC.umount2(bytes(folder), MNT_DETACH))


def enter() -> None:
    user, group = os.getuid(), os.getgid()
    checked(LIBC.unshare(CLONE_NEWNET | CLONE_NEWNS | (CLONE_NEWUSER if user else 0)))
    if user:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    checked(LIBC.mount(None, b"/", None, MS_REC | MS_PRIVATE, None))
    for path, text in [
        ("/etc/hosts", "127.0.0.1 localhost\n"),
        ("/etc/resolv.conf", "nameserver 127.0.0.1\n"),
        ("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n"),
    ]:
        # In a network within another it is replaced already, and takes no second mount.
        if Path(path).read_text() != text:
            replace_file(path, text)
    with socket.socket() as v4:
        switch(v4, "lo", up=True)
        for number, address in enumerate(ADDRESSES):
            set_address(v4, f"lo:{number}", address)
    set_address_v6("lo", ADDRESS_V6)


def disown_fixtures(item: pytest.Item) -> list[object]:
    """The child then tears down those that it sets up, and none of its parent's. It must keep the
    result, as a fixture's generator cleans up when it is collected."""
    lists = [finalizers for finalizers, _ in item.session._setupstate.stack.values()]
    lists += [it._finalizers for same in item._fixtureinfo.name2fixturedefs.values() for it in same]
    kept = [finalizers.copy() for finalizers in lists]
    for finalizers in lists:
        finalizers.clear()
    return kept


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
    if not item.get_closest_marker("own_network"):
        return None
    if os.geteuid() == 0:
        public_binary()  # Made here, where it is also removed.
    hook = item.ihook
    hook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    with tempfile.TemporaryFile() as results:
        if (child := os.fork()) == 0:
            try:
                enter()
                _kept = disown_fixtures(item)
                reports = runtestprotocol(item, log=False, nextitem=None)
                pickle.dump([report._to_json() for report in reports], results)
                results.flush()
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(0)
        try:
            os.waitpid(child, 0)
        except BaseException:
            os.kill(child, signal.SIGINT)
            raise
        results.seek(0)
        for report in pickle.load(results):
            hook.pytest_runtest_logreport(report=pytest.TestReport._from_json(report))
    # It may be the last of a class or module whose other tests ran here.
    item.session._setupstate.teardown_exact(nextitem)
    hook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
    return True
