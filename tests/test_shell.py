"""/v1/shell through AIO's SDK: commands, their output and their input."""

import hashlib
import re
from datetime import datetime

import pytest
from agent_sandbox.core.api_error import ApiError

from harness import eventually
from shell_session import Session


@pytest.fixture
def sh(sandbox):
    return Session(sandbox)


def test_state_carries_over(sh):
    first = sh.run("mkdir d; cd d; export A=1; b=2; f() { echo $A$b; }; alias g=f; (exit 3)")
    assert (first.status, first.exit_code, first.output) == ("completed", 3, "")
    assert sh.out("echo $?; g; pwd") == "3\n12\n/workspace/d\n"


def test_streams_are_a_terminal_and_nothing_else_is_open(sh):
    assert sh.out("[ -t 0 -a -t 1 -a -t 2 ] && echo out && echo err >&2") == "out\nerr\n"
    assert sh.out("ls /proc/self/fd").split() == ["0", "1", "2", "3"]


def test_redirections_last(sh):
    sh.run("exec 3>three 4>&1 >log")
    assert sh.out("echo a; echo b >&3") == ""
    assert sh.out("exec >&4; cat log three") == "a\nb\n"


def test_tracing_shows_only_the_command(sh):
    assert sh.out("set -x") == ""
    assert re.fullmatch(r"\++ echo a\na\n", sh.out("echo a"))


def test_strict_mode_and_exit_lose_nothing(sh):
    sh.run("mkdir -p d; cd d; export K=v; plain=1; f() { echo fn; }; unset LANG")
    assert sh.out("set -euo pipefail; echo a") == "a\n"
    for command in ["false", "false; echo no", "g() { false; echo no; }; g\necho no"]:
        assert sh.result(command) == (1, "")
    assert sh.result("export L=w; sleep 300 & echo x; exit 7") == (7, "x\n")
    assert sh.out('echo "$K $L $plain ${LANG-none} ${PWD##*/}"; f') == "v w 1 none d\nfn\n"
    eventually(lambda: sh.result("pgrep -cx sleep") == (0, "1\n"))


@pytest.mark.parametrize(
    ("command", "code"), [("kill -9 $$", 137), ("exec false", 1), ("set -eu; echo $nope", 1)]
)
def test_a_shell_that_dies_is_replaced(sh, command, code):
    sh.run("cd /tmp; export K='a\n\"b'")
    assert sh.run(command).exit_code == code
    assert sh.out('echo "$K $PWD"') == 'a\n"b /tmp\n'


@pytest.mark.parametrize(
    "setting",
    [
        r"IFS=$'\n\t'",
        "set -aCfuv",
        "PATH=",
        "printf() { :; }; alias exec=: set=: eval=:",
        "trap : ERR DEBUG RETURN INT EXIT",
        "set -o posix -o vi +m",
        "PS1='$(exit $!)'; set -u",
        "exec 9>lock 10>a 200>b",
        "ulimit -n 64",
        "return 0",
    ],
)
def test_settings_do_not_break_the_session(sh, setting):
    sh.run(setting)
    assert sh.result("cd /usr; echo a; (exit 3)") == (3, "a\n")
    assert "belljar_" not in sh.out("/usr/bin/env")
    sh.write("K=typed", enter=True)
    sh.finish()
    assert sh.out("echo $K") == "typed\n"


def test_pagers_do_not_take_over(sh):
    sh.out(
        "git init -q r; cd r; git config core.pager less; git config user.name a;"
        "git config user.email a@b; for i in $(seq 300); do git commit -qm $i --allow-empty; done"
    )
    assert len(sh.out("git log --oneline").splitlines()) == 300
    paged = sh.run("seq 1000 | less")
    assert paged.waiting_for_input and paged.output.startswith("1\n2\n")
    with pytest.raises(ApiError, match="busy") as refusal:
        sh.run("echo next")
    assert refusal.value.status_code == 400
    sh.write("q")
    assert sh.finish().exit_code == 0
    assert sh.out("echo next") == "next\n"


