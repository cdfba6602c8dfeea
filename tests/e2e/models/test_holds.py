"""The hold follows the request, and the server is never used beyond it."""

from decimal import Decimal

import pytest

from harness.waiting import wait_for
from models.mock import USED, ModelServer
from models.stall import MAX_OUTPUT_TOKENS, MESSAGES, RATES, WRITER, Stall, Tokens

SMALL = "0.01"
LIMIT_FIELDS = {"chat": "max_tokens", "responses": "max_output_tokens"}
TOKEN_PRICE = Decimal(RATES["output"]) / 10**6


def limited_by(stall, limit):
    """A token and headers that allow 0.01, which is far from the longest answer."""
    buyer = stall.market.buyer
    match limit:
        case "budget":
            return buyer.token(SMALL), {}
        case "perCall":
            return buyer.token(perCall=SMALL), {}
        case "parent":
            parent = buyer.token(perCall=SMALL, delegate=True)
            return parent.child("0.50"), {}
        case "balance":
            return stall.market.hub.admin.account(SMALL).token(), {}
        case _:
            return buyer.token(), {limit: SMALL}


@pytest.mark.parametrize("api", LIMIT_FIELDS)
@pytest.mark.parametrize(
    ("limit", "share"),
    [("budget", "0.005"), ("balance", "0.005"), ("perCall", SMALL), ("parent", SMALL), ("X-Max-Price", SMALL)],
)
def test_an_answer_may_take_all_of_a_calls_limit_and_half_of_what_is_left(stall, limit, share, api):
    stall.ask(api, *limited_by(stall, limit)).ok()
    [received] = stall.market.provider.requests
    held_for_input = Decimal(share) - received.json[LIMIT_FIELDS[api]] * TOKEN_PRICE
    assert 0 < held_for_input < Decimal("0.002")


def test_calls_with_no_limit_share_a_small_budget(stall):
    token, provider = stall.market.buyer.token("0.10"), stall.market.provider
    with provider.stalled():
        calls = [stall.send("chat", token, seed=seed) for seed in range(3)]
        wait_for(lambda: len(provider.requests) + sum(call.answered for call in calls) == 3, "the calls to start")
    assert [call.wait().status for call in calls] == [200] * 3


def test_a_budget_that_runs_down_buys_shorter_answers_and_then_none(stall):
    token, provider = stall.market.buyer.token(SMALL), stall.market.provider
    provider.default = ModelServer(Tokens(input=10, output=16))
    assert [stall.ask("chat", token).status for _ in range(4)] == [200, 200, 200, 402]
    first, second, third = (received.json["max_tokens"] for received in provider.requests)
    assert first > second >= third == 16


@pytest.mark.parametrize("limit", ["budget", "perCall", "X-Max-Price"])
def test_a_limit_that_the_buyer_set_is_kept_or_refused_and_never_lowered(embedded_stall, limit):
    stall, (token, headers) = embedded_stall, limited_by(embedded_stall, limit)
    refusal = stall.ask("chat", token, headers, max_tokens=1000)
    assert (refusal.status, refusal.headers["x-should-retry"]) == (402, "false")
    assert "max_tokens" in refusal.error["message"]
    stall.ask("chat", token, headers, max_tokens=5).ok()
    assert [received.json["max_tokens"] for received in stall.market.provider.requests] == [5]


@pytest.mark.parametrize(
    ("asked", "sent"),
    [
        ({}, MAX_OUTPUT_TOKENS),
        ({"max_tokens": 100_000}, MAX_OUTPUT_TOKENS),
        ({"max_completion_tokens": 7}, 7),
        ({"max_tokens": 7, "n_predict": 1000, "max_completion_tokens": 1000}, 7),
    ],
)
def test_the_server_gets_one_limit_within_what_is_sold(embedded_stall, asked, sent):
    embedded_stall.ask("chat", **asked).ok()
    [received] = embedded_stall.market.provider.requests
    assert received.json == {"model": "small-v1", "messages": MESSAGES, "max_tokens": sent}


def test_a_manifest_names_the_limit_that_its_server_takes(embedded_stall):
    market = embedded_stall.market
    Stall.open(market, "newer", [WRITER | {"limitField": "max_completion_tokens"}]).ask("chat", max_tokens=7).ok()
    assert market.provider.requests[0].json == {"model": "small-v1", "messages": MESSAGES, "max_completion_tokens": 7}


def test_the_hold_covers_every_choice_and_caps_the_charge(stall):
    market = stall.market
    market.provider.default = ModelServer(Tokens(input=10, output=5000))
    with market.provider.stalled():
        call = stall.send("chat", max_tokens=100, n=3)
        market.provider.wait_for_requests(1)
        held = market.buyer.funds().held
    call.wait().ok()
    assert 300 * TOKEN_PRICE < held < 320 * TOKEN_PRICE
    market.assert_spent(str(held))


@pytest.mark.parametrize(
    ("api", "fields", "named"),
    [
        ("chat", {"web_search_options": {}}, "web_search_options"),
        ("chat", {"service_tier": "priority"}, "service_tier"),
        ("chat", {"modalities": ["text", "audio"]}, "modalities"),
        ("chat", {"messages": [{"role": "user", "content": [{"type": "file", "file": {"file_id": "f"}}]}]}, "file"),
        ("chat", {"Max_Tokens": 100_000}, "Max_Tokens"),
        ("chat", {"max_tokens": -1}, "max_tokens"),
        ("responses", {"tools": [{"type": "web_search"}]}, "web_search"),
        ("responses", {"previous_response_id": "resp_1"}, "previous_response_id"),
        ("responses", {"background": True}, "background"),
        ("messages", {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "web_search_20250305"),
        ("messages", {"system": [{"type": "text", "text": "Hi", "cache_control": {"ttl": "1h"}}]}, "ttl"),
    ],
)
def test_what_the_rates_do_not_cover_is_refused_by_name(embedded_stall, api, fields, named):
    refusal = embedded_stall.ask(api, **fields)
    assert (refusal.status, refusal.error["type"]) == (400, "invalid_request_error")
    assert named in refusal.error["message"]
    assert not embedded_stall.market.provider.requests


@pytest.mark.parametrize(
    ("api", "tool"),
    [
        ("chat", {"type": "function", "function": {"name": "look_up", "parameters": {"type": "object"}}}),
        ("responses", {"type": "function", "name": "look_up", "parameters": {"type": "object"}}),
        ("messages", {"name": "look_up", "input_schema": {"type": "object"}, "cache_control": {"type": "ephemeral"}}),
    ],
)
def test_a_tool_that_the_buyer_runs_is_covered(embedded_stall, api, tool):
    embedded_stall.ask(api, tools=[tool]).ok()
    assert embedded_stall.market.provider.requests[0].json["tools"] == [tool]
    embedded_stall.assert_charged(USED)
