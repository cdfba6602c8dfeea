"""Redis behind Sentinel, and as a cluster."""

from decimal import Decimal

from harness.hub import base_settings
from harness.market import Market
from harness.mcp import outcomes
from harness.ports import LOOPBACK, reserve_port
from harness.waiting import wait_for
from recovery.redis_servers import PRIMARY_NAME, SLOTS, SentinelGroup, start_cluster
from recovery.steps import buy, revoked_token


def await_replication(group):
    hold_count = ("HLEN", "{stallage}:holds")
    wait_for(lambda: group.standby.execute(*hold_count) == group.primary.execute(*hold_count), "the hold to replicate")


def test_a_capture_lands_once_after_scripts_are_flushed_and_the_primary_is_swapped(launcher, provider):
    group = SentinelGroup(launcher)
    group.attach_standby()
    market = Market.open(launcher.hub("redis", **group.settings), provider)
    with provider.stalled():
        call = market.token.send_call(market.service)
        provider.wait_for_requests(1)
        await_replication(group)
        for server in (group.primary, group.standby):
            server.execute("SCRIPT", "FLUSH")
        group.order_failover()
        group.await_failover()
        group.await_demotion()
    call.wait().ok()
    market.assert_spent("0.01")
    market.hub.admin.assert_books_balance()
    assert "was rebuilt" not in market.hub.flushed_log()


def test_the_hub_follows_sentinel_to_a_standby_that_was_behind(launcher, provider):
    group = SentinelGroup(launcher)
    group.attach_standby()
    dead_sentinel = f"redis://{LOOPBACK}:{reserve_port()}"
    settings = group.settings | {"STALLAGE_REDIS_SENTINELS": f"{dead_sentinel},{group.sentinel.url}"}
    market = Market.open(launcher.hub("redis", **settings), provider)
    # The standby can no longer sign in to its primary, so it misses what follows.
    group.standby.execute("CONFIG", "SET", "masterauth", "wrong", "masteruser", "nobody")
    group.standby.execute("CLIENT", "KILL", "TYPE", "master")
    buy(market, "before").ok()
    revoked = revoked_token(market)
    group.primary.kill()
    group.sentinel.execute("SENTINEL", "SET", PRIMARY_NAME, "down-after-milliseconds", "2000")
    group.await_failover()
    assert buy(market, "revoked", revoked).outcome == "token_revoked"
    buy(market, "after").ok()
    market.assert_spent("0.02")
    market.hub.wait_until(lambda: "was rebuilt" in market.hub.log)


def test_the_ledger_lives_in_one_slot_of_a_cluster_and_follows_it(launcher, provider):
    nodes = start_cluster(launcher)
    slot = nodes[0].execute("CLUSTER", "KEYSLOT", "{stallage}")
    owner = nodes.pop(int(slot) * len(nodes) // SLOTS)
    entrance, heir = nodes
    market = Market.open(launcher.hub("redis", STALLAGE_REDIS_URL=entrance.url), provider)
    token = market.buyer.token("0.05", delegate=True, perDay="1", ratePerMinute=1000).child("0.05")
    calls = (token.send_call(market.service, idempotencyKey=f"call-{number}") for number in range(12))
    assert outcomes(calls) == {"ok": 5, "budget_exceeded": 7}
    assert {name.partition(":")[0] for name in owner.execute("KEYS", "*").split()} == {"{stallage}"}
    assert [node.execute("DBSIZE") for node in nodes] == ["0", "0"]

    market.buyer.charges(at_least=5)
    owner.execute("FLUSHALL")
    first = buy(market, "after a flush").ok()["chargeId"]

    owner_id, heir_id = (node.execute("CLUSTER", "MYID") for node in (owner, heir))
    heir.execute("CLUSTER", "SETSLOT", slot, "IMPORTING", owner_id)
    owner.execute("CLUSTER", "SETSLOT", slot, "MIGRATING", heir_id)
    while keys := owner.execute("CLUSTER", "GETKEYSINSLOT", slot, "1000").split():
        owner.execute("MIGRATE", LOOPBACK, str(heir.port), "", "0", "60000", "KEYS", *keys)
    for node in (heir, owner, entrance):
        node.execute("CLUSTER", "SETSLOT", slot, "NODE", heir_id)
    assert buy(market, "after a flush").ok()["chargeId"] == first
    buy(market, "after a move").ok()
    assert market.seller.funds().earned == Decimal("0.07")
    market.hub.admin.assert_books_balance()


def test_a_primary_that_sentinel_does_not_know_is_blamed_on_its_setting(launcher):
    settings = SentinelGroup(launcher).settings | {"STALLAGE_REDIS_SENTINEL_NAME": "misspelt"}

    message = launcher.unstarted_hub(base_settings() | settings).refusal_to_start()

    assert "knows no primary by the name in STALLAGE_REDIS_SENTINEL_NAME" in message
