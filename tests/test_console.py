"""The console in a real Chromium, against a real server."""

import json
import re
import threading
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from conversations import Conversation
from far_machine import Far
from harness import PATIENCE, REPOSITORY, eventually
from previewing import chromium, profile, start_app
from scripted_model import KEY, Answer, ScriptedModel, shell, steps

AXE = REPOSITORY / "console/node_modules/axe-core/axe.min.js"
CAREFUL = """
rules:
  - {name: careful, match: {command: touch}, action: ask, risk: low}
"""
MARKUP = "<img src=/bait onerror=alert(1)><script>alert(1)</script>"
PHONE = {"width": 390, "height": 780}

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """The test fails if the page throws, or tries something that its security policy stops."""
    with profile(browser) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error.stack))
        blocked = re.compile("Content Security Policy|Trusted")
        page.on("console", lambda it: blocked.search(it.text) and faults.append(it.text))
        page.on("dialog", lambda it: (faults.append(it.message), it.dismiss()))
        yield page
        assert faults == []


@pytest.fixture
def belljar(belljar):
    (belljar.mkdir("belljar/policies") / "careful.yaml").write_text(CAREFUL)
    return belljar


def sign_in(page, server):
    page.goto(re.findall(r"http\S+#code=\S+", server.log)[0])
    expect(page.get_by_role("heading", name="Home")).to_be_visible()


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def show(page, *names):
    for name in names:
        page.get_by_role("navigation").get_by_role("link", name=re.compile(f"^{name}")).click()


def confirm(page, name):
    button(page.get_by_role("dialog"), name).click()
    expect(page.get_by_role("dialog")).to_be_hidden()


def terminal(page):
    return page.locator(".xterm-rows")


def type_line(page, line):
    expect(terminal(page)).to_contain_text("$")
    page.locator(".xterm").click()
    page.keyboard.type(line + "\n")


def assert_accessible(page):
    """In both themes, and at a phone's width, where nothing may stick out either."""
    page.evaluate(AXE.read_text())
    wide = page.viewport_size
    for scheme, size in [("light", wide), ("dark", PHONE)]:
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size(size)
        expect(page.locator("html")).to_have_attribute("data-theme", scheme)
        expect(page.locator(".loading, [aria-busy=true]")).to_have_count(0)
        found = page.evaluate("axe.run({resultTypes: ['violations']})")["violations"]
        serious = [it for it in found if it["impact"] in ("serious", "critical")]
        assert [(it["id"], node["html"]) for it in serious for node in it["nodes"]] == []
        assert page.locator("main").evaluate("it => it.scrollWidth <= it.clientWidth")
    page.set_viewport_size(wide)


