"""Webhooks, read through the official Standard Webhooks verifier."""

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from books.actions import ask_payout, buy, cli_of, decide_payout, once, want_approval
from harness.market import Market
from harness.provider import Reply
from harness.waiting import wait_for


class Receiver:
    def __init__(self, launcher, account, **fields):
        self.server, self.account = launcher.provider(), account
        made = account.post("/v1/webhooks", json={"url": f"{self.server.url}/events", **fields}).ok()
        self.id, self.verifier = made["id"], Webhook(made["secret"])

    def verified(self, request):
        return self.verifier.verify(request.body, dict(request.headers))

    def events(self, count):
        """The data of each type of event, once so many have come."""
        self.server.wait_for_requests(count)
        by_type = {}
        for event in map(self.verified, self.server.requests):
            assert event["account"] == self.account.name
            by_type.setdefault(event["type"], []).append(event["data"])
        return by_type

    def delivery_when(self, field):
        deliveries = f"/v1/webhooks/{self.id}/deliveries"
        return wait_for(lambda: next((one for one in self.account.items(deliveries) if one[field]), None), field)


def ask_too_much(market):
    return want_approval(market.buyer, market.buyer.token(perCall="0.001"), market.service)


def test_each_event_arrives_once_and_signed(market, replica, launcher):
    everything = Receiver(launcher, market.buyer, lowBalance="9.99")
    only_brakes = Receiver(launcher, market.buyer, events=["token.braked"])
    bystander = Receiver(launcher, market.hub.admin.account("0.50"))
    parent = market.buyer.token(perDay="0.05", delegate=True)
    child = parent.child("1.00", brake={"repeatsPerMinute": 4})

    for _ in range(5):
        child.via(replica).call(market.service)
    approval_id = ask_too_much(market)
    market.seller.publish(market.provider.manifest(price="0.02"))
    payout = ask_payout(market.buyer, source="balance", amount="1").ok()
    decide_payout(market, payout, "paid").ok()

    events = everything.events(8)
    thresholds = sorted((data["tokenId"], data["limit"], data["percent"]) for data in events["budget.threshold"])
    assert thresholds == [(parent.id, "perDay", 50), (parent.id, "perDay", 80)]
    assert len(events["balance.low"]) == 1
    assert [(data["tokenId"], "same call" in data["reason"]) for data in events["token.braked"]] == [(child.id, True)]
    assert [data["approvalId"] for data in events["approval.wanted"]] == [approval_id]
    assert [data["serviceId"] for data in events["price.changed"]] == [market.service]
    assert sorted(data["state"] for data in events["payout.updated"]) == ["paid", "requested"]
    assert only_brakes.events(1).keys() == {"token.braked"}
    assert not list(bystander.account.items(f"/v1/webhooks/{bystander.id}/deliveries"))
    with pytest.raises(WebhookVerificationError):
        bystander.verified(everything.server.requests[0])


def test_a_failed_delivery_is_sent_again_after_a_crash_and_a_new_hub_secret(launcher, store, provider):
    market = Market.open(launcher.hub(store), provider)
    hub, receiver, elsewhere = market.hub, Receiver(launcher, market.buyer), launcher.provider()
    receiver.server.default = Reply(307, headers={"Location": elsewhere.url})
    ask_too_much(market)
    assert "307" in receiver.delivery_when("lastFailure")["lastFailure"]

    hub.kill()
    receiver.server.default = Reply(204)
    hub.env |= {"STALLAGE_PREVIOUS_SECRETS": hub.env["STALLAGE_SECRET"], "STALLAGE_SECRET": "another secret, " * 3}
    hub.start()

    assert receiver.delivery_when("delivered")["attempts"] >= 2
    first, *_, last = receiver.server.requests
    assert first.headers["webhook-id"] == last.headers["webhook-id"]
    assert receiver.verified(first) == receiver.verified(last)
    assert not elsewhere.requests


def test_an_event_is_not_lost_when_the_hub_dies_right_after_its_cause(launcher, store, provider):
    market = Market.open(launcher.hub(store), provider)
    receiver = Receiver(launcher, market.buyer, events=["budget.threshold"])
    buy(market, market.buyer.token("0.02"))

    market.hub.restart()

    assert receiver.events(1)["budget.threshold"][0]["percent"] == 50


def test_the_cli_manages_webhooks_and_shows_the_secret_once(market):
    cli = cli_of(market.buyer)

    made = cli.json("webhook", "create", market.provider.url, "--event=balance.low", "--low-balance=2")

    assert made.pop("secret").startswith("whsec_")
    assert cli.json("webhook", "list")["items"] == [made]
    assert cli.json("webhook", "deliveries", made["id"])["items"] == []
    cli.output("webhook", "delete", made["id"])
    assert cli.json("webhook", "list")["items"] == []


def test_one_key_makes_one_webhook(market):
    def create(path):
        return market.buyer.post("/v1/webhooks", json={"url": market.provider.url + path}, headers=once("hook"))

    assert create("/a").ok() == create("/a").ok()
    assert create("/b").error["code"] == "idempotency_conflict"


def test_a_webhook_needs_an_allowed_address_and_known_events(launcher, provider):
    account = launcher.hub(STALLAGE_UPSTREAM_ALLOW="127.0.0.1/32").admin.account()

    for fields, said in [
        ({"url": f"http://127.0.0.2:{provider.port}"}, "private address"),
        ({"url": f"ftp://127.0.0.1:{provider.port}"}, "https://"),
        ({"url": provider.url, "events": ["balance.high"]}, "balance.low"),
    ]:
        assert said in account.post("/v1/webhooks", json=fields).error["message"]
