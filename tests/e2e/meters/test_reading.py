"""A reply costs the same however it is framed, laid out, encoded, compressed and bought."""

import gzip
import json
import random
import zlib
from decimal import Decimal
from fractions import Fraction
from itertools import cycle

import pytest

from harness.provider import ECHO_TOOL
from meters.replies import COMPRESSIONS, ENCODINGS, EVENTS, FRAMINGS, JSON, LINES, compact, sent, zstd
from meters.stall import METER, METERED, WITHHELD, sold
from providers.mcp_server import GENERATIONS, text
from providers.streams import event

MIB = 1 << 20
# In Shift JIS, the second byte of 表 is a backslash.
DOCUMENTS = [{"text": "表", "usage": {"n": 900}}, {"usage": None}, {"text": "the goods 表", "usage": {"n": 500}}]
COUNT = b'"usage":{"n":500}'
WHOLE = b'{"text":"the goods",%b}' % COUNT


def bought_every_way(stall, body, media_type=JSON, coding="identity"):
    ways = {}
    for name, chunked in [("with a length", False), ("chunked", True)]:
        stall.provider.default = sent(body, media_type, chunked, coding)
        ways |= {f"proxy, {name}": stall.proxy(json={}), f"mcp, {name}": stall.call()}
    return ways


def assert_costs_every_way(stall, price, body, media_type=JSON, coding="identity"):
    ways = bought_every_way(stall, body, media_type, coding)
    assert ways == dict.fromkeys(ways, sold(price))
    return ways


@pytest.fixture
def metered(stall):
    stall.sell(**METERED)
    return stall


@pytest.mark.parametrize("framing", FRAMINGS)
def test_the_last_count_is_found_in_every_framing(metered, framing):
    media_type, frame = FRAMINGS[framing]
    body = frame(DOCUMENTS).encode()

    ways = assert_costs_every_way(metered, "0.51", body, media_type)

    assert ways["proxy, chunked"].seen == ways["proxy, with a length"].seen == body
    assert b"the goods" in ways["mcp, chunked"].seen


@pytest.mark.parametrize("media_type", ["text/plain", "application/octet-stream", "", JSON, EVENTS, LINES])
def test_the_label_of_a_reply_does_not_change_its_price(metered, media_type):
    for framing in ["pretty", "lines", "events"]:
        assert_costs_every_way(metered, "0.51", FRAMINGS[framing][1](DOCUMENTS).encode(), media_type)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_the_count_and_the_result_survive_every_encoding(metered, encoding):
    parameter, encode = ENCODINGS[encoding]
    for media_type, frame in [FRAMINGS["one-document"], FRAMINGS["events"]]:
        ways = assert_costs_every_way(metered, "0.51", encode(frame(DOCUMENTS)), media_type + parameter)
        assert b"the goods" in ways["mcp, chunked"].seen


@pytest.mark.parametrize(("coding", "compress"), COMPRESSIONS.items(), ids=COMPRESSIONS)
def test_a_reply_that_was_compressed_unasked_is_counted_and_readable(metered, coding, compress):
    for body, media_type in [(WHOLE, JSON), (b"data: %b\n\n" % WHOLE, EVENTS)]:
        ways = assert_costs_every_way(metered, "0.51", compress(body), media_type, coding)
        assert ways["proxy, chunked"].seen == ways["proxy, with a length"].seen == body
        assert b"the goods" in ways["mcp, chunked"].seen


def test_every_frame_of_a_compressed_reply_is_read(metered):
    assert_costs_every_way(metered, "0.51", zstd(WHOLE[:9]) + zstd(WHOLE[9:]), coding="zstd")


def test_a_reply_that_the_hub_cannot_read_is_free(metered, route):
    replies = {
        "damaged": sent(gzip.compress(WHOLE)[:20], coding="gzip"),
        "x-gzip": sent(gzip.compress(WHOLE), coding="x-gzip"),
        "gzip in two members": sent(gzip.compress(WHOLE[:9]) + gzip.compress(WHOLE[9:]), coding="gzip"),
        "deflate with no wrapper": sent(zlib.compress(WHOLE, wbits=-15), coding="deflate"),
        "a line cut where a value is due": sent(b'{"a":\n%b\n' % WHOLE, LINES),
    }
    bought = {name: metered.buy_reply(route, reply) for name, reply in replies.items()}
    assert bought == dict.fromkeys(replies, WITHHELD)


ODDITIES = {
    "huge-exponent": b"1e999",
    "not-a-number": b"[NaN,-Infinity]",
    "long-integer": b"9" * 2000,
    "lone-surrogate": rb'"\ud800"',
    "bad-escape": rb'"\x"',
    "ending-backslash": rb'"c:\\"',
    "bad-utf-8": b'"\xff\xe2"',
    "control-character": b'"a\x00\tb"',
    "line-break-in-text": b'"a\nb"',
    "trailing-comma": b"[1,]",
    "deep": b"[" * 5000 + b"]" * 5000,
    "long-key": b'{"%b":1}' % (b"k" * 5000),
    "count-further-down": b'{"usage":{"n":1}}',
    "count-in-text": json.dumps('}\ndata: {"usage":{"n":1}}').encode(),
}


@pytest.mark.parametrize("oddity", ODDITIES)
def test_an_oddity_elsewhere_loses_neither_the_count_nor_the_result(metered, oddity):
    body = b'{"before":%b,"text":"the goods",%b,"after":%b}' % (ODDITIES[oddity], COUNT, ODDITIES[oddity])

    ways = assert_costs_every_way(metered, "0.51", body)

    assert ways["proxy, chunked"].seen == body
    assert b"the goods" in ways["mcp, chunked"].seen


@pytest.mark.parametrize("broken", [b'{"text":"cut', b'{"a":{"b":1', b'say "hi', b"[INFO] up", b"}]"])
def test_a_broken_document_does_not_hide_the_next(metered, broken):
    assert_costs_every_way(metered, "0.51", b"data: %b\n\ndata: %b\n\n" % (broken, WHOLE), EVENTS)
    assert_costs_every_way(metered, "0.51", b"%b\n%b\n" % (broken, WHOLE), LINES)


def test_a_count_in_a_comment_or_an_id_is_no_count(metered):
    body = b'data: %b\n\n: {"usage":{"n":1}}\nid: {"usage":{"n":2}}\n\n' % WHOLE
    assert_costs_every_way(metered, "0.51", body, EVENTS)


@pytest.mark.parametrize(
    ("pointer", "body"),
    [
        ("/a~1b/c~0d", '{"a/b":{"c~d":500}}'),
        ("/choices/1/n", '{"choices":[{"n":1},{"n":500},{"n":2}]}'),
        ("/0/n", '[{"n":500},{"n":2}]'),
        ("/1", '{"1":500}'),
        ("/usage/n", r'{"\u0075sage":{"n":"500"}}'),
        ("/größe", '{"größe":5e2}'),
    ],
)
def test_a_pointer_reaches_any_place(stall, pointer, body):
    stall.sell(**METERED | {"meters": [METER | {"pointer": pointer}]})
    assert_costs_every_way(stall, "0.51", body.encode())


