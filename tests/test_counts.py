"""What stays until it is deleted has a limit on its number, and large requests on their memory."""

import contextlib
import http.client
import resource
import sqlite3

import pytest

from harness import PATIENCE, Belljar
from scripted_model import ScriptedModel, steps

MIB = 1 << 20
USUAL = 1000


@pytest.fixture(scope="module")
def server():
    with Belljar() as belljar:
        yield belljar.serve()


def refused(reply, words):
    return reply.status_code == 400 and words in reply.json()["message"]


def sql(belljar, statement):
    with contextlib.closing(sqlite3.connect(belljar.home / "belljar.db", PATIENCE)) as db, db:
        return db.execute(statement).fetchall()


def fill(belljar, table, columns, source=""):
    """Adds all but one of the rows that the limit allows, sooner than calls would. `n` counts."""
    numbers = f"WITH numbers(n) AS (VALUES (2) UNION SELECT n + 1 FROM numbers WHERE n < {USUAL})"
    sql(belljar, f"INSERT INTO {table} {numbers} SELECT {columns} FROM numbers {source}")


def test_sandboxes(install):
    belljar = install(settings="[budget]\nsandboxes = 2")
    server = belljar.serve()
    last = server.create(idempotency_key="k")
    last.stop()
    for path in ["/api/sandboxes", f"{last.api_path}/fork"]:
        assert refused(server.http.post(path), "is 2; delete one, or raise budget.sandboxes")
    assert "budget.sandboxes" in belljar.run("create").stderr
    assert server.http.post("/api/sandboxes", json={"idempotency_key": "k"}).json()["id"] == last.id
    assert belljar.run("run", "--", "true").returncode == 0
    server.http.delete(last.api_path).raise_for_status()
    server.create()


def test_conversations(install):
    with ScriptedModel(steps()) as model:
        server = install(settings="[budget]\nconversations = 1").serve(env=model.env("anthropic"))
        first = "/api/conversations/" + server.http.post("/api/conversations").json()["id"]
        for path in ["/api/conversations", f"{first}/fork"]:
            assert refused(server.http.post(path), "budget.conversations")
        assert len(server.http.get("/api/sandboxes").json()["items"]) == 2
        server.http.delete(first).raise_for_status()
        assert server.http.post("/api/conversations").status_code == 201


def test_keys(server, sandbox):
    fill(server.belljar, "keys", f"n, '{sandbox.id}', n, 0, ''")
    path = f"{sandbox.api_path}/keys"
    last = server.http.post(path).json()["id"]
    assert refused(server.http.post(path), "keys is 1000")
    server.http.delete(f"{path}/{last}").raise_for_status()
    assert server.http.post(path).status_code == 201


@pytest.mark.parametrize(
    ("kind", "body", "columns"),
    [
        ("secrets", {"value": "x" * 8, "hosts": ["a.test"]}, "hosts, sealed, updated_at"),
        (
            "automations",
            {"trigger": {"source": "manual"}, "command": "true"},
            "hook, record, since",
        ),
    ],
)
def test_at_the_limit_one_can_still_be_replaced(belljar, kind, body, columns):
    client = belljar.serve().http
    client.put(f"/api/{kind}/first", json=body).raise_for_status()
    fill(belljar, kind, f"'copy' || n, {columns}", f", {kind}")
    assert refused(client.put(f"/api/{kind}/more", json=body), f"{kind} is 1000")
    assert client.put(f"/api/{kind}/first", json=body).is_success


def test_named_checkpoints(server, sandbox):
    path = f"{sandbox.api_path}/checkpoints"
    for number in range(USUAL):
        server.http.post(path, json={"name": f"n{number}"}).raise_for_status()
    assert refused(server.http.post(path, json={"name": "more"}), "named checkpoints is 1000")
    assert server.http.post(path).status_code == 201


def test_templates_and_volumes(server, sandbox):
    for kind, limit in [("templates", USUAL), ("volumes", 10_000)]:
        for number in range(limit):
            (server.belljar.home / kind / f"n{number}").mkdir(parents=True)
    saved = server.http.post("/api/templates", json={"sandbox": sandbox.id, "name": "more"})
    assert refused(saved, "templates is 1000")
    new = {"volumes": [{"name": "more", "target": "/mnt/v"}]}
    assert refused(server.http.post("/api/sandboxes", json=new), "volumes is 10000")
    with server.create(volumes=[{"name": "n0", "target": "/mnt/v"}]) as known:
        known.sh("touch /mnt/v/f")


def test_peers_and_machines(belljar):
    invite = ["remote", "invite", "--address", "127.0.0.1:1"]
    assert belljar.run(*invite, "first").returncode == 0
    fill(belljar, "peers", "n, n, 0")
    assert "peers and invitations is 1000" in belljar.run(*invite, "more").stderr
    fill(belljar, "machines", "n, '127.0.0.1:1', n")
    sql(belljar, "INSERT INTO machines VALUES ('last', '127.0.0.1:1', 'last')")
    added = belljar.run("remote", "add", "more", "belljar://token@127.0.0.1:1/" + "0" * 64)
    assert "paired machines is 1000" in added.stderr


def test_one_more_sign_in_ends_the_oldest(server):
    fill(server.belljar, "sessions", "n, (unixepoch() + 3600) * 1000 + n")
    for _ in range(2):
        server.http.post("/api/session", json={"key": server.key}).raise_for_status()
    kept = {name for (name,) in sql(server.belljar, "SELECT id FROM sessions")}
    assert len(kept) == USUAL and "2" not in kept and "3" in kept


class Stalled:
    """A request that has sent all of its body but the end."""

    def __init__(self, server, path, mebibytes, unsent=1):
        self.client = http.client.HTTPConnection(server.url.split("//")[1], timeout=PATIENCE)
        body = b'{"command": "echo >> ran"'
        length = {"Content-Length": len(body) + mebibytes * MIB + unsent}
        self.client.request("POST", path, body, server.headers | length)
        for _ in range(mebibytes):
            self.client.send(b" " * MIB)

    def finish(self):
        with contextlib.closing(self.client):
            self.client.send(b"}")
            reply = self.client.getresponse()
            return reply.status, reply.read().decode()


def test_large_requests_share_a_bound_that_small_ones_never_meet(belljar):
    server = belljar.serve()
    resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (1024 * MIB, resource.RLIM_INFINITY))
    stalled = [Stalled(server, "/v1/bash/exec", 60) for _ in range(20)]
    assert server.sh("echo small") == "small\n"
    replies = [request.finish() for request in stalled]
    statuses = [status for status, _ in replies]
    assert set(statuses) == {200, 503} and statuses.count(200) >= 8
    assert all("limit of 512.0 MiB" in text for status, text in replies if status == 503)
    assert int(server.sh("wc -l < ran")) == statuses.count(200)
    assert Stalled(server, "/v1/bash/exec", 150).finish()[0] == 200


def test_strangers_deliveries_have_a_bound_of_their_own(server):
    definition = {"trigger": {"source": "webhook"}, "command": "true"}
    server.http.put("/api/automations/open", json=definition).raise_for_status()
    stalled = [Stalled(server, "/hooks/open", 4) for _ in range(40)]
    assert Stalled(server, "/v1/bash/exec", 60).finish()[0] == 200
    assert any("limit of 128.0 MiB" in text for _, text in [it.finish() for it in stalled])


def test_a_delivery_to_no_hook_is_not_read(server):
    with contextlib.closing(Stalled(server, "/hooks/none", 0, unsent=MIB).client) as client:
        assert client.getresponse().status == 404
