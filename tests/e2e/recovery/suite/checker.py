"""Compares what the buyers saw, what the provider served, what the chain moved, and the books."""

import math
from collections import Counter, defaultdict

from recovery.suite.books import Books
from recovery.suite.evidence import Evidence, Strike, Verdict
from recovery.suite.load import Attempt

# The budget for delivered replies follows Redis's `maxmemory`, which a replica reads about once a second.
BUDGET_LAG_MS = 3000
REFUSALS = {"upstream_error", "budget_exceeded", "insufficient_balance"}
RETRYABLE = {
    "no_answer",
    "cut_short",
    "unavailable",
    "outcome_unknown",
    "call_in_progress",
    "upstream_timeout",
    "rate_limited",
}


def check(evidence: Evidence) -> Verdict:
    checker = _Checker(evidence)
    checker.check_funds()
    checker.check_charges()
    checker.check_transfers()
    checker.check_answers()
    checker.check_results()
    checker.check_refunds()
    return checker.verdict


class _Checker:
    def __init__(self, evidence: Evidence) -> None:
        self.verdict = Verdict()
        self._require = self.verdict.require
        self._evidence = evidence
        self._books = Books(evidence, self.verdict)
        self._visits = list(evidence.visits)
        self._attempts = list(evidence.attempts)
        self._served = {visit.charge: visit for visit in self._visits if visit.tool != "fail"}
        self._received_from_ms: dict[str, float] = {}
        """When the buyer sent the first attempt that brought each charge's result."""
        self._first_seen_ms: dict[int, float] = {}
        """When the buyer first had each call's result."""
        for attempt in self._attempts:
            if attempt.outcome == "ok" and attempt.charge:
                earlier_ms = self._received_from_ms.get(attempt.charge, math.inf)
                self._received_from_ms[attempt.charge] = min(earlier_ms, attempt.sent_ms)
                self._first_seen_ms.setdefault(attempt.call, attempt.answered_ms)

    def check_funds(self) -> None:
        evidence = self._evidence
        books = self._books
        self._require(books.deposited == evidence.deposited, "a deposit was lost or repeated", books.deposited)
        is_paid_once = books.requested == books.paid_out == evidence.paid_out
        self._require(is_paid_once, "a payout was lost or repeated", books.paid_out)
        for name, shown in evidence.shown_funds.items():
            balance = books.balances[name]
            earned = books.earned[name]
            self._require(balance >= 0, "overspend", name)
            self._require(shown.held == 0, "a stranded hold", name)
            # What one account owes, another holds.
            self._require(shown.earned >= 0, "money that nobody paid in", f"{name}: {shown}")
            is_same = shown.balance + shown.held == balance and shown.earned == earned
            self._require(is_same, "the books do not balance", f"{name}: {shown}, not {balance} and {earned}")
        self._require(evidence.shown_fees == books.fees, "the books do not balance", f"fees of {evidence.shown_fees}")
        for token, limit in evidence.limits.items():
            self._require(books.spent[token] <= limit, "overspend", token)
            self._require(books.spent[token] == evidence.shown_spent[token], "the books do not balance", token)

        # These sums leave the journal out, so that it cannot vouch for itself.
        from_wallets = sum(transfer.amount for transfer in evidence.transfers)
        paid_in = evidence.deposited.total() + from_wallets - evidence.paid_out.total()
        on_hub = evidence.shown_fees + sum(sum(funds) for funds in evidence.shown_funds.values())
        self._require(on_hub <= paid_in, "money that nobody paid in", f"{on_hub} on the hub, of {paid_in}")
        self._require(on_hub >= paid_in, "money that nobody holds", f"{on_hub} on the hub, of {paid_in}")

    def check_charges(self) -> None:
        charge_of: dict[int, str] = {}
        for charge in self._books.charges:
            visit = self._served.get(charge)
            self._require(visit, "charged for what the provider did not serve", charge)
            if visit:
                first = charge_of.setdefault(visit.call, charge)
                self._require(first == charge, "charged twice", f"call {visit.call}: {first} and {charge}")
                self.verdict.figures["streams"] += visit.tool == "stream"
                self.verdict.figures["abandoned calls"] += visit.tool == "slow"
        for visit in self._visits:
            is_first = visit.at_ms <= self._first_seen_ms.get(visit.call, math.inf)
            self._require(is_first, "a repeat reached the provider", visit)
        self.verdict.figures["charges"] = len(self._books.charges)

    def check_transfers(self) -> None:
        unmatched = {transfer.transaction: transfer for transfer in self._evidence.transfers}
        for charge_id, charge in self._books.charges.items():
            if not charge.payer:
                continue
            transfer = unmatched.pop(charge.transaction or "", None)
            self._require(transfer, "a wallet charge with no transfer", f"{charge_id}: {charge}")
            if transfer:
                is_same_money = transfer.payer.lower() == charge.payer.lower() and transfer.amount == charge.amount
                is_right = is_same_money and self._call_of(charge_id) == transfer.call
                self._require(is_right, "a wallet charge that differs from its transfer", f"{charge_id}: {transfer}")
        for transfer in unmatched.values():
            self._require(False, "a wallet transfer with no charge", transfer)
        self.verdict.figures["wallet payments"] = len(self._evidence.transfers)

    def check_answers(self) -> None:
        begun = {attempt.call for attempt in self._attempts}
        final = [attempt for attempt in self._attempts if attempt.outcome not in RETRYABLE]
        for attempt in final:
            self._check_final_answer(attempt)
        for call in begun - {attempt.call for attempt in final}:
            self._require(False, "a call never got a final answer", call)
        self.verdict.outcomes = Counter(attempt.outcome for attempt in self._attempts)
        self.verdict.figures["calls"] = len(begun)

    def _check_final_answer(self, attempt: Attempt) -> None:
        charge = attempt.charge
        if attempt.outcome not in ("ok", "reply_expired") or charge is None:
            self._require(attempt.outcome in REFUSALS and charge is None, "an answer that no fault explains", attempt)
            return
        if charge not in self._books.charges:
            is_whole_stream = attempt.kind == "stream" and attempt.outcome == "ok"
            self._require(False, "a whole stream with no charge" if is_whole_stream else "a charge was lost", attempt)
            return
        self._require(self._call_of(charge) == attempt.call, "another call's charge was shown", attempt)
        is_paid_by_wallet = self._books.charges[charge].payer is not None
        self._require(is_paid_by_wallet == (attempt.kind == "wallet"), "charged to another payer", attempt)
        if attempt.outcome == "reply_expired":
            strikes = self._strikes_since(charge, attempt.answered_ms, lingering_ms=BUDGET_LAG_MS)
            may_be_gone = any(strike.sheds_replies for strike in strikes)
            may_be_gone = may_be_gone or self._may_be_destroyed(charge, attempt.answered_ms)
            self._require(may_be_gone, "a kept reply was lost", attempt)
            # A repeat may overtake the attempt that brings the result.
            was_received = self._received_from_ms.get(charge, math.inf) <= attempt.answered_ms
            is_fair = was_received or self._books.is_refunded_in_full(charge)
            self._require(is_fair, "a result expired before its buyer had it", attempt)

    def check_results(self) -> None:
        for charge in self._books.charges.keys() - self._received_from_ms.keys():
            self._require(self._books.is_refunded_in_full(charge), "charged with no result and no refund", charge)

    def check_refunds(self) -> None:
        acknowledged = defaultdict[str, set[str]](set)
        begun: set[str] = set()
        ended: set[str] = set()
        for attempt in self._evidence.refund_attempts:
            begun.add(attempt.charge)
            if attempt.outcome in RETRYABLE:
                continue
            ended.add(attempt.charge)
            if attempt.refund:
                acknowledged[attempt.charge].add(attempt.refund)
            else:
                self._require(self._books.is_refunded_in_full(attempt.charge), "a refund was refused", attempt)
        for charge in begun - ended:
            self._require(False, "a refund never got a final answer", charge)
        for charge in acknowledged.keys() | self._books.refunds.keys():
            self._check_refunds_of(charge, acknowledged[charge])

    def _check_refunds_of(self, charge: str, acknowledged: set[str]) -> None:
        """The seller refunds a charge at most once, however often it sends that request."""
        booked = self._books.refunds.get(charge, [])
        asked = [refund for refund in booked if not refund.is_unasked]
        kept = {refund.id for refund in asked if refund.amount == self._evidence.terms.refund}
        instance = f"{charge}: {booked}, with {sorted(acknowledged)} acknowledged"
        self._require(acknowledged <= kept, "a refund was lost", instance)
        self._require(len(asked) <= 1, "a refund was doubled", instance)
        self._require(acknowledged or not asked, "a refund that was never acknowledged", instance)
        self.verdict.figures["refunds"] += len(asked)
        if len(booked) > len(asked):
            self._require(self._may_be_destroyed(charge, math.inf), "a refund that no fault explains", instance)
            self.verdict.figures["refunds by the hub, unasked"] += 1

    def _call_of(self, charge: str) -> int | None:
        return self._served[charge].call if charge in self._served else None

    def _may_be_destroyed(self, charge: str, until_ms: float) -> bool:
        return any(strike.destroys_data for strike in self._strikes_since(charge, until_ms))

    def _strikes_since(self, charge: str, until_ms: float, lingering_ms: float = 0) -> list[Strike]:
        """The faults between the provider's work and then."""
        served_ms = self._served[charge].at_ms if charge in self._served else math.inf
        since_ms = served_ms - lingering_ms
        strikes = self._evidence.strikes
        return [strike for strike in strikes if since_ms <= strike.healed_ms and strike.began_ms <= until_ms]
