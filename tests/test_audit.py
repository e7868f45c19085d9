"""The audit log: what it holds, how it is read, and that it survives what it promises to."""

import contextlib
import itertools
import json
import random
import sqlite3
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from harness import Endpoint, eventually

NO_TRUNCATE = "rules: [{name: never, match: {command: truncate}, action: deny}]"


def events(belljar, *args):
    result = belljar.run("log", "--json", *args)
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def commands(found):
    return [event["command"] for event in found if event["kind"] == "action"]


def verify(belljar, *args):
    result = belljar.run("log", "--verify", "--json", *args)
    report = json.loads(result.stdout)
    assert report["intact"] == (result.returncode == 0)
    return report


def sql(belljar, script):
    with contextlib.closing(sqlite3.connect(belljar.home / "belljar.db", timeout=60)) as database:
        database.executescript(script)


def policy_file(belljar, text):
    (belljar.folder / "policy.yaml").write_text(text)
    return belljar.folder / "policy.yaml"


def test_a_run_is_recorded_with_its_result_and_processes(each_user):
    each_user.run("run", "--", "sh", "-c", "/bin/echo shown; exit 3")
    found = events(each_user)
    (action,) = [event for event in found if event["kind"] == "action"]
    assert (action["verdict"], action["workspace"]) == ("allow", str(each_user.workspace))
    own = [event for event in found if event["action"] == action["seq"]]
    assert ["/bin/echo", "shown"] in [event.get("argv") for event in own]
    assert (own[-1]["kind"], own[-1]["exit_code"]) == ("result", 3)

    _, line = each_user.run("log").stdout.splitlines()
    assert line.split()[1:5] == [str(action["seq"]), "allow", "exit", "3"]
    assert line.endswith("sh -c '/bin/echo shown; exit 3'")
    assert "└ /bin/echo shown" in each_user.run("log", "--processes").stdout
    assert verify(each_user)["events"] == len(found)


def test_filters(belljar):
    other, below = belljar.mkdir("other"), belljar.mkdir("projects/main/src")
    policy = policy_file(belljar, NO_TRUNCATE)
    belljar.run("run", "--", "echo", "One")
    belljar.run("run", "--policy", policy, "--", "truncate", "-s0", "f")
    belljar.run("run", "--", "echo", "elsewhere", cwd=other)
    here = ["echo One", "truncate -s0 f"]
    assert commands(events(belljar)) == here
    assert commands(events(belljar, "--workspace", below)) == here
    assert commands(events(belljar, "--all")) == [*here, "echo elsewhere"]
    assert commands(events(belljar, "--verdict", "ask,deny")) == here[1:]
    assert commands(events(belljar, "--text", "echo one")) == here[:1]
    assert commands(events(belljar, "--kind", "action", "--limit", "1")) == here[1:]
    assert commands(events(belljar, "--sandbox", events(belljar)[0]["sandbox"][:8])) == here[:1]
    assert commands(events(belljar, "--since", "1h")) == here
    assert events(belljar, "--until", "1h") == events(belljar, "--since", "2999-01-31 14:00") == []
    assert "[never] truncate" in belljar.run("log").stdout
    assert "--all" in belljar.run("log", cwd=belljar.user_home).stderr
    assert "15m" in belljar.run("log", "--since", "lately").stderr


def test_text_from_a_sandbox_cannot_steer_the_terminal(belljar):
    belljar.serve().sh("echo 'a\x1b]0;title\x07\x9b2J\u202eb'")
    eventually(lambda: events(belljar, "--all", "--kind", "result"))
    for view in [["--output", "--processes"], ["--json"]]:
        shown = belljar.run("log", "--all", *view).stdout
        assert "title" in shown
        assert not set(shown) & set("\x1b\x07\x9b\u202e")


def test_secrets_are_redacted_and_the_api_key_is_never_stored(belljar):
    server = belljar.serve("--workspace", belljar.workspace)
    token = "ghp_" + "a1B2" * 9
    server.sh(f"/bin/echo {token} --password hunter2x https://me:hunter2x@host/ {belljar.key}")
    belljar.run("run", "--", "/bin/echo", belljar.key, "DB_PASSWORD=hunter2x")
    eventually(lambda: len(events(belljar, "--kind", "result")) == 2)
    views = [belljar.run("log", *view).stdout for view in [["--json"], ["-po"]]]
    for view in [*views, server.http.get("/api/events").text]:
        assert "--password [redacted] https://me:[redacted]@host/" in view
        assert "hunter2x" not in view and token not in view
    assert events(belljar, "--text", "hunter2") == []
    stored = b"".join(path.read_bytes() for path in belljar.home.glob("belljar.db*"))
    assert b"hunter2x" in stored and belljar.key.encode() not in stored


