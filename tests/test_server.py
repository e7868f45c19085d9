"""How the server reads requests and writes replies, whatever the operation."""

import hashlib
import json
import re
import socket
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import quote

import pytest
from agent_sandbox.errors import UnprocessableEntityError
from websockets.sync.client import connect

from harness import PATIENCE, eventually

FORM = {"Content-Type": "multipart/form-data; boundary=edge"}


def part(name, content, filename=None):
    named = f'; filename="{filename}"' if filename else ""
    head = f'--edge\r\nContent-Disposition: form-data; name="{name}"{named}\r\n\r\n'
    return head.encode() + content + b"\r\n"


def form(*parts):
    return b"".join(parts) + b"--edge--\r\n"


def raw_request(sandbox, path, length, body=b"", content_type="application/json"):
    """A connection on which a request has begun."""
    address = sandbox.http.base_url
    connection = socket.create_connection((address.host, address.port), PATIENCE)
    head = (
        f"POST /s/{sandbox.id}{path} HTTP/1.1\r\nHost: localhost\r\nX-API-Key: {sandbox.key}\r\n"
        f"Content-Type: {content_type}\r\nContent-Length: {length}\r\n\r\n"
    )
    connection.sendall(head.encode() + body)
    return connection


def test_context_tells_real_facts(sandbox):
    context = sandbox.sdk.sandbox.get_context()
    system = context.detail.system
    assert context.home_dir == context.workspace == "/workspace"
    assert sandbox.sh("whoami; uname -m").split() == [system.user, system.arch]
    assert sandbox.sh('. /etc/os-release; printf %s "$PRETTY_NAME"') == system.os_version
    python = context.detail.runtime.python[0]
    assert sandbox.sh(f"{python.bin} -V").startswith(f"Python {python.ver}.")
    tools = [tool.name for group in context.detail.utils for tool in group.tools]
    assert "git" in tools and len(sandbox.sh(f"which {' '.join(tools)}").split()) == len(tools)
    assert system.occupied_ports == []

    listen = "import socket, signal; s = socket.create_server(('127.0.0.1', 4321)); signal.pause()"
    sandbox.sdk.bash.exec(command=f'python3 -c "{listen}"', async_mode=True)
    ports = eventually(lambda: sandbox.sdk.sandbox.get_context().detail.system.occupied_ports)
    assert ports == ["4321"]


@pytest.mark.parametrize(
    "body", [b"", b"null", b"{}", b'{"session_id": null}', b'\xef\xbb\xbf{\r\n"new": 1\r\n}\r\n']
)
def test_bodies_that_mean_no_parameters(sandbox, body):
    assert sandbox.http.post("/v1/bash/sessions/create", content=body).json()["success"]


def test_null_stands_for_the_default(sandbox):
    body = {"command": "echo hi", "async_mode": None, "max_output_length": None}
    assert sandbox.http.post("/v1/bash/exec", json=body).json()["data"]["stdout"] == "hi\n"


