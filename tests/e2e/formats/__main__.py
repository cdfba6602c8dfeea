"""Writes fixtures/VERSION with the binary under test. Run it as scripts/formats."""

import json
import re
import shutil
import tempfile
from pathlib import Path

from formats import fixture
from harness import jws
from harness.cli import Cli
from harness.http import Json
from harness.hub import Hub, base_settings
from harness.launcher import Launcher
from harness.postgres import Postgres, postgres_cluster
from harness.provider import MockProvider
from recovery.redis_servers import take_snapshot

TEN_YEARS_SECONDS = 3653 * 86_400
SETTINGS = {
    "STALLAGE_PUBLIC_URL": "https://hub.example.com",
    "STALLAGE_FEE_BPS": "250",
    "STALLAGE_PAYOUT_DELAY_SECONDS": "0",
    "STALLAGE_PAYOUT_MINIMUM": "0.01",
}
# Comments and session settings differ between versions of pg_dump, and another psql may refuse them.
DUMP_PREAMBLE = re.compile(r"^(--|SET |\\(un)?restrict |$).*\n", re.M)


def fill(hub: Hub, provider: MockProvider) -> Json:
    """Trades on the hub, stops it, and returns what it must then hold."""
    seller, buyer = hub.admin.account(name="seller"), hub.admin.account(name="buyer")
    hub.admin.credit("buyer", "10", key="deposit").ok()
    service = seller.publish(provider.manifest(price="0.20", auth=fixture.PROVIDER_AUTH))

    lead = buyer.token("5", name="lead", delegate=True, labels={"team": "a"}, expiresInSeconds=TEN_YEARS_SECONDS)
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
    expected = {
        "settings": SETTINGS | {name: hub.env[name] for name in base_settings() if name in hub.env},
        "apiKeys": api_keys,
        "service": service,
        "tokens": {name: token.jwt for name, token in tokens.items()},
        "receipt": jws.receipt_of(calls[0].settlement),
        "sellersKeyedRequests": keyed_requests,
        "holdings": fixture.holdings(hub, api_keys),
    }
    assert hub.stop() == 0, hub.log
    return expected


def make_data_folder(launcher: Launcher, provider: MockProvider, target: Path) -> Json:
    settings = base_settings() | SETTINGS
    # The hub then generates it, so that its file is part of the fixture.
    del settings["STALLAGE_SECRET"]
    hub = launcher.unstarted_hub(settings)
    hub.start()
    expected = fill(hub, provider)
    shutil.make_archive(str((target / fixture.DATA_FOLDER).with_suffix("")), "zip", hub.data_dir)
    return expected


def make_dumps(launcher: Launcher, postgres: Postgres, provider: MockProvider, target: Path) -> Json:
    redis = launcher.redis()
    hub = launcher.hub("redis", STALLAGE_REDIS_URL=redis.url, **SETTINGS)
    expected = fill(hub, provider)
    shutil.copyfile(take_snapshot(redis), target / fixture.REDIS_DUMP)
    (target / fixture.DATABASE_DUMP).write_text(DUMP_PREAMBLE.sub("", postgres.dump(hub.env["STALLAGE_DATABASE_URL"])))
    return expected


def main() -> None:
    target = fixture.FIXTURES / Cli().output("--version").split()[-1]
    with (
        tempfile.TemporaryDirectory() as scratch,
        postgres_cluster() as postgres,
        Launcher(Path(scratch), lambda: postgres) as launcher,
    ):
        provider, made = fixture.provider_at_stored_address(launcher), launcher.folder("fixture")
        expected = {
            "embedded": make_data_folder(launcher, provider, made),
            "redis": make_dumps(launcher, postgres, provider, made),
        }
        (made / fixture.EXPECTED).write_text(json.dumps(expected, indent=2) + "\n")
        shutil.copytree(made, target, dirs_exist_ok=True)
    print(f"Wrote {target}")


main()
