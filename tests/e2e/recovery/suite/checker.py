"""Compares what the buyers saw, what the provider served and the books. It does its own sums from the journal."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from harness.http import Json
from recovery.suite.load import Attempt, Visit

REFUSALS = {"upstream_error", "budget_exceeded", "insufficient_balance"}
RETRYABLE = {"no_answer", "unavailable", "outcome_unknown", "call_in_progress", "upstream_timeout", "rate_limited"}


@dataclass
class Strike:
    """One fault, as it happened."""

    name: str
    destroys_data: bool
    archived_until_ms: float
    """The time of the last entry that was in the database beforehand."""
    began_ms: float
    healed_ms: float
    interrupted_calls: int = 0
    lost_charges: int = 0
    lost_span_ms: float = 0
    """How long before the fault the oldest lost charge was answered."""
    lost_replies: int = 0


class Funds(NamedTuple):
    balance: int
    held: int
    earned: int


@dataclass
class Evidence:
    """Amounts are in millionths."""

    attempts: Iterable[Attempt]
    visits: Iterable[Visit]
    journal: list[tuple[int, Json]]
    strikes: list[Strike]
    price: int
    fee: int
    deposited: Counter[str]
    paid_out: Counter[str]
    limits: dict[str, int]
    shown_funds: dict[str, Funds]
    shown_spent: dict[str, int]


@dataclass
class Verdict:
    calls: int = 0
    charges: int = 0
    outcomes: Counter[str] = field(default_factory=Counter)
    violations: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def require(self, holds: object, rule: str, instance: object) -> None:
        if not holds:
            self.violations[rule].append(str(instance))


def check(evidence: Evidence) -> Verdict:
    """Also writes each fault's losses into its `Strike`."""
    verdict = Verdict()
    booked = _check_books(evidence, verdict)
    visits = list(evidence.visits)
    served = {visit.charge: visit.call for visit in visits if visit.tool == "work"}
    charge_of: dict[int, str] = {}
    for charge in booked:
        verdict.require(charge in served, "charged for what the provider did not serve", charge)
        if charge in served:
            first = charge_of.setdefault(served[charge], charge)
            verdict.require(first == charge, "charged twice", f"call {served[charge]}: {first} and {charge}")

    first_seen_ms = _check_answers(evidence, verdict, booked, charge_of)
    for visit in visits:
        is_after_charge = visit.at_ms > first_seen_ms.get(charge_of.get(visit.call, ""), float("inf"))
        is_excused = _destruction_at(evidence, visit.at_ms, visit.at_ms)
        verdict.require(not is_after_charge or is_excused, "a repeat reached the provider", visit)
    verdict.charges = len(booked)
    return verdict


def _micros(text: str) -> int:
    whole, fraction = text.split(".")
    return int(whole + fraction.ljust(6, "0"))


def _check_books(evidence: Evidence, verdict: Verdict) -> dict[str, int]:
    """Returns the time of each charge."""
    booked: dict[str, int] = {}
    deposited, set_aside, paid_out, charged, earned, spent = (Counter[str]() for _ in range(6))
    for place, (seq, entry) in enumerate(evidence.journal, 1):
        verdict.require(seq == place, "the journal has a gap", seq)
        [(kind, event)] = entry["event"].items()
        if kind == "deposit":
            deposited[event["account"]] += _micros(event["amount"])
        elif kind == "payout":
            {"requested": set_aside, "paid": paid_out}[event["state"]][event["account"]] += _micros(event["amount"])
        elif kind == "charge":
            amount, fee = _micros(event["amount"]), _micros(event.get("fee", "0.0"))
            verdict.require((amount, fee) == (evidence.price, evidence.fee), "a wrong price or fee", entry)
            verdict.require(entry["id"] not in booked, "charged twice", entry["id"])
            booked[entry["id"]] = entry["atMs"]
            charged[event["buyer"]] += amount
            earned[event["service"].split("_")[0]] += amount - fee
            for token in event["tokens"]:
                spent[token] += amount

    verdict.require(deposited == evidence.deposited, "a deposit was lost or repeated", deposited)
    verdict.require(set_aside == paid_out == evidence.paid_out, "a payout was lost or repeated", paid_out)
    for name, shown in evidence.shown_funds.items():
        balance = deposited[name] - paid_out[name] - charged[name]
        verdict.require(balance >= 0, "overspend", name)
        verdict.require(shown.held == 0, "a stranded hold", name)
        is_same = (shown.balance + shown.held, shown.earned) == (balance, earned[name])
        verdict.require(is_same, "the books do not balance", f"{name}: {shown}, not {balance} and {earned[name]}")
    for token, limit in evidence.limits.items():
        verdict.require(spent[token] <= limit, "overspend", token)
        verdict.require(spent[token] == evidence.shown_spent[token], "the books do not balance", token)
    return booked


def _check_answers(
    evidence: Evidence, verdict: Verdict, booked: dict[str, int], charge_of: dict[int, str]
) -> dict[str, float]:
    """Returns when each charge was first shown to its buyer."""
    first_seen_ms: dict[str, float] = {}
    begun, ended, delivered, expired = set[int](), set[int](), set[str](), set[str]()
    for attempt in evidence.attempts:
        call, outcome, charge = attempt[:3]
        verdict.outcomes[outcome] += 1
        begun.add(call)
        if outcome in RETRYABLE:
            continue
        ended.add(call)
        if outcome not in ("ok", "reply_expired") or charge is None:
            verdict.require(outcome in REFUSALS and charge is None, "an answer that no fault explains", attempt)
            continue
        if charge in booked:
            verdict.require(charge_of.get(call) == charge, "another call's charge was shown", attempt)
        elif charge not in first_seen_ms:
            _count_lost_charge(evidence, verdict, attempt)
        first_seen_ms.setdefault(charge, attempt.answered_ms)
        (delivered if outcome == "ok" else expired).add(charge)
        if outcome == "reply_expired" and charge in booked:
            strike = _destruction_between(evidence, booked[charge], attempt.answered_ms)
            verdict.require(strike, "a kept reply was lost", attempt)

    for charge in booked.keys() - delivered:
        strike = _destruction_between(evidence, booked[charge], first_seen_ms.get(charge, 0))
        verdict.require(strike and charge in expired, "charged without a result to fetch", charge)
        if strike:
            strike.lost_replies += 1
    for call in begun - ended:
        verdict.require(False, "a call never got a final answer", call)
    verdict.calls = len(begun)
    return first_seen_ms


def _count_lost_charge(evidence: Evidence, verdict: Verdict, attempt: Attempt) -> None:
    strike = _destruction_at(evidence, attempt.sent_ms, attempt.answered_ms)
    verdict.require(strike, "a charge was lost", attempt)
    if strike:
        strike.lost_charges += 1
        strike.lost_span_ms = max(strike.lost_span_ms, strike.began_ms - attempt.answered_ms)


def _destruction_at(evidence: Evidence, from_ms: float, to_ms: float) -> Strike | None:
    """The last fault that may have destroyed what happened in this span, since it was not archived before."""
    fitting = (s for s in reversed(evidence.strikes) if s.archived_until_ms <= to_ms and from_ms <= s.healed_ms)
    return next((strike for strike in fitting if strike.destroys_data), None)


def _destruction_between(evidence: Evidence, from_ms: float, to_ms: float) -> Strike | None:
    """The first fault that destroyed data in this span, archived or not."""
    fitting = (s for s in evidence.strikes if s.began_ms <= to_ms and from_ms <= s.healed_ms)
    return next((strike for strike in fitting if strike.destroys_data), None)