def test_watch_approve_review_undo_and_reload(belljar, page):
    calc = belljar.workspace / "calc.py"
    calc.write_text("a - b\n")
    hold = threading.Event()
    script = steps(
        shell("sed -i s/-/+/ calc.py; echo $((6 * 7))", "Mending the **sign**."),
        shell("touch marker"),
        # The long call puts the text in the half of the stream that is not held.
        Answer(
            "The first half, and then the second half.", shell(": " + "x" * 5000).calls, hold=hold
        ),
        Answer("Done."),
    )
    with ScriptedModel(script) as model:
        sign_in(page, belljar.serve(env=model.env("anthropic")))
        assert "code" not in page.url
        button(page, "New conversation").click()
        page.get_by_label("Task").fill("Mend the sum")
        page.get_by_label("Project").select_option("main")
        page.get_by_label("Policy").select_option("careful")
        assert_accessible(page)
        confirm(page, "Start")

        chat, request = page.get_by_role("region", name="Chat"), page.get_by_role("article")
        expect(terminal(page)).to_contain_text("42")
        expect(request).to_contain_text("/workspace/marker")
        expect(page).to_have_title("(1) Mend the sum · Belljar")
        assert_accessible(page)
        button(request, "Approve once").click()
        eventually((belljar.workspace / "marker").exists)

        expect(chat).to_contain_text("The first")
        page.reload()
        expect(chat.get_by_role("group")).to_have_count(2)
        hold.set()
        expect(chat).to_contain_text("Finished")
        assert chat.inner_text().count("The first half, and then the second half.") == 1
        assert chat.inner_text().count("Mending the sign.") == 1

    page.get_by_role("link", name="Review changes").click()
    diff = page.get_by_role("group", name="Diff")
    expect(diff).to_contain_text(re.compile(r"−a - b.*\+a \+ b"))
    assert_accessible(page)
    button(page, "Undo calc.py").click()
    confirm(page, "Undo")
    assert calc.read_text() == "a - b\n"
    expect(diff).not_to_contain_text("a + b")
    button(page, "Redo").click()
    expect(diff).to_contain_text("a + b")
    eventually(lambda: calc.read_text() == "a + b\n")

    show(page, "Timeline")
    page.get_by_role("option").filter(has_text="sed -i").click()
    expect(page.get_by_role("region", name="The chosen step")).to_contain_text("Processes")
    assert_accessible(page)
    button(page, "Its diff").click()
    expect(diff).to_contain_text("a + b")
    page.get_by_role("listbox").press("ArrowDown")
    expect(diff).to_contain_text("marker")
    button(page, "Undo from here").click()
    confirm(page, "Rewind")
    assert [it.name for it in belljar.workspace.iterdir()] == ["calc.py"]
    expect(chat.get_by_role("group")).to_have_count(1)


def test_the_first_visit_is_light_and_needs_no_model(belljar, page):
    server = belljar.serve()
    sign_in(page, server)
    expect(page.get_by_role("link", name="Add a model key")).to_be_visible()
    page.evaluate("document.fonts.load('1em Inter').then(() => {})")
    page.evaluate("""document.fonts.load('1em "JetBrains Mono"').then(() => {})""")
    loaded = page.evaluate(
        "performance.getEntries().filter(it => it.transferSize).map(it => it.toJSON())"
    )
    assert 100_000 < sum(it["transferSize"] for it in loaded) <= 250_000
    assert all(it["name"].startswith(server.url) for it in loaded)
    assert not any(re.search("Terminal|Diff|vnc", it["name"]) for it in loaded)
    assert_accessible(page)

    page.get_by_role("link", name="Open a terminal").click()
    type_line(page, "(echo be$((1 + 1))gun; read -r)")
    expect(terminal(page)).to_contain_text("be2gun")
    button(page, "Ctrl-C").click()
    expect(terminal(page)).to_contain_text("^C")
    page.set_viewport_size(PHONE)
    type_line(page, "until (($(tput cols) < 60)); do sleep 0.1; done; echo nar$((1 + 1))row")
    expect(terminal(page)).to_contain_text("nar2row")

    server.sdk.shell.create_session(id="a b&c")
    server.sdk.shell.exec_command(id="a b&c", command="echo by the API")
    page.goto(f"{server.url}/terminal?session_id=a+b%26c")
    expect(terminal(page)).to_contain_text("by the API")
    button(page, "Stop the sandbox").click()
    expect(button(page, "Resume the sandbox")).to_be_visible()
    eventually(lambda: server.http.get("/api/sandboxes/default").json()["state"] == "stopped")


