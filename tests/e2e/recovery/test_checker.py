"""The fault suite's checker must notice each kind of wrong, or its verdict means nothing."""

from collections import Counter
from dataclasses import replace

import pytest

from harness.http import Json
from recovery.suite.chain import Transfer
from recovery.suite.checker import check
from recovery.suite.evidence import Evidence, Funds, Strike, Terms
from recovery.suite.load import Attempt, RefundAttempt, Visit

TERMS = Terms(price=100, fee=10, refund=40, refund_reason="goodwill")
DEPOSITED = 1000

ANSWER = Attempt(call=0, kind="plain", outcome="ok", charge="first", sent_ms=10, answered_ms=12)
STREAM = ANSWER._replace(kind="stream")
PAYMENT = ANSWER._replace(kind="wallet")
SILENCE = ANSWER._replace(outcome="no_answer", charge=None)
FAILURE = ANSWER._replace(outcome="upstream_error", charge=None)
EXPIRY = ANSWER._replace(outcome="reply_expired", sent_ms=40, answered_ms=42)
VISIT = Visit(call=0, charge="first", tool="work", at_ms=11)
TRANSFER = Transfer(transaction="0x1", payer="0xabc", call=0, amount=TERMS.price)
ACKNOWLEDGEMENT = RefundAttempt(charge="first", outcome="ok", refund="refund")
FLUSH = Strike(name="flush", destroys_data=True, began_ms=20, healed_ms=30)
KILL = replace(FLUSH, name="kill", destroys_data=False)


def usdc(micros: int) -> str:
    return f"0.{micros:06}"


def charge(name: str = "first", **fields: Json) -> Json:
    sale = {"buyer": "buyer", "tokens": ["token"], "service": "seller_load"}
    return {"id": name, "event": {"charge": sale | {"amount": usdc(TERMS.price), "fee": usdc(TERMS.fee)} | fields}}


def wallet_charge(name: str = "first", transaction: str = "0x1") -> Json:
    return charge(name, tokens=[], wallet={"payer": "0xABC", "transaction": transaction})


