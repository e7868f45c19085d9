"""An ordinary user's login on Debian with systemd and cgroup v2, where the .deb is installed."""

import json
import shlex
import shutil
import sysconfig
import tempfile
from pathlib import Path

import pytest

from harness import REPOSITORY

from . import packages
from .vm import Machine

pytestmark = pytest.mark.timeout(3600)

KEY = "not-a-secret-0123456789abcdef"
IN_A_PROJECT = 'cd "$(mktemp -d)"; export BELLJAR_PROFILE=off\n'
FILL = "python3 -c 'b\"x\" * (200 << 20)'"
GROUPS = "find /sys/fs/cgroup -name 'belljar-*' ! -name belljar-owner ! -name '*.scope'"
HEALTHY = "curl -fsS --retry 600 --retry-delay 1 --retry-connrefused localhost:8080/healthz"


@pytest.fixture(scope="module")
def machine():
    with tempfile.TemporaryDirectory() as folder:
        lent = Path(folder)
        lent.chmod(0o755)
        shutil.copy(packages.deb(), lent)
        shutil.copy(REPOSITORY / "pyproject.toml", lent)
        shutil.copytree(REPOSITORY / "tests", lent / "tests")
        unused = shutil.ignore_patterns("playwright", "mypy*", "*__mypyc*", "pip")
        shutil.copytree(sysconfig.get_path("purelib"), lent / "python", ignore=unused)
        with Machine(lent) as machine:
            machine.sh("dpkg -i /mnt/*.deb", user="root")
            yield machine


def test_it_is_what_users_have(machine):
    assert machine.sh("id -u; stat -fc %T /sys/fs/cgroup") == "1000\ncgroup2fs\n"
    assert "/session-" in machine.sh("cat /proc/self/cgroup")


def test_doctor_finds_both_limits_without_systemd_run(machine):
    said = machine.sh("belljar doctor")
    assert "ok       memory limit     cgroup v2" in said, said
    assert "ok       processor limit  cgroup v2" in said, said


def test_the_main_job(machine):
    machine.sh(packages.MAIN_JOB)


@pytest.mark.parametrize("user", ["ada", "root"])
def test_the_memory_limit(machine, user):
    machine.sh(f"{IN_A_PROJECT}belljar run --memory 400M -- {FILL}", user)
    assert machine.run(f"{IN_A_PROJECT}belljar run --memory 100M -- {FILL}", user).returncode == 137


def test_the_processor_limit(machine):
    script = """if True:
        import time
        began, used = time.monotonic(), time.process_time()
        while time.process_time() - used < 0.5:
            pass
        print((time.process_time() - used) / (time.monotonic() - began))
    """
    share = machine.sh(f"{IN_A_PROJECT}belljar run --cpus 0.2 -- python3 -c {shlex.quote(script)}")
    assert float(share) < 0.35


def test_the_limits_on_processes_and_scratch_space(machine):
    forks = "for i in $(seq 40); do sleep 600 & done"
    crowded = machine.run(f"{IN_A_PROJECT}belljar run --processes 20 -- sh -c '{forks}'")
    assert "Cannot fork" in crowded.stderr
    full = machine.run(f"{IN_A_PROJECT}belljar run --scratch 1M -- fallocate -l 2M /tmp/f")
    assert "No space left" in full.stderr


def test_a_workload_cannot_change_its_own_cgroup(machine):
    script = """
        mkdir /tmp/c; mount -t cgroup2 none /tmp/c; cd /tmp/c
        echo max >memory.max; mkdir below; cat memory.max; ls -d */ || true
    """
    run = f"belljar run --memory 100M -- unshare -UrmC bash -c {shlex.quote(script)}"
    assert machine.sh(IN_A_PROJECT + run) == f"{100 << 20}\n"
    assert machine.sh(GROUPS) == ""


def test_a_lasting_sandbox_is_limited_by_default_and_leaves_no_cgroup(machine):
    script = f"""
        id=$(belljar create); belljar exec "$id" true
        cat "$({GROUPS})/memory.max"; belljar rm "$id" >/dev/null; {GROUPS}
    """
    assert 800 << 20 < int(machine.sh(script)) <= 1 << 30


def test_a_plain_run_does_not_wait_for_systemd(machine):
    assert machine.sh(f"{IN_A_PROJECT}belljar run -- sh -c 'ulimit -d'") != "unlimited\n"


def test_a_server_in_the_background_keeps_its_login_open(machine):
    """Or else systemd would end the user's scopes, and the server with them."""
    script = f"""
        nohup belljar serve >/dev/null 2>&1 &
        {HEALTHY} >/dev/null; echo $! $XDG_SESSION_ID
    """
    pid, session = machine.sh(script).split()
    state = f"systemctl is-active session-{session}.scope"
    assert f"belljar-{pid}.scope" in machine.sh(f"cat /proc/{pid}/cgroup; {state}")
    machine.sh(f"kill {pid}; while {state}; do sleep 1; done")


def test_the_unit_serves_outlasts_a_sandbox_without_memory_and_restarts(machine):
    def call(path, body):
        request = f"curl -fsS -H 'X-API-Key: {KEY}' localhost:8080{path}"
        return json.loads(machine.sh(f"{request} -d {shlex.quote(json.dumps(body))}"))

    machine.sh("loginctl enable-linger ada", user="root")
    machine.sh(f"""
        mkdir -p .config/belljar; echo BELLJAR_API_KEY={KEY} >.config/belljar/environment
        systemd-analyze --user verify belljar.service
        systemctl --user enable --now belljar; {HEALTHY}
    """)
    sandbox = call("/api/sandboxes", {"limits": {"memory": "100M"}, "policy": "off"})["id"]
    execute = f"/s/{sandbox}/v1/bash/exec"
    assert call(execute, {"command": f"echo kept >note; {FILL}"})["data"]["exit_code"] == 137
    assert machine.sh("systemctl --user show belljar --value -p NRestarts") == "0\n"
    machine.sh(f"systemctl --user restart belljar; {HEALTHY}")
    assert call(execute, {"command": "cat note"})["data"]["stdout"] == "kept\n"
    machine.sh("systemctl --user disable --now belljar")
    assert machine.sh("systemctl --user show belljar --value -p Result") == "success\n"
    assert machine.sh(GROUPS) == ""


def test_the_promises_hold(machine):
    """The same tests as on any machine."""
    env = "BELLJAR_BIN=/usr/bin/belljar PYTHONPATH=/mnt/python"
    pytest = "python3 -m pytest -q -p no:cacheprovider --timeout 0"
    assert " passed" in machine.sh(f"cd /mnt; {env} {pytest} tests/test_isolation.py")
