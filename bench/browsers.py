"""Belljar's browser beside agent-browser and Playwright MCP, on the same Chromium and pages.

Every method that does work returns an `Answer`: its seconds, and its text or picture.
"""

import base64
import json
import os
import platform
import shutil
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from . import pages
from .client import Answer, WrongAnswerError, expect
from .contenders import Belljar, Stage
from .measure import Result, Trial, medians, timed

CHROMIUM = shutil.which("chromium") or "chromium"
# As root, Chromium starts only without its sandbox. In Belljar it is never root.
AS_ROOT = os.geteuid() == 0


class Browser(ABC):
    """`start` gives it a new Chromium with an empty profile, once it first navigates."""

    name: str

    def start(self) -> float:
        return 0

    @abstractmethod
    def stop(self) -> None: ...

    @abstractmethod
    def resize(self, width: int, height: int) -> None: ...

    @abstractmethod
    def navigate(self, url: str) -> Answer: ...

    @abstractmethod
    def snapshot(self) -> Answer: ...

    @abstractmethod
    def fill(self, selector: str, text: str) -> Answer: ...

    @abstractmethod
    def click(self, selector: str) -> Answer: ...

    @abstractmethod
    def evaluate(self, expression: str) -> Answer: ...

    @abstractmethod
    def screenshot(self) -> Answer: ...


class Ours(Browser):
    name = Belljar.name

    def __init__(self, stage: Stage, port: int) -> None:
        self._server, self._port = Belljar(stage), port

    def start(self) -> float:
        answer = self._server.client.post("/api/sandboxes", {"host_ports": [self._port]})
        self._id = answer.json()["id"]
        self._routes = f"/s/{self._id}/v1/browser"
        return answer.seconds

    def stop(self) -> None:
        self._server.client.request("DELETE", f"/api/sandboxes/{self._id}?force=true")

    def size(self) -> tuple[int, int]:
        width, height = json.loads(self.evaluate("[innerWidth, innerHeight]").body)
        return width, height

    def resize(self, width: int, height: int) -> None:
        expect(self.size(), (width, height))

    def navigate(self, url: str) -> Answer:
        return self._call("navigate", url=url)

    def snapshot(self) -> Answer:
        answer = self._server.client.request("GET", f"{self._routes}/page/snapshot")
        return Answer(answer.seconds, answer.json()["data"]["snapshot"].encode())

    def fill(self, selector: str, text: str) -> Answer:
        return self._call("fill", selector=selector, text=text)

    def click(self, selector: str) -> Answer:
        return self._call("click", selector=selector)

    def evaluate(self, expression: str) -> Answer:
        return self._call("evaluate", expression=expression)

    def screenshot(self) -> Answer:
        return self._server.client.request("GET", f"{self._routes}/page/screenshot")

    def _call(self, operation: str, **fields: str) -> Answer:
        answer = self._server.client.post(f"{self._routes}/page/{operation}", fields)
        if not answer.json()["success"]:
            raise WrongAnswerError(answer.body)
        return Answer(answer.seconds, json.dumps(answer.json()["data"]).encode())


