"""MCP's official clients and conformance suite, and a real third-party server."""

import asyncio
import json
import subprocess
from subprocess import PIPE

import pytest
from mcp import Client, StdioServerParameters
from mcp.client.sse import sse_client
from websockets.exceptions import ConnectionClosed

from harness import PATIENCE, REPOSITORY, Endpoint
from mcp_calls import FIXTURE, call, rpc

NODE = REPOSITORY / "target/components/node/bin/node"
PACKAGES = REPOSITORY / "target/mcp"
# Belljar declares only `tools`, and passes no server's request for sampling or elicitation on.
SCENARIOS = [
    "dns-rebinding-protection",
    "json-schema-2020-12",
    "ping",
    "server-initialize",
    "server-sse-multiple-streams",
    "tools-call-audio",
    "tools-call-embedded-resource",
    "tools-call-error",
    "tools-call-image",
    "tools-call-mixed-content",
    "tools-call-simple-text",
    "tools-call-with-progress",
    "tools-list",
]
HELLO = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "test", "version": "1"},
}


@pytest.fixture(scope="module")
def hub(server):
    with server.create(mcp_servers={"fixture": FIXTURE | {"prefix": ""}}) as sandbox:
        call(sandbox, "echo")
        yield sandbox


class Session:
    """Speaks JSON-RPC by a function that sends a line and one that reads one."""

    def __init__(self, send, read):
        self.send, self.read = send, read
        self.ask("initialize", **HELLO)
        send(json.dumps({"jsonrpc": "2.0", "method": "notifications/initialized"}))

    def ask(self, method, **params):
        self.send(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}))
        return json.loads(self.read())["result"]

    def tool(self, name, **arguments):
        return self.ask("tools/call", name=name, arguments=arguments)["structuredContent"]


def on_streams(process):
    return Session(
        lambda line: print(line, file=process.stdin, flush=True), process.stdout.readline
    )


@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize("transport", ["http", "sse", "stdio"])
def test_the_python_client(hub, transport, mode):
    belljar, updates = hub.server.belljar, []
    arguments = ["mcp", "--sandbox", hub.id]
    servers = {
        "http": lambda: f"{hub.url}/mcp?api_key={hub.key}",
        "sse": lambda: sse_client(f"{hub.url}/mcp/sse", headers=hub.headers),
        "stdio": lambda: StdioServerParameters(
            command=str(belljar.binary), args=arguments, env=belljar.env
        ),
    }

    async def note(progress, total, message):
        updates.append(progress)

    async def use():
        async with Client(servers[transport](), mode=mode) as client:
            listed = {tool.name for tool in (await client.list_tools()).tools}
            assert {"sandbox_execute_bash", "echo"} < listed
            await client.call_tool("test_tool_with_progress", progress_callback=note)
            return await client.call_tool("sandbox_execute_bash", {"cmd": "echo hi"})

    assert asyncio.run(use()).structured_content["output"] == "hi\n"
    assert updates == [0, 50, 100]


def test_the_typescript_client(hub):
    belljar = hub.server.belljar
    argv = [NODE, REPOSITORY / "tests/mcp_client.mjs", PACKAGES, hub.url, hub.key, belljar.binary]
    done = subprocess.run(argv, **belljar.process_options(capture_output=True, timeout=PATIENCE))
    assert (done.returncode, done.stdout.split()) == (0, ["http", "sse", "ws", "stdio"]), (
        done.stderr
    )


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_conformance(hub, scenario, tmp_path):
    suite = PACKAGES / "node_modules/.bin/conformance"
    url = f"{hub.url}/mcp?api_key={hub.key}"
    argv = [NODE, suite, "server", "--url", url, "--scenario", scenario]
    options = {"capture_output": True, "timeout": PATIENCE, "cwd": tmp_path}
    done = subprocess.run(argv, **hub.server.belljar.process_options(**options))
    assert done.returncode == 0, done.stdout + done.stderr
    assert " 0 failed" in done.stdout


def test_the_filesystem_server_from_npm(belljar):
    program = "/mnt/npm/node_modules/@modelcontextprotocol/server-filesystem/dist/index.js"
    files = {"command": "/var/opt/belljar/node/bin/node", "args": [program, "/workspace"]}
    (belljar.home / "mcp.json").write_text(json.dumps({"mcpServers": {"fs": files}}))
    belljar.configure(f'[sandbox]\nmounts = [{{ source = "{PACKAGES}", target = "/mnt/npm" }}]')
    server = belljar.serve("--workspace", belljar.workspace)
    server.sh("echo from the shell >a")
    assert call(server, "fs_read_text_file", path="/workspace/a") == "from the shell\n"
    call(server, "fs_write_file", path="/workspace/a", content="from the server")
    assert (belljar.workspace / "a").read_text() == "from the server"
    assert belljar.run("undo").returncode == 0
    assert (belljar.workspace / "a").read_text() == "from the shell\n"


def test_belljar_mcp_works_on_the_project_and_waits_for_approval(belljar):
    with belljar.popen("mcp", "--policy", "strict", stdin=PIPE, stdout=PIPE) as process:
        session = on_streams(process)
        assert session.tool("sandbox_execute_bash", cmd="touch made")["status"] == "running"
        (request,) = json.loads(belljar.run("approvals", "--json").stdout)
        assert belljar.run("approve", request["id"]).returncode == 0
        assert session.tool("sandbox_shell_read", wait=50)["exit_code"] == 0
    assert process.returncode == 0
    assert (belljar.workspace / "made").exists()
    assert request["sandbox"] not in belljar.run("ls").stdout


def test_a_session_hears_of_a_server_that_was_late(server):
    script = 'until [ -e /tmp/go ]; do sleep 0.1; done; exec python3 "$@"'
    late = {"command": "sh", "args": ["-c", script, "sh", *FIXTURE["args"]]}
    with server.create(mcp_servers={"late": late}) as sandbox, sandbox.websocket("/mcp/ws") as ws:
        session = Session(ws.send, lambda: ws.recv(PATIENCE))
        assert "late_echo" not in str(session.ask("tools/list"))
        sandbox.sh("touch /tmp/go")
        assert json.loads(session.read())["method"] == "notifications/tools/list_changed"
        assert "late_echo" in str(session.ask("tools/list"))


def test_null_stands_for_no_arguments(sandbox):
    parameters = {"name": "sandbox_shell_list", "arguments": None}
    with sandbox.websocket("/mcp") as socket:
        in_session = Session(socket.send, socket.recv).ask("tools/call", **parameters)
    for result in [in_session, rpc(sandbox, "tools/call", **parameters)["result"]]:
        assert result["structuredContent"] == {"sessions": {}}


def test_a_socket_survives_nonsense_and_ends_with_its_key(sandbox):
    key = sandbox.server.http.post(f"{sandbox.api_path}/keys").json()
    with Endpoint(sandbox.url, key["key"]).websocket("/mcp") as socket:
        session = Session(socket.send, lambda: socket.recv(PATIENCE))
        socket.send("nonsense")
        assert json.loads(session.read())["error"]["code"] == -32700
        assert session.ask("ping") == {}
        sandbox.server.http.delete(f"{sandbox.api_path}/keys/{key['id']}").raise_for_status()
        with pytest.raises(ConnectionClosed):
            session.ask("ping")
