"""What Docker has and Podman has not."""

import os

import pytest

from .containers import Dock
from .engines import Docker


@pytest.fixture(scope="module")
def engine():
    with Docker() as engine:
        yield engine


@pytest.fixture
def dock(engine, belljar):
    return Dock(engine, belljar)


def test_the_current_context_counts_and_a_sandbox_stays_with_its_engine(dock):
    nowhere = f"unix://{dock.belljar.folder}/nowhere"
    for name, host in [("here", dock.engine.host), ("nowhere", nowhere)]:
        dock.engine.docker("context", "create", name, f"--docker=host={host}")
    dock.engine.docker("context", "use", "here")
    dock.belljar.env["DOCKER_CONFIG"] = str(dock.engine.folder / "client")
    del dock.belljar.env["DOCKER_HOST"]
    id = dock.ok("create").strip()
    dock.ok("stop", id)

    dock.belljar.env["DOCKER_CONTEXT"] = "nowhere"
    assert "cannot reach the engine" in dock.refusal()
    assert dock.ok("exec", id, "--", "echo", "found") == "found\n"
    dock.configure(f'socket = "{dock.engine.socket}"')
    assert dock.sh("echo named") == "named\n"


def test_gvisor_runs_only_without_the_exec_gate(dock):
    dock.configure('oci_runtime = "runsc"')
    assert "exec_gate" in dock.refusal()
    dock.configure('oci_runtime = "runsc"\nexec_gate = false')
    assert dock.sh("uname -r") != os.uname().release + "\n"
    # Unlike Linux, it shows an undumpable process's mappings.
    names = dock.sh(r"cat /proc/1/cmdline /proc/1/maps | grep -ao '/\.belljar/[a-z0-9]*' | uniq")
    assert names == "/.belljar/guest\n"
    assert "turned off" in dock.ok("doctor")
