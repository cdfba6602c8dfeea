"""Kept replies share a budget, and a Redis that is full all the same stops only new calls."""

import secrets

from books.actions import once
from harness.accounts import funds
from harness.http import decode_header, encode_header
from harness.provider import Reply
from harness.waiting import wait_for
from level.stage import KB, MB
from recovery.wallets import rail_through, unsigned_payment

REPLIES = ":y:"


def blob(size):
    return Reply(body=b"x" * size, headers={"Content-Type": "application/octet-stream"})


def keep_a_reply(market, key="kept"):
    """Returns a function that repeats the call."""
    market.token.call(market.service, idempotencyKey=key).ok()
    return lambda: market.token.call(market.service, idempotencyKey=key).outcome


def fill(stage, size):
    stage.redis.execute("SETRANGE", "another program's", str(size), "x")


def test_ten_busy_accounts_share_a_quarter_of_redis_and_a_quiet_one_keeps_its_reply(open_stage):
    stage = open_stage(redis_mb=48)
    repeat_quiet_call, market = keep_a_reply(stage.quiet), stage.market()
    market.provider.default = blob(200 * KB)
    tokens, rounds = [stage.hub.admin.account("1").token() for _ in range(10)], 26

    for number in range(rounds):
        assert {token.proxy(market.service, headers=once(str(number))).status for token in tokens} == {200}

    wait_for(lambda: 9 * MB < stage.hub.metric("stallage_kept_replies_bytes") <= 12 * MB, "the budget to be met")
    # An allocator rounds sizes up.
    wait_for(lambda: 9 * MB < stage.redis_bytes(REPLIES) < 15 * MB, "replies to be dropped")
    for token in tokens:
        assert [token.proxy(market.service, headers=once(str(n))).status for n in (0, rounds - 1)] == [410, 200]
    assert repeat_quiet_call() == "ok"
    assert len(market.provider.requests) == rounds * len(tokens)
    stage.assert_others_are_served()


def test_a_wallets_replies_count_against_the_budget(open_stage, launcher):
    stage = open_stage(STALLAGE_KEPT_REPLIES_MB="16", **rail_through(launcher.provider()))
    repeat_quiet_call, market = keep_a_reply(stage.quiet), stage.market(price="0.000001")
    market.provider.default = blob(7_000_000)
    payment = decode_header(unsigned_payment(market)["PAYMENT-SIGNATURE"])

    for _ in range(12):
        payment["payload"]["authorization"]["nonce"] = f"0x{secrets.token_hex(32)}"
        paid = stage.hub.anonymous.proxy(market.service, json={}, headers={"PAYMENT-SIGNATURE": encode_header(payment)})
        assert (paid.status, len(paid.body)) == (200, 7_000_000)

    wait_for(lambda: stage.redis_bytes(REPLIES) < 16 * MB, "replies to be dropped")
    assert repeat_quiet_call() == "ok"
    stage.assert_others_are_served()


def test_a_redis_that_runs_short_sheds_replies_and_goes_on_selling(open_stage):
    stage = open_stage(redis_mb=64)
    market = stage.market()
    market.provider.default = blob(200 * KB)
    for number in range(60):
        assert market.token.proxy(market.service, headers=once(str(number))).status == 200
    stage.settle()

    fill(stage, 47 * MB)

    wait_for(lambda: stage.hub.metric("stallage_replies_dropped_total") > 0, "replies to be shed")
    wait_for(lambda: stage.hub.metric("stallage_store_memory_bytes") < 60 * MB, "Redis to have room")
    assert market.token.proxy(market.service, headers=once("0")).error["code"] == "reply_expired"
    assert stage.hub.get("/readyz").ok()["store"] == "ok"
    stage.assert_others_are_served()
    market.assert_spent("0.60")


def test_a_full_redis_refuses_new_calls_with_the_cause_and_all_else_goes_on(open_stage):
    stage = open_stage(redis_mb=32)
    hub, market, quiet = stage.hub, stage.market(), stage.quiet
    token, service, paused = market.token, market.service, quiet.buyer.token()
    repeat = keep_a_reply(market)
    stage.settle()
    market.provider.default = result = blob(100 * KB)

    with market.provider.stalled():
        in_flight = [token.send_proxy(service, headers=headers) for headers in (once("in flight"), {})]
        market.provider.wait_for_requests(3)
        fill(stage, 40 * MB)
        wait_for(lambda: hub.metric("stallage_store_full") == 1, "the hub to notice")
    assert [call.wait().body == result.body for call in in_flight] == [True, True]

    for options in ({}, {"idempotencyKey": "new"}):
        refusal = token.call(service, **options).error
        assert (refusal["code"], refusal["retryable"]) == ("unavailable", True)
        assert "out of memory" in refusal["message"]
    assert "maxmemory" in hub.get("/readyz").ok()["store"]
    assert "Redis is out of memory" in hub.flushed_log()
    assert repeat() == "reply_expired"
    market.assert_spent("0.03")
    assert quiet.buyer.funds() == funds("10")
    quiet.buyer.delete(f"/v1/tokens/{quiet.token.id}").ok()
    quiet.buyer.post(f"/v1/tokens/{paused.id}/pause").ok()
    for client, path in [(quiet.buyer, "/v1/account"), (hub.admin, "/v1/hub")]:
        client.post(f"{path}/stop").ok()
        client.post(f"{path}/resume").ok()
    hub.admin.assert_books_balance()

    stage.redis.execute("DEL", "another program's")

    wait_for(lambda: hub.metric("stallage_store_full") == 0, "the hub to notice")
    assert [one.call(quiet.service).outcome for one in (quiet.token, paused)] == ["token_revoked", "token_paused"]
    assert token.proxy(service, headers=once("new")).status == 200
    stage.assert_others_are_served()
    market.assert_spent("0.04")
    assert hub.metric("stallage_rebuilds_total") == 0