def refund(name: str = "refund", amount: int = TERMS.refund, **fields: Json) -> Json:
    sale = {"charge": "first", "buyer": "buyer", "service": "seller_load", "reason": TERMS.refund_reason}
    return {"id": name, "event": {"refund": sale | {"amount": usdc(amount), "fee": usdc(amount // 10)} | fields}}


def unasked_refund(amount: int = TERMS.price) -> Json:
    return refund("unasked", amount, reason="The result was lost.")


def funds(balance: int = 0, held: int = 0, earned: int = 0) -> Funds:
    return Funds(balance=balance, held=held, earned=earned)


def evidence(*entries: Json, **changes: Json) -> Evidence:
    """One call that was served and answered, and a journal of `entries` with which the live store agrees."""
    charges = [entry["event"]["charge"] for entry in entries if "charge" in entry["event"]]
    refunds = [entry["event"]["refund"] for entry in entries if "refund" in entry["event"]]
    spent = TERMS.price * sum("wallet" not in each for each in charges)
    refunded = sum(int(each["amount"].removeprefix("0.")) for each in refunds)
    sold = TERMS.price * len(charges) - refunded
    deposit = {"id": "deposit", "event": {"deposit": {"account": "buyer", "amount": usdc(DEPOSITED)}}}
    sound = Evidence(
        attempts=[ANSWER],
        refund_attempts=[],
        visits=[VISIT],
        transfers=[],
        journal=list(enumerate([deposit, *entries], 1)),
        strikes=[],
        terms=TERMS,
        deposited=Counter(buyer=DEPOSITED),
        paid_out=Counter(),
        limits={"token": 500},
        shown_funds={"buyer": funds(balance=DEPOSITED - spent + refunded), "seller": funds(earned=sold - sold // 10)},
        shown_spent={"token": spent},
        shown_fees=sold // 10,
    )
    return replace(sound, **changes)


SOUND = {
    "a call": evidence(charge()),
    "a stream": evidence(charge(), attempts=[STREAM], visits=[VISIT._replace(tool="stream")]),
    "a cut stream that is free": evidence(attempts=[STREAM._replace(outcome="cut_short"), FAILURE]),
    "a wallet payment": evidence(wallet_charge(), attempts=[PAYMENT], transfers=[TRANSFER]),
    "a refund that is sent twice": evidence(charge(), refund(), refund_attempts=[ACKNOWLEDGEMENT] * 2),
    "a received result that a flush took": evidence(charge(), attempts=[ANSWER, EXPIRY], strikes=[FLUSH]),
    "a repeat that overtakes the result": evidence(
        charge(), attempts=[EXPIRY, ANSWER._replace(answered_ms=43)], strikes=[FLUSH]
    ),
    "a lost result that is refunded": evidence(charge(), unasked_refund(), attempts=[SILENCE, EXPIRY], strikes=[FLUSH]),
}

WRONGS = {
    "a charge was lost": [evidence(), evidence(strikes=[FLUSH])],
    "a whole stream with no charge": [evidence(attempts=[STREAM], strikes=[FLUSH])],
    "charged twice": [
        evidence(charge(), charge("second"), visits=[VISIT, VISIT._replace(charge="second")]),
        evidence(charge(), charge()),
    ],
    "charged for what the provider did not serve": [evidence(charge(), visits=[VISIT._replace(tool="fail")])],
    "another call's charge was shown": [evidence(charge(), attempts=[ANSWER._replace(call=1)])],
    "charged to another payer": [evidence(charge(), attempts=[PAYMENT])],
    "a wrong price or fee": [evidence(charge(fee=usdc(11))), evidence(charge(), refund(fee=usdc(0)))],
    "a repeat reached the provider": [
        evidence(charge(), visits=[VISIT, VISIT._replace(charge="second", at_ms=25)], strikes=[FLUSH])
    ],
    "a wallet transfer with no charge": [
        evidence(attempts=[FAILURE], transfers=[TRANSFER]),
        evidence(wallet_charge(), attempts=[PAYMENT], transfers=[TRANSFER, TRANSFER._replace(transaction="0x2")]),
    ],
    "a wallet charge with no transfer": [
        evidence(wallet_charge(), attempts=[PAYMENT]),
        evidence(wallet_charge(), wallet_charge("second"), attempts=[PAYMENT], transfers=[TRANSFER]),
    ],
    "a wallet charge that differs from its transfer": [
        evidence(wallet_charge(), attempts=[PAYMENT], transfers=[transfer])
        for transfer in (TRANSFER._replace(amount=99), TRANSFER._replace(payer="0xdef"), TRANSFER._replace(call=1))
    ],
    "a refund was lost": [
        evidence(charge(), refund_attempts=[ACKNOWLEDGEMENT], strikes=[FLUSH]),
        evidence(charge(), refund("another"), refund_attempts=[ACKNOWLEDGEMENT]),
        evidence(charge(), refund(amount=30), refund_attempts=[ACKNOWLEDGEMENT]),
    ],
    "a refund was doubled": [
        evidence(charge(), refund(), refund(), refund_attempts=[ACKNOWLEDGEMENT]),
        evidence(charge(), refund(), refund("another"), refund_attempts=[ACKNOWLEDGEMENT]),
    ],
    "a refund that was never acknowledged": [evidence(charge(), refund())],
    "a refund that no fault explains": [evidence(charge(), unasked_refund(), strikes=[KILL])],
    "a refund was refused": [
        evidence(charge(), refund_attempts=[ACKNOWLEDGEMENT._replace(outcome="not_found", refund=None)])
    ],
    "a refund never got a final answer": [
        evidence(charge(), refund_attempts=[ACKNOWLEDGEMENT._replace(outcome="unavailable", refund=None)])
    ],
    "charged with no result and no refund": [
        evidence(charge(), attempts=[FAILURE]),
        evidence(charge(), attempts=[SILENCE, EXPIRY], strikes=[FLUSH]),
        evidence(charge(), attempts=[STREAM._replace(outcome="cut_short"), EXPIRY], strikes=[FLUSH]),
        evidence(charge(), unasked_refund(amount=90), attempts=[SILENCE, EXPIRY], strikes=[FLUSH]),
    ],
    "a result expired before its buyer had it": [
        evidence(charge(), attempts=[EXPIRY, ANSWER._replace(sent_ms=50, answered_ms=52)], strikes=[FLUSH])
    ],
    "a kept reply was lost": [
        evidence(charge(), attempts=[ANSWER, EXPIRY], strikes=[strike])
        for strike in (KILL, replace(FLUSH, began_ms=1, healed_ms=2), replace(FLUSH, began_ms=50, healed_ms=60))
    ],
    "money that nobody paid in": [
        evidence(charge(), shown_funds={"buyer": funds(balance=DEPOSITED), "seller": funds(earned=90)}),
        evidence(charge(), shown_funds={"buyer": funds(balance=DEPOSITED + 90), "seller": funds(earned=-100)}),
        evidence(charge(), shown_fees=11),
        evidence(wallet_charge(), attempts=[PAYMENT]),
        evidence(charge(), charge("second"), refund(), unasked_refund()),
        evidence(charge(), refund(charge="unknown")),
        evidence(charge(), refund(buyer="stranger")),
    ],
    "money that nobody holds": [evidence(charge(), shown_funds={"buyer": funds(balance=900)})],
    "a call never got a final answer": [evidence(attempts=[SILENCE])],
    "an answer that no fault explains": [evidence(charge(), attempts=[ANSWER._replace(outcome="wrong_result")])],
    "overspend": [evidence(charge(), limits={"token": 99})],
    "a stranded hold": [evidence(charge(), shown_funds={"buyer": funds(balance=800, held=100)})],
    "the books do not balance": [
        evidence(charge(), shown_funds={"buyer": funds(balance=890), "seller": funds(earned=100)}),
        evidence(charge(), shown_spent={"token": 0}),
        evidence(charge(), shown_fees=0),
    ],
    "a deposit was lost or repeated": [evidence(charge(), deposited=Counter(buyer=50))],
    "a payout was lost or repeated": [evidence(charge(), paid_out=Counter(buyer=5))],
    "the journal has a gap": [evidence(journal=[(2, charge())])],
    "an entry was set aside": [evidence(charge(), {"id": "aside", "event": {"setAside": {}}})],
}


@pytest.mark.parametrize("case", SOUND)
def test_sound_books_pass(case):
    assert not check(SOUND[case]).violations


@pytest.mark.parametrize("rule", WRONGS)
def test_a_wrong_is_noticed(rule):
    for wrong in WRONGS[rule]:
        assert rule in check(wrong).violations, wrong
