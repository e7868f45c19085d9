"""Each feature through each interface, at a usual size and at ten times that.

The inputs are the system's own files, to which nothing was tuned. Beside each is the bare program
that does the same work with no sandbox, where there is one.
"""

import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

from .checkpoints import Git, copy_real_files
from .client import expect
from .console import Screens
from .contenders import Belljar, Stage, run_program
from .measure import Result, Trial, grown, medians
from .websocket import WebSocket

ROUNDS = 5
FILES = 2_000
LINES = 10_000
CHANGES = 100
EVENTS = 2_000
SANDBOXES = 20
ROWS = 200
MARK = "marked-7f3a"


@dataclass
class Case:
    work: str
    ours: Trial
    bare: Trial | None = None


class Project:
    """A project of `scale` times the usual size, with a server on it and a way in by each door."""

    def __init__(self, stage: Stage, scale: int) -> None:
        self.stage, self.scale, self.root = stage, scale, stage.folder()
        copy_real_files(self.root / "tree", FILES * scale)
        (self.root / "tree/marked.txt").write_text(f"{MARK}\n")
        sources = (path for path in sorted(self.root.glob("tree/usr/include/**/*.h")))
        lines: list[str] = []
        while len(lines) < LINES * scale:
            lines += next(sources).read_text(errors="replace").splitlines()
        self.text = "\n".join([*lines[: LINES * scale], MARK, ""])
        (self.root / "long.txt").write_text(self.text)
        self.server = Belljar(stage, "--workspace", str(self.root))
        self.id = self.server.client.request("GET", "/api/server").json()["default_sandbox"]
        self._mcp = self.socket("/mcp/ws")
        client = {"name": "bench", "version": "1"}
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
        self._mcp.send({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello})
        self._mcp.receive()
        self._mcp.send({"jsonrpc": "2.0", "method": "notifications/initialized"})

    def socket(self, path: str) -> WebSocket:
        socket = WebSocket(self.server, path)
        self.stage.cleanup.callback(socket.close)
        return socket

    def rest(self, path: str, body: object = None, wanted: str = MARK) -> Trial:
        def trial() -> float:
            client = self.server.client
            answer = client.request("GET", path) if body is None else client.post(path, body)
            failed = answer.body.startswith(b'{"success":false')
            expect(answer.body[:200] if failed or wanted.encode() not in answer.body else b"", b"")
            return answer.seconds

        return trial

    def mcp(self, tool: str, wanted: str = MARK, **arguments: Any) -> Trial:
        return self.rest("/mcp", _tool_call(tool, arguments), wanted)

    def mcp_socket(self, tool: str, **arguments: Any) -> Trial:
        def trial() -> float:
            start = time.perf_counter()
            self._mcp.send(_tool_call(tool, arguments))
            answer = self._mcp.receive()
            seconds = time.perf_counter() - start
            expect(MARK in str(answer["result"]), True)
            return seconds

        return trial

    def bare(self, *argv: str) -> Trial:
        return partial(run_program, argv, self.server.env, self.root)

    def cli(self, *arguments: str) -> Trial:
        return self.bare(str(self.stage.belljar), *arguments)


def _tool_call(name: str, arguments: object) -> object:
    params = {"name": name, "arguments": arguments}
    return {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}


def commands(it: Project) -> Iterator[Case]:
    command, bare = "cat long.txt", it.bare("bash", "-c", "cat long.txt")
    terminal = it.socket("/v1/shell/ws")

    def on_terminal() -> float:
        start, tail = time.perf_counter(), ""
        terminal.send({"type": "input", "data": f"{command}\n"})
        while MARK not in tail:
            message = terminal.receive()
            tail = tail[-len(MARK) :] + str(message.get("data"))
        return time.perf_counter() - start

    work, whole = f"{LINES:,} lines of output", {"command": command, "max_output_length": 0}
    shell = {"command": command, "id": it.server.new_shell(), "truncate": False}
    yield Case(f"{work}, /v1/bash", it.rest("/v1/bash/exec", whole), bare)
    yield Case(f"{work}, `exec`", it.cli("exec", it.id, "--", "cat", "long.txt"), bare)
    bare = it.bare("script", "--quiet", "--command", command, "/dev/null")
    yield Case(f"{work}, /v1/shell", it.rest("/v1/shell/exec", shell), bare)
    yield Case(f"{work}, MCP", it.mcp("sandbox_execute_bash", cmd=command), bare)
    yield Case(f"{work}, MCP WebSocket", it.mcp_socket("sandbox_execute_bash", cmd=command), bare)
    yield Case(f"{work}, terminal WebSocket", on_terminal, bare)
    steps = (f'a{n}=$(({n} * 2)); [ "$a{n}" -ge 0 ] && echo {n}' for n in range(100 * it.scale))
    script = "\n".join([*steps, f"echo {MARK}"])
    call = {"command": script, "max_output_length": 0}
    bare = it.bare("bash", "-c", script)
    yield Case("A script of 100 lines, /v1/bash", it.rest("/v1/bash/exec", call), bare)
    yield Case("A script of 100 lines, MCP", it.mcp("sandbox_execute_bash", cmd=script), bare)


