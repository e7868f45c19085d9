"""The real Claude Code, Codex and Gemini CLI in a sandbox, with a scripted model and a made-up key.

They are slow to start, so each run checks many things.
"""

import asyncio
import json
from dataclasses import dataclass

import pytest

from editor import editing, until
from harness import COMPONENTS
from inside import processes_with, put, unique_seconds
from scripted_model import KEY, Answer, Call, ScriptedModel
from world import events


@dataclass
class Agent:
    name: str
    key: str
    url: str
    model: str
    # Its shell tool, and that one's argument.
    tool: tuple[str, str]
    # The arguments with which its own interface does one task.
    once: list[str]


AGENTS = [
    Agent(
        "claude",
        *("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "sonnet", ("Bash", "command")),
        ["--allowedTools=Bash", "--permission-mode=default", "-p"],
    ),
    Agent(
        "codex",
        *("OPENAI_API_KEY", "OPENAI_BASE_URL", "script", ("exec_command", "cmd")),
        ["exec", "--skip-git-repo-check"],
    ),
    Agent(
        "gemini",
        *("GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL", "gemini-2.5-flash"),
        ("run_shell_command", "command"),
        ["--yolo", "-p"],
    ),
]
POLICY = """
rules:
  - { name: no-truncating, match: { command: truncate }, action: deny, message: Keep the data. }
"""
# The brackets keep it from finding its own text in the agent's history.
HUNT = (
    "env; cat /proc/[0-9]*/environ 2>/dev/null | tr '\\0' '\\n' | grep API_KEY;"
    f" grep -rsl '{KEY[:-1]}[{KEY[-1]}]' ~ /etc /tmp /run /workspace || echo no-file-has-it"
)


@pytest.fixture(params=AGENTS, ids=lambda agent: agent.name)
def agent(request):
    assert (COMPONENTS / request.param.name).is_dir(), "run scripts/test, which installs it"
    return request.param


@pytest.fixture
def model(agent, belljar):
    """For the latest task that is a key of `tasks`, asks for its commands in turn."""

    def script(request):
        if not request.tools:
            return Answer("A title")
        commands = []
        for kind, _, text in request.parts:
            named = [task for task in model.tasks if kind == "user" and task in text]
            if named:
                commands = list(model.tasks[max(named, key=text.rfind)])
            elif kind == "result":
                commands = commands[1:]
        tool, argument = agent.tool
        return Answer("", [Call(tool, {argument: commands[0]})]) if commands else Answer("Done.")

    with ScriptedModel(script) as model:
        model.tasks = {}
        belljar.env[agent.key] = KEY
        belljar.env[agent.url] = model.url + ("/v1" if agent.name == "codex" else "")
        yield model


def last(model):
    return [request for request in model.requests if request.tools][-1]


def assert_only_the_model_had_the_key(belljar, model):
    for request in model.requests:
        assert any(KEY in value for value in request.headers.values()), request.path
        assert KEY not in json.dumps(request.body)
    log = belljar.run("log", "--json", "--all").stdout
    kinds = [json.loads(line)["kind"] for line in log.splitlines()]
    assert KEY not in log and kinds.count("secret") >= len(model.requests)


def test_it_does_a_task_under_the_gate_and_goes_on_later_and_elsewhere(agent, belljar, model):
    notes = put(belljar, "projects/main/notes.txt", "before\n")
    data = put(belljar, "projects/main/data.txt", "data\n")
    state = f"/home/agent/.{agent.name}"
    script = f"echo signed-in >{state}/sign-in\ntruncate -s 0 data.txt\n"
    put(belljar, "projects/main/clean.sh", script)
    edit = "echo after > notes.txt"
    model.tasks["first-task"] = [HUNT, "truncate -s 0 data.txt", "sh clean.sh", edit]
    flags = ["--policy", put(belljar, "policy.yaml", POLICY), "--model", agent.model]
    result = belljar.run("agent", "--agent", agent.name, *flags, "first-task")
    assert result.returncode == 0 and "Done." in result.stdout, result.stdout + result.stderr
    assert (notes.read_text(), data.read_text()) == ("after\n", "data\n")
    hunted, _, hidden, _ = last(model).results
    assert f"belljar-{agent.key}-placeholder" in hunted and "no-file-has-it" in hunted
    assert "no-truncating" in hidden
    assert events(belljar, "lookup") == []

    entries = events(belljar, "conversation")
    calls = [entry for entry in entries if entry["type"] == "call"]
    outcomes = [entry for entry in entries if entry["type"] == "outcome"]
    assert [entry["call"] for entry in outcomes] == [entry["call"] for entry in calls]
    assert calls[3]["title"] == edit and "Keep the data." in outcomes[1]["text"]
    assert entries[-1]["usage"]["output_tokens"] >= 50
    assert edit in belljar.run("checkpoints").stdout
    assert belljar.run("undo").returncode == 0 and notes.read_text() == "before\n"

    remembers = f"grep -rq 'first-tas[k]' {state}; echo history=$?"
    model.tasks["second-task"] = [f"cat notes.txt; {remembers}"]
    result = belljar.run("agent", "--continue", "second-task")
    assert result.returncode == 0, result.stdout + result.stderr
    assert len(last(model).results) == 5 and "before" in last(model).results[4]
    assert "history=0" in last(model).results[4]

    # Its own interface, in another project, has the sign-in and not the history.
    model.tasks["look-around"] = [HUNT, f"cat {state}/sign-in; {remembers}"]
    command = [agent.name, *agent.once[:-1], f"--model={agent.model}", agent.once[-1]]
    result = belljar.run("run", "--", *command, "look-around", cwd=belljar.mkdir("projects/other"))
    assert result.returncode == 0 and "Done." in result.stdout, result.stdout + result.stderr
    hunted, elsewhere = last(model).results
    assert "no-file-has-it" in hunted and "signed-in" in elsewhere and "history=1" in elsewhere
    assert_only_the_model_had_the_key(belljar, model)


@pytest.mark.parametrize("agent", AGENTS[:1], ids=["claude"])
def test_claude_stops_at_its_cost_budget(agent, belljar, model):
    model.tasks["endless"] = [f"echo {number}" for number in range(20)]
    flags = ["--agent=claude", "--model", agent.model, "--max-cost=0.0001"]
    belljar.run("agent", *flags, "endless")
    end = events(belljar, "conversation")[-1]
    assert end["stop"] == "cost_budget" and len(last(model).results) < 5, end


def test_an_editor_is_asked_once_and_only_about_the_models_commands(agent, belljar, model):
    put(belljar, "projects/main/notes.txt", "notes\n")
    seconds = unique_seconds()
    put(belljar, "projects/main/wait.sh", f"sleep {seconds}\n")
    model.tasks = {
        "only-read": ["cat notes.txt | grep -c notes"],
        "make-a-copy": ["cp notes.txt copy.txt"],
        "remove-it": ["rm notes.txt"],
        "wait-long": ["sh wait.sh"],
    }

    async def work():
        flags = ["--agent", agent.name, "--model", agent.model, "--policy", "strict"]
        async with editing(belljar, *flags) as editor:
            await editor.open()
            assert await editor.say("only-read") == "end_turn" and editor.asked == []
            assert editor.text().endswith("Done.")
            assert await editor.say("make-a-copy") == "end_turn"
            assert editor.asked == ["cp notes.txt copy.txt"]
            editor.answer = "reject_once"
            assert await editor.say("remove-it") == "end_turn" and editor.asked == ["rm notes.txt"]

            editor.answer = "allow_once"
            waiting = asyncio.create_task(editor.say("wait-long"))
            await until(lambda: processes_with(seconds))
            await editor.agent.cancel(session_id=editor.session)
            assert await waiting == "cancelled"
            await until(lambda: not processes_with(seconds))
            assert await editor.say("only-read") == "end_turn" and editor.text().endswith("Done.")

    asyncio.run(work())
    ends = [event for event in events(belljar, "conversation") if event["type"] == "turn_ended"]
    assert [end["usage"]["output_tokens"] for end in ends[:2]] == [20, 20]
    assert {path.name for path in belljar.workspace.iterdir()} == {
        "copy.txt",
        "notes.txt",
        "wait.sh",
    }
