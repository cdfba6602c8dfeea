"""Meters, free tools, trials and the notice before a rise."""

from decimal import Decimal

import pytest

from harness.market import Market
from harness.mcp import outcomes
from harness.provider import ECHO_TOOL, Reply
from harness.waiting import wait_for
from providers.mcp_server import text

METERED = {
    "meters": [{"pointer": "/usage/tokens", "price": "0.002", "per": 1000}, {"header": "X-Pages", "price": "0.03"}],
    "ceiling": "0.50",
}


def price_paid(token, service, tool="echo"):
    return Decimal(token.call(service, tool=tool).ok()["amountUsdc"])


@pytest.mark.parametrize(
    ("tokens", "pages", "price"),
    [
        (1500, "2", "0.073"),
        ("1500", "0.5", "0.028"),
        (10**30, "0", "0.50"),
        (-5, "2", "0.07"),
        (1500, "NaN", "0.013"),
    ],
)
def test_a_metered_call_costs_its_base_and_its_use_under_the_ceiling(embedded_market, tokens, pages, price):
    market = embedded_market
    market.provider.script(Reply(json={"usage": {"tokens": tokens}}, headers={"X-Pages": pages}))
    assert price_paid(market.token, market.publish("metered", **METERED)) == Decimal(price)
    market.assert_spent(price)


def test_the_ceiling_is_held_while_the_call_runs(market):
    service = market.publish("metered", **METERED)
    market.provider.script(*[Reply(json={"usage": {"tokens": 0}})] * 2)
    with market.provider.stalled():
        running = [market.token.send_call(service) for _ in range(2)]
        market.provider.wait_for_requests(2)
        assert market.buyer.funds().held == 1
        assert market.token.call(service).outcome == "budget_exceeded"
    assert outcomes(running) == {"ok": 2}
    assert market.token.call(service, maxPrice="0.49").outcome == "price_too_high"
    market.assert_spent("0.02")


def test_a_meter_reads_an_mcp_tools_result(shop, session_server):
    session_server.add("work", lambda _call: {"content": [text("done")], "structuredContent": {"rows": 4}})
    manifest = shop.try_import(source=session_server.url, price="0").ok()["manifest"]
    manifest |= {"meters": [{"pointer": "/structuredContent/rows", "price": "0.01"}], "ceiling": "0.10"}
    assert price_paid(shop.market.token, shop.market.seller.publish(manifest), "work") == Decimal("0.04")


def test_a_free_tool_needs_no_token_and_its_paid_neighbour_does(embedded_market):
    tools = [ECHO_TOOL, {"name": "status", "path": "/status", "price": "0"}]
    service, anyone = embedded_market.publish("mixed", tools=tools, **METERED), embedded_market.hub.anonymous
    assert price_paid(anyone, service, "status") == 0
    assert [anyone.proxy(service, "/status", "GET").status, anyone.proxy(service).status] == [200, 402]


def test_a_trial_is_counted_for_each_account_over_tokens_and_replicas(market, replica):
    service, penniless = market.publish("trial", trialCalls=3), market.hub.admin.account()
    market.provider.script(Reply(500))
    assert market.token.call(service).outcome == "upstream_error"
    tokens = [penniless.token(), penniless.token().via(replica)]
    assert outcomes(token.send_call(service) for token in tokens * 4) == {"ok": 3, "insufficient_balance": 5}
    assert [price_paid(market.token, service) for _ in range(4)] == [0, 0, 0, Decimal("0.01")]


def test_a_price_is_free_to_change_until_another_account_has_bought(embedded_market):
    market = embedded_market
    market.hub.admin.credit(market.seller.name, "1").ok()
    market.seller.token().call(market.service).ok()
    assert price_paid(market.token, market.publish("mock", price="0.05")) == Decimal("0.05")


def test_a_rise_is_announced_and_a_cut_is_immediate(market, replica):
    token = market.token.via(replica)
    token.call(market.service).ok()
    [change] = market.seller.put_service(market.provider.manifest(price="0.05")).ok()["priceChanges"]
    assert price_paid(token, market.service) == Decimal("0.01")
    [offer] = token.tool("describe_service", serviceId=market.service).ok()["tools"]
    assert offer["nextPrice"] == {"price": "0.050000", "effectiveAt": change["effectiveAt"]}
    assert price_paid(token, market.publish("mock", price="0.005")) == Decimal("0.005")


@pytest.mark.parametrize("dodge", ["rename", "delete", "meter"])
def test_the_notice_outlasts_a_new_name_a_deletion_and_a_new_meter(embedded_market, dodge):
    market, tool = embedded_market, "renamed" if dodge == "rename" else "echo"
    market.token.call(market.service).ok()
    if dodge == "delete":
        market.seller.delete("/v1/services/mock").ok()
    market.publish("mock", tools=[ECHO_TOOL | {"name": tool}], **(METERED if dodge == "meter" else {"price": "0.05"}))
    market.provider.script(Reply(headers={"X-Pages": "5"}))
    assert price_paid(market.token, market.service, tool) == Decimal("0.01")


def test_a_rise_takes_effect_when_the_notice_ends(launcher, provider):
    market = Market.open(launcher.hub(STALLAGE_PRICE_NOTICE_SECONDS="1"), provider)
    market.token.call(market.service).ok()
    market.publish("mock", price="0.05")
    wait_for(lambda: market.hub.get(f"/v1/catalog/{market.service}").ok()["pricePerCall"] == "0.050000", "the rise")
    assert price_paid(market.token, market.service) == Decimal("0.05")


def test_a_coming_auto_pay_is_announced_and_not_shown_as_in_force(embedded_market):
    market = embedded_market
    market.token.call(market.service).ok()
    market.publish("mock", autoPay="0.05")
    market.hub.admin.post(f"/v1/reviews/{market.service}/approve", json={"version": 2}).ok()

    shown = market.token.tool("describe_service", serviceId=market.service).ok()

    [tool] = shown["tools"]
    assert (shown.get("needsAutoPay", False), tool["price"], tool["nextPrice"]["price"]) == (
        False,
        "0.010000",
        "0.060000",
    )
    market.token.call(market.service).ok()
