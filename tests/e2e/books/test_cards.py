"""Card top-ups against a fake Stripe. The official package signs every event."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import permutations

import pytest

from books.actions import amounts, ask_payout, buy, cli_of, decimals, once, statement
from books.stripe import (
    SECRET_KEY,
    WEBHOOK_SECRET,
    deliver,
    event,
    form_of,
    official_package,
    reversal,
    sign,
    thin_event,
)
from harness.accounts import funds
from harness.paths import E2E, ROOT, outside_file
from harness.provider import Reply

COMPLETED = "checkout.session.completed"
TYPES = E2E / "node/node_modules/stripe/esm/resources"
REFUSED = "stallage_card_events_refused_total"


@pytest.fixture
def card_hub(paying_hubs):
    return paying_hubs("embedded")


def tell(hub, *events):
    for signed in sign(*events):
        deliver(hub, signed).ok()


def is_described(schema, name):
    for part in re.findall(r"[^\[\]]+", name):
        known = schema.get("properties", {}).get(part)
        schema = schema.get("items") if part.isdigit() else known or schema.get("additionalProperties")
        if not schema:
            return False
    return True


def test_our_request_is_the_one_that_the_official_package_sends(card_hub, stripe):
    account = card_hub.admin.account()
    assert stripe.server.url in cli_of(account).output("account", "checkout", "12.34")
    ours = stripe.server.requests[-1]
    price = {"currency": "usd", "unit_amount": 1234, "product_data": {"name": f"Balance for {account.name}"}}
    parameters = {
        "mode": "payment",
        "client_reference_id": account.name,
        "metadata": {"stallage_hub": form_of(ours)["metadata[stallage_hub]"]},
        "line_items": [{"quantity": 1, "price_data": price}],
        "adaptive_pricing": {"enabled": False},
        "managed_payments": {"enabled": False},
        "success_url": f"{card_hub.url}/account",
        "cancel_url": f"{card_hub.url}/account",
    }

    official_package("checkout", {"key": SECRET_KEY, "port": stripe.server.port, "parameters": parameters})

    theirs = stripe.server.requests[-1]
    assert theirs is not ours
    assert (ours.method, ours.target, form_of(ours)) == (theirs.method, theirs.target, form_of(theirs))
    for header in ("Authorization", "Content-Type", "Stripe-Version"):
        assert ours.headers[header] == theirs.headers[header]


def test_our_fields_are_in_stripes_api_description(card_hub, stripe):
    stripe.paid_session(card_hub.admin.account(), "5")
    request = stripe.server.requests[-1]

    content = official_package(
        "describe", {"file": str(outside_file("openapi/stripe-2023-09.yaml")), "path": request.path}
    )

    schema = content[request.headers["Content-Type"]]["schema"]
    form = form_of(request)
    assert set(schema["required"]) <= form.keys()
    # Two fields are newer than the description, so the package's types vouch for them.
    newer = [name for name in form if not is_described(schema, name)]
    assert newer == ["adaptive_pricing[enabled]", "managed_payments[enabled]"]
    types = (TYPES / "Checkout/Sessions.d.ts").read_text()
    assert "adaptive_pricing?: SessionCreateParams.AdaptivePricing" in types
    assert "managed_payments?: SessionCreateParams.ManagedPayments" in types


def test_the_documented_events_and_the_fakes_fields_are_in_the_packages_types(card_hub, stripe):
    session = stripe.paid_session(card_hub.admin.account(), "5")
    page = (ROOT / "docs/operations/cards.md").read_text()
    events = re.findall(r"`((?:checkout\.session|charge\.dispute|refund)\.\w+)`", page)

    assert events
    assert set(events) <= set(re.findall(r"type: '(.+)';", (TYPES / "Events.d.ts").read_text()))
    taken_back = reversal(session, "dispute", 1)
    for file, fields in [("Checkout/Sessions", session), ("Disputes", taken_back), ("Refunds", taken_back)]:
        assert fields.keys() <= set(re.findall(r"^    (\w+): ", (TYPES / f"{file}.d.ts").read_text(), re.MULTILINE))


def test_we_accept_the_signatures_that_the_official_package_accepts(card_hub, stripe):
    account = card_hub.admin.account()
    payload = event(COMPLETED, stripe.paid_session(account, "5"))
    ((_, good),) = sign(payload)
    (forged,) = sign(payload, secret="another secret")
    refused = [
        forged,
        *sign(payload, timestamp=int(time.time()) - 600),
        (payload.replace(": 500,", ": 50000,"), good),
        (payload + "\n", good),
        (payload, good.replace("v1=", "v0=")),
        (payload, good.partition(",")[2]),
        (payload, ""),
    ]
    # While an endpoint's secret is being rolled, Stripe signs with both.
    accepted = [(payload, good), (payload, good.replace(",", f",{forged[1].partition(',')[2]},"))]

    verdicts = official_package("accepts", {"secret": WEBHOOK_SECRET, "signed": refused + accepted})

    assert verdicts == [False] * len(refused) + [True] * len(accepted)
    assert {deliver(card_hub, signed).status for signed in refused} == {400}
    assert account.funds() == funds()
    assert {deliver(card_hub, signed).status for signed in accepted} == {200}
    assert account.funds() == funds("5")


def test_a_payment_is_credited_once_for_ever(launcher, store, stripe):
    redis = launcher.redis() if store == "redis" else None
    hub = launcher.hub(store, **stripe.settings, **({"STALLAGE_REDIS_URL": redis.url} if redis else {}))
    account = hub.admin.account()
    session = stripe.paid_session(account, "12.34")
    repeats = sign(event(COMPLETED, session), event("checkout.session.async_payment_succeeded", session)) * 4
    assert account.funds() == funds()

    with ThreadPoolExecutor(len(repeats)) as pool:
        assert set(pool.map(lambda signed: deliver(hub, signed).status, repeats)) == {200}
    hub.kill()
    if redis:
        redis.execute("FLUSHALL")
    hub.start()
    deliver(hub, repeats[0]).ok()

    assert account.funds() == funds("12.34")
    hub.admin.assert_books_balance()


def test_an_event_that_is_not_a_payment_to_this_hub_moves_nothing(card_hub, stripe):
    account = card_hub.admin.account()
    session = stripe.paid_session(account, "5")
    others = [{"payment_status": "unpaid"}, {"metadata": {}}, {"metadata": {"stallage_hub": "x"}}]
    others.append({"metadata": {"stallage_hub": "x"}, "currency": "jpy"})

    tell(card_hub, event("checkout.session.expired", session), *(event(COMPLETED, session | one) for one in others))

    assert account.funds() == funds()


def errors_in(hub):
    return len(re.findall(r"\bERROR\b", hub.flushed_log()))


def assert_refused_loudly(hub, *events):
    """Stripe shows a refusal to the operator, and sends the event again."""
    errors = errors_in(hub)

    assert [deliver(hub, signed).status for signed in sign(*events)] == [400] * len(events)

    assert hub.metric(REFUSED) == len(events)
    hub.wait_until(lambda: errors_in(hub) >= errors + len(events))


def test_a_thin_event_is_refused_loudly(launcher, stripe):
    hub = launcher.hub(**stripe.settings)
    account = hub.admin.account()
    session = stripe.paid_session(account, "5")
    dispute = reversal(session, "dispute", 500)

    assert_refused_loudly(hub, thin_event(COMPLETED, session), thin_event("charge.dispute.funds_withdrawn", dispute))

    assert account.funds() == funds()
    tell(hub, event(COMPLETED, session))
    assert (account.funds(), hub.metric(REFUSED)) == (funds("5"), 2)


def test_a_paid_session_that_cannot_be_credited_is_refused_loudly(launcher, stripe):
    hub = launcher.hub(**stripe.settings)
    account = hub.admin.account()
    session = stripe.paid_session(account, "5")
    flaws = [{"currency": "jpy"}, {"payment_intent": None}, {"client_reference_id": None}, {"amount_total": None}]
    delayed = event("checkout.session.async_payment_succeeded", session | {"currency": "eur"})

    assert_refused_loudly(hub, delayed, *(event(COMPLETED, session | flaw) for flaw in flaws))

    assert account.funds() == funds()
    hub.admin.assert_books_balance()


def test_a_dispute_of_spent_money_is_a_debt_that_blocks_calls_and_payouts(shop, stripe):
    account = shop.hub.admin.account()
    session = stripe.paid_session(account, "5")
    token = account.token()
    tell(shop.hub, event(COMPLETED, session))
    buy(shop, token)
    dispute = reversal(session, "dispute", 500) | {"status": "needs_response"}

    tell(
        shop.hub,
        event("charge.dispute.created", dispute),
        event("charge.dispute.funds_withdrawn", dispute),
        event("charge.dispute.closed", dispute | {"status": "lost"}),
    )

    assert amounts(statement(account).ok(), "deposits", "chargebacks", "closing") == decimals("0 5 -0.20")
    assert token.call(shop.service).outcome == "insufficient_balance"
    assert "debt of 0.200000" in ask_payout(account).error["message"]
    shop.hub.admin.credit(account.name, "0.40").ok()
    assert token.call(shop.service).outcome == "ok"
    shop.hub.admin.assert_books_balance()


def reported(status, *moves):
    """A dispute or a refund, with the cents that it has moved in the operator's balance at Stripe."""
    return {"status": status, "balance_transactions": [{"amount": cents} for cents in moves]}


