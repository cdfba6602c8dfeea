"""The fault suite's checker must notice each kind of wrong, or its verdict means nothing."""

from collections import Counter
from dataclasses import replace

import pytest

from recovery.suite.checker import Evidence, Funds, Strike, check
from recovery.suite.load import Attempt, Visit

DEPOSIT = {"id": "dep", "atMs": 0, "event": {"deposit": {"account": "buyer", "amount": "0.000100"}}}
ANSWER = Attempt(0, "ok", "first", sent_ms=10, answered_ms=12)
VISIT = Visit(0, "first", "work", at_ms=11)


def evidence(*charges, **changes):
    """One call that was served and answered, and books that hold `charges` and agree with the live store."""
    charge = {"buyer": "buyer", "tokens": ["token"], "service": "seller_load", "amount": "0.000010", "fee": "0.000001"}
    entries = [DEPOSIT, *({"id": name, "atMs": 11, "event": {"charge": charge}} for name in charges)]
    count = len(charges)
    sound = Evidence(
        attempts=[ANSWER],
        visits=[VISIT],
        journal=list(enumerate(entries, 1)),
        strikes=[],
        price=10,
        fee=1,
        deposited=Counter(buyer=100),
        paid_out=Counter(),
        limits={"token": 50},
        shown_funds={"buyer": Funds(100 - 10 * count, 0, 0), "seller": Funds(0, 0, 9 * count)},
        shown_spent={"token": 10 * count},
    )
    return replace(sound, **changes)


def flush(archived_until_ms):
    return Strike("flush", destroys_data=True, archived_until_ms=archived_until_ms, began_ms=20, healed_ms=30)


WRONGS = [
    ("charged twice", evidence("first", "second", visits=[VISIT, VISIT._replace(charge="second")])),
    ("charged for what the provider did not serve", evidence("first", visits=[VISIT._replace(tool="fail")])),
    ("charged without a result to fetch", evidence("first", attempts=[Attempt(0, "upstream_error", None, 10, 12)])),
    ("a repeat reached the provider", evidence("first", visits=[VISIT, Visit(0, "second", "work", 13)])),
    ("a kept reply was lost", evidence("first", attempts=[ANSWER, ANSWER._replace(outcome="reply_expired")])),
    ("a charge was lost", evidence()),
    ("a charge was lost", evidence(strikes=[flush(archived_until_ms=15)])),
    ("a call never got a final answer", evidence(attempts=[Attempt(0, "unavailable", None, 10, 12)])),
    ("an answer that no fault explains", evidence("first", attempts=[ANSWER._replace(outcome="wrong_result")])),
    ("overspend", evidence("first", limits={"token": 9})),
    ("a stranded hold", evidence("first", shown_funds={"buyer": Funds(80, 10, 0)})),
    ("the books do not balance", evidence("first", shown_funds={"seller": Funds(0, 0, 10)})),
    ("a deposit was lost or repeated", evidence("first", deposited=Counter(buyer=50))),
    ("a payout was lost or repeated", evidence("first", paid_out=Counter(buyer=5))),
]


@pytest.mark.parametrize(("rule", "wrong"), WRONGS, ids=[rule for rule, _ in WRONGS])
def test_a_wrong_is_noticed(rule, wrong):
    assert rule in check(wrong).violations


def test_sound_books_pass():
    assert not check(evidence("first")).violations


def test_an_unarchived_charge_that_a_flush_destroyed_is_counted_and_allowed():
    strike = flush(archived_until_ms=5)
    assert not check(evidence(strikes=[strike])).violations
    assert (strike.lost_charges, strike.lost_span_ms) == (1, 8)
