"""The worst that one tenant or a stranger may send, on a hub with 1 GiB."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from books.actions import once
from harness.mcp import ToolResult, rpc_result
from harness.provider import ECHO_TOOL, Reply
from harness.waiting import wait_for
from level.stage import HUB_MB, MB, NOON, Stage
from recovery.resources import memory_mb
from recovery.steps import UNREAD_BYTES

DONE = Reply(json={"done": True})
LARGE = {"text": "x" * 6_000_000}


@pytest.fixture(scope="module")
def stage(module_launcher, postgres):
    return Stage(module_launcher, postgres).open()


def market_for(stage, values):
    tool = ECHO_TOOL | {"input": {"type": "object", "properties": {"values": values}}}
    market = stage.market(tools=[tool], timeoutMs=120_000)
    market.provider.default = DONE
    return market


def call_body(market, values):
    arguments = {"serviceId": market.service, "tool": "echo", "arguments": {"values": values}}
    params = {"name": "call_service", "arguments": arguments}
    return json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}, separators=(",", ":"))


def send_body(token, body):
    return token.send("POST", "/mcp", body=body, headers=token.headers | {"Content-Type": "application/json"})


def outcome_of(response):
    """A refusal for lack of memory may come before the request is read, and so is not a tool's result."""
    if response.status == 200 and not (result := ToolResult(rpc_result(response))).is_error:
        return "ok"
    assert "whole share" in response.text, response
    assert response.status == 429 or result.error["retryable"], response
    return "refused"


def leave_unread(stage, markets, calls_each):
    """Returns once the hub has ended each call, with a large result or a refusal."""
    ended = stage.hub.metric_sum("stallage_calls_total")
    for market in markets:
        market.provider.default = Reply(body=json.dumps(LARGE).encode(), headers={"Content-Type": "application/json"})
    calls = [market.token.send_call(market.service) for market in markets for _ in range(calls_each)]
    wait_for(lambda: stage.hub.metric_sum("stallage_calls_total") >= ended + len(calls), "the calls to end")
    return calls


def wait_until_memory_is_given_back(stage):
    wait_for(lambda: stage.hub.metric("stallage_memory_in_use_bytes") == 0, "the budget to be free")


def test_the_budget_is_two_fifths_of_the_limit(stage):
    assert stage.hub.metric("stallage_memory_budget_bytes") == HUB_MB * MB // 5 * 2


def test_a_strangers_wrong_values_for_a_wide_schema_take_little_memory(stage):
    choices = {"type": "array", "items": {"oneOf": [{"const": f"choice {number}"} for number in range(250)]}}
    market = market_for(stage, {"anyOf": [choices, {"type": "null"}]})
    before_mb = memory_mb(stage.hub, "VmHWM")

    calls = [stage.hub.anonymous.send_call(market.service, {"values": ["no"] * 10_000}) for _ in range(4)]

    stage.assert_others_are_served()
    assert {call.wait().outcome for call in calls} == {"invalid_arguments"}
    assert memory_mb(stage.hub, "VmHWM") < before_mb + 100


def test_a_call_with_millions_of_small_numbers_succeeds(stage):
    market, values = market_for(stage, {"type": "array", "items": {"type": "integer"}}), [1] * 2_850_000

    call = send_body(market.token, call_body(market, values))

    stage.assert_others_are_served()
    assert outcome_of(call.wait()) == "ok"
    assert market.provider.requests[0].json == {"values": values}
    stage.assert_others_are_served()


def test_twelve_large_calls_at_once_are_each_served_or_told_to_try_again(stage):
    market = market_for(stage, {"type": "array", "items": {"type": "object"}})
    rows = [{"id": number, "name": f"customer {number}", "city": "Bergen", "paid": True} for number in range(78_000)]
    body = call_body(market, rows)
    assert len(body) > 5_000_000

    with ThreadPoolExecutor(12) as threads:
        calls = [threads.submit(lambda: send_body(market.token, body).wait()) for _ in range(12)]
        market.provider.wait_for_requests(1)
        stage.assert_others_are_served()
    served = [outcome_of(call.result()) for call in calls].count("ok")

    assert served > 0
    market.assert_spent(f"{served}e-2")
    wait_until_memory_is_given_back(stage)
    stage.assert_others_are_served()


def test_a_hundred_unread_results_stay_within_their_buyers_share(stage):
    market = stage.market(timeoutMs=120_000)

    calls = leave_unread(stage, [market], 100)

    stage.assert_others_are_served()
    for call in calls:
        call.http.reset()
    wait_until_memory_is_given_back(stage)
    stage.settle()
    charges = market.buyer.charges(at_least=1)
    assert all(market.token.get(f"/v1/charges/{charge['id']}/result").ok() == LARGE for charge in charges)
    market.assert_spent(f"{len(charges)}e-2")
    stage.assert_others_are_served()


def test_the_largest_trees_beside_other_accounts_unread_results_stay_within_the_limit(open_stage):
    stage = open_stage()
    hoarders, market = [stage.market(timeoutMs=120_000) for _ in range(3)], market_for(stage, {"type": "array"})
    unread = leave_unread(stage, hoarders, 15)
    bodies = [call_body(market, values) for values in ([1] * 3_500_000, [{"a": 1}] * 700_000, [""] * 2_500_000)]

    with ThreadPoolExecutor(4) as threads:
        answers = list(threads.map(lambda body: send_body(market.token, body).wait(), bodies * 2))

    assert all(any(said in answer.text for said in ("chargeId", "too_large", "whole share")) for answer in answers)
    stage.assert_others_are_served()
    for call in unread:
        call.http.reset()


def test_a_buyer_with_too_many_unread_results_buys_again_once_it_has_fetched_them(open_stage):
    stage = open_stage(at=NOON, STALLAGE_UNDELIVERED_RESULTS_MB="10")
    market, large = stage.market(price="0.0001"), Reply(body=b"x" * UNREAD_BYTES)
    token, service, keys = market.token, market.service, ["first", "second"]
    for key in keys:
        market.provider.script(large)
        unread = token.send_proxy(service, headers=once(key))
        unread.stream().read(10)
        unread.reset()

    refusal = wait_for(lambda: (result := token.call(service)).is_error and result.error, "a refusal")

    assert (refusal["code"], refusal["limit"], refusal["retryable"]) == ("rate_limited", "undeliveredResults", True)
    assert "10 MB" in refusal["message"]
    stage.assert_others_are_served()
    assert [token.proxy(service, headers=once(key)).body == large.body for key in keys] == [True, True]
    wait_for(lambda: token.call(service).outcome == "ok", "the buyer to be served again")
