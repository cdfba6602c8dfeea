"""The MCP endpoint and its tools."""

import json

import pytest

from harness.accounts import unique_name
from harness.market import Market
from harness.mcp import Agent
from harness.provider import ECHO_TOOL
from harness.waiting import wait_for

CORE_TOOLS = {"list_services", "describe_service", "call_service", "check_balance"}


def unique_word():
    return unique_name("w").replace("-", "")


def found(agent, query):
    return [service["id"] for service in agent.tool("list_services", query=query).ok()["services"]]


@pytest.mark.parametrize("version", ["2025-03-26", "2025-06-18", "2025-11-25"])
def test_initialize_agrees_on_the_clients_version_and_opens_no_session(embedded_hub, version):
    agent = Agent(embedded_hub.url, headers={"MCP-Protocol-Version": version})
    params = {"protocolVersion": version, "capabilities": {}, "clientInfo": {"name": "e2e", "version": "1"}}

    reply = agent.send_rpc("initialize", params).wait()

    assert reply.ok()["result"]["protocolVersion"] == version
    assert "call_service" in reply.json["result"]["instructions"]
    assert "Mcp-Session-Id" not in reply.headers


def test_the_tool_list_is_short_and_plain(embedded_market):
    for agent in [embedded_market.hub.anonymous, embedded_market.token]:
        tools = agent.tools()

        assert tools.keys() == CORE_TOOLS
        assert len(json.dumps(tools)) < 10_000
        assert "outputSchema" not in tools["call_service"]
        for tool in tools.values():
            assert tool["inputSchema"]["type"] == "object"
            assert not tool["inputSchema"].keys() & {"oneOf", "anyOf", "allOf"}


def test_anyone_can_find_and_read_about_a_service(embedded_market):
    word, agent = unique_word(), embedded_market.hub.anonymous
    service = embedded_market.publish("tides", description=f"Tide tables for {word}")

    (entry,) = agent.tool("list_services", query=word).ok()["services"]
    (tool,) = agent.tool("describe_service", serviceId=service).ok()["tools"]

    assert (entry["id"], entry["name"], entry["provider"]) == (service, "tides", embedded_market.seller.name)
    assert entry["pricePerCall"] == "0.010000"
    assert entry["tools"][0]["inputSchema"] == tool["inputSchema"] == ECHO_TOOL["input"]
    assert embedded_market.provider.url not in json.dumps([entry, tool])


def test_the_catalog_pages_by_cursor(embedded_market):
    word, agent = unique_word(), embedded_market.hub.anonymous
    services = [embedded_market.publish(f"page{number}", description=word) for number in range(3)]

    first = agent.tool("list_services", query=word, limit=2).ok()
    last = agent.tool("list_services", query=word, limit=2, cursor=first["nextCursor"]).ok()

    assert sorted(entry["id"] for entry in first["services"] + last["services"]) == services
    assert not last.get("nextCursor")


def test_a_service_is_callable_on_every_replica_once_published(market, replica):
    word = unique_word()
    service = market.publish("fresh", description=word)

    market.token.via(replica).call(service).ok()

    assert wait_for(lambda: found(replica.anonymous, word), "the other catalog") == [service]


def test_a_call_may_name_a_path_in_place_of_a_tool(embedded_market):
    call = {"serviceId": embedded_market.service, "path": "/echo", "method": "POST", "body": {"text": "hi"}}

    assert embedded_market.token.tool("call_service", **call).ok()["response"] == {"echo": {"text": "hi"}}
    embedded_market.assert_spent("0.01")


def test_a_scoped_token_gets_its_services_as_tools(embedded_market):
    token = embedded_market.buyer.token(services=[embedded_market.service])

    (name,) = token.tools().keys() - CORE_TOOLS
    first, repeat = (token.tool(name, text="hi", idempotencyKey="k", maxPrice="0.01").ok() for _ in range(2))

    assert token.tools()[name]["inputSchema"]["properties"].keys() == {"text", "idempotencyKey", "maxPrice"}
    assert first["response"] == {"echo": {"text": "hi"}}
    assert repeat["chargeId"] == first["chargeId"]


def test_a_token_scoped_to_over_30_tools_keeps_the_short_list(embedded_market):
    tools = [{**ECHO_TOOL, "name": f"echo{number}", "path": f"/echo/{number}"} for number in range(31)]
    large = embedded_market.publish("large", tools=tools)

    assert embedded_market.buyer.token(services=[large]).tools().keys() == CORE_TOOLS


def test_an_unpaid_call_gets_a_challenge_that_a_model_can_read(embedded_market):
    challenge = embedded_market.hub.anonymous.call(embedded_market.service)

    assert challenge.is_error
    assert (challenge.data["x402Version"], challenge.data["accepts"][0]["amount"]) == (2, "10000")
    assert json.loads(challenge.raw["content"][0]["text"]) == challenge.data
    assert embedded_market.provider.requests == []


@pytest.mark.parametrize(
    ("change", "code", "named"),
    [
        ({"serviceId": "nobody_nothing"}, "unknown_service", "list_services"),
        ({"serviceId": 7}, "invalid_arguments", "serviceId"),
        ({"tool": "ecko"}, "unknown_tool", "echo"),
        ({"arguments": [1]}, "invalid_arguments", "arguments"),
        ({"maxPrice": "cheap"}, "invalid_arguments", "maxPrice"),
        ({"maxPrize": "0.001"}, "invalid_arguments", "maxPrize"),
        ({"idempotencyKey": "k" * 5000}, "invalid_arguments", "idempotencyKey"),
    ],
    ids=["service", "service-type", "tool", "arguments", "price", "misspelt-option", "long-key"],
)
def test_a_wrong_call_says_what_to_change(embedded_market, change, code, named):
    call = {"serviceId": embedded_market.service, "tool": "echo", "arguments": {}} | change

    error = embedded_market.token.tool("call_service", **call).error

    assert (error["code"], error["retryable"]) == (code, False)
    assert named in error["message"]
    assert embedded_market.provider.requests == []


@pytest.mark.parametrize("body", ["", "{", "[]", '{"jsonrpc": "2.0"}', "[" * 10_000], ids=lambda body: body[:20])
def test_a_broken_message_is_a_client_error(embedded_hub, body):
    headers = embedded_hub.anonymous.headers | {"Content-Type": "application/json"}

    assert embedded_hub.post("/mcp", body=body, headers=headers).status in range(400, 500)


def test_a_page_of_another_origin_is_refused(embedded_hub):
    agent = Agent(embedded_hub.url, headers={"Origin": "https://other.example"})

    assert agent.send_rpc("tools/list").wait().status == 403


def test_no_request_needs_the_process_that_served_the_last(launcher, provider):
    market = Market.open(launcher.hub("redis"), provider)
    other = launcher.replica_of(market.hub)

    market.token.initialize()
    assert market.token.via(other).tools().keys() == CORE_TOOLS
    market.hub.restart()

    market.token.call(market.service).ok()
    market.assert_spent("0.01")


def test_a_hanging_provider_leaves_the_others_listed_and_callable(hub, launcher):
    word = unique_word()
    hanging, *healthy = markets = [Market.open(hub, launcher.provider(), description=word) for _ in range(3)]
    token = hanging.token

    with hanging.provider.stalled():
        stuck = token.send_call(hanging.service)
        hanging.provider.wait_for_requests(1)

        token.initialize()
        assert token.tools().keys() == CORE_TOOLS
        assert set(found(token, word)) == {market.service for market in markets}
        assert [token.call(market.service).outcome for market in healthy] == ["ok", "ok"]
        assert not stuck.http.answered

    stuck.wait().ok()
