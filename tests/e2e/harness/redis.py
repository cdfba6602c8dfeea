"""A real Redis server."""

from pathlib import Path

from harness.ports import LOOPBACK, reserve_port
from harness.process import Process, output_of, run


class Redis(Process):
    """Durable and non-evicting, unless `options` such as "--appendonly", "no" say otherwise."""

    def __init__(self, folder: Path, *options: str) -> None:
        self.port = reserve_port()
        self.url = f"redis://{LOOPBACK}:{self.port}"
        self._cli = ["redis-cli", "-h", LOOPBACK, "-p", str(self.port)]
        address = ["--bind", LOOPBACK, "--port", str(self.port)]
        durability = ["--appendonly", "yes", "--maxmemory-policy", "noeviction", "--save", ""]
        super().__init__(["redis-server", *address, *durability, *options], folder / "redis.log")

    def start(self) -> None:
        self.spawn()
        self.wait_until(lambda: "PONG" in run([*self._cli, "PING"]).stdout)

    def execute(self, *words: str) -> str:
        """Runs one Redis command, and fails on an error reply."""
        return output_of([*self._cli, "-e", *words]).strip()
