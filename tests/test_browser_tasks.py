"""Whole tasks, in which the browser works together with the rest of its sandbox."""

import json

from desk import SITE, Desk
from harness import eventually

PLOT = """
import pandas
sales = pandas.read_csv("/workspace/Downloads/sales.csv")
sales.plot.bar(x="month", y="units").figure.savefig("/workspace/sales.png")
print(sales.units.sum())
"""
LAB = (
    "/var/opt/belljar/jupyterlab/bin/python -Im jupyterlab --no-browser --ip 127.0.0.1 "
    "--port 8888 --IdentityProvider.token=opensesame --LabApp.news_url=None "
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"
)


def test_the_browser_downloads_python_plots_and_the_shell_lists(sandbox, client):
    Desk(sandbox).serve(
        index_html='<a href="sales.csv" download>Sales</a>',
        sales_csv="month,units\nMay,12\nJune,30\n",
    )
    client.browser_page.navigate(url=SITE)
    client.browser_page.click(selector="text=Sales")
    eventually(lambda: sandbox.sh("test -f Downloads/sales.csv && echo there; true"))

    cell = client.jupyter.execute_code(code=PLOT, timeout=50).data
    assert cell.status == "ok", cell
    assert "42\n" in [output.text for output in cell.outputs]
    assert "sales.png" in client.shell.exec_command(command="ls -1").data.output.split()
    assert sandbox.sh("head -c 4 sales.png | tail -c 3") == "PNG"


def test_a_notebook_is_written_run_and_saved_in_jupyterlab(sandbox):
    desk = Desk(sandbox)
    sandbox.sh(f"setsid {LAB} &>/tmp/lab.log &")
    desk.await_port(8888)

    def page(operation, **fields):
        return desk.post(f"browser/page/{operation}", **fields)

    def click(selector):
        page("wait", type="selector", selector=selector, timeout=50)
        page("click", selector=selector)

    page("navigate", url="http://127.0.0.1:8888/lab", timeout=50)
    page("fill", selector="#password_input", text="opensesame")
    click("#login_submit")
    click(".jp-LauncherCard[data-category=Notebook] >> nth=0")
    page("wait", type="selector", selector="text=| Idle", timeout=50)

    # JupyterLab drops a cell that is run while its kernel is still connecting.
    def has_run():
        click(".jp-Notebook .cm-content >> nth=0")
        page("hot_key", keys=["Control", "a"])
        page("type", text="6 * 7")
        page("hot_key", keys=["Control", "Enter"])
        output = {"type": "selector", "selector": ".jp-OutputArea-output >> text=42", "timeout": 10}
        reply = sandbox.http.post("/v1/browser/page/wait", json=output)
        return reply.json()["success"]

    eventually(has_run)
    page("hot_key", keys=["Control", "s"])
    page("fill", selector=".jp-Dialog input[type=text]", text="answer.ipynb")
    click(".jp-Dialog .jp-mod-accept")

    eventually(
        lambda: sandbox.sh(
            "grep -q execute_result answer.ipynb && grep nbformat answer.ipynb; true"
        )
    )
    cell = json.loads(sandbox.sh("cat answer.ipynb"))["cells"][0]
    assert (cell["source"], cell["outputs"][0]["data"]["text/plain"]) == (["6 * 7"], ["42"])
