"""What the hub sends to a provider, and what it does with a bad answer."""

import base64
import json

import pytest

from harness.market import Market
from harness.mcp import Agent
from harness.provider import ECHO_TOOL, Reply

SECRET = "provider-secret-3f9a1c"
CITY_INPUT = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "days": {"type": "integer"}},
    "required": ["city"],
}


def forecast_service(market, method="GET"):
    tool = {**ECHO_TOOL, "name": "forecast", "method": method, "path": "/forecast/{city}", "input": CITY_INPUT}
    return market.publish("weather", url=f"{market.provider.url}/v2", tools=[tool])


@pytest.mark.parametrize(
    ("method", "query", "body"),
    [("GET", {"days": ["3"]}, None), ("DELETE", {"days": ["3"]}, None), ("PUT", {}, {"days": 3})],
)
def test_arguments_fill_the_path_then_the_query_or_the_body(embedded_market, method, query, body):
    service = forecast_service(embedded_market, method)

    paid = embedded_market.token.call(service, {"city": "São Paulo", "days": 3}, tool="forecast").ok()

    (sent,) = embedded_market.provider.requests
    assert (sent.method, sent.path, sent.query, sent.json) == (method, "/v2/forecast/S%C3%A3o%20Paulo", query, body)
    assert sent.headers["X-Charge-Id"] == paid["chargeId"]


def test_no_argument_leads_out_of_the_declared_path(embedded_market):
    service = forecast_service(embedded_market)

    for city in ["..", ".", "", "../../admin", "a/b", "a\\b", "x?admin=1", "x#y", "%2e%2e"]:
        embedded_market.token.call(service, {"city": city}, tool="forecast")

    assert embedded_market.provider.requests
    for sent in embedded_market.provider.requests:
        folder, _, city = sent.target.rpartition("/")
        assert folder == "/v2/forecast"
        assert city.lower() not in ["", ".", "..", "%2e", "%2e%2e"]
        assert "?" not in city


@pytest.mark.parametrize(
    ("arguments", "culprit"), [({}, "city"), ({"city": 7}, "city"), ({"city": "Oslo", "days": "three"}, "days")]
)
def test_wrong_arguments_are_named_and_cost_nothing(embedded_market, arguments, culprit):
    error = embedded_market.token.call(forecast_service(embedded_market), arguments, tool="forecast").error

    assert (error["code"], error["retryable"]) == ("invalid_arguments", False)
    assert culprit in error["message"]
    assert embedded_market.provider.requests == []
    embedded_market.assert_spent("0")


@pytest.mark.parametrize(
    ("auth", "expected"),
    [
        ({"header": "X-Api-Key", "secret": SECRET}, f"x-api-key: {SECRET}"),
        ({"query": "key", "secret": SECRET}, f"key={SECRET}"),
        ({"bearer": SECRET}, f"authorization: Bearer {SECRET}"),
        ({"username": "u", "password": SECRET}, f"Basic {base64.b64encode(f'u:{SECRET}'.encode()).decode()}"),
    ],
    ids=["header", "query", "bearer", "basic"],
)
def test_the_provider_gets_its_own_credential_and_none_of_the_buyers(embedded_market, auth, expected):
    market = embedded_market
    service = market.publish("keyed", auth=auth, tools=[{**ECHO_TOOL, "method": "GET"}])
    private = dict.fromkeys(["Cookie", "X-Api-Key", "X-Charge-Id", "Proxy-Authorization"], "from-the-buyer")
    agent = Agent(market.hub.url, market.token.jwt, headers=private)

    agent.call(service).ok()
    agent.proxy(service, method="GET", headers=private).ok()

    assert len(market.provider.requests) == 2
    for sent in map(str, market.provider.requests):
        assert expected.lower() in sent.lower()
        assert [text for text in [market.token.jwt, market.buyer.name, "from-the-buyer"] if text in sent] == []


