"""The built-in tools for shells, files, diff and undo."""

import base64
import json

import jsonschema
import pytest

from harness import eventually
from mcp_calls import approve, bash, call, failure, names, result, rpc


def rule(action, **match):
    return {"rules": [{"name": "mine", "match": match, "action": action}]}


def read(sandbox, **arguments):
    return json.loads(call(sandbox, "sandbox_shell_read", **arguments))


def test_every_tool_is_described_in_a_form_that_models_take(sandbox):
    tools = rpc(sandbox, "tools/list")["result"]["tools"]
    assert {"sandbox_execute_bash", "sandbox_undo"} < {tool["name"] for tool in tools}
    for tool in tools:
        schema = tool["inputSchema"]
        jsonschema.Draft202012Validator.check_schema(schema)
        assert 0 < len(tool["description"]) < 500, tool["name"]
        assert schema["type"] == "object", tool["name"]
        assert not {"oneOf", "anyOf", "allOf"} & set(schema), tool["name"]
        assert "$ref" not in json.dumps(schema), tool["name"]
    hints = {tool["name"]: tool["annotations"]["readOnlyHint"] for tool in tools}
    assert hints["sandbox_diff"]
    assert not hints["sandbox_execute_bash"]


@pytest.mark.parametrize("path", ["/mcp", "/mcp/", "/v1/mcp"])
def test_a_call_needs_no_handshake(server, sandbox, path):
    for endpoint in (server, sandbox):
        reply = rpc(endpoint, "tools/call", path, name="sandbox_get_context")
        assert "/workspace" in reply["result"]["content"][0]["text"]
    assert server.http.post(path, headers={"Authorization": ""}).status_code == 401
    assert server.http.get(path).status_code == 405
    assert server.http.post(f"/s/absent{path}", json={}).status_code == 404


def test_mistakes_are_named(sandbox):
    assert rpc(sandbox, "tools/call", name="absent")["error"]["code"] == -32602
    assert failure(sandbox, "sandbox_execute_bash").startswith("cmd: missing")
    assert failure(sandbox, "sandbox_execute_bash", cmd="pwd", cwd="/absent").startswith("cwd: ")
    reason = failure(sandbox, "sandbox_file_operations", action="write", path="/workspace/a")
    assert reason.startswith("content: ")


def test_commands_share_a_shell(sandbox):
    found = result(sandbox, "sandbox_execute_bash", cmd="cd /tmp; K=v; echo hi; false", cwd=None)
    assert json.loads(found["content"][0]["text"]) == found["structuredContent"]
    assert found["structuredContent"].items() >= {"output": "hi\n", "exit_code": 1}.items()
    assert not found["isError"]
    assert bash(sandbox, "echo $K $PWD")["output"] == "v /tmp\n"
    assert bash(sandbox, "echo $K $PWD", new_session=True)["output"] == "/workspace\n"
    query = {"sandbox": sandbox.id, "kind": "action"}
    assert len(sandbox.server.http.get("/api/events", params=query).json()["items"]) == 3


def test_a_command_takes_input(sandbox):
    asked = bash(sandbox, "read name; echo hello $name")
    assert asked["status"] == "running"
    assert "sandbox_shell_write" in asked["hint"]
    assert "busy" in failure(sandbox, "sandbox_execute_bash", cmd="true")
    call(sandbox, "sandbox_shell_write", input="Ada")
    done = read(sandbox, wait=50)
    assert (done["exit_code"], done["output"].splitlines()[-1]) == (0, "hello Ada")


def test_a_background_command_leaves_the_shared_shell_free(sandbox):
    bash(sandbox, "cd /tmp")
    id = bash(sandbox, "pwd; sleep 600", background=True)["id"]
    assert bash(sandbox, "echo free")["output"] == "free\n"
    eventually(lambda: read(sandbox, id=id)["output"] == "/tmp\n")
    assert id in json.loads(call(sandbox, "sandbox_shell_list"))["sessions"]
    call(sandbox, "sandbox_shell_kill", id=id)
    assert "not found" in failure(sandbox, "sandbox_shell_read", id=id)


def test_the_hint_fetches_output_that_was_cut(sandbox):
    hint = bash(sandbox, "seq 20000")["hint"]
    assert "sandbox_shell_read" in hint
    place = json.loads(hint[hint.index("{") : -1])
    bash(sandbox, "true")
    whole = "".join(f"{n}\n" for n in range(1, 20001))
    part = read(sandbox, **place)
    assert part["output"] == whole[place["offset"] : part["next_offset"]] != ""


