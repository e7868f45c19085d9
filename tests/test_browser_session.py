"""Tabs, cookies, requests and downloads, and the browser's life in its sandbox."""

import json

import pytest
from agent_sandbox.core.api_error import ApiError

from harness import eventually
from inside import put
from web import OTHER_SITE, SITE, Web

# Chromium's main process is the one without a type.
MAIN = "pgrep -f '^[^ ]*chrom[^ ]* --remote-debugging-pipe'"


def headers_seen(web, url=f"{SITE}/echo"):
    web.page.navigate(url=url)
    return json.loads(web.page.get_text().data)


def events(sandbox, **query):
    query |= {"sandbox": sandbox.id, "limit": 1000}
    return sandbox.server.http.get("/api/events", params=query).json()["items"]


def test_tabs(web):
    tabs = web.sdk.browser_tabs
    web.show("<title>First</title><button>B</button>")
    made = tabs.create(url=web.url("<title>Second</title>")).data
    assert (made["index"], made["title"], made["is_active"]) == (1, "Second", True)
    assert tabs.create().data["url"] == "about:blank"
    assert tabs.activate(0).data["title"] == web.js("document.title") == "First"
    web.page.click(selector="button")
    assert [tab["is_active"] for tab in tabs.list().data] == [True, False, False]
    with pytest.raises(ApiError, match="no tab 7"):
        tabs.activate(7)
    tabs.close(2)
    assert "current tab is now 0" in tabs.close(0).hint
    assert web.js("document.title") == "Second"
    assert [tab["url"] for tab in tabs.close(0).data] == ["about:blank"]


def test_the_tab_that_a_person_picks_becomes_current(web):
    web.show("<title>First</title>")
    web.sdk.browser_tabs.create(url=web.url("<title>Second</title>"))
    keys = {"action_type": "HOTKEY", "keys": ["ctrl", "1"]}

    def has_switched():
        web.sandbox.http.post("/v1/browser/actions", json=keys).raise_for_status()
        return web.js("document.title") == "First"

    eventually(has_switched)


def test_cookies(web):
    cookies = web.sdk.browser_cookies
    secret = {"name": "id", "value": "1", "url": SITE, "httpOnly": True, "sameSite": "strict"}
    cookies.set_cookies(cookies=[secret, {"name": "b", "value": "2", "domain": "127.0.0.1"}])
    assert headers_seen(web)["cookie"] == "id=1" and web.js("document.cookie") == ""
    assert {cookie["name"] for cookie in cookies.get_cookies().data} == {"id", "b"}
    (found,) = cookies.get_cookies(urls=f"{SITE}, http://nowhere.test").data
    assert (found["name"], found["httpOnly"], found["sameSite"]) == ("id", True, "Strict")
    reply = web.sandbox.http.post(
        "/v1/browser/cookies", json={"cookies": [{"name": "a", "value": ""}]}
    )
    assert reply.status_code == 422 and "url or a domain" in reply.text
    cookies.clear_cookies()
    assert cookies.get_cookies().data == []


def test_saved_state_moves_a_login_into_a_separate_context(web):
    web.show("<script>document.cookie = 'id=1; path=/'; localStorage.token = 'é'</script>")
    web.page.navigate(url=f"{OTHER_SITE}/echo")
    web.sdk.browser_state.save(path="/workspace/state.json")
    state = json.loads(web.sandbox.sh("cat state.json"))
    assert state["origins"] == [{"origin": SITE, "localStorage": [{"name": "token", "value": "é"}]}]
    assert web.sandbox.sh("stat -c %a state.json") == "600\n"

    tab = {"url": f"{SITE}/echo", "context": "guest"}
    assert web.sandbox.http.post("/v1/browser/tabs", json=tab).json()["data"]["context"] == "guest"
    stored = "[document.cookie, localStorage.token]"
    assert web.js(stored) == ["", None]
    web.sandbox.sh(r"sed -i '1s/^/\xef\xbb\xbf/; s/$/\r/' state.json; echo '[]' > bad.json")
    web.sdk.browser_state.load(path="/workspace/state.json")
    web.page.reload()
    assert web.js(stored) == ["id=1", "é"]
    assert [tab["context"] for tab in web.sdk.browser_tabs.list().data] == ["default", "guest"]
    reply = web.sandbox.http.post("/v1/browser/state/load", json={"path": "/workspace/bad.json"})
    assert reply.status_code == 422 and "no saved state" in reply.text


