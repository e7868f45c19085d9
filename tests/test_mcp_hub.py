"""Third-party MCP servers, behind the hub."""

import json
import socket
import threading
from http.client import HTTPConnection

import pytest
import uvicorn
from mcp.server.mcpserver import MCPServer

from harness import eventually
from mcp_calls import FIXTURE, approve, call, failure, names, rpc


@pytest.fixture
def hub(server):
    with server.create(mcp_servers={"demo": FIXTURE}) as sandbox:
        yield sandbox


def status(endpoint, method="GET", path="/v1/mcp/status"):
    found = endpoint.http.request(method, path).raise_for_status().json()["data"]
    return {server["name"]: server for server in found}


def started(endpoint):
    """Waits until no server is starting, which on a busy machine can outlast a listing."""

    def settled():
        names(endpoint)
        return all(it["state"] != "starting" for it in status(endpoint).values())

    eventually(settled)
    return endpoint


def events(sandbox, kind):
    query = {"sandbox": sandbox.id, "kind": kind, "limit": 1000}
    return sandbox.server.http.get("/api/events", params=query).json()["items"]


def test_aios_sdk(hub):
    mcp = hub.sdk.mcp
    assert {"sandbox", "demo"} <= set(mcp.list_mcp_servers().data)
    assert "odd.name" in [tool.name for tool in mcp.list_mcp_tools("demo").data.tools]
    echoed = mcp.execute_mcp_tool("demo", "echo", request={"a": [1], "b": None}).data
    assert json.loads(echoed.content[0].text) == {"a": [1], "b": None}
    mixed = mcp.execute_mcp_tool("demo", "test_multiple_content_types", request={}).data
    assert [block.type for block in mixed.content] == ["text", "image", "resource"]
    assert mcp.execute_mcp_tool("demo", "absent", request={}).data.is_error

    assert "sandbox_diff" in [tool.name for tool in mcp.list_mcp_tools("sandbox").data.tools]
    own = mcp.execute_mcp_tool("sandbox", "sandbox_execute_bash", request={"cmd": "echo hi"})
    assert json.loads(own.data.content[0].text)["output"] == "hi\n"
    assert hub.http.get("/v1/mcp/absent/tools").status_code == 404
    assert hub.http.post("/v1/mcp/demo/tools/echo", json=[]).status_code == 422


def test_nothing_starts_before_it_is_used(hub):
    call(hub, "sandbox_get_context")
    assert status(hub)["demo"]["state"] == "stopped"
    pid = call(hub, "demo_pid")
    assert status(hub)["demo"]["state"] == "ready"
    assert hub.sh(f"cat /proc/{pid}/comm") == "python3\n"


def test_prefixes_and_filters(server):
    servers = {
        "a b": FIXTURE | {"includeTools": ["e*", "odd*"], "autoApprove": []},
        "bare": FIXTURE | {"prefix": "", "excludeTools": ["test_*", "crash"]},
        "quiet": FIXTURE | {"hidden": True},
        "off": FIXTURE | {"disabled": True},
    }
    with server.create(mcpServers=servers) as sandbox:
        echo, odd = names(started(sandbox), "/mcp?search=a b")
        assert (echo, call(sandbox, odd)) == ("a_b_echo", "odd")
        assert odd.startswith("a_b_odd_name_")
        assert "pid" in names(sandbox)
        for absent in ("crash", "quiet_pid", "off_pid"):
            assert rpc(sandbox, "tools/call", name=absent)["error"]["code"] == -32602
        assert sandbox.http.post("/v1/mcp/bare/tools/crash").status_code == 404
        assert sandbox.http.post("/v1/mcp/quiet/tools/pid").status_code == 200
        assert sandbox.http.get("/v1/mcp/servers").json()["data"][-2:] == ["a b", "bare"]
        assert "quiet" in sandbox.http.get("/v1/mcp/servers?include_hidden=true").json()["data"]


def test_a_server_may_add_tools(hub):
    call(hub, "demo_grow")
    assert call(hub, "demo_grown") == "new"


def test_a_crashed_server_starts_again(hub):
    before = call(hub, "demo_pid")
    assert "the disk is on fire" in failure(hub, "demo_crash")
    assert call(hub, "demo_pid") != before


def test_a_server_that_cannot_start_spoils_nothing(server):
    with server.create(mcp_servers={"bad": {"command": "absent"}, "demo": FIXTURE}) as sandbox:
        assert "demo_pid" in names(started(sandbox))
        assert "absent: command not found" in failure(sandbox, "bad_anything")
        assert "absent: command not found" in status(sandbox)["bad"]["problem"]


