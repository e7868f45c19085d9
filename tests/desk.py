"""A sandbox whose browser shows a page that notes all input, for the tests of its screen."""

import io
from collections.abc import Iterator
from typing import Any

import pytest
from PIL import Image

from harness import Sandbox, Server, eventually

SITE = "http://localhost:8000"
GREEN = (0, 128, 0)
PAGE = """<!doctype html><meta charset="utf-8"><title>Desk</title>
<body style="margin: 0; background: green; width: 5000px; height: 5000px">
<textarea id="text" style="position: fixed; inset: 0; width: 400px; height: 400px"></textarea>
<div id="card" draggable="true"
  style="position: fixed; left: 0; top: 450px; width: 200px; height: 400px">card</div>
<div id="bin" style="position: fixed; left: 250px; top: 450px; width: 150px; height: 400px"></div>
<script>
var seen = [];
const note = (type, describe) =>
  addEventListener(type, (event) => seen.push([type, ...describe(event)].join(" ")));
for (const type of ["mousedown", "mouseup", "dblclick"])
  note(type, (event) => [event.button, event.screenX, event.screenY, event.detail]);
for (const type of ["keydown", "keyup"])
  note(type, (event) => [(event.ctrlKey ? "^" : "") + event.key]);
note("drop", (event) => [event.target.id]);
var pointer;
onmousemove = (event) => (pointer = [event.screenX, event.screenY]);
oncontextmenu = bin.ondragover = bin.ondrop = (event) => event.preventDefault();
</script>"""


class Desk:
    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox

    def post(self, path: str, **body: Any) -> Any:
        reply = self.sandbox.http.post(f"/v1/{path}", json=body)
        assert reply.status_code == 200 and reply.json()["success"], reply.text
        return reply.json()["data"]

    def serve(self, **files: str) -> None:
        """Puts the files, with `_` for `.`, on a web server in the sandbox."""
        for name, content in files.items():
            self.post("file/write", file=f"/tmp/site/{name.replace('_', '.')}", content=content)
        self.sandbox.sh("setsid python3 -m http.server -d /tmp/site 8000 &>/dev/null &")
        self.await_port(8000)

    def await_port(self, port: int) -> None:
        eventually(lambda: self.sandbox.sh(f"(: </dev/tcp/127.0.0.1/{port}) && echo up; true"))

    def evaluate(self, expression: str) -> Any:
        return self.post("browser/page/evaluate", expression=expression)

    def until(self, expression: str, wanted: object) -> None:
        found = []
        try:
            eventually(lambda: found.append(self.evaluate(expression)) or found[-1] == wanted)
        finally:
            assert found[-1:] == [wanted]

    def act(self, action_type: str, **fields: Any) -> None:
        self.post("browser/actions", action_type=action_type, **fields)

    def screenshot(self) -> Image.Image:
        reply = self.sandbox.http.get("/v1/browser/screenshot").raise_for_status()
        return Image.open(io.BytesIO(reply.content))

    def reset(self) -> None:
        """Shows the page anew, and returns once input reaches it."""
        self.post("browser/page/navigate", url=f"{SITE}/desk.html")
        eventually(lambda: self.screenshot().getpixel((600, 400)) == GREEN)
        self.act("MOVE_TO", x=600, y=400)

        # A new page drops input until it has drawn.
        def answers() -> bool:
            self.act("CLICK", x=100, y=300)
            return bool(self.evaluate("document.activeElement == text && document.hasFocus()"))

        eventually(answers)
        self.act("PRESS", key="f9")
        self.until("seen.at(-1)", "keyup F9")
        self.evaluate("seen = []")


@pytest.fixture(scope="module")
def shared_desk(server: Server) -> Iterator[Desk]:
    with server.create() as sandbox:
        desk = Desk(sandbox)
        desk.serve(desk_html=PAGE)
        yield desk


@pytest.fixture
def desk(shared_desk: Desk) -> Desk:
    shared_desk.reset()
    return shared_desk


def actions(sandbox: Sandbox, operation: str) -> list[Any]:
    """The parameters that the log has of each call of `operation`."""
    query = {"sandbox": sandbox.id, "kind": "action", "text": operation, "limit": 1000}
    events = sandbox.server.http.get("/api/events", params=query).raise_for_status().json()["items"]
    return [event["parameters"] for event in events if event["operation"] == operation]
