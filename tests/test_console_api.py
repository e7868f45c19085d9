"""The routes that the console's screens rest on, and the serving of its files."""

import json
import re

import httpx
import pytest

from conversations import Conversation
from harness import eventually
from scripted_model import KEY, Answer, ScriptedModel, shell, steps

ASKS = "rules: [{name: careful, match: {command: touch}, action: ask}]"


def anonymous(server, method, path, **options):
    return httpx.request(method, server.url + path, trust_env=False, verify=False, **options)


def session_of(reply):
    cookie = reply.raise_for_status().headers["Set-Cookie"]
    assert "HttpOnly" in cookie
    return {"Cookie": cookie.split(";")[0], "X-Belljar-Session": reply.json()["token"]}


def test_a_session_needs_both_halves_and_ends_with_the_key(belljar):
    server = belljar.serve()

    def sign_in(**proof):
        return anonymous(server, "POST", "/api/session", json=proof)

    def status(headers):
        return anonymous(server, "GET", "/api/sandboxes", headers=headers).status_code

    code = re.findall(r"#code=(\S+)", server.log)[0]
    session = session_of(sign_in(code=code))
    scoped = server.http.post("/api/sandboxes/default/keys").json()["key"]
    assert [sign_in(code=code).status_code, sign_in(key=scoped).status_code] == [401, 401]
    other = session_of(sign_in(key=server.key))
    assert [status({name: value}) for name, value in session.items()] == [401, 401]
    assert status(session | {"Cookie": other["Cookie"]}) == 401
    assert status(session | {"X-Belljar-Session": "9" + session["X-Belljar-Session"]}) == 401
    assert status(session | {"Origin": "http://127.0.0.1:1"}) == 403

    server.stop()
    server.start()
    assert status(session) == 200
    server.stop()
    belljar.env["BELLJAR_API_KEY"] = "another key"
    server.start()
    assert status(session) == 401


def test_signing_out_ends_the_session_and_its_tickets(install):
    server = install(settings='[server]\nticket_lifetime = "1h"').serve()
    session, other = (
        session_of(anonymous(server, "POST", "/api/session", json={"key": server.key}))
        for _ in range(2)
    )
    ticket = anonymous(server, "POST", "/tickets", headers=session).json()["ticket"]

    def statuses():
        ways = [{"headers": session}, {"params": {"ticket": ticket}}, {"headers": other}]
        return [anonymous(server, "GET", "/api/events", **way).status_code for way in ways]

    anonymous(server, "DELETE", "/api/session", headers={"Cookie": session["Cookie"]})
    assert statuses() == [200, 200, 200]
    assert anonymous(server, "DELETE", "/api/session", headers=session).status_code == 204
    assert statuses() == [401, 401, 200]
    server.stop()
    server.start()
    assert statuses() == [401, 401, 200]


def test_the_page_is_served_with_or_without_compression(server):
    packed = anonymous(server, "GET", "/")
    plain = anonymous(server, "GET", "/", headers={"Accept-Encoding": "identity"})
    assert packed.headers["Content-Encoding"] == "gzip"
    assert "Content-Encoding" not in plain.headers
    assert plain.text == packed.text
    assert "script-src 'self';" in plain.headers["Content-Security-Policy"]
    assert anonymous(server, "GET", "/console/absent.js").status_code == 404


def test_named_policies_are_stored_tried_and_kept_while_in_use(belljar):
    server = belljar.serve()

    def put(name, text):
        return server.http.put(f"/api/policies/{name}", json={"text": text})

    def verdict(**trial):
        return server.http.post("/api/verdicts", json={"command": "touch a", **trial})

    assert put("team", ASKS).status_code == 204
    assert "rulez" in put("team", "rulez: []").json()["message"]
    assert [put(name, ASKS).status_code for name in ["dev", "..%2Fup", "a b"]] == [422] * 3
    listed = server.http.get("/api/policies").json()["items"]
    assert listed[-1] == {"name": "team", "built_in": False, "text": ASKS}
    trials = [{}, {"policy": "team"}, {"text": "extends: read-only"}]
    assert [verdict(**it).json()["verdict"] for it in trials] == ["allow", "ask", "deny"]
    assert verdict(policy=str(belljar.home / "policies/team.yaml")).status_code == 422
    with server.create(policy="team"):
        assert server.http.delete("/api/policies/team").status_code == 409
    assert [server.http.delete("/api/policies/team").status_code for _ in "12"] == [204, 404]


