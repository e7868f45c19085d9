"""The exec gate, and commands that wait for approval. The stand-in is `touch` of a marker."""

import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import PATIENCE, eventually
from inside import put, sh
from shell_session import Session

WAITING = "waiting for a person's approval"
# The first is held as a command. The second is seen only at the gate.
COMMANDS = [
    "touch marker; echo ran | tee -a runs",
    "$(echo hcuot | rev) marker && echo ran | tee -a runs",
]


def policy(action):
    rule = {"name": "stand-in", "match": {"command": "touch"}, "action": action}
    return {"rules": [rule | {"message": "Not that."}]}


def events(sandbox, kind):
    query = {"sandbox": sandbox.id, "kind": kind, "order": "asc", "limit": 1000}
    return sandbox.server.http.get("/api/events", params=query).raise_for_status().json()["items"]


def requests(sandbox):
    query = {"sandbox": sandbox.id, "all": True}
    return sandbox.server.http.get("/api/approvals", params=query).json()["items"]


def states(sandbox):
    return sorted(request["state"] for request in requests(sandbox))


def answer(sandbox, choice, **more):
    (request,) = eventually(lambda: [r for r in requests(sandbox) if r["state"] == "pending"])
    path = f"/api/approvals/{request['id']}"
    sandbox.server.http.post(path, json={"choice": choice, **more}).raise_for_status()


def endings(sandbox, count):
    eventually(lambda: len(events(sandbox, "result")) >= count)
    return [event["status"] for event in events(sandbox, "result")]


@pytest.fixture
def denying(server):
    with server.create(policy=policy("deny")) as sandbox:
        yield sandbox


@pytest.fixture
def asking(server):
    with server.create(policy=policy("ask")) as sandbox:
        yield sandbox


class Api:
    """/v1/shell or /v1/bash, as far as they are alike."""

    def __init__(self, sandbox, name):
        self.sandbox, self.name = sandbox, name
        self.id_field = "id" if name == "shell" else "session_id"

    def post(self, operation, session=None, **body):
        body |= {self.id_field: session} if session else {}
        reply = self.sandbox.http.post(f"/v1/{self.name}/{operation}", json=body)
        return reply.raise_for_status().json()

    def exec(self, command, session=None, **options):
        reply = self.post("exec", session, command=command, **options)
        data = reply["data"]
        text = "".join(data.get(name) or "" for name in ("output", "stderr", "stdout"))
        return data | {"text": text, "hint": reply.get("hint")}

    def interrupt(self, session):
        if self.name == "shell":
            self.post("write", session, input="\x03", press_enter=False)
        else:
            self.post("kill", session)


@pytest.fixture(params=["shell", "bash"])
def api(request, asking):
    return Api(asking, request.param)


WAYS = {
    "script": "touch marker",
    "built name": "x=tou; ${x}ch marker",
    "make": "printf 'all:\\n\\ttouch marker\\n' >Makefile; make",
    "subprocess": """python3 -c "import subprocess; subprocess.run(['touch', 'marker'])" """,
    "execv": """python3 -c "import os; os.execv('/usr/bin/touch', ['ls', 'marker'])" """,
    "fexecve": """python3 -c "import os
os.execve(os.open('/bin/touch', 0), ['a', 'marker'], {})" """,
    "thread": """python3 -c "import os, concurrent.futures as c
c.ThreadPoolExecutor().submit(os.execvp, 'touch', ['touch', 'marker']).result()" """,
    "bubblewrap": "bwrap --unshare-all --bind / / --proc /proc --tmpfs /tmp touch marker",
    "own mounts": "bwrap --bind / / --tmpfs /tmp --symlink /bin/touch /tmp/ls /tmp/ls marker",
    "link": "ln -s /usr/bin/touch a; ln -s a ls; ./ls marker",
    "exec -a": "exec -a ls touch marker",
    "descriptor": "/proc/self/fd/7 marker 7</usr/bin/touch",
    "multi-call": "exec -a touch busybox marker",
    "interpreter": "echo '#!/usr/bin/touch marker' >s; chmod +x s; ./s",
    "loader": "$(ldd /bin/true | grep -o '/[^ ]*/ld-[^ ]*') --inhibit-cache /bin/touch marker",
}


@pytest.mark.parametrize("way", WAYS)
def test_the_gate_stops_a_program_however_it_starts(server, denying, way):
    def attempt(sandbox):
        sandbox.sdk.file.write_file(file="/workspace/job", content=WAYS[way])
        return sandbox.sdk.bash.exec(command="bash job").data

    with server.create() as allowing:
        assert attempt(allowing).exit_code == 0
        assert "marker" in allowing.sh("ls")
    stopped = attempt(denying)
    assert stopped.exit_code != 0
    assert stopped.stderr.count("Not that.") == 1
    assert "marker" not in denying.sh("ls")
    assert [event["verdict"] for event in events(denying, "process")].count("deny") == 1


