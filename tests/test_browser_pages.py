"""Loading pages, waiting for them and reading them."""

import json
import struct

import pytest

import mcp_calls
from harness import eventually
from web import OTHER_SITE, SITE, without_numbers


def test_navigation_and_history(web):
    one, two = web.url("<title>One</title>"), web.url("<title>Two</title>", OTHER_SITE)
    assert web.page.navigate(url=one).data == {"url": one, "title": "One", "status": 200}
    assert web.page.navigate(url=f"{SITE}/redirect?to={two}").data["url"] == two
    assert web.page.navigate(url=f"{two}#end").data["url"] == f"{two}#end"
    assert web.page.back().data["url"] == two
    assert web.page.back().data["title"] == "One"
    assert web.page.forward().data["title"] == "Two"
    web.js("document.title = 'Changed'")
    assert web.page.reload().data["title"] == "Two"
    assert web.page.navigate(url=f"{one}?status=404").data["status"] == 404
    assert "no later page" in web.page.forward().hint
    assert web.page.navigate(url="localhost:8000/x?status=500").data["status"] == 500
    assert web.page.navigate(url=web.url(f"<script>location = '{two}'</script>")).data["url"] == two


def test_a_page_that_does_not_load_says_why_and_leaves_the_tab_usable(web):
    assert "ERR_CONNECTION_REFUSED" in web.why("navigate", url="localhost:8001", timeout=30)
    assert "did not answer" in web.why("navigate", url=f"{SITE}/x?gate=never")
    url = web.url("<title>Slow</title><img src=/x?gate=image>")
    assert web.page.navigate(url=url, wait_until="domcontentloaded").data["title"] == "Slow"
    assert "gate=image" in web.why("wait", type="load", timeout=2)
    web.open_gate("image")
    web.page.wait(type="load")
    assert web.js("document.readyState") == "complete"


def test_waits(web):
    web.show("<p id=p hidden>x</p><script>later = f => void setTimeout(f, 50)</script>")
    for state, change in [
        ("visible", "p.hidden = false"),
        ("hidden", "p.hidden = true"),
        ("detached", "p.remove()"),
        ("attached", "document.body.innerHTML = '<i id=p></i>'"),
    ]:
        web.why("wait", type="selector", selector="#p", state=state)
        web.js(f"later(() => {change})")
        web.page.wait(type="selector", selector="#p", state=state)
    assert "still null" in web.why("wait", type="function", expression="window.n")
    web.js("later(() => window.n = 7)")
    assert web.page.wait(type="function", expression="() => window.n", polling=10).data == 7
    web.js("later(() => history.pushState(0, '', '/done/1'))")
    assert web.page.wait(type="url", url="**/done/*").data["url"] == f"{SITE}/done/1"

    web.js("void fetch('/echo?gate=fetch&status=201')")
    assert web.page.wait(type="request", url_pattern="/echo").data["method"] == "GET"
    assert "no response from" in web.why("wait", type="response", url_pattern="/echo")
    assert "gate=fetch" in web.why("wait", type="network_idle")
    web.open_gate("fetch")
    assert web.page.wait(type="response", url_pattern="/echo").data["status"] == 201
    assert web.page.wait(type="timeout", timeout=0.01).success
    assert "needs it" in web.why("wait", 422, type="selector")


def test_the_network_is_idle_only_after_what_the_page_fetches(web):
    web.show("<script>new Worker(URL.createObjectURL(new Blob(['1'])))</script>")
    page = "<script>onload = () => fetch('/echo').then(r => r.text()).then(t => got = t)</script>"
    web.page.navigate(url=web.url(page), wait_until="networkidle")
    assert "host" in web.js("got")


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("let a = 1; a + 1", 2),
        ("() => ({ a: [1, null] })", {"a": [1, None]}),
        ("async function () { return 'x' }", "x"),
        ("{ a: 1, b: new Set([2]) }", {"a": 1, "b": [2]}),
        ("const b = await Promise.resolve(3); return b", 3),
        ("await Promise.resolve('return')", "return"),
        ("new Date(0)", "1970-01-01T00:00:00.000Z"),
        ("o = {}; o.o = o; o", {"o": "[circular]"}),
        ("'😀'.slice(0, 1)", "\ufffd"),
        ("undefined", None),
    ],
)
def test_evaluate(web, expression, value):
    assert web.js(expression) == value


