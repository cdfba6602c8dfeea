"""`requestHash` and `replyHash`, computed as docs/reference/receipts.md says."""

import hashlib
import json

from harness import jws
from harness.provider import Reply
from x402.shop import Shop, paying, rpc_reply, settlement_in


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def json_hash(value):
    """RFC 8785, for values with ASCII keys and no fractions."""
    return sha256(json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode())


def hashes_in(settlement):
    signed = jws.claims(jws.receipt_of(settlement))
    return signed["requestHash"], signed["replyHash"]


def test_a_call_by_tool_name(shop):
    paid = shop.call({"x402/payment": shop.payment()})

    request = {"serviceId": shop.service, "tool": "echo", "arguments": {"text": "hi"}}
    assert hashes_in(paid.settlement) == (json_hash(request), json_hash(paid.data["response"]))
    assert jws.claims(jws.receipt_of(paid.settlement))["chargeId"] == paid.data["chargeId"]


def test_a_call_by_path_with_a_reply_that_is_not_declared_as_json(shop):
    shop.provider.script(Reply(body=b'{ "a": 1 }', headers={"Content-Type": "text/plain"}))

    paid = shop.hub.post(f"{shop.path}?q=a%20b", json={"text": "é"}, headers=paying(shop.payment()))

    request = {
        "serviceId": shop.service,
        "method": "POST",
        "path": "/echo?q=a%20b",
        "bodyHash": json_hash({"text": "é"}),
    }
    assert hashes_in(settlement_in(paid)) == (json_hash(request), sha256(b'{ "a": 1 }'))


def test_a_call_with_no_body_to_an_mcp_provider(site, provider):
    covered = {"content": [{"type": "text", "text": "7"}], "structuredContent": {"n": 7}}
    shop = Shop.open_on_mcp(site, provider, lambda call: rpc_reply(call, {"result": covered | {"_meta": {"a": 1}}}))

    paid = shop.hub.post(shop.path, headers=paying(shop.payment()))

    request = {"serviceId": shop.service, "method": "POST", "path": "/echo", "bodyHash": sha256(b"")}
    assert paid.ok() == covered
    assert hashes_in(settlement_in(paid)) == (json_hash(request), json_hash(covered))
