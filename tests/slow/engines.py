"""Real container engines that leave this machine alone. Starting one takes root.

    with Docker() as engine:               # or Podman(), and either with `rootless=UID`
        image = engine.load(images.debian())
        engine.docker("run", "--rm", "--network=none", image, "true")
        belljar.env |= engine.env

An engine sees this machine's files, but has its own network, processes, cgroups, /run and /etc.
`engine.enter` is the start of a command that runs in there, as to reach a published port.
"""

import contextlib
import ctypes
import json
import os
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

from .images import Image

TOOLS = (Path(__file__).resolve().parents[2] / "target/bench/engines").resolve()
# Where the engine finds `TOOLS` and its folder, which an ordinary user could not reach otherwise.
INSIDE = "/run/private"
PATH = f"{INSIDE}/tools/usr/sbin:{INSIDE}/tools/usr/bin:/usr/sbin:/usr/bin:/sbin:/bin"
PATIENCE = 120
CLONE_NEWNET = 0x40000000

PREPARE = f"""
mount -t tmpfs -o mode=755 run /run
mkdir -p {INSIDE}/{{tools,folder,proc,etc/upper,etc/work}}
mount --bind "$TOOLS" {INSIDE}/tools
mount --bind "$FOLDER" {INSIDE}/folder
cd {INSIDE}
mkdir -m 1777 folder/tmp
mount --bind folder/tmp /var/tmp
mount -t overlay -o lowerdir=/etc,upperdir=etc/upper,workdir=etc/work etc /etc
for folder in /var/lib /var/log /dev/shm; do mount -t tmpfs none $folder; done
# These settings are the whole machine's. A rootless engine needs one /proc with nothing on top.
mount -t proc proc proc
for folder in fs kernel vm; do mount --bind -o ro /proc/sys/$folder /proc/sys/$folder; done
mount -t sysfs sysfs /sys
mount -t tmpfs -o mode=755 cgroups /sys/fs/cgroup
ip link set lo up
hostname engine
echo '127.0.0.1 localhost engine' >/etc/hosts
"""


