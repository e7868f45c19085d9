"""Answering requests for approval: by API, by command, and at the prompt of `belljar run`."""

import json
import shlex
import subprocess
import time

import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from harness import Endpoint, eventually

POLICY = """
rules:
  - {name: careful, match: {command: touch}, action: ask, risk: high}
  - {name: minor, match: {command: mkdir}, action: ask, risk: low}
"""
LISTENING = "Your answer"


def configure(belljar, more=""):
    (belljar.folder / "policy.yaml").write_text(POLICY)
    belljar.configure(f'[sandbox]\npolicy = "{belljar.folder}/policy.yaml"\n{more}')


@pytest.fixture
def belljar(install):
    belljar = install()
    configure(belljar)
    return belljar


@pytest.fixture
def server(belljar):
    return belljar.serve("--workspace", belljar.workspace)


def waiting(belljar):
    return json.loads(belljar.run("approvals", "--json").stdout)


def ask(server, command):
    """Starts `command`, and returns its request."""
    server.http.post("/v1/bash/exec", json={"command": command, "async_mode": True})

    def request():
        items = server.http.get("/api/approvals").json()["items"]
        return next((item for item in items if command.startswith(item["subject"][:12])), None)

    return eventually(request)


def test_the_api_shows_and_answers_requests(belljar, server):
    requests = [ask(server, f"touch {name}") for name in "abc"]
    first = server.http.get("/api/approvals?limit=2").json()
    rest = server.http.get("/api/approvals", params={"after": first["next"]}).json()
    assert (first["items"] + rest["items"], rest["next"]) == (requests, None)
    a, b, c = (f"/api/approvals/{request['id']}" for request in requests)
    judgement = server.http.get(a).json()["judgement"]
    assert (judgement["rule"], judgement["risk"]) == ("careful", "high")
    assert judgement["commands"][0]["effects"][0]["target"] == "/workspace/a"

    for body in [{}, {"choice": "maybe"}, {"choice": "once", "notes": ""}]:
        assert server.http.post(a, json=body).status_code == 422
    denied = server.http.post(f"{b}/deny", json={"note": "not b"}).json()
    assert (denied["state"], denied["answer"]["note"]) == ("denied", "not b")
    assert server.http.post(f"{a}/approve").json()["answer"]["by"] == "api-key"
    assert server.http.post(c, json={"choice": "sandbox"}).json()["state"] == "approved"
    eventually(lambda: {path.name for path in belljar.workspace.iterdir()} == {"a", "c"})
    assert server.http.post(f"{b}/approve").status_code == 409
    assert server.http.post("/api/approvals/none/approve").status_code == 404
    assert server.http.get("/api/approvals").json()["items"] == []
    assert len(server.http.get("/api/approvals?all=true").json()["items"]) == 3


def test_only_an_admin_answers(belljar):
    private = rsa.generate_private_key(65537, 2048)
    public = private.public_key().public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    server = belljar.serve(env={"JWT_PUBLIC_KEY": public.decode()})
    request = ask(server, "mkdir a")
    path = f"/api/approvals/{request['id']}"

    key = server.http.post(f"/api/sandboxes/{request['sandbox']}/keys").json()["key"]
    own = Endpoint(server.url, key).http
    ticket = {"ticket": server.http.post("/tickets").json()["ticket"]}
    for route in [path, f"{path}/approve", f"{path}/deny", "/api/approvals/batch"]:
        assert own.post(route).status_code == 403
        reply = server.http.post(route, params=ticket, headers={"Authorization": ""})
        assert reply.status_code == 403

    token = jwt.encode({"sub": "ada", "exp": time.time() + 600}, private, "RS256")
    approved = Endpoint(server.url, token).http.post(f"{path}/approve").json()
    assert approved["answer"]["by"] == "jwt:ada"


