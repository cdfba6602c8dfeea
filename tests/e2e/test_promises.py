"""One test for each of the hub's nine promises."""

from collections import Counter
from decimal import Decimal

from harness.accounts import funds
from harness.market import Market
from harness.mcp import outcomes
from harness.provider import ECHO_TOOL, Reply

SECRET = "provider-secret-77b1e0"


def test_no_overspend(market, replica):
    def race(*tokens):
        spenders = [token.via(hub) for token in tokens for hub in [market.hub, replica]] * 15
        return outcomes(spender.send_call(market.service) for spender in spenders)

    parent = market.buyer.token("0.07", delegate=True)
    poor = market.hub.admin.account("0.04")

    assert race(market.buyer.token("0.05")) == {"ok": 5, "budget_exceeded": 25}
    assert race(parent.child("0.05"), parent.child("0.05")) == {"ok": 7, "budget_exceeded": 53}
    assert race(poor.token(), poor.token()) == {"ok": 4, "insufficient_balance": 56}
    assert len(market.provider.requests) == 16
    assert (market.buyer.funds(), poor.funds()) == (funds("9.88"), funds("0"))


def test_no_result_no_charge(market):
    token, service, provider = market.token, market.service, market.provider
    impatient = market.publish("impatient", timeoutMs=100)

    assert token.call(service, {"text": 5}).outcome == "invalid_arguments"
    assert token.call(service, maxPrice="0.001").outcome == "price_too_high"
    for reply in [Reply(500), Reply(json={"half": 1}, cut_off=True), Reply(body=bytes(9 << 20))]:
        provider.script(reply)
        assert token.call(service).outcome == "upstream_error"
    with provider.stalled():
        assert token.call(impatient).outcome == "upstream_timeout"
    market.assert_spent("0")

    token.call(service).ok()
    market.assert_spent("0.01")


def test_one_key_one_charge(market, replica):
    def send(hub):
        return market.token.via(hub).send_call(market.service, {"text": "once"}, idempotencyKey="k")

    with market.provider.stalled():
        during = [send(hub) for hub in [market.hub, replica] * 5]
        market.provider.wait_for_requests(1)
    results = [call.wait() for call in during] + [send(hub).wait() for hub in [market.hub, replica]]

    assert [result.ok()["response"] for result in results] == [{"echo": {"text": "once"}}] * 12
    assert len({result.data["chargeId"] for result in results}) == 1
    assert market.token.call(market.service, {"text": "twice"}, idempotencyKey="k").outcome == "idempotency_conflict"
    assert len(market.provider.requests) == 1
    market.assert_spent("0.01")

    market.token.call(market.service, {"text": "once"}).ok()
    market.assert_spent("0.02")


def test_the_books_balance(launcher, store, provider):
    market = Market.open(launcher.hub(store, STALLAGE_FEE_BPS="250"), provider, price="0.000999")
    provider.script(*[Reply(500), Reply(json={})] * 4)

    calls = [market.token.send_call(market.service) for _ in range(24)]
    paid = [result for call in calls if not (result := call.wait()).is_error]

    assert sum(int(result.settlement["amount"]) for result in paid) == 20 * 999
    assert market.token.remaining() == 1 - Decimal("0.019980")
    assert market.buyer.funds() == funds("9.980020")
    # 2.5 % of 999 is 24.975, so each fee is 24.
    assert market.seller.funds() == funds(earned="0.019500")
    charges = {charge["id"]: charge["amount"] for charge in market.buyer.charges(at_least=20)}
    assert charges == {result.data["chargeId"]: "0.000999" for result in paid}
    market.hub.admin.assert_books_balance()


def test_stop_means_stop(market, replica):
    def outcomes_everywhere(token):
        return {token.via(hub).call(market.service).outcome for hub in [market.hub, replica]}

    parent = market.buyer.token(delegate=True)
    child = parent.child("0.50")
    assert outcomes_everywhere(child) == outcomes_everywhere(market.token) == {"ok"}

    market.buyer.delete(f"/v1/tokens/{parent.id}").ok()
    assert outcomes_everywhere(parent) == outcomes_everywhere(child) == {"token_revoked"}

    market.seller.post("/v1/services/mock/pause").ok()
    assert outcomes_everywhere(market.token) == {"service_paused"}
    market.seller.post("/v1/services/mock/resume").ok()

    for account, refusal in [(market.buyer, "account_suspended"), (market.seller, "service_paused")]:
        assert outcomes_everywhere(market.token) == {"ok"}
        market.hub.admin.post(f"/v1/accounts/{account.name}/suspend").ok()
        assert outcomes_everywhere(market.token) == {refusal}
        market.hub.admin.post(f"/v1/accounts/{account.name}/resume").ok()
    assert len(market.provider.requests) == 8


