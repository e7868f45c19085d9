"""Every operation in AIO's OpenAPI document has a route. aio_spec.py checks the replies."""

import re

import httpx

from aio_spec import OPERATIONS, SPEC, faults


def test_all_operations_are_served(server):
    """Without a key nothing runs, and only a route that exists asks for one."""

    def status(method, path):
        path = re.sub(r"\{\w+\}", "1", path)
        return server.http.request(method, path, headers={"Authorization": ""}).status_code

    assert len(OPERATIONS) == 140
    assert (status("GET", "/v1/absent"), status("PUT", "/v1/sandbox")) == (404, 405)
    for prefix in ["", "/s/any"]:
        assert [it for it in OPERATIONS if status(it[0], prefix + it[1]) != 401] == []


def test_a_reply_that_does_not_fit_is_noticed():
    promised = SPEC["paths"]["/v1/display/record"]["post"]["responses"]["200"]["content"]

    def noticed(**reply):
        return list(faults(httpx.Response(200, **reply), promised))

    assert not noticed(json={"data": {"status": "idle"}})
    assert noticed(json={"data": {"status": "resting"}})
    assert noticed(text="idle")
