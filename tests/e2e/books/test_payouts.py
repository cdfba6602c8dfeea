"""Payouts by hand, withdrawals, debts and fees."""

from collections import Counter
from decimal import Decimal

import pytest

from books.actions import amounts, ask_payout, buy, cli_of, decide_payout, decimals, once, refund, statement
from harness.accounts import funds
from harness.market import Market
from harness.waiting import wait_for


def test_a_payout_is_requested_approved_and_paid_once(shop):
    buy(shop)
    seller, operator = cli_of(shop.seller), cli_of(shop.hub.admin)
    request = ["payout", "request", "--destination=account 12", "--idempotency-key=january"]

    payout = seller.json(*request)

    assert (payout["amount"], payout["state"]) == ("0.195000", "requested")
    assert seller.json(*request) == payout
    assert shop.seller.funds() == funds()
    assert payout in operator.json("payout", "list", "--state=requested")["items"]
    assert operator.json("payout", "approve", payout["id"])["state"] == "approved"
    assert "`reference`" in decide_payout(shop, payout, "paid", reference=" ").error["message"]
    operator.output("payout", "paid", payout["id"], "--reference=wire 7")
    assert decide_payout(shop, payout, "paid", "wire 7").ok() == payout | {"state": "paid", "reference": "wire 7"}
    assert decide_payout(shop, payout, "reject").error["code"] == "conflict"
    assert ask_payout(shop.seller).error["code"] == "insufficient_balance"
    shop.hub.admin.assert_books_balance()


def test_a_second_reference_for_a_paid_payout_is_refused(market):
    payout = ask_payout(market.buyer, source="balance").ok()
    decide_payout(market, payout, "paid", "wire 7").ok()

    assert "wire 7" in decide_payout(market, payout, "paid", "wire 8").error["message"]


def test_a_rejected_payout_gives_the_money_back_once(shop):
    buy(shop)
    payout = ask_payout(shop.seller).ok()

    for _ in range(2):
        cli_of(shop.hub.admin).output("payout", "reject", payout["id"], "--reason=no destination")

    assert shop.seller.funds() == funds(earned="0.195")
    assert decide_payout(shop, payout, "paid").error["code"] == "conflict"
    assert amounts(statement(shop.seller, party="provider").ok(), "payouts", "closing") == decimals("0 0.195")


def test_earnings_wait_a_week_by_default(market):
    buy(market)

    available = cli_of(market.seller).json("payout", "available")

    assert amounts(available, "earned", "tooRecent", "minimum") == decimals("0 0.01 10")
    assert "604800 seconds" in ask_payout(market.seller, amount="0.01").error["message"]


def test_a_payout_lies_between_the_minimum_and_the_earnings(shop):
    buy(shop)

    assert "minimum" in ask_payout(shop.seller, amount="0.099999").error["message"]
    assert ask_payout(shop.seller, amount="0.195001").error["code"] == "insufficient_balance"
    assert "`rail`" in ask_payout(shop.seller, rail="usdc").error["message"]
    assert ask_payout(shop.seller, amount="0.10").ok()["amount"] == "0.100000"


def test_parallel_withdrawals_leave_what_calls_in_flight_hold(market, replica):
    with market.provider.stalled():
        call = market.token.send_call(market.service)
        market.provider.wait_for_requests(1)
        wanted = {"source": "balance", "amount": "2.50"}
        sent = [market.buyer.via(hub).send("POST", "/v1/payouts", json=wanted) for hub in (market.hub, replica) * 4]
        assert Counter(one.wait().status for one in sent) == {201: 3, 402: 5}

    call.wait().ok()
    assert market.buyer.funds() == funds("2.49")


def test_parallel_requests_with_one_key_make_one_payout(market, replica):
    options = {"json": {"source": "balance"}, "headers": once("close")}

    sent = [market.buyer.via(hub).send("POST", "/v1/payouts", **options) for hub in (market.hub, replica) * 4]

    assert len({one.wait().ok()["id"] for one in sent}) == 1
    assert market.buyer.funds() == funds()


