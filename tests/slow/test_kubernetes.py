"""The Kubernetes runtime on a real cluster, with the chart's rights and no others."""

import base64
import json
import re
import subprocess
import tarfile
import tomllib

import pytest

from conformance import Conformance, NetworkConformance, Place, run
from harness import BINARY, COMPONENTS, Endpoint, eventually
from inside import processes_with, unique_seconds
from services import REPO, TOKENS, Services
from trees import post

from . import images
from .cluster import ADDRESS, CHART, Cluster

pytestmark = pytest.mark.timeout(900)

RELEASE = "outside"
NAMESPACE = f"{RELEASE}-sandboxes"
CURL_CANNOT_CONNECT = 7
BUSYBOX = "localhost/test/busybox:1"


def debian_with_kernel():
    """A pod has only the components of its image. No test here needs the largest packages."""

    def pack(path):
        unused = [f"--exclude={it}" for it in ["fontTools", "matplotlib", "numpy*", "pandas"]]
        move = "--transform=s,^,var/opt/belljar/,S"
        subprocess.run(["tar", "-cf", path, *unused, move, "-C", COMPONENTS, "kernel"], check=True)

    base, kernel = images.debian(), images.cached("kernel-component.tar", pack)
    return images.Image("localhost/test/kernel:1", (*base.layers, kernel), base.config)


@pytest.fixture(scope="module")
def cluster():
    with Cluster(debian_with_kernel()) as cluster:
        cluster.grant(RELEASE)
        yield cluster


def settings(kubeconfig, image=BUSYBOX, **more):
    """The runtime `pods`. A value is given as TOML."""
    own = {"kubeconfig": f'"{kubeconfig}"', "image": f'"{image}"', "pull_policy": '"Never"'} | more
    lines = "".join(f"{name} = {value}\n" for name, value in own.items())
    return f'[runtimes.pods]\nkind = "kubernetes"\n{lines}'


class Pods(Place):
    """Each installation has a door of its own, in whichever network it is made."""

    def __init__(self, cluster, **own):
        super().__init__("pods")
        self.cluster, self.own = cluster, own

    def install(self):
        self.door = self.cluster.door()
        self.settings = settings(self.cluster.account(RELEASE, self.door.port), **self.own)
        return super().install()

    def objects(self, kind, selector):
        return self.cluster.get(kind, "-n", NAMESPACE, "-l", selector)["items"]

    def names(self, kind, selector):
        return {it["metadata"]["name"] for it in self.objects(kind, selector)}

    def pod(self, sandbox):
        [pod] = self.objects("pods", f"belljar.sandbox={sandbox.id}")
        return pod

    def name(self, sandbox):
        return self.pod(sandbox)["metadata"]["name"]

    def kubectl(self, *args):
        return self.cluster.kubectl("-n", NAMESPACE, *args)

    def warm(self):
        return self.names("pods", "belljar.ready,!belljar.sandbox")

    def refusal(self, **spec):
        reply = self.server.http.post("/api/sandboxes", json=self.request(**spec))
        assert reply.status_code in (422, 503), reply.text
        return reply.text


@pytest.fixture(scope="module")
def place(cluster):
    with Pods(cluster, image=debian_with_kernel().name) as place:
        yield place


class TestConformance(Conformance):
    pass


# Second, so that the cluster is there before its tests fork.
class TestNetwork(NetworkConformance):
    pass


