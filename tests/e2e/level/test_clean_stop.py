"""A hub that is stopped in good order leaves no delivered result looking lost."""

from harness.provider import Reply
from harness.waiting import wait_for
from level.stage import HOUR, NOON, buy_all


def test_delivered_results_are_not_refunded_after_an_hours_downtime(open_stage, store):
    stage = open_stage(store, at=NOON)
    market = stage.market()
    buy_all(market.token.send_call(market.service, idempotencyKey=f"key {n}") for n in range(100))

    assert stage.hub.stop() == 0
    stage.clock.advance(HOUR)
    stage.hub.start()

    # A pending job shows in the gauge once the job that looks for lost results has made its round.
    other = stage.market()
    for held in (1, 2):
        other.provider.script(Reply(202, {}, {"X-Payment-Status": "pending"}))
        other.token.call(other.service, idempotencyKey=f"job {held}").ok()
        wait_for(lambda held=held: stage.hub.metric("stallage_open_holds") == held, "a round of the expiry job")
    assert stage.hub.metric("stallage_results_refunded_total") == 0
    market.assert_spent("1.00")
