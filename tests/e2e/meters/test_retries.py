"""A retry with no key is not a purchase, until a result has been delivered."""

import itertools
import threading
from dataclasses import dataclass

import pytest

from harness.market import Market
from harness.mcp import PendingCall
from harness.provider import Reply
from meters.replies import streamed
from meters.stall import METER, counted
from providers.streams import event

ASKED = {"text": "hi"}
PENDING = Reply(202, {}, {"X-Payment-Status": "pending"})


@dataclass
class Buyer:
    """Repeats one request on one route. The provider numbers its results."""

    market: Market
    route: str

    def __post_init__(self):
        numbers = itertools.count(1)
        self.market.provider.default = lambda _request: Reply(json={"result": next(numbers)})

    def send(self, token=None, arguments=ASKED):
        token = token or self.market.token
        if self.route == "proxy":
            return token.send_proxy(self.market.service, json=arguments)
        return token.send_call(self.market.service, arguments).http

    def result(self, pending):
        reply = pending.wait().ok() if self.route == "proxy" else PendingCall(pending).wait().ok()["response"]
        return reply["result"]

    def buy(self, token=None, arguments=ASKED):
        return self.result(self.send(token, arguments))

    def let_the_hub_catch_up(self):
        """Nothing shows that the hub has noticed a hang-up, so this waits for a few writes of its own."""
        for _ in range(2):
            self.market.buyer.token()

    def abandon(self, count=1, hang_up="close"):
        """The provider must be stalled."""
        before = len(self.market.provider.requests)
        calls = [self.send() for _ in range(count)]
        self.market.provider.wait_for_requests(before + count)
        for call in calls:
            getattr(call, hang_up)()
        self.let_the_hub_catch_up()

    def abandon_to_its_end(self, count=1):
        with self.market.provider.stalled():
            self.abandon(count)
        self.market.buyer.settled_funds()

    def assert_bought(self, count):
        assert len(self.market.provider.requests) == count
        self.market.assert_spent(f"0.{count:02}")


@pytest.fixture
def buyer(market, route):
    return Buyer(market, route)


@pytest.mark.parametrize("hang_up", ["close", "reset"])
def test_a_retry_joins_the_running_call_on_any_replica(buyer, replica, hang_up):
    with buyer.market.provider.stalled():
        buyer.abandon(hang_up=hang_up)
        retry = buyer.send(buyer.market.token.via(replica))
        buyer.let_the_hub_catch_up()

    assert buyer.result(retry) == 1
    buyer.assert_bought(1)


def test_a_retry_gets_the_finished_result_and_the_next_request_is_a_purchase(buyer, replica):
    buyer.abandon_to_its_end()

    assert buyer.buy(buyer.market.token.via(replica)) == 1
    buyer.assert_bought(1)
    assert [buyer.buy(), buyer.buy()] == [2, 3]
    buyer.assert_bought(3)


def test_a_buyer_who_gives_up_twice_pays_once(buyer, replica):
    with buyer.market.provider.stalled():
        buyer.abandon()
        second = buyer.send(buyer.market.token.via(replica))
        buyer.let_the_hub_catch_up()
        second.close()
        buyer.let_the_hub_catch_up()
        third = buyer.send()
        buyer.let_the_hub_catch_up()

    assert buyer.result(third) == 1
    buyer.assert_bought(1)
    assert buyer.buy() == 2


def test_a_slow_mcp_call_whose_event_stream_has_opened_is_not_yet_delivered(embedded_market):
    buyer = Buyer(embedded_market, "mcp")
    with buyer.market.provider.stalled():
        call = buyer.send()
        with call.stream() as events:
            assert events.headers["Content-Type"] == "text/event-stream"
        call.close()
        buyer.let_the_hub_catch_up()

    assert buyer.buy() == 1
    buyer.assert_bought(1)


def cancel(token, request_id=1):
    notice = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": request_id}}
    assert token.post("/mcp", json=notice, headers=token.headers).status == 202


def test_a_cancelled_mcp_call_is_abandoned_though_its_connection_stays_open(market, replica):
    buyer = Buyer(market, "mcp")
    with market.provider.stalled():
        call = buyer.send()
        market.provider.wait_for_requests(1)
        cancel(market.token)
        buyer.let_the_hub_catch_up()
        retry = buyer.send(market.token.via(replica))
        buyer.let_the_hub_catch_up()

    assert buyer.result(retry) == 1
    buyer.assert_bought(1)
    call.close()


def test_a_call_is_cancelled_only_by_its_own_token_and_id(embedded_market):
    buyer, market = Buyer(embedded_market, "mcp"), embedded_market
    with market.provider.stalled():
        call = buyer.send()
        market.provider.wait_for_requests(1)
        cancel(market.buyer.token())
        cancel(market.token, request_id=2)
        buyer.let_the_hub_catch_up()

    assert [buyer.result(call), buyer.buy()] == [1, 2]
    buyer.assert_bought(2)


def test_each_of_several_abandoned_calls_answers_one_retry(buyer, replica):
    buyer.abandon_to_its_end(5)

    retries = [buyer.send(buyer.market.token.via(hub)) for hub in [buyer.market.hub, replica] * 3]

    assert sorted(map(buyer.result, retries)) == [1, 2, 3, 4, 5, 6]
    buyer.assert_bought(6)