class TestPod:
    @pytest.fixture(scope="class")
    @classmethod
    def box(cls, place):
        limits = {"memory": "300M", "cpus": 0.9, "scratch": "20M"}
        with place.create(limits=limits, policy="off") as sandbox:
            yield sandbox

    def test_it_is_scheduled_with_requests_and_limits(self, place, box):
        pod = place.pod(box)
        selector = f"--field-selector=involvedObject.name={place.name(box)},reason=Scheduled"
        [event] = json.loads(place.kubectl("get", "events", "-o=json", selector))["items"]
        assert event["reportingComponent"] == "default-scheduler"
        assert pod["spec"]["containers"][0]["resources"] == {
            "limits": {"cpu": "900m", "memory": str(300 << 20)},
            "requests": {"cpu": "100m", "memory": str(256 << 20)},
        }
        assert "No space" in run(box, "head -c 30M /dev/zero >/tmp/f").stderr
        box.sh("rm /tmp/f")

    def test_it_is_restricted_and_knows_nothing_of_the_cluster(self, place, box):
        with pytest.raises(AssertionError, match='violates PodSecurity "restricted'):
            place.kubectl("run", "lax", f"--image={BUSYBOX}")
        assert box.sh("id -u; grep CapBnd /proc/self/status") == f"1000\nCapBnd:\t{0:016}\n"
        assert "secrets" not in box.sh("cat /proc/mounts")
        assert "KUBERNETES" not in box.sh("env")
        assert place.pod(box)["spec"]["enableServiceLinks"] is False
        assert box.sh("cat /etc/resolv.conf") == "nameserver 127.0.0.1\n"

    def test_the_guest_is_first_and_the_log_stays_empty(self, place, box):
        assert box.sh("cat /proc/1/comm") == "belljar-guest\n"
        assert box.sh("echo private | tee /dev/stderr") == "private\n"
        assert place.kubectl("logs", place.name(box), "-c", "main") == ""

    def test_its_folders_are_its_own(self, box):
        assert box.sh("stat -c %u /workspace ~") == "1000\n1000\n"
        box.sh("git init -q && git status")

    def test_the_companion_comes_over_the_stream(self, box):
        box.sh("echo '<h1>Title</h1>' >page.html")
        assert (
            box.sdk.util.convert_to_markdown(uri="/workspace/page.html").data.strip() == "# Title"
        )

    def test_the_workload_may_kill_all_that_it_can(self, place, box):
        uid = place.pod(box)["metadata"]["uid"]
        run(box, "pkill -KILL -f give-strea[m]")
        assert "give-stream" not in box.sh("ps ax")
        assert place.pod(box)["metadata"]["uid"] == uid

    def test_much_data_flows_both_ways_at_once(self, box):
        content = bytes(range(256)) * (1 << 17)
        box.sdk.file.upload_file(file=("b", content), path="/workspace/big")
        with box.http.stream("GET", "/v1/file/download", params={"path": "/workspace/big"}) as down:
            box.sdk.file.upload_file(file=("b", content), path="/workspace/other")
            assert down.read() == content
        box.sh("cmp big other")


def test_an_image_needs_no_more_than_busybox(cluster):
    with Pods(cluster) as place, place.create() as sandbox:
        assert sandbox.sdk.shell.exec_command(command="echo $((6 * 7))").data.output == "42\n"


def test_aios_folders_and_var_tmp_last(place):
    with place.create() as sandbox:
        for path in ["/home/gem/f", "/mnt/user-data/g", "/var/tmp/h"]:
            sandbox.sdk.file.write_file(file=path, content="1\n")
        sandbox.sh("echo 2 >/home/gem/f")
        post(sandbox, "undo")
        sandbox.stop()
        assert sandbox.sh("cat /workspace/f /mnt/user-data/g /var/tmp/h") == "1\n1\n1\n"


def test_a_project_comes_by_upload(place):
    (place.belljar.mkdir("projects/sent") / "f").write_text("sent\n")
    with place.create(upload="sent") as sandbox:
        assert sandbox.sh("cat f") == "sent\n"


def test_a_project_comes_by_clone_with_a_token_that_it_never_has(place):
    with Services(place.belljar.mkdir("forge")) as forge:
        secret = ["secret", "set", "TOKEN", "--host", forge.url]
        assert place.belljar.run(*secret, input=TOKENS["GITHUB_TOKEN"]).returncode == 0
        before = place.names("pods,pvc", "belljar.state")
        repository = {"url": f"{forge.url}/{REPO}.git", "revision": "changes", "secret": "TOKEN"}
        with place.create(repository=repository) as sandbox:
            assert (
                sandbox.sh("git rev-parse HEAD; git status -s; echo $TOKEN") == f"{forge.head}\n\n"
            )
            # The courier has gone.
            eventually(
                lambda: place.names("pods,pvc", "belljar.state") - before == {place.name(sandbox)}
            )


