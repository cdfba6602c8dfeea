"""Rate limits, bounded concurrency and the circuit breaker. Every refusal is free and says when to retry."""

import time
from decimal import Decimal

import pytest

from harness.hub import base_settings
from harness.market import Market
from harness.mcp import outcomes
from harness.provider import Reply, echo
from harness.waiting import wait_for

CLOCK_SKEW_SECONDS = 1
OPEN_HOLDS_MAX = 1024


def assert_told_to_wait(replies, status, code):
    assert {(reply.status, reply.error["code"], reply.error["retryable"]) for reply in replies} == {
        (status, code, True)
    }
    assert min(int(reply.headers["Retry-After"]) for reply in replies) >= 1
    assert min(reply.error["retryAfterMs"] for reply in replies) >= 1


@pytest.mark.parametrize("setting", ["STALLAGE_RATE_LIMIT", "STALLAGE_SERVICE_RATE_LIMIT"])
def test_a_burst_past_the_rate_of_an_account_or_a_service_is_refused(launcher, provider, setting):
    market = Market.open(launcher.hub(**{setting: "5"}), provider)
    neighbour = Market.open(market.hub, launcher.provider())

    calls = [market.token.send_proxy(market.service) for _ in range(100)]
    refused = [reply for call in calls if (reply := call.wait()).status != 200]

    assert_told_to_wait(refused, 429, "rate_limited")
    assert len(provider.requests) == 100 - len(refused) > 0
    assert market.seller.funds().earned == len(provider.requests) * Decimal("0.01")
    neighbour.token.call(neighbour.service).ok()


def test_callers_without_a_credential_are_limited_by_their_real_address(launcher, provider):
    market = Market.open(launcher.hub(STALLAGE_ADDRESS_RATE_LIMIT="2"), provider)
    claims = [{"X-Forwarded-For": f"127.0.1.{number}"} for number in range(50)]

    replies = [market.hub.anonymous.proxy(market.service, headers=headers) for headers in claims]

    assert_told_to_wait([reply for reply in replies if reply.status != 402], 429, "rate_limited")
    market.token.call(market.service).ok()
    assert market.hub.ready


def test_a_tokens_rate_holds_across_replicas(market, replica):
    def burst_within_one_minute():
        token, minute = market.buyer.token(ratePerMinute=3), (time.time() - CLOCK_SKEW_SECONDS) // 60
        seen = outcomes(token.via(hub).send_call(market.service) for hub in [market.hub, replica] * 10)
        return (time.time() + CLOCK_SKEW_SECONDS) // 60 == minute and seen

    assert wait_for(burst_within_one_minute, "a burst within one minute") == {"ok": 3, "rate_limited": 17}


def test_calls_to_a_stalled_provider_do_not_pile_up(launcher, provider):
    market = Market.open(launcher.hub(STALLAGE_PROVIDER_CONCURRENCY="8"), provider, timeoutMs=120_000)
    neighbour = Market.open(market.hub, launcher.provider())
    token = market.buyer.token("10")
    memory_bytes = []

    with provider.stalled():
        admitted = [token.send_call(market.service) for _ in range(8)]
        provider.wait_for_requests(8)
        for _ in range(10):
            excess = [token.send_proxy(market.service) for _ in range(500)]
            neighbour.token.call(neighbour.service).ok()
            assert_told_to_wait([call.wait() for call in excess], 503, "unavailable")
            memory_bytes.append(market.hub.metric("process_resident_memory_bytes"))

    assert memory_bytes[-1] < 2 * memory_bytes[4]
    assert outcomes(admitted) == {"ok": 8}
    assert market.buyer.settled_funds().balance == Decimal("9.92")


def test_one_accounts_open_holds_cannot_starve_another(embedded_market):
    market = embedded_market
    service, other_buyer = market.publish("cheap", price="0.0001"), market.hub.admin.account("1.00")

    with market.provider.stalled():
        calls = [market.token.send_call(service) for _ in range(OPEN_HOLDS_MAX)]
        market.provider.wait_for_requests(OPEN_HOLDS_MAX)
        assert_told_to_wait([market.token.proxy(service)], 429, "rate_limited")
        calls.append(other_buyer.token().send_call(service))
        market.provider.wait_for_requests(OPEN_HOLDS_MAX + 1)

    assert outcomes(calls) == {"ok": OPEN_HOLDS_MAX + 1}


def test_the_breaker_spares_a_failing_provider_until_it_recovers(embedded_market):
    market, provider = embedded_market, embedded_market.provider
    provider.default = Reply(500)

    def refusal():
        requests_before, reply = len(provider.requests), market.token.proxy(market.service)
        return len(provider.requests) == requests_before and reply

    assert_told_to_wait([wait_for(refusal, "the breaker to open")], 503, "unavailable")
    provider.default = echo
    market.hub.admin.account("1.00").token().call(market.publish("other", price="0")).ok()
    market.assert_spent("0")

    wait_for(lambda: market.token.call(market.service).outcome == "ok", "the breaker to close")
    market.token.call(market.service).ok()
    market.assert_spent("0.02")


def test_a_buyers_bad_requests_do_not_open_the_breaker(embedded_market):
    embedded_market.provider.default = Reply(422)

    assert {embedded_market.token.call(embedded_market.service).outcome for _ in range(30)} == {"upstream_error"}
    assert len(embedded_market.provider.requests) == 30


def test_with_few_open_files_calls_past_two_fifths_of_them_are_refused(launcher, provider):
    hub = launcher.unstarted_hub(base_settings() | {"STALLAGE_WORKERS": "2"})
    hub.command = ["sh", "-c", 'ulimit -n 500 && exec "$@"', "sh", *hub.command]
    hub.start()
    market = Market.open(hub, provider, price="0.001", timeoutMs=120_000)

    with provider.stalled():
        admitted = [market.token.send_call(market.service) for _ in range(200)]
        provider.wait_for_requests(200)
        assert_told_to_wait([market.token.proxy(market.service) for _ in range(100)], 503, "unavailable")
        assert hub.ready

    assert outcomes(admitted) == {"ok": 200}
    market.assert_spent("0.20")
