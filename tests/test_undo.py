"""`belljar undo`, `diff` and `checkpoints` around `belljar run`."""

import json
import os
import pty
import re
import shutil
import subprocess
import time
from subprocess import PIPE

import pytest

from harness import PATIENCE, eventually
from trees import fill, snapshot, texts, write

pytestmark = pytest.mark.unjudged

TAG = "Signature: 8a477f597d28d172789f06886806bc55\n"
ODDITIES = r"""
mkdir -p empty deep/er sticky closed && echo ignored > .env && echo .env > .gitignore
echo text > deep/er/file && ln deep/er/file hard && ln -s nowhere dangling && ln -s deep folder-link
printf '\0\1' > "$(printf 'not-\377-utf8')" && echo spaced > 'a b'
echo x > "$(printf 'new\nline')"
truncate -s 40M sparse && echo end >> sparse && head -c 3000000 /dev/urandom > large && : > nothing
mkfifo pipe && echo '#!/bin/sh' > tool && chmod 750 tool && chmod 1777 sticky
echo kept > closed/file && chmod 400 closed/file && chmod 500 closed
"""


def ok(belljar, *args, **options):
    result = belljar.run(*args, **options)
    assert result.returncode == 0, (result.stdout, result.stderr)
    return result.stdout


def sh(belljar, script, *flags):
    return ok(belljar, "run", *flags, "--", "sh", "-c", script)


def on_host(belljar, script, **options):
    options = belljar.process_options(stdout=PIPE, **options)
    return subprocess.run(["sh", "-ec", script], check=True, **options).stdout


def listed(belljar):
    lines = ok(belljar, "checkpoints", "--json", "-n", "9999").splitlines()
    return [json.loads(line) for line in lines]


def test_everything_comes_back(each_user):
    on_host(each_user, ODDITIES)
    before = snapshot(each_user.workspace)
    sh(each_user, "chmod -R u+rwx . && find . -mindepth 1 -delete && mkdir tool && chmod 700 .")
    after = snapshot(each_user.workspace)

    ok(each_user, "undo", "--run")
    assert snapshot(each_user.workspace) == before
    sparse = (each_user.workspace / "sparse").stat()
    assert sparse.st_blocks < 100 and sparse.st_uid == each_user.uid
    ok(each_user, "undo", "--redo")
    assert snapshot(each_user.workspace) == after
    ok(each_user, "undo", "--to", "start")
    assert snapshot(each_user.workspace) == before


def test_files_that_nobody_may_read_are_covered(each_user):
    on_host(each_user, "mkdir d && echo secret > d/f && chmod 0 d/f d")
    sh(each_user, "chmod 700 d && rm -rf d")
    ok(each_user, "undo", "--run")
    script = "stat -c %a d; chmod 700 d; stat -c %a d/f; chmod 600 d/f; cat d/f"
    assert on_host(each_user, script) == "0\n0\nsecret\n"


def test_each_command_and_the_programs_own_edits_are_steps(belljar):
    write(belljar.workspace, {"a": "a", "b": "b"})
    agent = """
import subprocess, time
open("first", "w").write("1")
subprocess.run("rm a; touch made", shell=True)
subprocess.run("ls", shell=True)
subprocess.run("rm b", shell=True)
time.sleep(0.3)
open("last", "w").write("2")
"""
    ok(belljar, "run", "--", "python3", "-c", agent)
    for left in [["first", "made"], ["b", "first", "made"], ["a", "b", "first"], ["a", "b"]]:
        ok(belljar, "undo")
        assert sorted(texts(belljar.workspace)) == left
    nothing = belljar.run("undo")
    assert nothing.returncode == 1 and "no step to take back" in nothing.stderr


def test_a_redirection_belongs_to_its_command(belljar):
    write(belljar.workspace, {"f": "precious"})
    sh(belljar, "ls; seq 3 > f; seq 2 > new; ls")
    ok(belljar, "undo")
    ok(belljar, "undo")
    assert texts(belljar.workspace) == {"f": "precious"}


def test_a_build_is_one_step(belljar):
    write(belljar.workspace, {"Makefile": "all: a b c\na b c:\n\ttouch $@ && true\n"})
    sh(belljar, "make; true")
    assert {item["step"] for item in listed(belljar) if item["cause"] == "step"} == {"2"}


