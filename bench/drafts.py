"""Drafts of a real tree, beside `cp -a`."""

import subprocess
from collections.abc import Iterator

from .checkpoints import copy_real_files
from .client import expect
from .contenders import Belljar, Stage, run_program
from .measure import Result, medians, timed

ALIVE = 300


def compare(stage: Stage) -> Iterator[Result]:
    projects, copy = stage.folder(), stage.folder() / "copy"
    tree = projects / "tree"
    copy_real_files(tree)
    (tree / "marker").write_text("project\n")
    belljar, env = Belljar(stage, "--projects", str(projects)), stage.environment()
    spec = {"workspace": "tree", "draft": True}

    def make(path: str, body: object, marker: str) -> float:
        answer = belljar.client.post(path, body)
        command = f"/s/{answer.json()['id']}/v1/bash/exec"
        result = belljar.client.post(command, {"command": "cat marker"}).json()["data"]
        expect(result["stdout"], marker)
        return answer.seconds

    def copy_tree() -> float:
        subprocess.run(["rm", "-rf", copy], check=True)
        return run_program(["cp", "-a", tree, copy], env, projects)

    source = belljar.client.post("/api/sandboxes", spec).json()["id"]
    belljar.client.post(f"/s/{source}/v1/bash/exec", {"command": "echo draft >marker"})
    for _ in range(ALIVE):
        make("/api/sandboxes", spec, "project\n")
    seconds = medians(
        {
            "draft": lambda: make("/api/sandboxes", spec, "project\n"),
            "fork": lambda: make(f"/api/sandboxes/{source}/fork", {}, "draft\n"),
        },
        21,
    )
    peer = medians({"cp -a": copy_tree}, 3)
    yield timed(f"Further draft, with {ALIVE} alive", {"": seconds["draft"], **peer}, 1 / 100)
    yield timed(f"Fork of a draft, with {ALIVE} alive", {"": seconds["fork"], **peer}, 1 / 100)