def test_a_denial_and_a_wait_are_explained(server):
    with server.create(policy=rule("deny", command="touch")) as sandbox:
        assert "denied by policy" in failure(sandbox, "sandbox_execute_bash", cmd="touch a")
    with server.create(policy=rule("ask", command="touch")) as sandbox:
        assert "waiting for a person's approval" in bash(sandbox, "touch a")["output"]
        approve(sandbox)
        assert read(sandbox, wait=50)["exit_code"] == 0


def test_file_operations(sandbox):
    def operate(action, path="/workspace/d/a.txt", **more):
        found = json.loads(
            call(sandbox, "sandbox_file_operations", action=action, path=path, **more)
        )
        assert (found["action"], found["path"], found["success"]) == (action, path, True)
        return found

    assert operate("write", content="one\n")["bytes_written"] == 4
    operate("write", content="dHdvCg==", encoding="base64", append=True)
    assert operate("replace", target="two", content="2")["replaced_count"] == 1
    assert operate("read")["content"] == "one\n2\n"
    assert operate("search", pattern=r"\d")["matches"] == ["2"]
    assert operate("find", "/workspace", pattern="*.txt")["files"] == ["/workspace/d/a.txt"]
    assert operate("list", "/workspace/d")["files"][0]["name"] == "a.txt"
    assert operate("grep", "/workspace", pattern="one")["matches"][0]["line_number"] == 1
    assert operate("glob", "/workspace", pattern="d/*")["total_count"] == 1
    absent = json.loads(failure(sandbox, "sandbox_file_operations", action="read", path="/absent"))
    assert not absent["success"]
    assert "/absent" in absent["error"]


def test_the_editor(sandbox):
    tool, path = "sandbox_str_replace_editor", "/workspace/a.py"
    call(sandbox, tool, command="create", path=path, file_text="x = 1\n")
    call(sandbox, tool, command="str_replace", path=path, old_str="1", new_str="2")
    assert "1\tx = 2" in call(sandbox, tool, command="view", path=path)
    failure(sandbox, tool, command="str_replace", path=path, old_str="absent")

    sandbox.sh(r"printf '\211PNG.' >a.png; echo text >b.png")
    (image,) = result(sandbox, tool, command="view", path="/workspace/a.png")["content"]
    assert (image["mimeType"], base64.b64decode(image["data"])) == ("image/png", b"\x89PNG.")
    assert "not image/png" in failure(sandbox, tool, command="view", path="/workspace/b.png")


def test_diff_and_undo(sandbox):
    assert "no step" in failure(sandbox, "sandbox_undo")
    bash(sandbox, "echo one >a; seq 20000 >big")
    bash(sandbox, "rm a")
    assert "-one" in call(sandbox, "sandbox_diff")
    assert "cut; ask for a part" in call(sandbox, "sandbox_diff", all=True)
    assert "restored a" in call(sandbox, "sandbox_undo")
    assert "+one" in call(sandbox, "sandbox_diff", path="a")
    call(sandbox, "sandbox_undo")
    assert sandbox.sh("ls") == ""


def test_undo_and_diff_reach_only_this_sandboxs_steps(server):
    project = server.belljar.mkdir("projects/shared-by-two")
    with server.create(workspace=str(project)) as one, server.create(workspace=str(project)) as two:
        bash(one, "echo secret >a")
        bash(one, "rm a")
        step = server.http.get(f"{one.api_path}/checkpoints").json()["items"][-1]["step"]
        for tool in ("sandbox_diff", "sandbox_undo"):
            assert "no step" in failure(two, tool)
            assert "no step" in failure(two, tool, step=step)
        one.stop()
        assert "no step" in failure(one, "sandbox_diff")
    assert not (project / "a").exists()


def test_undo_and_diff_pass_the_policy(server):
    policy = rule("ask", stage="file", target_path="guarded")
    with server.create(policy=policy) as sandbox:
        bash(sandbox, "echo secret >guarded")
        shown = call(sandbox, "sandbox_diff")
        assert "+secret" not in shown
        assert "Not shown: 1" in shown
        assert "waiting for a person's approval" in failure(sandbox, "sandbox_undo")
        assert sandbox.sh("ls") == "guarded\n"
        approve(sandbox)
        assert "removed guarded" in call(sandbox, "sandbox_undo")


def test_search_chooses_servers(sandbox):
    assert "sandbox_execute_bash" in names(sandbox, "/mcp?search=sandbox")
    assert "sandbox_execute_bash" not in names(sandbox, "/mcp?search=browser")
