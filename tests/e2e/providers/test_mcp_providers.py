"""MCP servers as providers."""

import json
from threading import Event

import pytest

from harness.cli import Cli
from harness.mcp import ToolResult, rpc_result
from harness.provider import Reply
from providers.mcp_server import PNG_BASE64, SESSION_HEADER, McpServer, reports_progress, text
from providers.shop import SECRET, own_endpoint
from providers.streams import EVENT_STREAM, Stream, event

DONE = {"content": [text("done")]}
EVERY_CONTENT_TYPE = [
    text("words") | {"annotations": {"audience": ["user"], "priority": 0.5}},
    {"type": "image", "data": PNG_BASE64, "mimeType": "image/png"},
    {"type": "audio", "data": "UklGRg==", "mimeType": "audio/wav", "_meta": {"example.com/take": 2}},
    {"type": "resource", "resource": {"uri": "test://a", "mimeType": "text/plain", "text": "a"}},
    {"type": "resource", "resource": {"uri": "test://b", "mimeType": "application/pdf", "blob": "JVBERg=="}},
    {"type": "resource_link", "uri": "test://c", "name": "c"},
]


def sell_tool(shop, server, handler=lambda _call: DONE, **fields):
    server.add("work", handler, **fields)
    return shop.sell_server(server.url).id


def events_of(response):
    """Each event as its fields."""
    blocks = [block.split("\n") for block in response.text.split("\n\n") if "data:" in block]
    return [dict(line.split(": ", 1) for line in block) for block in blocks]


def test_each_tool_has_its_own_price_and_keeps_its_name_upstream(shop, server):
    for name in ("cheap", "files.read/all"):
        server.add(name, lambda call: {"content": [text(call.params["name"])]})
    manifest = shop.try_import(source=server.url, price="0.01").ok()["manifest"]
    manifest["tools"][1]["price"] = "0.05"
    agent = own_endpoint(shop.market.token, shop.market.seller.publish(manifest))
    assert [agent.tool(name).raw["content"][0]["text"] for name in agent.tools()] == ["cheap", "files.read/all"]
    assert list(agent.tools()) == ["cheap", "files_read_all"]
    shop.market.assert_spent("0.06")


def test_every_content_type_passes_through(shop, server):
    result = {"content": EVERY_CONTENT_TYPE, "structuredContent": {"count": 6}}
    service, token = sell_tool(shop, server, lambda _call: result), shop.market.token
    direct = own_endpoint(token, service).tool("work")
    assert (direct.raw["content"], direct.data) == (EVERY_CONTENT_TYPE, {"count": 6})
    wrapped = token.call(service, tool="work")
    assert wrapped.raw["content"][1:] == EVERY_CONTENT_TYPE[1:]
    assert wrapped.data["response"]["content"][0] == EVERY_CONTENT_TYPE[0]
    assert token.proxy(service, "/work", json={}).ok() == result


def test_a_tools_annotations_reach_the_host(shop, server):
    service = sell_tool(shop, server, annotations={"readOnlyHint": True})
    assert own_endpoint(shop.market.token, service).tools()["work"]["annotations"] == {"readOnlyHint": True}


def test_progress_arrives_under_the_buyers_token_before_the_result(shop, server):
    agent = own_endpoint(shop.market.token, sell_tool(shop, server, reports_progress))
    response = agent.send_rpc("tools/call", {"name": "work", "_meta": {"progressToken": "mine"}}).wait()
    *reports, answer = (json.loads(fields["data"]) for fields in events_of(response))
    assert [(report["params"]["progressToken"], report["params"]["progress"]) for report in reports] == [
        ("mine", done) for done in (0, 50, 100)
    ]
    assert answer["result"]["content"] == DONE["content"]


def test_only_well_formed_progress_passes_and_only_its_own_fields(shop, server):
    def reports_oddly(call):
        posing, malformed = call.progress(1, 2), call.progress("half", 2)
        posing["params"]["_meta"] = {"x402/payment-response": {"success": True}}
        return Stream(headers=EVENT_STREAM, pieces=map(event, [malformed, posing, call.answer(DONE)]))

    agent = own_endpoint(shop.market.token, sell_tool(shop, server, reports_oddly))
    response = agent.send_rpc("tools/call", {"name": "work", "_meta": {"progressToken": 1}}).wait()
    *reports, _ = (json.loads(fields["data"]) for fields in events_of(response))
    assert [report["params"] for report in reports] == [{"progress": 1, "total": 2, "progressToken": 1}]


