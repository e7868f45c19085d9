"""Sandboxes from an image, against Docker's own commands on a private dockerd. It takes root."""

import subprocess
from collections.abc import Iterator
from functools import partial

from tests.slow import images
from tests.slow.engines import Docker

from .contenders import Belljar, Stage, run_program
from .measure import Result, Trial, medians, timed


def docker_run(stage: Stage, engine: Docker, image: str) -> Trial:
    """Without a network, which is the faster way."""
    argv = [*engine.client, "run", "--rm", "--network=none", image, "true"]
    return partial(run_program, argv, stage.environment(), stage.folder())


def compare_containers(stage: Stage) -> Iterator[Result]:
    engine = stage.cleanup.enter_context(Docker())
    image, belljar = engine.load(images.debian()), Belljar(stage, env=engine.env)

    def create() -> tuple[str, float]:
        answer = belljar.client.post("/api/sandboxes", {"runtime": "docker", "image": image})
        return answer.json()["id"], answer.seconds

    def first_result() -> float:
        sandbox, seconds = create()
        seconds += belljar.execute("true", "", f"/s/{sandbox}")
        belljar.delete(sandbox)
        return seconds

    trials = {belljar.name: first_result, "docker run": docker_run(stage, engine, image)}
    yield timed("Create on Docker, then `true`", medians(trials, 11), 2)

    peer = engine.docker("run", "--detach", "--network=none", image, "sleep", "infinity").strip()
    argv = [*engine.client, "exec", peer, "bash", "-c", "echo hi"]
    base = f"/s/{create()[0]}"
    docker_exec = partial(run_program, argv, stage.environment(), stage.folder())
    for api, ours in [
        ("/v1/shell", partial(belljar.shell, "echo hi", "hi\n", base, belljar.new_shell(base))),
        ("/v1/bash", partial(belljar.execute, "echo hi", "hi\n", base)),
    ]:
        trials = {belljar.name: ours, "docker exec": docker_exec}
        yield timed(f"`echo hi` on Docker, {api}", medians(trials, 10, in_a_row=10), 1 / 50)


def compare_images(stage: Stage) -> Iterator[Result]:
    engine, env, project = (
        stage.cleanup.enter_context(Docker()),
        stage.environment(),
        stage.folder(),
    )
    image = engine.load(images.debian())
    load = [str(stage.belljar), "image", "load", str(images.debian().archive)]
    subprocess.run(load, env=env, check=True, stdout=subprocess.DEVNULL)
    belljar = Belljar(stage, env=env)

    def first_result() -> float:
        answer = belljar.client.post("/api/sandboxes", {"image": image})
        seconds = answer.seconds + belljar.execute("true", "", f"/s/{answer.json()['id']}")
        belljar.delete(answer.json()["id"])
        return seconds

    argv = [str(stage.belljar), "run", "--image", image, "--", "true"]
    ours: dict[str, Trial] = {
        "Create from an image, then `true`": first_result,
        "`belljar run --image` of `true`": partial(run_program, argv, env, project),
    }
    for work, trial in ours.items():
        trials = {belljar.name: trial, "docker run": docker_run(stage, engine, image)}
        yield timed(work, medians(trials, 21, pause=0.05), 1 / 20)
