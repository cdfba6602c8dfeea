"""What only the newest blocks show may yet be undone, so it decides nothing."""

from decimal import Decimal

import pytest

from harness.market import Market
from harness.provider import Reply
from harness.waiting import wait_for
from x402.relay import LOST, refusal
from x402.shop import PRICE, Site, assert_unknown, settlement_in
from x402.spending import SHARE, Paywall, Resale, assert_paid_once, request_payout

CONFIRMATIONS = 3


@pytest.fixture(scope="module")
def site(shared_launcher, chain):
    """With the default number of confirmations."""
    return Site(shared_launcher, chain, STALLAGE_X402_CONFIRMATIONS="")


def test_a_transfer_that_is_reorganized_away_pays_for_nothing(shop, chain):
    payment = shop.payment()

    with shop.settling(LOST):
        assert_unknown(shop.buy(payment))
        with chain.abandoned_fork():
            assert chain.cash(payment)["success"]
            chain.mine(CONFIRMATIONS - 1)
            shop.site.assert_undecided(shop.wallet, shop.unknown)
        assert (len(shop.unknown()), shop.seller.funds().earned, shop.wallet.balance) == (1, 0, 1)
        transaction = chain.cash(payment)["transaction"]
        chain.mine(CONFIRMATIONS)
        shop.wait_until_decided()

    assert settlement_in(shop.buy(payment))["transaction"] == transaction
    shop.assert_sold(1)


def test_a_nonce_that_paid_someone_else_in_an_abandoned_block_still_buys_its_result(shop, chain):
    payment = shop.payment()
    nonce = payment["payload"]["authorization"]["nonce"]
    elsewhere = shop.wallet.sign(payment["accepted"] | {"payTo": chain.wallet().address}, nonce=nonce)

    with shop.settling(LOST):
        assert_unknown(shop.buy(payment))
        with chain.abandoned_fork():
            assert chain.cash(elsewhere)["success"]
            shop.site.assert_undecided(shop.wallet, shop.unknown)
    shop.wait_until_decided()

    assert shop.wallet.transfers == {settlement_in(shop.buy(payment))["transaction"]: PRICE}
    assert len(shop.provider.requests) == 1


def test_a_payout_that_is_reorganized_away_is_sent_again(site, provider, chain):
    market = Market.open(site.hub, provider)
    payee = chain.wallet()
    payout = request_payout(market, payee)

    with site.facilitator.answering("/settle", payee.address, by=LOST):
        site.hub.admin.post(f"{payout}/approve", json={}).ok()
        sent = wait_for(lambda: site.facilitator.seen("/settle", payee.address), "the transfer")[0]
        with chain.abandoned_fork():
            site.facilitator.forward(sent)
            assert payee.balance == SHARE
            site.assert_undecided(site.hot_wallet, lambda: market.seller.get(payout).ok()["state"] == "unknown")
        assert (market.seller.get(payout).ok()["state"], payee.balance) == ("unknown", 0)

    assert_paid_once(site, market, [payout], payee)


def test_a_kept_signature_that_is_cashed_in_an_abandoned_block_is_not_charged(site, provider, chain):
    paywall = Paywall(provider, chain)
    paywall.on_payment = lambda _: Reply(500)
    resale = Resale(site, url=paywall.url)
    assert "stays held" in resale.call().error["message"]
    (kept,) = paywall.payments

    with chain.abandoned_fork():
        assert chain.cash(kept)["success"]
        site.assert_undecided(site.hot_wallet, lambda: resale.buyer.funds().held)

    assert resale.buyer.funds().held >= Decimal("0.004")
    assert chain.cash(kept)["success"]
    chain.mine(CONFIRMATIONS)
    resale.assert_settled(paid_out="0.004", charged="0.004")


def test_on_a_chain_that_stands_still_the_newest_block_decides_in_the_end(shop):
    payment = shop.payment()

    with shop.settling(shop.site.facilitator.forward_then(refusal("invalid_exact_evm_transaction_failed"))):
        assert_unknown(shop.buy(payment))
        shop.wait_until_decided()

    shop.buy(payment).ok()
    shop.assert_sold(1)
