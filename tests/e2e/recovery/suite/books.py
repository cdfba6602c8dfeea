"""The checker's own sums from the journal."""

from collections import Counter, defaultdict
from typing import NamedTuple

from harness.http import Json
from recovery.suite.evidence import Evidence, Verdict


class Charge(NamedTuple):
    buyer: str
    seller: str
    amount: int
    payer: str | None
    """With `transaction`, only if a wallet paid."""
    transaction: str | None


class Refund(NamedTuple):
    id: str
    amount: int
    is_unasked: bool


def _micros(text: str) -> int:
    whole, fraction = text.split(".")
    return int(whole + fraction.ljust(6, "0"))


class Books:
    """Reports each entry that is wrong in itself."""

    def __init__(self, evidence: Evidence, verdict: Verdict) -> None:
        self._terms = evidence.terms
        self._verdict = verdict
        self.charges: dict[str, Charge] = {}
        self.refunds: defaultdict[str, list[Refund]] = defaultdict(list)
        """By the id of their charge."""
        self.deposited = Counter[str]()
        self.requested = Counter[str]()
        self.paid_out = Counter[str]()
        self.balances = Counter[str]()
        self.earned = Counter[str]()
        self.spent = Counter[str]()
        self.fees = 0
        for place, (seq, entry) in enumerate(evidence.journal, 1):
            verdict.require(seq == place, "the journal has a gap", seq)
            self._enter(entry)

    def refunded(self, charge: str) -> int:
        return sum(refund.amount for refund in self.refunds.get(charge, []))

    def is_refunded_in_full(self, charge: str) -> bool:
        return charge in self.charges and self.refunded(charge) >= self.charges[charge].amount

    def _enter(self, entry: Json) -> None:
        match entry["event"]:
            case {"deposit": deposit}:
                self.deposited[deposit["account"]] += _micros(deposit["amount"])
                self.balances[deposit["account"]] += _micros(deposit["amount"])
            case {"payout": {"state": "requested"} as payout}:
                self.requested[payout["account"]] += _micros(payout["amount"])
                self.balances[payout["account"]] -= _micros(payout["amount"])
            case {"payout": {"state": "paid"} as payout}:
                self.paid_out[payout["account"]] += _micros(payout["amount"])
            case {"charge": charge}:
                self._enter_charge(entry["id"], charge)
            case {"refund": refund}:
                self._enter_refund(entry["id"], refund)
            case event:
                self._verdict.require("setAside" not in event, "an entry was set aside", entry)

    def _enter_charge(self, charge_id: str, event: Json) -> None:
        wallet = event.get("wallet", {})
        fee = _micros(event.get("fee", "0.0"))
        charge = Charge(
            buyer=event["buyer"],
            seller=event["service"].split("_")[0],
            amount=_micros(event["amount"]),
            payer=wallet.get("payer"),
            transaction=wallet.get("transaction"),
        )
        is_priced_right = charge.amount == self._terms.price and fee == self._terms.fee
        self._verdict.require(is_priced_right, "a wrong price or fee", event)
        self._verdict.require(charge_id not in self.charges, "charged twice", charge_id)
        self.charges[charge_id] = charge
        if not wallet:
            self.balances[charge.buyer] -= charge.amount
        self.earned[charge.seller] += charge.amount - fee
        self.fees += fee
        for token in event.get("tokens", []):
            self.spent[token] += charge.amount

    def _enter_refund(self, refund_id: str, event: Json) -> None:
        charge = self.charges.get(event["charge"])
        amount = _micros(event["amount"])
        fee = _micros(event["fee"])
        refund = Refund(id=refund_id, amount=amount, is_unasked=event["reason"] != self._terms.refund_reason)
        self.refunds[event["charge"]].append(refund)
        is_covered = charge and charge.buyer == event["buyer"] and self.refunded(event["charge"]) <= charge.amount
        self._verdict.require(is_covered, "money that nobody paid in", event)
        self._verdict.require(fee * self._terms.price == amount * self._terms.fee, "a wrong price or fee", event)
        self.balances[event["buyer"]] += amount
        self.earned[event["service"].split("_")[0]] -= amount - fee
        self.fees -= fee