def test_the_gate_stops_what_is_typed(denying):
    session = Session(denying)
    session.write("x=tou; ${x}ch marker", enter=True)
    eventually(lambda: session.view().exit_code == 126)
    assert "Not that." in session.view().output.replace("\n", "")
    assert denying.sh("ls") == ""


def test_the_gate_changes_nothing_else(each_user):
    script = r"""
        mkdir -p a/b; cp /bin/echo a/echo; ln -s /bin/echo link; echo 'echo plain' >p; chmod +x p
        (cd a/b; ../echo up); ./link link; ./p; /proc/self/exe -c 'echo self'
        PATH=/nowhere:/etc/passwd:$PATH env echo search
        ./missing 2>/dev/null || echo $?
        bwrap --unshare-all --ro-bind / / --proc /proc --tmpfs /tmp --ro-bind /bin/echo /tmp/e \
            sh -c '/tmp/e nested; /proc/self/exe -c "echo own"'
        /bin/echo $(seq 100000) $'\xff' | wc -c
        seq 300 | xargs -n1 -P30 /bin/echo | wc -l
    """
    expected = "up link plain self search 127 nested own 588897 300"
    assert sh(each_user, script).split() == expected.split()


def test_processes_are_filed_under_their_own_command(sandbox):
    session = Session(sandbox)
    job = "mkfifo go; (read <go; /bin/echo late; setsid -w /bin/echo later) &"
    session.out(job)
    session.out("cd /tmp; echo >/workspace/go; wait; /bin/echo 'a b'")
    commands = {event["seq"]: event["command"] for event in events(sandbox, "action")}
    found = {event["argv"][-1]: event for event in events(sandbox, "process")}
    assert [commands[found[word]["action"]] for word in ("late", "later")] == [job, job]
    assert commands[found["a b"]["action"]].startswith("cd /tmp")
    assert (found["a b"]["folder"], Path(found["a b"]["program"]).name) == ("/tmp", "echo")


@pytest.mark.parametrize("name", ["shell", "bash"])
def test_each_command_has_one_result_with_the_ends_of_its_output(sandbox, name):
    api = Api(sandbox, name)
    api.exec("seq 100000; (exit 3)", exec_dir="/tmp")
    api.exec("sleep 300", hard_timeout=0.1)
    sandbox.http.post(
        f"/v1/{name}/exec", json={"command": "true", "exec_dir": "/no", "strict": True}
    )
    assert endings(sandbox, 3) == ["completed", "hard_timeout", "failed"]
    first = events(sandbox, "result")[0]
    assert (first["exit_code"], first["folder"]) == (3, "/tmp")
    assert first["output"].startswith("1\n2\n") and first["output"].endswith("\n100000\n")
    assert len(first["output"]) <= 32 << 10


@pytest.mark.parametrize("name", ["shell", "bash"])
def test_a_refusal_is_exit_code_126_in_a_usable_session(denying, name):
    api = Api(denying, name)
    refused = api.exec("mkdir before; touch marker")
    assert (refused["status"], refused["exit_code"]) == ("completed", 126)
    assert "Not that." in refused["text"] and refused["hint"]
    assert api.exec("ls; echo fine", refused["session_id"])["text"] == "fine\n"
    assert endings(denying, 2) == ["refused", "completed"]


@pytest.mark.parametrize("shell", ["bash", "zsh", "dash"])
def test_a_command_is_judged_with_the_sessions_variables(install, shell):
    server = install(settings=f'[sandbox]\nshell = "{shell}"').serve()
    session = Session(server.create(policy=policy("deny")))
    session.out("export NOISE='a\nX=b \"$' X=touch")
    assert session.result("mkdir before; $X marker")[0] == 126
    assert session.out("ls") == ""


@pytest.mark.parametrize("command", COMMANDS)
def test_an_approved_command_runs_once_however_often_it_is_repeated(asking, api, command):
    first = api.exec(command)
    assert first["status"] == "running"
    assert WAITING in first["text"] and WAITING in first["hint"]
    again = api.exec(command, timeout=0.1)
    assert (again["status"], again["session_id"]) == ("running", first["session_id"])
    with ThreadPoolExecutor() as pool:
        blocked = pool.submit(api.exec, command, first["session_id"])
        answer(asking, "once")
        assert (blocked.result()["exit_code"], blocked.result()["text"][-4:]) == (0, "ran\n")
    assert "Repeating this exact call" in first["hint"]
    endings(asking, 3)
    results = {event["action"]: event["status"] for event in events(asking, "result")}
    calls = [results.get(event["seq"]) for event in events(asking, "action")]
    assert calls[1:] == ["joined", "joined"]
    assert asking.sh("ls; cat runs") == "marker\nruns\nran\n"
    about = "command" if command.startswith("touch") else "process"
    assert [(r["about"], r["state"]) for r in requests(asking)] == [(about, "approved")]
    # Its result has been fetched, so this is a new command.
    assert api.exec(command)["status"] == "running"


