"""`belljar acp` under the official client library, and agents that the settings name."""

import asyncio
import contextlib
import json
import signal
from pathlib import Path

import acp
import pytest
from acp.schema import ResourceContentBlock

from conversations import Conversation
from editor import editing, until
from harness import eventually
from inside import put
from scripted_model import Answer, ScriptedModel, shell, steps

FAKE = Path(__file__).with_name("fake_acp_agent.py")
SETTINGS = f"""
[sandbox]
mounts = [{{ source = "{FAKE}", target = "/srv/agent.py" }}]
[agents]
fake = {{ command = ["python3", "/srv/agent.py"], state = ".config/fake" }}
keyed = {{ command = ["python3", "/srv/agent.py"], secrets = ["TOKEN"] }}
loading = {{ command = ["sh", "-c", "[ ! -e broken ] && exec python3 /srv/agent.py --loads"] }}
absent = {{ command = ["no-such-agent"] }}
"""


@pytest.fixture(params=["local", "remote"])
def place(request, belljar):
    """Gives the flags for either place, once the installation is set up."""
    return lambda: [] if request.param == "local" else ["--url", belljar.serve().url]


def test_an_editor_drives_the_built_in_agent(belljar, place):
    script = steps(
        shell("echo one > a.txt", "Writing. "),
        shell("rm a.txt"),
        Answer("All done.", thought="It went well."),
        shell("rm a.txt"),
        Answer("Still here."),
    )

    async def work(flags):
        async with editing(belljar, *flags, "--policy", "strict") as editor:
            session = await editor.open()
            link = ResourceContentBlock(
                type="resource_link", name="a.txt", uri=f"file://{belljar.workspace}/a.txt"
            )
            assert await editor.say("write and remove", link) == "end_turn"
            assert editor.asked == ["echo one > a.txt", "rm a.txt"]
            assert editor.text() == "Writing. All done."
            assert editor.text("agent_thought_chunk") == "It went well."
            ended = {update.tool_call_id for update in editor.of("tool_call_update")}
            assert {update.tool_call_id for update in editor.of("tool_call")} == ended

            put(belljar, "projects/main/a.txt", "mine\n")
            editor.answer = None
            waiting = asyncio.create_task(editor.say("again"))
            await until(lambda: editor.asked == ["rm a.txt"])
            await editor.agent.cancel(session_id=session)
            assert await waiting == "cancelled"

        async with editing(belljar, *flags) as editor:
            folder = str(belljar.workspace)
            (listed,) = (await editor.agent.list_sessions(cwd=folder)).sessions
            assert (listed.session_id, listed.title) == (session, "write and remove")
            await editor.agent.load_session(cwd=folder, session_id=session)
            await until(lambda: editor.text("user_message_chunk").endswith("again"))
            assert editor.text() == "Writing. All done."
            editor.session = session
            assert await editor.say("are you there") == "end_turn"
            assert editor.text() == "Still here."

    with ScriptedModel(script) as model:
        belljar.env |= model.env()
        asyncio.run(work(place()))
    assert f"file://{belljar.workspace}/a.txt" in model.requests[0].texts("user")[-1]
    assert (belljar.workspace / "a.txt").read_text() == "mine\n"


def test_an_agents_requests_are_answered_by_the_policy(belljar, place):
    belljar.configure(SETTINGS)

    async def work(flags):
        async with editing(belljar, *flags, "--agent", "fake") as editor:
            await editor.open()
            for task, answer, asked, given in [
                ("run make test", None, [], "is-allow_once"),
                ("run reboot", None, [], "is-reject_once"),
                ("run npm publish", "allow_once", ["npm publish"], "is-allow_once"),
                ("run npm publish", "reject_once", ["npm publish"], "is-reject_once"),
                ("write /srv/a", "allow_always", ["write /srv/a"], "is-allow_once"),
                ("write /srv/a", None, [], "is-allow_once"),
                ("write /workspace/a", None, [], "is-allow_once"),
            ]:
                editor.answer = answer
                assert await editor.say(task) == "end_turn"
                assert (editor.asked, editor.text()) == (asked, given), task
            (edit,) = editor.of("tool_call")
            assert (edit.content[0].path, edit.content[0].new_text) == (
                f"{belljar.workspace}/a",
                "b",
            )

            assert await editor.say("rude") == "end_turn" and editor.text() == "-32601"
            assert editor.of("plan")[0].entries[0].status == "in_progress"
            with pytest.raises(acp.RequestError, match="(?s)exit code 1.*out of luck"):
                await editor.say("crash")
            assert await editor.say("after the crash") == "end_turn"
            past, message = json.loads(editor.text())["heard"]
            assert "User: run make test" in past and message == "after the crash"

            # A second session in the project is no draft while the first is idle.
            await editor.open()
            await editor.say("hello")
            assert json.loads(editor.text())["heard"] == ["hello"]

    asyncio.run(work(place()))