class AgentBrowser(Browser):
    """By its native command line, which its MCP server also runs."""

    name = "agent-browser"

    def __init__(self, stage: Stage) -> None:
        processor = "arm64" if platform.machine() == "aarch64" else "x64"
        folder = stage.peers / "browsers/node_modules/agent-browser/bin"
        self._stage, self._program = stage, folder / f"agent-browser-linux-{processor}"
        self._program.chmod(0o755)

    def start(self) -> float:
        self._folder = self._stage.folder()
        self._env = self._stage.environment() | {
            "AGENT_BROWSER_EXECUTABLE_PATH": CHROMIUM,
            "AGENT_BROWSER_NO_VERSION_CHECK": "1",
            **({"AGENT_BROWSER_ARGS": "--no-sandbox"} if AS_ROOT else {}),
        }
        return 0

    def stop(self) -> None:
        self._run("close")

    def resize(self, width: int, height: int) -> None:
        self._run("set", "viewport", str(width), str(height))

    def navigate(self, url: str) -> Answer:
        return self._run("open", url)

    def snapshot(self) -> Answer:
        return self._run("snapshot")

    def fill(self, selector: str, text: str) -> Answer:
        return self._run("fill", selector, text)

    def click(self, selector: str) -> Answer:
        return self._run("click", selector)

    def evaluate(self, expression: str) -> Answer:
        return self._run("eval", expression)

    def screenshot(self) -> Answer:
        file = self._folder / "page.png"
        return Answer(self._run("screenshot", str(file)).seconds, file.read_bytes())

    def _run(self, *words: str) -> Answer:
        argv, start = [str(self._program), *words], time.perf_counter()
        done = subprocess.run(
            argv, env=self._env, cwd=self._folder, stdin=subprocess.DEVNULL, capture_output=True
        )
        if done.returncode != 0:
            raise WrongAnswerError(f"{self.name} {words}: {done.stderr!r}")
        return Answer(time.perf_counter() - start, done.stdout)


class PlaywrightMcp(Browser):
    """At its fastest: with no pause and no snapshot after each action."""

    name = "Playwright MCP"

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        script = stage.peers / "browsers/node_modules/@playwright/mcp/cli.js"
        self._argv = [shutil.which("node") or "node", str(script), "--headless", "--isolated"]
        self._argv += ["--executable-path", CHROMIUM, *(["--no-sandbox"] if AS_ROOT else [])]
        self._argv += ["--timeout-settle", "0", "--snapshot-mode", "none"]

    def start(self) -> float:
        env, folder, pipe = self._stage.environment(), self._stage.folder(), subprocess.PIPE
        self._process = subprocess.Popen(self._argv, env=env, cwd=folder, stdin=pipe, stdout=pipe)
        client = {"name": "bench", "version": "1"}
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
        return self._request("initialize", hello)[0]

    def stop(self) -> None:
        self._process.communicate()

    def resize(self, width: int, height: int) -> None:
        self._call("resize", width=width, height=height)

    def navigate(self, url: str) -> Answer:
        return self._call("navigate", url=url)

    def snapshot(self) -> Answer:
        answer = self._call("snapshot")
        return Answer(answer.seconds, answer.body.partition(b"```yaml\n")[2].removesuffix(b"```"))

    def fill(self, selector: str, text: str) -> Answer:
        return self._call("type", target=selector, text=text)

    def click(self, selector: str) -> Answer:
        return self._call("click", target=selector)

    def evaluate(self, expression: str) -> Answer:
        answer = self._call("evaluate", function=f"() => {expression}")
        return Answer(answer.seconds, answer.body.splitlines()[1])

    def screenshot(self) -> Answer:
        return self._call("take_screenshot", scale="css")

    def _call(self, tool: str, **arguments: object) -> Answer:
        call = {"name": f"browser_{tool}", "arguments": arguments}
        seconds, result = self._request("tools/call", call)
        if result.get("isError"):
            raise WrongAnswerError(f"{self.name} {tool}: {result}")
        last = result["content"][-1]
        is_text = last["type"] == "text"
        return Answer(seconds, last["text"].encode() if is_text else base64.b64decode(last["data"]))

    def _request(self, method: str, params: object) -> tuple[float, Any]:
        assert self._process.stdin and self._process.stdout
        line = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        start = time.perf_counter()
        self._process.stdin.write(line.encode() + b"\n")
        self._process.stdin.flush()
        for reply in self._process.stdout:
            seconds = time.perf_counter() - start
            if "id" in (message := json.loads(reply)):
                return seconds, message["result"]
        raise WrongAnswerError(f"{self.name} has ended")


def contenders(stage: Stage) -> tuple[str, Ours, list[Browser]]:
    port = pages.serve(stage)
    ours = Ours(stage, port)
    return f"http://127.0.0.1:{port}", ours, [ours, AgentBrowser(stage), PlaywrightMcp(stage)]


