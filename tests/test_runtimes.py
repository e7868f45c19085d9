"""The host runtime, the proxy of a guest without a jail, and how runtimes show."""

import json
import os
import re
import signal
import socket
import subprocess

import pytest

from harness import PATIENCE, REPOSITORY, Sandbox, eventually
from inside import processes_with, python, refusal, sh, unique_seconds
from test_gate import answer, events, policy
from world import WEB, World, echo, listen

HOST = ("--runtime", "host")
OFFERED = '[runtimes.host]\nkind = "host"'
MARK = "NO ISOLATION"


def names(server):
    return [it["name"] for it in server.http.get("/api/server").json()["runtimes"]]


def test_a_run_on_the_host_is_marked_judged_and_undone(each_user):
    (each_user.workspace / "f").write_text("before")
    each_user.own(each_user.workspace)
    for _ in range(2):
        result = each_user.run("run", *HOST, "--", "sh", "-c", "pwd; echo after >f")
        assert (result.stdout, MARK in result.stderr) == (f"{each_user.workspace}\n", True)
    assert MARK in each_user.run("log").stdout
    assert each_user.run("undo").returncode == 0
    assert (each_user.workspace / "f").read_text() == "before"
    # The undo's own sandbox was on the host too.
    assert each_user.run("log", "--all").stdout.count(MARK) == 3

    rule = "rules: [{name: kept, match: {target_path: /workspace/f}, action: deny}]"
    (rules := each_user.folder / "policy.yaml").write_text(rule)
    assert each_user.run("run", *HOST, "--policy", rules, "rm", "f").returncode == 126
    assert "read-only" in refusal(each_user, "run", *HOST, "--policy", "read-only", "true")


def test_a_server_offers_the_host_only_if_told_to(belljar):
    server = belljar.serve()
    refused = server.http.post("/api/sandboxes", json={"runtime": "host"})
    assert refused.status_code == 422 and "[runtimes.host]" in refused.text
    assert "host" not in names(server) and MARK not in server.log
    server.stop()

    belljar.configure(OFFERED)
    server.start()
    sandbox = server.create(runtime="host")
    assert MARK in server.log and MARK in sandbox.info()["warnings"][0]
    assert f"host ({MARK})" in belljar.run("ls").stdout
    for args in [("fork", sandbox.id), ("template", "save", sandbox.id, "name")]:
        assert "the runtime host has no drafts" in refusal(belljar, *args)
    usual = server.http.get("/api/server").json()["default_sandbox"]
    server.stop()

    belljar.configure("")
    server = belljar.serve(*HOST)
    assert names(server)[0] == "host" and MARK in server.log
    assert server.http.get("/api/server").json()["default_sandbox"] != usual
    assert server.sh("pwd").startswith(str(belljar.home))


def test_a_server_lends_no_host_sandbox_that_it_did_not_offer(belljar):
    (rules := belljar.folder / "policy.json").write_text(json.dumps(policy("ask")))
    made = belljar.run("create", *HOST, "--policy", rules)
    assert made.returncode == 0, made.stderr
    server = belljar.serve()
    sandbox = Sandbox(server, made.stdout.strip())

    def assert_out_of_reach():
        for reply in [
            sandbox.http.post("/v1/bash/exec", json={"command": "true"}),
            server.http.post(f"{sandbox.api_path}/resume"),
        ]:
            assert reply.status_code == 400 and "[runtimes.host]" in reply.text, reply.text

    with belljar.popen("exec", sandbox.id, "--", "touch", "marker") as waiting:
        answer(sandbox, "once")
        assert waiting.wait(PATIENCE) == 0
    assert_out_of_reach()
    sandbox.stop()
    assert_out_of_reach()
    assert sandbox.info()["state"] == "stopped"


@pytest.mark.parametrize(("name", "kind"), [("native", "host"), ("host", "native")])
def test_the_host_goes_by_no_other_name(belljar, name, kind):
    belljar.configure(f'[runtimes.{name}]\nkind = "{kind}"')
    assert f"runtimes.{name}: " in refusal(belljar, "run", "true")


