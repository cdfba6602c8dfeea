"""docs/guides/providers.md and docs/reference/manifest.md, held to the product."""

import json
import os
import re
import runpy
from dataclasses import replace

import pytest

from harness.market import Market
from harness.paths import BINARY
from harness.process import output_of
from harness.provider import Received, Reply
from providers import pages
from providers.descriptions import description
from providers.mcp_server import text
from providers.shop import SECRET

FORECAST = {"/forecast/{city}": {"get": {"operationId": "getForecast"}}}


def example(heading, language):
    return pages.code_blocks(pages.section("guides/providers.md", heading), language)[0]


def publish_example(market: Market, heading: str) -> str:
    manifest = re.sub(r"https://\w+\.example\.com", market.provider.url, example(heading, "yaml"))
    name = manifest.splitlines()[0].removeprefix("name: ")
    return str(market.seller.put(f"/v1/services/{name}", body=manifest).ok()["id"])


def model_server(request: Received) -> Reply:
    """Counts 1,000 tokens in and 500 out. Like OpenAI's, its stream says so only when asked."""
    usage = {"prompt_tokens": 1000, "completion_tokens": 500}
    if request.path == "/v1/models":
        return Reply(json={"data": [{"id": "small"}]})
    if request.path == "/v1/embeddings":
        return Reply(json={"data": [{"embedding": [0.5]}], "usage": {"prompt_tokens": 1000}})
    if not request.json.get("stream"):
        return Reply(json={"choices": [{"message": {"content": "Ludlow"}}], "usage": usage})
    events = [json.dumps({"choices": [{"delta": {"content": "Ludlow"}}]})]
    if request.json.get("stream_options", {}).get("include_usage"):
        events.append(json.dumps({"choices": [], "usage": usage}))
    body = "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"])
    return Reply(body=body.encode(), headers={"Content-Type": "text/event-stream"})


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


def test_three_commands_lead_from_a_model_server_to_a_stream_that_is_paid_by_the_token(shell, acme, provider):
    provider.default = model_server
    printed = shell(example("Models", "sh").replace("https://models.example.com", provider.url))
    assert "Ludlow" in printed
    assert "prompt_tokens" not in printed
    assert [charge["amount"] for charge in acme.charges(at_least=1)] == ["0.000450"]


def test_the_manifest_of_models_sells_each_at_its_own_rates(embedded_market):
    market = embedded_market
    service = publish_example(market, "Models")
    market.provider.default = model_server
    chat = market.token.call(service, {"messages": [{"role": "user", "content": "word " * 1000}]}, tool="small")
    embedding = market.token.call(service, {"input": "word " * 1000}, tool="embedder")
    assert [chat.ok()["amountUsdc"], embedding.ok()["amountUsdc"]] == ["0.000450", "0.000020"]


def test_the_example_of_prices_costs_what_the_guide_says(embedded_market):
    market = embedded_market
    service = publish_example(market, "Prices")
    requests = [{}] * 11 + [{"size": "large"}]
    paid = [market.token.call(service, arguments, tool="draw").ok()["amountUsdc"] for arguments in requests]
    assert paid == ["0.000000"] * 10 + ["0.010000", "0.040000"]
    market.provider.script(Reply(json={"status": "failed"}))
    failed = market.token.proxy(service, "/draw", json={})
    assert (failed.status, failed.json["response"]) == (502, {"status": "failed"})


def test_the_example_of_meters_holds_and_costs_what_the_guide_says(embedded_market):
    market = embedded_market
    service = publish_example(market, "Meters")
    market.provider.script(Reply(json={"usage": {"pages": 3}}), Reply(json={}, headers={"X-Pages": "3"}))
    scans = [market.token.call(service, tool="scan", maxPrice="0.041").ok()["amountUsdc"] for _ in range(2)]
    assert scans == ["0.007000"] * 2
    assert market.provider.requests[0].json == {"report_usage": True}
    assert market.token.call(service, tool="scan", maxPrice="0.040").outcome == "price_too_high"
    assert market.token.call(service, {"text": "a" * 200}, tool="speak").ok()["amountUsdc"] == "0.003000"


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
        ("Bound", "Bound"),
        ("Price by argument", "PriceBy"),
        ("Error rule", "ErrorRule"),
        ("Model", "Model"),
        ("Model rates", "PerMillion"),
    ],
)
def test_the_reference_lists_exactly_the_fields_of_a_manifest(embedded_hub, heading, schema):
    fields = embedded_hub.get("/openapi.json").ok()["components"]["schemas"][schema]["properties"]
    assert sorted(pages.row_names(pages.section("reference/manifest.md", heading))) == sorted(fields)