def test_the_users_edits_survive_and_a_shared_file_is_a_conflict(belljar):
    write(belljar.workspace, {"agent": "0", "both": "0", "mine": "0", "gone": "0"})
    sh(belljar, "printf 1 > agent; printf 1 > both")
    write(belljar.workspace, {"both": "user", "mine": "user", "new": "user"})
    (belljar.workspace / "gone").unlink()

    result = belljar.run("undo")
    assert result.returncode == 1 and "Conflict: both " in result.stdout
    expected = {"agent": "0", "both": "user", "mine": "user", "new": "user"}
    assert texts(belljar.workspace) == expected
    ok(belljar, *result.stdout.split("`")[1].split()[1:])
    assert texts(belljar.workspace) == expected | {"both": "0"}
    ok(belljar, "undo", "--to", "start", "--exact")
    assert texts(belljar.workspace) == {"agent": "0", "both": "0", "mine": "0", "gone": "0"}


def test_an_edit_beside_an_agent_that_never_rests_is_the_users(belljar):
    write(belljar.workspace, {"doomed": "0"})
    agent = """
import os, select, sys
print(flush=True)
while not select.select([sys.stdin], [], [], 0.005)[0]: pass
os.remove("doomed")
"""
    with belljar.popen("run", "--", "python3", "-c", agent, stdin=PIPE, stdout=PIPE) as run:
        run.stdout.readline()

        def edit():
            write(belljar.workspace, {f"mine-{len(os.listdir(belljar.workspace))}": "user's"})
            return [item for item in listed(belljar) if item["cause"] == "outside"]

        eventually(edit)
        # Files are stamped by a clock that lags by up to a tick.
        time.sleep(0.05)
        write(belljar.workspace, {"mine": "the user's work"})
        assert listed(belljar)[-1]["cause"] == "outside"
    ok(belljar, "undo")
    assert {"doomed", "mine"} <= texts(belljar.workspace).keys()


def test_a_write_on_the_host_does_not_excuse_what_an_agent_destroys(belljar):
    write(belljar.workspace, {"doomed": "0", "emptied": "0"})
    agent = """
import os, sys
print(flush=True)
sys.stdin.readline()
os.remove("doomed"); os.truncate("emptied", 0)
print(flush=True)
sys.stdin.readline()
"""
    with belljar.popen("run", "--", "python3", "-c", agent, stdin=PIPE, stdout=PIPE) as run:
        run.stdout.readline()
        # Belljar counts a step's writes from its first look on, which nothing announces.
        time.sleep(0.5)
        print(file=run.stdin, flush=True)
        run.stdout.readline()
        write(belljar.workspace, {"built/out": "by a watcher on the host"})
        listed(belljar)
    ok(belljar, "undo", "--run")
    assert texts(belljar.workspace).items() >= {"doomed": "0", "emptied": "0"}.items()


def test_a_file_grown_without_a_write_is_still_flagged(belljar):
    agent = """
import os, time
time.sleep(0.5)
with open(".envrc", "w") as file:
    file.write("true"); file.flush(); os.posix_fallocate(file.fileno(), 0, 1 << 20)
time.sleep(1.5)
"""
    assert "read them first: .envrc" in belljar.run("run", "--", "python3", "-c", agent).stderr


def test_a_step_too_large_to_save_is_still_a_step(install):
    belljar = install(settings='[checkpoints]\nmax_size = "1M"')
    write(belljar.workspace, {"doomed": "0"})
    agent = "import os; open('big', 'wb').write(os.urandom(2 << 20)); os.remove('doomed')"
    ok(belljar, "run", "--", "python3", "-c", agent)
    refused = belljar.run("undo").stderr
    assert refused.count("big (2.0 MiB)") == 1 and "raise checkpoints.max_size" in refused
    (belljar.workspace / "big").unlink()
    ok(belljar, "undo")
    assert texts(belljar.workspace) == {"doomed": "0"}


def test_the_folders_around_a_hidden_path_are_covered(each_user):
    files = {"app/api/.env": "secret", "app/api/main": "0", "app/lib/util": "0", "top": "1"}
    write(each_user.workspace, files)
    os.link(each_user.workspace / "top", each_user.workspace / "app/twin")
    each_user.own(each_user.workspace)
    policy = each_user.folder / "policy.yaml"
    policy.write_text("hide: [app/api/.env]")
    before = snapshot(each_user.workspace)
    sh(each_user, "echo 1 > app/api/main; rm app/lib/util app/twin", "--policy", policy)
    ok(each_user, "undo", "--run")
    assert snapshot(each_user.workspace) == before
    # The sandboxes that these start have no such policy.
    ok(each_user, "undo", "--to", "start", "--exact")
    assert snapshot(each_user.workspace) == before
    assert ok(each_user, "diff", "start..") == ""


