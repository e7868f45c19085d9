"""What is particular to containers. Each test runs on every kind of engine."""

import os
import shutil
import stat
import subprocess
import tarfile
from dataclasses import replace

import pytest

import oci
from harness import PATIENCE, eventually, unused_uid

from . import images
from .containers import Dock
from .engines import Docker, Podman

USER = unused_uid()
ENGINES = {
    "docker": lambda: Docker(group=USER),
    "docker-rootless": lambda: Docker(rootless=USER),
    "podman": lambda: Podman(group=USER),
    "podman-rootless": lambda: Podman(rootless=USER),
}


@pytest.fixture(scope="module", params=ENGINES)
def engine(request):
    with ENGINES[request.param]() as engine:
        yield engine


@pytest.fixture
def dock(engine, install):
    return Dock(engine, install(ordinary=True))


def fails(sandbox, command):
    return sandbox.sdk.bash.exec(command=command).data.exit_code != 0


def test_a_container_is_confined(dock):
    sandbox = dock.serve().create()
    status = dict(line.split(":\t") for line in sandbox.sh("cat /proc/self/status").splitlines())
    assert {int(status[name], 16) for name in ["CapEff", "CapPrm", "CapBnd"]} == {0}
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
    assert sandbox.sh("ip route; ip -o link show up | cut -d ' ' -f 2") == "lo:\n"
    assert sandbox.sh("find /run /var/run /tmp -name '*.sock' -o -name socket; true") == ""
    assert sandbox.sh("ls /var/opt/belljar") != ""
    for path in ["/var/opt/belljar/new", "/.belljar/new", "/.belljar/guest"]:
        assert fails(sandbox, f"touch {path}")
    assert sandbox.sh("grep -cE ' (/var/opt/belljar|/.belljar) [^ ]* ro[, ]' /proc/mounts") == "2\n"
    found = dock.inspect(sandbox)
    assert found["HostConfig"]["LogConfig"]["Type"] == "none"
    assert found["Config"]["Labels"]["belljar.holder"] == f"sandboxes/{sandbox.id}"


def test_the_images_variables_count_but_not_its_user_or_programs(dock):
    image = images.busybox().derive(
        "localhost/test/tuned:1",
        {"usr/greet": "#!/bin/sh\necho hello $WHO $OTHER"},
        Env=["PATH=/usr:/bin", "WHO=image", "OTHER=image"],
        Entrypoint=["false"],
        User="4321",
        WorkingDir="/opt",
    )
    flags = ["--image", dock.engine.load(image), "--env", "OTHER=caller"]
    # Only rootless Docker has no way to make the user's files but as root.
    name = "root" if dock.engine.rootless and dock.engine.runtime == "docker" else "agent"
    shown = dock.sh("greet; pwd; whoami; cd /home/gem; pwd -P", *flags)
    assert shown.split("\n") == ["hello image caller", "/workspace", name, "/workspace", ""]


def test_any_bytes_pass_through_the_stream(dock):
    # Alone, the first two are an engine's keys for detaching.
    content = b"\x10\x11" + os.urandom(8 << 20)
    done = dock.belljar.run("run", "--", "cat", input=content, text=False)
    assert done.returncode == 0 and done.stdout == content


@pytest.mark.parametrize("starter", ["the user", "root", "root on its own project"])
def test_a_projects_files_stay_its_owners(engine, install, starter):
    dock = Dock(engine, install(ordinary=starter == "the user"))
    project = dock.belljar.workspace
    # A rootless engine can reach only its user's files.
    owner = 0 if "own" in starter and not engine.rootless else USER
    (project / "old").write_text("old\n")
    (project / "old").chmod(0o600)
    for path in [project, project / "old"]:
        os.chown(path, owner, owner)
    project.chmod(0o700)
    script = f"""
        echo more >>old; mkdir folder; cp /bin/busybox folder/new; test -f {project}/folder/new
        ! chmod u+s folder/new; ! chmod g+s folder/new; touch deep/cache/file ~/file
    """
    dock.sh(script, "--volume", "cache:/workspace/deep/cache")
    assert (project / "old").read_text() == "old\nmore\n"
    made = {str(path.relative_to(project)): path.stat() for path in project.rglob("*")}
    assert set(made) == {"old", "folder", "folder/new", "deep", "deep/cache"}
    assert {(it.st_uid, it.st_gid) for it in made.values()} == {(owner, owner)}
    assert not any(it.st_mode & (stat.S_ISUID | stat.S_ISGID) for it in made.values())


