"""Limits on one sandbox, and the budget for all."""

import pytest

from harness import eventually
from inside import python, refusal, sh


def has_cgroup(belljar):
    return "ok       memory limit" in belljar.run("doctor").stdout


def test_memory_is_limited_or_the_limit_is_refused(each_user):
    fill = ["python3", "-c", "import sys; b'x' * (int(sys.argv[1]) << 20)"]
    if has_cgroup(each_user):
        assert each_user.run("run", "--memory", "100M", *fill, "20").returncode == 0
        assert each_user.run("run", "--memory", "100M", *fill, "300").returncode == 137
    else:
        message = refusal(each_user, "run", "--memory", "100M", "touch", "ran")
        assert "cannot be enforced" in message
        assert "systemd-run" in message
        assert not (each_user.workspace / "ran").exists()


def test_processor_time_is_limited_or_the_limit_is_refused(each_user):
    if has_cgroup(each_user):
        script = """
            import time
            began, used = time.monotonic(), time.process_time()
            while time.process_time() - used < 0.2:
                pass
            print((time.process_time() - used) / (time.monotonic() - began))
        """
        assert float(python(each_user, script, "--cpus", "0.2")) < 0.35
    else:
        assert "cannot be enforced" in refusal(each_user, "run", "--cpus", "1", "true")


def test_without_a_cgroup_the_defaults_are_rlimits_and_say_so(each_user):
    result = each_user.run("run", "bash", "-c", "ulimit -Hd")
    limited = result.stdout != "unlimited\n"
    assert limited == ("rlimits apply" in result.stderr) == (not has_cgroup(each_user))


def test_processes_are_limited(each_user):
    script = """
        import os, signal
        for count in range(1, 100):
            try:
                if os.fork() == 0:
                    signal.pause()
            except BlockingIOError:
                break
        print(count)
    """
    assert 10 < int(python(each_user, script, "--processes", "20")) <= 20


def test_a_full_scratch_disk_says_so_and_breaks_nothing(each_user):
    script = "head -c 2M /dev/zero 2>&1 > /tmp/f || true; echo hello"
    output = sh(each_user, script, "--scratch", "1M")
    assert "No space left" in output
    assert output.endswith("hello\n")


@pytest.mark.parametrize(
    ("flag", "value", "cause"),
    [
        ("--memory", "lots", "is not a size"),
        ("--memory", "1K", "limits.memory: it must be at least"),
        ("--cpus", "nan", "limits.cpus"),
        ("--processes", "0", "limits.processes"),
    ],
)
def test_a_senseless_limit_is_named(belljar, flag, value, cause):
    assert cause in refusal(belljar, "run", flag, value, "true")


@pytest.mark.parametrize(
    "setting", ["keep_free_memory = '900T'", "keep_free_disk = '900T'", "disk = '1K'"]
)
def test_the_budget_refuses_creation(belljar, setting):
    belljar.configure(f"[budget]\n{setting}")
    assert f"budget.{setting.split()[0]}" in refusal(belljar, "create")
    assert belljar.run("ls", "-q").stdout == ""


def test_the_memory_budget_counts_what_sandboxes_use(belljar):
    delegated = has_cgroup(belljar)
    belljar.configure("[budget]\nmemory = '40M'")
    if not delegated:
        assert "cannot be enforced" in refusal(belljar, "create")
        return
    server = belljar.serve()
    large = server.create()
    large.sh("head -c 60M /dev/zero > /tmp/f")
    refused = server.http.post("/api/sandboxes")
    assert refused.status_code == 503
    assert "budget.memory" in refused.text
    large.stop()
    server.create()


def test_many_small_processes_at_the_memory_limit_leave_the_sandbox_alive(belljar):
    if not has_cgroup(belljar):
        assert "cannot be enforced" in refusal(belljar, "create", "--memory", "48M")
        return
    sandbox = belljar.run("create", "--memory", "48M").stdout.strip()
    belljar.run("exec", sandbox, "touch", "/tmp/kept")
    # Each is far smaller than the guest.
    crowd = "x=$(seq 50000); for i in $(seq 300); do (y=$x$i; sleep 2; echo) & done; wait"
    crowded = belljar.run("exec", sandbox, "sh", "-c", crowd)
    assert crowded.returncode in (0, 137), crowded.stderr
    assert crowded.stdout.count("\n") < 300
    # If their shell was killed, the others outlive it, and a newcomer may be the largest.
    eventually(lambda: belljar.run("exec", sandbox, "ls", "/tmp/kept").returncode == 0)


@pytest.mark.unjudged
def test_files_in_memory_cannot_take_all_of_it(belljar):
    if not has_cgroup(belljar):
        assert "cannot be enforced" in refusal(belljar, "run", "--memory", "64M", "true")
        return
    script = "for d in /tmp /dev/shm /run; do cat /dev/zero 2>&1 > $d/f || true; done"
    assert sh(belljar, script, "--memory", "64M").count("No space left") == 3
    flags = ["--memory", "64M", "--scratch", "64M"]
    assert "limits.scratch" in refusal(belljar, "run", *flags, "true")
