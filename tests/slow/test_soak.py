"""200 sandboxes at a time and 100,000 checked calls leave nothing behind.

SOAK_SIZE=0.1 runs a tenth of that, and `-s` shows the figures.
"""

import http.client
import json
import os
import random
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pytest

from faults import descendants, figure
from harness import PATIENCE, Server

SIZE = float(os.environ.get("SOAK_SIZE", 1))
SANDBOXES, CALLS, CALLERS = round(200 * SIZE), round(100_000 * SIZE), 8
MIB = 1 << 20
LOG_SIZE = 16 * MIB
MIX = {
    "read": 300,
    "write": 150,
    "count_in_shell": 150,
    "listing": 100,
    "download": 80,
    "grep": 60,
    "bash": 60,
    "mcp": 50,
    "missing": 30,
    "denied": 10,
    "cell": 6,
    "roll_back": 2,
    "stop": 2,
}


class Caller:
    """Uses one sandbox, and knows what it must answer."""

    def __init__(self, server: Server, seed: int) -> None:
        self.address, self.headers = server.url.removeprefix("http://"), server.headers
        self.connection = http.client.HTTPConnection(self.address, timeout=5 * PATIENCE)
        self.chance, self.calls, self.has_kernel = random.Random(seed), 0, seed % 20 == 0
        self.files: dict[str, str] = {}
        self.count = self.cells = 0
        self.id = self.post("/api/sandboxes", env={"SEED": str(seed)})["id"]
        self.seed = seed
        self.write()

    def send(self, method: str, path: str, body: Any = None) -> bytes:
        self.calls += 1
        path = path if path.startswith("/api") else f"/s/{self.id}{path}"
        self.connection.request(method, path, body and json.dumps(body).encode(), self.headers)
        reply = self.connection.getresponse()
        content = reply.read()
        assert reply.status < 300, (path, content)
        return content

    def post(self, route: str, **body: Any) -> Any:
        answer = json.loads(self.send("POST", route, body))
        return answer["data"] if route.startswith("/v1") else answer

    def some_file(self) -> tuple[str, str]:
        return self.chance.choice(list(self.files.items()))

    def write(self) -> None:
        path = f"/workspace/f{self.chance.randrange(8)}"
        size = self.chance.choice([8, 8, 8, 500, 20_000])
        self.files[path] = f"é{self.chance.randbytes(size).hex()}\n"
        written = self.post("/v1/file/write", file=path, content=self.files[path])
        assert written["bytes_written"] == len(self.files[path].encode())

    def read(self) -> None:
        path, content = self.some_file()
        assert self.post("/v1/file/read", file=path)["content"] == content

    def download(self) -> None:
        path, content = self.some_file()
        assert self.send("GET", f"/v1/file/download?path={path}").decode() == content

    def listing(self) -> None:
        found = self.post("/v1/file/list", path="/workspace")["files"]
        assert {file["path"] for file in found} == set(self.files)

    def grep(self) -> None:
        path, content = self.some_file()
        found = self.post("/v1/file/grep", path="/workspace", pattern=content[:17])["matches"]
        assert [match["file"] for match in found] == [path]

    def missing(self) -> None:
        assert self.post("/v1/file/read", file="/workspace/none")["error_type"] == "not_found"

    def bash(self) -> None:
        (path, content), code = self.some_file(), self.chance.randrange(3)
        done = self.post("/v1/bash/exec", command=f"cat {path}; echo $SEED >&2; exit {code}")
        assert (done["stdout"], done["exit_code"]) == (content, code)
        assert done["stderr"] == f"{self.seed}\n"

    def denied(self) -> None:
        assert self.post("/v1/bash/exec", command="factor 6")["exit_code"] == 126

    def count_in_shell(self) -> None:
        self.count += 1
        done = self.post("/v1/shell/exec", id="s", create=True, command="export N; echo $((++N))")
        assert done["output"] == f"{self.count}\n"

    def mcp(self) -> None:
        call = {"name": "sandbox_execute_bash", "arguments": {"cmd": "echo $((SEED + 7))-"}}
        answer = self.post("/mcp", jsonrpc="2.0", id=1, method="tools/call", params=call)
        assert f"{self.seed + 7}-" in answer["result"]["content"][0]["text"]

    def cell(self) -> None:
        if self.has_kernel:
            self.cells += 1
            code = "n = globals().get('n', 0) + 1; print(n)"
            done = self.post("/v1/code/execute", language="python", code=code, session_id="s")
            assert done["stdout"] == f"{self.cells}\n"

    def roll_back(self) -> None:
        saved, files = self.post(f"/api/sandboxes/{self.id}/checkpoints")["id"], dict(self.files)
        self.write()
        self.post(f"/api/sandboxes/{self.id}/rollback", checkpoint=saved)
        self.files = files

    def stop(self) -> None:
        self.post(f"/api/sandboxes/{self.id}/stop")
        self.cells = 0

    def work(self, until: int) -> None:
        self.connection.close()
        while self.calls < until:
            getattr(self, self.chance.choices(list(MIX), list(MIX.values()))[0])()
        self.connection.close()


