"""The command line, as a person uses it. test_relay.py has the streams of `run`."""

import json
import subprocess

import pexpect
import pytest

from harness import PATIENCE, eventually
from inside import processes_with, put, refusal, sh, unique_seconds


def test_create_exec_stop_and_rm_need_no_server(each_user):
    sandbox = each_user.run("create", "--label", "team=a", "--env", "K=v").stdout.strip()
    other = each_user.run("create", "--workspace", ".").stdout.strip()
    seconds = unique_seconds()
    script = f"echo $K > f; setsid sleep {seconds} >/dev/null 2>&1 & exit 3"
    assert each_user.run("exec", sandbox[:8], "--", "sh", "-c", script).returncode == 3
    eventually(lambda: processes_with(seconds))

    each_user.run("stop", sandbox)
    assert processes_with(seconds) == []
    rows = [line.split() for line in each_user.run("ls").stdout.splitlines()]
    assert [row[:2] + row[3:] for row in rows] == [
        ["ID", "STATE", "RUNTIME", "WORKSPACE", "LABELS"],
        [sandbox, "stopped", "native", "-", "team=a"],
        [other, "running", "native", str(each_user.workspace)],
    ]
    assert each_user.run("exec", "-C", "/", sandbox, "cat", "workspace/f").stdout == "v\n"

    each_user.run("rm", "--label", "team=a")
    assert [info["id"] for info in json.loads(each_user.run("ls", "--json").stdout)] == [other]
    assert "there is no sandbox" in refusal(each_user, "exec", sandbox, "true")
    each_user.run("rm", other)
    eventually(lambda: not processes_with(other))
    assert each_user.workspace.is_dir()


def test_a_label_in_json_cannot_steer_the_terminal(belljar):
    value = "\x9b2J\u202e"
    belljar.run("create", "--label", f"note={value}")
    listed = belljar.run("ls", "--json").stdout
    assert not set(listed) & {"\x9b", "\u202e"}
    assert json.loads(listed)[0]["labels"] == {"note": value}


def test_attach_leaves_and_rejoins_a_shell(belljar):
    sandbox = belljar.run("create").stdout.strip()

    def attach():
        return pexpect.spawn(
            str(belljar.binary), ["attach", sandbox], env=belljar.env, timeout=PATIENCE
        )

    terminal = attach()
    # What the screen showed is scrolled away, and not drawn over.
    terminal.expect_exact("\r\n" * 24 + "\x1b[H")
    terminal.expect(r"\$ ")
    terminal.sendline("K=$((6 * 7)); echo is-$K")
    terminal.expect("is-42")
    terminal.send("\x1d")
    terminal.expect("detached")
    assert terminal.wait() == 0

    terminal = attach()
    terminal.expect("is-42")
    terminal.sendline("echo still-$K")
    terminal.expect("still-42")
    terminal.close()
    assert "needs a terminal" in refusal(belljar, "attach", sandbox)


def test_variables_come_from_settings_files_and_flags(belljar):
    belljar.configure('[sandbox]\npass_env = ["A"]\nenv = { B = "settings", C = "settings" }')
    put(belljar, "projects/main/.env", "\ufeffC=file\r\nD='file'\r\n")
    flags = ["--env-file", ".env", "--env", "D=flag = x", "--env", "E"]
    seen = sh(belljar, 'echo "$A,$B,$C,$D,$E"', *flags, env={"A": "host", "E": "host"})
    assert seen == "host,settings,file,flag = x,host\n"
    assert "--env UNSET" in refusal(belljar, "run", "--env", "UNSET", "true")


def test_an_env_file_cannot_be_a_link_out_of_the_workspace(belljar):
    secret = put(belljar, "home/credentials", "KEY=stand-in")
    (belljar.workspace / ".env").symlink_to(secret)
    assert "leads out of the workspace" in refusal(belljar, "run", "--env-file", ".env", "env")
    assert sh(belljar, "echo $KEY", "--env-file", secret) == "stand-in\n"


