"""Refunds, whole and in part."""

from collections import Counter
from decimal import Decimal

import pytest

from books.actions import ask_payout, buy, cli_of, decide_payout, once, refund
from harness.accounts import funds


def test_refunds_in_parts_return_exactly_the_charge_and_its_fee(shop):
    charge_id = buy(shop)

    parts = [
        cli_of(shop.seller).json("charge", "refund", charge_id, "--amount=0.033333", "--reason=stale data"),
        refund(shop.hub.admin, charge_id, amount="0.000001").ok(),
    ]
    assert "at most 0.166666" in refund(shop.seller, charge_id, amount="0.166667").error["message"]
    parts.append(refund(shop.seller, charge_id).ok())

    assert parts[0]["reason"] == "stale data"
    assert sum(Decimal(part["fee"]) for part in parts) == Decimal("0.005")
    assert (shop.buyer.funds(), shop.seller.funds()) == (funds("10"), funds())
    assert shop.buyer.get(f"/v1/charges/{charge_id}").ok()["refunded"] == "0.200000"
    assert refund(shop.seller, charge_id).error["code"] == "invalid_arguments"
    shop.hub.admin.assert_books_balance()


def test_a_refund_goes_to_the_balance_and_does_not_refill_the_token(market):
    refund(market.seller, buy(market)).ok()

    assert (market.buyer.funds(), market.token.remaining()) == (funds("10"), Decimal("0.99"))


def test_parallel_refunds_never_pass_the_charge(market, replica):
    path = f"/v1/charges/{buy(market)}/refunds"

    sent = [market.seller.via(hub).send("POST", path, json={"amount": "0.003"}) for hub in (market.hub, replica) * 5]

    assert Counter(one.wait().status for one in sent) == {201: 3, 400: 7}
    assert market.buyer.funds() == funds("9.999")


def test_one_key_makes_one_refund(market, replica):
    path = f"/v1/charges/{buy(market)}/refunds"

    sent = [market.seller.via(hub).send("POST", path, headers=once("ticket")) for hub in (market.hub, replica) * 3]

    assert len({one.wait().ok()["id"] for one in sent}) == 1
    assert market.buyer.funds() == funds("10")
    assert [one["action"] for one in market.seller.items("/v1/changes")].count("charge.refunded") == 1
    other = market.seller.post(f"/v1/charges/{buy(market)}/refunds", headers=once("ticket"))
    assert other.error["code"] == "idempotency_conflict"


def test_a_buyer_cannot_refund_itself(market):
    assert refund(market.buyer, buy(market)).error["code"] == "not_found"
    market.assert_spent("0.01")


@pytest.mark.parametrize("verb", [None, "approve", "paid"], ids=["requested", "approved", "paid"])
def test_a_provider_cannot_make_money_by_refunding_its_own_purchase_after_a_payout(shop, verb):
    shop.hub.admin.credit(shop.seller.name, "0.20").ok()
    charge_id = buy(shop, shop.seller.token())
    payout = ask_payout(shop.seller).ok()
    if verb:
        decide_payout(shop, payout, verb).ok()

    refused = refund(shop.seller, charge_id)

    assert (refused.status, refused.error["code"]) == (402, "insufficient_balance")
    assert shop.seller.funds() == funds()


def test_a_provider_refunds_only_what_its_earnings_cover_and_the_operator_may_overrule(shop):
    charge_id = buy(shop)
    shop.hub.admin.credit(shop.seller.name, "5").ok()
    ask_payout(shop.seller, amount="0.156").ok()

    assert refund(shop.seller, charge_id, amount="0.040002").error["code"] == "insufficient_balance"
    refund(shop.seller, charge_id, amount="0.04").ok()
    assert shop.seller.funds() == funds("5")

    refund(shop.hub.admin, charge_id).ok()
    assert (shop.buyer.funds(), shop.seller.funds()) == (funds("10"), funds("5", earned="-0.156"))
    shop.hub.admin.assert_books_balance()


def test_parallel_refunds_of_different_charges_never_pass_the_earnings(shop):
    charge_ids = [buy(shop) for _ in range(5)]
    ask_payout(shop.seller, amount="0.585").ok()

    sent = [shop.seller.send("POST", f"/v1/charges/{charge_id}/refunds") for charge_id in charge_ids]

    assert Counter(one.wait().status for one in sent) == {201: 2, 402: 3}
    assert shop.seller.funds() == funds()


def test_a_refund_and_a_payout_at_once_do_not_both_take_the_same_earnings(shop):
    charge_id = buy(shop)

    sent = [shop.seller.send("POST", path) for path in ("/v1/payouts", f"/v1/charges/{charge_id}/refunds")]

    assert sorted(one.wait().status for one in sent) == [201, 402]
    assert shop.seller.funds() == funds()


def test_a_repeat_of_a_refund_gets_its_answer_after_the_earnings_are_gone(shop):
    path = f"/v1/charges/{buy(shop)}/refunds"
    options = {"json": {"amount": "0.04"}, "headers": once("ticket")}
    first = shop.seller.post(path, **options).ok()
    ask_payout(shop.seller).ok()

    assert shop.seller.post(path, **options).ok() == first
