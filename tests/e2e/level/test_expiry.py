"""Logs and deliveries expire, and money does not."""

from books.actions import actions, ask_payout, buy
from harness.waiting import wait_for
from level.stage import DAY, NOON


def test_deliveries_go_after_35_days_and_changes_after_400(open_stage, launcher, store):
    stage = open_stage(store, at=NOON)
    market = stage.market()
    buyer, charge = market.buyer, buy(market)
    webhook = buyer.post("/v1/webhooks", json={"url": launcher.provider().url}).ok()
    ask_payout(buyer, source="balance", amount="1").ok()

    def delivered():
        return [one["delivered"] for one in buyer.items(f"/v1/webhooks/{webhook['id']}/deliveries")]

    def go_to_day(number):
        """Waits for a round of housekeeping, which shows by taking an invitation that has expired."""
        buyer.post("/v1/invitations").ok()
        stage.advance(NOON + number * DAY - stage.clock.now(), restart=True)
        wait_for(lambda: stage.count(f"invitations WHERE account = '{buyer.name}'") == 0, "housekeeping")

    wait_for(lambda: delivered() == [True], "the delivery")
    first_changes = actions(buyer)

    go_to_day(34)
    assert delivered() == [True]
    stage.advance(2 * DAY, restart=True)
    wait_for(lambda: delivered() == [], "the delivery to go")
    go_to_day(399)
    assert actions(buyer) >= first_changes
    stage.advance(2 * DAY, restart=True)
    wait_for(lambda: actions(buyer).total() == 1, "only the change of day 36 to be left")

    assert buyer.get(f"/v1/charges/{charge}").ok()["amount"] == "0.010000"
    assert len(list(buyer.items("/v1/payouts"))) == 1
    stage.assert_both_audits_balance()
