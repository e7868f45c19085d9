"""A web server for a sandbox to run: `python3 preview_app.py ADDRESS PORT`."""

import base64
import hashlib
import json
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
PAGE = b"<title>static</title><link rel=icon href=data:,><script>document.title = 'ran'</script>"
seen = []
released = threading.Event()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def serve(self):
        url = urlsplit(self.path)
        request = {
            "method": self.command,
            "path": self.path,
            "headers": {name.lower(): value for name, value in self.headers.items()},
            "peer": self.client_address[1],
        }
        seen.append(request)
        if "upgrade" in self.headers:
            self.echo_one_message()
        elif url.path == "/stream":
            self.stream()
        elif url.path == "/seen":
            self.answer(json.dumps(seen).encode())
        elif url.path == "/page":
            self.answer(PAGE, {"Content-Type": "text/html"})
        elif url.path == "/headers":
            self.answer(b"", dict(parse_qsl(url.query)))
        elif url.path == "/cut":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\nhalf")
            self.close_connection = True
        elif url.path == "/mirror":
            self.answer(self.rfile.read(int(self.headers["Content-Length"])))
        else:
            if url.path == "/release":
                released.set()
            self.answer(json.dumps(request).encode())

    do_GET = do_POST = do_PUT = do_OPTIONS = serve

    def answer(self, body, headers=None):
        self.send_response(200)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def stream(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n6\r\nfirst\n\r\n")
        released.wait()
        self.wfile.write(b"5\r\nlast\n\r\n0\r\n\r\n")

    def echo_one_message(self):
        proof = hashlib.sha1((self.headers["Sec-WebSocket-Key"] + WEBSOCKET_GUID).encode())
        self.send_response(101)
        self.send_header("Connection", "Upgrade")
        self.send_header("Upgrade", "websocket")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(proof.digest()).decode())
        self.end_headers()
        kind, length = self.rfile.read(2)
        mask, masked = self.rfile.read(4), self.rfile.read(length & 0x7F)
        text = bytes(byte ^ mask[at % 4] for at, byte in enumerate(masked))
        self.wfile.write(bytes([kind, len(text)]) + text)
        self.close_connection = True

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    address_family = socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET
    request_queue_size = 128


Server((sys.argv[1], int(sys.argv[2])), Handler).serve_forever()
