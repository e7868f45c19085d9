"""`belljar policy`. Commands here are only classified; nothing executes them."""

import json
from pathlib import Path

import pytest

CASES = Path(__file__).parent / "policy/cases.jsonl"
POLICY = """\
rules:
  - name: scratch-writes
    match: { command: [touch, mkdir, echo], target_path: /tmp/agent/* }
    action: allow
  - name: no-format
    match: { pattern: 'mkfs|dd\\s+if' }
    action: deny
    message: Disks are off limits.
  - name: everything-else
    match: { command: "*" }
    action: ask
"""


def test_the_model_labelled_cases_hold(belljar):
    done = belljar.run("policy", "test", CASES)
    assert done.stdout == f"{len(CASES.read_text().splitlines())} passed, 0 failed.\n"
    assert done.returncode == 0


def test_check_explains_a_verdict(belljar):
    done = belljar.run("policy", "check", "make && cd /opt && rm -r app")
    assert done.returncode == 126
    assert done.stdout.startswith("ask (high risk): `rm -r app` would delete /opt/app")
    assert "allow  make  [contained]" in done.stdout


def test_separate_arguments_stay_separate(belljar):
    done = belljar.run("policy", "check", "--json", "echo", "-n", "a; reboot")
    assert done.returncode == 0
    assert [c["argv"] for c in json.loads(done.stdout)["commands"]] == [["echo", "-n", "a; reboot"]]


def test_jsonl_answers_every_line(belljar):
    lines = [{"command": "ls", "id": 1}, {"command": "$X"}, {"cmd": "ls"}, {"command": "reboot"}]
    text = "\ufeff" + "".join(json.dumps(line) + "\r\n" for line in lines)
    done = belljar.run("policy", "check", "--jsonl", input=text)
    answers = [json.loads(line) for line in done.stdout.splitlines()]
    assert [answer["verdict"] for answer in answers] == ["allow", "defer", "ask", "deny"]
    assert "input line 3: missing field `command`" in answers[2]["error"]
    assert done.returncode == 1


def test_a_policy_is_tested_against_cases(belljar):
    (belljar.workspace / "policy.yaml").write_text(POLICY)
    (belljar.workspace / "cases.yaml").write_text(
        "- { command: touch a, folder: /tmp/agent, expect: allow }\n"
        "- { command: dd if=a, expect: deny }\n"
        "- { command: ls, expect: allow }\n"
    )
    done = belljar.run("policy", "test", "cases.yaml", "--policy", "policy.yaml")
    assert done.stdout == "expected allow, got ask [everything-else]: ls\n2 passed, 1 failed.\n"
    assert done.returncode == 1


def test_a_bad_policy_names_its_line(belljar):
    (belljar.workspace / "policy.yaml").write_text(POLICY.replace("message", "mesage"))
    done = belljar.run("policy", "check", "--policy", "policy.yaml", "ls")
    assert (done.returncode, done.stdout) == (1, "")
    assert "policy.yaml: line 8, column 5" in done.stderr
    assert "mesage: Disks are off limits." in done.stderr


@pytest.mark.parametrize(
    ("profile", "verdict"),
    [("dev", "allow"), ("strict", "ask"), ("read-only", "deny"), ("off", "allow")],
)
def test_a_profile_is_an_ordinary_policy_file(belljar, profile, verdict):
    (belljar.workspace / "copy.yaml").write_text(belljar.run("policy", "show", profile).stdout)
    by_name = belljar.run("policy", "check", "touch a", env={"BELLJAR_PROFILE": profile})
    by_file = belljar.run("policy", "check", "--policy", "copy.yaml", "touch a")
    assert by_name.stdout.startswith(verdict)
    assert by_file.stdout == by_name.stdout


def test_the_schema_describes_the_file(belljar):
    schema = json.loads(belljar.run("policy", "schema").stdout)
    assert set(schema["properties"]) == {
        "version",
        "extends",
        "rules",
        "programs",
        "hide",
        "network",
    }
    assert schema["additionalProperties"] is False
    assert "target_path" in schema["$defs"]["Match"]["properties"]


def test_checking_makes_no_state(belljar):
    home = belljar.folder / "unmade"
    assert belljar.run("policy", "check", "ls", env={"BELLJAR_HOME": str(home)}).returncode == 0
    assert not home.exists()


def test_check_takes_aios_folders_for_the_workspace_as_a_sandbox_does(belljar):
    for folder, code in [("/home/gem", 0), ("/mnt/user-data", 0), ("/mnt/other", 126)]:
        assert belljar.run("policy", "check", f"echo x >{folder}/f").returncode == code
