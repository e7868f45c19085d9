"""Files as people really save them read like clean ones, or the error names the cause."""

import pytest

from inside import refusal

POLICY = "rules:\n  - name: café\n    match: { command: cargo test }\n    action: deny\n"
AUTOMATION = "trigger: { source: manual }\ncommand: |\n  echo café\n  true\n"
SETTINGS = '[sandbox]\nenv = { A = "café" }\n'
VARIABLES = "A=café\n"
WAYS = {
    "windows": lambda text: ("# Zoë's\n" + text).replace("\n", "\r\n").encode("utf-8-sig"),
    "untidy": lambda text: ("\n \n" + text + "# the end").encode(),
}


def readers(belljar):
    """Each kind of file, where it goes, and a command that shows how it was read."""
    show, file = ["--", "sh", "-c", "echo $A"], belljar.folder / "file.yaml"
    return [
        (POLICY, file, ["policy", "check", "--policy", file, "cargo test"]),
        (AUTOMATION, file, ["automations", "try", file]),
        (VARIABLES, file, ["run", "--env-file", file, *show]),
        (SETTINGS, belljar.home / "belljar.toml", ["run", *show]),
    ]


@pytest.mark.parametrize("way", WAYS)
def test_a_file_reads_like_a_clean_one(belljar, way):
    for text, path, command in readers(belljar):
        path.write_text(text)
        clean = belljar.run(*command)
        path.write_bytes(WAYS[way](text))
        assert "café" in clean.stdout and belljar.run(*command).stdout == clean.stdout


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_named(belljar, encoding):
    for text, path, command in readers(belljar):
        path.write_text(text, encoding)
        assert "UTF-8" in refusal(belljar, *command)


@pytest.mark.parametrize(
    ("pasted", "said"),
    [
        (POLICY.replace(" ", "\xa0"), "deny"),
        (POLICY.replace("cargo test", "“cargo test”"), "curly quote"),
        (POLICY.replace("cargo test", "[make, cargo test –doc]"), "long dash"),
        (POLICY + "hide: [‘.env’]", "curly quote"),
    ],
)
def test_a_pasted_rule_never_just_fails_to_match(belljar, pasted, said):
    (file := belljar.folder / "policy.yaml").write_text(pasted)
    done = belljar.run("policy", "check", "--policy", file, "cargo test")
    assert done.returncode != 0 and said in (done.stdout + done.stderr).splitlines()[0]


def test_a_fault_in_mcp_json_is_named(belljar):
    server = belljar.serve()
    for content, cause in [
        (b'{\n  // mine\n  "mcpServers": {}\n}', "line 2 column 3; JSON has no comments"),
        ("{“mcpServers”: {}}".encode(), "curly quote"),
        (b'{"mcpServers": {},}', "trailing comma"),
        ('{"mcpServers": {}}'.encode("utf-16"), "UTF-8"),
    ]:
        (belljar.home / "mcp.json").write_bytes(content)
        assert cause in server.http.get("/api/mcp-servers").json()["message"]
