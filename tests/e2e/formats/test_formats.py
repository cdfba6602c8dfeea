"""This version opens what every release stored."""

import json
import shutil
import sqlite3
from contextlib import closing
from decimal import Decimal

import pytest
from standardwebhooks import Webhook

from books.actions import refund
from books.stripe import deliver, event, sign
from console.application import Application
from console.people import PASSWORD, Person
from formats import fixture, records
from harness import jws
from harness.accounts import Account, funds
from harness.cli import Cli
from harness.http import Client
from harness.mcp import Agent
from harness.waiting import wait_for
from recovery.redis_servers import restore_snapshot
from recovery.steps import lose_ledger_store
from recovery.wallets import AGREED

FOLDERS = sorted(folder.name for folder in fixture.FIXTURES.iterdir() if folder.is_dir())
VERSIONS = [name for name in FOLDERS if "-" not in name]

from_each_source = pytest.mark.parametrize(
    ("source", "made_on", "rebuilds"),
    [("data folder", "embedded", 0), ("redis dump", "redis", 0), ("database alone", "redis", 1)],
)


def expected_of(folder, made_on):
    return json.loads((fixture.FIXTURES / folder / fixture.EXPECTED).read_text())[made_on]


def test_the_first_release_is_kept():
    assert "0.1.0" in VERSIONS


@pytest.fixture
def open_copy(launcher, postgres):
    def open_copy(folder, source, settings):
        if source == "data folder":
            hub = launcher.unstarted_hub(settings)
            shutil.unpack_archive(folder / fixture.DATA_FOLDER, hub.data_dir)
            hub.start()
            return hub
        redis, database = launcher.redis(), postgres().create_database()
        postgres().load(database, (folder / fixture.DATABASE_DUMP).read_text())
        if source == "redis dump":
            restore_snapshot(redis, folder / fixture.REDIS_DUMP)
        return launcher.hub("redis", STALLAGE_REDIS_URL=redis.url, STALLAGE_DATABASE_URL=database, **settings)

    return open_copy


@pytest.mark.parametrize("version", VERSIONS)
@from_each_source
def test_stored_data_opens_and_still_trades(launcher, open_copy, version, source, made_on, rebuilds):
    expected = expected_of(version, made_on)
    provider = fixture.provider_at_stored_address(launcher)
    hub = open_copy(fixture.FIXTURES / version, source, expected["settings"])
    seller, buyer = (Account(hub.url, name, expected["apiKeys"][name]) for name in ["seller", "buyer"])
    tokens = {name: Agent(hub.url, jwt) for name, jwt in expected["tokens"].items()}

    assert fixture.holdings(hub, expected["apiKeys"]) == expected["holdings"]
    assert jws.verified_claims(expected["receipt"], hub.get("/.well-known/jwks.json").ok())
    hub.admin.assert_books_balance()

    # A call's key lasts a day, so it cannot be checked here. These last for ever.
    hub.admin.credit(buyer.name, "10", key="deposit").ok()
    for path, body in expected["sellersKeyedRequests"].items():
        seller.post(path, json=body, headers={"Idempotency-Key": path}).ok()
    assert fixture.holdings(hub, expected["apiKeys"]) == expected["holdings"]

    outcomes = {
        name: tokens[name].call(expected["service"]).outcome for name in ["spent", "paused", "revoked", "scout"]
    }
    assert outcomes == {"spent": "budget_exceeded", "paused": "token_paused", "revoked": "token_revoked", "scout": "ok"}
    [request] = provider.requests
    assert request.headers[fixture.PROVIDER_AUTH["header"]] == fixture.PROVIDER_AUTH["secret"]
    # Four calls at 0.20 with a fee of 2.5 %, less a refund of 0.08 and a payout of 0.30.
    assert (buyer.funds().balance, seller.funds().earned) == (Decimal("9.28"), Decimal("0.402"))
    assert tokens["lead"].remaining() == Decimal("4.20")
    hub.admin.assert_books_balance()
    assert hub.metric("stallage_rebuilds_total") == rebuilds


def assert_people_carry_on(hub, expected, buyer):
    people = {name: Person(hub, dict(stored["cookies"])) for name, stored in expected["people"].items()}
    assert "Audit the books" in people["operator"].get("/hub").text
    assert people["buyer"].is_signed_in
    returning, invited = Person(hub), Person(hub)
    returning.submit("/sign-in", "sign-in", email=expected["people"]["buyer"]["email"], password=PASSWORD)
    invited.submit(expected["invitation"], "join", email=invited.email, password=PASSWORD)
    assert (returning.is_signed_in, invited.is_signed_in) == (True, True)
    assert {member["email"]: member["role"] for member in buyer.items("/v1/members")}[invited.email] == "developer"
    assert "Empties the cache" in people["seller"].get("/publish/tools").text

    application = Application(hub, expected["oauth"]["clientId"])
    for tokens in (application.refresh(expected["oauth"]["tokens"]).ok(), application.connect(returning, limit="1")):
        assert application.agent(tokens).remaining() == 1


def assert_approvals_carry_on(hub, expected, buyer):
    stored, service = expected["approvals"], expected["service"]
    tokens = {state: Agent(hub.url, approval["token"]) for state, approval in stored.items()}
    assert {one["state"]: one["id"] for one in buyer.items("/v1/approvals")} == {
        state: approval["id"] for state, approval in stored.items()
    }
    buyer.post(f"/v1/approvals/{stored['wanted']['id']}/approve").ok()
    assert [tokens["wanted"].call(service).outcome for _ in range(2)] == ["ok", "price_too_high"]
    assert "rejected" in tokens["rejected"].call(service).error["message"]
    assert tokens["used"].call(service).outcome == "price_too_high"


