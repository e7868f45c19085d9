"""A keep-alive HTTP client that is light enough not to hide a server's speed."""

import json
import select
import socket
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

BOUNDARY = "bench-7d1c94e05b2a4f68"


class WrongAnswerError(Exception):
    """A contender failed, so its time means nothing."""


def expect(actual: object, wanted: object) -> None:
    if actual != wanted:
        raise WrongAnswerError(f"expected {wanted!r:.200}, got {actual!r:.200}")


@dataclass
class Answer:
    seconds: float
    """From the request's first byte to the answer's last."""
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body)


class Client:
    def __init__(self, port: int, headers: Mapping[str, str]) -> None:
        self._port = port
        self._headers = {"Host": f"127.0.0.1:{port}", **headers}
        self._connect()

    def close(self) -> None:
        self._reader.close()
        self._socket.close()

    def header(self, name: str) -> str:
        return self._headers[name]

    def post(self, path: str, value: object) -> Answer:
        return self.request("POST", path, json.dumps(value).encode())

    def upload(self, path: str, fields: Mapping[str, str], content: bytes) -> Answer:
        part = f"--{BOUNDARY}\r\nContent-Disposition: form-data; name="
        head = "".join(f'{part}"{name}"\r\n\r\n{value}\r\n' for name, value in fields.items())
        head += f'{part}"file"; filename="file"\r\n\r\n'
        body = b"".join([head.encode(), content, f"\r\n--{BOUNDARY}--\r\n".encode()])
        return self.request("POST", path, body, f"multipart/form-data; boundary={BOUNDARY}")

    def request(
        self, method: str, path: str, body: bytes = b"", kind: str = "application/json"
    ) -> Answer:
        # Servers close idle connections; a new one is not part of the time.
        if select.select([self._socket], [], [], 0)[0]:
            self.close()
            self._connect()
        headers = {**self._headers, "Content-Type": kind, "Content-Length": str(len(body))}
        lines = [f"{method} {path} HTTP/1.1", *(f"{k}: {v}" for k, v in headers.items()), "", ""]
        message = "\r\n".join(lines).encode() + body

        start = time.perf_counter()
        self._socket.sendall(message)
        status = self._reader.readline()
        pieces = self._read_body()
        answer = Answer(time.perf_counter() - start, b"".join(pieces))
        if not status.startswith(b"HTTP/1.1 2"):
            raise WrongAnswerError(f"{method} {path}: {status!r} {answer.body[:500]!r}")
        return answer

    def _connect(self) -> None:
        self._socket = socket.create_connection(("127.0.0.1", self._port), timeout=120)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._reader = self._socket.makefile("rb")

    def _read_body(self) -> list[bytes]:
        headers = {}
        while line := self._reader.readline().strip().lower():
            name, _, value = line.partition(b":")
            headers[name] = value.strip()
        if headers.get(b"transfer-encoding") != b"chunked":
            return [self._reader.read(int(headers.get(b"content-length", b"0")))]
        pieces = []
        while size := int(self._reader.readline(), 16):
            pieces.append(self._reader.read(size))
            self._reader.readline()
        self._reader.readline()
        return pieces
