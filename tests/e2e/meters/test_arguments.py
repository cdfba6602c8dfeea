"""What billing depends on cannot be dodged: fixed fields, prices that follow arguments, and holds."""

from decimal import Decimal

import pytest

from harness.http import decode_header
from harness.provider import ECHO_TOOL, Reply
from meters.replies import JSON, streamed
from meters.stall import METER, METERED, REFUSED, counted, free, sold, takes
from providers.mcp_server import text
from providers.streams import event

TEXT, INTEGER = {"type": "string"}, {"type": "integer"}
NUMBER_OR_TEXT = {"type": ["integer", "string"]}
FORM = "application/x-www-form-urlencoded"
FIXED = {"model": "small", "options": {"usage": True}}
BY_SIZE = {"argument": "size", "prices": {"small": "0.02", "large": "0.20"}}
BY_LIMIT = {"meters": [METER | {"atMost": {"argument": "max_tokens"}}], "input": takes(max_tokens=INTEGER)}


def test_fixed_fields_are_added_and_the_rest_is_kept(stall, route):
    stall.sell_tool(fixed=FIXED)
    others = {"text": "hi", "seed": 2**63 + 1, "tags": [None, 0.1]}

    for sent in [{}, {"model": "small"}, {"model": None, "options": None}, {"options": {}}]:
        assert stall.buy(route, **sent, **others) == sold("0.01")
        assert stall.provider.requests[-1].json == FIXED | others
    stall.buy(route, options={"other": 1})
    assert stall.provider.requests[-1].json["options"] == {"other": 1, "usage": True}


def test_fixed_fields_are_added_to_an_empty_body_and_on_a_services_own_endpoint(stall):
    stall.sell_tool(fixed=FIXED)
    assert [stall.proxy(), stall.call_own_endpoint()] == [sold("0.01")] * 2
    assert [request.json for request in stall.provider.requests] == [FIXED] * 2


def test_another_value_for_a_fixed_field_is_refused(stall, route):
    stall.sell_tool(fixed=FIXED)
    dodges = [{"model": "large"}, {"model": ["small"]}, {"Model": "large"}, {"option\u017f": {"usage": False}}]
    dodges += [{"options": options} for options in [{"usage": False}, {"usage": 1}, {"USAGE": False}, [], "none"]]

    assert [stall.buy(route, **dodge) for dodge in dodges] == [REFUSED] * len(dodges)
    assert stall.provider.requests == []


def test_a_fixed_field_satisfies_a_schema_that_requires_it_or_does_not_know_it(stall, route):
    stall.sell_tool(fixed=FIXED, input=takes(model=TEXT) | {"required": ["model"], "additionalProperties": False})
    assert stall.buy(route) == sold("0.01")
    assert stall.provider.requests[-1].json == FIXED


def test_a_fixed_field_goes_where_its_parameter_says(stall):
    parameters = {"tier": {"in": "header", "name": "X-Tier"}}
    stall.sell_tool(method="GET", fixed={"usage": True, "tier": "low"}, parameters=parameters)

    assert [stall.proxy("/echo?text=a%20b&usage=true", "GET"), stall.call({"text": "a b"})] == [sold("0.01")] * 2
    assert stall.proxy("/echo?usage=false", "GET") == REFUSED
    assert stall.proxy("/echo", "GET", headers={"X-Tier": "high"}) == REFUSED
    sent = [(request.query, request.headers["X-Tier"]) for request in stall.provider.requests]
    assert sent == [({"text": ["a b"], "usage": ["true"]}, "low")] * 2


def test_a_fixed_field_leaves_a_proxied_query_in_the_query(stall):
    stall.sell_tool(fixed={"model": "small"})
    assert stall.proxy("/echo?api-version=2", json={"text": "hi"}) == sold("0.01")
    [request] = stall.provider.requests
    assert (request.query, request.json) == ({"api-version": ["2"]}, {"text": "hi", "model": "small"})


def test_a_fixed_field_does_not_cost_a_long_integer_its_digits(stall):
    stall.sell_tool(fixed={"model": "small"})
    bought = stall.buy("proxy", seed=10**30 + 1)
    assert bought == REFUSED or stall.provider.requests[-1].json["seed"] == 10**30 + 1


