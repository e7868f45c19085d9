"""/v1/shell's sessions: their limits, their end, their return, and other shells than bash."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from agent_sandbox.core.api_error import ApiError

from harness import eventually
from shell_session import Session


def count(sandbox, name):
    return int(sandbox.sh(f"pgrep -cx {name} || true"))


def test_create_list_and_count(sandbox):
    sh = Session(sandbox, id="mine", exec_dir="/usr")
    sh.out("cd lib; echo one")
    again = sh.api.create_session(id="mine").data
    assert (again.session_id, again.working_dir) == ("mine", "/usr/lib")
    sh.run("sleep 300", async_mode=True)
    info = sh.api.list_sessions().data.sessions["mine"]
    assert (info.status, info.current_command) == ("running", "sleep 300")
    console = [(record.ps_1, record.command, record.output) for record in sh.view().console]
    assert console == [("/usr$ ", "cd lib; echo one", "one\n"), ("/usr/lib$ ", "sleep 300", "")]
    stats = sh.api.get_session_stats().data
    assert (stats.total_sessions, stats.active_sessions, stats.idle_sessions) == (1, 1, 0)
    with pytest.raises(ApiError, match="/nope"):
        sh.api.create_session(exec_dir="/nope")


def test_unknown_sessions(client):
    shell = client.shell
    for call in [
        lambda: shell.exec_command(id="x", command="true"),
        lambda: shell.view(id="x"),
        lambda: shell.wait_for_process(id="x"),
        lambda: shell.write_to_process(id="x", input="", press_enter=True),
        lambda: shell.kill_process(id="x"),
        lambda: shell.update_session(id="x"),
    ]:
        with pytest.raises(ApiError, match="Session not found") as refusal:
            call()
        assert refusal.value.status_code == 404
    assert shell.cleanup_session("x").success is False


def test_kill_ends_the_waiting_call_and_every_process(sandbox):
    sh = Session(sandbox)
    sh.run("sleep 300 & exit")
    sh.run("(setsid sleep 301 &)")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(sh.run, "echo partial; sleep 302")
        eventually(lambda: count(sandbox, "sleep") == 3)
        killed = sh.api.kill_process(id=sh.id).data
        assert (killed.status, killed.exit_code) == ("terminated", None)
        assert (waiting.result().status, waiting.result().output) == ("terminated", "partial\n")
    eventually(lambda: count(sandbox, "sleep") == 0)
    assert sh.api.list_sessions().data.sessions == {}


def test_cleanup(sandbox):
    first, second, third = (Session(sandbox) for _ in range(3))
    assert first.api.cleanup_session(first.id).success
    assert set(first.api.list_sessions().data.sessions) == {second.id, third.id}
    second.run("sleep 300 &")
    assert first.api.cleanup_all_sessions().success
    assert first.api.list_sessions().data.sessions == {}
    eventually(lambda: count(sandbox, "sleep") == 0)


def test_parallel_commands_get_their_own_results(sandbox):
    sh = Session(sandbox)

    def run(number, **options):
        try:
            return sh.api.exec_command(command=f"sleep 0.2; echo {number}", **options).data.output
        except ApiError as refusal:
            return refusal.status_code

    with ThreadPoolExecutor(20) as pool:
        assert list(pool.map(run, range(20))) == [f"{n}\n" for n in range(20)]
        shared = list(pool.map(lambda number: run(number, id=sh.id), range(20)))
    assert all(result in (f"{n}\n", 400) for n, result in enumerate(shared))
    assert set(shared) != {400}


def test_at_the_limit_nothing_is_evicted(install):
    sandbox = install(settings="[sandbox]\nmax_sessions = 64\n").serve().create()
    sessions = [Session(sandbox) for _ in range(64)]
    for number, sh in enumerate(sessions):
        sh.out(f"export N={number}")
    with pytest.raises(ApiError, match="limit of 64") as refusal:
        Session(sandbox)
    assert refusal.value.status_code == 400
    assert [sh.out("echo $N") for sh in sessions] == [f"{n}\n" for n in range(64)]
    sessions[0].api.cleanup_session(sessions[0].id)
    assert Session(sandbox).out("echo room") == "room\n"


def test_commands_without_an_id_do_not_pile_up_and_their_ids_work(install):
    sandbox = install(settings="[sandbox]\nmax_sessions = 4\n").serve().create()
    shell = sandbox.sdk.shell
    plain = shell.exec_command(command="echo hi", exec_dir="/usr").data.session_id
    job = shell.exec_command(command="sleep 300 &").data.session_id
    ids = [shell.exec_command(command=f"cd /tmp; export N={n}").data.session_id for n in range(40)]
    eventually(lambda: count(sandbox, "bash") < 10)
    assert len(shell.list_sessions().data.sessions) < 10
    assert shell.view(id=plain).data.output == "hi\n"
    assert shell.exec_command(id=plain, command="pwd").data.output == "/usr\n"
    assert shell.exec_command(id=ids[0], command="echo $N $PWD").data.output == "0 /tmp\n"
    assert "sleep 300" in shell.exec_command(id=job, command="jobs").data.output


@pytest.mark.unjudged
def test_commands_without_an_id_see_nothing_of_each_other(sandbox):
    def out(command):
        return sandbox.sdk.shell.exec_command(command=command).data.output

    probe = "echo $? $A $PWD; umask; type -t f; stty -a; shopt -p nullglob"
    clean = out(probe)
    for command in ["false", "stty -echo rows 5", "A=1; cd /; umask 77; f() { :; }"]:
        out(command)
        assert out(probe) == clean
    parent = "grep PPid /proc/self/status"
    assert out(parent) == out(parent)
    out("echo 'export A=new' > ~/.bashrc")
    assert out("printenv A") == "new\n"


def test_a_shell_is_not_reused_in_a_folder_that_was_replaced(sandbox):
    for name in ["old", "new"]:
        sandbox.sh(f"rm -rf d; mkdir d; touch d/{name}")
        result = sandbox.sdk.shell.exec_command(command="ls", exec_dir="/workspace/d").data
        assert result.output == f"{name}\n"


@pytest.mark.unjudged
def test_a_broken_start_up_file_is_named(sandbox):
    sandbox.sh("echo 'echo oops; exit 3' > ~/.bashrc")
    with pytest.raises(ApiError, match=r"code 3.*bashrc.*oops"):
        Session(sandbox)
    assert sandbox.sdk.shell.list_sessions().data.sessions == {}


def test_sessions_come_back_after_a_stop(each_user):
    sandbox = each_user.serve().create()
    driven, typed = Session(sandbox), Session(sandbox)
    driven.out("mkdir $'d\\xff'; cd d*; export K=$'a\\nb'")
    typed.write("cd /usr; export K=typed", enter=True)
    typed.finish()
    for _ in range(2):
        sandbox.stop()
        assert driven.out('echo "$K $PWD"') == "a\nb /workspace/d�\n"
    assert typed.out("echo $K $PWD") == "typed /usr\n"
    driven.out("export K=later")
    sandbox.server.kill()
    sandbox.server.start()
    assert driven.out("echo $K") == "later\n"
    assert driven.run("cat").waiting_for_input


@pytest.mark.parametrize("shell", ["zsh", "dash", "/bin/sh", "busybox"])
def test_other_shells(server, shell):
    with server.create(shell=shell, policy="off") as sandbox:
        sh = Session(sandbox)
        assert sh.result('cd /tmp; export K="it\'s"; echo hi # note\n(exit 3)') == (3, "hi\n")
        assert sh.run("echo 'unclosed").exit_code != 0
        assert sh.run("read x; echo no").waiting_for_input
        sh.write("\x03")
        assert sh.finish().exit_code == 130
        assert sh.run("sleep 300; echo no", hard_timeout=0.2).status == "hard_timeout"
        assert sh.result("export L=1; exit 7") == (7, "")
        assert sh.result("set -e; cd /usr; false; echo no") == (1, "")
        sh.write("export M=typed", enter=True)
        assert sh.finish().exit_code == 0
        assert sh.out("echo $K $L $M $PWD") == "it's 1 typed /usr\n"
        sandbox.stop()
        assert sh.out("echo $K $L $M $PWD") == "it's 1 typed /usr\n"


@pytest.mark.parametrize(("shell", "cause"), [("nosuch", "does not exist"), ("cat", "is not bash")])
def test_an_unusable_shell_is_refused(server, shell, cause):
    reply = server.http.post("/api/sandboxes", json={"shell": shell})
    assert reply.status_code == 422 and f"{shell} {cause}" in reply.text
