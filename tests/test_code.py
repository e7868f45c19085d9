"""What Python and JavaScript cells have in common: state, timeouts, deaths, bounds, the guard."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from cells import answer, errors, events, programs, run, value
from harness import eventually

PYTHON, JAVASCRIPT = "python", "javascript"
both = pytest.mark.parametrize("language", [PYTHON, JAVASCRIPT])
CODE = {
    "raise": ("raise ValueError('bad')", "throw new RangeError('bad')"),
    "exit": ("import os; os._exit(3)", "process.exit(3)"),
    "folder": ("import os; os.getcwd()", "process.cwd()"),
    "shell": (
        "import subprocess; subprocess.run({!r}, shell=True)",
        "child_process.spawnSync({!r}, {{shell: true, stdio: 'inherit'}})",
    ),
    "write": ("f = open('made', 'w'); f.write('text')", "fs.writeFileSync('made', 'text')"),
}


def code(language, name, *arguments):
    text = CODE[name][language == JAVASCRIPT]
    return text.format(*arguments) if arguments else text


@pytest.fixture(scope="module")
def shared(server):
    """Its session `s` stays warm from test to test."""
    with server.create() as sandbox:
        yield sandbox


@both
def test_a_session_keeps_its_variables_and_others_do_not_see_them(shared, language):
    made = run(shared, language, "kept = 20", session=None, stateful=True).data
    assert value(shared, language, "kept + 1", session=made.session_id) == "21"
    alone = run(shared, language, "kept", session=None).data
    assert (alone.status, alone.session_id) == ("error", None)
    assert errors(alone) in (["NameError"], ["ReferenceError"])


@pytest.mark.parametrize(
    ("language", "line"),
    [(PYTHON, r"print(n, '\udc80')"), (JAVASCRIPT, r"console.log(n, '\udc80')")],
)
def test_code_as_editors_save_it_and_text_that_is_not_unicode(shared, language, line):
    assert run(shared, language, f"\ufeffn = 1\r\n{line}\r\n").data.stdout == "1 \ufffd\n"


@both
def test_an_error_has_its_traceback(shared, language):
    result = run(shared, language, code(language, "raise")).data
    assert (result.status, result.exit_code) == ("error", 1)
    assert [output["evalue"] for output in result.outputs] == ["bad"]
    assert "Error: bad" in "\n".join(result.traceback)
    assert "\x1b" not in "".join(result.traceback)


@both
def test_a_child_processes_output_belongs_to_its_cell(shared, language):
    for number in range(20):
        command = f"echo out{number}; echo err界 >&2"
        result = run(shared, language, code(language, "shell", command)).data
        assert (result.stdout, result.stderr) == (f"out{number}\n", "err界\n")


@pytest.mark.parametrize(
    ("language", "endless"),
    [
        (PYTHON, "while True: print('.' * 99)"),
        (PYTHON, "import asyncio; await asyncio.sleep(600)"),
        (PYTHON, code(PYTHON, "shell", "trap '' INT TERM; setsid sleep 601 & sleep 602")),
        (JAVASCRIPT, "await 0; while (true) console.log('.'.repeat(99))"),
        (JAVASCRIPT, "setTimeout(() => { while (true); }); await new Promise(() => {})"),
        (JAVASCRIPT, code(JAVASCRIPT, "shell", "trap '' INT TERM; setsid sleep 601 & sleep 602")),
    ],
)
def test_a_timeout_keeps_the_variables_and_leaves_no_process(shared, language, endless):
    run(shared, language, "before = 7")
    result = run(shared, language, endless, timeout=1).data
    assert (result.status, result.exit_code) == ("timeout", 124)
    assert errors(result)[-1] == "TimeoutError"
    assert len(result.stdout or "") < 1.1 * 2**20
    assert value(shared, language, "before") == "7"
    assert "sleep" not in programs(shared)


def test_a_timeout_spares_what_earlier_cells_started(shared):
    run(
        shared,
        PYTHON,
        "import subprocess, time; job = subprocess.Popen(['tail', '-f', '/dev/null'])",
    )
    assert run(shared, PYTHON, "time.sleep(600)", timeout=1).data.status == "timeout"
    assert value(shared, PYTHON, "str(job.poll())") == "'None'"
    run(shared, PYTHON, "job.kill(); job.wait()")


@both
def test_a_dead_interpreter_is_reported_and_replaced(shared, language):
    run(shared, language, "1", session="dies", cwd="/tmp")
    result = run(shared, language, code(language, "exit"), session="dies").data
    assert (result.status, result.exit_code, errors(result)) == ("error", 3, ["DeadKernelError"])
    assert value(shared, language, code(language, "folder"), session="dies") == "'/tmp'"


def test_a_death_between_cells_is_told(shared):
    pid = value(shared, JAVASCRIPT, "process.pid", session="killed")
    shared.sh(f"kill -9 {pid}; while [ -e /proc/{pid} ]; do sleep 0.01; done")
    reply = run(shared, JAVASCRIPT, "1", session="killed")
    assert reply.data.status == "ok"
    assert "variables of earlier cells are lost" in reply.hint


@pytest.mark.parametrize(
    ("language", "flood"),
    [
        (PYTHON, "for n in range(30): print(f'{n}:' + 'x' * 100_000, flush=True)"),
        (JAVASCRIPT, "for (let n = 0; n < 30; n++) console.log(`${n}:` + 'x'.repeat(100_000))"),
    ],
)
def test_long_output_keeps_both_ends(shared, language, flood):
    stdout = run(shared, language, flood).data.stdout
    assert stdout.startswith("0:x") and "\n29:x" in stdout and "\n15:x" not in stdout
    assert "bytes were not kept" in stdout


@both
def test_cells_of_one_session_take_turns(shared, language):
    run(shared, language, "count = 0")
    step = {PYTHON: "count += 1; count", JAVASCRIPT: "++count"}[language]
    with ThreadPoolExecutor(10) as pool:
        seen = pool.map(lambda _: int(value(shared, language, step)), range(40))
    assert sorted(seen) == list(range(1, 41))


@pytest.mark.parametrize(
    ("route", "body", "status", "cause"),
    [
        ("code", {"language": "perl"}, 422, "language"),
        ("code", {"language": "python", "timeout": 301}, 422, "timeout"),
        ("code", {"language": "python", "cwd": "/absent"}, 400, "/absent"),
        ("jupyter", {"kernel_name": "bash"}, 422, "python3"),
        ("jupyter", {"session_id": "x" * 300}, 422, "session_id"),
        ("nodejs", {"version": "8"}, 422, "node8"),
        ("nodejs", {"files": {"../out": ""}}, 422, "../out"),
    ],
)
def test_bad_input_is_named(shared, route, body, status, cause):
    reply = shared.http.post(f"/v1/{route}/execute", json={"code": "1", **body})
    assert reply.status_code == status
    assert cause in reply.text


def test_the_languages_and_their_versions_are_described(shared):
    versions = {
        one.language: one.runtime_version for one in shared.sdk.code.get_info().data.languages
    }
    assert shared.sh("python3 -V; node -v") == "Python {python}\nv{javascript}\n".format(**versions)
    context = shared.sdk.sandbox.get_context()
    assert versions[PYTHON].startswith(context.detail.runtime.python[0].ver + ".")
    assert context.detail.runtime.nodejs[0].ver in (versions[JAVASCRIPT], None)
    assert "ipykernel" in context.data


@both
def test_a_cell_is_an_action_and_a_step(sandbox, language):
    text = code(language, "write") + "\n" + code(language, "shell", "/bin/echo hello")
    assert run(sandbox, language, text, session=None).data.status == "ok"
    (action,) = events(sandbox, "action")
    assert text in action["command"]
    (result,) = eventually(lambda: events(sandbox, "result"))
    assert (result["action"], result["exit_code"]) == (action["seq"], 0)
    assert "hello" in result["output"]
    (echo,) = [event for event in events(sandbox, "process") if event["argv"][0] == "/bin/echo"]
    assert echo["action"] == action["seq"]

    assert sandbox.sh("cat made") == "text"
    sandbox.server.http.post(f"{sandbox.api_path}/undo", json={}).raise_for_status()
    assert sandbox.sh("ls") == ""


@both
def test_a_cells_process_waits_for_approval_under_that_cell(server, language):
    policy = {"rules": [{"name": "stand-in", "match": {"command": "touch"}, "action": "ask"}]}
    hidden = code(language, "shell", "echo ran >> runs; $(echo hcuot | rev) marker")
    with server.create(policy=policy) as sandbox:
        run(sandbox, language, "1")
        first = run(sandbox, language, hidden)
        assert first.data.status == "running"
        assert "waiting for a person" in first.hint
        request = answer(sandbox, "once")
        assert run(sandbox, language, hidden).data.status == "ok"
        assert request["action"] == events(sandbox, "action")[1]["seq"]
        assert sandbox.sh("cat runs; ls") == "ran\nmarker\nruns\n"


@both
def test_strict_asks_about_each_cell_before_anything_starts(server, language):
    with server.create(policy="strict") as sandbox:
        assert run(sandbox, language, "6 * 7").data.status == "running"
        assert programs(sandbox) == ["belljar-guest"]
        assert "\n6 * 7\n" in answer(sandbox, "once")["subject"]
        assert value(sandbox, language, "6 * 7") == "42"

        assert run(sandbox, language, code(language, "write")).data.status == "running"
        answer(sandbox, "deny")
        denied = run(sandbox, language, code(language, "write")).data
        assert (denied.status, denied.exit_code, errors(denied)) == ("error", 126, ["Refused"])
        assert sandbox.sh("ls") == ""


def test_read_only_runs_no_cell_and_a_session_starts_nothing(server):
    with server.create(policy="read-only") as sandbox:
        sandbox.sdk.jupyter.create_session(session_id="s")
        sandbox.sdk.nodejs.create_session(session_id="s")
        for language in (PYTHON, JAVASCRIPT):
            result = run(sandbox, language, "1").data
            assert result.exit_code == 126
            assert "read-only" in result.traceback[0]
        assert programs(sandbox) == ["belljar-guest"]


def test_the_policy_reads_a_cells_code_and_its_files(server):
    rule = {"name": "keep", "match": {"effect": ["write", "delete"], "target_path": "*/keep"}}
    with server.create(policy={"rules": [rule | {"action": "deny"}]}) as sandbox:
        assert run(sandbox, PYTHON, "import shutil; shutil.rmtree('keep')").data.exit_code == 126
        written = sandbox.sdk.nodejs.execute_code(code="1", files={"keep": ""}, cwd="/workspace")
        assert written.data.exit_code == 126
        assert sandbox.sh("ls") == ""
