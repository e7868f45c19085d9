"""Checkpoints of running sandboxes, through the API."""

import os

import pytest

from harness import eventually
from trees import fill, get, history, post, snapshot, texts, write

pytestmark = pytest.mark.unjudged


@pytest.fixture(params=["scanned", "watched"])
def project(request, belljar):
    """A sandbox on `belljar.workspace`, which holds the file `f`."""
    if request.param == "watched":
        fill(belljar.workspace)
    write(belljar.workspace, {"f": "0000"})
    sandbox = belljar.serve().create(workspace=str(belljar.workspace))
    # A watcher is lent only once scans have cost as much as it does.
    while request.param == "watched" and not any(belljar.home.glob("watchers/*")):
        sandbox.sh("true")
    for _ in range(3):
        sandbox.sh("true")
    return sandbox


def shell(sandbox, command, **options):
    return sandbox.sdk.shell.exec_command(command=command, **options).data


def test_calls_of_every_kind_are_steps_that_events_link_to(sandbox):
    sandbox.sdk.file.write_file(file="/workspace/a", content="1")
    sandbox.sh("echo 2 > b")
    shell(sandbox, "rm a")
    sandbox.sh("ls")
    items = history(sandbox)
    assert [item["title"] for item in items] == [
        "",
        "file.write /workspace/a",
        "echo 2 > b",
        "rm a",
    ]
    assert get(sandbox, "diff")["paths"] == [{"path": "a", "change": "deleted"}]
    patch = sandbox.server.http.get(f"{sandbox.api_path}/patch", params={"step": items[2]["id"]})
    assert patch.text.endswith("+++ b/b\n@@ -0,0 +1 @@\n+2\n")

    query = {"sandbox": sandbox.id, "kind": "changes"}
    events = sandbox.server.http.get("/api/events", params=query).json()["items"]
    linked = {(event["action"], event["checkpoint"]) for event in events}
    assert linked == {(item["action"], item["id"]) for item in items[1:]} and items[1]["action"]

    for left in ["a\nb\n", "a\n", ""]:
        post(sandbox, "undo")
        assert sandbox.sh("ls") == left
    assert shell(sandbox, "echo alive").output.strip() == "alive"


def test_a_sandboxs_own_history_outlasts_a_stop_and_goes_with_it(belljar):
    with belljar.serve().create() as sandbox:
        sandbox.sh("echo 1 > f")
        named = post(sandbox, "checkpoints", name="good")
        sandbox.sh("echo 2 > f")
        sandbox.stop()
        assert belljar.run("undo", "--sandbox", sandbox.id).returncode == 0
        assert sandbox.sh("cat f; rm f") == "1\n"
        post(sandbox, "rollback", checkpoint=named["id"])
        assert sandbox.sh("cat f") == "1\n"
    assert not list(belljar.home.glob("**/history"))


@pytest.mark.parametrize(
    ("route", "body", "status", "field"),
    [
        ("rollback", {}, 422, "checkpoint"),
        ("rollback", {"checkpoint": "99"}, 404, "checkpoint"),
        ("checkpoints", {"name": "a..b"}, 422, "name"),
        ("checkpoints", {"name": "start"}, 409, "name"),
        ("undo", {"changes": {"paths": ["../etc"]}}, 422, "paths"),
        ("undo", {"changes": {"step": "1", "run": True}}, 422, "step"),
        ("undo", {"exact": True}, 422, "exact"),
    ],
)
def test_bad_requests_name_their_field(sandbox, route, body, status, field):
    reply = sandbox.server.http.post(f"{sandbox.api_path}/{route}", json=body)
    assert reply.status_code == status and field in reply.text, reply.text


@pytest.mark.parametrize(
    "script",
    [
        "touch -r f /tmp/time; printf 1111 > f; touch -r /tmp/time f",
        "mkdir -p a/b; mv f a/b; mv a c; echo more >> c/b/f",
        "ln f other; echo more >> other; rm other",
        "python3 -c \"import mmap; f = open('f', 'r+b'); mmap.mmap(f.fileno(), 0)[0] = 49\"",
        "python3 -c \"[open(f'{n % 2}', 'w').write('x') for n in range(9000)]\"; rm f",
    ],
    ids=["mtime put back", "renamed folders", "passing link", "mmap", "flood of events"],
)
def test_a_change_that_hides_is_found(belljar, project, script):
    before = snapshot(belljar.workspace)
    project.sh(script)
    after = snapshot(belljar.workspace)
    assert after != before and post(project, "undo")["problems"] == []
    assert snapshot(belljar.workspace) == before
    post(project, "undo", redo=True)
    assert snapshot(belljar.workspace) == after


