"""Once a service has sold, a price rise waits for its notice, however its tools and meters are rearranged."""

import pytest

from harness.provider import ECHO_TOOL, Reply

ANY_CITY = ECHO_TOOL | {
    "path": "/forecast/{city}",
    "input": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
}


def dear_tool(path):
    return ECHO_TOOL | {"name": "dear", "path": path, "price": "0.30"}


def charged(market, service, path="/echo"):
    reply = market.token.proxy(service, path, json={})
    reply.ok()
    return reply.headers["X-Amount-USDC"]


@pytest.mark.parametrize(
    ("before", "after", "path"),
    [
        (ECHO_TOOL, [ECHO_TOOL, dear_tool("/echo")], "/echo"),
        (ANY_CITY, [ANY_CITY, dear_tool("/forecast/london")], "/forecast/london"),
        (ECHO_TOOL, [dear_tool("/Echo")], "/echo"),
    ],
    ids=["same-path", "narrower-path", "other-case"],
)
def test_a_dearer_tool_that_takes_over_a_path_is_announced_and_waits(embedded_market, before, after, path):
    market = embedded_market
    service = market.publish("routes", tools=[before])
    assert charged(market, service, path) == "0.010000"

    published = market.seller.put_service(market.provider.manifest(name="routes", tools=after)).ok()

    assert [(change["from"], change["to"]) for change in published["priceChanges"]] == [("0.010000", "0.300000")]
    assert charged(market, service, path) == "0.010000"


def test_a_dearer_tool_on_a_path_of_its_own_has_its_price_at_once(embedded_market):
    assert charged(embedded_market, embedded_market.service) == "0.010000"

    service = embedded_market.publish("mock", tools=[ECHO_TOOL, dear_tool("/other")])

    assert [charged(embedded_market, service, path) for path in ("/echo", "/other")] == ["0.010000", "0.300000"]


def test_a_lower_ceiling_in_between_does_not_bring_a_dearer_meter_forward(embedded_market):
    market = embedded_market
    market.provider.default = Reply(json={"units": 1})

    for unit_price, ceiling in [("0.001", "0.30"), ("0.2", "0.29"), ("0.2", "0.30")]:
        service = market.publish("metered", meters=[{"pointer": "/units", "price": unit_price}], ceiling=ceiling)
        assert charged(market, service) == "0.011000"
