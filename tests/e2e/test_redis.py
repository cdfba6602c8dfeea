"""The ledger on a Redis that is badly set up, loses replies or goes away."""

import signal

import pytest

from harness.accounts import funds
from harness.hub import base_settings
from harness.market import Market
from harness.mcp import outcomes
from harness.provider import Reply
from harness.waiting import wait_for


@pytest.fixture
def redis(launcher):
    return launcher.redis()


@pytest.fixture
def link(launcher, redis):
    return launcher.fault_proxy(redis)


@pytest.fixture
def market(launcher, link, provider):
    return Market.open(launcher.hub("redis", STALLAGE_REDIS_URL=link.url), provider)


def writes_of(account):
    return lambda request: b"EVALSHA" in request and account.name.encode() in request


@pytest.mark.parametrize("policy", ["allkeys-lru", "volatile-lru"])
def test_a_redis_that_could_lose_money_is_refused_with_the_fix(launcher, policy):
    redis = launcher.redis("--maxmemory-policy", policy)
    hub = launcher.unstarted_hub({"STALLAGE_REDIS_URL": redis.url, **base_settings()})

    assert "maxmemory-policy noeviction" in hub.refusal_to_start()


def test_a_redis_that_hides_its_settings_gets_a_warning(launcher, redis, provider):
    redis.execute("ACL", "SETUSER", "default", "-info", "-config")

    market = Market.open(launcher.hub("redis", STALLAGE_REDIS_URL=redis.url), provider)

    assert "maxmemory-policy noeviction" in market.hub.flushed_log()
    market.token.call(market.service).ok()


@pytest.mark.parametrize("differs", ["secret", "database"])
def test_a_replica_with_another_secret_or_database_is_refused(launcher, postgres, redis_hub, differs):
    change = (
        {"STALLAGE_SECRET": "s" * 64}
        if differs == "secret"
        else {"STALLAGE_DATABASE_URL": postgres().create_database()}
    )

    message = launcher.unstarted_hub(redis_hub.replica_settings() | change).refusal_to_start()

    assert differs in message.lower()


def test_a_lost_reply_moves_money_once(market, link):
    token, service, provider = market.token, market.service, market.provider

    link.lose_replies(writes_of(market.buyer))
    token.call(service).ok()
    market.assert_spent("0.01")

    for ending, outcome in [(Reply(json={}), "ok"), (Reply(500), "upstream_error")]:
        provider.script(ending)
        with provider.stalled():
            requests_before = len(provider.requests)
            call = token.send_call(service)
            provider.wait_for_requests(requests_before + 1)
            link.lose_replies(writes_of(market.buyer))
        assert call.wait().outcome == outcome
        market.assert_spent("0.02")

    link.lose_replies(writes_of(market.buyer))
    market.hub.admin.credit(market.buyer.name, "1.00").ok()

    assert market.buyer.funds() == funds("10.98")
    assert (link.lost_replies, len(provider.requests)) == (4, 3)
    market.hub.admin.assert_books_balance()


def test_enforced_shown_and_receipted_spend_agree_after_faults(launcher, market, link, redis):
    service = market.publish("cheap", price="0.001")
    tokens = [market.token, market.token.via(launcher.replica_of(market.hub))] * 50
    results = []

    for wave in range(10):
        link.lose_replies(writes_of(market.buyer), times=wave % 3)
        calls = [token.send_call(service) for token in tokens]
        if wave == 5:
            # Longer than the hub waits for a reply.
            redis.execute("CLIENT", "PAUSE", "2200")
        results += [call.wait() for call in calls]

    receipts = {result.data["chargeId"] for result in results if not result.is_error}
    assert receipts
    assert link.lost_replies
    market.buyer.settled_funds()
    for result in results:
        if (
            result.outcome == "outcome_unknown"
            and market.token.get(f"/v1/charges/{result.error['chargeId']}").status == 200
        ):
            receipts.add(result.error["chargeId"])
    market.assert_spent(f"{len(receipts)}e-3")
    assert {charge["id"] for charge in market.buyer.charges(at_least=len(receipts))} == receipts
    market.hub.admin.assert_books_balance()


def test_without_redis_paid_calls_are_refused_until_it_returns(market, redis):
    def assert_refused():
        reply = market.token.proxy(market.service)
        assert (reply.status, reply.error["retryable"]) == (503, True)
        assert market.token.call(market.service).error["retryable"] is True
        wait_for(lambda: not market.hub.ready, "readiness to fail")
        assert "redis" in market.hub.get("/readyz").text.lower()
        assert market.hub.get("/healthz").status == 200
        assert len(market.provider.requests) == 1

    market.token.call(market.service).ok()
    redis.execute("ACL", "SETUSER", "default", "-@scripting")
    assert_refused()
    redis.stop()
    assert_refused()

    redis.start()

    wait_for(lambda: market.token.call(market.service).outcome == "ok", "the hub to recover")
    market.assert_spent("0.02")


def test_an_unconfirmed_capture_can_be_looked_up(market, link):
    with market.provider.stalled():
        call = market.token.send_call(market.service, idempotencyKey="k")
        market.provider.wait_for_requests(1)
        link.lose_replies(writes_of(market.buyer), times=10_000)

    error = call.wait().error
    link.lose_replies(writes_of(market.buyer), times=0)

    assert error["code"] == "outcome_unknown"
    wait_for(lambda: market.token.get(f"/v1/charges/{error['chargeId']}").status == 200, "the charge")
    assert market.token.call(market.service, idempotencyKey="k").ok()["chargeId"] == error["chargeId"]
    market.assert_spent("0.01")


def test_a_flushed_redis_refills_no_budget(market, redis):
    market.token.call(market.service).ok()
    market.buyer.charges(at_least=1)

    redis.execute("FLUSHALL")

    wait_for(lambda: market.token.call(market.service).outcome == "ok", "the rebuild")
    market.assert_spent("0.02")
    market.hub.admin.assert_books_balance()


def test_another_replica_frees_abandoned_holds_and_a_late_capture_fails(crashes):
    crash = crashes["frozen"]
    market = crash.market
    market.assert_spent("0.01")
    market.token.call(market.publish("rest", price="0.99")).ok()

    crash.victim.send_signal(signal.SIGCONT)

    assert "ok" not in outcomes(crash.cut_calls)
    market.assert_spent("1.00")
    market.hub.admin.assert_books_balance()
