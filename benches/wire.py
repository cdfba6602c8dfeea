"""Requests as the bytes that go on the wire, and a client that sends thousands of them."""

import asyncio
import json
import re
from collections.abc import Iterator, Mapping, Sequence

from harness.http import Json
from harness.mcp import Agent
from harness.ports import LOOPBACK
from harness.waiting import DEADLINE_SECONDS

_CONTENT_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)


def request(
    path: str, body: Json, bearer: str | None = None, headers: Mapping[str, str] | None = None, method: str = "POST"
) -> bytes:
    payload = json.dumps(body, separators=(",", ":"))
    fields = {"Host": LOOPBACK, "Content-Type": "application/json", "Content-Length": len(payload), **(headers or {})}
    if bearer:
        fields["Authorization"] = f"Bearer {bearer}"
    head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    return f"{method} {path} HTTP/1.1\r\n{head}\r\n{payload}".encode()


def tool_call(name: str, arguments: Json, bearer: str | None, **params: Json) -> bytes:
    params |= {"name": name, "arguments": arguments}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    agent = Agent("")
    return request(agent.path, message, bearer, agent.headers)


async def _read_reply(reader: asyncio.StreamReader) -> tuple[bytes, bytes]:
    head = await reader.readuntil(b"\r\n\r\n")
    length = _CONTENT_LENGTH.search(head)
    return head, await reader.readexactly(int(length[1]) if length else 0)


async def _exchange(port: int, requests: Sequence[bytes], connections: int) -> list[Json]:
    replies: list[Json] = [None] * len(requests)

    async def send_in_turn(waiting: Iterator[tuple[int, bytes]]) -> None:
        reader, writer = await asyncio.open_connection(LOOPBACK, port)
        try:
            for index, message in waiting:
                writer.write(message)
                async with asyncio.timeout(DEADLINE_SECONDS):
                    head, body = await _read_reply(reader)
                assert head.startswith(b"HTTP/1.1 2"), f"{message.splitlines()[0]!r} got {head[:12]!r} {body!r}"
                replies[index] = json.loads(body)
        finally:
            writer.close()

    waiting = enumerate(requests)
    await asyncio.gather(*(send_in_turn(waiting) for _ in range(min(connections, len(requests)))))
    return replies


def send_all(port: int, requests: Sequence[bytes], connections: int = 128) -> list[Json]:
    """Demands a 2xx reply to each request, and returns their JSON in order."""
    return asyncio.run(_exchange(port, requests, connections))