def test_a_fixed_field_reaches_an_mcp_provider(stall, route):
    server = stall.sell_mcp_tool(lambda _call: {"content": [text("done")]}, fixed=FIXED)
    assert [stall.buy(route, model="large"), stall.buy(route)] == [REFUSED, sold("0.01")]
    assert [call.params["arguments"] for call in server.calls] == [FIXED]


def test_a_buyer_cannot_turn_off_the_report_of_use(stall):
    def reports_if_asked(request):
        is_asked = request.json.get("stream_options", {}).get("include_usage")
        return streamed(event({"text": "the goods"}), *[event({"usage": {"n": 500}})] * bool(is_asked))

    stall.sell_tool(**METERED, fixed={"stream_options": {"include_usage": True}})
    stall.provider.default = reports_if_asked
    assert stall.buy("proxy", stream=True) == sold("0.51")
    assert stall.buy("proxy", stream=True, stream_options={"include_usage": False}) == REFUSED


def test_a_price_follows_an_argument(stall, route):
    stall.sell_tool(priceBy=BY_SIZE, input=takes(size=TEXT))
    bought = [stall.buy(route, size=size) for size in ["small", "large", "huge", "Large", "large ", ""]]
    assert bought == [sold("0.02"), sold("0.20"), *[REFUSED] * 4]
    assert b"small, large" in bought[2].seen
    assert stall.buy(route) == sold("0.01")


def test_an_argument_that_is_left_out_is_priced_at_its_default(stall, route):
    stall.sell_tool(priceBy=BY_SIZE, input=takes(size={"type": ["string", "null"], "default": "large"}))
    assert [stall.buy(route), stall.buy(route, size=None)] == [sold("0.20")] * 2


@pytest.mark.parametrize(("kind", "value", "written"), [("boolean", True, "true"), ("integer", 1024, "1024")])
def test_a_price_follows_a_number_or_a_flag_in_a_query(stall, kind, value, written):
    by_value = {"argument": "hd", "prices": {written: "0.20"}}
    stall.sell_tool(method="GET", priceBy=by_value, input=takes(hd={"type": kind}))
    assert [stall.call({"hd": value}), stall.proxy(f"/echo?hd={written}", "GET")] == [sold("0.20")] * 2


def test_a_price_follows_a_nested_argument_however_its_name_is_spelt(stall, route):
    stall.sell_tool(priceBy=BY_SIZE | {"argument": "/image/size"}, input=takes(image=takes(size=TEXT)))
    assert stall.buy(route, image={"size": "large"}) == sold("0.20")
    assert stall.buy(route, image={"Size": "large"}) == REFUSED
    assert stall.buy(route, **{"/image/size": "small", "image": {"size": "large"}}) in [sold("0.20"), REFUSED]


def test_a_chosen_base_and_a_meter_add_up(stall, route):
    stall.sell_tool(**METERED, priceBy=BY_SIZE, input=takes(size=TEXT))
    assert stall.buy_reply(route, counted(500), size="large") == sold("0.70")


def test_a_free_base_does_not_make_the_priced_choices_free(stall):
    stall.sell_tool(price="0", priceBy=BY_SIZE, input=takes(size=TEXT))
    assert stall.hub.anonymous.proxy(stall.service, json={"size": "large"}).status == 402
    assert [stall.buy("proxy", size="large"), stall.buy("proxy")] == [sold("0.20"), sold("0")]


def test_a_limit_is_compared_with_the_chosen_price(stall):
    stall.sell_tool(priceBy=BY_SIZE, input=takes(size=TEXT))
    calls = [stall.token.call(stall.service, {"size": size}, maxPrice="0.02") for size in ["small", "large"]]
    assert [call.outcome for call in calls] == ["ok", "price_too_high"]


