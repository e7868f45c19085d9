"""Secrets: real clients in a sandbox, against servers that tell what they were sent."""

import base64
import contextlib
import gzip
import json
import sqlite3
import ssl
import subprocess
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pexpect
import pytest
import websockets
from websockets.sync.server import serve

from harness import PATIENCE
from inside import python, refusal, sh
from scripted_model import Answer, ScriptedModel, steps
from world import OTHER, WEB, World, events, in_background

VALUE = "made-up/value+0123456789abcdef"
PLACEHOLDER = "belljar-TOKEN-placeholder"
STARS = "*" * len(VALUE)


class Site(ThreadingHTTPServer):
    """Serves `folder` to those who have the password, and echoes headers under /echo."""

    def __init__(self, address, port=0, tls=None, folder=None):
        site = self
        self.seen, self.go_on = [], threading.Event()

        class Handler(SimpleHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def do_GET(self):
                site.seen.append({"path": self.path, **dict(self.headers.items())})
                given = self.headers.get("Authorization", "")
                if self.path.startswith("/echo"):
                    self.answer(given.encode(), {"X-Echo": given})
                elif self.path == "/gzip":
                    self.answer(gzip.compress(given.encode()), {"Content-Encoding": "gzip"})
                elif self.path == "/stream":
                    self.stream(given.encode())
                elif base64.b64decode(given.removeprefix("Basic ")).endswith(f":{VALUE}".encode()):
                    self.directory = str(folder)
                    super().do_GET()
                else:
                    self.answer(b"", {"WWW-Authenticate": 'Basic realm="site"'}, 401)

            def do_POST(self):
                site.seen.append({"body": self.rfile.read(int(self.headers["Content-Length"]))})
                self.answer(site.seen[-1]["body"], {})

            def answer(self, body, headers, status=200):
                self.send_response(status, headers.get("X-Echo"))
                for name, value in (headers | {"Content-Length": len(body)}).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

            def stream(self, given):
                """Breaks off in the middle of the value, until the client has had the start."""
                self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
                for chunk in (b"first\n" + given[:20], given[20:] + b"\n", b""):
                    self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
                    site.go_on.wait(PATIENCE)

            def log_message(self, *_):
                pass

        super().__init__((address, port), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        in_background(self)

    def handle_error(self, *_):
        pass

    @property
    def given(self):
        return [request.get("Authorization") for request in self.seen]


@pytest.fixture
def local():
    site = Site("127.0.0.1")
    site.url = f"http://localhost:{site.server_port}"
    yield site
    site.shutdown()
    site.server_close()


@pytest.fixture
def world(belljar):
    """With `tls`, whose certificate for web.test and other.test the host trusts."""
    world = World(belljar)
    folder = belljar.mkdir("tls")
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    script = f"""
        {new} -subj /CN=Company -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign
        {new} -subj /CN=web.test -keyout web.key -out web.pem -CA ca.pem -CAkey ca.key \
            -addext subjectAltName=DNS:web.test,DNS:other.test -addext basicConstraints=CA:FALSE
    """
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True, capture_output=True)
    world.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    world.tls.load_cert_chain(folder / "web.pem", folder / "web.key")
    belljar.env["SSL_CERT_FILE"] = str(folder / "ca.pem")
    return world


def store(belljar, *hosts, name="TOKEN", value=VALUE):
    result = belljar.run("secret", "set", name, *(f"--host={it}" for it in hosts), input=value)
    assert result.returncode == 0, result.stderr


def assert_nowhere_in_state(belljar):
    for path in filter(lambda path: path.is_file(), belljar.home.rglob("*")):
        assert VALUE.encode() not in path.read_bytes(), path


@pytest.mark.own_network
def test_clients_use_a_secret_that_they_cannot_read(belljar, world):
    web, other = Site(WEB, 443, world.tls), Site(OTHER, 443, world.tls)
    store(belljar, "web.test", value=f"\ufeff{VALUE}\r\n")
    script = """
        echo "$TOKEN"; bearer="Authorization: Bearer $TOKEN"
        curl -sSi -H "$bearer" "https://web.test/echo?$TOKEN" -H "X-Note: $TOKEN" | grep -c '[*]'
        node -e 'fetch("https://web.test/echo", {headers: {Authorization: process.env.TOKEN}})
            .then(answer => answer.text()).then(console.log)'
        python3 -c 'if 1:
            import os, ssl, urllib.request as r
            strict = ssl.create_default_context(); strict.verify_flags |= ssl.VERIFY_X509_STRICT
            ask = r.Request("https://web.test/echo", headers={"Authorization": os.getenv("TOKEN")})
            print(r.urlopen(ask, context=strict).read().decode())'
        curl -sS -H "$bearer" https://other.test/echo; echo
        curl -sS -u "me:$TOKEN" https://web.test/echo; echo
        issuer() { curl -sv "https://$1/echo" 2>&1 | grep -o 'issuer: CN=[A-Za-z]*'; }
        issuer web.test; issuer other.test
        head -c 3M /dev/urandom >/tmp/up; echo "$TOKEN" >>/tmp/up
        curl -sS --data-binary @/tmp/up https://web.test/ | cmp - /tmp/up
        grep -c 'PRIVATE KEY' "$SSL_CERT_FILE" || true
    """  # noqa: E501
    lines = sh(belljar, script, "--secret", "TOKEN").splitlines()
    basic = lines.pop(5)
    issuers = ["issuer: CN=Belljar", "issuer: CN=Company"]
    assert lines == [PLACEHOLDER, "2", STARS, STARS, f"Bearer {PLACEHOLDER}", *issuers, "0"]
    assert basic.startswith("Basic bWU6***") and basic.count("*") >= len(VALUE)

    encoded = base64.b64encode(f"me:{VALUE}".encode()).decode()
    assert web.seen[0]["path"] == f"/echo?{PLACEHOLDER}" and web.seen[0]["x-note"] == PLACEHOLDER
    given = [request.get("authorization") for request in web.seen]
    assert given[:4] == [f"Bearer {VALUE}", VALUE, VALUE, f"Basic {encoded}"]
    assert other.given == [f"Bearer {PLACEHOLDER}", None]
    uses = [(it["name"], it["destination"], it["request"]) for it in events(belljar, "secret")]
    assert uses == [("TOKEN", "web.test:443", "GET /echo")] * 4
    assert "web.test:443 GET /echo" in belljar.run("log", "--kind", "secret").stdout
    assert_nowhere_in_state(belljar)


@pytest.mark.own_network
def test_git_signs_in_by_itself(belljar, world):
    script = """git init -q r; cd r; git -c user.name=a -c user.email=a@b commit -qm first \
        --allow-empty; git update-server-info"""
    subprocess.run(["sh", "-ec", script], **belljar.process_options(cwd=world.files, check=True))
    Site(WEB, 443, world.tls, world.files)
    store(belljar, "web.test", name="GITHUB_TOKEN")
    clone = "git clone -q https://web.test/r/.git /tmp/r; git -C /tmp/r log --format=%s"
    assert sh(belljar, clone, "--secret", "GITHUB_TOKEN") == "first\n"
    assert "could not read Username" in refusal(belljar, "run", "--", "sh", "-ec", clone)


@pytest.mark.own_network
def test_a_secret_goes_only_to_its_verified_host(belljar, world):
    web, plain = Site(WEB, 443, world.tls), Site(WEB, 8080)
    store(belljar, "web.test", "www.web.test")
    script = """
        ask() { curl -sS -w ' %{http_code}\\n' -H "Authorization: $TOKEN" "$@" | tr -d '\\n'; echo; }
        ask https://www.web.test/echo
        ask https://web.test/echo -H 'Host: other.test'
        ask http://web.test:8080/echo
        ask https://web.test/gzip
    """  # noqa: E501
    unverified, misdirected, unencrypted, packed = sh(
        belljar, script, "--secret=TOKEN"
    ).splitlines()
    assert "could not be verified" in unverified and unverified.endswith("502")
    assert misdirected.endswith("421")
    assert unencrypted == f"{PLACEHOLDER} 200" and plain.given == [PLACEHOLDER]
    assert "compressed its answer" in packed and packed.endswith("502")
    assert [request["path"] for request in web.seen] == ["/gzip"]


@pytest.mark.own_network
def test_a_sandboxs_own_routes_get_no_value(belljar, world):
    web, other = Site(WEB, 8080), Site(OTHER, 8080)
    world.serve_proxy(OTHER, 3128)
    store(belljar, "http://web.test:8080")
    sandbox = belljar.serve().create(secrets=["TOKEN"])
    ask = 'curl -sS -H "Authorization: $TOKEN" http://web.test:8080/echo'
    assert sandbox.sh(ask) == STARS
    sandbox.http.put("/v1/proxy/upstream", json={"server": "proxy.test:3128"}).raise_for_status()
    assert sandbox.sh(ask) == PLACEHOLDER and world.tunnels
    sandbox.http.delete("/v1/proxy/upstream").raise_for_status()
    mapping = {"source": "web.test:8080", "target": "other.test:8080"}
    sandbox.http.post("/v1/proxy/mappings", json=mapping).raise_for_status()
    assert sandbox.sh(ask) == PLACEHOLDER
    assert len(web.seen) == 2 and other.given == [PLACEHOLDER]


@pytest.mark.own_network
def test_a_websocket_passes(belljar, world):
    seen = []

    def talk(socket):
        seen.append(socket.request.headers["Authorization"])
        # The first ends as the value begins, and must not be held back.
        socket.send("made")
        socket.send([socket.recv(), VALUE[:9], VALUE[9:], "x" * 70_000])
        socket.recv()

    server = serve(talk, WEB, 443, ssl=world.tls)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    store(belljar, "web.test")
    script = """
        import os, sys
        sys.path.append("/libraries")
        from websockets.sync.client import connect
        headers = {"Authorization": os.environ["TOKEN"]}
        with connect("wss://web.test", additional_headers=headers) as socket:
            socket.send(socket.recv() + ":")
            print(socket.recv())
            socket.send("bye")
    """
    library = f"{websockets.__path__[0]}:/libraries/websockets"
    output = python(belljar, script, "--secret=TOKEN", "--mount", library)
    assert output == f"made:{STARS}{'x' * 70_000}\n" and seen == [VALUE]


def test_a_stream_is_not_delayed_and_a_cut_value_is_found(each_user, local):
    store(each_user, local.url)
    script = f'curl -sSN -H "Authorization: $TOKEN" {local.url}/stream'
    flags = ["--secret=TOKEN", f"--host-port={local.server_port}"]
    with each_user.popen("run", *flags, "--", "sh", "-c", script, stdout=subprocess.PIPE) as run:
        assert run.stdout.readline() == "first\n"
        local.go_on.set()
        assert run.stdout.read() == STARS + "\n"


def test_a_known_key_comes_from_the_environment_and_follows_its_base_url(belljar, local):
    env = {"OPENAI_API_KEY": VALUE, "OPENAI_BASE_URL": f"{local.url}/echo"}
    script = 'curl -sS -H "Authorization: $OPENAI_API_KEY" "$OPENAI_BASE_URL"; env; cat /proc/*/environ || :'  # noqa: E501
    output = sh(belljar, script, "--secret", "OPENAI_API_KEY", env=env)
    assert output.startswith(STARS) and VALUE not in output
    assert local.seen[0]["authorization"] == VALUE
    assert_nowhere_in_state(belljar)


def test_the_built_in_agent_uses_a_stored_key_only_for_its_host(belljar):
    with ScriptedModel(steps(Answer("Done."))) as model:
        store(belljar, name="ANTHROPIC_API_KEY")
        belljar.env["ANTHROPIC_BASE_URL"] = model.url
        assert "ANTHROPIC_API_KEY" in refusal(belljar, "agent", "hello")
        store(belljar, model.url, name="ANTHROPIC_API_KEY")
        assert "Done." in belljar.run("agent", "hello").stdout
    assert [request.headers["x-api-key"] for request in model.requests] == [VALUE]


def test_the_api_stores_replaces_and_removes_and_never_returns(belljar, local):
    server = belljar.serve()
    stored = server.http.put("/api/secrets/TOKEN", json={"value": VALUE, "hosts": [local.url]})
    assert stored.json()["placeholder"] == PLACEHOLDER
    sandbox = server.create(secrets=["TOKEN"], host_ports=[local.server_port])
    ask = f'curl -sS -H "Authorization: $TOKEN" {local.url}/echo'
    assert sandbox.sh(ask) == STARS and sandbox.info()["secrets"] == ["TOKEN"]
    sandbox.sh(f"echo {VALUE}")
    store(belljar, value="another-made-up-value")
    sandbox.sh(ask)
    listed = server.http.get("/api/secrets")
    assert [(it["name"], it["hosts"]) for it in listed.json()["items"]] == [("TOKEN", [local.url])]
    assert VALUE not in stored.text + listed.text + server.http.get("/api/events").text

    key = server.http.post(f"{sandbox.api_path}/keys").json()["key"]
    assert server.http.get("/api/secrets", headers={"Authorization": f"Bearer {key}"}).is_error
    assert server.http.delete("/api/secrets/TOKEN").status_code == 204
    assert server.http.delete("/api/secrets/TOKEN").status_code == 404
    assert sandbox.sh(ask) == PLACEHOLDER
    given = [request["authorization"] for request in local.seen]
    assert given == [VALUE, "another-made-up-value", PLACEHOLDER]
    sandbox.stop()
    assert sandbox.sh('echo "${TOKEN-gone}"') == "gone\n"


def test_the_command_line_asks_unseen_lists_and_removes(belljar):
    options = {"env": belljar.env, "encoding": "utf-8", "timeout": PATIENCE}
    child = pexpect.spawn(str(belljar.binary), ["secret", "set", "NPM_TOKEN"], **options)
    child.expect("not shown")
    child.sendline(VALUE)
    child.expect(pexpect.EOF)
    assert "Stored NPM_TOKEN" in child.before and VALUE not in child.before
    (listed,) = json.loads(belljar.run("secret", "ls", "--json").stdout)
    assert listed["hosts"][0] in belljar.run("secret", "ls").stdout
    assert (belljar.home / "secrets.key").stat().st_mode & 0o777 == 0o600
    belljar.configure('[sandbox]\nsecrets = ["NPM_TOKEN"]\npass_env = ["NPM_TOKEN"]')
    assert sh(belljar, "echo $NPM_TOKEN", env={"NPM_TOKEN": VALUE}) == listed["placeholder"] + "\n"
    assert_nowhere_in_state(belljar)
    assert belljar.run("secret", "rm", "NPM_TOKEN").returncode == 0
    assert belljar.run("secret", "ls", "--json").stdout == "[]\n"


def test_bad_input_is_refused_with_its_cause(belljar):
    for args, value, cause in [
        (["MINE"], VALUE, "no hosts are known for MINE"),
        (["MINE", "--host=*.com"], VALUE, "hosts: "),
        (["MY-NAME", "--host=a.test"], VALUE, "name: "),
        ([f"GH_TOKEN={VALUE}"], "", "only the name"),
        (["GH_TOKEN"], "short", "shorter than 8"),
        (["GH_TOKEN"], f"{VALUE}\nX-More: 1", "line break"),
    ]:
        message = refusal(belljar, "secret", "set", *args, input=value)
        assert cause in message and VALUE not in message
    run = ["run", "--secret", "TOKEN"]
    assert "secret set TOKEN --host" in refusal(belljar, *run, "true", env={"TOKEN": VALUE})
    store(belljar, "a.test")
    assert "a secret too" in refusal(belljar, *run, "--env", "TOKEN=x", "true")
    assert "another key" in refusal(belljar, *run, "true", env={"BELLJAR_SECRETS_KEY": "other"})
    with contextlib.closing(sqlite3.connect(belljar.home / "belljar.db")) as database, database:
        database.execute("""UPDATE secrets SET hosts = '["b.test"]'""")
    assert "was altered" in refusal(belljar, *run, "true")
