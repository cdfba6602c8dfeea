"""An HTTP client that separates sending from reading, so one thread can keep many calls in flight."""

import base64
import http.client
import json as jsonlib
import select
import socket
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from email.message import Message
from typing import Any, TypedDict, Unpack
from urllib.parse import urlencode, urlsplit

from harness.waiting import DEADLINE_SECONDS

Json = Any


def encode_header(value: Json) -> str:
    """x402 headers hold JSON in standard base64."""
    return base64.b64encode(jsonlib.dumps(value).encode()).decode()


def decode_header(value: str) -> Json:
    return jsonlib.loads(base64.b64decode(value, validate=True))


@dataclass(frozen=True)
class Response:
    status: int
    headers: Message = field(repr=False)
    body: bytes

    @property
    def text(self) -> str:
        return self.body.decode()

    @property
    def json(self) -> Json:
        return jsonlib.loads(self.body)

    @property
    def error(self) -> Json:
        assert self.status >= 400, f"expected a refusal: {self}"
        return self.json["error"]

    def ok(self) -> Json:
        """Demands a 2xx status, and returns the JSON body if there is one."""
        assert 200 <= self.status < 300, f"expected success: {self}"
        return self.json if self.body else None


class PendingResponse:
    """A request that has been sent."""

    def __init__(self, connection: http.client.HTTPConnection) -> None:
        self._connection = connection

    @property
    def answered(self) -> bool:
        poller = select.poll()
        poller.register(self._connection.sock, select.POLLIN)
        return bool(poller.poll(0))

    def wait(self) -> Response:
        try:
            reply = self._connection.getresponse()
            return Response(reply.status, reply.headers, reply.read())
        finally:
            self.close()

    def stream(self) -> http.client.HTTPResponse:
        """The reply, to be read as it arrives."""
        return self._connection.getresponse()

    def close(self) -> None:
        self._connection.close()

    def half_close(self) -> None:
        self._connection.sock.shutdown(socket.SHUT_WR)

    def reset(self) -> None:
        self._connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close()


class RequestOptions(TypedDict, total=False):
    json: Json
    body: bytes | str
    headers: Mapping[str, str]


class Client:
    """Talks to one server with one credential, on a new connection for each request."""

    def __init__(self, url: str, bearer: str | None = None) -> None:
        self.url = url
        self.bearer = bearer

    def send(self, method: str, path: str, **options: Unpack[RequestOptions]) -> PendingResponse:
        headers = {"Authorization": f"Bearer {self.bearer}"} if self.bearer else {}
        body = options.get("body")
        if "json" in options:
            body = jsonlib.dumps(options["json"])
            headers["Content-Type"] = "application/json"
        headers.update(options.get("headers", {}))
        connection = http.client.HTTPConnection(urlsplit(self.url).netloc, timeout=DEADLINE_SECONDS)
        connection.request(method, path, body.encode() if isinstance(body, str) else body, headers)
        return PendingResponse(connection)

    def request(self, method: str, path: str, **options: Unpack[RequestOptions]) -> Response:
        return self.send(method, path, **options).wait()

    def get(self, path: str, **options: Unpack[RequestOptions]) -> Response:
        return self.request("GET", path, **options)

    def post(self, path: str, **options: Unpack[RequestOptions]) -> Response:
        return self.request("POST", path, **options)

    def put(self, path: str, **options: Unpack[RequestOptions]) -> Response:
        return self.request("PUT", path, **options)

    def patch(self, path: str, **options: Unpack[RequestOptions]) -> Response:
        return self.request("PATCH", path, **options)

    def delete(self, path: str, **options: Unpack[RequestOptions]) -> Response:
        return self.request("DELETE", path, **options)

    def items(self, path: str, **query: object) -> Iterator[Json]:
        """Every item of a paged list."""
        while True:
            page = self.get(f"{path}?{urlencode(query)}").ok()
            yield from page["items"]
            if not page.get("nextCursor"):
                return
            query["cursor"] = page["nextCursor"]
