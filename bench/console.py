"""The console in Chromium: a key's echo, and scrolling through a long timeline and a long diff."""

import json
import subprocess
from collections.abc import Iterator
from pathlib import Path

from .browsers import CHROMIUM
from .contenders import Belljar, Stage
from .measure import Result

EVENTS = 100_000
# In ms. A frame at 60 Hz takes 16.7, and one that is dropped twice that.
FIGURES = [
    ("echo", "A keystroke's echo in the console", 20),
    ("timeline", "A frame, scrolling 100,000 events", 20),
    ("diff", "A frame, scrolling a diff of 10,000 lines", 20),
    ("opening", "Showing the end of a timeline of 100,000 events", 10_000),
]


def in_chromium(script: str, stage: Stage, belljar: Belljar) -> list[str]:
    path, packages = Path(__file__).with_name(script), stage.peers.resolve() / "browsers"
    return ["node", str(path), str(packages), CHROMIUM, belljar.url, belljar.key]


class Screens:
    """A browser that is signed in to the console."""

    def __init__(self, stage: Stage, belljar: Belljar) -> None:
        argv, pipe = in_chromium("screens.mjs", stage, belljar), subprocess.PIPE
        started = subprocess.Popen(argv, stdin=pipe, stdout=pipe, text=True)
        self._process = stage.cleanup.enter_context(started)

    def show(self, route: str, texts: list[str]) -> float:
        """Loads the page anew, and clicks on each of `texts` until the last one shows."""
        assert self._process.stdin and self._process.stdout
        print(json.dumps([route, texts]), file=self._process.stdin, flush=True)
        return float(self._process.stdout.readline())


def measure(stage: Stage) -> Iterator[Result]:
    belljar = Belljar(stage)
    belljar.execute("seq 10000 | sed 's/$/ is one of the many lines in this file/' > long", "")
    # Each is an action and its result.
    for _ in range(EVENTS // 2):
        belljar.client.post("/v1/file/stat", {"path": "/workspace/long"})
    belljar.execute(": the last event", "")

    argv = in_chromium("console.mjs", stage, belljar)
    figures = json.loads(subprocess.run(argv, stdout=subprocess.PIPE, check=True).stdout)
    for name, work, most in FIGURES:
        took = figures[name]
        yield Result(work, f"{took:.1f} ms", "-", "-", f"<= {most} ms", took <= most)