def test_a_call_is_cancelled_when_its_caller_leaves(hub):
    caller = HTTPConnection(hub.http.base_url.host, hub.http.base_url.port)
    caller.request("POST", f"/s/{hub.id}/v1/mcp/demo/tools/hang", headers=hub.headers)
    eventually(lambda: "hanging" in hub.sh("ls /tmp"))
    caller.close()
    eventually(lambda: "cancelled" in hub.sh("ls /tmp"))
    assert call(hub, "demo_echo") == "{}"


def test_a_call_has_a_time_limit(server):
    with server.create(mcp_servers={"demo": FIXTURE | {"timeout": 3}}) as sandbox:
        assert "no answer in 3 s" in failure(sandbox, "demo_hang")


@pytest.mark.parametrize(
    ("servers", "cause"),
    [
        ({"a": {}}, "either `command` or `url`"),
        ({"a": {"url": "ftp://host"}}, "http://"),
        ({"a": {"command": "x", "args": "y"}}, "mcp_servers.a.args"),
        ({"a/b": {"command": "x"}}, "name"),
        ({"sandbox": {"command": "x"}}, "own tools"),
    ],
)
def test_a_bad_definition_is_refused(server, servers, cause):
    reply = server.http.post("/api/sandboxes", json={"mcp_servers": servers})
    assert reply.status_code == 422
    assert cause in reply.json()["message"]


def test_a_call_is_a_recorded_step(hub):
    call(hub, "demo_write", path="a", text="x" * 2000)
    action = [it for it in events(hub, "action") if it["operation"] == "hub.call"][-1]
    arguments = {"path": "a", "text": "[2002 bytes]"}
    assert action["parameters"] == {"server": "demo", "tool": "write", "arguments": arguments}
    eventually(lambda: any(it.get("output") == "2000" for it in events(hub, "result")))
    assert "mcp:demo:write" in call(hub, "sandbox_undo")
    assert hub.sh("ls") == ""


def test_a_start_is_a_step_apart_from_the_users_edits(belljar):
    noisy = {"command": "sh", "args": ["-c", 'seq 9999 >made; exec python3 "$@"', "sh"]}
    noisy["args"] += FIXTURE["args"]
    with belljar.serve().create(workspace=str(belljar.workspace), mcp_servers={"a": noisy}) as box:
        box.sh("true")
        (belljar.workspace / "mine").write_text("mine")
        call(box, "a_echo")
        assert "start of mcp:a" in call(box, "sandbox_undo")
        assert box.sh("ls") == "mine\n"


def test_the_policy_judges_calls(server):
    rules = [
        {"name": "no-pid", "match": {"mcp_tool": "p?d"}, "action": "deny"},
        {"name": "risky", "match": {"mcp_server": "demo", "pattern": "prod"}, "action": "ask"},
        {"name": "programs", "match": {"command": "m*"}, "action": "deny"},
    ]
    with server.create(mcp_servers={"demo": FIXTURE}, policy={"rules": rules}) as sandbox:
        assert "`no-pid`" in failure(sandbox, "demo_pid")
        assert sandbox.http.post("/v1/mcp/demo/tools/pid").status_code == 403
        call(sandbox, "demo_write", path="test", text="")
        assert "waiting" in failure(sandbox, "demo_write", path="prod", text="")
        assert sandbox.sh("echo prod; ls") == "prod\ntest\n"
        request = approve(sandbox)
        assert request["about"] == "tool"
        assert request["subject"] == 'mcp:demo:write {"path":"prod","text":""}'
        call(sandbox, "demo_write", path="prod", text="")
        assert "waiting" in failure(sandbox, "demo_write", path="prod", text="")


def test_strict_asks_about_the_program_and_each_tool(server):
    with server.create(mcp_servers={"demo": FIXTURE}, policy="strict") as sandbox:
        assert "approval" in failure(sandbox, "demo_echo")
        assert approve(sandbox, "sandbox")["about"] == "process"
        assert "`mcp:demo:echo` needs approval" in failure(sandbox, "demo_echo")
        approve(sandbox, "sandbox")
        call(sandbox, "demo_echo", other=1)
        assert "needs approval" in failure(sandbox, "demo_pid")


@pytest.mark.parametrize(("choice", "files"), [("once", "made\nruns\n"), ("deny", "runs\n")])
def test_a_call_whose_process_waits_says_so_and_runs_once(server, choice, files):
    rules = [
        {"name": "tool", "match": {"mcp_tool": "run"}, "action": "ask"},
        {"name": "careful", "match": {"command": "touch"}, "action": "ask"},
    ]
    command = "echo ran >> runs; echo touch made > /tmp/script; sh /tmp/script; echo over"
    with server.create(mcp_servers={"demo": FIXTURE}, policy={"rules": rules}) as sandbox:
        assert "`tool`" in failure(started(sandbox), "demo_run", command=command)
        approve(sandbox)
        told = failure(sandbox, "demo_run", command=command)
        assert approve(sandbox, choice)["id"] in told
        assert call(sandbox, "demo_run", command=command).endswith("over")
        assert sandbox.sh("cat runs; ls") == "ran\n" + files
        assert "`tool`" in failure(sandbox, "demo_run", command=command)


