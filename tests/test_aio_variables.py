"""AIO's environment variables, which count where BELLJAR_AIO is set, as in the all-in-one image."""

import pytest

from inside import put, refusal, sh
from world import World


@pytest.fixture
def belljar(belljar):
    belljar.env |= {"BELLJAR_AIO": "true", "WORKSPACE": str(belljar.projects / "made")}
    # Or else sandboxes would be shown whatever this machine has mounted there.
    empty = belljar.mkdir("empty")
    belljar.configure(f'[sandbox]\nmounts = [{{ source = "{empty}", target = "/mnt" }}]')
    return belljar


def test_they_set_up_the_server_and_its_sandbox(belljar):
    put(belljar, "skills/tidy/SKILL.md", "---\nname: tidy\ndescription: Tidies.\n---\nTidy up.\n")
    server = belljar.serve(
        env={
            "BELLJAR_API_KEY": None,
            "AUTH_TOKEN": belljar.key,
            "TICKET_TTL_SECONDS": "77",
            "MAX_SHELL_SESSIONS": "1",
            "AIO_SKILLS_PATH": str(belljar.folder / "skills"),
            "BROWSER_LANG": "de-DE",
            "PIP_INDEX_URL": "",
            "WAIT_PORTS": "3000",
            "BELLJAR_PASS_ENV": "MINE",
            "MINE": "passed",
            "OTHER": "kept out",
        }
    )
    assert server.http.post("/tickets").json()["expires_in"] == 77
    shown = server.sh("touch here; echo $BROWSER_LANG ${PIP_INDEX_URL-unset} $MINE ${OTHER-unset}")
    assert shown == "de-DE unset passed unset\n"
    assert (belljar.projects / "made/here").exists()
    assert "tidy" in server.http.get("/v1/skills/metadatas").text
    statuses = [server.http.post("/v1/shell/sessions/create").status_code for _ in range(2)]
    assert statuses == [200, 400]
    assert "WAIT_PORTS has no effect" in server.log


def test_they_count_nowhere_else(belljar):
    server = belljar.serve(env={"BELLJAR_AIO": None, "HOMEPAGE": "x", "PUBLIC_PORT": "x"})
    assert server.sh("echo ${HOMEPAGE-unset}") == "unset\n"
    assert not (belljar.projects / "made").exists()


@pytest.mark.parametrize("name", ["PUBLIC_PORT", "TICKET_TTL_SECONDS", "MAX_SHELL_SESSIONS"])
def test_a_bad_value_is_named(belljar, name):
    assert f'{name}: "-1"' in refusal(belljar, "ls", env={name: "-1"})


@pytest.mark.own_network
@pytest.mark.parametrize(
    "listed", [{"PROXY_EXCLUDE": "other.test"}, {"PROXY_INCLUDE": ".web.test"}]
)
def test_the_proxy_carries_what_its_lists_say(belljar, listed):
    world = World(belljar)
    world.serve_proxy("127.0.0.1", 3128)
    env = {"PROXY_SERVER": "127.0.0.1:3128", **listed}
    assert sh(belljar, "curl -fsS web.test/hello other.test/hello", env=env) == "hello\n" * 2
    assert [destination for destination, _ in world.tunnels] == ["web.test:80"]
