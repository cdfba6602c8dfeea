"""The brake, which pauses a runaway branch."""

from books.actions import buy
from harness.mcp import outcomes


def test_a_repeated_call_pauses_that_branch_alone_and_says_why(market, replica):
    root = market.buyer.token(delegate=True, brake={"repeatsPerMinute": 3})
    runaway, sibling = root.child("0.50", delegate=True), root.child("0.50")
    helper, path = runaway.child("0.10"), f"/v1/tokens/{runaway.id}"

    assert outcomes(sibling.send_call(market.service, {"text": str(n)}) for n in range(5)) == {"ok": 5}
    seen = outcomes(runaway.via(hub).send_call(market.service) for hub in (market.hub, replica) * 4)

    assert seen == {"ok": 3, "token_paused": 5}
    assert "same call more than 3 times" in helper.call(market.service, {"text": "new"}).error["message"]
    assert "same call" in market.buyer.get(path).ok()["pausedBecause"]
    assert [token.call(market.service).outcome for token in (root, sibling)] == ["ok", "ok"]

    assert root.post(f"{path}/resume").error["code"] == "forbidden"
    assert market.buyer.post(f"{path}/resume").ok()["pausedBecause"] is None
    assert runaway.call(market.service).outcome == "ok"


def test_fast_spending_pauses_the_branch_that_has_the_brake(market):
    root = market.buyer.token(delegate=True)
    team = root.child("1.00", delegate=True, brake={"spendPerMinute": "0.04"})
    members = [team.child("1.00"), team.child("1.00")]

    for token in members:
        buy(market, token)
    seen = outcomes(token.send_call(market.service, {"text": str(n)}) for n, token in enumerate(members * 3))

    assert seen == {"ok": 2, "token_paused": 4}
    refusal = team.call(market.service).error
    assert refusal["tokenId"] == team.id
    assert "spending above 0.040000" in refusal["message"]
    assert root.call(market.service).outcome == "ok"

    market.buyer.post(f"/v1/tokens/{team.id}/resume").ok()
    assert members[0].call(market.service).outcome == "ok"


def test_a_repeat_with_the_same_key_does_not_trip_the_brake(market):
    token = market.buyer.token(brake={"repeatsPerMinute": 1})

    assert [token.call(market.service, idempotencyKey="job").outcome for _ in range(3)] == ["ok"] * 3


def test_a_token_cannot_loosen_a_childs_brake(market):
    root = market.buyer.token(delegate=True, brake={"repeatsPerMinute": 1})
    child = root.child("0.10", brake={"repeatsPerMinute": 100})
    buy(market, child)

    assert root.patch(f"/v1/tokens/{child.id}", json={"brake": None}).error["code"] == "forbidden"
    assert child.call(market.service).outcome == "token_paused"
