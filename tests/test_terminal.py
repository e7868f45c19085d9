"""A person at /v1/shell/ws, sharing a shell with the API."""

import json
import re

import pytest
from agent_sandbox.core.api_error import ApiError
from websockets.exceptions import ConnectionClosed

from harness import PATIENCE, Endpoint, eventually
from shell_session import Session

PROMPT = r"agent@\S+\$ "


class Terminal:
    def __init__(self, socket):
        self.socket, self.unread, self.seen = socket, "", ""
        self.id = json.loads(socket.recv(PATIENCE))["data"]

    def send(self, kind, data):
        self.socket.send(json.dumps({"type": kind, "data": data}))

    def expect(self, pattern):
        """Reads up to the end of `pattern`."""
        while not (match := re.search(pattern, self.unread)):
            message = json.loads(self.socket.recv(PATIENCE))
            if message["type"] == "output":
                self.unread = self.unread[-100_000:] + message["data"]
                self.seen = self.seen[-100_000:] + message["data"]
        self.unread = self.unread[match.end() :]

    def type(self, keys, then):
        self.send("input", keys)
        self.expect(then)

    def expect_close(self):
        with pytest.raises(ConnectionClosed):
            self.expect("never printed")


@pytest.fixture
def attach(sandbox):
    sockets = []

    def attach(session=None, query=""):
        path = f"/v1/shell/ws?session_id={session or ''}{query}"
        sockets.append(sandbox.websocket(path, close_timeout=0.1).__enter__())
        return Terminal(sockets[-1])

    yield attach
    for socket in sockets:
        socket.close()


def test_a_normal_interactive_shell(attach):
    terminal = attach()
    terminal.expect(PROMPT)
    terminal.type("cho $((6 * 7))\x01e\r", r"42\r\n")
    terminal.expect(PROMPT)
    terminal.type("\x1b[A\r", r"42\r\n")
    terminal.expect(PROMPT)
    terminal.type("ls -d /worksp\t", "workspace/")
    terminal.type("\x15echo $((1 + 1))go; cat\r", "2go")
    terminal.type("x\r", r"x\r\nx\r\n")
    terminal.type("\x1a", "Stopped")
    terminal.type("kill %1; echo ${GIT_PAGER-no} pager\r", "no pager")


def test_the_api_and_a_person_share_the_shell(sandbox, attach):
    sh = Session(sandbox)
    sh.out("api=1")
    terminal = attach(sh.id)
    terminal.expect(PROMPT)
    terminal.type("PROMPT_COMMAND=; person=$((api + 1)); cd /usr\r", PROMPT)
    terminal.type("echo half", "half")
    assert sh.out("echo $person $PWD") == "2 /usr\n"
    terminal.expect(r"echo \$person \$PWD\r\n2 /usr\r\n")
    terminal.expect("echo half")
    terminal.type("way\r", r"halfway\r\n")
    terminal.type("history; echo $((2 + 2))end\r", "4end")
    terminal.expect(PROMPT)
    assert "belljar_" not in terminal.seen

    assert sh.run("read answer; echo got $answer").waiting_for_input
    terminal.type("yes\r", "got yes")
    assert sh.finish().output == "yes\ngot yes\n"


def test_a_typed_command_makes_the_session_busy(sandbox, attach):
    sh = Session(sandbox)
    terminal = attach(sh.id)
    terminal.type("echo $((1 + 1))go; read x\r", "2go")
    with pytest.raises(ApiError, match="typed on its terminal"):
        sh.run("echo no")
    assert sh.view().status == "running"
    terminal.type("\r", PROMPT)
    assert sh.out("echo ok") == "ok\n"


def test_resize(sandbox, attach):
    sh = Session(sandbox)
    assert sh.out("stty size") == "50 200\n"
    terminal = attach(sh.id, "&cols=70&rows=20")
    terminal.type("stty size\r", "20 70")
    # Before each prompt, readline reads the size and writes it back, which can undo a resize.
    terminal.expect(PROMPT)
    terminal.send("resize", {"cols": 90, "rows": 30})
    terminal.type("stty size\r", "30 90")


def test_reconnecting_replays_and_viewers_share(attach):
    first = attach()
    first.type("seq 1000 1100; K=kept\r", r"1100\r\n")
    first.socket.close()
    second, third = attach(first.id), attach(first.id)
    second.expect(r"(?s)1001\r\n.*1100")
    second.type("echo $K$K\r", "keptkept")
    third.expect("keptkept")


def test_a_flood_keeps_its_line_ends(sandbox, attach):
    sh = Session(sandbox)
    terminal = attach(sh.id)
    sh.out("seq 100000")
    terminal.expect(r"\n100000\r+\n")
    assert not re.search(r"\d\n", terminal.seen)


def test_a_stalled_viewer_blocks_nothing_and_catches_up(sandbox, attach):
    sh = Session(sandbox)
    terminal = attach(sh.id)
    assert sh.out("head -c 30M /dev/zero | base64; echo $((6 * 7))end").endswith("42end\n")
    terminal.expect("\x1bc")
    terminal.expect("42end")


def test_leaving_ends_only_a_session_that_the_api_never_used(sandbox, attach):
    sh = Session(sandbox)
    sh.out("export K=v")
    for terminal in [attach(), attach(sh.id)]:
        terminal.send("input", "exit\r")
        terminal.expect_close()
    eventually(lambda: set(sh.api.list_sessions().data.sessions) == {sh.id})
    assert sh.out("echo $K") == "v\n"


def test_a_viewer_outlasts_exit_from_the_api_but_not_kill(sandbox, attach):
    sh = Session(sandbox)
    terminal = attach(sh.id)
    assert sh.run("export K=v; exit 3").exit_code == 3
    terminal.type("echo $K$K\r", "vv")
    sh.api.kill_process(id=sh.id)
    terminal.expect_close()


def test_the_terminal_url_names_a_session(client):
    url = client.shell.get_terminal_url().data
    [session] = client.shell.list_sessions().data.sessions
    assert f"session_id={session}" in url


def test_a_revoked_key_types_no_more(sandbox):
    keys = f"{sandbox.api_path}/keys"
    made = sandbox.server.http.post(keys).json()
    with Endpoint(sandbox.url, made["key"]).websocket() as socket:
        terminal = Terminal(socket)
        sandbox.server.http.delete(f"{keys}/{made['id']}").raise_for_status()
        terminal.send("input", "touch typed\r")
        while "revoked" not in socket.recv(PATIENCE):
            pass
    assert sandbox.sh("ls") == ""
