"""A missing count is never a discount."""

import http.client
import threading

import pytest

from books.test_webhooks import Receiver
from console.people import Person
from harness.provider import ECHO_TOOL, Reply
from harness.waiting import wait_for
from meters.replies import EVENTS, LINES, sent, streamed
from meters.stall import METER, METERED, WITHHELD, counted, sold
from providers.mcp_server import text
from providers.streams import event

GOODS, COUNT = event({"text": "the goods"}), event({"usage": {"n": 500}})
UNCOUNTED = Reply(json={"text": "the goods"})
WHOLE_REPLIES = {
    "json": UNCOUNTED,
    "misspelt": Reply(json={"text": "the goods", "usage": {"N": 500}}),
    "text": sent(b"the goods", "text/plain"),
    "events": sent(GOODS, EVENTS),
    "empty": Reply(204),
}


@pytest.fixture
def metered(each_stall):
    each_stall.sell(**METERED)
    return each_stall


@pytest.mark.parametrize("reply", WHOLE_REPLIES)
def test_a_whole_reply_with_no_count_is_withheld_and_free(stall, route, reply):
    stall.sell(**METERED)

    bought = stall.buy_reply(route, WHOLE_REPLIES[reply])

    assert bought == WITHHELD
    assert b"the goods" not in bought.seen
    assert b"/usage/n" in bought.seen


def test_an_mcp_providers_result_with_no_count_is_withheld(stall, route):
    stall.sell_mcp_tool(lambda _call: {"content": [text("the goods")]}, **METERED)
    bought = stall.buy(route)
    assert bought == WITHHELD
    assert b"the goods" not in bought.seen


def test_a_providers_own_test_shows_the_reply_that_has_no_count(stall):
    stall.sell(**METERED)
    stall.provider.default = UNCOUNTED
    tried = stall.seller.post("/v1/services/mock/test", json={"tool": "echo", "arguments": {}}).ok()
    assert (tried["response"], tried["wouldCost"]) == (UNCOUNTED.json, "0.000000")
    assert "/usage/n" in tried["problem"]


def test_a_withheld_reply_cannot_be_had_by_its_key(metered):
    metered.provider.default = UNCOUNTED
    for _ in range(2):
        answer = metered.token.proxy(metered.service, json={}, headers={"Idempotency-Key": "key"})
        assert (answer.status, b"the goods" in answer.body) == (502, False)
    assert metered.buyer.settled_funds().balance == 1000


def test_a_finished_job_with_no_count_is_withheld(metered):
    metered.provider.script(Reply(202, {}, {"X-Payment-Status": "pending"}), UNCOUNTED)
    metered.token.call(metered.service, idempotencyKey="job").ok()

    done = metered.token.call(metered.service, idempotencyKey="job")

    assert "the goods" not in str(done.raw)
    assert done.outcome == "upstream_error"
    assert metered.buyer.settled_funds().balance == 1000


def test_a_count_of_zero_or_on_one_meter_of_two_is_a_count(stall, route):
    stall.sell(meters=[METER, {"header": "X-Pages", "price": "0.10"}], ceiling="1.00")
    assert stall.buy_reply(route, counted(0)) == sold("0.01")
    assert stall.buy_reply(route, Reply(json={}, headers={"X-Pages": "2"})) == sold("0.21")
    assert "missingCount" not in stall.detail()


def test_an_arguments_count_does_not_stand_in_for_the_replys(stall, route):
    stall.sell(meters=[METER, {"argument": "text", "price": "0.001"}], ceiling="1.00")
    assert stall.buy_reply(route, UNCOUNTED, text="hello") == WITHHELD


def test_a_meter_looks_in_its_other_places_and_counts_once(stall, route):
    stall.sell(meters=[METER | {"also": ["/response/usage/n", "/total", "X-Tokens"]}], ceiling="1.00")
    replies = [
        Reply(json={"response": {"usage": {"n": 500}}}),
        Reply(json={}, headers={"x-tokens": "500"}),
        Reply(json={"total": 1, "usage": {"n": 500}, "response": {"usage": {"n": 2}}}, headers={"X-Tokens": "3"}),
        Reply(json={"usage": {"n": None}, "total": 500}),
        streamed(event({"usage": {"n": 1}}), event({"total": 500})),
    ]
    assert [stall.buy_reply(route, reply) for reply in replies] == [sold("0.51")] * len(replies)


def test_a_meters_own_header_comes_before_its_other_places(stall):
    stall.sell(meters=[{"header": "X-Tokens", "also": ["/total"], "price": "0.001"}], ceiling="1.00")
    assert stall.buy_reply("proxy", Reply(json={"total": 1}, headers={"X-Tokens": "500"})) == sold("0.51")


