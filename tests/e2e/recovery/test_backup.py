"""`stallage backup` and `stallage restore`, and moving from the embedded store to Redis and PostgreSQL."""

import stat
from datetime import UTC, datetime

import pytest

from books.actions import ask_payout, cli_of, decide_payout
from harness.accounts import funds
from harness.cli import Cli
from harness.hub import Hub
from harness.market import Market
from harness.provider import Reply
from recovery.steps import archived_ids, buy, revoked_token, seen_through

UPSTREAM_AUTH = {"header": "X-Api-Key", "secret": "upstream-secret"}
SECRET_FILES = {"STALLAGE_SECRET": "secret", "STALLAGE_ADMIN_KEY": "admin-key"}


def assert_carries_on(market, revoked, charge):
    """After one charge with the key "paid", on a hub that was restored."""
    assert buy(market, "revoked", revoked.via(market.hub)).outcome == "token_revoked"
    buy(market, "new").ok()
    assert market.provider.requests[-1].headers["X-Api-Key"] == UPSTREAM_AUTH["secret"]
    market.assert_spent("0.02")
    assert charge in [listed["id"] for listed in market.buyer.charges(at_least=2)]
    market.hub.admin.assert_books_balance()


def with_new_stores(launcher, postgres, store, settings):
    kept = {
        name: value for name, value in settings.items() if name not in ("STALLAGE_REDIS_URL", "STALLAGE_DATABASE_URL")
    }
    if store == "redis":
        kept |= {"STALLAGE_REDIS_URL": launcher.redis().url, "STALLAGE_DATABASE_URL": postgres().create_database()}
    return launcher.unstarted_hub(kept)


@pytest.mark.parametrize(("source", "target"), [("embedded", "embedded"), ("redis", "redis"), ("redis", "embedded")])
def test_a_backup_of_a_running_hub_restores_it(launcher, postgres, provider, tmp_path, source, target):
    market = Market.open(launcher.hub(source), provider, auth=UPSTREAM_AUTH)
    charge, revoked = buy(market, "paid").ok()["chargeId"], revoked_token(market)
    Cli(**market.hub.env).output("backup", tmp_path / "backup")
    assert stat.S_IMODE((tmp_path / "backup").stat().st_mode) == 0o700
    buy(market, "after the backup").ok()
    market.hub.kill()

    restored = with_new_stores(launcher, postgres, target, market.hub.replica_settings())
    Cli(**restored.env).output("restore", tmp_path / "backup")
    restored.start()
    restored.admin.post("/v1/hub/resume").ok()
    market = seen_through(market, restored)
    assert buy(market, "paid").error["chargeId"] == charge
    assert_carries_on(market, revoked, charge)


@pytest.mark.parametrize(("source", "target"), [("embedded", "redis"), ("redis", "embedded"), ("redis", "in place")])
def test_a_restored_hub_starts_stopped_and_wants_open_payouts_approved_anew(
    launcher, postgres, provider, tmp_path, source, target
):
    market, backup = Market.open(launcher.hub(source), provider), tmp_path / "backup"
    approved, paid = (ask_payout(market.buyer, source="balance", amount="1").ok() for _ in range(2))
    decide_payout(market, approved, "approve").ok()
    decide_payout(market, paid, "paid").ok()
    earliest = datetime.fromisoformat(paid["createdAt"])
    Cli(**market.hub.env).output("backup", backup)
    latest = datetime.now(UTC)
    market.buyer.delete(f"/v1/tokens/{market.token.id}").ok()
    decide_payout(market, approved, "paid").ok()
    market.hub.kill()

    hub = with_new_stores(launcher, postgres, target, market.hub.replica_settings())
    if target == "in place":
        hub.env["STALLAGE_DATA_DIR"] = str(backup)
    else:
        printed = Cli(**hub.env).json("restore", backup)
        assert printed["stopped"] is True
        assert earliest <= datetime.fromisoformat(printed["restoredTo"]) <= latest
    hub.start()
    hub.restart()

    market, state = seen_through(market, hub), hub.admin.get("/v1/hub").ok()
    assert state["stopped"] is True
    assert earliest <= datetime.fromisoformat(state["restoredTo"]) <= latest
    assert market.token.call(market.service).outcome == "unavailable"
    payouts = {payout["id"]: payout["state"] for payout in market.buyer.items("/v1/payouts")}
    assert payouts == {approved["id"]: "requested", paid["id"]: "paid"}

    decide_payout(market, approved, "paid").ok()
    cli_of(hub.admin).output("hub", "resume")
    hub.restart()
    state = hub.admin.get("/v1/hub").ok()
    assert (state["stopped"], state.get("restoredTo")) == (False, None)
    buy(market, "new", market.buyer.token()).ok()
    assert market.buyer.funds() == funds("7.99")
    hub.admin.assert_books_balance()


@pytest.mark.parametrize("source", ["embedded", "redis"])
def test_a_backup_holds_the_charges_that_are_not_yet_archived(launcher, postgres, provider, tmp_path, source):
    market = Market.open(launcher.hub(source), provider)
    charges = {market.token.call(market.service).ok()["chargeId"] for _ in range(5)}
    # Only the backup itself can now find them.
    market.hub.kill()
    Cli(**market.hub.env).output("backup", tmp_path / "backup")

    restored = with_new_stores(launcher, postgres, "embedded", market.hub.replica_settings())
    Cli(**restored.env).output("restore", tmp_path / "backup")
    restored.start()

    assert archived_ids(seen_through(market, restored)) == charges
    restored.admin.assert_books_balance()


