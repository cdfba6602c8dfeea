"""Stands in for a Kubernetes Service: each connection goes to the next replica."""

import selectors
import socket

from harness.ports import LOOPBACK
from harness.tcp import TcpServer


class Balancer(TcpServer):
    def __init__(self) -> None:
        self.replica_ports: list[int] = []
        super().__init__()
        self.url = f"http://{LOOPBACK}:{self.port}"

    def serve(self, connection: socket.socket) -> None:
        port = self.replica_ports[self.connection_count % len(self.replica_ports)]
        with socket.create_connection((LOOPBACK, port)) as replica, selectors.DefaultSelector() as selector:
            selector.register(connection, selectors.EVENT_READ, (connection, replica))
            selector.register(replica, selectors.EVENT_READ, (replica, connection))
            while True:
                for key, _ in selector.select():
                    source, sink = key.data
                    if not (data := source.recv(1 << 16)):
                        return
                    sink.sendall(data)
