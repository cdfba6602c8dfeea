"""A provider's own 402 comes back as information, never as a charge or as the hub's challenge."""

import json

import pytest

from harness.http import encode_header
from harness.provider import Reply

V2_TERMS = {"scheme": "exact", "network": "eip155:84532", "amount": "1111", "asset": "0xA1", "payTo": "0xB1"}
V1_TERMS = {"scheme": "exact", "network": "base-sepolia", "maxAmountRequired": "2222", "asset": "0xA2", "payTo": "0xB2"}

# In the order in which they are read: name, headers, body, and values that must come back.
SOURCES = [
    (
        "payment-required-header",
        {"PAYMENT-REQUIRED": encode_header({"x402Version": 2, "accepts": [V2_TERMS]})},
        {},
        ["1111", "0xB1"],
    ),
    ("v1-body", {}, {"x402Version": 1, "accepts": [V1_TERMS]}, ["2222", "0xB2"]),
    ("www-authenticate", {"WWW-Authenticate": 'X402 amount=3333 chain="base main"'}, {}, ["3333", "base main"]),
    ("x-402-headers", {"X-402-Amount": "4444", "X-402-Chain": "base", "X-402-Recipient": "0xB4"}, {}, ["4444", "0xB4"]),
    ("body-x402", {}, {"x402": {"amount": "5555", "chain": "base", "recipient": "0xB5"}}, ["5555", "0xB5"]),
]


def challenge_from(market, sources):
    headers = {name: value for _, headers, _, _ in sources for name, value in headers.items()}
    body = {name: value for _, _, body, _ in sources for name, value in body.items()}
    market.provider.script(Reply(402, body, headers))
    result = market.token.call(market.service)
    assert result.is_error
    assert "accepts" not in result.data
    return result.data["x402Challenge"]


@pytest.mark.parametrize("position", range(len(SOURCES)), ids=[name for name, *_ in SOURCES])
def test_each_source_is_read_and_outranks_the_later_ones(embedded_market, position):
    name, _, _, values = SOURCES[position]

    alone = challenge_from(embedded_market, [SOURCES[position]])

    assert alone["source"] == name
    assert [value for value in values if value not in json.dumps(alone)] == []
    assert challenge_from(embedded_market, SOURCES[position:]).items() >= alone.items()
    embedded_market.assert_spent("0")


@pytest.mark.parametrize(
    "headers",
    [{"WWW-Authenticate": 'Basic realm="x402"'}, {"WWW-Authenticate": "Bearer x402"}, {"PAYMENT-REQUIRED": "%%%"}, {}],
    ids=["basic", "bearer", "garbled", "bare"],
)
def test_a_402_without_a_challenge_is_a_plain_failure(embedded_market, headers):
    embedded_market.provider.script(Reply(402, {}, headers))

    result = embedded_market.token.call(embedded_market.service)

    assert result.outcome == "upstream_error"
    assert "x402Challenge" not in json.dumps(result.data)
    embedded_market.assert_spent("0")
