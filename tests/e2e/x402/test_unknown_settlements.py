"""The facilitator was asked to settle, and the hub did not hear what became of it."""

import threading
from dataclasses import replace

import pytest

from harness.provider import Reply
from harness.waiting import wait_for
from x402.relay import LOST, refusal
from x402.shop import PRICE, Shop, as_v1, assert_unknown, challenge_in, paying, rpc_reply, settlement_in

FAILED = "invalid_exact_evm_transaction_failed"
# The hash of a transaction that is in no block.
SENT = "0x" + "ab" * 32
# Coinbase's facilitator answers so when it has sent the transfer itself.
ALREADY_SUBMITTED = refusal("invalid_payload", 400, errorMessage="nonce already submitted", transaction=SENT)
# The official facilitator answers so when its node has taken the transfer, and has not said so.
TIMED_OUT = refusal(FAILED, errorMessage="The request timed out.")


@pytest.fixture
def blind_shop(site_without_node, provider):
    return Shop.open(site_without_node, provider)


def assert_delivered_once(shop, payment):
    shop.wait_until_decided()
    answer = shop.buy(payment, via=shop.site.replica)
    assert answer.ok() == {"echo": {"text": "hi"}}
    assert len(shop.provider.requests) == 1
    shop.assert_sold(1)
    return settlement_in(answer)


def test_a_settlement_that_hangs_stays_pending_and_draws_no_new_challenge(shop):
    site = shop.site
    payment = shop.payment()
    woken = threading.Event()

    def settle_then_hang(request):
        site.facilitator.forward(request)
        woken.wait()
        return LOST

    with shop.settling(settle_then_hang), site.node.answering(by=Reply(503)):
        first = shop.send(payment)
        wait_for(lambda: shop.wallet.transfers, "the transfer")
        assert_unknown(shop.buy(payment, via=site.replica))
        assert_unknown(first.wait())
        assert (len(shop.unknown()), shop.seller.funds().earned) == (1, 0)
        woken.set()

    assert shop.wallet.transfers == {assert_delivered_once(shop, payment)["transaction"]: PRICE}


def test_with_a_node_the_chain_decides_while_the_facilitator_stays_silent(sites, provider):
    shop = Shop.open(sites("embedded"), provider)
    payment = shop.payment()

    with shop.settling(shop.site.facilitator.forward_then(refusal("settlement_pending"))):
        assert_unknown(shop.buy(payment))
        assert shop.wallet.transfers == {assert_delivered_once(shop, payment)["transaction"]: PRICE}


def test_with_a_node_a_nonce_that_paid_someone_else_buys_nothing(shop, chain):
    payment = shop.payment()
    other = chain.wallet()
    nonce = payment["payload"]["authorization"]["nonce"]

    with shop.settling(LOST):
        assert_unknown(shop.buy(payment))
        assert chain.cash(shop.wallet.sign(payment["accepted"] | {"payTo": other.address}, nonce=nonce))["success"]
    shop.wait_until_decided()

    assert "nonce_already_used" in challenge_in(shop.buy(payment))["error"]
    assert shop.seller.funds().earned == 0


def test_with_a_node_a_payment_that_someone_else_submitted_first_still_buys_its_result(shop, chain):
    payment = shop.payment()
    with shop.provider.stalled():
        call = shop.send(payment)
        shop.provider.wait_for_requests(1)
        assert chain.cash(payment)["success"]

    assert call.wait().status != 402
    assert_delivered_once(shop, payment)


def test_without_a_node_the_facilitator_is_asked_again(blind_shop):
    shop = blind_shop
    payment = blind_shop.payment()

    with shop.settling(LOST):
        assert_unknown(shop.buy(payment))

    assert_delivered_once(shop, payment)


