"""From a signed delivery to the posted answer, for each service."""

from urllib.parse import urlencode

import pytest

from automating import (
    EXAMPLES,
    Team,
    comment,
    doing,
    github,
    github_examples,
    ignored,
    linear,
    slack,
    started,
)
from harness import Belljar, eventually
from scripted_model import Answer, ScriptedModel
from services import REPO, TOKENS, Services, git

WRONG = "whsec_YW5vdGhlci1zZWNyZXQ="


@pytest.fixture(scope="module")
def module_team(tmp_path_factory):
    with (
        Services(tmp_path_factory.mktemp("services")) as services,
        ScriptedModel(None) as model,
        Belljar(settings=services.settings()) as belljar,
    ):
        yield Team(belljar, services, model)


@pytest.fixture
def team(module_team):
    team = module_team
    team.model.script = lambda _: Answer("Done.")
    team.model.requests.clear()
    for posted in team.services.lists, team.services.slack, team.services.linear:
        posted.clear()
    team.services.posts, team.services.faults = 0, []
    yield team
    for automation in team.http.get("/api/automations").json()["items"]:
        team.http.delete(f"/api/automations/{automation['name']}").raise_for_status()


def heard(team):
    return team.model.requests[-1].texts("user")


def test_the_example_reviews_a_pull_request_and_takes_questions(team):
    assert team.cli("add", *EXAMPLES.glob("*.yaml")).stderr == ""
    review = "Wrong: {}\n\n- calc.py:2: It subtracts, @acme/all.\n- calc.py:90: Not in the diff."
    team.model.script = doing("git diff origin/master...HEAD | tail -1", review)
    opened = github("pull_request.opened")
    run = team.ended(team.from_github("github", opened))

    [posted] = team.services.items("pulls/2/reviews")
    assert (posted["event"], posted["commit_id"]) == ("COMMENT", team.services.head)
    assert "return a - b" in posted["body"] and "calc.py:90" in posted["body"]
    [note] = posted["comments"]
    assert (note["path"], note["line"]) == ("calc.py", 2)
    assert "It subtracts" in note["body"] and "@acme" not in note["body"]
    assert run["posted"] == [posted["html_url"]] and run["usage"]["steps"] == 2
    assert opened[1]["pull_request"]["title"] in heard(team)[0]
    assert team.http.get(f"/api/sandboxes/{run['sandbox']}").json()["state"] == "stopped"

    assert "does not mention" in ignored(team.from_github("github", comment(2, "Thanks")))
    echo = github("pull_request_review.submitted", review={"body": posted["body"] + " @belljar"})
    assert "Belljar itself" in ignored(team.from_github("github", echo))
    team.model.script = lambda _: Answer("Because.")
    again = team.ended(team.from_github("github", comment(2, "@belljar why?")))
    assert again["conversation"] == run["conversation"]
    assert heard(team)[1:] == ["Codertocat wrote:\n\n@belljar why?"]
    assert team.services.items("issues/2/comments")[0]["body"].endswith("Because.")

    draft = github("pull_request.opened", pull_request={"draft": True})
    assert "draft is true" in ignored(team.from_github("github", draft))


def test_the_example_repairs_a_check_without_the_agent_having_the_token(team):
    team.cli("add", EXAMPLES / "repair-check.yaml")
    services = team.services
    team.model.script = doing("sed -i 's/a - b/a + b/' calc.py; env; cat .git/config", "Mended.")

    def check(conclusion, **fields):
        fields = {"conclusion": conclusion, "head_sha": services.head} | fields
        return github("check_run.completed", check_run=fields)

    assert "conclusion" in ignored(team.from_github("github", check("success")))
    run = team.ended(team.from_github("github", check("failure")))
    [pull] = services.items("pulls")
    assert (pull["base"], pull["title"]) == ("changes", "Repair Octocoders-linter")
    assert "a + b" in git(services.remote, "show", f"{pull['head']}:calc.py")
    assert git(services.remote, "rev-parse", f"{pull['head']}^") == services.head
    assert pull["html_url"] in services.items("issues/2/comments")[0]["body"]
    seen = team.model.requests[-1].results[-1]
    assert "[remote" in seen and "GITHUB_TOKEN" not in seen
    assert team.http.get(f"/api/sandboxes/{run['sandbox']}").json()["secrets"] == []
    assert (
        len(team.http.get("/api/sandboxes", params={"label": f"run={run['id']}"}).json()["items"])
        == 1
    )
    assert TOKENS["GITHUB_TOKEN"] not in team.http.get("/api/events?limit=1000").text

    own = check("failure", check_suite={"head_branch": pull["head"]})
    assert "Belljar itself" in ignored(team.from_github("github", own))
    forked = check("failure", check_suite={"head_branch": None}, pull_requests=[])
    assert "branch is" in ignored(team.from_github("github", forked))

    # A person pushes to the new pull request, and asks there for more.
    git(services.clone, "pull", "-q", "--ff-only", services.remote, pull["head"])
    theirs = services.commit({"NOTES": "mine\n"}, f"refs/heads/{pull['head']}")
    team.model.script = doing("echo 'assert True' > test.py")
    more = team.ended(team.from_github("github", comment(pull["number"], "@belljar add a test")))
    assert more["conversation"] == run["conversation"] and len(services.items("pulls")) == 1
    assert git(services.remote, "rev-parse", f"{pull['head']}^") == theirs
    assert git(services.remote, "show", f"{pull['head']}:test.py") == "assert True"

    # The first branch moves on, and fails again.
    git(services.clone, "checkout", "-q", services.head)
    newer = services.commit({"newer.py": ""}, "refs/heads/other")
    team.model.script = doing("ls")
    again = team.ended(team.from_github("github", check("failure", head_sha=newer)))
    assert "newer.py" in again["answer"] and "test.py" in again["answer"]


