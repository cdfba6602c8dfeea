"""Each token is paid for once, however the reply comes or fails to."""

import gzip
import time
from decimal import Decimal
from threading import Event

import pytest

from harness.provider import Reply
from models.mock import ANSWER, REPLIES, USED, ModelServer
from models.sdks import Call, run_sdk
from models.stall import MESSAGES, PATHS, WRITING_APIS, Stall, Tokens
from providers.streams import EVENT_STREAM, Stream, event


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", WRITING_APIS)
def test_cached_input_and_cache_writes_are_counted_once(stall, api, stream):
    reply = stall.ask(api, stream=stream)
    assert (reply.status, ANSWER in reply.text) == (200, True)
    stall.assert_charged(USED)


def test_a_call_costs_the_same_on_every_route(embedded_stall):
    stall, token = embedded_stall, embedded_stall.market.token
    stall.ask("chat").ok()
    token.proxy(stall.service, PATHS["chat"], json={"model": "small", "messages": MESSAGES}).ok()
    token.call(stall.service, {"messages": MESSAGES}, "small").ok()
    token.call(stall.service, {"messages": MESSAGES, "stream": True}, "small").ok()
    stall.assert_charged(USED, USED, USED, USED)


@pytest.mark.parametrize("completion_tokens", [505, 5], ids=["within", "beside"])
def test_reasoning_is_output_whether_it_is_counted_within_the_completion_or_beside_it(
    embedded_stall, completion_tokens
):
    details = {"completion_tokens_details": {"reasoning_tokens": 500}}
    usage = {"prompt_tokens": 10, "completion_tokens": completion_tokens, "total_tokens": 515, **details}
    embedded_stall.market.provider.script(Reply(json=REPLIES["chat"](None)[0] | {"usage": usage}))
    embedded_stall.ask("chat").ok()
    embedded_stall.assert_charged(Tokens(input=10, output=505))


def test_embeddings_cost_their_input(embedded_stall):
    embedded_stall.ask("embeddings").ok()
    embedded_stall.assert_charged(Tokens(input=USED.input))


def test_a_base_price_comes_on_top_of_the_tokens(embedded_stall):
    Stall.open(embedded_stall.market, "based", price="0.01").ask("chat").ok()
    embedded_stall.market.assert_spent(str(USED.cost() + Decimal("0.01")))


def test_the_server_gets_its_own_name_for_the_model_and_no_pay_token(embedded_stall):
    stall, token = embedded_stall, embedded_stall.market.token
    stall.ask("messages", headers={"x-api-key": token.jwt}).ok()
    [received] = stall.market.provider.requests
    assert received.json["model"] == "small-v1"
    assert token.jwt not in str(received)


@pytest.mark.parametrize("options", [None, {}, {"include_usage": False}, {"include_usage": True}])
def test_the_usage_chunk_is_always_asked_for_and_passed_on_only_to_a_buyer_who_asked(embedded_stall, options):
    reply = embedded_stall.ask("chat", stream=True, stream_options=options)
    _, chunks = REPLIES["chat"](USED if options == {"include_usage": True} else None)
    assert reply.body == b"".join(chunks)
    embedded_stall.assert_charged(USED)


@pytest.mark.parametrize("api", WRITING_APIS)
def test_a_buyer_who_leaves_a_stream_pays_for_what_was_used(stall, api):
    first, *rest = REPLIES[api](USED)[1]
    left = Event()
    stall.market.provider.script(Stream(headers=EVENT_STREAM, pieces=[first, left, *rest]))
    call = stall.send(api, stream=True)
    with call.stream() as reply:
        assert reply.read(len(first)) == first
    call.reset()
    left.set()
    stall.assert_charged(USED)


def test_an_sdk_that_times_out_and_retries_gets_the_result_for_one_charge(embedded_stall, language):
    stall, provider = embedded_stall, embedded_stall.market.provider

    def outlast_the_timeout(request):
        # The SDK's own timer is under test, so this takes real time.
        time.sleep(1.3)
        return ModelServer()(request)

    provider.default = outlast_the_timeout
    assert run_sdk(language, stall.market.token, Call("chat", stall.request("chat"), timeout_seconds=1)) == [ANSWER]
    assert len(provider.requests) == 1
    stall.assert_charged(USED)