def test_a_backup_of_a_running_hub_holds_the_charge_just_before_it(launcher, postgres, store, provider, tmp_path):
    market = Market.open(launcher.hub(store), provider)
    charge = market.token.call(market.service).ok()["chargeId"]
    Cli(**market.hub.env).output("backup", tmp_path / "backup")

    restored = with_new_stores(launcher, postgres, "embedded", market.hub.replica_settings())
    restored.env["STALLAGE_DATA_DIR"] = str(tmp_path / "backup")
    restored.start()

    assert archived_ids(seen_through(market, restored)) == {charge}


@pytest.mark.parametrize(("ending", "target"), [(Hub.stop, "redis"), (Hub.kill, "redis"), (Hub.kill, "embedded")])
def test_moving_a_data_folder_loses_nothing_and_needs_no_stop(launcher, postgres, provider, ending, target):
    old = launcher.hub()
    market = Market.open(old, provider)
    payout = ask_payout(market.buyer, source="balance", amount="1").ok()
    decide_payout(market, payout, "approve").ok()
    provider.script(Reply(202, {}, {"X-Payment-Status": "pending"}))
    job, paid = (buy(market, key).ok() for key in ("job", "paid"))
    ending(old)

    new = with_new_stores(launcher, postgres, target, old.replica_settings())
    assert not Cli(**new.env).json("restore", old.data_dir).get("stopped")
    new.start()

    market = seen_through(market, new)
    assert market.buyer.funds() == funds("8.98", held="0.01")
    repeat = market.token.call(market.service, idempotencyKey="paid").ok()
    assert (repeat["chargeId"], repeat["response"]) == (paid["chargeId"], paid["response"])
    assert buy(market, "job").ok()["chargeId"] == job["chargeId"]
    assert market.buyer.settled_funds() == funds("8.98")
    assert market.buyer.get(f"/v1/payouts/{payout['id']}").ok()["state"] == "approved"
    new.admin.assert_books_balance()

    again = with_new_stores(launcher, postgres, "embedded", old.replica_settings())
    assert Cli(**again.env).json("restore", old.data_dir)["stopped"] is True


def test_an_embedded_hub_with_generated_secrets_moves_to_replicas(launcher, postgres, provider):
    old = launcher.unstarted_hub({"STALLAGE_UPSTREAM_ALLOW": "127.0.0.0/8"})
    old.start()
    generated = {name: (old.data_dir / file).read_text().strip() for name, file in SECRET_FILES.items()}
    old.env |= generated
    market = Market.open(old, provider, auth=UPSTREAM_AUTH)
    revoked, charge = revoked_token(market), buy(market, "paid").ok()["chargeId"]
    new = with_new_stores(launcher, postgres, "redis", old.replica_settings())
    assert "another hub is using it" in Cli(**new.env).failure("restore", old.data_dir)

    assert old.stop() == 0
    Cli(**new.env).output("restore", old.data_dir)
    assert "MOVED" in old.refusal_to_start()
    new.start()
    market = seen_through(market, launcher.replica_of(new))
    assert buy(market, "paid").ok()["chargeId"] == charge
    assert_carries_on(market, revoked, charge)


def test_restoring_over_a_hub_or_from_no_backup_changes_nothing(redis_market, tmp_path):
    cli, backup = Cli(**redis_market.hub.env), tmp_path / "backup"
    assert "is not a backup" in cli.failure("restore", tmp_path)
    cli.output("backup", backup)
    buy(redis_market, "after the backup").ok()
    assert "holds a hub already" in cli.failure("restore", backup)
    assert "holds a hub already" in cli.failure("backup", backup)
    redis_market.assert_spent("0.01")
    redis_market.hub.admin.assert_books_balance()


def test_an_old_database_is_refused_until_redis_is_emptied(redis_market, redis, postgres, tmp_path):
    market, hub = redis_market, redis_market.hub
    Cli(**hub.env).output("backup", tmp_path / "backup")
    buy(market, "after the backup").ok()
    market.buyer.charges(at_least=1)
    seq = redis.execute("HGET", "{stallage}:state", "#seq")
    hub.wait_until(lambda: redis.execute("HGET", "{stallage}:state", "#archived") == seq)
    hub.stop()
    hub.env["STALLAGE_DATABASE_URL"] = postgres().create_database()
    Cli(**hub.env).output("restore", tmp_path / "backup")
    assert "The database is older than the ledger store" in hub.refusal_to_start()
    redis.execute("FLUSHALL")
    hub.start()
    market.assert_spent("0")


def test_a_database_that_was_found_older_than_its_redis_starts_stopped(redis_market, redis, postgres):
    market, hub = redis_market, redis_market.hub
    dump = postgres().dump(hub.env["STALLAGE_DATABASE_URL"])
    market.buyer.delete(f"/v1/tokens/{market.token.id}").ok()
    seq = redis.execute("HGET", "{stallage}:state", "#seq")
    hub.wait_until(lambda: redis.execute("HGET", "{stallage}:state", "#archived") == seq)
    hub.stop()
    hub.env["STALLAGE_DATABASE_URL"] = postgres().create_database()
    postgres().load(hub.env["STALLAGE_DATABASE_URL"], dump)
    assert "The database is older than the ledger store" in hub.refusal_to_start()

    redis.execute("FLUSHALL")
    hub.start()

    assert hub.admin.get("/v1/hub").ok()["stopped"] is True
    assert market.token.call(market.service).outcome == "unavailable"


def test_a_backup_of_a_mistyped_folder_leaves_nothing_behind(tmp_path):
    assert "no hub.db" in Cli().failure("backup", tmp_path / "backup", "--data-dir", tmp_path / "typo")
    assert list(tmp_path.iterdir()) == []