def test_jobs_that_ended_earlier_stay_out_of_the_output(sh, sandbox):
    def finish_a_job():
        sh.run("mkfifo go; (read <go; rm go; exit 3) & echo $! >pid")
        sandbox.sh("echo >go; while [ -e /proc/$(cat pid) ]; do sleep 0.01; done")

    finish_a_job()
    assert sh.out("env echo a") == "a\n"
    finish_a_job()
    assert sh.run("wait %1").exit_code == 3


def test_a_long_heredoc_arrives_exactly(sh):
    lines = [f"{n}\t!! \\n $x 'q' \"中文\" \x01\x03\x7f\r" for n in range(5000)]
    text = "\n".join([*lines, "x" * 10_000]) + "\n"
    digest = hashlib.sha256(text.encode()).hexdigest()
    assert sh.out(f"cat > f <<'EOF'\n{text}EOF\nsha256sum f") == f"{digest}  f\n"


def test_unfinished_input_does_not_hang(sh):
    assert sh.out("cat <<EOF\na\nEOF") == "a\n"
    assert sh.out("echo hi # note") == "hi\n"
    for command in ["echo 'unclosed", "echo $(", "if true; then", "echo a |"]:
        code, output = sh.result(command)
        assert code == 2 and "unexpected" in output
    assert "delimited by end-of-file" in sh.out("cat <<EOF\na\n  EOF")
    assert sh.out("") == ""
    assert sh.out("echo ok") == "ok\n"


def test_output_cannot_disturb_completion(sh):
    sh.run("(while :; do echo noise; sleep 0.01; done) &")
    assert {sh.run("(exit 3)").exit_code for _ in range(200)} == {3}
    assert sh.out("kill %1; wait; PS1=x; PROMPT_COMMAND=; printf abc").endswith("abc")
    forged = r"for n in $(seq 300); do echo ended $n 0 i; done; printf '\e]133;D;0\a'"
    assert sh.out(f"{forged}; sleep 0.3; echo end").endswith("end\n")


def test_background_jobs_do_not_block(sh, sandbox):
    assert sh.out("sleep 300 & echo started") == "started\n"
    assert "ok\n" in sh.out("setsid sleep 301 & echo ok")
    assert sh.run("exec > >(tee log) 2>&1; echo done").exit_code == 0
    eventually(lambda: "done\n" in sh.view().output)
    # A job has its name only once it has executed the program.
    eventually(lambda: sandbox.sh("pgrep -cx sleep; true") == "2\n")
    sh.run("pgrep -cx sleep")
    eventually(lambda: sh.view().output.startswith("2\n"))


@pytest.mark.parametrize(
    "command",
    [
        "bash -c 'trap \"\" INT TERM; echo partial; setsid sleep 302 & sleep 303'",
        "echo partial; (setsid sleep 302 &); sleep 303; echo hello",
        "trap '' INT TERM; echo partial; sleep 303; echo hello",
        "echo partial; while :; do :; done; echo hello",
        "trap '' INT VTALRM; echo partial; sleep 302 & while :; do :; done",
    ],
)
def test_a_hard_timeout_ends_the_whole_command_and_no_more(sh, command):
    sh.run("export K=v; tail -f /dev/null & (setsid tail -f /dev/null &)")
    result = sh.run(command, hard_timeout=0.5)
    assert (result.status, result.exit_code) == ("hard_timeout", None)
    assert "partial" in result.output and "hello\n" not in result.output
    # Killed processes are listed until they have been reaped.
    eventually(lambda: sh.result("pgrep -cx sleep") == (1, "0\n"))
    assert sh.out("pgrep -cx tail; echo $K") == "2\nv\n"


def test_timeout_only_ends_the_wait(sh, sandbox):
    result = sh.run("echo a; until [ -e go ]; do sleep 0.02; done; echo b", timeout=0.3)
    assert (result.status, result.exit_code, result.waiting_for_input) == ("running", None, False)
    assert sh.api.wait_for_process(id=sh.id, seconds=0).data.status == "running"
    sandbox.sh("touch go")
    assert sh.finish().output == "a\nb\n"


