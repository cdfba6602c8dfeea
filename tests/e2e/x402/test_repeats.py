"""A settled payment is public on the chain. Its payer can repeat it, and an onlooker cannot."""

import pytest

from harness.http import encode_header
from harness.mcp import Agent
from x402.relay import LOST
from x402.shop import TOP_UP, as_v1, assert_unknown, challenge_in, keyed, settlement_in, signed_in

RESULT = {"echo": {"text": "hi"}}
LONG_KEY = "0123456789abcdef"
SHORT_KEY = LONG_KEY[:15]


def secret_of(message):
    return message["extensions"]["payer-secret"]["info"]["secret"]


def with_secret(payment, secret):
    return payment | {"extensions": {"payer-secret": {"info": {"secret": secret}}}}


def rebuilt(shop, challenge):
    """The wallet's one payment, from the chain and a new challenge."""
    (transaction,) = shop.wallet.transfers
    payload = shop.wallet.chain.official("readPayload", transaction=transaction)
    return {"x402Version": 2, "accepted": challenge["accepts"][0], "payload": payload}


def guesses(shop, challenge):
    """All that an onlooker can make of the wallet's one payment."""
    bare = rebuilt(shop, challenge)
    echoing = bare | {"extensions": challenge["extensions"]}
    return [bare, as_v1(bare), echoing, *(with_secret(bare, secret) for secret in ["", None, "0" * 32])]


def assert_gives_nothing(answer):
    assert (answer.status, answer.error["code"]) == (409, "idempotency_conflict")
    assert answer.json.keys() == {"error"}
    assert not {"PAYMENT-RESPONSE", "X-PAYMENT-RESPONSE"} & {name.upper() for name in answer.headers}


def test_each_challenge_has_a_secret_of_its_own(shop):
    over_http = [shop.challenge(), shop.challenge(), challenge_in(shop.site.replica.post(shop.path, json={}))]
    over_mcp = [shop.call().data, shop.call().data]
    top_ups = [challenge_in(shop.hub.post(TOP_UP)), challenge_in(shop.hub.post(TOP_UP))]

    secrets = {secret_of(challenge) for challenge in over_http + over_mcp + top_ups}

    assert len(secrets) == 7
    assert min(map(len, secrets)) >= 22


def test_a_result_opens_to_the_secret_that_the_typescript_client_echoes(each_shop):
    shop = each_shop
    bought = shop.wallet.fetch(shop.url, {"text": "hi"})
    assert rebuilt(shop, shop.challenge())["payload"] == bought["payment"]["payload"]

    for guess in guesses(shop, shop.challenge()):
        assert_gives_nothing(shop.buy(guess, via=shop.site.replica))

    again = shop.buy(with_secret(rebuilt(shop, shop.challenge()), secret_of(bought["payment"])), via=shop.site.replica)
    assert (again.ok(), settlement_in(again)) == (RESULT, bought["settlement"])
    assert len(shop.provider.requests) == 1
    shop.assert_sold(1)


def test_over_mcp_a_result_opens_only_to_its_secret(shop):
    payment = shop.wallet.pay(shop.call().data)
    first = shop.call({"x402/payment": payment}).ok()

    for guess in guesses(shop, shop.call().data):
        refused = shop.call({"x402/payment": guess})
        assert (refused.outcome, refused.data.keys()) == ("idempotency_conflict", {"error"})
        assert "x402/payment-response" not in refused.raw.get("_meta", {})

    again = shop.call({"x402/payment": payment}).ok()
    assert (again["response"], again["chargeId"]) == (RESULT, first["chargeId"])


def test_a_guessed_key_does_not_stand_in_for_the_secret(shop):
    payment = shop.payment()
    shop.buy(payment, headers=keyed("1")).ok()

    for guess in guesses(shop, shop.challenge()):
        assert_gives_nothing(shop.buy(guess, headers=keyed("1")))

    assert shop.buy(payment, headers=keyed("1")).ok() == RESULT


def test_the_secret_goes_no_further_than_the_hub(shop):
    payment = shop.payment()

    answer = shop.buy(payment)

    sent_on = shop.site.facilitator.seen(shop.wallet.address) + shop.provider.requests
    shown = [settlement_in(answer), shop.sales(1), shop.hub.flushed_log()]
    assert len(sent_on) == 3
    assert secret_of(payment) not in " ".join(map(str, sent_on + shown))


@pytest.mark.parametrize("version", [2, 1])
def test_an_onlooker_who_is_quicker_than_the_facilitators_answer_gets_nothing(shop, version):
    payment = shop.payment()
    onlookers = []

    def settle_and_be_seen(request):
        answer = shop.site.facilitator.forward(request)
        onlookers.extend(shop.send(guess, via=shop.site.replica) for guess in guesses(shop, shop.challenge()))
        # A later request is answered, so theirs have arrived.
        shop.buy(payment, "bye", via=shop.site.replica)
        return answer

    with shop.settling(settle_and_be_seen):
        assert shop.buy(as_v1(payment) if version == 1 else payment).ok() == RESULT

    assert onlookers
    for onlooker in onlookers:
        assert_gives_nothing(onlooker.wait())


