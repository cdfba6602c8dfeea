"""Each limit is tried from above, on a hub whose memory is capped. The harness's deadline caps the time."""

import socket
from contextlib import suppress

import pytest

from console.people import Person
from harness.mcp import Agent, outcomes
from harness.ports import LOOPBACK
from harness.provider import ECHO_TOOL, Reply
from harness.waiting import wait_for
from providers.descriptions import with_parameters
from providers.streams import EVENT_STREAM, Stream, event

KB, MB = 1 << 10, 1 << 20
BODY_LIMITS = [
    ("POST", "/v1/tokens", 64 * KB),
    ("POST", "/proxy/{service}/echo", 8 * MB),
    ("POST", "/mcp", 8 * MB),
    ("POST", "/v1/services/mock/test", 8 * MB),
    ("PUT", "/v1/services/mock", 16 * MB),
    ("POST", "/v1/imports", 16 * MB),
    ("POST", "/x402/top-up", 512 * KB),
    ("POST", "/webhooks/stripe", 512 * KB),
    ("POST", "/oauth/register", 16 * KB),
    ("POST", "/oauth/token", 16 * KB),
    ("POST", "/sign-in", 256 * KB),
]


@pytest.mark.parametrize("framing", ["declared", "chunked"])
@pytest.mark.parametrize(("method", "path", "limit"), BODY_LIMITS)
def test_a_body_past_its_limit_is_refused(capped, method, path, limit, framing):
    bearer = capped.seller.api_key if path.startswith("/v1") else capped.token.jwt
    length = f"Content-Length: {limit + 1}" if framing == "declared" else "Transfer-Encoding: chunked"
    head = [
        f"{method} {path.format(service=capped.service)} HTTP/1.1",
        f"Host: {LOOPBACK}:{capped.hub.port}",
        f"Authorization: Bearer {bearer}",
        "Content-Type: application/json",
        length,
    ]
    body = b" " * (limit + 1)
    with socket.create_connection((LOOPBACK, capped.hub.port), timeout=60) as connection:
        # The chunked body never ends, so only the limit can bring an answer.
        with suppress(ConnectionError):
            connection.sendall("\r\n".join([*head, "", ""]).encode())
            connection.sendall(body if framing == "declared" else b"%x\r\n%b\r\n" % (len(body), body))
        assert connection.recv(12) == b"HTTP/1.1 413"
    assert capped.provider.requests == []


def nested_schema(depth):
    schema = {"type": "string"}
    for _ in range(depth - 2):
        schema = {"not": schema}
    return {"type": "object", "additionalProperties": schema}


def tool(**fields):
    return {"tools": [ECHO_TOOL | fields]}


def many_tools(count, schema_bytes=0):
    schema = {"type": "object", "description": "d" * schema_bytes}
    return [ECHO_TOOL | {"name": f"t{number}", "path": f"/{number}", "input": schema} for number in range(count)]


MANIFEST_LIMITS = {
    "name": (32, lambda size: {"name": "n" * size}),
    "description": (4000, lambda size: {"description": "é" * size}),
    "tags": (50, lambda size: {"tags": [f"tag-{number}" for number in range(size)]}),
    "timeoutMs": (120_000, lambda size: {"timeoutMs": size}),
    "tools": (5000, lambda size: {"tools": many_tools(size)}),
    "tool name": (40, lambda size: tool(name="n" * size)),
    "schema depth": (64, lambda size: tool(input=nested_schema(size))),
    "schema kB": (256, lambda size: tool(input={"type": "object", "description": "d" * (size * KB - 100)})),
    "annotations": (1000, lambda size: tool(annotations={"k": "v" * (size - len('{"k":""}'))})),
    "meters": (
        8,
        lambda size: {"ceiling": "1", "meters": [{"header": f"x-{n}", "price": "0.01"} for n in range(size)]},
    ),
}


@pytest.mark.parametrize(("limit", "fields"), MANIFEST_LIMITS.values(), ids=MANIFEST_LIMITS)
def test_a_manifest_is_taken_at_each_limit_and_refused_past_it(capped, limit, fields):
    refusal = capped.seller.put_service(capped.provider.manifest(**fields(limit + 1))).error
    assert refusal["code"] == "invalid_arguments"
    assert str(limit) in refusal["message"]
    capped.seller.put_service(capped.provider.manifest(**fields(limit))).ok()


def multiplying_yaml():
    levels = [f"l{level}: &l{level} [{', '.join([f'*l{level - 1}'] * 10)}]" for level in range(1, 12)]
    return "\n".join(["l0: &l0 text", *levels])