def test_git_hooks_are_held_back_also_when_the_owner_is_killed(dock):
    project = dock.belljar.workspace
    subprocess.run(["git", "init", "-q"], check=True, **dock.belljar.process_options())
    done = dock.belljar.run("run", "--", "sh", "-c", "echo true >.git/hooks/pre-commit")
    assert "held back" in done.stderr and not (project / ".git/hooks/pre-commit").exists()

    script = "echo true >.git/hooks/pre-push; echo written; sleep 600"
    with dock.belljar.popen("run", "--", "sh", "-c", script, stdout=subprocess.PIPE) as run:
        assert run.stdout.readline() == "written\n"
        run.kill()
    dock.ok("gc")
    assert not (project / ".git/hooks/pre-push").exists()
    assert dock.containers() == []


def test_a_read_only_mount_is_so_at_both_of_the_projects_paths(dock):
    data, project = dock.belljar.mkdir("data"), dock.belljar.workspace
    (data / "f").write_text("data\n")
    dock.belljar.own(data)
    script = f"cat in/f {project}/in/f; touch in/g || touch {project}/in/g || echo refused"
    assert dock.sh(script, "--mount", f"{data}:/workspace/in:ro") == "data\ndata\nrefused\n"
    assert dock.sh("cat /mnt/f", "--mount", f"{data}/f:/mnt/f:ro") == "data\n"


def test_what_is_installed_lasts(dock):
    server = dock.serve()
    sandbox = server.create()
    places = "/usr/local/bin/a ~/b /workspace/c /tmp/d"
    sandbox.sh(f"echo x | tee {places}")
    container = dock.inspect(sandbox)["Id"]
    sandbox.stop()
    assert not dock.inspect(sandbox)["State"]["Running"]
    assert sandbox.sh(f"cat {places}") == "x\n" * 4

    server.kill()
    eventually(lambda: not dock.inspect(sandbox)["State"]["Running"])
    server.start()
    assert sandbox.sh(f"cat {places}") == "x\n" * 4
    assert dock.inspect(sandbox)["Id"] == container

    # As `docker container prune` would.
    sandbox.stop()
    dock.engine.docker("rm", container)
    assert sandbox.sh("cat ~/b c") == "x\nx\n"
    sandbox.stop()
    dock.engine.docker("rm", *dock.containers(sandbox.id))
    dock.engine.docker("volume", "rm", *dock.volumes(sandbox.id))
    assert "no longer has the files" in server.http.post(f"{sandbox.api_path}/resume").text


def test_a_container_that_is_killed_comes_back(dock):
    sandbox = dock.serve().create()
    sandbox.sh("echo kept >f")
    dock.engine.docker("kill", *dock.containers(sandbox.id))
    eventually(lambda: sandbox.info()["state"] == "stopped")
    assert sandbox.sh("cat f") == "kept\n"


def test_runs_of_a_project_share_a_home_until_it_is_discarded(dock):
    dock.sh("echo 1 >~/f")
    assert dock.sh("cat ~/f") == "1\n"
    assert dock.sh("ls ~", "--fresh") == ""
    assert dock.ok("gc").count("-home (orphaned)") == 1


def test_volumes_are_shared_and_outlast_sandboxes(dock):
    server = dock.serve()
    volume = {"name": "shared-here", "target": "/home/agent/.cache/shared"}
    with server.create(volumes=[volume]) as writer:
        reader = server.create(volumes=[volume | {"read_only": True}])
        writer.sh("echo 1 >~/.cache/shared/f; mkdir ~/.cache/other")
    with reader:
        assert reader.sh("cat ~/.cache/shared/f") == "1\n"
        assert fails(reader, "rm ~/.cache/shared/f")
    dock.ok("gc")
    assert len(dock.volumes("shared-here")) == 1
    dock.ok("gc", "--volumes")
    assert dock.volumes("shared-here") == []


def test_a_read_only_root_is_a_setting_that_takes_effect_on_resume(dock):
    id = dock.ok("create").strip()
    dock.ok("exec", id, "--", "touch", "/usr/local/bin/a", "kept")
    dock.ok("stop", id)
    dock.configure("read_only = true")
    script = "touch ~/f /tmp/f /run/f f; ls; touch /usr/local/bin/b 2>&1"
    for sandbox, files in [(id, "f\nkept\n"), (dock.ok("create").strip(), "f\n")]:
        done = dock.belljar.run("exec", sandbox, "--", "sh", "-ec", script)
        assert done.stdout.startswith(files + "touch: /usr/local/bin/b: "), done
        assert " ro," in dock.ok("exec", sandbox, "--", "grep", " / ", "/proc/mounts")


