"""No single fault loses an answered charge. With the database cut off, only Redis and the hub know of one."""

import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from decimal import Decimal
from threading import Event

import pytest

from harness.accounts import funds
from harness.market import Market
from harness.provider import Reply
from harness.waiting import wait_for
from providers.streams import EVENT_STREAM, Stream, event
from recovery.redis_servers import PRIMARY_NAME, SentinelGroup
from recovery.steps import archived_ids, buy, seen_through

HANDED_IN = "stallage_entries_handed_in_total"
PRICE = Decimal("0.000001")
FIRST = event({"text": "first"})


def with_replica(launcher, market):
    """The market through each of two replicas, which have both served it."""
    views = [market, seen_through(market, launcher.replica_of(market.hub))]
    for view in views:
        view.token.tool("check_balance").ok()
    return views


def test_each_replica_hands_in_the_charges_that_were_not_archived(launcher, linked_market, database_link, prepare_loss):
    market = linked_market
    views, spent = with_replica(launcher, market), market.buyer.token("0.01")
    lose_data = prepare_loss()
    with database_link.severed():
        charges = [buy(view, f"call {number}").ok()["chargeId"] for number, view in enumerate(views)]
        charges.append(spent.call(market.service).ok()["chargeId"])
        lose_data()
        assert market.token.call(market.service).outcome == "unavailable"

    for number, view in enumerate(reversed(views)):
        assert buy(view, "more", spent.via(view.hub)).outcome == "budget_exceeded"
        repeat = buy(view, f"call {number}")
        assert (repeat.error if repeat.is_error else repeat.data)["chargeId"] == charges[number]
    assert archived_ids(market) == set(charges)
    assert (market.buyer.settled_funds(), market.seller.funds()) == (funds("9.97"), funds(earned="0.03"))
    assert sum(view.hub.metric(HANDED_IN) for view in views) >= 3
    market.hub.admin.assert_books_balance()


def test_a_redis_with_no_append_only_file_may_restart_empty(launcher, linked_stores, database_link, provider):
    redis = launcher.redis("--appendonly", "no")
    market = Market.open(launcher.hub("redis", **linked_stores | {"STALLAGE_REDIS_URL": redis.url}), provider)
    with database_link.severed():
        buy(market, "before").ok()
        redis.kill()
        redis.start()

    buy(market, "after").ok()

    market.assert_spent("0.02")
    market.hub.admin.assert_books_balance()


def test_a_replica_that_dies_loses_nothing_while_redis_keeps_its_data(launcher, linked_market, database_link):
    market, doomed = with_replica(launcher, linked_market)
    with database_link.severed():
        charge_id = buy(doomed, "paid").ok()["chargeId"]
        doomed.hub.kill()

    assert archived_ids(market) == {charge_id}
    market.assert_spent("0.01")


def test_a_flush_loses_only_what_a_dead_replica_had_not_archived(launcher, linked_market, database_link, redis):
    market, doomed = with_replica(launcher, linked_market)
    archived = buy(doomed, "archived").ok()["chargeId"]
    market.buyer.charges(at_least=1)
    with database_link.severed():
        buy(doomed, "lost").ok()
        survivors = buy(market, "handed in").ok()["chargeId"]
        doomed.hub.kill()
        redis.execute("FLUSHALL")

    later = buy(market, "later").ok()["chargeId"]

    assert archived_ids(market) == {archived, survivors, later}
    market.assert_spent("0.03")
    market.hub.admin.assert_books_balance()


def test_a_frozen_replica_is_not_waited_for_and_hands_in_when_it_thaws(launcher, linked_market, database_link, redis):
    market, frozen = with_replica(launcher, linked_market)
    with database_link.severed():
        late = buy(frozen, "late").ok()["chargeId"]
        frozen.hub.freeze()
        redis.execute("FLUSHALL")
    buy(market, "meanwhile").ok()

    frozen.hub.send_signal(signal.SIGCONT)

    buy(frozen, "thawed").ok()
    wait_for(lambda: late in archived_ids(market), "the late charge")
    market.assert_spent("0.03")
    market.hub.admin.assert_books_balance()


