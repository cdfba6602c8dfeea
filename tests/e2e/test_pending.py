"""A provider that answers 202 and finishes later."""

import pytest

from harness.accounts import funds
from harness.provider import Reply

PENDING = Reply(202, {}, {"X-Payment-Status": "pending"})


def test_a_pending_job_is_held_then_charged_once(market, replica):
    named = Reply(202, {}, {**PENDING.headers, "X-Payment-Intent-Id": "job-7", "Retry-After": "2"})
    market.provider.script(named, named, Reply(json={"done": True}))

    first = market.token.call(market.service).ok()

    assert (first["status"], first["paymentIntentId"], first["retryAfterMs"]) == ("PAYMENT_PENDING", "job-7", 2000)
    assert "idempotencyKey" in first["retryContract"]
    assert "x402Receipt" not in first

    def ask_again():
        return market.token.via(replica).call(market.service, idempotencyKey=first["idempotencyKey"]).ok()

    assert ask_again()["status"] == "PAYMENT_PENDING"
    assert market.buyer.funds() == funds("9.99", held="0.01")
    done = ask_again()
    assert done["response"] == {"done": True}
    assert ask_again()["chargeId"] == done["chargeId"]
    assert len(market.provider.requests) == 3
    assert len({request.headers["Idempotency-Key"] for request in market.provider.requests}) == 1
    market.assert_spent("0.01")


def test_a_pending_job_defaults_to_the_charge_id_and_five_seconds(market):
    market.provider.script(PENDING)

    pending = market.token.call(market.service, idempotencyKey="mine").ok()
    done = market.token.call(market.service, idempotencyKey="mine").ok()

    assert (pending["idempotencyKey"], pending["retryAfterMs"]) == ("mine", 5000)
    assert pending["paymentIntentId"] == done["chargeId"]


def test_a_pending_job_is_polled_by_one_caller_at_a_time(market, replica):
    market.provider.script(PENDING)
    market.token.call(market.service, idempotencyKey="job").ok()

    with market.provider.stalled():
        polls = [
            market.token.via(hub).send_call(market.service, idempotencyKey="job") for hub in [market.hub, replica] * 5
        ]
        market.provider.wait_for_requests(2)

    assert "ok" in [poll.wait().outcome for poll in polls]
    assert len(market.provider.requests) == 2
    market.assert_spent("0.01")


def test_a_pending_job_goes_on_after_polls_that_may_pass(market, replica):
    def poll(hub=market.hub):
        return market.token.via(hub).call(service, idempotencyKey="job").ok()

    service = market.publish("impatient", timeoutMs=1000)
    failures = [*map(Reply, [408, 429, 500, 502, 503, 504]), Reply(json={"half": 1}, cut_off=True)]
    market.provider.script(PENDING, *failures, PENDING)
    charge_id = poll()["chargeId"]

    answers = [poll(replica) for _ in failures]
    with market.provider.stalled():
        answers.append(poll())

    assert {(answer["status"], answer["chargeId"]) for answer in answers} == {("PAYMENT_PENDING", charge_id)}
    assert market.buyer.funds() == funds("9.99", held="0.01")
    done = poll()
    assert (done["status"], done["chargeId"]) == (200, charge_id)
    assert len({request.headers["Idempotency-Key"] for request in market.provider.requests}) == 1
    market.assert_spent("0.01")


def test_a_job_with_no_key_of_the_buyers_goes_on_over_http_after_a_failed_poll(market):
    market.provider.script(PENDING, Reply(503))
    key = {"Idempotency-Key": market.token.proxy(market.service).ok()["idempotencyKey"]}

    assert [market.token.proxy(market.service, headers=key).status for _ in range(2)] == [202, 200]
    assert len({request.headers["Idempotency-Key"] for request in market.provider.requests}) == 1
    market.assert_spent("0.01")


@pytest.mark.parametrize("status", [400, 404, 410])
def test_a_pending_job_that_fails_costs_nothing(market, status):
    market.provider.script(PENDING, Reply(status))

    market.token.call(market.service, idempotencyKey="job").ok()

    assert market.token.call(market.service, idempotencyKey="job").outcome == "upstream_error"
    market.assert_spent("0")


def test_a_202_without_the_pending_header_is_a_result(embedded_market):
    embedded_market.provider.script(Reply(202, {"accepted": True}))

    assert embedded_market.token.call(embedded_market.service).ok()["status"] == 202
    embedded_market.assert_spent("0.01")
