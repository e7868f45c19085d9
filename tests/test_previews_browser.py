"""Previews, VS Code and JupyterLab in a real Chromium."""

import json
import re

import pytest
from playwright.sync_api import expect

from harness import PATIENCE, REPOSITORY, Belljar, eventually
from mcp_calls import approve
from previewing import chromium, host_name, profile, sign_in_link, start, start_app
from trees import post

STAND_IN = {"name": "stand-in", "match": {"command": "touch"}, "action": "deny"}
VITE = (REPOSITORY / "target/vite").resolve()
# Every way in which a page can send a request, each to its own path.
REACH = """async base => {
    const element = (tag, path) => new Promise(done => {
        const made = Object.assign(document.createElement(tag), {onload: done, onerror: done});
        document.body.append(Object.assign(made, {src: base + path}));
    });
    const send = (path, options) => fetch(base + path, {credentials: 'include', ...options})
        .catch(() => {});
    await Promise.all([
        element('img', '/probe-img'),
        element('script', '/probe-script'),
        element('iframe', '/probe-frame'),
        send('/probe-fetch'),
        send('/probe-post', {method: 'POST', mode: 'no-cors'}),
        new Promise(done => Object.assign(
            new WebSocket(base.replace('http', 'ws') + '/probe-socket'),
            {onopen: done, onerror: done},
        )),
    ]);
}"""


@pytest.fixture(scope="module")
def server():
    settings = f'[sandbox]\nmounts = [{{ source = "{VITE}", target = "/vite" }}]'
    with Belljar(settings=settings) as belljar:
        yield belljar.serve()


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def signed_in(server, browser):
    with profile(browser) as context:
        with context.new_page() as page:
            page.goto(sign_in_link(server))
            assert page.title() == "Signed in to Belljar"
        yield context


@pytest.fixture
def page(signed_in):
    with signed_in.new_page() as page:
        yield page


def wait_for_its_script(page):
    expect(page).to_have_title("ran", timeout=PATIENCE * 1000)


def visit(page, url):
    page.goto(url, wait_until="commit")
    wait_for_its_script(page)


def seen(sandbox, port=3000):
    return sandbox.http.get(f"/proxy/{port}/seen").json()


def probes(sandbox, port=3000):
    return sorted(each["path"] for each in seen(sandbox, port) if "probe" in each["path"])


def test_vite_reloads_a_module_without_reloading_the_page(sandbox, page):
    def write_module(text):
        module = f"document.body.textContent = '{text}'; import.meta.hot.accept()"
        sandbox.sdk.file.write_file(file="/workspace/main.js", content=module)

    write_module("before")
    sandbox.sh("echo '<body><script type=module src=/main.js></script>' > index.html")
    start(sandbox, "/var/opt/belljar/node/bin/node /vite/node_modules/vite/bin/vite.js", 5173)
    with page.expect_console_message(lambda message: "[vite] connected" in message.text):
        page.goto(f"{sandbox.url}/proxy/5173/", wait_until="commit")
    page.get_by_text("before").wait_for()
    page.evaluate("window.kept = true")
    write_module("after")
    page.get_by_text("after").wait_for()
    assert page.evaluate("window.kept")


def test_a_page_runs_on_its_own_origin_and_sees_no_credentials(sandbox, browser):
    start_app(sandbox)
    with profile(browser) as context:
        page = context.new_page()
        visit(page, f"{sandbox.url}/proxy/3000/page?a=1&api_key={sandbox.key}#part")
        assert page.url == f"http://{host_name(sandbox, 3000)}/page?a=1#part"
        assert page.evaluate("document.cookie + document.referrer") == ""
        # The API's paths belong to the application here.
        own = page.evaluate("fetch('/api/sandboxes').then(reply => reply.json())")
        assert own["path"] == "/api/sandboxes"
    received = json.dumps(seen(sandbox))
    assert not any(secret in received for secret in [sandbox.key, "ticket", "cookie"])


def test_a_page_cannot_act_on_another_preview_or_the_api(server, sandbox, page):
    with server.create() as other:
        places = [(sandbox, 3001), (other, 3000)]
        for owner, port in [*places, (sandbox, 3000)]:
            start_app(owner, port)
            visit(page, f"{owner.url}/proxy/{port}/page")

        # The browser now holds a cookie for each. They count for a page's own requests.
        page.evaluate(REACH, f"http://{host_name(sandbox, 3000)}")
        assert len(probes(sandbox)) == 6
        for owner, port in places:
            page.evaluate(REACH, f"http://{host_name(owner, port)}")
            page.evaluate(REACH, f"{owner.url}/proxy/{port}")
            assert probes(owner, port) == []

        command = f"{other.url}/v1/bash/exec"
        options = {"method": "POST", "mode": "no-cors", "credentials": "include"}
        options["body"] = json.dumps({"command": "mkdir marker"})
        with page.expect_response(command) as answer:
            page.evaluate("([url, it]) => fetch(url, it).then(() => {})", [command, options])
        assert answer.value.status == 403
        assert other.sh("ls") == ""

        # Nor can it send the whole tab there, unless the user agrees.
        page.evaluate("url => { location = url }", f"{other.url}/proxy/3000/page?probe")
        page.get_by_text("Open this preview?").wait_for()
        assert probes(other) == []
        page.get_by_role("link").click()
        wait_for_its_script(page)


