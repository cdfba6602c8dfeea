"""What proves a charge, and checking it without the hub."""

import hashlib
import json
from datetime import datetime

import pytest

from harness import jws
from harness.cli import Cli
from harness.http import encode_header
from harness.market import Market
from harness.provider import Reply

NOT_GENUINE = (1, "payment_invalid")
WRONG_INPUT = (2, "invalid_arguments")


@pytest.fixture
def paid(embedded_market):
    return embedded_market.token.call(embedded_market.service, {"text": "hi"})


def test_a_result_carries_the_short_receipt_and_the_standard_settlement(market):
    paid = market.token.call(market.service, {"text": "hi"})

    result, receipt, settlement = paid.ok(), paid.data["x402Receipt"], paid.settlement
    assert json.loads(paid.raw["content"][0]["text"]) == result
    assert (result["status"], result["response"]) == (200, {"echo": {"text": "hi"}})
    assert (result["amountUsdc"], result["remainingUsdc"]) == ("0.010000", "0.990000")
    assert (receipt["scheme"], receipt["x402Compatible"]) == ("stallage-pay-token-v1", True)
    assert (receipt["recipient"], receipt["paymentIntentId"]) == (market.service, result["chargeId"])
    assert {"chain", "asset", "amount", "note"} < receipt.keys()
    assert datetime.fromisoformat(receipt["settledAt"]).tzinfo is not None
    assert (settlement["success"], settlement["network"], settlement["amount"]) == (True, "stallage:main", "10000")
    assert settlement["transaction"] == result["chargeId"]


def test_the_signature_verifies_against_both_key_documents(embedded_hub, paid):
    receipt = jws.receipt_of(paid.settlement)

    claims = jws.verified_claims(receipt, embedded_hub.get("/.well-known/jwks.json").ok())

    assert (claims["version"], claims["network"], claims["amount"]) == (1, "stallage:main", "10000")
    assert claims["transaction"] == paid.data["chargeId"]
    assert {"resourceUrl", "payer", "issuedAt"} < claims.keys()
    methods = embedded_hub.get("/.well-known/did.json").ok()["verificationMethod"]
    did_keys = {"keys": [method["publicKeyJwk"] | {"kid": method["id"]} for method in methods]}
    assert jws.verified_claims(receipt, did_keys) == claims


@pytest.fixture
def verify(embedded_hub, tmp_path):
    """The arguments that check standard input against the hub's saved keys. The command is given no hub."""
    (tmp_path / "keys.json").write_bytes(embedded_hub.get("/.well-known/jwks.json").body)
    return ["receipt", "verify", "-", "--key", tmp_path / "keys.json", "--json"]


def refusal(arguments, text):
    """The exit code and the error's code. A mistyped command prints its usage, which is no JSON."""
    finished = Cli().run(*arguments, stdin=text)
    return finished.returncode, json.loads(finished.stderr)["error"]["code"]


def test_receipt_verify_takes_each_form_in_which_a_receipt_arrives(paid, verify):
    forms = [
        json.dumps(paid.raw),
        json.dumps(paid.settlement),
        encode_header(paid.settlement),
        jws.receipt_of(paid.settlement),
    ]

    for form in forms:
        verdict = json.loads(Cli().output(*verify, stdin=form))
        assert (verdict["valid"], verdict["transaction"], verdict["amount"]) == (True, paid.data["chargeId"], "10000")


def test_receipt_verify_refuses_what_was_changed(paid, verify):
    def with_result(**changes):
        return json.dumps(paid.raw | {"structuredContent": paid.data | changes})

    changed = {
        "signed amount": jws.with_claims(jws.receipt_of(paid.settlement), amount="1"),
        "amount beside the signature": json.dumps(paid.settlement | {"amount": "1"}),
        "amount in the result": with_result(amountUsdc="0.000001"),
        "reply in the result": with_result(response={"echo": {"text": "bye"}}),
    }

    assert {what: refusal(verify, text) for what, text in changed.items()} == dict.fromkeys(changed, NOT_GENUINE)


def test_receipt_verify_tells_wrong_input_from_a_failed_check(paid, verify):
    assert refusal(verify, json.dumps(paid.data["x402Receipt"])) == WRONG_INPUT
    assert refusal([*verify, "--export", "rows.csv"], json.dumps(paid.settlement)) == WRONG_INPUT
    assert refusal(verify, "") == NOT_GENUINE


def test_receipt_verify_refuses_a_pay_token_and_another_hubs_receipt(embedded_market, redis_hub, verify):
    foreign = Market.open(redis_hub, embedded_market.provider)

    for text in [embedded_market.token.jwt, json.dumps(foreign.token.call(foreign.service).settlement)]:
        assert refusal(verify, text) == NOT_GENUINE


def test_the_signature_covers_the_reply_in_canonical_form(embedded_market):
    embedded_market.provider.script(
        Reply(body=b'{ "b": 1.0, "a": "\\u00e9" }', headers={"Content-Type": "application/json"})
    )

    paid = embedded_market.token.call(embedded_market.service)

    assert (
        hashlib.sha256('{"a":"é","b":1}'.encode()).hexdigest()
        in jws.claims(jws.receipt_of(paid.settlement))["replyHash"]
    )


@pytest.mark.parametrize("number", [2**53 + 1, -(2**53) - 1, 10**30 + 1])
def test_an_integer_too_large_for_a_double_keeps_its_digits_and_verifies(embedded_market, verify, number):
    embedded_market.provider.script(Reply(json={"id": number}))

    paid = embedded_market.token.call(embedded_market.service)

    assert paid.ok()["response"] == json.loads(paid.raw["content"][0]["text"])["response"] == {"id": number}
    assert json.loads(Cli().output(*verify, stdin=json.dumps(paid.raw)))["valid"]