def test_a_pod_reaches_nothing_in_the_cluster(place):
    """Here that is the guest's doing alone, as this cluster enforces no NetworkPolicy."""
    with place.create(policy="off") as sandbox:
        ask = f"curl --noproxy '*' -ksS https://{ADDRESS}/readyz"
        assert place.kubectl("exec", place.name(sandbox), "--", "sh", "-c", ask) == "ok"
        assert run(sandbox, ask).exit_code == CURL_CANNOT_CONNECT


def test_the_command_line_needs_no_server(cluster, install):
    belljar = install(settings=settings(cluster.account(RELEASE)))
    created = belljar.run("create", "--runtime", "pods", "--upload", ".")
    assert created.returncode == 0, created.stderr
    assert belljar.run("exec", created.stdout.strip(), "--", "id", "-u").stdout == "1000\n"
    assert f"pods go to {NAMESPACE}" in belljar.run("doctor").stdout
    assert belljar.run("rm", created.stdout.strip()).returncode == 0


def test_a_read_only_policy_mounts_the_workspace_so(place):
    with place.create(policy="read-only") as sandbox:
        for path in ["/workspace", "/home/gem"]:
            assert re.search(rf" {path} \w+ ro,", sandbox.sh("cat /proc/mounts"))


@pytest.mark.parametrize("loss", ["evicted", "forced", "cut"])
def test_a_lost_pod_comes_back_with_its_files(place, loss):
    with place.create(policy="off") as sandbox:
        seconds = unique_seconds()
        sandbox.sh(f"echo 1 >f; echo 2 >~/g; echo 3 >/tmp/h; sleep {seconds} >/dev/null 2>&1 &")
        eventually(lambda: processes_with(seconds))
        first = place.pod(sandbox)["metadata"]
        if loss == "cut":
            place.door.cut()
        else:
            place.kubectl("delete", "pod", first["name"], f"--force={loss == 'forced'}")
        eventually(lambda: sandbox.info()["state"] == "stopped" and not processes_with(seconds))
        assert sandbox.sh("cat f ~/g") == "1\n2\n"
        assert place.pod(sandbox)["metadata"]["uid"] != first["uid"]
        if loss == "evicted":
            assert sandbox.sh("cat /tmp/h") == "3\n"


def test_a_pod_ends_with_its_owner_and_goes_with_its_sandbox(place):
    with place.create() as sandbox:
        selector = f"belljar.sandbox={sandbox.id}"
        place.server.kill()
        eventually(lambda: place.pod(sandbox)["status"]["phase"] == "Succeeded")
        place.server.start()
        sandbox.sh("true")
        sandbox.stop()
        assert "were not saved" not in place.server.log
        eventually(lambda: not place.names("pods", selector))
        assert place.names("pvc", selector)
    eventually(lambda: not place.names("pvc", selector))


def test_a_missing_claim_is_not_replaced_by_an_empty_one(place):
    with place.create() as sandbox:
        sandbox.stop()
        place.kubectl("delete", "pvc", "-l", f"belljar.sandbox={sandbox.id}")
        reply = place.server.http.post(f"{sandbox.api_path}/resume")
        assert reply.status_code == 503 and "claim with this sandbox's files" in reply.text


def test_orphans_are_collected_and_nothing_else(cluster, place):
    with place.create() as neighbour, Pods(cluster) as own, own.create() as kept:
        orphan = own.create()
        name = own.name(orphan)
        orphan.stop()
        own.server.stop()
        own.belljar.configure("")
        assert own.belljar.run("rm", orphan.id).returncode == 0
        own.belljar.configure(own.settings)
        assert name in own.belljar.run("gc", "--dry-run").stdout
        before = own.names("pvc", "belljar.state")
        assert name in before
        assert own.belljar.run("gc").stdout.count("pod and claim") == 1
        eventually(lambda: name not in own.names("pvc", "belljar.state"))
        own.server.start()
        kept.sh("true")
        neighbour.stop()
        neighbour.sh("true")