def assert_balances_in_any_order(hub, stripe, stories):
    """In each story 5.00 is paid, and 2.00 of it is disputed or refunded. Each event comes twice."""
    events = []
    expected = []
    for kind, steps, balance in stories:
        for order in permutations(range(len(steps) + 1)):
            account = hub.admin.account()
            session = stripe.paid_session(account, "5")
            taken_back = reversal(session, kind, 200)
            story = [event(COMPLETED, session), *(event(name, taken_back | reported(*state)) for name, *state in steps)]
            events += [story[place] for place in order] * 2
            expected.append((account, balance, steps, order))

    tell(hub, *events)

    for account, balance, *story in expected:
        assert account.funds() == funds(balance), story
    hub.admin.assert_books_balance()


def test_a_dispute_takes_money_only_when_stripe_withdraws_it(card_hub, stripe):
    created, closed, withdrawn, reinstated = (
        f"charge.dispute.{name}" for name in ["created", "closed", "funds_withdrawn", "funds_reinstated"]
    )
    stories = [
        ([(created, "prevented")], "5"),
        ([(created, "prevented"), (closed, "prevented")], "5"),
        ([(created, "needs_response"), (closed, "prevented")], "5"),
        ([(created, "warning_needs_response"), (closed, "warning_closed")], "5"),
        ([(created, "prevented", -200)], "3"),
        ([(withdrawn, "prevented", -200), (closed, "prevented", -200)], "3"),
        ([(withdrawn, "needs_response", -200), (reinstated, "prevented", -200, 200)], "5"),
        ([(created, "needs_response", -200), (closed, "prevented", -200, 200)], "5"),
        ([(created, "warning_needs_response"), (withdrawn, "needs_response", -200)], "3"),
        ([(closed, "lost", -200)], "3"),
        ([(closed, "won", -200, 200)], "5"),
    ]

    assert_balances_in_any_order(card_hub, stripe, [("dispute", *story) for story in stories])