def test_scoped_headers_stay_with_their_origin(web):
    network = web.sdk.browser_network
    network.set_headers(headers={"X-All": "1"})
    network.set_scoped_headers(origin=SITE, headers={"X-Token": "t"})
    web.sdk.browser_tabs.create()
    assert headers_seen(web).items() >= {"x-all": "1", "x-token": "t"}.items()
    elsewhere = headers_seen(web, f"{SITE}/redirect?to={OTHER_SITE}/echo")
    assert elsewhere["x-all"] == "1" and "x-token" not in elsewhere
    reply = web.sandbox.http.post("/v1/browser/network/headers", json={"headers": {"A": "1\r\nB"}})
    assert reply.status_code == 422


def test_routes_requests_and_the_archive(web):
    network = web.sdk.browser_network
    web.show("")
    network.add_route(url_pattern="**/api/*", response={"status": 201, "body": "mocked"})
    network.add_route(url_pattern="/api/bad", abort=True)
    fetch = """fetch("{}", {{ method: "POST", body: "sent", headers: {{ "X-A": "1" }} }})
        .then(async r => [r.status, await r.text()], e => e.name)""".format
    assert web.js(fetch(f"{OTHER_SITE}/api/good?a=b+c")) == [201, "mocked"]
    assert web.js(fetch("/api/bad")) == "TypeError"
    network.remove_route(url_pattern="/api/bad")
    network.remove_route(url_pattern="**/api/*")
    assert web.js(fetch("/api/bad")) == [200, ""]
    failed, passed = network.get_requests(filter="/api/", limit=2).data
    assert (failed["failure"], passed["status"]) == ("net::ERR_FAILED", 200)

    network.export_har(save_path="/workspace/log.har")
    entries = json.loads(web.sandbox.sh("cat log.har"))["log"]["entries"]
    (mocked,) = [it for it in entries if it["response"]["status"] == 201]
    assert mocked["request"]["queryString"] == [{"name": "a", "value": "b c"}]
    assert mocked["request"]["postData"]["text"] == "sent"
    assert mocked["response"]["content"]["text"] == "mocked"


def test_a_download_is_there_at_once_overwrites_nothing_and_can_be_undone(web):
    web.show("""<a href="/download/a.csv?text=1,2">Link</a>
        <a href="data:text/plain,made" download=b.txt>Made</a>
        <a href="/download/c.txt?text=tab" target=_blank>Tab</a>""")
    assert "/workspace/Downloads/a.csv" in web.page.click(selector="text=Link").hint
    web.page.navigate(url=f"{SITE}/download/a.csv?text=3,4")
    assert web.sandbox.sh("cd /home/gem/Downloads; cat a.csv 'a (1).csv'") == "1,23,4"
    web.sandbox.server.http.post(f"{web.sandbox.api_path}/undo").raise_for_status()
    assert web.sandbox.sh("ls -A Downloads") == "a.csv\n"

    web.page.click(selector="text=Made")
    moved = web.page.wait(type="download", save_path="/tmp/out/b.txt").data
    assert moved["suggested_filename"] == "b.txt" and web.sandbox.sh("cat /tmp/out/b.txt") == "made"
    assert "no download began" in web.why("wait", type="download")
    web.page.click(selector="text=Tab")
    assert web.page.wait(type="download").data["path"] == "/workspace/Downloads/c.txt"


def test_a_restart_sets_lists_and_the_locale(web):
    lists = {"url_blocklist": ["127.0.0.1"], "url_allowlist": ["127.0.0.1/echo"]}
    web.sdk.browser.restart(request={"locale": "de-DE", **lists})
    assert headers_seen(web, f"{OTHER_SITE}/echo")["accept-language"].startswith("de-DE")
    assert web.js("[navigator.language, (1.5).toLocaleString()]") == ["de-DE", "1,5"]
    assert "url_blocklist" in web.why("navigate", url=f"{OTHER_SITE}/x")
    indirect = f"{SITE}/redirect?to={OTHER_SITE}/x"
    assert "ERR_BLOCKED_BY_CLIENT" in web.why("navigate", url=indirect, timeout=30)
    before = web.sandbox.sh(MAIN)
    web.sdk.browser.restart()
    assert web.sandbox.sh(MAIN) != before


