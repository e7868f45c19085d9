"""Kills parts of a sandbox while callers use it, and checks what they were told."""

import collections
import contextlib
import itertools
import json
import os
import random
import re
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import httpx

from harness import Belljar, Sandbox, eventually

FILE = "/workspace/ledger"
# Patterns for their command lines.
VICTIMS = {
    "shell": b"bash",
    "kernel": b"kernel.py",
    "browser": b"(?s)^(?!.*--type=).*--remote-debugging",
    "browser's helper": b"--type=",
}


class Ledger:
    """Each call appends a word of its own to one file."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self.numbers = itertools.count()
        self.acknowledged: set[str] = set()
        self.safe_to_repeat: set[str] = set()
        self.last: dict[str, str] = {}

    def add(self, way: str) -> bool:
        word = f"{way}-{next(self.numbers)}."
        command = f"/bin/echo {word} >> {FILE}"
        cell = f"with open('{FILE}', 'a') as file: file.write('{word}\\n')"
        route, body = {
            "bash": ("bash/exec", {"command": command}),
            "shell": ("shell/exec", {"command": command, "id": "s", "create": True}),
            "file": ("file/write", {"file": FILE, "content": f"{word}\n", "append": True}),
            "cell": ("code/execute", {"language": "python", "code": cell, "session_id": "s"}),
        }[way]
        reply = self.sandbox.http.post(f"/v1/{route}", json=body)
        self.last[way] = reply.text
        if reply.status_code in (408, 429) or reply.is_server_error:
            self.safe_to_repeat.add(word)
        done = reply.is_success and reply.json()["success"]
        if done := done and reply.json()["data"].get("exit_code", 0) == 0:
            self.acknowledged.add(word)
        return bool(done)

    def check(self) -> None:
        found = collections.Counter(self.sandbox.sh(f"cat {FILE}").split())
        assert self.acknowledged <= set(found), "lost"
        assert [word for word, count in found.items() if count > 1] == [], "ran twice"
        assert not self.safe_to_repeat & set(found), "ran, and a client would have repeated it"
        belljar = self.sandbox.server.belljar
        actions = list(self.actions())
        logged = set(re.findall(r"\w+-\d+\.", json.dumps(actions)))
        # A file's content is never logged.
        written = {word for word in found if word.startswith("file")}
        assert set(found) - written <= logged, "ran unrecorded"
        assert sum(action["operation"] == "file.write" for action in actions) >= len(written)
        assert belljar.run("log", "--verify").returncode == 0

    def actions(self) -> Iterator[Any]:
        query: dict[str, Any] = {"sandbox": self.sandbox.id, "kind": "action", "limit": 1000}
        while True:
            page = self.sandbox.server.http.get("/api/events", params=query).json()
            yield from page["items"]
            if not page["next"]:
                return
            query["after"] = page["next"]


def descendants(pid: int) -> list[int]:
    found = []
    with contextlib.suppress(OSError):
        for task in Path(f"/proc/{pid}/task").iterdir():
            for child in map(int, (task / "children").read_text().split()):
                found += [child, *descendants(child)]
    return found


def figure(pid: int, name: str) -> int:
    """A row of a process's status, in bytes."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split(f"{name}:")[1].split()[0]) << 10


def guest_of(sandbox: Sandbox) -> int:
    traces = sandbox.server.belljar.home / "sandboxes" / sandbox.id / "running"
    return int(json.loads(traces.read_text().splitlines()[-1])["Guest"]["pid"])


def kill(sandbox: Sandbox, victim: str, chance: random.Random) -> bool:
    guest = guest_of(sandbox)
    pids = [guest] if victim == "guest" else descendants(guest)
    for pid in chance.sample(pids, len(pids)):
        with contextlib.suppress(OSError), open(os.pidfd_open(pid), "rb") as handle:
            line = Path(f"/proc/{pid}/cmdline").read_bytes()
            is_victim = re.search(VICTIMS.get(victim, b""), line)
            if is_victim and pid in descendants(sandbox.server.process.pid):
                signal.pidfd_send_signal(handle.fileno(), signal.SIGKILL)
                return True
    return False


def survive(belljar: Belljar, victims: list[str], seed: int) -> None:
    """Kills each of `victims` in turn, once every caller has got through again."""
    chance, server = random.Random(seed), belljar.serve()
    ledger, neighbour = Ledger(server.create()), server.create()
    serving, over, sums = threading.Event(), threading.Event(), itertools.count()
    restarts, successes = [0], collections.Counter[str]()
    seen = {"count": 0, "restarts": -1}

    def count() -> bool:
        """Only the server's end may cost the neighbour anything, its shell's variables included."""
        before, body = restarts[0], {"command": "echo $((++n))", "id": "s", "create": True}
        reply = neighbour.http.post("/v1/shell/exec", json=body)
        assert reply.is_success, reply.text
        now = int(reply.json()["data"]["output"])
        assert now == seen["count"] + 1 or seen["restarts"] != restarts[0]
        seen.update(count=now, restarts=before)
        return True

    def browse() -> bool:
        number = next(sums)
        body = {"expression": f"{number} + 1"}
        reply = ledger.sandbox.http.post("/v1/browser/page/evaluate", json=body)
        ledger.last["browser"] = reply.text
        assert not reply.is_server_error, reply.text
        assert not reply.is_success or reply.json()["data"] == number + 1
        return reply.is_success

    def repeat(name: str, call: Callable[[], bool]) -> None:
        while serving.wait() and not over.is_set():
            before = restarts[0]
            try:
                successes[name] += call()
            except httpx.TransportError:
                # An answer can break off when its guest does.
                assert name != "neighbour" or not serving.is_set() or restarts[0] != before

    callers: dict[str, Callable[[], bool]] = {"neighbour": count}
    for way in ["bash", "shell", "file", "cell"]:
        callers[way] = lambda way=way: ledger.add(way)
    if "browser" in victims:
        callers["browser"] = browse

    def await_everyone() -> None:
        before = successes.copy()

        def stuck() -> list[str]:
            # The first may have been under way.
            return [name for name in callers if successes[name] < before[name] + 2]

        try:
            eventually(lambda: failed() or not stuck())
        except AssertionError as error:
            error.add_note(f"stuck: { {name: ledger.last.get(name) for name in stuck()} }")
            raise

    with ThreadPoolExecutor(len(callers)) as pool:
        serving.set()
        jobs = [pool.submit(repeat, *caller) for caller in callers.items()]

        def failed() -> list[None]:
            return [job.result() for job in jobs if job.done()]

        try:
            for victim in victims:
                await_everyone()
                print("killing the", victim)
                time.sleep(chance.random() / 20)
                if victim == "server":
                    serving.clear()
                    server.kill()
                    server.start()
                    restarts[0] += 1
                    serving.set()
                else:
                    eventually(lambda victim=victim: kill(ledger.sandbox, victim, chance))
            await_everyone()
        finally:
            over.set()
            serving.set()
    failed()
    ledger.check()
