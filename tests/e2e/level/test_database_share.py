"""One tenant can neither take all of the database's connections, nor fill it with copies."""

from secrets import token_hex
from urllib.parse import urlencode

from harness.provider import ECHO_TOOL
from level.stage import KB, MINUTE, NOON, buy_all


def test_150_statements_do_not_hold_up_another_tenant(open_stage):
    stage = open_stage(at=NOON)
    market = stage.market(price="0.0001")
    buy_all(market.token.send_call(market.service) for _ in range(20))
    stage.advance(MINUTE)
    # A view stands in for a busy day: each read of this buyer's rows lasts until the test opens the gate.
    stage.sql(f"""
        CREATE SEQUENCE gate;
        CREATE FUNCTION pass() RETURNS BOOLEAN LANGUAGE plpgsql AS $$ BEGIN
            WHILE NOT (SELECT is_called FROM gate) LOOP PERFORM pg_sleep(0.05); END LOOP;
            RETURN TRUE;
        END $$;
        ALTER TABLE journal RENAME TO rows;
        CREATE VIEW journal AS SELECT * FROM rows WHERE buyer <> '{market.buyer.name}' OR pass();
    """)
    query = urlencode({"from": (NOON - MINUTE).isoformat(), "to": (NOON + MINUTE).isoformat()})

    statements = [market.buyer.send("GET", f"/v1/statement?{query}") for _ in range(150)]
    stage.hub.wait_until(lambda: stage.count("pg_stat_activity WHERE wait_event = 'PgSleep'"))

    stage.assert_others_are_served()
    assert stage.quiet.buyer.get("/v1/statement").ok()["calls"] == 1
    market.buyer.delete(f"/v1/tokens/{market.token.id}").ok()
    stage.sql("SELECT nextval('gate')")
    for answer in (statement.wait() for statement in statements):
        assert answer.json["calls"] == 20 if answer.status == 200 else answer.error["retryable"], answer


def test_pausing_and_resuming_a_large_service_stores_no_manifest(open_stage, store):
    stage = open_stage(store)
    tools = [ECHO_TOOL | {"name": f"t{n}", "path": f"/t{n}", "description": token_hex(1000)} for n in range(500)]
    market = stage.market(tools=tools)
    tables = ("revisions", "services", "journal")
    before_bytes = stage.table_bytes(*tables)

    for _ in range(10):
        for verb, outcome in [("pause", "service_paused"), ("resume", "ok")]:
            market.seller.post(f"/v1/services/{market.service}/{verb}").ok()
            assert market.token.call(market.service, tool="t7").outcome == outcome

    assert stage.table_bytes(*tables) - before_bytes < 200 * KB
    stage.hub.restart()
    assert len(market.seller.get(f"/v1/services/{market.service}").ok()["manifest"]["tools"]) == len(tools)
    market.token.call(market.service, tool="t7").ok()
    stage.assert_others_are_served()
