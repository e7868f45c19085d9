"""The tools with which models run cells."""

import base64

import pytest

from mcp_calls import call, failure, result

EXECUTE = "sandbox_execute_code"


@pytest.fixture(scope="module")
def shared(server):
    with server.create() as sandbox:
        yield sandbox


def test_variables_carry_over_in_each_language(shared):
    assert call(shared, EXECUTE, code="n = 2") == "(no output)"
    call(shared, EXECUTE, code="const n = 3", language="javascript")
    assert call(shared, EXECUTE, code="print('n is'); n") == "n is\n2\n"
    assert call(shared, EXECUTE, code="n", language="nodejs") == "3\n"
    assert "NameError" in failure(shared, EXECUTE, code="n", session_id="other")


def test_a_plot_comes_back_as_an_image(shared):
    code = "import matplotlib.pyplot as plt; plt.plot([1, 2]);"
    image = result(shared, EXECUTE, code=code, timeout=120)["content"][-1]
    assert (image["type"], image["mimeType"]) == ("image", "image/png")
    assert base64.b64decode(image["data"], validate=True).startswith(b"\x89PNG")


def test_long_output_is_cut_in_the_middle(shared):
    text = failure(shared, EXECUTE, code="print('first', '界' * 100_000); 1 / 0")
    assert text.startswith("first 界") and text.endswith("division by zero\n")
    assert len(text.encode()) < 30_100


def test_packages_are_listed_for_one_language_or_both(shared):
    assert "Node.js: " in call(shared, "sandbox_get_packages")
    python = call(shared, "sandbox_get_packages", language="python")
    assert "pandas " in python and "Node.js: " not in python
