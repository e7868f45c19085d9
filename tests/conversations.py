"""A conversation on a server, as the tests of agents use it."""

import contextlib
import json

from harness import eventually


class Conversation:
    def __init__(self, server, id):
        self.http, self.id, self.path = server.http, id, f"/api/conversations/{id}"

    @classmethod
    def start(cls, server, message=None, **fields):
        reply = server.http.post("/api/conversations", json={"message": message, **fields})
        assert reply.status_code == 201, reply.text
        return cls(server, reply.json()["id"])

    def info(self):
        return self.http.get(self.path).raise_for_status().json()

    def post(self, action, **body):
        reply = self.http.post(f"{self.path}/{action}", json=body)
        assert reply.is_success, reply.text
        return reply.json()

    def events(self):
        lines = self.http.get(f"{self.path}/export").raise_for_status().text.splitlines()
        return [json.loads(line) for line in lines]

    def entries(self, type):
        return [event for event in self.events() if event.get("type") == type]

    def wait(self, status="idle"):
        """Returns why the last turn ended."""
        eventually(lambda: self.info()["status"] == status)
        return self.info()["stop"]

    def say(self, text):
        self.post("messages", text=text)
        return self.wait()

    @contextlib.contextmanager
    def stream(self, **headers):
        """Yields an iterator over the events and deltas. A delta has no `seq`."""
        with self.http.stream("GET", f"{self.path}/events?follow=true", headers=headers) as reply:
            lines = reply.raise_for_status().iter_lines()
            yield (json.loads(line[5:]) for line in lines if line.startswith("data:"))

    def assert_each_call_has_one_outcome(self):
        calls = [entry["call"] for entry in self.entries("call")]
        assert len(set(calls)) == len(calls)
        assert [entry["call"] for entry in self.entries("outcome")] == calls


def until(items, type):
    """The items up to the first of this type, and with it."""
    taken = []
    for item in items:
        taken.append(item)
        if item.get("type") == type:
            return taken
    raise AssertionError(f"the stream ended without {type}: {taken}")