@pytest.mark.parametrize(
    "document",
    [multiplying_yaml, lambda: '{"tools":' + "[" * MB, lambda: "tools: " + "[" * MB, lambda: "- " * MB],
    ids=["aliases", "JSON depth", "YAML flow depth", "YAML block depth"],
)
def test_a_small_manifest_that_unfolds_into_a_huge_one_is_refused(capped, document):
    assert capped.seller.put("/v1/services/mock", body=document()).error["code"] == "invalid_arguments"


TOKEN_LIMITS = {
    "name": (200, lambda size: "n" * size),
    "services": (200, lambda size: [f"demo_s{number}" for number in range(size)]),
    "labels": (256, lambda size: {"k": "v" * (size - len('{"k":""}'))}),
    "expiresInSeconds": (10 * 366 * 86_400, lambda size: size),
}


@pytest.mark.parametrize("field", TOKEN_LIMITS)
def test_a_token_is_made_at_each_limit_and_refused_past_it(capped, field):
    limit, value = TOKEN_LIMITS[field]
    refusal = capped.buyer.post("/v1/tokens", json={"limit": "1", field: value(limit + 1)}).error
    assert (refusal["code"], field in refusal["message"]) == ("invalid_arguments", True)
    capped.buyer.post("/v1/tokens", json={"limit": "1", field: value(limit)}).ok()


def test_tokens_nest_eight_deep(capped):
    token = capped.buyer.token(delegate=True)
    for _ in range(7):
        token = token.child("1", delegate=True)
    token.call(capped.service).ok()
    assert "8 deep" in token.post("/v1/tokens", json={"limit": "1"}).error["message"]


def test_a_key_takes_255_bytes(capped):
    assert capped.token.call(capped.service, idempotencyKey="k" * 256).outcome == "invalid_arguments"
    capped.token.call(capped.service, idempotencyKey="k" * 255).ok()


def test_a_page_takes_1000_items(capped):
    assert capped.buyer.get("/v1/charges?limit=1001").error["code"] == "invalid_arguments"
    assert capped.buyer.get("/v1/charges?limit=1000").ok()["items"] == []


def test_a_batch_takes_32_messages(capped):
    def send(count):
        batch = [{"jsonrpc": "2.0", "id": number, "method": "ping"} for number in range(count)]
        return capped.token.post(
            "/mcp", json=batch, headers=capped.token.headers | {"MCP-Protocol-Version": "2025-03-26"}
        )

    assert send(33).status == 413
    assert len(send(32).ok()) == 32


def test_a_reply_past_8_mb_is_not_charged(capped):
    capped.provider.script(Reply(body=b"r" * (8 * MB + 1), headers={"Content-Type": "text/plain"}))
    assert capped.token.call(capped.service).outcome == "upstream_error"
    capped.assert_spent("0")


@pytest.mark.parametrize(
    ("path", "limit", "body"),
    [
        ("/v1/webhooks", 10, lambda market: {"url": market.provider.url}),
        # An account begins with one key.
        ("/v1/keys", 99, lambda _: {}),
        ("/v1/invitations", 200, lambda _: {}),
        ("/v1/payouts", 20, lambda _: {"amount": "0.01", "source": "balance"}),
    ],
    ids=["webhooks", "keys", "invitations", "payouts"],
)
def test_an_account_holds_only_so_many(capped, path, limit, body):
    for _ in range(limit):
        capped.buyer.post(path, json=body(capped)).ok()
    assert capped.buyer.post(path, json=body(capped)).error["code"] == "limit_reached"


def test_an_account_has_200_approvals_waiting(capped):
    token = capped.buyer.token(perCall="0.001")
    assert {token.call(capped.service, {"text": str(number)}).outcome for number in range(210)} == {"price_too_high"}
    assert len(list(capped.buyer.items("/v1/approvals"))) <= 200


def test_an_account_has_1024_calls_open(capped):
    service = capped.publish("slow", price="0.0001", timeoutMs=120_000)
    with capped.provider.stalled():
        calls = [capped.token.send_call(service) for _ in range(1024)]
        capped.provider.wait_for_requests(1024)
        assert "1024 calls open" in capped.token.call(service).error["message"]
    assert outcomes(calls) == {"ok": 1024}
    capped.assert_spent("0.1024")


@pytest.mark.parametrize(
    ("path", "field", "others"),
    [("/v1/keys", "name", {}), ("/v1/payouts", "destination", {"amount": "0.01", "source": "balance"})],
)
def test_a_short_text_takes_200_characters(capped, path, field, others):
    assert "200 characters" in capped.buyer.post(path, json={field: "é" * 201, **others}).error["message"]
    capped.buyer.post(path, json={field: "é" * 200, **others}).ok()