def test_a_warm_pod_serves_one_sandbox(cluster):
    with Pods(cluster, warm_pool=1) as place:
        [first] = eventually(place.warm)
        with place.create() as sandbox:
            assert place.name(sandbox) == first
            sandbox.sh("echo 1 >f")
            [second] = eventually(place.warm)
            assert place.belljar.run("gc").stdout.count("pod and claim") == 0
            with place.create(limits={"memory": "200M"}) as other:
                assert place.name(other) != second

            place.server.kill()
            place.server.start()
            eventually(lambda: not place.names("pvc", "belljar.pool") & {second})
            assert sandbox.sh("cat f") == "1\n"
        eventually(lambda: first not in place.names("pvc", "belljar.pool"))

        [lost] = eventually(lambda: place.warm() - {second})
        place.kubectl("delete", "pod", lost)
        [last] = eventually(place.warm)
        with place.create() as sandbox:
            assert (place.name(sandbox), sandbox.sh("ls")) == (last, "")
            eventually(place.warm)
        place.server.stop()
        eventually(lambda: not place.names("pods,pvc", "belljar.pool"))


def test_placement_follows_the_settings(cluster):
    kind = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass"}
    cluster.apply(kind | {"metadata": {"name": "plain"}, "handler": "runc"})
    own = {
        "runtime_class": '"plain"',
        "node_selector": '{ "kubernetes.io/hostname" = "node" }',
        "tolerations": '[{ key = "agents", operator = "Exists" }]',
        "requests": '{ memory = "100M", cpus = 0.05 }',
        "pull_secrets": '["registry"]',
        "storage_size": '"3G"',
    }
    with Pods(cluster, **own) as place, place.create() as sandbox:
        spec = place.pod(sandbox)["spec"]
        assert spec["runtimeClassName"] == "plain"
        assert spec["nodeSelector"]["kubernetes.io/hostname"] == "node"
        assert {"key": "agents", "operator": "Exists"} in spec["tolerations"]
        requests = spec["containers"][0]["resources"]["requests"]
        assert requests == {"cpu": "50m", "memory": str(100 << 20)}
        assert spec["imagePullSecrets"] == [{"name": "registry"}]
        [claim] = place.objects("pvc", f"belljar.sandbox={sandbox.id}")
        assert claim["spec"]["resources"]["requests"]["storage"] == str(3 << 30)


FAILURES = {
    "unschedulable": ({"node_selector": '{ no = "node" }'}, "cannot be scheduled.*selector"),
    "absent image": ({"image": "localhost/test/none"}, "image is not on the node"),
    "no registry": ({"image": "localhost:1/none", "pull_policy": '"Always"'}, "cannot be pulled"),
    "forbidden": ({"namespace": '"default"'}, "refused.*forbidden"),
    "storage class": ({"storage_class": '"none"'}, "claim is not bound.*storageclass"),
    "no volume": ({"storage_size": '"1T"'}, "claim is not bound.*no persistent volumes"),
    "runtime class": ({"runtime_class": '"none"'}, "RuntimeClass.*none.*not found"),
    "handler": ({"runtime_class": '"unhandled"'}, "lacks the RuntimeClass's handler"),
    "context": ({"context": '"none"'}, "no cluster to use.*context: none"),
}


@pytest.mark.parametrize("failure", FAILURES)
def test_a_failed_start_names_its_cause_and_leaves_nothing(cluster, failure):
    own, cause = FAILURES[failure]
    if failure == "handler":
        kind = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass"}
        cluster.apply(kind | {"metadata": {"name": "unhandled"}, "handler": "none"})
    with Pods(cluster, schedule_timeout='"2s"', **own) as place:
        before = place.names("pods,pvc", "belljar.state")
        assert re.search(cause, place.refusal())
        eventually(lambda: place.names("pods,pvc", "belljar.state") <= before)


def test_an_image_without_a_shell_is_refused(cluster, place):
    bare = images.busybox().derive("localhost/test/bare:1", Env=["PATH=/nowhere"])
    cluster.load(bare)
    assert re.search("sh.*not found", place.refusal(image=bare.name))


