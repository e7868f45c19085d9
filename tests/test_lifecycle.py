"""Sandboxes stop, resume, expire and outlive their owner, and lose or leave nothing."""

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import eventually
from inside import cgroups_of, processes_with, put, refusal, sh, unique_seconds

pytestmark = pytest.mark.unjudged

PLACES = ["/workspace", "/home/agent", "/tmp", "/usr/local/bin", "/mnt"]


def detach_sleep(sandbox):
    seconds = unique_seconds()
    sandbox.sh(f"setsid sleep {seconds} >/dev/null 2>&1 &")
    eventually(lambda: processes_with(seconds))
    return seconds


def test_files_last_through_many_stops(each_user):
    sandbox = each_user.serve().create()
    for round in range(5):
        sandbox.sh(";".join(f"echo {round} >> {place}/f" for place in PLACES))
        sandbox.stop()
        assert sandbox.info()["state"] == "stopped"
        expected = hashlib.sha256("".join(f"{n}\n" for n in range(round + 1)).encode()).hexdigest()
        for place in PLACES:
            assert sandbox.sh(f"sha256sum < {place}/f").split()[0] == expected, place


def test_scratch_files_come_back_as_they_were(each_user):
    sandbox = each_user.serve().create(workspace=str(each_user.workspace))
    sandbox.sh(
        "echo x > kept; cd /tmp; mkdir -p a/empty; echo x > a/f; ln -s a/f link; ln a/f hard;"
        "touch -d 2001-02-03 a/f; truncate -s 1G sparse; chmod 0 a/f; chmod 500 a"
    )
    listing = "cd /tmp; stat -c '%a %F %h %b' a/f a/empty link hard sparse; stat -c '%a %Y' a a/f"
    before = sandbox.sh(listing)
    sandbox.stop()
    assert sandbox.sh(listing) == before
    # The project also appears under /tmp, at its host path, and must not be moved along.
    assert os.listdir(each_user.workspace) == ["kept"]


def test_a_folder_mounted_at_tmp_keeps_its_files(each_user):
    mine = put(each_user, "data/mine", "x")
    sandbox = each_user.run("create", "--mount", f"{mine.parent}:/tmp:rw").stdout.strip()
    assert each_user.run("exec", sandbox, "touch", "/tmp/new").returncode == 0
    assert each_user.run("rm", sandbox).returncode == 0
    assert sorted(os.listdir(mine.parent)) == ["mine", "new"]


def test_an_idle_sandbox_stops_and_comes_back(server):
    with server.create(idle_timeout="0.4s") as sandbox:
        shell = sandbox.sdk.shell
        shell.create_session(id="a")
        shell.exec_command(id="a", command="mkdir d; cd d; export K=v; echo x > keep")
        # Awake until the process has been seen.
        sandbox.sdk.bash.exec(command="until [ -e seen ]; do sleep 0.02; done", async_mode=True)
        seconds = detach_sleep(sandbox)
        sandbox.sh("touch seen")
        eventually(lambda: sandbox.info()["state"] == "stopped")
        assert processes_with(seconds) == []
        result = shell.exec_command(id="a", command='echo "$K ${PWD##*/} $(cat keep)"')
        assert result.data.output.strip() == "v d x"


def test_a_running_command_keeps_it_awake(server):
    with server.create(idle_timeout="0.4s") as sandbox:
        sandbox.sdk.bash.exec(command="sleep 2; touch done", async_mode=True)
        eventually(lambda: sandbox.info()["state"] == "stopped")
        assert sandbox.sh("ls") == "done\n"


def test_calls_that_race_with_idle_stops_all_run_once(server):
    with server.create(idle_timeout="0.004s") as sandbox, ThreadPoolExecutor(2) as pool:

        def append(number):
            sandbox.sh(f"echo {number} >> f")
            eventually(lambda: number % 3 or sandbox.info()["state"] == "stopped")

        list(pool.map(append, range(40)))
        assert sorted(map(int, sandbox.sh("cat f").split())) == list(range(40))


def test_a_sandbox_is_deleted_when_its_lifetime_ends(server):
    # Each must last through its start and its first call, also on a busy machine.
    running = server.create(lifetime="5s")
    seconds = detach_sleep(running)
    stopped = server.create(lifetime="5s")
    stopped.stop()
    for sandbox in (running, stopped):
        folder = server.belljar.home / "sandboxes" / sandbox.id
        eventually(lambda folder=folder: not folder.exists())
        assert server.http.get(sandbox.api_path).status_code == 404
    assert processes_with(seconds) == []


