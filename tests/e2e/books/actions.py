"""Steps that several of these tests take."""

from collections import Counter
from decimal import Decimal
from urllib.parse import urlencode

from harness.accounts import Account, Token, unique_name
from harness.cli import Cli
from harness.http import Client, Json, Response
from harness.market import Market
from harness.waiting import wait_for


def buy(market: Market, token: Token | None = None, service: str | None = None) -> str:
    """Returns the charge's id."""
    return str((token or market.token).call(service or market.service).ok()["chargeId"])


def want_approval(account: Account, token: Token, service: str) -> str:
    """Returns the approval's id. A refusal does not wait for a slow database, so this repeats it until it is listed."""

    def listed() -> str | None:
        approval_id = str(token.call(service).error["approvalId"])
        wanted = {one["id"] for one in account.items("/v1/approvals") if one["state"] == "wanted"}
        return approval_id if approval_id in wanted else None

    return wait_for(listed, "the approval to be listed")


def once(key: str) -> dict[str, str]:
    return {"Idempotency-Key": key}


def refund(client: Client, charge_id: str, **fields: Json) -> Response:
    return client.post(f"/v1/charges/{charge_id}/refunds", json=fields)


def correct(operator: Client, account: Account, amount: str, key: str | None = None) -> Response:
    path = f"/v1/accounts/{account.name}/corrections"
    return operator.post(path, json={"amount": amount, "reason": "a typo"}, headers=once(key or unique_name("fix")))


def actions(account: Account) -> Counter[str]:
    """How often each action is in the account's log of changes."""
    return Counter(change["action"] for change in account.items("/v1/changes", limit=1000))


def ask_payout(account: Client, **fields: Json) -> Response:
    return account.post("/v1/payouts", json=fields)


def decide_payout(market: Market, payout: Json, verb: str, reference: str = "wire 1042") -> Response:
    return market.hub.admin.post(f"/v1/payouts/{payout['id']}/{verb}", json={"reference": reference})


def with_role(account: Account, role: str) -> Account:
    key = account.post("/v1/keys", json={"name": f"{role} key", "role": role}).ok()
    return Account(account.url, account.name, key["apiKey"])


def statement(client: Client, route: str = "", /, **query: object) -> Response:
    return client.get(f"/v1/statement{route}?{urlencode(query)}")


def amounts(record: Json, *names: str) -> list[Decimal]:
    return [Decimal(record[name]) for name in names]


def decimals(text: str) -> list[Decimal]:
    return [Decimal(word) for word in text.split()]


def cli_of(client: Client) -> Cli:
    """The command line with this client's credential, and no other."""
    kind = "PAY_TOKEN" if isinstance(client, Token) else "API_KEY" if isinstance(client, Account) else "ADMIN_KEY"
    return Cli(STALLAGE_URL=client.url, **{f"STALLAGE_{kind}": client.bearer or ""})
