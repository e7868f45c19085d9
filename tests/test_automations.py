"""Defining automations, their schedules, and the queue."""

import json
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import pytest

from automating import EXAMPLES, OPEN, Team, github, ignored, started
from harness import Belljar, eventually
from scripted_model import Answer, ScriptedModel

MANUAL, WEBHOOK = {"source": "manual"}, {"source": "webhook"}
CRON = {"source": "cron", "schedule": "0 3 * * *"}
EACH_SECOND = {"source": "cron", "schedule": "* * * * * *"}


@pytest.fixture(scope="module")
def team():
    with Belljar() as belljar:
        yield Team(belljar)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"command": None}, "prompt: give either"),
        ({"command": "echo {{ text }}"}, "command: an event never becomes shell text"),
        ({"env": {"A": "{{ titel }}"}}, 'env.A: "titel" is not one of'),
        ({"promt": "x"}, "unknown field `promt`"),
        ({"trigger": {"source": "slack"}}, "trigger.users: list"),
        ({"trigger": {"source": "github"}}, "trigger.events: name"),
        ({"trigger": WEBHOOK | {"users": ["a"]}}, "trigger.users: it does not apply"),
        ({"trigger": WEBHOOK | {"match": {"payload": {"a": 1}}}}, "trigger.match.payload"),
        ({"trigger": CRON | {"schedule": "61 * * * *"}}, "trigger.schedule"),
        ({"trigger": CRON | {"schedule": "0 0 30 2 *"}}, "trigger.schedule"),
        ({"trigger": CRON | {"timezone": "Mars/Base"}}, "trigger.timezone"),
        ({"repository": "--upload-pack=x"}, "repository: expected"),
        ({"repository": "https://me:pw@example.com/a"}, "without a password"),
        ({"repository": "a/b", "tokens": {"git": "KEY"}}, "tokens.git: "),
        ({"project": "/etc"}, "project: "),
        ({"sandbox": {"mounts": [{"source": "/etc", "target": "/a"}]}}, "mounts: "),
        ({"policy": "lax"}, "policy: "),
        ({"reply": {"to": "slack:#general"}}, "reply.to: "),
        ({"reply": {"as": "pull_request"}}, "reply.as: "),
    ],
)
def test_a_fault_is_named(team, fields, message):
    definition = {"trigger": MANUAL, "command": "true"} | fields
    reply = team.http.put("/api/automations/faulty", json=definition)
    assert reply.status_code == 422 and message in reply.json()["message"], reply.text
    assert team.http.get("/api/automations/faulty").status_code == 404


def test_only_hooks_need_no_key(team):
    for path in "/api/automations", "/api/runs":
        assert team.sender.get(team.server.url + path).status_code == 401
    automation = team.define("unsigned", WEBHOOK | {"secret": "NO_WEBHOOK_SECRET"}, command="true")
    assert "belljar secret set NO_WEBHOOK_SECRET" in automation["warnings"][0]
    assert team.from_webhook("unsigned", {}).status_code == 503
    team.define("off", WEBHOOK, command="true", enabled=False)
    assert "not enabled" in ignored(team.from_webhook("off", {}))


def test_a_file_applies_only_as_it_was_accepted(team):
    file = team.belljar.workspace / "greet.yaml"
    text = 'trigger:\n  source: manual\nenv:\n  WHO: "{{ text }}"\ncommand: |\n  echo "hi $WHO"\n'
    file.write_bytes(("\ufeff" + text).replace("\n", "\r\n").encode())
    team.cli("add", "greet.yaml")
    file.write_text(text.replace("hi", "bye"))
    assert "has changed since you accepted it" in team.cli("ls").stderr
    id = team.cli("start", "greet", "--text", "Ada").stdout.strip()
    assert team.ended(id)["answer"] == "hi Ada" and "hi Ada" in team.cli("show", id).stdout
    assert team.cli("runs", "greet").stdout.splitlines()[1].split()[:3] == [
        id,
        "greet",
        "succeeded",
    ]

    team.cli("add", "greet.yaml")
    start = {"json": {"text": "Bo"}, "headers": {"Idempotency-Key": "k"}}
    id = team.http.post("/api/automations/greet/runs", **start).raise_for_status().json()["id"]
    assert team.ended(id)["answer"] == "bye Bo"
    assert team.http.post("/api/automations/greet/runs", **start).status_code == 409
    assert "the automation greet was defined" in team.http.get("/api/events?kind=notice").text

    file.write_text(text + "comand: x\n")
    assert "line 7" in team.belljar.run("automations", "add", "greet.yaml").stderr
    team.cli("rm", "greet")
    assert team.http.get("/api/automations/greet").status_code == 404
    assert len(team.runs("greet")) == 2


