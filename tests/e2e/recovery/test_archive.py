"""The archive takes whatever the journal holds, and says why when it cannot go on."""

import json
import sqlite3
from contextlib import closing

import pytest

from harness.market import Market
from harness.waiting import wait_for
from recovery.steps import archived_ids, buy, lose_ledger_store

CAUSES = ("database_refuses", "database_unreachable", "store_unreachable", "mismatch")
WORDS = "the journal is closed for stocktaking"
APPEND = """
local seq = redis.call('HINCRBY', KEYS[1], '#seq', 1)
return redis.call('XADD', KEYS[2], seq .. '-0', 'lines', ARGV[1] .. string.rep('\\255', ARGV[2]))
"""


def blocked_by(hub):
    return [cause for cause in CAUSES if hub.metric_sum(f'stallage_archive_blocked{{cause="{cause}"}}')]


def logged(hub, level):
    records = (json.loads(line) for line in hub.log.splitlines() if line.startswith("{") and line.endswith("}"))
    return [json.dumps(record) for record in records if record["level"] == level]


def test_lines_that_the_database_cannot_take_are_set_aside(redis_market, redis, postgres):
    market, hub = redis_market, redis_market.hub
    database = hub.env["STALLAGE_DATABASE_URL"]
    before = buy(market, "before").ok()["chargeId"]
    market.buyer.charges(at_least=1)
    charge = postgres().query(database, f"SELECT body FROM journal WHERE id = '{before}'").strip()
    with_nul = json.dumps(json.loads(charge) | {"id": "chg_\0"})
    unknown_event = json.dumps({"id": "evt_later", "atMs": 1, "event": {"ofALaterVersion": {}}})
    lines = [(charge, 0), (charge, 0), (with_nul, 0), (unknown_event, 0), ("{", 0), ("", 0), ("not UTF-8: ", 2)]

    for text, stray_bytes in lines:
        redis.execute("EVAL", APPEND, "2", "{stallage}:state", "{stallage}:journal", text, str(stray_bytes))
    after = buy(market, "after").ok()["chargeId"]

    assert archived_ids(market) == {before, after}
    set_aside = postgres().query(database, "SELECT count(*) FROM journal WHERE body LIKE '%\"setAside\"%'")
    assert int(set_aside) == hub.metric("stallage_entries_set_aside_total") == len(lines)
    wait_for(lambda: sum("set aside" in line for line in logged(hub, "ERROR")) == len(lines), "a log line for each")
    assert (hub.ready, blocked_by(hub)) == (True, [])
    hub.admin.assert_books_balance()
    lose_ledger_store(hub)
    market.assert_spent("0.02")
    hub.admin.assert_books_balance()


@pytest.fixture
def journal_trigger(store, postgres):
    """Makes a hub's database refuse new journal rows, or take them again."""

    def in_postgres(hub, refuses):
        statements = f"""
            CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE '{WORDS}'; END $$;
            CREATE TRIGGER refusal BEFORE INSERT ON journal FOR EACH ROW EXECUTE FUNCTION refuse()"""
        postgres().query(hub.env["STALLAGE_DATABASE_URL"], statements if refuses else "DROP TRIGGER refusal ON journal")

    def in_sqlite(hub, refuses):
        statement = f"CREATE TRIGGER refusal BEFORE INSERT ON journal BEGIN SELECT RAISE(ABORT, '{WORDS}'); END"
        with closing(sqlite3.connect(hub.data_dir / "hub.db", isolation_level=None, timeout=60)) as database:
            database.execute(statement if refuses else "DROP TRIGGER refusal")

    return in_postgres if store == "redis" else in_sqlite


def test_a_database_that_refuses_the_archive_is_quoted_and_nothing_is_lost(launcher, store, provider, journal_trigger):
    market = Market.open(launcher.hub(store), provider)
    hub = market.hub
    journal_trigger(hub, refuses=True)

    charge_id = buy(market, "paid").ok()["chargeId"]

    wait_for(lambda: not hub.ready, "readiness to fail")
    readiness = hub.get("/readyz")
    assert (readiness.status, WORDS in readiness.text) == (503, True)
    wait_for(lambda: blocked_by(hub) == ["database_refuses"] and WORDS in hub.log, "the metric and the log")

    journal_trigger(hub, refuses=False)
    wait_for(lambda: hub.ready and not blocked_by(hub), "the archive to go on")
    assert archived_ids(market) == {charge_id}
    assert hub.metric("stallage_entries_set_aside_total") == 0


def test_each_other_cause_that_blocks_the_archive_is_named(linked_market, database_link, redis):
    hub = linked_market.hub

    def await_causes(*causes):
        wait_for(lambda: blocked_by(hub) == [*causes], f"the archive to be blocked by {causes or 'nothing'}")

    with database_link.severed():
        await_causes("database_unreachable")
        assert hub.ready
    await_causes()

    redis.stop()
    await_causes("store_unreachable")
    redis.start()
    await_causes()

    redis.execute("HSET", "{stallage}:state", "#format", "99")
    await_causes("mismatch")
    assert "format 99" in hub.get("/readyz").text


def test_a_background_job_that_fails_is_counted_and_logged(linked_market, database_link):
    hub, failures = linked_market.hub, 'stallage_job_failures_total{task="webhooks"}'
    assert hub.metric_sum(failures) == 0

    with database_link.severed():
        wait_for(lambda: hub.metric_sum(failures), "a failure to be counted")

    wait_for(lambda: [line for line in logged(hub, "WARN") if "webhooks" in line], "a warning")
