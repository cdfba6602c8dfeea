"""The hub pays an outside x402 service from its hot wallet, and charges a pay token."""

from decimal import Decimal

import pytest

from harness.accounts import funds
from harness.http import encode_header
from harness.provider import ECHO_TOOL, Reply
from harness.waiting import wait_for
from x402.shop import Site
from x402.spending import Paywall, Resale


@pytest.fixture
def paywall(provider, chain):
    return Paywall(provider, chain)


@pytest.fixture
def resale(site, paywall):
    return Resale(site, url=paywall.url)


def on_express(site, chain, path, payee, **manifest):
    tool = {"name": "echo", "path": f"/seller/{path}?payTo={payee.address}"}
    return Resale(site, url=chain.peers.url, tools=[tool], **manifest)


def test_the_hub_pays_the_official_express_server(sites, store, chain):
    payee = chain.wallet()
    resale = on_express(sites(store), chain, "weather", payee, price="0.001")

    first, repeat = (resale.call(idempotencyKey="once").ok() for _ in range(2))

    assert (first["response"], first["amountUsdc"]) == ({"weather": "fog"}, "0.005400")
    assert repeat["chargeId"] == first["chargeId"]
    assert (payee.balance, resale.seller.funds().earned) == (Decimal("0.004"), Decimal("0.0009"))
    resale.assert_settled(paid_out="0.004", charged="0.0054")


def test_the_hub_pays_an_mcp_server_on_the_official_python_package(site, mcp_seller):
    url, payee = mcp_seller
    before = payee.balance
    tool = {"name": "shout", "input": ECHO_TOOL["input"]}
    resale = Resale(site, kind="mcp", url=url, tools=[tool])

    result = resale.call(tool="shout", arguments={"text": "hi"})

    assert result.ok()["response"]["content"][0]["text"] == "HI"
    assert (result.settlement["network"], result.settlement["amount"]) == ("stallage:main", "3300")
    assert payee.balance - before == Decimal("0.003")
    resale.assert_settled(paid_out="0.003", charged="0.0033")


def test_a_provider_that_takes_the_payment_and_fails_costs_the_buyer_that_payment_alone(site, chain):
    resale = on_express(site, chain, "broken", chain.wallet(), price="0.001")

    failed = resale.call()

    assert failed.outcome == "upstream_error"
    assert "was charged to you" in failed.error["message"]
    assert (failed.data["amountUsdc"], resale.seller.funds().earned) == ("0.004000", 0)
    resale.assert_settled(paid_out="0.004", charged="0.004")


@pytest.mark.parametrize("excuse", ["error", "new challenge", "pending job"])
def test_a_signature_that_is_kept_and_cashed_later_is_charged_then(resale, paywall, chain, excuse):
    replies = {"error": Reply(500), "pending job": Reply(202, headers={"X-Payment-Status": "pending"})}
    paywall.on_payment = lambda _: replies.get(excuse, paywall.challenge())

    failed = resale.call()

    assert "stays held" in failed.error["message"]
    assert resale.buyer.funds().held >= Decimal("0.004")
    (kept,) = paywall.payments
    assert chain.cash(kept)["success"]
    resale.assert_settled(paid_out="0.004", charged="0.004")
    assert resale.token.get(f"/v1/charges/{failed.error['chargeId']}").ok()["amount"] == "0.004000"


def test_a_signature_that_expires_unused_is_free_whatever_the_provider_claims(resale, paywall, chain):
    paywall.offer["maxTimeoutSeconds"] = 1
    paywall.on_payment = lambda _: Reply(500, headers={"PAYMENT-RESPONSE": encode_header({"success": True})})

    assert resale.call().outcome == "upstream_error"

    wait_for(lambda: chain.rpc("evm_mine") and resale.buyer.funds() == funds("1"), "a block after the expiry")
    resale.assert_settled(paid_out="0", charged="0")


@pytest.mark.parametrize("change", [{"amount": "20001"}, {"network": "eip155:8453"}, {"asset": "0x" + "12" * 20}])
def test_nothing_is_signed_above_the_ceiling_or_in_other_money(resale, paywall, change):
    paywall.offer |= change

    assert "did not pay" in resale.call().error["message"]
    assert paywall.payments == []
    resale.assert_settled(paid_out="0", charged="0")


