"""What is measured. To add a row, write a function under `@row` that yields its results."""

import socket
import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from tests.slow import images

from . import browsers, machine
from .agents import compare as compare_agents
from .automations import acknowledge, survive
from .cells import compare as compare_cells
from .checkpoints import compare as compare_checkpoints
from .client import expect
from .console import measure as measure_console
from .contenders import Belljar, Bubblewrap, OpenHands, Server, Stage, SweRex, run_program
from .drafts import compare as compare_drafts
from .measure import MIB, Result, Trial, medians, sized, timed
from .pods import compare as compare_pods
from .policy import CASES, judges
from .previews import compare as compare_previews
from .runtimes import compare_containers, compare_images
from .scale import compare as compare_scale
from .sweep import compare as compare_sizes

Row = Callable[[Stage], Iterator[Result]]
ROWS: dict[str, Row] = {}
# They start an engine, which takes root, and run only when they are named.
ENGINE_ROWS: dict[str, Row] = {
    "docker": compare_containers,
    "docker-image": compare_images,
    "kubernetes": compare_pods,
}

LINE = "The quick brown fox jumps over the lazy dog; " * 2 + "012345678\n"
LARGE = 100_000_000
DOWNLOAD = 500_000_000
BOUNDED_MEMORY = 64 * MIB
IDLE_SANDBOXES = 500
MCP_COST = 0.0003
EXEC_LOOP = "for ((i = 0; i < 1000; i++)); do /bin/true; done"
# Writes 40 small C files, then compiles and links them.
BUILD = r"""
    cd "$(mktemp -d)"
    for i in $(seq 40); do
        printf '#include <%s.h>\n' math stdio stdlib >f$i.c
        for j in $(seq 10); do
            echo "void f${i}_$j(double *v, int n) { while (n--) printf(\"%f\", sin(v[n]) * $j); }"
        done >>f$i.c
    done
    printf 'a.so: $(patsubst %%.c,%%.o,$(wildcard *.c))\n\t$(CC) -shared -o $@ $^' >Makefile
    make -s CFLAGS='-O2 -fPIC' && rm -r "$PWD"
"""


def row(function: Row) -> Row:
    ROWS[function.__name__.replace("_", "-")] = function
    return function


def servers(stage: Stage) -> list[Server]:
    return [Belljar(stage), SweRex(stage), OpenHands(stage)]


def peak_memory(work: str, contenders: list[Server]) -> Result:
    peaks = {server.name: server.peak_memory() for server in contenders}
    return sized(f"{work}: peak memory", peaks, BOUNDED_MEMORY)


@row
def create(stage: Stage) -> Iterator[Result]:
    belljar, bubblewrap = Belljar(stage), Bubblewrap(stage)

    def first_result(execute: Callable[[str, str, str], float]) -> float:
        sandbox, seconds = belljar.create()
        seconds += execute("true", "", f"/s/{sandbox}")
        belljar.delete(sandbox)
        return seconds

    for api, execute in [("/v1/bash", belljar.execute), ("/v1/shell", belljar.shell)]:
        trials: dict[str, Trial] = {
            belljar.name: partial(first_result, execute),
            bubblewrap.name: bubblewrap.run_true,
        }
        # The pause lets the kernel finish removing the last one's namespaces.
        yield timed(f"Create, then `true` on {api}", medians(trials, 100, pause=0.02), 2)


@row
def run(stage: Stage) -> Iterator[Result]:
    bubblewrap, project = Bubblewrap(stage), stage.folder()
    for number in range(20):
        (project / f"{number}.txt").write_text(LINE * 10)
    argv = [str(stage.belljar), "run", "--", "true"]
    trials: dict[str, Trial] = {
        Belljar.name: partial(run_program, argv, stage.environment(), project),
        bubblewrap.name: bubblewrap.run_true,
    }
    yield timed("`belljar run -- true`", medians(trials, 100, pause=0.02), 4)


@row
def image(stage: Stage) -> Iterator[Result]:
    busybox, env, project = images.busybox(), stage.environment(), stage.folder()
    run_program([stage.belljar, "image", "load", busybox.archive], env, project)
    trials: dict[str, Trial] = {
        name: partial(run_program, [stage.belljar, "run", *options, "--", "true"], env, project)
        for name, options in [(Belljar.name, ["--image", busybox.name]), ("no image", [])]
    }
    yield timed("`belljar run -- true` from an image", medians(trials, 100, pause=0.02), 1)