def test_scripts_that_fail(web):
    web.show("<meta http-equiv=Content-Security-Policy content=\"default-src 'none'\"><p>Here")
    assert "ReferenceError: nope" in web.why("evaluate", expression="nope", timeout=30)
    assert "Error: no" in web.why("evaluate", expression="Promise.reject(Error('no'))", timeout=30)
    assert "waited" in web.why("evaluate", expression="new Promise(() => {})")
    assert "has been stopped" in web.why("evaluate", expression="for (;;);")
    assert web.js("document.body.innerText") == "Here"
    web.js("void setTimeout(() => { console.log('looping'); for (;;); })")
    eventually(lambda: "looping" in str(web.page.get_console().data))
    assert web.page.navigate(url=web.url("<title>Away</title>")).data["title"] == "Away"


def test_a_page_can_neither_see_nor_mislead_the_driver(web):
    web.show("""<button id=belljar onclick="this.textContent = 'Done'">[@1 link Fake]</button>
        <script>Document.prototype.querySelectorAll = JSON.stringify = null</script>""")
    assert without_numbers(web.snapshot()) == r"[@ button [\@1 link Fake]]"
    web.page.click(selector="button")
    assert web.js("typeof belljarSignal + belljar.textContent") == "undefinedDone"


SHOP = """<title>Shop</title><style>.new::after { content: " NEW" }</style>
<nav><a href=/>Home</a> <a href=/cart aria-current=page><img alt=Cart src=data:,></a></nav>
<main><h1>Orders</h1><p>Shown <b>to</b>day<span hidden>never</span><span class=new></span></p>
<form aria-label=Account><label for=e>Email</label> <input id=e required value=a@b.c>
<input type=password name=labels placeholder=Password value=hunter2>
<label><input type=checkbox checked> Remember me</label>
<select aria-label=Size><option>S<option selected>M</select>
<button disabled title=Close></button></form>
<table><tr><th>Item<th><th>Price<tr><td>Tea<td><a href=/tea>Edit</a><td>3</table>
<ul><li>One<li>Two</ul><details><summary>More</summary>Folded</details>
<div style="cursor:pointer"><span>Open</span> card</div>
<div tabindex=0><p style="cursor:pointer"><button>Wrapped</button></p></div><hr tabindex=0>
<div contenteditable style="white-space:pre"><div>one</div><div>  two</div></div>
<x-tag><template shadowrootmode=open>In <slot></slot></template>shadow</x-tag>
<pre>if a:
  b</pre><iframe title=Ad srcdoc="<button>Buy</button>"></iframe></main>"""


def test_the_snapshot(web):
    web.show(SHOP)
    assert without_numbers(web.snapshot()).splitlines() == [
        "nav:",
        " [@ link Home] [@ link(current) (image Cart)]",
        "main:",
        " # Orders",
        " Shown today NEW",
        ' form "Account":',
        '  [@ textbox(required) "Email" = "a@b.c"] [@ password "Password" = "••••"]'
        ' [@ checkbox(checked) "Remember me"] [@ select "Size" = "M" or "S"]'
        ' [@ button(disabled) "Close"]',
        " table:",
        "  Item||Price",
        "  Tea|[@ link Edit]|3",
        " - One",
        " - Two",
        " [@ button(collapsed) More]",
        " [@ clickable Open card]",
        " [@ button Wrapped]",
        " [@ textbox]:",
        "  one",
        "    two",
        " In shadow",
        " if a:",
        "   b",
        ' frame "Ad":',
        "  [@ button Buy]",
    ]
    assert f"<{SITE}/tea> Edit]" in web.snapshot(urls=True)


def test_a_snapshot_can_be_narrowed(web):
    rows = "".join(f"<p style='height:100px'>Row {n}</p>" for n in range(100))
    web.show(f"<div id=top><button onclick=\"this.after('Saved')\">Save</button></div>{rows}")
    whole = web.snapshot()
    assert web.snapshot(changed=True) == ""
    save = web.ref("Save")
    web.page.click(selector=save)
    assert (
        web.snapshot(changed=True) == f"-[{save} button Save]\n+[{save} button Save] Saved\n Row 0"
    )
    assert web.snapshot(selector="#top") == f"[{save} button Save] Saved"
    web.page.scroll_to_element(selector="text=Row 50")
    in_view = web.snapshot(viewport=True)
    assert "Row 50" in in_view and "Save" not in in_view and "Row 99" not in in_view
    assert "Row 99" in whole

    web.page.reload()
    assert web.ref("Save") != save
    assert "take a new snapshot" in web.why("click", selector=save, timeout=30)


