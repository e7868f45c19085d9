"""Which policy a sandbox gets, and what it does to file calls. Stand-ins are harmless."""

import pytest

from harness import eventually
from inside import put, refusal, sh

NO_TOUCH = "rules:\n- {name: no-touch, match: {command: touch}, action: deny, message: Not here.}\n"
ANYTHING = "extends: 'off'\n"


def touches(belljar, *args, **options):
    """Whether the policy lets `touch` run."""
    result = belljar.run(*args, "--", "touch", "/tmp/f", **options)
    assert result.returncode in (0, 126), result.stderr
    return result.returncode == 0


def test_a_denied_command_does_not_run_and_says_why(belljar):
    policy = put(belljar, "policy.yaml", NO_TOUCH)
    result = belljar.run("run", "--policy", policy, "--", "sh", "-c", "mkdir before; touch f")
    assert result.returncode == 126
    assert "Not here." in result.stderr
    assert "no-touch" in result.stderr
    assert list(belljar.workspace.iterdir()) == []


def test_the_flag_beats_the_variable_which_beats_the_setting(belljar):
    put(belljar, "belljar/policies/careful.yaml", NO_TOUCH)
    assert touches(belljar, "run")
    belljar.run("init", "--profile", "read-only")
    assert not touches(belljar, "run")
    assert touches(belljar, "run", env={"BELLJAR_PROFILE": "dev"})
    assert not touches(belljar, "run", "--policy", "careful", env={"BELLJAR_PROFILE": "dev"})
    assert "is not dev, strict" in refusal(belljar, "run", "--policy", "carefull", "true")


def test_a_sandbox_keeps_the_profile_that_it_was_made_with(belljar):
    sandbox = belljar.run("create", env={"BELLJAR_PROFILE": "read-only"}).stdout.strip()
    belljar.run("stop", sandbox)
    assert not touches(belljar, "exec", sandbox)


def test_an_edit_applies_at_once_and_a_bad_one_changes_nothing(belljar):
    policy = put(belljar, "policy.yaml", ANYTHING)
    flags = ["--workspace", ".", "--policy", "../../policy.yaml"]
    sandbox = belljar.run("create", *flags).stdout.strip()
    assert touches(belljar, "exec", sandbox)
    policy.write_text(NO_TOUCH)
    assert not touches(belljar, "exec", sandbox)
    for bad in ("", "extends: 'off'\nrulez: []\n"):
        policy.write_text(bad)
        assert not touches(belljar, "exec", sandbox)
    belljar.run("stop", sandbox)
    assert not touches(belljar, "exec", sandbox)
    message = refusal(belljar, "create", "--policy", policy)
    assert "rulez" in message
    assert "line 2" in message


@pytest.mark.parametrize("change", ["cp loose policy.yaml", "ln -sf loose policy.yaml"])
def test_a_workload_cannot_change_its_own_policy(each_user, change):
    put(each_user, "projects/main/policy.yaml", NO_TOUCH)
    put(each_user, "projects/main/loose", ANYTHING)
    put(each_user, "projects/main/program", "touch")
    flags = ["--policy", "policy.yaml"]
    script = f"{change}; $(cat program) f 2>/dev/null || echo no"
    assert sh(each_user, script, *flags) == "no\n"
    assert "has changed since you accepted it" in refusal(each_user, "run", *flags, "touch", "f")

    assert each_user.run("policy", "accept", "policy.yaml").returncode == 0
    assert touches(each_user, "run", *flags)


def test_each_sandbox_of_a_server_has_its_own_policy(server):
    rules = [{"name": "no-touch", "match": {"command": "touch"}, "action": "deny"}]
    with server.create(policy={"rules": rules}) as careful, server.create() as usual:
        assert careful.sdk.bash.exec(command="touch f").data.exit_code == 126
        assert usual.sdk.bash.exec(command="touch f").data.exit_code == 0
    for policy in ("/etc/hostname", "../x", {"rulez": []}, 7):
        reply = server.http.post("/api/sandboxes", json={"policy": policy})
        assert (reply.status_code, "policy" in reply.text) == (422, True)


def test_a_command_is_judged_where_its_shell_stands(server):
    match = {"effect": "write", "target_path": "/workspace/kept/*"}
    policy = {"rules": [{"name": "kept", "match": match, "action": "deny"}]}
    with server.create(policy=policy) as sandbox:
        shell = sandbox.sdk.shell
        session = shell.create_session().data.session_id
        commands = ["echo > f", "cd kept", "echo > f"]
        sandbox.sh("python3 -c \"import os; os.mkdir('kept')\"")
        codes = [shell.exec_command(id=session, command=c).data.exit_code for c in commands]
        assert codes == [0, 0, 126]


def paths_policy(action, effect):
    match = {"effect": effect, "target_path": "/workspace/kept/*"}
    return {"rules": [{"name": "kept", "match": match, "action": action}]}


