"""Real clients against real servers, with no proxy settings in the sandbox."""

import base64
import contextlib
import hashlib
import json
import shutil
import socket
import subprocess
import zipfile
from pathlib import Path

import pytest

from harness import REPOSITORY, SYSTEM_PATH, eventually
from inside import put, refusal, sh
from own_network import replace_file
from world import WEB, World, events

pytestmark = pytest.mark.own_network

# Where scripts/test unpacks servers, as installing them would start them.
UNPACKED = REPOSITORY / "target/servers"


@pytest.fixture
def belljar(install):
    """An ordinary user's, with an account, as sshd and PostgreSQL demand."""
    belljar = install(ordinary=True)
    account = f"tester:*:{belljar.uid}:{belljar.gid}::{belljar.user_home}:/bin/sh\n"
    replace_file("/etc/passwd", account)
    return belljar


@pytest.fixture
def world(belljar):
    return World(belljar)


@pytest.fixture
def start(belljar):
    with contextlib.ExitStack() as cleanup:

        def start(*argv):
            process = cleanup.enter_context(subprocess.Popen(argv, **belljar.process_options()))
            cleanup.callback(process.terminate)

        yield start


def on_host(belljar, script):
    options = belljar.process_options(check=True, stdout=subprocess.PIPE)
    return subprocess.run(["sh", "-ec", script], **options).stdout


def find_server(belljar, pattern):
    """The system's, or a copy of the unpacked one that the user can reach."""
    if not any(Path("/").glob(pattern)):
        assert any(UNPACKED.glob(pattern)), f"{pattern} is missing; run scripts/test"
        return max(Path(shutil.copytree(UNPACKED, belljar.folder / "servers", True)).glob(pattern))
    return max(Path("/").glob(pattern))


def await_port(*address):
    def is_open():
        with socket.socket() as probe:
            return probe.connect_ex(address) == 0

    eventually(is_open)


def test_a_companys_authority_is_trusted_by_curl_node_python_and_git(belljar, world):
    authority = world.serve_https()
    on_host(
        belljar,
        f"""git init -q {world.files}/r; cd {world.files}/r
        git -c user.name=a -c user.email=a@b commit -qm first --allow-empty
        git update-server-info""",
    )
    script = """
        curl -fsS https://web.test/hello
        node -e 'Promise.all([...Array(20)].map(() => fetch("https://web.test/hello")
            .then(r => r.text()))).then(all => process.stdout.write([...new Set(all)].join()))'
        python3 -c 'import urllib.request as r; print(r.urlopen("https://web.test/hello").read().decode(), end="")'
        git clone -q https://web.test/r/.git /tmp/r; git -C /tmp/r log --format=%s
        grep -c 'PRIVATE KEY' "$SSL_CERT_FILE" || true
    """  # noqa: E501
    output = sh(belljar, script, env={"NODE_EXTRA_CA_CERTS": str(authority)})
    assert output == "hello\n" * 3 + "first\n0\n"
    assert "certificate" in refusal(belljar, "run", "--", "curl", "-sS", "https://web.test/hello")