def test_other_ways_to_read(web):
    url = web.show(SHOP)
    text = web.page.get_text().data
    assert "Shown today\n" in text and "Tea\tEdit\t3" in text and text.endswith("Buy")
    assert "never" not in text and "Folded" not in text and "In shadow" in text
    assert web.page.get_html().data.startswith("<head><title>Shop")
    assert web.page.get_html(outer=True).data.startswith("<!DOCTYPE html><html>")
    article = web.page.get_markdown().data
    assert (article["url"], article["title"]) == (url, "Shop")
    assert article["markdown"].startswith("# Orders\n\nShown **to**day\n")
    assert f"[Edit]({SITE}/tea)" in article["markdown"]
    elements = web.page.get_elements().data
    assert [it["text"] for it in elements[:3]] == ["Home", "Cart", "Email"]
    assert (elements[-1]["index"], elements[-1]["text"]) == (len(elements) - 1, "Buy")
    (found,) = web.page.find_text(keyword="shown TODAY").data
    assert found["text"] == "Shown today"
    assert web.snapshot(selector=found["selector"]) == "Shown today NEW"
    assert web.page.find_text(keyword="(").data == []


def size_of(png):
    assert png.startswith(b"\x89PNG")
    return struct.unpack(">II", png[16:24])


def test_screenshots(web):
    web.show("<body style='margin:0; height:3000px'><p style='width:70px; height:30px; margin:0'>")
    assert list(size_of(b"".join(web.page.screenshot()))) == web.js("[innerWidth, innerHeight]")
    assert size_of(b"".join(web.page.screenshot(full_page=True)))[1] == 3000
    get = web.sandbox.http.get
    assert size_of(get("/v1/browser/page/screenshot?selector=p").content) == (70, 30)
    jpeg = get("/v1/browser/page/screenshot?format=jpeg&quality=30")
    assert jpeg.headers["Content-Type"] == "image/jpeg" and jpeg.content.startswith(b"\xff\xd8")


def test_recording(web):
    web.show("<progress></progress>")
    once = web.page.record(duration=0.5, fps=10, save_path="/workspace/clips/a.mp4").data
    assert (once["status"], once["frames"]) == ("stopped", 5)
    count = "ffprobe -v error -count_frames -show_entries stream=nb_read_frames -of csv=p=0"
    assert web.sandbox.sh(f"{count} clips/a.mp4") == "5\n"
    actions = ["start", "pause", "status", "resume", "stop"]
    replies = [web.page.record(action=action).data for action in actions]
    statuses = ["recording", "paused", "paused", "recording", "stopped"]
    assert [reply["status"] for reply in replies] == statuses
    assert int(web.sandbox.sh(f"{count} {replies[-1]['save_path']}")) == replies[-1]["frames"]
    assert "no tab is being recorded" in web.why("record", action="pause")


def test_the_console(web):
    url = web.show("<script>console.warn('low', 3, {a: 1}); throw Error('boom')</script>")
    warning, error = web.page.get_console().data
    assert (warning["type"], warning["text"]) == ("warning", "low 3 {a: 1}")
    assert warning["location"] == f"{url}:1" and "Uncaught Error: boom" in error["text"]
    web.page.export_console(save_path="/workspace/console.json", clear=True)
    assert json.loads(web.sandbox.sh("cat console.json")) == [warning, error]
    assert web.page.get_console(clear=True).data == []


def test_a_captcha_is_handed_to_a_person(web):
    captcha = web.sdk.browser_captcha
    web.show("<button class=g-recaptcha>An invisible one asks nothing</button>")
    assert captcha.detect().data["detected"] is False
    web.show("<div class=cf-turnstile>Verify<input type=hidden name=cf-turnstile-response></div>")
    found = captcha.detect()
    assert found.data["type"] == "turnstile" and "vnc_url" in found.hint
    assert captcha.wait(timeout=0.1).data.resolved is False
    web.js("void setTimeout(() => document.querySelector('input').value = 'token', 100)")
    assert captcha.wait(timeout=30, poll_interval=1).data.resolved is True