def test_trying_runs_nothing(team):
    file, sample = EXAMPLES / "split-issue.yaml", team.belljar.workspace / "event.json"
    kind, payload = github("issues.labeled", label={"name": "plan"})
    sample.write_text(json.dumps(payload))
    trial = json.loads(team.cli("try", file, sample, "--event", kind, "--json").stdout)
    assert trial["starts"] and payload["issue"]["title"] in trial["prompt"]
    assert trial["reply_to"] == "github:Codertocat/Hello-World#1"
    assert trial["repository"] == "https://github.com/Codertocat/Hello-World.git"

    yaml = {"content": file.read_text(), "headers": {"Content-Type": "application/yaml"}}
    assert team.http.put("/api/automations/split", **yaml).json()["hook"] == "/hooks/github"
    payload["label"]["name"] = "bug"
    reply = team.http.post("/api/automations/split/try", json={"event": kind, "payload": payload})
    assert (reply.json()["starts"], reply.json()["reason"]) == (False, 'label is not "plan"')
    assert "names none" in team.http.post("/api/automations/split/runs").json()["message"]
    assert team.runs("split") == []


def test_the_nightly_example_tests_a_draft(team):
    (team.belljar.workspace / "Makefile").write_text("test:\n\t@touch built; echo all passed\n")
    [added] = json.loads(team.cli("add", EXAMPLES / "nightly-tests.yaml", "--json").stdout)
    assert added["next_run"].endswith("T03:00:00Z")
    assert team.ended(team.cli("start", "nightly-tests").stdout.strip())["answer"] == "all passed"
    assert not (team.belljar.workspace / "built").exists()
    tokyo = team.define("tokyo", CRON | {"timezone": "Asia/Tokyo"}, command="true")
    assert tokyo["next_run"].endswith("T18:00:00Z")


def test_a_folder_that_became_a_link_is_not_followed(team):
    folder, outside = team.belljar.mkdir("projects/swapped"), team.belljar.mkdir("outside")
    definition = team.define("swapped", WEBHOOK, command="ls", project="swapped")["definition"]
    assert team.define("swapped", **definition)["definition"] == definition
    folder.rmdir()
    folder.symlink_to(outside)
    assert "leads elsewhere" in team.ended(team.from_webhook("swapped", {}), "failed")["error"]


def test_a_command_has_a_time_limit(team):
    team.define("slow", WEBHOOK, command="sleep 600", budget={"time": "0.2s"})
    assert "used up its time" in team.ended(team.from_webhook("slow", {}), "failed")["error"]


def test_a_schedule_fires_and_does_not_overlap(team):
    team.define("busy", EACH_SECOND, command="sleep 600")
    eventually(lambda: len(team.runs("busy")) >= 3)
    team.cli("rm", "busy")
    *later, first = team.runs("busy")
    assert {run["status"] for run in later[-2:]} == {"skipped"}
    team.ended(first["id"], "cancelled")


def test_missed_times_lead_to_one_run_or_none(belljar):
    def add_two_times():
        """Returns the second of them, if both were still to come."""
        first = datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=3)
        last = first + timedelta(seconds=1)
        schedule = f"{first.second},{last.second} {first.minute} {first.hour} * * *"
        for missed in "once", "skip":
            trigger = {"source": "cron", "schedule": schedule, "missed": missed}
            file = belljar.workspace / f"{missed}.json"
            file.write_text(json.dumps({"trigger": trigger, "command": "true"}))
        assert belljar.run("automations", "add", "once.json", "skip.json").returncode == 0
        return first.minute == last.minute and datetime.now(UTC) < first and last

    last = eventually(add_two_times)
    eventually(lambda: datetime.now(UTC) > last)
    team = Team(belljar)
    run = team.ended(eventually(lambda: team.runs("once"))[0]["id"])
    assert datetime.fromisoformat(run["title"]) == last
    assert (len(team.runs("once")), team.runs("skip")) == (1, [])


