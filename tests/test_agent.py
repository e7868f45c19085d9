"""`belljar agent` and the built-in agent, against a scripted model."""

import base64
import json
import signal
import socket
import subprocess
from subprocess import PIPE

import pexpect
import pytest

from harness import PATIENCE, eventually
from scripted_model import KEY, PROTOCOLS, SIGNATURE, Answer, Call, ScriptedModel, shell, steps
from test_real_project import PACKAGE, source_package

DONE = Answer("Done.")
EDITOR = "sandbox_str_replace_editor"
AT_ONCE = {"retry-after": "0"}


@pytest.fixture
def model():
    with ScriptedModel(steps()) as model:
        yield model


@pytest.fixture
def agent(belljar, model):
    """Runs `belljar agent` with no terminal, on a model that gives `answers`."""

    def run(*args, answers=None, protocol="openai", env=None, code=0):
        if answers:
            model.script = steps(*answers)
        env = model.env(protocol) | (env or {})
        done = belljar.run("agent", *args, env=env, start_new_session=True)
        assert done.returncode == code, done.stdout + done.stderr
        return done

    return run


def entries(done, type):
    events = map(json.loads, done.stdout.splitlines())
    return [event for event in events if event.get("type") == type]


def rate_limit(protocol):
    if protocol != "gemini":
        return Answer("slow down", status=429, headers=AT_ONCE)
    details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "0s"}]
    return Answer("slow down", status=429, error={"details": details})


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_repairs_a_real_project_despite_faults(belljar, model, agent, protocol):
    subprocess.run(
        ["tar", "--no-same-owner", "-xf", source_package()], cwd=belljar.projects, check=True
    )
    belljar.workspace = project = belljar.projects / PACKAGE
    source = project / "src/toposort.py"
    right, wrong = "raise CircularDependencyError(data)", "return  # no cycle"
    original = source.read_text()
    source.write_text(broken := original.replace(right, wrong))
    test = "PYTHONPATH=src python3 -B test/test_toposort.py"
    edit = {"path": "/workspace/src/toposort.py", "old_str": wrong, "new_str": right}
    never = shell("touch from-a-cut-stream").calls

    done = agent(
        "fix the failing test",
        protocol=protocol,
        answers=[
            rate_limit(protocol),
            Answer("First the tests.", shell(test).calls, thought="See what fails."),
            Answer(calls=never, cut="cleanly"),
            Answer("overloaded", status=503, headers=AT_ONCE),
            Answer(calls=[Call(EDITOR, '{"command": "str_replace", "path": ')]),
            Answer(calls=[Call("no_such_tool", {}), Call(EDITOR, {"command": "view"})]),
            Answer("Now the", never, cut="hang-up"),
            Answer(calls=[Call(EDITOR, {"command": "str_replace", **edit}), *shell(test).calls]),
            Answer("Cycles raise an error again."),
        ],
    )

    first, *_, unknown, incomplete, _, last = model.requests[-1].results
    assert "FAIL: test_cycle" in first and first.endswith("[exit code 1]")
    assert "no tool" in unknown and "path" in incomplete
    assert last.endswith("OK\n[exit code 0]")
    assert source.read_text() == original
    assert not (project / "from-a-cut-stream").exists()
    assert done.stdout.count("First the tests.") == 1
    assert done.stdout.count("trying again in 0.0 s") == 2
    assert done.stdout.count("trying again") == 4
    assert f"$ {test}\n" in done.stdout and f"+        {right}\n" in done.stdout
    assert "1 modified. `belljar undo --turn` takes it back" in done.stderr
    sent = json.dumps(model.requests[-1].body)
    assert ("See what fails." if protocol == "openai" else SIGNATURE) in sent
    assert sent.count("cache_control") == (2 if protocol == "anthropic" else 0)

    assert belljar.run("undo", "--turn").returncode == 0
    assert source.read_text() == broken


