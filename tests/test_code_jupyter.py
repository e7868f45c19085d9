"""/v1/jupyter, on the real ipykernel."""

import base64
from concurrent.futures import ThreadPoolExecutor

import pytest
from agent_sandbox.core.api_error import ApiError

from cells import programs, value
from harness import eventually

WHEEL = """
import zipfile
with zipfile.ZipFile("/tmp/homemade-1.2-py3-none-any.whl", "w") as wheel:
    wheel.writestr("homemade.py", "answer = 42")
    about = "homemade-1.2.dist-info/"
    wheel.writestr(about + "METADATA", "Metadata-Version: 2.1\\nName: homemade\\nVersion: 1.2\\n")
    wheel.writestr(about + "WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
    wheel.writestr(about + "RECORD", "")
"""


@pytest.fixture(scope="module")
def shared(server):
    with server.create() as sandbox:
        yield sandbox


def cell(sandbox, code, **more):
    return sandbox.sdk.jupyter.execute_code(code=code, session_id="s", timeout=120, **more).data


def test_many_small_writes_keep_their_order_and_are_not_kept(shared):
    code = """if True:
        for number in range(5000):
            print(number, "x" * 2000 * (number == 2500))
    """
    lines = "".join(it.text or "" for it in cell(shared, code).outputs).split()
    numbers = [str(number) for number in range(5000)]
    assert [word for word in lines if word.isdigit()] == numbers and lines[2501] == "x" * 2000
    kept = "'4999' in str(get_ipython().history_manager.outputs)"
    assert cell(shared, kept).outputs[-1].data["text/plain"] == "False"


def test_text_tables_and_plots_come_in_order(shared):
    result = cell(
        shared,
        "import matplotlib.pyplot as plt, pandas\n"
        "print('first'); plt.plot([1, 2]); plt.show(); print('then')\n"
        "pandas.DataFrame({'price': [1.5]})",
    )
    assert (result.status, result.kernel_name, result.session_id) == ("ok", "python3", "s")
    # matplotlib may say that it builds its font cache.
    first, plot, then, table = [output for output in result.outputs if output.name != "stderr"]
    assert (first.text, then.text) == ("first\n", "then\n")
    assert base64.b64decode(plot.data["image/png"]).startswith(b"\x89PNG")
    assert "<th>price</th>" in table.data["text/html"]
    assert table.execution_count == result.execution_count


def test_a_notebooks_habits_work(shared):
    assert cell(shared, "!echo from a shell").outputs[0].text.strip() == "from a shell"
    assert "number of items" in cell(shared, "len?").outputs[0].data["text/plain"]
    assert cell(shared, "input()").outputs[0].ename == "StdinNotImplementedError"
    assert cell(shared, "%no_such_magic").status == "error"
    redrawn = cell(
        shared,
        "from IPython.display import clear_output\n"
        "print('old'); clear_output(wait=True); display(1, display_id=True).update(2)",
    )
    assert [output.data for output in redrawn.outputs] == [{"text/plain": "2"}]


def test_half_of_a_surrogate_pair_loses_no_output(shared):
    result = shared.sdk.code.execute_code(language="python", code=r"print('cut \ud83d here')").data
    assert (result.status, result.stdout) == ("ok", "cut ? here\n")


def test_bursts_and_huge_outputs_are_bounded_and_lose_no_ending(shared):
    burst = cell(shared, "for n in range(1500): display(n)\n'end'")
    assert len(burst.outputs) == 1002
    assert burst.outputs[-2].data == {"text/plain": "'end'"}
    assert "500 outputs" in burst.outputs[-1].text
    huge = cell(shared, "print('x' * 20_000_000)")
    assert (huge.status, len(huge.outputs)) == ("ok", 1)
    assert "too large" in huge.outputs[0].text


def test_what_the_shell_installs_can_be_imported_at_once(shared):
    assert cell(shared, WHEEL + "import homemade").outputs[0].ename == "ModuleNotFoundError"
    shared.sh("pip install --no-index /tmp/homemade-1.2-py3-none-any.whl")
    assert value(shared, "python", "import homemade; homemade.answer") == "42"
    packages = shared.sdk.sandbox.get_python_packages().data
    assert {"name": "homemade", "version": "1.2"} in packages
    assert "pandas" in [package["name"] for package in packages]


def test_the_workspaces_modules_are_found_and_do_not_break_the_kernel(sandbox):
    sandbox.sh("echo 'raise SystemExit' | tee json.py > zmq.py; echo 'n = 5' > mine.py")
    assert value(sandbox, "python", "import mine; mine.n") == "5"


def test_sessions_are_made_listed_and_deleted(sandbox):
    jupyter = sandbox.sdk.jupyter
    info = jupyter.get_info().data
    assert (info.default_kernel, info.active_sessions) == ("python3", 0)
    named = info.available_kernels[-1]
    made = jupyter.create_session(cwd="/tmp", kernel_name=named).data
    assert made.kernel_name == named
    start = "import os, subprocess; subprocess.Popen(['sleep', '600']); print(os.getcwd())"
    assert (
        jupyter.execute_code(code=start, session_id=made.session_id).data.outputs[0].text
        == "/tmp\n"
    )
    jupyter.create_session(session_id="other")
    assert set(jupyter.list_sessions().data.sessions) == {made.session_id, "other"}

    jupyter.delete_session(made.session_id)
    assert programs(sandbox) == ["belljar-guest"]
    with pytest.raises(ApiError) as gone:
        jupyter.delete_session(made.session_id)
    assert gone.value.status_code == 404
    jupyter.delete_sessions()
    assert jupyter.list_sessions().data.sessions == {}


def test_deleting_a_session_ends_its_running_cell(sandbox):
    with ThreadPoolExecutor() as pool:
        running = pool.submit(cell, sandbox, "!sleep 600")
        eventually(lambda: "sleep" in programs(sandbox))
        sandbox.sdk.jupyter.delete_session("s")
        assert running.result().outputs[0].ename == "Killed"


def test_cells_without_a_session_run_side_by_side_and_do_not_pile_up(sandbox):
    jupyter = sandbox.sdk.jupyter
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: jupyter.execute_code(code=f"n = {n}; n").data, range(4)))
    assert [result.outputs[0].data["text/plain"] for result in results] == list("0123")
    kept = jupyter.list_sessions().data.sessions
    assert len(kept) == 2
    number, result = next(pair for pair in enumerate(results) if pair[1].session_id in kept)
    assert value(sandbox, "python", "n", session=result.session_id) == str(number)


def test_without_the_component_the_error_names_the_remedy(belljar):
    server = belljar.serve(env={"BELLJAR_COMPONENTS": str(belljar.mkdir("empty"))})
    # A Python that sees none of the machine's own packages.
    server.sh("python3 -m venv --without-pip ~/.local")
    reply = server.http.post("/v1/jupyter/execute", json={"code": "1"})
    assert reply.status_code == 400
    assert "belljar setup kernel" in reply.json()["message"]
    assert "belljar setup kernel" in server.sdk.sandbox.get_context().data
    assert "python3" not in server.sdk.jupyter.get_info().data.available_kernels