def test_a_redis_that_lost_nothing_is_reopened_with_its_holds(launcher, redis_market, redis):
    views = with_replica(launcher, redis_market)
    market = views[0]
    buy(market, "before").ok()
    with market.provider.stalled():
        calls = [view.token.send_call(market.service) for view in views]
        market.provider.wait_for_requests(3)
        redis.stop()
        redis.start()
        for view in views:
            buy(view, "before").ok()

    assert [call.wait().outcome for call in calls] == ["ok", "ok"]
    market.assert_spent("0.03")
    assert [view.hub.log for view in views if "was rebuilt" in view.hub.log] == []


def test_a_stream_and_a_pending_job_outlive_a_loss_of_data(redis_market, prepare_loss):
    market, rest = redis_market, Event()
    lose_data = prepare_loss()
    market.provider.script(
        Reply(202, {}, {"X-Payment-Status": "pending"}), Stream(headers=EVENT_STREAM, pieces=[FIRST, rest, b"last"])
    )
    job = buy(market, "job").ok()["chargeId"]
    stream = market.token.send_proxy(market.service).stream()
    assert stream.read(len(FIRST)) == FIRST

    lose_data()
    later = buy(market, "later").ok()["chargeId"]

    rest.set()
    assert stream.read() == b"last"
    assert buy(market, "job").ok()["chargeId"] == job
    market.assert_spent("0.03")
    assert archived_ids(market) == {job, later, stream.headers["X-Charge-Id"]}
    market.hub.admin.assert_books_balance()


class Load:
    """Callers on each replica, who note every charge that they are told of."""

    def __init__(self, views):
        self.answered, self.unknown, self._views = set(), set(), views

    @contextmanager
    def running(self):
        ended = Event()
        with ThreadPoolExecutor(2 * len(self._views)) as pool:
            callers = [pool.submit(self._call_until, view, ended) for view in self._views * 2]
            try:
                yield
            finally:
                ended.set()
        for caller in callers:
            caller.result()

    def await_answers(self, count=40):
        target = len(self.answered) + count
        wait_for(lambda: len(self.answered) >= target, f"{count} more answers")

    def assert_each_answer_was_paid_for(self):
        market = self._views[0]
        charged = archived_ids(market)
        assert self.answered - charged == set()
        assert charged - self.answered <= self.unknown
        assert market.seller.funds().earned == PRICE * len(charged)
        market.hub.admin.assert_books_balance()

    def _call_until(self, view, ended):
        while not ended.is_set():
            result = view.token.call(view.service)
            if result.outcome == "ok":
                self.answered.add(result.data["chargeId"])
            elif result.outcome == "outcome_unknown":
                self.unknown.add(result.error["chargeId"])


def test_every_call_that_is_answered_around_losses_of_data_is_paid_for(launcher, redis, provider, prepare_loss):
    market = Market.open(launcher.hub("redis", STALLAGE_REDIS_URL=redis.url), provider, price=str(PRICE))
    load = Load(with_replica(launcher, market))

    with load.running():
        for _ in range(2):
            lose_data = prepare_loss()
            load.await_answers()
            lose_data()
            load.await_answers()

    load.assert_each_answer_was_paid_for()


@pytest.mark.parametrize("primary", ["killed", "live"])
def test_every_call_that_is_answered_around_a_failover_is_paid_for(launcher, provider, primary):
    group = SentinelGroup(launcher)
    group.attach_standby()
    market = Market.open(launcher.hub("redis", **group.settings), provider, price=str(PRICE))
    load = Load(with_replica(launcher, market))

    with load.running():
        load.await_answers()
        if primary == "killed":
            # The standby can no longer sign in to its primary, so it misses what follows.
            group.standby.execute("CONFIG", "SET", "masterauth", "wrong", "masteruser", "nobody")
            group.standby.execute("CLIENT", "KILL", "TYPE", "master")
            load.await_answers()
            group.primary.kill()
            group.sentinel.execute("SENTINEL", "SET", PRIMARY_NAME, "down-after-milliseconds", "2000")
            group.await_failover()
        else:
            group.order_failover()
            group.await_failover()
            group.await_demotion()
        load.await_answers()

    load.assert_each_answer_was_paid_for()