def test_the_next_call_after_a_crash_recovers_and_says_so(web):
    url = web.show("<title>Work</title>")
    web.sandbox.sh("pkill -KILL -f '^[^ ]*chrom[^ ]* --type=renderer'")
    hint = eventually(lambda: web.sdk.browser_tabs.list().hint)
    assert f"{url} had crashed" in hint
    assert web.page.navigate(url=url).data["title"] == "Work"

    main = int(web.sandbox.sh(MAIN))
    web.sandbox.sh(f"kill -KILL {main}")
    # A dying process loses its command line before its pipes close.
    eventually(lambda: web.sandbox.sh(f"test -e /proc/{main} || echo reaped"))
    recovered = web.page.navigate(url=url)
    assert recovered.data["title"] == "Work" and "browser had crashed" in recovered.hint


def test_what_is_typed_is_not_logged(web):
    web.show("<input type=password>")
    web.page.fill(selector="input", text="first-hunter")
    web.page.type_text(text="second-hunter")
    web.page.fill_form(items=[{"selector": "input", "value": "third-hunter"}])
    web.page.press_key(key="§")
    web.sdk.browser_cookies.set_cookies(cookies=[{"name": "a", "value": "hunter", "url": SITE}])
    web.sdk.browser_network.set_headers(headers={"X-A": "hunter"})
    log = json.dumps(events(web.sandbox, order="desc"), ensure_ascii=False)
    assert "browser.fill_form" in log and "hunter" not in log and "§" not in log


def test_it_is_confined_and_makes_no_connection_of_its_own(each_user):
    put(each_user, "projects/shop/.env", "s3cret")
    put(each_user, "projects/shop/a.html", "<title>Local</title><input type=file>")
    each_user.own(each_user.projects)
    spec = {"workspace": "shop", "policy": {"hide": [".env"]}, "limits": {"scratch": "64M"}}
    with each_user.serve().create(**spec) as sandbox:
        web = Web(sandbox)
        web.show("<form><input name=email><input type=password><textarea>Teh</textarea></form>")
        web.page.fill(selector="[type=password]", text="x")
        web.js("location = '/redirect?to=mailto:a@shop.test'")
        next(web.page.screenshot(full_page=True))
        web.sdk.browser_tabs.create(url="chrome://newtab")
        web.page.navigate(url="chrome://sandbox")
        web.page.wait(type="selector", selector="text=You are adequately sandboxed")

        assert web.page.navigate(url="file:///workspace/a.html").data["title"] == "Local"
        for name, fields in [
            ("upload_file", {"selector": "input", "files": ["/workspace/.env"]}),
            ("navigate", {"url": "file:///workspace/.env"}),
        ]:
            assert web.send(name, **fields).json()["success"] is False
        assert web.page.navigate(url="/workspace/a.html").data["title"] == "Local"
        # The policy takes neither for that file, so the browser must not.
        for url in ["//workspace/a.html", "\xa0file:///workspace/a.html"]:
            web.why("navigate", url=url, timeout=30)
        web.page.navigate(url="file:///workspace/a.html")
        web.js("location = '.env'")
        assert "s3cret" not in web.page.get_html().data

        assert "NAME_NOT_RESOLVED" in web.why("navigate", url="http://shop.test", timeout=30)
        sandbox.http.post("/v1/browser/close").raise_for_status()
        reached = events(sandbox, kind="lookup,connection")
        assert {event.get("name") or event.get("host") for event in reached} == {"shop.test"}


def test_variables_and_an_idle_stop(server):
    env = {
        "HOMEPAGE": f"{SITE}/echo",
        "BROWSER_LANG": "fr-FR",
        "BROWSER_USER_AGENT": "Agent Smith",
        "BROWSER_EXTRA_ARGS": "--force-device-scale-factor=2",
        "BROWSER_IDLE_TIMEOUT": "2s",
    }
    with server.create(env=env) as sandbox:
        web = Web(sandbox)
        assert sandbox.sh(f"{MAIN} || true") == ""
        seen = json.loads(web.page.get_text().data)
        assert seen["user-agent"] == "Agent Smith" and seen["accept-language"].startswith("fr-FR")
        assert web.js("document.cookie = 'session=1'; devicePixelRatio") == 2
        eventually(lambda: sandbox.sh("pgrep -r R,S,D chrom || true") == "")
        resumed = web.page.get_text()
        assert "idle" in resumed.hint and json.loads(resumed.data)["cookie"] == "session=1"


def test_it_is_headless_without_a_display(server):
    with server.create(env={"PATH": "/nowhere"}, shell="/bin/bash") as sandbox:
        page = sandbox.sdk.browser_page
        page.navigate(url="data:text/html,<button onclick=this.remove()>B</button>")
        page.click(selector="button")
        agent, left = page.evaluate(
            expression="[navigator.userAgent, document.body.innerHTML]"
        ).data
        assert "Headless" in agent and left == ""