def test_events_in_any_order_and_repeated_end_in_the_same_balance(shop, stripe):
    stories = [
        ("dispute", [("charge.dispute.created", "needs_response", -200)], "3"),
        ("dispute", [("charge.dispute.created", "needs_response"), ("charge.dispute.closed", "won")], "5"),
        (
            "dispute",
            [("charge.dispute.created", "needs_response", -200), ("charge.dispute.closed", "won", -200, 200)],
            "5",
        ),
        (
            "dispute",
            [("charge.dispute.funds_withdrawn", "under_review"), ("charge.dispute.funds_reinstated", "won")],
            "5",
        ),
        ("dispute", [("charge.dispute.created", "warning_needs_response")], "5"),
        ("refund", [("refund.created", "succeeded")], "3"),
        ("refund", [("refund.created", "pending"), ("refund.failed", "failed")], "5"),
        ("refund", [("refund.created", "pending"), ("refund.updated", "succeeded")], "3"),
        ("refund", [("refund.created", "pending"), ("refund.updated", "canceled")], "5"),
        ("refund", [("refund.created", "pending"), ("refund.updated", "failed")], "5"),
    ]

    assert_balances_in_any_order(shop.hub, stripe, stories)


def test_a_checkout_that_cannot_open_says_why(card_hub, stripe, embedded_hub):
    account = card_hub.admin.account()

    def checkout(amount, client=account):
        return client.post("/v1/account/checkouts", json={"amount": amount}, headers=once("top-up"))

    for amount in ("0.49", "1.001", "1000000"):
        assert "whole cents" in checkout(amount).error["message"]
    assert "no cards" in checkout("5", embedded_hub.admin.account()).error["message"]
    stripe.server.script(Reply(500, {"error": {"type": "api_error", "message": SECRET_KEY}}))
    assert checkout("5").error["retryable"]
    assert SECRET_KEY not in card_hub.flushed_log()
    assert checkout("5").ok() == checkout("5").ok()
    assert checkout("6").error["code"] == "idempotency_conflict"


@pytest.mark.parametrize(
    ("moves", "balance"),
    [([-10000, 3000], "0"), ([-9000, 2700], "0"), ([-10000], "-30")],
    ids=["dollars", "another-currency", "nothing-returned"],
)
def test_a_lost_dispute_of_a_partly_refunded_payment_returns_only_that_part(card_hub, stripe, moves, balance):
    account = card_hub.admin.account()
    session = stripe.paid_session(account, "100")
    dispute = reversal(session, "dispute", 10000)
    lost = dispute | {"status": "lost", "balance_transactions": [{"amount": cents} for cents in moves]}

    tell(
        card_hub,
        event(COMPLETED, session),
        event("refund.created", reversal(session, "refund", 3000) | {"status": "succeeded"}),
        event("charge.dispute.funds_withdrawn", dispute | {"status": "needs_response"}),
        *[event("charge.dispute.funds_reinstated", lost), event("charge.dispute.closed", lost)] * 2,
    )

    assert account.funds() == funds(balance)
    card_hub.admin.assert_books_balance()


def test_a_dispute_that_returns_a_part_and_is_then_won_returns_the_rest_once(card_hub, stripe):
    account = card_hub.admin.account()
    session = stripe.paid_session(account, "100")
    dispute = reversal(session, "dispute", 10000)

    def updated(status, moves):
        moved = [{"amount": cents} for cents in moves]
        return event("charge.dispute.updated", dispute | {"status": status, "balance_transactions": moved})

    tell(card_hub, event(COMPLETED, session), updated("under_review", [-10000, 3000]))
    assert account.funds() == funds("30")

    tell(card_hub, *[updated("won", [-10000, 3000, 7000])] * 2)
    assert account.funds() == funds("100")
    card_hub.admin.assert_books_balance()
