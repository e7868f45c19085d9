"""Calls tools as AIO's clients do: one POST, with no handshake."""

import json
from pathlib import Path

FIXTURE = {
    "command": "python3",
    "args": ["-c", Path(__file__).with_name("mcp_server.py").read_text()],
}


def rpc(endpoint, method, path="/mcp", **params):
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    reply = endpoint.http.post(path, json=message)
    assert reply.headers["Content-Type"] == "application/json", reply.text
    return reply.raise_for_status().json()


def names(endpoint, path="/mcp"):
    return [tool["name"] for tool in rpc(endpoint, "tools/list", path)["result"]["tools"]]


def result(endpoint, tool, /, **arguments):
    reply = rpc(endpoint, "tools/call", name=tool, arguments=arguments)
    assert "result" in reply, reply
    return reply["result"]


def call(endpoint, tool, /, **arguments):
    """The text of a call that must succeed."""
    found = result(endpoint, tool, **arguments)
    assert not found["isError"], found
    return "".join(block["text"] for block in found["content"])


def failure(endpoint, tool, /, **arguments):
    found = result(endpoint, tool, **arguments)
    assert found["isError"], found
    return "".join(block["text"] for block in found["content"])


def bash(endpoint, cmd, **arguments):
    return json.loads(call(endpoint, "sandbox_execute_bash", cmd=cmd, **arguments))


def approve(sandbox, choice="once"):
    """Answers the one request that waits, and returns it."""
    api = sandbox.server.http
    (request,) = api.get("/api/approvals", params={"sandbox": sandbox.id}).json()["items"]
    api.post(f"/api/approvals/{request['id']}", json={"choice": choice}).raise_for_status()
    return request
