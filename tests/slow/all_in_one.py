"""Builds the repository's Dockerfile on a private Docker, from a base that is made here."""

import contextlib
import os
import shutil
import ssl
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness import BINARY, REPOSITORY

from . import images
from .engines import PATH, Docker

NAME = "localhost/test/belljar:1"
# What the last build installed, as the base of the next. Delete the engine's data to start afresh.
INSTALLED = "localhost/test/components:1"
DATA = images.CACHE.parent / "all-in-one"
# So that installers trust what this machine trusts, as behind a proxy that has its own authority.
AUTHORITIES = "/usr/local/share/authorities.pem"
TRUST = ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "PIP_CERT", "NODE_EXTRA_CA_CERTS", "MAMBA_SSL_VERIFY"]


class Builder(Docker):
    """Keeps its images between runs, as the components take gigabytes."""

    def daemon(self, state: str) -> tuple[str, str]:
        prepare, command = super().daemon(state)
        DATA.mkdir(exist_ok=True)
        keep = f"mkdir {state}/data; mount --bind '{DATA}' {state}/data"
        resolver = "rm /etc/resolv.conf; echo nameserver 10.0.2.3 >/etc/resolv.conf"
        return f"{prepare}\n{keep}\n{resolver}", command

    def build_all_in_one(self) -> str:
        known = self.docker("images", "--quiet", INSTALLED)
        base = INSTALLED if known else self._base()
        binary = self._build("binary", "FROM scratch\nCOPY belljar /", belljar=BINARY)
        given = ["--network=host", f"--build-arg=BASE={base}", f"--build-arg=BINARY={binary}"]
        with self._online():
            if not known:
                self._run_build(*given, "--target=components", "--tag", INSTALLED, REPOSITORY)
            self._run_build(*given, "--tag", NAME, REPOSITORY)
        self.docker("image", "prune", "--force")
        return NAME

    def _base(self) -> str:
        files = {"authorities": Path(ssl.get_default_verify_paths().cafile)}
        lines = [f"FROM {self.load(images.debian())}", f"COPY authorities {AUTHORITIES}"]
        lines += [f"ENV {name}={AUTHORITIES}" for name in TRUST]
        # With it, `belljar setup` needs nothing but package registries.
        if micromamba := shutil.which("micromamba"):
            files["micromamba"] = Path(micromamba)
            lines.append("COPY micromamba /usr/local/bin/")
        return self._build("base", "\n".join(lines), **files)

    def _build(self, name: str, dockerfile: str, **files: Path) -> str:
        with tempfile.TemporaryDirectory() as context:
            Path(context, "Dockerfile").write_text(dockerfile)
            for copy, original in files.items():
                shutil.copy(original, Path(context, copy))
            self._run_build("--tag", tag := f"localhost/test/{name}:1", context)
        return tag

    def _run_build(self, *args: str | Path) -> None:
        # Only BuildKit leaves out the stage that compiles.
        env = {"PATH": PATH, "DOCKER_BUILDKIT": "1"}
        subprocess.run([*self.client, "build", "--progress=plain", *args], env=env, check=True)

    @contextlib.contextmanager
    def _online(self) -> Iterator[None]:
        """Gives the engine's network a way out, with no change to this machine's."""
        ready, announce = os.pipe()
        options = ["--configure", "--mtu=65520", "--disable-host-loopback"]
        options += [f"--ready-fd={announce}", str(self._first_process()), "tap0"]
        command = ["setpriv", "--pdeathsig=KILL", "slirp4netns", *options]
        with subprocess.Popen(command, pass_fds=[announce]) as relay:
            try:
                os.close(announce)
                assert os.read(ready, 1), "slirp4netns did not start"
                yield
            finally:
                os.close(ready)
                relay.terminate()
