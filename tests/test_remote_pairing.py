"""Who may use another machine, and for what."""

import contextlib
import json
import sqlite3
import ssl
from datetime import datetime
from socket import create_connection
from subprocess import PIPE

import pytest

from far_machine import Far
from harness import PATIENCE, eventually

OFFERS = """
[runtimes.spare]
kind = "native"
[runtimes.kept]
kind = "native"
[peers]
runtimes = ["spare"]
"""


@pytest.fixture(scope="module")
def far():
    with Far(settings=OFFERS) as far:
        far.start()
        yield far


@pytest.fixture
def paired(far, install):
    """Makes installations that have the runtime `far`."""

    def make(name):
        near = install()
        far.pair(near, name)
        return near

    return make


def refusal(belljar, *args):
    done = belljar.run(*args)
    assert done.returncode != 0, done.stdout
    return done.stderr


def create(belljar, *args):
    made = belljar.run("create", "--runtime", "far", *args)
    assert made.returncode == 0, made.stderr
    return made.stdout.strip()


def database(belljar):
    return contextlib.closing(sqlite3.connect(belljar.home / "belljar.db", isolation_level=None))


def test_an_invitation_works_once_and_not_for_long(far, install):
    first, second, invitation = install(), install(), far.invite("once")
    assert first.run("remote", "add", "far", "-", input=f"{invitation}\r\n").returncode == 0
    assert "used already" in refusal(second, "remote", "add", "far", invitation)
    [machine] = json.loads(first.run("remote", "ls", "--json").stdout)["machines"]
    assert (machine["name"], machine["error"]) == ("far", None)
    assert invitation.endswith(machine["fingerprint"]) and "once" in far.run("remote", "ls").stdout

    brief, made = far.invite("brief", "--valid", "0.01s"), datetime.now()
    eventually(lambda: (datetime.now() - made).total_seconds() > 0.02)
    assert "expired" in refusal(second, "remote", "add", "far", brief)
    withdrawn = far.invite("withdrawn")
    assert far.run("remote", "revoke", "withdrawn").returncode == 0
    assert "withdrawn" in refusal(second, "remote", "add", "far", withdrawn)
    assert "no runtime" in refusal(second, "create", "--runtime", "far")
    assert (first.home / "identity.pem").stat().st_mode & 0o777 == 0o600


def test_bad_names_and_invitations_are_refused_and_use_nothing_up(far, belljar):
    invitation = far.invite("patient")
    assert "runtime native already" in refusal(belljar, "remote", "add", "native", invitation)
    assert "name: expected" in refusal(belljar, "remote", "add", "a/b", invitation)
    assert "invitation: expected" in refusal(belljar, "remote", "add", "far", invitation[:-1])
    assert "--peers" in refusal(belljar, "remote", "invite", "other")
    other = invitation[:-64] + "0" * 64
    assert "another certificate" in refusal(belljar, "remote", "add", "far", other)
    assert belljar.run("remote", "add", "far", invitation).returncode == 0
    assert "paired already" in refusal(far, "remote", "invite", "patient")


def test_a_wrong_certificate_is_refused_on_either_side(far, paired):
    near = paired("changed")
    id, identity = create(near), near.home / "identity.pem"
    kept = identity.rename(near.home / "kept.pem")
    assert "does not know this machine's certificate" in refusal(near, "exec", id, "--", "true")
    kept.replace(identity)
    assert near.run("exec", id, "--", "true").returncode == 0

    with Far() as impostor:
        # It has all of the machine's state but its key.
        with database(far) as real, database(impostor) as copy:
            real.backup(copy)
        impostor.start()
        with database(near) as db:
            db.execute("UPDATE machines SET address = ?", [impostor.address])
        assert "another certificate" in refusal(near, "exec", id, "--", "true")


def test_a_client_without_a_certificate_gets_nothing(far):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    host, port = far.address.split(":")
    with (
        tls.wrap_socket(create_connection((host, int(port)), PATIENCE)) as client,
        pytest.raises(ssl.SSLError, match="CERTIFICATE_REQUIRED"),
    ):
        client.recv(1)


