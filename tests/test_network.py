"""Connections out of a sandbox: how they behave, and what the policy makes of them."""

import hashlib
import os
import socket
import struct
import threading
from pathlib import Path
from subprocess import PIPE

import pytest

from harness import PATIENCE, eventually
from inside import put, python, refusal, sh
from own_network import ADDRESS_V6, add_interface, set_address, set_address_v6
from test_gate import Api, answer, requests
from world import OTHER, SILENT, WEB, World, echo, events, listen

pytestmark = pytest.mark.own_network


@pytest.fixture
def world(belljar):
    return World(belljar)


def policy(belljar, network):
    return ["--policy", put(belljar, "policy.yaml", f"extends: dev\nnetwork: {network}\n")]


def curl(belljar, url, *flags):
    return belljar.run("run", *flags, "--", "curl", "-fsS", url)


def test_public_addresses_are_reached_by_default_and_recorded(each_user):
    World(each_user)
    result = curl(each_user, "http://web.test/hello")
    assert result.stdout == "hello\n", result.stderr
    [action], [lookup] = events(each_user, "action"), events(each_user, "lookup")
    [connection], [transfer] = events(each_user, "connection"), events(each_user, "transfer")
    assert (connection["host"], connection["port"]) == (lookup["name"], 80) == ("web.test", 80)
    assert lookup["action"] == connection["action"] == action["seq"]
    assert (transfer["connection"], transfer["address"]) == (connection["seq"], f"{WEB}:80")
    assert 0 < transfer["sent"] < transfer["received"]
    assert "web.test:80 sent" in each_user.run("log").stdout


def test_addresses_of_both_families_and_a_fallback(belljar, world):
    listen(ADDRESS_V6, 7, echo)
    listen(WEB, 7, echo)
    # A listener with a full queue answers nothing.
    full = socket.create_server((SILENT, 7), backlog=0)
    filler = socket.create_connection((SILENT, 7))
    script = f"""
        import socket
        names = ["six.test", "fallback.test", "WEB.test."]
        for host in ["{WEB}", "::ffff:{WEB}", "{ADDRESS_V6}", *names]:
            with socket.create_connection((host, 7), timeout={PATIENCE / 3}) as connection:
                connection.send(b"x")
                print(connection.recv(1).decode(), end="")
    """
    with full, filler:
        assert python(belljar, script) == "xxxxxx"


def test_connect_tells_the_truth(belljar, world):
    full = socket.create_server((SILENT, 7), backlog=0)
    filler = socket.create_connection((SILENT, 7))
    script = f"""
        import socket
        def attempt(host, port, timeout):
            try:
                socket.create_connection((host, port), timeout)
            except OSError as error:
                print(type(error).__name__)
        attempt("web.test", 81, None)
        attempt("web.test", 81, {PATIENCE})
        attempt("{SILENT}", 7, 0.3)
        attempt("absent.test", 80, None)
        peer = socket.create_connection(("web.test", 80)).getpeername()[0]
        print(peer == socket.gethostbyname("web.test"))
    """
    with full, filler:
        seen = python(belljar, script).split()
    assert seen == ["ConnectionRefusedError"] * 2 + ["TimeoutError", "gaierror", "True"]
    assert "refused" in events(belljar, "transfer")[0]["error"]


def test_half_close_and_large_transfers_both_ways(belljar, world):
    data = os.urandom(20 << 20)

    def digest_after_the_end(connection):
        with connection.makefile("rb") as reader:
            connection.sendall(hashlib.sha256(reader.read()).digest() + data)

    heard = []

    def end_first(connection):
        connection.shutdown(socket.SHUT_WR)
        heard.append(connection.makefile("rb").read())

    listen(WEB, 7, digest_after_the_end)
    listen(WEB, 8, end_first)
    script = """
        import hashlib, os, socket
        sent = os.urandom(20 << 20)
        connection = socket.create_connection(("web.test", 7))
        connection.sendall(sent)
        connection.shutdown(socket.SHUT_WR)
        answer = connection.makefile("rb").read()
        assert answer[:32] == hashlib.sha256(sent).digest()
        print(hashlib.sha256(answer[32:]).hexdigest())
        connection = socket.create_connection(("web.test", 8))
        assert connection.recv(1) == b""
        connection.sendall(b"last words")
    """
    assert python(belljar, script).strip() == hashlib.sha256(data).hexdigest()
    assert eventually(lambda: heard) == [b"last words"]


