"""As much of a WebSocket client as timing JSON messages takes."""

import json
import socket
import struct
from typing import Any

from .client import expect
from .contenders import Belljar

TEXT, FINAL, MASKED = 0x01, 0x80, 0x80
WIDE_LENGTHS = {126: ">H", 127: ">Q"}


class WebSocket:
    def __init__(self, server: Belljar, path: str) -> None:
        host = server.client.header("Host")
        self._socket = socket.create_connection(("127.0.0.1", int(host.split(":")[1])), 120)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket.sendall(
            f"GET {path} HTTP/1.1\r\nHost: {host}\r\nAuthorization: Bearer {server.key}\r\n"
            "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
            "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n".encode()
        )
        self._reader = self._socket.makefile("rb")
        expect(self._reader.readline().split()[1], b"101")
        while self._reader.readline().strip():
            pass

    def close(self) -> None:
        self._reader.close()
        self._socket.close()

    def send(self, value: object) -> None:
        text = json.dumps(value).encode()
        if len(text) < min(WIDE_LENGTHS):
            length = bytes([MASKED | len(text)])
        else:
            code = 126 if len(text) < 1 << 16 else 127
            length = bytes([MASKED | code]) + struct.pack(WIDE_LENGTHS[code], len(text))
        # A mask of zeroes leaves the text as it is.
        self._socket.sendall(bytes([FINAL | TEXT]) + length + bytes(4) + text)

    def receive(self) -> Any:
        while True:
            kind, length = self._reader.read(2)
            if form := WIDE_LENGTHS.get(length):
                (length,) = struct.unpack(form, self._reader.read(struct.calcsize(form)))
            payload = self._reader.read(length)
            if kind == FINAL | TEXT:
                return json.loads(payload)
