"""What a round leaves for the checker, and what the checker makes of it. Amounts are in millionths."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from harness.http import Json
from recovery.suite.chain import Transfer
from recovery.suite.load import Attempt, RefundAttempt, Visit


@dataclass(frozen=True)
class Strike:
    """One fault, as it happened."""

    name: str
    destroys_data: bool
    began_ms: float
    healed_ms: float
    """When the fault was undone, every replica was ready, and calls were served again."""
    sheds_replies: bool = False
    interrupted_calls: int = 0
    entries_handed_in: int = 0


class Funds(NamedTuple):
    balance: int
    held: int
    earned: int


class Terms(NamedTuple):
    price: int
    fee: int
    refund: int
    refund_reason: str
    """Tells the seller's refunds from those that the hub makes unasked."""


@dataclass(frozen=True)
class Evidence:
    attempts: Iterable[Attempt]
    refund_attempts: Iterable[RefundAttempt]
    visits: Iterable[Visit]
    transfers: list[Transfer]
    journal: list[tuple[int, Json]]
    strikes: list[Strike]
    terms: Terms
    deposited: Counter[str]
    paid_out: Counter[str]
    limits: dict[str, int]
    shown_funds: dict[str, Funds]
    """Of every account on the hub."""
    shown_spent: dict[str, int]
    shown_fees: int


@dataclass
class Verdict:
    figures: Counter[str] = field(default_factory=Counter)
    outcomes: Counter[str] = field(default_factory=Counter)
    violations: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def require(self, holds: object, rule: str, instance: object) -> None:
        if not holds:
            self.violations[rule].append(str(instance))