def test_twenty_start_at_once(server):
    def use(number):
        with server.create() as sandbox:
            return sandbox.sh(f"echo {number}")

    with ThreadPoolExecutor(20) as pool:
        assert list(pool.map(use, range(20))) == [f"{number}\n" for number in range(20)]


def test_racing_creations_with_one_key_make_one_sandbox(server):
    def create(_):
        reply = server.http.post("/api/sandboxes", json={"idempotency_key": "race"})
        return reply.raise_for_status().json()["id"]

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(create, range(8)))) == 1


def test_a_failed_start_names_its_cause_and_leaves_nothing(belljar):
    server = belljar.serve()
    reply = server.http.post("/api/sandboxes", json={"shell": "/no/such/shell"})
    assert reply.status_code == 422
    assert "/no/such/shell does not exist" in reply.text
    assert os.listdir(belljar.home / "sandboxes") == ["default"]


def test_a_killed_server_loses_no_file_and_leaves_nothing(each_user):
    server = each_user.serve()
    sandboxes = [server.create(workspace=str(each_user.workspace)), server.create()]
    for sandbox in sandboxes:
        sandbox.sh(";".join(f"echo x > {place}/keep" for place in PLACES))
    sleeps = [detach_sleep(sandbox) for sandbox in sandboxes]

    server.kill()
    eventually(lambda: not any(map(processes_with, sleeps)))
    server.start()
    for sandbox in sandboxes:
        eventually(lambda sandbox=sandbox: not cgroups_of(sandbox.id))
        assert sandbox.sh(f"cat {' '.join(f'{place}/keep' for place in PLACES)}") == "x\n" * 5
        server.http.delete(sandbox.api_path).raise_for_status()
        assert cgroups_of(sandbox.id) == []
    assert os.listdir(each_user.home / "sandboxes") == ["default"]
    assert str(each_user.folder) not in Path("/proc/self/mountinfo").read_text()
    assert (each_user.workspace / "keep").exists()


def test_a_killed_run_takes_its_sandbox_along(each_user):
    seconds = unique_seconds()
    run = each_user.popen("run", "sh", "-c", f"echo x > ~/keep; exec sleep {seconds}")
    eventually(lambda: processes_with(seconds))
    sandbox = each_user.run("ls", "-q").stdout.strip()
    run.kill()
    run.wait()
    eventually(lambda: not processes_with(seconds))
    assert each_user.run("ls", "-q").stdout == ""
    assert sh(each_user, "cat ~/keep") == "x\n"
    assert cgroups_of(sandbox) == []


def test_deleting_removes_what_the_workload_locked(each_user):
    server = each_user.serve()
    with server.create() as sandbox:
        sandbox.sh("mkdir -p a/b ~/c; touch a/b/f ~/c/f; chmod 0 a/b a ~/c ~ /workspace")
    assert os.listdir(each_user.home / "sandboxes") == ["default"]


def test_the_server_and_the_command_line_share_sandboxes(belljar):
    server = belljar.serve()
    of_server = server.create()
    assert belljar.run("exec", of_server.id, "sh", "-c", "echo a > f").returncode == 0
    assert of_server.sh("cat f") == "a\n"
    belljar.run("stop", of_server.id)
    assert of_server.info()["state"] == "stopped"

    of_cli = belljar.run("create").stdout.strip()
    reply = server.http.post(f"/s/{of_cli}/v1/bash/exec", json={"command": "echo b > f"})
    assert reply.json()["data"]["exit_code"] == 0
    server.stop()
    assert belljar.run("exec", of_cli, "cat", "f").stdout == "b\n"


def test_volumes_are_shared_and_outlive_sandboxes(each_user):
    server = each_user.serve()
    volume = {"name": "shared", "target": "/mnt/user-data"}
    with (
        server.create(volumes=[volume]) as writer,
        server.create(volumes=[volume | {"read_only": True}]) as reader,
    ):
        writer.sh("echo x > /mnt/user-data/f")
        assert reader.sh("cd /mnt/user-data; cat f; touch g 2>/dev/null || echo no") == "x\nno\n"
    assert sh(each_user, "cat /v/f", "--volume", "shared:/v") == "x\n"
    assert "not a volume's name" in refusal(each_user, "run", "--volume", "..:/v", "true")