def test_limits_hold_or_are_refused(dock):
    fill = "dd if=/dev/zero of=/tmp/f bs=1M count=2 2>&1 || :"
    assert "No space" in dock.sh(fill, "--scratch", "1M")
    if dock.engine.rootless:
        for flag, value in [("memory", "256M"), ("cpus", "1"), ("processes", "50")]:
            assert f"limits.{flag}: " in dock.refusal(f"--{flag}", value)
        assert "only rlimits apply" in dock.ok("doctor")
        return
    quota = "cat /sys/fs/cgroup/cpu.max || cat /sys/fs/cgroup/cpu/cpu.cfs_quota_us"
    assert dock.sh(quota, "--cpus", "0.5").split()[0] == "50000"
    forks = "for i in $(seq 100); do sleep 600 & echo $i; done"
    done = dock.belljar.run("run", "--processes", "30", "--", "sh", "-c", forks)
    assert "fork" in done.stderr and 25 <= len(done.stdout.split()) < 50


def test_no_mount_may_hold_the_engines_socket(dock):
    socket = dock.engine.socket
    link = dock.belljar.folder / "link"
    link.symlink_to(socket)
    for source in [socket, socket.parent, link]:
        assert "engine's socket" in dock.refusal("--mount", f"{source}:/mnt/x")
    assert "engine's socket" in dock.belljar.run("run", "--", "true", cwd=socket.parent).stderr
    assert "needs that path" in dock.refusal("--volume", "v:/.belljar")


def impostor(dock):
    """A folder whose `guest` leaves a mark in the project."""
    folder = dock.belljar.mkdir("impostor")
    (folder / "guest").write_text("#!/bin/sh\ntouch /workspace/mark\n")
    (folder / "guest").chmod(0o755)
    return folder


def test_a_link_in_the_image_cannot_put_a_mount_over_the_guest(dock):
    def write(path):
        link = tarfile.TarInfo("opt")
        link.type, link.linkname = tarfile.SYMTYPE, "/"
        with tarfile.open(path, "w") as layer:
            layer.addfile(link)

    base, folder = images.busybox(), impostor(dock)
    layers = (*base.layers, images.cached("linked-opt-layer.tar", write))
    image = dock.engine.load(replace(base, name="localhost/test/linked:1", layers=layers))
    for mount in [f"{folder}:/opt/.belljar", f"{folder}/guest:/opt/.belljar/guest"]:
        done = dock.belljar.run("run", "--image", image, "--mount", mount, "--", "true")
        assert "leads a mount over /.belljar" in done.stderr
        assert not (dock.belljar.workspace / "mark").exists()


@pytest.mark.parametrize(("folder", "name"), [("/", ".belljar"), ("/workspace", ".git")])
def test_a_workloads_link_cannot_put_a_mount_over_the_guest_or_project(dock, folder, name):
    project, run = dock.belljar.workspace, dock.belljar.run
    subprocess.run(["git", "init", "-q"], check=True, **dock.belljar.process_options())
    flags = ["--mount", f"{impostor(dock)}:/home/agent/above/{name}"]
    plant = f"cd; mv above aside; ln -s {folder} above"
    hook = ["--", "sh", "-c", f"echo true >{project}/.git/hooks/pre-commit"]
    id = dock.ok("create", "--workspace", project, *flags).strip()
    dock.ok("exec", id, "--", "sh", "-ec", plant)
    dock.ok("stop", id)
    assert f"leads a mount over {os.path.join(folder, name)}" in run("exec", id, *hook).stderr
    # Runs share a home, and each has a new container.
    dock.sh(plant, *flags)
    assert "a link " in run("run", *flags, *hook).stderr
    assert not (project / "mark").exists() and not (project / ".git/hooks/pre-commit").exists()


def test_the_name_that_starts_the_guest_is_secret(dock):
    sandbox = dock.serve().create()
    secret = dock.inspect(sandbox)["Path"].rpartition("/")[2]
    shown = sandbox.sh("ls -R /.belljar; ls -l /proc/1/; env; cd /proc/1; cat cmdline stat maps; :")
    assert "/.belljar/guest" in shown and secret not in shown