@pytest.mark.parametrize("command", COMMANDS)
def test_a_repeat_fetches_a_result_that_came_meanwhile(asking, api, command):
    api.exec(command)
    answer(asking, "deny", note="Leave it.")
    endings(asking, 1)
    denied = api.exec(command)
    assert denied["exit_code"] == 126 and "Leave it." in denied["text"]
    assert (states(asking), asking.sh("ls")) == (["denied"], "")


def test_a_held_command_that_cannot_start_is_logged(asking):
    asking.http.post("/v1/bash/exec", json={"command": "touch marker", "exec_dir": "/no"})
    assert endings(asking, 1) == ["failed"]
    assert events(asking, "action")[0]["command"] == "touch marker"


def test_another_folder_is_another_command(asking, api):
    assert (
        api.exec("touch marker")["session_id"]
        != api.exec("touch marker", exec_dir="/tmp")["session_id"]
    )
    assert states(asking) == ["pending", "pending"]


def test_an_approval_does_not_follow_a_folder_that_was_replaced(asking, api):
    asking.sh("mkdir a b")
    api.exec("touch marker", exec_dir="/workspace/a")
    asking.sh("rmdir a; ln -s b a")
    answer(asking, "once")
    assert "refused" in endings(asking, 3)
    assert asking.sh("ls b") == ""


@pytest.mark.parametrize("command", COMMANDS)
def test_waiting_counts_towards_no_timeout(asking, api, command):
    limits = {"hard_timeout": 2} | ({"no_change_timeout": 2} if api.name == "shell" else {})
    api.exec(command, **limits)
    assert api.exec(command, timeout=2.2, **limits)["status"] == "running"
    answer(asking, "once")
    assert api.exec(command, **limits)["exit_code"] == 0


@pytest.mark.parametrize("how", ["interrupt", "close"])
@pytest.mark.parametrize("command", COMMANDS)
def test_ending_a_waiting_command_withdraws_its_request(asking, api, command, how):
    session = api.exec(command)["session_id"]
    if how == "interrupt":
        api.interrupt(session)
    elif api.name == "shell":
        api.post("kill", session)
    else:
        asking.sdk.bash.close_session(session)
    eventually(lambda: states(asking) == ["withdrawn"])
    # The session is busy until the command has ended, which is later.
    endings(asking, 1)
    assert api.exec("ls; echo fine", session if how == "interrupt" else None)["text"] == "fine\n"


def test_a_process_with_a_handler_can_be_interrupted_while_it_waits(asking):
    session = Session(asking)
    session.run("""python3 -c "import os; os.execv('/bin/tou' + 'ch', ['a', 'marker'])" """)
    session.write("\x03")
    assert "KeyboardInterrupt" in session.finish().output
    eventually(lambda: states(asking) == ["withdrawn"])


def test_a_blocked_wait_hears_of_a_request_once(asking):
    api = Api(asking, "shell")
    session = api.exec("sleep 1; $(echo hcuot | rev) marker", async_mode=True)["session_id"]
    assert WAITING in api.post("wait", session, seconds=3 * PATIENCE)["hint"]
    began = time.monotonic()
    assert api.post("wait", session, seconds=1)["data"]["status"] == "running"
    assert time.monotonic() - began >= 1
    answer(asking, "once")
    assert api.post("wait", session)["data"]["exit_code"] == 0
    assert api.post("view", session)["data"]["output"] == ""


def test_what_is_typed_can_wait_too(asking):
    session = Session(asking)
    session.write("touch marker", enter=True)
    eventually(lambda: "waiting for" in session.view().output)
    answer(asking, "once")
    eventually(lambda: asking.sh("ls") == "marker\n")


