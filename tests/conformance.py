"""What every runtime must do. A runtime's test file subclasses the suites and supplies `place`:

    @pytest.fixture(scope="module")
    def place():
        with Place("box", settings='[runtimes.box]\\nkind = "docker"', spec={"image": "x"}) as it:
            yield it

    class TestBox(NetworkConformance, Conformance):
        pass

The sandbox needs `sh` and the usual commands, such as busybox has. What a runtime declares that it
lacks, it must refuse. Each test of `NetworkConformance` runs in a network namespace of its own,
with a new installation there, so the engine must be in reach by a Unix socket.
"""

import contextlib
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

import pytest

from conversations import Conversation
from harness import Belljar, Sandbox, Server, eventually
from inside import unique_seconds
from scripted_model import Answer, ScriptedModel, shell, steps
from test_gate import answer, events, policy
from trees import history, post
from world import WEB, World, listen

SECRET = "made-up-value-0123456789abcdef"
# Only the exec gate can tell that this is `touch`.
DISGUISED = "$(echo ctouch | cut -c2-)"


@dataclass
class Place:
    """An installation whose sandboxes run on `runtime`. Entering it starts its `server`."""

    runtime: str
    # Of belljar.toml.
    settings: str = ""
    # Further fields for each sandbox, such as `image`.
    spec: dict[str, Any] = field(default_factory=dict)
    # Further variables for Belljar, such as DOCKER_HOST.
    env: dict[str, str] = field(default_factory=dict)
    ordinary: bool = False
    # What the image has. Without curl, it has busybox's wget and httpd.
    python: bool = True
    curl: bool = True
    # An installation that is ready, in place of one made from `settings`. The caller removes it.
    belljar: Belljar | None = None

    def install(self) -> Belljar:
        belljar = Belljar(settings=self.settings, ordinary=self.ordinary)
        belljar.env |= self.env
        return belljar

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as cleanup:
            self.model = cleanup.enter_context(ScriptedModel(steps()))
            self.belljar = self.belljar or cleanup.enter_context(self.install())
            self.server = self.belljar.serve(env=self.model.env("anthropic"))
            self.learn_runtimes()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def learn_runtimes(self) -> None:
        self._runtimes = self.server.http.get("/api/server").json()["runtimes"]

    def request(self, **spec: Any) -> dict[str, Any]:
        return {"runtime": self.runtime, **self.spec, **spec}

    def create(self, server: Server | None = None, **spec: Any) -> Sandbox:
        return (server or self.server).create(**self.request(**spec))

    def has(self, capability: str) -> bool:
        [own] = [it for it in self._runtimes if it["name"] == self.runtime]
        return capability in own["capabilities"]

    def fetch(self, url: str, header: str = "X-Test: 1") -> str:
        """A command that prints the page, or fails."""
        program = "curl -fsS -H" if self.curl else "wget -qO- --header"
        return f'{program} "{header}" {url}'


def run(sandbox: Sandbox, command: str, **options: Any) -> Any:
    return sandbox.sdk.bash.exec(command=command, **options).data


def workspace_of(sandbox: Sandbox) -> str:
    return sandbox.sdk.sandbox.get_context().home_dir


def is_sleeping(sandbox: Sandbox, seconds: str) -> bool:
    lines = sandbox.sh("cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\\0' ' '; true")
    return f"sleep {seconds}" in lines


