"""A web server behind a preview, against the same server on the host's loopback."""

import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import TypeVar

from . import machine
from .client import Client, WrongAnswerError, expect
from .contenders import START_LIMIT, Belljar, Stage
from .measure import Result, medians, timed

T = TypeVar("T")

# Python's own file server, with keep-alive and without its delay for small writes.
SERVER = """
import sys
from http.server import SimpleHTTPRequestHandler as Handler, ThreadingHTTPServer
Handler.protocol_version, Handler.disable_nagle_algorithm = "HTTP/1.1", True
Handler.log_message = lambda *_: None
ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""
REPORT = "%{size_download} %{time_total}"
FILES = [("1 KB", 1000, 500), ("1 MB", 1_000_000, 200), ("100 MB", 100_000_000, 9)]


def compare(stage: Stage) -> Iterator[Result]:
    site, port = stage.folder(), machine.free_port()
    (site / "server.py").write_text(SERVER)
    for _, size, _ in FILES:
        (site / str(size)).write_bytes(bytes(size))
    argv = ["/usr/bin/python3", "server.py", str(port)]
    server = subprocess.Popen(argv, cwd=site, env=stage.environment())
    stage.cleanup.callback(server.wait)
    stage.cleanup.callback(server.terminate)
    belljar = Belljar(stage, "--workspace", str(site))
    belljar.client.post("/v1/bash/exec", {"command": " ".join(argv), "async_mode": True})

    def fetch(client: Client, prefix: str, size: int) -> float:
        answer = client.request("GET", f"{prefix}/{size}")
        expect(len(answer.body), size)
        return answer.seconds

    direct = once_up(lambda: Client(port, {}))
    stage.cleanup.callback(direct.close)
    once_up(lambda: belljar.client.request("GET", f"/proxy/{port}/"))
    for name, size, rounds in FILES:
        trials = {
            belljar.name: partial(fetch, belljar.client, f"/proxy/{port}", size),
            "direct": partial(fetch, direct, "", size),
        }
        yield timed(f"{name} through a preview", medians(trials, rounds), 2)

    name, size, rounds = FILES[-1]

    def discard(url: str) -> float:
        key = f"Authorization: {belljar.client.header('Authorization')}"
        argv = ["curl", "-fsS", "-H", key, "-o", "/dev/null", "-w", REPORT, f"{url}/{size}"]
        got, seconds = subprocess.check_output(argv, env=stage.environment()).split()
        expect(int(got), size)
        return float(seconds)

    urls = {
        belljar.name: f"http://{belljar.client.header('Host')}/proxy/{port}",
        "direct": f"http://127.0.0.1:{port}",
    }
    trials = {name: partial(discard, url) for name, url in urls.items()}
    yield timed(f"{name} through a preview, discarded", medians(trials, rounds), 2)


def once_up(attempt: Callable[[], T]) -> T:
    deadline = time.monotonic() + START_LIMIT
    while time.monotonic() < deadline:
        with suppress(ConnectionRefusedError, WrongAnswerError):
            return attempt()
        time.sleep(0.05)
    return attempt()
