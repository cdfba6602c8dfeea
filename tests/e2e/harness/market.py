"""The scene that most tests start from."""

from dataclasses import dataclass
from decimal import Decimal

from harness.accounts import Account, Token
from harness.http import Json
from harness.hub import Hub
from harness.provider import MockProvider


@dataclass(frozen=True)
class Market:
    """A new seller with one service at 0.01, and a new buyer with 10.00 and a token for 1.00."""

    hub: Hub
    provider: MockProvider
    seller: Account
    service: str
    buyer: Account
    token: Token

    @classmethod
    def open(cls, hub: Hub, provider: MockProvider, **manifest_fields: Json) -> "Market":
        seller, buyer = hub.admin.account(), hub.admin.account("10.00")
        return cls(hub, provider, seller, seller.publish(provider.manifest(**manifest_fields)), buyer, buyer.token())

    def publish(self, name: str, **manifest_fields: Json) -> str:
        """Adds a service of the same seller, on the same provider."""
        return self.seller.publish(self.provider.manifest(name=name, **manifest_fields))

    def assert_spent(self, amount: str) -> None:
        """Once no hold is open, the token, the buyer and the seller all agree on `amount`. Assumes no fee."""
        spent = Decimal(amount)
        seen = {
            "buyer": 10 - self.buyer.settled_funds().balance,
            "token": 1 - self.token.remaining(),
            "seller": self.seller.funds().earned,
        }
        assert seen == dict.fromkeys(seen, spent)
