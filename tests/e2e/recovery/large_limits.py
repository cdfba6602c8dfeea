"""Limits that take long to reach. pytest runs these only when it is given this file by name."""

import http.client
import resource
import socket
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from decimal import Decimal
from itertools import repeat
from threading import Event

import pytest

from books.actions import want_approval
from console.people import PASSWORD, Person
from harness.http import Response
from harness.hub import Hub
from harness.launcher import Launcher
from harness.market import Market
from harness.ports import LOOPBACK
from harness.provider import ECHO_TOOL, Reply
from harness.waiting import wait_for
from providers.streams import EVENT_STREAM, Stream, event

AT_ONCE = 8
MINUTE = 60

pytestmark = pytest.mark.timeout(20 * MINUTE)


def statuses(count: int, send: Callable[[int], Response]) -> Counter[int]:
    with ThreadPoolExecutor(AT_ONCE) as pool:
        return Counter(pool.map(lambda number: send(number).status, range(count)))


def test_an_account_lists_2000_services(capped: Market) -> None:
    def publish(number: int) -> Response:
        return capped.buyer.put_service(capped.provider.manifest(name=f"s{number}"))

    assert statuses(2000, publish) == {200: 2000}
    assert publish(2000).error["code"] == "limit_reached"


def test_an_account_lists_200000_tools(capped: Market) -> None:
    tools = [ECHO_TOOL | {"name": f"t{number}", "path": f"/{number}"} for number in range(5000)]
    for number in range(40):
        capped.buyer.publish(capped.provider.manifest(name=f"s{number}", tools=tools))
    assert capped.buyer.put_service(capped.provider.manifest()).error["code"] == "limit_reached"


def test_an_account_has_4000_services_with_those_it_deleted(capped: Market) -> None:
    def publish(number: int) -> Response:
        return capped.buyer.put_service(capped.provider.manifest(name=f"s{number}"))

    def publish_and_delete(number: int) -> Response:
        publish(number).ok()
        return capped.buyer.delete(f"/v1/services/s{number}")

    assert max(statuses(4000, publish_and_delete)) < 300
    refusal = publish(4000).error
    assert (refusal["code"], "deleted" in refusal["message"]) == ("limit_reached", True)
    publish(0).ok()


def test_an_account_has_200_members_and_the_next_invitation_waits_for_room(capped: Market) -> None:
    def invite() -> str:
        return str(capped.buyer.post("/v1/invitations", json={}).ok()["url"])

    def join(link: str) -> Response:
        """One address may join 60 times a minute, so this waits its turn."""
        person = Person(capped.hub)

        def submit() -> Response | None:
            answer = person.submit(link, "join", email=person.email, password=PASSWORD)
            return None if answer.status == 429 else answer

        return wait_for(submit, "a turn to join")

    assert {join(invite()).status for _ in range(200)} == {303}
    assert "200 members" in join(link := invite()).text
    capped.buyer.delete(f"/v1/members/{next(capped.buyer.items('/v1/members'))['id']}").ok()
    assert join(link).status == 303


def test_an_account_has_50000_live_tokens(capped: Market) -> None:
    def create(_: int) -> Response:
        return capped.buyer.post("/v1/tokens", json={"limit": "1"})

    # The buyer begins with one.
    assert statuses(49_999, create) == {201: 49_999}
    assert "50000 tokens" in create(0).error["message"]
    capped.token.call(capped.service).ok()
    capped.buyer.delete(f"/v1/tokens/{capped.token.id}").ok()
    create(0).ok()


def test_two_replicas_at_once_make_no_more_than_50000_live_tokens(redis_hub: Hub, redis_replica: Hub) -> None:
    account = redis_hub.admin.account()
    clients = [account, account.via(redis_replica)]

    def create(number: int) -> Response:
        return clients[number % 2].post("/v1/tokens", json={"limit": "1"})

    assert statuses(50_020, create)[201] == 50_000


