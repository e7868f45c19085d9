"""Checkpoints of a real tree, beside git with a separate `--git-dir`."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from .client import expect
from .contenders import Belljar, Stage, run_program
from .measure import Result, medians, timed

FILES = 50_000
BYTES = 500_000_000
SOURCES = ["/usr/include", "/usr/lib/python3", "/usr/share", "/usr/lib"]


def copy_real_files(tree: Path, wanted: int = FILES) -> None:
    """The system's own headers, sources and documents, without the few huge files."""
    files = size = 0
    for source in SOURCES:
        for folder, _, names in os.walk(source):
            for path in (Path(folder, name) for name in sorted(names)):
                if path.is_symlink() or not path.is_file() or not os.access(path, os.R_OK):
                    continue
                length = path.stat().st_size
                if size + length <= (files + 2000) * BYTES / FILES:
                    target = tree / path.relative_to("/")
                    target.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(path, target)
                    files, size = files + 1, size + length
                if files == wanted:
                    return
    expect(files, wanted)


class Git:
    name = "git"

    def __init__(self, stage: Stage, tree: Path) -> None:
        self._tree, self._folder = tree, stage.folder() / "git"
        self._env = stage.environment() | {"GIT_DIR": str(self._folder), "GIT_WORK_TREE": str(tree)}

    def run(self, *arguments: str) -> float:
        settings = ["-c", "user.name=a", "-c", "user.email=a@b", "-c", "gc.auto=0"]
        return run_program(["git", *settings, *arguments], self._env, self._tree)

    def first_checkpoint(self) -> float:
        shutil.rmtree(self._folder, ignore_errors=True)
        return self.run("init", "-q") + self.checkpoint()

    def checkpoint(self) -> float:
        return self.run("add", "-Af") + self.run("commit", "-qm", "checkpoint")


def compare(stage: Stage) -> Iterator[Result]:
    tree = stage.folder()
    copy_real_files(tree)
    subprocess.run(["sync", "--file-system", tree], check=True)
    git, env, numbers, changed = Git(stage, tree), stage.environment(), count(), tree / "changed"

    def run_true() -> float:
        return run_program([stage.belljar, "run", "--", "true"], env, tree)

    def first_checkpoint() -> float:
        shutil.rmtree(Path(env["BELLJAR_HOME"], "history"), ignore_errors=True)
        return run_true()

    def change() -> str:
        changed.write_text(text := str(next(numbers)))
        return text

    def git_checkpoint() -> float:
        change()
        return git.checkpoint()

    trials = {Belljar.name: first_checkpoint, git.name: git.first_checkpoint}
    yield timed("First checkpoint of 50,000 files", medians(trials, 1), 1 / 6)
    trials = {Belljar.name: run_true, git.name: git_checkpoint}
    yield timed("`belljar run -- true` on them", medians(trials, 11), 1 / 2)

    belljar = Belljar(stage, "--workspace", str(tree))
    [sandbox] = belljar.client.request("GET", "/api/sandboxes").json()["items"]
    base = f"/api/sandboxes/{sandbox['id']}"

    def checkpoint() -> float:
        change()
        return belljar.client.post(f"{base}/checkpoints", {}).seconds

    def undo() -> float:
        before = changed.read_text()
        belljar.execute("echo >> changed", "")
        seconds = belljar.client.post(f"{base}/undo", {}).seconds
        expect(changed.read_text(), before)
        return seconds

    def git_undo() -> float:
        git_checkpoint()
        before = changed.read_text()
        change()
        seconds = git.checkpoint() + git.run("reset", "-q", "--hard", "HEAD~")
        expect(changed.read_text(), before)
        return seconds

    belljar.execute("true", "")
    trials = {Belljar.name: checkpoint, git.name: git_checkpoint}
    yield timed("Checkpoint after one change", medians(trials, 11), 1 / 50)
    trials = {Belljar.name: undo, git.name: git_undo}
    yield timed("Undo of one change", medians(trials, 7), 1 / 50)
