"""Every REST route, tried by each role, by pay tokens, and by another tenant."""

import re
from urllib.parse import urlencode

import pytest

from books.access import ANYONE, OWNER, PARENT, ROUTES, STRANGERS
from books.actions import with_role
from books.tenant import Tenant
from harness.launcher import STORES


class Scene:
    def __init__(self, hub, provider):
        self.tenant, self.other = Tenant(hub, provider), Tenant(hub, provider)
        self.callers = {
            "anonymous": hub,
            "operator": hub.admin,
            "owner": self.tenant.owner,
            "developer": with_role(self.tenant.owner, "developer"),
            "finance": with_role(self.tenant.owner, "finance"),
            "token": self.tenant.token,
            "parent token": self.tenant.parent,
            "other owner": self.other.owner,
            "other token": self.other.parent,
        }

    def target(self, route):
        make = ROUTES[route].target
        return make(self.tenant) if make else "named"

    def send(self, who, route, target):
        access, (method, path) = ROUTES[route], re.sub(r"\{\w+\}", target, route).split()
        body = access.body(self.tenant) if callable(access.body) else access.body
        response = self.callers[who].request(method, path, **({"json": body} if body else {}))
        if access.undo and response.status == 200:
            self.callers[who].post(f"{path.rpartition('/')[0]}/{access.undo}").ok()
        return response

    def assert_shows_nothing_of_the_tenant(self, response):
        assert [private for private in self.tenant.ids.values() if private in response.text] == []


@pytest.fixture(scope="module", params=STORES)
def scene(request, shared_launcher, stripe):
    hub = shared_launcher.hub(request.param, STALLAGE_SIGNUP="open", **stripe.settings)
    return Scene(hub, shared_launcher.provider())


def described_routes(hub):
    paths = hub.get("/openapi.json").ok()["paths"]
    return {f"{method.upper()} {path}": operation for path in paths for method, operation in paths[path].items()}


def test_every_described_route_is_covered(embedded_hub):
    assert described_routes(embedded_hub).keys() == ROUTES.keys(), "give each route a line in books/access.py"
    untargeted = [route for route, access in ROUTES.items() if "{" in route and not access.target]
    assert untargeted == ["PUT /v1/services/{name}"], "only this route's placeholder names no existing record"


@pytest.mark.parametrize("route", ROUTES)
def test_a_route_serves_those_who_may_and_no_one_else(scene, route):
    access, target = ROUTES[route], scene.target(route)
    # On a route that takes no id, another tenant acts on its own account.
    peers = {"other owner": OWNER, "other token": PARENT}
    at_home = {who for who, peer in peers.items() if peer <= access.allowed and not access.target} - access.allowed
    before = scene.tenant.state()

    for who in sorted(ANYONE - access.allowed - at_home):
        refusal = scene.send(who, route, target)
        assert refusal.status in ({401} if who == "anonymous" else {403, 404}), (who, refusal)
        if who in STRANGERS and access.target:
            assert refusal.text.replace(target, "absent") == scene.send(who, route, "absent").text
    for who in at_home:
        response = scene.send(who, route, target)
        assert response.status < 300, (who, response)
        scene.assert_shows_nothing_of_the_tenant(response)
    assert scene.tenant.state() == before

    for who in sorted(access.allowed):
        response = scene.send(who, route, target if route.startswith("GET") else scene.target(route))
        assert response.error["code"] == access.refusal if access.refusal else response.status < 300, (who, response)


def test_another_tenants_ids_in_a_query_or_a_body_reach_nothing(scene):
    tenant = scene.tenant
    probes = {"account": tenant.owner.name, "token": tenant.token.id, "service": tenant.service, "party": "operator"}
    queries = [
        f"{route.removeprefix('GET ')}?{urlencode({**party, name: probes[name]})}"
        for route, operation in described_routes(tenant.hub).items()
        for name in probes.keys() & {one["name"] for one in operation["parameters"] if one["in"] == "query"}
        for party in ({}, {"party": "provider"})
        if ROUTES[route].allowed != ANYONE
    ]
    assert queries

    for who in STRANGERS:
        for query in queries:
            response = scene.callers[who].get(query)
            assert response.status in {200, 403}, (who, query, response)
            scene.assert_shows_nothing_of_the_tenant(response)
        assert scene.callers[who].post("/v1/invitations", json={"account": tenant.owner.name}).status == 403


def test_a_pay_token_lists_only_its_own_charges(scene):
    assert scene.tenant.ids["charges"] in {charge["id"] for charge in scene.tenant.token.items("/v1/charges")}
    assert list(scene.tenant.parent.items("/v1/charges", token=scene.tenant.token.id)) == []


def test_with_sign_up_closed_only_the_operator_makes_accounts(market):
    callers = [market.hub, market.buyer, market.token]

    assert [caller.post("/v1/accounts", json={"name": "new"}).status for caller in callers] == [401, 403, 403]