def test_a_refund_after_a_payout_is_a_debt_that_blocks_the_next(shop):
    charge_id = buy(shop)
    shop.hub.admin.credit(shop.seller.name, "1").ok()
    decide_payout(shop, ask_payout(shop.seller).ok(), "paid").ok()
    waiting = ask_payout(shop.seller, source="balance", amount="0.90").ok()

    refund(shop.hub.admin, charge_id).ok()

    assert shop.seller.funds() == funds("0.10", earned="-0.195")
    assert shop.seller.get("/v1/payouts/available").ok()["debt"] == "0.195000"
    for refused in (ask_payout(shop.seller), ask_payout(shop.seller, source="balance")):
        assert "debt of 0.195000" in refused.error["message"]
    assert "debt" in decide_payout(shop, waiting, "approve").error["message"]

    buy(shop)
    assert decide_payout(shop, waiting, "approve").ok()["state"] == "approved"
    assert decide_payout(shop, waiting, "paid").ok()["state"] == "paid"
    shop.hub.admin.assert_books_balance()


@pytest.mark.parametrize("obstacle", ["debt", "own stop", "suspension", "hub's stop"])
def test_a_payment_that_was_made_is_always_recorded(shop, obstacle):
    operator = shop.hub.admin
    charge_id = buy(shop)
    buy(shop)
    requested, approved = (ask_payout(shop.seller, amount="0.195").ok() for _ in range(2))
    decide_payout(shop, approved, "approve").ok()
    client, path = {
        "debt": (operator, f"/v1/charges/{charge_id}/refunds"),
        "own stop": (shop.seller, "/v1/account/stop"),
        "suspension": (operator, f"/v1/accounts/{shop.seller.name}/suspend"),
        "hub's stop": (operator, "/v1/hub/stop"),
    }[obstacle]

    client.post(path).ok()
    answers = [decide_payout(shop, payout, "paid") for payout in (requested, approved)]
    operator.post("/v1/hub/resume").ok()

    assert [answer.ok()["state"] for answer in answers] == ["paid", "paid"]
    operator.assert_books_balance()


def test_a_refund_comes_out_of_the_earnings_of_its_own_sales_age(launcher, store, provider):
    def available():
        return amounts(market.seller.get("/v1/payouts/available").ok(), "earned", "tooRecent")

    def ready_or_aged(ready, too_recent):
        """On a slow machine the new sale may be old enough already."""
        return [[Decimal(ready), Decimal(too_recent)], [Decimal(ready) + Decimal(too_recent), 0]]

    hub = launcher.hub(store, STALLAGE_PAYOUT_DELAY_SECONDS="2", STALLAGE_PAYOUT_MINIMUM="1")
    market = Market.open(hub, provider, price="15.30")
    token, cheaper = hub.admin.account("30").token("30", perCall="20"), market.publish("cheaper", price="4")
    old = buy(market, token)
    wait_for(lambda: available() == decimals("15.30 0"), "the sale to be old enough")

    refund(market.seller, buy(market, token, cheaper)).ok()
    assert available() == decimals("15.30 0")
    refund(market.seller, buy(market, token, cheaper), amount="1").ok()
    assert available() in ready_or_aged("15.30", "3")
    refund(market.seller, old, amount="0.30").ok()
    assert available() in ready_or_aged("15", "3")
    ask_payout(market.seller, amount="15").ok()


def test_without_approval_earnings_go_ahead_but_a_withdrawal_still_waits(launcher, provider):
    settings = {"STALLAGE_PAYOUT_APPROVAL": "false", "STALLAGE_PAYOUT_DELAY_SECONDS": "0"}
    market = Market.open(launcher.hub(STALLAGE_PAYOUT_MINIMUM="0.01", **settings), provider)
    buy(market)

    assert ask_payout(market.seller).ok()["state"] == "approved"
    assert ask_payout(market.buyer, source="balance").ok()["state"] == "requested"


def test_a_providers_own_fee_applies_to_later_charges(shop):
    operator = cli_of(shop.hub.admin)

    for fee_bps in (["1000"], ["0"], []):
        operator.output("account", "fee", shop.seller.name, *fee_bps)
        buy(shop)

    assert [charge["fee"] for charge in shop.buyer.charges(3)] == ["0.005000", "0.000000", "0.020000"]
    assert shop.seller.funds() == funds(earned="0.575")
