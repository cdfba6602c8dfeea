"""A call with no key, whose replica dies between the charge and the answer."""

from threading import Event

import pytest

from harness.provider import Reply
from harness.waiting import wait_for
from level.stage import HOLDS, HOUR, MINUTE, NOON


@pytest.mark.parametrize("size", [100, 6_000_000])
def test_its_result_is_fetched_by_its_charge_and_is_not_refunded(open_stage, launcher, size):
    stage = open_stage(at=NOON)
    market, link = stage.market(), launcher.fault_proxy(stage.redis)
    market.provider.default = result = Reply(body=b"x" * size, headers={"Content-Type": "text/plain"})
    victim = launcher.replica_of(stage.hub, STALLAGE_REDIS_URL=link.url)
    charging, killed = Event(), Event()
    launcher.callback(killed.set)
    link.on_request = lambda request: charging.set() if b'{"undelivered":' in request else None
    link.on_reply = lambda reply: reply if not charging.is_set() or killed.wait() else b""

    call = market.token.via(victim).send_proxy(market.service)
    wait_for(lambda: "d:" in stage.redis.execute("HKEYS", HOLDS), "the charge")
    victim.kill()
    killed.set()

    with pytest.raises(ConnectionError):
        call.wait()
    (charge,) = market.buyer.charges(at_least=1)
    stage.clock.advance(2 * MINUTE)
    stage.advance(HOUR)
    stage.rebuild()
    assert market.token.get(f"/v1/charges/{charge['id']}/result").body == result.body
    assert stage.hub.metric("stallage_results_refunded_total") == 0
    market.assert_spent("0.01")