def test_mcp_servers_are_edited_without_loss_or_the_hosts_variables(belljar):
    own = {"url": "http://localhost:9/mcp?k=hush", "headers": {"A": "hush"}, "other": 1}
    file = belljar.home / "mcp.json"
    file.write_text("\ufeff" + json.dumps({"mcpServers": {"own": own}, "more": True}))
    http = belljar.serve().http
    assert http.put("/api/mcp-servers/new", json={"command": "cat"}).status_code == 204
    for bad in [{}, {"command": "cat", "env": {"A": "${BELLJAR_API_KEY}"}}]:
        assert http.put("/api/mcp-servers/bad", json=bad).status_code == 422
    expected = {"mcpServers": {"own": own, "new": {"command": "cat"}}, "more": True}
    assert json.loads(file.read_text()) == expected
    assert "hush" not in http.get("/api/mcp-servers").text
    assert [it["name"] for it in http.get("/v1/mcp/status").json()["data"]] == ["new", "own"]
    assert [http.delete("/api/mcp-servers/new").status_code for _ in "12"] == [204, 404]


def test_a_chosen_model_gets_only_a_key_that_is_meant_for_it(belljar):
    with ScriptedModel(lambda _: Answer("Hello.")) as model:
        url = model.env("openai")["BELLJAR_MODEL_URL"]
        server = belljar.serve(env={"OPENAI_API_KEY": KEY})
        assert server.http.put("/api/model", json={"model": "nobody/x"}).status_code == 422
        chosen = server.http.put("/api/model", json={"model": "openai/mine", "url": url})
        assert chosen.json()["model"] == "openai/mine"
        for host, is_sent in [("other.example.test", False), (url.removesuffix("/v1"), True)]:
            secret = {"value": KEY, "hosts": [host]}
            server.http.put("/api/secrets/BELLJAR_MODEL_KEY", json=secret).raise_for_status()
            Conversation.start(server, "Hi").wait()
            assert (KEY in json.dumps(model.requests[-1].headers)) == is_sent

        server.stop()
        fixed = belljar.serve(env=model.env("openai"))
        assert fixed.http.get("/api/model").json()["fixed_by"] == "BELLJAR_MODEL"
        assert fixed.http.put("/api/model", json={"model": "ollama/x"}).status_code == 409


def test_only_folders_that_can_be_mounted_are_listed(belljar):
    belljar.mkdir("projects/.hidden")
    (belljar.projects / "file").touch()
    (belljar.projects / "outside").symlink_to(belljar.user_home)
    assert belljar.serve().http.get("/api/projects").json()["items"] == ["main"]


def test_measuring_keeps_no_sandbox_awake(server):
    def measured():
        items = server.http.get("/api/usage").json()["items"]
        return {it["sandbox"]: it["memory_bytes"] for it in items}

    with server.create() as awake, server.create(idle_timeout="1s") as idle:
        eventually(lambda: measured() and idle.info()["state"] == "stopped")
        assert eventually(lambda: measured().get(awake.id)) > 0
        assert idle.info()["state"] == "stopped"


@pytest.mark.parametrize("spec", [{}, {"workspace": "main"}, {"workspace": "main", "draft": True}])
def test_a_conversation_forks_from_an_earlier_step(belljar, spec):
    script = steps(shell("echo 1 > a"), shell("echo 2 > a; touch b"), Answer("Done."), Answer("Hm"))
    with ScriptedModel(script) as model:
        server = belljar.serve(env=model.env("openai"))
        source = Conversation.start(server, "Go", sandbox=spec)
        source.wait()
        fork = Conversation(
            server, source.post("fork", before=source.entries("call")[1]["seq"])["id"]
        )

        def files(conversation):
            path = f"/s/{conversation.info()['sandbox']}/v1/bash/exec"
            return server.http.post(path, json={"command": "ls; cat a"}).json()["data"]["stdout"]

        assert [files(fork), files(source)] == ["a\n1\n", "a\nb\n2\n"]
        assert fork.say("And now?") == "finished"
        assert len(model.requests[-1].results) == 1

        before = server.http.get("/api/sandboxes").json()["items"]
        path = f"/api/sandboxes/{source.info()['sandbox']}/fork"
        assert server.http.post(path, json={"checkpoint": "99"}).status_code == 404
        assert server.http.get("/api/sandboxes").json()["items"] == before
