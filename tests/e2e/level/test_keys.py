"""An idempotency key is honoured for a day, and takes almost no room in Redis."""

from datetime import datetime
from shutil import unpack_archive

import pytest

from formats import fixture
from formats.test_formats import expected_of
from harness.accounts import Account
from harness.mcp import Agent
from level.stage import DAY, HOUR, MINUTE, NOON, STATE, Stage, assert_honoured, buy_all
from recovery.redis_servers import restore_snapshot

KEY_MAX_BYTES = 32


def test_a_key_takes_at_most_32_bytes_of_redis(open_stage):
    stage, earlier_keys, calls = open_stage(at=NOON), 200_000, 600
    market = stage.market(price="0.0001")
    empty_bytes = stage.redis_bytes()
    stage.add_used_keys(earlier_keys)
    market.token.call(market.service).ok()
    stage.settle()
    before_bytes = stage.redis_bytes(STATE)
    assert 7 <= (before_bytes - empty_bytes) / earlier_keys <= KEY_MAX_BYTES

    charges = buy_all(market.token.send_call(market.service, idempotencyKey=f"key {n}") for n in range(calls))
    assert stage.redis_bytes(":i:") > 0
    stage.advance(16 * MINUTE)

    assert (stage.redis_bytes(STATE) - before_bytes) / calls <= KEY_MAX_BYTES
    assert stage.redis_bytes(":i:") == stage.redis_bytes(":y:") == 0
    for number in (0, calls // 2, calls - 1):
        assert_honoured(market.token, market.service, f"key {number}", charges[number])
    assert len(market.provider.requests) == 1 + calls
    stage.assert_others_are_served()


def test_a_key_is_honoured_for_a_day_through_rebuilds_and_is_then_free(open_stage, store):
    stage = open_stage(store, at=NOON)
    market = stage.market()
    token, service = market.token, market.service
    first = token.call(service, idempotencyKey="key").ok()

    stage.advance(3 * MINUTE)
    repeat = token.call(service, idempotencyKey="key").ok()
    assert (repeat["chargeId"], repeat["response"]) == (first["chargeId"], first["response"])
    assert token.call(service, {"text": "another"}, idempotencyKey="key").outcome == "idempotency_conflict"
    stage.rebuild()
    assert_honoured(token, service, "key", first["chargeId"])

    stage.advance(DAY - 13 * MINUTE)
    assert_honoured(token, service, "key", first["chargeId"])
    stage.rebuild()
    assert_honoured(token, service, "key", first["chargeId"])
    market.assert_spent("0.01")

    stage.advance(11 * MINUTE)
    second = token.call(service, idempotencyKey="key").ok()["chargeId"]
    assert second != first["chargeId"]
    stage.advance(HOUR)
    assert_honoured(token, service, "key", second)
    market.assert_spent("0.02")
    stage.assert_both_audits_balance()


@pytest.mark.parametrize("source", ["data folder", "redis dump", "database alone"])
def test_the_keys_in_a_releases_data_are_still_honoured(launcher, postgres, source):
    store, folder = "embedded" if source == "data folder" else "redis", fixture.FIXTURES / "0.1.0"
    expected = expected_of("0.1.0", store)
    charge = next(one for one in expected["holdings"]["buyer"]["charges"] if one["labels"].get("job") == "b")
    made_at = datetime.fromisoformat(charge["createdAt"])
    stage = Stage(launcher, postgres, store, at=made_at + HOUR, **expected["settings"])
    hub, service = stage.hub, expected["service"]
    if store == "embedded":
        del hub.env["STALLAGE_SECRET"]
        unpack_archive(folder / fixture.DATA_FOLDER, hub.data_dir)
    else:
        postgres().load(hub.env["STALLAGE_DATABASE_URL"], (folder / fixture.DATABASE_DUMP).read_text())
    if source == "redis dump":
        restore_snapshot(stage.redis, folder / fixture.REDIS_DUMP)
    hub.start()
    scout, buyer = Agent(hub.url, expected["tokens"]["scout"]), Account(hub.url, "buyer", expected["apiKeys"]["buyer"])
    before = buyer.funds()

    assert_honoured(scout, service, "scout", charge["id"])
    stage.rebuild()
    assert_honoured(scout, service, "scout", charge["id"])

    assert buyer.funds() == before
    stage.assert_both_audits_balance()
