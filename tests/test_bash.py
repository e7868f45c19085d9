"""/v1/bash, through AIO's SDK."""

import hashlib
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from agent_sandbox.core.api_error import ApiError

from harness import eventually


@pytest.fixture
def bash(client):
    return client.bash


def run(bash, command, **options):
    return bash.exec(command=command, **options).data


def start(bash, command, **options):
    """Starts a command, and waits for its first output."""
    started = run(bash, command, async_mode=True, **options)
    assert started.status == "running"
    assert bash.output(session_id=started.session_id, wait=True).data.stdout
    return started


def follow(bash, started):
    """Reads to the command's end. Returns its last state, and its standard output."""
    text, offsets = "", {"offset": 0, "stderr_offset": 0}
    while True:
        read = bash.output(
            session_id=started.session_id, command_id=started.command_id, wait=True, **offsets
        ).data
        text += read.stdout
        offsets = {"offset": read.offset, "stderr_offset": read.stderr_offset}
        if read.command.status != "running":
            return read.command, text


def refused(status, text, call, **arguments):
    with pytest.raises(ApiError) as caught:
        call(**arguments)
    assert caught.value.status_code == status
    assert text in str(caught.value.body)


def sleepers(bash):
    return int(run(bash, "pgrep -cx sleep").stdout)


def test_streams_are_separate(bash):
    result = run(bash, "echo 界; echo err > /dev/stderr; exit 3")
    assert (result.status, result.exit_code) == ("completed", 3)
    assert (result.stdout, result.offset) == ("界\n", 4)
    assert (result.stderr, result.stderr_offset) == ("err\n", 4)
    empty = run(bash, "")
    assert (empty.stdout, empty.stderr, empty.exit_code) == (None, None, 0)


def test_only_the_folder_outlasts_a_command(bash):
    first = run(bash, "echo $K; export L=1; cd /", exec_dir="/tmp", env={"K": "a 'b' $c"})
    assert first.stdout == "a 'b' $c\n"
    second = run(bash, 'echo "$PWD ${K-no} ${L-no}"', session_id=first.session_id)
    assert second.stdout == "/tmp no no\n"
    assert run(bash, "pwd", session_id="").stdout == "/workspace\n"
    changed = run(bash, 'echo "$PATH ${HOME-no}"', env={"PATH": "/none", "HOME": None})
    assert changed.stdout == "/none no\n"


def test_commands_behave_as_under_bash_c(bash):
    commands = [
        'echo "$0 $# $- $? $SECONDS $LINENO ${#BASH_SOURCE[@]}"',
        'echo "$_ $BASH_EXECUTION_STRING"',
        "true\nno-such-program",
        "set -e; false; echo unreachable",
        "trap 'echo bye' EXIT; exit 9",
        "shopt -s expand_aliases; alias a='echo b'\na",
        "echo a \\\n",
        "echo hi # note",
        "cat <<EOF\nlast line\nEOF",
        "cat <<EOF\nindented\n  EOF",
        "printf %s '\x01\x7f\r\t界 \\ !x'",
        "ls /proc/self/fd",
    ]
    for command in commands:
        env = {"PATH": "/usr/bin:/bin", "LANG": "C.UTF-8"}
        wanted = subprocess.run(
            ["bash", "-c", command], env=env, stdin=subprocess.DEVNULL, capture_output=True
        )
        result = run(bash, command)
        assert (result.stdout or "", result.stderr or "", result.exit_code) == (
            wanted.stdout.decode(),
            wanted.stderr.decode(),
            wanted.returncode,
        )


@pytest.mark.parametrize("policy", ["dev", "off"])
def test_unfinished_input_is_a_syntax_error(server, policy):
    with server.create(policy=policy) as sandbox:
        result = run(sandbox.sdk.bash, "echo 'unclosed")
    assert result.exit_code == 2
    assert "unexpected EOF" in result.stderr


def test_a_command_of_megabytes_arrives_exactly(bash):
    text = (
        "".join(f"{n}\t! \\ $x `y` 中文 {'z' * 400}\n" for n in range(5000)) + "w" * 10_000 + "\n"
    )
    result = run(bash, f"cat > f <<'EOF'\n{text}EOF\nsha256sum < f")
    assert result.stdout == f"{hashlib.sha256(text.encode()).hexdigest()}  -\n"


