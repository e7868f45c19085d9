"""Debian systems in folders, made once and kept under target/bench."""

import contextlib
import hashlib
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from harness import SYSTEM_PATH

from . import images

CACHE = images.CACHE.parent / "debian"
ENV = {"PATH": SYSTEM_PATH, "HOME": "/root", "DEBIAN_FRONTEND": "noninteractive", "LANG": "C.UTF-8"}
# The root is switched, since the kernel gives no user namespace to a process in a chroot.
ENTER = """
    root=$1 script=$2; shift 2
    mount --bind "$root" "$root"; cd "$root"
    mount -t proc proc proc; mount --rbind /dev dev; mount --rbind /sys sys
    while [ $# -gt 0 ]; do mkdir -p ".$2"; mount --bind "$1" ".$2"; shift 2; done
    pivot_root . mnt; umount -l /mnt
    exec bash -euo pipefail -c "$script"
"""


def cached(name: str, *recipe: str) -> Path:
    return CACHE / f"{name}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:12]}"


@contextlib.contextmanager
def unfinished(folder: Path) -> Iterator[Path]:
    """An empty folder that becomes `folder` only if the block succeeds."""
    draft = folder.with_name(folder.name + ".new")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    yield draft
    draft.rename(folder)


def minimal_root() -> Path:
    """What a new Debian container has, and no more. Change only a copy."""
    root = CACHE / "minimal"
    if not root.exists():
        with unfinished(root) as draft:
            command = ["unshare", "--mount", "debootstrap", "--variant=minbase", "bookworm"]
            subprocess.run([*command, draft], check=True)
            for package in draft.glob("var/cache/apt/archives/*.deb"):
                package.unlink()
            with (draft / "etc/apt/sources.list").open("a") as sources:
                sources.write("deb http://deb.debian.org/debian-security bookworm-security main\n")
            (draft / "etc/dpkg/dpkg.cfg.d/unsafe-io").write_text("force-unsafe-io\n")
            (draft / "usr/sbin/policy-rc.d").write_text("#!/bin/sh\nexit 101\n")
            (draft / "usr/sbin/policy-rc.d").chmod(0o755)
    return root


def root_after(script: str) -> Path:
    """The minimal system once `script` has run in it."""
    folder = cached("root", script)
    if not folder.exists():
        with unfinished(folder) as draft:
            run(copy(minimal_root(), draft / "root"), script)
    return folder / "root"


def copy(root: Path, to: Path) -> Path:
    subprocess.run(["cp", "-a", "--reflink=auto", root, to], check=True)
    return to


def inside(root: Path, script: str, shown: dict[Path, str] | None = None) -> list[str | Path]:
    """A command that runs `script` as the first process of `root`. Killing it ends all in there."""
    own = ["--mount", "--pid", "--uts", "--ipc", "--fork", "--kill-child"]
    mounts = [word for pair in (shown or {}).items() for word in pair]
    return ["unshare", *own, "sh", "-euc", ENTER, "-", root, script, *mounts]


def run(root: Path, script: str, shown: dict[Path, str] | None = None) -> str:
    """Requires success, and returns the standard output."""
    command = inside(root, script, shown)
    done = subprocess.run(command, env=ENV, input="", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout
