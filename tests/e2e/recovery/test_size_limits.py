"""Each limit is tried from above, on a hub whose memory is capped. The harness's deadline caps the time."""

import socket
from contextlib import suppress

import pytest

from harness.mcp import outcomes
from harness.ports import LOOPBACK
from harness.provider import ECHO_TOOL, Reply

KB, MB = 1 << 10, 1 << 20
BODY_LIMITS = [
    ("POST", "/v1/tokens", 64 * KB),
    ("POST", "/proxy/{service}/echo", 8 * MB),
    ("POST", "/mcp", 8 * MB),
    ("POST", "/v1/services/mock/test", 8 * MB),
    ("PUT", "/v1/services/mock", 16 * MB),
    ("POST", "/v1/imports", 16 * MB),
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


MANIFEST_LIMITS = {
    "name": (32, lambda size: {"name": "n" * size}),
    "description": (4000, lambda size: {"description": "é" * size}),
    "tags": (50, lambda size: {"tags": [f"tag-{number}" for number in range(size)]}),
    "timeoutMs": (120_000, lambda size: {"timeoutMs": size}),
    "tools": (5000, lambda size: {"tools": [ECHO_TOOL | {"name": f"t{n}", "path": f"/{n}"} for n in range(size)]}),
    "tool name": (40, lambda size: tool(name="n" * size)),
    "schema depth": (64, lambda size: tool(input=nested_schema(size))),
    "schema kB": (256, lambda size: tool(input={"type": "object", "description": "d" * (size * KB - 100)})),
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


def test_past_the_quota_for_kept_replies_a_repeat_gets_the_receipt_and_no_second_charge(capped):
    capped.provider.default = Reply(body=b"r" * 8 * MB)

    def repeat_status(key):
        first, repeat = (capped.token.proxy(capped.service, headers={"Idempotency-Key": key}) for _ in range(2))
        assert (first.status, first.headers["X-Charge-Id"]) == (200, repeat.headers["X-Charge-Id"])
        return repeat.status

    # The quota of 64 MB begins anew each quarter of an hour, which may happen once in here.
    kept = next(number for number in range(16) if repeat_status(f"key-{number}") == 410)
    assert kept >= 7
    capped.assert_spent(f"0.{kept + 1:02}")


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