@pytest.mark.parametrize(
    ("template", "media_type"), [(b"data: %b\n\n", EVENTS), (b"%b\n", LINES)], ids=["events", "lines"]
)
def test_a_count_after_a_huge_line_is_found(metered, template, media_type):
    huge = b'{"image":"%b"}' % (b"A" * (MIB + MIB // 4))
    assert_costs_every_way(metered, "0.51", template % huge + template % WHOLE, media_type)


@pytest.mark.parametrize("way", ["with a length", "chunked", "compressed"])
def test_a_count_at_the_end_of_a_reply_over_8_mb_is_found(metered, way):
    body = b'{"image":"%b",%b}' % (b"A" * 9 * MIB, COUNT)
    reply = sent(gzip.compress(body), coding="gzip") if way == "compressed" else sent(body, chunked=way == "chunked")

    bought = metered.buy_reply("proxy", reply)

    assert bought == sold("0.51")
    assert len(bought.seen) == len(body)


def test_a_reply_too_large_for_mcp_is_free(metered):
    body = gzip.compress(b'{%b,"image":"%b"}' % (COUNT, b"A" * 9 * MIB))
    assert metered.buy_reply("mcp", sent(body, coding="gzip")).cost == 0


MCP_RESULTS = {
    "beside-the-content": {"content": [text("the goods")], "usage": {"n": 500}},
    "structured": {"content": [text("the goods")], "structuredContent": {"usage": {"n": 500}}},
    "text": {"content": [text(WHOLE.decode())]},
    "pretty-text": {"content": [text(FRAMINGS["pretty"][1](DOCUMENTS))]},
    "events-in-text": {"content": [text(FRAMINGS["events"][1](DOCUMENTS))]},
    "last-of-many-texts": {"content": [text(compact(document)) for document in DOCUMENTS]},
    "text-after-prose": {"content": [text('Here are "the goods [1'), text(WHOLE.decode())]},
    "text-after-a-colon": {"content": [text("The goods {see below}:"), text(WHOLE.decode())]},
    "twice-over": {"content": [text(WHOLE.decode())], "structuredContent": {"usage": {"n": 500}}},
}


@pytest.mark.parametrize("result", MCP_RESULTS)
def test_an_mcp_providers_count_is_found_wherever_its_result_has_it(stall, result):
    stall.sell_mcp_tool(lambda _call: MCP_RESULTS[result], **METERED)
    assert [stall.buy("proxy"), stall.buy("mcp"), stall.call_own_endpoint()] == [sold("0.51")] * 3


def test_each_meter_finds_its_own_count_in_an_mcp_providers_result(stall, route):
    result = {"content": [text("done")], "structuredContent": {"usage": {"n": 500}}, "_meta": {"pages": 2}}
    meters = [METER, {"pointer": "/_meta/pages", "price": "0.10"}]
    stall.sell_mcp_tool(lambda _call: result, meters=meters, ceiling="1.00")
    assert stall.buy(route) == sold("0.71")


@pytest.mark.parametrize(("coding", "generation"), list(zip(COMPRESSIONS, cycle(GENERATIONS))))
def test_an_mcp_provider_may_compress_its_answer(stall, generation, coding):
    def answer(call):
        message = call.answer(MCP_RESULTS["structured"])
        if call.params["arguments"]["asEvents"]:
            return sent(COMPRESSIONS[coding](event(message)), EVENTS, True, coding)
        return sent(COMPRESSIONS[coding](compact(message).encode()), JSON, False, coding)

    stall.sell_mcp_tool(answer, generation, **METERED)
    assert [stall.buy("mcp", asEvents=False), stall.buy("proxy", asEvents=True)] == [sold("0.51")] * 2


@pytest.mark.parametrize("media_type", [JSON, EVENTS])
@pytest.mark.parametrize("oddity", ["mark", "huge-exponent", "lone-surrogate"])
def test_an_oddity_in_an_mcp_providers_answer_loses_neither_the_count_nor_the_result(stall, media_type, oddity):
    def answer(call):
        message = call.answer({"content": [text("the goods")], "structuredContent": {"odd": 0, "usage": {"n": 500}}})
        body = event(message) if media_type == EVENTS else json.dumps(message).encode()
        odd = b"\xef\xbb\xbf" + body if oddity == "mark" else body.replace(b'"odd": 0', b'"odd": ' + ODDITIES[oddity])
        return sent(odd, media_type)

    stall.sell_mcp_tool(answer, **METERED)
    bought = stall.call()
    assert bought == sold("0.51")
    assert b"the goods" in bought.seen


def test_a_header_meter_on_an_mcp_provider_is_refused(stall):
    stall.sell_mcp_tool(lambda _call: {})
    manifest = stall.detail()["manifest"] | {"meters": [{"header": "X-Pages", "price": "0.001"}], "ceiling": "1.00"}
    assert "header" in stall.seller.put_service(manifest).error["message"]


SNIPPETS = ['"', "\\", "{", "}", "[", "]", ",", ":", "\n\n", "data: ", "event: error", "表", "é", "😀", COUNT.decode()]


def noise(chance, depth=0):
    kind = chance.randrange(5 if depth < 3 else 3)
    if kind == 3:
        return [noise(chance, depth + 1) for _ in range(chance.randrange(3))]
    if kind == 4:
        return {key: noise(chance, depth + 1) for key in chance.sample(["usage", "n", "m", "", "data:"], 2)}
    return [None, chance.uniform(-9, 9), "".join(chance.choices(SNIPPETS, k=4))][kind]


@pytest.mark.parametrize("seed", range(2))
def test_one_use_has_one_price_on_every_route_in_every_framing_split_anywhere(stall, seed):
    chance = random.Random(seed)
    use = {"n": chance.randrange(10**6), "m": chance.randrange(10**6) / 1000}
    meters = [METER | {"price": "0.15", "per": 10**6}, {"pointer": "/usage/m", "price": "0.000601", "per": 7}]
    micros = 10_000 + Fraction(use["n"] * 150_000, 10**6) + Fraction(str(use["m"])) * 601 / 7
    due = sold(Decimal(int(micros)) / 10**6)
    always_streamed = ECHO_TOOL | {"name": "flow", "path": "/flow", "stream": True}
    stall.sell(meters=meters, ceiling="1.00", tools=[ECHO_TOOL, always_streamed])
    routes = {
        "proxy": lambda: stall.proxy(json={}),
        "proxy, as a stream": lambda: stall.proxy("/flow", json={}),
        "proxy, with a key": lambda: stall.proxy(json={}, headers={"Idempotency-Key": str(chance.random())}),
        "call_service": stall.call,
        "own endpoint": stall.call_own_endpoint,
    }

    for framing, (media_type, frame) in FRAMINGS.items():
        for route, buy in routes.items():
            running = [
                {"a": noise(chance), "usage": {"n": chance.randrange(10**7)}} for _ in range(chance.randrange(4))
            ]
            documents = [*running, {"a": noise(chance), "usage": use, "z": noise(chance)}]
            encoding, coding = chance.choice(list(ENCODINGS)), chance.choice(list(COMPRESSIONS))
            parameter, encode = ENCODINGS[encoding]
            body = COMPRESSIONS[coding](encode(frame(documents)))
            cuts = chance.sample(range(len(body)), min(len(body), chance.choice([1, 5, 60])))
            stall.provider.default = sent(body, media_type + parameter, chance.random() < 0.5, coding, cuts)
            assert buy() == due, (framing, route, encoding, coding, documents, cuts)
