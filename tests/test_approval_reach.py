"""What an approval allows besides the action that was shown. Stand-ins are harmless."""

import json

from harness import eventually
from test_gate import Api, answer, events, requests

ASK_FOR_ALL = {"rules": [{"name": "all", "match": {"command": "*"}, "action": "ask"}]}


def asks(sandbox, command, **options):
    """Whether `command` has to wait. If it does, it is denied."""
    if Api(sandbox, "bash").exec(command, **options)["status"] != "running":
        return False
    answer(sandbox, "deny")
    return True


def approve(sandbox, command, choice, **options):
    Api(sandbox, "bash").exec(command, **options)
    answer(sandbox, choice)
    return Api(sandbox, "bash").exec(command, **options)


def test_a_grant_for_a_program_is_shown_and_stops_at_its_risk(server):
    with server.create(policy=ASK_FOR_ALL) as sandbox:
        approve(sandbox, "touch a", "sandbox")
        assert "any use of touch up to low risk" in server.belljar.run("approvals", "-a").stdout
        assert not asks(sandbox, "touch b")
        assert requests(sandbox)[0]["id"] in events(sandbox, "notice")[0]["text"]
        assert asks(sandbox, "touch ~/outside")


def test_a_grant_for_a_hazard_holds_for_its_text_and_folder(server):
    with server.create(policy={"programs": {"cat": {"hazard": "stand-in"}}}) as sandbox:
        approve(sandbox, "echo one | cat", "sandbox")
        assert not asks(sandbox, "echo one | cat")
        assert asks(sandbox, "echo two | cat")
        assert asks(sandbox, "echo one | cat", exec_dir="/tmp")


def test_an_approved_script_still_asks_about_a_high_risk(server):
    with server.create(policy=ASK_FOR_ALL) as sandbox:
        approve(sandbox, "echo 'touch inside; touch ~/outside' > job", "once")
        Api(sandbox, "bash").exec("bash job")
        answer(sandbox, "once")
        (request,) = eventually(lambda: requests(sandbox)[2:])
        assert request["subject"] == "touch /home/agent/outside"
