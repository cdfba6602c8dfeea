"""A key repeats one request only, down to differences that the receipt's hash does not show."""

import pytest

from harness.market import Market
from harness.provider import ECHO_TOOL

WITH_HEADER = ECHO_TOOL | {"parameters": {"text": {"in": "header", "name": "X-Text"}}}
BEYOND_A_DOUBLE = 1234567890123456789


@pytest.mark.parametrize(
    ("header", "first", "other"), [("Range", "bytes=0-9", "bytes=10-19"), ("X-Text", "one", "two")]
)
def test_another_value_in_a_header_that_the_provider_sees_is_a_conflict(embedded_hub, provider, header, first, other):
    market = Market.open(embedded_hub, provider, tools=[WITH_HEADER])

    def send(value):
        return market.token.proxy(market.service, json={}, headers={"Idempotency-Key": "key", header: value})

    send(first).ok()

    assert send(other).error["code"] == "idempotency_conflict"
    assert send(first).headers["Idempotent-Replayed"] == "true"
    assert [request.headers[header] for request in provider.requests] == [first]
    market.assert_spent("0.01")


def test_large_integers_that_round_to_one_double_are_a_conflict(embedded_market):
    market = embedded_market
    numbers = [BEYOND_A_DOUBLE, BEYOND_A_DOUBLE + 1, BEYOND_A_DOUBLE]

    called = [market.token.call(market.service, {"id": number}, idempotencyKey="call") for number in numbers]
    headers = {"Idempotency-Key": "proxy"}
    proxied = [market.token.proxy(market.service, json={"id": number}, headers=headers) for number in numbers]

    assert [result.outcome for result in called] == ["ok", "idempotency_conflict", "ok"]
    assert [reply.status for reply in proxied] == [200, 409, 200]
    assert [request.json for request in market.provider.requests] == [{"id": BEYOND_A_DOUBLE}] * 2
    market.assert_spent("0.02")
