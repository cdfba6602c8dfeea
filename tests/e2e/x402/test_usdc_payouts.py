"""A payout in USDC is paid once, whoever sends it and wherever they die."""

import signal
import threading

from harness.cli import Cli
from harness.market import Market
from harness.waiting import wait_for
from x402.chain import AUTHORIZATION_STATE
from x402.relay import LOST
from x402.shop import Site
from x402.spending import SHARE, assert_paid_once, request_payout


def test_payouts_approved_at_once_on_two_replicas_pay_once(site, provider, chain):
    market, payee = Market.open(site.hub, provider), chain.wallet()
    payouts = [request_payout(market, payee) for _ in range(5)]
    assert payee.balance == 0

    admins = [site.hub.admin, site.replica.admin]
    approvals = [admin.send("POST", f"{payout}/approve", json={}) for payout in payouts for admin in admins]

    assert {approval.wait().status for approval in approvals} <= {200, 409}
    assert_paid_once(site, market, payouts, payee)


def test_a_payout_that_both_replicas_submit_together_pays_once(site, provider, chain):
    market, payee, together = Market.open(site.hub, provider), chain.wallet(), threading.Barrier(2)
    payout = request_payout(market, payee)

    def submit_together(request):
        together.wait()
        return site.facilitator.forward(request)

    with site.facilitator.answering("/settle", payee.address, by=submit_together):
        site.hub.admin.post(f"{payout}/approve", json={}).ok()
        assert_paid_once(site, market, [payout], payee)

    assert len(site.facilitator.seen("/settle", payee.address)) >= 2


def test_a_payout_whose_hub_is_killed_at_each_step_pays_once(launcher, provider, chain):
    site, payee = Site(launcher, chain, "redis"), chain.wallet()
    hub, market = site.hub, Market.open(site.hub, provider)
    site.replica.kill()
    payout = request_payout(market, payee)

    def die(_request):
        hub.send_signal(signal.SIGKILL)
        return LOST

    def settle_and_die(request):
        site.facilitator.forward(request)
        return die(request)

    with site.node.answering(by=LOST):
        hub.admin.post(f"{payout}/approve", json={}).ok()
        hub.kill()
    steps = [
        (site.node, "eth_getBlockByNumber", die, 0),
        (site.facilitator, "/settle", die, 0),
        (site.facilitator, "/settle", settle_and_die, SHARE),
        (site.node, "eth_getLogs", die, SHARE),
    ]
    for relay, request, blow, balance in steps:
        with relay.answering(request, by=blow):
            hub.spawn()
            wait_for(lambda: not hub.running, f"the hub to die at {request}")
        assert payee.balance == balance
    hub.start()

    assert_paid_once(site, market, [payout], payee)


def test_an_accounts_stop_halts_a_payout_whose_outcome_is_unknown(launcher, provider, chain):
    site, payee = Site(launcher, chain), chain.wallet()
    market = Market.open(site.hub, provider)
    payout = request_payout(market, payee)

    def wait_for_a_new_round():
        before = len(site.node.seen(AUTHORIZATION_STATE))
        wait_for(lambda: len(site.node.seen(AUTHORIZATION_STATE)) > before, "the hub to ask the chain")

    with site.facilitator.answering("/settle", by=LOST):
        site.hub.admin.post(f"{payout}/approve", json={}).ok()
        # Only from the second try on does every round send the transfer.
        wait_for(lambda: len(site.facilitator.seen("/settle")) >= 2, "a second try")
        market.seller.post("/v1/account/stop").ok()
        wait_for_a_new_round()
    # One whole round lies between these two.
    wait_for_a_new_round()
    wait_for_a_new_round()

    assert (market.seller.get(payout).ok()["state"], payee.balance) == ("unknown", 0)
    market.seller.post("/v1/account/resume").ok()
    assert_paid_once(site, market, [payout], payee)


def test_a_payout_that_was_sent_after_a_backup_is_not_paid_again_after_the_restore(launcher, provider, chain, tmp_path):
    site, payee = Site(launcher, chain), chain.wallet()
    hub, market = site.hub, Market.open(site.hub, provider)
    sent, unsent = request_payout(market, payee), request_payout(market, payee)
    Cli(**hub.env).output("backup", tmp_path / "backup")
    hub.admin.post(f"{sent}/approve", json={}).ok()
    wait_for(lambda: payee.balance == SHARE, "the transfer")
    hub.kill()
    hub.env["STALLAGE_DATA_DIR"] = str(tmp_path / "backup")
    hub.start()
    hub.admin.post("/v1/hub/resume").ok()

    assert "was sent after the backup" in hub.admin.post(f"{sent}/reject", json={}).error["message"]
    hub.admin.post(f"{unsent}/reject", json={}).ok()
    hub.admin.post(f"{sent}/approve", json={}).ok()

    wait_for(lambda: hub.admin.get(sent).ok()["state"] == "paid", "the payout to be recorded")
    assert (payee.balance, market.seller.funds().earned) == (SHARE, SHARE)
    hub.admin.assert_books_balance()
