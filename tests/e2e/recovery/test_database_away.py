"""A stop can be set while the database is away."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from books.actions import actions, with_role
from harness.accounts import Account, Token
from harness.http import Client
from harness.market import Market
from harness.waiting import wait_for


class Stop(NamedTuple):
    request: tuple[Client, str, str]
    token: Token
    service: str
    refusal: str
    logged_in: Account
    action: str


def prepare_stops(hub, provider):
    """Each has accounts of its own, so that no stop hides another."""

    def of_token(verb, stopper):
        market = Market.open(hub, provider)
        parent = market.buyer.token(delegate=True)
        token = parent.child("0.50", delegate=True)
        client = {"key": market.buyer, "unused key": with_role(market.buyer, "developer"), "parent": parent}[stopper]
        method, ending = {"revoked": ("DELETE", ""), "paused": ("POST", "/pause")}[verb]
        request = (client, method, f"/v1/tokens/{token.id}{ending}")
        return Stop(request, token.child("0.10"), market.service, f"token_{verb}", market.buyer, f"token.{verb}")

    def of(client, path, refusal, account, action, market):
        return Stop((client, "POST", path), market.token, market.service, refusal, account, action)

    own, buyer, seller, paused, by_operator = (Market.open(hub, provider) for _ in range(5))
    suspend, pause = "/v1/accounts/{}/suspend".format, "/v1/services/{}/pause".format
    return {
        **{
            f"a token {verb} by its {stopper}": of_token(verb, stopper)
            for verb in ("revoked", "paused")
            for stopper in ("key", "unused key", "parent")
        },
        "an account's own": of(own.buyer, "/v1/account/stop", "account_suspended", own.buyer, "stop.set", own),
        "a buyer's": of(hub.admin, suspend(buyer.buyer.name), "account_suspended", buyer.buyer, "stop.set", buyer),
        "a seller's": of(hub.admin, suspend(seller.seller.name), "service_paused", seller.seller, "stop.set", seller),
        "a service's": of(paused.seller, pause("mock"), "service_paused", paused.seller, "service.paused", paused),
        "a service's, by the operator": of(
            hub.admin, pause(by_operator.service), "service_paused", by_operator.seller, "service.paused", by_operator
        ),
    }


def answers(requests):
    """Sends them all at once."""
    sent = [client.send(method, path) for client, method, path in requests]
    return [request.wait().status for request in sent]


def test_stops_act_at_once_everywhere_and_outlive_a_flush(launcher, linked_market, database_link, redis, provider):
    hub = linked_market.hub
    hubs = [hub, launcher.replica_of(hub)]
    stops = prepare_stops(hub, provider)
    refusals = {name: {stop.refusal} for name, stop in stops.items()}

    def outcome_at(replica, stop):
        outcome = stop.token.via(replica).call(stop.service).outcome
        return None if outcome == "unavailable" else outcome

    def outcomes(stop):
        return {wait_for(lambda at=at: outcome_at(at, stop), "the ledger to answer") for at in hubs}

    def seen():
        with ThreadPoolExecutor(len(stops)) as pool:
            return dict(zip(stops, pool.map(outcomes, stops.values()), strict=True))

    assert seen() == {name: {"ok"} for name in stops}

    with database_link.severed():
        statuses = answers(stop.request for stop in stops.values())
        assert dict(zip(stops, statuses, strict=True)) == dict.fromkeys(stops, 200)
        assert seen() == refusals
        linked_market.token.call(linked_market.service).ok()
        redis.execute("FLUSHALL")

    assert seen() == refusals
    hub.admin.assert_books_balance()
    assert {name: actions(stop.logged_in)[stop.action] for name, stop in stops.items()} == dict.fromkeys(stops, 1)


def test_the_hub_can_be_stopped_but_nothing_resumed_or_made(launcher, linked_market, database_link):
    market, operator = linked_market, linked_market.hub.admin
    replica, paused = launcher.replica_of(market.hub), market.buyer.token()
    market.buyer.post(f"/v1/tokens/{paused.id}/pause").ok()
    tokens = [market.token, market.token.via(replica)]
    assert [token.call(market.service).outcome for token in tokens] == ["ok", "ok"]
    others = [
        (operator, "POST", "/v1/hub/resume"),
        (market.buyer, "POST", f"/v1/tokens/{paused.id}/resume"),
        (market.buyer, "POST", "/v1/keys"),
    ]

    with database_link.severed():
        assert operator.post("/v1/hub/stop").ok()["stopped"] is True
        assert answers(others) == [503] * len(others)
        assert ["stopped" in token.call(market.service).error["message"] for token in tokens] == [True, True]

    wait_for(lambda: operator.get("/v1/audit").status == 200, "the database")
    assert operator.get("/v1/hub").ok()["stopped"] is True
    assert market.buyer.get(f"/v1/tokens/{paused.id}").ok()["state"] == "paused"


def test_only_those_who_may_can_set_a_stop(launcher, linked_market, database_link):
    market = linked_market
    replica, path = launcher.replica_of(market.hub), f"/v1/tokens/{market.token.id}"
    revoked, rotated = (market.buyer.post("/v1/keys", json={"role": "owner"}).ok() for _ in range(2))
    ended = [Client(hub.url, key["apiKey"]) for hub in (market.hub, replica) for key in (revoked, rotated)]
    for client in ended:
        client.get("/v1/account").ok()
    market.buyer.delete(f"/v1/keys/{revoked['id']}").ok()
    market.buyer.post(f"/v1/keys/{rotated['id']}/rotate").ok()
    others = [with_role(market.buyer, "finance"), market.seller, market.buyer.token(delegate=True)]

    with database_link.severed():
        statuses = answers((client, "DELETE", path) for client in [*ended, *others])

        assert [status for status in statuses if status < 400] == []
        market.token.call(market.service).ok()
        market.buyer.via(replica).delete(path).ok()
        assert market.token.call(market.service).outcome == "token_revoked"
