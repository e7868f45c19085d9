"""A program's streams, signals and exit code, as `belljar run` and `belljar exec` relay them."""

import os
import pty
import signal
import subprocess

import pexpect
import pytest

from harness import PATIENCE, eventually

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}


def test_bytes_pass_unchanged(belljar):
    data = os.urandom(5 << 20)
    script = "cat /dev/stdin > /dev/stdout; echo err > /dev/stderr; exit 7"
    done = belljar.run("run", "--", "sh", "-c", script, input=data, text=False)
    assert done.stdout == data
    assert done.stderr.endswith(b"err\n") and done.returncode == 7


def test_background_children_do_not_hold_the_exit(belljar):
    done = belljar.run("run", "--", "sh", "-c", "sleep 300 & yes >&2 & seq 100000")
    assert done.stdout.endswith("\n100000\n") and done.returncode == 0


@pytest.mark.parametrize(
    ("content", "mode", "code", "said"),
    [
        (None, 0, 127, "not found"),
        ("exit 0", 0o644, 126, "Permission denied"),
        ("#!/no/such/interpreter", 0o755, 126, "interpreter"),
        ('echo "$1" >&2; exit 5', 0o755, 5, "argument"),
    ],
)
def test_programs_that_the_kernel_cannot_start(belljar, content, mode, code, said):
    if content:
        (belljar.workspace / "program").write_text(content + "\n")
        (belljar.workspace / "program").chmod(mode)
    done = belljar.run("run", "--", "./program", "argument")
    assert done.returncode == code
    assert said in done.stderr


def test_a_closed_reader_raises_sigpipe(belljar):
    with belljar.popen("run", "--", "yes", **PIPES) as process:
        assert process.stdout.readline() == "y\n"
        process.stdout.close()
        assert process.wait(PATIENCE) == 128 + signal.SIGPIPE


def test_a_signal_overtakes_input_that_is_never_read(belljar):
    script = "trap 'exit 42' TERM; head -c 3M > /dev/null; echo up; sleep 300 & wait"
    with (
        open("/dev/zero") as endless,
        belljar.popen("run", "--", "sh", "-c", script, **PIPES | {"stdin": endless}) as process,
    ):
        assert process.stdout.readline() == "up\n"
        process.terminate()
        assert process.wait(PATIENCE) == 42


def test_each_stream_is_a_terminal_or_a_pipe_as_outside(belljar):
    ours, theirs = pty.openpty()
    script = "for n in 0 1 2; do [ -t $n ] && echo terminal >&2 || echo pipe >&2; done"
    try:
        done = belljar.run("run", "--", "sh", "-c", script, stdout=theirs)
    finally:
        os.close(ours)
        os.close(theirs)
    assert done.stderr.split()[-3:] == ["pipe", "terminal", "pipe"]


def test_losing_the_caller_hangs_up_and_then_kills(belljar):
    sandbox = belljar.serve().create()
    script = "trap 'touch hung-up' HUP; echo $$; while :; do sleep 0.1; done"
    with belljar.popen("exec", sandbox.id, "--", "sh", "-c", script, **PIPES) as process:
        pid = int(process.stdout.readline())
        process.kill()
    eventually(lambda: sandbox.sh(f"[ -e /proc/{pid} ] || echo gone"))
    assert sandbox.sh("ls") == "hung-up\n"


def test_a_signal_that_the_caller_ignores_does_not_reach_the_program(belljar):
    script = "trap 'exit 42' TERM; echo up; sleep 300 & wait"
    command = ["nohup", belljar.binary, "run", "--", "sh", "-c", script]
    with subprocess.Popen(command, **belljar.process_options(stdout=subprocess.PIPE)) as process:
        assert process.stdout.readline() == "up\n"
        process.send_signal(signal.SIGHUP)
        process.terminate()
        assert process.wait(PATIENCE) == 42


@pytest.mark.parametrize("pipeline", ["echo piped | {}", "{} | cat"])
def test_a_program_in_a_pipeline_can_read_the_keyboard(belljar, pipeline):
    program = "sh -c 'echo ask >&2; read key < /dev/tty; echo got-$key'"
    command = pipeline.format(f"{belljar.binary} run -- {program}") + "; stty -a"
    terminal = pexpect.spawn(
        "sh", ["-c", command], env=belljar.env, cwd=belljar.workspace, timeout=PATIENCE
    )
    terminal.expect("ask")
    eventually(lambda: not terminal.getecho())
    terminal.send("yes\r")
    terminal.expect_exact("got-yes\r")
    terminal.expect(" icanon ")
    terminal.close()
