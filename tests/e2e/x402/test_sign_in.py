"""A wallet's balance on the hub, signing in, and passes."""

from decimal import Decimal

import pytest

from harness.http import decode_header, encode_header
from harness.mcp import Agent
from harness.provider import ECHO_TOOL
from harness.waiting import wait_for
from x402.shop import SIGN_IN, TOP_UP, Shop, as_v1, challenge_in, paying, signed_in


def with_pass(site, provider, seconds=3600):
    tools = [ECHO_TOOL | {"passSeconds": seconds}, ECHO_TOOL | {"name": "b", "path": "/b", "passSeconds": seconds}]
    return Shop.open(site, provider, tools=tools)


@pytest.mark.parametrize("version", [2, 1])
def test_a_top_up_gives_a_token_whose_calls_need_no_chain(each_shop, version):
    shop = each_shop

    topped_up = shop.wallet.fetch(f"{shop.hub.url}/x402/top-up?amount=0.1", version=version)

    token = Agent(shop.site.replica.url, topped_up["body"]["token"])
    assert [token.call(shop.service).ok()["remainingUsdc"] for _ in range(2)] == ["0.090000", "0.080000"]
    assert shop.wallet.transfers == {topped_up["settlement"]["transaction"]: Decimal("0.1")}
    shop.hub.admin.assert_books_balance()


def test_a_settled_v1_top_up_is_public_so_repeating_it_gives_neither_money_nor_token(shop):
    headers = paying(as_v1(shop.top_up_payment()))

    first, again = (hub.post(TOP_UP, headers=headers).ok() for hub in [shop.hub, shop.site.replica])

    assert first["token"]
    assert (again["token"], again["balance"], again["depositId"]) == (None, "0.250000", first["depositId"])
    assert shop.hub.post(TOP_UP, headers=headers | {"Idempotency-Key": "a-guess"}).ok()["token"] is None


def test_a_payment_for_a_call_cannot_be_used_again_as_a_top_up(shop):
    payment = shop.payment()
    shop.buy(payment).ok()

    assert shop.hub.post("/x402/top-up?amount=0.01", headers=paying(payment)).status == 409


@pytest.mark.parametrize("query", ["", "?amount=0", "?amount=-1", "?amount=0.0000001", "?amount=lots"])
def test_a_top_up_needs_a_sound_amount(site, query):
    refused = site.hub.post(f"/x402/top-up{query}")

    assert refused.status == 400
    assert "amount" in refused.error["message"]


def test_signing_in_gives_a_new_token_for_the_wallets_own_balance_and_spends_nothing(each_shop, chain):
    shop, url = each_shop, each_shop.hub.url
    first = shop.wallet.fetch(url + TOP_UP)["body"]
    Agent(url, first["token"]).call(shop.service).ok()

    second = shop.wallet.fetch(url + SIGN_IN, signsIn=True)["body"]

    assert (second["account"], second["balance"]) == (first["account"], "0.240000")
    assert second["token"] != first["token"]
    assert Agent(url, second["token"]).remaining() == Decimal("0.24")
    assert len(shop.wallet.transfers) == 1
    stranger = chain.wallet().prove(challenge_in(shop.hub.post(SIGN_IN)))
    assert shop.hub.post(SIGN_IN, headers=signed_in(stranger)).error["code"] == "insufficient_balance"


def test_a_proof_works_once_over_all_replicas(shop):
    shop.wallet.fetch(shop.hub.url + TOP_UP)
    proof = shop.wallet.prove(challenge_in(shop.hub.post(SIGN_IN)))

    tries = [hub.send("POST", SIGN_IN, headers=signed_in(proof)) for hub in [shop.hub, shop.site.replica] * 5]

    assert sorted(attempt.wait().status for attempt in tries) == [200] + [402] * 9


def test_a_proof_that_does_not_answer_the_hubs_own_challenge_is_refused(shop, chain):
    shop.wallet.fetch(shop.hub.url + TOP_UP)

    def proof(wallet=shop.wallet, **changes):
        challenge = challenge_in(shop.hub.post(SIGN_IN))
        challenge["extensions"]["sign-in-with-x"]["info"] |= changes
        return wallet.prove(challenge)

    refused = [
        ("signature", encode_header(decode_header(proof(chain.wallet())) | {"address": shop.wallet.address})),
        ("nonce", proof(nonce="0" * 32)),
        ("nonce", proof(issuedAt="2099-01-01T00:00:00.000Z")),
        ("URI", proof(uri=shop.url)),
        ("domain", proof(domain="127.0.0.1:1", uri=f"http://127.0.0.1:1{SIGN_IN}")),
        ("base64", "?"),
    ]
    for cause, sent in refused:
        assert cause in challenge_in(shop.hub.post(SIGN_IN, headers=signed_in(sent)))["error"]


def test_one_payment_covers_one_tool_for_one_wallet(sites, store, provider, chain):
    shop = with_pass(sites(store), provider)

    assert [shop.wallet.fetch(shop.url, signsIn=True)["status"] for _ in range(3)] == [200] * 3

    assert len(provider.requests) == 3
    for wallet, path in [(chain.wallet(), shop.path), (shop.wallet, f"/proxy/{shop.service}/b")]:
        proof = wallet.prove(challenge_in(shop.hub.post(path, json={})))
        assert shop.hub.post(path, json={}, headers=signed_in(proof)).status == 402
    shop.assert_sold(1)


def test_a_pass_is_honoured_over_mcp_under_a_stable_uri(site, provider):
    shop = with_pass(site, provider)
    shop.call({"x402/payment": shop.payment()}).ok()
    challenges = [shop.call().data for _ in range(2)]
    meta = {"x402/sign-in-with-x": shop.wallet.prove(challenges[0])}

    assert shop.call(meta).ok()["amountUsdc"] == "0.000000"

    assert "used before" in shop.call(meta).data["error"]
    assert {each["extensions"]["sign-in-with-x"]["info"]["uri"] for each in challenges} == {f"{site.hub.url}/mcp"}
    shop.assert_sold(1)


def test_when_a_pass_has_ended_signing_in_does_not_spend_the_balance(site, provider):
    shop = with_pass(site, provider, seconds=1)
    token = Agent(site.hub.url, shop.wallet.fetch(site.hub.url + TOP_UP)["body"]["token"])
    shop.buy(shop.payment()).ok()

    wait_for(
        lambda: shop.call({"x402/sign-in-with-x": shop.wallet.prove(shop.call().data)}).is_error, "the pass to end"
    )

    assert (token.remaining(), shop.wallet.balance) == (Decimal("0.25"), Decimal("0.74"))