@pytest.mark.parametrize(
    ("body", "field", "cause"),
    [
        (b"{}", ["command"], "missing field"),
        (b'{"command": 1}', ["command"], "expected a string"),
        (b'{"command": "", "timeout": -1}', ["timeout"], "zero or more"),
        (b'{"command": "", "timeout": "' + b"x" * 100_000 + b'"}', ["timeout"], "expected f64"),
        (b'{"command": ', [], "line 1 column 12"),
        (b'{"command": "\xff"}', [], "not JSON"),
        (b'["ls"]', [], "JSON object"),
        (b"[" * 100_000, [], "recursion limit"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_body_names_field_and_cause(sandbox, body, field, cause):
    reply = sandbox.http.post("/v1/bash/exec", content=body)
    assert reply.status_code == 422 and len(reply.content) < 10_000
    envelope = reply.json()
    assert (envelope["success"], envelope["code"], envelope["data"]) == (False, "invalid", None)
    [error] = envelope["errors"]
    assert error["location"] == ["body", *field] and cause in error["message"]


def test_a_bad_query_names_the_field(sandbox):
    reply = sandbox.http.get("/v1/file/download", params={"path": "/a", "change_policy": "x"})
    assert reply.json()["errors"][0]["location"] == ["query", "change_policy"]


def test_the_sdk_reads_a_validation_error(client):
    with pytest.raises(UnprocessableEntityError) as raised:
        client.bash.exec(command="true", exec_dir="relative")
    [detail] = raised.value.body.detail
    assert detail.loc == ["body", "exec_dir"] and "absolute" in detail.msg


def test_unknown_routes_and_methods_get_the_envelope(server):
    unknown = server.http.get("/v1/nothing")
    assert (unknown.status_code, unknown.json()["code"]) == (404, "not_found")
    wrong = server.http.get("/v1/bash/exec")
    assert (wrong.status_code, wrong.json()["success"]) == (405, False)
    assert wrong.headers["Allow"] == "POST"
    for path in ["/s/%ff/v1/sandbox", "/v1/shell/ws"]:
        assert server.http.get(path).json()["code"] == "refused"


def test_an_oversized_body_is_refused_before_it_is_sent(sandbox):
    with raw_request(sandbox, "/v1/file/write", 1 << 30) as connection:
        reply = connection.recv(4096)
    assert reply.startswith(b"HTTP/1.1 413") and b'"too_large"' in reply


def test_an_oversized_body_of_unknown_length_is_refused(server):
    reply = server.http.post("/api/sandboxes", content=iter([b" " * (1 << 20), b"{}"]))
    assert (reply.status_code, reply.json()["code"]) == (413, "too_large")


def test_path_parameters_are_decoded_and_win_over_the_body(sandbox):
    for id in ["a b/é", "spared"]:
        sandbox.sdk.bash.create_session(session_id=id)
    path = f"/v1/bash/sessions/{quote('a b/é', safe='')}/close"
    assert sandbox.http.post(path, json={"session_id": "spared"}).json()["success"]
    ready = [one.session_id for one in sandbox.sdk.bash.sessions().data if one.status == "ready"]
    assert ready == ["spared"]


def test_a_download_never_runs_as_a_page(sandbox):
    path = '/workspace/a"\r\nSet-Cookie: é.html'
    sandbox.sdk.file.write_file(file=path, content="<script></script>")
    reply = sandbox.http.get("/v1/file/download", params={"path": path})
    assert reply.text == "<script></script>" and reply.headers["Content-Length"] == "17"
    assert reply.headers["Content-Type"] == "application/octet-stream"
    assert reply.headers["Content-Disposition"] == (
        'attachment; filename="a___Set-Cookie_ _.html"; '
        "filename*=UTF-8''a%22%0D%0ASet-Cookie%3A%20%C3%A9.html"
    )
    for answer in [reply, sandbox.http.post("/v1/file/read", json={"file": path})]:
        assert answer.headers["Content-Security-Policy"] == "sandbox"
        assert answer.headers["X-Content-Type-Options"] == "nosniff"


def test_events_resume_after_the_last_event_id(sandbox):
    watcher = sandbox.http.post("/v1/file/watch", json={"path": "/workspace", "debounce": 50})
    path = f"/v1/file/watch/{watcher.json()['data']['watcher_id']}/events"

    def first_change(lines):
        event = {}
        for line in lines:
            if line:
                name, value = line.split(":", 1)
                event[name] = value.strip()
            elif event.get("event") == "file_change":
                return event["id"], json.loads(event["data"])["relative_path"]

    with sandbox.http.stream("GET", path) as stream:
        assert stream.headers["Content-Type"] == "text/event-stream"
        sandbox.sh("mkdir first")
        id, name = first_change(stream.iter_lines())
    assert name == "first"
    sandbox.sh("mkdir second")
    with sandbox.http.stream("GET", path, headers={"Last-Event-ID": id}) as stream:
        assert first_change(stream.iter_lines())[1] == "second"


@pytest.mark.parametrize("path_first", [True, False])
def test_a_large_upload_takes_little_memory(belljar, path_first):
    server = belljar.serve()

    def peak():
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) << 10

    content = (bytes(range(256)) * 4096 + b"\r\n--edg") * 100
    parts = [part("path", b"/workspace/big"), part("file", content, "ignored")]
    before = peak()
    body = form(*(parts if path_first else parts[::-1]))
    reply = server.http.post("/v1/file/upload", content=body, headers=FORM)
    assert reply.json()["data"]["file_size"] == len(content)
    assert peak() - before < len(content) / 4
    assert server.sh("sha256sum big").split()[0] == hashlib.sha256(content).hexdigest()


def test_an_upload_without_a_path_keeps_its_name(sandbox):
    reply = sandbox.http.post("/v1/file/upload", files={"file": ("é.txt", b"text")})
    assert reply.json()["data"]["file_path"] == "/tmp/é.txt"


PATH, FILE = part("path", b"/workspace/f"), part("file", b"new", "f")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (form(PATH), "missing field"),
        (form(FILE, FILE, PATH), "one file"),
        (form(PATH, FILE, FILE), "one file"),
        (PATH + FILE, "incomplete"),
        (FILE + PATH, "incomplete"),
        (b"--edge\r\nName: " + b"x" * (3 << 20), "besides its file"),
    ],
    ids=range(6),
)
def test_a_bad_form_changes_nothing(sandbox, body, cause):
    sandbox.sh("echo old > f")
    reply = sandbox.http.post("/v1/file/upload", content=body, headers=FORM)
    assert reply.status_code == 422 and cause in reply.text
    assert sandbox.sh("cat f; ls -A") == "old\nf\n"