def assert_the_failed_delivery_is_sent_again(expected, buyer, provider):
    def delivered(webhook):
        return [one["delivered"] for one in buyer.items(f"/v1/webhooks/{webhook['id']}/deliveries")] == [True]

    wait_for(lambda: all(map(delivered, expected["webhooks"].values())), "both deliveries")
    (request,) = (request for request in provider.requests if request.path in ("/up", "/down"))
    verifier = Webhook(expected["webhooks"]["down"]["secret"])
    assert verifier.verify(request.body, dict(request.headers))["type"] == "token.braked"


@pytest.mark.parametrize("version", VERSIONS)
@from_each_source
def test_every_kind_of_record_still_reads_and_works(launcher, open_copy, version, source, made_on, rebuilds):
    expected = expected_of(f"{version}-records", made_on)
    provider = fixture.provider_at_stored_address(launcher)
    hub = open_copy(fixture.FIXTURES / f"{version}-records", source, expected["settings"])
    seller, buyer = (Account(hub.url, name, expected["apiKeys"][name]) for name in ["seller", "buyer"])
    cards = expected["cards"]

    for signed in sign(*cards["events"]):
        deliver(hub, signed).ok()
    assert records.holdings(hub, expected["apiKeys"]) == expected["holdings"]
    finance, revoked = (Client(hub.url, expected[name]) for name in ("financeKey", "revokedKey"))
    statuses = [finance.get("/v1/account").status, finance.get("/v1/keys").status, revoked.get("/v1/account").status]
    assert statuses == [200, 403, 401]

    assert_people_carry_on(hub, expected, buyer)
    assert_approvals_carry_on(hub, expected, buyer)
    assert_the_failed_delivery_is_sent_again(expected, buyer, provider)
    for state, verb in {"requested": "reject", "approved": "paid"}.items():
        hub.admin.post(f"/v1/payouts/{expected['payouts'][state]}/{verb}", json={"reference": "wire 2"}).ok()
    deliver(hub, *sign(event("charge.dispute.funds_reinstated", cards["dispute"] | {"status": "won"}))).ok()
    refund(seller, expected["approvals"]["used"]["chargeId"]).ok()

    # A card paid 20 and got 1 back, and 2 were paid out. Two calls at 0.20 stand, with the seller's own fee of 10 %.
    assert (buyer.funds(), seller.funds()) == (funds("16.60"), funds(earned="0.36"))
    hub.admin.assert_books_balance()
    assert hub.metric("stallage_rebuilds_total") == rebuilds


def test_a_hub_whose_archive_is_stuck_on_a_doubled_intent_recovers(launcher, open_copy):
    """Version 0.1.0 lost Redis's replies to a wallet payment's intent, and journaled it twice.

    Its archive then stood still. After that it dropped the payment, sold three calls to the token, and was killed.
    """
    expected = expected_of("0.1.0-stuck", "redis")
    provider = fixture.provider_at_stored_address(launcher)
    provider.default = AGREED
    hub = open_copy(fixture.FIXTURES / "0.1.0-stuck", "redis dump", expected["settings"])
    buyer = Account(hub.url, "buyer", expected["apiKeys"]["buyer"])

    hub.admin.credit(buyer.name, "1").ok()
    charge_id = Agent(hub.url, expected["token"]).call(expected["service"]).ok()["chargeId"]

    assert {charge["id"] for charge in buyer.charges(at_least=5)} == {*expected["charges"], charge_id}
    assert buyer.funds() == funds("10.95")
    assert (hub.metric("stallage_entries_set_aside_total"), hub.metric("stallage_rebuilds_total")) == (1, 0)
    assert hub.admin.get(f"/v1/charges/{expected['walletCharge']}").status == 404
    hub.admin.assert_books_balance()
    lose_ledger_store(hub)
    assert buyer.funds() == funds("10.95")
    assert "/settle" not in [request.path for request in provider.requests]
    hub.admin.assert_books_balance()


def test_a_backup_does_not_migrate_the_database_under_an_older_hub(postgres, tmp_path):
    database = postgres().create_database()
    postgres().load(database, (fixture.FIXTURES / "0.1.0" / fixture.DATABASE_DUMP).read_text())

    refusal = Cli(STALLAGE_DATABASE_URL=database).failure("backup", tmp_path / "backup")

    assert "Back it up with that version" in refusal
    assert postgres().query(database, "SELECT max(version) FROM format").strip() == "2"


def test_an_older_backup_is_restored_and_left_as_it_was(launcher, tmp_path):
    expected = expected_of("0.1.0", "embedded")
    backup = tmp_path / "backup"
    shutil.unpack_archive(fixture.FIXTURES / "0.1.0" / fixture.DATA_FOLDER, backup)
    for ledger_file in backup.glob("ledger.db*"):
        ledger_file.unlink()
    hub = launcher.unstarted_hub(expected["settings"])

    Cli(**hub.env).output("restore", backup)

    hub.start()
    assert hub.admin.get("/v1/accounts/seller").ok()["name"] == "seller"
    hub.admin.assert_books_balance()
    with closing(sqlite3.connect(backup / "hub.db")) as original:
        assert original.execute("SELECT max(version) FROM format").fetchone() == (2,)