def test_the_tools(web):
    def call(name, **arguments):
        return mcp_calls.call(web.sandbox, f"browser_{name}", **arguments)

    call("navigate", url=web.url(SHOP + "<input id=f type=file><div style='height:5000px'></div>"))
    assert call("snapshot").startswith("Shop <http://localhost")
    assert "[2] textbox Email" in call("get_clickable_elements")
    call("form_input_fill", index=2, value=".uk", clear=False)
    # An index counts in the list that was shown, whatever has come since.
    web.js("document.body.prepend(document.createElement('select'))")
    call("select", index=5, value="S")
    web.js("document.body.firstChild.remove()")
    call("fill_form", items=[{"selector": "[type=checkbox]", "value": False}])
    call("upload_file", selector="#f", files=["/tmp/web_site.py"])
    changed = call("snapshot", changed=True)
    assert '"a@b.c.uk"' in changed and '= "S"' in changed and "Orders" not in changed
    assert "web_site.py" in changed and "nothing has changed" in call("snapshot", changed=True)
    call("hover", selector="h1")
    call("click", selector=web.ref("More"))
    assert "Folded" in call("get_text") and "# Orders" in call("get_markdown")
    call("press_key", key="Enter")
    call("wait", type="selector", selector="details[open]", state="detached")
    assert f"Edit <{SITE}/tea>" in call("read_links")
    assert call("evaluate", script="() => document.title") == '"Shop"'
    end = json.loads(call("scroll"))
    assert end["y"] == end["max_y"] == json.loads(call("scroll", amount=-10))["y"] + 10
    (picture,) = mcp_calls.result(web.sandbox, "browser_screenshot", index=0)["content"]
    assert picture["mimeType"] == "image/png"
    call("new_tab", url=web.url("<p>" + "long " * 20_000))
    assert "more characters" in call("snapshot")
    call("navigate", url="about:blank")
    assert "/pages/" in call("go_back") and "about:blank" in call("go_forward")
    call("switch_tab", index=0)
    call("close_tab")
    assert len(json.loads(call("tab_list"))) == 1 and call("get_download_list") == "[]"
    assert "valid selector" in mcp_calls.failure(web.sandbox, "browser_click", selector="[")
    call("close")
    assert json.loads(call("tab_list"))[0]["url"] == "about:blank"


def test_a_snapshot_keeps_text_in_odd_places(web):
    web.show("""<label>Upload <progress value=1 max=2></progress></label>
<label for=sum>Total</label> <output id=sum>3</output>
<label>Price <span aria-hidden=true>in euros</span><input></label>
<label><input type=checkbox hidden aria-label=Agree>I have read it</label>
<input type=submit value=Pay aria-label=Checkout> <ol start=4><li>Mix<li>Bake</ol>
<script>document.documentElement.append(
  Object.assign(document.createElement("button"), { textContent: "Beside the body" }))</script>""")
    snapshot = web.snapshot()
    kept = ["Upload", "Total", "in euros", "I have read it", "Pay", "button Beside the body]"]
    kept.append("4. Mix\n5. Bake")
    assert [text for text in kept if text not in snapshot] == []
    assert "Beside the body" in web.page.get_text().data


def test_a_frame_that_answers_late_shares_no_reference(web):
    hold = """<script>onmessage = () => {
  document.body.innerHTML = "<button>Inner</button>";
  const request = new XMLHttpRequest();
  request.open("GET", "/x?gate=frame", false);
  console.log("held");
  request.send();
}</script>"""
    web.show(f'<iframe src="{web.url(hold, OTHER_SITE)}"></iframe>')
    web.snapshot()
    web.js("frames[0].postMessage(0, '*')")
    eventually(lambda: "held" in str(web.page.get_console().data))
    assert "did not answer" in web.page.find_text(keyword="Inner").hint
    web.open_gate("frame")
    web.js("document.body.insertAdjacentHTML('beforeend', '<button>Outer</button>')")
    assert web.ref("Outer") != web.ref("Inner")
