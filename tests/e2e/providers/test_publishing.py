"""A listing's life: one command to go live, the test call, versions, pausing and secrets."""

import json

import pytest

from harness.cli import Cli
from harness.official_clients import run_client
from harness.provider import ECHO_TOOL, Reply
from providers.shop import SECRET, own_endpoint


@pytest.fixture
def cli(embedded_market):
    return Cli(STALLAGE_URL=embedded_market.hub.url, STALLAGE_API_KEY=embedded_market.seller.api_key)


def test_the_test_call_shows_the_request_the_reply_and_the_price_and_is_free(embedded_market, cli):
    market = embedded_market
    market.publish("mock", auth={"header": "X-Key", "secret": SECRET})
    shown = cli.json("service", "test", "mock", "echo", '{"text":"hi"}')
    [received] = market.provider.requests
    assert (shown["sent"]["url"], shown["sent"]["body"]) == (
        market.provider.url + received.target,
        received.body.decode(),
    )
    assert (shown["sent"]["headers"]["x-key"], received.headers["X-Key"]) == ("[redacted]", SECRET)
    assert (shown["status"], shown["response"], shown["wouldCost"]) == (200, {"echo": {"text": "hi"}}, "0.010000")
    market.assert_spent("0")


def test_a_failed_test_call_shows_the_providers_answer(embedded_market, cli):
    embedded_market.provider.script(Reply(403, {"reason": "wrong key"}))
    finished = cli.run("service", "test", "mock", "echo")
    assert finished.returncode == 1
    assert "wrong key" in finished.stdout


def test_a_repeat_changes_nothing_and_a_change_shows_its_difference(embedded_market, cli):
    def publish(**fields):
        return cli.output("service", "publish", "-", stdin=json.dumps(embedded_market.provider.manifest(**fields)))

    assert "is unchanged at version 1" in publish()
    changed = publish(description="Better", tools=[ECHO_TOOL, {"name": "ping", "path": "/ping"}])
    assert "version 2 is live, with 2 tools" in changed
    assert '~ description: "A mock provider" -> "Better"' in changed
    assert "+ tools.ping" in changed


def test_pause_resume_and_delete_take_effect_on_every_replica(market, replica):
    token = market.token.via(replica)
    assert token.call(market.service).outcome == "ok"
    for method, path, outcome in [
        ("POST", "/pause", "service_paused"),
        ("POST", "/resume", "ok"),
        ("DELETE", "", "unknown_service"),
    ]:
        market.seller.request(method, f"/v1/services/mock{path}").ok()
        assert token.call(market.service).outcome == outcome
    market.assert_spent("0.02")


def test_a_new_secret_is_used_at_once_and_survives_publishing_without_one(market, replica):
    market.publish("mock", auth={"bearer": "the-old-secret"})
    market.token.via(replica).call(market.service).ok()
    Cli(STALLAGE_URL=market.hub.url, STALLAGE_API_KEY=market.seller.api_key).output(
        "service", "set-secret", "mock", stdin=f"{SECRET}\n"
    )
    market.token.via(replica).call(market.service).ok()
    market.publish("mock", description="Changed")
    market.token.via(replica).call(market.service).ok()
    sent = [request.headers["Authorization"] for request in market.provider.requests]
    assert sent == ["Bearer the-old-secret", f"Bearer {SECRET}", f"Bearer {SECRET}"]


def test_one_providers_odd_schema_breaks_no_list(embedded_market):
    market = embedded_market
    odd = {"properties": {"anything": True, "nothing": False}, "oneOf": [{"properties": {"a": {"$ref": "#"}}}]}
    service = market.publish("odd", tools=[ECHO_TOOL | {"input": odd}])
    for agent in (market.buyer.token(services=[service, market.service]), own_endpoint(market.token, service)):
        assert run_client("typescript-1", agent).tools.keys() == agent.tools().keys()
