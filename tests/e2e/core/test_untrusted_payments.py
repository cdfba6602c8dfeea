"""What a client puts in a wallet payment reaches neither the journal nor the provider's limits unchecked."""

import json
import secrets

import pytest

from harness.accounts import funds
from harness.http import encode_header
from harness.market import Market
from harness.provider import Reply

TILL, PAYER = "0x" + "11" * 20, "0x" + "22" * 20
SOUND, FORGED = "0x01", "0x00"


def facilitate(request):
    """Judges by the signature alone, and ignores fields that it does not know."""
    if request.json and request.json["paymentPayload"]["payload"]["signature"] == FORGED:
        return Reply(json={"isValid": False, "invalidReason": "invalid_signature"})
    return Reply(json={"isValid": True, "success": True, "transaction": "0x" + secrets.token_hex(32)})


@pytest.fixture(scope="module")
def facilitator(shared_launcher):
    mock = shared_launcher.provider()
    mock.default = facilitate
    return mock


@pytest.fixture(scope="module")
def wallet_hub(shared_launcher, facilitator):
    return shared_launcher.hub(
        STALLAGE_X402_NETWORK="base-sepolia",
        STALLAGE_X402_FACILITATOR_URL=facilitator.url,
        STALLAGE_X402_RPC_URL=shared_launcher.provider().url,
        STALLAGE_X402_PAY_TO=TILL,
    )


def pay(market, signature, **extra):
    terms = {"from": PAYER, "to": TILL, "value": "10000", "validAfter": "0", "validBefore": "9999999999"}
    payload = {"signature": signature, "authorization": terms | {"nonce": "0x" + secrets.token_hex(32)} | extra}
    payment = {"x402Version": 1, "scheme": "exact", "network": "base-sepolia", "payload": payload}
    return market.hub.anonymous.proxy(market.service, json={}, headers={"X-PAYMENT": encode_header(payment)})


def test_an_extra_field_too_deep_for_the_journal_is_dropped(wallet_hub, facilitator, provider):
    market = Market.open(wallet_hub, provider)

    pay(market, SOUND, unsigned=json.loads("[" * 123 + "]" * 123)).ok()

    assert [request.path for request in facilitator.requests if "unsigned" in str(request)] == []
    assert market.seller.funds() == funds(earned="0.01")
    wallet_hub.admin.assert_books_balance()


def test_an_oversized_signature_is_refused(wallet_hub, provider):
    refused = pay(Market.open(wallet_hub, provider), "0x" + "01" * 9000)

    assert refused.status == 402
    assert "well-formed" in refused.text
    assert provider.requests == []


def test_forged_payments_do_not_use_up_a_providers_rate(wallet_hub, provider):
    market = Market.open(wallet_hub, provider, ratePerMinute=2)

    assert [pay(market, FORGED).status for _ in range(4)] == [402] * 4

    market.token.call(market.service).ok()
    pay(market, SOUND).ok()
    assert len(provider.requests) == 2
