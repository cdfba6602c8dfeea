"""Days of the same traffic leave Redis and the hub at the same size."""

from harness.mcp import Agent
from harness.provider import Reply
from harness.waiting import wait_for
from level.stage import DAY, FILTER_BUCKETS, HOUR, KB, MINUTE, NOON, STATE, buy_all
from recovery.resources import memory_mb

DAYS, CALLS_A_DAY, TOKENS_A_DAY = 7, 400, 40
WARM_UP_DAYS = 3


def trade_for_a_day(stage, market, day):
    stage.hub.admin.credit(market.buyer.name, "1").ok()
    new_token = {"limit": "1", "expiresInSeconds": HOUR.seconds}
    requests = [market.buyer.send("POST", "/v1/tokens", json=new_token) for _ in range(TOKENS_A_DAY)]
    tokens = [Agent(stage.hub.url, request.wait().ok()["token"]) for request in requests]
    buy_all(tokens[n % TOKENS_A_DAY].send_call(market.service, idempotencyKey=f"{day} {n}") for n in range(CALLS_A_DAY))
    stage.advance(DAY + 10 * MINUTE)
    wait_for(lambda: len(stage.state_names("t:", "o:")) == 2, "only the two markets' own tokens to be left")
    wait_for(lambda: stage.count("journal WHERE kind = 'charge'") == 0, "the day to be packed")
    stage.settle()


def test_redis_and_the_hub_stay_level_for_a_week(open_stage):
    stage = open_stage(at=NOON)
    market = stage.market(price="0.001")
    market.provider.default = Reply(json={"text": "x" * 30 * KB})
    stage.add_used_keys(FILTER_BUCKETS)
    days = []

    for day in range(DAYS):
        trade_for_a_day(stage, market, day)
        fields = int(stage.redis.execute("HLEN", STATE))
        days.append({"fields": fields, "redis": stage.redis_bytes(), "hub": memory_mb(stage.hub)})

    warm, last = days[WARM_UP_DAYS - 1], days[-1]
    assert last["fields"] == warm["fields"], days
    # Four more days of keys' records would take over 400 kB, and their replies 48 MB.
    assert last["redis"] < warm["redis"] + 32 * KB, days
    assert last["hub"] < warm["hub"] + 30, days
    assert stage.hub.metric("stallage_results_refunded_total") == 0
    stage.assert_others_are_served()
    stage.assert_both_audits_balance()
