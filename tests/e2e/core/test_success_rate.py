"""The success rate ranks search results, so only buyers' calls count in it."""

from harness.provider import Reply
from harness.waiting import wait_for


def test_a_providers_test_calls_do_not_raise_its_success_rate(embedded_market):
    market = embedded_market
    for _ in range(5):
        market.seller.post("/v1/services/mock/test", json={"tool": "echo"}).ok()
    market.provider.script(Reply(500))

    assert [market.token.call(market.service).outcome for _ in range(2)] == ["upstream_error", "ok"]

    def rate():
        [service] = market.seller.items("/v1/services")
        return service["successRate"]

    wait_for(lambda: rate() == 0.5, "a rate of one success in two calls")