def test_paths_on_the_host_are_its_own(install, tmp_path):
    agent = '[agents.mine]\ncommand = ["true"]\nenv = { KEPT = "/home/agent/.mine" }'
    # Too deep for a socket's path.
    server = install(settings=agent, folder=tmp_path / ("deep" * 20)).serve(*HOST)
    reply = server.http.post("/v1/code/execute", json={"language": "python", "code": "print(42)"})
    assert reply.json()["data"]["stdout"] == "42\n", reply.text

    rule = {"name": "mine", "match": {"effect": "read", "target_path": "mine"}, "action": "deny"}
    sandbox = server.create(policy={"rules": [rule]}, agent="mine")
    assert sandbox.sh("echo $KEPT") == sandbox.sh("echo ~/.mine")
    sandbox.sh("echo private >mine; echo public >open")
    path = "/v1/util/convert_to_markdown"
    assert sandbox.http.post(path, json={"uri": "open"}).status_code == 200
    assert sandbox.http.post(path, json={"uri": "mine"}).status_code == 403


def test_the_editors_start_on_the_host(belljar):
    server = belljar.serve(*HOST)
    for path in ["/code-server/healthz", "/jupyter/api/status"]:
        reply = server.http.get(path)
        assert reply.status_code == 200, reply.text


@pytest.mark.parametrize("victim", ["none", "owner", "guest"])
def test_the_host_ends_exactly_its_own_processes(install, victim):
    belljar = install(ordinary=True, settings=OFFERED)
    server, seconds = belljar.serve(), unique_seconds()
    sandbox, other = (server.create(runtime="host", policy="off") for _ in range(2))
    with subprocess.Popen(["sleep", "900"], **belljar.process_options()) as bystander:
        try:
            guest = int(sandbox.sh(f"(setsid sleep {seconds} >/dev/null 2>&1 &); echo $PPID"))
            eventually(lambda: processes_with(seconds))
            top = sandbox.http.get("/v1/sandbox/observe/live").json()["data"]["top_processes"]
            assert guest in (pids := [it["pid"] for it in top]) and bystander.pid not in pids
            if victim == "none":
                sandbox.stop()
                assert not processes_with(seconds)
            elif victim == "owner":
                server.kill()
                server.start()
            else:
                os.kill(guest, signal.SIGKILL)
            eventually(lambda: not processes_with(seconds))
            assert bystander.poll() is None
            assert other.sh("echo alive") == "alive\n"
        finally:
            bystander.kill()


def test_an_undumpable_program_can_still_start_others(install):
    script = "import ctypes, os; ctypes.CDLL(None).prctl(4, 0); os.execvp('echo', ['echo', 'ran'])"
    assert python(install(ordinary=True), script, *HOST) == "ran\n"


def test_the_memory_budget_is_not_pretended(belljar):
    belljar.configure("[budget]\nmemory = '1G'")
    assert "cannot be enforced on this runtime" in refusal(belljar, "create", *HOST)


def test_the_manual_has_the_table_that_doctor_shows(belljar):
    result = belljar.run("doctor")
    assert result.returncode == 0 and MARK in result.stdout, result.stdout
    lines = result.stdout[result.stdout.index("\nRUNTIME") :].strip().splitlines()
    heading, *shown = (re.split(r"  +", line) for line in lines)
    manual = (REPOSITORY / "docs/runtimes.md").read_text()
    table = manual[manual.index("| Capability") :].split("\n\n")[0].splitlines()
    kinds, _, *written = ([cell.strip(" `") for cell in line.split("|")[1:-1]] for line in table)
    assert [row[0].lower() for row in written] == [row[0] for row in shown]
    assert {"native", "host"} <= set(heading) & set(kinds)
    source = (REPOSITORY / "crates/protocol/src/runtime.rs").read_text()
    declared = re.findall(r'row\(\s*\w+,\s*".*?",\s*&\[(.*?)\]', source, re.DOTALL)
    for kind in kinds[1:]:
        column = [row[kinds.index(kind)] for row in written]
        assert column == ["yes" if kind.title() in row else "no" for row in declared], kind
        assert kind not in heading or column == [row[heading.index(kind)] for row in shown]


@pytest.mark.own_network
def test_the_proxy_carries_tunnels_and_explains_refusals(belljar):
    world = World(belljar)
    belljar.env["SSL_CERT_FILE"] = str(world.serve_https())
    listen(WEB, 7, echo)
    pages = "curl -fsS https://web.test/hello http://WEB.test./hello?a http://other.test/hello"
    assert sh(belljar, pages, *HOST) == "hello\n" * 3
    script = """
        import os, socket
        host, port = os.environ["http_proxy"].removeprefix("http://").split(":")
        for text in [b"CONNECT web.test:7 HTTP/1.1\\r\\n\\r\\nearly", b"GET / HTTP/1.1\\r\\n\\r\\n",
                     b"CONNECT web.test HTTP/1.1\\r\\n\\r\\n", b"\\x16\\x03\\x01",
                     b"GET http://a/ HTTP/1.1\\r\\nA: " + b"x" * 70000,
                     b"CONNECT web.test:8 HTTP/1.1\\r\\n\\r\\n"]:
            with socket.create_connection((host, port)) as proxy:
                proxy.sendall(text)
                proxy.shutdown(socket.SHUT_WR)
                answer = proxy.makefile("rb").read()
                print(answer.split()[1].decode(), answer.endswith(b"early"))
    """
    *answers, closed = python(belljar, script, *HOST).splitlines()
    assert answers == ["200 True"] + ["400 False"] * 4 and closed != "200 False"
    denied = refusal(belljar, "run", *HOST, "--network=none", "curl", "-f", "https://web.test/")
    assert "--network public" in denied