@pytest.mark.parametrize("writes", ["memory[0:1] = text", "os.pwrite(file, text, 0)"])
def test_writes_to_a_file_that_stays_open_are_found(belljar, project, writes):
    writer = f"""
import mmap, os
file = os.open("f", os.O_RDWR)
memory = mmap.mmap(file, 0)
while True:
    text = open("/tmp/in", "rb").read()
    {writes}
    open("/tmp/out", "w").close()
"""
    project.sdk.file.write_file(file="/tmp/writer.py", content=writer)
    shell(project, "mkfifo /tmp/in /tmp/out; python3 /tmp/writer.py &")
    marks = {}
    for digit in "123":
        project.sh(f"printf {digit} > /tmp/in; cat /tmp/out")
        marks[digit] = post(project, "checkpoints")["id"]
    for digit in "213":
        post(project, "rollback", checkpoint=marks[digit])
        assert (belljar.workspace / "f").read_text() == f"{digit}000"


def test_edits_on_the_host_are_saved_before_a_step_and_survive(belljar, project):
    write(belljar.folder, {"f": "linked"})
    (belljar.workspace / "f").unlink()
    os.link(belljar.folder / "f", belljar.workspace / "f")
    start = post(project, "checkpoints")["id"]
    project.sh("touch made")
    write(belljar.workspace, {"d/mine": "user"})
    write(belljar.folder, {"f": "through another name"})
    project.sh("rm -r f d")
    assert [item["cause"] for item in history(project)[-3:]] == ["step", "outside", "step"]
    assert post(project, "rollback", checkpoint=start)["conflicts"] == []
    left = {name: text for name, text in texts(belljar.workspace).items() if "bulk" not in name}
    assert left == {"d/mine": "user", "f": "through another name"}


@pytest.mark.parametrize(
    "loop", ["do echo x >> log; sleep 0.01; done", "do echo x; sleep 0.01; done > log"]
)
def test_background_writes_do_not_displace_the_last_step(belljar, project, loop):
    start = post(project, "checkpoints")["id"]
    shell(project, f"while :; {loop} &")
    eventually(lambda: sum(item["cause"] == "background" for item in history(project)) > 2)
    project.sh("rm f")
    project.sh("sleep 0.1")
    undone = post(project, "undo")
    assert [step["title"] for step in undone["steps"]] == ["rm f"] and not undone["conflicts"]
    assert (belljar.workspace / "f").exists()
    size = (belljar.workspace / "log").stat().st_size
    eventually(lambda: (belljar.workspace / "log").stat().st_size > size)

    assert "bash" in post(project, "rollback", checkpoint=start)["ended"]
    project.sh("sleep 0.1")
    assert not (belljar.workspace / "log").exists()


def test_a_rollback_ends_only_later_processes(sandbox):
    session = shell(sandbox, "sleep 1001 &").session_id
    eventually(lambda: "1001" in sandbox.sh("ps -o args= -C sleep; true"))
    mark = post(sandbox, "checkpoints")["id"]
    shell(sandbox, "sleep 1002 &", id=session)
    assert len(post(sandbox, "rollback", checkpoint=mark)["ended"]) == 1
    assert sandbox.sh("ps -o args= -C sleep") == "sleep 1001\n"


def test_sandboxes_runs_and_undo_share_a_project(belljar):
    server = belljar.serve()
    one, other = (server.create(workspace=str(belljar.workspace)) for _ in range(2))
    one.sh("touch 1")
    other.sh("touch 2")
    assert belljar.run("run", "--", "touch", "3").returncode == 0
    one.sh("touch 4")
    assert [item["title"] for item in history(other)] == ["", *(f"touch {n}" for n in "1234")]
    assert belljar.run("undo").returncode == 0
    post(other, "undo")
    post(one, "undo")
    assert sorted(texts(belljar.workspace)) == ["1"]


def test_a_store_that_was_collected_under_a_sandbox_is_filled_again(belljar, project):
    project.sh("printf 1 > f")
    for file in belljar.home.glob("history/*/*"):
        if file.is_file():
            file.unlink()
    write(belljar.workspace, {"f": "2"})
    project.sh("rm f")
    post(project, "undo")
    assert (belljar.workspace / "f").read_text() == "2"


def test_a_person_can_let_an_action_run_without_a_checkpoint(install):
    server = install(settings='[checkpoints]\nmax_size = "1M"').serve()
    sandbox = server.create()
    sandbox.sh("head -c 2000000 /dev/urandom > big")

    def approve():
        [request] = server.http.get("/api/approvals").json()["items"]
        assert "big (1.9 MiB)" in request["judgement"]["reason"]
        server.http.post(f"/api/approvals/{request['id']}/approve").raise_for_status()

    call = {"file": "/workspace/f", "content": "1"}
    assert sandbox.http.post("/v1/file/write", json=call).status_code == 403
    approve()
    assert sandbox.http.post("/v1/file/write", json=call).json()["success"]

    waiting = sandbox.sdk.bash.exec(command="rm big")
    assert waiting.data.exit_code is None
    approve()
    eventually(lambda: history(sandbox)[-1]["cause"] == "step")
    assert sandbox.sh("ls") == "f\n"
