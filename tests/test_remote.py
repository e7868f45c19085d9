"""Sandboxes and conversations on a second Belljar, in another network namespace."""

import json
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from subprocess import PIPE

import pytest

import mcp_calls
from conformance import SECRET, Conformance, NetworkConformance, Place, run
from conversations import Conversation, until
from far_machine import Far, Wire
from harness import PATIENCE, Belljar, Sandbox, eventually
from own_network import add_interface
from previewing import host_name, start_app
from scripted_model import KEY, Answer, shell, steps
from services import git
from test_acp import FAKE
from test_gate import events, policy
from trees import history, post
from world import World

WAIT_FOR_GO = "echo ran >>count; until [ -e go ]; do sleep 0.05; done; echo finished"
OFFERED_AGENT = """
agents.fake.command = ["python3", "/workspace/agent.py"]
peers.agents = ["fake"]
"""
PRIVATE = "10.9.8.7"


@pytest.fixture(scope="module")
def place():
    with Far(settings=OFFERED_AGENT) as far, Place("far") as place:
        far.start(place.model.env("anthropic"), lent=place.model.server_port)
        far.pair(place.belljar, "laptop")
        place.far = far
        place.learn_runtimes()
        # The two logs must not be in step.
        place.server.sh("true")
        yield place


def log(belljar, sandbox):
    lines = belljar.run("log", "--json", "--sandbox", sandbox).stdout.splitlines()
    return [json.loads(line) for line in lines]


def assert_mirrored(place, sandbox):
    """Of a sandbox that has stopped: each event is here once, in order, tied to the same action."""

    def outline(events):
        places = {event["seq"]: index for index, event in enumerate(events)}
        return [(it["time"], it["kind"], it["action"] and places[it["action"]]) for it in events]

    eventually(lambda: log(place.far, sandbox)[-1].get("change") == "stopped")
    assert outline(log(place.belljar, sandbox)) == outline(log(place.far, sandbox))
    assert place.belljar.run("log", "--verify").returncode == 0


def there(place, sandbox, script):
    """Runs it as the far machine's own user."""
    return place.far.run("exec", sandbox, "--", "sh", "-c", script).stdout


class TestRemote(Conformance):
    pass


class TestRemoteNetwork(NetworkConformance):
    """Here both machines are in the test's own network, and the far one is not root."""

    @pytest.fixture
    def place(self):
        place = Place("far")
        place.has = lambda capability: capability == "exec_gate"
        return place

    @pytest.fixture
    def world(self):
        offers = f'[peers]\nsecrets = ["TOKEN"]\nnetwork = ["{PRIVATE}:81"]'
        with Belljar(settings=offers, ordinary=True) as far, Belljar() as near:
            world = World(far)
            far.serve("--peers", "127.0.0.1:7443")
            del near.env["BELLJAR_NETWORK"]
            invitation = far.run("remote", "invite", "laptop").stdout
            assert near.run("remote", "add", "far", "-", input=invitation).returncode == 0
            world.far, world.belljar = far, near
            yield world

    @pytest.mark.own_network
    def test_a_peers_policy_opens_only_the_addresses_that_are_offered(self, place, world):
        add_interface(PRIVATE)
        for port in 81, 82:
            world.serve_files(PRIVATE, port)
        listing = {"network": {"mode": "public", "allow": ["10.0.0.0/8"]}}
        with place.create(world.belljar.serve(), policy=listing) as sandbox:
            assert sandbox.sh(place.fetch(f"http://{PRIVATE}:81/hello")) == "hello\n"
            assert run(sandbox, place.fetch(f"http://{PRIVATE}:82/hello")).exit_code != 0
            eventually(lambda: "peers.network" in str(events(sandbox, "connection")))
        url = f"http://{PRIVATE}:82/a.git"
        cloned = world.belljar.run("create", "--runtime", "far", "--clone", url)
        assert "could not be cloned" in cloned.stderr
        assert world.requests == [f"{PRIVATE} /hello"]

    @pytest.mark.own_network
    def test_a_project_is_cloned_there(self, world):
        source = world.belljar.mkdir("source")
        (source / "a.txt").write_text("cloned\n")
        for command in "init -q", "add -A", "commit -qm First", "update-server-info":
            git(source, *command.split())
        shutil.copytree(source / ".git", world.files / "a.git")
        flags = ["--runtime", "far", "--clone", "http://web.test/a.git"]
        done = world.belljar.run("run", *flags, "--", "cat", "a.txt")
        assert done.stdout == "cloned\n", done.stderr
        assert world.far.run("ls", "-q", "--label", "belljar.peer=laptop").stdout == ""

    @pytest.mark.own_network
    def test_a_secret_is_used_but_never_seen(self, place, world):
        """It is the far machine's, as are the host's ports, which are not lent."""
        hosts = ["--host", "http://web.test"]
        assert world.far.run("secret", "set", "TOKEN", *hosts, input=SECRET).returncode == 0
        with place.create(world.belljar.serve(), secrets=["TOKEN"], network="public") as sandbox:
            assert SECRET not in sandbox.sh("env")
            fetch = place.fetch("http://web.test/hello", "Authorization: $TOKEN")
            assert sandbox.sh(fetch) == "hello\n"
            assert [it["name"] for it in events(sandbox, "secret")] == ["TOKEN"]


