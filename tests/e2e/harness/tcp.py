"""The accept loop under the harness's own servers."""

import socket
import threading
from contextlib import suppress

from harness.ports import LOOPBACK


def hang_up(connection: socket.socket) -> None:
    """Unlike `close`, this also wakes a thread that is blocked on the socket."""
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


class TcpServer:
    """Serves each loopback connection on a thread of its own."""

    def __init__(self, port: int = 0) -> None:
        self._listener = socket.create_server((LOOPBACK, port), backlog=4096)
        self._open: set[socket.socket] = set()
        self.port: int = self._listener.getsockname()[1]
        self.connection_count = 0
        threading.Thread(target=self._accept, daemon=True).start()

    def serve(self, connection: socket.socket) -> None:
        raise NotImplementedError

    def drop_connections(self) -> None:
        for connection in self._open.copy():
            hang_up(connection)

    def close(self) -> None:
        hang_up(self._listener)
        self._listener.close()
        self.drop_connections()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                self.connection_count += 1
                self._open.add(connection)
                threading.Thread(target=self._serve_to_end, args=[connection], daemon=True).start()

    def _serve_to_end(self, connection: socket.socket) -> None:
        with connection, suppress(OSError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.serve(connection)
        self._open.discard(connection)
