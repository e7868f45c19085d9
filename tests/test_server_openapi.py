"""The generated OpenAPI document, and the page that shows it."""

import json
import os

import jsonschema
import openapi_spec_validator
import pytest

from harness import REPOSITORY


@pytest.fixture(scope="module")
def document(server):
    return server.http.get("/openapi.json", headers={"Authorization": ""}).json()


def test_the_document_is_valid(document):
    openapi_spec_validator.validate(document, cls=openapi_spec_validator.OpenAPIV31SpecValidator)


def test_the_committed_copy_is_current(document):
    copy = REPOSITORY / "docs/openapi.json"
    if os.environ.get("UPDATE_OPENAPI"):
        copy.write_text(json.dumps(document, indent=2, ensure_ascii=False) + "\n")
    assert json.loads(copy.read_text()) == document, "to accept the change, set UPDATE_OPENAPI=1"


@pytest.mark.parametrize(
    ("method", "path", "body", "status"),
    [
        ("get", "/v1/sandbox", None, 200),
        ("post", "/v1/bash/exec", {"command": "echo hi"}, 200),
        ("post", "/v1/bash/exec", {}, 422),
        ("post", "/v1/shell/exec", {"command": "echo hi"}, 200),
        ("post", "/v1/file/list", {"path": "/etc"}, 200),
        ("post", "/v1/file/read", {"file": "/absent"}, 200),
        ("get", "/api/sandboxes", None, 200),
        ("post", "/api/sandboxes", {"idempotency_key": "schema", "lifetime": "1d"}, 201),
        ("post", "/tickets", None, 200),
    ],
)
def test_real_calls_match_their_schemas(server, document, method, path, body, status):
    def check(value, holder):
        schema = holder["content"]["application/json"]["schema"]
        jsonschema.validate(value, schema | {"components": document["components"]})

    operation = document["paths"][path][method]
    reply = server.http.request(method, path, json=body)
    assert reply.status_code == status
    if reply.is_error:
        check(reply.json(), document["components"]["responses"]["Error"])
    else:
        check(reply.json(), operation["responses"][str(status)])
    if body:
        check(body, operation["requestBody"])


def test_the_page_may_load_only_from_its_server(server):
    page = server.http.get("/v1/docs", headers={"Authorization": ""})
    assert page.status_code == 200
    policy = page.headers["Content-Security-Policy"]
    assert policy.startswith("default-src 'none'")
    sources = {source for rule in policy.split(";") for source in rule.split()[1:]}
    assert sources == {"'none'", "'self'", "data:"}
