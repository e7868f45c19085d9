"""Random file operations in a real sandbox, random rollbacks, and a server killed at random.

BELLJAR_SEEDS=100 runs more seeds.
"""

import contextlib
import os
import random
import threading

import httpx
import pytest

from trees import fill, post, snapshot

pytestmark = pytest.mark.unjudged

ROUNDS = 40
NAMES = ["a", "b", "a.b", "$'\\xff'", "'s p'"]


def path(rng):
    return "/".join(rng.choices(NAMES, k=rng.choice([1, 1, 2, 2, 3])))


def operation(rng):
    """Many of them fail, which changes nothing."""
    p, q, n = path(rng), path(rng), rng.randrange(1000)
    return rng.choice(
        [
            f"echo {n} > {p}",
            f"mkdir -p $(dirname {p}) && echo {n} >> {p}",
            f"mkdir -p {p}",
            f"seq {n} 400000 > {p}",
            f"truncate -s {n * 5}K {p}",
            f"test -f {p} && touch -r {p} /tmp/t && printf {n % 10} 1<> {p} && touch -r /tmp/t {p}",
            f"mv -T {p} {q}",
            f"cp -aT {p} {q}",
            f"rm -rf {p}",
            f"ln -fT {p} {q}" + f" && test -L {q} && rm {q}",
            f"ln -sT nowhere/{n} {p}",
            f"chmod {rng.choice(['700', '755', '1777', '711'])} {p}",
        ]
    )


@pytest.mark.parametrize("seed", range(int(os.environ.get("BELLJAR_SEEDS", "4"))))
def test_any_checkpoint_comes_back_byte_for_byte(belljar, seed):
    rng = random.Random(seed)
    if seed % 2:
        fill(belljar.workspace)
    server = belljar.serve()
    sandbox = server.create(workspace=str(belljar.workspace))
    saved = {}

    def save():
        id = post(sandbox, "checkpoints")["id"]
        saved[id] = snapshot(belljar.workspace)

    def change():
        sandbox.sh("; ".join(operation(rng) for _ in range(rng.randint(1, 12))) + "; true")

    def roll_back(id, **options):
        undone = post(sandbox, "rollback", checkpoint=id, **options)
        assert (undone["conflicts"], undone["problems"]) == ([], [])

    def kill_during(work):
        killer = threading.Timer(rng.uniform(0, 0.04), server.kill)
        killer.start()
        with contextlib.suppress(httpx.TransportError):
            work()
        killer.join()
        server.start()

    save()
    for _ in range(ROUNDS):
        id = rng.choice(list(saved))
        match rng.choices(["change", "undo", "back", "kill change", "kill back"], [6, 2, 3, 1, 1])[
            0
        ]:
            case "change":
                change()
                save()
            case "undo":
                before = snapshot(belljar.workspace)
                change()
                if snapshot(belljar.workspace) != before:
                    post(sandbox, "undo")
                    assert snapshot(belljar.workspace) == before
            case "back":
                change()
                roll_back(id)
                assert snapshot(belljar.workspace) == saved[id]
            case "kill change":
                kill_during(change)
                roll_back(id)
                assert snapshot(belljar.workspace) == saved[id]
            case "kill back":
                before = snapshot(belljar.workspace)
                kill_during(lambda id=id: roll_back(id))
                sandbox.sh("true")
                assert snapshot(belljar.workspace) in (before, saved[id])
    for id, tree in saved.items():
        roll_back(id, exact=True)
        assert snapshot(belljar.workspace) == tree
