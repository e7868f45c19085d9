"""Whose change it is while a browser runs: the user's edits stay, and downloads are steps."""

from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from harness import Belljar, eventually
from trees import history, post, texts, write

# It never rests, and asks no server, as one in the sandbox could be the writer.
PAGE = """<script>setInterval(() => document.title = Date.now(), 10);
function save(download) {
  const href = URL.createObjectURL(new Blob(["fetched"]));
  Object.assign(document.createElement("a"), { href, download }).click();
}</script>"""
START = {"edited": "old", "deleted": "old", "renamed": "old"}
EDITED = {"edited": "new", "added": "new", "moved": "old"}


@pytest.fixture(scope="module")
def project():
    with Belljar() as belljar, belljar.serve().create(workspace=str(belljar.workspace)) as sandbox:
        sandbox.sdk.browser_page.navigate(url=f"data:text/html,{quote(PAGE)}")
        yield sandbox, belljar


def causes_since(sandbox, checkpoint):
    return {item["cause"] for item in history(sandbox) if item["id"] > checkpoint["id"]}


@pytest.mark.parametrize("during_a_call", [False, True])
def test_edits_on_the_host_are_the_users(project, during_a_call):
    sandbox, belljar = project
    page, root = sandbox.sdk.browser_page, belljar.workspace / str(during_a_call)
    write(root, START)
    page.evaluate(expression="console.clear(); window.done = false")
    page.get_console(clear=True)
    before = post(sandbox, "checkpoints")

    with ThreadPoolExecutor() as pool:
        if during_a_call:
            script = "console.log('waiting'), done"
            waiting = pool.submit(page.wait, type="function", expression=script, timeout=50)
            eventually(lambda: page.get_console().data)
        write(root, {"edited": "new", "added": "new"})
        (root / "deleted").unlink()
        (root / "renamed").rename(root / "moved")
        page.evaluate(expression="done = true")
        assert not during_a_call or waiting.result().success

    post(sandbox, "checkpoints")
    assert causes_since(sandbox, before) - {"request"} == {"outside"}
    post(sandbox, "rollback", checkpoint=before["id"])
    assert texts(root) == EDITED


def test_undo_takes_back_a_late_download_and_a_saved_file(project):
    sandbox, belljar = project
    root, page = belljar.workspace, sandbox.sdk.browser_page
    write(root, {"mine": "mine", "Downloads/earlier": "mine"})
    sandbox.sdk.browser_state.save(path="/workspace/state.json")
    # Scrolling is no step.
    page.evaluate(
        expression="document.body.style.height = '9999px'; "
        "void (onscroll = () => { onscroll = null; save('late.txt') })"
    )
    page.scroll(direction="down")
    eventually((root / "Downloads/late.txt").exists)
    (root / "mine").rename(root / "Downloads/mine")

    post(sandbox, "undo")
    assert texts(root / "Downloads") == {"earlier": "mine", "mine": "mine"}
    assert (root / "state.json").exists()
    post(sandbox, "undo")
    assert not (root / "state.json").exists()
