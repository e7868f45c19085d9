"""Runs the chosen rows and prints a Markdown table. Exits with 1 if a target is missed."""

import argparse
import sys
from contextlib import ExitStack
from pathlib import Path

from tests.slow import images

from . import machine
from .contenders import Stage
from .rows import ENGINE_ROWS, ROWS

WIDTHS = [42, 10, 20, 5, 9, 6]


def show(*cells: str) -> None:
    padded = (cell.ljust(width) for cell, width in zip(cells, WIDTHS, strict=True))
    print(f"| {' | '.join(padded)} |", flush=True)


def main() -> int:
    known = ROWS | ENGINE_ROWS
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of: {', '.join(known)}")
    parser.add_argument("--belljar", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--peers", type=Path, required=True, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    for name in arguments.rows:
        if name not in known:
            parser.error(f"there is no row {name!r}; choose from {', '.join(known)}")

    if ENGINE_ROWS.keys() & arguments.rows:
        images.debian()  # Its packages are out of reach afterwards.
    machine.enter_own_network()
    show("Work", "Belljar", "Best peer", "Ratio", "Target", "")
    show(*("-" * width for width in WIDTHS))
    all_met = True
    for name in arguments.rows or ROWS:
        with ExitStack() as cleanup:
            stage = Stage(arguments.belljar.resolve(), arguments.peers.resolve(), cleanup)
            for result in known[name](stage):
                verdict = "met" if result.met else "missed"
                show(result.work, result.ours, result.theirs, result.ratio, result.target, verdict)
                all_met &= result.met
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
