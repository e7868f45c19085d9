"""The screen: its pictures, mouse, keyboard, recordings and life."""

import io
import json

import pytest
from agent_sandbox.browser import Action_Click, Action_Typing
from agent_sandbox.types import Resolution
from PIL import Image

from desk import GREEN, Desk, actions
from harness import PATIENCE, eventually

# More characters than the keyboard has unused keys for.
WORLD = "Été, Привет, مرحبا, नमस्ते,\ne\u0301, 👩\u200d💻, " + "".join(
    map(chr, range(0x4E00, 0x4E40))
)


def probe(sandbox, path):
    fields = "stream=codec_name,width,height,nb_read_frames"
    found = sandbox.sh(f"ffprobe -v error -count_frames -show_entries {fields} -of json '{path}'")
    return json.loads(found)["streams"][0]


def test_the_sdk_calls_every_method(desk):
    browser = desk.sandbox.sdk.browser
    info = browser.get_info().data
    assert (info.viewport.width, info.viewport.height) == (1280, 1024)
    page = [info.page_viewport.width, info.page_viewport.height]
    assert page == desk.evaluate("[innerWidth, innerHeight]") and page[0] == 1280
    assert info.user_agent == desk.evaluate("navigator.userAgent")

    assert Image.open(io.BytesIO(b"".join(browser.screenshot()))).getpixel((900, 900)) == GREEN
    done = browser.execute_action(request=Action_Click(x=50, y=350))
    assert (done.status, done.action_performed) == ("success", "CLICK")
    assert done.data.action_performed == "CLICK"
    browser.execute_action(request=Action_Typing(text="hi", use_clipboard=True))
    desk.until("text.value", "hi")
    browser.get_proxy_pac()
    assert '"DIRECT"' in desk.sandbox.http.get("/v1/browser/proxy.pac").text
    assert desk.sandbox.sdk.display.record(action="status").data.status == "idle"

    try:
        assert browser.set_config(resolution=Resolution(width=1920, height=1080)).success
        assert desk.screenshot().size == (1920, 1080)
        desk.until("innerWidth", 1920)
    finally:
        browser.set_config(resolution=Resolution(width=1280, height=1024))
    desk.until("innerWidth", 1280)


def test_a_screenshot_as_jpeg(desk):
    def take(quality):
        query = {"format": "jpeg", "quality": quality}
        return desk.sandbox.http.get("/v1/browser/screenshot", params=query)

    reply = take(90)
    assert reply.headers["Content-Type"] == "image/jpeg"
    for kind in ["screen", "image"]:
        assert [reply.headers[f"x-{kind}-{side}"] for side in ["width", "height"]] == [
            "1280",
            "1024",
        ]
    assert Image.open(io.BytesIO(reply.content)).getpixel((900, 900)) == pytest.approx(GREEN, abs=4)
    assert len(take(0).content) < len(reply.content)
    assert take(101).json()["errors"][0]["location"] == ["query", "quality"]


def test_moves_and_clicks(desk):
    desk.act("MOVE_TO", x=700.4, y=500)
    desk.until("pointer", [700, 500])
    desk.act("MOVE_REL", x_offset=-50, y_offset=20)
    desk.until("pointer", [650, 520])
    desk.act("CLICK")
    desk.act("RIGHT_CLICK", x=800, y=600)
    desk.act("DOUBLE_CLICK", x=900, y=700)
    desk.act("CLICK", x=1000, y=800, num_clicks=3)
    desk.act("MOUSE_DOWN", button="middle")
    desk.act("MOUSE_UP", button="middle")
    wanted = ["0 650 520 1", "2 800 600 1", "0 900 700 1", "0 900 700 2"]
    wanted += [f"0 1000 800 {count}" for count in (1, 2, 3)] + ["1 1000 800 1"]
    for kind in ["mousedown", "mouseup"]:
        desk.until(f"seen.filter(it => it.startsWith('{kind}'))", [f"{kind} {it}" for it in wanted])


def test_drags(desk):
    desk.act("MOVE_TO", x=700, y=500)
    desk.act("DRAG_REL", x_offset=100, y_offset=-30)
    desk.until("seen.map(it => it.slice(0, -2))", ["mousedown 0 700 500", "mouseup 0 800 470"])

    # Drag and drop is a race between the hand and the browser, which a busy machine can lose.
    def dropped():
        desk.act("MOVE_TO", x=100, y=800)
        desk.act("DRAG_TO", x=320, y=800)
        return "drop bin" in desk.evaluate("seen")

    eventually(dropped)


def test_scrolling(desk):
    desk.act("MOVE_TO", x=700, y=500)
    desk.act("SCROLL", dy=-3)
    desk.until("[scrollX > 0, scrollY > 0]", [False, True])
    desk.act("SCROLL", dx=2, dy=10)
    desk.until("[scrollX > 0, scrollY > 0]", [True, False])


