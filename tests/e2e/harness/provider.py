"""A mock provider that follows a script and records what it is sent."""

import http.client
import json as jsonlib
import socket
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from email.message import Message
from urllib.parse import parse_qs, urlsplit

from harness.http import Json
from harness.ports import LOOPBACK
from harness.tcp import TcpServer
from harness.waiting import wait_for

ECHO_TOOL = {
    "name": "echo",
    "description": "Returns what it is sent",
    "method": "POST",
    "path": "/echo",
    "input": {"type": "object", "properties": {"text": {"type": "string"}}},
}


@dataclass(frozen=True)
class Received:
    method: str
    target: str
    headers: Message
    body: bytes

    @property
    def path(self) -> str:
        return urlsplit(self.target).path

    @property
    def query(self) -> dict[str, list[str]]:
        return parse_qs(urlsplit(self.target).query)

    @property
    def json(self) -> Json:
        return jsonlib.loads(self.body) if self.body else None

    def __str__(self) -> str:
        """Everything that was sent, for checks that something is absent."""
        return f"{self.method} {self.target}\n{self.headers}{self.body.decode(errors='replace')}"


@dataclass(frozen=True)
class Reply:
    status: int = 200
    json: Json = None
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes = b""
    cut_off: bool = False
    """Promise more bytes than are sent, then hang up."""

    def encode(self) -> bytes:
        body, headers = self.body, {}
        if self.json is not None:
            body, headers = jsonlib.dumps(self.json).encode(), {"Content-Type": "application/json"}
        headers |= {"Content-Length": str(len(body) + (100 if self.cut_off else 0)), **self.headers}
        lines = [f"HTTP/1.1 {self.status} Mock", *(f"{name}: {value}" for name, value in headers.items()), "", ""]
        return "\r\n".join(lines).encode() + body

    def send(self, connection: socket.socket) -> None:
        connection.sendall(self.encode())


Step = Reply | Callable[[Received], Reply]


def echo(request: Received) -> Reply:
    return Reply(json={"echo": request.json})


class MockProvider(TcpServer):
    """Answers with the scripted steps in order, then with `default`."""

    def __init__(self, port: int = 0) -> None:
        self.requests: list[Received] = []
        self.default: Step = echo
        self._steps: deque[Step] = deque()
        self._may_answer = threading.Event()
        self._may_answer.set()
        super().__init__(port)
        self.url = f"http://{LOOPBACK}:{self.port}"

    def manifest(self, **fields: Json) -> dict[str, Json]:
        """A service at 0.01 with one tool, `echo`. Fields replace the defaults."""
        service = {"name": "mock", "description": "A mock provider", "url": self.url, "price": "0.01"}
        return {**service, "tools": [ECHO_TOOL], **fields}

    def script(self, *steps: Step) -> None:
        self._steps.extend(steps)

    @contextmanager
    def stalled(self) -> Iterator[None]:
        """Requests are recorded, but not answered before the block ends."""
        self._may_answer.clear()
        try:
            yield
        finally:
            self._may_answer.set()

    def wait_for_requests(self, count: int) -> None:
        wait_for(lambda: len(self.requests) >= count, f"{count} requests at the provider")

    def serve(self, connection: socket.socket) -> None:
        with connection.makefile("rb") as stream:
            while request_line := stream.readline():
                method, target, _ = request_line.decode().split(" ")
                headers = http.client.parse_headers(stream)
                body = stream.read(int(headers.get("Content-Length", 0)))
                reply = self._answer(Received(method, target, headers, body))
                reply.send(connection)
                if reply.cut_off:
                    return

    def _answer(self, request: Received) -> Reply:
        try:
            step = self._steps.popleft()
        except IndexError:
            step = self.default
        self.requests.append(request)
        self._may_answer.wait()
        return step if isinstance(step, Reply) else step(request)
