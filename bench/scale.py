"""Checkpoints of a tree with ten times the files, beside those of the smaller one."""

import os
from collections.abc import Iterator
from dataclasses import replace
from itertools import count

from . import machine
from .checkpoints import FILES
from .client import expect
from .contenders import Belljar, Stage
from .measure import MIB, Result, medians, timed

TIMES = 10
# What two equal trials can differ by.
NOISE = 1.25


class Project:
    """A running sandbox on empty files, 100 to a folder: their number is what counts here."""

    def __init__(self, stage: Stage, files: int) -> None:
        self._tree, self._numbers = stage.folder(), count()
        for number in range(files // 100):
            folder = self._tree / f"part-{number // 50}" / f"module-{number % 50}"
            folder.mkdir(parents=True)
            for name in range(100):
                os.mknod(f"{folder}/source-{name}.txt")
        self._belljar = Belljar(stage, "--workspace", str(self._tree))
        [sandbox] = self._belljar.client.request("GET", "/api/sandboxes").json()["items"]
        self._base = f"/api/sandboxes/{sandbox['id']}"
        self._belljar.execute("true", "")

    def checkpoint(self) -> float:
        (self._tree / "changed").write_text(str(next(self._numbers)))
        return self._belljar.client.post(f"{self._base}/checkpoints", {}).seconds

    def check(self) -> None:
        """Each change must have made a checkpoint."""
        listed = self._belljar.client.request("GET", f"{self._base}/checkpoints?limit=1000").json()
        expect(sum(item["cause"] == "outside" for item in listed["items"]), next(self._numbers))

    def memory(self) -> int:
        return machine.proportional_memory(machine.tree(self._belljar.process.pid))


def compare(stage: Stage) -> Iterator[Result]:
    # The larger first, as a sandbox that rests for a minute gives its watcher back.
    large, small = Project(stage, TIMES * FILES), Project(stage, FILES)
    peer = f"of {FILES:,}"
    seconds = medians({"": large.checkpoint, peer: small.checkpoint}, 51)
    large.check()
    small.check()
    yield timed(f"Checkpoint after one change, {TIMES * FILES:,} files", seconds, NOISE)
    ours, theirs = large.memory(), small.memory()
    yield replace(
        timed(f"Memory with {TIMES * FILES:,} files", {"": ours, peer: theirs}, TIMES),
        ours=f"{ours / MIB:.0f} MiB",
        theirs=f"{theirs / MIB:.0f} MiB {peer}",
    )
