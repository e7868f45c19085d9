"""`belljar acp` under the official client library, and agents that the settings name."""

import asyncio
import json
from pathlib import Path

import acp
import pytest
from acp.schema import ResourceContentBlock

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
