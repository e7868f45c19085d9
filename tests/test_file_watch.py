"""Watching files, through AIO's SDK and the event stream."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from agent_sandbox.core.api_error import ApiError

from harness import eventually


class Watcher:
    def __init__(self, sandbox, path="/workspace", **options):
        self.sandbox, self.file, self.cursor = sandbox, sandbox.sdk.file, 0
        self.id = self.file.watch_create(path=path, **{"debounce": 50} | options)["watcher_id"]

    def events_until(self, last):
        events = []
        while last not in [(event["type"], event["relative_path"]) for event in events]:
            batch = self.file.watch_poll(self.id, since=self.cursor, timeout=30)["data"]
            assert batch["events"] and not batch["overflow"], events
            events += batch["events"]
            self.cursor = batch["cursor"]
        return events

    def changes(self, command=":"):
        """What happens up to the end of `command`, without repeats."""
        self.sandbox.sh(f"{command}; mkdir end.py; rmdir end.py")
        events = self.events_until(("remove", "end.py"))[:-2]
        return list(dict.fromkeys(f"{event['type']} {event['relative_path']}" for event in events))


def test_each_kind_of_change(sandbox):
    watcher = Watcher(sandbox, "/home/gem")
    assert watcher.changes("echo a > a") == ["create a", "write a"]
    assert watcher.changes("chmod +x a") == ["chmod a"]
    sandbox.sh("mv a b")
    [event] = watcher.events_until(("rename", "b"))
    assert (event["old_path"], event["path"]) == ("/home/gem/a", "/home/gem/b")
    assert (event["size"], event["is_dir"]) == (2, False)
    assert event["inode"] == int(sandbox.sh("stat -c %i b"))
    assert watcher.changes("mv b /tmp") == ["remove b"]


def test_file_calls_look_like_plain_writes(sandbox, client):
    watcher = Watcher(sandbox)
    client.file.write_file(file="/workspace/a", content="1")
    assert watcher.changes() == ["create a", "write a"]
    client.file.replace_in_file(file="/workspace/a", old_str="1", new_str="2")
    assert watcher.changes() == ["write a"]


def test_new_and_moved_folders_are_followed(sandbox):
    watcher = Watcher(sandbox)
    assert watcher.changes("mkdir -p a/b; : > a/b/c") == ["create a", "create a/b", "create a/b/c"]
    assert watcher.changes("mv a z") == ["rename z"]
    assert watcher.changes("echo >> z/b/c") == ["write z/b/c"]


def test_a_watched_folder_may_be_made_anew(sandbox):
    sandbox.sh("mkdir dist")
    watcher = Watcher(sandbox, "/workspace/dist")
    sandbox.sh("rmdir dist; mkdir dist; : > dist/a")
    events = watcher.events_until(("create", "a"))
    assert [event["type"] for event in events] == ["remove", "create", "create"]


def test_filters(sandbox):
    sandbox.sh("mkdir node_modules src")
    change = ": > node_modules/a.py; : > src/b.py; : > c.txt"
    watchers = [
        (Watcher(sandbox), ["create src/b.py", "create c.txt"]),
        (Watcher(sandbox, recursive=False), ["create c.txt"]),
        (Watcher(sandbox, include_patterns=["*.py"]), ["create src/b.py"]),
        (Watcher(sandbox, exclude=["src", "*.txt"]), ["create node_modules/a.py"]),
    ]
    sandbox.sh(change)
    for watcher, expected in watchers:
        assert [c for c in watcher.changes() if "end.py" not in c] == expected


def test_repeats_within_the_window_count_once(sandbox):
    sandbox.sh(": > a; : > b")
    watcher = Watcher(sandbox, debounce=1000)
    sandbox.sh("for i in {1..200}; do echo >> a; echo >> b; done")
    assert len(watcher.events_until(("write", "b"))) == 2


def test_equal_watchers_are_shared(sandbox, client):
    watcher = Watcher(sandbox)
    watcher.changes()
    again = client.file.watch_create(path="/workspace", debounce=50)["data"]
    assert (again["watcher_id"], again["reused"]) == (watcher.id, True)
    assert again["initial_cursor"] == watcher.cursor
    assert [listed["subscribers"] for listed in client.file.watch_list()["watchers"]] == [2]

    client.file.watch_stop(watcher.id)
    assert watcher.changes(": > a") == ["create a"]
    client.file.watch_stop(watcher.id)
    assert client.file.watch_list()["data"]["watchers"] == []
    for call in [client.file.watch_stop, client.file.watch_poll, client.file.watch_events]:
        with pytest.raises(ApiError) as raised:
            call(watcher.id)
        assert raised.value.status_code == 404


def test_lost_events_are_admitted(sandbox, client):
    watcher = Watcher(sandbox, "/tmp")
    sandbox.sh("cd /tmp; touch {1..12000}")
    eventually(lambda: client.file.watch_poll(watcher.id, limit=1)["overflow"])
    sandbox.sh(": > /tmp/after")

    def sees_later_changes():
        batch = client.file.watch_poll(watcher.id, since=watcher.cursor, limit=1000)
        watcher.cursor = batch["cursor"]
        return "after" in [event["relative_path"] for event in batch["events"]]

    eventually(sees_later_changes)


def test_wait(sandbox, client):
    path, wait = "/workspace/not/yet/there", client.file.watch_wait
    missed = wait(path=path, timeout=1)
    assert (missed["success"], missed["event"]) == (False, None)

    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(wait, path=path)
        sandbox.sh("mkdir -p not/yet; : > not/yet/other; : > not/yet/there")
        assert waiting.result()["event"]["path"] == path
        assert wait(path=path)["data"]["event"]["type"] == "create"

        waiting = pool.submit(wait, path=path, event_types=["write"])
        eventually(lambda: client.file.write_file(file=path, content="x") and waiting.done())
        assert waiting.result()["event"]["type"] == "write"


def test_the_stream_resumes_and_ends_with_its_watcher(sandbox, client):
    watcher = Watcher(sandbox)
    url = f"/v1/file/watch/{watcher.id}/events"

    def read(lines):
        fields = dict(line.split(": ", 1) for line in iter(lambda: next(lines), ""))
        return fields["event"], fields["id"], json.loads(fields["data"])

    with sandbox.http.stream("GET", url) as stream:
        assert stream.headers["content-type"].startswith("text/event-stream")
        lines = stream.iter_lines()
        assert read(lines)[0] == "watch_started"
        sandbox.sh(": > a; : > $'b\\n\\nevent: x'")
        name, last_id, event = read(lines)
        assert (name, last_id, event["path"]) == ("file_change", f"{watcher.id}:1", "/workspace/a")

    with sandbox.http.stream("GET", url, headers={"Last-Event-ID": last_id}) as stream:
        lines = stream.iter_lines()
        read(lines)
        assert read(lines)[2]["relative_path"] == "b\n\nevent: x"
        client.file.watch_stop(watcher.id)
        assert list(lines) == []
