"""Capabilities, operations and tools that are switched off."""

import pytest
from websockets.exceptions import InvalidStatus

from harness import Endpoint
from mcp_calls import FIXTURE, call, failure, names

COMMAND = {"command": "true"}


def with_key(sandbox, *disable):
    made = sandbox.server.http.post(f"{sandbox.api_path}/keys", json={"disable": disable})
    return Endpoint(sandbox.url, made.raise_for_status().json()["key"])


def refused_socket(endpoint, path, **options):
    with pytest.raises(InvalidStatus) as refusal:
        endpoint.websocket(path, **options).close()
    return refusal.value.response.status_code == 403


def test_a_capability_is_off_everywhere(server):
    with server.create(disable=["shell"]) as sandbox:
        for _ in range(2):
            assert sandbox.http.post("/v1/bash/exec", json=COMMAND).status_code == 403
            assert sandbox.http.post("/v1/shell/exec", json=COMMAND).status_code == 403
            assert refused_socket(sandbox, "/v1/shell/ws")
            assert not [name for name in names(sandbox) if "shell" in name or "bash" in name]
            assert "switched off" in failure(sandbox, "sandbox_execute_bash", cmd="true")
            assert sandbox.sdk.file.list_path(path="/workspace").success
            sandbox.stop()
        assert sandbox.info()["disable"] == ["shell"]
        fork = server.http.post(f"{sandbox.api_path}/fork").json()["id"]
        assert server.http.post(f"/s/{fork}/v1/bash/exec", json=COMMAND).status_code == 403
        server.http.delete(f"/api/sandboxes/{fork}", params={"force": True})


def test_a_tool_takes_its_operations_with_it(server):
    with server.create(disable=["sandbox_str_replace_editor", "file.write"]) as sandbox:
        view = {"command": "view", "path": "/workspace"}
        assert sandbox.http.post("/v1/file/str_replace_editor", json=view).status_code == 403
        assert "sandbox_str_replace_editor" not in names(sandbox)
        tool, path = "sandbox_file_operations", "/workspace"
        assert "file.write is" in failure(sandbox, tool, action="write", path=path, content="")
        call(sandbox, tool, action="list", path=path)


def test_a_key_and_its_tickets_have_switches_of_their_own(sandbox):
    limited = with_key(sandbox, "shell")
    assert limited.http.post("/v1/bash/exec", json=COMMAND).status_code == 403
    assert "sandbox_execute_bash" not in names(limited)
    ticket = limited.http.post("/tickets").json()["ticket"]
    assert refused_socket(limited, f"/v1/shell/ws?ticket={ticket}", additional_headers={})
    assert "sandbox_execute_bash" in names(sandbox)
    sandbox.sh("true")


def test_mcp_the_hub_and_its_parts(server):
    with server.create(mcp_servers={"one": FIXTURE, "two": FIXTURE}) as sandbox:
        without = with_key(sandbox, "mcp")
        assert without.http.post("/mcp", json={}).status_code == 403
        assert without.http.get("/mcp/sse").status_code == 403
        assert refused_socket(without, "/mcp")
        for name in ("hub", "mcp:one", "mcp:one:pid"):
            limited = with_key(sandbox, name)
            assert limited.http.post("/v1/mcp/one/tools/pid").status_code == 403
            assert "one_pid" not in names(limited)
        call(limited, "one_echo")
        assert (
            with_key(sandbox, "mcp:one:a/b").http.post("/v1/mcp/one/tools/a%2Fb").status_code == 403
        )
        call(with_key(sandbox, "mcp:one"), "two_pid")


@pytest.mark.parametrize("name", ["shel", "approval.answer", "file.", ""])
def test_an_unknown_name_is_refused(server, sandbox, name):
    for path in ("/api/sandboxes", f"{sandbox.api_path}/keys"):
        reply = server.http.post(path, json={"disable": [name]})
        assert reply.status_code == 422
        assert reply.json()["message"].startswith("disable: ")


def test_the_settings_and_the_command_line(install):
    belljar = install(settings='[sandbox]\ndisable = ["files"]')
    id = belljar.run("create", "--disable", "bash,undo").stdout.strip()
    server = belljar.serve()
    assert server.http.post("/v1/file/list", json={"path": "/"}).status_code == 403
    assert server.http.post(f"/s/{id}/v1/bash/exec", json=COMMAND).status_code == 403
    server.sh("true")


@pytest.mark.parametrize(
    ("name", "request_line", "tool"),
    [
        ("code", "POST /v1/jupyter/sessions/create", "sandbox_execute_code"),
        ("code", "GET /jupyter/api", None),
        ("jupyterlab", "GET /jupyter/api", None),
        ("browser", "GET /cdp/json/version", "browser_get_info"),
        ("desktop", "GET /v1/browser/screenshot", "browser_gui_screenshot"),
        ("previews", "GET /proxy/3000/", None),
        ("editor", "GET /code-server/healthz", None),
        ("skills", "GET /v1/skills/metadatas", "sandbox_load_skill"),
    ],
)
def test_each_capability_has_a_switch(sandbox, name, request_line, tool):
    limited = with_key(sandbox, name)
    reply = limited.http.request(*request_line.split())
    assert (reply.status_code, "switched off" in reply.text) == (403, True)
    assert not tool or tool in set(names(sandbox)) - set(names(limited))


def test_aios_variables(belljar):
    server = belljar.serve(env={"DISABLE_JUPYTER": "true", "DISABLE_CODE_SERVER": "1"})
    for path in ("/jupyter/api", "/code-server/healthz"):
        assert server.http.get(path).status_code == 403
    assert server.http.get("/v1/jupyter/sessions").status_code == 200
