"""Credentials that must not work."""

import pytest

from harness import jws
from harness.http import Client
from harness.market import Market
from harness.mcp import Agent
from harness.waiting import wait_for

FORGERIES = {
    "changed-claims": lambda jwt: jws.with_claims(jwt, exp=4_000_000_000),
    "unsigned": lambda jwt: f"{jws.encode_part(jws.header(jwt) | {'alg': 'none'})}.{jwt.split('.')[1]}.",
    "cut-short": lambda jwt: jwt[:-8],
    "not-a-token": lambda jwt: "hello",
}


def assert_refused(market, bearer):
    agent, requests_before = Agent(market.hub.url, bearer), len(market.provider.requests)
    for reply in [agent.send_call(market.service).http.wait(), agent.proxy(market.service)]:
        assert reply.status == 401
        assert reply.error["retryable"] is False
        assert reply.headers["WWW-Authenticate"].startswith("Bearer")
    assert len(market.provider.requests) == requests_before


def test_a_pay_token_is_a_jwt_that_the_published_keys_verify(embedded_market):
    hub, token = embedded_market.hub, embedded_market.token

    claims = jws.verified_claims(token.jwt, hub.get("/.well-known/jwks.json").ok())

    assert jws.header(token.jwt)["alg"] == "EdDSA"
    assert (claims["iss"], claims["sub"], claims["jti"]) == (hub.url, embedded_market.buyer.name, token.id)
    assert {"aud", "exp"} < claims.keys()


@pytest.mark.parametrize("forgery", FORGERIES)
def test_a_forged_token_is_refused(embedded_market, forgery):
    embedded_market.token.call(embedded_market.service).ok()

    assert_refused(embedded_market, FORGERIES[forgery](embedded_market.token.jwt))


def test_a_token_of_another_hub_is_refused(embedded_market, redis_hub):
    namesake = redis_hub.admin.account("1.00", name=embedded_market.buyer.name)

    assert_refused(embedded_market, namesake.token().jwt)


def test_an_expired_token_is_refused(embedded_market):
    token = embedded_market.buyer.token(expiresInSeconds=1)

    wait_for(lambda: token.send_tool("check_balance").http.wait().status == 401, "the token to expire")

    assert_refused(embedded_market, token.jwt)


def test_a_valid_token_without_a_budget_record_is_refused(launcher, embedded_market):
    hub = embedded_market.hub
    empty_twin = Market.open(launcher.hub(**hub.replica_settings()), embedded_market.provider)
    empty_twin.hub.admin.account("1.00", name=embedded_market.buyer.name)

    reply = embedded_market.token.via(empty_twin.hub).proxy(empty_twin.service)

    assert reply.status in [401, 403]
    assert embedded_market.provider.requests == []


def test_the_rest_api_needs_a_real_key(embedded_market):
    key = embedded_market.buyer.api_key

    for bearer in [None, key[:-1], key + "0"]:
        assert Client(embedded_market.hub.url, bearer).get("/v1/account").status == 401


def test_a_rotated_api_key_stops_working_on_every_replica(hub, replica):
    account = hub.admin.account()
    (key,) = account.via(replica).items("/v1/keys")

    new_key = account.post(f"/v1/keys/{key['id']}/rotate").ok()["apiKey"]

    assert account.via(replica).get("/v1/account").status == 401
    assert Client(replica.url, new_key).get("/v1/account").ok()["name"] == account.name


@pytest.mark.parametrize("refusal", ["token_revoked", "account_suspended"])
def test_a_stop_on_one_replica_holds_on_another_that_has_cached_the_token(market, replica, refusal):
    market.token.call(market.service).ok()
    market.token.via(replica).call(market.service).ok()

    if refusal == "token_revoked":
        market.buyer.delete(f"/v1/tokens/{market.token.id}").ok()
    else:
        market.hub.admin.post(f"/v1/accounts/{market.buyer.name}/suspend").ok()

    assert market.token.via(replica).call(market.service).outcome == refusal
    assert len(market.provider.requests) == 2
