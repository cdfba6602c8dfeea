"""Writes fixtures/VERSION and VERSION-records, where missing, with the binary under test. Run it as scripts/formats."""

import json
import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from books.stripe import FakeStripe
from formats import fixture, records
from harness import jws
from harness.cli import Cli
from harness.http import Json
from harness.hub import Hub, base_settings
from harness.launcher import Launcher
from harness.postgres import Postgres, postgres_cluster
from harness.provider import MockProvider
from recovery.redis_servers import take_snapshot

SETTINGS = {
    "STALLAGE_PUBLIC_URL": "https://hub.example.com",
    "STALLAGE_FEE_BPS": "250",
    "STALLAGE_PAYOUT_DELAY_SECONDS": "0",
    "STALLAGE_PAYOUT_MINIMUM": "0.01",
}
# Comments and session settings differ between versions of pg_dump, and another psql may refuse them.
DUMP_PREAMBLE = re.compile(r"^(--|SET |\\(un)?restrict |$).*\n", re.M)

Filler = Callable[[Hub, MockProvider], Json]


def trade(hub: Hub, provider: MockProvider) -> Json:
    """Returns what the hub must then hold."""
    seller, buyer = hub.admin.account(name="seller"), hub.admin.account(name="buyer")
    hub.admin.credit("buyer", "10", key="deposit").ok()
    service = seller.publish(provider.manifest(price="0.20", auth=fixture.PROVIDER_AUTH))

    lead = buyer.token(
        "5", name="lead", delegate=True, labels={"team": "a"}, expiresInSeconds=fixture.TEN_YEARS_SECONDS
    )
    tokens = {
        "lead": lead,
        "scout": lead.child("1", name="scout", services=[service], labels={"job": "b"}),
        # Not on a token that the test buys with: a clock that is behind the fixture's would then refuse the call.
        "daily": lead.child("1", name="daily", perDay="1"),
        **{name: lead.child("0.20", name=name) for name in ["spent", "paused", "revoked"]},
    }
    calls = [tokens[name].call(service, idempotencyKey=name) for name in ["daily", "scout", "spent"]]
    buyer.post(f"/v1/tokens/{tokens['paused'].id}/pause").ok()
    buyer.delete(f"/v1/tokens/{tokens['revoked'].id}").ok()

    keyed_requests = {
        f"/v1/charges/{calls[0].ok()['chargeId']}/refunds": {"amount": "0.08"},
        "/v1/payouts": {"amount": "0.30", "destination": "a bank account"},
    }
    _, payout = (
        seller.post(path, json=body, headers={"Idempotency-Key": path}).ok() for path, body in keyed_requests.items()
    )
    hub.admin.post(f"/v1/payouts/{payout['id']}/approve", json={}).ok()
    hub.admin.post(f"/v1/payouts/{payout['id']}/paid", json={"reference": "wire 1"}).ok()

    hub.admin.assert_books_balance()
    api_keys = {account.name: account.api_key for account in [seller, buyer]}
    return {
        "apiKeys": api_keys,
        "service": service,
        "tokens": {name: token.jwt for name, token in tokens.items()},
        "receipt": jws.receipt_of(calls[0].settlement),
        "sellersKeyedRequests": keyed_requests,
        "holdings": fixture.holdings(hub, api_keys),
    }


def make(launcher: Launcher, postgres: Postgres, provider: MockProvider, fill: Filler, target: Path) -> None:
    def fill_and_stop(stores: dict[str, str], settings: dict[str, str]) -> tuple[Hub, Json]:
        hub = launcher.unstarted_hub(settings | stores)
        hub.start()
        expected = fill(hub, provider)
        assert hub.stop() == 0, hub.log
        records.prolong(hub, postgres)
        return hub, {"settings": settings, **expected}

    made, settings = launcher.folder("fixture"), base_settings() | SETTINGS | FakeStripe(launcher.provider()).settings
    settings["STALLAGE_STRIPE_URL"] = provider.url
    redis, database = launcher.redis(), postgres.create_database()

    _, on_redis = fill_and_stop({"STALLAGE_REDIS_URL": redis.url, "STALLAGE_DATABASE_URL": database}, settings)
    shutil.copyfile(take_snapshot(redis), made / fixture.REDIS_DUMP)
    (made / fixture.DATABASE_DUMP).write_text(DUMP_PREAMBLE.sub("", postgres.dump(database)))

    # The hub then generates the secret, so that its file is part of the fixture.
    hub, embedded = fill_and_stop({}, {name: value for name, value in settings.items() if name != "STALLAGE_SECRET"})
    shutil.make_archive(str((made / fixture.DATA_FOLDER).with_suffix("")), "zip", hub.data_dir)

    (made / fixture.EXPECTED).write_text(json.dumps({"embedded": embedded, "redis": on_redis}, indent=2) + "\n")
    shutil.copytree(made, target)


def main() -> None:
    version = Cli().output("--version").split()[-1]
    with (
        tempfile.TemporaryDirectory() as scratch,
        postgres_cluster() as postgres,
        Launcher(Path(scratch), lambda: postgres) as launcher,
    ):
        provider = fixture.provider_at_stored_address(launcher)
        for name, fill in {version: trade, f"{version}-records": records.fill}.items():
            if (target := fixture.FIXTURES / name).exists():
                print(f"Kept {target}. If this version is not released, delete the folder to write it anew.")
            else:
                make(launcher, postgres, provider, fill, target)
                print(f"Wrote {target}")


main()
