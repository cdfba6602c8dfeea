"""httpbin: a real provider that knows nothing of the hub."""

from pathlib import Path

from harness.paths import TOOLS
from harness.ports import LOOPBACK, is_listening, reserve_port
from harness.process import Command, Process


class Httpbin(Process):
    def __init__(self, folder: Path) -> None:
        self.port = reserve_port()
        self.url = f"http://{LOOPBACK}:{self.port}"
        command: Command = [TOOLS / "httpbin/bin/python", "-m", "flask", "--app", "httpbin", "run", "--host", LOOPBACK]
        super().__init__([*command, "--port", str(self.port)], folder / "httpbin.log")

    def start(self) -> None:
        self.spawn()
        self.wait_until(lambda: is_listening(self.port))