def test_silence_stops_a_command_that_is_waited_for(sh):
    assert sh.run("echo a; sleep 300", no_change_timeout=1).status == "no_change_timeout"
    sh.api.update_session(id=sh.id, no_change_timeout=1)
    assert sh.run("sleep 300").status == "no_change_timeout"
    assert sh.out("for i in $(seq 12); do printf .; sleep 0.1; done") == "." * 12
    assert sh.run("sleep 1.3", async_mode=True).status == "running"
    assert sh.finish().exit_code == 0


def test_output_is_clean(sh):
    assert sh.out(r"printf '\e[31mred\e[0m\ta \n10%%\r50%%\r100%%\n\xff'") == "red\ta \n100%\n�"
    assert sh.out("printf %05000d 0") == "0" * 5000
    assert sh.out(r"printf '\e[?1049h\e[2;3Hleft open'") == "\n  left open\n"


def test_long_output_is_cut_and_can_be_fetched(sh):
    expected = "".join(f"{n}\n" for n in range(1, 200_001))
    reply = sh.api.exec_command(id=sh.id, command="seq 1 200000")
    head, cut, tail = re.split(r"\n\[\.\.\. (\d+) bytes truncated \.\.\.\]\n", reply.data.output)
    assert expected.startswith(head) and expected.endswith(tail)
    assert (len(head), int(cut), len(tail)) == (15_000, 1_288_895 - 30_000, 15_000)
    assert "/v1/shell/output" in reply.hint and '"offset":15000' in reply.hint

    assert sh.out("seq 1 200000", truncate=False) == expected
    sh.run("true")
    fetched, offset = "", 0
    while text := (part := sh.fetch(command_number=1, offset=offset, limit=500_000))["output"]:
        fetched, offset = fetched + text, part["next_offset"]
    assert fetched == expected
    part = sh.fetch(command_number=1, line=123_456, limit=2)
    assert (part["output"], part["total_lines"]) == ("123456\n123457\n", 200_000)


def test_lines_have_times_and_characters_stay_whole(sh):
    sh.run("echo 一; sleep 0.3; printf 二三")
    lines = sh.fetch(line=1)["lines"]
    assert [(line["number"], line["text"]) for line in lines] == [(1, "一"), (2, "二三")]
    assert datetime.fromisoformat(lines[0]["time"]) < datetime.fromisoformat(lines[1]["time"])
    assert sh.fetch(offset=1, limit=8)["output"] == "\n二"
    assert sh.fetch(line=9)["lines"] == [] and sh.fetch(offset=99)["output"] == ""


def test_endless_output_is_bounded_and_delays_nobody(sh, sandbox):
    sh.run("yes", async_mode=True, hard_timeout=2)
    assert Session(sandbox).out("echo other") == "other\n"
    result = sh.finish()
    assert result.status == "hard_timeout" and len(result.output) < 31_000
    peak = sh.out("grep VmHWM /proc/1/status").split()[1]
    assert int(peak) < 64 << 10


def test_a_full_disk_does_not_break_the_shell(server):
    with server.create(limits={"scratch": "1M"}) as sandbox:
        sh = Session(sandbox)
        code, output = sh.result("head -c 2M /dev/zero > /tmp/f")
        assert code == 1 and "No space left" in output
        assert sh.out("echo hello") == "hello\n"
        assert sh.result("cd /usr; exit 4") == (4, "")
        assert sh.out("pwd") == "/usr\n"


@pytest.mark.unjudged
def test_lines_after_a_gap_keep_their_numbers(sh):
    sh.out("chmod 500 /var/lib/belljar; seq 1 200000")
    part = sh.fetch(line=100_000, limit=1)
    [line] = part["lines"]
    assert line["number"] > 100_000 and line["text"] == str(line["number"])
    assert sh.fetch(offset=500_000)["offset"] > 500_000