def test_a_spare_bash_sees_a_replaced_folder_and_none_piles_up(sandbox, bash):
    sandbox.sh("mkdir d")
    for number in range(5):
        replace = f"cat n; rm -r ../d; mkdir /workspace/d; echo {number + 1} > /workspace/d/n"
        result = run(bash, replace, exec_dir="/workspace/d")
        assert result.stdout == (f"{number}\n" if number else None)
    for number in range(5):
        run(bash, "true", env={"DIFFERENT": str(number)})
    assert run(bash, "sleep 0.2; pgrep -cx bash").stdout == "1\n"


def test_start_up_scripts_run_once_for_each_command(sandbox, bash):
    sandbox.sh("echo 'echo x >> /workspace/count' > rc")
    bash.create_session(session_id="s", snapshot_path="/workspace/rc")
    for _ in range(4):
        run(bash, "true", session_id="s")
    for _ in range(4):
        run(bash, "true", env={"BASH_ENV": "/workspace/rc"})
    assert sandbox.sh("wc -l < count") == "8\n"


def test_parallel_commands_keep_their_own_output(bash):
    for session in [None, "shared"]:
        with ThreadPoolExecutor(20) as pool:
            results = [
                pool.submit(run, bash, f"sleep 0.2; echo {n}", session_id=session)
                for n in range(20)
            ]
        assert [result.result().stdout for result in results] == [f"{n}\n" for n in range(20)]


def test_timeout_only_ends_the_wait(sandbox, bash):
    sandbox.sh("mkfifo gate")
    started = run(bash, "echo one; cat gate", timeout=0.2)
    assert (started.status, started.exit_code) == ("running", None)
    assert bash.sessions().data[-1].current_command == "echo one; cat gate"
    sandbox.sh("echo two > gate")
    ended, text = follow(bash, started)
    assert (ended.status, ended.exit_code, text) == ("completed", 0, "one\ntwo\n")


def test_background_jobs_neither_block_nor_die(bash):
    assert run(bash, "sleep 300 & echo started").stdout == "started\n"
    assert run(bash, "setsid sleep 301 & echo ok").stdout == "ok\n"
    assert run(bash, "exec > >(tee log) 2>&1; echo done").exit_code == 0
    # A job is still a copy of bash until it has started its program.
    eventually(lambda: sleepers(bash) == 2)
    late = run(bash, "mkfifo gate; (cat gate; seq 100000; echo end) &")
    run(bash, "echo > gate")
    eventually(lambda: bash.output(session_id=late.session_id).data.stdout.endswith("end\n"))


@pytest.mark.parametrize(
    "command",
    [
        "bash -c 'trap \"\" INT TERM; echo partial; setsid sleep 302 & sleep 303'",
        "echo partial; (setsid sleep 302 &); sleep 303; echo hello",
        "echo partial; while :; do (setsid sleep 302 &); sleep 0.005; done & wait",
    ],
)
def test_hard_timeout_kills_the_whole_tree(bash, command):
    result = run(bash, command, hard_timeout=1)
    assert (result.status, result.stdout, result.exit_code) == ("timed_out", "partial\n", 137)
    assert sleepers(bash) == 0


@pytest.mark.parametrize(("signal", "code"), [(None, 143), ("SIGKILL", 137), ("SIGINT", 130)])
def test_kill_reaches_the_whole_tree(bash, signal, code):
    started = start(bash, "setsid -w sh -c 'echo up; exec sleep 300'")
    assert bash.kill(session_id=started.session_id, signal=signal).success
    ended, _ = follow(bash, started)
    assert (ended.status, ended.exit_code) == ("killed", code)
    assert sleepers(bash) == 0
    refused(400, "no command is running", bash.kill, session_id=started.session_id)


def test_a_signalled_program_can_clean_up(bash):
    script = 'trap "sleep 0.3; echo cleaned; exit" TERM; sleep 300 & echo up; wait'
    started = start(bash, f"sh -c '{script}'")
    bash.kill(session_id=started.session_id)
    assert follow(bash, started)[1] == "up\ncleaned\n"


def test_what_ignores_sigterm_still_ends(bash):
    child = start(bash, "sh -c 'trap \"\" TERM; echo up; sleep 300'")
    bash.kill(session_id=child.session_id)
    shell = start(bash, "trap '' TERM; echo up; sleep 300")
    assert "SIGKILL" in bash.kill(session_id=shell.session_id).hint
    bash.kill(session_id=shell.session_id, signal="SIGKILL")
    assert [follow(bash, started)[0].status for started in [child, shell]] == ["killed"] * 2
    assert sleepers(bash) == 0


