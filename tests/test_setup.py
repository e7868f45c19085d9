"""`belljar setup`. The makers' archives come from a stand-in for curl, so nothing is downloaded."""

import io
import os
import shutil
import tarfile
from subprocess import PIPE

import pytest

from harness import PATIENCE, REPOSITORY, SYSTEM_PATH

# It waits for a line from the pipe `gate`, if there is one.
CURL = """#!/bin/sh
cd "${0%/*}"
echo "$*" >> calls
[ ! -p gate ] || read -r _ < gate
cp archive "$OLDPWD/download.tar.gz"
"""


class Machine:
    """One without conda, whose user's files are private by default."""

    def __init__(self, belljar):
        self.belljar, self.tools = belljar, belljar.mkdir("tools")
        belljar.env["BELLJAR_COMPONENTS"] = str(belljar.folder / "components")
        for name in ["chmod", "cp", "gzip", "tar"]:
            (self.tools / name).symlink_to(shutil.which(name))
        (self.tools / "curl").write_text(CURL)
        (self.tools / "curl").chmod(0o755)
        # No archive made here has the makers' checksum.
        (self.tools / "sha256sum").write_text("#!/bin/sh\n")
        (self.tools / "sha256sum").chmod(0o755)
        self.options = {"env": {"PATH": str(self.tools)}, "umask": 0o077}
        self.offer("first")

    def offer(self, word):
        script = f"#!/bin/sh\necho {word}\n".encode()
        with tarfile.open(self.tools / "archive", "w:gz") as archive:
            for path in ["top/bin/node", "top/lib/node"]:
                entry = tarfile.TarInfo(path)
                entry.size, entry.mode = len(script), 0o700
                archive.addfile(entry, io.BytesIO(script))

    def setup(self, *args):
        return self.belljar.run("setup", *args, **self.options)

    def state(self, name):
        rows = [line.split() for line in self.setup("--list").stdout.splitlines()]
        return next(row[2] for row in rows if row[0] == name)

    def node_says(self, component="node"):
        program = f"/var/opt/belljar/{component}/bin/node"
        return self.belljar.run("run", "--", program, env={"PATH": SYSTEM_PATH}).stdout

    def downloads(self):
        return len((self.tools / "calls").read_text().splitlines())


@pytest.mark.parametrize("name", ["node", "code-server"])
def test_a_component_is_installed_once_and_runs_in_sandboxes(each_user, name):
    machine = Machine(each_user)
    assert machine.state(name) == "missing"
    for _ in range(2):
        done = machine.setup(name)
        assert (done.returncode, done.stdout) == (0, ""), done.stderr
    assert (machine.state(name), machine.downloads()) == ("installed", 1)
    assert machine.node_says(name) == "first\n"


def test_a_failed_install_keeps_what_was_there(belljar):
    machine = Machine(belljar)
    machine.setup("node")
    (machine.tools / "archive").write_text("not an archive")
    failed = machine.setup("--reinstall", "node", "code-server")
    assert (failed.returncode, "not installed: node, code-server" in failed.stderr) == (1, True)
    assert (machine.node_says(), machine.state("code-server")) == ("first\n", "missing")
    machine.offer("second")
    assert machine.setup("--reinstall", "node").returncode == 0
    assert machine.node_says() == "second\n"


@pytest.mark.parametrize("name", ["node", "code-server"])
def test_an_archive_that_is_not_the_makers_is_refused(belljar, name):
    machine = Machine(belljar)
    (machine.tools / "sha256sum").unlink()
    (machine.tools / "sha256sum").symlink_to(shutil.which("sha256sum"))
    failed = machine.setup(name)
    assert (failed.returncode, "checksum did NOT match" in failed.stderr) == (1, True)
    assert machine.state(name) == "missing"


def test_of_two_at_once_the_second_waits_and_installs_nothing(belljar):
    machine = Machine(belljar)
    os.mkfifo(machine.tools / "gate")
    first = belljar.popen("setup", "node", **machine.options)
    with (machine.tools / "gate").open("w") as gate:
        second = belljar.popen("setup", "node", stderr=PIPE, **machine.options)
        assert "waiting for another setup" in second.stderr.readline()
        assert machine.state("node") == "missing"
        gate.write("\n")
    assert (first.wait(PATIENCE), second.wait(PATIENCE), machine.downloads()) == (0, 0, 1)


def test_an_agent_is_installed_on_first_use_after_a_failed_try(belljar):
    machine = Machine(belljar)
    npm = machine.tools / "npm"
    npm.write_text("#!/bin/sh\necho no such package >&2; exit 1\n")
    npm.chmod(0o755)
    # Node's stand-in is the agent.
    agent = (REPOSITORY / "tests/fake_acp_agent.py").read_text()
    (belljar.workspace / "agent.py").write_text(agent)
    machine.offer("; exec python3 /workspace/agent.py")

    def run():
        return belljar.run("agent", "--agent=codex", "hello", **machine.options)

    failed = run()
    assert failed.returncode == 1 and "no such package" in failed.stderr
    assert belljar.run("conversations", "--json").stdout == "[]\n"
    npm.write_text('#!/bin/sh\necho "$*" >> "${0%/*}/asked"\n')
    for _ in range(2):
        done = run()
        assert done.returncode == 0 and '["hello"]' in done.stdout, done.stdout + done.stderr
    (asked,) = (machine.tools / "asked").read_text().splitlines()
    assert "--ignore-scripts" in asked and "@openai/codex@" in asked


def test_an_unknown_name_is_refused_with_the_known_ones(belljar):
    done = Machine(belljar).setup("vscode")
    assert (done.returncode, "code-server" in done.stderr) == (2, True)


def test_doctor_names_what_is_missing(belljar):
    assert "belljar setup" not in belljar.run("doctor").stdout
    report = belljar.run("doctor", env={"BELLJAR_COMPONENTS": None})
    (remedy,) = [line for line in report.stdout.splitlines() if "belljar setup" in line]
    assert (report.returncode, "code-server" in remedy) == (0, True)
