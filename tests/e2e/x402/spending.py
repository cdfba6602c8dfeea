"""What the hub's own wallet pays for: outside services, and payouts."""

from collections.abc import Callable
from decimal import Decimal

from harness.accounts import unique_name
from harness.http import Json, decode_header, encode_header
from harness.market import Market
from harness.mcp import ToolResult
from harness.provider import ECHO_TOOL, MockProvider, Received, Reply
from harness.waiting import wait_for
from x402.chain import NETWORK, USDC, Chain, Wallet
from x402.shop import Site

SHARE = Decimal("0.009")


class Resale:
    """A service that the hub may pay up to 0.02 a call, and a buyer with 1.00 whose token opted in."""

    def __init__(self, site: Site, approved: bool = True, **manifest: Json) -> None:
        self.site = site
        self.admin = site.hub.admin
        self.seller = self.admin.account()
        self.buyer = self.admin.account("1")
        self.token = self.buyer.token(autoPay=True)
        self.manifest = {"name": "outside", "price": "0", "autoPay": "0.02", "tools": [ECHO_TOOL]} | manifest
        self.service = self.seller.publish(self.manifest)
        self._wallet_before = site.hot_wallet.balance
        if approved:
            self.admin.post(f"/v1/reviews/{self.service}/approve", json={"version": 1}).ok()

    def call(self, **options: Json) -> ToolResult:
        return self.token.call(self.service, **options)

    def assert_settled(self, paid_out: str, charged: str) -> None:
        assert self.buyer.settled_funds().balance == 1 - Decimal(charged)
        assert self._wallet_before - self.site.hot_wallet.balance == Decimal(paid_out)
        self.admin.assert_books_balance()


class Paywall:
    """Makes the mock provider ask for 0.004, and give a paid request to `on_payment`."""

    def __init__(self, provider: MockProvider, chain: Chain) -> None:
        self.url = provider.url
        self.chain = chain
        self.payments: list[Json] = []
        self.on_payment: Callable[[Json], Reply] = self.cash_and_serve
        self.offer = {
            "scheme": "exact",
            "network": NETWORK,
            "amount": "4000",
            "asset": USDC,
            "payTo": chain.wallet().address,
            "maxTimeoutSeconds": 300,
            "extra": {"name": "USDC", "version": "2"},
        }
        provider.default = self._answer

    def challenge(self, _payment: Json = None) -> Reply:
        challenge = {"x402Version": 2, "resource": {"url": self.url}, "accepts": [self.offer]}
        return Reply(402, headers={"PAYMENT-REQUIRED": encode_header(challenge)})

    def cash_and_serve(self, payment: Json) -> Reply:
        return Reply(json={}, headers={"PAYMENT-RESPONSE": encode_header(self.chain.cash(payment))})

    def _answer(self, request: Received) -> Reply:
        if not (header := request.headers["PAYMENT-SIGNATURE"]):
            return self.challenge()
        self.payments.append(decode_header(header))
        return self.on_payment(self.payments[-1])


def request_payout(market: Market, payee: Wallet) -> str:
    """The seller earns one call's share, and asks for it."""
    market.token.call(market.service).ok()
    wanted = {"rail": "usdc", "destination": payee.address, "amount": str(SHARE)}
    wait_for(lambda: Decimal(market.seller.get("/v1/payouts/available").ok()["earned"]) >= SHARE, "the earnings")
    payout = market.seller.post("/v1/payouts", json=wanted, headers={"Idempotency-Key": unique_name("out")}).ok()
    return f"/v1/payouts/{payout['id']}"


def assert_paid_once(site: Site, market: Market, payouts: list[str], payee: Wallet) -> None:
    def references() -> set[str] | None:
        seen = [market.seller.get(payout).ok() for payout in payouts]
        return {payout["reference"] for payout in seen} if all(payout["state"] == "paid" for payout in seen) else None

    transactions = wait_for(references, "the payouts")
    assert [site.hot_wallet.transfers[transaction] for transaction in transactions] == [SHARE] * len(payouts)
    assert (payee.balance, market.seller.funds().earned) == (SHARE * len(payouts), Decimal(0))
    site.hub.admin.assert_books_balance()