def test_mcp_sockets_previews_and_forks_work_from_here(place):
    with place.create() as sandbox:
        assert "from-mcp" in str(mcp_calls.bash(sandbox, "echo from-mcp | tee f"))
        with sandbox.websocket() as terminal:
            terminal.send(json.dumps({"type": "input", "data": "echo $((6 * 7))x\r"}))
            shown = ""
            while "42x" not in shown:
                shown += terminal.recv(PATIENCE)

        start_app(sandbox)
        page = sandbox.http.get("/proxy/3000/")
        assert (page.status_code, page.headers["Content-Security-Policy"]) == (200, "sandbox")
        browser = sandbox.http.get("/proxy/3000/", headers={"Sec-Fetch-Mode": "navigate"})
        assert browser.headers["Location"].startswith(f"http://{host_name(sandbox, 3000)}/")

        with Sandbox(place.server, post(sandbox, "fork")["id"]) as fork:
            assert (fork.info()["runtime"], fork.sh("cat f")) == ("far", "from-mcp\n")
        [action] = [it for it in events(sandbox, "action") if "from-mcp" in str(it["command"])]
        assert action["seq"] in [it["action"] for it in history(sandbox)]
        theirs = [it["actor"] for it in log(place.far, sandbox.id) if it["time"] == action["time"]]
        assert f"peer:laptop/{action['actor']}" in theirs


def test_run_uploads_the_project_and_its_changes_come_back_as_a_patch(place):
    near, project = place.belljar, place.belljar.mkdir("projects/run")
    (project / "a.txt").write_text("one\n")
    (project / ".env").write_text("hidden\n")
    rules = near.folder / "hide.yaml"
    rules.write_text("hide: [.env]\n")
    before = near.run("ls", "-q").stdout.split()
    command = ["run", "--runtime", "far", "--policy", rules, "--", "sh", "-c"]
    looked = near.run(*command, "ls -A; cat; exit 3", input="typed\n", cwd=project)
    assert (looked.returncode, looked.stdout) == (3, "a.txt\ntyped\n"), looked.stderr
    assert near.run("ls", "-q").stdout.split() == before

    changed = near.run(*command, "echo two >>a.txt; printf '\\0' >b", cwd=project)
    [id] = set(near.run("ls", "-q").stdout.split()) - set(before)
    assert f"belljar diff --sandbox {id} --patch start.." in changed.stderr
    patch = near.run("diff", "--sandbox", id, "--patch", "start..").stdout
    subprocess.run(["git", "apply"], input=patch, text=True, cwd=project, check=True)
    assert ((project / "a.txt").read_text(), (project / "b").read_bytes()) == ("one\ntwo\n", b"\0")
    assert "echo two" in near.run("log", cwd=project).stdout
    assert near.run("undo", "--sandbox", id).returncode == 0
    assert near.run("exec", id, "--", "cat", "a.txt").stdout == "one\n"
    assert near.run("rm", id).returncode == 0
    assert id not in place.far.run("ls").stdout


