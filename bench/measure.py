"""Takes medians, and holds a figure against its target."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

Trial = Callable[[], float]
"""Does the work once, and returns the seconds that it took."""

MIB = 1 << 20


def medians(
    trials: Mapping[str, Trial], rounds: int, in_a_row: int = 1, pause: float = 0
) -> dict[str, float]:
    """The trials take turns, so that a change in the machine's load falls on all alike."""
    samples: dict[str, list[float]] = {name: [] for name in trials}
    order = list(trials)
    for name in order:
        trials[name]()  # Warms caches.
    for _ in range(rounds):
        order.append(order.pop(0))
        for name in order:
            if pause:
                time.sleep(pause)
            samples[name] += [trials[name]() for _ in range(in_a_row)]
    return {name: statistics.median(values) for name, values in samples.items()}


@dataclass
class Result:
    work: str
    ours: str
    theirs: str
    ratio: str
    target: str
    met: bool


def timed(work: str, seconds: Mapping[str, float], at_most: float) -> Result:
    """The first figure may be `at_most` times the best of the others."""
    (_, ours), *others = seconds.items()
    name, best = min(others, key=lambda other: other[1])
    ratio = ours / best
    theirs = f"{_milliseconds(best)} {name}"
    target = f"<= {at_most:.2f}x"
    return Result(work, _milliseconds(ours), theirs, f"{ratio:.2f}x", target, ratio <= at_most)


def sized(work: str, sizes: Mapping[str, float], at_most: int) -> Result:
    """The first figure may be `at_most` bytes. The best of any others is shown beside it."""
    (_, ours), *others = sizes.items()
    theirs = ratio = "-"
    if others:
        name, best = min(others, key=lambda other: other[1])
        theirs, ratio = f"{best / MIB:.0f} MiB {name}", f"{ours / best:.2f}x"
    target = f"<= {at_most // MIB} MiB"
    return Result(work, f"{ours / MIB:.2f} MiB", theirs, ratio, target, ours <= at_most)


def grown(work: str, usual: Mapping[str, float], large: Mapping[str, float]) -> Result:
    """Ten times the input may take 15 times as long. The ratio is to the bare work, when large."""

    def both(name: str) -> str:
        return f"{usual[name] * 1000:.1f}, {large[name] * 1000:.1f} ms"

    theirs = ratio = "-"
    if "bare" in large:
        theirs, ratio = f"{both('bare')} bare", f"{large['ours'] / large['bare']:.2f}x"
    met = large["ours"] <= 15 * usual["ours"]
    return Result(work, both("ours"), theirs, ratio, "grows <= 15x", met)


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:.{2 if seconds < 0.1 else 0}f} ms"