class Namespaces:
    """Runs a bash script as the first process of new namespaces, in cgroups made for it."""

    def __init__(self) -> None:
        assert os.geteuid() == 0, "this test needs root"
        self._cleanup = contextlib.ExitStack()

    def script(self) -> str:
        raise NotImplementedError

    def is_ready(self) -> bool:
        raise NotImplementedError

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as cleanup:
            self.folder = Path(tempfile.mkdtemp(prefix="engine-"))
            cleanup.callback(
                subprocess.check_call, ["rm", "-rf", "--one-file-system", str(self.folder)]
            )
            self.folder.chmod(0o755)
            self._start(cleanup)
            wait_for(self._has_started)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @property
    def log(self) -> str:
        return (self.folder / "log").read_text(errors="replace")

    @property
    def enter(self) -> list[str]:
        return ["nsenter", f"--target={self._first_process()}", "--all"]

    def network(self) -> contextlib.AbstractContextManager[None]:
        return network_of(self._first_process())

    def _start(self, cleanup: contextlib.ExitStack) -> None:
        join, mount = "", ""
        for point, kind, options, current in hierarchies():
            group = current / self.folder.name
            group.mkdir()
            cleanup.callback(remove_cgroup, group)
            for name in ["cpuset.cpus", "cpuset.mems"] if "cpuset" in options else []:
                (group / name).write_text((current / name).read_text())
            join += f"echo $$ >{shlex.quote(str(group))}/cgroup.procs\n"
            mount += f"mkdir -p {point}; mount -t {kind} -o {options} {kind} {point}\n"
        inner = f"{PREPARE}{mount}mount --make-rshared /\n{self.script()}"
        unshare = "unshare --mount --net --uts --ipc --cgroup --pid --kill-child --mount-proc"
        outer = f'{join}exec setpriv --pdeathsig KILL {unshare} bash -ec "$0"'
        with (self.folder / "log").open("w") as log:
            self._process = subprocess.Popen(
                ["bash", "-ec", outer, inner],
                env={"PATH": PATH, "TOOLS": str(TOOLS), "FOLDER": str(self.folder)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        cleanup.callback(self._kill)

    def _has_started(self) -> bool:
        assert self._process.poll() is None, self.log[-4000:]
        return self.is_ready()

    def _first_process(self) -> int:
        pid = self._process.pid
        return int(Path(f"/proc/{pid}/task/{pid}/children").read_text())

    def _kill(self) -> None:
        """The end of the first process is reported only after that of all others."""
        if self._process.poll() is None:
            try:
                os.kill(self._first_process(), signal.SIGKILL)
            except (OSError, ValueError):
                self._process.kill()
        self._process.wait(PATIENCE)


class Engine(Namespaces):
    """`rootless` is the id of the user who runs it, and `group` may use its socket.

    The folders in `blind_to` look empty to it, as all of ours do to an engine in a virtual machine.
    """

    # Belljar's name for it, and the variable that names its socket.
    runtime: str
    variable: str

    def __init__(
        self, *, rootless: int | None = None, group: int = 0, blind_to: Sequence[Path] = ()
    ) -> None:
        super().__init__()
        assert (TOOLS / "usr/bin/podman").exists(), "the engines are missing; run scripts/test-slow"
        self.rootless, self._group, self._blind_to = rootless, group, blind_to
        self._loaded: set[str] = set()

    def daemon(self, state: str) -> tuple[str, str]:
        """What root does first, and the command that serves `state`/socket."""
        raise NotImplementedError

    @property
    def socket(self) -> Path:
        return self.folder / "state/socket"

    @property
    def host(self) -> str:
        return f"unix://{self.socket}"

    @property
    def env(self) -> dict[str, str]:
        return {self.variable: self.host}

    @property
    def client(self) -> list[str]:
        """The start of a command line. Docker's client also speaks to Podman."""
        config = self.folder / "client"
        return [str(TOOLS / "usr/bin/docker"), f"--config={config}", f"--host={self.host}"]

    def docker(self, *args: str | Path, **options: Any) -> str:
        """Runs `docker ARGS`, requires success, and returns its standard output."""
        options = {"env": {"PATH": PATH}, "timeout": PATIENCE, "text": True, **options}
        done = subprocess.run([*self.client, *args], capture_output=True, **options)
        assert done.returncode == 0, done.stderr
        return str(done.stdout)

    def load(self, image: Image) -> str:
        if image.name not in self._loaded:
            self.docker("load", "--input", image.archive)
            self._loaded.add(image.name)
        return image.name

    def script(self) -> str:
        state, uid = f"{INSIDE}/folder/state", self.rootless
        prepare, command = self.daemon(state)
        lines = [f"mkdir -p {state} /etc/containers", f"export HOME={state} TMPDIR=/var/tmp"]
        lines += [f"mount -t tmpfs none {shlex.quote(str(it))}" for it in self._blind_to]
        if uid is not None:
            lines += [
                f"echo engine:x:{uid}:{uid}::{state}:/bin/sh >>/etc/passwd",
                f"echo engine:x:{uid}: >>/etc/group",
                "echo engine:1000000:65536 | tee /etc/subuid >/etc/subgid",
                f"export USER=engine XDG_RUNTIME_DIR=/run/user/{uid}",
                f"install -d -m 700 -o {uid} -g {uid} $XDG_RUNTIME_DIR",
                f"chown {uid}:{uid} {state}",
            ]
            command = f"setpriv --reuid={uid} --regid={uid} --clear-groups {command}"
        # In the background, so that the shell stays to reap orphans.
        return "\n".join([*lines, prepare, f"{command} &", "wait $!"])

    def is_ready(self) -> bool:
        if not self.socket.exists():
            return False
        asked = subprocess.run([*self.client, "version"], env={}, capture_output=True)
        if asked.returncode == 0 and self._group:
            os.chown(self.socket, -1, self._group)
            self.socket.chmod(0o660)
        return asked.returncode == 0


class Docker(Engine):
    """As root, it has a bridge and also offers the OCI runtime `runsc`."""

    runtime, variable = "docker", "DOCKER_HOST"

    def daemon(self, state: str) -> tuple[str, str]:
        command = f"dockerd --host=unix://{state}/socket --data-root={state}/data"
        if self.rootless is None:
            runsc = {"path": "/usr/bin/runsc", "runtimeArgs": ["--network=none"]}
            settings = json.dumps({"runtimes": {"runsc": runsc}})
            return f"mkdir -p /etc/docker; echo '{settings}' >/etc/docker/daemon.json", command
        prepare = f"install -d -o {self.rootless} /etc/docker /run/docker /run/containerd"
        offline = "--bridge=none --iptables=false --ip-forward=false"
        return prepare, f"rootlesskit --propagation=rslave {command} {offline}"


class Podman(Engine):
    runtime, variable = "podman", "CONTAINER_HOST"

    def daemon(self, state: str) -> tuple[str, str]:
        prepare = f"""
echo '{{"default": [{{"type": "insecureAcceptAnything"}}]}}' >/etc/containers/policy.json
printf '[[registry]]\\nlocation = "127.0.0.1"\\ninsecure = true' >/etc/containers/registries.conf
cat >/etc/containers/containers.conf <<END
[containers]
# Its defaults are more than a process without CAP_SYS_RESOURCE may ask for.
default_ulimits = ["nofile=$(ulimit -Hn):$(ulimit -Hn)", "nproc=4096:4096"]
seccomp_profile = "{INSIDE}/tools/usr/share/containers/seccomp.json"
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
runtime = "runc"
END"""
        storage = f"--root={state}/data --storage-driver=overlay"
        return prepare, f"podman {storage} system service --time=0 unix://{state}/socket"


@contextlib.contextmanager
def network_of(pid: int) -> Iterator[None]:
    """For this thread, and the threads and processes that it starts."""
    setns = ctypes.CDLL(None).setns
    with open("/proc/thread-self/ns/net") as own, open(f"/proc/{pid}/ns/net") as other:
        assert setns(other.fileno(), CLONE_NEWNET) == 0
        try:
            yield
        finally:
            assert setns(own.fileno(), CLONE_NEWNET) == 0


def wait_for(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, f"{condition} never held"
        time.sleep(0.05)


def hierarchies() -> Iterator[tuple[str, str, str, Path]]:
    """Each cgroup tree's mount point, type and options, and this process's folder in it."""
    groups = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    for line in Path("/proc/self/mounts").read_text().splitlines():
        _, point, kind, options, *_ = line.split()
        if kind in ("cgroup", "cgroup2") and point.startswith("/sys/fs/cgroup"):
            own = set(options.split(",")) if kind == "cgroup" else {""}
            path = next(path for _, names, path in groups if set(names.split(",")) <= own)
            yield point, kind, options, Path(point + path)


def remove_cgroup(group: Path) -> None:
    def removed() -> bool:
        # A process counts as a member for a moment after its end.
        with contextlib.suppress(OSError):
            for folder, _, _ in os.walk(group, topdown=False):
                os.rmdir(folder)
        return not group.exists()

    wait_for(removed)
