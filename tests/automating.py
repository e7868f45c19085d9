"""A server with automations, and deliveries as their senders make them."""

import copy
import functools
import hmac
import itertools
import json
import time
import uuid
from datetime import UTC, datetime

import httpx
from slack_sdk.signature import SignatureVerifier
from standardwebhooks import Webhook

from harness import PATIENCE, REPOSITORY, eventually
from scripted_model import Answer, shell
from services import PACKAGES, TOKENS, linear_fields

EXAMPLES = REPOSITORY / "examples/automations"
SECRET = "whsec_bWFkZS11cC1zaWduaW5nLXNlY3JldA=="
SIGNING = ["GITHUB_WEBHOOK_SECRET", "SLACK_SIGNING_SECRET", "LINEAR_WEBHOOK_SECRET"]
OPEN = ("queued", "running", "waiting")
numbers = itertools.count(10)


def doing(command, answer="{}"):
    """A model that runs `command` at each message, then answers with its result for `{}`."""

    def script(request):
        if request.parts[-1][0] == "result":
            return Answer(answer.replace("{}", request.results[-1]))
        return shell(command)

    return script


@functools.cache
def github_examples():
    index = PACKAGES / "@octokit/webhooks-examples/api.github.com/index.json"
    return {kind["name"]: kind["examples"] for kind in json.loads(index.read_text())}


def github(event, *, sender="Codertocat", **parts):
    """One of GitHub's example payloads, with the fields of `parts` changed."""
    kind, _, action = event.partition(".")
    examples = (it for it in github_examples()[kind] if it.get("action", "") == action)
    payload = copy.deepcopy(next(examples))
    payload["sender"] |= {"login": sender, "type": "Bot" if "[bot]" in sender else "User"}
    payload["repository"]["updated_at"] = next(numbers)
    for name, fields in parts.items():
        payload[name] |= fields
    return kind, payload


def comment(number, body, **options):
    return github(
        "issue_comment.created", issue={"number": number}, comment={"body": body}, **options
    )


def slack(text, *, type="app_mention", user="U1", **fields):
    ts = f"1700000000.{next(numbers):06}"
    event = {"type": type, "user": user, "text": text, "ts": ts, "channel": "C1", "event_ts": ts}
    return {
        "type": "event_callback",
        "event_id": f"Ev{next(numbers)}",
        "authorizations": [{"user_id": "UBOT", "is_bot": True}],
        "event": event | fields,
    }


def linear(kind, action, data, **fields):
    actor = {"id": "user-1", "type": "user", "name": "Ada", "email": "ada@example.com"}
    payload = {"type": kind, "action": action, "actor": actor, "data": data} | fields
    assert set(payload) <= linear_fields("EntityWebhookPayload")
    assert set(data) <= linear_fields(f"{kind}WebhookPayload")
    return payload


def _hex(body, secret):
    return hmac.new(secret.encode(), body, "sha256").hexdigest()


class Team:
    """Each `from_*` signs a delivery and returns the reply. `age` is in seconds."""

    def __init__(self, belljar, services=None, model=None):
        self.belljar, self.services, self.model = belljar, services, model
        self.server = belljar.serve(env=model and model.env())
        self.http = self.server.http
        # It has no key.
        self.sender = httpx.Client(timeout=PATIENCE, trust_env=False, verify=False)
        secrets = {name: {"value": SECRET} for name in [*SIGNING, "WEBHOOK_SECRET"]}
        for name, value in TOKENS.items() if services else []:
            secrets[name] = {"value": value, "hosts": [services.url]}
        for name, secret in secrets.items():
            self.http.put(f"/api/secrets/{name}", json=secret).raise_for_status()

    def define(self, name, trigger, **fields):
        reply = self.http.put(f"/api/automations/{name}", json={"trigger": trigger, **fields})
        assert reply.status_code == 200, reply.text
        return reply.json()

    def cli(self, *args):
        done = self.belljar.run("automations", *args)
        assert done.returncode == 0, done.stderr
        return done

    def deliver(self, hook, body, headers):
        return self.sender.post(f"{self.server.url}/hooks/{hook}", content=body, headers=headers)

    def from_github(self, hook, event, *, secret=SECRET, id=None, encode=str):
        kind, payload = event
        body = encode(json.dumps(payload)).encode()
        headers = {"X-GitHub-Event": kind, "X-GitHub-Delivery": id or str(uuid.uuid4())}
        headers["X-Hub-Signature-256"] = f"sha256={_hex(body, secret)}"
        return self.deliver(hook, body, headers)

    def from_slack(self, hook, payload, *, secret=SECRET, age=0):
        body, now = json.dumps(payload), str(int(time.time() - age))
        signature = SignatureVerifier(secret).generate_signature(timestamp=now, body=body)
        headers = {"X-Slack-Request-Timestamp": now, "X-Slack-Signature": signature}
        return self.deliver(hook, body, headers)

    def from_linear(self, hook, payload, *, secret=SECRET, age=0):
        body = json.dumps(payload | {"webhookTimestamp": int((time.time() - age) * 1000)}).encode()
        headers = {"Linear-Delivery": str(uuid.uuid4()), "Linear-Signature": _hex(body, secret)}
        return self.deliver(hook, body, headers)

    def from_webhook(self, hook, payload, *, secret=SECRET, age=0, id=None):
        body, id, now = json.dumps(payload), id or str(uuid.uuid4()), int(time.time() - age)
        signature = Webhook(secret).sign(id, datetime.fromtimestamp(now, UTC), body)
        headers = {"webhook-id": id, "webhook-timestamp": str(now), "webhook-signature": signature}
        return self.deliver(hook, body, headers)

    def run(self, id):
        return self.http.get(f"/api/runs/{id}").raise_for_status().json()

    def runs(self, automation):
        found, query = [], {"automation": automation}
        while query.get("after", "") is not None:
            page = self.http.get("/api/runs", params=query).raise_for_status().json()
            found += page["items"]
            query["after"] = page["next"]
        return found

    def ended(self, run, status="succeeded"):
        """Waits for a run, given as its id or as the reply that started it."""
        id = run if isinstance(run, str) else started(run)
        eventually(lambda: self.run(id)["status"] not in OPEN)
        assert self.run(id)["status"] == status, self.run(id)
        return self.run(id)


def started(reply):
    assert reply.status_code == 200 and len(reply.json()["runs"]) == 1, reply.text
    return reply.json()["runs"][0]


def ignored(reply):
    """Why a delivery started nothing."""
    assert reply.status_code == 200 and not reply.json()["runs"], reply.text
    return " ".join(reply.json()["ignored"].values())