def test_settings_from_a_sign_in_by_key_to_signing_out(belljar, page):
    server = belljar.serve()
    page.goto(f"{server.url}/#code=wrong")
    expect(page.get_by_text("used already")).to_be_visible()
    assert_accessible(page)
    page.get_by_label("API key").fill(server.key)
    button(page, "Sign in").click()

    page.get_by_role("link", name="Add a model key").click()
    with ScriptedModel(lambda _: Answer("Hello.")) as model:
        page.get_by_label("Provider").select_option("compatible")
        page.get_by_label("Address").fill(model.env("openai")["BELLJAR_MODEL_URL"])
        page.get_by_label("API key").fill(KEY)
        page.get_by_label("Model name").fill("mine")
        button(page, "Save").click()
        expect(page.get_by_text("New conversations use openai/mine")).to_be_visible()
        assert Conversation.start(server, "Hi").wait() == "finished"
        assert KEY in json.dumps(model.requests[-1].headers)
    assert_accessible(page)

    show(page, "Secrets")
    button(page, "Remove BELLJAR_MODEL_KEY").click()
    confirm(page, "Remove")
    expect(page.get_by_text("No secrets")).to_be_visible()
    show(page, "MCP servers")
    button(page, "Add a server").click()
    page.get_by_label("Name").fill("notes")
    page.get_by_label("Program").fill("cat")
    page.get_by_label("Arguments").fill("one two\nthree\n")
    confirm(page, "Add")
    stored = json.loads((belljar.home / "mcp.json").read_text())["mcpServers"]
    assert stored == {"notes": {"command": "cat", "args": ["one two", "three"]}}
    show(page, "Keys")
    page.get_by_label("Sandbox").select_option("default")
    button(page, "Make a key").click()
    scoped = {"Authorization": f"Bearer {page.locator('.whole').inner_text()}"}
    assert server.http.get("/v1/sandbox", headers=scoped).status_code == 200
    show(page, "Runtimes")
    expect(page.get_by_text("Isolation, exec gate").first).to_be_visible()
    assert_accessible(page)
    show(page, "This browser")
    with page.expect_request("**/api/session") as sent:
        button(page, "Sign out").click()
    assert "x-belljar-session" in sent.value.headers
    expect(button(page, "Sign in")).to_be_visible()
    eventually(lambda: not page.context.cookies())


def test_a_sandbox_without_isolation_is_marked(belljar, page):
    belljar.configure('[runtimes.host]\nkind = "host"')
    (belljar.workspace / "notes.txt").write_text("")
    sign_in(page, belljar.serve())
    button(page, "New sandbox").first.click()
    expect(page.get_by_label("Image")).to_be_visible()
    page.get_by_label("Project").select_option("main")
    page.get_by_label("Runtime").select_option("host")
    expect(page.get_by_text("all that the server's user can")).to_be_visible()
    expect(page.get_by_label("Image")).to_be_hidden()
    confirm(page, "Start")
    expect(page.locator(".workspace-head").get_by_text("no isolation")).to_be_visible()
    show(page, "Files")
    expect(page.get_by_text("notes.txt")).to_be_visible()


def test_a_project_is_uploaded_to_a_paired_machine(belljar, page):
    (belljar.workspace / "notes.txt").write_text("")
    with Far() as far:
        far.start()
        far.pair(belljar, "laptop")
        sign_in(page, belljar.serve())
        button(page, "New sandbox").first.click()
        page.get_by_label("Project").select_option("main")
        page.get_by_label("Runtime").select_option("far")
        confirm(page, "Start")
        expect(page.locator(".workspace-head")).to_contain_text("far")
        show(page, "Terminal")
        type_line(page, "ls | tr a-z A-Z")
        expect(terminal(page)).to_contain_text("NOTES.TXT")
        page.close()