def assert_left_to_the_operator(shop, **verdict):
    """The hub hears the facilitator out once more, and decides nothing."""
    asked = len(shop.site.facilitator.seen("/settle", shop.wallet.address))

    def asked_twice_more():
        return len(shop.site.facilitator.seen("/settle", shop.wallet.address)) > asked + 1

    wait_for(lambda: not shop.unknown() or asked_twice_more(), "two tries")
    assert (len(shop.unknown()), shop.seller.funds().earned) == (1, 0)
    shop.hub.admin.post(f"/v1/settlements/{shop.unknown()[0]}/resolve", json=verdict).ok()


def test_without_a_node_a_used_nonce_does_not_tell_who_was_paid(blind_shop, chain):
    shop = blind_shop
    payment = blind_shop.payment()
    other = chain.wallet()
    nonce = payment["payload"]["authorization"]["nonce"]

    with shop.settling(LOST):
        assert_unknown(shop.buy(payment))
        assert chain.cash(shop.wallet.sign(payment["accepted"] | {"payTo": other.address}, nonce=nonce))["success"]

    assert_left_to_the_operator(shop, paid=False)
    assert "nonce_already_used" in challenge_in(shop.buy(payment))["error"]
    assert shop.seller.funds().earned == 0


@pytest.mark.parametrize("reason", ["invalid_exact_evm_nonce_already_used", "insufficient_funds"])
def test_without_a_node_no_later_refusal_undoes_a_transfer_that_landed(blind_shop, reason):
    shop = blind_shop
    relay = blind_shop.site.facilitator
    payment = blind_shop.payment()

    with shop.settling(refusal(reason)):
        with shop.settling(relay.forward_then(LOST)):
            assert_unknown(shop.buy(payment))
        (transaction,) = shop.wallet.transfers
        assert_left_to_the_operator(shop, paid=True, transaction=transaction)

    assert assert_delivered_once(shop, payment)["transaction"] == transaction


@pytest.mark.parametrize("paid", [True, False])
def test_the_operator_resolves_what_no_one_can_tell(blind_shop, chain, paid):
    shop = blind_shop
    payment = blind_shop.payment()

    with shop.settling(LOST):
        assert_unknown(shop.buy(payment))
        (charge,) = shop.unknown()
        verdict = {"paid": paid, "transaction": chain.cash(payment)["transaction"] if paid else None}
        assert shop.seller.post(f"/v1/settlements/{charge}/resolve", json=verdict).status == 403
        shop.hub.admin.post(f"/v1/settlements/{charge}/resolve", json=verdict).ok()

    assert shop.unknown() == []
    shop.assert_sold(1 if paid else 0)


def test_a_top_up_whose_outcome_was_unknown_is_credited_once(shop):
    path = "/x402/top-up?amount=0.25"
    headers = paying(shop.wallet.pay(challenge_in(shop.hub.post(path)))) | {"Idempotency-Key": "only-the-payer-knows"}

    with shop.settling(shop.site.facilitator.forward_then(LOST)):
        assert_unknown(shop.hub.post(path, headers=headers))
        shop.wait_until_decided()

    topped_up = shop.site.replica.post(path, headers=headers).ok()
    assert (topped_up["balance"], float(shop.wallet.balance)) == ("0.250000", 0.75)
    assert topped_up["token"]


ALSO_PICKED_FROM_AN_ERROR = [
    "invalid_exact_evm_insufficient_balance",
    "invalid_exact_evm_signature",
    "invalid_exact_evm_payload_authorization_valid_before",
    "invalid_exact_evm_payload_authorization_valid_after",
]
"""The official facilitator also picks these from the words of an error while sending, which it then passes on."""


def failure_after_sending(reason, **fields):
    return refusal(reason, transaction=SENT, **fields)