def test_a_password_takes_200_characters(capped):
    person, link = Person(capped.hub), capped.buyer.post("/v1/invitations", json={}).ok()["url"]
    assert person.submit(link, "join", email=person.email, password="é" * 201).status == 400
    assert person.submit(link, "join", email=person.email, password="é" * 200).status == 303


def test_a_client_registers_10_redirects(capped):
    def register(count):
        uris = [f"{capped.provider.url}/{number}" for number in range(count)]
        return capped.hub.post("/oauth/register", json={"redirect_uris": uris})

    assert register(11).json["error"] == "invalid_redirect_uri"
    register(10).ok()


def test_an_import_follows_5_redirects(capped):
    capped.provider.default = Reply(json=with_parameters())

    def import_after(redirects):
        capped.provider.script(*[Reply(302, headers={"Location": "/next"})] * redirects)
        return capped.seller.post("/v1/imports", json={"name": "api", "price": "1", "source": capped.provider.url})

    assert "redirect" in import_after(6).error["message"]
    import_after(5).ok()


def test_a_providers_error_is_shown_up_to_4000_characters(capped):
    capped.provider.script(Reply(500, body=b"e" * MB, headers={"Content-Type": "text/plain"}))
    assert capped.token.call(capped.service).data["response"].count("e") in (3999, 4000)


@pytest.mark.parametrize(("size", "status"), [(MB, 200), (MB + 1, 410)])
def test_a_stream_is_kept_for_repeats_up_to_1_mb(capped, size, status):
    capped.provider.script(Stream(headers=EVENT_STREAM, pieces=[b"s" * size]))
    first, repeat = (capped.token.proxy(capped.service, headers={"Idempotency-Key": "one"}) for _ in range(2))
    assert (len(first.body), repeat.status) == (size, status)
    capped.assert_spent("0.01")


@pytest.mark.parametrize("size", [MB - 100, 9 * MB])
def test_a_meter_reads_a_line_of_any_length(capped, size):
    service = capped.publish("model", meters=[{"pointer": "/tokens", "price": "0.001"}], ceiling="0.50")
    line = event({"tokens": 40, "text": "t" * size})
    capped.provider.script(Stream(headers=EVENT_STREAM, pieces=[line]))
    assert capped.token.proxy(service).body == line
    capped.assert_spent("0.05")


def test_a_search_lists_50_services_with_3_tools_each(capped):
    services = [capped.publish(f"s{number}", tools=many_tools(4)) for number in range(51)]
    page = capped.buyer.token(services=services).tool("list_services", limit=51).ok()
    assert [len(service["tools"]) for service in page["services"]] == [3] * 50
    assert page["nextCursor"]


@pytest.mark.parametrize(
    ("limit", "filler"),
    [(24, lambda words: " ".join("q" * (n + 3) for n in range(words - 1))), (2000, lambda size: "." * (size - 5))],
    ids=["words", "bytes"],
)
def test_a_search_reads_only_the_start_of_a_query(capped, limit, filler):
    token = capped.buyer.token(services=[capped.service])

    def found(size):
        return [service["id"] for service in token.tool("list_services", query=f"{filler(size)} mock").ok()["services"]]

    assert (found(limit), found(limit + 5)) == ([capped.service], [])


@pytest.mark.parametrize(("schema_bytes", "shown"), [(0, 50), (10 * KB, 3)])
def test_a_description_shows_50_tools_and_32_kb_of_schemas(capped, schema_bytes, shown):
    service = capped.publish("many", tools=many_tools(shown + 1, schema_bytes))
    page = capped.token.tool("describe_service", serviceId=service).ok()
    rest = capped.token.tool("describe_service", serviceId=service, cursor=page["nextCursor"]).ok()
    assert (len(page["tools"]), len(rest["tools"])) == (shown, 1)


def test_a_services_tool_list_has_pages_of_2_mb(capped):
    agent = Agent(capped.hub.url, path=f"/mcp/services/{capped.publish('many', tools=many_tools(11, 200 * KB))}")
    page = agent.rpc("tools/list")
    rest = agent.rpc("tools/list", {"cursor": page["nextCursor"]})
    assert (len(page["tools"]), len(rest["tools"])) == (10, 1)


def test_a_page_of_discovery_takes_100_items(capped):
    capped.publish("many", tools=many_tools(101))
    assert len(capped.hub.get("/discovery/resources?limit=101").ok()["items"]) == 100


def test_one_address_may_register_only_so_often(launcher, provider):
    hub = launcher.hub()

    def register():
        return hub.post("/oauth/register", json={"redirect_uris": [provider.url]}).status

    assert {register() for _ in range(60)} == {201}
    wait_for(lambda: register() == 429, "a refusal")
