"""The paid call for ordinary HTTP programs."""

import pytest

from harness.http import decode_header, encode_header
from harness.market import Market
from harness.mcp import Agent
from harness.provider import Reply


def test_the_providers_reply_comes_back_with_a_receipt(market):
    market.provider.script(Reply(201, body=b"\x89PNG\xff\x00", headers={"Content-Type": "image/png"}))

    reply = market.token.proxy(market.service, json={"text": "hi"})

    assert (reply.status, reply.body, reply.headers["Content-Type"]) == (201, b"\x89PNG\xff\x00", "image/png")
    assert reply.headers["X-Amount-Usdc"] == "0.010000"
    assert decode_header(reply.headers["PAYMENT-RESPONSE"])["transaction"] == reply.headers["X-Charge-Id"]
    assert market.provider.requests[0].json == {"text": "hi"}
    market.assert_spent("0.01")


def test_the_idempotency_key_header_replays_the_reply(market):
    def call(text):
        return market.token.proxy(market.service, json={"text": text}, headers={"Idempotency-Key": "k"})

    first, repeat = call("a"), call("a")

    assert (repeat.body, repeat.headers["X-Charge-Id"]) == (first.body, first.headers["X-Charge-Id"])
    assert call("b").error["code"] == "idempotency_conflict"
    market.assert_spent("0.01")


def test_a_provider_cannot_speak_as_the_hub(embedded_market):
    names = ["Set-Cookie", "X-Charge-Id", "PAYMENT-RESPONSE", "PAYMENT-REQUIRED", "Cache-Control", "WWW-Authenticate"]
    embedded_market.provider.script(Reply(body=b"<script></script>", headers=dict.fromkeys(names, "forged")))

    reply = embedded_market.token.proxy(embedded_market.service)

    assert reply.status == 200
    assert "forged" not in str(reply.headers)
    assert reply.headers["X-Content-Type-Options"] == "nosniff"
    assert "no-store" in reply.headers["Cache-Control"]
    assert "sandbox" in reply.headers["Content-Security-Policy"]


@pytest.mark.parametrize("status", [401, 402])
def test_a_providers_demand_for_login_or_payment_becomes_502(embedded_market, status):
    demands = {"WWW-Authenticate": "Basic", "PAYMENT-REQUIRED": encode_header({"x402Version": 2, "accepts": []})}
    embedded_market.provider.script(Reply(status, {}, demands))

    reply = embedded_market.token.proxy(embedded_market.service)

    assert reply.status == 502
    assert [name for name in demands if name in reply.headers] == []
    embedded_market.assert_spent("0")


@pytest.mark.parametrize(("method", "path"), [("POST", "/admin"), ("DELETE", "/echo"), ("POST", "/echo/../admin")])
def test_only_declared_tools_can_be_reached(embedded_market, method, path):
    token, service = embedded_market.token, embedded_market.service

    assert token.proxy(service, path, method).status in range(400, 500)
    assert token.tool("call_service", serviceId=service, path=path, method=method).is_error
    assert embedded_market.provider.requests == []


def test_an_unpaid_call_gets_a_challenge(embedded_market):
    reply = embedded_market.hub.anonymous.proxy(embedded_market.service)

    assert reply.status == 402
    assert "no-store" in reply.headers["Cache-Control"]
    challenge = decode_header(reply.headers["PAYMENT-REQUIRED"])
    (terms,) = challenge["accepts"]
    assert challenge["x402Version"] == 2
    assert (terms["scheme"], terms["network"], terms["amount"]) == ("batch-settlement", "stallage:main", "10000")
    assert terms["maxTimeoutSeconds"] >= 30
    assert isinstance(terms["extra"], dict)
    assert embedded_market.provider.requests == []


def test_challenges_name_the_configured_url_whatever_the_request_says(launcher, provider):
    market = Market.open(launcher.hub(STALLAGE_PUBLIC_URL="https://hub.example"), provider)
    forwarded = {"X-Forwarded-Host": "other.example", "X-Forwarded-Proto": "http", "Forwarded": "host=other.example"}
    agent = Agent(market.hub.url, headers={"Host": "hub.example", **forwarded})

    proxied = agent.proxy(market.service, headers={"Host": "other.example", **forwarded})

    for challenge in [decode_header(proxied.headers["PAYMENT-REQUIRED"]), agent.call(market.service).data]:
        assert challenge["resource"]["url"].startswith("https://hub.example/")
        assert "other.example" not in str(challenge)