@pytest.mark.parametrize("api", PATHS)
def test_a_whole_reply_without_usage_is_withheld_and_free(embedded_stall, api):
    market = embedded_stall.market
    market.provider.default = ModelServer(used=None)
    reply = embedded_stall.ask(api)
    assert (reply.status, reply.error["code"]) == (502, "upstream_error")
    assert ANSWER not in reply.text
    assert 'embedding"' not in reply.text
    assert market.seller.get("/v1/services/writer").ok()["missingCount"]
    embedded_stall.assert_charged()


@pytest.mark.parametrize("api", WRITING_APIS)
def test_a_stream_without_usage_gets_through_once(stall, api):
    stall.market.provider.script(ModelServer(used=None), ModelServer(used=None))
    assert ANSWER in stall.ask(api, stream=True).text
    stall.market.assert_spent("0")
    withheld = stall.ask(api, stream=True)
    assert (withheld.status, ANSWER in withheld.text) == (502, False)
    assert ANSWER in stall.ask(api, stream=True).text
    stall.market.assert_spent(str(USED.cost()))


def test_an_error_inside_a_200_is_free(embedded_stall):
    stall, failure = embedded_stall, {"error": {"message": "Overloaded"}, **REPLIES["chat"](USED)[0]}
    stall.market.provider.script(Reply(json=failure), Stream(headers=EVENT_STREAM, pieces=[event(failure)]))
    assert stall.ask("chat").status == 502
    assert "Overloaded" in stall.ask("chat", stream=True).text
    stall.assert_charged()


@pytest.mark.parametrize("stream", [False, True])
def test_a_retry_gets_the_call_that_took_most_of_its_budget(stall, replica, stream):
    market, token = stall.market, stall.market.buyer.token("0.0042")
    with market.provider.stalled():
        abandoned = stall.send("chat", token, stream=stream)
        market.provider.wait_for_requests(1)
        abandoned.reset()
    market.buyer.settled_funds()

    retry = stall.ask("chat", token.via(replica), stream=stream)

    assert (retry.status, ANSWER in retry.text, "usage" in retry.text) == (200, True, not stream)
    assert len(market.provider.requests) == 1
    assert 10 - market.buyer.settled_funds().balance == USED.cost()


def test_a_key_replays_a_call_though_the_budget_now_covers_less(stall):
    token, key = stall.market.buyer.token("0.01"), {"Idempotency-Key": "once"}
    assert stall.ask("chat", token, key).ok() == stall.ask("chat", token, key).ok()
    assert len(stall.market.provider.requests) == 1


def test_a_compressed_stream_is_counted_and_loses_its_usage_chunk(embedded_stall):
    compressed = gzip.compress(b"".join(REPLIES["chat"](USED)[1]))
    embedded_stall.market.provider.script(
        Stream(headers=EVENT_STREAM | {"Content-Encoding": "gzip"}, pieces=[compressed])
    )
    assert embedded_stall.ask("chat", stream=True).body == b"".join(REPLIES["chat"](None)[1])
    embedded_stall.assert_charged(USED)


@pytest.mark.parametrize("usage", [{"prompt_tokens": 10}, {"prompt_tokens": 0, "completion_tokens": 0}])
def test_a_reply_whose_usage_is_incomplete_is_withheld(embedded_stall, usage):
    embedded_stall.market.provider.script(Reply(json=REPLIES["chat"](None)[0] | {"usage": usage}))
    assert embedded_stall.ask("chat").status == 502
    embedded_stall.assert_charged()


def test_a_messages_stream_that_never_counts_its_output_gets_through_once(embedded_stall):
    *unfinished, _message_delta, _message_stop = REPLIES["messages"](USED)[1]
    embedded_stall.market.provider.default = Stream(headers=EVENT_STREAM, pieces=unfinished)
    assert ANSWER in embedded_stall.ask("messages", stream=True).text
    embedded_stall.market.buyer.settled_funds()
    assert ANSWER not in embedded_stall.ask("messages", stream=True).text