def test_what_a_program_sent_before_it_ended_arrives(belljar, world):
    received = []

    def read_late(connection):
        eventually(lambda: events(belljar, "result"))
        received.append(len(connection.makefile("rb").read()))

    listen(WEB, 7, read_late)
    # In this test's network only: the host's socket takes little while nothing is read.
    Path("/proc/sys/net/ipv4/tcp_wmem").write_text("4096 16384 65536")
    sh(belljar, f"head -c 1500000 /dev/zero >/dev/tcp/{WEB}/7")
    assert eventually(lambda: received) == [1500000]


def test_a_reset_is_no_clean_end_and_a_closed_peer_stops_the_sender(belljar, world):
    stopped = threading.Event()

    def reset(connection):
        connection.recv(1)
        connection.sendall(b"partial")
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        connection.close()

    def flood(connection):
        with pytest.raises(ConnectionError):
            while True:
                connection.sendall(bytes(1 << 16))
        stopped.set()

    listen(WEB, 7, reset)
    listen(WEB, 8, flood)
    listen(WEB, 9, lambda connection: None)
    script = """
        import socket
        connection = socket.create_connection(("web.test", 7))
        connection.send(b"x")
        print(connection.recv(7).decode())
        try:
            connection.recv(1)
        except ConnectionResetError:
            print("reset")
        with socket.create_connection(("web.test", 8)) as connection:
            connection.recv(1)
        connection = socket.create_connection(("web.test", 9))
        try:
            while True:
                connection.sendall(bytes(1 << 16))
        except ConnectionError:
            print("stopped")
    """
    sandbox = belljar.run("create").stdout.strip()
    result = belljar.run(
        "exec", sandbox, "--", "python3", "-", input=script.replace("\n        ", "\n")
    )
    assert result.stdout.split() == ["partial", "reset", "stopped"], result.stderr
    assert stopped.wait(PATIENCE)
    eventually(lambda: len(events(belljar, "transfer")) == 3)


def test_a_slow_reader_holds_the_sender_back_and_blocks_no_other(belljar, world):
    listen(WEB, 7, lambda connection: eventually(lambda: world.requests))
    script = """
        import select, socket, urllib.request
        connection = socket.create_connection(("web.test", 7))
        connection.setblocking(False)
        sent = 0
        while select.select([], [connection], [], 1)[1] and sent < 200 << 20:
            sent += connection.send(bytes(1 << 20))
        print(sent >> 20, urllib.request.urlopen("http://web.test/hello").read().decode())
    """
    mebibytes, other = python(belljar, script).split()
    assert (int(mebibytes) < 64, other) == (True, "hello")


def test_connections_are_bounded_and_calls_still_pass(belljar, world):
    listen(WEB, 7, echo)
    sandbox = belljar.serve().create()
    script = f"""
import socket, time
held = []
try:
    while len(held) < 600:
        held.append(socket.create_connection(("{WEB}", 7)))
except ConnectionRefusedError:
    print(len(held), flush=True)
time.sleep(600)
"""
    sandbox.sdk.file.write_file(file="/tmp/hold.py", content=script)
    sandbox.sdk.bash.exec(command="python3 /tmp/hold.py >/tmp/held 2>&1", async_mode=True)
    eventually(lambda: sandbox.sh("cat /tmp/held; true").endswith("\n500\n"))
    assert "500 connections open already" in sandbox.sh("cat /tmp/held")
    assert sandbox.sdk.proxy.list_excludes().data == []


