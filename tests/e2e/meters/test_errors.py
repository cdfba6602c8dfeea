"""An error inside a 2xx is no result."""

import gzip
import json

import pytest
import yaml

from harness.paths import ROOT
from harness.provider import ECHO_TOOL, Reply
from meters.replies import ENCODINGS, EVENTS, FRAMINGS, sent, streamed
from meters.stall import METERED, WITHHELD, sold
from providers.mcp_server import text
from providers.streams import event

ERROR_EVENT = b'event: error\ndata: {"message":"overloaded"}\n\n'
ANY_ERROR = [{"pointer": "/error"}]


@pytest.mark.parametrize("pricing", [{}, METERED], ids=["flat", "metered"])
@pytest.mark.parametrize(
    "body",
    [
        ERROR_EVENT,
        b'data: {"message":"overloaded"}\r\nevent:error\r\n\r\n',
        b"\xef\xbb\xbfevent: error\ndata: overloaded",
        event({"usage": {"n": 500}}) + ERROR_EVENT,
    ],
    ids=["alone", "named-last", "unended", "after-a-count"],
)
def test_an_error_event_is_free_on_every_route(stall, pricing, body):
    stall.sell(**pricing)

    stream = stall.buy_reply("proxy", sent(body, EVENTS, chunked=True, cuts=range(len(body))))
    whole = [stall.buy_reply("proxy", sent(body, EVENTS)), stall.call()]

    assert (stream.cost, stream.seen) == (0, body)
    assert whole == [WITHHELD] * 2
    assert all(b"overloaded" in bought.seen for bought in whole)
    assert "missingCount" not in stall.detail()


@pytest.mark.parametrize(
    "reply",
    [
        streamed(b"event: errors\ndata: {}\n\n"),
        streamed(b"data: event: error\n\n: event: error\n\n"),
        streamed(event({"error": "with no rule"})),
        sent(b"A log\nevent: error\n", "text/plain"),
    ],
    ids=["another-name", "in-data", "no-rule", "plain-text"],
)
def test_what_only_looks_like_an_error_is_charged(stall, route, reply):
    stall.sell()
    assert stall.buy_reply(route, reply) == sold("0.01")


@pytest.mark.parametrize(
    ("rule", "errors", "results"),
    [
        ({}, ["bad", {"code": 0}, [0], True, 7, -1], [None, False, 0, 0.0, "", [], {}]),
        ({"is": "failed"}, ["failed"], ["done", None, ["failed"]]),
        ({"is": False}, [False], [True, None, 0]),
        ({"is": 429}, [429, "429", 429.0], [200, 4290]),
        ({"isNot": 200}, [403, "403", None, {}], [200, "200", 200.0]),
    ],
    ids=["any", "text", "false", "number", "is-not"],
)
def test_a_rule_tells_errors_from_results(stall, route, rule, errors, results):
    stall.sell(errorIf=[{"pointer": "/state/now", **rule}])

    def bought(values):
        return {repr(value): stall.buy_reply(route, Reply(json={"state": {"now": value}})) for value in values}

    assert bought(errors) == dict.fromkeys(map(repr, errors), WITHHELD)
    assert bought(results) == dict.fromkeys(map(repr, results), sold("0.01"))
    assert stall.buy_reply(route, Reply(json={"now": errors[0]})) == sold("0.01")


@pytest.mark.parametrize("framing", FRAMINGS)
def test_a_rule_holds_in_every_framing_in_which_a_count_is_found(stall, framing):
    stall.sell(**METERED, errorIf=ANY_ERROR)
    media_type, frame = FRAMINGS[framing]
    body = frame([{"error": None}, {"usage": {"n": 500}, "error": {"message": "overloaded"}}]).encode()

    costs = [stall.buy_reply(route, sent(body, media_type, chunked=True)).cost for route in ["proxy", "mcp"]]

    assert costs == [0, 0]


def test_a_rule_reads_a_compressed_reply_in_another_encoding(stall, route):
    stall.sell(errorIf=ANY_ERROR)
    body = gzip.compress(ENCODINGS["utf-16be-with-mark"][1]('{"error":"overloaded"}'))
    assert stall.buy_reply(route, sent(body, coding="gzip")) == WITHHELD


def test_the_buyer_reads_the_error_under_a_failing_status(each_stall):
    stall = each_stall
    stall.sell(errorIf=ANY_ERROR)
    stall.provider.default = Reply(json={"error": "no such language"})

    proxied, called = stall.token.proxy(stall.service, json={}), stall.token.call(stall.service)

    assert (proxied.status, "no such language" in proxied.text) == (502, True)
    assert "no such language" in json.dumps(called.data)
    assert "/error" in called.error["message"]
    assert (stall.buyer.settled_funds().balance, stall.seller.funds().earned) == (1000, 0)


def test_a_list_of_rows_at_a_flat_price_may_have_an_error_field(stall, route):
    stall.sell(errorIf=ANY_ERROR)
    assert stall.buy_reply(route, Reply(json=[{"job": 1, "error": "disk full"}])) == sold("0.01")


def test_a_tools_rules_apply_to_it_alone(stall):
    stall.sell(tools=[ECHO_TOOL | {"errorIf": ANY_ERROR}, ECHO_TOOL | {"name": "logs", "path": "/logs"}])
    stall.provider.default = Reply(json={"error": "disk full"})
    assert [stall.call(), stall.call(tool="logs")] == [WITHHELD, sold("0.01")]


@pytest.mark.parametrize(
    "result",
    [{"content": [text('{"error":"bad"}')]}, {"content": [], "structuredContent": {"error": "bad"}}],
    ids=["text", "structured"],
)
def test_a_rule_reads_an_mcp_providers_result(stall, route, result):
    stall.sell_mcp_tool(lambda _call: result, errorIf=ANY_ERROR)
    assert stall.buy(route) == WITHHELD


def test_an_error_after_much_data_is_not_a_way_to_free_results(each_stall):
    stall = each_stall
    stall.sell(**METERED)
    reply = streamed(event({"text": "the goods " * 1000}), ERROR_EVENT)

    first, *later = [stall.buy_reply(route, reply) for route in ["proxy", "proxy", "mcp"]]

    assert (first.cost, later) == (0, [WITHHELD] * 2)
    assert not any(b"the goods" in bought.seen for bought in later)


def test_the_demos_translation_service_does_not_charge_for_a_bad_language(stall):
    manifest = yaml.safe_load((ROOT / "providers/translate.yaml").read_text())
    stall.sell(**manifest | {"name": "mock", "url": stall.provider.url})
    stall.provider.script(Reply(json={"responseStatus": "403"}), Reply(json={"responseStatus": 200}))

    bought = [stall.call({"q": "hello", "langpair": "en|fr"}, "translate") for _ in range(2)]

    assert bought == [WITHHELD, sold("0.003")]


@pytest.mark.parametrize(
    "rules",
    [[{"pointer": "error"}], [{"pointer": "/a", "is": 1, "isNot": 2}], [{"pointer": "/a", "is": []}], ANY_ERROR * 9],
    ids=["no-pointer", "both", "list", "too-many"],
)
def test_a_wrong_rule_is_refused_by_name(stall, rules):
    assert "errorIf" in stall.seller.put_service(stall.provider.manifest(errorIf=rules)).error["message"]