def test_revoking_ends_open_connections(far, paired):
    near = paired("revoked")
    id = create(near)
    with near.popen("exec", id, "--", "sh", "-c", "echo on; sleep 600", stdout=PIPE) as command:
        assert command.stdout.readline() == "on\n"
        assert far.run("remote", "revoke", "revoked").returncode == 0
        assert command.wait(PATIENCE) == 125
    assert "revoked it" in refusal(near, "exec", id, "--", "true")
    assert "still has sandboxes" in refusal(near, "remote", "rm", "far")
    assert near.run("remote", "rm", "far", "--force").returncode == 0
    assert near.run("ls", "-q").stdout == ""
    assert far.run("ls", "-q", "--label", "belljar.peer=revoked").stdout == f"{id}\n"

    # The same name gets its sandboxes back, and no event twice.
    far.pair(near, "revoked")
    assert near.run("remote", "ls").returncode == 0
    assert near.run("ls", "-q").stdout == f"{id}\n"
    assert near.run("log", "--json", "--all").stdout.count('"created"') == 1


def test_a_peer_reaches_only_what_it_made(far, paired):
    one, other = paired("one"), paired("other")
    volume = ["--volume", "shared:/mnt/v"]
    theirs = create(one, *volume)
    one.run("exec", theirs, "--", "touch", "/mnt/v/private")
    own = create(other, *volume, "--label", "belljar.peer=one")
    assert other.run("exec", own, "--", "ls", "/mnt/v").stdout == ""
    assert [it.run("ls", "-q").stdout for it in (one, other)] == [f"{theirs}\n", f"{own}\n"]
    assert theirs not in other.run("log", "--json", "--all").stdout

    # Not even if its own records say otherwise. `exec` and `fork` ask before they look for news.
    for id, command in [(theirs, ["exec", theirs, "--", "true"]), ("default", ["fork", "default"])]:
        with database(other) as db:
            copy = (
                "SELECT ?, machine, NULL, json_set(info, '$.id', ?) FROM far_sandboxes WHERE id = ?"
            )
            db.execute(f"INSERT INTO far_sandboxes {copy}", [id, id, own])
            copy = "SELECT ?, role, spec, created_at, NULL FROM sandboxes WHERE id = ?"
            db.execute(f"INSERT INTO sandboxes {copy}", [id, own])
        assert "there is no sandbox" in refusal(other, *command)


def test_a_peer_gets_only_what_is_offered(far, paired):
    near = paired("guest")
    secret = ["secret", "set", "KEPT", "--host", "example.test"]
    assert far.run(*secret, input="made-up-value").returncode == 0
    for flags, reason in [
        (["--runtime", "far/host"], "does not offer host"),
        (["--runtime", "far/kept"], "does not offer kept"),
        (["--runtime", "far", "--secret", "KEPT"], "does not offer KEPT"),
        (["--runtime", "far", "--mount", far.workspace], "has no mounts"),
        (["--runtime", "far", "--workspace", far.workspace], "has no mounted project"),
        (["--runtime", "far", "--host-port", "7443"], "lends no ports"),
        (["--runtime", "far", "--clone", "http://localhost:7443/a.git"], "other machine itself"),
    ]:
        assert reason in refusal(near, "create", *flags)
    assert "does not offer claude" in refusal(
        near, "agent", "--runtime", "far", "-a", "claude", "x"
    )
    assert near.run("create", "--runtime", "far/spare").returncode == 0
    assert [it["runtime"] for it in json.loads(near.run("ls", "--json").stdout)] == ["far/spare"]


def test_a_machine_cannot_speak_for_sandboxes_here(far, paired):
    near = paired("wary")
    own, there = near.run("create").stdout.strip(), create(near)
    # The far machine's records now say that it has a sandbox of that id, with a folder.
    with database(far) as db:
        spec = "json_set(spec, '$.workspace', '/etc')"
        copy = f"SELECT ?, role, {spec}, created_at, NULL FROM sandboxes WHERE id = ?"
        for id in own, "../outside", "0123456789ab":
            db.execute(f"INSERT INTO sandboxes {copy}", [id, there])
            db.execute("INSERT INTO tenancies VALUES (?, 'wary')", [id])
        far.run("stop", own)
        listed = {it["id"]: it for it in json.loads(near.run("ls", "--json").stdout)}
        far.run("rm", own)
        db.execute("DELETE FROM sandboxes WHERE id IN ('../outside', '0123456789ab')")
    assert set(listed) == {own, there, "0123456789ab"}
    assert (listed[own]["runtime"], listed["0123456789ab"]["workspace"]) == ("native", None)
    assert '"deleted"' not in near.run("log", "--json", "--sandbox", own).stdout
    assert near.run("exec", own, "--", "true").returncode == 0