PINNED = {
    "const": {"input": takes(size={"const": "small"})},
    "enum": {"input": takes(size={"enum": ["small"]})},
    "fixed": {"input": takes(size=TEXT), "fixed": {"size": "small"}},
    "priceBy": {"input": takes(size=TEXT), "priceBy": BY_SIZE},
}
DODGES = {
    "twice": ("", JSON, '{"size":"large","size":"small"}'),
    "twice-escaped": ("", JSON, r'{"\u0073ize":"large","size":"small"}'),
    "other-case": ("", JSON, '{"size":"small","SIZE":"large"}'),
    "in-the-query": ("?size=large", JSON, '{"size":"small"}'),
    "other-case-in-the-query": ("?Size=large", JSON, "{}"),
    "bracketed": ("?size[]=large", JSON, "{}"),
    "in-a-list": ("", JSON, '[{"size":"large"}]'),
    "as-a-text": ("", JSON, r'"{\"size\":\"large\"}"'),
    "two-documents": ("", JSON, '{"size":"small"}{"size":"large"}'),
    "lenient-json": ("", "text/plain", "{size:'large'}"),
    "after-a-mark": ("", "text/plain", '\ufeff{"size":"large"}'),
    "utf-16": ("", f"{JSON}; charset=utf-16", '{"size":"large"}'.encode("utf-16")),
    "xml": ("", "application/xml", "<size>large</size>"),
    "twice-in-a-form": ("", FORM, "size=large&size=small"),
    "json-after-a-mark-as-a-form": ("", FORM, '\ufeff{"size":"large"}'),
    "utf-16-json-as-a-form": ("", FORM, '{"size":"large"}'.encode("utf-16")),
    "json-before-a-form": ("", FORM, '{"size":"large"}&size=small'),
}


@pytest.mark.parametrize("pinned", PINNED)
def test_a_request_that_can_be_read_in_two_ways_is_refused(stall, pinned):
    stall.sell_tool(**PINNED[pinned])

    bought = {
        name: stall.proxy(f"/echo{query}", body=body, headers={"Content-Type": media_type})
        for name, (query, media_type, body) in DODGES.items()
    }

    assert {name: one for name, one in bought.items() if one != REFUSED} == {}
    assert stall.proxy(json={"size": "small"}).outcome == "ok"


def test_a_form_hidden_in_json_reaches_the_provider_as_json(stall):
    stall.sell_tool(**PINNED["priceBy"])
    body = '{"size":"small","text":"&size=large&"}'
    assert stall.proxy(body=body, headers={"Content-Type": FORM}) == sold("0.02")
    assert stall.provider.requests[-1].headers["Content-Type"] == JSON


@pytest.mark.parametrize(
    ("schema", "value", "count"),
    [
        (INTEGER, 7, 7),
        (INTEGER, 0, 0),
        ({"type": "number"}, 2.5, 2.5),
        (TEXT, "blåbær 😀", 8),
        (TEXT, "500", 3),
        ({"type": "array", "items": TEXT}, ["a", "b,c", "a"], 3),
    ],
    ids=["integer", "zero", "fraction", "text", "digits", "list"],
)
@pytest.mark.parametrize("method", ["GET", "POST"])
def test_a_meter_counts_an_argument(stall, method, schema, value, count):
    stall.sell_tool(method=method, input=takes(n=schema), meters=[{"argument": "n", "price": "0.01"}], ceiling="1.00")
    called = stall.call({"n": value})
    request = stall.provider.requests[-1]
    proxied = stall.proxy(request.target, method, body=request.body, headers={"Content-Type": JSON})
    assert called == proxied == sold((1 + Decimal(count)) / 100)


def test_an_argument_that_is_missing_negative_or_over_the_ceiling_is_refused(stall, route):
    stall.sell_tool(input=takes(n=INTEGER), meters=[{"argument": "n", "price": "0.01"}], ceiling="1.00")
    wrong = [{}, {"n": -1}, {"n": "9"}, {"n": None}, {"n": 100}, {"n": 2**63}]
    assert [stall.buy(route, **arguments) for arguments in wrong] == [REFUSED] * len(wrong)
    assert stall.provider.requests == []
    assert stall.buy(route, n=99) == sold("1.00")


def test_a_small_budget_buys_a_small_request(stall, route):
    stall.sell_tool(**BY_LIMIT, ceiling="0.50")
    stall.token = stall.buyer.token("0.25")
    stall.provider.default = counted(1)
    bought = [stall.buy(route, max_tokens=1), stall.buy(route, max_tokens=300), stall.buy(route)]
    assert bought == [sold("0.011"), free("budget_exceeded"), free("budget_exceeded")]


def test_a_request_for_more_than_the_ceiling_pays_for_is_refused(stall, route):
    stall.sell_tool(**BY_LIMIT, price="0", ceiling="0.01")
    bought = [stall.buy(route, max_tokens=limit) for limit in [100_000, 11, -1]]
    assert bought == [REFUSED] * 3
    assert b"max_tokens" in bought[0].seen
    assert stall.provider.requests == []


