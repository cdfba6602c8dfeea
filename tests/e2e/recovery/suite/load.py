"""Runs the load generator and the provider, and reads their logs."""

import json
import subprocess
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

from harness.accounts import Account, Token
from harness.launcher import Launcher
from harness.ports import LOOPBACK, is_listening, reserve_port
from harness.process import Process

HERE = Path(__file__).parent
PRICE = "0.001"


@dataclass(frozen=True)
class Route:
    bearer: str
    path: str

    @classmethod
    def of(cls, token: Token, service: str, tool: str = "work") -> "Route":
        return cls(token.jwt, f"/proxy/{service}/{tool}")


@dataclass(frozen=True)
class Plan:
    ports: list[int]
    routes: list[Route]
    """Call N takes route N, modulo their number."""
    lanes: int
    seconds_max: int
    keyed: bool = False
    """Keyed calls are retried until their answer is final, and some are repeated."""
    pause_ms: int = 0
    seed: int = 1
    log: str | None = None


class Counters(NamedTuple):
    calls: int
    served: int
    interrupted: int
    """Calls begun since the last "mark" whose first attempt had to be retried."""
    attempts: int


class Attempt(NamedTuple):
    call: int
    outcome: str
    charge: str | None
    sent_ms: float
    answered_ms: float


class Visit(NamedTuple):
    call: int
    charge: str
    tool: str
    at_ms: int


class Load:
    def __init__(self, launcher: Launcher, plan: Plan) -> None:
        self._plan = plan
        command = ["node", str(HERE / "load.mjs"), json.dumps(asdict(plan))]
        self._child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)
        launcher.callback(self.abort)

    def ask(self, command: str = "count") -> Counters:
        """Also "mark", "drain PORT", "admit PORT", and "finish", which waits for every call's last answer."""
        assert self._child.stdin
        assert self._child.stdout
        self._child.stdin.write(f"{command}\n")
        return Counters(**json.loads(self._child.stdout.readline()))

    def abort(self) -> None:
        with self._child:
            self._child.kill()

    def attempts(self) -> Iterator[Attempt]:
        assert self._plan.log
        for call, outcome, charge, sent_ms, answered_ms in _rows(Path(self._plan.log)):
            yield Attempt(int(call), outcome, None if charge == "-" else charge, float(sent_ms), float(answered_ms))


class Provider(Process):
    def __init__(self, launcher: Launcher, logged: bool) -> None:
        folder, self._port = launcher.folder("provider"), reserve_port()
        self._visits = folder / "visits.log"
        arguments = [str(self._port), *([str(self._visits)] if logged else [])]
        super().__init__(["node", HERE / "provider.mjs", *arguments], folder / "provider.log")
        launcher.own(self).spawn()
        self.wait_until(lambda: is_listening(self._port))

    def sell(self, seller: Account, timeout_ms: int) -> str:
        """Returns the service's id."""
        arguments = {"type": "object", "properties": {"call": {"type": "string"}}, "required": ["call"]}
        tools = [
            {"name": name, "description": name, "method": "GET", "path": f"/{name}/{{call}}", "input": arguments}
            for name in ("work", "fail", "stall")
        ]
        service = {"name": "load", "description": "Numbered calls", "url": f"http://{LOOPBACK}:{self._port}"}
        return seller.publish({**service, "price": PRICE, "timeoutMs": timeout_ms, "tools": tools})

    def visits(self) -> Iterator[Visit]:
        """Stops the provider, so that its log is whole."""
        self.stop()
        return (Visit(int(call), charge, tool, int(at_ms)) for call, charge, tool, at_ms in _rows(self._visits))


def _rows(path: Path) -> Iterator[list[str]]:
    with path.open() as lines:
        yield from (line.split() for line in lines)