def test_it_takes_the_operators_approval_and_a_token_that_opted_in(site, paywall, provider):
    waiting, approved = Resale(site, approved=False, url=paywall.url), Resale(site, url=paywall.url)
    plain = approved.buyer.token(delegate=True)

    assert waiting.call().outcome == "unknown_service"
    assert plain.call(approved.service).outcome == "service_not_allowed"
    assert plain.post("/v1/tokens", json={"limit": "1", "autoPay": True}).status in [400, 403]
    assert [offer["scheme"] for offer in site.hub.anonymous.call(approved.service).data["accepts"]] == [
        "batch-settlement"
    ]
    assert provider.requests == []


def test_a_provider_cannot_raise_its_ceiling_or_be_paid_for_a_test_call(resale, paywall):
    resale.seller.post("/v1/services/outside/test", json={"tool": "echo"}).ok()
    resale.seller.publish(resale.manifest | {"autoPay": "0.05"})
    paywall.offer["amount"] = "50000"

    assert "did not pay" in resale.call().error["message"]
    assert paywall.payments == []


def test_a_provider_cannot_refund_the_hubs_outlay_to_a_buyer(resale):
    charge = resale.call().ok()["chargeId"]

    resale.seller.post(f"/v1/charges/{charge}/refunds", json={}, headers={"Idempotency-Key": "all"})

    kept = 1 - resale.buyer.settled_funds().balance
    assert kept >= Decimal("0.004"), f"the hub paid 0.004 and keeps {kept}; the provider has {resale.seller.funds()}"


def test_parallel_calls_on_two_replicas_stay_within_the_operators_limits(launcher, chain, paywall):
    only_buys = {"STALLAGE_X402_FACILITATOR_URL": "", "STALLAGE_X402_PAY_TO": ""}
    limits = {"STALLAGE_AUTO_PAY_PER_CALL": "0.004", "STALLAGE_AUTO_PAY_PER_DAY": "0.013"}
    site = Site(launcher, chain, "redis", **only_buys, **limits)
    resale = Resale(site, url=paywall.url)

    calls = [resale.token.via(hub).send_call(resale.service) for hub in [site.hub, site.replica] * 5]

    assert sorted(call.wait().outcome for call in calls) == ["ok"] * 3 + ["unavailable"] * 7
    resale.assert_settled(paid_out="0.012", charged="0.0132")


def test_a_low_wallet_shows_in_the_metrics(launcher, chain):
    hub = Site(launcher, chain, STALLAGE_AUTO_PAY_PER_DAY="101").hub

    wait_for(lambda: hub.metric("stallage_wallet_low"), "the wallet to be read")
    assert hub.metric("stallage_wallet_balance_usdc") == 100


def test_auto_pay_is_off_until_a_wallet_is_configured(launcher, chain, paywall, provider):
    resale = Resale(Site(launcher, chain, STALLAGE_X402_WALLET_KEY=""), url=paywall.url)

    assert (resale.call().outcome, provider.requests) == ("service_paused", [])


def raise_ceiling_after_a_sale(site, paywall, provider, before):
    """Sells one call, then has `autoPay` go from `before` to 0.05, all of which the provider asks for."""
    resale = Resale(site, approved=bool(before), url=paywall.url, price="0.001", autoPay=before)
    provider.script(Reply(json={}))
    resale.call().ok()
    resale.seller.publish(resale.manifest | {"autoPay": "0.05"})
    resale.admin.post(f"/v1/reviews/{resale.service}/approve", json={"version": 2}).ok()
    paywall.offer["amount"] = "50000"
    return resale


@pytest.mark.parametrize("before", [None, "0.02"], ids=["added", "raised"])
def test_a_higher_ceiling_on_a_service_that_has_sold_waits_for_the_price_notice(site, paywall, provider, before):
    resale = raise_ceiling_after_a_sale(site, paywall, provider, before)

    assert resale.call().outcome == "upstream_error"

    assert paywall.payments == []
    resale.assert_settled(paid_out="0", charged="0.001")


@pytest.fixture(scope="module")
def site_with_short_notice(shared_launcher, chain):
    return Site(shared_launcher, chain, STALLAGE_PRICE_NOTICE_SECONDS="1")


@pytest.mark.parametrize("before", [None, "0.02"], ids=["added", "raised"])
def test_a_higher_ceiling_applies_after_the_price_notice(site_with_short_notice, paywall, provider, before):
    resale = raise_ceiling_after_a_sale(site_with_short_notice, paywall, provider, before)
    visitor = resale.site.hub.anonymous

    wait_for(lambda: visitor.call(resale.service).data["accepts"][0]["amount"] == "56000", "the notice to end")

    resale.call().ok()
    resale.assert_settled(paid_out="0.05", charged="0.057")