def test_a_running_sandbox_restores_beside_a_hidden_path(belljar):
    write(belljar.workspace, {"app/.env": "secret", "app/main": "0", "top": "1"})
    os.link(belljar.workspace / "top", belljar.workspace / "app/twin")
    policy = belljar.folder / "policy.yaml"
    policy.write_text("hide: [app/.env]")
    before = texts(belljar.workspace)
    command = ["run", "--policy", policy, "--", "sh", "-c", "rm app/main top; echo; read _"]
    with belljar.popen(*command, stdin=PIPE, stdout=PIPE) as run:
        run.stdout.readline()
        ok(belljar, "undo")
        assert texts(belljar.workspace) == before


def test_a_diff_counts_what_it_cannot_show(belljar):
    write(belljar.workspace, {"a": "0"})
    sh(belljar, "chmod 600 a; mkdir empty full; touch full/file")
    assert "Not shown: 2 " in ok(belljar, "diff", "--run")
    assert "Not shown" not in ok(belljar, "diff", "--run", "--patch")


def test_the_advice_on_a_conflict_keeps_to_the_named_paths(belljar):
    sh(belljar, "touch a b")
    write(belljar.workspace, {"a": "mine", "b": "mine"})
    assert "The same with --force" in belljar.run("undo", "a").stdout
    ok(belljar, "undo", "a", "--force")
    assert texts(belljar.workspace) == {"b": "mine"}


def test_paths_ranges_names_and_dry_runs(belljar):
    write(belljar.workspace, {"src/a": "0", "src/b": "0", "c": "0"})
    sh(belljar, "rm -r src c")
    assert "restored  src/a" in ok(belljar, "undo", "--dry-run")
    assert texts(belljar.workspace) == {}
    ok(belljar, "undo", "src/a")
    assert texts(belljar.workspace) == {"src/a": "0"}
    ok(belljar, "undo", "../c", cwd=belljar.workspace / "src")
    assert texts(belljar.workspace) == {"src/a": "0", "c": "0"}

    sh(belljar, "touch 1")
    ok(belljar, "checkpoint", "before")
    sh(belljar, "touch 2; touch 3")
    ok(belljar, "checkpoint", "after")
    sh(belljar, "touch 4")
    ok(belljar, "undo", "--step", "before..after")
    assert sorted(texts(belljar.workspace)) == ["1", "4", "c", "src/a"]

    for args, complaint in [
        (["checkpoint", "after"], "has this name"),
        (["checkpoint", "1st"], "must be a letter"),
        (["checkpoint", "--forget", "start"], "always stays"),
        (["undo", "--to", "never"], '--to: there is no checkpoint "never"'),
        (["undo", "--step", "never.."], "--step: there is no"),
        (["undo", "/etc"], "is not in"),
        (["diff", "after..before"], "STEP: checkpoint"),
    ]:
        result = belljar.run(*args)
        assert result.returncode == 1 and complaint in result.stderr, args
    ok(belljar, "checkpoint", "--forget", "after")
    ok(belljar, "checkpoint", "after")
    assert "no checkpoints" in belljar.run("undo", cwd=belljar.user_home).stderr


def test_git_applies_the_patch(belljar):
    on_host(
        belljar,
        r"""
seq 100 > long; printf 'no end' > open; printf 'a\r\nb\rc\r\n' > dos; echo x > gone; echo x > tool
printf '\0old' > binary; ln -s long link; echo x > becomes-link; : > empty-gone; echo 1 > 'a b'
""",
    )
    copy = shutil.copytree(belljar.workspace, belljar.folder / "copy", symlinks=True)
    sh(
        belljar,
        r"""
sed -i 's/^5/five/' long; printf ' yet' >> open; printf 'd\r\n' >> dos; rm gone empty-gone
chmod +x tool; head -c 5000 /dev/urandom >> binary; ln -sf open link; ln -sf dos becomes-link
mkdir d; : > d/empty; echo 2 >> 'a b'; echo x > "$(printf 'd/\377\t"é')"; printf '\0' > d/zero
""",
    )
    patch = belljar.run("diff", "--run", "--patch", text=False).stdout
    subprocess.run(["git", "apply"], cwd=copy, input=patch, check=True)
    assert snapshot(copy) == snapshot(belljar.workspace)
    shown = belljar.run("diff", "--run", "--", "long", "binary").stdout
    assert "-5\n+five\n" in shown and "Binary files" in shown and "dos" not in shown
    assert "  deleted   gone\n" in ok(belljar, "diff", "start..", "--summary")


