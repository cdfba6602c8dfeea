"""A Redis that was flushed or rolled back is noticed, and rebuilt from the journal."""

from harness.market import Market
from harness.waiting import wait_for
from recovery.steps import buy, final_result, seen_through

BACKLOG_MAX = 500_000


def test_what_was_acknowledged_survives_on_every_replica(launcher, redis_market, prepare_loss):
    market, admin = redis_market, redis_market.hub.admin
    replica = seen_through(market, launcher.replica_of(market.hub))
    doomed, suspended, saver = market.buyer.token(), admin.account("1"), admin.account("5")
    suspended_token = suspended.token()
    payout = {"json": {"amount": "4", "source": "balance"}, "headers": {"Idempotency-Key": "payout"}}
    for token in (doomed, suspended_token):
        token.via(replica.hub).tool("check_balance").ok()
    lose_data = prepare_loss()

    charge = buy(market, "paid").ok()["chargeId"]
    admin.credit(saver.name, "2", key="deposit").ok()
    payout_id = saver.post("/v1/payouts", **payout).ok()["id"]
    admin.post(f"/v1/payouts/{payout_id}/approve", json={}).ok()
    admin.post(f"/v1/payouts/{payout_id}/paid", json={"reference": "bank 1"}).ok()
    admin.post(f"/v1/accounts/{suspended.name}/suspend").ok()
    market.buyer.delete(f"/v1/tokens/{doomed.id}").ok()
    lose_data()

    for view in (replica, market):
        assert buy(view, "revoked", doomed.via(view.hub)).outcome == "token_revoked"
        assert buy(view, "suspended", suspended_token.via(view.hub)).outcome == "account_suspended"
        repeat = buy(view, "paid").error
        assert (repeat["code"], repeat["chargeId"]) == ("reply_expired", charge)
    assert len(market.provider.requests) == 1
    admin.credit(saver.name, "2", key="deposit").ok()
    repeated = saver.post("/v1/payouts", **payout).ok()
    assert (repeated["id"], repeated["state"]) == (payout_id, "paid")
    assert saver.post("/v1/payouts", json=payout["json"]).error["code"] == "insufficient_balance"
    assert saver.funds().balance == 3
    buy(replica, "new").ok()
    market.assert_spent("0.02")
    admin.assert_books_balance()


def test_an_approval_that_was_used_does_not_revive(redis_market, prepare_loss):
    market = redis_market
    token = market.buyer.token(perCall="0.001")
    approval = buy(market, "asks", token).error["approvalId"]
    market.buyer.post(f"/v1/approvals/{approval}/approve").ok()
    lose_data = prepare_loss()
    buy(market, "approved", token).ok()
    market.buyer.charges(at_least=1)
    lose_data()
    assert buy(market, "again", token).outcome == "price_too_high"


def test_a_call_in_flight_at_a_flush_is_not_charged_and_may_be_sent_again(redis_market, redis):
    market = redis_market
    with market.provider.stalled():
        call = market.token.send_call(market.service, idempotencyKey="cut")
        market.provider.wait_for_requests(1)
        redis.execute("FLUSHALL")
        wait_for(lambda: "was rebuilt" in market.hub.log, "the rebuild")
    assert call.wait().outcome == "unavailable"
    market.assert_spent("0")
    buy(market, "cut").ok()
    market.assert_spent("0.01")


def test_calls_are_refused_past_the_backlog_and_resume_with_the_database(linked_market, database_link, redis):
    market = linked_market
    buy(market, "first").ok()
    market.buyer.charges(at_least=1)
    seq = redis.execute("HGET", "{stallage}:state", "#seq")
    wait_for(lambda: redis.execute("HGET", "{stallage}:state", "#archived") == seq, "the trim")
    with database_link.severed():
        # Stands in for half a million calls that wait for the archive.
        redis.execute("HSET", "{stallage}:state", "#archived", str(int(seq) - BACKLOG_MAX + 1))
        market.token.call(market.service).ok()
        assert "waiting for its database" in market.token.call(market.service).error["message"]
    final_result(lambda: market.token.call(market.service)).ok()
    market.assert_spent("0.03")


def test_a_lost_embedded_ledger_is_rebuilt_at_start(launcher, provider):
    market = Market.open(launcher.hub(), provider)
    buy(market, "paid").ok()
    assert market.hub.stop() == 0
    for file in market.hub.data_dir.glob("ledger.db*"):
        file.unlink()
    market.hub.start()
    assert buy(market, "paid").outcome == "reply_expired"
    market.assert_spent("0.01")


def test_a_journal_with_a_gap_rebuilds_nothing(redis_market, redis, postgres):
    hub = redis_market.hub
    hub.stop()
    postgres().query(hub.env["STALLAGE_DATABASE_URL"], "DELETE FROM journal WHERE seq = 2")
    redis.execute("FLUSHALL")
    assert "Entry 2 is missing" in hub.refusal_to_start()


def test_an_account_uses_twenty_million_keys_a_day(redis_market, redis):
    market = redis_market
    buy(market, "first").ok()
    [counter] = [name for name in redis.execute("HKEYS", "{stallage}:state").split() if name.startswith("~:k:")]
    # A counter begins with its count, as a double.
    rest = "redis.call('HGET', KEYS[1], ARGV[1]):sub(9)"
    set_count = f"redis.call('HSET', KEYS[1], ARGV[1], struct.pack('<d', 20000000) .. {rest})"
    redis.execute("EVAL", set_count, "1", "{stallage}:state", counter)
    assert "20000000 idempotency keys" in market.token.call(market.service, idempotencyKey="new").error["message"]
    buy(market, "first").ok()
    market.token.call(market.service).ok()
    market.assert_spent("0.02")
