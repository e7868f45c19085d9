"""Asks Belljar and cc-safety-net for verdicts. Neither executes the commands."""

import itertools
import json
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from .client import expect
from .contenders import Stage

CASES = (Path(__file__).parent.parent / "tests/policy/cases.jsonl").read_text().splitlines()

PEER = """
import { createInterface } from "node:readline";
import { checkCommand } from "cc-safety-net/api";
for await (const line of createInterface({ input: process.stdin })) {
  const { command } = JSON.parse(line);
  const verdict = checkCommand({ command, cwd: process.env.WORKSPACE }).kind;
  console.log(JSON.stringify({ command, verdict }));
}
"""


class Judge:
    """A process that answers each line of JSON with a verdict."""

    def __init__(
        self, stage: Stage, argv: Sequence[str | Path], folder: Path, env: Mapping[str, str]
    ) -> None:
        self._process = stage.cleanup.enter_context(
            subprocess.Popen(
                argv,
                env={**stage.environment(), **env},
                cwd=folder,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
        )
        self._cases = itertools.cycle(CASES)

    def next_case(self) -> float:
        assert self._process.stdin and self._process.stdout
        case = next(self._cases)
        start = time.perf_counter()
        print(case, file=self._process.stdin, flush=True)
        line = self._process.stdout.readline()
        seconds = time.perf_counter() - start
        answer = json.loads(line)
        expect((answer["command"], "verdict" in answer), (json.loads(case)["command"], True))
        return seconds


def judges(stage: Stage) -> dict[str, Judge]:
    ours = [str(stage.belljar), "policy", "check", "--jsonl"]
    theirs = ["node", "--input-type=module", "--eval", PEER]
    env = {"WORKSPACE": str(stage.folder()), "CC_SAFETY_NET_LEVEL": "strict"}
    return {
        "Belljar": Judge(stage, ours, stage.folder(), {}),
        "cc-safety-net": Judge(stage, theirs, stage.peers / "cc-safety-net", env),
    }
