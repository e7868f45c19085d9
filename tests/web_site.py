"""A web server that runs inside a sandbox. `localhost` and `127.0.0.1` make it two sites."""

import collections
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

gates = collections.defaultdict(threading.Event)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        """`?gate=NAME` holds any answer back until /open?name=NAME is asked for."""
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        posted = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if "gate" in query:
            gates[query["gate"]].wait()
        headers, body = {"Content-Type": "text/html; charset=utf-8"}, b""
        match url.path.split("/")[1:]:
            case ["pages", name]:
                body = Path("/tmp/pages", name).read_bytes()
            case ["open"]:
                gates[query["name"]].set()
            case ["echo"]:
                seen = {name.lower(): value for name, value in self.headers.items()}
                body = json.dumps(seen | {"body": posted.decode()}).encode()
                headers["Content-Type"] = "text/plain"
            case ["redirect"]:
                query["status"], headers["Location"] = 302, query["to"]
            case ["download", name]:
                headers["Content-Disposition"] = f'attachment; filename="{name}"'
                body = query["text"].encode()
        self.send_response(int(query.get("status", 200)))
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass


server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
print("listening", flush=True)
server.serve_forever()