@pytest.mark.parametrize(
    "command",
    [
        "read x",
        "head -1",
        "true | head -1 /dev/tty",
        "python3 -c 'import select; select.select([0], [], [])'",
        "python3 -c 'import select; p = select.poll(); p.register(0, 1); p.poll()'",
        "python3 -c 'import select; p = select.epoll(); p.register(0, 1); p.poll()'",
    ],
)
def test_waiting_for_input_is_reported(sh, command):
    reply = sh.api.exec_command(id=sh.id, command=command)
    assert (reply.data.status, reply.data.waiting_for_input) == ("running", True)
    assert "/v1/shell/write" in reply.hint
    sh.write("echo never run", enter=True)
    assert sh.finish().exit_code == 0
    assert sh.out("echo ok") == "ok\n"


@pytest.mark.parametrize(
    "command", ["sleep 0.4 | cat", "python3 -c 'import select; select.select([], [], [], 0.4)'"]
)
def test_other_waiting_is_not(sh, command):
    assert sh.run(command).status == "completed"


def test_a_repl_and_ctrl_d(sh):
    assert sh.run("python3 -q").output.endswith(">>> ")
    sh.write("6 * 7", enter=True)
    assert sh.api.wait_for_process(id=sh.id).data.waiting_for_input
    assert sh.view().output == ">>> 6 * 7\n42\n>>> "
    sh.write("\x04")
    assert sh.finish().exit_code == 0
    sh.write("\x04")
    assert sh.view().command == "python3 -q"


def test_ctrl_c_skips_the_rest_however_often_it_comes(sh):
    for presses in [1, 2, 5] * 3:
        sh.run("read x; echo no")
        sh.write("\x03" * presses)
        result = sh.finish()
        assert result.exit_code == 130 and "no" not in result.output


def test_vim(sh):
    sh.out("echo first > f")
    result = sh.run("seq 50000 | tail -n +2; vim -u NONE f")
    assert result.waiting_for_input
    eventually(lambda: "50000\nfirst\n~\n~\n" in sh.view().output)
    sh.write("osecond\x1b")
    eventually(lambda: "first\nsecond\n~" in sh.view().output)
    sh.write(":wq", enter=True)
    assert sh.finish().exit_code == 0
    assert sh.out("cat f; stty -a | grep -o -- '-*opost'") == "first\nsecond\nopost\n"


def test_cursor_queries_are_answered(sh):
    query = r"stty -echo; printf 'ab\e[6n'; IFS='[;' read -rdR _ row column; echo $column"
    sh.run(query)
    assert sh.finish().output == "ab3\n"


def test_writing_to_an_idle_session_types_at_its_prompt(sh):
    sh.write("cd /usr; echo $((6 * 7)); false", enter=True)
    result = sh.finish()
    assert result.exit_code == 1 and "\n42\n" in result.output
    assert sh.out("pwd") == "/usr\n"


def test_exec_dir(sh):
    sh.out('mkdir "it\'s"; ln -s it* link')
    assert sh.out("pwd", exec_dir="/workspace/link") == "/workspace/it's\n"
    assert sh.out("pwd", exec_dir="/workspace/link", preserve_symlinks=True) == "/workspace/link\n"
    lenient = sh.api.exec_command(id=sh.id, command="pwd", exec_dir="/nope")
    assert lenient.data.output == "/workspace/link\n" and "/nope" in lenient.hint
    with pytest.raises(ApiError, match="/nope") as refusal:
        sh.run("touch /tmp/ran", exec_dir="/nope", strict=True)
    assert refusal.value.status_code == 400
    sh.out("test ! -e /tmp/ran")


@pytest.mark.parametrize(
    ("route", "body", "field"),
    [
        ("exec", {"command": "a\0b"}, "command"),
        ("exec", {"command": "true", "exec_dir": "relative"}, "exec_dir"),
        ("exec", {"command": "true", "timeout": -1}, "timeout"),
        ("write", {"input": "x"}, "press_enter"),
        ("output", {"line": 0}, "line"),
        ("output", {"line": 1, "offset": 0}, "line"),
        ("sessions/create", {"id": "a/b"}, "id"),
    ],
)
def test_bad_input_names_its_field(sh, sandbox, route, body, field):
    sh.run("true")
    reply = sandbox.http.post(f"/v1/shell/{route}", json={"id": sh.id} | body)
    assert reply.status_code == 422 and field in reply.json()["message"]
