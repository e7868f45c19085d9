"""/v1/shell/exec and /view as server-sent events."""

import contextlib
import json

ACCEPT = {"Accept": "text/event-stream"}


@contextlib.contextmanager
def stream(sandbox, route, **call):
    def events(lines):
        for line in lines:
            if line.startswith("event: "):
                yield line.removeprefix("event: "), json.loads(next(lines).removeprefix("data: "))

    with sandbox.http.stream("POST", f"/v1/shell/{route}", json=call, headers=ACCEPT) as reply:
        assert reply.headers["content-type"] == "text/event-stream"
        yield events(reply.iter_lines())


def rest(events):
    """The remaining output, and the result's data."""
    *output, (last, result) = events
    assert last == "result" and result["success"], result
    return "".join(data["output"] for name, data in output if name == "output"), result["data"]


def test_lines_arrive_while_the_command_runs(sandbox):
    sandbox.sh("mkfifo /tmp/go")
    command = r"echo first; printf 10%%; cat /tmp/go; printf '\rall done\nend'; (exit 3)"
    with stream(sandbox, "exec", command=command) as events:
        name, started = next(events)
        assert name == "started"
        assert next(events) == ("output", {"output": "first\n"})
        sandbox.sh(": > /tmp/go")
        output, result = rest(events)
    assert output == "all done\nend"
    assert (result["exit_code"], result["session_id"]) == (3, started["session_id"])


def test_long_output_arrives_whole(sandbox):
    command = "seq 200000; head -c 700000 /dev/zero | tr '\\0' x"
    with stream(sandbox, "exec", command=command) as events:
        output, result = rest(events)
    assert output == "".join(f"{n}\n" for n in range(1, 200_001)) + "x" * 700_000
    assert len(result["output"]) < 31_000


def test_view_follows_a_command_whose_caller_left(sandbox):
    sandbox.sh("mkfifo /tmp/go")
    with stream(sandbox, "exec", command="echo a; cat /tmp/go; echo b") as events:
        session = next(events)[1]["session_id"]
    with stream(sandbox, "view", id=session) as events:
        assert next(events)[0] == "started"
        assert next(events) == ("output", {"output": "a\n"})
        sandbox.sh(": > /tmp/go")
        output, result = rest(events)
    assert (output, result["status"]) == ("b\n", "completed")

    idle = sandbox.sdk.shell.create_session().data.session_id
    with stream(sandbox, "view", id=idle) as events:
        assert rest(events)[1]["command"] is None


def test_a_stream_ends_when_a_call_would_answer(sandbox):
    with stream(sandbox, "exec", command="read -p 'Name? ' name") as events:
        output, result = rest(events)
    assert output == "Name? " and result["waiting_for_input"]
    with stream(sandbox, "exec", command="sleep 300", timeout=0.1) as events:
        assert rest(events)[1]["status"] == "running"
    unknown = sandbox.http.post("/v1/shell/view", json={"id": "none"}, headers=ACCEPT)
    assert unknown.status_code == 404
    plain = sandbox.http.post("/v1/shell/exec", json={"command": "echo a", "as_events": True})
    assert plain.json()["data"]["exit_code"] == 0


def test_a_streamed_command_is_judged(server):
    rule = {"name": "never", "match": {"command": "touch"}, "action": "deny"}
    with server.create(policy={"extends": "dev", "rules": [rule]}) as sandbox:
        with stream(sandbox, "exec", command="touch f") as events:
            output, result = rest(events)
        assert result["exit_code"] == 126 and "`never`" in output
        assert sandbox.sh("ls") == ""
