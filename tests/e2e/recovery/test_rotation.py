"""Rotating the secret, one replica at a time, by the steps in docs/operations/maintenance.md."""

import secrets

from harness.cli import Cli
from harness.market import Market
from recovery.steps import buy, seen_through


def restart_with(hub, secret, previous=None):
    hub.env |= {"STALLAGE_SECRET": secret, "STALLAGE_PREVIOUS_SECRETS": previous or ""}
    hub.restart()


def published_keys(hub):
    return {key["kid"] for key in hub.get("/.well-known/jwks.json").ok()["keys"]}


def test_the_secret_rotates_while_replicas_serve(launcher, provider):
    first = launcher.hub("redis")
    second, old, new = launcher.replica_of(first), first.env["STALLAGE_SECRET"], secrets.token_hex(32)
    market = Market.open(first, provider, auth={"bearer": "upstream-secret"})
    replica, old_keys = seen_through(market, second), published_keys(first)
    buy(market, "before").ok()

    for hub in (first, second):
        restart_with(hub, old, previous=new)
    restart_with(first, new, previous=old)
    new_token = market.buyer.token()
    buy(replica, "a new token on a replica that is a step behind", new_token.via(second)).ok()
    buy(market, "an old token on a replica that is a step ahead").ok()
    restart_with(second, new, previous=old)

    restart_with(first, new)
    assert market.token.proxy(market.service).error["code"] == "unauthorized"
    buy(market, "after", new_token).ok()
    assert {request.headers["Authorization"] for request in provider.requests} == {"Bearer upstream-secret"}
    assert old_keys < published_keys(first)
    first.admin.assert_books_balance()

    second.kill()
    second.env |= {"STALLAGE_SECRET": old, "STALLAGE_PREVIOUS_SECRETS": ""}
    assert "STALLAGE_PREVIOUS_SECRETS" in second.refusal_to_start()


def test_keys_and_receipts_outlive_the_secret(launcher, provider, tmp_path):
    market = Market.open(launcher.hub(), provider)
    hub, new = market.hub, secrets.token_hex(32)
    hub.admin.credit(market.seller.name, "1", key="deposit").ok()
    (tmp_path / "receipt").write_text(market.token.proxy(market.service).headers["PAYMENT-RESPONSE"])
    restart_with(hub, new, previous=hub.env["STALLAGE_SECRET"])
    restart_with(hub, new)
    hub.admin.credit(market.seller.name, "1", key="deposit").ok()
    assert market.seller.funds().balance == 1
    (tmp_path / "keys").write_text(hub.get("/.well-known/jwks.json").text)
    Cli().output("receipt", "verify", "--key", tmp_path / "keys", tmp_path / "receipt")
