"""A third-party MCP server for the hub's tests. As a program, it serves its standard streams.

The tools named `test_*` and `json_schema_*` are those that the conformance suite asks for.
"""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler
from pathlib import Path

IMAGE = {"type": "image", "data": "iVBORw0KGgo=", "mimeType": "image/png"}
AUDIO = {"type": "audio", "data": "UklGRg==", "mimeType": "audio/wav"}
RESOURCE = {
    "type": "resource",
    "resource": {"uri": "test://one", "mimeType": "text/plain", "text": "one"},
}
SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {"address": {"type": "object", "properties": {"city": {"type": "string"}}}},
    "properties": {"name": {"type": "string"}, "address": {"$ref": "#/$defs/address"}},
    "additionalProperties": False,
}


def text(value):
    return {"type": "text", "text": str(value)}


def send(message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def progress(call):
    for done in (0, 50, 100):
        update = {"progressToken": call["_meta"]["progressToken"], "progress": done, "total": 100}
        send({"method": "notifications/progress", "params": update})
    return [text("done")]


def grow(_):
    TOOLS["grown"] = lambda _: [text("new")]
    send({"method": "notifications/tools/list_changed"})
    return []


def write(call):
    return [text(Path(call["arguments"]["path"]).write_text(call["arguments"]["text"]))]


TOOLS = {
    "echo": lambda call: [text(json.dumps(call["arguments"]))],
    "pid": lambda _: [text(os.getpid())],
    "variable": lambda call: [text(os.environ.get(call["arguments"]["name"]))],
    "write": write,
    "run": lambda call: [text(subprocess.getoutput(call["arguments"]["command"]))],
    "crash": lambda _: sys.exit("the disk is on fire"),
    "hang": lambda _: Path("/tmp/hanging").touch(),
    "grow": grow,
    "odd.name": lambda _: [text("odd")],
    "test_simple_text": lambda _: [text("simple")],
    "test_image_content": lambda _: [IMAGE],
    "test_audio_content": lambda _: [AUDIO],
    "test_embedded_resource": lambda _: [RESOURCE],
    "test_multiple_content_types": lambda _: [text("mixed"), IMAGE, RESOURCE],
    "test_error_handling": lambda _: [text("it always fails")],
    "test_tool_with_progress": progress,
    "json_schema_2020_12_tool": lambda _: [],
}


def describe(name):
    schema = SCHEMA if name.startswith("json_schema") else {"type": "object"}
    return {"name": name, "description": f"The tool {name}.", "inputSchema": schema}


def answer(request):
    """None where nothing is to be sent."""
    method, call = request["method"], request.get("params", {})
    if method == "notifications/cancelled":
        Path("/tmp/cancelled").touch()
    if "id" not in request:
        return None
    if method == "initialize":
        about = {"name": "fixture", "version": "1"}
        result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
        result |= {"serverInfo": about}
    elif method == "tools/list":
        names = list(TOOLS)
        page, more = (names[4:], {}) if call.get("cursor") else (names[:4], {"nextCursor": "2"})
        result = {"tools": [describe(name) for name in page], **more}
    elif call["name"] not in TOOLS:
        return {"id": request["id"], "error": {"code": -32602, "message": "no such tool"}}
    elif (content := TOOLS[call["name"]](call)) is None:
        return None
    else:
        result = {"content": content, "isError": call["name"] == "test_error_handling"}
    return {"id": request["id"], "result": result}


class Web(BaseHTTPRequestHandler):
    """The same by streamable HTTP. It notes each request's credentials in `server.seen`."""

    def do_POST(self):
        self.server.seen.append(self.headers["Authorization"])
        reply = answer(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        body = json.dumps({"jsonrpc": "2.0", **reply}).encode() if reply else b""
        self.send_response(200 if reply else 202)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def serve_web(server):
    server.seen = []
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


if __name__ == "__main__":
    print("A greeting, which is no message.", flush=True)
    for line in sys.stdin:
        if reply := answer(json.loads(line)):
            send(reply)
