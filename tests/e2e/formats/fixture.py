"""What the maker of a fixture and its test must agree on."""

from pathlib import Path

from harness.accounts import Account
from harness.http import Json
from harness.hub import Hub
from harness.launcher import Launcher
from harness.provider import MockProvider
from harness.waiting import wait_for

FIXTURES = Path(__file__).with_name("fixtures")
DATA_FOLDER = "data.zip"
REDIS_DUMP = "redis.rdb"
DATABASE_DUMP = "postgres.sql"
EXPECTED = "expected.json"
TEN_YEARS_SECONDS = 3653 * 86_400

# A stored secret goes only to the stored host and port. This one is below the ranges that systems hand out.
PROVIDER_PORT = 28402
PROVIDER_AUTH = {"header": "X-Api-Key", "secret": "fixture-provider-secret"}

# Only fields that do not change as time passes.
LISTS = {
    "tokens": "id name parentId state limit perCall perDay spent services delegate labels expiresAt",
    "charges": "id createdAt serviceId tool tokenId labels amount fee refunded",
    "payouts": "id amount source state reference",
}


def provider_at_stored_address(launcher: Launcher) -> MockProvider:
    def listen() -> MockProvider | None:
        try:
            return launcher.provider(PROVIDER_PORT)
        except OSError:
            return None

    return wait_for(listen, f"port {PROVIDER_PORT} to be free")


def listed(account: Account, lists: dict[str, str]) -> Json:
    return {
        kind: [{field: item[field] for field in fields.split()} for item in account.items(f"/v1/{kind}")]
        for kind, fields in lists.items()
    }


def holdings(hub: Hub, api_keys: dict[str, str]) -> Json:
    """Each account's money and records, as its own key reads them."""

    def of(account: Account) -> Json:
        funds = {name: str(amount) for name, amount in account.funds()._asdict().items()}
        return funds | listed(account, LISTS)

    return {name: of(Account(hub.url, name, key)) for name, key in api_keys.items()}
