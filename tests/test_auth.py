"""Who may call: the key, scoped keys, tokens, tickets, and the Host and Origin checks."""

import base64
import hmac
import json
import re
import stat
import time

import httpx
import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from websockets.exceptions import InvalidStatus

from harness import Endpoint, eventually


def call(url, method="GET", key=None, **options):
    """A request with no credentials but those given."""
    if key:
        options["headers"] = {"Authorization": f"Bearer {key}"}
    return httpx.request(method, url, trust_env=False, verify=False, **options)


def status(url, method="GET", **options):
    return call(url, method, **options).status_code


def routes(server):
    """Every documented route that needs a key: its method, path, and whether it is per sandbox."""
    found = [
        (method, re.sub(r"\{\w+\}", "x", path), "servers" in operation)
        for path, methods in server.http.get("/openapi.json").json()["paths"].items()
        for method, operation in methods.items()
        if path not in ("/healthz", "/api/session", "/hooks/{name}", "/vnc/index.html")
    ]
    assert len(found) > 50
    return found


def new_key(sandbox):
    reply = sandbox.server.http.post(f"{sandbox.api_path}/keys")
    assert reply.status_code == 201
    return reply.json()


def test_every_route_needs_the_key(install):
    server = install(settings="[server]\nfailed_sign_ins_per_minute = 0").serve()
    sandbox = server.create()
    for method, path, per_sandbox in routes(server):
        for base in [server.url, sandbox.url] if per_sandbox else [server.url]:
            for key in (None, "wrong", server.key[:-1], server.key + "0"):
                reply = call(base + path, method, key)
                assert (reply.status_code, reply.json()["code"]) == (401, "unauthorized"), path
    assert reply.headers["WWW-Authenticate"] == "Bearer"


def test_a_stranger_cannot_tell_which_sandboxes_exist(server, sandbox):
    known, unknown = (call(f"{server.url}/s/{id}/v1/sandbox") for id in (sandbox.id, "nothing"))
    assert (known.status_code, known.text) == (unknown.status_code, unknown.text)


@pytest.mark.parametrize(
    "carry",
    [
        lambda key: {"headers": {"Authorization": f"Bearer {key}"}},
        lambda key: {"headers": {"Authorization": f"bearer  {key}"}},
        lambda key: {"headers": {"X-AIO-API-Key": key}},
        lambda key: {"headers": {"X-API-Key": key}},
        lambda key: {"params": {"api_key": key}},
        lambda key: {"auth": ("anyone", key)},
        lambda key: {"auth": ("a-proxy", "its-own"), "headers": {"X-AIO-API-Key": key}},
    ],
)
@pytest.mark.parametrize("path", ["/v1/sandbox", "/api/sandboxes"])
def test_ways_to_send_the_key(server, carry, path):
    assert status(server.url + path, **carry(server.key)) == 200
    assert status(server.url + path, **carry("wrong")) == 401


def test_a_key_is_made_once_and_kept_private(each_user):
    server = each_user.serve(env={"BELLJAR_API_KEY": ""})
    [path] = each_user.home.rglob("api-key")
    key = path.read_text().strip()
    assert len(key) == 64 and key in server.log
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert status(f"{server.url}/auth", params={"api_key": ""}) == 401

    server.stop()
    path.write_text(f"\ufeff{key}\r\n")
    server.start()
    assert key not in server.log and str(path) in server.log
    assert status(f"{server.url}/auth", key=key) == 200

    server.stop()
    path.write_text("\n")
    refused = each_user.run("serve", "--listen", "0", env={"BELLJAR_API_KEY": None})
    assert refused.returncode == 1 and str(path) in refused.stderr


def test_aio_variable_sets_the_key(belljar):
    server = belljar.serve(env={"BELLJAR_API_KEY": None, "SANDBOX_API_KEY": "made-up"})
    assert status(f"{server.url}/auth", key="made-up") == 200
    assert "made-up" not in server.log
    assert "made-up" not in Endpoint(server.url, "made-up").sh("env")


