"""The host's upstream proxy, and AIO's /v1/proxy."""

import base64

import pytest

from inside import put, refusal, sh
from world import OTHER, WEB, World, events

pytestmark = pytest.mark.own_network

BASIC = "Basic " + base64.b64encode(b"me:s@cret").decode()
COMPANY = "http://me:s%40cret@127.0.0.1:3128"


@pytest.fixture
def world(belljar):
    return World(belljar)


def fetch(sandbox, url):
    """The body, or else what was said."""
    return sandbox.sh(f"curl -sS {url} 2>&1; true")


def serve_inside(sandbox, port):
    sandbox.sh(
        f"""mkdir -p /tmp/site/app; cd /tmp/site; echo inside >hello; echo app >app/hello
        setsid python3 -m http.server {port} >/dev/null 2>&1 &
        until curl -so /dev/null localhost:{port}; do sleep 0.05; done"""
    )


def test_the_hosts_proxy_carries_connections_and_its_password_stays_outside(belljar, world):
    world.serve_proxy("127.0.0.1", 3128, BASIC)
    env = {"http_proxy": COMPANY, "HTTPS_PROXY": COMPANY, "NO_PROXY": "other.test"}
    env["SSL_CERT_FILE"] = str(world.serve_https())
    script = "curl -fsS internal.test/hello https://web.test/hello other.test/hello; env"
    output = sh(belljar, script, env=env)
    assert output.startswith("hello\n" * 3) and "cret" not in output
    assert world.tunnels == [("internal.test:80", BASIC), ("web.test:443", BASIC)]
    assert "cret" not in belljar.run("log", "--json").stdout


def test_the_policy_holds_behind_a_proxy(belljar, world):
    world.serve_proxy("127.0.0.1", 3128, BASIC)
    belljar.configure(f'[sandbox]\nupstream_proxy = "{COMPANY}"\n')
    policy = put(belljar, "policy.yaml", f"extends: dev\nnetwork: {{deny: [{OTHER}]}}\n")
    assert "`network.deny`" in refusal(belljar, "run", "-p", policy, "--", "curl", "other.test")
    assert sh(belljar, "curl -fsS web.test/hello", "-p", policy) == "hello\n"
    assert world.tunnels == [("web.test:80", BASIC)]


@pytest.mark.parametrize(
    ("proxy", "words"),
    [
        ("me:wrong@127.0.0.1:3128", "wants other credentials"),
        ("me:wrong@127.0.0.1:3129", "no connection to the proxy"),
        ("socks5://me:wrong@127.0.0.1:3128", "ALL_PROXY: only http://"),
    ],
)
def test_a_failing_proxy_is_explained_and_never_skipped(belljar, world, proxy, words):
    world.serve_proxy("127.0.0.1", 3128, BASIC)
    said = refusal(belljar, "run", "--", "curl", "web.test/hello", env={"ALL_PROXY": proxy})
    assert words in said and "wrong" not in said
    assert world.requests == []


def test_doctor_shows_the_proxy_without_its_password(belljar):
    good = belljar.run("doctor", env={"HTTPS_PROXY": COMPANY}).stdout
    assert "leave through 127.0.0.1:3128" in good and "cret" not in good
    assert "sandbox.upstream_proxy" in belljar.run("doctor", env={"ALL_PROXY": "socks5://a"}).stdout


def test_mappings_lead_names_to_ports_inside(belljar, world):
    sandbox = belljar.serve().create()
    proxy = sandbox.sdk.proxy
    serve_inside(sandbox, 3000)
    mapping = proxy.add_mapping(source="*.app.test", target=":3000").data
    assert (mapping.source_host, mapping.source_path) == ("*.app.test", "/")
    assert fetch(sandbox, "a.app.test/hello") == "inside\n"

    proxy.add_mapping(source="http://web.test/v1/*", target="127.0.0.1:3000/app/")
    assert fetch(sandbox, "web.test/v1/hello web.test/hello") == "app\nhello\n"
    found = proxy.diagnose(url="http://web.test/v1/x").data
    assert (found.route, found.resolved_target) == ("mapping", "127.0.0.1:3000")
    assert found.target_reachable and found.matched_mapping.source_path == "/v1/"

    sandbox.stop()
    assert len(proxy.list_mappings().data) == 2
    assert "nothing listens on port 3000" in fetch(sandbox, "web.test/v1/hello")
    assert "nothing listens on port 3000" in proxy.diagnose(url="a.app.test").hint
    proxy.remove_mapping("http://web.test/v1/*")
    assert sandbox.http.delete("/v1/proxy/mappings/%2A.app.test").status_code == 200
    assert sandbox.http.delete("/v1/proxy/mappings/absent").status_code == 404
    assert proxy.list_mappings().data == []
    assert proxy.diagnose(url="http://web.test").data.route == "direct"