def test_a_failure_that_may_yet_be_mined_is_unknown(site_without_node, launcher):
    answers = [
        failure_after_sending("invalid_exact_evm_failed_to_get_receipt"),
        failure_after_sending("settle_exact_node_failure"),
        failure_after_sending("unknown_error"),
        failure_after_sending(FAILED, errorMessage="settlement_pending, but failed to persist"),
        failure_after_sending("insufficient_funds"),
        ALREADY_SUBMITTED,
        TIMED_OUT,
        refusal("invalid_payload"),
        refusal(ALSO_PICKED_FROM_AN_ERROR[0], errorMessage="insufficient balance, said a proxy"),
        refusal("invalid_exact_evm_nonce_already_used"),
        refusal("a_reason_of_its_own", errorMessage="insufficient_funds"),
        refusal("The node said: invalid signature, or insufficient_funds"),
        Reply(json={"success": False}),
        Reply(400, {"error": "bad request"}),
    ]
    shops = [Shop.open(site_without_node, launcher.provider()) for _ in answers]
    payments = [shop.payment() for shop in shops]

    for shop, payment, answer in zip(shops, payments, answers, strict=True):
        with shop.settling(answer):
            assert_unknown(shop.buy(payment))

    for shop, payment in zip(shops, payments, strict=True):
        assert_delivered_once(shop, payment)


@pytest.mark.parametrize("blind", [False, True], ids=["with-a-node", "without-a-node"])
def test_a_reason_that_is_given_before_sending_is_a_refusal(shop, blind_shop, blind):
    shop = blind_shop if blind else shop
    payment = shop.payment()
    whatever_the_message = [
        "insufficient_funds",
        "invalid_exact_evm_recipient_mismatch",
        "invalid_exact_evm_payload_authorization_value_mismatch",
        "invalid_exact_evm_network_mismatch",
        "invalid_exact_evm_scheme",
    ]
    refusals = {
        **{
            reason: refusal(reason, errorMessage="unexpected: no receipt is pending") for reason in whatever_the_message
        },
        **{reason: refusal(reason) for reason in ALSO_PICKED_FROM_AN_ERROR},
    }

    for reason, answer in refusals.items():
        with shop.settling(answer):
            assert reason in challenge_in(shop.buy(payment))["error"]

    assert shop.unknown() == []
    shop.assert_sold(0)


def test_with_a_node_a_refusal_does_not_outweigh_the_transfer_on_the_chain(shop):
    with shop.settling(shop.site.facilitator.forward_then(refusal("invalid_exact_evm_insufficient_balance"))):
        payment = shop.payment()
        assert shop.buy(payment).status != 402
        assert_delivered_once(shop, payment)


def test_with_a_node_a_nonce_that_was_already_submitted_is_found_paid(shop):
    payment = shop.payment()

    with shop.settling(shop.site.facilitator.forward_then(ALREADY_SUBMITTED)):
        assert shop.buy(payment).status != 402
        assert shop.wallet.transfers == {assert_delivered_once(shop, payment)["transaction"]: PRICE}


def test_a_transfer_that_lands_after_its_facilitator_gave_up_is_honoured_on_every_route(shop, chain):
    over_http = shop.payment()
    old = shop.payment()
    over_mcp = shop.payment()
    top_up = shop.top_up_payment()
    key = {"Idempotency-Key": "only-the-payer-knows"}

    with shop.settling(TIMED_OUT):
        assert_unknown(shop.buy(over_http))
        assert_unknown(shop.buy(as_v1(old), headers=key))
        assert shop.call({"x402/payment": over_mcp}).outcome == "outcome_unknown"
        assert_unknown(shop.top_up(top_up))
        assert (len(shop.unknown()), shop.seller.funds().earned) == (4, 0)
        for payment in [over_http, old, over_mcp, top_up]:
            assert chain.cash(payment)["success"]
        shop.wait_until_decided()

    assert shop.buy(over_http).ok() == shop.buy(as_v1(old), headers=key).ok() == {"echo": {"text": "hi"}}
    assert shop.call({"x402/payment": over_mcp}).ok()["response"] == {"echo": {"text": "hi"}}
    topped_up = shop.top_up(top_up).ok()
    assert (topped_up["balance"], bool(topped_up["token"])) == ("0.250000", True)
    assert (len(shop.provider.requests), float(shop.seller.funds().earned)) == (3, 0.027)
    shop.hub.admin.assert_books_balance()


