"""How fast deliveries are acknowledged, and whether each starts one run while the server dies."""

import base64
import hmac
import http.client
import json
import random
import statistics
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

from tests.scripted_model import Answer, Request, ScriptedModel, shell

from . import machine
from .client import Client, WrongAnswerError, expect
from .contenders import Stage
from .measure import Result

KEY = "made-up-key-for-the-benchmark"
ACTIVE = 20
DELIVERIES = 1000
KILLS = 10
DEADLINE = 0.020
PATIENCE = 900
# About the size of GitHub's payload for a pull request.
PADDING = "x" * 25_000


class Hooks:
    """A server that keeps its port and state when it is killed."""

    def __init__(self, stage: Stage, concurrency: int, env: dict[str, str]) -> None:
        self.port, self.projects = machine.free_port(), stage.folder()
        self.argv = [str(stage.belljar), "serve", "--listen", str(self.port)]
        self.argv += ["--projects", str(self.projects)]
        self.env = stage.environment() | env | {"BELLJAR_API_KEY": KEY, "WEBHOOK_SECRET": KEY}
        settings = Path(self.env["BELLJAR_HOME"]) / "belljar.toml"
        settings.write_text(f"[automations]\nconcurrency = {concurrency}\n")
        self.start()
        stage.cleanup.callback(lambda: self.process.wait())
        stage.cleanup.callback(lambda: self.process.terminate())

    def start(self) -> None:
        self.process = subprocess.Popen(
            self.argv, env=self.env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        expect(self.process.stdout and self.process.stdout.readline()[:4], b"http")

    def api(self, method: str, path: str, body: object = None) -> Any:
        with closing(Client(self.port, {"Authorization": f"Bearer {KEY}"})) as client:
            return client.request(method, path, json.dumps(body).encode() if body else b"").json()

    def define(self, **fields: object) -> None:
        self.api("PUT", "/api/automations/bench", {"trigger": {"source": "webhook"}} | fields)

    def runs(self) -> Any:
        page = self.api("GET", f"/api/runs?limit={DELIVERIES}")
        expect(page["next"], None)
        return page["items"]

    def deliver(self, id: str) -> float:
        """Returns the seconds from connecting to the acknowledgement."""
        body, now = json.dumps({"title": id, "padding": PADDING}), str(int(time.time()))
        tag = base64.b64encode(hmac.digest(KEY.encode(), f"{id}.{now}.{body}".encode(), "sha256"))
        headers = {"webhook-id": id, "webhook-timestamp": now}
        headers["webhook-signature"] = f"v1,{tag.decode()}"
        start = time.perf_counter()
        with closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request("POST", "/hooks/bench", body.encode(), headers)
            reply = connection.getresponse()
            reply.read()
        expect(reply.status, 200)
        return time.perf_counter() - start


def wait(condition: Callable[[], object], pause: float) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise WrongAnswerError("the runs made no progress")
        time.sleep(pause)


def acknowledge(stage: Stage) -> Iterator[Result]:
    at_work: set[str] = set()

    def script(request: Request) -> Answer:
        """Each agent takes a step a second, and none is like another."""
        at_work.add(request.texts("user")[0])
        return shell(f"sleep 1; echo {time.time()} | tee -a log")

    model = stage.cleanup.enter_context(ScriptedModel(script, remembers=False))
    hooks = Hooks(stage, ACTIVE, model.env())
    hooks.define(prompt="{{ title }}")
    for number in range(ACTIVE):
        hooks.deliver(f"active-{number}")
    wait(lambda: len(at_work) == ACTIVE, 0.05)
    samples = []
    for number in range(DELIVERIES - ACTIVE):
        samples.append(hooks.deliver(str(number)))
        time.sleep(0.005)
    expect(Counter(run["status"] for run in hooks.runs())["running"], ACTIVE)
    p99 = statistics.quantiles(samples, n=100)[-1]
    ours = f"{p99 * 1000:.1f} ms (median {statistics.median(samples) * 1000:.1f})"
    work = f"A delivery's acknowledgement at p99, beside {ACTIVE} agents"
    yield Result(work, ours, "-", "-", f"<= {DEADLINE * 1000:.0f} ms", p99 <= DEADLINE)


def survive(stage: Stage) -> Iterator[Result]:
    hooks = Hooks(stage, 4, {})
    (hooks.projects / "count").mkdir()
    sandbox = {"mounts": [{"source": "count", "target": "/count", "writable": True}]}
    hooks.define(command='echo "$ID" >> /count/ids', env={"ID": "{{ title }}"}, sandbox=sandbox)
    ids = [str(number) for number in range(DELIVERIES * 7 // 10)]
    sent = random.sample(ids + random.choices(ids, k=DELIVERIES - len(ids)), DELIVERIES)
    acknowledged = threading.Semaphore(0)

    def send(id: str) -> None:
        def attempt() -> bool:
            try:
                return hooks.deliver(id) > 0
            except (OSError, http.client.HTTPException):
                return False

        wait(attempt, 0.02)
        acknowledged.release()

    with ThreadPoolExecutor(4) as pool:
        sending = pool.map(send, sent)
        for _ in range(KILLS):
            for _ in range(DELIVERIES // (KILLS + 1)):
                expect(acknowledged.acquire(timeout=PATIENCE), True)
            hooks.process.kill()
            hooks.process.wait()
            hooks.start()
        list(sending)
    wait(lambda: all(run["ended_at"] for run in hooks.runs()), 1)

    runs = hooks.runs()
    started = Counter(run["title"] for run in runs)
    executed = Counter((hooks.projects / "count/ids").read_text().split())
    cut = {run["title"] for run in runs if "was stopped" in (run["error"] or "")}
    right = sum(started[id] == 1 and executed[id] in (1, id not in cut) for id in ids)
    work = f"{DELIVERIES:,} deliveries with duplicates, {KILLS} kills: those with exactly one run"
    ours = f"{right} of {len(ids)} ({len(cut)} commands cut off)"
    yield Result(work, ours, "-", "-", "all", right == len(ids))