def test_equal_requests_whose_buyers_wait_are_separate_purchases(buyer):
    with buyer.market.provider.stalled():
        calls = [buyer.send(), buyer.send()]
        buyer.market.provider.wait_for_requests(2)

    assert sorted(map(buyer.result, calls)) == [1, 2]
    buyer.assert_bought(2)


def test_another_token_or_another_request_does_not_get_the_result(buyer):
    market = buyer.market
    buyer.abandon_to_its_end()

    others = [market.buyer.token(), market.hub.admin.account("1").token()]

    assert [*map(buyer.buy, others), buyer.buy(arguments={"text": "bye"})] == [2, 3, 4]
    assert buyer.buy() == 1


def test_a_request_with_a_key_is_no_retry_of_one_without(embedded_market):
    buyer, market = Buyer(embedded_market, "mcp"), embedded_market
    buyer.abandon_to_its_end()
    assert market.token.call(market.service, ASKED, idempotencyKey="key").ok()["response"] == {"result": 2}
    assert buyer.buy() == 1


def test_a_retry_after_a_failed_call_is_a_new_call(buyer):
    buyer.market.provider.script(Reply(500))
    buyer.abandon_to_its_end()

    assert buyer.buy() == 1
    buyer.market.assert_spent("0.01")


def test_a_retry_that_joins_a_call_which_then_fails_makes_its_own(buyer):
    buyer.market.provider.script(Reply(500))
    with buyer.market.provider.stalled():
        buyer.abandon()
        retry = buyer.send()
        buyer.let_the_hub_catch_up()

    assert buyer.result(retry) == 1
    buyer.market.assert_spent("0.01")


def test_a_retry_finishes_the_job_that_the_abandoned_call_left(buyer, replica):
    market = buyer.market
    market.provider.script(PENDING)
    with market.provider.stalled():
        buyer.abandon()
        retry = buyer.send(market.token.via(replica))
        buyer.let_the_hub_catch_up()

    assert buyer.result(retry) == 1
    assert len({request.headers["Idempotency-Key"] for request in market.provider.requests}) == 1
    market.assert_spent("0.01")
    assert buyer.buy() == 2


def test_a_retry_of_a_job_that_is_still_pending_gets_its_key(market):
    buyer = Buyer(market, "mcp")
    market.provider.script(PENDING, PENDING)
    with market.provider.stalled():
        buyer.abandon()

    pending = market.token.call(market.service, ASKED).ok()
    done = market.token.call(market.service, ASKED, idempotencyKey=pending["idempotencyKey"]).ok()

    assert (pending["status"], done["response"]) == ("PAYMENT_PENDING", {"result": 1})
    market.assert_spent("0.01")


def test_a_token_that_spent_its_last_on_the_call_still_gets_the_result(buyer):
    token = buyer.market.buyer.token("0.01")
    with buyer.market.provider.stalled():
        call = buyer.send(token)
        buyer.market.provider.wait_for_requests(1)
        call.close()
        buyer.let_the_hub_catch_up()
    buyer.market.buyer.settled_funds()

    assert buyer.buy(token) == 1


def test_a_revoked_token_gets_no_result(market):
    Buyer(market, "proxy").abandon_to_its_end()
    market.buyer.delete(f"/v1/tokens/{market.token.id}").ok()
    assert market.token.proxy(market.service, json=ASKED).status in (401, 403)


def test_a_retry_gets_the_result_after_the_service_has_changed(buyer):
    buyer.abandon_to_its_end()
    buyer.market.publish("mock", description="A new version")
    assert buyer.buy() == 1


def test_a_retry_is_marked_as_a_repeat_and_carries_the_first_charge(hub, provider):
    market = Market.open(hub, provider, meters=[METER], ceiling="0.60")
    provider.script(counted(500))
    Buyer(market, "proxy").abandon_to_its_end()

    retry = market.token.proxy(market.service, body='{ "text" : "hi" }', headers={"Content-Type": "application/json"})

    assert (retry.headers["Idempotent-Replayed"], retry.headers["X-Amount-Usdc"]) == ("true", "0.510000")
    assert [charge["id"] for charge in market.buyer.charges(1)] == [retry.headers["X-Charge-Id"]]
    market.assert_spent("0.51")


def test_a_stream_that_was_abandoned_before_it_began_is_kept_for_the_retry(market):
    pieces = [event({"text": "the goods"}), event({"text": "the rest"})]
    market.provider.script(streamed(*pieces))
    Buyer(market, "proxy").abandon_to_its_end()

    retry = market.token.proxy(market.service, json=ASKED)

    assert (retry.headers["Content-Type"], retry.body) == ("text/event-stream", b"".join(pieces))
    market.assert_spent("0.01")


def test_a_stream_that_the_buyer_began_to_read_was_delivered(market):
    buyer, first, rest = Buyer(market, "proxy"), event({"text": "the goods"}), threading.Event()
    market.provider.script(streamed(first, rest, first))
    call = buyer.send()
    assert call.stream().read(len(first)) == first
    call.reset()
    rest.set()
    market.buyer.settled_funds()

    assert buyer.buy() == 1
    buyer.assert_bought(2)
