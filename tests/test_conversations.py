"""/api/conversations, with the built-in agent and a scripted model."""

import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from conversations import Conversation, until
from harness import PATIENCE, Belljar, eventually
from scripted_model import Answer, Call, ScriptedModel, shell, steps

DONE = Answer("Done.")
# Runs until the test lets it go.
HELD = "echo x >> count; until [ -e go ]; do sleep 0.05; done"
GUARDED = {"effect": "write", "target_path": "guarded"}
CAREFUL = {"rules": [{"name": "careful", "match": GUARDED, "action": "ask"}]}


@pytest.fixture(scope="module")
def model():
    with ScriptedModel(steps()) as model:
        yield model


@pytest.fixture(scope="module")
def server(model):
    with Belljar() as belljar:
        yield belljar.serve(env=model.env("anthropic"))


@pytest.fixture
def project(server, request):
    return server.belljar.mkdir(f"projects/{request.node.name}")


@pytest.fixture
def start(server, model, project):
    """Starts a conversation on the test's own project, with a model that gives `answers`."""

    def start(*answers, message="task", **spec):
        model.script = steps(*answers)
        model.requests.clear()
        return Conversation.start(server, message, sandbox={"workspace": project.name, **spec})

    return start


def names(project):
    return sorted(path.name for path in project.iterdir())


def test_a_turn_is_streamed_resumed_and_exported(start, project):
    first = Answer("Writing.", shell("echo hi | tee a").calls, thought="Easy.")
    conversation = start(first, DONE, message=None)
    with conversation.stream() as items:
        conversation.post("messages", text="write a file\nplease")
        seen = until(items, "turn_ended")
    events = [item for item in seen if "seq" in item]
    assert [event["type"] for event in events if event["kind"] == "conversation"] == [
        *("message", "turn_started", "heard"),
        *("usage", "step", "thought", "reply", "call", "outcome"),
        *("usage", "step", "reply", "turn_ended"),
    ]
    [action] = [event for event in events if event.get("command")]
    assert (action["command"], action["actor"]) == ("echo hi | tee a", f"agent:{conversation.id}")
    assert [path["path"] for event in events for path in event.get("paths", [])] == ["a"]
    assert conversation.events()[: len(events)] == events
    with conversation.stream(**{"Last-Event-ID": str(action["seq"])}) as items:
        assert until(items, "turn_ended") == events[events.index(action) + 1 :]
    page = conversation.http.get(f"{conversation.path}/events", params={"limit": 3}).json()
    assert (page["items"], page["next"]) == (events[:3], str(events[2]["seq"]))

    info = conversation.info()
    assert (info["status"], info["stop"], info["title"]) == ("idle", "finished", "write a file")
    assert [info["usage"][name] for name in ("steps", "input_tokens", "cost")] == [2, 200, None]


def test_text_arrives_before_its_answer_is_whole(start):
    seen = threading.Event()
    answer = Answer("An answer.", shell(": " + "long " * 1000).calls, hold=seen)
    conversation = start(answer, DONE, message=None)
    with conversation.stream() as items:
        conversation.post("messages", text="task")
        assert until(items, "reply")[-1] == {"type": "reply", "text": "An an"}
        assert conversation.entries("reply") == []
        seen.set()
        until(items, "turn_ended")
    assert [entry["text"] for entry in conversation.entries("reply")] == ["An answer.", "Done."]


def test_a_message_joins_the_running_turn(start, model, project):
    conversation = start(shell(HELD), DONE)
    eventually((project / "count").exists)
    conversation.post("messages", text="also this")
    (project / "go").touch()
    assert conversation.wait() == "finished"
    kinds = [kind for kind, _, _ in model.requests[-1].parts]
    assert kinds == ["system", "user", "call", "result", "user"]
    assert len(conversation.entries("turn_ended")) == 1


def test_an_interrupt_ends_even_a_stubborn_command(start, model, project):
    stubborn = shell("sh -c 'trap \"\" INT; touch count; sleep 601'")
    conversation = start(shell("export K=v"), stubborn, shell("pgrep -x sleep; echo $K"), DONE)
    eventually((project / "count").exists)
    info = conversation.post("interrupt")
    assert (info["status"], info["stop"]) == ("idle", "interrupted")
    assert conversation.say("go on") == "finished"
    assert model.requests[-1].results[-1] == "v\n[exit code 0]"
    conversation.assert_each_call_has_one_outcome()


def test_a_message_that_a_budget_cut_off_starts_the_next_turn(server, model, project):
    model.script = steps(shell(HELD), DONE)
    fields = {"sandbox": {"workspace": project.name}, "budget": {"steps": 1}}
    conversation = Conversation.start(server, "task", **fields)
    eventually((project / "count").exists)
    conversation.post("messages", text="also this")
    (project / "go").touch()
    conversation.wait()
    stops = [entry["stop"] for entry in conversation.entries("turn_ended")]
    assert stops == ["step_budget", "finished"]


