"""Native sandboxes where parts of /proc are covered, as in a container. It takes Linux 6.12."""

import os
import signal
import subprocess

import pytest

from conformance import Conformance, NetworkConformance, Place
from harness import eventually
from inside import processes_with, python, refusal, sh, unique_seconds
from own_network import replace_file

pytestmark = pytest.mark.own_network

SHARED = "[sandbox]\nshare_covered_proc = true"


@pytest.fixture(autouse=True)
def covered():
    replace_file("/proc/keys", "")


@pytest.fixture
def belljar(install):
    return install(settings=SHARED, ordinary=True)


@pytest.fixture
def place():
    with Place("native", SHARED, ordinary=True) as place:
        yield place


class TestRuntime(NetworkConformance, Conformance):
    @pytest.fixture
    def box(self, place):
        """Each test has a network of its own, so none can share a sandbox."""
        with place.create(env={"GIVEN": "a b"}, policy="off") as sandbox:
            yield sandbox


def test_it_is_refused_unless_chosen(install):
    assert "systempaths=unconfined" in refusal(install(ordinary=True), "run", "--", "true")


def test_it_is_said_wherever_it_shows(belljar):
    assert "sees the command lines" in belljar.run("doctor").stdout
    assert "sees the command lines" in belljar.run("run", "--", "true").stderr
    assert "sees the command lines" in belljar.run("log", "--json").stdout
    assert "sees the command lines" in belljar.serve().log


def test_a_neighbour_of_the_same_user_is_out_of_reach(belljar):
    options = belljar.process_options(env={"HIDDEN": "made-up"})
    with subprocess.Popen(["sleep", unique_seconds()], **options) as neighbour:
        script = f"""
            import os, resource, signal
            pid = {neighbour.pid}
            assert b"sleep" in open(f"/proc/{{pid}}/cmdline", "rb").read()
            assert resource.prlimit(os.getpid(), resource.RLIMIT_CPU)
            for attempt in [
                lambda: os.kill(pid, signal.SIGTERM),
                lambda: signal.pidfd_send_signal(os.pidfd_open(pid), signal.SIGTERM),
                lambda: resource.prlimit(pid, resource.RLIMIT_CPU, (1, 1)),
                lambda: os.setpriority(os.PRIO_USER, 0, 1),
                lambda: open(f"/proc/{{pid}}/environ").read(),
                lambda: open(f"/proc/{{pid}}/mem", "rb"),
                lambda: os.listdir(f"/proc/{{pid}}/root"),
                lambda: os.listdir(f"/proc/{{pid}}/cwd"),
            ]:
                try:
                    attempt()
                    print("reached")
                except PermissionError:
                    print("refused")
        """
        try:
            assert python(belljar, script, "--policy", "off").split() == ["refused"] * 8
            assert neighbour.poll() is None
        finally:
            neighbour.kill()


def test_its_own_processes_can_be_found_and_ended(belljar):
    seconds = unique_seconds()
    script = f"""
        sleep {seconds} &
        until found=$(pgrep -fx 'sleep {seconds}'); do :; done
        kill $found; wait $! || echo $?
    """
    assert sh(belljar, script) == "143\n"


@pytest.mark.parametrize("end", ["stop", "server", "guest", "pause"])
def test_nothing_outlives_the_sandbox(belljar, end):
    server, seconds = belljar.serve(), unique_seconds()
    sandbox = server.create()
    guest = sandbox.sh(f"setsid -f sleep {seconds} >/dev/null 2>&1; echo $PPID")
    eventually(lambda: processes_with(seconds))
    ends = {
        "stop": sandbox.stop,
        "server": server.kill,
        "guest": lambda: os.kill(int(guest), signal.SIGKILL),
        "pause": lambda: os.kill(int(guest), signal.SIGSTOP),
    }
    ends[end]()
    eventually(lambda: not processes_with(seconds))


def test_a_stray_signal_leaves_the_guest_alive_and_none_reaches_its_warden(belljar):
    script = "kill $PPID; kill -HUP $PPID; kill -0 $(ps -o ppid= $PPID) 2>&1 || /bin/echo alive"
    assert sh(belljar, script, "--policy", "off").endswith("not permitted\nalive\n")


@pytest.mark.parametrize("name", ["KILL", "STOP"])
def test_git_hooks_are_held_back_when_the_workload_ends_its_guest(belljar, name):
    sh(belljar, "git init -q", "--policy", "off")
    hook = ".git/hooks/pre-commit"
    script = f"printf '#!/bin/sh\\n' > {hook}; chmod +x {hook}; kill -{name} $PPID; sleep 600"
    ended = belljar.run("run", "--policy", "off", "--", "sh", "-c", script)
    assert ended.returncode == 125 and "pre-commit" in ended.stderr
    assert not (belljar.workspace / hook).exists()
