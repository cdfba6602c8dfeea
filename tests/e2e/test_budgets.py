"""What a token and an account may spend."""

from decimal import Decimal

import pytest

from harness.accounts import funds
from harness.mcp import outcomes
from harness.waiting import wait_for

LARGEST_BALANCE = "9007199254.740991"


def test_1000_parallel_calls_at_a_cent_on_one_dollar_give_100_results(market, replica):
    tokens = [market.token, market.token.via(replica)] * 500

    assert outcomes(token.send_call(market.service) for token in tokens) == {"ok": 100, "budget_exceeded": 900}
    assert len(market.provider.requests) == 100
    market.assert_spent("1.00")


def test_slow_calls_count_against_the_budget_before_they_end(market, replica):
    service = market.publish("dear", price="0.10")

    with market.provider.stalled():
        calls = [token.send_call(service) for token in [market.token, market.token.via(replica)] * 50]
        wait_for(lambda: sum(call.http.answered for call in calls) >= 90, "the refusals")
        assert market.buyer.funds() == funds("9.00", held="1.00")

    assert outcomes(calls) == {"ok": 10, "budget_exceeded": 90}
    assert len(market.provider.requests) == 10
    market.assert_spent("1.00")


def test_a_refused_buyer_can_top_up_and_retry_with_the_same_key(market):
    buyer = market.hub.admin.account("0.009999")
    token = buyer.token()
    assert token.remaining() == Decimal("0.009999")
    assert token.call(market.service, idempotencyKey="k").outcome == "insufficient_balance"

    market.hub.admin.credit(buyer.name, "0.000001").ok()

    assert token.call(market.service, idempotencyKey="k").ok()["remainingUsdc"] == "0.000000"


def test_a_token_reaches_only_its_listed_services(market):
    other = market.publish("other")
    token = market.buyer.token(services=[market.service])

    assert (token.call(market.service).outcome, token.call(other).outcome) == ("ok", "service_not_allowed")
    assert len(market.provider.requests) == 1


def test_large_amounts_stay_exact(market):
    service = market.publish("tiny", price="0.000001")
    buyer = market.hub.admin.account("123456789.012345")

    paid = buyer.token("123456789.012345").call(service)

    assert paid.ok()["remainingUsdc"] == "123456789.012344"
    assert paid.settlement["amount"] == "1"
    assert buyer.funds() == funds("123456789.012344")


def test_a_credit_past_the_largest_exact_integer_is_refused(hub):
    account = hub.admin.account("1.00")

    assert hub.admin.credit(account.name, LARGEST_BALANCE).error["retryable"] is False
    assert account.funds() == funds("1.00")


@pytest.mark.parametrize("amount", ["0.0000001", "-1", "0", "1e3", "", "ten", "NaN", "9" * 30, 0.1 + 0.2, None])
def test_a_credit_needs_a_positive_amount_that_is_exact(embedded_hub, amount):
    account = embedded_hub.admin.account()

    error = embedded_hub.admin.credit(account.name, amount).error

    assert error["code"] == "invalid_arguments"
    assert "amount" in error["message"]
    assert account.funds() == funds("0")
