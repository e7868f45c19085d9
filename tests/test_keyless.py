"""`server.keyless`, for clients that cannot send a key."""

import json
from urllib.parse import urlsplit

import httpx
import pytest
from agent_sandbox import Sandbox
from playwright.sync_api import expect

from harness import PATIENCE, Belljar, eventually
from previewing import chromium, profile, start, start_app

POLICY = "rules: [{name: careful, match: {command: mkdir}, action: ask, risk: low}]"
BROWSER = {"User-Agent": "Mozilla/5.0", "Accept-Language": "en"}


@pytest.fixture(scope="module")
def server():
    with Belljar() as belljar:
        (belljar.folder / "policy.yaml").write_text(POLICY)
        proxies = '[server]\ntrusted_proxies = ["127.0.0.1"]'
        belljar.configure(f'[sandbox]\npolicy = "{belljar.folder}/policy.yaml"\n{proxies}')
        belljar.env |= {"BELLJAR_KEYLESS": "true", "BELLJAR_ALLOWED_HOSTS": "sandbox, box.test"}
        yield belljar.serve()


@pytest.fixture
def stranger(server):
    with httpx.Client(base_url=server.url, timeout=PATIENCE, trust_env=False) as http:
        yield http


def test_a_client_without_a_key_uses_the_default_sandbox(server, stranger):
    client = Sandbox(base_url=server.url, httpx_client=stranger)
    assert client.sandbox.get_context().home_dir == "/workspace"
    assert client.bash.exec(command="echo hi").data.stdout == "hi\n"
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    assert stranger.post("/mcp", json=call).json()["result"]["tools"]
    with server.websocket(additional_headers={}) as terminal:
        assert json.loads(terminal.recv(PATIENCE))["type"] == "session_id"
    start_app(server)
    assert stranger.get("/proxy/3000/").status_code == 200
    by_name = stranger.get("/", headers={"Host": "3000-sandbox"})
    assert by_name.status_code == 200 and "/console/" not in by_name.text


def test_it_reaches_nothing_else(server, stranger):
    with server.create() as other:
        for path in ["/api/sandboxes", "/api/events", "/metrics", f"/s/{other.id}/v1/sandbox"]:
            assert stranger.get(path).status_code == 401, path
        assert stranger.post(f"/s/{other.id}/tickets").status_code == 401
        ticket = {"ticket": stranger.post("/tickets").json()["ticket"]}
        assert stranger.get(f"/s/{other.id}/v1/sandbox", params=ticket).status_code == 403
        assert stranger.get("/api/events", params=ticket).status_code == 403
        assert stranger.get("/v1/sandbox", params=ticket).status_code == 200


def test_a_sandbox_that_reaches_the_port_cannot_approve(server, stranger):
    port = urlsplit(server.url).port
    stranger.post("/v1/bash/exec", json={"command": "mkdir wanted", "async_mode": True})
    [request] = eventually(lambda: server.http.get("/api/approvals").json()["items"])
    path = f"/api/approvals/{request['id']}"
    with server.create(policy="off", host_ports=[port], network="public") as inside:
        status = f"curl -so /dev/null -w %{{http_code}} localhost:{port}"
        assert inside.sh(f"{status}/v1/sandbox") == "200"
        assert inside.sh(f"{status}{path}/approve -X POST") == "401"
    ticket = {"ticket": stranger.post("/tickets").json()["ticket"]}
    assert stranger.post(f"{path}/approve", params=ticket).status_code == 403
    assert server.http.post(f"{path}/deny").json()["state"] == "denied"


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "box.test:8080"}, 200),
        ({"Host": "rebound.test:8080"}, 403),
        ({"Origin": "https://other.test"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 401),
        ({"Sec-Fetch-Site": "same-site"}, 401),
        ({"Sec-Fetch-Site": "none", **BROWSER}, 200),
        (BROWSER, 401),
        ({"User-Agent": "Mozilla/5.0 HeadlessChrome"}, 401),
        ({"User-Agent": "AppleCoreMedia/1.0", "Accept-Language": "en"}, 401),
        ({"User-Agent": "node", "Accept-Language": "*"}, 200),
        ({"Host": "3000-box.test:8080"}, 403),
        ({"Host": "sandbox:8080", "X-Forwarded-Host": "box.test"}, 200),
        ({"Host": "sandbox:8080", "X-Forwarded-Host": "rebound.test"}, 403),
        # A rebound page at the proxy's address, and one behind a proxy that adds to the header.
        ({"Host": "rebound.test:8080", "X-Forwarded-Host": "localhost"}, 403),
        ({"Host": "3000-box.test:8080", "X-Forwarded-Host": "localhost"}, 403),
        ({"X-Forwarded-Host": "localhost, rebound.test"}, 403),
        ([("X-Forwarded-Host", "localhost"), ("X-Forwarded-Host", "rebound.test")], 403),
    ],
)
def test_other_sites_are_kept_out(stranger, headers, status):
    assert stranger.get("/v1/sandbox", headers=headers).status_code == status


def test_in_a_browser_a_sandboxs_page_cannot_use_it_and_the_console_marks_it(server):
    server.sh("echo '<p>mine</p>' >index.html")
    start(server, "python3 -m http.server 3001", 3001)
    with chromium() as browser, profile(browser) as context:
        page = context.new_page()
        page.goto(f"{server.url}/proxy/3001/")
        expect(page.get_by_text("mine")).to_be_visible(timeout=PATIENCE * 1000)
        before = len(server.sdk.shell.list_sessions().data.sessions)
        page.evaluate("url => fetch(url, {mode: 'no-cors'}).then(() => 0, () => 0)", url(server))
        assert len(server.sdk.shell.list_sessions().data.sessions) == before
        page.goto(url(server))
        assert len(server.sdk.shell.list_sessions().data.sessions) == before + 1

        page.goto(server.log.split("the console is at ")[1].split()[0])
        expect(page.get_by_text("Keyless: ")).to_be_visible(timeout=PATIENCE * 1000)


def url(server):
    """Getting it starts a shell."""
    return f"{server.url}/v1/shell/terminal-url"


def test_it_is_marked_at_the_start_by_doctor_and_in_the_log(server, stranger):
    assert "KEYLESS" in server.log
    assert "KEYLESS" in server.belljar.run("doctor").stdout
    stranger.post("/v1/bash/exec", json={"command": "echo marked"})
    wanted = {"kind": "action", "text": "echo marked"}
    events = server.http.get("/api/events", params=wanted).json()["items"]
    assert [it["actor"] for it in events if it["command"] == "echo marked"] == ["keyless"]


def test_the_variable_overrules_the_setting(install):
    belljar = install(settings="[server]\nkeyless = true")
    server = belljar.serve(env={"BELLJAR_KEYLESS": "false"})
    assert server.http.get("/v1/sandbox", headers={"Authorization": ""}).status_code == 401
    assert "BELLJAR_KEYLESS" in belljar.run("ls", env={"BELLJAR_KEYLESS": "maybe"}).stderr
