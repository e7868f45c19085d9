"""What an earlier version stored opens whole, and what a later one stored is left alone."""

import contextlib
import json
import sqlite3
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from conversations import Conversation
from harness import Belljar, Endpoint, Sandbox
from inside import put, refusal, sh
from scripted_model import Answer, ScriptedModel, steps
from stored_state import AS_PEER, FIXTURES, FOLDER, PEERS, TAR, the_folder

NEWER = "needs a newer Belljar (format 2; this one reads up to 1)"


def header_that_arrives(belljar):
    """The stored secret, as its host gets it."""
    arrived = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            arrived.append(self.headers["Authorization"])
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 8000), Handler) as host:
        threading.Thread(target=host.handle_request, daemon=True).start()
        fetch = 'curl -fsS -H "Authorization: $TOKEN" http://localhost:8000'
        sh(belljar, fetch, "--secret", "TOKEN", "--host-port", "8000")
    return arrived


@pytest.mark.own_network
@pytest.mark.parametrize("version", [1])
def test_a_stored_state_folder_opens_whole(version):
    with the_folder(), Belljar(ordinary=True, folder=FOLDER) as belljar:
        archive = FIXTURES / f"state-{version}.tar.gz"
        subprocess.run([*TAR, "--no-same-owner", "-xpf", archive], check=True)
        belljar.own(FOLDER)

        def cli(*args):
            done = belljar.run(*args)
            assert done.returncode == 0, done.stderr
            return done.stdout

        cli("log", "--verify")
        log = cli("log", "--all", "--json")
        assert "echo second > notes" in log and "unreadable" not in log
        cli("undo", "--run")
        assert sh(belljar, "cat notes ~/.cache") == "first\nkept\n"
        (belljar.workspace / "policy.yaml").rename(belljar.workspace / "moved")
        assert "careful" in refusal(belljar, "run", "--policy", "policy.yaml", "touch", "a")
        (belljar.workspace / "moved").rename(belljar.workspace / "policy.yaml")
        assert sh(belljar, "cat ~/f /usr/local/bin/f", "--template", "prepared") == "kept\n" * 2
        assert header_that_arrives(belljar) == ["made-up-secret"]

        with ScriptedModel(steps(Answer("Again."))) as model:
            server = belljar.serve("--peers", PEERS, env=model.env())

            def items(path, **query):
                return server.http.get(path, params=query).raise_for_status().json()["items"]

            [conversation] = items("/api/conversations")
            assert Conversation(server, conversation["id"]).say("Go on.") == "finished"
            assert model.requests[0].texts("user")[-2:] == ["Write an answer.", "Go on."]

        box, draft, from_image = (
            Sandbox(server, items("/api/sandboxes", label=f"is={label}")[0]["id"])
            for label in ("lasting", "draft", "image")
        )
        scoped = Endpoint(box.url, (FOLDER / "scoped-key").read_text())
        assert scoped.sh("cat f ~/f /tmp/f /cache/f /usr/local/bin/f") == "later\n" + "kept\n" * 4
        saved = box.sdk.shell.exec_command(id="mine", command="echo $PWD $SAVED")
        assert saved.data.output == "/tmp yes\n"
        [approval] = items("/api/approvals", all=True, sandbox=box.id)
        assert approval["answer"]["choice"] == "sandbox"
        box.sh("touch granted")
        server.http.post(f"{box.api_path}/rollback", json={"checkpoint": "good"}).raise_for_status()
        assert box.sh("cat f; ls") == "kept\nf\n"

        assert draft.sh("cat notes; ls") == "second\nnew\nnotes\n"
        cli("apply", draft.id)
        assert sorted(path.name for path in belljar.workspace.iterdir()) == ["new", "notes"]

        read = from_image.sdk.file.read_file
        assert read(file="/shipped").data.content == "in the image"
        assert read(file="/added").data.content == "over the image"
        [machine] = json.loads(belljar.run("remote", "ls", "--json", env=AS_PEER).stdout)[
            "machines"
        ]
        assert (machine["name"], machine["error"]) == ("far", None)

        [run] = items("/api/runs")
        assert run["status"] == "succeeded" and "from the automation" in run["answer"]
        assert [it["name"] for it in items("/api/automations")] == ["greet"]
        cli("log", "--verify")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_newer_state_folder_is_left_alone(belljar):
    put(belljar, "belljar/format", "2\n")
    before = contents(belljar.folder)
    for command in ("run touch ran", "ls", "gc", "init", "serve --listen 0", "setup --list"):
        assert f"{belljar.home}: it {NEWER}" in refusal(belljar, *command.split())
    assert contents(belljar.folder) == before


def test_a_newer_database_is_left_alone(belljar):
    path = belljar.home / "belljar.db"
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 2")
    before = path.read_bytes()
    assert f"{path}: it {NEWER}" in refusal(belljar, "run", "true")
    assert path.read_bytes() == before


def test_a_newer_checkpoint_store_is_left_alone(belljar):
    sh(belljar, "echo one > f")
    [version] = belljar.home.glob("history/*/format")
    version.write_text("2\n")
    before = contents(version.parent)
    for command in ("undo", "diff", "run rm f"):
        assert NEWER in refusal(belljar, *command.split())
    belljar.run("gc")
    assert contents(version.parent) == before and (belljar.workspace / "f").exists()


@pytest.mark.parametrize(
    ("name", "text", "command"),
    [
        ("belljar/belljar.toml", "version = 2\n[added]\n", "ls"),
        ("projects/main/p.yaml", "added: 1\nversion: 2\n", "run --policy p.yaml true"),
        ("projects/main/a.yaml", "added: 1\nversion: 2\n", "automations add a.yaml"),
    ],
)
def test_a_newer_file_is_refused_for_its_version_and_not_its_keys(belljar, name, text, command):
    path = put(belljar, name, text)
    message = refusal(belljar, *command.split())
    assert NEWER in message and path.name in message