def wave(server: Server, first_seed: int, sandboxes: int, calls: int) -> None:
    with ThreadPoolExecutor(CALLERS) as pool:
        seeds = range(first_seed, first_seed + sandboxes)
        callers = list(pool.map(lambda seed: Caller(server, seed), seeds))
        for turn in range(1, 11):
            until = [calls * turn // 10 // sandboxes] * sandboxes
            list(pool.map(Caller.work, callers, until))
        list(pool.map(lambda it: it.send("DELETE", f"/api/sandboxes/{it.id}"), callers))
    for caller in callers:
        caller.connection.close()
    names = {f"belljar-{caller.id}" for caller in callers}
    groups = [folder for folder, _, _ in os.walk("/sys/fs/cgroup")]
    assert [it for it in groups if Path(it).name.rpartition("-")[0] in names] == []


def opened(pid: int) -> list[str]:
    return [os.path.realpath(link) for link in Path(f"/proc/{pid}/fd").iterdir()]


def holdings(server: Server) -> dict[str, int]:
    pid, home = server.process.pid, server.belljar.home
    # The log has a bound of its own, and so have the 64 empty folders that serve as locks.
    files = [it for it in home.rglob("*") if not re.search(r"belljar\.db|watchers/\d+$", str(it))]
    return {
        "descriptors": len([it for it in opened(pid) if not it.endswith("belljar.db")]),
        "processes": len(descendants(pid)),
        "mounts": Path(f"/proc/{pid}/mountinfo").read_text().count(str(server.belljar.folder)),
        "files": len(files),
        "bytes besides the log": sum(path.lstat().st_blocks * 512 for path in files),
    }


def at_rest(server: Server) -> dict[str, int]:
    """A deleted sandbox's last syncs come a second or two later."""
    seen = [holdings(server)]
    while len(seen) < 3 or seen[-3:] != seen[-1:] * 3:
        time.sleep(2)
        seen.append(holdings(server))
    return seen[-1]


@pytest.mark.timeout(7200)
def test_soak(install):
    belljar = install(settings=f'[log]\nmax_size = "{LOG_SIZE}"\n[sandbox]\npolicy = "soak"')
    rule = {"name": "no", "match": {"command": "factor"}, "action": "deny"}
    (belljar.home / "policies").mkdir()
    (belljar.home / "policies/soak.yaml").write_text(json.dumps({"rules": [rule]}))
    server = belljar.serve()
    # What is made once, on first use, is no leak.
    wave(server, 0, CALLERS, 1000)
    before, memory = at_rest(server), [figure(server.process.pid, "RssAnon")]
    for first_seed in [1000, 2000, 3000, 4000]:
        wave(server, first_seed, SANDBOXES, CALLS // 4)
        after = at_rest(server)
        memory.append(figure(server.process.pid, "RssAnon"))
        print(before, after, "MiB of memory:", [size // MIB for size in memory])
        assert [what for what in after if after[what] > before[what]] == []
    # The caches of the database and of patterns fill, and the allocator keeps partly used pages.
    assert memory[4] < memory[2] + 6 * MIB and memory[4] < memory[0] + 32 * MIB
    log = sum(path.stat().st_size for path in belljar.home.glob("belljar.db*"))
    print("MiB of log:", log // MIB)
    assert log < 2 * LOG_SIZE + 32 * MIB
    assert belljar.run("log", "--verify").returncode == 0
    assert "WARN" not in server.log
