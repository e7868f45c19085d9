"""`apt-get` in a Debian image on the native runtime, from a repository that the test serves."""

import functools
import hashlib
import os
import subprocess
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from conformance import Conformance, NetworkConformance
from oci import ImagePlace
from test_gate import events, requests

from . import images

POSTINST = """#!/bin/sh -e
groupadd --system greeters
useradd --system --gid greeters greeter
install -d -o greeter -g greeters -m 2750 /var/lib/greeter
ln -sf /usr/bin/greeter /usr/bin/hello
"""


def build(folder, name, files):
    root = folder / name
    control = f"Package: {name}\nVersion: 1\nArchitecture: all\nMaintainer: A <a@example.org>\n"
    control += "Description: A test\nReplaces: base-files\n"
    for path, (text, mode) in {"DEBIAN/control": (control, 0o644), **files}.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
        os.chown(root / path, 0, 0 if path.startswith("DEBIAN") else 42)
        (root / path).chmod(mode)
    package = folder / f"{name}.deb"
    subprocess.run(["dpkg-deb", "--build", root, package], check=True, capture_output=True)
    content = package.read_bytes()
    digest = hashlib.sha256(content).hexdigest()
    return f"{control}Filename: {package.name}\nSize: {len(content)}\nSHA256: {digest}\n\n"


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    greeter = {
        "DEBIAN/postinst": (POSTINST, 0o755),
        "usr/bin/greeter": ("#!/bin/sh\necho greetings", 0o6755),
        # dpkg renames the image's folder out of the way.
        "usr/share/common-licenses": ("a file now\n", 0o644),
    }
    listed = build(folder, "greeter", greeter) + build(folder, "plain", {"opt/plain": ("", 0o644)})
    (folder / "Packages").write_text(listed)
    handler = functools.partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()


@pytest.fixture(scope="module", params=["root", "ordinary"])
def place(request):
    with ImagePlace("native", ordinary=request.param == "ordinary", image=images.debian()) as place:
        yield place


@pytest.fixture
def user(place):
    return place.belljar


class TestDebian(NetworkConformance, Conformance):
    pass


def use(port):
    source = f"deb [trusted=yes] http://127.0.0.1:{port} ./"
    return f"echo '{source}' | sudo tee /etc/apt/sources.list && sudo apt-get update"


def test_apt_installs_unasked_and_it_lasts(place, repository):
    with place.create(host_ports=[repository], unattended=True) as box:
        box.sh(use(repository))
        box.sh("sudo apt-get install -y greeter && apt-get install -y plain")
        box.sh("sudo rm -rf /var/lib/apt/lists/*")
        box.stop()
        look = "hello; stat -c %a /usr/bin/greeter; cat /usr/share/common-licenses; ls /opt"
        assert box.sh(look) == "greetings\n755\na file now\nplain\n"
        assert (
            box.sdk.shell.exec_command(command="sudo -u greeter whoami").data.output.strip()
            == "greeter"
        )
        box.sh("sudo apt-get purge -y plain && ! test -e /opt/plain && dpkg --audit")
        assert not requests(box)
        assert "useradd" in {it["argv"][0] for it in events(box, "process")}


def test_apt_obeys_the_network_rules(user, repository):
    script = use(repository) + " && sudo apt-get install -y plain"
    run = ["run", "--image", images.debian().name]
    assert user.run(*run, "--", "sh", "-c", script).returncode == 100
    allowed = user.run(*run, "--host-port", str(repository), "--", "sh", "-c", script)
    assert allowed.returncode == 0, allowed.stderr
    assert user.run(*run, "--", "ls", "/opt").stdout == "plain\n"


def test_no_call_sets_a_set_id_bit_in_the_workspace(user):
    script = """if True:
        import ctypes, errno, os, platform
        open("file", "w").close()
        file, folder = os.open("file", os.O_RDONLY), os.open(".", os.O_RDONLY)
        libc = ctypes.CDLL(None, use_errno=True)
        def call(*words):
            if libc.syscall(*words) < 0:
                raise OSError(ctypes.get_errno(), "")
        seccomp = {"x86_64": 317, "aarch64": 277}[platform.machine()]
        for attempt in [
            lambda: os.chmod(file, 0o4755),
            lambda: os.chmod("file", 0o4755, dir_fd=folder),
            lambda: os.chmod(f"/proc/self/fd/{file}", 0o2755),
            lambda: call(452, folder, b"file", 0o4755, 0),
            lambda: os.open("new", os.O_CREAT, 0o4755),
            lambda: call(seccomp, 1, 8, None),
        ]:
            try:
                attempt()
            except OSError as error:
                print(errno.errorcode[error.errno])
    """
    done = user.run("run", "--image", images.debian().name, "--", "sudo", "python3", "-c", script)
    assert done.stdout.split() == ["EPERM"] * 5 + ["EBUSY"], done.stderr
    assert not (user.workspace / "file").stat().st_mode & 0o6000
