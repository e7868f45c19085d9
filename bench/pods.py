"""Sandboxes on a real Kubernetes of one node, against `kubectl exec`. It takes root."""

import subprocess
import time
from collections.abc import Iterator
from functools import partial

from tests.slow import images
from tests.slow.cluster import API_PORT, TOOLS, Cluster
from tests.slow.engines import network_of

from .client import WrongAnswerError
from .contenders import START_LIMIT, Belljar, Stage, run_program
from .measure import Result, medians, timed

FROM_POOL = 0.1


def compare(stage: Stage) -> Iterator[Result]:
    cluster = stage.cleanup.enter_context(Cluster(images.debian()))
    cluster.grant("bench")
    stage.cleanup.enter_context(network_of(cluster.pid))
    kubeconfig, home = cluster.account("bench", API_PORT), stage.folder()
    (home / "belljar.toml").write_text(f"""
        [runtimes.pods]
        kind = "kubernetes"
        kubeconfig = "{kubeconfig}"
        image = "{images.debian().name}"
        warm_pool = 1
    """)
    belljar = Belljar(stage, env={"BELLJAR_HOME": str(home)})
    admin = cluster.kubeconfig("bench.json", API_PORT, cluster.token, "bench-sandboxes")
    kubectl, env = [str(TOOLS / "bin/kubectl"), f"--kubeconfig={admin}"], stage.environment()

    def warm_pod() -> str:
        find = [*kubectl, "get", "pods", "-o=name", "-l=belljar.ready,!belljar.sandbox"]
        deadline = time.monotonic() + START_LIMIT
        while not (name := subprocess.check_output(find, env=env, text=True).strip()):
            if time.monotonic() > deadline:
                raise WrongAnswerError("the warm pool stays empty")
            time.sleep(0.5)
        return name

    def create() -> tuple[str, float]:
        warm_pod()
        answer = belljar.client.post("/api/sandboxes", {"runtime": "pods"})
        return f"/s/{answer.json()['id']}", answer.seconds

    def first_answer() -> float:
        base, seconds = create()
        return seconds + belljar.execute("true", "", base)

    seconds = medians({belljar.name: first_answer}, 5)[belljar.name]
    shown, target = f"{seconds * 1000:.2f} ms", f"<= {FROM_POOL * 1000:.0f} ms"
    yield Result("From a warm pod, then `true`", shown, "-", "-", target, seconds <= FROM_POOL)

    base, _ = create()
    argv = [*kubectl, "exec", warm_pod(), "-c", "main", "--", "bash", "-c", "echo hi"]
    trials = {
        belljar.name: partial(belljar.execute, "echo hi", "hi\n", base),
        "kubectl exec": partial(run_program, argv, env, home),
    }
    yield timed("`echo hi` in a pod", medians(trials, 10, in_a_row=5), 1 / 20)