def test_an_idle_conversation_is_let_go_and_taken_up_again(install, model):
    belljar = install(settings='[sandbox]\nidle_timeout = "1s"')
    model.script = steps(shell("export K=v"), DONE, shell("echo $K"), DONE)
    server = belljar.serve(env=model.env())
    conversation = Conversation.start(server, "task", sandbox={"workspace": "main"})
    conversation.wait()

    def command_line_goes_on():
        done = belljar.run("agent", "--continue", "more", env=model.env())
        assert done.returncode == 0 or "another process holds" in done.stderr, done
        return done.returncode == 0

    eventually(command_line_goes_on)
    assert model.requests[-1].results[-1] == "v\n[exit code 0]"
    assert len(conversation.entries("turn_ended")) == 2


def test_pause_and_resume(start, model, project):
    conversation = start(Answer(calls=shell(HELD).calls + shell("touch next").calls), DONE)
    eventually((project / "count").exists)
    conversation.post("pause")
    (project / "go").touch()
    assert conversation.wait("paused") == "paused"
    conversation.post("messages", text="meanwhile")
    assert conversation.info()["status"] == "paused" and len(model.requests) == 1
    conversation.post("resume")
    assert conversation.wait() == "finished"
    assert model.requests[-1].results == ["[exit code 0]"]
    assert model.requests[-1].texts("user") == ["task", "meanwhile"]
    assert names(project) == ["count", "go"]


WRITE = {"command": "create", "path": "/workspace/guarded", "file_text": "x"}


@pytest.mark.parametrize("choice", ["once", "deny"])
@pytest.mark.parametrize(
    "call",
    [*shell("echo x > guarded").calls, Call("sandbox_str_replace_editor", WRITE)],
    ids=["command", "file"],
)
def test_an_approval_costs_no_model_call(start, server, model, project, call, choice):
    conversation = start(Answer(calls=[call]), DONE, policy=CAREFUL)
    conversation.wait("waiting")
    waiting = {"sandbox": conversation.info()["sandbox"]}
    [request] = server.http.get("/api/approvals", params=waiting).json()["items"]
    answer = {"choice": choice, "note": "use another name"}
    server.http.post(f"/api/approvals/{request['id']}", json=answer).raise_for_status()
    assert conversation.wait() == "finished"
    [result] = model.requests[-1].results
    assert len(model.requests) == 2 and "waiting" not in result
    assert names(project) == (["guarded"] if choice == "once" else [])
    assert choice == "once" or "use another name" in result


def test_rewind_takes_conversation_and_files_back_together(start, model, project):
    answers = [shell("echo 1 > a"), shell("echo 2 > a; touch b; cd /tmp"), DONE]
    conversation = start(*answers, shell("touch /workspace/c"), DONE, shell("pwd"), DONE, DONE)
    conversation.wait()
    conversation.say("second")
    (project / "mine").touch()

    conversation.post("rewind", to=conversation.entries("message")[1]["seq"])
    assert names(project) == ["a", "b", "mine"]

    second_call = conversation.entries("call")[1]["seq"]
    (project / "a").write_text("edited by hand")
    refused = conversation.http.post(f"{conversation.path}/rewind", json={"to": second_call})
    assert refused.status_code == 409 and names(project) == ["a", "b", "mine"]
    assert len(conversation.entries("rewound")) == 1
    conversation.post("rewind", to=second_call, force=True)
    assert names(project) == ["a", "mine"] and (project / "a").read_text() == "1\n"
    conversation.say("instead")
    task, instead = model.requests[-1].texts("user")
    assert task == "task" and "shell is a new one" in instead and instead.endswith("instead")
    assert model.requests[-1].results == ["[exit code 0]", "/workspace\n[exit code 0]"]

    conversation.post("rewind", to=conversation.entries("message")[0]["seq"])
    conversation.say("afresh")
    assert names(project) == ["mine"] and model.requests[-1].texts("user") == ["afresh"]


def test_a_fork_goes_its_own_way(start, server, model, project):
    source = start(shell("echo 1 > a"), DONE, shell("cat a; rm a"), DONE, DONE)
    source.wait()
    fork = Conversation(server, source.post("fork")["id"])
    assert fork.say("fork") == "finished" and fork.info()["draft"]
    assert model.requests[-1].results == ["[exit code 0]", "1\n[exit code 0]"]
    source.say("source")
    assert model.requests[-1].texts("user") == ["task", "source"] and names(project) == ["a"]


