"""Mock replies that arrive piece by piece."""

import json
import socket
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from threading import Event

from harness.http import Json
from harness.provider import Reply
from harness.waiting import DEADLINE_SECONDS

EVENT_STREAM = {"Content-Type": "text/event-stream"}


def event(message: Json) -> bytes:
    return f"data: {json.dumps(message)}\n\n".encode()


@dataclass(frozen=True)
class Stream(Reply):
    """Chunked, unless `headers` give a length. An `Event` among the pieces holds back the rest until it is set."""

    pieces: Iterable[bytes | Event] = ()

    def send(self, connection: socket.socket) -> None:
        is_chunked = "Content-Length" not in self.headers
        headers = {**self.headers, **({"Transfer-Encoding": "chunked"} if is_chunked else {})}
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        connection.sendall(f"HTTP/1.1 {self.status} Mock\r\n{head}\r\n".encode())
        for piece in self._released():
            connection.sendall(b"%x\r\n%b\r\n" % (len(piece), piece) if is_chunked else piece)
        if is_chunked and not self.cut_off:
            connection.sendall(b"0\r\n\r\n")

    def _released(self) -> Iterator[bytes]:
        for piece in self.pieces:
            if isinstance(piece, Event):
                piece.wait(DEADLINE_SECONDS)
            else:
                yield piece