def test_input(sandbox, bash):
    assert run(bash, "cat; echo end").stdout == "end\n"
    assert run(bash, "cat; echo end", timeout=30).stdout == "end\n"

    started = run(bash, "cat", async_mode=True)
    ids = {"session_id": started.session_id, "command_id": started.command_id}
    large = "界" * 300_000
    assert bash.write(session_id=started.session_id, input="no newline").success
    assert bash.output(**ids, wait=True).data.stdout == "no newline"
    bash.write(**ids, input=large)
    closing = {**ids, "input": "!", "close_stdin": True}
    sandbox.http.post("/v1/bash/write", json=closing).raise_for_status()
    ended, text = follow(bash, started)
    assert (ended.exit_code, text) == (0, f"no newline{large}!")
    refused(400, "already ended", bash.write, **ids, input="x")


def test_input_that_cannot_arrive_is_refused(bash):
    closed = start(bash, "exec <&-; echo up; sleep 300")
    refused(400, "0 of 1 bytes", bash.write, session_id=closed.session_id, input="x")
    waited = run(bash, "sleep 300", timeout=0)
    refused(400, "async_mode", bash.write, session_id=waited.session_id, input="x")


def test_reads_never_split_a_character(bash):
    started = start(bash, r"printf 'a\347\225'; read; printf '\214\377\347'")
    first = bash.output(session_id=started.session_id).data
    assert (first.stdout, first.offset) == ("a", 1)
    quiet = bash.output(session_id=started.session_id, offset=1, wait=True, wait_timeout=0.1).data
    assert (quiet.stdout, quiet.offset, quiet.command.status) == ("", 1, "running")
    bash.write(session_id=started.session_id, input="\n")
    assert follow(bash, started)[1] == "a界\ufffd\ufffd"


def test_long_output_is_shortened_and_can_be_fetched(bash):
    whole = "".join(f"{n}\n" for n in range(1, 200_001))
    reply = bash.exec(command="seq 200000; seq 200000 >&2")
    marker = f"\n[... {len(whole) - 50_000} bytes truncated ...]\n"
    assert reply.data.stdout == reply.data.stderr == whole[:25_000] + marker + whole[-25_000:]
    assert reply.data.offset == 1_288_895
    assert "/v1/bash/output" in reply.hint
    fetched = bash.output(session_id=reply.data.session_id, stderr_offset=5).data
    assert (fetched.stdout, fetched.stderr) == (whole, whole[5:])
    short = run(bash, "printf 界界界界界界", max_output_length=2)
    assert short.stdout == "界\n[... 12 bytes truncated ...]\n界"


def test_100_mb_arrive_whole_in_bounded_memory(sandbox, bash):
    line = '"界\\\t' + "x" * 93 + "\n"
    result = run(bash, f"yes '{line[:-1]}' | head -c 100000000", max_output_length=0)
    assert (result.offset, result.stderr) == (100_000_000, None)
    assert result.stdout.count(line) * len(line) == len(result.stdout) == 1_000_000 * len(line)
    assert int(sandbox.sh("grep VmHWM /proc/1/status").split()[1]) < 48 * 1024


def test_endless_output_keeps_both_ends(bash):
    result = run(bash, "echo first; yes | head -c 300M; echo last")
    assert result.stdout.startswith("first\ny\n") and result.stdout.endswith("y\nlast\n")
    late = bash.output(session_id=result.session_id, offset=200 << 20).data
    assert "bytes were not kept" in late.stdout[:50] and late.stdout.endswith("y\nlast\n")
    assert len(late.stdout) < 40 << 20
    assert late.offset == result.offset == (300 << 20) + 11


def test_a_flood_holds_up_nothing(bash):
    flood = start(bash, "echo up; read; yes")
    bash.write(session_id=flood.session_id, input="\n")
    assert run(bash, "echo hi").stdout == "hi\n"
    assert bash.kill(session_id=flood.session_id).success
    assert run(bash, "yes & echo done").status == "completed"


