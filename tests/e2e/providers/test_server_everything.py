"""The official reference server, imported and paid for."""

import base64

import pytest

from harness.cli import Cli
from harness.official_clients import run_client
from harness.paths import E2E
from harness.ports import LOOPBACK, is_listening, reserve_port
from harness.process import Process
from providers.node import NODE, PACKAGES
from providers.shop import own_endpoint


@pytest.fixture(scope="module")
def everything(shared_launcher):
    port, script = reserve_port(), PACKAGES / "server-everything/dist/index.js"
    command = [NODE, "--import", E2E / "node/loopback-only.js", script, "streamableHttp"]
    server = shared_launcher.own(Process(command, shared_launcher.folder("everything") / "log", {"PORT": str(port)}))
    server.spawn()
    server.wait_until(lambda: is_listening(port))
    yield f"http://{LOOPBACK}:{port}/mcp"
    server.kill()


def test_one_command_lists_it_and_an_official_client_pays_for_its_tools(embedded_market, everything):
    market = embedded_market
    cli = Cli(STALLAGE_URL=market.hub.url, STALLAGE_API_KEY=market.seller.api_key)
    service = cli.json("service", "publish", everything, "--name", "everything", "--price", "0.01")["id"]
    seen = run_client(
        "typescript-1",
        own_endpoint(market.token, service),
        ("get-sum", {"a": 2, "b": 3}),
        ("get-tiny-image", {}),
        ("get-structured-content", {"location": "Chicago"}),
        ("get-resource-links", {"count": 1}),
        ("get-resource-reference", {"resourceType": "Blob", "resourceId": 2}),
        ("get-sum", {"a": "two"}),
    )
    total, image, weather, links, reference, wrong = seen.results
    assert "5" in total.raw["content"][0]["text"]
    assert base64.b64decode(image.raw["content"][1]["data"]).startswith(b"\x89PNG")
    assert "temperature" in weather.data
    assert links.raw["content"][1]["type"] == "resource_link"
    assert "blob" in reference.raw["content"][1]["resource"]
    assert wrong.outcome == "invalid_arguments"
    assert len({result.settlement["transaction"] for result in seen.results[:5]}) == 5
    market.assert_spent("0.05")


def test_its_progress_reaches_the_buyer(shop, everything):
    agent = own_endpoint(shop.market.token, shop.sell_server(everything).id)
    call = {"name": "trigger-long-running-operation", "arguments": {"duration": 0.1, "steps": 2}}
    response = agent.send_rpc("tools/call", call | {"_meta": {"progressToken": "mine"}}).wait()
    assert response.text.count('"progressToken":"mine"') == 2
    shop.market.assert_spent("0.01")


def test_a_tool_that_runs_only_as_a_task_is_skipped_with_that_reason(shop, everything):
    skipped = shop.try_import(source=everything).ok()["skipped"]
    assert skipped == [{"operation": "simulate-research-query", "reason": "it runs only as an MCP task"}]
