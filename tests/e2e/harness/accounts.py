"""The operator's and a tenant's view of a hub, over REST."""

import secrets
from decimal import Decimal
from typing import NamedTuple

from harness.http import Client, Json, Response
from harness.mcp import Agent
from harness.waiting import wait_for


def unique_name(prefix: str) -> str:
    return f"{prefix}-{secrets.token_hex(5)}"


class Funds(NamedTuple):
    balance: Decimal
    held: Decimal
    earned: Decimal


def funds(balance: str = "0", held: str = "0", earned: str = "0") -> Funds:
    return Funds(Decimal(balance), Decimal(held), Decimal(earned))


class Token(Agent):
    def __init__(self, url: str, token_id: str, jwt: str) -> None:
        super().__init__(url, jwt)
        self.id = token_id
        self.jwt = jwt

    def via(self, replica: Client) -> "Token":
        return Token(replica.url, self.id, self.jwt)

    def child(self, limit: str, **fields: Json) -> "Token":
        return _create_token(self, limit, fields)


def _create_token(parent: Client, limit: str, fields: Json) -> Token:
    created = parent.post("/v1/tokens", json={"limit": limit, **fields}).ok()
    return Token(parent.url, created["id"], created["token"])


class Account(Client):
    def __init__(self, url: str, name: str, api_key: str) -> None:
        super().__init__(url, api_key)
        self.name = name
        self.api_key = api_key

    def via(self, replica: Client) -> "Account":
        return Account(replica.url, self.name, self.api_key)

    def token(self, limit: str = "1.00", **fields: Json) -> Token:
        """Fields keep their wire names, such as `perCall`."""
        return _create_token(self, limit, fields)

    def put_service(self, manifest: Json) -> Response:
        return self.put(f"/v1/services/{manifest['name']}", json=manifest)

    def publish(self, manifest: Json) -> str:
        """Returns the service's id."""
        return str(self.put_service(manifest).ok()["id"])

    def funds(self) -> Funds:
        account = self.get("/v1/account").ok()
        return funds(account["balance"], account["held"], account["earned"])

    def settled_funds(self) -> Funds:
        """The funds, once no hold is open."""
        return wait_for(lambda: now if (now := self.funds()).held == 0 else None, "the holds to close")

    def charges(self, at_least: int = 0) -> list[Json]:
        """Charges are listed once archived, a moment after the call: say how many to wait for."""
        wait_for(lambda: len(list(self.items("/v1/charges"))) >= at_least, f"{at_least} archived charges")
        return list(self.items("/v1/charges"))


class Admin(Client):
    def account(self, balance: str | None = None, name: str | None = None) -> Account:
        created = self.post("/v1/accounts", json={"name": name or unique_name("acct")}).ok()
        if balance:
            self.credit(created["name"], balance).ok()
        return Account(self.url, created["name"], created["apiKey"])

    def credit(self, account: str, amount: Json, key: str | None = None) -> Response:
        headers = {"Idempotency-Key": key or unique_name("credit")}
        return self.post(f"/v1/accounts/{account}/credits", json={"amount": amount}, headers=headers)

    def assert_books_balance(self) -> None:
        audit = self.get("/v1/audit").ok()
        assert audit["balanced"] is True, audit
