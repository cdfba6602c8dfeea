"""`stallage call`, `top-up` and `bridge`."""

import json
import re
from decimal import Decimal

import pytest

from harness.cli import Cli
from harness.mcp import ToolResult
from harness.paths import BINARY, E2E
from harness.process import output_of
from harness.provider import ECHO_TOOL, Reply
from providers.mcp_server import McpServer, text
from x402.shop import PRICE, Shop


def with_wallet(shop):
    return Cli(STALLAGE_URL=shop.hub.url, STALLAGE_WALLET_KEY=shop.wallet.key)


def through_bridge(env, arguments, *calls):
    """The official MCP client starts the bridge as a desktop host would. Returns the tools' names and the results."""
    plan = json.dumps([{"name": name, "arguments": given} for name, given in calls])
    seen = json.loads(output_of(["node", E2E / "node/stdio-client.js", plan, BINARY, "bridge", *arguments], env))
    return seen["tools"], [ToolResult(result) for result in seen["results"]]


def echo_of(shop):
    return "call_service", {"serviceId": shop.service, "tool": "echo", "arguments": {"text": "hi"}}


def test_call_pays_from_a_wallet_once_for_a_key(shop):
    command = ["call", shop.service, "echo", '{"text":"hi"}', "--max-price", "0.01", "--idempotency-key", "once"]

    first, repeat = (with_wallet(shop).json(*command) for _ in range(2))

    assert (first["response"], repeat["chargeId"]) == ({"echo": {"text": "hi"}}, first["chargeId"])
    assert shop.wallet.transfers == {first["settlement"]["transaction"]: PRICE}
    shop.assert_sold(1)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ([], "no_spend_control"),
        (["--max-price", "0.009"], "maxPrice"),
        (["--max-price", "1", "--network", "base"], "no_acceptable_offer"),
        (["--max-price", "1", "--asset", "0x" + "12" * 20], "no_acceptable_offer"),
        (["--max-price", "1", "--recipient", "0x" + "12" * 20], "no_acceptable_offer"),
    ],
)
def test_call_signs_nothing_outside_its_limits(shop, options, reason):
    message = with_wallet(shop).failure("call", shop.service, "echo", *options)

    assert reason in message
    assert shop.wallet.key[2:] not in message
    assert shop.site.facilitator.seen(shop.wallet.address) == []


def test_call_says_how_to_pay_when_it_has_nothing_to_pay_with(shop):
    assert "STALLAGE_WALLET_KEY" in Cli(STALLAGE_URL=shop.hub.url).failure("call", shop.service, "echo")


def test_call_says_why_a_wallet_cannot_pay(site, provider, shop, chain):
    metered = Shop.open(site, provider, meters=[{"header": "X-Units", "price": "0.001"}], ceiling="0.01")
    penniless = Cli(STALLAGE_URL=site.hub.url, STALLAGE_WALLET_KEY=chain.wallet().key)

    assert "top-up" in with_wallet(metered).failure("call", metered.service, "echo", "--max-price", "1")
    message = penniless.failure("call", shop.service, "echo", "--max-price", "1")
    assert "insufficient_balance" in message
    assert "Set STALLAGE_PAY_TOKEN or STALLAGE_WALLET_KEY" not in message


def test_call_signs_in_and_uses_its_pass(site, provider):
    shop = Shop.open(site, provider, tools=[ECHO_TOOL | {"passSeconds": 3600}])

    paid = [with_wallet(shop).json("call", shop.service, "echo", "--max-price", "0.01") for _ in range(2)]

    assert [call["amountUsdc"] for call in paid] == ["0.010000", "0.000000"]
    shop.assert_sold(1)


def test_top_up_prints_a_token_that_call_prefers_to_the_wallet(shop):
    cli = with_wallet(shop)
    assert "no balance" in cli.failure("top-up")
    cli.env["STALLAGE_PAY_TOKEN"] = cli.output("top-up", "0.5", "--quiet").strip()

    assert cli.json("call", shop.service, "echo")["remainingUsdc"] == "0.490000"
    assert cli.json("top-up")["balance"] == "0.490000"
    assert "insufficient_balance" in cli.failure("top-up", "2")
    assert shop.wallet.balance == Decimal("0.5")