def test_the_inbox_by_keyboard_and_in_a_batch(belljar, page):
    server = belljar.serve()
    sign_in(page, server)
    show(page, "Approvals")
    requests = page.get_by_role("article")
    for number, name in enumerate(["a", "b", "c\u202e"], 1):
        server.create(policy="careful").sdk.bash.exec(command=f"touch {name}", async_mode=True)
        expect(requests).to_have_count(number)
    expect(requests.last).to_contain_text("touch c\\u{202e}")
    expect(button(page, "Approve 3 low-risk requests")).to_be_enabled()
    assert_accessible(page)

    def answers():
        items = server.http.get("/api/approvals?all=true").json()["items"]
        return {it["subject"]: (it["state"], it["answer"]["note"]) for it in items if it["answer"]}

    requests.nth(1).get_by_label("Note").fill("no, you should not")
    requests.first.focus()
    expect(requests.first).to_have_class(re.compile("current"))
    page.keyboard.press("j")
    expect(requests.nth(1)).to_have_class(re.compile("current"))
    # A key counts only once its request has been in view for half a second.
    page.wait_for_timeout(600)
    page.keyboard.press("n")
    expect(requests).to_have_count(2)
    assert answers() == {"touch b": ("denied", "no, you should not")}
    button(page, "Approve 2 low-risk requests").click()
    expect(page.get_by_text("Nothing needs you")).to_be_visible()
    assert answers()["touch a"] == ("approved", None)


def test_only_a_request_that_was_seen_is_answered(belljar, page):
    server = belljar.serve()
    sign_in(page, server)
    show(page, "Approvals")
    requests, sandbox = page.get_by_role("article"), server.create(policy="careful")
    for number in range(5):
        sandbox.sdk.bash.exec(command=f"touch {number}", async_mode=True)
        expect(requests).to_have_count(number + 1)
    expect(button(requests.last, "Approve once")).to_be_enabled()
    answered = []
    page.on("request", lambda it: it.method == "POST" and answered.append(it.post_data_json))

    button(page, "Start a conversation").click()
    page.get_by_label("Task").press_sequentially("yes")
    button(page, "Cancel").click()
    requests.last.scroll_into_view_if_needed()
    expect(requests.first).not_to_be_in_viewport()
    page.keyboard.press("y")
    expect(requests.first).to_be_in_viewport()

    # As the second half of a double click would, this hits what takes the first one's place.
    requests.nth(1).evaluate("""next => new MutationObserver((_, observer) => {
        if (document.querySelector('article') !== next) return;
        observer.disconnect();
        next.querySelector('.primary').click();
    }).observe(document.body, {subtree: true, childList: true})""")
    requests.first.get_by_role("button", name="Deny").click()
    expect(requests).to_have_count(4)
    expect(requests.first.get_by_role("button", name="Approve once")).to_be_enabled()
    assert answered == [{"choice": "deny"}]


def test_a_long_timeline_shows_its_end_before_its_start_has_come(belljar, page):
    server = belljar.serve()
    server.sh("echo first")
    for _ in range(300):
        server.http.post("/v1/file/stat", json={"path": "/workspace"}).raise_for_status()
    server.sh("echo last")
    held = []

    def hold(route):
        is_from_the_start = route.request.headers["last-event-id"] == "0"
        held.append(route) if is_from_the_start else route.continue_()

    sign_in(page, server)
    page.route(re.compile("follow=true.*sandbox=default"), hold)
    page.goto(f"{server.url}/#/sandboxes/default/timeline")
    rows = page.get_by_role("option").filter(has_text="echo")
    expect(rows).to_have_text([re.compile("echo last")])
    expect(page.get_by_text("Reading earlier steps")).to_be_visible()
    expect(button(page, "Undo from here")).to_have_count(0)
    server.sh("echo later")
    expect(rows).to_have_count(2)

    held[0].continue_()
    expect(button(page, "Undo from here")).to_be_visible()
    expect(rows).to_have_text([re.compile("echo last"), re.compile("echo later")])
    page.get_by_role("listbox").press("Home")
    expect(rows).to_have_text([re.compile("echo first")])


