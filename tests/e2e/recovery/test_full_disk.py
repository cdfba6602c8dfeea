"""The embedded store, when its writes fail for lack of space."""

from contextlib import ExitStack, suppress

from harness.hub import base_settings
from harness.market import Market
from recovery.resources import full_disk, outlive_failed_writes


def test_no_result_is_released_before_its_charge_is_on_disk(launcher, provider):
    hub = launcher.unstarted_hub(base_settings())
    outlive_failed_writes(hub)
    hub.start()
    market = Market.open(hub, provider)
    with ExitStack() as stall:
        stall.enter_context(provider.stalled())
        call = market.token.send_call(market.service, idempotencyKey="cut")
        provider.wait_for_requests(1)
        with full_disk(hub):
            stall.close()
            hub.wait_until(lambda: "cannot write" in hub.get("/readyz").text)
            assert market.token.call(market.service, idempotencyKey="cut").error["retryable"]
            hub.kill()
    with suppress(ConnectionError):
        assert call.wait().error["retryable"]
    hub.start()
    assert market.seller.funds().earned == 0
    hub.admin.assert_books_balance()