def test_the_command_line_has_an_agent_work_there_with_that_machines_key(place):
    project = place.belljar.mkdir("projects/agent")
    (project / "a.txt").write_text("one\n")
    place.model.script = steps(shell("echo two >>a.txt"), Answer("Added."), Answer("Again."))
    done = place.belljar.run("agent", "--runtime", "far", "add a line", cwd=project)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Added.") == 1 and "+two" in done.stdout
    assert KEY in place.model.requests[-1].headers.values()
    again = place.belljar.run("agent", "--continue", "more", cwd=project)
    assert again.stdout.count("Again.") == 1, again.stderr


def test_a_conversation_is_streamed_rewound_forked_and_deleted(place):
    hold = threading.Event()
    held = Answer("Two. " * 500, thought="This is in the first half.", hold=hold)
    answers = [shell("echo 1 >f"), Answer("One."), shell("echo 2 >f"), held]
    place.model.script = steps(*answers)
    conversation = Conversation.start(place.server, "first", sandbox=place.request())
    assert conversation.wait() == "finished"
    with conversation.stream() as items:
        until(items, "turn_ended")
        second = conversation.post("messages", text="second")["seq"]
        next(it for it in items if it.get("type") == "thought" and "seq" not in it)
        hold.set()
        until(items, "turn_ended")
    assert conversation.entries("message")[-1]["seq"] == second

    [step] = conversation.post("rewind", to=second)["steps"]
    actions = events(Sandbox(place.server, conversation.info()["sandbox"]), "action")
    assert [it["seq"] for it in actions if it["command"] == "echo 2 >f"] == [step["action"]]
    assert conversation.entries("rewound")[0]["to"] == second
    fork = Conversation(place.server, conversation.post("fork")["id"])
    for each in conversation, fork:
        sandbox = Sandbox(place.server, each.info()["sandbox"])
        assert sandbox.sh("cat f") == "1\n"
        place.server.http.delete(each.path).raise_for_status()
        assert place.server.http.get(sandbox.api_path).status_code == 404


def test_replies_and_usage_are_in_this_machines_terms(place):
    with place.create() as sandbox:
        sandbox.sh("echo numbered >f")
        [action] = [it for it in events(sandbox, "action") if "numbered" in str(it["command"])]
        made = post(sandbox, "checkpoints", name="kept")
        assert [it["action"] for it in history(sandbox) if it["name"] == "kept"] == [made["action"]]
        assert [it["action"] for it in post(sandbox, "undo")["steps"]] == [action["seq"]]

        def measured():
            items = place.server.http.get("/api/usage").json()["items"]
            return [it["memory_bytes"] > 0 for it in items if it["sandbox"] == sandbox.id]

        assert eventually(measured) == [True]


def test_an_offered_agent_works_there(place):
    shutil.copy(FAKE, place.belljar.mkdir("projects/acp") / "agent.py")
    spec = place.request(upload="acp")
    conversation = Conversation.start(place.server, "execute touch f", agent="fake", sandbox=spec)
    assert conversation.wait() == "finished"
    assert Sandbox(place.server, conversation.info()["sandbox"]).sh("ls") == "agent.py\nf\n"
    place.server.http.delete(conversation.path).raise_for_status()


def test_a_server_has_its_default_sandbox_there_and_starts_without_the_link(place):
    with Belljar() as near:
        place.far.pair(near, "desk")
        near.configure('[sandbox]\nruntime = "far"')
        assert "no mounted project" in near.run("serve", "--listen", "0", "--workspace", ".").stderr
        with place.far.cable.cut():
            server = near.serve()
            assert server.http.get("/v1/sandbox").status_code == 503
        eventually(lambda: server.http.get("/v1/sandbox").is_success)
        server.sh("echo kept >f")
        server.stop()
        server.start()
        assert server.sh("cat f") == "kept\n"
        id = server.http.get("/api/server").json()["default_sandbox"]
        assert place.far.run("ls", "-q", "--label", "belljar.peer=desk").stdout == f"{id}\n"
        server.http.delete(f"/api/sandboxes/{id}").raise_for_status()
        assert server.sh("ls") == ""


