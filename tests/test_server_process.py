"""`belljar serve` as a process: starting, refusing to start, and ending."""

import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from subprocess import PIPE

import httpx
import pytest
from websockets.exceptions import ConnectionClosedOK

from harness import PATIENCE, eventually


def test_health_needs_no_key(server):
    assert httpx.get(f"{server.url}/healthz", trust_env=False).json() == {"status": "ok"}


@pytest.mark.parametrize("address", [":0", "0", "localhost:0"])
def test_a_bare_port_is_on_loopback(belljar, address):
    with belljar.popen("serve", "--listen", address, stdout=PIPE) as process:
        url = process.stdout.readline()
        process.terminate()
    assert url.startswith("http://127.0.0.1:") and not url.endswith(":0\n")
    assert process.returncode == 0


def test_the_workspace_is_mounted(each_user):
    each_user.serve("--workspace", ".").sh("echo hi > made")
    assert (each_user.workspace / "made").stat().st_uid == each_user.uid


def test_a_taken_port_is_reported(belljar):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        refused = belljar.run("serve", "--listen", address)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert address in refused.stderr and "in use" in refused.stderr


def test_a_sandbox_that_cannot_start_is_reported(install):
    belljar = install(settings='[sandbox]\nshell = "/no/such/shell"')
    refused = belljar.run("serve", "--listen", "0")
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "/no/such/shell" in refused.stderr


@pytest.mark.parametrize("option", ["--workspace", "--projects"])
def test_a_missing_folder_is_reported(belljar, option):
    refused = belljar.run("serve", "--listen", "0", option, "absent")
    assert refused.returncode == 1 and "absent" in refused.stderr


def test_other_servers_leave_the_first_alone(install):
    first = install().serve()
    first.sdk.shell.create_session(id="one")
    first.sdk.shell.exec_command(id="one", command="export K=v")
    assert install().serve().stop() == 0
    refused = first.belljar.run("serve", "--listen", "0")
    assert refused.returncode == 1 and "another server is already running" in refused.stderr
    assert first.sdk.shell.exec_command(id="one", command="echo $K").data.output.strip() == "v"


def test_a_killed_server_restarts_with_its_files_and_keys(each_user):
    server = each_user.serve()
    sandbox = server.create()
    key = server.http.post(f"{sandbox.api_path}/keys").json()["key"]
    for endpoint in [server, sandbox]:
        endpoint.sh("echo kept > f")
    server.kill()
    server.start()
    sandbox.http.headers["Authorization"] = f"Bearer {key}"
    assert [endpoint.sh("cat f") for endpoint in [server, sandbox]] == ["kept\n"] * 2


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT])
def test_shutdown_is_graceful(belljar, how):
    server = belljar.serve("--workspace", belljar.workspace)
    watcher = server.http.post("/v1/file/watch", json={"path": "/tmp"}).json()["data"]["watcher_id"]
    with (
        ThreadPoolExecutor() as pool,
        server.websocket() as terminal,
        server.http.stream("GET", f"/v1/file/watch/{watcher}/events") as events,
    ):
        brief = pool.submit(server.sh, "touch a; until [ -e go ]; do sleep 0.01; done; echo done")
        endless = {"command": "touch b; sleep 300"}
        cut = pool.submit(server.http.post, "/v1/bash/exec", json=endless)
        eventually(lambda: len(list(belljar.workspace.iterdir())) == 2)

        server.process.send_signal(how)
        events.read()
        (belljar.workspace / "go").touch()
        with pytest.raises(ConnectionClosedOK, match="going away"):
            while True:
                terminal.recv(PATIENCE)
        assert brief.result() == "done\n"
        assert cut.result().status_code in (200, 424)
    assert server.process.wait(PATIENCE) == 0
