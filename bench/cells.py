"""A warm `1+1` through Belljar, a direct jupyter_client, and Jupyter Server's WebSocket."""

import secrets
import subprocess
from collections.abc import Iterator
from functools import partial

from . import machine
from .client import expect
from .contenders import Belljar, Stage
from .measure import Result, Trial, medians, timed

MOST_ADDED = 0.001

# For each line that names a way, it runs the cell and prints the value and the seconds.
PEER = """
import json, subprocess, sys, time, urllib.request, uuid
import websocket
from jupyter_client.manager import start_new_kernel

port, token = sys.argv[1:]
options = ["--allow-root", f"--port={port}", "--ip=127.0.0.1", f"--IdentityProvider.token={token}"]
server = subprocess.Popen([sys.executable, "-m", "jupyter_server", *options], stdout=sys.stderr)
manager, client = start_new_kernel()

def direct():
    said = []
    client.execute_interactive("1+1", output_hook=said.append)
    return said

def through_server():
    id, said, awaited = uuid.uuid4().hex, [], {"execute_reply", "idle"}
    header = {"msg_id": id, "msg_type": "execute_request", "session": "s", "version": "5.3"}
    request = {"header": header, "parent_header": {}, "metadata": {}, "channel": "shell"}
    socket.send(json.dumps(request | {"content": {"code": "1+1", "silent": False}}))
    while awaited:
        message = json.loads(socket.recv())
        if message["parent_header"].get("msg_id") == id:
            said.append(message)
            awaited -= {message["msg_type"], message["content"].get("execution_state")}
    return said

try:
    base, kernel = f"127.0.0.1:{port}/api/kernels", None
    while not kernel and server.poll() is None:
        try:
            kernel = json.load(urllib.request.urlopen(f"http://{base}?token={token}", b"{}"))["id"]
        except OSError:
            time.sleep(0.1)
    url = f"ws://{base}/{kernel}/channels?token={token}"
    socket = websocket.create_connection(url, skip_utf8_validation=True)
    for line in sys.stdin:
        start = time.perf_counter()
        said = globals()[line.strip()]()
        seconds = time.perf_counter() - start
        values = [one["content"]["data"] for one in said if one["msg_type"] == "execute_result"]
        print(values[0]["text/plain"], seconds, flush=True)
finally:
    manager.shutdown_kernel(now=True)
    server.terminate()
    server.wait()
"""


def compare(stage: Stage) -> Iterator[Result]:
    belljar, python = Belljar(stage), stage.peers / "jupyter/bin/python"
    argv = [str(python), "-c", PEER, str(machine.free_port()), secrets.token_hex(16)]
    peer = stage.cleanup.enter_context(
        subprocess.Popen(
            argv,
            env=stage.environment(),
            cwd=stage.folder(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
    )

    def theirs(way: str) -> float:
        assert peer.stdin and peer.stdout
        print(way, file=peer.stdin, flush=True)
        value, _, seconds = peer.stdout.readline().partition(" ")
        expect(value, "2")
        return float(seconds)

    def ours() -> float:
        answer = belljar.client.post("/v1/jupyter/execute", {"code": "1+1", "session_id": "s"})
        expect(answer.json()["data"]["outputs"][0]["data"], {"text/plain": "2"})
        return answer.seconds

    trials: dict[str, Trial] = {
        belljar.name: ours,
        "jupyter_client": partial(theirs, "direct"),
        "Jupyter Server": partial(theirs, "through_server"),
    }
    seconds = medians(trials, 200, pause=0.005)
    direct, server = (
        {name: seconds[name] for name in (belljar.name, other)} for other in list(trials)[1:]
    )
    added = timed(
        "A warm `1+1`, beside a direct client", direct, 1 + MOST_ADDED / direct["jupyter_client"]
    )
    added.target = "<= +1 ms"
    yield added
    yield timed("A warm `1+1`, beside a WebSocket", server, 1)
