"""Replicas that start together, and stores that a later version wrote."""

import sqlite3
from contextlib import closing

import pytest

from harness.hub import base_settings
from harness.market import Market
from recovery.steps import buy, seen_through

REPLICAS = 4


@pytest.mark.parametrize("database", ["postgres", "shared folder"])
def test_replicas_that_start_together_become_one_hub(launcher, postgres, redis, provider, database):
    settings = base_settings() | {"STALLAGE_REDIS_URL": redis.url, "STALLAGE_PUBLIC_URL": "http://127.0.0.1"}
    if database == "postgres":
        settings["STALLAGE_DATABASE_URL"] = postgres().create_database()
    else:
        settings["STALLAGE_DATA_DIR"] = str(launcher.folder("shared"))
        del settings["STALLAGE_SECRET"]
    hubs = [launcher.unstarted_hub(settings) for _ in range(REPLICAS)]
    for hub in hubs:
        hub.spawn()
    for hub in hubs:
        hub.wait_until(lambda hub=hub: hub.ready)
    market = Market.open(hubs[0], provider)
    charges = {buy(seen_through(market, hub), "one key").ok()["chargeId"] for hub in hubs}
    assert len(charges) == 1
    market.assert_spent("0.01")
    hubs[-1].admin.assert_books_balance()


def assert_refused_as_newer(hub):
    message = hub.refusal_to_start()
    assert "format 99" in message
    assert "Upgrade Stallage" in message


@pytest.mark.parametrize(
    ("file", "upgrade"), [("ledger.db", "PRAGMA user_version = 99"), ("hub.db", "INSERT INTO format VALUES (99)")]
)
def test_a_newer_embedded_file_is_refused(launcher, file, upgrade):
    hub = launcher.hub()
    hub.stop()
    with closing(sqlite3.connect(hub.data_dir / file, isolation_level=None)) as database:
        database.execute(upgrade)
    assert_refused_as_newer(hub)


def test_a_newer_postgres_is_refused(launcher, postgres):
    hub = launcher.hub("redis")
    hub.stop()
    postgres().query(hub.env["STALLAGE_DATABASE_URL"], "INSERT INTO format VALUES (99)")
    assert_refused_as_newer(hub)


def test_a_newer_redis_is_refused_and_left_alone(launcher, redis):
    hub = launcher.hub("redis", STALLAGE_REDIS_URL=redis.url)
    redis.execute("HSET", "{stallage}:state", "#format", "99")
    hub.wait_until(lambda: not hub.ready)
    hub.kill()
    assert_refused_as_newer(hub)
    assert redis.execute("HGET", "{stallage}:state", "#format") == "99"