def on_terminal(belljar, *args):
    ours, theirs = pty.openpty()
    with belljar.popen(*args, stdout=theirs, stderr=theirs, env={"TERM": "xterm"}) as process:
        process.wait(PATIENCE)
        os.write(theirs, b"\0")
        os.close(theirs)
        with open(ours, "rb", buffering=0) as screen:
            # One read gets only what the kernel has passed on so far.
            shown = b""
            while not shown.endswith(b"\0"):
                shown += screen.read(1 << 16)
            return shown[:-1].decode()


def test_a_run_ends_with_a_summary_and_a_diff_cannot_steer_the_terminal(belljar):
    script = r"mkdir .husky; printf '\033]0;x\007\n' > .envrc; touch .husky/pre-push plain"
    shown = on_terminal(belljar, "run", "--", "sh", "-c", script)
    assert "4 added" in shown and "read them first: .envrc, .husky/pre-push\r" in shown
    shown = on_terminal(belljar, "diff", "--run")
    assert "\x1b[32m+\ufffd]0;x\ufffd\x1b[0m" in shown
    assert on_terminal(belljar, "run", "--", "true") == ""


def test_a_large_first_checkpoint_and_a_first_draft_show_their_progress(install):
    for flags, stages in [([], []), (["--draft"], ["writing the draft"])]:
        belljar = install()
        (belljar.workspace / "large").write_bytes(os.urandom(32 << 20))
        shown = on_terminal(belljar, "run", *flags, "--", "echo", "ran")
        for stage in ["taking a checkpoint", *stages]:
            assert re.search(rf"belljar: {stage}, [^\r]+ of 32(\.0)? MiB\r", shown), shown
        assert "\r\x1b[K" in shown.rpartition("MiB")[2]
        assert "MiB" not in on_terminal(belljar, "run", *flags, "--", "true")


def test_a_path_that_is_taken_back_alone_rejoins_its_other_names(belljar):
    on_host(belljar, "echo 1 >a; ln a b; ln a c")
    before = snapshot(belljar.workspace)
    for name in "ab":
        sh(belljar, f"rm {name}")
        ok(belljar, "undo", name)
        assert snapshot(belljar.workspace) == before


def test_only_early_cache_tags_and_excludes_leave_something_out(belljar):
    files = {"cache/CACHEDIR.TAG": TAG, "cache/f": "", "fake/CACHEDIR.TAG": "no", "x.tmp": ""}
    write(belljar.workspace, files | {"src/f": "precious"})
    sh(belljar, "mkdir new; touch new/f; cp cache/CACHEDIR.TAG src; cp cache/CACHEDIR.TAG new")
    # As after a crash, the next guest starts with nothing in mind.
    next(belljar.home.glob("history/*/stamps")).unlink()
    sh(belljar, "rm -r *", "--exclude", "*.tmp")
    ok(belljar, "undo")
    back = ["fake/CACHEDIR.TAG", "new/CACHEDIR.TAG", "new/f", "src/CACHEDIR.TAG", "src/f"]
    assert sorted(texts(belljar.workspace)) == back


def test_a_mount_is_neither_saved_nor_touched(belljar):
    data = belljar.mkdir("data")
    write(data, {"f": "0"})
    belljar.mkdir("projects/main/data")
    sh(belljar, "printf 1 > data/f; touch made", "--mount", f"{data}:/workspace/data:rw")
    ok(belljar, "undo", "--run")
    assert (texts(data), texts(belljar.workspace)) == ({"f": "1"}, {})
    write(belljar.workspace, {"data/beneath": "0"})
    ok(belljar, "undo", "--to", "start", "--exact")
    assert texts(belljar.workspace) == {"data/beneath": "0"}


def test_a_restore_follows_no_link(belljar):
    outside = belljar.mkdir("outside")
    write(belljar.workspace, {"d/f": "0", "linked": "0"})
    os.link(belljar.workspace / "linked", outside / "linked")
    sh(belljar, f"printf 1 > linked; rm -r d; ln -s {outside} d")
    ok(belljar, "undo", "--run")
    assert texts(belljar.workspace) == {"d/f": "0", "linked": "0"}
    assert texts(outside) == {"linked": "1"}


