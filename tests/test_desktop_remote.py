"""The ways into a sandbox's browser from outside: CDP for drivers, and noVNC for people."""

import json
import shutil
import subprocess
from urllib.parse import urlsplit

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright
from websockets.exceptions import ConnectionClosed, InvalidStatus

from desk import GREEN, SITE, actions
from harness import PATIENCE, REPOSITORY, Endpoint, eventually

PUPPETEER = """
const browser = await (await import("puppeteer-core")).connect(JSON.parse(process.argv[1]));
const page = await browser.newPage();
await page.goto(process.argv[2]);
await page.type("#text", "from Puppeteer");
const picture = await page.screenshot();
console.log(await page.$eval("#text", (field) => field.value), picture.length > 1000);
await page.close();
await browser.disconnect();
"""


@pytest.fixture(scope="module")
def chromium():
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium


@pytest.fixture(scope="module")
def own_browser(chromium):
    """The person's, outside the sandbox."""
    flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
    browser = chromium.launch(executable_path=shutil.which("chromium"), args=flags)
    yield browser
    browser.close()


def test_playwright_drives_the_same_browser(desk, chromium):
    sandbox = desk.sandbox
    ways = [
        (lambda: sandbox.sdk.browser.get_info().data.cdp_url, None),
        (lambda: f"{sandbox.url}/cdp", sandbox.headers),
        (lambda: f"{sandbox.url}?api_key={sandbox.key}", None),
    ]
    for number, (address, headers) in enumerate(ways):
        browser = chromium.connect_over_cdp(address(), headers=headers, timeout=PATIENCE * 1000)
        [page] = browser.contexts[0].pages
        page.fill("#text", f"from Playwright {number}")
        assert desk.evaluate("text.value") == f"from Playwright {number}"
        if number == 0:
            large = "é" * 3_000_000
            assert page.evaluate("text => text + '.'", large) == large + "."
        browser.close()
    assert any("/devtools/browser/" in call["path"] for call in actions(sandbox, "desktop.cdp"))


def test_puppeteer(desk):
    sandbox = desk.sandbox
    address = sandbox.url.replace("http", "ws", 1) + "/cdp"
    options = json.dumps({"browserWSEndpoint": address, "headers": sandbox.headers})
    argv = ["node", "--input-type=module", "-e", PUPPETEER, options, f"{SITE}/desk.html"]
    folder = REPOSITORY / "target/puppeteer"
    output = subprocess.check_output(argv, cwd=folder, text=True, timeout=2 * PATIENCE)
    assert output == "from Puppeteer true\n"


def test_json_routes_and_a_pages_socket(desk):
    http, base = desk.sandbox.http, urlsplit(desk.sandbox.url)
    tab = http.put(f"/cdp/json/new?{SITE}/desk.html?a=b&api_key={desk.sandbox.key}").json()
    assert tab["url"] == f"{SITE}/desk.html?a=b"
    assert tab["id"] in [entry["id"] for entry in http.get("/json").json()]
    address = urlsplit(tab["webSocketDebuggerUrl"])
    assert address[:3] == ("ws", base.netloc, f"{base.path}/cdp/devtools/page/{tab['id']}")

    path = f"/cdp/devtools/page/{tab['id']}?{address.query}"
    with desk.sandbox.websocket(path, additional_headers={}) as socket:
        socket.send('{"id": 1, "method": "Browser.getVersion"}')
        product = json.loads(socket.recv(PATIENCE))["result"]["product"]
    assert product == http.get("/json/version").json()["Browser"]
    assert http.get(f"/cdp/json/close/{tab['id']}").status_code == 200
    eventually(lambda: tab["id"] not in http.get("/cdp/json/list").text)
    assert http.get("/cdp/json/close/absent").status_code == 404
    with pytest.raises(InvalidStatus, match="404"), desk.sandbox.websocket(path):
        pass