@pytest.mark.parametrize("how", ["flag", "variable", "setting", "policy"])
def test_without_a_network_nothing_leaves_and_the_flag_is_named(belljar, world, how):
    flags = {"flag": ["--network", "none"], "policy": policy(belljar, "{mode: none}")}.get(how, [])
    if how == "variable":
        belljar.env["BELLJAR_NETWORK"] = "none"
    if how == "setting":
        belljar.configure('[sandbox]\nnetwork = "none"\n')
    for host, code in [("web.test", 6), (WEB, 7)]:
        result = curl(belljar, f"http://{host}/hello", *flags)
        assert (result.returncode, result.stderr.count("`--network public`")) == (code, 1)
    assert world.queries == world.requests == []
    assert curl(belljar, "http://web.test/hello", "--network", "public").returncode == 0


def test_an_allow_list_holds_for_names_ports_and_dns(belljar, world):
    listen(WEB, 7, echo)
    flags = policy(belljar, "{allow: ['*.web.test:80'], otherwise: deny}")
    assert curl(belljar, "http://www.web.test/hello", *flags).stdout == "hello\n"
    for url in ["www.web.test:7", "other.test", "secret.other.test", WEB]:
        result = curl(belljar, url, *flags)
        assert result.returncode in (6, 7) and "`network.allow`" in result.stderr, result.stderr
    datagram = f"! echo secret 2>/dev/null >/dev/udp/{WEB}/53"
    sh(belljar, datagram, *flags)
    assert set(world.queries) == {"www.web.test"}
    assert world.requests == [f"{WEB} /hello"]
    denied = [event for event in events(belljar, "connection") if event["verdict"] == "deny"]
    assert [(event["host"], event["port"]) for event in denied] == [("www.web.test", 7), (WEB, 80)]


def test_the_address_behind_a_name_is_judged(belljar, world):
    result = curl(belljar, "http://other.test/hello", *policy(belljar, f"{{deny: [{OTHER}]}}"))
    assert result.returncode == 7 and "`network.deny`" in result.stderr
    assert world.requests == []


def test_an_edit_to_the_policy_holds_for_the_next_connection(belljar, world):
    sandbox = belljar.run("create", *policy(belljar, "{mode: none}")).stdout.strip()
    fetch = ["exec", sandbox, "--", "curl", "-fsS", "http://web.test/hello"]
    assert "no network" in refusal(belljar, *fetch)
    policy(belljar, "{allow: [web.test]}")
    assert belljar.run(*fetch).stdout == "hello\n"


def test_a_person_is_asked_before_anything_is_looked_up(belljar, world):
    server = belljar.serve()
    sandbox = server.create(network="allow-list")

    def pending():
        items = server.http.get("/api/approvals").json()["items"]
        return [item for item in items if item["state"] == "pending"]

    def fetch(host):
        command = f"curl -fsS http://{host}/hello && curl -fsS http://{host}/hello"
        reply = sandbox.sdk.bash.exec(command=command)
        assert "waiting for a person" in reply.hint
        [request] = pending()
        assert (request["about"], request["subject"]) == ("connection", f"{host}:80")
        assert host not in world.queries
        return reply.data.session_id, request["id"]

    def output(session):
        def ended():
            data = sandbox.sdk.bash.output(session_id=session).data
            return data if data.command.status != "running" else None

        return eventually(ended)

    session, request = fetch("web.test")
    assert belljar.run("approve", request).returncode == 0
    assert output(session).stdout == "hello\nhello\n"

    session, request = fetch("other.test")
    assert belljar.run("deny", request, "--note", "Use the mirror.").returncode == 0
    assert "Use the mirror." in output(session).stderr

    session, _ = fetch("www.web.test")
    sandbox.sdk.bash.kill(session_id=session)
    eventually(lambda: not pending())
    assert set(world.queries) == {"web.test"}