def test_follow_shows_what_other_processes_write(belljar):
    with belljar.popen("log", "--follow", stdout=subprocess.PIPE) as follower:
        try:
            for word in ["first", "second"]:
                belljar.run("run", "--", "echo", word)
                assert any(f"echo {word}" in line for line in follower.stdout)
        finally:
            follower.kill()


@pytest.mark.parametrize(
    ("tampering", "fault"),
    [
        ("UPDATE events SET actor = 'other' WHERE seq = 3", "event 3 was changed"),
        ("UPDATE payloads SET json = '{}' WHERE seq = 3", "content of event 3 was changed"),
        ("DELETE FROM payloads WHERE seq = 3", "content of event 3 was removed"),
        ("DELETE FROM events WHERE seq = 3", "event 3 was removed"),
        ("DELETE FROM events WHERE seq < 3", "events 1 to 2 were removed"),
        (
            "UPDATE events SET seq = -seq WHERE seq IN (2, 3);"
            "UPDATE events SET seq = 5 + seq WHERE seq < 0",
            "event 2 was changed or moved",
        ),
        ("DELETE FROM events WHERE seq > 3", "the log was cut"),
        ("DELETE FROM events", "the log was cut"),
    ],
)
def test_tampering_is_found_and_stays_found(belljar, tampering, fault):
    belljar.run("run", "--", "true")
    sql(belljar, tampering)
    assert fault in " ".join(verify(belljar)["faults"])
    for _ in range(2):
        assert belljar.run("run", "--", "true").returncode == 0
    assert fault in " ".join(verify(belljar)["faults"])


def test_an_anchor_shows_a_log_that_was_written_anew(belljar):
    belljar.run("run", "--", "true")
    anchor = belljar.run("log", "--verify").stdout.split()[-1]
    belljar.run("run", "--", "true")
    assert verify(belljar, "--anchor", anchor)["intact"]
    sql(belljar, "DELETE FROM events; DELETE FROM payloads")
    (belljar.home / "log-head").unlink()
    belljar.run("run", "--", "true")
    assert verify(belljar)["intact"]
    assert "rewritten" in verify(belljar, "--anchor", anchor)["faults"][0]


def test_nothing_runs_while_the_log_cannot_be_written(belljar):
    server = belljar.serve("--workspace", belljar.workspace)
    server.sh("true")
    refuse = "CREATE TRIGGER full BEFORE INSERT ON events {} BEGIN SELECT RAISE(FAIL, 'full'); END"
    sql(belljar, refuse.format(""))
    for route, body in [
        ("bash/exec", {"command": "echo > made"}),
        ("shell/exec", {"command": "echo > made"}),
        ("file/write", {"file": "/workspace/made", "content": ""}),
    ]:
        reply = server.http.post(f"/v1/{route}", json=body)
        assert "audit log cannot be written" in reply.text
    result = belljar.run("run", "--", "touch", "made")
    assert result.returncode in (125, 126) and "audit log cannot be written" in result.stderr

    sql(belljar, "DROP TRIGGER full;" + refuse.format("WHEN new.kind = 'process'"))
    server.http.post("/v1/bash/exec", json={"command": "touch made"})
    assert not (belljar.workspace / "made").exists()
    sql(belljar, "DROP TRIGGER full")
    server.sh("touch made")
    assert verify(belljar)["intact"]


def test_every_effect_is_in_the_log_after_kill_9(belljar):
    chance, names = random.Random(3), (f"effect-{number}." for number in itertools.count())
    lock = threading.Lock()

    def work(url, route):
        with contextlib.suppress(httpx.TransportError), Endpoint(url, belljar.key).http as http:
            while True:
                with lock:
                    name = next(names)
                bodies = {
                    "bash/exec": {"command": f"echo > {name}; touch {name}$((1 + 1))"},
                    "shell/exec": {"command": f"echo > {name}"},
                    "file/write": {"file": f"/workspace/{name}", "content": ""},
                }
                http.post(f"/v1/{route}", json=bodies[route])

    def effects():
        return {path.name for path in belljar.workspace.iterdir() if path.name[0] != "."}

    server = belljar.serve("--workspace", belljar.workspace)
    for _ in range(8):
        before = len(effects())
        with ThreadPoolExecutor() as pool:
            routes = ["bash/exec", "bash/exec", "shell/exec", "file/write"]
            workers = [pool.submit(work, server.url, route) for route in routes]
            try:
                eventually(lambda before=before: len(effects()) > before + 10)
                time.sleep(chance.uniform(0, 0.3))
            finally:
                server.kill()
        for worker in workers:
            worker.result()
        assert verify(belljar)["intact"]
        server.start()

    made = effects()
    actions = json.dumps(events(belljar, "--kind", "action"))
    started = {event["argv"][-1] for event in events(belljar, "--kind", "process")}
    assert any(name.endswith(".2") for name in made)
    assert [name for name in made if name not in (actions if name[-1] == "." else started)] == []


