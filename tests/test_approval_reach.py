"""What an approval allows besides the action that was shown. Stand-ins are harmless."""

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


def test_a_request_shows_the_calls_variables_but_no_secret(server):
    with server.create(policy="strict") as sandbox:
        assert asks(sandbox, "touch a", env={"PATH": "/tmp:/bin", "MY_TOKEN": "made-up-value"})
        lines = requests(sandbox)[0]["subject"].splitlines()
        assert lines == ["export MY_TOKEN='[redacted]'", "export PATH=/tmp:/bin", "touch a"]
    files = server.belljar.home.glob("belljar.db*")
    assert not any(b"made-up-value" in file.read_bytes() for file in files)


def test_redaction_hides_no_program_from_its_approver(server):
    hiding_places = [
        "echo 'token='; touch a; echo 'b'",
        "exec -a token: touch a",
        "echo PRIVATE KEY-----\n/usr/bin/touch\necho",
        "/usr/bin/touch\n-----END PRIVATE KEY",
        "eval token=1${IFS}touch${IFS}a; mkdir b",
    ]
    with server.create(policy=ASK_FOR_ALL) as sandbox:
        for command in hiding_places:
            assert asks(sandbox, command)
            assert "touch" in requests(sandbox)[-1]["subject"]
        assert asks(sandbox, "PASSWORD=made-up touch a")
        assert requests(sandbox)[-1]["subject"] == "PASSWORD=[redacted] touch a"


def test_what_bash_runs_before_a_command_is_judged(server):
    def open_session():
        call = {"snapshot_path": "/workspace/rc"}
        return sandbox.http.post("/v1/bash/sessions/create", json=call)

    with server.create(policy="strict") as sandbox:
        approve(sandbox, "echo 'echo > marker' > rc", "once")
        assert not asks(sandbox, "ls", env={"LANG": "C"})
        assert asks(sandbox, "ls", env={"BASH_ENV": "/workspace/rc"})
        assert asks(sandbox, "ls", env={"BASH_FUNC_ls%%": "() { echo > marker; }"})
        waiting = open_session()
        assert (waiting.status_code, "waiting for" in waiting.text) == (403, True)
        assert sandbox.sh("ls") == "rc\n"
        answer(sandbox, "once")
        assert open_session().status_code == 200


def test_old_requests_go_but_grants_and_waiting_ones_stay(server):
    def write(name):
        return sandbox.sdk.file.write_file(file=f"/workspace/{name}", content="")

    def waiting():
        query = {"sandbox": sandbox.id}
        return server.http.get("/api/approvals", params=query).json()["items"]

    with server.create(policy="strict") as sandbox:
        write("granted")
        answer(sandbox, "sandbox")
        write("waits")
        for number in range(203):
            write(number)
            server.http.post(f"/api/approvals/{waiting()[-1]['id']}/deny").raise_for_status()
        query = {"sandbox": sandbox.id, "all": True, "limit": 1000}
        listed = server.http.get("/api/approvals", params=query).json()["items"]
        assert [request["state"] for request in listed] == ["approved", "pending"] + [
            "denied"
        ] * 200