def test_a_scoped_key_reaches_nothing_but_its_sandbox(server, sandbox):
    key = new_key(sandbox)["key"]
    assert Endpoint(sandbox.url, key).sh("echo mine") == "mine\n"
    with server.create() as other:
        for method, path, per_sandbox in routes(server):
            urls = [other.url + path] if per_sandbox else []
            # These two narrow themselves to the key's sandbox.
            if path not in ("/tickets", "/api/events"):
                urls += [server.url + path, server.url + path.replace("/x", f"/{sandbox.id}")]
            for url in urls:
                assert status(url, method, key=key) == 403, (method, url)


def test_scoped_keys_are_stored_hashed_and_can_be_revoked(server, sandbox):
    first, second = new_key(sandbox), new_key(sandbox)
    listed = server.http.get(f"{sandbox.api_path}/keys")
    assert {key["id"] for key in listed.json()["items"]} == {first["id"], second["id"]}
    assert first["key"] not in listed.text
    stored = b"".join(path.read_bytes() for path in server.belljar.home.rglob("*.db*"))
    assert first["id"].encode() in stored and first["key"].encode() not in stored

    ticket = call(f"{sandbox.url}/tickets", "POST", first["key"]).json()["ticket"]
    check = f"{sandbox.url}/auth"
    assert status(check, params={"ticket": ticket}) == 200
    assert server.http.delete(f"/api/sandboxes/default/keys/{first['id']}").status_code == 404
    assert server.http.delete(f"{sandbox.api_path}/keys/{first['id']}").status_code == 204
    assert status(check, key=first["key"]) == 401
    assert status(check, params={"ticket": ticket}) == 401
    assert status(check, key=second["key"]) == 200
    server.http.delete(sandbox.api_path)
    assert status(check, key=second["key"]) == 401
    assert server.http.post(f"{sandbox.api_path}/keys").status_code == 404


def test_a_ticket_opens_sandboxes_but_leads_to_nothing_lasting(server, sandbox):
    made = server.http.post("/tickets").json()
    assert made["expires_in"] == 30
    params = {"ticket": made["ticket"]}
    assert status(f"{server.url}/v1/sandbox", params=params) == 200
    assert status(f"{sandbox.url}/v1/sandbox", params=params) == 200
    for method, path in [
        ("POST", "/tickets"),
        ("GET", "/v1/shell/terminal-url"),
        ("POST", f"{sandbox.api_path}/keys"),
    ]:
        assert status(server.url + path, method, params=params) == 403


def test_a_ticket_inherits_its_scope(server, sandbox):
    for url, key in [(server.url, new_key(sandbox)["key"]), (sandbox.url, server.key)]:
        params = {"ticket": call(f"{url}/tickets", "POST", key).json()["ticket"]}
        assert status(f"{sandbox.url}/v1/sandbox", params=params) == 200
        assert status(f"{server.url}/v1/sandbox", params=params) == 403


def test_a_ticket_expires(install):
    server = install(settings='[server]\nticket_lifetime = "0.2s"').serve()
    params = {"ticket": server.http.post("/tickets").json()["ticket"]}
    eventually(lambda: status(f"{server.url}/auth", params=params) == 401)


def test_a_proxy_can_check_the_original_uri(server):
    ticket = server.http.post("/tickets").json()["ticket"]
    for given, expected in [(ticket, 200), (ticket[:-4], 401)]:
        headers = {"X-Original-URI": f"/vnc/index.html?a=b&ticket={given}"}
        assert status(f"{server.url}/auth", headers=headers) == expected


def key_pair():
    private = rsa.generate_private_key(65537, 2048)
    pem = serialization.Encoding.PEM
    form = serialization.PublicFormat.SubjectPublicKeyInfo
    return private, private.public_key().public_bytes(pem, form)


