"""The benchmark's own network, and the memory that processes use."""

import ctypes
import fcntl
import os
import socket
import struct
from pathlib import Path

CLONE_NEWUSER = 0x10000000
CLONE_NEWNET = 0x40000000
SIOCSIFFLAGS = 0x8914
IFF_UP = 1


def enter_own_network() -> None:
    """Leaves this process and its children with a loopback that nothing else can reach."""
    user, group = os.getuid(), os.getgid()
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.unshare(CLONE_NEWNET | (CLONE_NEWUSER if user else 0)) != 0:
        raise OSError(ctypes.get_errno(), "could not make a network namespace")
    if user:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def tree(pid: int) -> list[int]:
    """The process and its descendants."""
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for path in lists for child in _read(path).split()]
    return [pid, *(member for child in children for member in tree(child))]


def proportional_memory(pids: list[int]) -> int:
    """PSS in bytes: a page that several processes share is divided among them."""
    return _total(pids, "smaps_rollup", "Pss:")


def peak_memory(pids: list[int]) -> int:
    """The sum of the most that each has ever had resident, in bytes."""
    return _total(pids, "status", "VmHWM:")


def _total(pids: list[int], file: str, field: str) -> int:
    lines = (line for pid in pids for line in _read(Path(f"/proc/{pid}/{file}")).splitlines())
    return 1024 * sum(int(line.split()[1]) for line in lines if line.startswith(field))


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except (FileNotFoundError, ProcessLookupError):
        return ""  # It has ended.
