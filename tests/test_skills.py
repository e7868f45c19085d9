"""/v1/skills, through AIO's SDK."""

import io
import stat
import zipfile

import pytest
from agent_sandbox.core.api_error import ApiError

from mcp_calls import call, failure

BODY = "# PDF\n\nRun `scripts/fill.sh`.\n\n---\n\nDone.\n"


def manifest(name, description="Fills forms"):
    return f"---\nname: {name}\ndescription: {description}\n---\n\n{BODY}"


def write(sandbox, path, content):
    reply = sandbox.http.post("/v1/file/upload", data={"path": path}, files={"file": content})
    assert reply.json()["success"], reply.text


def packed(entries):
    """A zip file. A key is a name, or a name and its mode."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for key, content in entries.items():
            name, mode = key if isinstance(key, tuple) else (key, stat.S_IFREG | 0o644)
            entry = zipfile.ZipInfo(name)
            entry.external_attr = mode << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def paths(client):
    return {skill.name: skill.path for skill in client.skills.list_metadata().data.skills}


def refusal(sandbox, zip=None, **form):
    reply = sandbox.http.post("/v1/skills/register", data=form, files=zip and {"file": zip})
    return reply.status_code, reply.json()["message"]


def test_every_method_on_skills_in_place(sandbox, client):
    write(sandbox, "/workspace/kit/pdf/SKILL.md", manifest("pdf"))
    write(sandbox, "/workspace/kit/pdf/requirements.txt", "pypdf\n")
    write(sandbox, "/workspace/kit/pdf/examples/SKILL.md", manifest("example"))
    write(sandbox, "/workspace/kit/office/sheets/SKILL.md", manifest("数据 表"))
    assert paths(client) == {}

    added = client.skills.register_skills(file=None, path="/workspace/kit/")
    assert added.data.count == 2
    assert added.data.registered[0].metadata == {"name": "pdf", "description": "Fills forms"}
    assert "pip install -r requirements.txt" in added.hint
    assert paths(client) == {"pdf": "/workspace/kit/pdf", "数据 表": "/workspace/kit/office/sheets"}
    assert [s.name for s in client.skills.list_metadata(names="none, pdf").data.skills] == ["pdf"]
    assert client.skills.get_content("数据 表").data.content == BODY

    sandbox.sh("echo More. >> kit/pdf/SKILL.md")
    sandbox.stop()
    content = client.skills.get_content("pdf").data
    assert (content.path, content.content) == ("/workspace/kit/pdf", BODY + "More.\n")

    assert client.skills.delete_skill("pdf").data.path == "/workspace/kit/pdf"
    for method in (client.skills.get_content, client.skills.delete_skill):
        with pytest.raises(ApiError, match="Skills: 数据 表") as raised:
            method("pdf")
        assert raised.value.status_code == 404
    client.skills.register_skills(file=b"", path="/workspace/kit/pdf/SKILL.md", name="forms")
    assert sorted(paths(client)) == ["forms", "数据 表"]
    assert client.skills.clear_skills().data == {"cleared": 2}
    assert paths(client) == {}
    assert sandbox.sh("find kit -name SKILL.md | wc -l") == "3\n"


def test_skills_in_the_usual_folders_are_found(server):
    with server.create(policy="off", env={"AIO_SKILLS_PATH": "/tmp/none:given"}) as sandbox:
        client = sandbox.sdk
        write(sandbox, "/workspace/given/a/SKILL.md", manifest("a"))
        write(sandbox, "/workspace/.agents/skills/a/SKILL.md", manifest("a"))
        write(sandbox, "/workspace/.claude/skills/b/SKILL.md", "No front matter.\n")
        write(sandbox, "/home/agent/.claude/skills/c/SKILL.md", manifest("c"))
        write(sandbox, "/workspace/.claude/skills/broken/SKILL.md", "---\nname: x\n")
        sandbox.sh("cd .claude/skills; mkdir pipe; mkfifo pipe/SKILL.md")
        sandbox.sh("mkdir d; echo hi > d/SKILL.md; ln -s ../../d .claude/skills/linked")
        assert paths(client) == {
            "a": "/workspace/given/a",
            "b": "/workspace/.claude/skills/b",
            "c": "/home/agent/.claude/skills/c",
            "linked": "/workspace/.claude/skills/linked",
        }
        hint = client.skills.list_metadata().hint
        for problem in ["/tmp/none is no folder", "broken/SKILL.md: its front", "not a regular"]:
            assert problem in hint

        client.skills.delete_skill("a")
        sandbox.stop()
        assert "a" not in paths(client)
        reply = sandbox.http.post("/v1/skills/register", json={"path": "/workspace/.agents/skills"})
        assert reply.json()["data"]["count"] == 1
        assert paths(client)["a"] == "/workspace/.agents/skills/a"


def test_a_file_reads_the_same_however_it_was_saved(sandbox, client):
    text = manifest("pdf", "Für Formulare")
    forms = [
        text.replace("\n", "\r\n").encode("utf-8-sig"),
        text.replace("\n", "\r").encode(),
        text.encode("utf-16"),
        text.replace(": ", ":\xa0").encode(),
        ("\n" + text.replace("---\n", "--- \n", 2).replace("pdf\n", "pdf \n")).encode(),
        manifest("'pdf'", ">-\n  Für\n  Formulare").encode(),
    ]
    for form in forms:
        write(sandbox, "/workspace/.agents/skills/x/skill.md", form)
        [skill] = client.skills.list_metadata().data.skills
        assert skill.metadata == {"name": "pdf", "description": "Für Formulare"}, form
        assert client.skills.get_content("pdf").data.content == BODY

    loose = 'Use for: "forms"\nargument-hint: [file] [page]\nallowed-tools: [Read, Bash]\nx: no'
    write(sandbox, "/workspace/.agents/skills/x/skill.md", manifest("2024", loose))
    [skill] = client.skills.list_metadata().data.skills
    assert skill.name == "2024"
    assert skill.metadata == {
        "name": 2024,
        "description": 'Use for: "forms"',
        "argument-hint": "[file] [page]",
        "allowed-tools": ["Read", "Bash"],
        "x": "no",
    }


def test_a_bad_registration_names_its_cause_and_registers_nothing(sandbox):
    write(sandbox, "/workspace/kit/a/SKILL.md", manifest("a"))
    for content, cause in [
        ("---\nname: b\nname: c\n---\n", "line 3"),
        ("---\n- b\n---\n", "must have lines"),
        (manifest("../b"), "name: expected"),
        (manifest("a"), "another skill"),
        (manifest("b", "é").encode("latin-1"), "UTF-8"),
    ]:
        write(sandbox, "/workspace/kit/b/SKILL.md", content)
        status, message = refusal(sandbox, path="/workspace/kit")
        assert status == 422 and "b/SKILL.md" in message and cause in message, message
    assert refusal(sandbox, path="/workspace/kit", name="x")[1].startswith("name: it cannot name 2")
    assert refusal(sandbox, path="/workspace/none")[0] == 404
    assert refusal(sandbox, path="/tmp") == (422, "path: there is no SKILL.md in /tmp")
    assert refusal(sandbox, path="kit")[0] == refusal(sandbox)[0] == 422
    assert paths(sandbox.sdk) == {}


def test_a_zip_file_is_unpacked_and_can_be_replaced(server, sandbox, client):
    first = {
        "kit-main/pdf/SKILL.md": manifest("pdf"),
        ("kit-main/pdf/scripts/fill.sh", stat.S_IFREG | 0o4777): "echo filled",
        "kit-main\\windows\\SKILL.md": manifest("windows"),
        "__MACOSX/kit-main/pdf/._SKILL.md": "\0",
    }
    assert client.skills.register_skills(file=("kit.zip", packed(first))).data.count == 2
    assert paths(client)["pdf"] == "/home/agent/.local/share/belljar/skills/pdf"
    script = paths(client)["pdf"] + "/scripts/fill.sh"
    assert sandbox.sh(f"{script}; stat -c %a {script}") == "filled\n755\n"

    second = packed({"SKILL.md": manifest("pdf", "New")})
    client.skills.register_skills(file=second)
    listing = sandbox.sh("cd ~/.local/share/belljar/skills; ls -A . pdf")
    assert listing == ".:\npdf\nwindows\n\npdf:\nSKILL.md\n"

    client.skills.register_skills(file=second, path="/workspace/skills", name="forms")
    assert paths(client)["forms"] == "/workspace/skills/forms"
    fork = server.http.post(f"{sandbox.api_path}/fork").json()["id"]
    assert len(server.http.get(f"/s/{fork}/v1/skills/metadatas").json()["data"]["skills"]) == 3
    server.http.delete(f"/api/sandboxes/{fork}").raise_for_status()
    server.http.post(f"{sandbox.api_path}/undo").raise_for_status()
    assert sorted(paths(client)) == ["pdf", "windows"]


def test_a_bad_zip_file_changes_nothing(sandbox):
    write(sandbox, "/workspace/skills/mine/notes", "kept")
    good = {"a/SKILL.md": manifest("a")}
    for entries, status, cause in [
        (good | {"../../escaped": "x"}, 422, "leads out"),
        (good | {"/workspace/escaped": "x"}, 422, "leads out"),
        (good | {("a/link", stat.S_IFLNK | 0o777): "/workspace"}, 422, "symbolic link"),
        (good | {"a/zeros": bytes(257 << 20)}, 413, "256 MiB"),
        (good | {f"a/{n}": "" for n in range(10_000)}, 413, "10000 entries"),
        (good | {"b/SKILL.md": manifest("mine")}, 409, "/workspace/skills/mine exists"),
        ({"SKILL.md": "Nameless.\n"}, 422, "no `name`"),
        ({"README.md": "x"}, 422, "no SKILL.md"),
    ]:
        answer = refusal(sandbox, packed(entries), path="/workspace/skills")
        assert answer[0] == status and cause in answer[1], answer
    assert "not a readable zip" in refusal(sandbox, b"text")[1]
    assert refusal(sandbox, packed(good), path="/workspace/skills", name="../a")[0] == 422
    assert sandbox.sh("find . -mindepth 1") == "./skills\n./skills/mine\n./skills/mine/notes\n"
    assert paths(sandbox.sdk) == {}


def test_the_policy_judges_where_a_zip_file_goes(server):
    rule = {"name": "kept", "match": {"effect": "write", "target_path": "kept"}, "action": "deny"}
    with server.create(policy={"extends": "dev", "rules": [rule]}) as sandbox:
        zip = packed({"SKILL.md": manifest("a")})
        for form in [{"path": "/workspace/kept"}, {"path": "/workspace", "name": "kept"}]:
            status, message = refusal(sandbox, zip, **form)
            assert status == 403 and "`kept`" in message
        assert sandbox.sh("ls -A") == ""


def test_a_model_lists_skills_and_loads_one(sandbox):
    assert call(sandbox, "sandbox_load_skill") == "There are no skills."
    write(sandbox, "/workspace/.agents/skills/pdf/SKILL.md", manifest("pdf"))
    assert call(sandbox, "sandbox_load_skill") == "- pdf: Fills forms\n"
    loaded = call(sandbox, "sandbox_load_skill", name="pdf")
    assert "/workspace/.agents/skills/pdf" in loaded and loaded.endswith(BODY)
    assert "Skills: pdf" in failure(sandbox, "sandbox_load_skill", name="other")


def test_with_files_switched_off_nothing_is_unpacked(server):
    with server.create(disable=["files"]) as sandbox:
        assert refusal(sandbox, packed({"SKILL.md": manifest("a")}), path="/workspace")[0] == 403
        assert paths(sandbox.sdk) == {}


def test_a_link_does_not_make_a_skill_of_another_file(sandbox):
    sandbox.sh("echo hush > private; echo hi > SKILL.md; mkdir -p .claude/skills/{a,b}")
    sandbox.sh("ln -s /workspace/private .claude/skills/a/SKILL.md")
    sandbox.sh("ln -s /workspace/SKILL.md .claude/skills/b/SKILL.md")
    assert "a file of another name" in failure(sandbox, "sandbox_load_skill", name="a")
    assert list(paths(sandbox.sdk)) == ["b"]
