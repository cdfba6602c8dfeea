"""Results, streams and jobs whose hub is killed or stopped.

What follows comes after 15 seconds or more, so every scene is staged at once, and then each test reads its own.
"""

import http.client
import signal
from threading import Event
from types import SimpleNamespace

import pytest

from books.actions import once
from harness.accounts import funds
from harness.launcher import STORES, Launcher
from harness.market import Market
from harness.provider import ECHO_TOOL, Reply
from harness.waiting import wait_for
from providers.streams import EVENT_STREAM, Stream, event
from recovery.steps import UNREAD_BYTES, buy, lose_ledger_store

FIRST = event({"text": "first"})
BINARY = {"Content-Type": "application/octet-stream"}
LARGE = Reply(body=b"r" * UNREAD_BYTES, headers=BINARY)
DOWNLOAD = Reply(body=b"d" * (12 << 20), headers=BINARY)
PENDING = Reply(202, {}, {"X-Payment-Status": "pending"})
PATIENT = {"timeoutMs": 120_000}


def open_stream(market, rest, headers=EVENT_STREAM):
    market.provider.script(Stream(headers=headers, pieces=[FIRST, rest, b"last"]))
    stream = market.token.send_proxy(market.service, headers=once("stream")).stream()
    assert stream.read(len(FIRST)) == FIRST
    return stream


def leave_unread(market, reply):
    """Returns once the hub has begun to write the result."""
    market.provider.script(reply)
    return market.token.send_proxy(market.service, headers=once("unread")).stream()


def stage_kill(launcher, store, open_market):
    redis = launcher.redis() if store == "redis" else None
    hub = launcher.hub(store, **({"STALLAGE_REDIS_URL": redis.url} if redis else {}))
    scene = SimpleNamespace(hub=hub, streaming=open_market(hub, **PATIENT), polling=open_market(hub, timeoutMs=2000))
    scene.early, scene.late, scene.lost, scene.delivered = (open_market(hub) for _ in range(4))
    scene.streaming.publish("mock", concurrency=1, **PATIENT)
    buy(scene.delivered, "paid").ok()
    scene.unread = [leave_unread(market, LARGE) for market in (scene.early, scene.late, scene.lost)]
    scene.stream = open_stream(scene.streaming, Event())
    scene.polling.provider.script(PENDING, PENDING)
    scene.job = buy(scene.polling, "job").ok()["chargeId"]
    with scene.polling.provider.stalled():
        scene.poll = scene.polling.token.send_call(scene.polling.service, idempotencyKey="job")
        scene.polling.provider.wait_for_requests(2)
        hub.kill()
    if redis:
        redis.execute("DEL", f"{{stallage}}:y:{scene.unread[-1].headers['X-Charge-Id']}")
    hub.start()
    scene.early_repeat = scene.early.token.proxy(scene.early.service, headers=once("unread"))
    return scene


def stage_stop(launcher, store, open_market):
    hub = launcher.hub(store)
    unread = [(reply, leave_unread(open_market(hub, **PATIENT), reply)) for reply in (LARGE, DOWNLOAD)]
    hub.send_signal(signal.SIGTERM)
    return SimpleNamespace(hub=hub, unread=unread)


def stage_long_stream(launcher, store, open_market):
    market, rest = open_market(launcher.hub(store), **PATIENT), Event()
    return SimpleNamespace(market=market, rest=rest, stream=open_stream(market, rest))


def stage_streams_without_redis(launcher, open_market):
    redis, rest = launcher.redis(), Event()
    hub = launcher.hub("redis", STALLAGE_REDIS_URL=redis.url)
    framings = {"chunked": EVENT_STREAM, "declared": EVENT_STREAM | {"Content-Length": str(len(FIRST) + 4)}}
    fields = {"tools": [ECHO_TOOL | {"stream": True}], **PATIENT}
    streams = {name: open_stream(open_market(hub, **fields), rest, headers) for name, headers in framings.items()}
    redis.kill()
    rest.set()
    return streams


