"""Kills, and clients that stall. tests/slow/test_kills.py kills many more, and the browser too."""

import contextlib
import hashlib
import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import cells
from faults import figure, survive
from harness import PATIENCE, Belljar, eventually


def test_kills_lose_nothing_and_repeat_nothing(belljar):
    survive(belljar, ["shell", "guest", "kernel", "shell", "server"], seed=1)


@pytest.fixture(scope="module")
def server():
    with Belljar() as belljar:
        yield belljar.serve()


@contextlib.contextmanager
def unnoticed(sandbox):
    """For while a client stalls with 100 MB or more under way."""
    pid = sandbox.server.process.pid
    before = figure(pid, "RssAnon")
    yield
    for endpoint in [sandbox, sandbox.server] * 3:
        assert endpoint.sh("echo hi") == "hi\n"

    def is_at_rest():
        size = figure(pid, "RssAnon")
        time.sleep(0.2)
        return figure(pid, "RssAnon") <= size

    eventually(is_at_rest)
    assert figure(pid, "RssAnon") - before < 64 << 20


def test_a_stalled_download(sandbox):
    digest = sandbox.sh("head -c 128M /dev/urandom | tee /tmp/f | md5sum").split()[0]
    request = sandbox.http.build_request("GET", "/v1/file/download?path=/tmp/f")
    with unnoticed(sandbox):
        reply = sandbox.http.send(request, stream=True)
    assert hashlib.md5(reply.read()).hexdigest() == digest


def test_a_stalled_upload_replaces_nothing(sandbox):
    sandbox.sh("echo old > f")
    part = '--b\r\nContent-Disposition: form-data; name="{}\r\n\r\n{}'
    form = part.format('path"', "/workspace/f\r\n") + part.format('file"; filename="f"', "")
    head = (
        f"POST /s/{sandbox.id}/v1/file/upload HTTP/1.1\r\nHost: localhost\r\n"
        f"Authorization: Bearer {sandbox.key}\r\nContent-Length: 999999999\r\n"
        "Content-Type: multipart/form-data; boundary=b\r\n\r\n"
    )
    address = sandbox.http.base_url.host, sandbox.http.base_url.port
    with socket.create_connection(address, PATIENCE) as client, unnoticed(sandbox):
        client.sendall((head + form).encode() + bytes(128 << 20))
    assert sandbox.sh("cat f") == "old\n"
    eventually(lambda: sandbox.sh("ls -A") == "f\n")


def test_a_stalled_stream_of_output(sandbox):
    body = {"command": "yes $(seq 30) | head -c 100M; echo once >> ran"}
    options = {"json": body, "headers": {"Accept": "text/event-stream"}}
    with unnoticed(sandbox):
        request = sandbox.http.build_request("POST", "/v1/shell/exec", **options)
        reply = sandbox.http.send(request, stream=True)
        eventually(lambda: sandbox.sh("cat ran; true"))
    assert b'"exit_code":0' in reply.read()[-100_000:]
    assert sandbox.sh("cat ran") == "once\n"


def test_a_stalled_follower_of_the_log_misses_nothing(sandbox):
    query = {"sandbox": sandbox.id, "kind": "action", "follow": True, "text": "marked"}
    with sandbox.server.http.stream("GET", "/api/events", params=query) as reply:
        for number in range(40):
            sandbox.sh(f": marked {number} # {'x' * 100_000}")
        lines = (line for line in reply.iter_lines() if line.startswith("data:"))
        for number in range(40):
            assert f": marked {number} #" in next(lines)


def test_a_stalled_terminal(sandbox):
    with sandbox.websocket("/v1/shell/ws?protocol=binary", max_queue=1) as terminal:
        with unnoticed(sandbox):
            terminal.send(b"yes $(seq 30) | head -c 100M; echo $((6 * 7))end | tee ran\r")
            eventually(lambda: sandbox.sh("cat ran; true"))
        shown = b""
        while b"42end" not in shown:
            message = terminal.recv(PATIENCE)
            shown = shown[-9:] + (message if isinstance(message, bytes) else b"")


def test_a_stalled_mcp_client_gets_every_answer_once(sandbox):
    sandbox.sh(r"(printf '\x89PNG\r\n\x1a\n'; head -c 300K /dev/urandom) > /tmp/f.png")
    about = {"name": "test", "version": "1"}
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": about}
    view = {"command": "view", "path": "/tmp/f.png"}
    call = {"name": "sandbox_str_replace_editor", "arguments": view}
    with sandbox.websocket("/mcp/ws", max_queue=1, compression=None) as client:

        def send(method, **more):
            client.send(json.dumps({"jsonrpc": "2.0", "method": method} | more))

        send("initialize", id="hello", params=hello)
        client.recv(PATIENCE)
        send("notifications/initialized")
        with unnoticed(sandbox):
            for number in range(300):
                send("tools/call", id=number, params=call)
            eventually(lambda: len(cells.events(sandbox, "action")) > 40)
        # The others wait until it reads again.
        assert len(cells.events(sandbox, "action")) < 300
        answers = [json.loads(client.recv(PATIENCE)) for _ in range(300)]
    assert sorted(answer["id"] for answer in answers) == list(range(300))
    assert {answer["result"]["content"][-1]["type"] for answer in answers} == {"image"}


def test_a_program_that_waits_for_approval_holds_up_no_other_service(server):
    policy = {"rules": [{"name": "careful", "match": {"command": "Xvnc"}, "action": "ask"}]}
    with server.create(policy=policy) as sandbox, ThreadPoolExecutor() as pool:
        picture = pool.submit(sandbox.http.get, "/v1/browser/screenshot")
        eventually(lambda: cells.events(sandbox, "approval"))
        assert sandbox.sdk.util.convert_to_markdown(uri="data:,served").data == "served"
        cells.answer(sandbox, "deny")
        assert "Xvnc" in picture.result().json()["message"]


@pytest.mark.unjudged
def test_a_browser_that_can_start_no_page_is_replaced(sandbox):
    def answers():
        body = {"expression": "6 * 7", "timeout": 5}
        return sandbox.http.post("/v1/browser/page/evaluate", json=body).json()["data"] == 42

    def browser():
        return sandbox.sh("pgrep -of 'remote-debugging-pip[e]'; true")

    eventually(answers)
    first = browser()
    sandbox.sh(f"kill -9 $(pgrep -P {int(first)} -f 'type=zygot[e]' | tail -1)")
    eventually(lambda: browser() != first)
    eventually(answers)