def test_continues_with_its_history_and_shell_and_undoes_turn_by_turn(belljar, model, agent):
    setup = "mkdir sub && cd sub && export COLOUR=green && echo 1 > one"
    agent("first", answers=[shell(setup), shell("echo 2 > two"), DONE])
    agent("--continue", "a question", answers=[DONE])
    agent("-c", "third", answers=[shell("echo $COLOUR > three"), DONE])
    assert model.requests[-1].texts("user") == ["first", "a question", "third"]
    assert (belljar.workspace / "sub/three").read_text() == "green\n"
    assert "has finished" in agent("--continue", code=1).stderr
    assert belljar.run("ls", "--quiet").stdout == ""

    (belljar.workspace / "mine").write_text("kept")
    assert belljar.run("diff", "--turn", "--summary").stdout.split()[:2] == ["added", "sub/three"]
    for left in (["mine", "one", "sub", "two"], ["mine"]):
        assert belljar.run("undo", "--turn").returncode == 0
        assert sorted(path.name for path in belljar.workspace.rglob("*")) == left
    assert "no agent's turn" in belljar.run("undo", "--turn").stderr


def test_lists_replays_rewinds_and_deletes(belljar, model, agent):
    agent("make files", answers=[shell("touch a"), shell("touch b"), Answer("Made \x1b[2Jthem.")])
    [listed] = json.loads(belljar.run("conversations", "--json").stdout)
    assert "finished" in belljar.run("conversations").stdout
    shown = belljar.run("conversations", "show", listed["id"][:4]).stdout
    assert "> make files" in shown and "added b" in shown and "\x1b" not in shown
    assert "make files" in belljar.run("log").stdout

    number = shown.split("]\n$ touch b")[0].rsplit("[", 1)[1]
    assert "removed   b" in belljar.run("conversations", "rewind", "--to", number).stdout
    agent("--continue", answers=[DONE])
    assert len(model.requests[-1].results) == 1
    assert [path.name for path in belljar.workspace.iterdir()] == ["a"]
    assert belljar.run("conversations", "rm", listed["id"]).returncode == 0
    assert "no agent has worked" in agent("--continue", code=1).stderr


def test_a_draft_leaves_the_project_alone_until_it_is_applied(belljar, agent):
    agent("--draft", "task", answers=[shell("touch a"), DONE])
    told = agent("--continue", "more", answers=[shell("touch b"), DONE]).stderr
    assert "2 added. The project is as it was" in told and not any(belljar.workspace.iterdir())
    assert belljar.run("apply", told.split("Apply:")[1].split()[2]).returncode == 0
    assert sorted(path.name for path in belljar.workspace.iterdir()) == ["a", "b"]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_goes_on_after_a_signal_and_repeats_nothing(belljar, model, agent, how):
    slow = shell("echo $K >> count; sleep 600")
    model.script = steps(shell("mkdir d; cd d; export K=v"), slow, shell("echo $K $PWD"), DONE)
    count = belljar.workspace / "d/count"
    with belljar.popen("agent", "task", env=model.env(), stdout=PIPE) as process:
        eventually(lambda: count.exists() and count.read_text())
        process.send_signal(how)
        shown = process.communicate(timeout=PATIENCE)[0]
    if how == signal.SIGINT:
        assert process.returncode == 130 and "Interrupted" in shown and "+v" in shown
    agent("--continue")
    _, lost, after = model.requests[-1].results
    assert "may have run" in lost and after.startswith("v /workspace/d\n")
    assert count.read_text() == "v\n"


def test_asks_on_the_terminal(belljar, model):
    model.script = steps(shell("touch made"), DONE)
    policy = belljar.folder / "careful.yaml"
    policy.write_text("rules:\n- {name: careful, match: {command: touch}, action: ask}\n")
    options = belljar.process_options(model.env() | {"TERM": "xterm"})
    arguments = ["agent", "--policy", str(policy), "task"]
    terminal = pexpect.spawn(
        str(belljar.binary), arguments, cwd=options["cwd"], env=options["env"], timeout=PATIENCE
    )
    terminal.expect("Your answer, then Enter")
    assert len(model.requests) == 1
    terminal.send("y\r")
    terminal.expect("undo --turn")
    terminal.expect(pexpect.EOF)
    assert terminal.wait() == 0 and (belljar.workspace / "made").exists()
    assert model.requests[-1].results == ["[exit code 0]"]


def test_a_refusal_goes_back_with_its_reason(belljar, model, agent):
    agent("--policy", "read-only", "task", answers=[shell("touch made"), DONE])
    [result] = model.requests[-1].results
    assert "belljar: denied" in result and "/workspace/made" in result
    assert not (belljar.workspace / "made").exists()