@pytest.mark.parametrize(
    ("store", "reply"), [("redis", UNCOUNTED), ("embedded", streamed(GOODS))], ids=["whole", "stream"]
)
def test_the_provider_is_told_once_what_to_mend(metered, launcher, reply):
    seller, buyer = Receiver(launcher, metered.seller, events=["meter.missing"]), Receiver(launcher, metered.buyer)
    for _ in range(3):
        metered.buy_reply("proxy", reply)

    [told] = seller.events(1)["meter.missing"]

    assert (told["serviceId"], told["tool"], told["version"]) == (metered.service, "echo", 1)
    assert "/usage/n" in told["message"]
    assert metered.buyer.name not in str(told)
    assert metered.detail()["missingCount"] == told
    assert len(list(metered.seller.items(f"/v1/webhooks/{seller.id}/deliveries"))) == 1
    assert list(metered.buyer.items(f"/v1/webhooks/{buyer.id}/deliveries")) == []


def test_the_warning_shows_in_the_console_until_a_new_version(stall):
    def missing_count():
        return stall.detail().get("missingCount")

    stall.sell(**METERED)
    person = Person.invited_by(stall.seller)
    stall.buy_reply("mcp", UNCOUNTED)
    wait_for(missing_count, "the warning")
    assert "has no count" in person.get("/services/mock").text

    stall.sell(**METERED | {"meters": [METER | {"pointer": "/still/wrong"}]})
    assert missing_count() is None
    assert "has no count" not in person.get("/services/mock").text

    stall.call()
    assert "/still/wrong" in wait_for(missing_count, "the new warning")["message"]


@pytest.mark.parametrize(
    "reply", [streamed(GOODS), streamed(b'{"text":"the goods"}\n', media_type=LINES)], ids=["events", "lines"]
)
def test_a_stream_with_no_count_costs_its_base_once_and_is_then_withheld(metered, replica, reply):
    first = metered.buy_reply("proxy", reply)
    metered.token = metered.buyer.token("10").via(replica)
    second = metered.buy("proxy", text="another request")

    assert (first, second) == (sold("0.01"), WITHHELD)
    assert (b"the goods" in first.seen, b"the goods" in second.seen) == (True, False)
    counted_stream = metered.buy_reply("proxy", streamed(GOODS, COUNT))
    assert (counted_stream, counted_stream.seen) == (sold("0.51"), GOODS + COUNT)
    assert metered.buy_reply("proxy", reply) == WITHHELD


def test_the_trick_does_not_work_again_with_no_base_or_on_another_tool(stall):
    stall.sell(**METERED, price="0", tools=[ECHO_TOOL, ECHO_TOOL | {"name": "other", "path": "/other"}])
    assert stall.buy_reply("proxy", streamed(GOODS)) == sold("0")
    assert [stall.proxy(json={}), stall.proxy("/other", json={})] == [WITHHELD] * 2


def test_the_trick_does_not_work_again_with_a_reply_over_8_mb(stall):
    stall.sell(**METERED)
    assert stall.buy_reply("proxy", sent(b"A" * (9 << 20), "text/plain")) == sold("0.01")
    assert stall.buy("proxy") == WITHHELD


def assert_streams_as_it_comes(stall, token):
    rest = threading.Event()
    stall.provider.script(streamed(GOODS, rest, COUNT))
    pending = token.send_proxy(stall.service, json={})
    stream = pending.stream()
    assert stream.read(len(GOODS)) == GOODS
    rest.set()
    assert stream.read() == COUNT
    pending.close()


def test_other_buyers_and_a_new_version_still_stream(metered):
    metered.buy_reply("proxy", streamed(GOODS))

    assert_streams_as_it_comes(metered, metered.hub.admin.account("1").token())
    metered.sell(**METERED, description="Mended")
    assert_streams_as_it_comes(metered, metered.token)


def test_a_buyer_who_leaves_before_the_count_pays_for_it(metered):
    rest = threading.Event()
    metered.provider.script(streamed(GOODS, rest, *[GOODS] * 50, COUNT))
    pending = metered.token.send_proxy(metered.service, json={})
    assert pending.stream().read(len(GOODS)) == GOODS

    pending.reset()
    metered.hub.get("/healthz").ok()
    rest.set()

    assert [charge["amount"] for charge in metered.buyer.charges(1)] == ["0.510000"]


def test_a_stream_that_breaks_before_its_count_costs_its_base_once(metered):
    rest = threading.Event()
    metered.provider.default = streamed(GOODS, rest, cut_off=True)
    stream = metered.token.send_proxy(metered.service, json={}).stream()
    assert stream.read(len(GOODS)) == GOODS

    rest.set()

    with pytest.raises((http.client.IncompleteRead, ConnectionError)):
        stream.read()
    assert [charge["amount"] for charge in metered.buyer.charges(1)] == ["0.010000"]
    assert metered.buy("proxy") == WITHHELD