def mine_after_the_end_of(payment, chain, seconds):
    chain.rpc("evm_mine", int(payment["payload"]["authorization"]["validBefore"]) + seconds)


def test_with_a_node_a_transfer_that_never_lands_is_unknown_until_its_authorization_ends(shop, chain):
    payment = shop.payment()

    with shop.settling(TIMED_OUT), chain.abandoned_fork():
        assert_unknown(shop.buy(payment))
        mine_after_the_end_of(payment, chain, -2)
        shop.site.assert_undecided(shop.wallet, shop.unknown)
        mine_after_the_end_of(payment, chain, 1)
        shop.wait_until_decided()

    shop.assert_sold(0)


def test_with_a_node_a_failed_transaction_is_a_refusal_only_once_it_has_reverted(shop):
    payment = shop.payment()
    reverted = rpc_reply({"id": 1}, {"result": {"status": "0x0"}})

    with shop.settling(failure_after_sending(FAILED)):
        with shop.site.node.answering("eth_getTransactionReceipt", SENT, by=reverted):
            assert FAILED in challenge_in(shop.buy(shop.payment()))["error"]
        assert_unknown(shop.buy(payment))

    shop.wait_until_decided()
    shop.buy(payment).ok()
    shop.assert_sold(1)


def test_a_payment_that_a_reverted_transaction_made_public_buys_nothing_for_anyone(shop):
    payment = shop.payment()
    reverted = rpc_reply({"id": 1}, {"result": {"status": "0x0"}})
    with (
        shop.settling(failure_after_sending(FAILED)),
        shop.site.node.answering("eth_getTransactionReceipt", SENT, by=reverted),
    ):
        assert shop.buy(payment).status == 402

    assert FAILED in challenge_in(shop.buy(payment))["error"]
    assert shop.hub.post("/x402/top-up?amount=0.01", headers=paying(payment)).status == 402
    shop.assert_sold(0)


def asked_for_logs(shop, by):
    return shop.site.node.answering("eth_getLogs", shop.wallet.address[2:], by=by)


def test_a_spent_nonce_whose_log_the_node_lacks_stays_unknown(shop, chain):
    payment = shop.payment()
    no_logs = rpc_reply({"id": 1}, {"result": []})

    with shop.settling(shop.site.facilitator.forward_then(refusal(FAILED))), asked_for_logs(shop, no_logs):
        assert_unknown(shop.buy(payment))
        with chain.abandoned_fork():
            mine_after_the_end_of(payment, chain, 86_400)
            shop.site.assert_undecided(shop.wallet, shop.unknown)

    assert shop.wallet.transfers == {assert_delivered_once(shop, payment)["transaction"]: PRICE}


@pytest.mark.parametrize(("most", "status"), [(10, 200), (5, 400), (1, 413), (5, 503)])
def test_a_node_that_searches_only_a_few_blocks_at_a_time_still_decides(shop, chain, most, status):
    spans = []

    def settle_and_bury(request):
        shop.site.facilitator.forward(request)
        chain.mine(12)
        return refusal(FAILED)

    def few_blocks_at_most(request):
        (wanted,) = request.json["params"]
        spans.append(int(wanted["toBlock"], 16) - int(wanted["fromBlock"], 16) + 1)
        too_wide = rpc_reply(request.json, {"error": {"code": -32600, "message": f"up to a {most} block range"}})
        return replace(too_wide, status=status) if spans[-1] > most else shop.site.node.forward(request)

    with shop.settling(settle_and_bury), asked_for_logs(shop, few_blocks_at_most):
        answer = shop.buy(shop.payment())

    answer.ok()
    assert shop.wallet.transfers == {settlement_in(answer)["transaction"]: PRICE}
    assert spans[0] > most
    shop.assert_sold(1)
