"""The hub behind PgBouncer, with no setting for it on either side."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from books.actions import actions, ask_payout, refund, statement
from harness.accounts import funds
from harness.cli import Cli
from harness.hub import base_settings
from harness.market import Market
from recovery.steps import archived_ids, buy, seen_through

ROUNDS = 16


def trade(market, number):
    token = market.buyer.token(name=f"token {number}")
    charge_id = buy(market, "call", token).ok()["chargeId"]
    market.hub.admin.credit(market.buyer.name, "1").ok()
    refund(market.seller, charge_id, amount="0.005").ok()
    ask_payout(market.buyer, source="balance", amount="0.50").ok()
    market.buyer.post("/v1/keys").ok()
    market.buyer.delete(f"/v1/tokens/{token.id}").ok()
    assert charge_id in statement(market.buyer, "/export").text
    return charge_id


@pytest.mark.parametrize("mode", ["session", "transaction"])
def test_replicas_trade_rebuild_and_are_backed_up_through_a_pooler(launcher, redis, provider, tmp_path, mode):
    pooler = launcher.pgbouncer(mode)
    settings = base_settings() | {"STALLAGE_REDIS_URL": redis.url, "STALLAGE_PUBLIC_URL": "http://127.0.0.1"}
    settings["STALLAGE_DATABASE_URL"] = pooler.create_database()
    hubs = [launcher.unstarted_hub(settings) for _ in range(2)]
    for hub in hubs:
        hub.spawn()
    for hub in hubs:
        hub.wait_until(lambda hub=hub: hub.ready)
    market = Market.open(hubs[0], provider)
    views = [seen_through(market, hub) for hub in hubs]

    with ThreadPoolExecutor(ROUNDS) as pool:
        charges = set(pool.map(trade, views * (ROUNDS // 2), range(ROUNDS)))
    redis.execute("FLUSHALL")
    charges |= {buy(view, f"after a flush, at {view.hub.port}").ok()["chargeId"] for view in views}

    assert archived_ids(market) == charges
    assert actions(market.buyer)["token.revoked"] == ROUNDS
    for hub in hubs:
        hub.admin.assert_books_balance()
    assert [hub.log for hub in hubs if "prepared statement" in hub.log] == []

    Cli(**hubs[0].env).output("backup", tmp_path / "backup")
    new_stores = {"STALLAGE_REDIS_URL": launcher.redis().url, "STALLAGE_DATABASE_URL": pooler.create_database()}
    restored = launcher.unstarted_hub(settings | new_stores)
    Cli(**restored.env).output("restore", tmp_path / "backup")
    restored.start()
    assert market.buyer.via(restored).funds() == market.buyer.funds() == funds("17.90")
    restored.admin.assert_books_balance()
