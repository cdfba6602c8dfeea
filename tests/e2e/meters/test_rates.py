"""Catalogs and price notices show rates."""

import pytest

from books.actions import cli_of
from books.test_webhooks import Receiver
from harness.provider import ECHO_TOOL, Reply
from meters.stall import METER, WITHHELD, counted, sold, takes
from providers.shop import own_endpoint

BASE = {"unit": "call", "price": "0.010000", "per": 1}
TOKENS = METER | {"unit": "tokens", "price": "0.60", "per": 10**6}


def rates(price):
    return [BASE, {"unit": "tokens", "price": price, "per": 10**6}]


def sell(stall, **meter):
    return stall.sell(meters=[TOKENS | meter], ceiling="1.00")


def offer(stall):
    [tool] = stall.token.tool("describe_service", serviceId=stall.service).ok()["tools"]
    return tool


@pytest.fixture
def bought_once(each_stall):
    """From here on a rise needs notice."""
    sell(each_stall)
    assert each_stall.buy_reply("mcp", counted(10_000)) == sold("0.016")
    return each_stall


def test_the_catalog_shows_the_base_and_the_rates_and_keeps_the_ceiling_apart(stall):
    sell(stall)

    listed = stall.hub.get(f"/v1/catalog/{stall.service}").ok()
    [found] = stall.token.tool("list_services", query=stall.seller.name).ok()["services"][:1]

    for service in [listed, found]:
        assert (service["pricePerCall"], service["rates"]) == ("0.010000", rates("0.600000"))
    for tool in [*listed["tools"], offer(stall)]:
        assert (tool["price"], tool["rates"], tool["ceiling"]) == ("0.010000", rates("0.600000"), "1.000000")


def test_people_and_agents_read_the_rate_wherever_the_price_is_shown(stall):
    sell(stall)
    shown = {
        "command line": cli_of(stall.token).output("service", "describe", stall.service),
        "page": stall.hub.get(f"/catalog/{stall.service}").text,
        "own endpoint": str(own_endpoint(stall.token, stall.service).tools()["echo"]),
    }
    assert [place for place, words in shown.items() if "0.6" not in words or "tokens" not in words] == []


def test_a_flat_price_has_no_rates_and_a_chosen_one_lists_each_choice(stall):
    stall.sell()
    assert not {"rates", "ceiling"} & offer(stall).keys()

    by_size = {"argument": "size", "prices": {"large": "0.20"}}
    stall.sell_tool(priceBy=by_size, input=takes(size={"type": "string"}))

    assert offer(stall)["rates"] == [BASE, {"unit": "call with size=large", "price": "0.200000", "per": 1}]


def test_a_notice_shows_each_old_and_new_rate_and_the_old_one_holds(bought_once, launcher):
    stall = bought_once
    stall.buyer.charges(1)
    receiver = Receiver(launcher, stall.buyer, events=["price.changed"])

    [change] = sell(stall, price="60")["priceChanges"]

    assert (change["fromRates"], change["toRates"]) == (rates("0.600000"), rates("60.000000"))
    assert (offer(stall)["rates"], offer(stall)["nextPrice"]["rates"]) == (change["fromRates"], change["toRates"])
    [told] = receiver.events(1)["price.changed"]
    assert all(price in str(told) for price in ["0.600000", "60.000000"])
    assert stall.call() == sold("0.016")


@pytest.mark.parametrize(
    "meters",
    [
        [TOKENS | {"per": 1000}],
        [TOKENS | {"unit": "words", "price": "60"}],
        [TOKENS | {"pointer": "/usage/m", "price": "60"}],
        [TOKENS, TOKENS],
        [TOKENS, {"argument": "text", "price": "0.01"}],
    ],
    ids=["smaller-lot", "renamed", "moved", "twice", "argument"],
)
def test_a_rise_by_any_means_waits_for_its_notice(stall, meters):
    sell(stall)
    stall.buy_reply("mcp", Reply(json={"usage": {"n": 10_000, "m": 10_000}}))

    assert stall.sell(meters=meters, ceiling="1.00")["priceChanges"]
    assert stall.buy("mcp", text="hello") == sold("0.016")


def test_a_cut_applies_at_once(bought_once):
    sell(bought_once, price="0.30")
    assert bought_once.call() == sold("0.013")


@pytest.mark.parametrize("mended", [{"pointer": "/usage/total"}, {"also": ["/usage/total"]}], ids=["pointer", "also"])
@pytest.mark.parametrize("unit", [{}, {"unit": "tokens"}], ids=["unnamed", "named"])
def test_mending_a_pointer_is_no_rise_and_applies_at_once(stall, unit, mended):
    stall.sell(meters=[METER | unit], ceiling="1.00")
    stall.buy_reply("mcp", counted(1))
    assert stall.buy_reply("mcp", Reply(json={"usage": {"total": 500}})) == WITHHELD

    published = stall.sell(meters=[METER | unit | mended], ceiling="1.00")

    assert not published.get("priceChanges")
    assert "nextPrice" not in offer(stall)
    assert stall.call() == sold("0.51")


def test_a_pointer_can_be_mended_while_a_rise_waits(bought_once):
    sell(bought_once, price="60")
    sell(bought_once, price="60", pointer="/total")
    assert bought_once.buy_reply("mcp", Reply(json={"total": 10_000})) == sold("0.016")


def test_a_rise_for_one_choice_waits_for_its_notice(stall):
    def sell_large_at(price, **schema):
        tool = {"priceBy": {"argument": "size", "prices": {"small": "0.02", "large": price}}}
        return stall.sell(tools=[ECHO_TOOL | tool | {"input": takes(size={"type": "string", **schema})}])

    sell_large_at("0.20", default="small")
    assert stall.call() == sold("0.02")

    sell_large_at("0.20", default="large")
    assert stall.call() == sold("0.02")
    [change] = sell_large_at("0.30", default="small")["priceChanges"]
    assert (change["fromRates"][-1]["price"], change["toRates"][-1]["price"]) == ("0.200000", "0.300000")
    assert stall.call({"size": "large"}) == sold("0.20")
