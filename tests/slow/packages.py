"""The release archive and the .deb, made from the executable under test."""

import atexit
import functools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from harness import BINARY, REPOSITORY

# Works in any installation: runs a command, takes it back, and fetches the console.
MAIN_JOB = """
    cd "$(mktemp -d)"
    belljar run -- sh -c 'echo made >note'
    test "$(cat note)" = made
    belljar undo
    test ! -e note
    belljar log | grep -c note
    exec 3< <(BELLJAR_API_KEY=$key exec belljar serve --listen 0)
    read -r url <&3
    trap "kill $!" EXIT
    curl -fsS -H "X-API-Key: $key" "$url/v1/bash/exec" -d '{"command": "expr 6000 + 7"}' | grep 6007
    script=$(curl -fsS "$url" | grep -o '/console/main-[^"]*')
    curl -fsS "$url$script" | grep -c Belljar
""".replace("$key", "not-a-secret-0123456789abcdef")


@functools.cache
def built() -> Path:
    folder = Path(tempfile.mkdtemp(prefix="belljar-packages-"))
    atexit.register(shutil.rmtree, folder)
    folder.chmod(0o755)
    env = os.environ | {"BELLJAR_BIN": str(BINARY), "DPKG_DEB_COMPRESSOR_TYPE": "none"}
    subprocess.run([REPOSITORY / "scripts/package", folder], env=env, check=True)
    return folder


def deb() -> Path:
    return next(built().glob("*.deb"))


def archive() -> Path:
    return next(built().glob("*.tar.gz"))
