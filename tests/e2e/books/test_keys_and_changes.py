"""API keys, and the log of who changed what."""

from books.actions import ask_payout, buy, cli_of, refund, with_role
from harness.http import Client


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