def test_retention_bounds_the_log_with_no_server(install):
    belljar = install(settings='[log]\nmax_size = "1M"')
    for number in range(60):
        belljar.run("run", "--", "true", f"run-{number}", "x" * 20_000)
    assert sum(path.stat().st_size for path in belljar.home.glob("belljar.db*")) < 2 << 20
    assert commands(events(belljar))[-1].startswith("true run-59")
    assert events(belljar)[0]["kind"] == "dropped"
    report = verify(belljar)
    assert report["intact"] and report["without_content"] > 0

    belljar.configure('[log]\nmax_age = "0.001s"')
    assert "old events" in belljar.run("gc", "--dry-run").stdout
    assert commands(events(belljar))
    assert "old events" in belljar.run("gc").stdout
    assert commands(events(belljar)) == []
    assert (belljar.home / "belljar.db").stat().st_size < 300 << 10
    assert verify(belljar, "--anchor", report["head"])["intact"]


def test_the_api_pages_and_filters(server, sandbox):
    for number in range(5):
        sandbox.sh(f"echo {number}")

    def pages(**params):
        params |= {"sandbox": sandbox.id, "kind": "action", "limit": 2}
        while True:
            page = server.http.get("/api/events", params=params).raise_for_status().json()
            yield [command[-1] for command in commands(page["items"])]
            if page["next"] is None:
                return
            params["after"] = page["next"]

    assert list(pages()) == [["0", "1"], ["2", "3"], ["4"]]
    assert list(pages(order="desc")) == [["4", "3"], ["2", "1"], ["0"]]
    assert list(pages(text="ECHO 3")) == [["3"]]
    assert list(pages(verdict="deny")) == list(pages(since="2999-01-01T00:00:00Z")) == [[]]
    for name, value in [("kind", "x"), ("limit", 0), ("since", "x"), ("after", -1), ("sandox", 1)]:
        reply = server.http.get("/api/events", params={name: value})
        assert reply.status_code == 422 and name in reply.text


def test_a_scoped_key_sees_its_own_sandbox_and_is_named_in_it(server, sandbox):
    key = server.http.post(f"{sandbox.api_path}/keys").json()
    Endpoint(sandbox.url, key["key"]).sh("echo mine")
    sandbox.sh("echo admin")
    server.sh("echo other")
    http = Endpoint(server.url, key["key"]).http
    found = http.get("/api/events").json()["items"]
    assert {event["sandbox"] for event in found} == {sandbox.id}
    actors = [event["actor"] for event in found if event["kind"] == "action"]
    assert actors == [f"key:{key['id']}", "api-key"]
    assert http.get("/api/events", params={"sandbox": "default"}).status_code == 403

    with http.stream("GET", "/api/events?follow=true") as reply:
        server.http.delete(f"{sandbox.api_path}/keys/{key['id']}")
        sandbox.sh("echo revoked")
        assert b"revoked" not in reply.read()


def test_the_stream_resumes_and_carries_other_processes_events(belljar):
    server = belljar.serve()
    server.sh("echo old")

    @contextlib.contextmanager
    def stream(**headers):
        headers["Accept"] = "text/event-stream"
        with server.http.stream("GET", "/api/events?kind=action", headers=headers) as reply:
            assert reply.headers["content-type"] == "text/event-stream"
            lines = (line for line in reply.iter_lines() if line.startswith("data:"))
            yield (json.loads(line.removeprefix("data:")) for line in lines)

    with stream() as arriving:
        belljar.run("run", "--", "echo", "outside")
        first = next(arriving)
    assert first["command"] == "echo outside"
    server.sh("echo missed")
    with stream(**{"Last-Event-ID": str(first["seq"])}) as arriving:
        assert next(arriving)["command"] == "echo missed"
        server.sh("echo live")
        assert next(arriving)["command"] == "echo live"


