"""A third-party MCP server on another machine."""

import json
import ssl
from http.server import ThreadingHTTPServer

import pytest

from harness import eventually
from mcp_calls import approve, call, failure, names
from mcp_server import Web, serve_web
from world import WEB, World


@pytest.mark.own_network
def test_a_remote_server_is_under_the_networks_rules(belljar):
    authority = World(belljar).serve_https()
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(authority.with_name("web.pem"), authority.with_name("web.key"))
    web = ThreadingHTTPServer((WEB, 8443), Web)
    web.socket = tls.wrap_socket(web.socket, server_side=True)
    serve_web(web)
    server = belljar.serve(env={"SSL_CERT_FILE": str(authority.with_name("ca.pem"))})
    url, headers = "https://web.test:8443/mcp?key=hush-hush", {"Authorization": "Bearer hush-hush"}
    servers = {"web": {"url": url, "headers": headers}}

    with server.create(mcp_servers=servers, network="none") as sandbox:
        reason = failure(sandbox, "web_echo")
        assert "--network public" in reason
        assert "hush-hush" not in reason
        assert web.seen == []
    with server.create(mcp_servers=servers, policy={"network": {"deny": ["web.test"]}}) as sandbox:
        assert "cannot start" in failure(sandbox, "web_echo")
    with server.create(mcp_servers=servers, policy="strict") as sandbox:
        assert "approval" in failure(sandbox, "web_echo")
        assert approve(sandbox)["subject"] == "web.test:8443"
        eventually(lambda: "web_echo" in names(sandbox))
    with server.create(mcp_servers=servers) as sandbox:
        mapping = {"source": "web.test", "target": "localhost:1"}
        sandbox.http.post("/v1/proxy/mappings", json=mapping).raise_for_status()
        assert call(sandbox, "web_echo", a=1) == '{"a": 1}'
        assert set(web.seen) == {"Bearer hush-hush"}
        assert "hush-hush" not in json.dumps(sandbox.info())
    assert "hush-hush" not in belljar.run("log", "--json", "--all").stdout + server.log