def start_automation(place, name, **fields):
    """Returns a function that waits for the run's end, and gives the run."""
    http, trigger = place.server.http, {"source": "cron", "schedule": "0 0 30 6 *"}
    definition = {"trigger": trigger, "sandbox": {"runtime": "far"}, **fields}
    http.put(f"/api/automations/{name}", json=definition).raise_for_status()
    id = place.belljar.run("automations", "start", name).stdout.strip()

    def ended():
        run = http.get(f"/api/runs/{id}").raise_for_status().json()
        return run["status"] in ("succeeded", "failed") and run

    return lambda: eventually(ended)


def test_an_automations_prompt_is_answered_there(place):
    place.model.script = steps(shell("echo prompted"), Answer("Answered."))
    run = start_automation(place, "asking", prompt="task")()
    assert (run["status"], run["answer"]) == ("succeeded", "Answered."), run
    assert "echo prompted" in str(log(place.far, run["sandbox"]))


def test_an_automations_command_outlasts_the_link(place):
    (place.belljar.mkdir("projects/automated") / "a.txt").write_text("uploaded\n")
    command = f"{WAIT_FOR_GO}; cat a.txt count; touch end"
    ended = start_automation(place, "there", project="automated", command=command)

    def made():
        return place.far.run("ls", "-q", "--label", "automation=there").stdout.strip()

    sandbox = eventually(made)
    eventually(lambda: "until" in str(log(place.far, sandbox)))
    eventually(lambda: there(place, sandbox, "cat count") == "ran\n")
    with place.far.cable.cut():
        there(place, sandbox, "touch go")
        eventually(lambda: "end" in there(place, sandbox, "ls"))
    run = ended()
    assert (run["status"], run["answer"]) == ("succeeded", "finished\nuploaded\nran"), run
    assert made() == ""


def test_a_command_outlasts_the_link_and_runs_once(place):
    with place.create() as sandbox, ThreadPoolExecutor() as pool:
        call = pool.submit(sandbox.http.post, "/v1/bash/exec", json={"command": WAIT_FOR_GO})
        relayed = place.belljar.popen(
            "exec",
            sandbox.id,
            "--",
            "sh",
            "-c",
            f"{WAIT_FOR_GO}; seq 999999; touch end",
            stderr=PIPE,
        )
        eventually(lambda: there(place, sandbox.id, "cat count") == "ran\nran\n")
        eventually(lambda: len(events(sandbox, "sandbox")) == 2)
        with place.far.cable.cut():
            lost = call.result()
            assert lost.status_code == 424 and "may have run" in lost.text
            assert "out of reach" in relayed.communicate(timeout=PATIENCE)[1]
            refused = sandbox.http.post("/v1/bash/exec", json={"command": "touch never"})
            assert refused.status_code == 503 and "far cannot be reached" in refused.text
            assert place.server.http.delete(sandbox.api_path).status_code == 503
            assert "last known state" in sandbox.info()["warnings"][-1]
            listed = place.belljar.run("ls")
            assert sandbox.id in listed.stdout and "cannot be reached" in listed.stderr
            assert len(events(sandbox, "sandbox")) == 2
            there(place, sandbox.id, "touch go")
            eventually(lambda: "end" in there(place, sandbox.id, "ls"))
        eventually(lambda: sandbox.http.get("/v1/sandbox").is_success)
        assert sandbox.sh("cat count; ls") == "ran\nran\ncount\nend\ngo\n"
        eventually(lambda: "finished\n" in [it.get("output") for it in events(sandbox, "result")])
        sandbox.stop()
        assert_mirrored(place, sandbox.id)


