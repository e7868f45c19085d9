"""Undo of a step that renamed something that checkpoints leave out."""

import pytest

from trees import fill, history, post, snapshot, texts, write

pytestmark = pytest.mark.unjudged

TAG = "Signature: 8a477f597d28d172789f06886806bc55\n"
FILES = {"app/target/CACHEDIR.TAG": TAG, "app/target/out": "built", "app/main": "0"}
FILES |= {"data/set": "precious", "app/vendor/lib": "lib", "disk.iso": "image"}
EXCLUDE = ["/data", "vendor", "*.iso"]


def ok(belljar, *args):
    result = belljar.run(*args)
    assert result.returncode == 0, (result.stdout, result.stderr)
    return result.stdout


def sh(belljar, script):
    ok(belljar, "run", *(f"--exclude={pattern}" for pattern in EXCLUDE), "--", "sh", "-ec", script)


@pytest.mark.parametrize(
    "script",
    [
        "mv data moved",
        "mv app/target old",
        "chmod 700 app; mv app renamed",
        "mv disk.iso app/main",
    ],
)
def test_it_gets_its_name_back(belljar, script):
    write(belljar.workspace, FILES)
    before = snapshot(belljar.workspace)
    sh(belljar, script)
    after = snapshot(belljar.workspace)
    ok(belljar, "undo", "--run")
    assert snapshot(belljar.workspace) == before
    ok(belljar, "undo", "--redo")
    assert snapshot(belljar.workspace) == after
    ok(belljar, "undo", "--to", "start")
    assert snapshot(belljar.workspace) == before
    ok(belljar, "undo", "--to", "start")
    assert snapshot(belljar.workspace) == before


def test_a_watched_workspace_does_the_same_and_a_cache_stays_left_out(belljar):
    write(belljar.workspace, FILES)
    fill(belljar.workspace)
    before = snapshot(belljar.workspace)
    sandbox = belljar.serve().create(workspace=str(belljar.workspace), exclude=EXCLUDE)
    sandbox.sh("true")
    sandbox.sh("mv data moved; mv app/target old")
    paths = post(sandbox, "rollback", checkpoint="start")["changes"]["paths"]
    assert {"path": "data/", "change": "added"} in paths
    assert snapshot(belljar.workspace) == before
    known = history(sandbox)
    sandbox.sh("echo >app/target/more")
    assert history(sandbox) == known


def test_later_steps_in_it_are_taken_back_too(belljar):
    write(belljar.workspace, FILES)
    before = snapshot(belljar.workspace)
    sh(belljar, "mv data one; mv one two; rm two/set; touch two/other")
    ok(belljar, "undo", "--run")
    assert snapshot(belljar.workspace) == before


def test_it_stays_if_its_name_is_taken(belljar):
    write(belljar.workspace, {"data/set": "precious"})
    sh(belljar, "mv data old; mkdir data; touch data/new made")
    undone = belljar.run("undo", "--run")
    assert undone.returncode == 1 and "its old name data is taken" in undone.stdout
    assert "removed   old" not in undone.stdout
    assert texts(belljar.workspace) == {"old/set": "precious", "data/new": ""}


def test_a_new_folder_or_a_link_is_not_taken_for_it(belljar):
    write(belljar.workspace, {"data/set": "", "disk.iso": "image"})
    sh(belljar, "rm -r data; mkdir new; touch new/file; ln disk.iso twin")
    ok(belljar, "undo", "--run")
    assert texts(belljar.workspace) == {"disk.iso": "image"}