def files(it: Project) -> Iterator[Case]:
    long, copy, tool = "/workspace/long.txt", "/workspace/copy.txt", "sandbox_file_operations"
    work, bare = f"Read {LINES:,} lines", it.bare("cat", "long.txt")
    yield Case(f"{work}, REST", it.rest("/v1/file/read", {"file": long}), bare)
    yield Case(f"{work}, MCP", it.mcp(tool, "long.txt", action="read", path=long), bare)
    work, bare = f"Write {LINES:,} lines", it.bare("cp", "long.txt", str(it.stage.folder()))
    write = it.rest("/v1/file/write", {"file": copy, "content": it.text}, "copy.txt")
    yield Case(f"{work}, REST", write, bare)
    write = it.mcp(tool, "copy.txt", action="write", path=copy, content=it.text)
    yield Case(f"{work}, MCP", write, bare)
    edits = count()

    def edit() -> float:
        change = {"old_str": MARK, "new_str": f"{MARK} {next(edits)}"}
        return it.mcp("sandbox_str_replace_editor", command="str_replace", path=copy, **change)()

    scratch = str(shutil.copy(it.root / "long.txt", it.stage.folder()))
    yield Case(f"Edit one of {LINES:,} lines, MCP", edit, it.bare("sed", "-i", "$s/^/x/", scratch))

    tree, work = "/workspace/tree", f"Search {FILES:,} files"
    bare = it.bare("rg", MARK, "tree")
    grep = it.rest("/v1/file/grep", {"path": tree, "pattern": MARK}, "marked.txt")
    yield Case(f"{work}, REST", grep, bare)
    yield Case(
        f"{work}, MCP", it.mcp(tool, "marked.txt", action="grep", path=tree, pattern=MARK), bare
    )
    work, bare = f"Find one of {FILES:,} files", it.bare("find", "tree", "-name", "marked.*")
    find = it.rest("/v1/file/find", {"path": tree, "glob": "marked.*"}, "marked.txt")
    yield Case(f"{work}, REST", find, bare)
    glob = it.mcp(tool, "marked.txt", action="glob", path=tree, pattern="**/marked.*")
    yield Case(f"{work}, MCP", glob, bare)
    listing = it.rest("/v1/file/list", {"path": tree, "recursive": True}, "include")
    yield Case(f"List {FILES:,} files, REST", listing, it.bare("find", "tree", "-ls"))


def code(it: Project) -> Iterator[Case]:
    work = f"Print {LINES:,} lines"
    python = "for line in open('long.txt'): print(line, end='')"
    bare = it.bare("python3", "-c", python)
    cell = it.rest("/v1/jupyter/execute", {"code": python, "session_id": "s"})
    yield Case(f"{work}, /v1/jupyter", cell, bare)
    cell = it.rest("/v1/code/execute", {"code": python, "language": "python"})
    yield Case(f"{work}, /v1/code", cell, bare)
    yield Case(f"{work}, Python by MCP", it.mcp("sandbox_execute_code", code=python), bare)
    script = (
        "for (const l of require('fs').readFileSync('long.txt','utf8').split('\\n')) console.log(l)"
    )
    cell = it.rest("/v1/nodejs/execute", {"code": script})
    yield Case(f"{work}, /v1/nodejs", cell, it.bare("node", "-e", script))


