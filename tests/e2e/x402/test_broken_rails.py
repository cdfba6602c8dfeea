"""A hub that cannot settle says why, and does not offer what it cannot take."""

import pytest

from harness.provider import Reply
from harness.waiting import wait_for
from x402.chain import NETWORK
from x402.relay import LOST, refusal
from x402.shop import TOP_UP, Shop, Site, as_v1, challenge_in, rpc_reply

OFF = "stallage_wallet_payments_off"
NOBODY = "0x" + "00" * 20


def supporting(scheme, network):
    return Reply(json={"kinds": [{"x402Version": 2, "scheme": scheme, "network": network}]})


def schemes_in(challenge):
    return [offer["scheme"] for offer in challenge["accepts"]]


def wait_until_off(hub, is_off=True):
    hub.wait_until(lambda: hub.metric(OFF) == is_off)


def assert_names(error, cause):
    assert error["code"] == "unavailable"
    assert cause in error["message"]


@pytest.fixture(scope="module")
def own_site(shared_launcher, chain):
    return Site(shared_launcher, chain)


@pytest.fixture
def restartable_shop(own_site, provider):
    """The hub checks its rail at each start."""
    shop = Shop.open(own_site, provider)
    if "exact" not in schemes_in(shop.challenge()):
        shop.hub.restart()
    return shop


@pytest.mark.parametrize(
    ("peer", "request_word", "answer", "cause"),
    [
        ("facilitator", "/supported", supporting("exact", "eip155:8453"), NETWORK),
        ("facilitator", "/supported", supporting("upto", NETWORK), NETWORK),
        ("facilitator", "/supported", Reply(401, {"errorType": "unauthorized"}), "401"),
        ("node", "eth_chainId", rpc_reply({"id": 1}, {"result": "0xa4b1"}), "42161"),
    ],
    ids=["another-network", "another-scheme", "credential", "another-chain"],
)
def test_a_rail_that_cannot_settle_is_not_offered(restartable_shop, peer, request_word, answer, cause):
    shop = restartable_shop
    hub = restartable_shop.hub
    payment = shop.payment()
    top_up = shop.top_up_payment()
    logged = len(hub.log)

    with getattr(shop.site, peer).answering(request_word, by=answer):
        hub.restart()
        wait_until_off(hub)

        unpaid = hub.post(shop.path, json={})
        assert schemes_in(challenge_in(unpaid)) == schemes_in(shop.call().data) == ["batch-settlement"]
        assert "exact" not in [offer["scheme"] for offer in unpaid.json.get("accepts", [])]
        assert_names(hub.post(TOP_UP).error, cause)
        for refused in [shop.buy(payment), shop.buy(as_v1(payment)), shop.top_up(top_up)]:
            assert refused.status == 503
            assert_names(refused.error, cause)
        assert_names(shop.call({"x402/payment": payment}).error, cause)
        assert (shop.provider.requests, shop.wallet.transfers) == ([], {})
        hub.admin.account("1").token().call(shop.service).ok()

    assert len([line for line in hub.flushed_log()[logged:].splitlines() if cause in line and "wallet" in line]) == 1


@pytest.mark.parametrize("answer", [Reply(404), Reply(500), LOST], ids=["404", "500", "no-answer"])
def test_a_check_that_tells_nothing_leaves_wallets_on(restartable_shop, answer):
    shop = restartable_shop
    site = restartable_shop.site
    asked = len(site.facilitator.seen("/supported"))

    with site.facilitator.answering("/supported", by=answer), site.node.answering("eth_chainId", by=answer):
        site.hub.restart()
        wait_for(lambda: len(site.facilitator.seen("/supported")) > asked, "the check")
        shop.buy(shop.payment()).ok()

    assert site.hub.metric(OFF) == 0
    shop.assert_sold(1)


def test_what_was_paid_for_can_still_be_had_while_wallets_are_off(restartable_shop):
    shop = restartable_shop
    site = restartable_shop.site
    payment = shop.payment()
    top_up = shop.top_up_payment()
    result = shop.buy(payment).ok()
    deposit = shop.top_up(top_up).ok()

    with site.facilitator.answering("/supported", by=Reply(403)):
        site.hub.restart()
        wait_until_off(site.hub)

        assert shop.buy(payment).ok() == result
        assert shop.top_up(top_up).ok()["id"] == deposit["id"]
        assert site.sign_in(shop.wallet).ok()["balance"] == "0.250000"


@pytest.fixture(scope="module")
def replicated_site(shared_launcher, chain):
    return Site(shared_launcher, chain, "redis")


@pytest.mark.parametrize(
    ("step", "status", "cause", "calls"),
    [("/settle", 402, "payment_method_required", 1), ("/facilitator/", 401, "key_revoked", 0)],
    ids=["at-settle", "at-verify"],
)
def test_a_facilitator_that_turns_the_hub_away_stops_wallets_until_it_relents(
    replicated_site, provider, step, status, cause, calls
):
    site = replicated_site
    shop = Shop.open(replicated_site, provider)
    payment = shop.payment()
    probed = len(site.facilitator.seen("/settle", NOBODY))

    with site.facilitator.answering(step, by=Reply(status, {"errorType": cause})):
        assert_names(shop.buy(payment).error, cause)
        for hub in [site.hub, site.replica]:
            wait_until_off(hub)
        wait_for(lambda: len(site.facilitator.seen("/settle", NOBODY)) > probed, "a probe")
        for hub in [site.hub, site.replica] * 2:
            assert_names(shop.buy(payment, via=hub).error, cause)
            assert schemes_in(challenge_in(hub.post(shop.path, json={}))) == ["batch-settlement"]

    assert (len(provider.requests), shop.unknown(), site.hub.flushed_log().count(cause)) == (calls, [], 1)
    for hub in [site.hub, site.replica]:
        wait_until_off(hub, False)
    assert schemes_in(shop.challenge()) == ["exact", "batch-settlement"]
    shop.buy(payment).ok()
    shop.assert_sold(1)


@pytest.mark.parametrize("status", [400, 422])
def test_a_payment_that_the_facilitator_will_not_read_is_refused_in_its_words(shop, status):
    payment = shop.payment()
    words = "amount is below the minimum"
    complaint = Reply(status, {"errorType": "invalid_request", "errorMessage": words})

    with shop.site.facilitator.answering("/verify", shop.wallet.address, by=complaint):
        assert words in challenge_in(shop.buy(payment))["error"]
        assert words in challenge_in(shop.buy(as_v1(payment)))["error"]
        assert words in challenge_in(shop.top_up(shop.top_up_payment()))["error"]
        assert words in shop.call({"x402/payment": payment}).data["error"]

    assert shop.provider.requests == []
    shop.buy(payment).ok()
    shop.assert_sold(1)


@pytest.mark.parametrize(
    ("step", "answer", "code"),
    [
        ("/verify", Reply(402, {"isValid": False, "invalidReason": "insufficient_funds"}), 402),
        ("/settle", refusal("insufficient_funds", 402), 402),
        ("/verify", Reply(429), 503),
        ("/settle", Reply(429), 503),
    ],
    ids=["invalid", "unsettled", "busy-at-verify", "busy-at-settle"],
)
def test_a_verdict_or_a_busy_facilitator_stops_only_that_payment(shop, step, answer, code):
    payment = shop.payment()

    with shop.site.facilitator.answering(step, shop.wallet.address, by=answer):
        assert shop.buy(payment).status == code

    assert shop.unknown() == []
    shop.buy(payment).ok()
    shop.assert_sold(1)
