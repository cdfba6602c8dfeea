"""Only a call that succeeds uses up a trial."""

from harness.provider import Reply


def test_a_trial_is_still_free_after_parallel_calls_that_failed(market):
    service = market.publish("trial", trialCalls=1)
    market.provider.script(Reply(500), Reply(500))
    with market.provider.stalled():
        calls = [market.token.send_call(service) for _ in range(2)]
        market.provider.wait_for_requests(2)
    assert [call.wait().outcome for call in calls] == ["upstream_error"] * 2
    market.assert_spent("0")

    assert [market.token.call(service).ok()["amountUsdc"] for _ in range(2)] == ["0.000000", "0.010000"]
    market.assert_spent("0.01")