def test_pip_and_npm_install_from_a_registry(belljar, world):
    authority = world.serve_https()
    (world.files / "simple/tiny").mkdir(parents=True)
    with zipfile.ZipFile(world.files / "simple/tiny/tiny-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "print('from pip')")
        wheel.writestr(
            "tiny-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n"
        )
        wheel.writestr("tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("tiny-1.0.dist-info/RECORD", "")
    manifest = {"name": "tiny", "version": "1.0.0"}
    put(belljar, "package/package.json", json.dumps(manifest))
    put(belljar, "package/index.js", "console.log('from npm')")
    tarball = Path(shutil.make_archive(world.files / "tiny", "gztar", belljar.folder, "package"))
    digest = base64.b64encode(hashlib.sha512(tarball.read_bytes()).digest()).decode()
    dist = {"tarball": "https://web.test/tiny.tar.gz", "integrity": f"sha512-{digest}"}
    versions = {"1.0.0": manifest | {"dist": dist}}
    listing = {"name": "tiny", "dist-tags": {"latest": "1.0.0"}, "versions": versions}
    (world.files / "tiny").write_text(json.dumps(listing))
    script = """
        pip install -q --disable-pip-version-check --index-url https://web.test/simple tiny
        python3 -m tiny
        npm install --silent --no-audit --no-update-notifier --registry https://web.test tiny
        node -r tiny -e ''
    """
    assert sh(belljar, script, env={"SSL_CERT_FILE": str(authority)}) == "from pip\nfrom npm\n"


def test_git_pushes_over_ssh_with_the_lent_agent(belljar, world, start):
    sshd = find_server(belljar, "usr/sbin/sshd")
    keys = belljar.mkdir("home/.ssh")
    belljar.env["SSH_AUTH_SOCK"] = str(keys / "agent")
    start("ssh-agent", "-D", "-a", keys / "agent")
    eventually((keys / "agent").exists)
    fingerprint = on_host(
        belljar,
        f"""git init -q --bare -b main ~/remote.git; cd {keys}
        for name in host id_ed25519; do ssh-keygen -q -t ed25519 -N '' -f $name; done
        cp id_ed25519.pub authorized_keys; ssh-add -q id_ed25519
        echo "[web.test]:2222 $(cat host.pub)" >known_hosts; ssh-keygen -lf id_ed25519""",
    ).split()[1]
    settings = [
        f"HostKey {keys}/host",
        f"ListenAddress {WEB}:2222",
        "StrictModes no",
        "PidFile none",
    ]
    # Newer versions are several programs.
    for helper in sshd.parents[1].glob("lib/openssh/sshd-*"):
        settings.append(f"Sshd{helper.name.removeprefix('sshd-').title()}Path {helper}")
    start(sshd, "-De", "-f", put(belljar, "sshd_config", "\n".join(settings)))
    await_port(WEB, 2222)

    push = "git push -q ssh://tester@web.test:2222/~/remote.git HEAD:main"
    sh(belljar, "git init -q; git -c user.name=a -c user.email=a@b commit -qm sent --allow-empty")
    assert "Host key verification failed" in refusal(belljar, "run", "--", "sh", "-c", push)
    script = f"""
        {push}
        ssh-keygen -q -t ed25519 -N '' -f /tmp/key
        for change in -D /tmp/key; do if ssh-add $change; then exit 1; fi; done
        test ! -e {keys}/id_ed25519
        ssh-add -l
    """
    assert fingerprint in sh(belljar, script, "--ssh-agent")
    assert on_host(belljar, "git -C ~/remote.git log --format=%s") == "sent\n"
    assert on_host(belljar, "ssh-add -l | cut -d ' ' -f 2") == fingerprint + "\n"
    signed = [(event["key"], event["purpose"]) for event in events(belljar, "signature")]
    assert signed == [(fingerprint, "a login as tester")]


def test_psql_reaches_a_database_far_away_and_one_on_the_host(belljar, world, start):
    assert shutil.which("psql", path=SYSTEM_PATH)
    postgres = find_server(belljar, "usr/lib/postgresql/*/bin/postgres")
    data = belljar.mkdir("data")
    on_host(belljar, f"{postgres.parent}/initdb --no-sync -A trust -U agent {data}")
    (data / "pg_hba.conf").write_text("host all all all trust\n")
    start(postgres, "-D", data, "-F", "-k", "", "-h", f"127.0.0.1,{WEB}")
    on_host(belljar, "until pg_isready -qh 127.0.0.1 -U agent -d postgres; do sleep 0.05; done")

    def query(host):
        return f"psql -h {host} -Atc 'select 6 * 7' postgres"

    assert sh(belljar, query("web.test")) == "42\n"
    assert sh(belljar, query("localhost"), "--host-port", "5432") == "42\n"
    result = belljar.run("run", "--", "sh", "-c", query("localhost") + "; true")
    assert result.stderr.count("`--host-port 5432`") == 1