@pytest.mark.parametrize("source", ["variable", "setting"])
def test_tokens(install, source):
    private, public = key_pair()
    if source == "variable":
        server = install().serve(env={"JWT_PUBLIC_KEY": base64.encodebytes(public).decode()})
    else:
        server = install(settings=f'[server]\njwt_public_key = """{public.decode()}"""').serve()
    now = int(time.time())
    valid = {"exp": now + 600}
    token = jwt.encode(valid, private, "RS256")
    assert status(f"{server.url}/v1/sandbox", key=token) == 200
    assert status(f"{server.url}/tickets", "POST", key=token) == 200
    assert status(f"{server.url}/v1/sandbox", key=server.key) == 200

    def part(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    signed = part(b'{"alg":"HS256"}') + b"." + part(json.dumps(valid).encode())
    public_key_as_secret = signed + b"." + part(hmac.digest(public, signed, "sha256"))
    for token in [
        jwt.encode({"exp": now - 5}, private, "RS256"),
        jwt.encode({}, private, "RS256"),
        jwt.encode(valid | {"nbf": now + 300}, private, "RS256"),
        jwt.encode(valid | {"aud": "another-service"}, private, "RS256"),
        jwt.encode(valid, key_pair()[0], "RS256"),
        jwt.encode(valid, None, "none"),
        public_key_as_secret.decode(),
    ]:
        reply = call(f"{server.url}/v1/sandbox", key=token)
        assert reply.status_code == 401 and "the token is not valid" in reply.text


def test_a_bad_public_key_stops_the_start(belljar):
    refused = belljar.run("serve", "--listen", "0", env={"JWT_PUBLIC_KEY": "bm90IGEga2V5"})
    assert refused.returncode == 1 and "JWT_PUBLIC_KEY" in refused.stderr


@pytest.mark.parametrize(
    ("host", "expected"),
    [
        ("localhost:1", 200),
        ("LOCALHOST", 200),
        ("[::1]:8080", 200),
        ("rebound.example", 403),
        ("127.0.0.1.rebound.example", 403),
        ("localhost.rebound.example", 403),
        ("", 400),
    ],
)
def test_host_header(server, host, expected):
    assert server.http.get("/v1/sandbox", headers={"Host": host}).status_code == expected


@pytest.mark.parametrize("origin", ["https://elsewhere.example", "null", "http://127.0.0.1:1"])
def test_other_sites_are_refused_even_with_the_key(sandbox, origin):
    form = {"files": {"file": b"x"}, "data": {"path": "/workspace/f"}}
    reply = sandbox.http.post("/v1/file/upload", headers={"Origin": origin}, **form)
    assert reply.status_code == 403 and "allowed_origins" in reply.text
    assert "Access-Control-Allow-Origin" not in reply.headers
    assert sandbox.sh("ls") == ""
    with pytest.raises(InvalidStatus, match="403"), sandbox.websocket(origin=origin):
        pass


def test_own_origin_passes(server):
    assert server.http.get("/v1/sandbox", headers={"Origin": server.url}).status_code == 200


def test_listed_hosts_and_origins(install):
    origin = "https://app.example"
    settings = (
        f'[server]\nallowed_hosts = ["Belljar.example"]\nallowed_origins = ["{origin}:443/"]\n'
    )
    server = install(settings=settings).serve()
    reply = server.http.get("/v1/sandbox", headers={"Host": "belljar.example", "Origin": origin})
    assert reply.status_code == 200 and reply.headers["Access-Control-Allow-Origin"] == origin
    asking = {
        "Origin": origin,
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "authorization",
    }
    preflight = call(f"{server.url}/v1/bash/exec", "OPTIONS", headers=asking)
    assert preflight.status_code == 200
    assert preflight.headers["Access-Control-Allow-Headers"] == "authorization"


@pytest.mark.parametrize(
    ("name", "value"),
    [("allowed_hosts", "https://a.example"), ("allowed_origins", "a"), ("allowed_origins", "*")],
)
def test_a_list_entry_that_could_never_match_stops_the_start(install, name, value):
    refused = install(settings=f'[server]\n{name} = ["{value}"]').run("serve", "--listen", "0")
    assert refused.returncode == 1 and name in refused.stderr and value in refused.stderr