def test_the_key_reaches_only_the_model(belljar, model, agent):
    look = shell("env; cat /proc/*/environ 2>/dev/null | tr '\\0' '\\n'")
    agent("task", answers=[look, Answer(f"bad key {KEY}", status=401)], code=1)
    assert model.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert "HOME=" in model.requests[1].results[0] and KEY not in model.requests[1].results[0]
    search = subprocess.run(["grep", "-rqF", KEY, belljar.home], check=False)
    assert search.returncode == 1


def test_the_usual_key_goes_only_to_its_own_provider(belljar, model, agent):
    unset = dict.fromkeys(model.env())
    usual = {"ANTHROPIC_API_KEY": "usual-made-up-key", "ANTHROPIC_BASE_URL": model.url}
    agent("task", answers=[DONE], env=unset | usual)
    assert model.requests[-1].headers["x-api-key"] == "usual-made-up-key"
    agent("task", answers=[DONE], protocol="anthropic", env=usual | {"BELLJAR_MODEL_KEY": None})
    assert model.requests[-1].headers["x-api-key"] == "none"


def test_openais_own_models_get_its_responses_protocol(model, agent):
    usual = {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": f"{model.url}/v1"}
    env = dict.fromkeys(model.env()) | usual
    done = agent("task", answers=[shell("echo hi", "Trying."), DONE], env=env)
    last = model.requests[-1]
    assert last.protocol == "responses" and last.body["prompt_cache_key"]
    assert last.results == ["hi\n[exit code 0]"] and "Done.\n" in done.stdout


def test_is_told_the_rules_and_its_notes(belljar, model, agent):
    (belljar.workspace / "AGENTS.md").write_bytes(b"\xef\xbb\xbfUse tabs.\r\nNo emoji.\r\n")
    agent("task", answers=[Answer(calls=[Call("remember", {"notes": "Run make check."})]), DONE])
    agent("another", answers=[DONE])
    [system] = model.requests[-1].texts("system")
    assert "\n\nUse tabs.\nNo emoji.\n" in system and system.endswith("Run make check.")
    belljar.workspace = belljar.mkdir("projects/other")
    agent("elsewhere", answers=[DONE])
    assert "make check" not in model.requests[-1].texts("system")[0]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_is_shown_an_image_if_it_takes_one(belljar, model, agent, protocol):
    pixel = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4"
    pixel += "nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
    (belljar.workspace / "a.png").write_bytes(base64.b64decode(pixel))
    view = Answer(calls=[Call(EDITOR, {"command": "view", "path": "/workspace/a.png"})])
    blind = Answer("this model takes no images", status=400)
    agent("look", answers=[view, blind, DONE], protocol=protocol)
    assert [pixel in json.dumps(it.body) for it in model.requests] == [False, True, False]


def test_json_mode(belljar, model, agent):
    def action(command, wait=True):
        return json.dumps({"thought": "Next.", "command": command, "wait": wait})

    answers = [
        "I would run ls.",
        f"Sure:\n```json\n{action('sleep 600', wait=False)}\n```",
        action("read name; echo hi $name > greeting"),
        action("you"),
        json.dumps({"thought": "Greeted.", "command": ""}),
    ]
    done = agent("--json-mode", "task", answers=[Answer(text) for text in answers])
    last = model.requests[-1]
    _, malformed, background, asking, _ = last.texts("user")
    assert "nothing ran" in malformed and "running" in background and "for input" in asking
    assert not last.tools and "Greeted.\n" in done.stdout
    assert (belljar.workspace / "greeting").read_text() == "hi you\n"


@pytest.mark.parametrize("announced", [True, False])
def test_condenses_when_the_context_fills(belljar, model, agent, announced):
    belljar.configure("[agent]\ncontext_tokens = 20000")
    work = [shell(f"echo step{number}; seq 300") for number in range(6)]
    if announced:
        work[-1].input_tokens = 16_000
    else:
        work.append(Answer("prompt is too long: 9000 tokens > 8192 maximum", status=400))
    agent("the task", answers=[*work, Answer("THE SUMMARY"), DONE], protocol="anthropic")
    asked, last = model.requests[-2:]
    assert not asked.tools and "step0" in asked.texts("user")[0]
    [summary] = last.texts("user")
    assert "THE SUMMARY" in summary and summary.endswith("the task")
    assert "step5" in last.results[-1] and "step0" not in json.dumps(last.body)

    agent("--continue", "more", answers=[DONE], protocol="anthropic")
    assert model.requests[-1].results == last.results


def test_a_model_that_repeats_itself_is_warned_and_then_stopped(model, agent):
    model.script = lambda _: shell("false")
    assert "repeating itself" in agent("task", code=1).stdout
    assert len(model.requests) == 6
    assert "same steps" in model.requests[4].texts("user")[-1]


def test_a_gap_in_the_numbers_of_calls_runs_nothing_twice(belljar, agent):
    twice = shell("echo x >> count").calls * 2
    agent("task", answers=[Answer(calls=twice, first_index=1), DONE])
    assert (belljar.workspace / "count").read_text() == "x\nx\n"


def test_a_refused_budget_is_not_kept(agent):
    agent("task", answers=[DONE, DONE])
    assert "agent.prices" in agent("--continue", "--max-cost=1", "next", code=1).stderr
    agent("--continue", "next")


def test_budgets(belljar, model, agent):
    belljar.configure('[agent.prices."openai/script"]\ninput = 10\noutput = 100\ncache_read = 1')
    model.script = lambda request: Answer(
        calls=shell(f"echo {len(request.results)}").calls, input_tokens=1000, cached_tokens=800
    )
    [end] = entries(agent("--json", "--max-steps", "3", "task", code=1), "turn_ended")
    assert (end["stop"], end["usage"]["steps"]) == ("step_budget", 3)
    assert end["usage"]["cost"] == pytest.approx(3 * (200 * 10 + 800 * 1 + 10 * 100) / 1e6)
    [end] = entries(agent("--json", "--max-cost", "0.005", "task", code=1), "turn_ended")
    assert (end["stop"], end["usage"]["steps"]) == ("cost_budget", 2)
    timed = agent("--json", "--max-time", "1s", "task", answers=[shell("sleep 600")], code=1)
    assert entries(timed, "turn_ended")[0]["stop"] == "time_budget"


@pytest.mark.parametrize(
    ("answer", "shown"),
    [
        (Answer("no credit", status=429, error={"code": "insufficient_quota"}), "no credit"),
        (Answer("later", status=429, headers={"retry-after": "3600"}), "429: later"),
        (Answer("broken", status=500, headers={"x-should-retry": "false"}), "500: broken"),
        (Answer("maximum context length is 8", status=400), "do not fit the model's context"),
        (Answer(calls=[Call("any", "x" * 100_000)] * 43), "more than 4 MiB"),
        (Answer("No.", stop="refusal"), "Declined by the model"),
    ],
)
def test_what_is_not_retried(model, agent, answer, shown):
    assert shown in agent("task", answers=[answer], code=1).stdout
    assert len(model.requests) == 1


def test_a_server_that_is_not_there(agent):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        shown = agent("task", env={"BELLJAR_MODEL_URL": url}, code=1).stdout
    assert f"Failed: openai/script at {url} failed (Connection refused" in shown


@pytest.mark.parametrize(
    ("args", "env", "told"),
    [
        (["task"], {"BELLJAR_MODEL": None}, "Set ANTHROPIC_API_KEY"),
        (["--model", "gpt", "task"], {}, "is not PROVIDER/NAME"),
        (["--model", "anthropic/x", "task"], {}, "needs a key in ANTHROPIC_API_KEY"),
        (["task"], {"BELLJAR_MODEL_URL": "localhost:1"}, "its URL must be"),
        (["--max-cost", "1", "task"], {}, "agent.prices"),
        (["--max-steps", "0", "task"], {}, "budget.steps"),
        (["--agent", "nobody", "task"], {}, "nobody"),
        ([" "], {}, "the task is empty"),
    ],
)
def test_bad_input_makes_nothing(belljar, agent, args, env, told):
    assert told in agent(*args, env=env, code=1).stderr
    assert belljar.run("conversations", "--json").stdout == "[]\n"
