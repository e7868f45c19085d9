"""A workload without end meets its own limit, and its caller is told which."""

import shlex
import subprocess

import pytest

import cells
from harness import Belljar
from own_network import small_disk

FORK = """
import os, signal
parent, children = os.getpid(), []
try:
    while True:
        children.append(os.fork() or signal.pause())
finally:
    if os.getpid() == parent:
        for child in children:
            os.kill(child, 9)
            os.waitpid(child, 0)
"""
ALLOCATE = "held = []\nwhile True: held.append(b'x' * (4 << 20))"
# Slowly enough that a small disk outlasts the time that noticing takes on a busy machine.
WRITE = """
import time
with open({!r}, 'wb', buffering=0) as file:
    while file.write(bytes(1 << 20)): time.sleep(0.01)
"""
WRITE_MANY = """
import itertools, pathlib, time
for number in itertools.count():
    pathlib.Path(f'piece-{number}').write_bytes(bytes(1 << 19))
    time.sleep(0.005)
"""
# It is stopped with a tenth of the disk left, which must last until then: the log is there too.
PATIENT_WRITER = """
import contextlib, time
with open('most', 'ab', buffering=0) as file:
    while not time.sleep(0.04):
        with contextlib.suppress(OSError): file.write(bytes(1 << 20))
"""
WAYS = ["bash", "shell", "cell", "run"]


def told(server, way, code, **limits):
    """What the caller is told of a Python program that fails, in a sandbox that outlives it."""
    if way == "run":
        flags = [f"--{name}={value}" for name, value in limits.items()]
        done = server.belljar.run("run", "--fresh", *flags, "--", "python3", "-c", code)
        assert done.returncode != 0
        return done.stderr
    with server.create(limits=limits) as sandbox:
        sandbox.sh("touch /dev/shm/alive")
        if way == "cell":
            reply = cells.run(sandbox, "python", code, timeout=200)
        else:
            send = sandbox.sdk.bash.exec if way == "bash" else sandbox.sdk.shell.exec_command
            reply = send(command=shlex.join(["python3", "-c", code]))
        assert reply.data.exit_code not in (0, None), reply
        sandbox.sh("test -e /dev/shm/alive")
        return reply.hint or ""


@pytest.fixture(scope="module")
def server():
    with Belljar(settings='[sandbox]\npolicy = "off"') as belljar:
        yield belljar.serve()


@pytest.mark.parametrize("way", WAYS)
def test_forking(server, way):
    assert "limit of 40 processes" in told(server, way, FORK, processes=40)


@pytest.mark.parametrize("way", WAYS)
def test_allocating(server, way):
    assert "memory limit of 160.0 MiB" in told(server, way, ALLOCATE, memory="160M")


@pytest.mark.parametrize("way", WAYS)
def test_writing_to_memory(server, way):
    message = told(server, way, WRITE.format("/tmp/f"), scratch="4M")
    assert "/tmp is full: its limit is 4.0 MiB" in message


def test_making_empty_files_in_memory(server):
    code = "for number in range(1 << 20): open(f'/tmp/{number}', 'w').close()"
    assert "1024 files (limits.scratch)" in told(server, "bash", code, scratch="1M")


@pytest.fixture
def cramped():
    """A server whose sandboxes and project are on a small disk."""
    settings = '[sandbox]\npolicy = "off"\n[checkpoints]\nenabled = false'
    with (
        Belljar() as belljar,
        small_disk(belljar.home, "400m"),
        small_disk(belljar.workspace, "400m"),
    ):
        belljar.configure(settings)
        server = belljar.serve()
        yield server
        server.stop()


@pytest.mark.own_network
@pytest.mark.parametrize(
    ("way", "code"),
    [
        ("bash", WRITE.format("/home/agent/f")),
        ("shell", WRITE.format("/var/tmp/f")),
        ("cell", WRITE.format("/workspace/f")),
        ("run", WRITE.format("/workspace/f")),
        ("bash", WRITE_MANY),
    ],
    ids=["home", "layers", "workspace", "project", "many files"],
)
def test_writing_to_the_disk(cramped, way, code):
    assert "its limit is 16.0 MiB (limits.disk)" in told(cramped, way, code, disk="16M")


@pytest.mark.own_network
def test_by_default_only_the_writer_ends_and_it_can_clean_up(cramped):
    with cramped.create() as sandbox:
        sandbox.sh("head -c 300M /dev/zero > most; setsid sleep 900 &> /dev/null &")
        reply = sandbox.sdk.bash.exec(command=shlex.join(["python3", "-c", PATIENT_WRITER]))
        assert reply.data.exit_code == 137 and "leaves the disk only" in reply.hint
        assert "sleep" in cells.programs(sandbox)
        assert any("limits.disk" in notice["text"] for notice in cells.events(sandbox, "notice"))
        sandbox.sh("rm most; head -c 100M /dev/zero > again")


@pytest.mark.parametrize("way", WAYS[:3])
def test_printing(server, way):
    with server.create(limits={"memory": "256M"}) as sandbox:
        if way == "cell":
            code = "for _ in range(300): print('y' * 99_999, flush=True)"
            shown = cells.run(sandbox, "python", code, timeout=200).data.stdout
            assert "bytes were not kept" in shown
        else:
            send = sandbox.sdk.bash.exec if way == "bash" else sandbox.sdk.shell.exec_command
            reply = send(command="yes $(seq 30) | head -c 300M")
            shown = reply.data.stdout if way == "bash" else reply.data.output
            assert reply.data.exit_code == 0 and "/output" in reply.hint
        assert len(shown) < 2 << 20


def test_run_prints_no_faster_than_it_is_read(server):
    script = '"$0" run --memory 32M -- yes | head -c 100M | wc -c'
    options = server.belljar.process_options(stdout=subprocess.PIPE, timeout=200)
    done = subprocess.run(["sh", "-c", script, server.belljar.binary], **options)
    assert int(done.stdout) == 100 << 20


def test_a_cells_json_is_left_out_before_it_is_parsed(server):
    code = "display({'application/json': [0] * 4_000_000}, raw=True); 'after'"
    with server.create(limits={"memory": "256M"}) as sandbox:
        result = cells.run(sandbox, "python", code, timeout=200).data
        assert result.status == "ok" and "1 outputs were too large" in result.stderr


def test_a_call_too_large_for_the_sandboxs_memory_is_refused(server):
    with server.create(limits={"memory": "32M"}) as sandbox:
        sandbox.sh("touch /dev/shm/alive")
        body = {"file": "/workspace/f", "content": "x" * (30 << 20)}
        reply = sandbox.http.post("/v1/file/write", json=body)
        assert reply.status_code == 413 and "limits.memory" in reply.text
        sandbox.sh("test -e /dev/shm/alive")


def test_an_ordinary_failure_names_no_limit(server):
    code = "import os; print('No space left on device; Cannot fork', flush=True); os.kill(0, 9)"
    assert told(server, "bash", code, processes=100, memory="100M") == ""
