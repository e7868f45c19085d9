"""Previews, as programs use them. test_previews_browser.py has what needs a real browser."""

import os
import socket
from urllib.parse import parse_qs, urlsplit

import httpx
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from harness import Endpoint, eventually
from previewing import host_name, sign_in_link, start_app

NAVIGATION = {"Sec-Fetch-Mode": "navigate", "Sec-Fetch-Site": "none"}


@pytest.fixture(scope="module")
def app(server):
    with server.create() as sandbox:
        start_app(sandbox)
        yield sandbox


def stranger(server, url, method="GET", headers=None, **options):
    """A request without a key. The URL's host name is only sent, and never looked up."""
    parts = urlsplit(url)
    target = server.url + parts.path + (f"?{parts.query}" if parts.query else "")
    headers = {"Host": parts.netloc, **(headers or {})}
    return httpx.request(method, target, headers=headers, trust_env=False, verify=False, **options)


def cookie_of(reply):
    return reply.headers["set-cookie"].split(";")[0]


def enter(sandbox, path="/proxy/3000/", **options):
    """Does what a browser does with a link, and returns the preview's cookie."""
    location = sandbox.http.get(path, headers=NAVIGATION | options).headers["location"]
    return cookie_of(stranger(sandbox.server, location, headers=NAVIGATION))


def test_each_way_in_gives_the_path_that_it_should(app):
    def path(url, **headers):
        return app.http.get(url, headers=headers).json()["path"]

    assert path("/proxy/3000") == "/"
    assert path("/proxy/3000/a%20b/%2F?c=%26&d") == "/a%20b/%2F?c=%26&d"
    assert path("/absproxy/3000/a?b") == "/absproxy/3000/a?b"
    assert path("/v1/sandbox?a", **{"x-aio-proxy-port": "3000"}) == "/v1/sandbox?a"
    named = f"{app.server.url}/api/sandboxes"
    assert path(named, Host=host_name(app, 3000)) == "/api/sandboxes"
    assert path("/a", Host="3000-localhost") == "/a"


def test_the_bare_routes_lead_to_the_default_sandbox(belljar):
    server = belljar.serve()
    start_app(server)
    assert server.http.get("/proxy/3000/a").json()["path"] == "/a"
    assert server.http.get("/a", headers={"x-aio-proxy-port": "3000"}).json()["path"] == "/a"
    assert server.create().http.get("/proxy/3000/").status_code == 502


def test_a_server_on_ipv6_loopback_is_reached(sandbox):
    start_app(sandbox, 3001, "::1")
    assert sandbox.http.get("/proxy/3001/a").json()["path"] == "/a"


def test_bodies_pass_whole_and_answers_stream(app):
    content = os.urandom(20 << 20)
    assert app.http.put("/proxy/3000/mirror", content=content).content == content
    with app.http.stream("GET", "/proxy/3000/stream") as reply:
        lines = reply.iter_lines()
        assert next(lines) == "first"
        app.http.get("/proxy/3000/release")
        assert list(lines) == ["last"]
    with pytest.raises(httpx.TransportError):
        app.http.get("/proxy/3000/cut")


def test_websockets_pass(app):
    with app.websocket("/proxy/3000/socket") as connection:
        connection.send("hello")
        assert connection.recv() == "hello"
    with pytest.raises(InvalidStatus, match="401"):
        app.websocket("/proxy/3000/socket", additional_headers={})


def test_connections_are_reused_and_recorded(sandbox):
    start_app(sandbox)
    peers = {sandbox.http.get("/proxy/3000/").json()["peer"] for _ in range(40)}
    assert len(peers) < 20
    query = {"sandbox": sandbox.id, "kind": "action"}
    assert "network.connect" in sandbox.server.http.get("/api/events", params=query).text


def test_no_connection_outlives_its_sandbox(sandbox):
    start_app(sandbox)
    sandbox.stop()
    assert sandbox.http.get("/proxy/3000/").status_code == 502
    start_app(sandbox)


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/proxy/3999/", 502, "nothing listens on port 3999"),
        ("/proxy/0/", 422, "port: expected 1 to 65535"),
        ("/proxy/65536/", 422, "port: expected 1 to 65535"),
        ("/absproxy/+80/", 422, "port: expected 1 to 65535"),
    ],
)
def test_errors_name_their_cause(app, path, status, words):
    reply = app.http.get(path)
    assert (reply.status_code, words in reply.json()["message"]) == (status, True)