class Collector(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        status = self.server.status
        if status == 200:
            assert (self.path, self.headers["X-Team"]) == ("/v1/logs", "a")
            assert self.headers["Content-Type"] == "application/x-protobuf"
            (logs,) = ExportLogsServiceRequest.FromString(body).resource_logs
            assert logs.resource.attributes[0].value.string_value == "belljar"
            self.server.records += logs.scope_logs[0].log_records
        else:
            self.server.refused += 1
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()


@pytest.fixture
def collector(belljar):
    with ThreadingHTTPServer(("127.0.0.1", 0), Collector) as collector:
        collector.status, collector.records, collector.refused = 200, [], 0
        collector.events = lambda: [json.loads(r.body.string_value) for r in collector.records]
        url = f"http://127.0.0.1:{collector.server_port}"
        belljar.configure(f'[log]\notlp_endpoint = "{url}"\notlp_headers = {{ x-team = "a" }}')
        threading.Thread(target=collector.serve_forever, args=[0.05]).start()
        yield collector
        collector.shutdown()


def test_the_export_catches_up_after_an_outage_and_a_restart(belljar, collector):
    def caught_up():
        return {e["seq"]: e for e in collector.events()} == {
            e["seq"]: e for e in events(belljar, "--all")
        }

    server = belljar.serve()
    server.sh("echo TOKEN=hunter2x")
    eventually(caught_up)
    record = next(record for record in collector.records if record.event_name == "belljar.action")
    attributes = {pair.key: pair.value for pair in record.attributes}
    assert attributes["belljar.verdict"].string_value == "allow"
    assert attributes["belljar.seq"].int_value == json.loads(record.body.string_value)["seq"]
    assert (record.severity_number, record.severity_text) == (9, "INFO")
    assert abs(record.time_unix_nano / 1e9 - time.time()) < 3600
    assert "hunter2x" not in str(collector.events())

    for restart in [False, True]:
        collector.status, collector.refused = 503, 0
        server.sh("echo during")
        eventually(lambda: collector.refused)
        if restart:
            server.kill()
        collector.status = 200
        if restart:
            server.start()
        eventually(caught_up)
    assert len(collector.records) == len({event["seq"] for event in collector.events()})
    collector.status = 503
    server.sh("true")
    assert "503" in belljar.run("log", "--export").stderr
    server.kill()


def test_a_run_is_exported_with_no_server(belljar, collector):
    assert belljar.run("run", "--", "echo", "alone").stderr == ""
    # A run that exits before the collector's answer leaves those events to be sent again.
    eventually(lambda: list({e["seq"]: e for e in collector.events()}.values()) == events(belljar))
    assert belljar.run("log", "--export").stdout == "Sent 0 events.\n"


def test_a_policy_is_tried_against_the_log(belljar):
    server = belljar.serve("--workspace", belljar.workspace)
    server.sh("echo hi; truncate -s0 f")
    server.sh("ls")
    server.http.post("/v1/file/write", json={"file": "/workspace/locked", "content": ""})
    unchanged = belljar.run("policy", "test", "--against-log")
    assert unchanged.returncode == 0 and unchanged.stdout.startswith("0 of ")

    locked = "{name: locked, match: {effect: write, target_path: /workspace/locked}, action: ask}"
    policy = policy_file(belljar, f"{NO_TRUNCATE[:-1]}, {locked}]")
    result = belljar.run("policy", "test", "--against-log", "--policy", policy)
    assert result.returncode == 1
    assert [line.split("  (")[0] for line in result.stdout.splitlines()[:-1]] == [
        "allow -> deny   [never] process truncate -s0 f",
        "allow -> deny   [never] echo hi; truncate -s0 f",
        "allow -> ask    [locked] file.write /workspace/locked",
    ]


def test_the_log_is_judged_again_with_the_mounts_of_the_settings(belljar):
    mount = f'{{ source = "{belljar.mkdir("data")}", target = "/data", writable = true }}'
    belljar.configure(f"[sandbox]\nmounts = [{mount}]")
    belljar.serve("--workspace", belljar.workspace).sh("echo x >/data/f; rm /data/f")
    assert belljar.run("policy", "test", "--against-log").stdout.startswith("0 of ")


def test_a_secret_that_a_sandbox_is_given_is_in_no_event(belljar):
    secret = "made-up-with-no-known-shape"
    script = "/bin/echo $SERVICE_TOKEN"
    result = belljar.run("run", "-e", f"SERVICE_TOKEN={secret}", "--", "sh", "-c", script)
    assert result.stdout == f"{secret}\n"
    assert "[redacted]" in belljar.run("log", "--output").stdout
    assert secret not in belljar.run("log", "--json").stdout