def test_a_browser_without_a_sign_in_is_asked_for_the_key(sandbox, browser):
    start_app(sandbox)
    with profile(browser) as context:
        page = context.new_page()
        page.goto(f"{sandbox.url}/proxy/3000/page?probe")
        page.get_by_label("Key").fill("wrong")
        page.get_by_role("button").click()
        page.get_by_text("the key is not valid").wait_for()
        assert probes(sandbox) == []
        page.get_by_label("Key").fill(sandbox.key)
        page.get_by_role("button").click()
        wait_for_its_script(page)
        assert page.url == f"http://{host_name(sandbox, 3000)}/page?probe"


def test_another_site_can_frame_a_preview_with_a_ticket(server, sandbox, browser):
    start_app(sandbox)
    start_app(sandbox, 3001)
    with profile(browser) as context:
        page = context.new_page()
        visit(page, f"{sandbox.url}/proxy/3001/page?api_key={sandbox.key}")
        ticket = sandbox.http.post("/tickets").json()["ticket"]
        add = "src => document.body.append(Object.assign(document.createElement('iframe'), {src}))"
        page.evaluate(add, f"{sandbox.url}/proxy/3000/probe?ticket={ticket}")
        page.frame_locator("iframe").get_by_text('"path": "/probe"').wait_for()


def test_vs_code_edits_the_shells_files_under_the_guard(server, page):
    with server.create(policy={"rules": [STAND_IN]}) as sandbox:
        sandbox.sh("echo 'from the shell' > note.txt; echo x > doomed")
        page.goto(f"{sandbox.url}/code-server/", wait_until="commit")
        # It is among the last parts of the workbench to be set up.
        page.locator("[id='status.problems']").wait_for()
        page.get_by_role("treeitem", name="note.txt").dblclick()
        assert page.url.startswith(f"http://{host_name(sandbox, 'editor')}/")
        page.locator(".view-line", has_text="from the shell").click()
        page.keyboard.press("Control+End")
        page.keyboard.type("12345")
        page.keyboard.press("Control+S")

        def read(name):
            return sandbox.http.get("/v1/file/download", params={"path": f"/workspace/{name}"})

        eventually(lambda: "12345" in read("note.txt").text)
        assert sandbox.sh("cat note.txt") == "from the shell\n12345"
        post(sandbox, "undo")
        assert sandbox.sh("cat note.txt") == "from the shell\n"

        # The editor has outlived the undo.
        page.keyboard.press("F1")
        page.locator(".quick-input-box input").fill(">Terminal: Create New Terminal")
        page.locator("a", has_text=re.compile("^Terminal: Create New Terminal$")).click()
        eventually(lambda: "--init-file" in sandbox.sh("ps -ewwo args"))
        page.locator(".terminal-wrapper.active .xterm").click()
        page.keyboard.type("touch marker; echo $? > /tmp/code; rm doomed\n")
        eventually(lambda: read("doomed").status_code == 404)
        assert sandbox.sh("cat /tmp/code; ls") == "126\nnote.txt\n"
        post(sandbox, "undo")
        assert sandbox.sh("cat doomed") == "x\n"


def test_under_strict_vs_code_asks_about_its_start_and_its_terminals(server, page):
    with server.create(policy="strict") as sandbox:

        def asked():
            found = server.http.get("/api/approvals", params={"sandbox": sandbox.id}).json()
            return [request["subject"] for request in found["items"]]

        sandbox.http.get("/code-server/healthz")
        approve(sandbox)
        eventually(lambda: sandbox.http.get("/code-server/healthz").status_code == 200)
        page.goto(f"{sandbox.url}/code-server/", wait_until="commit")
        page.locator("[id='status.problems']").wait_for()
        page.keyboard.press("F1")
        page.locator(".quick-input-box input").fill(">Terminal: Create New Terminal")
        page.locator("a", has_text=re.compile("^Terminal: Create New Terminal$")).click()
        eventually(lambda: any("--init-file" in subject for subject in asked()))
        # The machine's own profile scripts may be among them.
        assert not any(subject.startswith("/var/opt/belljar/") for subject in asked())


def test_jupyterlab_runs_cells_under_the_guard(server, page):
    with server.create(policy={"rules": [STAND_IN]}) as sandbox:
        sandbox.sh("echo x > doomed")
        page.goto(f"{sandbox.url}/jupyter", wait_until="commit")
        page.locator(".jp-LauncherCard[data-category=Notebook]").first.click()
        assert page.url.startswith(f"http://{host_name(sandbox, 'jupyter')}/")
        page.get_by_text("| Idle").wait_for()

        def run(code, output):
            page.locator(".jp-Notebook .cm-content").last.fill(code)
            page.keyboard.press("Shift+Enter")
            page.locator(".jp-OutputArea-output", has_text=output).wait_for()

        run("import pandas; int(pandas.Series([6, 7]).prod())", "42")
        run("import os; os.system('touch marker') >> 8", "126")
        run("os.remove('doomed'); 'gone'.upper()", "GONE")
        assert "marker" not in sandbox.sh("ls")
        post(sandbox, "undo", changes={"paths": ["doomed"]})
        run("open('doomed').read().strip() * 3", "xxx")