def test_an_approved_command_reaches_only_the_host_that_it_named(belljar, world):
    sandbox = belljar.serve().create(policy="strict")
    command = "curl -s http://web.test/hello; curl -s http://$(echo rehto | rev).test/hello"
    Api(sandbox, "bash").exec(command)
    answer(sandbox, "once")
    (request,) = eventually(lambda: requests(sandbox)[1:])
    assert request["subject"] == "other.test:80"


def test_unattended_use_denies_at_once(belljar, world):
    result = curl(belljar, "http://web.test/hello", "--network", "allow-list")
    assert result.returncode == 7 and "nobody is there" in result.stderr
    assert world.queries == []


def test_a_host_port_answers_at_localhost(each_user):
    world = World(each_user)
    world.serve_files("127.0.0.1", 631)
    script = """
        for host in localhost 127.0.0.1 '[::1]'; do curl -fsS "http://$host:631/hello"; done
        ! python3 -c 'import socket; socket.create_server(("", 8001))' 2>/dev/null || echo taken
        curl -s localhost:8001 2>&1 || true
    """
    flags = ["--network", "none", "--host-port", "631", "--host-port", "8001"]
    expected = "hello\n" * 3 + "belljar: nothing listens on the host's port 8001.\n"
    assert sh(each_user, script, *flags) == expected
    assert {event["way"] for event in events(each_user, "connection")} == {"host_port"}


def test_a_closed_port_inside_names_the_flag_only_if_the_command_fails(belljar, world):
    assert "`--host-port 8123`" in curl(belljar, "localhost:8123").stderr
    assert belljar.run("run", "--", "sh", "-c", "curl -s localhost:8123; true").stderr == ""
    client = belljar.serve().create().sdk
    assert "`--host-port 8123`" in client.bash.exec(command="curl localhost:8123").hint
    assert "`--host-port 8123`" in client.shell.exec_command(command="curl localhost:8123").hint


def test_a_published_port_answers_on_the_hosts_loopback_only(each_user):
    World(each_user)
    script = """
import socket
server = socket.create_server(("::1", 3000), family=socket.AF_INET6)
print(flush=True)
connection = server.accept()[0]
connection.sendall(connection.makefile("rb").read().upper())
"""
    run = each_user.popen(
        "run", "--publish", "8000:3000", "--", "python3", "-c", script, stdout=PIPE
    )
    run.stdout.readline()
    assert socket.socket().connect_ex((WEB, 8000)) != 0
    taken = refusal(each_user, "create", "--publish", "8000")
    assert "host's port 8000" in taken
    with socket.create_connection(("127.0.0.1", 8000)) as connection:
        connection.sendall(b"hello")
        connection.shutdown(socket.SHUT_WR)
        assert connection.makefile("rb").read() == b"HELLO"
    assert run.wait(PATIENCE) == 0
    assert [event["way"] for event in events(each_user, "connection")] == ["in"]


def test_an_open_connection_keeps_the_sandbox_awake(belljar, world):
    server = belljar.serve()
    sandbox = server.create(publish=[{"port": 3000}], idle_timeout="2s")
    sandbox.sh(
        "setsid python3 -m http.server 3000 >/dev/null 2>&1 &\n"
        "until curl -so /dev/null localhost:3000; do sleep 0.05; done"
    )
    with socket.create_connection(("127.0.0.1", 3000)):
        later = server.create(idle_timeout="4s")
        eventually(lambda: later.info()["state"] == "stopped")
        assert sandbox.info()["state"] == "running"
    eventually(lambda: sandbox.info()["state"] == "stopped")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--network", "open"], "allow-list"),
        (["--host-port", "0"], "1 to 65535"),
        (["--publish", "0.0.0.0:80:80"], "1 to 65535"),
        (["--publish", "5432", "--host-port", "5432"], "is a host port"),
        (["--ssh-agent"], "SSH_AUTH_SOCK"),
    ],
)
def test_bad_flags_are_explained(belljar, flags, words):
    assert words in refusal(belljar, "run", *flags, "--", "true")