def test_any_text_is_typed(desk):
    printable = "".join(map(chr, range(32, 127))) + "\n"
    for text in [printable, WORLD + "\n", "ß"]:
        desk.act("TYPING", text=text.replace("\n", "\r\n"))
    desk.until("text.value", f"{printable}{WORLD}\nß")
    assert desk.evaluate("seen.filter(it => it == 'keydown Enter').length") == 2


def test_any_text_is_typed_without_the_clipboard(desk):
    # Nothing tells for certain that a busy browser has heard of a key's new meaning.
    def typed():
        desk.evaluate("text.value = ''; seen = []")
        desk.act("TYPING", text=WORLD, use_clipboard=False)
        desk.act("PRESS", key="é")
        desk.act("PRESS", key="f9")
        desk.until("seen.at(-1)", "keyup F9")
        return desk.evaluate("text.value") == WORLD + "é"

    eventually(typed)
    assert "keydown Insert" not in desk.evaluate("seen")


def test_keys(desk):
    desk.act("KEY_DOWN", key="ctrl")
    desk.act("PRESS", key="ArrowLeft")
    desk.act("KEY_UP", key="ctrl")
    desk.act("HOTKEY", keys=["Control", "A"])
    desk.act("PRESS", key="+")
    pressed = ["^Control", "^ArrowLeft", "^Control", "^a", "Shift", "+"]
    desk.until("seen.filter(it => it.startsWith('keydown')).map(it => it.slice(8))", pressed)
    desk.until("text.value", "+")

    desk.act("PRESS", key="capslock")
    desk.act("TYPING", text="aB")
    desk.act("PRESS", key="capslock")
    desk.act("WAIT", duration=0.01)
    desk.act("PRESS", key="shift+c")
    desk.until("text.value", "+aBC")
    for key in ["num7", "decimal", "num0", "shift++"]:
        desk.act("PRESS", key=key)
    desk.until("text.value", "+aBC7.0+")


def test_the_browsers_own_controls_take_input(desk):
    desk.act("HOTKEY", keys=["ctrl", "l"])
    desk.until("document.hasFocus()", False)
    desk.act("TYPING", text="localhost:8000/desk.html#typed\n")
    desk.until("location.hash", "#typed")


def test_what_is_typed_stays_out_of_the_log(desk):
    desk.act("TYPING", text="swordfish")
    desk.act("PRESS", key="§")
    desk.act("HOTKEY", keys=["shift", "q"])
    desk.act("HOTKEY", keys=["ctrl", "a"])
    assert actions(desk.sandbox, "desktop.action")[-4:] == [
        {"action_type": "TYPING", "length": 9},
        {"action_type": "PRESS"},
        {"action_type": "HOTKEY"},
        {"action_type": "HOTKEY", "keys": ["ctrl", "a"]},
    ]
    for key in ["minus", "Bracket_Left", "space", "num7", "add", "shift+slash", "shift++", "left"]:
        desk.act("PRESS", key=key)
    desk.act("HOTKEY", keys=["shift", "equal"])
    assert actions(desk.sandbox, "desktop.action")[-9:] == [
        *[{"action_type": "PRESS"}] * 7,
        {"action_type": "PRESS", "key": "left"},
        {"action_type": "HOTKEY"},
    ]


@pytest.mark.parametrize(
    ("route", "body", "field"),
    [
        ("browser/actions", {"action_type": "WAVE"}, "action_type"),
        ("browser/actions", {"action_type": "MOVE_TO", "x": 1}, "y"),
        ("browser/actions", {"action_type": "CLICK", "x": 5000, "y": 1}, "x"),
        ("browser/actions", {"action_type": "CLICK", "num_clicks": 4}, "num_clicks"),
        ("browser/actions", {"action_type": "SCROLL", "dy": -(2**31)}, "dy"),
        ("browser/actions", {"action_type": "TYPING", "text": ""}, "text"),
        ("browser/actions", {"action_type": "TYPING", "text": "a\0"}, "text"),
        ("browser/actions", {"action_type": "TYPING", "text": "a" * 5001}, "text"),
        ("browser/actions", {"action_type": "HOTKEY", "keys": ["ctrl", "nokey"]}, "keys"),
        ("browser/actions", {"action_type": "KEY_DOWN", "key": "é"}, "key"),
        ("browser/actions", {"action_type": "WAIT", "duration": 601}, "duration"),
        ("browser/config", {"resolution": {"width": 123, "height": 45}}, "resolution"),
        ("display/record", {"action": "start", "fps": 31}, "fps"),
        ("display/record", {"action": "start", "save_path": "a.mp4"}, "save_path"),
        ("display/record", {"action": "start", "save_path": "/tmp"}, "save_path"),
    ],
)
def test_bad_input_names_its_field(shared_desk, route, body, field):
    reply = shared_desk.sandbox.http.post(f"/v1/{route}", json=body)
    assert reply.status_code == 422, reply.text
    assert reply.json()["errors"][0]["location"] == ["body", field]


