"""Who reaches a service: private listings, the operator's review, and the provider's own limits."""

import time

import pytest

from harness.accounts import Account, unique_name
from harness.market import Market
from harness.mcp import outcomes
from harness.waiting import wait_for
from providers.shop import own_endpoint


@pytest.fixture(scope="module")
def open_hub(shared_launcher):
    return shared_launcher.hub(STALLAGE_SIGNUP="open")


@pytest.fixture
def applicant(open_hub, provider):
    """A seller who signed up alone, and whose first service waits for review."""
    created = open_hub.post("/v1/accounts", json={"name": unique_name("new")}).ok()
    seller, buyer = Account(open_hub.url, created["name"], created["apiKey"]), open_hub.admin.account("10.00")
    return Market(open_hub, provider, seller, seller.publish(provider.manifest()), buyer, buyer.token())


def review(market, verdict, version, **fields):
    return market.hub.admin.post(f"/v1/reviews/{market.service}/{verdict}", json={"version": version, **fields})


def waiting(market):
    return [item for item in market.hub.admin.items("/v1/reviews") if item["id"] == market.service]


def test_a_private_service_exists_only_for_its_named_accounts(embedded_market):
    market, word = embedded_market, unique_name("word")[5:]
    service = market.publish("hidden", description=word, visibility="private", accounts=[market.buyer.name], price="0")
    assert market.token.call(service).outcome == "ok"
    assert [found["id"] for found in market.token.tool("list_services", query=word).ok()["services"]] == [service]
    for outsider in (market.hub.admin.account("1").token(), market.hub.anonymous):
        assert outsider.tool("list_services", query=word).ok()["services"] == []
        assert service not in {listed["id"] for listed in outsider.items("/v1/catalog", limit=50)}
        assert outsider.tool("describe_service", serviceId=service).outcome == "unknown_service"
        assert outsider.call(service).outcome == "unknown_service"
        assert outsider.proxy(service).error["code"] == "unknown_service"
        assert "error" in own_endpoint(outsider, service).send_rpc("tools/list").wait().json
    assert len(market.provider.requests) == 1


def test_an_account_taken_off_the_list_is_refused_at_once_on_every_replica(market, replica):
    service = market.publish("mock", visibility="private", accounts=[market.buyer.name])
    assert market.token.via(replica).call(service).outcome == "ok"
    market.publish("mock", visibility="private")
    assert market.token.via(replica).call(service).outcome == "unknown_service"


def test_a_new_service_is_sold_only_once_the_operator_approves(applicant):
    assert applicant.token.call(applicant.service).outcome == "unknown_service"
    assert applicant.seller.post("/v1/services/mock/test", json={"tool": "echo"}).ok()["status"] == 200
    assert applicant.seller.post(f"/v1/reviews/{applicant.service}/approve", json={"version": 1}).status == 403
    assert [item["isNew"] for item in waiting(applicant)] == [True]
    review(applicant, "approve", 1).ok()
    assert (applicant.token.call(applicant.service).outcome, waiting(applicant)) == ("ok", [])


def test_a_rejection_tells_the_provider_why(applicant):
    review(applicant, "reject", 1, reason="No description").ok()
    shown = applicant.seller.get("/v1/services/mock").ok()
    assert (shown["state"], shown["rejectedBecause"]) == ("rejected", "No description")
    assert applicant.token.call(applicant.service).outcome == "unknown_service"


def test_a_change_of_host_or_price_waits_while_the_old_version_sells(applicant, launcher):
    review(applicant, "approve", 1).ok()
    applicant.publish("mock", description="Only words changed")
    assert waiting(applicant) == []
    moved = launcher.provider()
    applicant.publish("mock", price="0.005")
    applicant.publish("mock", price="0.005", url=moved.url)
    assert (applicant.token.call(applicant.service).ok()["amountUsdc"], moved.requests) == ("0.010000", [])
    assert any(moved.url in line for line in waiting(applicant)[0]["difference"])
    assert review(applicant, "approve", 3).error["code"] == "conflict"
    review(applicant, "approve", 4).ok()
    assert (applicant.token.call(applicant.service).ok()["amountUsdc"], len(moved.requests)) == ("0.005000", 1)


def test_a_providers_concurrency_holds_across_replicas(market, replica):
    service, tokens = market.publish("narrow", concurrency=2), [market.token, market.token.via(replica)]
    with market.provider.stalled():
        running = [token.send_call(service) for token in tokens]
        market.provider.wait_for_requests(2)
        assert [token.call(service).outcome for token in tokens] == ["rate_limited"] * 2
    assert outcomes(running) == {"ok": 2}
    assert outcomes(token.send_call(service) for token in tokens) == {"ok": 2}
    market.assert_spent("0.04")


def test_a_providers_rate_holds_across_replicas_and_buyers(market, replica):
    tokens = [market.token, market.hub.admin.account("1").token().via(replica)]

    def burst_within_one_minute():
        service, minute = market.publish(unique_name("slow"), ratePerMinute=3), time.time() // 60
        seen = outcomes(token.send_call(service) for token in tokens * 4)
        return seen if time.time() // 60 == minute else None

    assert wait_for(burst_within_one_minute, "a burst within one minute") == {"ok": 3, "rate_limited": 5}