def outlast_a_lease(launcher, open_market):
    """A killed call's hold ends 15 seconds after its time limit, and so after all that was staged before it."""
    market = open_market(launcher.hub(), timeoutMs=3000)
    with market.provider.stalled():
        call = market.token.send_call(market.service)
        market.provider.wait_for_requests(1)
        # A hold is written to disk only with the next change that must last.
        market.buyer.token()
        market.hub.restart()
    call.http.close()
    assert market.buyer.funds().held > 0
    market.buyer.settled_funds()


@pytest.fixture(scope="module")
def launcher(tmp_path_factory, postgres):
    with Launcher(tmp_path_factory.mktemp("cut-off"), postgres) as launcher:
        yield launcher


@pytest.fixture(scope="module")
def scenes(launcher):
    def open_market(hub, **fields):
        return Market.open(hub, launcher.provider(), **fields)

    def on_each_store(stage):
        return {store: stage(launcher, store, open_market) for store in STORES}

    scenes = SimpleNamespace(
        killed=on_each_store(stage_kill),
        stopped=on_each_store(stage_stop),
        long=on_each_store(stage_long_stream),
        without_redis=stage_streams_without_redis(launcher, open_market),
    )
    outlast_a_lease(launcher, open_market)
    return scenes


def test_a_stream_may_outlast_its_lease(scenes, store):
    scene = scenes.long[store]
    assert scene.market.buyer.funds() == funds("9.99", held="0.01")

    scene.rest.set()

    assert scene.stream.read() == b"last"
    scene.market.assert_spent("0.01")


def test_a_stopping_hub_waits_for_results_that_are_still_being_read(scenes, store):
    scene = scenes.stopped[store]

    assert [unread.read() == reply.body for reply, unread in scene.unread] == [True, True]
    assert scene.hub.exit_code() == 0


@pytest.mark.parametrize("framing", ["chunked", "declared"])
def test_a_stream_whose_charge_cannot_be_recorded_does_not_end_whole(scenes, framing):
    with pytest.raises((http.client.IncompleteRead, ConnectionError)):
        scenes.without_redis[framing].read()


def test_a_killed_streams_money_key_and_place_are_soon_free(scenes, store):
    market = scenes.killed[store].streaming

    market.assert_spent("0")

    assert market.token.proxy(market.service, headers=once("stream")).status == 200
    market.assert_spent("0.01")


def test_a_job_goes_on_after_a_kill_during_its_poll(scenes, store):
    scene = scenes.killed[store]
    market = scene.polling
    assert market.buyer.funds() == funds("9.99", held="0.01")

    assert buy(market, "job").ok()["chargeId"] == scene.job

    assert len({request.headers["Idempotency-Key"] for request in market.provider.requests}) == 1
    market.assert_spent("0.01")


def test_a_result_that_a_kill_cut_off_can_be_had_again_at_once(scenes, store):
    scene = scenes.killed[store]

    assert scene.early_repeat.body == LARGE.body
    scene.early.assert_spent("0.01")


def test_an_undelivered_result_that_is_lost_is_refunded_unasked(scenes):
    scene = scenes.killed["redis"]
    market = scene.lost

    wait_for(lambda: market.buyer.funds() == funds("10"), "the refund")

    assert market.seller.funds() == funds()
    assert [charge["refunded"] for charge in market.buyer.charges(at_least=1)] == ["0.010000"]
    wait_for(lambda: scene.hub.metric("stallage_results_refunded_total") == 1, "the refund to be counted")
    scene.hub.admin.assert_books_balance()


def test_a_result_that_a_kill_cut_off_is_moved_to_the_database(scenes, store):
    scene = scenes.killed[store]
    market = scene.late

    lose_ledger_store(scene.hub)

    assert market.token.proxy(market.service, headers=once("unread")).body == LARGE.body
    assert len(market.provider.requests) == 1
    for paid in (market, scene.delivered):
        paid.assert_spent("0.01")