def test_mistakes_are_named(belljar):
    belljar.configure(SETTINGS)
    server = belljar.serve()

    async def failure(task, *flags, env=None):
        async with editing(belljar, *flags, env=env) as editor:
            with pytest.raises(acp.RequestError) as caught:
                await editor.open()
                await editor.say(task)
            return str(caught.value)

    for cause, task, flags in [
        ("there are belljar, claude, codex, gemini, absent", "hi", ["--agent=other"]),
        ("command not found", "hi", ["--agent=absent"]),
        ("belljar secret set TOKEN", "hi", ["--agent=keyed"]),
        ("not signed in", "sign-in", ["--agent=fake"]),
        ("model_variable", "hi", ["--agent=fake", "--model=big"]),
        ("--projects", "hi", ["--agent=fake", "--url", server.url, "--workspace=elsewhere"]),
    ]:
        assert cause in asyncio.run(failure(task, *flags))
    wrong = {"BELLJAR_API_KEY": "not-the-key"}
    assert "key" in asyncio.run(failure("hi", "--url", server.url, env=wrong))
    with ScriptedModel(steps()) as proxy:
        proxied = {"HTTP_PROXY": proxy.url}
        flags = ["--agent=fake", "--url", server.url]
        assert "not signed in" in asyncio.run(failure("sign-in", *flags, env=proxied))
    assert proxy.requests == []
    limited = belljar.run("agent", "--agent=codex", "--max-cost=1", "hi")
    assert "codex reports no cost" in limited.stderr

    lines = ["nonsense", '{"id": 1, "method": "nope"}', '{"id": 2, "method": "session/new"}']
    answers = belljar.run("acp", input="\r\n".join(lines)).stdout.splitlines()
    assert [json.loads(line)["error"]["code"] for line in answers] == [-32700, -32601, -32602]


def test_a_configured_agent_has_its_secret_its_budget_a_pause_and_a_fork(belljar):
    belljar.configure(SETTINGS)
    server = belljar.serve()
    secret = {"value": "a-made-up-value", "hosts": ["a.test"]}
    server.http.put("/api/secrets/TOKEN", json=secret).raise_for_status()
    new = {"agent": "keyed", "budget": {"steps": 3}}
    path = "/api/conversations/" + server.http.post("/api/conversations", json=new).json()["id"]

    def turn(path, text, meanwhile=lambda: None):
        seq = server.http.post(f"{path}/messages", json={"text": text}).json()["seq"]
        meanwhile()

        def entries():
            found = server.http.get(f"{path}/events", params={"after": seq, "limit": 1000}).json()
            found = [event for event in found["items"] if event["kind"] == "conversation"]
            return found if found and found[-1]["type"] == "turn_ended" else None

        return eventually(entries)

    def reply(entries):
        return json.loads(next(entry["text"] for entry in entries if entry["type"] == "reply"))

    first, second = reply(turn(path, "one")), reply(turn(path, "two"))
    assert first["variable"] == "belljar-TOKEN-placeholder"
    assert (second["heard"], second["pid"]) == (["two"], first["pid"])
    assert turn(path, "loop")[-1]["stop"] == "step_budget"

    def pause():
        eventually(lambda: "I am waiting" in server.http.get(f"{path}/export").text)
        server.http.post(f"{path}/pause").raise_for_status()

    assert turn(path, "wait", pause)[-1]["stop"] == "paused"
    server.http.post(f"{path}/resume").raise_for_status()
    eventually(lambda: server.http.get(path).json()["stop"] == "finished")
    assert "Go on with it" in server.http.get(f"{path}/export").text
    fork = "/api/conversations/" + server.http.post(f"{path}/fork").json()["id"]
    assert "User: two" in reply(turn(fork, "three"))["heard"][0]