def test_a_batch_takes_only_low_risk(belljar, server):
    ids = [ask(server, command)["id"] for command in ["mkdir a", "mkdir b", "touch c"]]
    reply = server.http.post("/api/approvals/batch", json={"ids": ids, "choice": "once"})
    assert reply.status_code == 422 and ids[2] in reply.text
    assert len(waiting(belljar)) == 3
    reply = server.http.post("/api/approvals/batch", json={"ids": ids[:2], "choice": "once"})
    assert [item["state"] for item in reply.json()["items"]] == ["approved"] * 2

    ask(server, "mkdir d")
    assert "left waiting: 1" in belljar.run("approve", "--low-risk").stderr
    eventually(lambda: {path.name for path in belljar.workspace.iterdir()} == {"a", "b", "d"})
    assert [request["id"] for request in waiting(belljar)] == ids[2:]


def test_the_commands_show_and_answer_requests(belljar, server):
    request = ask(server, "touch a-long-name; echo '\x1b[2J' TOKEN=hunter2x " + belljar.key)
    shown = belljar.run("approvals").stdout
    for part in [request["id"], "high, by rule careful", "/workspace/a-long-name", "ask   touch"]:
        assert part in shown
    assert "\x1b" not in shown and "hunter2x" not in shown
    assert not any(belljar.key.encode() in f.read_bytes() for f in belljar.home.glob("belljar.db*"))

    assert belljar.run("approve", request["id"], "unknown").returncode == 1
    assert "denied by user:" in belljar.run("deny", request["id"][:6], "--note", "no").stdout
    assert "no longer waiting" in belljar.run("approve", request["id"]).stderr
    assert (
        "for this sandbox"
        in belljar.run("approve", "--sandbox", ask(server, "touch b")["id"]).stdout
    )
    server.sh("touch b")
    assert len(json.loads(belljar.run("approvals", "--all", "--json").stdout)) == 2
    assert "for this sandbox by user:" in belljar.run("log").stdout


def test_a_run_with_no_terminal_denies_at_once(belljar):
    result = belljar.run("run", "--", "touch", "a", start_new_session=True)
    assert result.returncode == 126 and "nobody is there" in result.stderr
    assert not (belljar.workspace / "a").exists()


class Window:
    """A shell in a real terminal emulator."""

    def __init__(self, belljar):
        self.belljar = belljar
        self.tmux("new-session", "-d", "-x", "80", "-y", "24", "PS1='$ ' bash --norc")
        self.wait("$")

    def tmux(self, *args):
        command = ["tmux", "-u", "-f", "/dev/null", "-S", self.belljar.folder / "tmux", *args]
        return subprocess.check_output(command, **self.belljar.process_options())

    def screen(self, *options):
        return self.tmux("capture-pane", "-p", *options)

    def state(self):
        """Text and colours, the cursor, and the modes."""
        modes = "#{cursor_x} #{cursor_y} #{cursor_flag} #{alternate_on} #{scroll_region_lower}"
        return self.screen("-e"), self.tmux("display", "-p", modes)

    def wait(self, text):
        try:
            eventually(lambda: text in self.screen())
        except AssertionError:
            pytest.fail(f"{text!r} is not in:\n{self.screen()}")

    def type(self, line):
        self.tmux("send-keys", "-l", line + "\r")

    def start(self, *args, rest=""):
        self.type(f'{shlex.join([str(self.belljar.binary), *args])} {rest}; echo "exit=$?."')


@pytest.fixture
def window(belljar):
    window = Window(belljar)
    yield window
    window.tmux("kill-server")


@pytest.mark.parametrize("redirection", ["", "</dev/null >/dev/null 2>&1", "| cat"])
def test_the_prompt_approves(belljar, window, redirection):
    window.start("run", "--", "touch", "a", rest=redirection)
    window.wait(LISTENING)
    for part in ["high, by rule careful", "/workspace/a", "touch a"]:
        assert part in window.screen()
    window.type("yank")
    window.wait("Only y, s or n")
    window.type("y")
    window.wait("exit=0.")
    assert (belljar.workspace / "a").exists() and "Your answer" not in window.screen()