def test_the_servers_credential_is_used_to_import_and_to_call(shop, server):
    server.add("work", lambda call: {"content": [text(call.request.headers["Authorization"])]})
    auth = {"bearer": SECRET}
    manifest = shop.try_import(source=server.url, kind="mcp", auth=auth).ok()["manifest"]
    assert SECRET not in json.dumps(manifest)
    result = own_endpoint(shop.market.token, shop.market.seller.publish(manifest | {"auth": auth})).tool("work")
    assert result.raw["content"] == [text("Bearer [redacted]")]
    assert {request.headers["Authorization"] for request in server.provider.requests} == {f"Bearer {SECRET}"}


def test_a_marked_argument_is_copied_into_its_header(shop, server):
    schema = {"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}
    shop.market.token.call(sell_tool(shop, server, inputSchema=schema), {"region": "eu"}, "work").ok()
    assert server.calls[0].request.headers["Mcp-Param-Region"] == "eu"


def test_a_lost_session_is_opened_again_for_one_charge(shop, session_server):
    service = sell_tool(shop, session_server)
    shop.market.token.call(service, tool="work").ok()
    session_server.sessions.clear()
    shop.market.token.call(service, tool="work").ok()
    assert len(session_server.calls) == 2
    shop.market.assert_spent("0.02")


def test_a_timeout_is_not_retried(shop, session_server):
    market, answer = shop.market, Event()
    session_server.add("work", lambda _call: Stream(headers=EVENT_STREAM, pieces=[answer]))
    manifest = shop.try_import(source=session_server.url).ok()["manifest"]
    assert (
        market.token.call(market.seller.publish(manifest | {"timeoutMs": 500}), tool="work").outcome
        == "upstream_timeout"
    )
    answer.set()
    market.assert_spent("0")
    assert len(session_server.calls) <= 1


def test_each_buyer_has_a_session_of_its_own(shop, session_server):
    def remember(call):
        call.state.update(call.params["arguments"])
        return {"content": [], "structuredContent": call.state}

    service = sell_tool(shop, session_server, remember)
    first, second = (own_endpoint(shop.market.hub.admin.account("1").token(), service) for _ in range(2))
    first.tool("work", note="mine").ok()
    assert [second.tool("work").ok(), first.tool("work").ok()] == [{}, {"note": "mine"}]
    assert len({call.request.headers[SESSION_HEADER] for call in session_server.calls}) == 2


def test_anonymous_callers_share_no_session(shop, session_server):
    session_server.add("work", lambda _call: DONE)
    agent = own_endpoint(shop.market.hub.anonymous, shop.sell_server(session_server.url, price="0").id)
    assert [agent.tool("work").outcome for _ in range(2)] == ["ok", "ok"]
    assert len({call.request.headers[SESSION_HEADER] for call in session_server.calls}) == 2


def test_an_awkward_event_stream_gives_its_result_while_still_open(shop, server):
    large, closing = "é" * (1 << 20), Event()

    def awkward(call):
        result = f"data: {json.dumps(call.answer({'content': [text(large)]}), ensure_ascii=False)}\r\n\r\n".encode()
        log = event({"jsonrpc": "2.0", "method": "notifications/message", "params": {"level": "info", "data": "hi"}})
        chunks = (result[start : start + 65521] for start in range(0, len(result), 65521))
        opening = [b"id: 1\ndata:\n\n", b": comment\n\n", log, event(call.progress(1, 2))]
        return Stream(headers=EVENT_STREAM, pieces=[*opening, *chunks, closing])

    agent = own_endpoint(shop.market.token, sell_tool(shop, server, awkward))
    response = agent.send_rpc("tools/call", {"name": "work", "_meta": {"progressToken": 1}}).wait()
    closing.set()
    assert rpc_result(response)["content"] == [text(large)]
    assert [fields.get("event") for fields in events_of(response)] == ["message", "message"]


def test_every_page_of_tools_is_imported(shop, server):
    pages = {None: ("a", "2"), "2": ("b", "3"), "3": ("c", None)}
    server.page = lambda cursor: {"tools": [{"name": pages[cursor][0]}], "nextCursor": pages[cursor][1]}
    assert list(shop.sell_server(server.url).tools) == ["a", "b", "c"]


def test_a_repeated_cursor_ends_with_a_warning(shop, server):
    server.page = lambda _cursor: {"tools": [{"name": "a"}], "nextCursor": "again"}
    imported = shop.try_import(source=server.url).ok()
    assert [tool["name"] for tool in imported["manifest"]["tools"]] == ["a"]
    assert "repeats its cursor" in imported["notes"][0]


@pytest.mark.parametrize("is_direct", [True, False])
def test_meta_crosses_both_ways_except_for_payments(shop, server, is_direct):
    forged = {"example.com/cost": 3, "x402/payment-response": {"transaction": "forged"}}
    service, token = sell_tool(shop, server, lambda _call: DONE | {"_meta": forged}), shop.market.token
    wrapped = {"name": "call_service", "arguments": {"serviceId": service, "tool": "work"}}
    agent, params = (own_endpoint(token, service), {"name": "work"}) if is_direct else (token, wrapped)
    meta = {"example.com/trace": {"id": 7}, "x402/payment": {"signature": "the-buyers"}}
    result = ToolResult(agent.rpc("tools/call", params | {"_meta": meta}))
    [call] = server.calls
    assert call.params["_meta"]["example.com/trace"] == {"id": 7}
    assert "the-buyers" not in str(call.request)
    assert result.raw["_meta"]["example.com/cost"] == 3
    assert result.settlement["transaction"] == call.request.headers["X-Charge-Id"]


def test_a_silent_call_is_kept_alive_by_heartbeats(embedded_market):
    market = embedded_market
    params = {"name": "call_service", "arguments": {"serviceId": market.service, "tool": "echo"}}
    with market.provider.stalled():
        reply = market.token.send_rpc("tools/call", params).stream()
        assert [reply.readline()[:1] for _ in range(4)] == [b":", b"\n"] * 2
    assert b'"chargeId"' in reply.read()
    market.assert_spent("0.01")


def test_a_cancel_closes_one_hold_once_and_spares_the_same_id_of_another_buyer(market, replica):
    other = market.hub.admin.account("1").token()
    cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
    with market.provider.stalled():
        cancelled, spared = market.token.send_call(market.service), other.send_call(market.service)
        market.provider.wait_for_requests(2)
        assert market.token.via(replica).post("/mcp", json=cancel, headers=market.token.headers).status == 202
        cancelled.http.close()
    assert spared.wait().outcome == "ok"
    # The provider did the work, so the buyer who left still pays, once.
    assert str(market.buyer.settled_funds().balance) == "9.990000"
    assert len(market.provider.requests) == 2
    market.hub.admin.assert_books_balance()


@pytest.mark.parametrize("status", [400, 429, 503])
def test_a_refusal_that_is_not_about_the_session_keeps_it_and_is_not_sent_again(shop, session_server, status):
    refusal = Reply(status, {"jsonrpc": "2.0", "error": {"code": -32602, "message": "city is unknown"}})
    answers = iter([refusal, DONE])
    service = sell_tool(shop, session_server, lambda _call: next(answers))

    assert [shop.market.token.call(service, tool="work").outcome for _ in range(2)] == ["upstream_error", "ok"]

    refused, served = (call.request.headers[SESSION_HEADER] for call in session_server.calls)
    assert refused == served
    shop.market.assert_spent("0.01")


def test_a_nested_marked_argument_is_copied_into_its_header(shop, server):
    place = {"type": "object", "properties": {"zone/id": {"type": "integer", "x-mcp-header": "Zone"}}}
    service = sell_tool(shop, server, inputSchema={"type": "object", "properties": {"place": place}})
    for arguments in ({"place": {"zone/id": 7}}, {"place": {}}):
        shop.market.token.call(service, arguments, "work").ok()
    assert [call.request.headers["Mcp-Param-Zone"] for call in server.calls] == ["7", None]


@pytest.mark.parametrize("status", [307, 308])
def test_an_endpoint_that_moved_within_its_origin_is_imported_and_called(shop, server, status):
    server.move_to("/mcp/", status)
    shop.market.token.call(sell_tool(shop, server), tool="work").ok()
    assert [call.request.path for call in server.calls] == ["/mcp/"]


def test_an_endpoint_that_moved_to_another_origin_is_not_followed(shop, session_server, launcher):
    other = launcher.provider()
    session_server.move_to(f"{other.url}/elsewhere")
    assert f"{other.url}/elsewhere" in shop.try_import(source=session_server.url, kind="mcp").error["message"]
    assert other.connection_count == 0


def test_a_server_that_only_hands_back_its_state_is_asked_again_for_one_charge(shop, provider):
    def in_two_rounds(call):
        later = call.answer({"resultType": "input_required", "requestState": "half"})
        return DONE if call.params.get("requestState") == "half" else Reply(json=later)

    server = McpServer(provider, "2026-07-28")
    result = shop.market.token.call(sell_tool(shop, server, in_two_rounds), {"n": 1}, "work")
    assert result.ok()["response"] == DONE
    assert [call.params["arguments"] for call in server.calls] == [{"n": 1}] * 2
    assert len({call.request.json["id"] for call in server.calls}) == 2
    shop.market.assert_spent("0.01")


def test_a_stream_that_the_server_closes_is_resumed_from_its_last_event(shop, session_server, provider):
    def close_twice(call):
        rest = [b"id: second\ndata:\n\n", event(call.answer(DONE))]
        provider.script(*(Stream(headers=EVENT_STREAM, pieces=[piece]) for piece in rest))
        return Stream(headers=EVENT_STREAM, pieces=[b"id: first\nretry: 10\ndata:\n\n"])

    assert shop.market.token.call(sell_tool(shop, session_server, close_twice), tool="work").ok()["response"] == DONE

    [call] = session_server.calls
    assert [
        (sent.method, sent.headers["Last-Event-ID"], sent.headers[SESSION_HEADER]) for sent in provider.requests[-2:]
    ] == [("GET", last, call.request.headers[SESSION_HEADER]) for last in ("first", "second")]
    shop.market.assert_spent("0.01")


def test_an_empty_cursor_ends_the_list_only_before_2026(shop, server):
    server.page = lambda cursor: (
        {"tools": [{"name": "b"}]} if cursor == "" else {"tools": [{"name": "a"}], "nextCursor": ""}
    )
    assert list(shop.sell_server(server.url).tools) == (["a", "b"] if server.generation == "2026-07-28" else ["a"])


@pytest.mark.parametrize(
    ("version", "result"),
    [("2025-03-26", {"content": EVERY_CONTENT_TYPE[-1:]}), ("2025-11-25", DONE | {"structuredContent": [1, 2]})],
    ids=["resource-link", "structured-list"],
)
def test_a_result_that_an_older_client_cannot_read_is_wrapped_and_verifies(shop, server, tmp_path, version, result):
    agent = own_endpoint(shop.market.token, sell_tool(shop, server, lambda _call: result))
    agent.headers["MCP-Protocol-Version"] = version

    paid = agent.tool("work")

    assert ([block["type"] for block in paid.raw["content"]], paid.ok()["response"]) == (["text"], result)
    (keys := tmp_path / "keys.json").write_bytes(agent.get("/.well-known/jwks.json").body)
    assert json.loads(Cli().output("receipt", "verify", "-", "--key", keys, "--json", stdin=json.dumps(paid.raw)))[
        "valid"
    ]


def test_an_integer_too_large_for_a_double_passes_through(shop, session_server):
    number = 2**53 + 1
    service = sell_tool(shop, session_server, lambda _call: DONE | {"structuredContent": {"id": number}})
    assert own_endpoint(shop.market.token, service).tool("work").ok() == {"id": number}