def test_every_way_in_needs_credentials_for_that_sandbox(app, sandbox):
    key = app.server.http.post(f"{sandbox.api_path}/keys").json()["key"]
    for headers, status in [({}, 401), ({"Authorization": f"Bearer {key}"}, 403)]:
        for url, more in [
            (f"{app.url}/proxy/3000/", {}),
            (f"{app.url}/code-server/", {}),
            (f"{app.url}/jupyter", {}),
            (f"{app.url}/", {"x-aio-proxy-port": "3000"}),
            (f"http://{host_name(app, 3000)}/", {}),
            (f"http://{host_name(app, 'editor')}/", {}),
        ]:
            assert stranger(app.server, url, headers=headers | more).status_code == status, url
    foreign = Endpoint(app.url, key).http.get("/proxy/3000/", headers=NAVIGATION)
    assert foreign.status_code == 403


def test_credentials_are_stripped(app):
    ticket = app.http.post("/tickets").json()["ticket"]
    query = f"?a=1&api%5Fkey={app.key}&ticket={ticket}&b=2"
    headers = {
        "X-API-Key": app.key,
        "X-AIO-API-Key": app.key,
        "Cookie": enter(app),
        "Referer": f"{app.url}/?api_key={app.key}",
    }
    for url, more in [
        ("/proxy/3000/", {}),
        ("/", {"x-aio-proxy-port": "3000"}),
        (f"{app.server.url}/", {"Host": host_name(app, 3000)}),
    ]:
        got = app.http.get(url + query, headers=headers | more, auth=("user", app.key)).json()
        assert got["path"] == "/?a=1&b=2"
        assert not {"authorization", "x-aio-proxy-port", *map(str.lower, headers)} & {
            *got["headers"]
        }


def test_an_application_keeps_its_own_credentials_on_its_own_name(app):
    cookie = enter(app)
    own = {"Authorization": "Bearer mine", "Cookie": f"a=1; {cookie}; b=2"}
    own["Sec-Fetch-Site"] = "same-origin"
    origin = f"http://{host_name(app, 3000)}"
    got = stranger(app.server, f"{origin}/?ticket=mine", headers=own).json()
    assert got["path"] == "/?ticket=mine"
    assert got["headers"]["authorization"] == "Bearer mine"
    assert got["headers"]["cookie"] == "a=1; b=2"

    def set_cookie(value):
        reply = stranger(app.server, f"{origin}/headers", headers=own, params={"Set-Cookie": value})
        return reply.headers.get("set-cookie")

    assert set_cookie("a=1; Domain=localhost; Path=/") == "a=1; Path=/"
    assert set_cookie(cookie) is None


def test_replies_on_the_servers_origin_can_do_nothing_to_it(app):
    harmful = {
        "Set-Cookie": "a=1",
        "Clear-Site-Data": '"*"',
        "Access-Control-Allow-Origin": "*",
        "WWW-Authenticate": "Basic",
        "X-Accel-Redirect": "/internal",
    }
    asked = harmful | {"Content-Security-Policy": "sandbox allow-scripts", "X-Mine": "kept"}
    headers = app.http.get("/proxy/3000/headers", params=asked).headers
    assert (headers["content-security-policy"], headers["x-mine"]) == ("sandbox", "kept")
    assert not any(name in headers for name in harmful)


def test_redirects_stay_in_the_preview(app):
    def location(given):
        return app.http.get("/proxy/3000/headers", params={"Location": given}).headers["location"]

    assert location("/a") == location("http://localhost:3000/a") == f"/s/{app.id}/proxy/3000/a"
    for elsewhere in ["a", "//example.com/", "http://localhost:30001/"]:
        assert location(elsewhere) == elsewhere


def test_a_previews_ticket_and_cookie_open_nothing_else(app):
    reply = app.http.get(f"/proxy/3000/a?b&api_key={app.key}", headers=NAVIGATION)
    location = urlsplit(reply.headers["location"])
    assert (location.netloc, location.path) == (host_name(app, 3000), "/a")
    assert app.key not in location.query
    (ticket,) = parse_qs(location.query)["ticket"]
    own = {"Cookie": enter(app), "Sec-Fetch-Site": "same-origin"}
    assert stranger(app.server, f"http://{location.netloc}/", headers=own).status_code == 200
    for url in [f"{app.url}/v1/sandbox", f"http://{host_name(app, 3001)}/"]:
        assert stranger(app.server, f"{url}?ticket={ticket}", headers=own).status_code == 401
    other = f"http://{host_name(app, 'editor')}/?ticket={ticket}"
    assert "set-cookie" not in stranger(app.server, other, headers=NAVIGATION).headers