def test_retention_spares_the_connections_that_an_undo_lists(belljar, world):
    fetch = "curl -fsS http://web.test/hello >> fetched"
    assert belljar.run("run", "--", "sh", "-c", f"{fetch}; {fetch}").returncode == 0
    assert curl(belljar, "http://web.test/hello").returncode == 0
    belljar.configure('[log]\nmax_age = "0.001s"')
    belljar.run("gc")
    # The second run changed nothing, so no undo can need its connection.
    assert len(events(belljar, "connection")) == 1 and not events(belljar, "action")
    assert belljar.run("log", "--verify").returncode == 0
    undone = belljar.run("undo")
    assert "a connection to web.test:80" in undone.stdout + undone.stderr


def test_a_flood_of_connections_hides_none_from_an_undo(belljar, world):
    script = f"""
        import os, socket
        socket.create_connection(("{WEB}", 80)).close()
        open("changed", "w").close()
        os.close(2)
        unlisted = socket.gethostbyname(".".join(["a" * 60] * 4))
        for _ in range(2000):
            with socket.socket() as refused:
                assert refused.connect_ex((unlisted, 80))
    """
    python(belljar, script, *policy(belljar, f"{{allow: [{WEB}]}}"), start_new_session=True)
    # More than one page of the log.
    assert (
        sum(len(it["host"] + str(it["reason"])) for it in events(belljar, "connection")) > 1 << 20
    )
    undone = belljar.run("undo", "--run")
    assert f"a connection to {WEB}:80" in undone.stdout + undone.stderr


def test_the_hosts_own_public_address_is_refused_unless_listed(belljar, world):
    own = "198.51.100.7"
    add_interface(own)
    with socket.create_server((own, 0)) as service:
        script = f"import socket; print(socket.socket().connect_ex({service.getsockname()}) == 0)"
        assert python(belljar, script) == "False\n"
        assert f"{own} is a local address" in events(belljar, "connection")[0]["reason"]
        assert python(belljar, script, *policy(belljar, f"{{allow: [{own}]}}")) == "True\n"


@pytest.mark.parametrize(
    ("neighbour", "distant"),
    [("198.51.100.8", "198.51.101.8"), ("2001:db8:1::8:8", "2001:db8:1:1::8")],
)
def test_a_neighbour_with_a_public_address_is_refused_unless_listed(
    belljar, world, neighbour, distant
):
    """Both answer on the loopback interface, whose networks do not count as the host's."""
    add_interface("198.51.100.7")
    set_address_v6("card", "2001:db8:1::7")
    family = socket.AF_INET6 if ":" in neighbour else socket.AF_INET
    with socket.create_server(("", 81), family=family) as service:
        for number, address in enumerate([neighbour, distant], 8):
            if family == socket.AF_INET6:
                set_address_v6("lo", address)
            else:
                set_address(service, f"lo:{number}", address)

        def reaches(address, *flags):
            connect = f"socket.socket({family}).connect_ex(('{address}', 81))"
            return python(belljar, f"import socket; print({connect} == 0)", *flags) == "True\n"

        assert not reaches(neighbour)
        assert f"{neighbour} is a local address" in events(belljar, "connection")[0]["reason"]
        assert reaches(distant)
        assert reaches(neighbour, *policy(belljar, f"{{allow: ['{neighbour}']}}"))


def test_the_server_listens_on_loopback_only(belljar):
    with belljar.popen("serve", stdout=PIPE) as server:
        try:
            assert server.stdout.readline() == "http://127.0.0.1:8080\n"
            with pytest.raises(ConnectionRefusedError):
                socket.create_connection((WEB, 8080))
        finally:
            server.terminate()