def test_mounts_are_read_only_unless_asked(each_user):
    data, single = put(each_user, "data/a b/f", "x\n"), put(each_user, "data/single", "y\n")
    flags = ["-m", data.parent, "-m", f"{data.parent}:/new/deep:rw", "-m", f"{single}:/etc/hosts"]
    script = f"cat /etc/hosts; touch '{data}' 2>/dev/null || echo no; echo z >> /new/deep/f"
    assert sh(each_user, script, *flags) == "y\nno\n"
    assert data.read_text() == "x\nz\n"


def test_mounts_can_be_new_in_system_folders(each_user):
    tool = put(each_user, "data/tool", "#!/bin/sh\necho found\n", 0o755)
    flags = ["-m", f"{tool}:/bin/jarred", "-m", f"{tool.parent}:/usr/share/jarred/data"]
    assert sh(each_user, "jarred; /usr/share/jarred/data/tool", *flags) == "found\nfound\n"
    assert each_user.run("run", "jarred").returncode == 127


@pytest.mark.parametrize(
    ("mount", "cause"),
    [
        ("/no/such:/m", "/no/such: No such file"),
        (".:relative", "not an absolute path"),
        (".:/", "the sandbox needs that path"),
        (".:/var/lib:rw", "the sandbox needs that path"),
        (".:/run:rw", "the sandbox needs that path"),
        (".:/a/../proc", 'contains ".."'),
    ],
)
def test_a_bad_mount_is_named(belljar, mount, cause):
    assert cause in refusal(belljar, "run", "--mount", mount, "true")


def test_init_writes_settings_once(belljar):
    assert "Wrote" in belljar.run("init").stdout
    sh(belljar, "true")
    belljar.configure("\ufeff# Zoë's\r\n[sandbox]\r\nenv = { K = 'v' }\r\n")
    assert "Kept" in belljar.run("init").stdout
    assert sh(belljar, "echo $K") == "v\n"


def test_a_mistake_in_the_settings_is_pointed_at(belljar):
    belljar.configure("[sandbox]\nshel = 'zsh'\n")
    message = refusal(belljar, "run", "true")
    assert "belljar.toml" in message
    assert "line 2" in message
    assert "unknown field `shel`" in message


def test_state_follows_the_xdg_folders(belljar):
    sh(belljar, "true", env={"BELLJAR_HOME": None})
    assert (belljar.user_home / ".local/state/belljar/belljar.db").exists()


def test_doctor_starts_a_sandbox(each_user):
    result = each_user.run("doctor")
    assert result.returncode == 0, result.stdout
    assert "started and ran bash" in result.stdout
    each_user.configure("[sandbox]\nshell = 'no-such-shell'")
    result = each_user.run("doctor")
    assert result.returncode == 1
    assert "cannot run no-such-shell" in result.stdout


def test_completions_work_in_bash(belljar):
    script = belljar.run("completions", "bash").stdout
    script += "COMP_WORDS=(belljar doc) COMP_CWORD=1\n_belljar belljar doc belljar; echo $COMPREPLY"
    assert subprocess.check_output(["bash"], input=script, text=True) == "doctor\n"


def test_a_work_tree_names_the_mount_that_git_needs(belljar):
    commit = "git -c user.name=a -c user.email=a@b commit -q --allow-empty -m x"
    setup = f"git init -q; {commit}; git worktree add -q ../tree"
    subprocess.run(["sh", "-ec", setup], check=True, **belljar.process_options())
    tree, mount = belljar.projects / "tree", f"{belljar.workspace}/.git:rw"
    assert f'--mount "{mount}"' in refusal(belljar, "run", "git", "status", cwd=tree)
    assert "--mount" not in belljar.run("run", "true", cwd=tree).stderr
    sh(belljar, commit, "--mount", mount, cwd=tree)
