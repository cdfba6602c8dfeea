"""Streamed, large and binary replies."""

import base64
import http.client
import re
from decimal import Decimal
from itertools import repeat
from pathlib import Path
from threading import Event

import pytest

from harness.market import Market
from harness.provider import Reply
from harness.waiting import wait_for
from providers.streams import EVENT_STREAM, Stream, event

EVERY_BYTE = bytes(range(256))
MEGABYTE = EVERY_BYTE * 4096
FIRST = event({"text": "first"})
BY_TOKENS = {"meters": [{"pointer": "/usage/tokens", "price": "0.001"}], "ceiling": "0.50"}


def charge_of(market, reply):
    """A stream is charged when it ends, so its receipt is looked up afterwards."""
    path = f"/v1/charges/{reply.headers['X-Charge-Id']}"
    return wait_for(lambda: (found := market.token.get(path)).status == 200 and found.json, "the charge")


def peak_megabytes(hub):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{hub.pid}/status").read_text())[1]) >> 10


@pytest.mark.parametrize("media_type", ["text/event-stream", "application/x-ndjson", "text/plain"])
def test_a_stream_is_passed_on_as_it_arrives_and_has_a_receipt(market, media_type):
    rest = Event()
    market.provider.script(Stream(headers={"Content-Type": media_type}, pieces=[FIRST, rest, b"last"]))
    reply = market.token.send_proxy(market.service).stream()
    assert reply.read(len(FIRST)) == FIRST
    assert market.buyer.funds().held == Decimal("0.01")
    rest.set()
    assert reply.read() == b"last"
    assert charge_of(market, reply)["settlement"]["transaction"] == reply.headers["X-Charge-Id"]
    market.assert_spent("0.01")


@pytest.mark.parametrize("buyer_stays", [True, False])
def test_a_metered_stream_costs_the_count_in_its_last_event(embedded_market, buyer_stays):
    market, rest, usage = embedded_market, Event(), event({"usage": {"tokens": 40}})
    market.provider.script(
        Stream(headers=EVENT_STREAM, pieces=[FIRST, rest, usage[:12], usage[12:], b"data: [DONE]\n\n"])
    )
    pending = market.token.send_proxy(market.publish("model", **BY_TOKENS))
    reply = pending.stream()
    if not buyer_stays:
        pending.reset()
    rest.set()
    assert charge_of(market, reply)["amount"] == "0.050000"
    market.assert_spent("0.05")


def test_a_download_that_is_cut_costs_the_share_that_arrived(embedded_market):
    market = embedded_market
    market.provider.script(Stream(headers={"Content-Length": str(20 << 20)}, pieces=[MEGABYTE] * 5, cut_off=True))
    with pytest.raises(http.client.IncompleteRead):
        market.token.proxy(market.service)
    market.assert_spent("0.0025")


def test_a_stream_that_delivers_nothing_is_free(embedded_market):
    market = embedded_market
    market.provider.script(Stream(headers=EVENT_STREAM, cut_off=True))
    with pytest.raises((http.client.HTTPException, ConnectionError)):
        market.token.proxy(market.service)
    market.assert_spent("0")


def test_a_large_reply_takes_constant_memory(launcher, provider):
    market, megabytes = Market.open(launcher.hub(), provider), 200
    provider.script(Stream(headers={"Content-Type": "application/zip"}, pieces=repeat(MEGABYTE, megabytes)))
    before, reply = peak_megabytes(market.hub), market.token.send_proxy(market.service).stream()
    assert [piece == MEGABYTE for piece in iter(lambda: reply.read(len(MEGABYTE)), b"")] == [True] * megabytes
    assert peak_megabytes(market.hub) - before < megabytes / 2
    market.assert_spent("0.01")


def test_over_mcp_a_reply_past_the_size_limit_is_free(embedded_market):
    embedded_market.provider.script(Reply(body=MEGABYTE * 9))
    assert embedded_market.token.call(embedded_market.service).is_error
    embedded_market.assert_spent("0")


@pytest.mark.parametrize(
    ("media_type", "kind"), [("image/png", "image"), ("audio/mpeg", "audio"), ("application/pdf", "resource")]
)
def test_a_binary_reply_comes_back_byte_for_byte(embedded_market, media_type, kind):
    market = embedded_market
    market.provider.default = Reply(body=EVERY_BYTE, headers={"Content-Type": media_type})
    _, block = market.token.call(market.service).raw["content"]
    file = block.get("resource", block)
    assert (block["type"], file["mimeType"]) == (kind, media_type)
    assert base64.b64decode(file.get("blob") or file["data"]) == EVERY_BYTE
    assert market.token.proxy(market.service).body == EVERY_BYTE


def test_an_empty_204_succeeds(embedded_market):
    embedded_market.provider.script(Reply(204))
    result = embedded_market.token.call(embedded_market.service).ok()
    assert (result["status"], result["response"], result["amountUsdc"]) == (204, None, "0.010000")
