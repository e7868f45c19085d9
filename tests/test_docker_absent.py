"""The Docker runtime without an engine. tests/slow has the tests with one."""

import pytest


@pytest.mark.parametrize(
    ("runtime", "variable"), [("docker", "DOCKER_HOST"), ("podman", "CONTAINER_HOST")]
)
def test_an_absent_engine_is_named_with_the_remedy(belljar, runtime, variable):
    create = ["create", "--runtime", runtime, "--image", "any"]
    socket = belljar.folder / "absent.sock"
    said = belljar.run(*create, env={variable: f"unix://{socket}"}).stderr
    assert f"cannot reach the engine at {socket}" in said and variable in said
    assert "not a Unix socket" in belljar.run(*create, env={variable: "ssh://example.test"}).stderr
    assert belljar.run("ls", "--json").stdout.count(runtime) == 0


def test_doctor_tells_of_an_engine_only_where_one_is_expected(belljar):
    assert "cannot reach" not in belljar.run("doctor").stdout
    socket = belljar.folder / "absent.sock"
    belljar.configure(f'[runtimes.box]\nkind = "docker"\nsocket = "{socket}"')
    assert f"box: cannot reach the engine at {socket}" in belljar.run("doctor").stdout
