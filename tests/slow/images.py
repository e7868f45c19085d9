"""Images made on this machine, so that no test needs a registry. They are kept under target/.

engine.load(images.debian())           # answers the image's name
images.debian().archive                # what `docker save` would write
images.debian().layers[0]              # its root filesystem, as a tar file
"""

import fcntl
import functools
import hashlib
import io
import json
import platform
import re
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

CACHE = (Path(__file__).resolve().parents[2] / "target/bench/images").resolve()
ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
PATH = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
DEBIAN_PACKAGES = "bash,ca-certificates,curl,git,procps,python3"


@dataclass(frozen=True)
class Image:
    name: str
    layers: tuple[Path, ...]
    # As in an image's configuration: `Env`, `User`, `Entrypoint` and so on.
    config: Mapping[str, Any]
    architecture: str = ARCHITECTURE

    @property
    def archive(self) -> Path:
        key = hashlib.sha256(repr(self).encode()).hexdigest()[:12]
        return cached(f"image-{key}.tar", self._write)

    def derive(self, name: str, files: Mapping[str, str] | None = None, **config: Any) -> "Image":
        """With another configuration, and a layer of executable files."""
        key = hashlib.sha256(repr(files).encode()).hexdigest()[:12]

        def write(path: Path) -> None:
            with tarfile.open(path, "w") as layer:
                for place, text in (files or {}).items():
                    add(layer, place, text.encode(), 0o755)

        added = (cached(f"layer-{key}.tar", write),) if files else ()
        return Image(name, self.layers + added, {**self.config, **config}, self.architecture)

    def _write(self, path: Path) -> None:
        digests = [digest(layer) for layer in self.layers]
        config = {
            "architecture": self.architecture,
            "os": "linux",
            "config": self.config,
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{it}" for it in digests]},
        }
        text = json.dumps(config).encode()
        manifest = {
            "Config": hashlib.sha256(text).hexdigest() + ".json",
            "RepoTags": [self.name],
            "Layers": [f"{it}.tar" for it in digests],
        }
        with tarfile.open(path, "w") as archive:
            add(archive, "manifest.json", json.dumps([manifest]).encode())
            add(archive, str(manifest["Config"]), text)
            for layer, it in zip(self.layers, digests, strict=True):
                archive.add(layer, f"{it}.tar")


def debian() -> Image:
    """Debian's minimal system and `DEBIAN_PACKAGES`. The first call takes a minute or two."""
    layer = cached("debian-rootfs.tar", bootstrap)
    return Image("localhost/test/debian:1", (layer,), {"Env": [PATH], "Cmd": ["bash"]})


def busybox() -> Image:
    """One program and its links. Like Alpine, it has no bash."""
    layer = cached("busybox-rootfs.tar", pack_busybox)
    return Image("localhost/test/busybox:1", (layer,), {"Env": [PATH], "Cmd": ["sh"]})


def cached(name: str, write: Callable[[Path], None]) -> Path:
    CACHE.mkdir(parents=True, exist_ok=True)
    path, partial = CACHE / name, CACHE / f"{name}.partial"
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            write(partial)
            partial.chmod(0o644)
            partial.rename(path)
    return path


@functools.cache
def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def add(archive: tarfile.TarFile, name: str, content: bytes, mode: int = 0o644) -> None:
    entry = tarfile.TarInfo(name)
    entry.size, entry.mode = len(content), mode
    archive.addfile(entry, io.BytesIO(content))


def pack(root: Path, path: Path) -> None:
    subprocess.run(["tar", "--numeric-owner", "-cf", path, "-C", root, "."], check=True)


def bootstrap(path: Path) -> None:
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        root = Path(folder) / "root"
        options = ["--variant=minbase", f"--include={DEBIAN_PACKAGES}"]
        # It mounts /proc and /sys in the new root.
        command = ["unshare", "--mount", "debootstrap", *options, "bookworm", str(root)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        for unused in ["var/cache/apt", "var/lib/apt/lists", "usr/share/doc", "usr/share/locale"]:
            shutil.rmtree(root / unused)
            (root / unused).mkdir()
        # An unprivileged engine cannot unpack device nodes. The other two describe this machine.
        subprocess.run(["find", root / "dev", "-mindepth", "1", "-delete"], check=True)
        (root / "etc/resolv.conf").write_text("")
        (root / "etc/hostname").write_text("")
        pack(root, path)


def pack_busybox(path: Path) -> None:
    program = shutil.which("busybox")
    assert program, "busybox is missing; run scripts/test-slow"
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        root = Path(folder)
        root.chmod(0o755)
        for name in ["bin", "etc", "home", "root", "tmp", "usr/bin", "var"]:
            (root / name).mkdir(parents=True)
        (root / "tmp").chmod(0o1777)
        (root / "etc/passwd").write_text("root:x:0:0:root:/root:/bin/sh\n")
        (root / "etc/group").write_text("root:x:0:\n")
        shutil.copy(program, root / "bin/busybox")
        for applet in subprocess.check_output([program, "--list"], text=True).split():
            if applet != "busybox":
                (root / "bin" / applet).symlink_to("busybox")
        (root / "usr/bin/env").symlink_to("/bin/busybox")
        libraries = subprocess.run(["ldd", program], capture_output=True, text=True).stdout
        for library in re.findall(r"/\S+", libraries):
            copy = root / library.lstrip("/")
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(library, copy)
        pack(root, path)