def test_a_restart_neither_loses_nor_doubles_events(belljar, page):
    server = belljar.serve()
    sign_in(page, server)
    page.goto(f"{server.url}/#/sandboxes/default/timeline")
    rows = page.get_by_role("option").filter(has_text="echo")
    server.sh("echo one")
    expect(rows).to_have_count(1)
    server.stop()
    expect(page.get_by_text("Reconnecting")).to_be_visible()
    assert belljar.run("exec", "default", "--", "true").returncode == 0
    again = belljar.serve("--listen", str(urlsplit(server.url).port))
    again.sh("echo two")
    expect(rows).to_have_text([re.compile("echo one"), re.compile("echo two")])
    expect(page.get_by_role("option").filter(has_text="true").first).to_be_visible()
    expect(page.get_by_text("Reconnecting")).to_be_hidden()


def test_what_agents_and_files_say_stays_text(belljar, page, tmp_path):
    reply = f"{MARKUP} [run](javascript:alert(1)) ![picture](http://127.0.0.1:1/bait)"
    script = steps(shell(f"echo '{MARKUP}' | tee '<b>.html'"), Answer(reply))
    with ScriptedModel(script) as model:
        server = belljar.serve(env=model.env("openai"))
        talk = Conversation.start(server, MARKUP, sandbox={"workspace": "main", "draft": True})
        talk.wait()
    fetched = []
    page.on("request", lambda it: fetched.append(it.url))
    sign_in(page, server)
    page.goto(f"{server.url}/#/conversations/{talk.id}/files")
    expect(page.locator(".prose")).to_contain_text(MARKUP)
    page.get_by_role("button", name="<b>.html").last.click()
    expect(page.get_by_role("group", name="Content")).to_contain_text(MARKUP)
    expect(page.locator("#app img, #app script, #app b, a[href^=javascript]")).to_have_count(0)
    with page.expect_download() as download:
        button(page, "Download").click()
    assert download.value.path().read_text() == MARKUP + "\n"

    button(page, "workspace").click()
    (tmp_path / "é.bin").write_bytes(b"\0\xff")
    page.locator("input[type=file]").set_input_files(tmp_path / "é.bin")
    expect(page.get_by_role("button", name="é.bin")).to_be_visible()
    assert_accessible(page)
    show(page, "Changes")
    expect(page.get_by_role("group", name="Diff")).to_contain_text(MARKUP)
    button(page, "Apply é.bin").click()
    confirm(page, "Apply")
    assert [it.read_bytes() for it in belljar.workspace.iterdir()] == [b"\0\xff"]
    expect(page.get_by_text("1 file changed")).to_be_visible()
    assert not any("bait" in url for url in fetched)


def test_a_preview_and_the_screen_open_in_their_tabs(belljar, page):
    server = belljar.serve()
    sandbox = server.create()
    start_app(sandbox)
    sign_in(page, server)
    page.goto(f"{server.url}/#/sandboxes/{sandbox.id}/previews")
    expect(page.frame_locator("iframe").locator("body")).to_contain_text('"path"')
    assert page.frames[1].url.startswith(f"http://3000-{sandbox.id}.localhost")
    seen = sandbox.http.get("/proxy/3000/seen").text
    assert not re.search("ticket|cookie|belljar-session", seen)
    with page.context.expect_page() as opened:
        button(page, "Open in a new tab").click()
    expect(opened.value.locator("body")).to_contain_text('"path"')
    assert "ticket" not in opened.value.url
    assert opened.value.evaluate("opener") is None
    opened.value.close()
    show(page, "Browser")
    expect(page.frame_locator("iframe").get_by_text("Sharing the mouse")).to_be_visible()


def test_vs_code_gets_a_new_tab_where_a_frame_has_no_storage(belljar, page):
    server = belljar.serve()
    page.add_init_script(
        "if (window !== top) Object.defineProperty(window, 'localStorage', {get() { throw 1 }})"
    )
    sign_in(page, server)
    page.goto(f"{server.url}/#/sandboxes/default/editor")
    button(page, "Open VS Code").click()
    expect(page.get_by_text("needs a tab of its own")).to_be_visible()
    with page.context.expect_page() as opened:
        button(page, "Open VS Code").click()
    expect(opened.value).to_have_url(re.compile(r"^http://editor-default\.localhost:\d+/\?folder="))


