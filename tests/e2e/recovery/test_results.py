"""A buyer who was charged can get the result."""

from threading import Event

import pytest

from books.actions import cli_of, once, with_role
from harness.accounts import funds
from harness.http import PendingResponse
from harness.market import Market
from harness.provider import Reply
from harness.waiting import wait_for
from providers.streams import EVENT_STREAM, Stream, event
from recovery.steps import UNREAD_BYTES, lose_ledger_store

MB = 1 << 20
BINARY = {"Content-Type": "application/octet-stream"}
LARGE = Reply(body=bytes(range(256)) * (UNREAD_BYTES // 256), headers=BINARY)
HANG_UPS = [PendingResponse.close, PendingResponse.half_close, PendingResponse.reset]


def leave_early(market, send, hang_up=PendingResponse.reset):
    """Hangs up while the provider works."""
    arrived = len(market.provider.requests)
    with market.provider.stalled():
        request = send()
        market.provider.wait_for_requests(arrived + 1)
        hang_up(request)
        # A round trip gives the hub its chance to notice.
        market.hub.get("/healthz").ok()
    market.buyer.settled_funds()


def test_undelivered_results_outlive_the_ledger_store_and_a_delivered_one_does_not(launcher, store, provider):
    market = Market.open(launcher.hub(store), provider)
    token, service = market.token, market.service
    routes = {
        "mcp": lambda key: token.send_call(service, {"text": key}, idempotencyKey=key).http,
        "proxy": lambda key: token.send_proxy(service, json={"text": key}, headers=once(key)),
    }
    left = {f"{route} {hang_up.__name__}": (send, hang_up) for route, send in routes.items() for hang_up in HANG_UPS}
    for key, (send, hang_up) in left.items():
        leave_early(market, lambda send=send, key=key: send(key), hang_up)
    provider.script(LARGE)
    half_read = token.send_proxy(service, headers=once("half read"))
    half_read.stream().read(1000)
    half_read.reset()
    delivered = token.call(service, idempotencyKey="delivered").ok()["chargeId"]

    lose_ledger_store(market.hub)

    assert [key for key, (send, _) in left.items() if key not in send(key).wait().text] == []
    assert token.proxy(service, headers=once("half read")).body == LARGE.body
    assert token.call(service, idempotencyKey="delivered").outcome == "reply_expired"
    expired = token.get(f"/v1/charges/{delivered}/result")
    assert (expired.status, expired.error["code"]) == (410, "reply_expired")
    assert len(provider.requests) == 8
    market.assert_spent("0.08")


def test_a_result_with_no_key_is_fetched_by_its_charge_and_only_by_its_buyer(market, replica):
    market.provider.script(Reply(body=b"the forecast", headers={"Content-Type": "text/plain"}))
    leave_early(market, lambda: market.token.send_proxy(market.service))
    (charge,) = market.buyer.charges(at_least=1)
    path = f"/v1/charges/{charge['id']}/result"

    for reader in (market.token.via(replica), market.buyer, with_role(market.buyer, "finance")):
        result = reader.get(path)
        assert (result.status, result.headers.get_content_type(), result.body) == (200, "text/plain", b"the forecast")
    assert cli_of(market.token).output("charge", "result", charge["id"]).strip() == "the forecast"
    stranger = market.hub.admin.account()
    others = [market.seller, market.buyer.token(), stranger, stranger.token()]
    assert [other.get(path).status for other in others] == [404] * len(others)
    market.assert_spent("0.01")


def test_a_kept_page_cannot_run_scripts_on_the_hubs_origin(embedded_market):
    market = embedded_market
    market.provider.script(Reply(body=b"<p>A page</p>", headers={"Content-Type": "text/html"}))
    proxied = market.token.proxy(market.service, headers=once("page"))

    fetched = market.token.get(f"/v1/charges/{proxied.headers['X-Charge-Id']}/result")

    assert fetched.body == proxied.body
    for header in ("Content-Security-Policy", "X-Content-Type-Options"):
        assert fetched.headers[header] == proxied.headers[header] is not None


@pytest.mark.parametrize("reply", [LARGE, Reply(body=b"small", headers=BINARY)], ids=["large", "small"])
def test_with_no_room_for_delivered_replies_an_undelivered_result_is_still_kept(launcher, store, provider, reply):
    market = Market.open(launcher.hub(store, STALLAGE_KEPT_REPLIES_MB="0"), provider)
    replica = launcher.replica_of(market.hub) if store == "redis" else market.hub
    token, service = market.token, market.service
    provider.default = reply

    first = token.proxy(service, headers=once("delivered"))
    assert first.body == reply.body
    wait_for(lambda: token.get(f"/v1/charges/{first.headers['X-Charge-Id']}/result").status == 410, "the reply to go")
    repeat = token.proxy(service, headers=once("delivered"))
    assert repeat.error["code"] == "reply_expired"
    assert repeat.headers["PAYMENT-RESPONSE"] == first.headers["PAYMENT-RESPONSE"]

    leave_early(market, lambda: token.send_proxy(service, headers=once("left")))
    assert token.via(replica).proxy(service, headers=once("left")).body == reply.body

    with provider.stalled():
        first = token.send_proxy(service, headers=once("retried"))
        provider.wait_for_requests(3)
        first.close()
        retry = token.via(replica).send_proxy(service, headers=once("retried"))
        replica.get("/healthz").ok()
    assert retry.wait().body == reply.body

    with provider.stalled():
        first = token.send_proxy(service, headers=once("raced"))
        provider.wait_for_requests(4)
        repeat = token.via(replica).send_proxy(service, headers=once("raced"))
        # The conflict is found where a repeat begins to wait, so the earlier repeat is waiting by then.
        assert token.via(replica).proxy(service, json={}, headers=once("raced")).status == 409
    assert [request.wait().body == reply.body for request in (first, repeat)] == [True, True]
    market.assert_spent("0.04")


@pytest.mark.parametrize("hang_up", HANG_UPS)
def test_a_keyed_stream_whose_buyer_left_before_it_began_is_kept_whole(market, replica, hang_up):
    pieces = [event({"part": number, "text": "x" * (MB // 4)}) for number in range(8)]
    market.provider.script(Stream(headers=EVENT_STREAM, pieces=pieces))

    leave_early(market, lambda: market.token.send_proxy(market.service, headers=once("stream")), hang_up)

    repeat = market.token.via(replica).proxy(market.service, headers=once("stream"))
    assert (repeat.status, repeat.body == b"".join(pieces)) == (200, True)
    assert len(market.provider.requests) == 1
    market.assert_spent("0.01")


def test_a_keyed_stream_whose_buyer_left_midway_is_kept_whole(market):
    rest = Event()
    pieces = [event({"part": number, "text": "x" * (MB // 4)}) for number in range(12)]
    market.provider.script(Stream(headers=EVENT_STREAM, pieces=[pieces[0], rest, *pieces[1:]]))
    first = market.token.send_proxy(market.service, headers=once("stream"))
    first.stream().read(10)
    first.reset()
    market.hub.get("/healthz").ok()

    rest.set()

    repeat = market.token.proxy(market.service, headers=once("stream"))
    assert (repeat.status, repeat.body == b"".join(pieces), len(market.provider.requests)) == (200, True, 1)
    market.assert_spent("0.01")


def test_a_stream_with_no_key_whose_buyer_left_before_it_began_is_fetched_by_its_charge(embedded_market):
    market = embedded_market
    pieces = [event("one"), event("two")]
    market.provider.script(Stream(headers=EVENT_STREAM, pieces=pieces))

    leave_early(market, lambda: market.token.send_proxy(market.service))

    (charge,) = market.buyer.charges(at_least=1)
    assert market.token.get(f"/v1/charges/{charge['id']}/result").body == b"".join(pieces)


def test_a_keyed_stream_too_large_to_keep_is_free_to_a_buyer_who_left_before_it_began(embedded_market):
    market = embedded_market
    market.provider.script(Stream(headers=EVENT_STREAM, pieces=[event("x" * MB)] * 9))

    leave_early(market, lambda: market.token.send_proxy(market.service, headers=once("stream")))

    assert market.buyer.funds() == funds("10")
