"""A real Kubernetes of one node, in namespaces and cgroups of its own, with no route out.

Its network plugin accepts a NetworkPolicy but does not enforce it.
"""

import contextlib
import json
import secrets
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from . import images
from .engines import network_of

REPOSITORY = Path(__file__).resolve().parents[2]
TOOLS = (REPOSITORY / "target/bench").resolve() / "kubernetes"
CHART = REPOSITORY / "deploy/helm/belljar"
# The node has the API's service address, so pods reach the API without kube-proxy.
ADDRESS = "10.96.0.1"
API_PORT = 443
VOLUMES = 150
START_LIMIT = 240
# Runs the node in the cgroups, and removes everything once its input has ended.
KEEPER = """
    (for group in groups/*; do echo 0 >$group/cgroup.procs || exit; done; exec "$@")
    touch ended
    cat >/dev/null
    find -H groups/* -mindepth 1 -depth -type d -delete
    rmdir $(readlink groups/*)
    rm -rf "$PWD"
"""


class Cluster:
    def __init__(self, *loaded: images.Image) -> None:
        assert (TOOLS / "bin/kubelet").exists(), "Kubernetes is missing; run scripts/test-slow"
        with contextlib.ExitStack() as self.cleanup:
            self.folder = Path(tempfile.mkdtemp(prefix="cluster-"))
            self.token = secrets.token_hex(16)
            self._tokens: dict[str, str] = {}
            self.env = {
                "PATH": f"{TOOLS}/bin:{TOOLS}/debian/usr/bin:/usr/sbin:/usr/bin:/sbin:/bin",
                "HOME": str(self.folder),
                "KUBECONFIG": str(self.folder / "admin.json"),
            }
            self._certify()
            self._configure()
            self._make_cgroups()
            self._boot()
            self.api = self.door()
            self.kubeconfig("admin.json", self.api.port, self.token, "default")
            for image in {it.name: it for it in [images.busybox(), pause(), *loaded]}.values():
                self.load(image)
            self._wait(lambda: self.has("serviceaccount/default") and self.has("node/node"))
            self.kubectl("wait", "--for=condition=Ready", "node/node", f"--timeout={START_LIMIT}s")
            self._wait(lambda: not self.get("node/node")["spec"].get("taints"))
            self.apply(*(self._volume(number) for number in range(VOLUMES)))
            self.cleanup = self.cleanup.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cleanup.close()

    def run(self, *argv: str | Path, input: str = "") -> str:
        done = subprocess.run(
            argv, env=self.env, cwd=self.folder, input=input, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{argv}: {done.stdout}{done.stderr}"
        return done.stdout

    def kubectl(self, *args: str, input: str = "") -> str:
        return self.run("kubectl", *args, input=input)

    def get(self, *args: str) -> Any:
        return json.loads(self.kubectl("get", "-o", "json", *args))

    def has(self, *args: str) -> bool:
        return bool(self.kubectl("get", "--ignore-not-found", *args))

    def apply(self, *objects: Any) -> None:
        every = {"apiVersion": "v1", "kind": "List", "items": objects}
        self.kubectl("create", "--validate=false", "-f", "-", input=json.dumps(every))

    def load(self, image: images.Image) -> None:
        enter = ["nsenter", "--all", "--target", str(self.pid)]
        self.run(*enter, "ctr", "-n", "k8s.io", "images", "import", image.archive)

    def install(self, release: str, values: Any, *options: str) -> None:
        """Installs the chart in a namespace of the release's name, which enforces `restricted`."""
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        metadata = {"name": release, "labels": labels}
        self.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        command = ["helm", "install", release, str(CHART), "-n", release, "-f", "-", *options]
        self.run(*command, input=json.dumps(values))

    def grant(self, release: str) -> None:
        """Installs the chart for a server outside the cluster. Its own server finds no node."""
        self.install(release, {"server": {"image": "none", "nodeSelector": {"no": "node"}}})
        token = self.kubectl("create", "token", release, "-n", release, "--duration=8h")
        self._tokens[release] = token.strip()

    def account(self, release: str, port: int | None = None) -> Path:
        """A kubeconfig with the rights of a granted release's server, and no others."""
        name, token = f"{secrets.token_hex(4)}.json", self._tokens[release]
        return self.kubeconfig(name, port or self.api.port, token, f"{release}-sandboxes")

    def door(self, address: str = ADDRESS, port: int = API_PORT) -> "Door":
        door = Door(self.pid, (address, port))
        self.cleanup.callback(door.close)
        return door

    def kubeconfig(self, name: str, port: int, token: str, namespace: str) -> Path:
        authority = str(self.folder / "authority.crt")
        cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": authority}
        context = {"cluster": "test", "user": "test", "namespace": namespace}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": context}],
        }
        (self.folder / name).write_text(json.dumps(config))
        return self.folder / name

    def _certify(self) -> None:
        new = ["openssl", "req", "-x509", "-nodes", "-days", "2", "-newkey", "rsa:2048"]
        self.run(*new, "-subj", "/CN=test", "-keyout", "authority.key", "-out", "authority.crt")
        new += ["-CA", "authority.crt", "-CAkey", "authority.key"]
        new += ["-addext", f"subjectAltName=IP:127.0.0.1,IP:{ADDRESS}"]
        new += ["-addext", "basicConstraints=CA:FALSE"]
        self.run(*new, "-subj", "/CN=node", "-keyout", "node.key", "-out", "node.crt")

    def _configure(self) -> None:
        folder = self.folder
        plugins = next(
            it for it in [TOOLS / "debian/usr/lib/cni", Path("/usr/lib/cni")] if it.exists()
        )
        (folder / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        self.kubeconfig("inside.json", API_PORT, self.token, "default")
        (folder / "containerd.toml").write_text(f"""
            version = 2
            [plugins."io.containerd.internal.v1.opt"]
            path = "{folder}/opt"
            [plugins."io.containerd.grpc.v1.cri"]
            restrict_oom_score_adj = true
            sandbox_image = "{pause().name}"
            cni = {{ bin_dir = "{plugins}", conf_dir = "{folder}/cni" }}
        """)
        addresses = {"type": "host-local", "subnet": "10.97.0.0/24"}
        bridge = {"type": "bridge", "isDefaultGateway": True, "ipam": addresses}
        network = {"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]}
        (folder / "cni").mkdir()
        (folder / "cni/pods.conflist").write_text(json.dumps(network))
        kubelet = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "cgroupDriver": "cgroupfs",
            "failCgroupV1": False,
            "failSwapOn": False,
            "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
            "volumePluginDir": f"{folder}/plugins",
            "resolvConf": "",
            "imageGCHighThresholdPercent": 100,
            "evictionHard": {"memory.available": "100Mi"},
            "authorization": {"mode": "AlwaysAllow"},
            "authentication": {
                "anonymous": {"enabled": False},
                "webhook": {"enabled": False},
                "x509": {"clientCAFile": f"{folder}/authority.crt"},
            },
        }
        (folder / "kubelet.json").write_text(json.dumps(kubelet))

    def _boot(self) -> None:
        own = ["--mount", "--net", "--uts", "--ipc", "--cgroup", "--pid", "--mount-proc"]
        node = ["bash", str(Path(__file__).with_name("node.sh")), ADDRESS]
        with (self.folder / "node.log").open("w") as log:
            keeper = subprocess.Popen(
                ["sh", "-c", KEEPER, "-", "unshare", *own, "--kill-child", *node],
                env=self.env,
                cwd=self.folder,
                stdin=subprocess.PIPE,
                stderr=log,
                start_new_session=True,
            )
        self.cleanup.callback(keeper.communicate)
        self._wait(lambda: (self.folder / "kubelet.log").exists())
        self.pid = child_of(child_of(keeper.pid))

    def _make_cgroups(self) -> None:
        """A link, named after its hierarchy, to a new child of each of this process's groups."""
        (self.folder / "groups").mkdir()
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            hierarchy = controllers.removeprefix("name=") or "unified"
            parent = Path(f"/sys/fs/cgroup/{hierarchy}{path}")
            assert parent.is_dir(), "the cluster needs a machine with cgroup v1"
            group = parent / self.folder.name
            group.mkdir()
            for name in ["cpuset.cpus", "cpuset.mems"] if hierarchy == "cpuset" else []:
                (group / name).write_text((parent / name).read_text())
            (self.folder / "groups" / hierarchy).symlink_to(group)

    def _volume(self, number: int) -> Any:
        folder = self.folder / f"volumes/{number}"
        folder.mkdir(parents=True)
        folder.chmod(0o777)
        spec = {
            "capacity": {"storage": "20Gi"},
            "accessModes": ["ReadWriteOnce"],
            "hostPath": {"path": str(folder)},
        }
        metadata = {"name": f"volume-{number}"}
        return {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": spec}

    def _wait(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + START_LIMIT
        while not condition():
            if (self.folder / "ended").exists() or time.monotonic() > deadline:
                logs = (f"{it.name}: {it.read_text()[-2000:]}" for it in self.folder.glob("*.log"))
                raise AssertionError("the cluster did not start\n" + "\n".join(logs))
            time.sleep(0.2)


class Door:
    """A port on loopback that leads to an address in the cluster's network."""

    def __init__(self, pid: int, target: tuple[str, int]) -> None:
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]
        self._open: set[socket.socket] = set()
        threading.Thread(target=self._accept, args=(pid, target), daemon=True).start()

    def cut(self) -> None:
        """Ends the connections that are open now."""
        for end in list(self._open):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        with self._listener, contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self.cut()

    def _accept(self, pid: int, target: tuple[str, int]) -> None:
        with network_of(pid), contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                threading.Thread(target=self._join, args=(near, target), daemon=True).start()

    def _join(self, near: socket.socket, target: tuple[str, int]) -> None:
        with contextlib.suppress(OSError), near, socket.create_connection(target) as far:
            self._open |= {near, far}
            back = threading.Thread(target=carry, args=(far, near), daemon=True)
            back.start()
            carry(near, far)
            back.join()
            self._open -= {near, far}


def carry(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 18):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


def pause() -> images.Image:
    """What holds a pod's namespaces."""
    return images.busybox().derive("localhost/test/pause:1", Cmd=["sleep", "inf"], User="65535")


def child_of(pid: int) -> int:
    return int(Path(f"/proc/{pid}/task/{pid}/children").read_text())