def test_a_sandboxs_own_upstream_and_its_excludes(belljar, world):
    world.serve_proxy(OTHER, 3128, BASIC)
    sandbox = belljar.serve().create()
    proxy = sandbox.sdk.proxy
    assert proxy.get_upstream().data is None
    proxy.set_upstream(server="me:s%40cret@proxy.test:3128")
    assert fetch(sandbox, "internal.test/hello") == "hello\n"
    assert proxy.diagnose(url="web.test").data.route == "upstream"

    sandbox.sh("printf 'me:s@%s' cret >/tmp/token")
    given = proxy.set_upstream(server="proxy.test:3128", auth_cmd="cat /tmp/token").data
    assert (given.addr, given.username, given.password) == ("proxy.test:3128", "me", "s@cret")
    assert sandbox.sh("ls -A /tmp") == "token\n"
    log = belljar.run("log", "--json", "--all").stdout
    assert "cat /tmp/token" in log and "s@cret" not in log and "s%40cret" not in log

    proxy.add_exclude(pattern="*.web.test")
    assert proxy.list_excludes().data == ["*.web.test"]
    assert fetch(sandbox, "www.web.test/hello other.test/hello") == "hello\n" * 2
    proxy.remove_exclude(pattern="*.web.test")
    proxy.remove_upstream()
    assert fetch(sandbox, "web.test/hello") == "hello\n"
    assert [target for target, _ in world.tunnels] == [
        "internal.test:80",
        "web.test:80",
        "other.test:80",
    ]


def test_routing_widens_nothing(belljar, world):
    world.serve_proxy(OTHER, 3128)
    world.serve_proxy("127.0.0.1", 3128, BASIC)
    server = belljar.serve(env={"ALL_PROXY": COMPANY})
    rules = {"allow": ["web.test"], "otherwise": "deny"}
    sandbox = server.create(policy={"extends": "dev", "network": rules})
    proxy = sandbox.sdk.proxy
    assert proxy.get_upstream().data is None
    assert sandbox.http.get("/v1/proxy/health").json()["data"]["healthy"]

    proxy.add_mapping(source="web.test:81", target="other.test:80")
    proxy.add_mapping(source="web.test:82/x", target="other.test:80")
    assert "`network.allow`" in fetch(sandbox, "web.test:81/hello")
    assert fetch(sandbox, "-i web.test:82/x").startswith("HTTP/1.1 403")
    assert not proxy.diagnose(url="other.test").data.target_reachable
    proxy.set_upstream(server="proxy.test:3128")
    assert "proxy.test, port 3128, is not listed" in fetch(sandbox, "web.test/hello")
    assert not sandbox.http.get("/v1/proxy/health").json()["data"]["healthy"]
    assert world.tunnels == world.requests == []
    assert set(world.queries) == {"web.test"}

    proxy.add_exclude(pattern="*")
    assert fetch(sandbox, "web.test/hello") == "hello\n"
    assert (world.tunnels, world.requests) == ([("web.test:80", BASIC)], [f"{WEB} /hello"])
    assert [event["verdict"] for event in events(belljar, "connection")].count("deny") == 4


@pytest.mark.parametrize(
    ("method", "path", "body", "field"),
    [
        ("post", "mappings", {"source": "a.test", "target": "nowhere"}, "target"),
        ("post", "excludes", {"pattern": "a b"}, "pattern"),
        ("put", "upstream", {"server": "a\r\nb:1"}, "server"),
        ("put", "upstream", {"server": "a.test:1", "auth_cmd": "exit 3"}, "auth_cmd"),
        ("get", "diagnose?url=http://", None, "url"),
    ],
)
def test_bad_input_names_its_field(belljar, method, path, body, field):
    reply = belljar.serve().http.request(method, f"/v1/proxy/{path}", json=body)
    assert reply.status_code == 422 and field in reply.text