def test_the_bridge_runs_the_demo_with_no_settings():
    tools, (listed, paid) = through_bridge(
        {}, [], ("list_services", {"limit": 20}), ("call_service", {"serviceId": "demo_echo", "tool": "echo"})
    )

    assert "call_service" in tools
    assert len(listed.ok()["services"]) == 9
    assert (paid.outcome, paid.settlement["network"]) == ("ok", "stallage:sandbox")


def test_the_bridge_sends_a_token_to_its_own_hub_alone(shop):
    env = {"STALLAGE_URL": shop.hub.url, "STALLAGE_PAY_TOKEN": shop.hub.admin.account("1").token().jwt}

    _, (paid,) = through_bridge(env, [], echo_of(shop))
    _, (elsewhere,) = through_bridge(env, [f"{shop.site.replica.url}/mcp"], echo_of(shop))

    assert paid.ok()["remainingUsdc"] == "0.990000"
    assert elsewhere.data["x402Version"] == 2


def test_the_bridge_pays_a_hub_from_a_wallet_until_its_budget_is_spent(shop):
    _, results = through_bridge(with_wallet(shop).env, ["--budget", "0.025"], *[echo_of(shop)] * 3)

    assert [result.is_error for result in results] == [False, False, True]
    assert "budget_exceeded" in results[2].error["message"]
    shop.assert_sold(2)


def test_the_bridge_pays_any_x402_mcp_server(mcp_seller, chain):
    (url, _), wallet = mcp_seller, chain.wallet("1")

    env = {"STALLAGE_WALLET_KEY": wallet.key}
    tools, (result,) = through_bridge(env, [url, "--max-price", "0.003"], ("shout", {"text": "hi"}))

    assert (tools, result.raw["content"][0]["text"]) == (["shout"], "HI")
    assert wallet.transfers == {result.settlement["transaction"]: Decimal("0.003")}


@pytest.fixture
def outside_server(launcher):
    return McpServer(launcher.provider(), "2026-07-28")


def asking(challenge, **fields):
    return {"isError": True, "content": [text(json.dumps(challenge))], "structuredContent": challenge, **fields}


def payments_to(server):
    return [call.params["_meta"]["x402/payment"] for call in server.calls if "x402/payment" in call.params["_meta"]]


def test_the_bridge_follows_a_moved_endpoint_copies_marked_arguments_and_returns_with_state(outside_server):
    server, region = outside_server, {"type": "string", "x-mcp-header": "Region"}
    later, done = {"resultType": "input_required", "requestState": "half"}, {"content": [text("done")]}
    server.add(
        "work",
        lambda call: done if "requestState" in call.params else Reply(json=call.answer(later)),
        inputSchema={"type": "object", "properties": {"region": region}},
    )
    server.move_to("/mcp/")

    _, (result,) = through_bridge({}, [server.url], ("work", {"region": "eu"}))

    assert result.raw["content"] == done["content"]
    assert [call.request.headers["Mcp-Param-Region"] for call in server.calls] == ["eu", "eu"]


@pytest.mark.parametrize(
    ("error", "reason", "signed"),
    [("settlement_pending", None, 1), ("failed", "settlement_pending", 1), ("failed", "insufficient_funds", 2)],
)
def test_the_bridges_budget_counts_a_payment_that_may_be_on_its_way(shop, outside_server, error, reason, signed):
    meta = {"x402/payment-response": {"success": False, "errorReason": reason}} if reason else {}
    answer = asking(shop.challenge() | {"error": error}, _meta=meta)
    outside_server.add("work", lambda _call: answer)

    _, results = through_bridge(with_wallet(shop).env, [outside_server.url, "--budget", "0.015"], *[("work", {})] * 2)

    assert len(payments_to(outside_server)) == signed
    assert ("budget_exceeded" in json.dumps(results[1].raw)) == (signed == 1)


def test_each_payment_has_an_identifier_of_its_own_where_the_server_requires_one(shop, outside_server):
    answer = asking(shop.challenge() | {"extensions": {"payment-identifier": {"info": {"required": True}}}})
    outside_server.add("work", lambda _call: answer)

    through_bridge(with_wallet(shop).env, [outside_server.url, "--max-price", "0.01"], *[("work", {})] * 2)

    first, second = (paid["extensions"]["payment-identifier"]["info"]["id"] for paid in payments_to(outside_server))
    assert first != second
    assert re.fullmatch(r"[\w-]{16,128}", first)
