"""API keys, and the log of who changed what."""

from books.actions import actions, ask_payout, buy, cli_of, once, refund, with_role
from harness.accounts import funds
from harness.http import Client
from harness.market import Market


def test_a_rotated_or_revoked_key_stops_at_once_on_every_replica(market, replica):
    cli = cli_of(market.buyer)

    def status(key):
        return Client(replica.url, key["apiKey"]).get("/v1/account").status

    key = cli.json("key", "create", "--role=finance")
    assert (key["role"], status(key)) == ("finance", 200)
    assert key["apiKey"] not in cli.output("key", "list", "--json")

    rotated = cli.json("key", "rotate", key["id"])
    assert (status(key), status(rotated)) == (401, 200)

    cli.output("key", "revoke", key["id"])
    assert status(rotated) == 401


def test_an_account_cannot_lock_itself_out(market):
    (only_key,) = market.buyer.items("/v1/keys")
    with_role(market.buyer, "developer")

    assert "last owner" in market.buyer.delete(f"/v1/keys/{only_key['id']}").error["message"]
    assert cli_of(market.hub.admin).json("key", "recover", market.buyer.name)["role"] == "owner"
    market.buyer.delete(f"/v1/keys/{only_key['id']}").ok()


def test_the_log_says_who_changed_what(market):
    developer, finance = with_role(market.seller, "developer"), with_role(market.seller, "finance")
    market.hub.admin.credit(market.seller.name, "5").ok()
    token = developer.token(delegate=True)
    child = token.child("0.10")
    developer.patch(f"/v1/tokens/{token.id}", json={"perDay": "0.50"}).ok()
    assert finance.delete(f"/v1/tokens/{token.id}").status == 403
    charge_id = buy(market)
    refund(finance, charge_id).ok()
    payout = ask_payout(finance, source="balance").ok()

    log = cli_of(finance).json("account", "changes")["items"]

    expected = [
        ("operator", "account.credited", "5.000000"),
        ("developer key", "token.created", token.id),
        (token.id, "token.created", child.id),
        ("developer key", "token.changed", "0.500000"),
        ("finance key", "charge.refunded", charge_id),
        ("finance key", "payout.requested", payout["id"]),
    ]
    for actor, action, subject in expected:
        matches = [
            one for one in log if one["action"] == action and actor in one["actor"] and subject in one["subject"]
        ]
        assert len(matches) == 1, (actor, action, log)
    assert "token.revoked" not in {one["action"] for one in log}
    assert [one["at"] for one in log] == sorted((one["at"] for one in log), reverse=True)
    assert not any(secret in str(log) for secret in (developer.api_key, finance.api_key, token.jwt))


def test_each_change_is_logged_exactly_once_across_kills_and_retries(launcher, store, provider):
    market = Market.open(launcher.hub(store), provider)
    operator, buyer = market.hub.admin, market.buyer
    kinds = {
        "account.credited": (operator, f"/v1/accounts/{buyer.name}/credits", {"amount": "1"}),
        "account.corrected": (operator, f"/v1/accounts/{buyer.name}/corrections", {"amount": "0.10", "reason": "typo"}),
        "charge.refunded": (market.seller, f"/v1/charges/{buy(market)}/refunds", {"amount": "0.0001"}),
        "payout.requested": (buyer, "/v1/payouts", {"source": "balance", "amount": "0.01"}),
        "token.created": (buyer, "/v1/tokens", {"limit": "1"}),
        "key.created": (buyer, "/v1/keys", {}),
    }
    before = actions(buyer) + actions(market.seller)

    def send(wave):
        return [
            client.send("POST", path, json=body, headers=once(f"{action} {wave} {number}"))
            for number in range(4)
            for action, (client, path, body) in kinds.items()
        ]

    for wave in range(4):
        sent = send(wave)
        sent[6 * wave].wait().ok()
        market.hub.restart()
        for retry in send(wave):
            retry.wait().ok()

    # A key's secret is shown only once, so a retry makes another key.
    keys_made = len(buyer.get("/v1/keys").ok()["items"]) - 1
    assert actions(buyer) + actions(market.seller) - before == dict.fromkeys(kinds, 16) | {"key.created": keys_made}
    assert buyer.funds() == funds("24.2316")
    operator.assert_books_balance()
