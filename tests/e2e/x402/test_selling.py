"""A wallet pays for a call: what is refused, what is repeated, and what is never charged."""

import json
import time

import pytest

from harness.http import encode_header
from harness.provider import ECHO_TOOL, Reply
from x402.chain import USDC
from x402.relay import refusal
from x402.shop import PRICE, Shop, challenge_in, paying, rpc_reply, settlement_in

STRANGER = "0x" + "12" * 20
IDENTIFIER = "order-0123456789abcdef"


def test_one_402_serves_both_versions_and_names_the_pay_token(shop):
    unpaid = shop.hub.post(shop.path, json={})

    exact, by_token = challenge_in(unpaid)["accepts"]
    assert (exact["amount"], exact["asset"], exact["payTo"]) == ("10000", USDC, shop.site.till.address)
    assert (by_token["scheme"], by_token["network"]) == ("batch-settlement", "stallage:main")
    assert [(v1["network"], v1["maxAmountRequired"]) for v1 in unpaid.json["accepts"]] == [("base-sepolia", "10000")]
    assert shop.call().data["accepts"] == [exact, by_token]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"amount": "9999"}, "amount"),
        ({"amount": "10001"}, "amount"),
        ({"asset": STRANGER}, "asset"),
        ({"network": "eip155:8453"}, "network"),
        ({"payTo": STRANGER}, "recipient"),
        ({"scheme": "upto"}, "scheme"),
        ({"extra": {"name": "USD Coin", "version": "2"}}, "signature"),
    ],
)
def test_a_payment_on_other_terms_is_refused_before_the_provider_is_called(shop, change, cause):
    requirement = shop.challenge()["accepts"][0]
    payment = shop.wallet.sign(requirement | change)

    assert cause in challenge_in(shop.buy(payment))["error"]
    assert cause in shop.call({"x402/payment": payment}).data["error"]
    if cause != "scheme":
        assert shop.buy(payment | {"accepted": requirement}).status == 402
    assert shop.provider.requests == []
    shop.assert_sold(0)


def test_an_empty_wallet_and_an_unreadable_payment_get_a_new_challenge(shop, chain):
    assert "insufficient_balance" in challenge_in(shop.buy(chain.wallet().pay(shop.challenge())))["error"]
    for header in ["not base64", encode_header([]), encode_header(shop.payment() | {"payload": {}})]:
        assert "refused" in challenge_in(shop.hub.post(shop.path, headers={"PAYMENT-SIGNATURE": header}))["error"]
    assert shop.provider.requests == []


def test_a_forged_payment_does_not_use_up_the_nonce(shop, chain):
    payment = shop.payment()
    forged = chain.wallet().sign(payment["accepted"], **payment["payload"]["authorization"])

    assert [shop.buy(forged).status, shop.buy(payment).status] == [402, 200]
    shop.assert_sold(1)


def test_a_payment_sent_again_gets_the_stored_result_and_nothing_else(each_shop):
    shop, payment = each_shop, each_shop.payment()
    other_service = shop.seller.publish(shop.provider.manifest(name="other"))
    with shop.provider.stalled():
        lost = shop.send(payment)
        shop.provider.wait_for_requests(1)
        lost.reset()
    shop.hub.wait_until(lambda: shop.seller.funds().earned)

    again = shop.buy(payment, via=shop.site.replica)

    assert again.ok() == {"echo": {"text": "hi"}}
    assert shop.wallet.transfers == {settlement_in(again)["transaction"]: PRICE}
    elsewhere = shop.hub.post(f"/proxy/{other_service}/echo", json={"text": "hi"}, headers=paying(payment))
    assert [shop.buy(payment, "bye").error["code"], elsewhere.error["code"]] == ["idempotency_conflict"] * 2
    assert len(shop.provider.requests) == 1
    shop.assert_sold(1)


def test_one_authorization_buys_one_call_though_the_facilitator_approves_everything(each_shop):
    shop, site, payment = each_shop, each_shop.site, each_shop.payment()
    approval = Reply(json={"isValid": True, "success": True, "transaction": "0x01"})

    with site.facilitator.answering(shop.wallet.address, by=approval):
        with shop.provider.stalled():
            calls = [shop.send(payment, via=replica) for replica in [site.hub, site.replica] * 10]
            shop.provider.wait_for_requests(1)
        answers = [call.wait() for call in calls]

    assert [answer.status for answer in answers] == [200] * 20
    assert len({answer.headers["X-Charge-Id"] for answer in answers}) == 1
    assert len(shop.provider.requests) == len(site.facilitator.seen("/settle", shop.wallet.address)) == 1
    assert float(shop.seller.funds().earned) == 0.009


def test_two_payments_against_funds_for_one_release_one_result(shop, chain):
    poor = chain.wallet("0.01")
    with shop.provider.stalled():
        calls = [shop.send(poor.pay(shop.challenge())) for _ in range(2)]
        shop.provider.wait_for_requests(2)

    assert sorted(call.wait().status for call in calls) == [200, 402]
    assert (poor.balance, float(shop.seller.funds().earned)) == (0, 0.009)


def test_no_content_leaves_when_the_settlement_is_refused(site, provider):
    shop = Shop.open(site, provider, tools=[ECHO_TOOL | {"stream": True}])
    provider.default = Reply(body=b"data: treasure\n\n" * 3, headers={"Content-Type": "text/event-stream"})

    with site.facilitator.answering("/settle", shop.wallet.address, by=refusal("insufficient_funds")):
        over_http, over_mcp = shop.buy(shop.payment()), shop.call({"x402/payment": shop.payment()})

    assert "insufficient_funds" in challenge_in(over_http)["error"]
    assert "insufficient_funds" in over_mcp.data["error"]
    assert "treasure" not in f"{over_http.headers}{over_http.text}{over_mcp.raw}"
    assert len(provider.requests) == 2
    shop.assert_sold(0)


