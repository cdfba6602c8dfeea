"""Ended tokens, used ids and closed payouts leave Redis, and still do their work."""

from datetime import timedelta

import pytest

from books.actions import ask_payout, buy, correct, decide_payout, once, refund
from harness.accounts import funds
from harness.waiting import wait_for
from level.stage import KB, MB, MINUTE, NOON

MANY_SERVICES = [f"{'a' * 24}_{number:039}" for number in range(200)]
"""They make a token about 14 kB long."""


def retire(stage):
    """Waits until no used id, refunded charge or payout is left. Ended tokens go in the same round."""
    stage.advance(3 * MINUTE)
    wait_for(lambda: not stage.state_names("o:", "r:", "p:"), "what has ended to leave")


def is_in_redis(stage, token):
    return bool(stage.state_names(f"t:{token.id}", f"u:{token.id}"))


@pytest.mark.parametrize("rebuilds", [False, True])
def test_an_ended_token_leaves_and_still_shows_its_spending(open_stage, rebuilds):
    stage = open_stage(at=NOON)
    market = stage.market()
    buyer, service = market.buyer, market.service
    expired, revoked = buyer.token(expiresInSeconds=90), buyer.token(delegate=True)
    child = revoked.child("0.50")
    charges = [buy(market, token) for token in (expired, revoked, child, market.token)]
    buyer.delete(f"/v1/tokens/{revoked.id}").ok()

    retire(stage)
    wait_for(lambda: not any(is_in_redis(stage, token) for token in (expired, revoked, child)), "the tokens to leave")
    if rebuilds:
        stage.rebuild()

    assert [is_in_redis(stage, token) for token in (expired, revoked, child, market.token)] == [False] * 3 + [True]
    listed = {token["id"]: token for token in buyer.items("/v1/tokens")}
    for token, spent in [(expired, "0.010000"), (revoked, "0.020000"), (child, "0.010000")]:
        shown = buyer.get(f"/v1/tokens/{token.id}").ok()
        assert (shown["spent"], shown) == (spent, listed[token.id])
    assert (listed[revoked.id]["state"], listed[expired.id]["expired"]) == ("revoked", True)
    assert [token.call(service).outcome for token in (revoked, child)] == ["token_revoked"] * 2
    assert "expired" in expired.proxy(service).error["message"]
    buyer.post(f"/v1/tokens/{revoked.id}/resume")
    assert revoked.call(service).outcome == "token_revoked"
    assert revoked.post("/v1/tokens", json={"limit": "0.10"}).status in (401, 403)
    for charge in charges[:3]:
        refund(market.seller, charge).ok()
    assert buyer.funds() == funds("9.99")
    stage.assert_both_audits_balance()
    retire(stage)
    stage.assert_both_audits_balance()
    stage.assert_others_are_served()


@pytest.mark.parametrize("rebuilds", [False, True])
def test_a_keyed_request_whose_id_has_left_does_nothing_twice(open_stage, rebuilds):
    stage = open_stage(at=NOON)
    market = stage.market(price="0.20")
    admin, buyer, seller, charge = stage.hub.admin, market.buyer, market.seller, buy(market)
    requests = {
        "credit": lambda: admin.credit(buyer.name, "5", key="credit"),
        "correction": lambda: correct(admin, buyer, "1", key="correction"),
        "refund": lambda: seller.post(f"/v1/charges/{charge}/refunds", json={"amount": "0.15"}, headers=once("part")),
        "payout": lambda: buyer.post("/v1/payouts", json={"source": "balance", "amount": "2"}, headers=once("out")),
        "token": lambda: buyer.post("/v1/tokens", json={"limit": "1", "expiresInSeconds": 90}, headers=once("t")),
    }
    first = {name: send().ok() for name, send in requests.items()}
    rejected = ask_payout(buyer, source="balance", amount="1").ok()
    decide_payout(market, first["payout"], "paid").ok()
    decide_payout(market, rejected, "reject").ok()

    retire(stage)
    wait_for(lambda: not stage.state_names(f"t:{first['token']['id']}"), "the token to leave")
    if rebuilds:
        stage.rebuild()

    assert {name: send().ok().get("id") for name, send in requests.items()} == {
        name: answer.get("id") for name, answer in first.items()
    }
    assert len(list(buyer.items("/v1/tokens"))) == 2
    assert admin.credit(buyer.name, "6", key="credit").status == 409
    assert decide_payout(market, first["payout"], "reject").status == 409
    assert decide_payout(market, rejected, "paid").status == 409
    assert (buyer.funds(), seller.funds()) == (funds("11.95"), funds(earned="0.05"))

    retire(stage)
    assert buyer.get(f"/v1/charges/{charge}").ok()["refunded"] == "0.150000"
    assert refund(seller, charge, amount="0.06").status in (400, 409)
    assert refund(seller, charge).ok()["amount"] == "0.050000"
    assert (buyer.funds(), seller.funds()) == (funds("12"), funds())
    stage.assert_both_audits_balance()


def test_an_accounts_tokens_take_at_most_32_mb_and_give_it_back_when_they_expire(open_stage):
    stage = open_stage(at=NOON)
    lifetime = timedelta(minutes=10)
    parent, empty_bytes = stage.hub.admin.account().token(delegate=True), stage.redis_bytes()
    child = {"limit": "0.01", "services": MANY_SERVICES, "expiresInSeconds": lifetime.seconds}
    made, refusals = 0, []

    while not refusals:
        answers = [request.wait() for request in [parent.send("POST", "/v1/tokens", json=child) for _ in range(100)]]
        refusals = [answer.error for answer in answers if answer.status != 201]
        made += len(answers) - len(refusals)
        assert made * 13 * KB < 32 * MB

    assert {(refusal["code"], "32 MB" in refusal["message"]) for refusal in refusals} == {("limit_reached", True)}
    assert made * 14 * KB > 32 * MB
    stage.assert_others_are_served()

    stage.advance(lifetime + 2 * MINUTE)

    wait_for(lambda: stage.redis_bytes() < empty_bytes + MB, "the tokens to leave")
    parent.post("/v1/tokens", json=child).ok()
    stage.hub.admin.assert_books_balance()