@pytest.mark.own_network
def test_the_proxy_asks_for_approval_and_serves_only_its_sandbox(belljar):
    World(belljar)
    asking = {"network": {"mode": "allow-list", "otherwise": "ask"}}
    sandbox = belljar.serve(*HOST).create(policy=asking)
    sandbox.sdk.bash.exec(command="curl -sSO http://web.test/hello", async_mode=True)
    answer(sandbox, "sandbox")
    eventually(lambda: sandbox.sh("cat hello || true") == "hello\n")
    proxy = sandbox.sh("echo $http_proxy").strip()
    stranger = ["curl", "-sS", "-x", proxy, "--noproxy", "", "http://web.test/hello"]
    assert "a sandbox's proxy" in subprocess.check_output(stranger, text=True)
    assert len(events(sandbox, "connection")) == 1


@pytest.mark.own_network
def test_the_browser_uses_the_proxy(belljar):
    World(belljar)
    sandbox = belljar.serve(*HOST).create()
    sandbox.sdk.browser_page.navigate(url="http://web.test/")
    assert "hello" in sandbox.sdk.browser_page.get_text().data
    assert "web.test" in {it["host"] for it in events(sandbox, "connection")}
    assert (
        "has no desktop" in sandbox.http.post("/v1/display/record", json={"action": "start"}).text
    )


@pytest.mark.own_network
@pytest.mark.unjudged
def test_no_packet_leaves_past_the_proxy(install):
    """Both ends of the cable are in the test's own network."""
    cable = """link add out type veth peer name far
        address add 192.0.2.1/24 dev out
        link set out up
        link set far up
        neighbour add 192.0.2.2 lladdr 02:00:00:00:00:02 dev out"""
    subprocess.run(["ip", "-batch", "-"], input=cable, text=True, check=True)
    script = f"""
        import contextlib, ctypes, struct
        from socket import *
        far, tried = ("192.0.2.2", 9), contextlib.suppress(OSError)
        def tcp():
            made = socket(); made.setblocking(False); return made
        with tried: tcp().connect(far)
        with tried: tcp().sendto(b"x", MSG_FASTOPEN, far)
        # The gate does not hear of an address that is as long as a Unix socket's.
        padded, one = struct.pack("H", AF_INET) + b"\\0\\t" + inet_aton(far[0]), tcp()
        ctypes.CDLL(None).connect(one.fileno(), padded.ljust(110, b"\\0"), 110)
        with tried:
            loose = tcp(); loose.setsockopt(SOL_SOCKET, SO_BINDTODEVICE, b"out")
            loose.sendto(b"x", MSG_FASTOPEN, far)
        with tried:
            # Even a bind that fails moves the socket to the interface of a link-local address.
            six = socket(AF_INET6); six.setblocking(False)
            with tried: six.bind(("fe80::1", 0, 0, {socket.if_nametoindex("out")}))
            six.sendto(b"x", MSG_FASTOPEN, ("::ffff:" + far[0], 9))
        by_cable = [(IPPROTO_IP, 8, struct.pack("i8x", {socket.if_nametoindex("out")}))]
        for extra in [[], by_cable]:
            with tried: socket(type=SOCK_DGRAM).sendmsg([b"x"], extra, 0, far)
        with create_server(("", 0)) as server:
            create_connection(("127.0.0.1", server.getsockname()[1])).send(b"inside")
            print(server.accept()[0].recv(9).decode())
    """
    with socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM) as far:
        far.bind(("far", 0x0800))
        far.settimeout(PATIENCE)
        assert python(install(ordinary=True), script, *HOST) == "inside\n"
        socket.socket(type=socket.SOCK_DGRAM).sendto(b"from the test", ("192.0.2.2", 9))
        assert far.recv(2000).endswith(b"from the test")
