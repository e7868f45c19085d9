"""Folders as values that can be compared, and the checkpoint routes."""

import os
import stat
from hashlib import sha256
from pathlib import Path
from typing import Any

from harness import Sandbox


def snapshot(root: Path) -> dict[bytes, Any]:
    """Every path's kind, mode and content, and for a file the first of its names."""
    found: dict[bytes, Any] = {}
    first_names: dict[int, bytes] = {}

    def visit(path: bytes, name: bytes) -> None:
        info = os.lstat(path)
        mode = stat.filemode(info.st_mode)
        if stat.S_ISLNK(info.st_mode):
            found[name] = (mode, os.readlink(path))
        elif stat.S_ISREG(info.st_mode):
            with open(path, "rb") as file:
                digest = sha256(file.read()).hexdigest()[:16]
            found[name] = (mode, info.st_size, digest, first_names.setdefault(info.st_ino, name))
        else:
            found[name] = (mode,)
        if stat.S_ISDIR(info.st_mode):
            for child in sorted(os.listdir(path)):
                visit(path + b"/" + child, name + b"/" + child)

    visit(os.fsencode(root), b".")
    return found


def write(root: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def texts(root: Path) -> dict[str, str]:
    files = (path for path in root.rglob("*") if path.is_file())
    return {str(path.relative_to(root)): path.read_text() for path in files}


def fill(root: Path) -> None:
    """Makes a workspace large enough to be watched, where a small one is scanned."""
    write(root, {f"bulk/{number // 100}/{number}": "" for number in range(2100)})


def post(sandbox: Sandbox, route: str, **body: Any) -> Any:
    reply = sandbox.server.http.post(f"{sandbox.api_path}/{route}", json=body)
    assert reply.is_success, reply.text
    return reply.json()


def get(sandbox: Sandbox, route: str, **params: Any) -> Any:
    reply = sandbox.server.http.get(f"{sandbox.api_path}/{route}", params=params)
    assert reply.is_success, reply.text
    return reply.json()


def history(sandbox: Sandbox) -> list[Any]:
    items: list[Any] = get(sandbox, "checkpoints", limit=1000)["items"]
    return items
