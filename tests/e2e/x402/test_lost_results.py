"""A wallet that paid gets its result, or else its money."""

import pytest

from harness.provider import Reply
from harness.waiting import wait_for
from x402.relay import LOST
from x402.shop import Shop, Site, as_v1, assert_unknown, signed_in

RESULT = {"echo": {"text": "hi"}}
REFUNDED = "stallage_results_refunded_total"


@pytest.fixture(scope="module")
def redis(shared_launcher):
    return shared_launcher.redis()


@pytest.fixture(scope="module")
def site(shared_launcher, chain, redis):
    lone = Site(shared_launcher, chain, "redis", STALLAGE_REDIS_URL=redis.url)
    lone.replica.stop()
    return lone


def flush(redis, hub):
    rebuilds = hub.log.count("was rebuilt")
    redis.execute("FLUSHALL")
    hub.wait_until(lambda: hub.log.count("was rebuilt") > rebuilds and hub.ready)


def test_a_result_that_its_payer_did_not_wait_for_survives_a_flush(shop, redis):
    over_http = shop.payment()
    old = as_v1(shop.payment())
    over_mcp = {"x402/payment": shop.payment()}
    with shop.provider.stalled():
        calls = [shop.send(over_http), shop.send(old), shop.send_call(over_mcp)]
        shop.provider.wait_for_requests(3)
        for call in calls:
            call.reset()
    shop.sales(3)

    flush(redis, shop.hub)

    assert [shop.buy(as_v1(over_http)).status, shop.buy(old).status] == [409, 409]
    assert shop.buy(over_http).ok() == RESULT
    assert shop.buy(old, headers=signed_in(shop.site.proof_of(shop.wallet))).ok() == RESULT
    assert shop.call(over_mcp).ok()["response"] == RESULT
    assert len(shop.provider.requests) == 3
    shop.assert_sold(3)


def test_a_result_that_was_settled_late_survives_a_flush(shop, redis):
    payment = shop.payment()
    with shop.settling(shop.site.facilitator.forward_then(LOST)):
        assert_unknown(shop.buy(payment))
        shop.sales(1)

    flush(redis, shop.hub)

    assert shop.buy(payment).ok() == RESULT
    shop.assert_sold(1)


def test_a_delivered_result_is_not_refunded_after_a_flush(shop, redis):
    payment = shop.payment()
    shop.buy(payment).ok()
    shop.sales(1)

    flush(redis, shop.hub)

    assert shop.buy(payment).error["code"] == "reply_expired"
    assert shop.site.sign_in(shop.wallet).error["code"] == "insufficient_balance"
    shop.assert_sold(1)


def test_a_top_ups_secret_outlasts_a_flush(shop, redis):
    payment = shop.top_up_payment()
    first = shop.top_up(payment).ok()

    flush(redis, shop.hub)

    assert shop.top_up(as_v1(payment)).status == 409
    again = shop.top_up(payment).ok()
    assert (again["id"], again["balance"]) == (first["id"], "0.250000")


def test_a_payment_that_is_found_paid_after_its_result_was_lost_is_refunded(shop, redis, postgres):
    site = shop.site
    payment = shop.payment()
    with shop.settling(site.facilitator.forward_then(LOST)), site.node.answering(by=Reply(503)):
        assert_unknown(shop.buy(payment))
        (charge,) = shop.unknown()
        assert redis.execute("DEL", f"{{stallage}}:y:{charge}")
        postgres().query(site.hub.env["STALLAGE_DATABASE_URL"], "DELETE FROM results")

    wait_for(lambda: site.sign_in(shop.wallet).status == 200, "the refund")
    assert shop.buy(payment).error["code"] == "reply_expired"
    assert (site.sign_in(shop.wallet).ok()["balance"], shop.seller.funds().earned) == ("0.010000", 0)
    assert (site.hub.metric(REFUNDED), len(shop.wallet.transfers), len(shop.provider.requests)) == (1, 1, 1)
    site.hub.admin.assert_books_balance()


def test_an_intent_whose_reply_is_lost_in_an_outage_is_journaled_once(launcher, chain, provider):
    redis = launcher.redis()
    link = launcher.fault_proxy(redis)
    site = Site(launcher, chain, "redis", STALLAGE_REDIS_URL=link.url, STALLAGE_WORKERS="1")
    site.replica.stop()
    shop = Shop.open(site, provider)
    payment = shop.payment()
    link.lose_replies(lambda request: b"intent" in request)

    call = shop.send(payment)
    wait_for(lambda: link.lost_replies, "the intent")
    with link.severed():
        # Requests fail only once the writer has given up on its lost reply.
        assert site.hub.admin.credit(shop.seller.name, "1").status == 503
    answer = call.wait()

    assert answer.status in [200, 503]
    wait_for(lambda: site.hub.admin.credit(shop.seller.name, "1", key="later").status == 201, "a credit")
    site.hub.admin.assert_books_balance()
    assert site.hub.metric("stallage_entries_set_aside_total") == 0
    site.hub.restart()
