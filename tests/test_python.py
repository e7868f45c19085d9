"""The Python package and its example."""

import asyncio
import pickle
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import PurePosixPath

import pytest

import belljar
from harness import PATIENCE, REPOSITORY, eventually

ASKING = {
    "extends": "dev",
    "rules": [{"name": "careful", "match": {"command": "touch"}, "action": "ask"}],
}


@pytest.fixture(scope="module")
def pool(server):
    with belljar.Client(server.url, server.key) as client:
        yield client


@pytest.fixture
def box(pool):
    with pool.sandbox() as box:
        yield box


def python(server, *args):
    env = {"BELLJAR_URL": server.url, "BELLJAR_API_KEY": server.key}
    done = subprocess.run([sys.executable, *args], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_commands(box):
    result = box.exec("echo out; echo err >&2; exit 3")
    assert (result.exit_code, result.stdout, result.stderr) == (3, "out\n", "err\n")
    assert not result.ok
    assert box.exec(["printf", "%s|", "a b", "$HOME; '"]).stdout == "a b|$HOME; '|"
    box.write("sub/f", "")
    assert box.exec("echo $K $PWD", cwd="sub", env={"K": "v"}).stdout == "v /workspace/sub\n"
    assert len(box.exec("seq 200000").stdout) == 1_288_895

    with pytest.raises(belljar.CommandError, match="exited with 4\nwhy") as failure:
        box.exec("echo why >&2; exit 4", check=True)
    assert pickle.loads(pickle.dumps(failure.value)).result == failure.value.result
    late = box.exec("sleep 300", timeout=0.2)
    assert (late.timed_out, late.exit_code) == (True, 137)


@pytest.mark.parametrize(("answer", "code"), [("approve", 0), ("deny", 126)])
def test_a_command_waits_for_its_approval(server, pool, answer, code):
    with pool.sandbox(policy=ASKING) as box, ThreadPoolExecutor() as threads:
        running = threads.submit(box.exec, "touch f; echo done")
        query = {"sandbox": box.id}
        [request] = eventually(
            lambda: server.http.get("/api/approvals", params=query).json()["items"]
        )
        server.http.post(f"/api/approvals/{request['id']}/{answer}").raise_for_status()
        result = running.result(PATIENCE)
    assert result.exit_code == code
    assert result.stdout == ("done\n" if code == 0 else "")


def test_files(box):
    every_byte = bytes(range(256)) * 5000
    box.write(PurePosixPath("a b/ü?#.bin"), every_byte)
    assert box.read_bytes("/workspace/a b/ü?#.bin") == every_byte
    box.write("text", "né\r\n")
    assert box.read_text("text") == "né\r\n"
    assert box.list_dir() == [
        belljar.Entry("a b", "/workspace/a b", True, None),
        belljar.Entry("text", "/workspace/text", False, 5),
    ]
    with pytest.raises(belljar.RefusedError, match="a b"):
        box.remove("a b")
    box.remove("a b", recursive=True)
    for call in (box.read_text, box.list_dir, box.remove):
        with pytest.raises(belljar.NotFoundError, match="a b"):
            call("a b")
    with pytest.raises(belljar.InvalidError, match="path"):
        box.write("folder/", "nameless")


def test_checkpoints(box):
    box.write("kept", "1\n")
    box.write("gone", "")
    first = box.checkpoint("first")
    assert not box.diff(first)
    box.exec("echo 2 > kept; rm gone; touch new", check=True)
    assert box.diff("first") == belljar.Changes(["new"], ["kept"], ["gone"], truncated=False)
    assert box.diff(until=first).added == ["gone", "kept"]
    assert b"-1\n+2\n" in box.patch(first)
    assert first in box.checkpoints()

    undone = box.rollback(first)
    assert [entry.name for entry in box.list_dir()] == ["gone", "kept"]
    assert undone.changes.deleted == ["new"]
    box.write("kept", "3\n")
    box.undo()
    assert box.read_text("kept") == "1\n"
    with pytest.raises(belljar.BelljarError, match="nowhere"):
        box.rollback("nowhere")


def test_lifecycle(pool):
    labels = {"test": "python lifecycle"}
    with pool.sandbox(labels=labels) as box:
        box.write("f", "x")
        box.stop()
        assert box.info()["state"] == "stopped"
        assert pool.get(box.id).read_text("f") == "x"
        with pytest.raises(ZeroDivisionError), box.fork(labels={"n": "2"}) as copy:
            assert {found.id for found in pool.sandboxes(labels=labels)} == {box.id, copy.id}
            raise ZeroDivisionError
        box.save_template("lifecycle")
        with pytest.raises(belljar.ConflictError):
            box.save_template("lifecycle")
    assert pool.sandboxes(labels=labels) == []
    assert "lifecycle" in pool.templates()
    pool.delete_template("lifecycle")
    with pytest.raises(belljar.NotFoundError):
        pool.get(box.id)
    with pytest.raises(belljar.InvalidError, match="limits.memory"):
        pool.sandbox(limits={"memory": "lots"})


def test_an_unapplied_draft_outlasts_its_block(server, pool):
    project = server.belljar.mkdir("projects/python-draft")
    (project / "both").write_text("old\n")
    with pytest.warns(match="was kept"), pool.sandbox(workspace=project, draft=True) as draft:
        draft.exec("echo draft > both; echo draft > new", check=True)
    (project / "both").write_text("host\n")
    with draft:
        with pytest.raises(belljar.IncompleteError, match="both: someone else") as failure:
            draft.apply()
        assert failure.value.result.changes.added == ["new"]
        draft.apply("both", force=True)
    assert (project / "both").read_text() == "draft\n"
    with pytest.raises(belljar.NotFoundError):
        draft.info()


def test_async_has_the_same_methods_and_blocking_calls_work_inside_a_loop(server, box):
    for pair in [(belljar.Sandbox, belljar.AsyncSandbox), (belljar.Client, belljar.AsyncClient)]:
        blocking, awaited = ({n for n in dir(kind) if n[0] != "_"} - {"url"} for kind in pair)
        assert blocking == awaited

    async def main():
        assert box.exec("echo blocking").stdout == "blocking\n"
        async with belljar.sandbox(url=server.url, key=server.key) as other:
            # The first ends only if the second runs meanwhile.
            await other.exec("mkfifo /tmp/pipe")
            both = other.exec("cat /tmp/pipe"), other.exec("echo met > /tmp/pipe")
            assert (await asyncio.gather(*both))[0].stdout == "met\n"
            copy = await other.fork()
            assert (await copy.aio().bash.exec(command="echo aio")).data.stdout == "aio\n"
            await copy.delete()
        return other.id

    assert server.http.get(f"/api/sandboxes/{asyncio.run(main())}").status_code == 404


def test_finding_the_server_and_its_key(install, monkeypatch):
    installation = install()
    server = installation.serve(env={"BELLJAR_API_KEY": None})
    monkeypatch.delenv("BELLJAR_API_KEY", raising=False)
    monkeypatch.setenv("BELLJAR_HOME", str(installation.home))
    monkeypatch.setenv("BELLJAR_URL", server.url)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nowhere = f"http://127.0.0.1:{closed.getsockname()[1]}"
        monkeypatch.setenv("HTTP_PROXY", nowhere)
        with belljar.sandbox() as box:
            assert box.exec("true").ok
        with pytest.raises(belljar.UnavailableError, match="belljar serve"):
            belljar.Client(nowhere).templates()
    with pytest.raises(belljar.UnauthorizedError):
        belljar.Client(key="wrong").templates()
    # The stored key is for this machine only. Making a client connects to nothing.
    with pytest.raises(belljar.UnauthorizedError, match="no key"):
        belljar.Client("http://elsewhere.invalid")


def test_the_example_runs_its_rollouts_and_leaves_nothing(install):
    server = install().serve()
    before = server.http.get("/api/sandboxes").json()["items"]
    assert "100 of 300 rollouts passed" in python(server, REPOSITORY / "examples/rollouts.py")
    assert len(server.http.get("/api/sandboxes").json()["items"]) == len(before)
    assert server.http.get("/api/templates").json()["items"] == []


def test_a_type_checker_sees_through_the_blocking_methods(tmp_path):
    (tmp_path / "use.py").write_text(
        "import belljar\n"
        "with belljar.sandbox(network='none') as box:\n"
        "    code: int = box.exec('true', timeout=1).exit_code\n"
        "    box.exec('true', timeout='long')\n"
    )
    command = [sys.executable, "-m", "mypy", "--strict", "use.py"]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert re.findall(r"use.py:(\d+): error", report) == ["4"], report


def test_a_spec_has_every_field_that_the_server_takes(server):
    refusal = server.http.post("/api/sandboxes", json={"absent": 1}).json()["message"]
    known = set(re.findall(r"`(\w+)`", refusal.partition("expected")[2]))
    assert known - {"mcpServers"} | {"idempotency_key"} == set(belljar.Spec.__annotations__)