@pytest.mark.parametrize("script", ["touch marker; cat", "$(echo hcuot | rev) marker && cat"])
@pytest.mark.parametrize(("end", "code"), [("approve", 0), ("deny", 126), ("signal", 143)])
def test_a_relayed_program_waits(belljar, script, end, code):
    rules = put(belljar, "policy.yaml", "rules: [{match: {command: touch}, action: ask, name: a}]")
    sandbox = belljar.run("create", "--workspace", ".", "--policy", rules).stdout.strip()
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with belljar.popen("exec", sandbox, "--", "sh", "-c", script, **pipes) as program:
        notice = next(line for line in program.stderr if WAITING in line)
        if end == "signal":
            program.send_signal(signal.SIGTERM)
        else:
            request = notice.split("(request ")[1].split(",")[0]
            assert belljar.run(end, request).returncode == 0
        output, rest = program.communicate("early", PATIENCE)
    assert notice.count("belljar:") == 1
    assert "belljar approve" in notice and "belljar approve" not in rest
    assert "Repeating" not in notice
    assert (program.returncode, output) == (code, "" if code else "early")
    assert (belljar.workspace / "marker").exists() == (code == 0)


@pytest.mark.parametrize(
    "prompt",
    [
        "read -s x",
        "python3 -c 'import getpass; getpass.getpass()'",
        "stty raw -echo; for _ in {1..7}; do head -c1 >/dev/null; printf \\*; done; stty sane",
    ],
)
def test_only_what_the_terminal_showed_is_logged(sandbox, prompt):
    session = Session(sandbox)
    line = f"{prompt}; : {'long ' * 40}"
    session.write(line, enter=True)
    eventually(lambda: session.view().waiting_for_input)
    session.write("s3cret", enter=True)
    session.finish()
    session.write("echo shown", enter=True)
    eventually(lambda: len(events(sandbox, "input")) >= 2)
    assert [event["text"] for event in events(sandbox, "input")] == [line, "echo shown"]
    assert (
        "s3cret" not in sandbox.server.http.get("/api/events", params={"sandbox": sandbox.id}).text
    )


def test_a_held_back_git_hook_is_logged(belljar):
    sh(
        belljar,
        "git init -q; echo true >.git/hooks/pre-commit; chmod +x .git/hooks/pre-commit",
        "--policy",
        "off",
    )
    lines = belljar.run("log", "--json").stdout.splitlines()
    assert [line for line in lines if '"kind":"notice"' in line and "pre-commit" in line]


def test_the_git_guard_covers_a_command_that_starts_late(belljar):
    subprocess.run(["git", "init", "-q"], **belljar.process_options(), check=True)
    sandbox = belljar.serve().create(workspace=str(belljar.workspace), policy=policy("ask"))
    assert (
        sandbox.sdk.bash.exec(command="touch f; git config core.editor x").data.status == "running"
    )
    answer(sandbox, "once")
    eventually(lambda: [e for e in events(sandbox, "notice") if "core.editor" in e["text"]])
    assert "editor" not in (belljar.workspace / ".git/config").read_text()


WORK = {
    "autotools": """
        echo 'AC_INIT(a, 1) AM_INIT_AUTOMAKE(foreign) AC_PROG_CC AC_CHECK_FUNCS(strdup)
              AC_CONFIG_FILES(Makefile) AC_OUTPUT' >configure.ac
        printf 'bin_PROGRAMS = a\\nTESTS = a\\ndist_man_MANS = a.1\\n' >Makefile.am; touch a.1
        echo 'int main(void) { return 0; }' >a.c
        autoreconf -i; ./configure --prefix=$HOME/.local; make check install dist; make distclean
        ./configure; make install uninstall
    """,
    "cargo": "cargo init --name a; cargo test --offline; cargo clean",
    "pip": """
        python3 -m venv v
        v/bin/pip install --no-index --force-reinstall /usr/share/python-wheels/setuptools*
    """,
    "npm": "export npm_config_update_notifier=false; "
    "npm init -y; npm pkg set scripts.test='node -v'; npm i --offline; npm test; npm pack",
    "git": """
        git init; git config user.name a; git config user.email a@example.com
        echo 1 >f; git add f; git commit -m one; git switch -c b; echo 2 >f; git stash
        git stash pop; git commit -am two; git rebase -; git clone . /tmp/copy; git gc
    """,
}


@pytest.mark.parametrize("tool", WORK)
def test_ordinary_work_raises_no_prompt(belljar, tool):
    home = Path.home()
    rust = {
        "PATH": os.environ["PATH"],
        "RUSTUP_HOME": os.environ.get("RUSTUP_HOME", f"{home}/.rustup"),
    }
    rust["CARGO_HOME"] = os.environ.get("CARGO_HOME", f"{home}/.cargo")
    sh(belljar, WORK[tool], env=rust if tool == "cargo" else None, timeout=5 * PATIENCE)
    # Scripts such as configure carry on after a refusal.
    assert belljar.run("log", "--json", "--kind", "process").stdout
    for verdict in ("ask", "deny"):
        assert belljar.run("log", "--json", "--verdict", verdict).stdout == ""
