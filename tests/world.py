"""What a test's own network has in it: a resolver, web servers and a proxy. See own_network.py."""

import contextlib
import functools
import json
import socket
import socketserver
import ssl
import struct
import subprocess
import threading
from collections.abc import Callable
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from harness import Belljar
from own_network import ADDRESS_V6, ADDRESSES

WEB, OTHER, SILENT = ADDRESSES
NAMES = {
    "web.test": [WEB],
    "www.web.test": [WEB],
    "other.test": [OTHER],
    "proxy.test": [OTHER],
    "six.test": [ADDRESS_V6],
    "fallback.test": [SILENT, WEB],
}


def in_background(server: socketserver.BaseServer) -> None:
    """It ends with the test's process."""
    threading.Thread(target=server.serve_forever, daemon=True).start()


def listen(address: str, port: int, handle: Callable[[socket.socket], object]) -> None:
    class Server(socketserver.ThreadingTCPServer):
        address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        daemon_threads, request_queue_size = True, 1024

    in_background(Server((address, port), lambda connection, *_: handle(connection)))


def echo(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := connection.recv(1 << 16):
            connection.sendall(data)


def events(belljar: Belljar, kind: str) -> list[Any]:
    lines = belljar.run("log", "--json", "--all").stdout.splitlines()
    return [event for event in map(json.loads, lines) if event["kind"] == kind]


class World:
    """`web.test` and `other.test` serve `files` on port 80."""

    def __init__(self, belljar: Belljar) -> None:
        routes = Path("/proc/self/net/route").read_text().splitlines()[1:]
        assert not routes, "mark the test `own_network`"
        del belljar.env["BELLJAR_NETWORK"]
        self.belljar = belljar
        self.files = belljar.mkdir("files")
        (self.files / "hello").write_text("hello\n")
        self.queries: list[str] = []
        self.requests: list[str] = []
        self.tunnels: list[tuple[str, str | None]] = []
        in_background(socketserver.UDPServer(("127.0.0.1", 53), self._answer))
        for address in (WEB, OTHER):
            self.serve_files(address, 80)
        self.queries.clear()  # Python's servers look up their own addresses.

    def _answer(self, request: tuple[bytes, socket.socket], client: Any, _: object) -> None:
        packet, server = request
        labels, at = [], 12
        while length := packet[at]:
            labels.append(packet[at + 1 : at + 1 + length].decode())
            at += 1 + length
        name, kind = ".".join(labels), packet[at + 2]
        self.queries.append(name)
        family = socket.AF_INET if kind == 1 else socket.AF_INET6
        found = [it for it in NAMES.get(name, []) if (":" in it) == (kind != 1)]
        flags = 0x8180 if name in NAMES else 0x8183
        reply = packet[:2] + struct.pack("!5H", flags, 1, len(found), 0, 0) + packet[12 : at + 5]
        for address in (socket.inet_pton(family, it) for it in found):
            reply += struct.pack("!3HIH", 0xC00C, kind, 1, 0, len(address)) + address
        server.sendto(reply, client)

    def serve_files(self, address: str, port: int, tls: ssl.SSLContext | None = None) -> None:
        requests = self.requests

        class Handler(SimpleHTTPRequestHandler):
            def log_request(self, *_: object) -> None:
                requests.append(f"{address} {self.path}")

        server = ThreadingHTTPServer(
            (address, port), functools.partial(Handler, directory=self.files)
        )
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        in_background(server)

    def serve_https(self) -> Path:
        """Adds port 443 to `web.test`. Returns a file with its authority and that one's key."""
        folder = self.belljar.mkdir("tls")
        new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        script = f"""
            {new} -subj /CN=Company -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign
            {new} -subj /CN=web.test -keyout web.key -out web.pem -CA ca.pem -CAkey ca.key \
                -addext subjectAltName=DNS:web.test -addext basicConstraints=CA:FALSE
            cat ca.pem ca.key >company.pem
        """
        subprocess.run(["sh", "-ec", script], cwd=folder, check=True, capture_output=True)
        self.belljar.own(folder)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(folder / "web.pem", folder / "web.key")
        self.serve_files(WEB, 443, tls)
        return folder / "company.pem"

    def serve_proxy(self, address: str, port: int, authorization: str | None = None) -> None:
        """An HTTP proxy, which also knows `internal.test`."""

        def tunnel(client: socket.socket) -> None:
            head = b""
            while not head.endswith(b"\r\n\r\n") and (byte := client.recv(1)):
                head += byte
            first, *lines = head.decode().strip().split("\r\n")
            target = first.split()[1]
            given = dict(line.split(": ", 1) for line in lines).get("Proxy-Authorization")
            self.tunnels.append((target, given))
            if given != authorization:
                return client.sendall(b"HTTP/1.1 407 No\r\n\r\n" + head)
            host, target_port = target.rsplit(":", 1)
            known = (NAMES | {"internal.test": [WEB]}).get(host, [host])[0]
            with socket.create_connection((known, int(target_port))) as server:
                client.sendall(b"HTTP/1.1 200 Connected\r\n\r\n")
                threading.Thread(target=copy, args=(client, server), daemon=True).start()
                copy(server, client)

        def copy(source: socket.socket, sink: socket.socket) -> None:
            with contextlib.suppress(OSError):
                while data := source.recv(1 << 16):
                    sink.sendall(data)
                sink.shutdown(socket.SHUT_WR)

        listen(address, port, tunnel)