def test_an_interrupted_upload_changes_nothing(sandbox):
    sandbox.sh("echo old > f")
    # Far more than the buffers on the way hold, so the sandbox has begun to write.
    begun = PATH + part("file", b"x" * (32 << 20), "f")
    with raw_request(sandbox, "/v1/file/upload", 1 << 30, begun, FORM["Content-Type"]) as link:
        link.shutdown(socket.SHUT_WR)
        link.recv(4096)
    assert sandbox.sh("cat f; ls -A") == "old\nf\n"


def test_a_call_cut_short_gets_a_status_that_no_sdk_retries(sandbox):
    body = json.dumps({"command": "touch begun; sleep 300"}).encode()
    with raw_request(sandbox, "/v1/bash/exec", len(body), body) as connection:
        eventually(lambda: sandbox.sh("ls"))
        sandbox.server.http.delete(sandbox.api_path).raise_for_status()
        assert int(connection.recv(4096).split()[1]) in (200, 424)


def test_the_terminal_url_works_as_it_is(sandbox):
    url = sandbox.sdk.shell.get_terminal_url().data
    assert sandbox.key not in url
    with connect(url, proxy=None) as terminal:
        messages = (json.loads(terminal.recv(PATIENCE)) for _ in range(1000))
        assert [next(messages)["type"], next(messages)["type"]] == ["session_id", "ready"]
        terminal.send(json.dumps({"type": "ping", "timestamp": 5}))
        assert next(one for one in messages if one["type"] == "pong")["timestamp"] == 5
        terminal.send(json.dumps({"type": "input", "data": "echo $((6 * 7))!\r"}))
        screen = ""
        while "42!" not in screen:
            screen += next(messages)["data"]


def test_an_unknown_session_gets_an_error_and_a_close(sandbox):
    with sandbox.websocket("/v1/shell/ws?session_id=nothing") as terminal:
        [message] = map(json.loads, terminal)
    assert (message["type"], message["code"]) == ("error", "not_found")


def test_metrics_count_calls_and_name_no_sandbox(belljar):
    server = belljar.serve()
    sandbox = server.create()
    for endpoint in [server, sandbox]:
        endpoint.sh("true")
    sandbox.http.request("BREW", "/teapot")
    sandbox.stop()
    page = server.http.get("/metrics").text
    assert 'belljar_http_requests_total{status="200",method="POST",route="/v1/bash/exec"} 2' in page
    assert 'belljar_sandboxes{state="running"} 1' in page
    assert 'belljar_sandboxes{state="stopped"} 1' in page
    assert not any(text in page for text in [sandbox.id, "BREW", "teapot"])


def test_a_refusal_leaves_no_connection_that_only_seems_open(server):
    connection = HTTPConnection(server.http.base_url.host, server.http.base_url.port, timeout=60)
    for path, status in [("/v1/bash/exec", 401), ("/absent", 404)] * 50:
        connection.request("POST", path, body=b"{}")
        reply = connection.getresponse()
        reply.read()
        assert (reply.status, reply.will_close) == (status, False)
    connection.request("POST", "/v1/bash/exec", headers={"Content-Length": str(1 << 20)})
    assert connection.getresponse().will_close