def running(stage: Stage) -> tuple[str, list[Browser]]:
    """Each shows the form, in a viewport of the same size."""
    site, ours, browsers = contenders(stage)
    for browser in browsers:
        browser.start()
        stage.cleanup.callback(browser.stop)
        browser.navigate(f"{site}/form")
        browser.resize(*ours.size())
    return site, browsers


def checked(answer: Answer, wanted: object) -> float:
    expect(json.loads(answer.body), wanted)
    return answer.seconds


def whole_snapshot(browser: Browser, path: str) -> Answer:
    answer = browser.snapshot()
    text = answer.body.decode()
    expect([part for part, times in pages.KEPT[path].items() if text.count(part) < times], [])
    return answer


def cold_start(stage: Stage) -> Iterator[Result]:
    site, _, browsers = contenders(stage)

    def first_page(browser: Browser) -> float:
        seconds = browser.start()
        try:
            seconds += browser.navigate(f"{site}/form").seconds
            checked(browser.evaluate("document.title"), "Order")
        finally:
            browser.stop()
        return seconds

    trials = {browser.name: partial(first_page, browser) for browser in browsers}
    yield timed("Cold start to a loaded page", medians(trials, 7, pause=0.3), 1)


def task(stage: Stage) -> Iterator[Result]:
    site, browsers = running(stage)

    def order(browser: Browser) -> float:
        steps = [browser.navigate(f"{site}/form"), whole_snapshot(browser, "/form")]
        steps += [browser.fill(f"#{name}", text) for name, text in pages.FIELDS.items()]
        steps.append(browser.click("#send"))
        read = checked(browser.evaluate("outcome.textContent"), pages.RESULT)
        return read + sum(step.seconds for step in steps)

    trials = {browser.name: partial(order, browser) for browser in browsers}
    yield timed("Navigate, snapshot, 5 fields, click, read", medians(trials, 21, pause=0.1), 1 / 2)


def operations(stage: Stage) -> Iterator[Result]:
    site, browsers = running(stage)

    def navigate(path: str, title: str, browser: Browser) -> float:
        seconds = browser.navigate(site + path).seconds
        checked(browser.evaluate("document.title"), title)
        return seconds

    def fill(browser: Browser) -> float:
        text = str(time.monotonic())
        seconds = browser.fill("#Name", text).seconds
        checked(browser.evaluate("Name.value"), text)
        return seconds

    def click(browser: Browser) -> float:
        browser.evaluate("outcome.textContent = ''")
        seconds = browser.click("#send").seconds
        checked(browser.evaluate("outcome.textContent.slice(0, 7)"), "Ordered")
        return seconds

    def screenshot(browser: Browser) -> float:
        answer = browser.screenshot()
        expect(answer.body[1:4], b"PNG")
        return answer.seconds

    works: dict[str, Callable[[Browser], float]] = {
        "Navigate to a form": partial(navigate, "/form", "Order"),
        "Snapshot of the form": lambda browser: whole_snapshot(browser, "/form").seconds,
        "Fill a field": fill,
        "Click": click,
        "Evaluate": lambda browser: checked(browser.evaluate("6 * 7"), 42),
        "Screenshot": screenshot,
        "Navigate to a table of 200 rows": partial(navigate, "/table", "Orders"),
        "Snapshot of the table": lambda browser: whole_snapshot(browser, "/table").seconds,
    }
    for work, once in works.items():
        trials: dict[str, Trial] = {browser.name: partial(once, browser) for browser in browsers}
        yield timed(work, medians(trials, 15, pause=0.05), 1)


def snapshots(stage: Stage) -> Iterator[Result]:
    site, browsers = running(stage)
    for path in pages.PAGES:
        sizes = {}
        for browser in browsers:
            browser.navigate(site + path)
            sizes[browser.name] = len(whole_snapshot(browser, path).body)
        ours = sizes.pop(Ours.name)
        name, best = min(sizes.items(), key=lambda other: other[1])
        work, ratio = f"Size of a snapshot of the {path[1:]}", ours / best
        yield Result(
            work, f"{ours} B", f"{best} B {name}", f"{ratio:.2f}x", "<= 0.50x", ratio <= 0.5
        )
