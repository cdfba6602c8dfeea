"""Wallets that are contracts sign by ERC-1271, or by ERC-6492 if they may not exist yet."""

from dataclasses import replace

import pytest

from harness.mcp import Agent
from harness.provider import ECHO_TOOL, Reply
from x402.shop import SIGN_IN, TOP_UP, Shop, challenge_in, signed_in

# This precompile returns its input, which starts with the very bytes that ERC-1271 takes for a yes.
IDENTITY = "0x" + "04".rjust(40, "0")

both_standards = pytest.mark.parametrize("deployed", [True, False], ids=["erc-1271", "erc-6492"])


def with_contract(wallet, **changes):
    return replace(wallet, contract=wallet.contract | changes)


def assert_recognized(site, wallet):
    """It has no balance, which only its owner is told."""
    answer = site.sign_in(wallet)
    assert "PAYMENT-REQUIRED" not in answer.headers, answer
    assert answer.error["code"] == "insufficient_balance"


def assert_refused(site, wallet):
    assert "signature" in challenge_in(site.sign_in(wallet))["error"]


@both_standards
def test_a_contract_wallet_that_lost_its_top_ups_answer_signs_in_for_a_token(shop, chain, deployed):
    wallet = chain.contract_wallet("1", deployed)
    account = wallet.fetch(shop.hub.url + TOP_UP)["body"]["account"]

    answer = wallet.fetch(shop.hub.url + SIGN_IN, signsIn=True)

    assert answer["status"] == 200, answer
    assert (answer["body"]["account"], answer["body"]["balance"]) == (account, "0.250000")
    assert Agent(shop.hub.url, answer["body"]["token"]).call(shop.service).ok()["remainingUsdc"] == "0.240000"
    assert float(wallet.balance) == 0.75


def test_a_wallet_that_does_not_exist_yet_is_recognized_and_not_deployed(site, chain):
    wallet = chain.contract_wallet(deployed=False)

    assert_recognized(site, wallet)

    assert chain.rpc("eth_getCode", wallet.address, "latest") == "0x"
    assert_refused(site, with_contract(wallet, creation=None))


def test_a_contract_wallet_whose_signature_looks_like_a_keys_signs_in_once(site, chain):
    wallet = chain.contract_wallet("1")
    account = wallet.fetch(site.hub.url + TOP_UP)["body"]["account"]
    proof = signed_in(site.proof_of(with_contract(wallet, suffix="0x")))

    assert site.hub.post(SIGN_IN, headers=proof).ok()["account"] == account
    assert "used before" in challenge_in(site.replica.post(SIGN_IN, headers=proof))["error"]


@both_standards
def test_only_its_owner_signs_for_a_contract_wallet(site, chain, deployed):
    wallet = chain.contract_wallet(deployed=deployed)
    stranger = chain.contract_wallet(deployed=False)

    assert_recognized(site, wallet)
    assert_refused(site, replace(wallet, key=stranger.key))
    assert_refused(site, with_contract(stranger, address=wallet.address))


@both_standards
def test_no_contract_signs_for_an_address_that_has_none(shop, chain, deployed):
    shop.wallet.fetch(shop.hub.url + TOP_UP)
    stranger = chain.contract_wallet(deployed=deployed)

    for address in [shop.wallet.address, IDENTITY]:
        assert_refused(shop.site, with_contract(stranger, address=address))


def test_a_contract_wallet_uses_its_pass_over_http_and_mcp(site, provider, chain):
    shop = Shop.open(site, provider, tools=[ECHO_TOOL | {"passSeconds": 3600}])
    shop = replace(shop, wallet=chain.contract_wallet("1", deployed=False))
    shop.buy(shop.payment()).ok()

    shop.hub.post(shop.path, json={}, headers=signed_in(shop.wallet.prove(shop.challenge()))).ok()
    shop.call({"x402/sign-in-with-x": shop.wallet.prove(shop.call().data)}).ok()

    assert len(provider.requests) == 3
    shop.assert_sold(1)


def test_a_contract_wallets_proof_is_not_used_up_while_the_node_is_down(site, chain):
    wallet = chain.contract_wallet("1")
    wallet.fetch(site.hub.url + TOP_UP)
    proof = signed_in(site.proof_of(wallet))

    with site.node.answering(wallet.address[2:], by=Reply(503)):
        assert site.hub.post(SIGN_IN, headers=proof).status in [402, 503]

    assert site.hub.post(SIGN_IN, headers=proof).ok()["token"]


def test_without_a_node_only_ordinary_keys_sign_in(site_without_node, chain):
    site = site_without_node

    assert_recognized(site, chain.wallet())
    assert "refused" in challenge_in(site.sign_in(chain.contract_wallet()))["error"]