def test_a_link_that_falls_silent_is_noticed(place):
    with place.create() as sandbox:
        with place.far.cable.cut(silently=True):
            replies = [
                sandbox.http.post("/v1/bash/exec", json={"command": "touch f"}) for _ in "12"
            ]
            assert [it.status_code for it in replies] == [424, 503]
            assert "does not answer" in replies[1].text
        eventually(lambda: sandbox.http.get("/v1/sandbox").is_success)
        assert sandbox.sh("ls") == ""


@pytest.mark.own_network
def test_a_real_link_goes_down_and_comes_back():
    with Far() as far, Place("far") as place, ThreadPoolExecutor() as pool:
        far.start()
        wire, place.far = Wire(far), far
        far.pair(place.belljar, "laptop")
        sandbox = place.create()
        call = pool.submit(sandbox.http.post, "/v1/bash/exec", json={"command": WAIT_FOR_GO})
        eventually(lambda: there(place, sandbox.id, "cat count") == "ran\n")
        with wire.cut():
            lost = call.result()
            assert lost.status_code == 424 and "may have run" in lost.text
            refused = sandbox.http.post("/v1/bash/exec", json={"command": "touch never"})
            assert refused.status_code == 503 and "cannot be reached at 192.0.2.2" in refused.text
            there(place, sandbox.id, "touch go")
            eventually(lambda: "finished\n" in [it.get("output") for it in log(far, sandbox.id)])
        eventually(lambda: sandbox.http.get("/v1/sandbox").is_success)
        assert sandbox.sh("cat count; ls") == "ran\ncount\ngo\n"
        sandbox.stop()
        assert_mirrored(place, sandbox.id)


def test_a_conversation_goes_on_without_the_link_or_this_server(place):
    hold = threading.Event()
    work = [shell(f"echo {number} >>f") for number in range(3)]
    work[1].hold = hold
    place.model.script, asked = steps(*work, Answer("Done.")), len(place.model.requests)
    conversation = Conversation.start(place.server, "task", sandbox=place.request())
    sandbox = Sandbox(place.server, conversation.info()["sandbox"])
    eventually(lambda: len(place.model.requests) == asked + 2)
    with place.far.cable.cut():
        place.server.kill()
        hold.set()
        show = ["conversations", "show", conversation.id, "--json"]
        eventually(lambda: "turn_ended" in place.far.run(*show).stdout)
        place.server.start()
        assert conversation.info()["status"] == "running"
        refused = place.server.http.post(f"{conversation.path}/messages", json={"text": "more"})
        assert refused.status_code == 503
    # Several processes fetch the same events at once.
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: place.belljar.run("ls"), range(4)))
    assert conversation.wait() == "finished"
    conversation.assert_each_call_has_one_outcome()
    assert len(conversation.entries("call")) == 3 and len(place.model.requests) == asked + 4
    assert place.belljar.run("exec", sandbox.id, "--", "cat", "f").stdout == "0\n1\n2\n"
    sandbox.stop()
    assert_mirrored(place, sandbox.id)


def test_a_request_made_meanwhile_is_answered_afterwards(place):
    with place.create(policy=policy("ask")) as sandbox:
        wait = "until [ -e go ]; do sleep 0.05; done; $(echo ctouch | cut -c2-) marker"
        script = f"echo '{wait}' >script; setsid sh script >/dev/null 2>&1 &"
        sandbox.sdk.file.write_file(file="/workspace/start", content=script)
        run(sandbox, "sh start")
        with place.far.cable.cut():
            there(place, sandbox.id, ": >go")
            eventually(lambda: "marker" in place.far.run("approvals").stdout)
        [request] = json.loads(place.belljar.run("approvals", "--json").stdout)
        assert place.belljar.run("approve", request["id"]).returncode == 0
        eventually(lambda: "marker" in sandbox.sh("ls"))


def test_the_far_server_restarts(place):
    with place.create() as sandbox:
        sandbox.sh("echo kept >f")
        place.far.server.kill()
        place.far.server.start()
        eventually(lambda: sandbox.info()["state"] == "stopped")
        assert sandbox.sh("cat f") == "kept\n"