@contextlib.contextmanager
def echoing_site():
    """On loopback. It keeps each request's `Authorization`, and answers with it."""
    given = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            given.append(self.headers.get("Authorization", ""))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(f"got {given[-1]}".encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as site:
        threading.Thread(target=site.serve_forever, args=[0.02], daemon=True).start()
        yield site.server_port, given
        site.shutdown()


class Conformance:
    @pytest.fixture(scope="class")
    @classmethod
    def box(cls, place):
        """Shared by the tests that need no sandbox of their own."""
        with place.create(env={"GIVEN": "a b"}, policy="off") as sandbox:
            yield sandbox

    def test_it_says_where_it_runs(self, place, box):
        assert box.info()["runtime"] == place.runtime
        assert box.sh("pwd") == workspace_of(box) + "\n"
        assert box.sh('echo "$GIVEN,$BELLJAR_API_KEY"; touch ~/.own') == "a b,\n"

    def test_a_shell_keeps_its_state_and_takes_input(self, box):
        session = box.sdk.shell.exec_command(command="cd /tmp; X=kept").data.session_id
        again = box.sdk.shell.exec_command(id=session, command="echo $X $PWD; (exit 3)").data
        assert (again.output.strip(), again.exit_code) == ("kept /tmp", 3)
        ask = "test -t 0 && echo name | tr n N && read name && echo hello $name"
        box.sdk.shell.exec_command(id=session, command=ask, async_mode=True)
        eventually(lambda: "Name" in box.sdk.shell.view(id=session).data.output)
        box.sdk.shell.write_to_process(id=session, input="you", press_enter=True)
        eventually(lambda: "hello you" in box.sdk.shell.view(id=session).data.output)

    def test_bash_keeps_streams_apart_and_ends_what_runs_too_long(self, box):
        result = run(box, "echo out; echo err >&2; exit 4")
        assert (result.stdout, result.stderr, result.exit_code) == ("out\n", "err\n", 4)
        assert len(box.sh("seq 200000").split()) == 200_000
        seconds = unique_seconds()
        assert run(box, f"sleep {seconds} & sleep {seconds}", hard_timeout=0.5).exit_code != 0
        eventually(lambda: not is_sleeping(box, seconds))

    def test_files_go_in_and_out(self, box):
        folder, content = f"{workspace_of(box)}/files", bytes(range(256)) * 8192
        box.sdk.file.write_file(file=f"{folder}/a.txt", content="one\ntwo\n")
        box.sdk.file.replace_in_file(file=f"{folder}/a.txt", old_str="two", new_str="2")
        assert box.sh("cat files/a.txt") == "one\n2\n"
        box.sdk.file.upload_file(file=("b", content), path=f"{folder}/b")
        box.sh("cp files/b files/c")
        assert b"".join(box.sdk.file.download_file(path=f"{folder}/c")) == content
        listed = box.sdk.file.list_path(path=folder).data.files
        assert sorted(it.name for it in listed) == ["a.txt", "b", "c"]

    def test_code_runs_where_there_is_python(self, place, box):
        reply = box.http.post("/v1/code/execute", json={"language": "python", "code": "print(6*7)"})
        if place.python:
            assert reply.json()["data"]["stdout"] == "42\n", reply.text
        else:
            assert not reply.json()["success"] and "python" in reply.text.lower()

    def test_the_workload_cannot_read_its_guest_or_gain_privileges(self, place, box):
        status = box.sh("cat /proc/self/status")
        assert not place.has("exec_gate") or "NoNewPrivs:\t1" in status
        if place.has("isolation"):
            assert run(box, "ls /proc/$PPID/fd/0/ || cat /proc/$PPID/environ").exit_code != 0

    def test_the_policy_denies_and_the_log_tells(self, place):
        with place.create(policy=policy("deny")) as sandbox:
            denied = sandbox.http.post("/v1/bash/exec", json={"command": "touch marker"})
            assert "Not that." in denied.text
            assert sandbox.sh("ls") == ""
            assert [it["verdict"] for it in events(sandbox, "action")] == ["deny", "allow"]
            if place.has("exec_gate"):
                stopped = run(sandbox, f"{DISGUISED} marker")
                assert stopped.exit_code != 0 and "Not that." in stopped.stderr
                assert sandbox.sh("ls") == ""
                [process] = [it for it in events(sandbox, "process") if it["verdict"] == "deny"]
                assert process["argv"] == ["touch", "marker"]
        assert place.belljar.run("log", "--verify").returncode == 0

    def test_a_command_waits_for_approval(self, place):
        with place.create(policy=policy("ask")) as sandbox:
            for program in ["touch", DISGUISED] if place.has("exec_gate") else ["touch"]:
                run(sandbox, f"{program} marker", async_mode=True)
                assert sandbox.sh("ls") == ""
                answer(sandbox, "once")
                eventually(lambda: sandbox.sh("ls") == "marker\n")
                sandbox.sh("rm marker")

    def test_steps_are_undone(self, place):
        with place.create(policy="off") as sandbox:
            sandbox.sh("mkdir d; echo 1 >d/f")
            good = post(sandbox, "checkpoints", name="good")
            sandbox.sdk.file.write_file(file=f"{workspace_of(sandbox)}/d/f", content="2\n")
            sandbox.sh("rm -r d")
            assert history(sandbox)[-1]["title"] == "rm -r d"
            post(sandbox, "undo")
            assert sandbox.sh("cat d/f") == "2\n"
            post(sandbox, "rollback", checkpoint=good["id"])
            assert sandbox.sh("cat d/f") == "1\n"

    def test_a_stop_ends_processes_and_keeps_files_and_shells(self, place):
        with place.create(policy="off") as sandbox:
            seconds = unique_seconds()
            sandbox.sh(f"echo 1 >f; echo 2 >~/.g; setsid sleep {seconds} >/dev/null 2>&1 &")
            eventually(lambda: is_sleeping(sandbox, seconds))
            session = sandbox.sdk.shell.exec_command(command="export X=3").data.session_id
            sandbox.stop()
            assert sandbox.info()["state"] == "stopped"
            assert sandbox.sh("cat f ~/.g") == "1\n2\n"
            assert not is_sleeping(sandbox, seconds)
            resumed = sandbox.sdk.shell.exec_command(id=session, command="echo $X").data
            assert resumed.output.strip() == "3"

    def test_a_killed_owner_loses_no_files(self, place):
        with place.create() as sandbox:
            sandbox.sh("echo kept >f")
            place.server.kill()
            place.server.start()
            assert sandbox.sh("cat f") == "kept\n"

    def test_a_port_inside_is_previewed(self, place, box):
        page = "echo page >/tmp/page-$BELLJAR_SANDBOX; cd /tmp"
        with echoing_site() as (port, _):
            pass  # Only for a port that is free on this machine too.
        python = f"python3 -m http.server -b 127.0.0.1 {port}"
        serve = python if place.python else f"httpd -f -p 127.0.0.1:{port}"
        session = run(box, f"{page}; {serve}", async_mode=True).session_id
        name = box.sh("echo page-$BELLJAR_SANDBOX").strip()
        eventually(lambda: box.http.get(f"/proxy/{port}/{name}").text == "page\n")
        box.sdk.bash.kill(session_id=session)
        box.sh(f"rm /tmp/{name}")

    def test_a_project_is_mounted_or_refused(self, place):
        project = place.belljar.mkdir("projects/mounted")
        if not place.has("project"):
            return self.assert_refused(place, "workspace", workspace="mounted")
        with place.create(workspace="mounted") as sandbox:
            sandbox.sh("echo 1 >f")
            sandbox.sh("echo 2 >f")
            sandbox.stop()
            undone = place.belljar.run("undo", cwd=project)
        assert (project / "f").stat().st_uid == place.belljar.uid
        assert (project / "f").read_text() == "1\n", undone.stderr

    def test_memory_is_limited_or_refused(self, place):
        spec = place.request(limits={"memory": "128M"}, policy="off")
        reply = place.server.http.post("/api/sandboxes", json=spec)
        if not place.has("memory_limit") or "no cgroup is delegated" in reply.text:
            assert reply.status_code == 422 and "limits.memory" in reply.text
            return
        with Sandbox(place.server, reply.raise_for_status().json()["id"]) as sandbox:
            assert sandbox.sh("dd if=/dev/zero of=/dev/null bs=16M count=1") == ""
            # Some kernels end the whole sandbox with it.
            fill = {"command": "dd if=/dev/zero of=/dev/null bs=400M count=1 && echo held$?"}
            assert "held0" not in sandbox.http.post("/v1/bash/exec", json=fill).text

    def test_what_it_lacks_is_refused_with_the_reason(self, place):
        place.belljar.mkdir("projects/lacks")
        wishes = {
            "image": ("image", {"image": "example.test/none"}),
            "mounts": ("mounts", {"mounts": [{"source": "lacks", "target": "/mnt/m"}]}),
            "volumes": ("volumes", {"volumes": [{"name": "v", "target": "/mnt/v"}]}),
            "drafts": ("draft", {"workspace": "lacks", "draft": True}),
            "hidden_paths": ("policy", {"policy": {"hide": [".env"]}}),
            "cpu_limit": ("limits.cpus", {"limits": {"cpus": 1}}),
            "process_limit": ("limits.processes", {"limits": {"processes": 100}}),
            "disk_limit": ("limits.disk", {"limits": {"disk": "1G"}}),
            "scratch_limit": ("limits.scratch", {"limits": {"scratch": "16M"}}),
        }
        for capability, (name, spec) in wishes.items():
            if not place.has(capability):
                self.assert_refused(place, name, **spec)
        self.assert_refused(place, "runtime", runtime="nowhere")

    def assert_refused(self, place, name, **spec):
        before = place.server.http.get("/api/sandboxes").json()["items"]
        reply = place.server.http.post("/api/sandboxes", json=place.request(**spec))
        assert reply.status_code == 422, reply.text
        assert name in reply.text and place.runtime in reply.text
        assert len(place.server.http.get("/api/sandboxes").json()["items"]) == len(before)

    def test_a_conversation_works_in_it(self, place):
        place.model.script = steps(shell("echo $((6 * 7)) | tee answer"), Answer("Done."))
        conversation = Conversation.start(place.server, "task", sandbox=place.request())
        conversation.wait()
        [outcome] = eventually(lambda: conversation.entries("outcome"))
        assert "42" in str(outcome)
        sandbox = Sandbox(place.server, conversation.info()["sandbox"])
        assert sandbox.sh("cat answer") == "42\n"
        assert workspace_of(sandbox) in str(place.model.requests[-1].body)
        place.server.http.delete(conversation.path, params={"force": True}).raise_for_status()


class NetworkConformance:
    @pytest.fixture
    def world(self, place):
        with place.install() as belljar:
            yield World(belljar)

    @pytest.mark.own_network
    def test_network_modes_hold_and_are_recorded(self, place, world):
        server = world.belljar.serve()
        listing = {"network": {"mode": "allow-list", "allow": ["web.test"]}}
        for spec, reached in [
            ({"network": "public"}, ["web", "other"]),
            ({"policy": listing}, ["web"]),
            ({"network": "none"}, []),
        ]:
            with place.create(server, unattended=True, **spec) as sandbox:
                for name in ["web", "other"]:
                    result = run(sandbox, place.fetch(f"http://{name}.test/hello"))
                    assert (result.stdout == "hello\n") == (name in reached), result
                allowed = [it for it in events(sandbox, "connection") if it["verdict"] == "allow"]
                assert [it["host"] for it in allowed] == [f"{name}.test" for name in reached]
                assert not place.has("exec_gate") or all(it["action"] for it in allowed)

    @pytest.mark.own_network
    def test_nothing_goes_round_the_rules(self, place, world):
        arrived = []
        listen(WEB, 7, arrived.append)
        with place.create(world.belljar.serve(), network="none", policy="off") as sandbox:
            unset = "unset http_proxy HTTP_PROXY all_proxy ALL_PROXY"
            assert run(sandbox, f"{unset}; {place.fetch(f'http://{WEB}:7/')}").exit_code != 0
        assert not arrived

    @pytest.mark.own_network
    def test_a_secret_is_used_but_never_seen(self, place, world):
        world.belljar.env["SSL_CERT_FILE"] = str(world.serve_https())
        with echoing_site() as (port, given):
            hosts = ["--host", f"http://localhost:{port}", "--host", "web.test"]
            assert world.belljar.run("secret", "set", "TOKEN", *hosts, input=SECRET).returncode == 0
            spec = {"secrets": ["TOKEN"], "host_ports": [port], "network": "public"}
            with place.create(world.belljar.serve(), **spec) as sandbox:
                assert SECRET not in sandbox.sh("env")
                page = sandbox.sh(place.fetch(f"http://localhost:{port}/", "Authorization: $TOKEN"))
                assert (page, given) == ("got " + "*" * len(SECRET), [SECRET])
                if place.curl:
                    secure = place.fetch("https://web.test/hello", "Authorization: $TOKEN")
                    assert sandbox.sh(secure) == "hello\n"
                assert len(events(sandbox, "secret")) == 1 + place.curl
