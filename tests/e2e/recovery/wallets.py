"""Wallet payments with no chain, behind a facilitator that agrees to everything."""

import time

from harness.http import decode_header, encode_header
from harness.market import Market
from harness.provider import MockProvider, Reply

PAYER, TILL = "0x" + "11" * 20, "0x" + "22" * 20
KINDS = [{"x402Version": 2, "scheme": "exact", "network": "eip155:84532"}]
AGREED = Reply(json={"kinds": KINDS, "isValid": True, "success": True, "payer": PAYER, "transaction": "0x" + "55" * 32})


def rail_through(facilitator: MockProvider) -> dict[str, str]:
    facilitator.default = AGREED
    return {
        "STALLAGE_X402_NETWORK": "base-sepolia",
        "STALLAGE_X402_FACILITATOR_URL": facilitator.url,
        "STALLAGE_X402_PAY_TO": TILL,
    }


def unsigned_payment(market: Market) -> dict[str, str]:
    """The header that pays for a call to the market's service with an empty object."""
    challenge = decode_header(market.hub.anonymous.proxy(market.service, json={}).headers["PAYMENT-REQUIRED"])
    terms = next(offer for offer in challenge["accepts"] if offer["scheme"] == "exact")
    transfer = {"from": PAYER, "to": TILL, "value": terms["amount"], "nonce": "0x" + "33" * 32}
    valid = {"validAfter": "0", "validBefore": str(int(time.time()) + terms["maxTimeoutSeconds"])}
    payload = {"signature": "0x" + "44" * 65, "authorization": transfer | valid}
    echoed = {name: challenge[name] for name in ("resource", "extensions") if name in challenge}
    return {"PAYMENT-SIGNATURE": encode_header({"x402Version": 2, "accepted": terms, "payload": payload, **echoed})}
