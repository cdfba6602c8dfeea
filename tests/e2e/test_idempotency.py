"""Repeats of a call, and buyers who hang up."""

import pytest

from harness.http import PendingResponse
from harness.provider import Reply


def test_a_key_is_bound_to_its_request_and_its_token(market):
    def call(token, text):
        return token.call(market.service, {"text": text}, idempotencyKey="order-1")

    first = call(market.token, "a").ok()

    assert call(market.token, "a").ok()["chargeId"] == first["chargeId"]
    assert call(market.token, "b").outcome == "idempotency_conflict"
    market.assert_spent("0.01")
    assert call(market.hub.admin.account("1.00").token(), "a").ok()["chargeId"] != first["chargeId"]
    assert call(market.buyer.token(), "a").ok()["chargeId"] != first["chargeId"]
    upstream_keys = [request.headers["Idempotency-Key"] for request in market.provider.requests]
    assert len(set(upstream_keys) - {"order-1"}) == len(upstream_keys) == 3


def test_a_key_conflicts_while_its_first_call_is_in_flight(market, replica):
    with market.provider.stalled():
        first = market.token.send_call(market.service, {"text": "a"}, idempotencyKey="k")
        market.provider.wait_for_requests(1)
        other = market.token.via(replica).call(market.service, {"text": "b"}, idempotencyKey="k")

    assert (first.wait().outcome, other.outcome) == ("ok", "idempotency_conflict")


def test_the_order_of_arguments_does_not_make_another_request(embedded_market):
    token, service = embedded_market.token, embedded_market.service

    first = token.call(service, {"text": "a", "more": 1}, idempotencyKey="k").ok()

    assert token.call(service, {"more": 1, "text": "a"}, idempotencyKey="k").ok()["chargeId"] == first["chargeId"]


def test_a_failed_call_frees_its_key_and_the_provider_sees_the_same_one(market):
    market.provider.script(Reply(503))

    assert market.token.call(market.service, idempotencyKey="k").outcome == "upstream_error"
    assert market.token.call(market.service, idempotencyKey="k").outcome == "ok"

    failed, retried = market.provider.requests
    assert failed.headers["Idempotency-Key"] == retried.headers["Idempotency-Key"]
    market.assert_spent("0.01")


def test_a_repeat_gets_its_result_after_the_budget_is_gone(market):
    token = market.buyer.token("0.01")
    first = token.call(market.service, idempotencyKey="k").ok()

    assert token.call(market.service).outcome == "budget_exceeded"
    assert token.call(market.service, idempotencyKey="k").ok()["chargeId"] == first["chargeId"]


@pytest.mark.parametrize("hang_up", [PendingResponse.close, PendingResponse.half_close, PendingResponse.reset])
def test_a_buyer_who_hangs_up_pays_once_and_can_fetch_the_result(market, hang_up):
    with market.provider.stalled():
        call = market.token.send_call(market.service, {"text": "kept"}, idempotencyKey="k")
        market.provider.wait_for_requests(1)
        hang_up(call.http)
        # A round trip gives the hub its chance to notice.
        market.hub.get("/healthz").ok()

    market.assert_spent("0.01")
    repeat = market.token.call(market.service, {"text": "kept"}, idempotencyKey="k")
    assert repeat.ok()["response"] == {"echo": {"text": "kept"}}
    assert len(market.provider.requests) == 1
    market.assert_spent("0.01")


def test_a_key_survives_a_crash(crashes, store):
    crash = crashes[store]

    repeat = crash.market.token.call(crash.market.service, idempotencyKey="done").ok()

    assert (repeat["chargeId"], repeat["response"]) == (crash.paid_charge_id, {"echo": {}})


def test_a_credit_is_granted_once_for_each_key(hub, replica):
    account = hub.admin.account()

    first = hub.admin.credit(account.name, "2.50", key=account.name).ok()

    assert replica.admin.credit(account.name, "2.50", key=account.name).ok() == first
    assert hub.admin.credit(account.name, "9", key=account.name).error["code"] == "idempotency_conflict"
    assert account.get("/v1/account").ok()["balance"] == "2.500000"