def test_no_pod_starts_without_the_network_policy(cluster, install):
    cluster.grant("open")
    cluster.kubectl("delete", "networkpolicy", "belljar-sandboxes", "-n", "open-sandboxes")
    belljar = install(settings=settings(cluster.account("open")))
    refused = belljar.run("create", "--runtime", "pods")
    assert "would have direct egress" in refused.stderr


def test_the_built_in_runtime_uses_the_kubeconfig_and_makes_the_network_policy(cluster, install):
    belljar = install()
    belljar.env["KUBECONFIG"] = cluster.env["KUBECONFIG"]
    server = belljar.serve()
    with server.create(runtime="kubernetes", image=debian_with_kernel().name) as sandbox:
        assert sandbox.sh("echo hi") == "hi\n"
        [pod] = cluster.get("pods")["items"]
        policy = cluster.get("networkpolicy/belljar-sandboxes")["spec"]
        labels = policy.pop("podSelector")["matchLabels"]
        assert labels and labels.items() <= pod["metadata"]["labels"].items()
        assert policy == {"policyTypes": ["Ingress", "Egress"]}


def test_the_chart_is_clean_and_grants_little(cluster):
    cluster.run("helm", "lint", "--strict", CHART, "--set", "server.image=x")
    account = f"--as=system:serviceaccount:{RELEASE}:{RELEASE}"
    for verb, kind, namespace in [
        ("get", "secrets", NAMESPACE),
        ("create", "networkpolicies", NAMESPACE),
        ("create", "pods", RELEASE),
        ("patch", "namespaces", NAMESPACE),
    ]:
        with pytest.raises(AssertionError, match=": no\n"):
            cluster.kubectl("auth", "can-i", verb, kind, "-n", namespace, account)
    policy = cluster.get("networkpolicy/belljar-sandboxes", "-n", NAMESPACE)["spec"]
    assert policy == {"podSelector": {}, "policyTypes": ["Ingress", "Egress"]}


def test_the_chart_runs_a_server_that_outlives_its_pod(cluster):
    layer = cluster.folder / "server.tar"
    with tarfile.open(layer, "w", dereference=True) as files:
        files.add(BINARY, "bin/belljar")
        for library in re.findall(r"/\S+", subprocess.check_output(["ldd", BINARY], text=True)):
            files.add(library)
    base = images.busybox()
    image = images.Image("localhost/test/belljar:1", (*base.layers, layer), base.config)
    cluster.load(image)
    image.archive.unlink()
    runtime = {"image": debian_with_kernel().name, "warm_pool": 1}
    values = {"server": {"image": image.name}, "settings": {"runtimes": {"kubernetes": runtime}}}
    cluster.install("inside", values, "--wait")

    def key():
        return base64.b64decode(cluster.get("secret/inside", "-n", "inside")["data"]["api-key"])

    def connect():
        [found] = cluster.get("endpointslices", "-n", "inside")["items"][0]["endpoints"]
        port = cluster.door(found["addresses"][0], 8080).port
        server = Endpoint(f"http://127.0.0.1:{port}", first_key.decode())
        server.http.headers["Host"] = "inside.inside.svc:8080"
        return server

    first_key = key()
    assert connect().sh("echo kept >f; cat /proc/1/comm") == "belljar-guest\n"
    eventually(
        lambda: cluster.get("pods", "-n", "inside-sandboxes", "-l", "belljar.ready")["items"]
    )

    change = ["--reuse-values", "--set", "settings.sandbox.max_sessions=7", "--wait"]
    cluster.run("helm", "upgrade", "inside", CHART, "-n", "inside", *change)
    cluster.kubectl("rollout", "status", "statefulset/inside", "-n", "inside")
    text = cluster.get("configmap/inside", "-n", "inside")["data"]["belljar.toml"]
    assert tomllib.loads(text)["sandbox"]["max_sessions"] == 7
    assert key() == first_key
    assert connect().sh("cat f") == "kept\n"

    cluster.run("helm", "uninstall", "inside", "-n", "inside")
    assert cluster.get("pvc", "-n", "inside-sandboxes", "-l", "belljar.sandbox")["items"]