def test_a_cookie_ends_with_its_key(app):
    made = app.server.http.post(f"{app.api_path}/keys").json()
    cookie = enter(app, Authorization=f"Bearer {made['key']}")
    url, own = f"http://{host_name(app, 3000)}/", {"Cookie": cookie, "Sec-Fetch-Site": "none"}
    assert stranger(app.server, url, headers=own).status_code == 200
    app.server.http.delete(f"{app.api_path}/keys/{made['id']}").raise_for_status()
    assert stranger(app.server, url, headers=own).status_code == 401


def test_a_socket_ends_with_its_key(app):
    made = app.server.http.post(f"{app.api_path}/keys").json()
    with Endpoint(app.url, made["key"]).websocket("/proxy/3000/socket") as connection:
        app.server.http.delete(f"{app.api_path}/keys/{made['id']}").raise_for_status()
        connection.send("hello")
        with pytest.raises(ConnectionClosed):
            connection.recv()


def test_the_link_signs_in_once_and_the_form_only_from_its_own_page(belljar):
    server = belljar.serve()
    link = sign_in_link(server)
    session = cookie_of(stranger(server, link))
    assert stranger(server, link).status_code == 401
    for url in [f"{server.url}/api/sandboxes", f"{server.url}/v1/sandbox"]:
        headers = {"Cookie": session, "Sec-Fetch-Site": "same-origin"}
        assert stranger(server, url, headers=headers).status_code == 401

    def post(origin, key):
        return stranger(server, link, "POST", {"Origin": origin}, data={"key": key}).status_code

    own = link.split("/?")[0]
    assert [post(own, server.key), post(own, "wrong"), post(server.url, server.key)] == [
        303,
        401,
        403,
    ]


def test_another_domain_can_be_set(install):
    settings = '[server]\npreview_url = "https://previews.example.test"'
    sandbox = install(settings=settings).serve().create()
    start_app(sandbox)
    location = sandbox.http.get("/proxy/3000/a", headers=NAVIGATION).headers["location"]
    origin = f"https://3000-{sandbox.id}.previews.example.test"
    assert location.startswith(f"{origin}/a?ticket=")
    entered = stranger(sandbox.server, location, headers=NAVIGATION)
    assert "; Secure" in entered.headers["set-cookie"]
    for site, status in [("same-origin", 200), ("same-site", 401)]:
        headers = {"Cookie": cookie_of(entered), "Sec-Fetch-Site": site}
        assert stranger(sandbox.server, f"{origin}/", headers=headers).status_code == status


def test_a_remote_browser_is_not_sent_to_its_own_machine(app):
    reply = app.http.get("/proxy/3000/", headers=NAVIGATION | {"Host": "192.0.2.1:8080"})
    assert "location" not in reply.headers
    assert "server.preview_url" in reply.text


@pytest.mark.parametrize("url", ["example.test", "http://example.test", "https://*.example.test"])
def test_a_bad_domain_stops_the_start(install, url):
    done = install(settings=f'[server]\npreview_url = "{url}"').run("serve", "--listen", "0")
    assert (done.returncode, "server.preview_url" in done.stderr) == (1, True)


def test_connections_are_bounded_and_leave_room_for_commands(sandbox):
    start_app(sandbox)
    address = urlsplit(sandbox.url)
    request = (
        f"GET {address.path}/proxy/3000/stream?api_key={sandbox.key} HTTP/1.1\r\n"
        "Host: localhost\r\n\r\n"
    )
    held = []
    try:
        for _ in range(501):
            held.append(socket.create_connection((address.hostname, address.port)))
            held[-1].sendall(request.encode())
            if (status := held[-1].recv(12)) != b"HTTP/1.1 200":
                break
        assert (status, len(held) > 490) == (b"HTTP/1.1 503", True)
        assert sandbox.sh("echo hi") == "hi\n"
    finally:
        for connection in held:
            connection.close()
    eventually(lambda: sandbox.http.get("/proxy/3000/").status_code == 200)


def test_a_key_without_previews_gets_no_pooled_connection(app):
    key = app.server.http.post(f"{app.api_path}/keys", json={"disable": ["previews"]}).json()["key"]
    assert app.http.get("/proxy/3000/").status_code == 200
    assert Endpoint(app.url, key).http.get("/proxy/3000/").status_code == 403
