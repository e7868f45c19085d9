"""Past the limits of docs/limits.md comes a clear refusal, from a server with little memory."""

import contextlib
import http.client
import io
import json
import resource
import socket
import subprocess
import threading
import zipfile

import httpx
import pytest
from websockets.exceptions import ConnectionClosedError

import cells
import documents
from harness import PATIENCE, Belljar, Endpoint

KIB, MIB = 1 << 10, 1 << 20
MEMORY = 512 * MIB


@pytest.fixture(scope="module")
def server():
    settings = '[sandbox]\nmax_sessions = 3\nunattended = true\nlimits = { memory = "256M" }'
    with Belljar(settings=settings) as belljar:
        server = belljar.serve()
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (MEMORY, resource.RLIM_INFINITY))
        server.sh("touch /dev/shm/alive; yes | head -c 17M > /tmp/long; echo x > /tmp/short")
        hook = {"trigger": {"source": "webhook"}, "command": "true"}
        server.http.put("/api/automations/any", json=hook).raise_for_status()
        yield server
        server.sh("test -e /dev/shm/alive")


def many(count, make):
    return [make(number) for number in range(count)]


def volume(number):
    return {"name": f"v{number}", "target": f"/mnt/{number}"}


CREATE, BASH, ACTION = "POST /api/sandboxes", "POST /v1/bash/exec", "POST /v1/browser/actions"
SECRET, SOME_SECRET = "PUT /api/secrets/A", {"value": "x" * 8, "hosts": ["a.test"]}
TOO_MUCH = [
    (CREATE, {"env": {"A": "x" * 128 * KIB}}, "128 KiB"),
    (CREATE, {"labels": dict(many(65, lambda n: (f"k{n}", "v")))}, "64"),
    (CREATE, {"labels": {"k": "v" * 1025}}, "1024"),
    (CREATE, {"volumes": many(65, volume)}, "64"),
    (CREATE, {"idempotency_key": "k" * 257}, "256"),
    (CREATE, {"host_ports": many(65, lambda n: 40_000 + n)}, "64"),
    (CREATE, {"mcp_servers": dict(many(65, lambda n: (f"s{n}", {"command": "true"})))}, "64"),
    (CREATE, {"limits": {"memory": "15M"}}, "16M"),
    (CREATE, {"limits": {"processes": 7}}, "at least 8"),
    (CREATE, {"limits": {"disk": "1K"}}, "1M"),
    ("POST /api/sandboxes/default/checkpoints", {"name": "n" * 65}, "64"),
    ("POST /api/templates", {"sandbox": "default", "name": "n" * 65}, "64"),
    ("GET /api/sandboxes?limit=1001", None, "1000"),
    ("GET /api/events?limit=1001", None, "1000"),
    (SECRET, SOME_SECRET | {"value": "x" * (16 * KIB + 1)}, "16"),
    (SECRET, SOME_SECRET | {"hosts": many(65, lambda n: f"h{n}.test")}, "64"),
    ("POST /v1/sandbox/hooks", {"name": "h", "command": "x" * 4097}, "4096"),
    (BASH, {"command": "true", "session_id": "s" * 257}, "256"),
    (BASH, {"command": "true", "env": {"A": "x" * 128 * KIB}}, "128 KiB"),
    (BASH, {"command": ": " + "x" * 4 * MIB}, "4 MiB"),
    (BASH, {"command": "( " * 65 + "true" + " )" * 65}, "nest"),
    (BASH, {"command": "true", "more": [0] * 8_000_000}, "2000000 values"),
    (BASH, b"[" * 200 + b"]" * 200, "recursion limit"),
    ("POST /mcp", {"more": [0] * 8_000_000}, "2000000 values"),
    ("POST /v1/shell/sessions/create", {"id": "s" * 201}, "200"),
    ("POST /v1/jupyter/sessions/create", {"session_id": "s" * 257}, "256"),
    ("POST /v1/code/execute", {"language": "python", "code": "1", "timeout": 301}, "300"),
    ("POST /v1/file/read", {"file": "/tmp/long"}, "16.0 MiB"),
    ("POST /v1/file/replace", {"file": "/tmp/long", "old_str": "y", "new_str": "n"}, "16.0 MiB"),
    ("POST /v1/file/search", {"file": "/tmp/short", "regex": r"(\w{999}){999}"}, "limit"),
    (ACTION, {"action_type": "TYPING", "text": "x" * 5001}, "5000"),
    (ACTION, {"action_type": "HOTKEY", "keys": list("abcdefghi")}, "8 keys"),
    (ACTION, {"action_type": "SCROLL", "dy": 1001}, "1000"),
    (ACTION, {"action_type": "WAIT", "duration": 601}, "600"),
]


