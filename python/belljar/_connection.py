"""The pool of connections to one server, and the reading of its errors."""

import ipaddress
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import httpx

from ._errors import BY_CODE, FailedError, RefusedError, UnauthorizedError, UnavailableError

DEFAULT_URL = "http://127.0.0.1:8080"


class Connection:
    """With `blocking`, no coroutine of this class ever suspends."""

    def __init__(self, url: str | None, key: str | None, *, blocking: bool) -> None:
        self.url = (url or os.environ.get("BELLJAR_URL") or DEFAULT_URL).rstrip("/")
        address = httpx.URL(self.url)
        if address.scheme not in ("http", "https"):
            raise ValueError(f"url: expected one such as {DEFAULT_URL}, got {self.url!r}")
        local = _is_loopback(address.host)
        key = key or os.environ.get("BELLJAR_API_KEY") or (_stored_key() if local else None)
        if not key:
            raise UnauthorizedError(f"no key for {self.url}: pass `key`, or set BELLJAR_API_KEY")
        self.headers = {"Authorization": f"Bearer {key.strip()}"}
        self.http: httpx.Client | httpx.AsyncClient = (
            httpx.Client if blocking else httpx.AsyncClient
        )(
            # A command takes as long as it takes, and must not hold up others.
            timeout=httpx.Timeout(None, connect=30),
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=64),
            # A proxy from the environment has no business with a local server's key.
            trust_env=not local,
            # Plain HTTP uses no certificates, and loading them takes longer than a sandbox's start.
            verify=address.scheme == "https",
        )

    async def send(self, method: str, path: str, **options: Any) -> httpx.Response:
        request = self.http.build_request(method, self.url + path, headers=self.headers, **options)
        try:
            if isinstance(self.http, httpx.Client):
                response = self.http.send(request)
            else:
                response = await self.http.send(request)
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            message = f"cannot reach {self.url} ({error}); is `belljar serve` running?"
            raise UnavailableError(message) from error
        except httpx.RequestError as error:
            raise FailedError(f"the connection to {self.url} broke: {error!r}") from error
        if response.is_success:
            return response
        try:
            reply = response.json()
            failure = BY_CODE.get(reply["code"], RefusedError)(reply["message"])
        except (ValueError, LookupError, TypeError):
            # Such as a proxy's own page.
            failure = FailedError(f"{self.url}: {response.status_code} {response.text[:200]}")
        raise failure

    async def post(self, path: str, /, **fields: object) -> Any:
        body = json.dumps(fields, default=_plain).encode()
        return (await self.send("POST", path, content=body)).json()

    async def items(self, path: str, **query: object) -> list[Any]:
        """Every page of a list."""
        items = []
        while True:
            page = (await self.send("GET", path, params=query)).json()
            items += page["items"]
            if page["next"] is None:
                return items
            query["after"] = page["next"]

    async def close(self) -> None:
        if isinstance(self.http, httpx.Client):
            self.http.close()
        else:
            await self.http.aclose()


def _plain(value: Any) -> object:
    return dict(value) if isinstance(value, Mapping) else os.fspath(value)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _stored_key() -> str | None:
    """The key that `belljar serve` made at its first start."""
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    home = Path(os.environ.get("BELLJAR_HOME") or state / "belljar")
    try:
        return (home / "api-key").read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        return None
