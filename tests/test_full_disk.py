"""Calls, checkpoints, undo and drafts when a disk is full. Each test has mounts of its own."""

import contextlib
import os
import re

import pytest

from faults import Ledger
from harness import Belljar, eventually
from own_network import small_disk
from trees import texts, write

pytestmark = pytest.mark.own_network


@contextlib.contextmanager
def filled(folder, spare=0):
    filler, disk = folder / "filler", os.statvfs(folder)
    # A server may have taken some meanwhile.
    with contextlib.suppress(OSError):
        filler.write_bytes(bytes(disk.f_bavail * disk.f_frsize - spare))
    try:
        yield
    finally:
        filler.unlink()


@pytest.fixture
def cramped():
    """An installation whose histories and bases lie on a small disk."""
    with Belljar(settings='[budget]\nkeep_free_disk = "0"') as belljar:
        belljar.env["BELLJAR_PROFILE"] = "off"
        disk = belljar.mkdir("disk")
        with small_disk(disk, "8m"):
            for name in ["history", "bases"]:
                (disk / name).mkdir(mode=0o700)
                (belljar.home / name).symlink_to(disk / name)
            yield belljar


def sh(belljar, script, *flags):
    return belljar.run("run", *flags, "--", "sh", "-c", script)


@pytest.mark.parametrize("size", [300_000, 5_000_000])
def test_nothing_runs_unasked_and_the_history_stays_whole(cramped, size):
    write(cramped.workspace, {"first": "1", "second": "2"})
    assert sh(cramped, "rm first").returncode == 0
    (cramped.workspace / "big").write_bytes(content := os.urandom(size))
    with filled(cramped.home / "history", spare=100 << 10):
        refused = sh(cramped, "rm second big")
        assert refused.returncode == 126, refused.stderr
        assert "Largest: big" in refused.stderr and "Free some space" in refused.stderr
        refused = cramped.run("undo")
        assert refused.returncode == 1 and "Free some space" in refused.stderr
        assert sorted(os.listdir(cramped.workspace)) == ["big", "second"]

    assert sh(cramped, "rm second big").returncode == 0
    assert cramped.run("undo", "--to", "start").returncode == 0
    assert (cramped.workspace / "big").read_bytes() == content
    assert sorted(os.listdir(cramped.workspace)) == ["big", "first", "second"]


def test_a_step_whose_checkpoint_found_no_room_is_undone_later(cramped):
    write(cramped.workspace, {"precious": "0"})
    assert sh(cramped, "true").returncode == 0
    agent = "import os; os.remove('precious'); open('big', 'wb').write(os.urandom(1 << 20))"
    with filled(cramped.home / "history", spare=100 << 10):
        assert "in no checkpoint" in cramped.run("run", "--", "python3", "-c", agent).stderr
    assert cramped.run("undo").returncode == 0
    assert texts(cramped.workspace) == {"precious": "0"}


def test_an_undo_without_room_spoils_nothing_and_can_be_repeated(cramped):
    with small_disk(cramped.workspace, "1m"):
        write(cramped.workspace, {"big": "x" * 500_000, "small": "0"})
        assert sh(cramped, "printf 1 | tee big small").returncode == 0
        with filled(cramped.workspace, spare=100 << 10):
            undone = cramped.run("undo")
            assert undone.returncode == 1 and "Not restored: big: No space" in undone.stdout
            assert re.findall(r"reverted +(\w+)", undone.stdout) == ["small"]
            assert (cramped.workspace / "big").read_text() == "1"
        assert cramped.run(*undone.stdout.split("`")[1].split()[1:]).returncode == 0
        assert texts(cramped.workspace) == {"big": "x" * 500_000, "small": "0"}


def test_a_draft_without_room_is_refused_and_leaves_nothing(cramped):
    (cramped.workspace / "big").write_bytes(os.urandom(5_000_000))
    refused = sh(cramped, "true", "--draft")
    assert refused.returncode != 0 and "needs 4.8 MiB" in refused.stderr
    assert not os.listdir(cramped.home / "bases") and not cramped.run("ls", "-q").stdout


@pytest.mark.parametrize("checkpoints", ["true", "false"])
def test_while_the_state_cannot_grow_nothing_runs_unrecorded(checkpoints):
    settings = f'[budget]\nkeep_free_disk = "0"\n[checkpoints]\nenabled = {checkpoints}'
    with Belljar(settings=settings) as belljar, small_disk(belljar.home, "96m"):
        belljar.configure(settings)
        server = belljar.serve()
        ledger = Ledger(server.create(workspace="main"))
        ways = ["bash", "shell", "file"]
        assert all(map(ledger.add, ways))
        with filled(belljar.home):
            while sum(map(ledger.add, ways)):
                pass
        eventually(lambda: all(map(ledger.add, ways)))
        ledger.check()
        server.stop()