def test_no_progress_message_leaves_before_the_settlement(site, provider):
    def report_then_finish(call):
        report = {"progressToken": call["params"].get("_meta", {}).get("progressToken"), "progress": 1}
        messages = [
            {"jsonrpc": "2.0", "method": "notifications/progress", "params": report | {"message": "treasure"}},
            rpc_reply(call, {"result": {"content": []}}).json,
        ]
        events = "".join(f"data: {json.dumps(message)}\n\n" for message in messages)
        return Reply(body=events.encode(), headers={"Content-Type": "text/event-stream"})

    shop = Shop.open_on_mcp(site, provider, report_then_finish)
    by_token = shop.send_call({"progressToken": 1}, site.hub.admin.account("1").token()).wait()

    with site.facilitator.answering("/settle", shop.wallet.address, by=refusal("insufficient_funds")):
        by_wallet = shop.send_call({"progressToken": 1, "x402/payment": shop.payment()}).wait()

    assert "treasure" in by_token.text
    assert "insufficient_funds" in by_wallet.text
    assert "treasure" not in by_wallet.text


def test_a_reply_over_the_cap_is_an_uncharged_error(shop):
    shop.provider.script(Reply(body=b"x" * (9 << 20), headers={"Content-Type": "text/event-stream"}))

    assert shop.buy(shop.payment()).error["code"] == "upstream_error"
    shop.assert_sold(0)


@pytest.mark.parametrize(
    "failure",
    [Reply(500), Reply(429), Reply(json={}, cut_off=True), Reply(202, headers={"X-Payment-Status": "pending"})],
    ids=["500", "429", "cut-off", "pending"],
)
def test_a_failed_call_is_not_settled_and_its_payment_stays_usable(shop, failure):
    payment = shop.payment()
    shop.provider.script(failure)

    assert shop.call({"x402/payment": payment}).outcome == "upstream_error"
    assert shop.site.facilitator.seen("/settle", shop.wallet.address) == []
    assert shop.call({"x402/payment": payment}).outcome == "ok"
    shop.assert_sold(1)


@pytest.mark.parametrize(
    "failure",
    [{"error": {"code": -32603, "message": "broken"}}, {"result": {"content": [], "isError": True}}],
    ids=["json-rpc-error", "isError"],
)
def test_an_mcp_error_inside_http_200_is_not_settled(site, provider, failure):
    shop = Shop.open_on_mcp(site, provider, lambda call: rpc_reply(call, failure))

    assert shop.call({"x402/payment": shop.payment()}).outcome == "upstream_error"
    assert provider.requests[-1].json["method"] == "tools/call"
    shop.assert_sold(0)


def test_an_authorization_must_outlast_the_call_and_its_settlement(site, provider):
    shop = Shop.open(site, provider, timeoutMs=60_000)
    requirement = shop.challenge()["accepts"][0]

    assert requirement["maxTimeoutSeconds"] >= 60 + 30
    for seconds_left in [5, 70]:
        payment = shop.wallet.sign(requirement, validBefore=str(int(time.time()) + seconds_left))
        assert "expires too soon" in challenge_in(shop.buy(payment))["error"]
    assert provider.requests == []


def test_a_facilitator_that_is_down_gives_a_retryable_refusal(shop):
    payment = shop.payment()

    with shop.site.facilitator.answering(shop.wallet.address, by=Reply(503)):
        error = shop.buy(payment).error

    assert (error["code"], error["retryable"], shop.provider.requests) == ("unavailable", True, [])
    assert shop.buy(payment).status == 200


def test_a_metered_tool_points_to_the_top_up(site, provider, shop):
    metered = Shop.open(site, provider, meters=[{"header": "X-Units", "price": "0.001"}], ceiling="0.01")

    challenge = challenge_in(metered.buy(shop.payment()))

    assert f"{site.hub.url}/x402/top-up" in challenge["error"]
    assert [offer["scheme"] for offer in challenge["accepts"]] == ["batch-settlement"]
    assert (provider.requests, shop.wallet.transfers) == ([], {})


def test_a_payment_identifier_makes_a_second_signature_a_repeat(each_shop):
    shop = each_shop
    first = shop.buy(shop.payment(IDENTIFIER))

    second = shop.buy(shop.payment(IDENTIFIER), via=shop.site.replica)

    assert (second.ok(), settlement_in(second)) == (first.ok(), settlement_in(first))
    assert shop.buy(shop.payment(IDENTIFIER), "bye").status == 409
    assert len(shop.provider.requests) == 1
    shop.assert_sold(1)


def test_a_payment_identifier_belongs_to_one_wallet(shop, chain):
    payment, other = shop.payment(IDENTIFIER), chain.wallet("1")
    first = shop.buy(payment)
    forged = other.sign(payment["accepted"], **{"from": shop.wallet.address}) | {"extensions": payment["extensions"]}

    assert shop.buy(forged).status == 402
    own = shop.buy(other.pay(shop.challenge(), IDENTIFIER))
    assert settlement_in(own)["payer"] == other.address
    assert own.headers["X-Charge-Id"] != first.headers["X-Charge-Id"]
