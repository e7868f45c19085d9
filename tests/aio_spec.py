"""Holds every reply that any test gets against AIO's OpenAPI document.

The document is upstream's, and is not kept here. AIO_OPENAPI names a copy; without one, nothing in
this file or in test_aio_spec.py runs.
"""

import functools
import json
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx
import jsonschema
import pytest

import harness

SPEC = json.loads(Path(path).read_bytes()) if (path := os.environ.get("AIO_OPENAPI")) else None
OPERATIONS = [
    (method.upper(), path)
    for path, item in (SPEC or {}).get("paths", {}).items()
    for method in item
]
JSON = "application/json"
# Larger replies only have more of the same, and would take seconds to check.
LARGEST = 256 << 10

misfits: list[str] = []
# A file, since some tests run in a child process.
succeeded = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115


@functools.cache
def find(method: str, path: str) -> str | None:
    """The document's path for a request. A parameter at its end may hold slashes."""

    def fits(known: str) -> bool:
        pattern = re.sub(r"\{\w+\}", "[^/]+", re.sub(r"\{\w+\}$", ".+", known))
        return re.fullmatch(f"(/s/[^/]+)?{pattern}", path) is not None

    fitting = [known for verb, known in OPERATIONS if verb == method and fits(known)]
    return min(fitting, key=lambda known: (known.count("{"), -len(known)), default=None)


def faults(reply: httpx.Response, promised: dict[str, Any]) -> Iterator[str]:
    assert SPEC
    kind = reply.headers.get("Content-Type", "").split(";")[0]
    schema = promised.get(JSON, {}).get("schema")
    if kind not in promised and (schema or JSON not in promised):
        yield f"it is {kind}, not {' or '.join(promised)}"
    elif kind == JSON and schema and int(reply.headers.get("Content-Length", 0)) <= LARGEST:
        validator = jsonschema.Draft202012Validator(schema | {"components": SPEC["components"]})
        if len(reply.read()) <= LARGEST:
            for error in validator.iter_errors(reply.json()):
                cause = jsonschema.exceptions.best_match([error])
                yield f"{cause.json_path}: {cause.message:.300}"


def observe(reply: httpx.Response) -> None:
    assert SPEC
    method = reply.request.method
    is_preview = "x-aio-proxy-port" in reply.request.headers
    if is_preview or (path := find(method, reply.request.url.path)) is None:
        return
    if reply.is_success:
        succeeded.write(f"{method} {path}\n".encode())
    promised = SPEC["paths"][path][method.lower()]["responses"].get(str(reply.status_code), {})
    # The document offers these streams in its prose alone, and a page's JPEG in its parameters.
    is_asked_stream = reply.request.headers.get("Accept") == "text/event-stream"
    is_asked_jpeg = reply.request.url.params.get("format") in ("jpg", "jpeg")
    if "content" in promised and not is_asked_stream and not is_asked_jpeg:
        misfits.extend(f"{method} {path}: {fault}" for fault in faults(reply, promised["content"]))


@pytest.fixture(autouse=True)
def replies_fit_aio_spec() -> Iterator[None]:
    yield
    found = sorted(set(misfits))
    misfits.clear()
    assert not found, "replies do not fit AIO's schemas:\n" + "\n".join(found)


def pytest_terminal_summary(
    terminalreporter: pytest.TerminalReporter, config: pytest.Config
) -> None:
    if not SPEC:
        return
    succeeded.seek(0)
    seen = set(succeeded.read().decode().splitlines())
    terminalreporter.write_line(
        f"AIO's operations that succeeded: {len(seen)} of {len(OPERATIONS)}"
    )
    if config.args_source == pytest.Config.ArgsSource.TESTPATHS:
        for name in sorted({f"{method} {path}" for method, path in OPERATIONS} - seen):
            terminalreporter.write_line(f"  never: {name}")


if SPEC:
    harness.REPLY_OBSERVERS.append(observe)
