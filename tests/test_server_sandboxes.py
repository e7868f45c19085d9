"""/api/sandboxes."""

import secrets
from concurrent.futures import ThreadPoolExecutor

import pytest


@pytest.fixture
def label(server):
    """A value for the label `test`. Sandboxes that have it are deleted afterwards."""
    value = secrets.token_hex(4)
    yield value
    server.http.delete("/api/sandboxes", params={"label": f"test={value}"}).raise_for_status()


def ids(server, *labels, **params):
    page = server.http.get("/api/sandboxes", params={"label": labels, **params}).json()
    return [info["id"] for info in page["items"]], page["next"]


def test_lifecycle(server):
    created = server.http.post("/api/sandboxes")
    assert (created.status_code, created.json()["state"]) == (201, "running")
    id = created.json()["id"]
    path = f"/api/sandboxes/{id}"
    assert server.http.get(path).json() == created.json()
    assert server.http.post(f"{path}/stop").json()["state"] == "stopped"
    assert server.http.get(path).json()["state"] == "stopped"
    assert server.http.post(f"{path}/resume").json()["state"] == "running"
    assert server.http.delete(path).json() == {"deleted": [id]}
    for method, gone in [("GET", path), ("DELETE", path), ("GET", f"/s/{id}/v1/sandbox")]:
        reply = server.http.request(method, gone)
        assert reply.status_code == 404 and id in reply.json()["message"]


def test_each_prefix_leads_to_its_own_sandbox(server, sandbox):
    sandbox.sh("touch only-here")
    assert "only-here" not in server.sh("ls")


def test_a_deleted_default_sandbox_is_made_anew(belljar):
    server = belljar.serve()
    server.sh("touch old")
    server.http.delete("/api/sandboxes/default").raise_for_status()
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(server.sh, ["ls"] * 8)) == [""] * 8


def test_idempotency_key(server, label):
    spec = {"labels": {"test": label}}
    header = {"Idempotency-Key": label}

    def create(number):
        by_field = {"json": spec | {"idempotency_key": label}}
        options = {"json": spec, "headers": header} if number % 2 else by_field
        return server.http.post("/api/sandboxes", **options).raise_for_status().json()["id"]

    with ThreadPoolExecutor(6) as pool:
        [id] = set(pool.map(create, range(6)))
    assert ids(server, f"test={label}") == ([id], None)
    assert server.http.post("/api/sandboxes", headers=header).status_code == 409
    both = server.http.post("/api/sandboxes", headers=header, json={"idempotency_key": "other"})
    assert both.status_code == 422


def test_list_and_delete_by_label(server, label):
    made = sorted(server.create(labels={"test": label, "kind": "a=b"}).id for _ in range(4))
    spared = server.create(labels={"test": label}).id
    wanted = (f"test={label}", "kind=a=b")
    assert ids(server, *wanted, limit=2) == (made[:2], made[1])
    assert ids(server, *wanted, limit=2, after=made[1]) == (made[2:], None)

    misspelt = {"label": wanted[0], "lable": wanted[1]}
    for params in [{}, {"label": ""}, {"label": "test"}, {"label": ["a=1", "a=2"]}, misspelt]:
        assert server.http.delete("/api/sandboxes", params=params).status_code == 422
    assert server.http.delete("/api/sandboxes", params={"label": wanted}).json()["deleted"] == made
    assert ids(server, f"test={label}") == ([spared], None)


@pytest.mark.parametrize(
    ("spec", "field", "cause"),
    [
        ({"limits": {"memory": "lots"}}, ["limits", "memory"], "not a size"),
        ({"lifetme": "1h"}, ["lifetme"], "unknown field"),
        ({"env": {"A": 1}}, ["env", "A"], "expected a string"),
        ({"runtime": "cloud"}, ["runtime"], "native"),
        ({"idempotency_key": 7}, ["idempotency_key"], "expected a string"),
        ({"shell": "/no/such/shell"}, ["shell"], "does not exist"),
    ],
)
def test_a_bad_spec_names_the_field_and_makes_nothing(server, label, spec, field, cause):
    reply = server.http.post("/api/sandboxes", json=spec | {"labels": {"test": label}})
    assert reply.status_code == 422
    [error] = reply.json()["errors"]
    assert error["location"] == ["body", *field] and cause in error["message"]
    assert ids(server, f"test={label}") == ([], None)


def test_projects_can_be_mounted_and_outlive_the_sandbox(each_user):
    server = each_user.serve()
    for index, workspace in enumerate(["main", str(each_user.workspace)]):
        with server.create(workspace=workspace) as sandbox:
            sandbox.sh(f"touch {index}")
    assert sorted(path.name for path in each_user.workspace.iterdir()) == ["0", "1"]
    with server.create(mounts=[{"source": "main", "target": "/data"}]) as sandbox:
        assert sandbox.sh("ls /data") == "0\n1\n"


def test_nothing_outside_projects_can_be_mounted(belljar):
    server = belljar.serve()
    outside = belljar.mkdir("projects-private")
    (belljar.projects / "link").symlink_to(outside)
    for path in [str(outside), "../projects-private", "link", "main/../..", "", "absent", "a\0"]:
        for spec in [{"workspace": path}, {"mounts": [{"source": path, "target": "/data"}]}]:
            reply = server.http.post("/api/sandboxes", json=spec)
            assert reply.status_code == 422 and "--projects" in reply.text, spec
    assert ids(server) == (["default"], None)


def test_a_project_that_became_a_link_is_not_followed(belljar):
    sandbox = belljar.serve().create(workspace="main")
    sandbox.stop()
    outside = belljar.mkdir("outside")
    belljar.workspace.rmdir()
    belljar.workspace.symlink_to(outside)
    reply = sandbox.http.post("/v1/bash/exec", json={"command": "touch reached"})
    assert reply.is_error and str(belljar.workspace) in reply.text
    assert list(outside.iterdir()) == []


def test_without_projects_nothing_can_be_mounted(belljar):
    server = belljar.serve(projects=False)
    reply = server.http.post("/api/sandboxes", json={"workspace": str(belljar.workspace)})
    assert reply.status_code == 403 and "--projects" in reply.text
