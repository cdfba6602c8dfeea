"""Unmodified official x402 packages against the hub."""

import json
from decimal import Decimal

import pytest

from harness import jws
from harness.accounts import unique_name
from harness.paths import E2E, TOOLS
from harness.process import output_of
from x402.chain import NETWORK
from x402.shop import PRICE, Shop


@pytest.mark.parametrize(("version", "network"), [(2, NETWORK), (1, "base-sepolia")])
def test_the_typescript_clients_pay_over_http(each_shop, version, network):
    shop, before = each_shop, each_shop.site.till.balance

    bought = shop.wallet.fetch(shop.url, {"text": "hi"}, version=version)

    assert (bought["status"], bought["body"]) == (200, {"echo": {"text": "hi"}})
    settlement = bought["settlement"]
    assert (settlement["success"], settlement["network"], settlement["payer"]) == (True, network, shop.wallet.address)
    assert shop.wallet.transfers == {settlement["transaction"]: PRICE}
    assert shop.site.till.balance - before == PRICE
    shop.assert_sold(1)
    (received,) = shop.provider.requests
    assert "payment" not in str(received).lower()
    assert shop.wallet.address[2:].lower() not in str(received).lower()


@pytest.mark.parametrize("own_endpoint", [False, True])
def test_the_typescript_client_pays_over_mcp(shop, chain, own_endpoint):
    path, call = "/mcp", {"name": "call_service", "arguments": {"serviceId": shop.service, "tool": "echo"}}
    if own_endpoint:
        path, call = f"/mcp/services/{shop.service}", {"name": "echo", "arguments": {}}

    result = chain.official("payOverMcp", key=shop.wallet.key, url=shop.hub.url + path, call=call)

    assert result["structuredContent"]["x402Receipt"]["scheme"] == "exact"
    assert shop.wallet.transfers == {result["_meta"]["x402/payment-response"]["transaction"]: PRICE}
    shop.assert_sold(1)


def test_the_python_client_pays_over_http_and_mcp_echoes_its_secrets_and_signs_in(shop):
    url = shop.hub.url
    account = shop.wallet.fetch(f"{url}/x402/top-up?amount=0.5")["body"]["account"]
    command = [TOOLS / "x402/bin/python", E2E / "python/x402_buyer.py", shop.url, f"{url}/mcp", shop.service]

    seen = json.loads(output_of([*command, f"{url}/x402/sign-in"], {"WALLET_KEY": shop.wallet.key}))

    assert seen["replies"] == [{"echo": {"text": "http"}}, {"echo": {"text": "mcp"}}]
    assert [shop.wallet.transfers[paid["transaction"]] for paid in seen["settlements"]] == [PRICE, PRICE]
    assert (shop.wallet.balance, shop.seller.funds().earned) == (Decimal("0.48"), Decimal("0.018"))
    assert (seen["signedIn"]["account"], seen["signedIn"]["balance"]) == (account, "0.500000")
    # Only the secret that the client echoed opens each result again.
    over_http, over_mcp = seen["payments"]
    assert shop.buy(over_http, "http").ok() == seen["replies"][0]
    assert shop.buy(over_http | {"extensions": {}}, "http").status == 409
    assert shop.call({"x402/payment": over_mcp}, "mcp").ok()["response"] == seen["replies"][1]
    assert shop.call({"x402/payment": over_mcp | {"extensions": {}}}, "mcp").outcome == "idempotency_conflict"


def test_the_official_verifier_accepts_wallet_and_token_receipts(shop, chain):
    by_wallet = shop.wallet.fetch(shop.url)["settlement"]
    by_token = shop.hub.admin.account("1").token().call(shop.service).settlement
    (pinned,) = shop.hub.get("/.well-known/jwks.json").ok()["keys"]

    for settlement in [by_wallet, by_token]:
        signed = chain.official("verifyReceipt", settlement=settlement)
        assert signed == chain.official("verifyReceipt", settlement=settlement, publicKey=pinned)
        assert all(signed[name] == settlement[name] for name in ["transaction", "network", "payer", "amount"])

    receipt = by_wallet["extensions"]["offer-receipt"]["info"]["receipt"]
    receipt["signature"] = jws.with_claims(receipt["signature"], amount="1")
    forged = chain.peers.post("/buyer/verifyReceipt", json={"settlement": by_wallet})
    assert "signature verification failed" in forged.error


def test_the_discovery_client_finds_a_tool_that_can_then_be_bought(site, provider, chain):
    word = unique_name("w").replace("-", "")
    shop = Shop.open(site, provider, description=f"All about {word}")

    def ask(method, **filters):
        return chain.official("discover", url=shop.hub.url, method=method, filters=filters)

    found = {item["type"]: item for item in ask("search", query=word)["resources"]}

    assert found["mcp"]["extensions"]["bazaar"]["info"]["input"]["toolName"] == "echo"
    assert [chain.official("validateDiscovery", item=item)["valid"] for item in found.values()] == [True, True]
    assert found["http"]["accepts"] == shop.challenge()["accepts"]
    assert ask("listResources", payTo=shop.service, type="http")["items"] == [found["http"]]
    second = ask("listResources", payTo=shop.service, limit=1, offset=1)
    assert (second["items"], second["pagination"]) == ([found["http"]], {"limit": 1, "offset": 1, "total": 2})
    assert ask("listResources", network=NETWORK)["items"]
    assert ask("listResources", network="eip155:1")["items"] == []
    assert shop.wallet.fetch(found["http"]["resource"])["status"] == 200
    shop.assert_sold(1)


@pytest.mark.parametrize("fields", [{"visibility": "private"}, {"price": "0"}], ids=["private", "free"])
def test_discovery_lists_only_what_anyone_can_pay_for(site, provider, fields):
    def listed(shop):
        return sorted(item["type"] for item in shop.hub.get(f"/discovery/resources?payTo={shop.service}").ok()["items"])

    assert listed(Shop.open(site, provider)) == ["http", "mcp"]
    assert listed(Shop.open(site, provider, **fields)) == []