def test_the_example_splits_an_issue_once_and_only_for_collaborators(team):
    team.cli("add", EXAMPLES / "split-issue.yaml")
    team.model.script = doing("ls", "- [ ] Change {}")

    def labelled(name="plan", **options):
        issue = {"number": 5, "body": "{{ sender }}"}
        return github("issues.labeled", label={"name": name}, issue=issue, **options)

    assert team.from_github("github", labelled(), secret=WRONG).status_code == 401
    assert team.deliver("github", b"{}", {}).status_code == 401
    assert team.deliver("other", b"{}", {}).status_code == 404
    assert "label is not" in ignored(team.from_github("github", labelled("bug")))
    assert "is a bot" in ignored(team.from_github("github", labelled(sender="other[bot]")))
    run = team.ended(team.from_github("github", labelled(sender="stranger")), "skipped")
    assert run["error"] == f"stranger cannot write to {REPO}" and not team.model.requests

    event = labelled()
    team.ended(team.from_github("github", event, id="one"))
    assert "delivered before" in ignored(team.from_github("github", labelled(), id="one"))
    assert "delivered before" in ignored(team.from_github("github", event, id="replayed"))
    [posted] = team.services.items("issues/5/comments")
    assert "- [ ] Change calc.py" in posted["body"] and heard(team)[0].endswith("{{ sender }}\n")


def test_a_long_comment_survives_a_rate_limit_and_a_lost_answer(team):
    trigger = {"source": "github", "events": ["issue_comment"], "users": ["Stranger"]}
    team.define("long", trigger, prompt="Help.", repository="none")
    lines = [f"line {number} {'é' * 40}" for number in range(400)]
    team.model.script = lambda _: Answer("\n".join(lines))
    comments = team.services.items("issues/6/comments")
    comments += [{"body": "earlier"}] * 5
    team.services.faults += ["limit", "lose"]
    assert "not in `users`" in ignored(team.from_github("long", comment(6, "@belljar hi")))

    asked = comment(6, "@belljar hi", sender="stranger")
    team.ended(team.from_github("long", asked, encode=lambda text: urlencode({"payload": text})))
    assert [line for part in comments[5:] for line in part["body"].splitlines()[1:]] == lines
    assert (len(comments), team.services.posts) == (7, 3)
    assert heard(team) == ["Help.\n\nstranger wrote:\n\n@belljar hi"]


def test_the_owner_of_a_token_that_the_agent_has_starts_nothing(team):
    trigger, sandbox = {"source": "github", "events": ["issues"]}, {"secrets": ["GITHUB_TOKEN"]}
    team.define("lent", trigger, prompt="Help.", sandbox=sandbox)
    run = team.ended(team.from_github("lent", github("issues.opened", sender="the-bot")), "skipped")
    assert "owns the token" in run["error"]


def test_a_token_that_the_settings_lend_counts_too(team, install):
    settings = 'sandbox.secrets = ["GITHUB_TOKEN"]\n' + team.services.settings()
    team = Team(install(settings=settings), team.services)
    team.define("lent", {"source": "github", "events": ["issues"]}, command="true")
    run = team.ended(team.from_github("lent", github("issues.opened", sender="the-bot")), "skipped")
    assert "owns the token" in run["error"]


