"""A wallet's money moves only once the intent to move it is in the archive, and a move that is sent twice acts once."""

import re

from harness.accounts import funds
from harness.market import Market
from harness.provider import Reply
from harness.waiting import wait_for
from recovery.steps import archived_ids, buy
from recovery.wallets import rail_through, unsigned_payment

# The argument that a write shares with its resends alone.
DEADLINE_MS = re.compile(rb"\r\n(\d{13})\r\n")


def test_a_payment_whose_intent_was_flushed_is_not_settled(launcher, linked_stores, database_link, redis, provider):
    facilitator = launcher.provider()
    market = Market.open(launcher.hub("redis", **linked_stores, **rail_through(facilitator)), provider)
    paying = unsigned_payment(market)

    with database_link.severed():
        call = market.hub.anonymous.send_proxy(market.service, json={}, headers=paying)
        wait_for(lambda: "intent" in redis.execute("XRANGE", "{stallage}:journal", "-", "+"), "the intent")
        redis.execute("FLUSHALL")
    market.hub.wait_until(lambda: "was rebuilt" in market.hub.log and market.hub.ready)
    # Another entry now takes the number that the intent had.
    market.hub.admin.credit(market.buyer.name, "1").ok()

    assert call.wait().error["retryable"]
    assert "/settle" not in [request.path for request in facilitator.requests]
    market.hub.admin.assert_books_balance()


def first_write_with(*words):
    """Matches the first write that holds each word, and its resends, until the hub gives up and writes it anew."""
    firsts = {}

    def matches(request):
        deadline = DEADLINE_MS.findall(request)
        found = (word for word in words if b"EVALSHA" in request and word.encode() in request)
        return any(firsts.setdefault(word, deadline) == deadline for word in found)

    return matches


def test_moves_whose_replies_stay_lost_are_journaled_once(launcher, redis):
    link, facilitator = launcher.fault_proxy(redis), launcher.provider()
    # With a worker for each connection, no move waits behind another.
    hub = launcher.hub("redis", STALLAGE_REDIS_URL=link.url, STALLAGE_WORKERS="4", **rail_through(facilitator))
    provider = launcher.provider()
    by_wallet, by_token, pending = (Market.open(hub, provider) for _ in range(3))
    saver, paying = hub.admin.account(), unsigned_payment(by_wallet)
    credit = {"json": {"amount": "1"}, "headers": {"Idempotency-Key": "deposit"}}
    provider.script(Reply(202, {}, {"X-Payment-Status": "pending"}))

    with provider.stalled():
        sent = [pending.token.send_call(pending.service, idempotencyKey="job").http]
        provider.wait_for_requests(1)
        sent.append(by_token.token.send_call(by_token.service, idempotencyKey="paid").http)
        sent.append(hub.anonymous.send_proxy(by_wallet.service, json={}, headers=paying))
        provider.wait_for_requests(3)
        link.lose_replies(first_write_with('"intent"', by_token.buyer.name, pending.buyer.name, saver.name), 10_000)
        sent.append(hub.admin.send("POST", f"/v1/accounts/{saver.name}/credits", **credit))
    for request in sent:
        request.wait()
    link.lose_replies(first_write_with(), times=0)

    assert link.lost_replies >= len(sent)
    hub.admin.credit(saver.name, "1", key="deposit").ok()
    assert saver.funds() == funds("1")
    wait_for(lambda: hub.anonymous.proxy(by_wallet.service, json={}, headers=paying).status == 200, "the result")
    assert by_wallet.seller.funds() == funds(earned="0.01")
    for market, key in [(by_token, "paid"), (pending, "job")]:
        assert {buy(market, key).ok()["chargeId"]} == archived_ids(market)
        market.assert_spent("0.01")
    assert hub.metric("stallage_entries_set_aside_total") == 0
    hub.restart()
    hub.admin.assert_books_balance()
