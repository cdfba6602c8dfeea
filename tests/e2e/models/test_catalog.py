"""Who sees a model, at what rates, and for how long."""

import re
from decimal import Decimal

from harness.market import Market
from harness.mcp import Agent
from harness.waiting import wait_for
from models.mock import ANSWER, USED, ModelServer
from models.sdks import Call, run_sdk
from models.stall import MESSAGES, RATES, WRITER, Stall

DEARER = RATES | {"output": "300.00"}


def listed(client, seller):
    return {model["id"] for model in client.get("/llm/v1/models").ok()["data"] if model["owned_by"] == seller.name}


def output_rate(rates):
    return next(Decimal(rate["price"]) for rate in rates if rate["unit"] == "output")


def test_the_sdks_list_and_fetch_the_models_that_a_token_may_buy(embedded_stall, language):
    stall, market = embedded_stall, embedded_stall.market
    Stall.open(market, "other")
    small, vectors = f"{stall.service}/small", f"{stall.service}/vectors"
    calls = [Call(api, request) for api in ("openai-models", "anthropic-models") for request in ({}, {"model": small})]

    assert run_sdk(language, market.buyer.token(services=[stall.service]), *calls) == [[small, vectors], [small]] * 2


def test_a_private_model_exists_only_for_those_who_are_let_in(market):
    market.provider.default = ModelServer()
    stall = Stall.open(market, models=[WRITER], visibility="private", accounts=[market.buyer.name])
    model, stranger = f"{stall.service}/small", market.hub.admin.account("1.00").token()

    seen = [listed(client, market.seller) for client in (market.token, stranger, market.hub.anonymous)]

    assert seen == [{model}, set(), set()]
    assert [token.get(f"/llm/v1/models/{model}").status for token in (market.token, stranger)] == [200, 404]
    assert [stall.ask("chat", token).status for token in (market.token, stranger)] == [200, 404]


def test_a_search_over_mcp_finds_a_model_with_its_rates(embedded_market):
    word = embedded_market.seller.name.rpartition("-")[2]
    stall = Stall.open(embedded_market, models=[WRITER | {"description": f"Writes {word}"}])

    found = embedded_market.token.tool("list_services", query=f"Writes {word}").ok()["services"]

    [offer] = [offer for offer in found if offer["id"] == stall.service]
    assert output_rate(offer["rates"]) == Decimal(RATES["output"])


def test_a_model_is_sold_at_the_same_rates_after_a_restart(launcher, provider, store):
    provider.default = ModelServer()
    stall = Stall.open(Market.open(launcher.hub(store), provider))
    hub = stall.market.hub
    before = hub.get("/llm/v1/models").ok()
    stall.ask("chat", stream=True)
    stall.assert_charged(USED)

    hub.restart()

    assert hub.get("/llm/v1/models").ok() == before
    stall.ask("messages").ok()
    stall.assert_charged(USED, USED)


def test_a_higher_rate_is_announced_and_a_lower_one_applies_at_once(stall):
    market, cheaper = stall.market, RATES | {"output": "10.00"}
    stall.ask("chat").ok()
    manifest = {"name": "writer", "description": "Models", "kind": "llm", "url": f"{market.provider.url}/v1"}

    published = market.seller.put_service(manifest | {"models": [WRITER | {"perMillion": DEARER}]}).ok()

    [change] = published["priceChanges"]
    assert [output_rate(change[side]) for side in ("fromRates", "toRates")] == [Decimal("150.30"), Decimal("300.00")]
    assert output_rate(market.token.get(f"/llm/v1/models/{stall.service}/small").ok()["rates"]) == Decimal("150.30")
    stall.ask("chat").ok()
    Stall.open(market, models=[WRITER | {"perMillion": cheaper}]).ask("chat").ok()
    market.assert_spent(str(2 * USED.cost() + USED.cost(cheaper)))


def test_the_notice_outlasts_a_new_name_for_the_model(embedded_stall):
    stall = embedded_stall
    stall.ask("chat").ok()
    Stall.open(stall.market, models=[WRITER | {"name": "renamed", "perMillion": DEARER}])
    stall.ask("chat", model=f"{stall.service}/renamed").ok()
    stall.assert_charged(USED, USED)


def test_a_higher_rate_applies_when_the_notice_ends(launcher, provider):
    provider.default = ModelServer()
    stall = Stall.open(Market.open(launcher.hub(STALLAGE_PRICE_NOTICE_SECONDS="1"), provider))
    stall.ask("chat").ok()
    Stall.open(stall.market, models=[WRITER | {"perMillion": DEARER}])
    model = f"/llm/v1/models/{stall.service}/small"
    wait_for(lambda: output_rate(stall.market.token.get(model).ok()["rates"]) == 300, "the rise")
    stall.ask("chat").ok()
    stall.market.assert_spent(str(USED.cost() + USED.cost(DEARER)))


def test_the_demo_sells_a_model_to_a_stock_sdk(launcher):
    demo = launcher.unstarted_hub({}, "demo")
    demo.start()
    agent = Agent(demo.url, wait_for(lambda: re.search(r"STALLAGE_PAY_TOKEN=(\S+)\n", demo.log), "the token")[1])
    before, request = agent.remaining(), {"model": "demo_writer/small", "messages": MESSAGES}
    calls = [Call("openai-models", {}), Call("chat", request), Call("chat", request | {"stream": True})]

    models, whole, streamed = run_sdk("typescript", agent, *calls)

    assert models == ["demo_writer/small"]
    assert "sample" in whole.lower()
    assert streamed == whole
    assert agent.remaining() < before


def test_a_models_name_may_hold_slashes_dots_and_colons(embedded_stall):
    stall = Stall.open(embedded_stall.market, "odd", [WRITER | {"name": "meta/llama-3.1:8b"}])
    model = f"{stall.service}/meta/llama-3.1:8b"
    calls = [Call("openai-models", {"model": model}), Call("chat", stall.request("chat", model=model))]
    assert run_sdk("typescript", stall.market.token, *calls) == [[model], ANSWER]
