"""An owner's leave for one call above `perCall`."""

from itertools import count

import pytest

from books.actions import cli_of, want_approval
from harness.mcp import outcomes
from harness.provider import Reply
from harness.waiting import wait_for

WANTED_MAX = 200


@pytest.fixture
def token(market):
    return market.buyer.token(perCall="0.005", delegate=True)


def ask(market, token):
    refusal = token.call(market.service).error
    assert (refusal["code"], refusal["limit"], refusal["tokenId"]) == ("price_too_high", "perCall", token.id)
    return want_approval(market.buyer, token, market.service)


def approve(market, approval_id):
    market.buyer.post(f"/v1/approvals/{approval_id}/approve").ok()


def states(market):
    return {approval["id"]: approval["state"] for approval in market.buyer.items("/v1/approvals")}


def test_an_approval_buys_that_one_call_once(market, replica, token):
    approval_id = ask(market, token)
    assert ask(market, token) == approval_id
    (wanted,) = market.buyer.items("/v1/approvals")
    assert (wanted["state"], wanted["tokenId"], wanted["price"]) == ("wanted", token.id, "0.010000")
    assert token.post(f"/v1/approvals/{approval_id}/approve").error["code"] == "forbidden"

    approve(market, approval_id)
    approve(market, approval_id)

    assert states(market) == {approval_id: "approved"}
    assert token.call(market.service, {"text": "another"}).outcome == "price_too_high"
    assert token.child("0.10").call(market.service).outcome == "price_too_high"
    seen = outcomes(token.via(hub).send_call(market.service) for hub in (market.hub, replica) * 4)
    assert seen == {"ok": 1, "price_too_high": 7}


def test_a_failed_call_keeps_its_approval_and_a_used_one_can_be_given_again(market, token):
    approve(market, ask(market, token))
    market.provider.script(Reply(500))

    assert [token.call(market.service).outcome for _ in range(2)] == ["upstream_error", "ok"]
    assert [approval["state"] for approval in market.buyer.items("/v1/approvals")] == ["used"]

    approve(market, ask(market, token))
    assert token.call(market.service).outcome == "ok"


def test_an_approval_lifts_no_other_limit(market):
    token = market.buyer.token(perCall="0.005", perDay="0.005")
    approve(market, ask(market, token))

    assert token.call(market.service).error["limit"] == "perDay"


def test_a_denied_call_stays_refused_and_the_agent_is_told(market, token):
    cli = cli_of(market.buyer)
    cli.output("approval", "reject", ask(market, token))

    refusal = token.call(market.service).error

    assert [approval["state"] for approval in cli.json("approval", "list")["items"]] == ["rejected"]
    assert refusal["code"] == "price_too_high"
    assert "rejected" in refusal["message"]


def test_an_approval_stays_approved_until_a_call_is_charged(market, token):
    approval_id = ask(market, token)
    assert market.buyer.post(f"/v1/approvals/{approval_id}/approve").ok()["state"] == "approved"
    market.provider.script(Reply(500))

    assert token.call(market.service).outcome == "upstream_error"
    assert states(market) == {approval_id: "approved"}
    token.call(market.service).ok()
    assert states(market) == {approval_id: "used"}


def test_a_repeat_after_use_is_a_new_request_that_the_old_approval_does_not_allow(market, replica, token):
    first = ask(market, token)
    approve(market, first)
    token.call(market.service).ok()

    second = ask(market, token.via(replica))
    market.buyer.post(f"/v1/approvals/{first}/approve")

    assert second != first
    assert token.call(market.service).error["approvalId"] == second
    assert states(market) == {first: "used", second: "wanted"}


@pytest.mark.parametrize("revoked", ["token", "parent"])
def test_the_request_of_a_revoked_token_is_void(market, token, revoked):
    child = token.child("0.10", perCall="0.005")
    approval_id = want_approval(market.buyer, child, market.service)

    market.buyer.delete(f"/v1/tokens/{child.id if revoked == 'token' else token.id}").ok()

    assert market.buyer.post(f"/v1/approvals/{approval_id}/approve").status == 409
    assert states(market) == {approval_id: "void"}


def test_the_request_of_an_expired_token_is_void(embedded_market):
    market = embedded_market

    def ask_before_expiry():
        token = market.buyer.token(perCall="0.005", expiresInSeconds=2)
        return token.call(market.service).error.get("approvalId")

    approval_id = wait_for(ask_before_expiry, "a request")

    wait_for(lambda: states(market).get(approval_id) == "void", "the token to expire")
    assert market.buyer.post(f"/v1/approvals/{approval_id}/approve").status == 409


def test_a_revocation_voids_an_unused_approval_and_leaves_a_used_one(market, token):
    used = ask(market, token)
    approve(market, used)
    token.call(market.service).ok()
    unused = ask(market, token)
    approve(market, unused)

    market.buyer.delete(f"/v1/tokens/{token.id}").ok()

    assert states(market) == {used: "used", unused: "void"}


def test_only_wanted_requests_count_towards_the_limit_which_holds_across_replicas(market, replica, token):
    def fill():
        calls = (token.via(hub).send_call(market.service, {"text": str(next(texts))}) for hub in hubs)
        assert outcomes(calls) == {"price_too_high": len(hubs)}
        return len(states(market)) >= WANTED_MAX

    texts, hubs = count(), (market.hub, replica) * 35
    wait_for(fill, "a full list")
    approved, rejected, *_ = listed = states(market)
    assert len(listed) == WANTED_MAX

    approve(market, approved)
    market.buyer.post(f"/v1/approvals/{rejected}/reject").ok()
    for _ in range(2):
        ask(market, market.buyer.token(perCall="0.005"))
    market.buyer.delete(f"/v1/tokens/{token.id}").ok()
    ask(market, market.buyer.token(perCall="0.005"))

    assert list(states(market).values()).count("wanted") == 3