def test_a_result_that_was_settled_late_opens_only_to_its_secret(shop):
    payment = shop.payment()
    with shop.settling(shop.site.facilitator.forward_then(LOST)):
        assert_unknown(shop.buy(payment))
        shop.wait_until_decided()

    for guess in guesses(shop, shop.challenge()):
        assert_gives_nothing(shop.buy(guess))

    assert shop.buy(payment).ok() == RESULT


@pytest.mark.parametrize("headers", [{}, keyed("1")], ids=["no-key", "guessable-key"])
def test_a_top_up_gives_its_token_again_only_for_its_secret(each_shop, headers):
    shop = each_shop
    payment = each_shop.top_up_payment()
    first = shop.top_up(payment, headers).ok()

    for guess in guesses(shop, challenge_in(shop.hub.post(TOP_UP))):
        assert_gives_nothing(shop.top_up(guess, headers))

    for again in [shop.top_up(payment).ok(), shop.top_up(payment, headers).ok()]:
        assert (again["id"], again["depositId"], again["balance"]) == (first["id"], first["depositId"], "0.250000")
        assert float(Agent(shop.hub.url, again["token"]).remaining()) == 0.25


def test_a_v1_payment_is_repeated_with_its_long_key(each_shop):
    shop = each_shop
    payment = as_v1(each_shop.payment())
    shop.buy(payment, headers=keyed(LONG_KEY)).ok()

    for guess in guesses(shop, shop.challenge()):
        assert_gives_nothing(shop.buy(guess))
    assert_gives_nothing(shop.buy(payment, headers=keyed(LONG_KEY[::-1])))

    assert shop.buy(payment, via=shop.site.replica, headers=keyed(LONG_KEY)).ok() == RESULT
    shop.assert_sold(1)


def test_a_hand_made_payment_is_repeated_with_its_identifier(shop):
    def identified(identifier):
        return bare | {"extensions": {"payment-identifier": {"info": {"id": identifier}}}}

    bare = shop.wallet.sign(shop.challenge()["accepts"][0])
    shop.buy(identified(LONG_KEY)).ok()

    assert_gives_nothing(shop.buy(bare))
    assert_gives_nothing(shop.buy(identified(LONG_KEY[::-1])))
    assert shop.buy(identified(LONG_KEY)).ok() == RESULT


def test_the_v1_clients_payment_is_repeated_with_a_proof_from_its_wallet(each_shop, chain):
    shop = each_shop
    site = each_shop.site
    payment = shop.wallet.fetch(shop.url, {"text": "hi"}, version=1)["payment"]
    proof = signed_in(site.proof_of(shop.wallet))

    assert_gives_nothing(shop.buy(payment))
    assert_gives_nothing(shop.buy(payment, headers=signed_in(site.proof_of(chain.wallet()))))
    assert shop.buy(payment, via=site.replica, headers=proof).ok() == RESULT
    for worthless in [proof, signed_in(encode_header({"address": shop.wallet.address}))]:
        assert shop.buy(payment, headers=worthless).status in [402, 409]
    shop.assert_sold(1)


def test_over_mcp_a_hand_made_payment_is_repeated_with_a_proof_from_its_wallet(shop):
    meta = {"x402/payment": shop.wallet.sign(shop.challenge()["accepts"][0])}
    shop.call(meta).ok()

    assert shop.call(meta).outcome == "idempotency_conflict"
    assert shop.call(meta | {"x402/sign-in-with-x": shop.site.proof_of(shop.wallet)}).ok()["response"] == RESULT


def test_a_short_key_does_not_open_a_v1_payment(shop):
    payment = as_v1(shop.payment())
    shop.buy(payment, headers=keyed(SHORT_KEY)).ok()

    assert_gives_nothing(shop.buy(payment, headers=keyed(SHORT_KEY)))


def test_a_v1_payment_that_is_sent_again_before_it_is_public_shares_the_result(shop):
    payment = as_v1(shop.payment())

    with shop.provider.stalled():
        first = shop.send(payment)
        shop.provider.wait_for_requests(1)
        second = shop.send(payment, via=shop.site.replica)
        # A later request is answered, so the repeat has arrived.
        assert shop.buy(payment, "bye", via=shop.site.replica).status == 409

    assert [first.wait().ok(), second.wait().ok()] == [RESULT] * 2
    shop.assert_sold(1)


@pytest.mark.parametrize(("key", "opens"), [("1", False), (SHORT_KEY, False), (LONG_KEY, True)])
def test_a_v1_top_up_gives_its_token_again_for_a_long_key_or_a_proof(shop, chain, key, opens):
    payment = as_v1(shop.top_up_payment())
    first = shop.top_up(payment, keyed(key)).ok()

    assert bool(shop.top_up(payment, keyed(key)).ok()["token"]) == opens
    for headers in [keyed(LONG_KEY[::-1]), signed_in(shop.site.proof_of(chain.wallet()))]:
        assert shop.top_up(payment, headers).ok()["token"] is None
    assert shop.top_up(with_secret(payment, "0" * 32)).json.get("token") is None
    proven = shop.top_up(payment, signed_in(shop.site.proof_of(shop.wallet))).ok()
    assert (proven["id"], bool(proven["token"]), proven["balance"]) == (first["id"], True, "0.250000")