def test_file_calls_pass_the_path_rules(server):
    with server.create(policy=paths_policy("deny", ["write", "delete"])) as sandbox:
        file = sandbox.sdk.file
        assert file.write_file(file="/workspace/free", content="x").success
        for path in ("/workspace/kept/f", "/workspace/x/../kept/f", "/home/gem/kept/f"):
            for reply in (
                file.write_file(file=path, content="x"),
                file.upload_file(file=b"x", path=path),
                file.str_replace_editor(command="create", path=path, file_text="x"),
            ):
                assert not reply.success, path
                assert "denied by policy" in reply.message
        move = {"source": "/workspace/free", "destination": "/workspace/kept/f"}
        assert not sandbox.http.post("/v1/file/move", json=move).json()["success"]
        assert sandbox.sh("ls") == "free\n"


def test_a_file_call_is_judged_by_where_its_links_lead(server):
    with server.create(policy=paths_policy("deny", ["read", "write", "delete"])) as sandbox:
        setup = """import os
os.mkdir('ke' + 'pt'); open('ke' + 'pt/old', 'w')
for link, target in dict(folder='', file='/old', dangling='/new').items():
    os.symlink('./ke' + 'pt' + target, link)"""
        file = sandbox.sdk.file
        file.write_file(file="/workspace/setup.py", content=setup)
        sandbox.sh("python3 setup.py")

        def delete(path):
            return sandbox.http.post("/v1/file/delete", json={"path": path}).json()

        for name in ("folder/new", "file", "dangling", "missing/../file"):
            assert "denied by" in file.write_file(file=f"/workspace/{name}", content="x").message
        assert "denied by" in file.read_file(file="/workspace/file").message
        assert "denied by" in delete("/workspace/folder/old")["message"]
        assert delete("/workspace/file")["success"]
        # No process starts, so only the text can stop this.
        read = sandbox.sdk.bash.exec(command="read line < old", exec_dir="/workspace/kept")
        assert read.data.exit_code == 126


def test_a_file_call_that_needs_approval_runs_once(server):
    def append():
        call = {"file": "/workspace/kept/f", "content": "x", "append": True}
        return sandbox.http.post("/v1/file/write", json=call).json()

    def pending():
        items = server.http.get("/api/approvals").json()["items"]
        return [item["id"] for item in items if item["sandbox"] == sandbox.id]

    def answer(**body):
        (request,) = pending()
        server.http.post(f"/api/approvals/{request}", json=body).raise_for_status()

    with server.create(policy=paths_policy("ask", "write")) as sandbox:
        first = append()
        assert "waiting for a person's approval" in first["message"]
        assert first["data"]["retryable"]
        answer(choice="once")
        assert append()["success"]

        assert not append()["success"]
        answer(choice="deny", note="Use /tmp.")
        assert "Use /tmp." in append()["message"]

        append()
        answer(choice="sandbox")
        sandbox.stop()
        assert append()["success"]
        assert append()["success"]
        assert sandbox.sh("cat kept/f") == "xxx"


def test_a_read_only_shell_opens_and_changes_nothing(each_user):
    kept = put(each_user, "projects/main/kept", "old\n")
    data = each_user.mkdir("data")
    flags = ["--policy", "read-only", "--mount", f"{data}:/data:rw", "--volume", "shared:/shared"]
    paths = ["kept", kept, "/data/new", "/shared/new"]
    typed = "".join(f"echo new > {path}\n" for path in paths) + "cat kept"
    result = each_user.run("run", *flags, "--", "bash", input=typed)
    assert (result.stdout, result.stderr.count("Read-only file system")) == ("old\n", len(paths))


def test_undo_works_beside_a_read_only_sandbox_and_under_that_default(belljar):
    sh(belljar, "echo new > made")
    belljar.configure('[sandbox]\npolicy = "read-only"')
    sandbox = belljar.run("create", "--workspace", ".").stdout.strip()
    assert belljar.run("exec", sandbox, "ls").stdout == "made\n"
    assert belljar.run("undo").returncode == 0
    assert list(belljar.workspace.iterdir()) == []


def test_hidden_paths_cannot_be_opened(each_user):
    policy = put(each_user, "policy.yaml", "extends: 'off'\nhide: [.env, '**/*.key', conf/keys]")
    secrets = [".env", "a/b/c.key", "conf/keys/one"]
    files = [put(each_user, f"projects/main/{name}", "s3cret") for name in secrets]
    script = f"""
        grep -rs s3cret /workspace {each_user.workspace} || true
        for attempt in "echo x > .env" "rm .env" "mv conf moved" "ln .env link" "cat conf/keys/*" \\
            "unshare -Urm umount .env"; do
            sh -c "$attempt" 2>/dev/null && echo "could $attempt"
        done
        echo x > conf/free
    """
    assert sh(each_user, script, "--policy", policy) == ""
    assert [file.read_text() for file in files] == ["s3cret"] * 3


def test_a_hidden_file_stays_hidden_when_an_editor_replaces_it(each_user):
    policy = put(each_user, "policy.yaml", "hide: [.env]")
    put(each_user, "projects/main/.env", "s3cret")
    sandbox = each_user.run("create", "--workspace", ".", "--policy", policy).stdout.strip()
    put(each_user, "new", "s3cret").rename(each_user.workspace / ".env")
    for path in (".env", each_user.workspace / ".env"):
        eventually(lambda path=path: "denied" in each_user.run("exec", sandbox, "cat", path).stderr)