def test_policies_the_audit_log_and_automations(belljar, page):
    server = belljar.serve()
    sign_in(page, server)
    show(page, "Policies", "careful")
    verdict, source = page.get_by_role("status", name="Verdict"), page.get_by_label("as YAML")
    expect(source).to_have_value(CAREFUL)
    page.get_by_label("Try a command").fill("touch needle")
    expect(verdict).to_contain_text("wait for approval")
    source.fill("rulez: []")
    expect(verdict).to_contain_text("rulez")
    source.fill(CAREFUL.replace("ask", "deny"))
    expect(verdict).to_contain_text("refused")
    assert_accessible(page)
    button(page, "Save").click()
    expect(button(page, "Save")).to_be_disabled()
    server.create(policy="careful").sdk.bash.exec(command="touch needle")

    show(page, "Audit")
    page.get_by_label("Search").fill("needle")
    page.get_by_label("Verdict").select_option("deny")
    expect(page.get_by_role("group")).to_have_text([re.compile("touch needle")])
    assert_accessible(page)
    with page.expect_download() as download:
        button(page, "Export").click()
    assert json.loads(download.value.path().read_text())["rule"] == "careful"

    show(page, "Automations")
    button(page, "New automation").click()
    page.get_by_label("Name").fill("sums")
    page.get_by_label("Definition").fill("trigger: {source: manual}\ncommand: echo $((6 * 7))")
    confirm(page, "Save")
    button(page, "Run now").click()
    confirm(page, "Start")
    page.get_by_text("succeeded").click()
    expect(page.locator(".run .output")).to_contain_text("42")
    assert_accessible(page)


def test_steer_interrupt_replay_fork_and_delete(belljar, page):
    script = steps(shell("echo 1 > a"), shell("echo 2 > a"), shell("echo be$((2))gun; sleep 300"))
    with ScriptedModel(script) as model:
        server = belljar.serve(env=model.env("openai"))
        sign_in(page, server)
        button(page, "New conversation").click()
        confirm(page, "Start")
        page.get_by_label("Message", exact=True).fill("Count")
        page.get_by_label("Message", exact=True).press("Enter")
        expect(terminal(page)).to_contain_text("be2gun")
        button(page, "Interrupt").click()
        expect(page.get_by_role("log")).to_contain_text("Interrupted")
        expect(button(page, "Fork")).to_be_enabled()

        show(page, "Timeline")
        page.get_by_role("option").filter(has_text="echo 2").click()
        button(page.get_by_role("region", name="The chosen step"), "Fork").click()
        expect(page.get_by_role("log")).to_contain_text("Forked from")
    show(page, "Files")
    page.get_by_role("region", name="Files").get_by_role("button", name=re.compile("^a")).click()
    expect(page.get_by_role("group", name="Content")).to_have_text("11")  # Line 1 holds 1.
    button(page, "Delete").click()
    confirm(page, "Delete")
    eventually(lambda: len(server.http.get("/api/conversations").json()["items"]) == 1)

    left = page.get_by_role("main").get_by_role("link", name="Count")
    expect(left).to_have_count(1)
    left.click()
    show(page, "Timeline")
    chosen = page.get_by_role("option", selected=True)
    # A click on the only step so far would mean "follow the latest".
    expect(page.get_by_role("option").filter(has_text="sleep 300")).to_be_visible()
    page.get_by_role("option").first.click()
    expect(chosen).to_contain_text("Count")
    # The replay stays on a step for under a second, which polling can miss.
    page.get_by_role("listbox").evaluate("""list => {
        window.played = '';
        const note = () => played += list.querySelector('[aria-selected=true]')?.textContent;
        new MutationObserver(note).observe(list, {subtree: true, attributes: true});
    }""")
    button(page, "Replay").click()
    eventually(lambda: "sleep 300" in page.evaluate("played"))