def test_addresses_follow_a_proxy(install):
    hosts = 'allowed_hosts = ["example.com", "inner"]'
    settings = f'[server]\ntrusted_proxies = ["127.0.0.1"]\n{hosts}'
    sandbox = install(settings=settings).serve().create()
    headers = {
        "X-Forwarded-Host": "example.com, inner",
        "X-Forwarded-Proto": "https",
        "X-Forwarded-Prefix": "/jar/",
    }
    base = f"example.com/jar/s/{sandbox.id}"
    info = sandbox.http.get("/v1/browser/info", headers=headers).json()["data"]
    version = sandbox.http.get("/cdp/json/version", headers=headers).json()
    for address in [info["cdp_url"], version["webSocketDebuggerUrl"]]:
        assert address.startswith(f"wss://{base}/cdp/devtools/browser/")
    assert info["vnc_url"].startswith(f"https://{base}/vnc/index.html?autoconnect=true&ticket=")


def test_both_need_a_key_for_that_sandbox(shared_desk, sandbox):
    other = {"ticket": sandbox.http.post("/tickets").json()["ticket"]}
    for path in [
        "/json/version",
        "/cdp/json/list",
        "/cdp",
        "/websockify",
        "/v1/browser/screenshot",
    ]:
        url = shared_desk.sandbox.url + path
        assert httpx.get(url, trust_env=False).status_code == 401
        assert httpx.get(url, params=other, trust_env=False).status_code == 403


def test_the_viewers_files_are_the_hosts(sandbox):
    page = sandbox.http.get("/vnc/index.html")
    assert "script-src 'self';" in page.headers["Content-Security-Policy"]
    assert "class RFB" in sandbox.http.get("/vnc/novnc/core/rfb.js").text
    for path in ["package.json", "%2e%2e/novnc/core/rfb.js", "%2fetc/a.js"]:
        assert sandbox.http.get(f"/vnc/novnc/{path}").status_code == 404
    assert sandbox.sh("pgrep -c belljar-comp; true") == "0\n"


def test_a_person_watches_and_takes_over(desk, own_browser):
    page = own_browser.new_page(viewport={"width": 1400, "height": 1100})
    page.set_default_timeout(PATIENCE * 1000)
    page.goto(f"{desk.sandbox.url}/vnc/index.html?autoconnect=true&view_only=true&resize=off")
    page.get_by_label("API key").fill("wrong")
    page.get_by_role("button", name="Connect").click()
    expect(page.get_by_role("alert")).to_contain_text("does not open")
    page.get_by_label("API key").fill(desk.sandbox.key)
    page.get_by_role("button", name="Connect").click()
    expect(page.get_by_role("status")).to_have_text("Watching")
    canvas = page.locator("canvas").first
    colour = "canvas => [...canvas.getContext('2d').getImageData(900, 900, 1, 1).data].slice(0, 3)"
    eventually(lambda: tuple(canvas.evaluate(colour)) == pytest.approx(GREEN, abs=4))
    canvas.click(position={"x": 100, "y": 300})
    page.keyboard.type("unheard")

    page.get_by_label("Watch only").uncheck()
    canvas.click(position={"x": 150, "y": 350})
    page.keyboard.type("by hand")
    desk.until("text.value", "by hand")
    desk.act("HOTKEY", keys=["ctrl", "a"])
    desk.act("HOTKEY", keys=["ctrl", "c"])
    expect(page.locator("#copied")).to_have_value("by hand")

    page.goto(desk.sandbox.sdk.browser.get_info().data.vnc_url)
    expect(page.get_by_role("status")).to_contain_text("Sharing")
    assert "ticket" not in page.url
    assert len(actions(desk.sandbox, "desktop.vnc")) == 2
    page.close()


def test_a_revoked_key_loses_the_screen(desk):
    sandbox, keys = desk.sandbox, f"{desk.sandbox.api_path}/keys"
    made = sandbox.server.http.post(keys).json()
    with Endpoint(sandbox.url, made["key"]).websocket("/websockify") as socket:
        version = socket.recv(PATIENCE)
        sandbox.server.http.delete(f"{keys}/{made['id']}").raise_for_status()
        socket.send(version)
        with pytest.raises(ConnectionClosed):
            socket.recv(PATIENCE)