def test_a_bound_of_zero_does_not_buy_use_for_nothing(stall, route):
    """Many servers take a limit of 0 for no limit."""
    stall.sell_tool(**BY_LIMIT, price="0", ceiling="1.00")
    assert stall.buy_reply(route, counted(500), max_tokens=0) == REFUSED


def test_the_hold_follows_the_request_and_the_charge_never_passes_it(each_stall):
    stall, bound = each_stall, {"argument": "max_tokens", "perRequestByte": 2}
    stall.sell_tool(input=BY_LIMIT["input"], meters=[METER | {"atMost": bound}], ceiling="1.00")
    stall.provider.script(counted(5), counted(900))
    body = '{"max_tokens":100}'
    most = Decimal("0.01") + Decimal(100 + 2 * len("/echo" + body)) / 1000

    with stall.provider.stalled():
        call = stall.token.send_proxy(stall.service, body=body, headers={"Content-Type": JSON})
        stall.provider.wait_for_requests(1)
        assert stall.buyer.funds().held == most

    assert call.wait().headers["X-Amount-Usdc"] == "0.015000"
    assert stall.proxy(body=body, headers={"Content-Type": JSON}) == sold(most)


def test_a_meter_with_no_bound_keeps_the_hold_at_the_ceiling(stall, route):
    stall.sell_tool(**BY_LIMIT | {"meters": [*BY_LIMIT["meters"], {"header": "X-Pages", "price": "0.10"}]}, ceiling="1")
    reply = Reply(json={"usage": {"n": 1}}, headers={"X-Pages": "5"})
    assert stall.buy_reply(route, reply, max_tokens=1) == sold("0.511")


def test_a_challenge_asks_for_the_price_of_this_request(stall):
    stall.sell_tool(priceBy=BY_SIZE, input=takes(size=TEXT))
    for size, amount in [("small", "20000"), ("large", "200000")]:
        asked = stall.hub.anonymous.proxy(stall.service, json={"size": size})
        assert {offer["amount"] for offer in decode_header(asked.headers["PAYMENT-REQUIRED"])["accepts"]} == {amount}


TWINS = {
    "const": lambda model: {"input": takes(model={"const": model}) | {"required": ["model"]}},
    "optional-const": lambda model: {"input": takes(model={"const": model})},
    "enum": lambda model: {"input": takes(model={"enum": [model]}) | {"required": ["model"]}},
    "fixed": lambda model: {"fixed": {"model": model}},
}


@pytest.mark.parametrize("order", [1, -1], ids=["cheap-first", "dear-first"])
@pytest.mark.parametrize("pin", TWINS)
def test_tools_on_one_path_are_charged_by_the_model_that_is_asked_for(stall, pin, order):
    prices = {"small": "0.02", "medium": "0.05", "large": "0.20"}
    tools = [ECHO_TOOL | {"name": model, "price": price} | TWINS[pin](model) for model, price in prices.items()]
    stall.sell(tools=tools[::order])

    for model, price in prices.items():
        assert stall.buy("proxy", model=model) == stall.call({"model": model}, model) == sold(price)
    assert [stall.call({"model": "large"}, "small"), stall.buy("proxy", model="huge")] == [REFUSED] * 2
    assert stall.buy("proxy") in [sold("0.20"), REFUSED]


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"priceBy": BY_SIZE}, "size"),
        ({"priceBy": BY_SIZE | {"prices": {}}, "input": takes(size=TEXT)}, "priceBy"),
        ({"meters": [{"argument": "pages", "price": "0.01"}]}, "pages"),
        ({"meters": BY_LIMIT["meters"]}, "max_tokens"),
        ({"meters": [METER | {"atMost": {}}]}, "atMost"),
        ({"meters": [METER | {"also": ["/a"] * 5}]}, "also"),
        ({"meters": [METER | {"header": "X-Pages"}]}, "pointer"),
        ({"meters": [METER | {"per": 0}]}, "per"),
        ({"meters": [{"argument": "pages", "price": "0.01"}], "input": takes(pages=NUMBER_OR_TEXT)}, "pages"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_price_that_cannot_work_is_refused_when_it_is_published(stall, fields, named):
    tool = ECHO_TOOL | fields | ({"ceiling": "1.00"} if "meters" in fields else {})
    assert named in stall.seller.put_service(stall.provider.manifest(tools=[tool])).error["message"]
