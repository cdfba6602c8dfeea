"""Runs the load generator and the provider, and reads their logs."""

import json
import subprocess
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from harness.accounts import Account, Token
from harness.launcher import Launcher
from harness.ports import LOOPBACK, is_listening, reserve_port
from harness.process import Process

HERE = Path(__file__).parent
PRICE = "0.001"
TOOLS = ("work", "slow", "stream", "fail", "stall")

Kind = Literal["plain", "stream", "wallet", "abandoned"]
"""The buyer of an abandoned call hangs up at once, and comes back for the result some seconds later."""


@dataclass(frozen=True)
class Route:
    bearer: str | None
    path: str
    kind: Kind

    @classmethod
    def of(cls, token: Token, service: str, tool: str = "work", kind: Kind = "plain") -> "Route":
        return cls(bearer=token.jwt, path=f"/proxy/{service}/{tool}", kind=kind)

    @classmethod
    def of_wallet(cls, service: str) -> "Route":
        return cls(bearer=None, path=f"/proxy/{service}/work", kind="wallet")


@dataclass(frozen=True)
class Refunds:
    """How the seller refunds a part of some charges, as soon as their buyers have the result."""

    bearer: str
    amount: str
    reason: str
    log: str


@dataclass(frozen=True)
class Plan:
    ports: list[int]
    routes: list[Route]
    """Each new call takes the next of these."""
    lanes: int
    seconds_max: int
    keyed: bool = False
    """Keyed calls are retried until their answer is final, and some are repeated."""
    pause_ms: int = 0
    seed: int = 1
    log: str | None = None
    refunds: Refunds | None = None


class Counters(NamedTuple):
    calls: int
    served: int
    interrupted: int
    """Calls begun since the last "mark" whose first attempt had to be retried."""
    attempts: int


class Attempt(NamedTuple):
    call: int
    kind: str
    outcome: str
    charge: str | None
    sent_ms: float
    answered_ms: float


class RefundAttempt(NamedTuple):
    charge: str
    outcome: str
    refund: str | None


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
        """Also "mark", "drain PORT", "admit PORT", "hush MS", and "finish", which waits for every last answer."""
        assert self._child.stdin
        assert self._child.stdout
        self._child.stdin.write(f"{command}\n")
        return Counters(**json.loads(self._child.stdout.readline()))

    def abort(self) -> None:
        with self._child:
            self._child.kill()

    def attempts(self) -> Iterator[Attempt]:
        assert self._plan.log
        for call, kind, outcome, charge, sent_ms, answered_ms in rows(Path(self._plan.log)):
            yield Attempt(
                call=int(call),
                kind=kind,
                outcome=outcome,
                charge=_unless_dash(charge),
                sent_ms=float(sent_ms),
                answered_ms=float(answered_ms),
            )

    def refund_attempts(self) -> Iterator[RefundAttempt]:
        assert self._plan.refunds
        for charge, outcome, refund in rows(Path(self._plan.refunds.log)):
            yield RefundAttempt(charge=charge, outcome=outcome, refund=_unless_dash(refund))


class Provider(Process):
    def __init__(self, launcher: Launcher, logged: bool) -> None:
        folder = launcher.folder("provider")
        self._port = reserve_port()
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
            for name in TOOLS
        ]
        service = {"name": "load", "description": "Numbered calls", "url": f"http://{LOOPBACK}:{self._port}"}
        return seller.publish({**service, "price": PRICE, "timeoutMs": timeout_ms, "tools": tools})

    def visits(self) -> Iterator[Visit]:
        """Stops the provider, so that its log is whole."""
        self.stop()
        return (
            Visit(call=int(call), charge=charge, tool=tool, at_ms=int(at_ms))
            for call, charge, tool, at_ms in rows(self._visits)
        )


def rows(path: Path) -> Iterator[list[str]]:
    with path.open() as lines:
        yield from (line.split() for line in lines)


def _unless_dash(word: str) -> str | None:
    return None if word == "-" else word
