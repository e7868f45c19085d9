"""Runs cells through AIO's SDK, and reads what the guard made of them."""

from typing import Any

from harness import Sandbox, eventually


def run(sandbox: Sandbox, language: str, code: str, session: str | None = "s", **more: Any) -> Any:
    return sandbox.sdk.code.execute_code(language=language, code=code, session_id=session, **more)


def value(sandbox: Sandbox, language: str, code: str, **more: Any) -> str:
    """The text of the last expression of a cell, which must succeed."""
    result = run(sandbox, language, code, **more).data
    assert result.status == "ok", result
    (last,) = [output for output in result.outputs if output["output_type"] == "execute_result"]
    return str(last["data"]["text/plain"])


def errors(result: Any) -> list[str]:
    return [output["ename"] for output in result.outputs if output["output_type"] == "error"]


def events(sandbox: Sandbox, kind: str) -> Any:
    query: dict[str, Any] = {"sandbox": sandbox.id, "kind": kind, "order": "asc", "limit": 1000}
    return sandbox.server.http.get("/api/events", params=query).raise_for_status().json()["items"]


def answer(sandbox: Sandbox, choice: str) -> Any:
    """Answers the one request that waits for approval, and returns it."""
    http = sandbox.server.http
    (request,) = eventually(
        lambda: http.get("/api/approvals", params={"sandbox": sandbox.id}).json()["items"]
    )
    http.post(f"/api/approvals/{request['id']}", json={"choice": choice}).raise_for_status()
    return request


def programs(sandbox: Sandbox) -> list[str]:
    """The names of its living processes. Asking starts none."""
    live = sandbox.http.get("/v1/sandbox/observe/live", params={"top_rows": 100}).json()["data"]
    return [row["comm"] for row in live["top_processes"] if row["state"] != "Z"]
