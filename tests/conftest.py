"""Fixtures for the end-to-end tests. The classes behind them are in harness.py.

`scripts/test` runs everything. With arguments it only prepares target/venv, builds the binary and
passes them to pytest: `scripts/test tests/test_auth.py -k ticket`. After that,
`target/venv/bin/pytest` works by itself. BELLJAR_BIN names a binary other than the debug build.

    def test_echo(client):                 # AIO's SDK, on a fresh sandbox
        assert client.bash.exec(command="echo hi").data.stdout == "hi\\n"

    def test_raw(sandbox):                 # .sdk, .http, .websocket(), .sh(), .stop(), .id
        assert sandbox.http.get("/v1/sandbox").status_code == 200

    def test_own_server(install):          # settings, another user, a kill and a restart
        server = install(settings="...", ordinary=True).serve()
        sandbox = server.create(labels={"a": "b"})
        server.kill()
        server.start()

    def test_command_line(each_user):      # once as root, once as an ordinary user
        assert each_user.run("run", "--", "true").returncode == 0
"""

import contextlib
import os
import signal

import pytest

pytest.register_assert_rewrite("conformance", "desk", "harness", "web")

from aio_spec import SPEC, pytest_terminal_summary, replies_fit_aio_spec  # noqa: E402, F401
from desk import desk, shared_desk  # noqa: E402, F401
from harness import Belljar  # noqa: E402
from own_network import pytest_runtest_protocol  # noqa: E402, F401
from web import Web  # noqa: E402

collect_ignore = [] if SPEC else ["test_aio_spec.py"]

# A shell's background job ignores SIGINT, and so would every program that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def server():
    """A server with default settings, shared by all tests."""
    with Belljar() as belljar:
        yield belljar.serve()


@pytest.fixture
def sandbox(server, request):
    """A fresh sandbox on the shared server."""
    policy = "off" if request.node.get_closest_marker("unjudged") else None
    with server.create(policy=policy) as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
def module_web(server):
    with server.create() as sandbox:
        yield Web(sandbox)


@pytest.fixture
def web(module_web):
    """A browser with one tab, in a sandbox that the module's tests share."""
    module_web.reset()
    return module_web


@pytest.fixture
def client(sandbox):
    return sandbox.sdk


@pytest.fixture
def install(request):
    """Makes installations (see `Belljar`), and removes them and their servers after the test."""

    def make(**options):
        belljar = cleanup.enter_context(Belljar(**options))
        if request.node.get_closest_marker("unjudged"):
            belljar.env["BELLJAR_PROFILE"] = "off"
        return belljar

    with contextlib.ExitStack() as cleanup:
        yield make


@pytest.fixture
def belljar(install):
    """A fresh installation, with no server yet."""
    return install()


@pytest.fixture(params=["root", "ordinary"] if os.geteuid() == 0 else ["ordinary"])
def each_user(request, install):
    """A fresh installation for each kind of user that these tests can be."""
    return install(ordinary=request.param == "ordinary")