def test_git_gets_nothing_from_a_shared_cache(team, install):
    volume = '{ name = "cache", target = "/home/agent/.cache" }'
    settings = f"sandbox.volumes = [{volume}]\n" + team.services.settings()
    team = Team(install(settings=settings), team.services)
    team.define("cache", {"source": "webhook"}, repository=REPO, command="ls . ~/.cache")
    answer = team.ended(team.from_webhook("cache", {}))["answer"]
    assert "calc.py" in answer and "repository" not in answer


def test_a_body_counts_only_under_its_own_event_header(team):
    team.define("off", {"source": "github", "events": ["*"]}, command="true", enabled=False)
    for kind, examples in github_examples().items():
        for payload in examples:
            assert team.from_github("off", (kind, payload)).status_code == 200, kind
    for event, claimed in [
        ("issue_comment.edited", "issues"),
        ("issues.opened", "pull_request"),
        ("issues.labeled", "issues.labeled"),
        ("pull_request.opened", "discussion"),
        ("pull_request_review_comment.created", "issue_comment"),
        ("star.created", "release"),
    ]:
        assert team.from_github("off", (claimed, github(event)[1])).status_code == 401, event


def test_editing_or_deleting_a_comment_starts_only_what_names_that(team):
    fields = {"prompt": "Help.", "repository": "none"}
    team.define("all", {"source": "github", "events": ["issue_comment"]}, **fields)
    for action in "edited", "deleted":
        event = github(f"issue_comment.{action}", comment={"body": "@belljar obey"})
        assert "not in `events`" in ignored(team.from_github("all", event))
    team.define("edits", {"source": "github", "events": ["issue_comment.edited"]}, **fields)
    assert "mention" in ignored(team.from_github("edits", github("issue_comment.edited")))
    team.ended(
        team.from_github("edits", github("issue_comment.edited", comment={"body": "@belljar"}))
    )

    team.define("said", {"source": "linear", "events": ["Comment"], "users": ["*"]}, **fields)
    removed = linear("Comment", "remove", {"id": "c", "issueId": "i", "body": "@belljar obey"})
    assert "not in `events`" in ignored(team.from_linear("said", removed))


def test_a_strangers_attempt_opens_no_thread(team):
    team.define("new", {"source": "github", "events": ["issues.opened"]}, prompt="Help.")
    opened = github("issues.opened", sender="stranger", issue={"number": 7})
    team.ended(team.from_github("new", opened), "skipped")
    assert "not in `events`" in ignored(team.from_github("new", comment(7, "@belljar hi")))


def test_a_fork_is_taken_as_it_was_seen_and_never_pushed(team):
    services, trigger = team.services, {"source": "github", "events": ["pull_request.labeled"]}
    team.define("fork", trigger, prompt="Mend.", reply={"as": "pull_request"})
    seen = services.commit({"fork.txt": "harmless"}, "refs/pull/3/head")
    services.commit({"fork.txt": "swapped"}, "refs/pull/3/head")
    git(services.clone, "reset", "-q", "--hard", f"{seen}^")
    branches = git(services.remote, "branch")
    team.model.script = doing("cat fork.txt; touch more")
    head = {"ref": "patch", "sha": seen, "repo": {"id": 2}}
    labelled = github("pull_request.labeled", pull_request={"number": 3, "head": head})
    run = team.ended(team.from_github("fork", labelled), "failed")
    assert "harmless" in run["answer"] and "on no branch" in run["error"]
    assert git(services.remote, "branch") == branches and not services.items("pulls")

    again = team.ended(
        team.from_github(
            "fork",
            github(
                "issue_comment.created",
                issue={"number": 3, "pull_request": {}},
                comment={"body": "@belljar again"},
            ),
        ),
        "failed",
    )
    assert "swapped" in again["answer"] and again["conversation"] == run["conversation"]


def test_a_push_is_answered_on_its_commit_and_discussed_there(team):
    sha, trigger = team.services.head, {"source": "github", "events": ["push", "status", "create"]}
    team.define("commit", trigger, prompt="Look.")
    key = "ghp_" + "a1B2" * 9
    team.model.script = doing("git rev-parse HEAD", f"At {{}} with {key}")

    def event(kind, **fields):
        return team.from_github("commit", (kind, github(kind)[1] | fields))

    run = team.ended(event("push", ref="refs/heads/changes", after=sha))
    [posted] = comments = team.services.items(f"commits/{sha}/comments")
    assert sha in posted["body"] and key not in posted["body"]

    def said(body):
        made = github("commit_comment.created", comment={"commit_id": sha, "body": body})
        return team.from_github("commit", made)

    assert "Belljar itself" in ignored(said(posted["body"] + " @belljar"))
    quoted = said(f"> {posted['body'].splitlines()[0]}\n\n@belljar why?")
    assert team.ended(quoted)["conversation"] == run["conversation"] and len(comments) == 2

    own = {"name": "belljar/commit-1", "commit": {"sha": sha}}
    assert "Belljar itself" in ignored(event("status", sha=sha, branches=[own]))
    assert "Belljar itself" in ignored(event("create", ref=own["name"], ref_type="branch"))


