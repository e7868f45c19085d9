"""The conformance suite on the runtimes that need no engine."""

import pytest

from conformance import Conformance, NetworkConformance, Place

PLACES = {
    "native": {"runtime": "native"},
}


@pytest.fixture(scope="module", params=PLACES)
def place(request):
    with Place(**PLACES[request.param]) as place:
        yield place


class TestRuntime(Conformance, NetworkConformance):
    pass
