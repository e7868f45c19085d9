"""/v1/sandbox/observe. The SDK on PyPI has no methods for it, so this is plain HTTP."""

import io
import json
import tarfile

import pytest

from harness import eventually

HOG = "python3 -c 'held = b\"x\" * (80 << 20)\nwhile True: pass'"


def call(sandbox, method, route, **body):
    reply = sandbox.http.request(method, f"/v1/sandbox/observe/{route}", json=body or None)
    assert reply.status_code == 200, reply.text
    return reply.json()["data"]


def unpack(sandbox, report):
    reply = sandbox.http.get(report["path"])
    assert len(reply.content) == report["size_bytes"]
    assert f"{report['report_id']}.tar.gz" in reply.headers["Content-Disposition"]
    with tarfile.open(fileobj=io.BytesIO(reply.content), mode="r:gz") as archive:
        return {
            one.name: [json.loads(line) for line in archive.extractfile(one)] for one in archive
        }


def test_a_live_look_finds_the_busy_process(sandbox):
    sandbox.sdk.bash.exec(command=HOG, async_mode=True)

    def busy():
        live = call(sandbox, "GET", "live?top_rows=1")
        (top,) = live["top_processes"]
        return top["rss_mib"] > 80 and top["cpu_pct"] and live

    eventually(busy)
    # The first look may have read the sandbox's total while the process was still growing.
    live = eventually(busy)
    assert (live["mode"], live["top_processes"][0]["comm"]) == ("off", "python3")
    assert live["cgroup"]["mem_current_bytes"] > 80 << 20
    assert live["cgroup"]["cpu_usage_usec"] > 0
    (scratch,) = [disk for disk in live["disk"] if disk["path"] == "/tmp"]
    assert scratch["total_bytes"] == int(sandbox.sh("df -B1 --output=size /tmp").split()[1])


def test_a_capture_leaves_a_report_with_its_events(server):
    with server.create(limits={"scratch": "1M"}) as sandbox:
        began = call(sandbox, "POST", "start", interval_seconds=0.1, idempotency_key="k")
        assert call(sandbox, "POST", "start", idempotency_key="k") == began
        assert sandbox.http.post("/v1/sandbox/observe/start").status_code == 409
        status = call(sandbox, "GET", "status")
        assert (status["mode"], status["session_id"]) == ("capture", began["session_id"])
        sandbox.sh("head -c 1000K /dev/zero > /tmp/full")
        eventually(lambda: "/tmp is over" in str(call(sandbox, "GET", "live")["recent_events"]))

        stopped = call(sandbox, "POST", "stop")
        assert stopped == {"session_id": began["session_id"], "stopped": True, "report_ready": True}
        assert not call(sandbox, "POST", "stop")["stopped"]
        (report,) = call(sandbox, "GET", "reports")
        files = unpack(sandbox, report)
        assert files["summary.json"][0]["samples"] == len(files["samples.jsonl"]) > 1
        assert files["samples.jsonl"][0]["top_processes"][0]["comm"] == "belljar-guest"
        assert "/tmp is over 90% full" in [event["message"] for event in files["events.jsonl"]]


def test_an_observation_ends_with_its_duration_or_its_sandbox(sandbox):
    call(sandbox, "POST", "start", mode="guardrail", duration_seconds=0.2)
    eventually(lambda: not call(sandbox, "GET", "status")["running"])
    call(sandbox, "POST", "start")
    sandbox.stop()
    assert [report["reason"] for report in call(sandbox, "GET", "reports")] == [
        "the sandbox stopped"
    ]


def test_a_report_is_exported_once_and_deleted(sandbox):
    report = call(sandbox, "POST", "export", reason="curious", idempotency_key="k")
    assert call(sandbox, "POST", "export", idempotency_key="k") == report
    assert len(unpack(sandbox, report)["samples.jsonl"]) == 1
    assert call(sandbox, "GET", "status")["report_count"] == 1
    assert call(sandbox, "DELETE", f"reports/{report['report_id']}") == report
    assert sandbox.http.get(report["path"]).status_code == 404


@pytest.mark.parametrize(
    ("method", "route", "body", "status"),
    [
        ("GET", "live?top_rows=101", None, 422),
        ("POST", "start", {"mode": "off"}, 422),
        ("POST", "start", {"interval_seconds": 0}, 422),
        ("POST", "stop", None, 404),
        ("POST", "export", {"session_id": "absent"}, 404),
        ("GET", "reports/..%2Fhooks", None, 404),
    ],
)
def test_bad_input_is_refused(server, method, route, body, status):
    assert (
        server.http.request(method, f"/v1/sandbox/observe/{route}", json=body).status_code == status
    )