def test_a_deleted_repository_comes_back_with_the_users_hooks(belljar):
    on_host(
        belljar,
        """
git init -q; git config core.pager less; echo 'exit 0' > .git/hooks/pre-commit
chmod +x .git/hooks/pre-commit; echo 1 > f; git add f
git -c user.name=a -c user.email=a@b commit -qm 1
""",
    )
    sh(belljar, "git remote add origin https://example.com/r; cp -a . /tmp/kept; rm -rf .git")
    result = belljar.run("undo")
    assert (result.returncode, result.stderr) == (0, "")
    assert not list(belljar.workspace.rglob("*belljar-held*"))
    script = "git config core.pager; git remote; test -x .git/hooks/pre-commit; git fsck"
    assert on_host(belljar, script) == "less\norigin\n"


def test_an_undo_is_no_way_around_the_git_guard(belljar):
    on_host(belljar, "git init -q")
    sh(belljar, "echo evil > .git/hooks/pre-push; ls; rm -f .git/hooks/pre-push; ls")
    assert any(item["counts"]["added"] for item in listed(belljar))
    for item in listed(belljar):
        belljar.run("undo", "--to", item["id"], "--exact")
        assert not (belljar.workspace / ".git/hooks/pre-push").exists(), item


def test_what_a_killed_run_did_is_a_step(belljar):
    write(belljar.workspace, {"precious": "0"})
    script = "import os; os.remove('precious'); print(flush=True); input()"
    with belljar.popen("run", "--", "python3", "-c", script, stdin=PIPE, stdout=PIPE) as run:
        run.stdout.readline()
        eventually(lambda: any(note.read_text() for note in belljar.home.glob("history/*/busy/*")))
        run.kill()
    assert "python3" in ok(belljar, "undo")
    assert texts(belljar.workspace) == {"precious": "0"}


def test_an_interrupted_undo_is_finished(belljar):
    fill(belljar.workspace)
    before = snapshot(belljar.workspace)
    sh(belljar, "touch earlier; rm -r bulk")
    with belljar.popen("undo", stdout=PIPE) as undo:
        while not (belljar.workspace / "bulk").exists() and undo.poll() is None:
            pass
        undo.kill()
    sh(belljar, "rm earlier")
    assert snapshot(belljar.workspace) == before
    assert "outside" not in [item["cause"] for item in listed(belljar)]


def test_without_a_checkpoint_nothing_runs_unasked(install):
    belljar = install(settings='[checkpoints]\nmax_size = "1M"')
    write(belljar.workspace, {"data/big": "x" * 2_000_000, "small": "0"})
    result = belljar.run("run", "--", "rm", "small")
    assert result.returncode == 126 and (belljar.workspace / "small").exists()
    assert "data/big (1.9 MiB)" in result.stderr and "--exclude" in result.stderr
    sh(belljar, "rm small", "--exclude", "/data")
    ok(belljar, "undo")
    assert (belljar.workspace / "small").exists()


def test_old_checkpoints_go_and_the_users_edits_still_survive(install):
    belljar = install(settings='[checkpoints]\nbudget = "2M"')
    write(belljar.workspace, {"f": "start"})
    for number in range(12):
        sh(belljar, f"head -c 400000 /dev/urandom > f; printf {number} > n")
        write(belljar.workspace, {f"mine-{number}": ""})
        if number == 1:
            ok(belljar, "checkpoint", "named")
            named = (belljar.workspace / "f").read_bytes()
    assert sum(pack.stat().st_size for pack in belljar.home.glob("history/*/pack.*")) < 3 << 20
    assert "merged" in [item["cause"] for item in listed(belljar)]

    ok(belljar, "undo", "--to", "named")
    assert (belljar.workspace / "f").read_bytes() == named
    ok(belljar, "undo", "--to", "start")
    assert texts(belljar.workspace) == {"f": "start"} | {f"mine-{n}": "" for n in range(12)}


def test_gc_keeps_a_history_until_it_is_unused(belljar):
    sh(belljar, "touch f")
    assert "checkpoints" not in ok(belljar, "gc")
    ok(belljar, "undo")
    assert f"checkpoints of {belljar.workspace}" in ok(belljar, "gc", "--unused-for", "0s")
    assert "no checkpoints" in belljar.run("undo").stderr


def test_checkpoints_can_be_turned_off(install):
    belljar = install(settings="[checkpoints]\nenabled = false")
    sh(belljar, "touch f")
    assert "turned off" in belljar.run("checkpoint").stderr
    assert not (belljar.home / "history").exists()