def test_the_prompt_keeps_its_keys_and_ignores_earlier_ones(belljar, window):
    script = "echo re''ady; until [ -e go ]; do sleep .02; done; touch a; echo status=$?; exec cat"
    (belljar.workspace / "script").write_text(script)
    window.start("run", "--", "sh", "script")
    window.wait("ready")
    (belljar.workspace / "go").write_text("")
    # Someone who types on without looking. The pause between keys never lets the prompt listen.
    keys = [
        part for _ in range(30) for part in ["send", "y", "Enter", ";", "run", "-d", ".05", ";"]
    ]
    window.tmux(*keys)
    window.wait(LISTENING)
    window.type("n try another name")
    window.wait("status=126")
    assert not (belljar.workspace / "a").exists()
    window.type("afterwards")
    eventually(lambda: window.screen().count("afterwards") == 2)
    assert window.screen("-J").count("try another name") == 1


def test_the_workload_can_neither_hide_nor_answer_the_prompt(belljar, window):
    # It conceals text, leaves a sequence open, and has the terminal type replies.
    script = r"""
        tricks='\033[8m\033(0\033[3;4r\033[?25$p\033[6nNOISE\033]0;'
        (while :; do printf "$tricks"; sleep .02; done) &
        sleep .2; echo y > /dev/tty; touch a; kill $!
    """
    (belljar.workspace / "script").write_text(script)
    window.start("run", "--", "sh", "script")
    window.wait(LISTENING)
    assert "Belljar: approve" in window.screen() and "touch a" in window.screen()
    assert "NOISE" not in window.screen() and "[8m" not in window.screen("-e")
    window.tmux("send-keys", "C-c")
    eventually(lambda: '"denied"' in belljar.run("log", "--json", "-k", "approval").stdout)
    assert not (belljar.workspace / "a").exists()


def test_a_full_screen_program_gets_its_screen_back(belljar, window):
    lines = [f'int x{number} = {number}; /* 日本語 é */ "text"' for number in range(60)]
    (belljar.workspace / "a.c").write_text("\n".join(lines))
    (belljar.workspace / "script").write_text("until [ -e go ]; do sleep .02; done; touch a")
    setup = "syntax on | set number laststatus=2 | call job_start('sh script')"
    window.start("run", "--", "vim", "-u", "NONE", "-N", "-n", "-c", setup, "a.c")
    window.wait("x1 = 1")
    window.type(":40")
    window.wait(":40")
    window.wait("x39 = 39")
    before = window.state()
    (belljar.workspace / "go").write_text("")
    window.wait(LISTENING)
    window.type("s")
    eventually((belljar.workspace / "a").exists)
    eventually(lambda: LISTENING not in window.screen())
    assert window.state() == before
    window.type(":q")
    window.wait("exit=0.")
    assert "job_start" in window.screen("-J")


def test_a_long_command_scrolls(window, belljar):
    window.start("run", "--", "sh", "-c", "touch a" + " && echo more" * 30 + " && echo $((6*7))")
    window.wait(LISTENING)
    assert "Lines 1-" in window.screen() and "touch a" in window.screen()
    window.tmux("send-keys", "NPage", "NPage", "NPage", "NPage", "NPage")
    window.wait("allow echo more")
    eventually(lambda: "Risk" not in window.screen())
    window.type("n")
    window.wait("exit=126.")


def test_the_prompt_closes_when_answered_elsewhere_or_expired(belljar, window):
    window.start("run", "--", "touch", "a")
    window.wait(LISTENING)
    assert belljar.run("approve", waiting(belljar)[0]["id"]).returncode == 0
    window.wait("exit=0.")
    configure(belljar, 'approval_timeout = "1s"')
    window.start("run", "--", "touch", "b")
    window.wait("exit=126.")
    assert "nobody answered" in window.screen("-J")


def test_exec_and_attach_prompt_too(belljar, window):
    sandbox = belljar.run("create", "--workspace", ".").stdout.strip()
    window.start("exec", sandbox, "touch", "a")
    window.wait(LISTENING)
    window.type("y")
    window.wait("exit=0.")
    window.start("attach", sandbox)
    window.wait("agent@belljar")
    window.type("touch b; echo status=$?")
    window.wait(LISTENING)
    window.type("y")
    window.wait("status=0")
    assert {path.name for path in belljar.workspace.iterdir()} == {"a", "b"}
