"""An account's limits hold when its requests arrive together."""

from concurrent.futures import ThreadPoolExecutor

import pytest


@pytest.mark.parametrize(
    ("path", "room", "body"),
    [
        ("/v1/webhooks", 10, lambda market: {"url": market.provider.url}),
        ("/v1/keys", 99, lambda _: {}),
        ("/v1/payouts", 20, lambda _: {"amount": "0.01", "source": "balance"}),
    ],
    ids=["webhooks", "keys", "payouts"],
)
def test_parallel_requests_stay_within_a_limit(market, path, room, body):
    sent = [market.buyer.send("POST", path, json=body(market)) for _ in range(300)]
    assert 0 < [request.wait().status for request in sent].count(201) <= room


@pytest.mark.parametrize(
    ("path", "room", "body"),
    [
        ("/v1/webhooks", 10, lambda provider: {"url": provider.url}),
        ("/v1/keys", 99, lambda _: {}),
        ("/v1/invitations", 200, lambda _: {}),
        ("/v1/payouts", 20, lambda _: {"amount": "0.01", "source": "balance"}),
    ],
    ids=["webhooks", "keys", "invitations", "payouts"],
)
def test_requests_to_two_replicas_at_once_fill_a_limit_exactly(redis_hub, redis_replica, provider, path, room, body):
    # Only the race for the last place can go wrong, so the small limits are filled several times.
    for _ in range(max(1, 60 // room)):
        account = redis_hub.admin.account("1")
        hubs = (redis_hub, redis_replica) * (room // 2 + 4)

        with ThreadPoolExecutor(8) as pool:
            answers = list(pool.map(lambda client: client.post(path, json=body(provider)), map(account.via, hubs)))

        assert {answer.error["code"] for answer in answers if answer.status != 201} == {"limit_reached"}
        assert [answer.status for answer in answers].count(201) == room