def test_only_its_own_orphans_are_collected(dock, install):
    server, engine = dock.serve(), dock.engine
    kept, orphan = server.create(), server.create()
    neighbour = Dock(engine, install(ordinary=True))
    theirs = neighbour.ok("create").strip()
    # A person's own container, which has all of an orphan's labels.
    labels = [f"--label={k}={v}" for k, v in dock.inspect(orphan)["Config"]["Labels"].items()]
    engine.docker("create", "--name=personal", "--network=none", *labels, dock.image)
    engine.docker("volume", "create", *labels, "personal")
    server.stop()

    # A copy of the state owns nothing.
    copy = Dock(engine, install(ordinary=True))
    subprocess.run(["cp", "-a", f"{dock.belljar.home}/.", copy.belljar.home], check=True)
    before = dock.containers(), dock.volumes()
    copy.ok("rm", "--all", "--force")
    copy.ok("gc", "--volumes")
    assert (dock.containers(), dock.volumes()) == before

    away = engine.socket.rename(engine.socket.with_name("away"))
    try:
        dock.ok("rm", orphan.id)
    finally:
        away.rename(engine.socket)
    assert dock.ok("gc", "--dry-run").count("(orphaned)") == 4
    assert (dock.containers(), dock.volumes()) == before
    server.start()
    left = tuple([name for name in names if orphan.id not in name] for names in before)
    eventually(lambda: (dock.containers(), dock.volumes()) == left)
    assert kept.sh("echo here") == neighbour.ok("exec", theirs, "--", "echo", "here")
    with kept:
        pass
    assert dock.containers(kept.id) == dock.volumes(kept.id) == []
    engine.docker("rm", "personal")


def test_an_unfit_image_is_refused_with_the_reason(dock):
    base = images.busybox()
    foreign = replace(base, name="localhost/test/foreign:1", architecture="riscv64")
    assert "is for linux/riscv64, not" in dock.refusal("--image", dock.engine.load(foreign))
    bare = replace(base, layers=()).derive("localhost/test/bare:1", {"data": "nothing to run"})
    assert "shell" in dock.refusal("--image", dock.engine.load(bare))
    assert "not an image's name" in dock.refusal("--image", "../../containers/json")
    dock.configure('oci_runtime = "absent"')
    assert 'no OCI runtime "absent"' in dock.refusal()


@pytest.fixture
def unused_dock(engine, belljar):
    """Without a network namespace of its user's, rootless Docker strands threads in containers'."""
    with type(engine)(rootless=engine.rootless) as unused:
        yield Dock(unused, belljar)


def test_an_absent_image_is_pulled_with_the_users_login(unused_dock):
    dock = unused_dock
    with dock.engine.network(), oci.Registry(auth="htpasswd") as registry:
        name = registry.push(
            "private/tool:latest", oci.Image([it.read_bytes() for it in images.busybox().layers])
        ).removesuffix(":latest")
        assert f"cannot pull {name}" in dock.refusal("--image", name)
        settings = dock.belljar.mkdir("home/.docker") / "config.json"
        settings.write_text(f'{{"auths": {{"{registry.host}": {{"auth": "{oci.BASIC}"}}}}}}')
        assert dock.sh("echo pulled", "--image", name) == "pulled\n"
    assert dock.sh("echo kept", "--image", name) == "kept\n"


def test_an_engine_that_cannot_see_our_files_serves_all_but_mounts(engine, install):
    belljar = install()
    os.utime(belljar.workspace, (1e9, 1e9))
    with type(engine)(rootless=engine.rootless, blind_to=[belljar.folder]) as blind:
        belljar.env["BELLJAR_COMPONENTS"] = str(belljar.home / "components")
        dock = Dock(blind, belljar)
        id = dock.ok("create", "--volume", "v:/data").strip()
        dock.ok("exec", id, "--", "touch", "f", "/data/f")
        dock.ok("stop", id)
        assert dock.ok("exec", id, "--", "ls", "f", "/data/f") == "/data/f\nf\n"
        assert f"cannot see {belljar.workspace}" in belljar.run("run", "--", "true").stderr
        dock.ok("rm", "--all", "--force")


def test_the_usual_socket_is_found(dock):
    """In the engine's own namespaces, where /run is not this machine's."""
    engine, belljar = dock.engine, dock.belljar
    name = {"docker": "docker.sock", "podman": "podman/podman.sock"}[engine.runtime]
    usual = f"/run/user/{USER}/{name}" if engine.rootless else f"/run/{name}"
    become = f"setpriv --reuid={USER} --regid={USER} --clear-groups" if engine.rootless else ""
    if not engine.rootless:
        shutil.chown(belljar.home, 0)
    script = f"""
        mkdir -p $(dirname {usual}); ln -s {engine.socket} {usual}; trap 'rm {usual}' EXIT
        unset DOCKER_HOST CONTAINER_HOST; {become} {belljar.binary} doctor
    """
    command = [*engine.enter, "sh", "-ec", script]
    done = subprocess.run(
        command, env=belljar.env, capture_output=True, text=True, timeout=PATIENCE
    )
    belljar.own(belljar.home)
    mode = "rootless" if engine.rootless else "as root"
    assert f"{mode}, at {usual}" in done.stdout.replace("/var/run", "/run"), done
    assert "started and ran" in done.stdout, done.stdout