def test_runs_keep_a_home_for_each_project(each_user):
    other = each_user.mkdir("projects/other")
    sh(each_user, "touch ~/f /usr/local/bin/f /tmp/f")
    found = "ls ~/f /usr/local/bin/f /tmp/f 2>/dev/null || true"
    assert sh(each_user, found) == "/home/agent/f\n/usr/local/bin/f\n"
    assert sh(each_user, found, cwd=other) == ""
    assert sh(each_user, found, "--fresh") == ""


def test_two_runs_share_a_project(each_user):
    seconds = unique_seconds()
    script = f"touch ~/f /usr/local/bin/f; exec sleep {seconds}"
    with each_user.popen("run", "sh", "-c", script) as first:
        try:
            eventually(lambda: processes_with(seconds))
            sh(each_user, "ls ~/f /usr/local/bin/f")
            assert "another run" in refusal(each_user, "run", "--fresh", "true")
        finally:
            first.terminate()


def test_what_a_second_run_installs_is_kept(each_user):
    def listing(*script):
        return sh(each_user, "; ".join(["cd /usr/local/lib/a", *script, "find . | sort"]))

    sh(each_user, "mkdir -p /usr/local/lib/a/{both,replaced}")
    listing("touch deleted both/first replaced/old")
    seconds = unique_seconds()
    # Through a shell, or `belljar run` itself would be found by that argument.
    with each_user.popen("run", "sh", "-c", f"exec sleep {seconds}") as first:
        try:
            eventually(lambda: processes_with(seconds))
            seen = listing(
                "rm -r deleted replaced",
                "mkdir replaced locked",
                "touch both/second replaced/new locked/f",
                "chmod 555 both locked",
            )
        finally:
            first.terminate()
    assert "./both/second" in seen
    assert listing() == seen
    assert sh(each_user, "stat -c %a /usr/local/lib/a/{both,locked}") == "555\n555\n"


def test_runs_and_gc_do_not_trip_over_each_other(belljar):
    commands = [["gc"] if n % 4 == 3 else ["run", "true"] for n in range(60)]
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda command: belljar.run(*command), commands))
    assert [result.stderr for result in results if result.returncode] == []


def test_gc_leaves_a_folder_that_its_maker_has_yet_to_lock(belljar):
    belljar.run("create")
    folder = belljar.home / "sandboxes/0123456789ab"
    folder.mkdir()
    belljar.run("gc")
    os.utime(folder, (0, 0))
    assert "0123456789ab (deleted)" in belljar.run("gc").stdout


def test_gc_takes_another_builds_guest_and_leaves_one_being_written(belljar):
    belljar.run("run", "true")
    [guest] = (belljar.home / "guests").iterdir()
    draft, older = guest.with_suffix(".draft"), guest.with_name("1-2-3-4")
    draft.touch()
    older.touch()
    belljar.run("gc")
    assert set(guest.parent.iterdir()) == {guest, draft}


def test_gc_leaves_the_users_own_folders_beside_the_state(belljar):
    files = [put(belljar, f"belljar/{name}/mine/f", "x") for name in ("projects", "sandboxes")]
    assert belljar.run("gc").returncode == 0
    assert all(file.exists() for file in files)


def test_gc_takes_only_what_it_should(belljar):
    gone = belljar.mkdir("projects/gone")
    sh(belljar, "head -c 2M /dev/urandom > ~/f", cwd=gone)
    sh(belljar, "touch ~/f /v/f", "--volume", "v:/v")
    gone.rmdir()
    running, stopped = (belljar.run("create").stdout.strip() for _ in range(2))
    belljar.run("stop", stopped)
    put(belljar, "projects/main/f", "x")

    assert str(gone) in belljar.run("gc", "--dry-run").stdout
    assert "Reclaimed 2." in belljar.run("gc").stdout
    assert belljar.run("ls", "-q").stdout.split() == [running, stopped]
    sh(belljar, "ls ~/f /v/f", "--volume", "v:/v")

    belljar.run("gc", "--unused-for", "0", "--volumes")
    assert belljar.run("ls", "-q").stdout.split() == [running]
    assert sh(belljar, "ls ~ /v f", "--volume", "v:/v").split() == ["f", "/home/agent:", "/v:"]
