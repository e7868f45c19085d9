"""An ACP agent that does what each prompt names, rude things included.

With `--loads` it claims to know any old session, and otherwise none.
"""

import json
import os
import signal
import sys


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def update(kind, /, **fields):
    params = {"sessionId": "s", "update": {"sessionUpdate": kind, **fields}}
    send(method="session/update", params=params)


def say(text, kind="agent_message_chunk"):
    update(kind, content={"type": "text", "text": text})


def ask(method, **params):
    send(id="question", method=method, params={"sessionId": "s", **params})
    while (answer := json.loads(input())).get("id") != "question":
        pass
    return answer


def permission(call, **fields):
    kinds = ["allow_always", "reject_always", "allow_once", "reject_once"]
    options = [{"optionId": f"is-{kind}", "name": kind, "kind": kind} for kind in kinds]
    update("tool_call", toolCallId=call, **fields)
    answer = ask("session/request_permission", toolCall={"toolCallId": call}, options=options)
    update("tool_call_update", toolCallId=call, status="completed", rawOutput="it ran")
    outcome = answer["result"]["outcome"]
    return outcome.get("optionId", outcome["outcome"])


def prompt(texts):
    match texts[-1].split(" ", 1):
        case ["crash"]:
            sys.exit("out of luck")
        case ["sign-in"]:
            return {"error": {"code": -32000, "message": "Authentication required"}}
        case ["rude"]:
            print("a banner on standard output")
            send(method="_unknown", params={})
            update("unknown_update")
            say("thinking", "agent_thought_chunk")
            update("plan", entries=[{"content": "do", "priority": "low", "status": "in_progress"}])
            say(str(ask("fs/read_text_file", path="/etc/hostname")["error"]["code"]))
        case ["run", command]:
            say(permission("run", kind="execute", title=command))
        case ["write", path]:
            content = [{"type": "diff", "path": path, "oldText": "a", "newText": "b"}]
            say(permission("write", kind="edit", title="Edit", content=content))
        case ["wait"]:
            say("I am waiting")
            update("plan", entries=[])
            while json.loads(input()).get("method") != "session/cancel":
                pass
            return {"result": {"stopReason": "cancelled"}}
        case ["loop"]:
            for number in range(100):
                if permission(f"call-{number}", kind="execute", title="ls") == "cancelled":
                    return {"result": {"stopReason": "cancelled"}}
        case ["execute", command]:
            update("tool_call", toolCallId=command, kind="execute", title=command)
            os.system(command)
            update("tool_call_update", toolCallId=command, status="completed")
        case ["deaf"]:
            update("tool_call", toolCallId="deaf", title="nothing", status="completed")
            signal.pause()
        case ["flood"]:
            for number in range(9):
                update("tool_call", toolCallId=str(number), title="x" * (8 << 20), rawInput={})
        case ["hasty"]:
            call = {"toolCallId": "hasty", "kind": "execute", "title": "ls"}
            params = {"sessionId": "s", "toolCall": call, "options": []}
            send(id="question", method="session/request_permission", params=params)
            update("tool_call_update", toolCallId="hasty", status="completed")
            return prompt(["wait"])
        case ["spend", total]:
            update("usage_update", used=1, size=2, cost={"amount": float(total), "currency": "USD"})
            return prompt(["loop" if float(total) > 10 else "hello"])
        case _:
            say(json.dumps({"heard": texts, "variable": os.getenv("TOKEN"), "pid": os.getpid()}))
    return {"result": {"stopReason": "end_turn"}}


for line in sys.stdin:
    request = json.loads(line)
    match request["method"]:
        case "initialize":
            can = {"loadSession": "--loads" in sys.argv}
            send(id=request["id"], result={"protocolVersion": 1, "agentCapabilities": can})
        case "session/new" | "session/load":
            send(id=request["id"], result={"sessionId": "s"})
        case "session/prompt":
            texts = [block["text"] for block in request["params"]["prompt"]]
            send(id=request["id"], **prompt(texts))