def pages(it: Project) -> Iterator[Case]:
    lines = [line.replace("<", "&lt;") for line in it.text.splitlines()[-ROWS * it.scale :]]
    rows = "".join(f"<tr><td><a href='#{n}'>{n}</a><td>{text}" for n, text in enumerate(lines))
    (it.root / "page.html").write_text(f"<!doctype html><title>Lines</title><table>{rows}</table>")
    work, url = f"A page of {ROWS} rows", "file:///workspace/page.html"
    yield Case(f"{work}: convert, REST", it.rest("/v1/util/convert_to_markdown", {"uri": url}))
    yield Case(f"{work}: open, REST", it.rest("/v1/browser/page/navigate", {"url": url}, "Lines"))
    yield Case(f"{work}: snapshot, REST", it.rest("/v1/browser/page/snapshot", wanted="link"))
    yield Case(f"{work}: Markdown, REST", it.rest("/v1/browser/page/markdown"))


def history(it: Project) -> Iterator[Case]:
    git, api = Git(it.stage, it.root), f"/api/sandboxes/{it.id}"
    git.first_checkpoint()
    headers = f"find tree -name '*.h' | sort | head -{CHANGES * it.scale}"
    change = f"{headers} | xargs sed -i '1i // {MARK}'"
    it.server.execute(change, "")
    work = f"Diff of {CHANGES} files"
    yield Case(f"{work}, `diff`", it.cli("diff"), partial(git.run, "diff"))
    yield Case(
        f"{work}, REST", it.rest(f"{api}/diff", wanted=".h"), partial(git.run, "diff", "--stat")
    )

    def after_change(undo: Trial, change_files: Callable[[], object]) -> float:
        change_files()
        return undo()

    inside = partial(it.server.execute, change, "")
    elsewhere = it.stage.folder()
    subprocess.run(["cp", "-a", it.root / "tree", elsewhere], check=True)
    other = Git(it.stage, elsewhere)
    other.first_checkpoint()
    outside = partial(subprocess.run, change, shell=True, cwd=elsewhere, check=True)
    bare = partial(after_change, partial(other.run, "reset", "-q", "--hard"), outside)
    work = f"Undo of {CHANGES} files"
    yield Case(f"{work}, `undo`", partial(after_change, it.cli("undo"), inside), bare)
    undo = it.rest(f"{api}/undo", {}, ".h")
    yield Case(f"{work}, REST", partial(after_change, undo, inside), bare)


def records(it: Project) -> Iterator[Case]:
    session = it.server.new_shell()
    it.server.shell(f"echo {MARK}-once", f"{MARK}-once", session=session)
    for number in range(EVENTS * it.scale // 2):
        it.server.shell(f"echo {number}", str(number), session=session)
    work = f"{EVENTS:,} events"
    yield Case(f"{work}: the latest, `log`", it.cli("log"))
    yield Case(f"{work}: export, `log --json`", it.cli("log", "--json"))
    yield Case(f"{work}: `log --verify`", it.cli("log", "--verify"))
    yield Case(f"{work}: search, REST", it.rest(f"/api/events?text={MARK}-once"))
    yield Case(f"{work}: `checkpoints`", it.cli("checkpoints"))
    last = [it.server.create()[0] for _ in range(SANDBOXES * it.scale)][-1]
    work = f"List {SANDBOXES} sandboxes"
    yield Case(f"{work}, `ls`", it.cli("ls"))
    yield Case(f"{work}, REST", it.rest("/api/sandboxes?limit=1000", wanted=last))
    yield Case(f"{work} with their usage, REST", it.rest("/api/usage", wanted=last))


def screens(it: Project) -> Iterator[Case]:
    """After the other groups, so that there is much to show."""
    it.server.execute(f"cp long.txt {MARK}.txt", "")
    show, own = Screens(it.stage, it.server).show, f"sandboxes/{it.id}"
    for work, route, *texts in [
        (f"{SANDBOXES} sandboxes", "", "Own workspace"),
        (f"a timeline of {EVENTS:,} events", f"{own}/timeline", f"cp long.txt {MARK}.txt"),
        (f"the log of {EVENTS:,} events", "audit", f"cp long.txt {MARK}.txt"),
        (f"a diff of {LINES:,} lines", f"{own}/changes", str(LINES * it.scale + 1)),
        (f"a file of {LINES:,} lines", f"{own}/files", f"{MARK}.txt", "#define"),
    ]:
        yield Case(f"Console: {work}", partial(show, route, texts))


def compare(stage: Stage) -> Iterator[Result]:
    usual, large = Project(stage, 1), Project(stage, 10)
    for group in [commands, files, code, history, records, pages, screens]:
        for cases in zip(group(usual), group(large), strict=True):
            seconds = [
                medians({"ours": it.ours} | ({"bare": it.bare} if it.bare else {}), ROUNDS)
                for it in cases
            ]
            yield grown(cases[0].work, *seconds)
