"""/v1/nodejs, on the system's Node.js."""

import pytest

from cells import errors, programs, run, value
from harness import eventually

INSTALL = """
    cd "$(mktemp -d)"
    echo '{{"name": "{name}", "version": "1.2.3", "main": "lib.js"}}' > package.json
    echo 'exports.answer = 42' > lib.js
    package=$PWD/$(npm pack --silent)
    cd /workspace && npm install --offline --no-audit {options} "$package"
"""


@pytest.fixture(scope="module")
def shared(server):
    with server.create() as sandbox:
        yield sandbox


def script(sandbox, code, **more):
    return sandbox.sdk.nodejs.execute_code(code=code, **more).data


def test_declarations_last_and_can_be_repeated(shared):
    assert value(shared, "javascript", "const n = await Promise.resolve(2); n") == "2"
    assert value(shared, "javascript", "class A { twice = 2 * n }; new A()") == "A { twice: 4 }"
    assert value(shared, "javascript", "const n = 3; new A().twice") == "6"


def test_imports_work_and_the_word_in_a_string_stays(shared):
    code = """
        import os, { EOL as end } from "node:os"
        import * as paths from 'path';
        // import nothing from "nowhere"
        const { format } = await import("util");
        format("%s %s %s", os.EOL === end, paths.sep, 'import("x"); import y from "z"')
    """
    assert value(shared, "javascript", code) == """'true / import("x"); import y from "z"'"""


def test_a_syntax_error_shows_its_line(shared):
    result = run(shared, "javascript", "1\n2 +* 3").data
    assert errors(result) == ["SyntaxError"]
    assert result.traceback[1] == "2 +* 3"


def test_without_a_session_it_runs_to_its_end_as_a_script_does(shared):
    late = script(shared, "setTimeout(() => { console.log('late'); process.exitCode = 4 }, 50)")
    assert (late.status, late.stdout, late.exit_code, late.session_id) == (
        "error",
        "late\n",
        4,
        None,
    )
    thrown = script(shared, "Promise.reject(new Error('unheard'))")
    assert (thrown.exit_code, "Error: unheard" in thrown.stderr) == (1, True)
    assert script(shared, "await new Promise(() => {})").status == "error"
    assert script(shared, "setInterval(() => {}, 10)", timeout=1).status == "timeout"


@pytest.mark.parametrize("session_id", [None, "s"])
def test_each_cell_has_its_own_standard_input(shared, session_id):
    for reader in [
        "console.log(fs.readFileSync(0, 'utf8'))",
        "for await (const line of readline.createInterface(process.stdin)) console.log(line)",
    ]:
        for text in ["界" * 100_000, "short"]:
            assert script(shared, reader, stdin=text, session_id=session_id).stdout == text + "\n"


def test_files_go_to_the_cells_folder_or_else_to_a_temporary_one(sandbox):
    files, code = {"lib/n.js": "module.exports = 5"}, "console.log(require('./lib/n'))"
    assert script(sandbox, code, files=files).stdout == "5\n"
    assert sandbox.sh("ls") == ""
    assert script(sandbox, code, files=files, session_id="s").stdout == "5\n"
    assert (
        script(sandbox, code, files={"lib/n.js": "module.exports = 6"}, session_id="s").stdout
        == "6\n"
    )
    assert sandbox.sh("ls lib") == "n.js\n"


@pytest.mark.parametrize(("name", "options"), [("near", ""), ("far", "--global")])
def test_what_the_shell_installs_can_be_loaded_at_once(shared, name, options):
    shared.sh("mkdir -p node_modules")
    assert "Cannot find" in run(shared, "javascript", f"require('{name}')").data.traceback[0]
    assert "Cannot find" in run(shared, "javascript", f"import '{name}'").data.traceback[0]
    shared.sh(INSTALL.format(name=name, options=options))
    assert value(shared, "javascript", f"require('{name}').answer") == "42"
    assert value(shared, "javascript", f"import {{ answer }} from '{name}'; answer") == "42"
    assert {"name": name, "version": "1.2.3"} in shared.sdk.sandbox.get_nodejs_packages().data
    info = shared.sdk.nodejs.get_info().data
    assert name in [
        one.name for one in (info.global_packages if options else info.runtime_packages)
    ]


def test_the_version_that_the_sandbox_has_can_be_named(shared):
    info = shared.sdk.nodejs.get_info().data
    assert info.node_version == shared.sh("node -v").strip()
    assert info.current_version in info.available_versions
    for version in [info.current_version, info.current_version.removeprefix("node")]:
        assert script(shared, "1", version=version).status == "ok"
    assert shared.http.post("/v1/nodejs/sessions", params={"version": "8"}).status_code == 422


def test_sessions_are_made_changed_listed_and_deleted(sandbox):
    nodejs = sandbox.sdk.nodejs
    made = nodejs.create_session(session_id="s", cwd="/tmp", max_idle_time=600).data
    assert (made.created, made.session.cwd, made.session.max_idle_time) == (True, "/tmp", 600_000)
    assert not nodejs.create_session(session_id="s").data.created
    assert value(sandbox, "javascript", "process.chdir('/usr'); __dirname") == "'/tmp'"
    assert nodejs.get_session("s").data.session.cwd == "/usr"
    assert nodejs.update_session("s", cwd="/etc").data.session.state == "IDLE"
    assert value(sandbox, "javascript", "process.cwd()") == "'/etc'"
    assert list(nodejs.list_sessions().data.sessions) == ["s"]

    assert nodejs.delete_session("s").data.deleted
    assert programs(sandbox) == ["belljar-guest"]
    assert not nodejs.delete_session("s").data.deleted
    assert sandbox.http.get("/v1/nodejs/sessions/s").status_code == 404


def test_an_idle_session_ends(sandbox):
    run(sandbox, "javascript", "1")
    sandbox.sdk.nodejs.update_session("s", max_idle_time=1)
    eventually(lambda: programs(sandbox) == ["belljar-guest"])
    assert sandbox.sdk.nodejs.list_sessions().data.sessions == {}


def test_at_the_limit_no_session_is_evicted(install):
    server = install(settings="[sandbox]\nmax_sessions = 2").serve()
    replies = [server.http.post("/v1/nodejs/sessions", json={"session_id": id}) for id in "abc"]
    assert [reply.status_code for reply in replies] == [200, 200, 400]
    assert list(server.sdk.nodejs.list_sessions().data.sessions) == ["a", "b"]
