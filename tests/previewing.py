"""What the tests of previews and editors share."""

import contextlib
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from playwright.sync_api import Browser, BrowserContext, sync_playwright

from harness import PATIENCE, Sandbox, Server, eventually

ONLY_LOOPBACK = "MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE *.localhost, EXCLUDE 127.0.0.1"


def start_app(sandbox: Sandbox, port: int = 3000, address: str = "127.0.0.1") -> None:
    source = Path(__file__).with_name("preview_app.py").read_text()
    sandbox.sdk.file.write_file(file="/tmp/app.py", content=source)
    start(sandbox, f"python3 /tmp/app.py {address} {port}", port)


def start(sandbox: Sandbox, command: str, port: int) -> None:
    sandbox.sdk.bash.exec(command=command, async_mode=True)
    eventually(lambda: sandbox.http.get(f"/proxy/{port}/").status_code == 200)


def host_name(sandbox: Sandbox, what: int | str) -> str:
    return f"{what}-{sandbox.id}.localhost:{urlsplit(sandbox.url).port}"


def sign_in_link(server: Server) -> str:
    return re.findall(r"http\S+\?code=\S+", server.log)[0]


@contextlib.contextmanager
def chromium() -> Iterator[Browser]:
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "Chromium is missing; run `belljar setup browser`"
    with sync_playwright() as playwright:
        flags = [f"--host-resolver-rules={ONLY_LOOPBACK}", "--no-proxy-server"]
        with playwright.chromium.launch(executable_path=program, args=flags) as browser:
            yield browser


def profile(browser: Browser) -> BrowserContext:
    context = browser.new_context()
    context.set_default_timeout(2 * PATIENCE * 1000)
    return context