@row
def shell(stage: Stage) -> Iterator[Result]:
    belljar, peer = Belljar(stage), SweRex(stage)
    trials = {
        belljar.name: partial(belljar.shell, "echo hi", "hi\n", session=belljar.new_shell()),
        peer.name: partial(peer.execute, "echo hi", "hi\n"),
    }
    yield timed("`echo hi` on /v1/shell", medians(trials, 500), 1 / 3)


@row
def bash(stage: Stage) -> Iterator[Result]:
    trials = {server.name: partial(server.execute, "echo hi", "hi\n") for server in servers(stage)}
    work = "`echo hi` on /v1/bash"
    yield timed(work, medians(trials, 500), 1 / 2)
    yield timed(f"{work}, back to back", medians(trials, 10, in_a_row=50), 1 / 2)
    yield timed(f"{work}, after a pause", medians(trials, 15, pause=0.6), 1 / 2)


@row
def output(stage: Stage) -> Iterator[Result]:
    contenders = servers(stage)
    command = f"yes '{LINE[:-1]}' | head -c {LARGE}"
    text = LINE * (LARGE // len(LINE))
    trials = {server.name: partial(server.execute, command, text) for server in contenders}
    yield timed("100 MB of output on /v1/bash", medians(trials, 5), 1 / 2)
    yield peak_memory("100 MB of output", contenders)


def transfer(work: str, contenders: list[Server], size: int, rounds: int) -> Iterator[Result]:
    text = LINE * (size // len(LINE))
    writes = {server.name: partial(server.write_file, text) for server in contenders}
    yield timed(f"{work}: write", medians(writes, rounds), 1 / 2)
    reads = {server.name: partial(server.read_file, text) for server in contenders}
    yield timed(f"{work}: read", medians(reads, rounds), 1 / 2)


@row
def small_file(stage: Stage) -> Iterator[Result]:
    yield from transfer("1 KB file", servers(stage), 1000, 500)


@row
def large_file(stage: Stage) -> Iterator[Result]:
    contenders = servers(stage)
    yield from transfer("100 MB file", contenders, LARGE, 5)
    yield peak_memory("100 MB file", contenders)


@row
def gate(stage: Stage) -> Iterator[Result]:
    belljar, bubblewrap = Belljar(stage), Bubblewrap(stage)
    for work, script, at_most in [("1,000 execs", EXEC_LOOP, 1.35), ("A C build", BUILD, 1.03)]:
        trials: dict[str, Trial] = {
            belljar.name: partial(belljar.execute, script, ""),
            bubblewrap.name: partial(bubblewrap.run, "bash", "-c", script),
        }
        yield timed(f"{work}, judged and logged", medians(trials, 7), at_most)


@row
def download(stage: Stage) -> Iterator[Result]:
    listener = stage.cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    stage.cleanup.callback(listener.shutdown, socket.SHUT_RDWR)
    port, env, folder = listener.getsockname()[1], stage.environment(), stage.folder()
    head = f"HTTP/1.1 200 OK\r\nContent-Length: {DOWNLOAD}\r\n\r\n".encode()
    block = bytes(DOWNLOAD // 500)

    def serve() -> None:
        with suppress(OSError):
            while True:
                with listener.accept()[0] as connection:
                    connection.recv(4096)
                    connection.sendall(head)
                    for _ in range(DOWNLOAD // len(block)):
                        connection.sendall(block)

    def fetch(prefix: list[str], target: str) -> float:
        report = "%{size_download} %{time_total}"
        argv = [*prefix, "curl", "-fsS", "-o", target, "-w", report, f"http://127.0.0.1:{port}"]
        size, seconds = subprocess.check_output(argv, env=env, cwd=folder).split()
        (folder / "file").unlink(missing_ok=True)
        expect(int(size), DOWNLOAD)
        return float(seconds)

    threading.Thread(target=serve, daemon=True).start()
    inside = [str(stage.belljar), "run", "--host-port", str(port), "--"]
    for work, target in [("to a file", "file"), ("discarded", "/dev/null")]:
        trials: dict[str, Trial] = {
            Belljar.name: partial(fetch, inside, target),
            "direct": partial(fetch, [], target),
        }
        yield timed(f"500 MB download, {work}", medians(trials, 9), 2)


@row
def preview(stage: Stage) -> Iterator[Result]:
    yield from compare_previews(stage)


@row
def checkpoints(stage: Stage) -> Iterator[Result]:
    yield from compare_checkpoints(stage)


@row
def scale(stage: Stage) -> Iterator[Result]:
    yield from compare_scale(stage)


@row
def drafts(stage: Stage) -> Iterator[Result]:
    yield from compare_drafts(stage)


@row
def agent(stage: Stage) -> Iterator[Result]:
    yield from compare_agents(stage)


@row
def idle(stage: Stage) -> Iterator[Result]:
    belljar = Belljar(stage)
    before = machine.proportional_memory(machine.tree(belljar.process.pid))
    for _ in range(IDLE_SANDBOXES):
        belljar.shell("echo hi", "hi\n", f"/s/{belljar.create()[0]}")
    processes = machine.tree(belljar.process.pid)
    # A guest and a shell for each, or the sum would leave something out.
    expect(len(processes) > 2 * IDLE_SANDBOXES, True)
    each = (machine.proportional_memory(processes) - before) / IDLE_SANDBOXES
    yield sized(f"Idle sandbox with a shell, one of {IDLE_SANDBOXES}", {"": each}, 2 * MIB)


@row
def cell(stage: Stage) -> Iterator[Result]:
    return compare_cells(stage)


@row
def slow_neighbour(stage: Stage) -> Iterator[Result]:
    belljar = Belljar(stage)
    busy, quiet = (f"/s/{belljar.create()[0]}" for _ in range(2))
    for api in ["shell", "bash"] * 4:
        slow = {"command": "sleep 600", "async_mode": True}
        if api == "shell":
            slow["id"] = belljar.new_shell(busy)
        answer = belljar.client.post(f"{busy}/v1/{api}/exec", slow)
        expect(answer.json()["data"]["status"], "running")
    trials = {
        name: partial(belljar.shell, "echo hi", "hi\n", base, belljar.new_shell(base))
        for name, base in [("busy", busy), ("with none", quiet)]
    }
    yield timed("`echo hi` beside 8 slow commands", medians(trials, 500), 1.25)


@row
def mcp(stage: Stage) -> Iterator[Result]:
    belljar = Belljar(stage)
    params = {"name": "sandbox_execute_bash", "arguments": {"cmd": "echo hi"}}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}

    def by_mcp() -> float:
        answer = belljar.client.post("/mcp", message)
        expect(answer.json()["result"]["structuredContent"]["output"], "hi\n")
        return answer.seconds

    by_rest = partial(belljar.shell, "echo hi", "hi\n", session=belljar.new_shell())
    seconds = medians({"MCP": by_mcp, "by REST": by_rest}, 1000)
    result = timed("`echo hi` as an MCP tool", seconds, 1 + MCP_COST / seconds["by REST"])
    yield replace(result, target=f"<= +{MCP_COST * 1000} ms")


@row
def hooks(stage: Stage) -> Iterator[Result]:
    return acknowledge(stage)


@row
def deliveries(stage: Stage) -> Iterator[Result]:
    return survive(stage)


@row
def policy(stage: Stage) -> Iterator[Result]:
    trials = {name: judge.next_case for name, judge in judges(stage).items()}
    yield timed("A verdict, through a pipe", medians(trials, len(CASES)), 1 / 2)


@row
def browser_task(stage: Stage) -> Iterator[Result]:
    yield from browsers.task(stage)


@row
def browser_operations(stage: Stage) -> Iterator[Result]:
    yield from browsers.operations(stage)


@row
def browser_start(stage: Stage) -> Iterator[Result]:
    yield from browsers.cold_start(stage)


@row
def browser_snapshots(stage: Stage) -> Iterator[Result]:
    yield from browsers.snapshots(stage)


@row
def console(stage: Stage) -> Iterator[Result]:
    return measure_console(stage)


@row
def sweep(stage: Stage) -> Iterator[Result]:
    return compare_sizes(stage)