def refusal(reply):
    """Some refusals have status 200, as in AIO."""
    answer = reply.json()
    assert not reply.is_server_error
    if answer["success"]:
        assert answer["data"]["exit_code"] == 126
        return answer["data"]["stderr"]
    return answer["message"]


@pytest.mark.parametrize(
    ("route", "body", "limit"), TOO_MUCH, ids=[f"{row[0]} {row[2]}" for row in TOO_MUCH]
)
def test_a_value_past_its_limit(server, route, body, limit):
    options = {"content": body} if isinstance(body, bytes) else {"json": body}
    assert limit in refusal(server.http.request(*route.split(), **options))


@pytest.mark.parametrize(
    ("route", "limit"),
    [
        (BASH, 160 * MIB),
        ("POST /mcp", 64 * MIB),
        ("POST /api/conversations", 8 * MIB),
        ("POST /hooks/any", 5 * MIB),
        (CREATE, MIB),
        ("PUT /api/automations/a", 256 * KIB),
        (SECRET, 128 * KIB),
        ("POST /api/approvals/any", 64 * KIB),
    ],
)
def test_a_body_past_its_limit_is_refused_before_it_is_sent(server, route, limit):
    address = server.url.removeprefix("http://")
    with contextlib.closing(http.client.HTTPConnection(address, timeout=PATIENCE)) as client:
        client.request(*route.split(), headers=server.headers | {"Content-Length": limit + 1})
        reply = client.getresponse()
        size = f"{limit / MIB} MiB" if limit >= MIB else f"{limit / KIB} KiB"
        assert reply.status == 413 and size in reply.read().decode()


@pytest.mark.parametrize(
    ("route", "make", "limit"),
    [
        ("/v1/bash/sessions/create", lambda n: {"session_id": f"s{n}"}, 3),
        ("/v1/shell/sessions/create", lambda n: {"id": f"s{n}"}, 3),
        ("/v1/sandbox/hooks", lambda n: {"name": f"h{n}", "command": "true"}, 50),
        ("/v1/file/watch", lambda n: {"path": "/tmp", "exclude": [f"e{n}"]}, 128),
        ("/v1/proxy/mappings", lambda n: {"source": f"h{n}.test", "target": "8000"}, 256),
        ("/v1/proxy/excludes", lambda n: {"pattern": f"h{n}.test"}, 256),
    ],
)
def test_one_more_than_a_count_allows(sandbox, route, make, limit):
    for number in range(limit):
        assert sandbox.http.post(route, json=make(number)).json()["success"]
    assert str(limit) in refusal(sandbox.http.post(route, json=make(limit)))


def test_too_many_headers(server):
    headers = dict(many(101, lambda n: (f"x-{n}", "1")))
    assert server.http.get("/healthz", headers=headers).status_code == 431


def test_a_terminals_message_past_its_limit(server):
    with server.websocket() as terminal, pytest.raises(ConnectionClosedError):
        terminal.send(bytes(4 * MIB + 1))
        while True:
            terminal.recv(PATIENCE)


def word_with(body):
    """A Word file with another body."""
    start = b'<w:document xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main">'
    source, buffer = zipfile.ZipFile(io.BytesIO(documents.word())), io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name in set(source.namelist()) - {"word/document.xml"}:
            archive.writestr(name, source.read(name))
        with archive.open("word/document.xml", "w") as part:
            for piece in [start, b"<w:body>", *body, b"</w:body></w:document>"]:
                part.write(piece)
    return buffer.getvalue()


def pdf_with(objects):
    return documents.pdf("text").replace(b"/Type /Catalog", b"/Type /Catalog /A " + objects)


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("bomb.docx", lambda: word_with([b" " * MIB] * 300)),
        ("deep.docx", lambda: word_with([b"<w:tbl><w:tr><w:tc>" * 100_000])),
        ("deep.pdf", lambda: pdf_with(b"[" * 100_000 + b"]" * 100_000)),
        ("deep.ipynb", lambda: b'{"cells":' + b"[" * 100_000),
        ("wide.csv", lambda: b"a," * 100_000 + b"\n" + b"a,b\n" * 100_000),
        ("vast.xlsx", documents.vast_workbook),
    ],
)
def test_a_hostile_document_costs_only_its_own_conversion(server, name, make):
    assert server.sdk.file.upload_file(file=make(), path=f"/tmp/{name}").success
    reply = server.http.post("/v1/util/convert_to_markdown", json={"uri": f"/tmp/{name}"})
    assert reply.status_code in (200, 400, 413) and len(reply.content) < 17 * MIB
    assert "crashed" not in reply.text and "stopped after" not in reply.text
    assert server.sdk.util.convert_to_markdown(uri="data:,next").data == "next"


