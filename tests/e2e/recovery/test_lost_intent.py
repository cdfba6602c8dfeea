"""A wallet's money moves only once the intent to move it is in the archive."""

import time

from harness.http import decode_header, encode_header
from harness.market import Market
from harness.provider import Reply
from harness.waiting import wait_for

PAYER, TILL = "0x" + "11" * 20, "0x" + "22" * 20


def unsigned_payment(challenge):
    """Good enough for a facilitator that agrees to everything."""
    terms = next(offer for offer in challenge["accepts"] if offer["scheme"] == "exact")
    transfer = {"from": PAYER, "to": TILL, "value": terms["amount"], "nonce": "0x" + "33" * 32}
    valid = {"validAfter": "0", "validBefore": str(int(time.time()) + terms["maxTimeoutSeconds"])}
    payload = {"signature": "0x" + "44" * 65, "authorization": transfer | valid}
    return {"x402Version": 2, "resource": challenge["resource"], "accepted": terms, "payload": payload}


def test_a_payment_whose_intent_was_flushed_is_not_settled(launcher, linked_stores, database_link, redis, provider):
    facilitator = launcher.provider()
    facilitator.default = Reply(
        json={"isValid": True, "success": True, "payer": PAYER, "transaction": "0x" + "55" * 32}
    )
    rail = {"STALLAGE_X402_NETWORK": "base-sepolia", "STALLAGE_X402_FACILITATOR_URL": facilitator.url}
    market = Market.open(launcher.hub("redis", **linked_stores, **rail, STALLAGE_X402_PAY_TO=TILL), provider)
    visitor = market.hub.anonymous
    challenge = decode_header(visitor.proxy(market.service, json={}).headers["PAYMENT-REQUIRED"])
    paying = {"PAYMENT-SIGNATURE": encode_header(unsigned_payment(challenge))}

    with database_link.severed():
        call = visitor.send_proxy(market.service, json={}, headers=paying)
        wait_for(lambda: "intent" in redis.execute("XRANGE", "{stallage}:journal", "-", "+"), "the intent")
        redis.execute("FLUSHALL")
    market.hub.wait_until(lambda: "was rebuilt" in market.hub.log and market.hub.ready)
    # Another entry now takes the number that the intent had.
    market.hub.admin.credit(market.buyer.name, "1").ok()

    assert call.wait().error["retryable"]
    assert "/settle" not in [request.path for request in facilitator.requests]
    market.hub.admin.assert_books_balance()