def test_a_second_on_one_project_gets_a_draft_which_delete_spares(start, server, project):
    first = start(message=None)
    second = start(shell("touch theirs"), DONE)
    second.wait()
    assert [it.info()["draft"] for it in (first, second)] == [False, True]
    assert names(project) == []
    draft = f"/api/sandboxes/{second.info()['sandbox']}"
    assert server.http.delete(second.path).status_code == 409
    server.http.post(f"{draft}/apply").raise_for_status()
    with second.stream() as items:
        server.http.delete(second.path).raise_for_status()
        assert list(items)
    assert [server.http.get(path).status_code for path in (second.path, draft)] == [404, 404]
    assert names(project) == ["theirs"]


def test_two_share_a_sandbox_and_not_a_shell(server, model):
    model.script = steps(shell("touch a; cd /tmp"), DONE, shell("ls"), DONE)
    with server.create() as sandbox:
        both = [Conversation.start(server, share=sandbox.id) for _ in range(2)]
        assert [it.say(it.id) for it in both] == ["finished"] * 2
        assert model.requests[-1].results == ["a\n[exit code 0]"]
        assert [entry["text"] for entry in both[0].entries("message")] == [both[0].id]
        for conversation in both:
            server.http.delete(conversation.path).raise_for_status()
        assert sandbox.sh("ls") == "a\n"


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_goes_on_after_a_restart(belljar, model, how):
    setup = shell("mkdir d; cd d; export K=v")
    model.script = steps(setup, shell(HELD), shell("echo $K $PWD"), DONE, DONE)
    server = belljar.serve(env=model.env())
    conversation = Conversation.start(server, "task", sandbox={"workspace": "main"})
    count = belljar.workspace / "d/count"
    eventually(lambda: count.exists() and count.read_text())
    conversation.post("messages", text="sent before the end")
    server.stop(how)
    server.start()

    assert conversation.wait() == "finished"
    _, lost, after = model.requests[-1].results
    assert "was not repeated" in lost and after.startswith("v /workspace/d\n")
    assert conversation.say("next") == "finished"
    assert model.requests[-1].texts("user") == ["task", "sent before the end", "next"]
    assert count.read_text() == "x\n"
    conversation.assert_each_call_has_one_outcome()


def test_retention_spares_a_conversation_until_it_is_deleted(install, model):
    belljar = install(settings='[log]\nmax_size = "1K"')
    model.script = lambda request: DONE
    assert belljar.run("agent", "the first task", env=model.env()).returncode == 0

    def is_in_log():
        belljar.run("run", "--", "sh", "-c", "for i in $(seq 30); do /bin/true; done")
        assert belljar.run("gc").returncode == 0
        return "the first task" in belljar.run("log", "--json").stdout

    assert is_in_log()
    [conversation] = json.loads(belljar.run("conversations", "--json").stdout)
    belljar.run("conversations", "rm", conversation["id"])
    assert not is_in_log()


def test_a_hundred_at_once(belljar, model):
    everyone = threading.Barrier(100)

    def script(request):
        if not request.results:
            return shell(f"echo {request.texts('user')[0]} > name; cat *")
        everyone.wait(3 * PATIENCE)
        return Answer(request.results[0].split()[0])

    model.script = script
    server = belljar.serve(env=model.env())
    with ThreadPoolExecutor(4) as pool:
        started = list(pool.map(lambda n: Conversation.start(server, f"n{n}"), range(100)))
    for number, conversation in enumerate(started):
        assert conversation.wait() == "finished"
        assert [entry["text"] for entry in conversation.entries("reply")] == [f"n{number}"]
    first = server.http.get("/api/conversations", params={"limit": 60}).json()
    rest = server.http.get("/api/conversations", params={"after": first["next"]}).json()
    listed = [item["id"] for item in first["items"] + rest["items"]]
    assert sorted(listed) == sorted(it.id for it in started) and rest["next"] is None


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"message": " "}, "message"),
        ({"message": "x" * (1 << 20) + "x"}, "message"),
        ({"share": "default", "sandbox": {}}, "share"),
        ({"sandbox": {"workspace": "../home"}}, "workspace"),
        ({"budget": {"steps": -1}}, "budget.steps"),
        ({"model": "gemini/../x"}, "model"),
        ({"prompt": "x"}, "prompt"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_names_its_field(server, body, field):
    reply = server.http.post("/api/conversations", json=body)
    assert reply.status_code == 422 and field in reply.text


def test_a_sandboxs_own_key_cannot_reach_conversations(server):
    conversation = Conversation.start(server)
    made = server.http.post(f"/api/sandboxes/{conversation.info()['sandbox']}/keys")
    headers = {"Authorization": f"Bearer {made.raise_for_status().json()['key']}"}
    for path in ("/api/conversations", conversation.path, f"{conversation.path}/export"):
        assert server.http.get(path, headers=headers).status_code == 403
