"""Where a stored state folder is made and opened. A project's history goes by its path."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from harness import REPOSITORY

FIXTURES = REPOSITORY / "tests/fixtures"
FOLDER = Path("/tmp/belljar-fixture")
PEERS = "127.0.0.1:7443"
AS_PEER = {"BELLJAR_HOME": str(FOLDER / "peer")}
TAR: list[str | Path] = ["tar", "-C", FOLDER, "--xattrs", "--xattrs-include=user.*"]


@contextlib.contextmanager
def the_folder() -> Iterator[None]:
    """Waits until no other test run uses it."""
    lock = os.open(FOLDER.with_suffix(".lock"), os.O_RDONLY | os.O_CREAT)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
    finally:
        os.close(lock)