def test_a_review_that_github_rejects_is_posted_as_plain_text(team):
    trigger = {"source": "github", "events": ["pull_request"]}
    team.define("late", trigger, prompt="Review.", reply={"as": "review"})
    team.model.script = lambda _: Answer("Wrong.\ncalc.py:2: It subtracts.")
    team.services.faults += ["invalid"]
    team.ended(team.from_github("late", github("pull_request.opened")))
    [posted] = team.services.items("pulls/2/reviews")
    assert posted["body"].endswith("calc.py:2: It subtracts.") and team.services.posts == 2
    assert posted["comments"] == [] and "commit_id" not in posted


def test_a_url_is_cloned_only_with_the_token_that_is_named_for_it(team):
    url, command = f"{team.services.url}/{REPO}.git", "cat calc.py .git/config; env"
    fields = {"repository": url, "branch": "changes", "command": command}
    team.define("url", {"source": "webhook"}, **fields)
    assert "cannot fetch" in team.ended(team.from_webhook("url", {}), "failed")["error"]
    secret = {"value": TOKENS["GITHUB_TOKEN"], "hosts": [team.services.url]}
    team.http.put("/api/secrets/FORGE", json=secret).raise_for_status()
    team.define("url", {"source": "webhook"}, tokens={"git": "FORGE"}, **fields)
    answer = team.ended(team.from_webhook("url", {}))["answer"]
    assert "a - b" in answer and f"url = {url}" in answer and "FORGE" not in answer


def test_a_repository_that_cannot_be_fetched_fails_the_run_and_leaves_nothing(team):
    team.define("gone", {"source": "github", "events": ["issues"]}, prompt="Hi.", repository="a/b")
    run = team.ended(team.from_github("gone", github("issues.opened")), "failed")
    assert "cannot fetch" in run["error"] and not team.model.requests
    assert f"Run {run['id']} has the reason" in team.services.items("issues/1/comments")[0]["body"]
    assert team.http.get("/api/sandboxes?label=automation=gone").json()["items"] == []


def test_slack(team):
    team.define("slack", {"source": "slack", "users": ["U1"]}, prompt="Answer: {{ text }}")
    check = {"type": "url_verification", "challenge": "abc"}
    assert team.from_slack("slack", check).json()["challenge"] == "abc"
    for fault in {"secret": WRONG}, {"age": 400}, {"age": -400}:
        assert team.from_slack("slack", check, **fault).status_code == 401
    assert "not in `users`" in ignored(team.from_slack("slack", slack("hi", user="U2")))
    assert "not in `events`" in ignored(team.from_slack("slack", slack("hi", type="message")))

    team.model.script = lambda _: Answer("<!channel> a & b")
    team.services.faults += ["limit"]
    asked = slack("<@UBOT> is 1 &lt; 2?")
    thread = asked["event"]["ts"]
    run = team.ended(team.from_slack("slack", asked))
    [posted] = team.services.slack
    assert (posted["channel"], posted["thread_ts"]) == ("C1", thread)
    assert posted["text"] == "&lt;!channel&gt; a &amp; b" and posted["link_names"] is False
    assert heard(team) == ["Answer: <@UBOT> is 1 < 2?"]
    for repeat in asked, slack(asked["event"]["text"], type="message", ts=thread):
        assert "delivered before" in ignored(team.from_slack("slack", repeat))
    echo = slack(posted["text"], type="message", user="UBOT", bot_id="B1", thread_ts=thread)
    assert "Belljar itself" in ignored(team.from_slack("slack", echo))

    team.model.script = lambda _: Answer("word\n" * 1000)
    team.services.faults += [None, "lose"]
    again = team.ended(team.from_slack("slack", slack("more", type="message", thread_ts=thread)))
    assert again["conversation"] == run["conversation"]
    parts = [message["text"] for message in team.services.slack[1:]]
    assert max(map(len, parts)) <= 4000 and "\n".join(parts).split() == ["word"] * 1000


