"""When VS Code and JupyterLab start and stop. test_previews_browser.py uses them."""

import json

import pytest

from harness import eventually
from mcp_calls import approve
from trees import history, post

PATHS = {"code-server": "/code-server/healthz", "jupyterlab": "/jupyter/api/status"}


def running(sandbox, component):
    return f"/var/opt/belljar/{component}/" in sandbox.sh("ps -ewwo args")


@pytest.mark.parametrize("component", PATHS)
def test_a_missing_component_names_the_command(belljar, component):
    server = belljar.serve(env={"BELLJAR_COMPONENTS": None})
    message = server.http.get(PATHS[component]).json()["message"]
    assert f"belljar setup {component}" in message and "a pod" in message


def test_they_start_on_first_use_and_stop_when_idle(install):
    server = install(settings='[server]\neditor_idle_timeout = "1s"').serve()
    for component, path in PATHS.items():
        assert not running(server, component)
        assert server.http.get(path).status_code == 200
        assert running(server, component)
    eventually(lambda: not any(running(server, component) for component in PATHS))
    assert server.http.get(PATHS["code-server"]).status_code == 200


def test_a_save_is_a_step_whose_undo_spares_the_editor(sandbox):
    def started():
        return sandbox.http.get(PATHS["jupyterlab"]).json()["started"]

    sandbox.sh("echo old > note")
    since = started()
    content = {"type": "file", "format": "text", "content": "new"}
    sandbox.http.put("/jupyter/api/contents/note", json=content).raise_for_status()
    assert sandbox.sh("cat note") == "new"
    assert history(sandbox)[-1]["title"] == "edits by jupyterlab"
    post(sandbox, "undo")
    assert (sandbox.sh("cat note"), started()) == ("old\n", since)


def test_a_command_in_a_terminal_is_a_step(sandbox):
    sandbox.sh("echo x > doomed")
    name = sandbox.http.post("/jupyter/api/terminals").json()["name"]
    with sandbox.websocket(f"/jupyter/terminals/websocket/{name}") as terminal:
        terminal.send(json.dumps(["stdin", "rm doomed\r"]))
        eventually(lambda: history(sandbox)[-1]["title"] == "rm doomed")


def test_the_editor_does_not_serve_other_ports_on_its_origin(sandbox):
    assert sandbox.http.get("/code-server/proxy/3000/").status_code == 403


def test_each_can_be_switched_off(server):
    paths = {"editor": "/code-server/", "jupyterlab": "/jupyter", "previews": "/proxy/3000/"}
    with server.create(disable=list(paths)) as sandbox:
        for path in paths.values():
            reply = sandbox.http.get(path)
            assert (reply.status_code, "switched off" in reply.text) == (403, True)


@pytest.mark.parametrize("component", PATHS)
def test_strict_asks_about_an_editor_but_not_its_helpers(server, component):
    with server.create(policy="strict") as sandbox:
        assert "waits for approval" in sandbox.http.get(PATHS[component]).json()["message"]
        assert approve(sandbox)["subject"].startswith(f"/var/opt/belljar/{component}/bin/")
        eventually(lambda: sandbox.http.get(PATHS[component]).status_code == 200)
        assert (
            server.http.get("/api/approvals", params={"sandbox": sandbox.id}).json()["items"] == []
        )