def test_crashes_lose_nothing(crashes, store):
    market = crashes[store].market

    market.assert_spent("0.01")

    market.token.call(market.service, idempotencyKey="done").ok()
    market.token.call(market.service, idempotencyKey="cut-0").ok()
    market.assert_spent("0.02")
    market.hub.admin.assert_books_balance()


def test_tenants_are_apart(market):
    stranger = market.hub.admin.account()
    charge_id = market.token.call(market.service).ok()["chargeId"]
    market.buyer.charges(at_least=1)

    assert stranger.charges() == list(stranger.items("/v1/tokens")) == []
    assert stranger.delete(f"/v1/tokens/{market.token.id}").status == 404
    assert stranger.token().call(market.service).outcome == "insufficient_balance"
    assert stranger.publish(market.provider.manifest(price="0.50")) != market.service
    assert market.token.get(f"/v1/charges/{charge_id}").status == 200
    for outsider in [stranger, stranger.token(), market.buyer.token()]:
        assert outsider.get(f"/v1/charges/{charge_id}").status == 404
    for tenant in [stranger, market.token]:
        refusals = [
            tenant.post("/v1/accounts", json={"name": "intruder"}),
            tenant.post(
                f"/v1/accounts/{stranger.name}/credits", json={"amount": "1"}, headers={"Idempotency-Key": "k"}
            ),
            tenant.get("/v1/audit"),
            tenant.get("/metrics"),
        ]
        assert {refusal.status for refusal in refusals} <= {401, 403}
    refusals = [
        market.token.get("/v1/account"),
        market.token.post("/v1/tokens", json={"limit": "0.01"}),
        market.token.put("/v1/services/mock", json=market.provider.manifest()),
    ]
    assert {refusal.status for refusal in refusals} <= {401, 403}

    market.token.call(market.service).ok()
    market.assert_spent("0.02")


def test_secrets_stay_put(market, launcher, postgres, store):
    auth = {"header": "X-Api-Key", "secret": SECRET}
    service = market.publish("keyed", auth=auth)
    market.provider.script(*(Reply(status, {"youSent": SECRET}, {"ETag": SECRET}) for status in [200, 200, 500]))

    proxied = market.token.proxy(service)
    shown = [
        proxied.text + str(proxied.headers),
        market.token.call(service, idempotencyKey="stored").raw,
        market.token.call(service).raw,
        market.token.tool("describe_service", serviceId=service).ok(),
        market.seller.get("/v1/services/keyed").ok(),
    ]

    assert Counter(sent.headers["X-Api-Key"] for sent in market.provider.requests) == {SECRET: 3}
    assert not any(market.token.jwt in str(sent) for sent in market.provider.requests)
    assert SECRET not in str(shown)
    at_rest = market.hub.flushed_log() + "".join(
        f.read_text("latin-1") for f in market.hub.data_dir.rglob("*") if f.is_file()
    )
    if store == "redis":
        at_rest += postgres().dump(market.hub.env["STALLAGE_DATABASE_URL"])
    assert service in at_rest
    assert [text for text in [SECRET, market.buyer.api_key, market.token.jwt] if text in at_rest] == []

    elsewhere = launcher.provider()
    assert market.seller.put_service(elsewhere.manifest(name="keyed")).status == 400
    assert market.seller.put_service(elsewhere.manifest(url=f"http://[::1]:{elsewhere.port}")).status == 400
    assert elsewhere.connection_count == 0


def test_no_surprise_price(market, replica):
    dear = market.publish("dear", price="1.000001")
    assert market.buyer.token("5").call(dear).outcome == "price_too_high"
    assert market.buyer.token("5", perCall="2").call(dear).outcome == "ok"
    assert market.buyer.token(perCall="0.009").call(market.service).outcome == "price_too_high"
    assert market.token.call(market.service, maxPrice="0.009999").outcome == "price_too_high"
    assert market.token.call(market.service, maxPrice="0.01").outcome == "ok"

    def prices():
        return {market.token.via(hub).call(market.service).ok()["amountUsdc"] for hub in [market.hub, replica]}

    market.publish("mock", price="0.20")
    assert prices() == {"0.010000"}
    market.publish("mock", tools=[{**ECHO_TOOL, "price": "0.20"}])
    assert prices() == {"0.010000"}
    market.publish("mock", price="0.005")
    assert prices() == {"0.005000"}
