"""The server with TLS of its own, and behind a real nginx."""

import contextlib
import json
import shutil
import socket
import ssl
import subprocess
from urllib.parse import urlsplit

import httpx
import pytest
from playwright.sync_api import expect
from websockets.sync.client import connect

from harness import PATIENCE, REPOSITORY, eventually
from previewing import chromium, start_app

NAME, PREVIEWS = "belljar.localhost", "previews.localhost"
NGINX = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t;
    uwsgi_temp_path t; scgi_temp_path t;
    map $http_upgrade $upgrading {{ default upgrade; "" ""; }}
    server {{
        listen 127.0.0.1:{port} ssl;
        ssl_certificate cert.pem;
        ssl_certificate_key key.pem;
        client_max_body_size 0;
        location / {{
            proxy_pass {upstream};
            proxy_http_version 1.1;
            proxy_set_header X-Forwarded-Host $http_host;
            proxy_set_header X-Forwarded-Proto $scheme;
            proxy_set_header X-Forwarded-Prefix "";
            proxy_set_header X-Forwarded-For $remote_addr;
            proxy_set_header Upgrade $http_upgrade;
            proxy_set_header Connection $upgrading;
            proxy_buffering off;
            proxy_request_buffering off;
            proxy_read_timeout 1d;
        }}
    }}
}}
"""


def certify(folder):
    """Makes cert.pem and key.pem, and returns a client's context that trusts only that one."""
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=a"
    files = "-keyout key.pem -out cert.pem -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(f"{new} {files}".split(), cwd=folder, check=True, capture_output=True)
    return ssl.create_default_context(cafile=folder / "cert.pem")


def client(url, tls, **headers):
    return httpx.Client(
        base_url=url, verify=tls, trust_env=False, timeout=PATIENCE, headers=headers
    )


def own_tls(folder):
    return f'[server]\ntls_certificate = "{folder}/cert.pem"\ntls_key = "{folder}/key.pem"'


@contextlib.contextmanager
def direct(belljar, folder):
    belljar.configure(own_tls(folder))
    server = belljar.serve()
    yield server, urlsplit(server.url).port, "localhost"


@contextlib.contextmanager
def behind_nginx(belljar, folder):
    # Bound but not listening, it keeps the port from others until nginx has it too.
    with socket.socket() as held:
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        held.bind(("127.0.0.1", 0))
        port = held.getsockname()[1]
        belljar.configure(f"""[server]
            trusted_proxies = ["127.0.0.0/8"]
            allowed_hosts = ["{NAME}"]
            preview_url = "https://{PREVIEWS}:{port}"
        """)
        server = belljar.serve()
        (folder / "nginx.conf").write_text(NGINX.format(port=port, upstream=server.url))
        program = shutil.which("nginx", path=f"{REPOSITORY}/target/servers/usr/sbin:/usr/sbin")
        assert program, "nginx is missing; run scripts/test"
        command = [program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
        with subprocess.Popen(command, env={}) as nginx:
            try:
                eventually(lambda: listens(port))
                yield server, port, NAME
            finally:
                nginx.terminate()


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.parametrize("front", [direct, behind_nginx])
def test_everything_works_over_https(belljar, front):
    folder = belljar.mkdir("tls")
    tls = certify(folder)
    with front(belljar, folder) as (server, port, name), chromium() as browser:
        sandbox = server.create()
        http = client(f"https://127.0.0.1:{port}", tls, **server.headers)

        address = http.get(f"/s/{sandbox.id}/v1/shell/terminal-url").json()["data"]
        assert address.startswith(f"wss://127.0.0.1:{port}/")
        follow = {"follow": True, "kind": "action", "sandbox": sandbox.id}
        with (
            http.stream("GET", "/api/events", params=follow) as stream,
            connect(address, ssl=tls, proxy=None) as terminal,
        ):
            terminal.send(json.dumps({"type": "input", "data": "echo $((6 * 7))x\r"}))
            shown = ""
            while "42x" not in shown:
                shown += terminal.recv(PATIENCE)
            sandbox.sh("echo streamed")
            assert any("echo streamed" in line for line in stream.iter_lines())
        signed_in = http.post("/api/session", json={"key": belljar.key})
        assert "; Secure" in signed_in.headers["Set-Cookie"]

        start_app(sandbox)
        assert (
            http.get(f"/s/{sandbox.id}/proxy/3000/").headers["Content-Security-Policy"] == "sandbox"
        )
        context = browser.new_context(ignore_https_errors=True)
        context.set_default_timeout(2 * PATIENCE * 1000)
        page, code = context.new_page(), server.log.split("#code=")[1].split()[0]
        page.goto(f"https://{name}:{port}/#code={code}")
        expect(page.get_by_role("heading", name="Home")).to_be_visible(timeout=PATIENCE * 1000)
        ticket = http.post(f"/s/{sandbox.id}/tickets").json()["ticket"]
        page.goto(f"https://{name}:{port}/s/{sandbox.id}/proxy/3000/?ticket={ticket}")
        base = PREVIEWS if front is behind_nginx else "localhost"
        page.wait_for_url(f"https://3000-{sandbox.id}.{base}:{port}/")
        expect(page.locator("body")).to_contain_text("x-forwarded-proto", timeout=PATIENCE * 1000)
        assert [it["secure"] for it in context.cookies()] == [True, True]


def test_a_renewed_certificate_is_served_without_a_restart(belljar):
    folder, staged = belljar.mkdir("tls"), belljar.mkdir("staged")
    old, new = certify(folder), certify(staged)
    with direct(belljar, folder) as (server, _, _):
        shutil.copy(staged / "cert.pem", folder)
        assert client(server.url, old).get("/healthz").is_success
        assert "the last good certificate stays" in server.log
        shutil.copy(staged / "key.pem", folder)
        assert client(server.url, new).get("/healthz").is_success
        with pytest.raises(httpx.ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
            client(server.url, old).get("/healthz")


def test_bad_settings_keep_the_server_from_starting(belljar):
    folder = belljar.mkdir("tls")
    for settings, reason in [
        (own_tls(folder), f"server.tls_certificate: {folder}/cert.pem"),
        ('[server]\ntls_key = "key.pem"', "together with"),
        ('[server]\ntrusted_proxies = ["proxy"]', "server.trusted_proxies"),
    ]:
        belljar.configure(settings)
        assert reason in belljar.run("serve", "--listen", "0").stderr


def test_forwarded_headers_count_only_from_a_trusted_proxy(server):
    claims = {"X-Forwarded-Host": "example.com", "X-Forwarded-Proto": "https"}
    with server.create() as sandbox:
        address = sandbox.http.get("/v1/shell/terminal-url", headers=claims).json()["data"]
    assert address.startswith(server.url.replace("http", "ws"))