def test_recording(desk):
    sandbox, record = desk.sandbox, desk.sandbox.sdk.display.record
    path = "/workspace/videos/a film.mp4"
    assert record(action="start", save_path=path, fps=10, width=641).data.status == "recording"
    assert sandbox.http.post("/v1/display/record", json={"action": "start"}).status_code == 409
    smaller = {"resolution": {"width": 800, "height": 600}}
    assert sandbox.http.post("/v1/browser/config", json=smaller).status_code == 409
    done = record(action="stop").data
    assert (done.status, done.save_path) == ("stopped", path)
    assert done.file_size_bytes == int(sandbox.sh(f"stat -c %s '{path}'"))
    video = probe(sandbox, path)
    assert (video["codec_name"], video["width"], video["height"]) == ("h264", 640, 512)
    pixel = "-frames:v 1 -vf crop=2:2:450:450 -f rawvideo -pix_fmt rgb24 - | od -An -tu1 -N3"
    colour = sandbox.sh(f"ffmpeg -v error -i '{path}' {pixel}").split()
    assert tuple(map(int, colour)) == pytest.approx(GREEN, abs=8)

    record(action="start", save_path="/tmp/short.webm", max_duration=0.5, height=100)
    eventually(lambda: record(action="status").data.status == "stopped")
    assert probe(sandbox, "/tmp/short.webm")["codec_name"] == "vp9"

    reply = sandbox.http.post("/v1/display/record", json={"action": "start", "save_path": "/srv/a"})
    assert reply.status_code == 403 and "write-outside" in reply.text


def test_a_program_from_the_shell_uses_the_screen(desk):
    display = desk.sandbox.http.get("/v1/browser/info").json()["data"]["display"]
    window = "ffplay -v error -f lavfi color=red:400x400"
    pid = desk.sandbox.sh(f"DISPLAY={display} setsid {window} &>/dev/null & echo $!")
    eventually(lambda: desk.screenshot().getpixel((640, 512)) == pytest.approx((255, 0, 0), abs=8))

    def has_quit():
        desk.act("PRESS", key="q")
        return desk.sandbox.sh(f"kill -0 {pid.strip()} || echo gone")

    eventually(has_quit)


def test_tools(desk):
    def call(name, **arguments):
        params = {"name": name, "arguments": arguments}
        body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        result = desk.sandbox.http.post("/mcp", json=body).json()["result"]
        assert not result.get("isError"), result
        return result["content"][0]

    for name in ["browser_get_info", "sandbox_get_browser_info"]:
        info = json.loads(call(name)["text"])
        assert info["vnc_url"] == f"/s/{desk.sandbox.id}/vnc/index.html"
    for name in ["browser_gui_screenshot", "sandbox_browser_screenshot"]:
        assert call(name)["mimeType"] == "image/png"
    for name in ["browser_gui_execute_action", "sandbox_browser_execute_action"]:
        call(name, action={"action_type": "TYPING", "text": "ü"})
    desk.until("text.value", "üü")


def test_the_display_starts_on_first_use_and_after_a_crash(server):
    with server.create(env={"DISPLAY_WIDTH": "1000", "DISPLAY_HEIGHT": "700"}, policy="off") as box:
        assert box.sh("pgrep -c Xvnc; true") == "0\n"
        desk = Desk(box)
        assert desk.screenshot().size == (1000, 700)
        desk.post("browser/config", resolution={"width": 800, "height": 600})
        box.sh("kill -KILL $(pgrep -x Xvnc)")
        eventually(lambda: box.sh("pgrep -x chromium -r R,S,D || echo none") == "none\n")
        reply = box.http.get("/v1/browser/info").json()
        assert "started again" in reply["hint"]
        assert desk.screenshot().size == (800, 600)


def test_a_connection_keeps_both_running_and_then_they_stop(server):
    with server.create(env={"BROWSER_IDLE_TIMEOUT": "0.2s"}) as sandbox:
        with sandbox.websocket("/websockify") as viewer:
            assert viewer.recv(PATIENCE).startswith(b"RFB 003")
            # Long enough for the browser to stop, were it not kept.
            first = sandbox.http.get("/json/version").json()["webSocketDebuggerUrl"].split("?")[0]
            Desk(sandbox).act("WAIT", duration=1)
            assert first in sandbox.http.get("/json/version").text
        programs = "pgrep -r R,S,D -x 'Xvnc|openbox|chromium' || echo none"
        eventually(lambda: sandbox.sh(programs) == "none\n")


def test_a_policy_that_refuses_the_display_is_named(server):
    with server.create(policy="read-only") as sandbox:
        for path in ["screenshot", "page/snapshot"]:
            reply = sandbox.http.get(f"/v1/browser/{path}")
            assert reply.status_code == 400, reply.text
            assert "policy does not let Xvnc start" in reply.json()["message"]


def test_a_missing_component_is_named(belljar):
    server = belljar.serve(env={"BELLJAR_COMPONENTS": str(belljar.mkdir("empty"))})
    assert "belljar setup desktop" in server.http.get("/vnc/index.html").json()["message"]
    with server.create(env={"PATH": "/nowhere"}, shell="/bin/bash") as sandbox:
        body = {"resolution": {"width": 800, "height": 600}}
        assert "belljar setup desktop" in sandbox.http.post("/v1/browser/config", json=body).text
