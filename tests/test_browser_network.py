"""The browser under a sandbox's network rules."""

import pytest

from world import World

pytestmark = pytest.mark.own_network


def test_it_reaches_what_the_policy_allows_and_trusts_what_the_host_does(belljar):
    world = World(belljar)
    (world.files / "a.html").write_text("<title>Out</title><img src=https://other.test/hello>")
    server = belljar.serve(env={"SSL_CERT_FILE": str(world.serve_https())})
    rules = {"mode": "allow-list", "allow": ["web.test"], "otherwise": "deny"}
    with server.create(policy={"extends": "strict", "network": rules}) as sandbox:
        page = sandbox.sdk.browser_page
        assert page.navigate(url="web.test/a.html").data["title"] == "Out"
        assert page.evaluate(expression="[isSecureContext, navigator.onLine]").data == [True, True]
        (refused,) = sandbox.sdk.browser_network.get_requests(filter="other.test").data
        assert refused["failure"]
        # The test's own server looks its address up.
        assert {name for name in world.queries if not name.endswith(".arpa")} == {"web.test"}
