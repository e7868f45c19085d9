"""The all-in-one image, built from the Dockerfile and used through AIO's SDK."""

import contextlib
import json
import os
import secrets
import subprocess

import httpx
import pytest
from agent_sandbox import Sandbox

from harness import PATIENCE, REPOSITORY, Endpoint, eventually

from .all_in_one import Builder
from .engines import PATH

pytestmark = pytest.mark.timeout(3600)

KEY = secrets.token_hex(16)
AIO_FLAGS = ["--security-opt", "seccomp=unconfined", "-e", f"SANDBOX_API_KEY={KEY}"]
NESTING = ["--security-opt", "systempaths=unconfined", "--security-opt", "apparmor=unconfined"]
WAYS = {"as-aio": [], "native": NESTING, "host": ["-e", "BELLJAR_RUNTIME=host"]}


@pytest.fixture(scope="module")
def engine():
    """Meanwhile the tests are in its network, where the published ports are."""
    with Builder() as engine:
        engine.image = engine.build_all_in_one()
        with engine.network():
            yield engine


def when_up(url):
    def answers():
        with contextlib.suppress(httpx.TransportError):
            return server.http.get("/healthz").is_success

    server = Endpoint(url, KEY)
    eventually(answers)
    return server


@contextlib.contextmanager
def container(engine, *flags, port=8080):
    name = engine.docker("run", "-d", "-p", str(port), *flags, engine.image).strip()
    try:
        published = engine.docker("port", name, str(port)).split()[0].rpartition(":")[2]
        server = when_up(f"http://127.0.0.1:{published}")
        server.name = name
        yield server
    finally:
        subprocess.run([*engine.client, "logs", name])
        engine.docker("rm", "--force", "--volumes", name)


@pytest.fixture(scope="module", params=WAYS)
def server(request, engine):
    variables = ["-e", "BROWSER_USER_AGENT=moved", "-e", "TZ=Asia/Singapore"]
    with container(engine, *AIO_FLAGS, *WAYS[request.param], *variables) as server:
        server.runtime = "host" if request.param == "host" else "native"
        yield server


def test_it_needs_the_key_and_no_root(engine, server):
    assert server.http.get("/v1/sandbox", headers={"Authorization": ""}).status_code == 401
    users = engine.docker("exec", server.name, "ps", "-eo", "uid=")
    assert set(users.split()) == {"1000"}
    [sandbox] = server.http.get("/api/sandboxes").json()["items"]
    assert sandbox["runtime"] == server.runtime
    assert server.sh("test -e /data/belljar && echo seen || true") == (
        "seen\n" if server.runtime == "host" else ""
    )


def test_every_component_that_may_be_copied_is_there(server):
    components = server.http.get("/api/server").json()["components"]
    assert [it["name"] for it in components if not it["installed"]] == ["claude"]


def test_shells_and_files(engine, server):
    client = server.sdk
    client.file.write_file(file="/home/gem/workspace/note", content="moved\n")
    assert client.shell.exec_command(command="cat workspace/note").data.output.strip() == "moved"
    assert client.bash.exec(command="date +%z").data.stdout == "+0800\n"
    home = client.sandbox.get_context().home_dir
    assert client.file.read_file(file=f"{home}/workspace/note").data.content == "moved\n"
    assert engine.docker("exec", server.name, "cat", "/home/gem/workspace/note") == "moved\n"


def test_jupyter_and_node(server):
    cell = server.sdk.jupyter.execute_code(code="import pandas; print(6 * 7)", timeout=PATIENCE)
    assert cell.data.outputs[0].text == "42\n"
    assert server.sdk.nodejs.execute_code(code="console.log(6 * 7)").data.stdout == "42\n"


def test_the_browser_and_its_screen(server):
    client = server.sdk
    client.browser_page.navigate(url="data:text/html,<title>hello</title>")
    seen = client.browser_page.evaluate(expression="document.title + ' ' + navigator.userAgent")
    assert seen.data == "hello moved"
    screen = server.http.get("/v1/browser/screenshot")
    if server.runtime == "native":
        assert screen.content.startswith(b"\x89PNG")
    else:
        assert "the host runtime has no desktop" in screen.text


@pytest.mark.parametrize("path", ["/", "/code-server/healthz", "/jupyter/api/status"])
def test_the_console_and_the_editors(server, path):
    assert server.http.get(path).status_code == 200


def test_under_aios_flags_alone_the_server_is_seen_and_out_of_reach(engine):
    with container(engine, *AIO_FLAGS, "-e", "BELLJAR_PROFILE=off") as server:
        [sandbox] = server.http.get("/api/sandboxes").json()["items"]
        assert any("systempaths=unconfined" in warning for warning in sandbox["warnings"])
        probe = "for pid in $(pgrep -x belljar); do kill -0 $pid; cat /proc/$pid/environ; done 2>&1"
        said = server.sh(f"{probe}; true")
        assert "not permitted" in said and "Permission denied" in said and KEY not in said


def test_without_aios_flag_it_refuses_and_names_both_remedies(engine):
    command = [*engine.client, "run", "--rm", engine.image]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert ended.returncode == 1
    assert "seccomp=unconfined" in ended.stderr and "BELLJAR_RUNTIME=host" in ended.stderr


@pytest.mark.parametrize("way", WAYS)
def test_a_client_like_deerflow(engine, way):
    """It sends no key, mounts its folders under /mnt, and calls from another container."""
    shared = engine.folder / f"user-data-{way}"
    shared.mkdir()
    shared.chmod(0o777)
    flags = ["--security-opt=seccomp=unconfined", "--cap-drop=ALL", "-e", "BELLJAR_KEYLESS=true"]
    flags += ["-v", f"{shared}:/mnt/user-data/outputs", "-e", "PUBLIC_PORT=8091"]
    flags += ["-e", "WORKSPACE=/mnt/user-data"] if way == "host" else []
    with container(engine, *flags, *WAYS[way], port=8091) as server:
        http = httpx.Client(headers={"Host": "host.docker.internal"}, trust_env=False)
        client = Sandbox(base_url=server.url, httpx_client=http, timeout=PATIENCE)
        client.shell.exec_command(command="echo done >/mnt/user-data/outputs/report")
        assert (shared / "report").read_text() == "done\n"
        assert http.get(f"{server.url}/api/approvals").status_code == 401


def test_any_user_id_will_do_on_a_read_only_root(engine):
    flags = ["--user=4321:4321", "--read-only", "--cap-drop=ALL", "-e", "WORKSPACE=/data/work"]
    with container(engine, *AIO_FLAGS, *NESTING, *flags) as server:
        assert server.sh("echo kept >note; cat note") == "kept\n"


def test_compose_starts_it_and_keeps_its_files(engine):
    def compose(*args):
        env = {"PATH": f"{PATH}:{os.environ['PATH']}", "HOME": str(engine.folder)}
        env |= {"DOCKER_HOST": engine.host, "SANDBOX_API_KEY": KEY}
        command = ["docker-compose", "--project-name=test", *args]
        return subprocess.check_output(command, cwd=REPOSITORY, env=env, timeout=5 * PATIENCE)

    service = json.loads(compose("config", "--format=json"))["services"]["belljar"]
    engine.docker("tag", engine.image, service["image"])
    try:
        compose("up", "--no-build", "--detach")
        when_up("http://127.0.0.1:8080").sh("echo kept >note")
        compose("down")
        compose("up", "--no-build", "--detach")
        assert when_up("http://127.0.0.1:8080").sh("cat note") == "kept\n"
    finally:
        compose("down", "--volumes")
        engine.docker("rmi", service["image"])
