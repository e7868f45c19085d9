"""stat, mkdir, move, copy and delete, which AIO's SDK has no methods for."""

import pytest

PATHS = {"path", "source", "destination"}
DESCRIBE = "find . -mindepth 1 -printf '%p %y %m %l\n' | sort; cat sub/run"


@pytest.fixture
def call(sandbox):
    """Returns the result, or the type of the error. Relative paths are in the workspace."""

    def call(name, **body):
        for field in PATHS & body.keys():
            body[field] = body[field] if body[field][0] == "/" else f"/workspace/{body[field]}"
        reply = sandbox.http.post(f"/v1/file/{name}", json=body).raise_for_status().json()
        return reply["data"] if reply["success"] else reply["data"]["error_type"]

    sandbox.sh(
        "mkdir -p tree/sub tree/empty; echo text > tree/sub/run; chmod 750 tree/sub/run;"
        "ln -s ../a tree/link; echo a > a; echo b > b; ln -s tree shortcut"
    )
    return call


def test_stat(call):
    file = call("stat", path="tree/sub/run")
    assert (file["size"], file["permissions"], file["is_directory"]) == (5, "750", False)
    link = call("stat", path="shortcut")
    assert (link["is_directory"], link["is_symlink"], link["symlink_target"]) == (
        True,
        True,
        "tree",
    )
    assert not call("stat", path="shortcut", follow_symlinks=False)["is_directory"]
    assert call("stat", path="/")["is_directory"]
    assert call("stat", path="gone") == "not_found"


def test_mkdir(sandbox, call):
    assert call("mkdir", path="x/y") == "not_found"
    assert call("mkdir", path="tree") == "already_exists"
    assert call("mkdir", path="a", parents=True) == "invalid_target"
    for _ in range(2):
        assert call("mkdir", path="x/y", parents=True) == {"path": "/workspace/x/y"}
    call("mkdir", path="x/y/z")
    assert sandbox.sh("find x") == "x\nx/y\nx/y/z\n"


@pytest.mark.unjudged
def test_delete(sandbox, call):
    assert call("delete", path="gone") == "not_found"
    assert call("delete", path="tree") == "invalid_target"
    for whole in ["/", "/workspace", "/workspace/tree/..", "/home/gem/../workspace/."]:
        assert call("delete", path=whole, recursive=True) == "invalid_target"
    call("delete", path="shortcut/", recursive=True)
    call("delete", path="b")
    assert sandbox.sh("cat tree/sub/run") == "text\n"
    call("delete", path="tree", recursive=True)
    assert sandbox.sh("ls") == "a\n"


@pytest.mark.parametrize("name", ["copy", "move"])
@pytest.mark.parametrize("destination", ["/workspace/new/tree", "/tmp/tree"])
def test_a_tree_arrives_whole(sandbox, call, name, destination):
    before = sandbox.sh(f"cd tree; {DESCRIBE}")
    assert call(name, source="tree", destination=destination)["destination"] == destination
    assert sandbox.sh(f"cd {destination}; {DESCRIBE}") == before
    assert (call("stat", path="tree") == "not_found") == (name == "move")


@pytest.mark.parametrize("name", ["copy", "move"])
def test_nothing_is_replaced_unasked(sandbox, call, name):
    assert call(name, source="gone", destination="c") == "not_found"
    assert call(name, source="a", destination="b") == "already_exists"
    for source, destination in [("a", "a"), ("tree", "shortcut/sub/in"), ("a", "tree")]:
        assert (
            call(name, source=source, destination=destination, overwrite=True) == "invalid_target"
        )
    assert sandbox.sh("cat a b") == "a\nb\n"
    call(name, source="a", destination="b", overwrite=True)
    assert sandbox.sh("cat b") == "a\n"


def test_a_failed_move_loses_and_leaves_nothing(sandbox, call):
    sandbox.sh("mkfifo tree/z-pipe")
    assert call("move", source="tree", destination="/tmp/tree") == "invalid_target"
    assert sandbox.sh("ls -A /tmp; cat tree/sub/run") == "text\n"


def test_a_move_onto_itself_by_another_mount_is_refused(belljar):
    file = belljar.workspace / "a"
    file.write_text("kept")
    server = belljar.serve("--workspace", belljar.workspace)
    body = {"source": "/workspace/a", "destination": str(file), "overwrite": True}
    assert server.http.post("/v1/file/move", json=body).json()["success"] is False
    assert file.read_text() == "kept"