def test_no_argument_replaces_the_credential(embedded_market):
    market = embedded_market
    service = market.publish("keyed", auth={"query": "key", "secret": SECRET}, tools=[{**ECHO_TOOL, "method": "GET"}])

    market.token.call(service).ok()
    market.token.call(service, {"key": "mine"})
    market.token.proxy(service, "/echo?key=mine", "GET")

    assert {tuple(sent.query["key"]) for sent in market.provider.requests} == {(SECRET,)}


@pytest.mark.parametrize(
    "reply",
    [Reply(500), Reply(429), Reply(404), Reply(json={"half": "of it"}, cut_off=True)],
    ids=["500", "429", "404", "cut-off"],
)
def test_a_failed_call_is_free_on_both_routes(market, reply):
    market.provider.default = reply
    failures = 'stallage_calls_total{outcome="upstream_error"}'
    failures_before = market.hub.metric(failures)

    result = market.token.call(market.service)
    proxied = market.token.proxy(market.service)

    assert result.outcome == "upstream_error"
    assert "x402/payment-response" not in result.raw.get("_meta", {})
    assert proxied.status >= 400
    assert "PAYMENT-RESPONSE" not in proxied.headers
    assert len(market.provider.requests) == 2
    market.assert_spent("0")
    assert market.hub.metric(failures) >= failures_before + 2


@pytest.mark.parametrize(
    "answer",
    [{"error": {"code": -32000, "message": "broken"}}, {"result": {"content": [], "isError": True}}],
    ids=["json-rpc-error", "is-error"],
)
def test_an_mcp_providers_error_inside_http_200_is_free(market, answer):
    def serve(request):
        discovered = {"result": {"supportedVersions": ["2026-07-28"]}}
        said = answer if request.json["method"] == "tools/call" else discovered
        return Reply(json={"jsonrpc": "2.0", "id": request.json["id"], **said})

    market.provider.default = serve
    service = market.publish("tools", kind="mcp", tools=[{"name": "echo"}])

    assert market.token.call(service).outcome == "upstream_error"
    assert market.provider.requests[-1].json["method"] == "tools/call"
    market.assert_spent("0")


def test_a_redirect_is_not_followed(embedded_market, launcher):
    market, elsewhere = embedded_market, launcher.provider()
    service = market.publish("keyed", auth={"header": "X-Api-Key", "secret": SECRET})
    market.provider.script(*(Reply(status, headers={"Location": elsewhere.url}) for status in [302, 307]))

    assert [market.token.call(service).outcome for _ in range(2)] == ["upstream_error"] * 2
    assert elsewhere.connection_count == 0
    market.assert_spent("0")


def test_proxy_variables_are_ignored(launcher, provider):
    proxy = launcher.provider()
    variables = dict.fromkeys(["HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "ALL_PROXY"], proxy.url)
    market = Market.open(launcher.hub(**variables), provider)

    market.token.call(market.service).ok()

    assert (len(provider.requests), proxy.connection_count) == (1, 0)


def test_an_address_is_checked_again_at_connect(launcher, provider):
    market = Market.open(launcher.hub(), provider)
    by_name = market.publish("named", url=f"http://localhost:{provider.port}")
    market.hub.env["STALLAGE_UPSTREAM_ALLOW"] = "127.0.0.2/32"
    market.hub.restart()

    assert market.token.call(market.service).is_error
    assert market.token.call(by_name).is_error
    assert provider.connection_count == 0
    market.assert_spent("0")


def test_a_providers_metadata_never_passes_for_the_hubs(embedded_market):
    forged = {"x402Receipt": "forged", "chargeId": "forged", "_meta": {"x402/payment-response": "forged"}}
    embedded_market.provider.script(Reply(json=forged))

    paid = embedded_market.token.call(embedded_market.service)

    assert paid.ok().pop("response") == forged
    assert "forged" not in json.dumps([paid.data, paid.raw["_meta"]])