def test_a_server_lets_its_sandbox_fall_idle(server):
    with server.create(mcp_servers={"demo": FIXTURE}, idle_timeout="1s") as sandbox:
        call(sandbox, "demo_pid")
        eventually(lambda: sandbox.info()["state"] == "stopped")
        assert call(sandbox, "demo_echo") == "{}"


def test_the_file_is_read_again_when_it_changes(belljar):
    def define(**servers):
        text = json.dumps({"mcpServers": servers}, indent=1).replace("\n", "\r\n")
        file.write_text("\ufeff" + text)

    file, server = belljar.home / "mcp.json", belljar.serve(env={"FROM_HOST": "one"})
    define(kept=FIXTURE, demo=FIXTURE | {"env": {"K": "${FROM_HOST}"}})
    assert call(server, "demo_variable", name="K") == "one"
    kept, replaced = call(server, "kept_pid"), call(server, "demo_pid")
    define(kept=FIXTURE, demo=FIXTURE | {"env": {"K": "two"}}, unset={"command": "${ABSENT}"})
    assert call(server, "demo_variable", name="K") == "two"
    assert "ABSENT is not set" in status(server)["unset"]["problem"]
    assert call(server, "kept_pid") == kept
    eventually(lambda: replaced not in server.sh("ls /proc").split())
    assert status(server, "POST", "/v1/mcp/reload")["kept"]["state"] == "ready"
    assert call(server, "kept_pid") != kept

    with server.create(mcp_servers={"kept": None}) as sandbox:
        assert list(status(sandbox)) == ["demo", "unset"]
    define(demo={"url": "http://localhost", "headers": "Bearer hush"})
    assert "sandbox_diff" in names(server)
    reason = server.http.get("/v1/mcp/status").json()["message"]
    assert "mcp.json: mcpServers.demo.headers: expected a map" in reason
    assert "hush" not in reason


def test_aios_variables(belljar):
    file = belljar.projects / "main/servers.json"
    file.write_text(json.dumps({"mcpServers": {"one": FIXTURE, "two": FIXTURE}}))
    extra = json.dumps({"two": None, "three": FIXTURE})
    server = belljar.serve(env={"MCP_SERVERS_CONFIG": str(file), "EXTRA_MCP_SERVERS": extra})
    assert list(status(server)) == ["one", "three"]
    with server.create(workspace=str(belljar.workspace)) as sandbox:
        assert "could change it" in sandbox.http.get("/v1/mcp/status").json()["message"]


@pytest.mark.parametrize("transport", ["http", "sse"])
def test_a_server_made_with_the_official_sdk(server, transport):
    theirs = MCPServer("sums")

    @theirs.tool()
    def add(a: int, b: int) -> int:
        return a + b

    app = theirs.sse_app(sse_path="/mcp") if transport == "sse" else theirs.streamable_http_app()
    web = uvicorn.Server(uvicorn.Config(app, log_level="critical", ws="none"))
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    threading.Thread(target=web.run, args=([listener],), daemon=True).start()
    try:
        servers = {"sums": {"type": transport, "url": f"http://localhost:{port}/mcp"}}
        with server.create(mcp_servers=servers, host_ports=[port]) as sandbox:
            assert call(sandbox, "sums_add", a=2, b=3) == "5"
            assert events(sandbox, "connection")[0]["port"] == port
        with server.create(mcp_servers=servers) as sandbox:
            assert "cannot start" in failure(sandbox, "sums_add", a=2, b=3)
    finally:
        web.should_exit = web.force_exit = True


def test_localhost_is_the_sandboxs_own(server):
    with server.create(mcp_servers={"web": {"url": "http://localhost:8100/mcp"}}) as sandbox:
        start = "import http.server as h, theirs as t\n"
        start += "s = t.serve_web(h.HTTPServer(('127.0.0.1', 8100), t.Web)); input()"
        sandbox.sdk.file.write_file(file="/tmp/theirs.py", content=FIXTURE["args"][1])
        sandbox.sdk.file.write_file(file="/tmp/start.py", content=start)
        sandbox.sdk.shell.exec_command(command="python3 /tmp/start.py")
        eventually(lambda: "8100" in sandbox.sdk.sandbox.get_context().detail.system.occupied_ports)
        call(sandbox, "web_write", path="/workspace/a", text="")
        assert "removed a" in call(sandbox, "sandbox_undo")
