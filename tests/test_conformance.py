"""The conformance suite on the runtimes that need no engine."""

import contextlib
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from conformance import Conformance, NetworkConformance, Place

HOST = '[sandbox]\nruntime = "host"'


@contextlib.contextmanager
def only_busybox():
    """A `PATH` like Alpine's."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        subprocess.run([shutil.which("busybox"), "--install", "-s", folder], check=True)
        yield folder


@pytest.fixture(scope="module", params=["native", "host", "busybox"])
def place(request):
    with only_busybox() as path:
        places = {
            "native": Place("native"),
            "host": Place("host", HOST, ordinary=True),
            "busybox": Place("host", HOST, env={"PATH": path}, python=False, curl=False),
        }
        with places[request.param] as place:
            yield place


class TestRuntime(NetworkConformance, Conformance):
    pass