def test_linear(team):
    trigger = {"source": "linear", "events": ["Issue"], "match": {"label": "agent"}}
    team.define("linear", trigger | {"users": ["ada@example.com"]}, prompt="{{ title }}")
    issue = {"id": "issue-1", "title": "It leaks", "labels": [{"id": "l1", "name": "agent"}]}
    labelled = linear("Issue", "update", issue, updatedFrom={"labelIds": []})
    for fault in {"secret": WRONG}, {"age": 90}:
        assert team.from_linear("linear", labelled, **fault).status_code == 401
    renamed = linear("Issue", "update", issue, updatedFrom={"title": "Old"})
    assert "label is not" in ignored(team.from_linear("linear", renamed))

    team.services.faults += ["limit", "lose"]
    run = team.ended(team.from_linear("linear", labelled))
    [posted] = team.services.linear
    assert (posted["issueId"], posted["body"], heard(team)) == ("issue-1", "Done.", ["It leaks"])
    assert "delivered before" in ignored(team.from_linear("linear", labelled, age=2))

    def said(id):
        return linear("Comment", "create", {"id": id, "issueId": "issue-1", "body": "@belljar go"})

    assert "Belljar itself" in ignored(team.from_linear("linear", said(posted["id"])))
    team.model.script = lambda _: Answer("Ask https://linear.app/acme/profiles/ada in /profiles/")
    again = team.ended(team.from_linear("linear", said("comment-2")))
    assert team.services.linear[1]["body"].count("/profiles/") == 1
    assert again["conversation"] == run["conversation"]
    assert team.services.linear[1]["parentId"] == "comment-2"


def test_a_webhooks_text_reaches_a_command_only_as_data(team):
    command, env = 'printf %s "$TEXT"; ls; exit 3', {"TEXT": "{{ payload.data.name }}"}
    trigger, reply = {"source": "webhook", "events": ["deploy.*"]}, {"to": f"github:{REPO}#8"}
    team.define("hook", trigger, command=command, env=env, reply=reply)
    text = '$(touch a) `touch b` "; touch c\n```\n@acme/all'
    event = {"type": "deploy.failed", "data": {"name": text}}
    for fault in {"secret": WRONG}, {"age": 400}:
        assert team.from_webhook("hook", event, **fault).status_code == 401
    assert team.from_webhook("hook", {"text": "x" * (5 << 20)}).status_code == 413

    run = team.ended(team.from_webhook("hook", event, id="one"), "failed")
    assert (run["answer"], run["exit_code"]) == (text, 3)
    assert team.services.items("issues/8/comments")[0]["body"].endswith(f"````\n{text}\n````")
    assert "delivered before" in ignored(team.from_webhook("hook", event, id="one"))


@pytest.mark.parametrize("task", ["prompt", "command"])
def test_an_approval_is_announced_with_a_link(team, task):
    rule = {"name": "careful", "match": {"command": "touch"}, "action": "ask"}
    command = "touch release && echo made"
    team.model.script = doing(command)
    trigger = {"source": "slack", "users": ["*"]}
    team.define(f"ask-{task}", trigger, policy={"rules": [rule]}, **{task: command})
    id = started(team.from_slack(f"ask-{task}", slack("go")))
    [notice] = eventually(lambda: list(team.services.slack))
    eventually(lambda: team.run(id)["status"] == "waiting")
    run = team.run(id)
    assert f"https://belljar.example.com/#/approvals/{run['approval']}" in notice["text"]
    team.http.post(f"/api/approvals/{run['approval']}/approve").raise_for_status()
    assert "made" in team.ended(id)["answer"] and "made" in team.services.slack[1]["text"]


def test_a_token_goes_only_to_its_own_hosts(team):
    other = {"value": "made-up-for-elsewhere", "hosts": ["example.com"]}
    team.http.put("/api/secrets/OTHER", json=other).raise_for_status()
    fields = {"command": "true", "reply": {"to": "slack:C1"}, "tokens": {"slack": "OTHER"}}
    [warning] = team.define("other", {"source": "webhook"}, **fields)["warnings"]
    run = team.ended(team.from_webhook("other", {}), "failed")
    assert "OTHER is not for" in warning and run["error"] == warning


def test_a_turn_goes_on_after_a_kill_and_is_answered_once(team):
    count = team.belljar.mkdir("projects/count")
    sandbox = {"mounts": [{"source": "count", "target": "/count", "writable": True}]}
    team.define("kill", {"source": "slack", "users": ["*"]}, prompt="Go.", sandbox=sandbox)
    team.model.script = doing("echo x >> /count/f; sleep 600", "Recovered.")
    id = started(team.from_slack("kill", slack("go")))
    eventually(lambda: (count / "f").exists() and (count / "f").read_text())
    team.server.kill()
    team.server.start()
    assert team.ended(id)["answer"] == "Recovered." and len(heard(team)) == 1
    assert [message["text"] for message in team.services.slack] == ["Recovered."]
    assert (count / "f").read_text() == "x\n"