def heard(conversation):
    return json.loads(conversation.entries("reply")[-1]["text"])["heard"]


@contextlib.asynccontextmanager
async def steady_url(server):
    """One that leads to the server on whichever port it has at present."""

    async def pour(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(1 << 16):
                writer.write(data)

    async def relay(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            theirs = await asyncio.open_connection("127.0.0.1", server.http.base_url.port)
            await asyncio.gather(pour(reader, theirs[1]), pour(theirs[0], writer))

    with contextlib.closing(await asyncio.start_server(relay, "127.0.0.1", 0)) as listener:
        yield f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"


def test_a_turn_and_its_editor_outlive_a_killed_server(belljar):
    belljar.configure(SETTINGS)
    server, count = belljar.serve(), belljar.workspace / "count"
    task = "execute echo x >> count; sleep 600"

    async def work():
        async with (
            steady_url(server) as url,
            editing(belljar, "--url", url, "--agent=loading") as editor,
        ):
            conversation = Conversation(server, await editor.open())
            await editor.say("stored long ago")
            waiting = asyncio.create_task(editor.say(task))
            await until(lambda: editor.of("tool_call") and count.exists() and count.read_text())
            server.stop(signal.SIGKILL)
            server.start()
            assert await waiting == "end_turn"
            assert len(editor.of("tool_call")) == len(editor.of("tool_call_update")) == 1
            past, go_on = heard(conversation)
            assert f"User: {task}" in past and "was not repeated" in past and "Go on" in go_on
            assert "stored long ago" not in past
            conversation.assert_each_call_has_one_outcome()

            conversation.post("pause")
            assert await editor.say("after a pause") == "end_turn"
            assert heard(conversation) == ["after a pause"]

    asyncio.run(work())
    assert count.read_text() == "x\n"


def test_a_session_that_is_taken_up_loses_no_message_and_keeps_to_a_cost(belljar):
    belljar.configure(SETTINGS)

    def turn(*args):
        lines = belljar.run("agent", "--json", *args).stdout.splitlines()
        return {event.get("type"): event for event in map(json.loads, lines)}

    assert turn("--agent=loading", "spend 2")["turn_ended"]["usage"]["cost"] == 2
    broken = put(belljar, "projects/main/broken", "")
    assert turn("--continue", "never delivered")["turn_ended"]["stop"] == "failed"
    broken.unlink()
    assert "User: never delivered" in turn("--continue")["reply"]["text"]
    end = turn("--continue", "--max-cost=5", "spend 11")["turn_ended"]
    assert (end["stop"], end["usage"]["cost"]) == ("cost_budget", 11)


def test_an_unruly_agent_is_held_to_its_limits_and_rewound_by_turns(belljar):
    belljar.configure(SETTINGS)
    server = belljar.serve()
    deaf = Conversation.start(server, "deaf", agent="fake", budget={"steps": 1})
    hasty = Conversation.start(server, "hasty", agent="fake")

    def permission_has_ended():
        events = hasty.events()
        asked = [event["seq"] for event in events if event.get("operation") == "agent.permission"]
        return any(event["kind"] == "result" and event["action"] in asked for event in events)

    eventually(permission_has_ended)
    assert hasty.info()["status"] == "running"

    conversation = Conversation.start(server, "flood", agent="fake", sandbox={"workspace": "main"})
    assert conversation.wait() == "failed"
    assert "more than 64 MiB" in conversation.entries("turn_ended")[0]["error"]
    assert conversation.say("execute touch made") == "finished"
    assert (belljar.workspace / "made").exists()
    conversation.post("rewind", to=conversation.entries("outcome")[0]["seq"])
    assert conversation.entries("rewound")[0]["to"] == conversation.entries("message")[1]["seq"]
    assert not (belljar.workspace / "made").exists()
    assert deaf.wait() == "step_budget"
