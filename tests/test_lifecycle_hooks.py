"""Commands that run as a sandbox starts and stops."""

import pytest

from cells import events
from harness import eventually

HOOKS = "/v1/sandbox/hooks"


def test_shutdown_hooks_run_by_priority_at_every_stop(server):
    with server.create(env={"SANDBOX_SHUTDOWN_HOOKS": "echo env >> order"}) as sandbox:
        api = sandbox.sdk.sandbox
        api.register_hook(name="last", command="echo replaced >> order")
        hook = api.register_hook(name="last", command="echo last >> order").data
        assert (hook.priority, hook.timeout, hook.source) == (100, 10, "api")
        # Each of these two ends only if the other runs beside it.
        api.register_hook(name="send", command="echo pair > /tmp/pipe", priority=5)
        api.register_hook(name="take", command="cat /tmp/pipe >> order", priority=5)
        api.register_hook(name="hangs", command="sleep 600", priority=6, timeout=0.1)
        names = [hook.name for hook in api.list_hooks(event="shutdown").data]
        assert names == ["env-shutdown-hook", "send", "take", "hangs", "last"]
        sandbox.sh("mkfifo /tmp/pipe")
        sandbox.stop()
        assert sandbox.sh("cat order; rm order") == "env\npair\nlast\n"
        (notice,) = eventually(lambda: events(sandbox, "notice"))
        assert notice["text"] == "the hook hangs failed: it took too long"
        assert "lifecycle:last" in [event["actor"] for event in events(sandbox, "action")]

        for name in names[1:-1]:
            api.remove_hook(name)
        assert sandbox.http.delete(f"{HOOKS}/send").status_code == 404
        assert sandbox.http.delete(f"{HOOKS}/{names[0]}").status_code == 400
        sandbox.stop()
        assert sandbox.sh("cat order") == "env\nlast\n"


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ({"name": "a b"}, 422, "name"),
        ({"event": "startup"}, 422, "shutdown"),
        ({"command": "x" * 4097}, 422, "command"),
        ({"command": "git push --force"}, 403, "force-push"),
    ],
)
def test_a_hook_that_could_not_run_is_refused(server, body, status, cause):
    reply = server.http.post(HOOKS, json={"name": "n", "command": "true", **body})
    assert reply.status_code == status
    assert cause in reply.text


def test_start_hooks_run_in_order_before_any_call(server):
    env = {
        "RUN_HOOK_INIT": "sleep 0.1; echo init >> order; false",
        "RUN_HOOK_PRE_SERVICES": "echo services >> order",
        "RUN_HOOK_POST_READY": "echo ready > ready; sleep 600",
    }
    with server.create(env=env) as sandbox:
        assert sandbox.sh("cat order") == "init\nservices\n"
        eventually(lambda: "ready" in sandbox.sh("ls"))
        sandbox.stop()
        assert sandbox.sh("cat order") == "init\nservices\n" * 2


def test_a_strict_hook_that_fails_leaves_no_sandbox(server):
    env = {"RUN_HOOK_INIT": "echo no luck >&2; exit 3", "RUN_HOOKS_STRICT": "true"}
    reply = server.http.post("/api/sandboxes", json={"env": env, "labels": {"hook": "strict"}})
    assert reply.status_code == 400
    assert "RUN_HOOK_INIT failed: it exited with 3. no luck" in reply.text
    assert server.http.get("/api/sandboxes?label=hook=strict").json()["items"] == []


def test_the_servers_own_variables_are_for_its_default_sandbox(belljar):
    env = {"RUN_HOOK_INIT": "touch began", "SANDBOX_SHUTDOWN_HOOKS": "touch ended"}
    server = belljar.serve("--workspace", belljar.workspace, env=env)
    assert (server.sh("ls"), server.create().sh("ls")) == ("began\n", "")
    assert server.stop() == 0
    assert (belljar.workspace / "ended").exists()