def test_output_survives_a_full_or_broken_disk(server):
    with server.create(limits={"scratch": "1M"}, policy="off") as sandbox:
        bash = sandbox.sdk.bash
        assert "No space left" in run(bash, "head -c 2M /dev/zero > /tmp/f").stderr
        assert run(bash, "echo hello").stdout == "hello\n"
        sandbox.sh("chmod 0 /var/lib/belljar")
        text = sandbox.sh("seq 200000")
        assert text.startswith("1\n2\n") and text.endswith("\n200000\n")
        assert "bytes were not kept" in text


def test_session_lifecycle(sandbox, bash):
    sandbox.sh("""echo 'export K=v; greet() { echo "hi $K"; }' > "it's a snapshot" """)
    made = bash.create_session(exec_dir="/tmp", snapshot_path="/workspace/it's a snapshot").data
    assert (made.status, made.working_dir, made.command_count) == ("ready", "/tmp", 0)
    id = made.session_id
    assert bash.output(session_id=id, wait=True).data.command is None
    first = run(bash, "greet; K=changed", session_id=id)
    assert run(bash, "greet; pwd", session_id=id).stdout == "hi v\n/tmp\n"
    assert bash.output(session_id=id, command_id=first.command_id).data.stdout == "hi v\n"
    assert bash.create_session(session_id=id).data.command_count == 2

    start(bash, "setsid sleep 300 & echo up; wait", session_id=id)
    assert bash.close_session(id).success
    assert sleepers(bash) == 0
    assert id not in [session.session_id for session in bash.sessions().data]


def test_named_sessions_are_never_evicted(install):
    bash = install(settings="[sandbox]\nmax_sessions = 3\n").serve().sdk.bash
    for name in "abc":
        bash.create_session(session_id=name, exec_dir="/tmp")
    unread = run(bash, "echo unread", async_mode=True)
    for number in range(150):
        assert run(bash, f"echo {number}").stdout == f"{number}\n"
    assert len(bash.sessions().data) == 3 + 64
    assert follow(bash, unread)[1] == "unread\n"

    refused(400, "limit of 3", bash.create_session)
    refused(400, "limit of 3", bash.exec, command="true", session_id="d")
    assert [run(bash, "pwd", session_id=name).stdout for name in "abc"] == ["/tmp\n"] * 3
    bash.close_session("a")
    assert run(bash, "pwd", session_id="d").stdout == "/workspace\n"


def test_sessions_survive_a_stop(sandbox, bash):
    sandbox.sh("mkdir d; echo K=v > rc")
    bash.create_session(session_id="s", exec_dir="/workspace/d", snapshot_path="/workspace/rc")
    sandbox.stop()
    assert run(bash, "echo $K $PWD", session_id="s").stdout == "v /workspace/d\n"


def test_bad_requests_name_their_cause(sandbox, bash):
    for call, more in [
        (bash.output, {}),
        (bash.write, {"input": "x"}),
        (bash.kill, {}),
        (bash.close_session, {}),
    ]:
        refused(404, "Session not found", call, session_id="nobody", **more)
    sandbox.sh("mkdir gone; touch file")
    run(bash, "rmdir ../gone", session_id="s", exec_dir="/workspace/gone")
    refused(400, "/workspace/gone", bash.exec, command="true", session_id="s")
    refused(404, "Command not found", bash.output, session_id="s", command_id="none")
    refused(422, "offset", bash.output, session_id="s", offset=-1)
    refused(422, "SIGTERM", bash.kill, session_id="s", signal="SIGNOPE")
    refused(400, "snapshot_path", bash.create_session, snapshot_path="/missing")
    refused(400, "snapshot_path", bash.create_session, snapshot_path="/tmp")
    refused(422, "session_id", bash.create_session, session_id="x" * 300)
    refused(422, "command", bash.exec, command="echo \0")
    for status, text, options in [
        (400, "No such file", {"exec_dir": "/missing"}),
        (400, "Not a directory", {"exec_dir": "/workspace/file"}),
        (422, "exec_dir", {"exec_dir": "relative"}),
        (422, "A=B", {"env": {"A=B": "c"}}),
        (422, "128 KiB", {"env": {"A": "x" * 200_000}}),
        (422, "hard_timeout", {"hard_timeout": -1}),
        (422, "max_output_length", {"max_output_length": -1}),
    ]:
        refused(status, text, bash.exec, command="touch ran", **options)
    assert sandbox.sh("ls") == "file\n"