def call_numbered(number):
    call = {"index": number, "id": "a", "function": {"name": "n", "arguments": ""}}
    return f"data: {json.dumps({'choices': [{'delta': {'tool_calls': [call]}}]})}\n\n".encode()


@pytest.mark.parametrize(
    ("status", "start", "repeated", "cause"),
    [
        (400, b"", b"x", "status 400: xxx"),
        (200, b"data: ", b"x", "more than 8 MiB"),
        (200, b"data: [" + b"0," * 300_000 + b"0]\n\n", b"\n", "200,000 values"),
        (200, call_numbered(4_000_000_000), b"\n", "too many tool calls"),
    ],
    ids=["error", "event", "values", "calls"],
)
def test_a_model_server_cannot_fill_the_memory(belljar, status, start, repeated, cause):
    def answer():
        with contextlib.suppress(OSError), listener.accept()[0] as client:
            client.recv(1)
            client.sendall(f"HTTP/1.1 {status} Fine\r\n\r\n".encode() + start)
            while True:
                client.sendall(repeated * MIB)

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, resource.RLIM_INFINITY))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=answer, daemon=True).start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        env = {"BELLJAR_MODEL": "openai/any", "BELLJAR_MODEL_URL": url}
        done = belljar.run("agent", "task", env=env, preexec_fn=cap, start_new_session=True)
    assert done.returncode == 1 and cause in done.stdout, done.stdout + done.stderr


def until_refused(send):
    """The statuses before the first 429, and that reply."""
    statuses = []
    while (reply := send()).status_code != 429:
        statuses.append(reply.status_code)
        assert len(statuses) < 100
    assert reply.json()["code"] == "rate_limited" and 1 <= int(reply.headers["Retry-After"]) <= 60
    return statuses, reply


def test_each_key_has_its_own_rate_and_a_refused_call_never_ran(install):
    server = install(settings="[server]\nrequests_per_minute = 10").serve()
    sandbox = server.create()
    keys = [server.http.post(f"{sandbox.api_path}/keys").json()["key"] for _ in range(2)]
    busy, other = (Endpoint(sandbox.url, key) for key in keys)
    ticket = busy.http.post("/tickets").json()["ticket"]
    sent = []

    def send():
        url, body = f"{sandbox.url}/v1/bash/exec", {"command": "echo >> ran"}
        sent.append(None)
        if len(sent) > 5:
            return busy.http.post("/v1/bash/exec", json=body)
        return httpx.post(url, params={"ticket": ticket}, json=body, trust_env=False, verify=False)

    statuses, reply = until_refused(send)
    assert set(statuses) == {200} and "server.requests_per_minute" in reply.text
    assert int(other.sh("wc -l < ran")) == len(statuses) >= 9
    assert len(cells.events(sandbox, "action")) == len(statuses) + 1


@pytest.mark.parametrize(("key", "then"), [("k" * 24, 200), ("short", 429)])
def test_guessing_is_slowed_and_shuts_out_only_a_key_that_could_be_guessed(install, key, then):
    belljar = install(settings="[server]\nfailed_sign_ins_per_minute = 1")
    server = belljar.serve(env={"BELLJAR_API_KEY": key})
    stranger, owner = (Endpoint(server.url, text).http for text in ["wrong", key])
    assert until_refused(lambda: stranger.get("/auth"))[0] == [401]
    assert stranger.post("/api/session", json={"key": "wrong"}).status_code == 429
    assert owner.get("/auth").status_code == then
    assert owner.post("/api/session", json={"key": key}).status_code == then


def test_idle_connections_leave_descriptors_for_sandboxes(belljar):
    def cap():
        resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))

    options = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "preexec_fn": cap}
    with contextlib.ExitStack() as cleanup:
        process = cleanup.enter_context(belljar.popen("serve", "--listen", "0", **options))
        cleanup.callback(process.terminate)
        client = Endpoint(process.stdout.readline().strip(), belljar.key).http
        address = client.base_url.host, client.base_url.port
        with contextlib.closing(http.client.HTTPConnection(*address, timeout=PATIENCE)) as first:
            first.connect()
            for _ in range(250):
                cleanup.enter_context(socket.create_connection(address))
            first.request("POST", "/api/sandboxes", headers=client.headers)
            assert first.getresponse().status == 201