def test_the_queue_is_bounded_and_outlasts_a_restart(install):
    team = Team(install(settings="[automations]\nconcurrency = 2\nmax_queued = 2"))
    team.define("wait", WEBHOOK, command='sleep "$FOR"', env={"FOR": "{{ text }}"})

    def status(*ids):
        return [team.run(id)["status"] for id in ids]

    first, second = (started(team.from_webhook("wait", {"text": "600"})) for _ in range(2))
    eventually(lambda: status(first, second) == ["running"] * 2)
    third, fourth = (started(team.from_webhook("wait", {"text": "0"})) for _ in range(2))
    assert team.from_webhook("wait", {"text": "0"}, id="late").status_code == 503
    assert status(third, fourth) == ["queued"] * 2
    team.cli("cancel", fourth)
    assert status(fourth) == ["cancelled"]
    late = started(team.from_webhook("wait", {"text": "0"}, id="late"))

    def is_sleeping(id):
        query = {"kind": "process", "sandbox": team.run(id)["sandbox"] or "none"}
        return '"sleep"' in team.http.get("/api/events", params=query).text

    eventually(lambda: is_sleeping(first) and is_sleeping(second))
    team.server.stop()
    team.server.start()
    for id in first, second:
        assert "not repeated" in team.ended(id, "failed")["error"]
    team.ended(third), team.ended(late)
    assert team.http.post(f"/api/runs/{late}/cancel").status_code == 409
    assert team.http.get("/api/sandboxes?label=automation=wait").json()["items"] == []


def test_a_thread_takes_turns_and_is_forgotten_in_time(belljar):
    with ScriptedModel(lambda request: Answer("+".join(request.texts("user")))) as model:
        belljar.configure('[agent.prices."openai/script"]\ninput = 10000.0\noutput = 0.0')
        team = Team(belljar, model=model)
        team.define("chat", WEBHOOK, prompt="{{ text }}")
        ids = [started(team.from_webhook("chat", {"text": it, "thread": 7})) for it in "abc"]
        assert [team.ended(id)["answer"] for id in ids] == ["a", "a+b", "a+b+c"]
        assert team.cli("runs").stdout.count("$1.00") == 3

        team.server.stop()
        belljar.configure('[automations]\nkeep = "0.001s"')
        team.server.start()
        eventually(lambda: not team.http.get("/api/conversations").json()["items"])
        assert team.runs("chat") == []


def test_an_agent_that_speaks_acp_takes_the_runs(install):
    fake = Path(__file__).with_name("fake_acp_agent.py")
    settings = f"""
        sandbox.mounts = [{{ source = "{fake}", target = "/srv/agent.py" }}]
        agents.fake.command = ["python3", "/srv/agent.py"]
    """
    team = Team(install(settings=settings))
    team.define("other", WEBHOOK, prompt="{{ text }}", agent="fake")
    for text in "first", "second":
        run = team.ended(team.from_webhook("other", {"text": text, "thread": "t"}))
        assert json.loads(run["answer"])["heard"][-1] == text
    crashed = team.from_webhook("other", {"text": "crash"})
    assert "out of luck" in team.ended(crashed, "failed")["error"]


def test_each_acknowledged_delivery_starts_one_run_across_kills(belljar):
    """The benchmark's row `deliveries` does this with 1,000."""
    count, team = belljar.mkdir("projects/count"), Team(belljar)
    sandbox = {"mounts": [{"source": "count", "target": "/count", "writable": True}]}
    command, env = 'echo "$ID" >> /count/ids', {"ID": "{{ title }}"}
    team.define("count", WEBHOOK, command=command, env=env, sandbox=sandbox)
    ids = [f"d{number}" for number in range(120)]
    sent, acknowledged = random.Random(1).sample(ids + ids[:80], 200), []

    def send(id):
        def attempt():
            try:
                reply = team.from_webhook("count", {"title": id}, id=id)
            except httpx.TransportError:
                return False
            return reply.raise_for_status()

        acknowledged.append(eventually(attempt).json()["runs"])

    with ThreadPoolExecutor(4) as pool:
        sending = []
        for start in range(0, 200, 50):
            sending += [pool.submit(send, id) for id in sent[start : start + 50]]
            eventually(lambda least=start + 25: len(acknowledged) >= least)
            team.server.kill()
            team.server.start()
        for each in sending:
            each.result()

    eventually(lambda: all(run["status"] not in OPEN for run in team.runs("count")))
    runs, executed = team.runs("count"), Counter((count / "ids").read_text().split())
    assert sorted(run["title"] for run in runs) == sorted(ids)
    assert {id for told in acknowledged for id in told} <= {run["id"] for run in runs}
    assert set(executed.values()) == {1}
    for run in runs:
        assert executed[run["title"]] if run["status"] == "succeeded" else "stopped" in run["error"]
