"""docs/guides/providers.md and docs/reference/manifest.md, held to the product."""

import json
import os
import runpy
from dataclasses import replace

import pytest

from harness.market import Market
from harness.paths import BINARY
from harness.process import output_of
from harness.provider import Reply
from providers import pages
from providers.descriptions import description
from providers.mcp_server import text
from providers.shop import SECRET

FORECAST = {"/forecast/{city}": {"get": {"operationId": "getForecast"}}}


def example(heading, language):
    return pages.code_blocks(pages.section("guides/providers.md", heading), language)[0]


@pytest.fixture
def acme(launcher):
    return launcher.hub().admin.account("1", name="acme")


@pytest.fixture
def shell(acme, provider, tmp_path):
    """Runs commands as `acme`, in a folder that holds `openapi.yaml`."""
    (tmp_path / "openapi.yaml").write_text(json.dumps(description(FORECAST, servers=[{"url": provider.url}])))
    (tmp_path / "stallage").symlink_to(BINARY)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "STALLAGE_URL": acme.url, "STALLAGE_API_KEY": acme.api_key}
    return lambda commands: output_of(["env", "-C", tmp_path, "bash", "-ec", commands], env | {"DOCS_TOKEN": SECRET})


@pytest.fixture
def is_from_hub(tmp_path):
    """The guide's function, applied to a request that the mock got."""
    (file := tmp_path / "check.py").write_text(example("The signed header", "python"))
    check = runpy.run_path(str(file))["is_from_hub"]
    return lambda secret, request: check(secret, request.method, request.target, request.headers, request.body)


def signing_secret(market: Market, name: str) -> str:
    return str(market.seller.get(f"/v1/services/{name}").ok()["signingSecret"])


def test_three_commands_lead_from_a_description_to_a_paid_call(shell, acme, provider):
    commands = example("From an OpenAPI file to a paid call", "sh")
    assert len(commands.splitlines()) <= 3
    provider.script(Reply(json={"sky": "clear"}))
    assert "clear" in shell(commands)
    assert [request.target for request in provider.requests] == ["/forecast/Oslo"]
    assert [charge["amount"] for charge in acme.charges(at_least=1)] == ["0.002000"]


def test_the_commands_to_edit_and_test_a_manifest(shell):
    assert '"wouldCost": "0.002000"' in shell(example("Edit and test a manifest", "sh"))


def test_the_command_to_sell_an_mcp_server(shell, acme, session_server):
    session_server.add("work", lambda _call: {"content": [text("done")]})
    shell(example("MCP servers", "sh").replace("https://mcp.example.com/mcp", session_server.url))
    acme.token().call("acme_docs", tool="work").ok()
    assert session_server.calls[0].request.headers["Authorization"] == f"Bearer {SECRET}"


def test_the_example_of_prices_costs_what_the_guide_says(embedded_market):
    market = embedded_market
    manifest = example("Prices", "yaml").replace("https://api.example.com", market.provider.url)
    service = market.seller.put("/v1/services/writer", body=manifest).ok()["id"]
    market.provider.default = Reply(json={"usage": {"total_tokens": 1500}})
    paid = [market.token.call(service, tool="complete").ok()["amountUsdc"] for _ in range(11)]
    assert paid == ["0.000000"] * 10 + ["0.004000"]


def test_the_signature_covers_the_whole_request_and_its_key_can_be_rotated(embedded_market, is_from_hub):
    market = embedded_market
    market.publish("mock", auth={"query": "key", "secret": SECRET})
    old = signing_secret(market, "mock")
    market.token.call(market.service, {"text": "hi"}).ok()
    new = market.seller.post("/v1/services/mock/signing-secret").ok()["signingSecret"]
    market.token.proxy(market.service, "/echo?a=%C3%A9", json={}, headers={"X-Stallage-Signature": "t=1,v1=0"}).ok()
    before, after = market.provider.requests
    assert [is_from_hub(old, before), is_from_hub(new, after)] == [True, True]
    assert not is_from_hub(old, after)
    assert not is_from_hub(signing_secret(market, market.publish("other")), after)
    for change in ({"body": b"{ }"}, {"target": "/echo"}, {"method": "PUT"}, {"headers": {}}):
        assert not is_from_hub(new, replace(after, **change))


def test_the_signature_holds_on_every_request_of_a_call_to_an_mcp_server(shop, server, is_from_hub):
    server.add("work", lambda _call: {"content": []})
    service = shop.sell_server(server.url, price="0").id
    server.provider.requests.clear()
    shop.market.hub.anonymous.call(service, tool="work").ok()
    secret = signing_secret(shop.market, "api")
    assert {is_from_hub(secret, request) for request in server.provider.requests} == {True}


@pytest.mark.parametrize(
    ("heading", "schema"),
    [
        ("Service", "Manifest"),
        ("Auth", "Auth"),
        ("Tool", "ToolSpec"),
        ("Parameter", "Parameter"),
        ("Body", "BodySpec"),
        ("Meter", "Meter"),
    ],
)
def test_the_reference_lists_exactly_the_fields_of_a_manifest(embedded_hub, heading, schema):
    fields = embedded_hub.get("/openapi.json").ok()["components"]["schemas"][schema]["properties"]
    assert sorted(pages.row_names(pages.section("reference/manifest.md", heading))) == sorted(fields)
