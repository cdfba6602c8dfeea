"""Forwarded addresses, trace contexts, and finding a call in the log."""

import json

import pytest

from harness.http import decode_header
from harness.market import Market
from harness.mcp import Agent
from harness.provider import Reply
from harness.waiting import wait_for

TRACEPARENT = f"00-{'1a' * 16}-{'2b' * 8}-01"
# Far more requests than an address that may make one a second gets through.
FLOOD = 40


def is_limited(hub, forwarded_for):
    """Whether a flood is refused in part. `{}` becomes a number that differs in each request."""
    sent = [hub.send("GET", "/v1/catalog", headers={"X-Forwarded-For": forwarded_for.format(n)}) for n in range(FLOOD)]
    return 429 in [pending.wait().status for pending in sent]


@pytest.mark.parametrize("trusted", ["", "192.0.2.0/24"])
def test_a_forwarded_address_is_ignored_unless_the_peer_is_a_trusted_proxy(launcher, trusted):
    hub = launcher.hub(STALLAGE_ADDRESS_RATE_LIMIT="1", STALLAGE_TRUSTED_PROXIES=trusted)

    assert is_limited(hub, "198.51.100.{}")


def test_behind_trusted_proxies_the_client_is_the_last_address_that_is_not_one(launcher):
    hub = launcher.hub(STALLAGE_ADDRESS_RATE_LIMIT="1", STALLAGE_TRUSTED_PROXIES="127.0.0.1,192.0.2.0/24")

    assert not is_limited(hub, "198.51.100.{}")
    assert not is_limited(hub, "203.0.113.{}, 192.0.2.7")
    assert is_limited(hub, "198.51.100.1{}, 203.0.113.200")
    assert is_limited(hub, "2001:db8::{}")
    assert is_limited(hub, "unknown-{}")


def test_forwarded_headers_do_not_change_the_hubs_url(launcher, provider):
    hub = launcher.hub(STALLAGE_TRUSTED_PROXIES="127.0.0.1", STALLAGE_PUBLIC_URL="https://hub.example.com")
    forwarded = {"X-Forwarded-Host": "other.example.com", "X-Forwarded-Proto": "http"}

    challenge = hub.anonymous.proxy(Market.open(hub, provider).service, json={}, headers=forwarded)

    resource = decode_header(challenge.headers["PAYMENT-REQUIRED"])["resource"]
    assert resource["url"].startswith("https://hub.example.com/")


def call_by(route, market, traceparent):
    headers = {"traceparent": traceparent}
    if route == "proxy":
        market.token.proxy(market.service, json={}, headers=headers)
    elif route == "mcp":
        Agent(market.hub.url, market.token.jwt, headers=headers).call(market.service)
    else:
        arguments = {"serviceId": market.service, "tool": "echo", "arguments": {}}
        market.token.rpc("tools/call", {"name": "call_service", "arguments": arguments, "_meta": headers})
    (received,) = market.provider.requests
    return received.headers


@pytest.mark.parametrize("route", ["proxy", "mcp", "mcp-meta"])
@pytest.mark.parametrize(("status", "outcome", "micros"), [(200, "charged", 10_000), (500, "upstream_error", 0)])
def test_a_charge_id_finds_the_call_and_its_trace_in_the_log(embedded_market, route, status, outcome, micros):
    market = embedded_market
    market.provider.script(Reply(status, json={}))

    received = call_by(route, market, TRACEPARENT)

    def logged():
        whole_lines = market.hub.log.split("\n")[:-1]
        return [json.loads(line) for line in whole_lines if received["X-Charge-Id"] in line]

    (record,) = wait_for(logged, "the call's line in the log")
    expected = {"outcome": outcome, "micros": micros, "buyer": market.buyer.name, "service": market.service}
    assert record.items() >= expected.items()
    assert record["traceparent"] == received["traceparent"] == TRACEPARENT


def test_a_malformed_trace_context_is_dropped(embedded_market):
    assert "traceparent" not in call_by("proxy", embedded_market, "not-a-trace")