def test_two_replicas_at_once_let_no_more_than_200_members_join(launcher: Launcher) -> None:
    hub = launcher.hub("redis")
    account = hub.admin.account()
    # Each replica lets one address join 60 times a minute.
    hubs = [hub, *(launcher.replica_of(hub) for _ in range(3))]

    def join(number: int) -> Response:
        person = Person(hubs[number % len(hubs)])
        link = account.post("/v1/invitations", json={}).ok()["url"]
        return person.submit(link, "join", email=person.email, password=PASSWORD)

    assert statuses(216, join)[303] == len(list(account.items("/v1/members"))) == 200


def test_an_account_makes_100000_tokens_a_day(capped: Market) -> None:
    """The count begins anew at midnight UTC, so this fails if it runs across it."""

    def create(_: int) -> Response:
        return capped.buyer.post("/v1/tokens", json={"limit": "1", "expiresInSeconds": 1})

    assert statuses(99_999, create) == {201: 99_999}
    assert "100000 tokens a day" in create(0).error["message"]
    capped.token.call(capped.service).ok()
    capped.seller.token()


def test_a_replica_has_16384_calls_in_flight_or_two_fifths_of_its_open_files(capped: Market) -> None:
    files, _ = resource.prlimit(capped.hub.pid, resource.RLIMIT_NOFILE)
    cap = min(16_384, files * 2 // 5)

    def leave_calls(made: int, port: int) -> Market:
        """The buyer's connections are closed, and the calls go on."""
        count, url = min(1024, cap - made), f"http://{LOOPBACK}:{port}"
        market = Market.open(capped.hub, capped.provider, url=url, price="0.0001", timeoutMs=120_000)
        calls = [market.token.send_proxy(market.service) for _ in range(count)]
        # A REST request takes a place too, so none is made until the last call has its own.
        wait_for(lambda: capped.hub.metric("stallage_calls_in_flight") == made + count, "the calls")
        wait_for(lambda: market.buyer.funds().held == count * Decimal("0.0001"), "the holds")
        for call in calls:
            call.close()
        return market

    with ExitStack() as stack:
        # Providers that never accept: the kernel keeps their connections waiting.
        markets = []
        for made in range(0, cap, 1024):
            listener = stack.enter_context(socket.create_server((LOOPBACK, 0), backlog=2048))
            markets.append(leave_calls(made, listener.getsockname()[1]))
        assert "too many calls in flight" in capped.token.call(capped.service).error["message"]
    for market in markets:
        market.assert_spent("0")
    capped.token.call(capped.service).ok()
    capped.assert_spent("0.01")


def test_4096_repeats_wait_for_their_first_call(capped: Market) -> None:
    service, key = capped.publish("slow", timeoutMs=120_000), {"Idempotency-Key": "one"}
    with capped.provider.stalled():
        first = capped.token.send_proxy(service, headers=key)
        capped.provider.wait_for_requests(1)
        repeats = [capped.token.send_proxy(service, headers=key) for _ in range(4096 + 10)]
        wait_for(lambda: sum(call.answered for call in repeats) >= 10, "the refusals")
    charge = first.wait().headers["X-Charge-Id"]
    replies = (call.wait() for call in repeats)
    seen = Counter(reply.headers["X-Charge-Id"] if reply.status == 200 else reply.error["code"] for reply in replies)
    assert seen == {charge: 4096, "call_in_progress": 10}
    assert len(capped.provider.requests) == 1
    capped.assert_spent("0.01")


def wait_for_holds(market: Market, minutes: int) -> None:
    wait_for(lambda: market.buyer.funds().held == 0, "the holds to close", minutes * MINUTE)


def test_a_buyer_who_reads_nothing_of_a_stream_is_gone_after_a_minute(capped: Market) -> None:
    capped.provider.script(Stream(headers=EVENT_STREAM, pieces=repeat(event("e" * 65_536))))
    reply = capped.token.send_proxy(capped.service).stream()
    wait_for_holds(capped, minutes=2)
    with pytest.raises(http.client.IncompleteRead):
        reply.read()
    capped.assert_spent("0.01")


def test_a_stream_is_cut_by_a_silence_past_its_timeout(capped: Market) -> None:
    rest = Event()
    capped.provider.script(Stream(headers=EVENT_STREAM, pieces=[event("first"), rest, event("late")]))
    with pytest.raises(http.client.IncompleteRead) as cut:
        capped.token.proxy(capped.publish("silent", timeoutMs=3000))
    rest.set()
    assert cut.value.partial == event("first")
    capped.assert_spent("0.01")


def test_a_stream_is_cut_after_ten_minutes(capped: Market) -> None:
    def ticks() -> Iterator[bytes]:
        for second in range(11 * MINUTE):
            yield event(second)
            time.sleep(1)

    capped.provider.script(Stream(headers=EVENT_STREAM, pieces=ticks()))
    with pytest.raises(http.client.IncompleteRead) as cut:
        capped.token.proxy(capped.service)
    assert event(9 * MINUTE) in cut.value.partial
    capped.assert_spent("0.01")


def test_after_15_minutes_a_pending_job_is_asked_about_a_last_time(capped: Market) -> None:
    pending = Reply(202, {}, {"X-Payment-Status": "pending"})
    capped.provider.script(pending, pending)
    capped.provider.default = lambda request: Reply(json="done") if request.json["text"] == "ends" else pending
    for job in ("ends", "never ends"):
        assert capped.token.call(capped.service, {"text": job}, idempotencyKey=job).ok()["status"] == "PAYMENT_PENDING"
    wait_for_holds(capped, minutes=17)
    assert capped.token.call(capped.service, {"text": "ends"}, idempotencyKey="ends").ok()["response"] == "done"
    assert len(capped.provider.requests) == 4
    capped.assert_spent("0.01")


def test_a_reply_is_kept_for_15_minutes(capped: Market) -> None:
    def outcome() -> str:
        return capped.token.call(capped.service, idempotencyKey="one").outcome

    assert [outcome(), outcome()] == ["ok", "ok"]
    wait_for(lambda: outcome() == "reply_expired", "the reply to expire", 17 * MINUTE)
    capped.assert_spent("0.01")


def test_a_body_has_a_minute_to_arrive(capped: Market) -> None:
    call = capped.token.send_proxy(capped.service, body="{", headers={"Content-Length": "2"})
    wait_for(lambda: call.answered, "the refusal", 2 * MINUTE)
    assert "did not arrive whole" in call.wait().error["message"]
    assert capped.provider.requests == []


def test_a_description_has_a_minute_to_be_fetched(capped: Market) -> None:
    with capped.provider.stalled():
        job = capped.seller.send("POST", "/v1/imports", json={"name": "a", "price": "1", "source": capped.provider.url})
        wait_for(lambda: job.answered, "the refusal", 2 * MINUTE)
    assert job.wait().error["code"] == "invalid_arguments"
    assert len(capped.provider.requests) == 1


def test_an_idle_connection_is_closed_after_75_seconds(capped: Market) -> None:
    connection = http.client.HTTPConnection(LOOPBACK, capped.hub.port, timeout=2 * MINUTE)
    connection.request("GET", "/readyz")
    connection.getresponse().read()
    with connection.sock as idle:
        assert idle.recv(1) == b""


def test_a_provider_has_10_seconds_to_connect(capped: Market) -> None:
    # One connection fills this listener's queue, so the hub's is never answered.
    with socket.create_server((LOOPBACK, 0), backlog=0) as listener, socket.create_connection(listener.getsockname()):
        service = capped.publish("full", url=f"http://{LOOPBACK}:{listener.getsockname()[1]}", timeoutMs=120_000)
        assert capped.token.call(service).outcome in ("upstream_error", "upstream_timeout")
    capped.assert_spent("0")


def test_a_webhook_has_10_seconds_to_answer(capped: Market) -> None:
    capped.buyer.post("/v1/webhooks", json={"url": capped.provider.url, "events": ["approval.wanted"]}).ok()
    with capped.provider.stalled():
        want_approval(capped.buyer, capped.buyer.token(perCall="0.001"), capped.service)
        capped.provider.wait_for_requests(2)
    assert len({request.headers["webhook-id"] for request in capped.provider.requests}) == 1
