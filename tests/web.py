"""Drives a sandbox's browser over pages that the sandbox itself serves."""

import hashlib
import re
from pathlib import Path

SITE, OTHER_SITE = "http://localhost:8000", "http://127.0.0.1:8000"
# Seconds for an action that is expected to fail by waiting.
BRIEFLY = 0.3


class Web:
    def __init__(self, sandbox):
        self.sandbox, self.sdk = sandbox, sandbox.sdk
        self.page = self.sdk.browser_page
        source = Path(__file__).with_name("web_site.py").read_text()
        self.sdk.file.write_file(file="/tmp/web_site.py", content=source)
        sandbox.sh("head -1 <(python3 /tmp/web_site.py 8000 2>/dev/null &)")

    def url(self, html, site=SITE):
        name = hashlib.sha1(html.encode()).hexdigest()[:12]
        self.sdk.file.write_file(file=f"/tmp/pages/{name}", content=f"<!doctype html>{html}")
        return f"{site}/pages/{name}"

    def show(self, html):
        url = self.url(html)
        self.page.navigate(url=url)
        return url

    def js(self, expression):
        return self.page.evaluate(expression=expression).data

    def send(self, name, **fields):
        return self.sandbox.http.post(f"/v1/browser/page/{name}", json=fields)

    def do(self, name, **fields):
        """For what the SDK has no method or argument for. Returns the whole reply."""
        reply = self.send(name, **fields)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def why(self, name, status=400, **fields):
        """The message of a call that must fail."""
        reply = self.send(name, **{"timeout": BRIEFLY} | fields)
        assert reply.status_code == status, reply.text
        return reply.json()["message"]

    def snapshot(self, **options):
        reply = self.sandbox.http.get("/v1/browser/page/snapshot", params=options)
        assert reply.status_code == 200, reply.text
        return reply.json()["data"]["snapshot"]

    def ref(self, words):
        """The reference of the control that the snapshot shows with `words`."""
        (found,) = re.findall(rf"\[(@\d+) [^\]\[]*{re.escape(words)}", self.snapshot())
        return found

    def open_gate(self, name):
        fetch = f"import urllib.request as r; r.urlopen('{SITE}/open?name={name}')"
        self.sandbox.sh(f'python3 -c "{fetch}"')

    def reset(self):
        self.sdk.browser.restart(request={"mode": "soft", "url_blocklist": [], "url_allowlist": []})
        for index in reversed(range(1, len(self.sdk.browser_tabs.list().data))):
            self.sdk.browser_tabs.close(index)
        self.sdk.browser_cookies.clear_cookies()


def without_numbers(snapshot):
    return re.sub(r"\[@\d+ ", "[@ ", snapshot)
