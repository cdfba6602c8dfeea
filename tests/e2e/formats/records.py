"""The fixture VERSION-records, a hub that holds every kind of record."""

import sqlite3
from contextlib import closing

from books.actions import ask_payout, refund, statement, want_approval, with_role
from books.stripe import FakeStripe, deliver, event, reversal, sign
from console.application import Application
from console.people import Person
from console.tour import openapi
from formats import fixture
from harness.accounts import Account
from harness.http import Json
from harness.hub import Hub
from harness.postgres import Postgres
from harness.provider import MockProvider, Received, Reply
from harness.waiting import wait_for

# These last days at most, and the fixture must last for years.
EXPIRING_KINDS = ("approval", "draft", "invitation", "login", "oauth client")
LISTS = {
    "keys": "id name role",
    "members": "id email role",
    "webhooks": "id url events lowBalance",
    "changes": "at actor action subject",
}


def holdings(hub: Hub, api_keys: dict[str, str]) -> Json:
    held = fixture.holdings(hub, api_keys)
    for name, key in api_keys.items():
        account = Account(hub.url, name, key)
        held[name] |= fixture.listed(account, LISTS)
        held[name]["feeBps"] = hub.admin.get(f"/v1/accounts/{name}").ok()["feeBps"]
        figures = statement(account).ok()
        held[name]["statement"] = {field: figures[field] for field in ("deposits", "chargebacks", "closing")}
    return held


def _route(provider: MockProvider) -> FakeStripe:
    """One server stands for the provider, Stripe, and a webhook that works and one that fails."""
    stripe = FakeStripe(provider)
    checkout = provider.default
    replies = {
        "/echo": Reply(json={}),
        "/up": Reply(204),
        "/down": Reply(500),
        "/openapi": Reply(body=openapi(provider.url).encode()),
    }

    def answer(request: Received) -> Reply:
        step = replies.get(request.path, checkout)
        return step if isinstance(step, Reply) else step(request)

    provider.default = answer
    return stripe


def _cards(hub: Hub, buyer: Account, stripe: FakeStripe) -> Json:
    """Pays 20, of which 3 is disputed and 1 refunded."""
    session = stripe.paid_session(buyer, "20")
    dispute = reversal(session, "dispute", 300) | {"status": "needs_response"}
    events = [
        event("checkout.session.completed", session),
        event("charge.dispute.funds_withdrawn", dispute),
        event("refund.created", reversal(session, "refund", 100) | {"status": "succeeded"}),
    ]
    for signed in sign(*events):
        deliver(hub, signed).ok()
    return {"events": events, "dispute": dispute}


def _approvals(buyer: Account, service: str) -> Json:
    made = {}
    for state, verb in {"wanted": None, "rejected": "reject", "used": "approve"}.items():
        token = buyer.token(name=state, perCall="0.01", expiresInSeconds=fixture.TEN_YEARS_SECONDS)
        made[state] = {"id": want_approval(buyer, token, service), "token": token.jwt}
        if verb:
            buyer.post(f"/v1/approvals/{made[state]['id']}/{verb}").ok()
    made["used"]["chargeId"] = token.call(service).ok()["chargeId"]
    return made


def _payouts(hub: Hub, buyer: Account) -> Json:
    made = {}
    for state, verb in {"requested": None, "approved": "approve", "paid": "paid", "rejected": "reject"}.items():
        made[state] = ask_payout(buyer, source="balance", amount="1", destination="a bank account").ok()["id"]
        if verb:
            hub.admin.post(f"/v1/payouts/{made[state]}/{verb}", json={"reference": state}).ok()
    return made


def _webhook(buyer: Account, url: str) -> Json:
    return buyer.post("/v1/webhooks", json={"url": url, "events": ["token.braked"]}).ok()


def _await_attempt(buyer: Account, webhook: Json) -> None:
    path = f"/v1/webhooks/{webhook['id']}/deliveries"
    wait_for(lambda: [one for one in buyer.items(path) if one["delivered"] or one["lastFailure"]], "an attempt")


def fill(hub: Hub, provider: MockProvider) -> Json:
    stripe = _route(provider)
    seller, buyer = hub.admin.account(name="seller"), hub.admin.account(name="buyer")
    hub.admin.patch("/v1/accounts/seller", json={"feeBps": 1000}).ok()
    service = seller.publish(provider.manifest(price="0.20"))
    cards, approvals = _cards(hub, buyer, stripe), _approvals(buyer, service)
    refund(seller, approvals["used"]["chargeId"], amount="0.10").ok()

    people = {name: Person.invited_by(client) for name, client in [("buyer", buyer), ("seller", seller)]}
    people["operator"] = Person.invited_by(hub.admin)
    assert people["seller"].submit("/publish", "import", source=f"{provider.url}/openapi", name="weather").status == 303
    application = Application.register(hub)
    grant = application.connect(people["buyer"], limit="1", expiresInSeconds=str(fixture.TEN_YEARS_SECONDS))
    revoked_key = buyer.post("/v1/keys").ok()
    buyer.delete(f"/v1/keys/{revoked_key['id']}").ok()

    expected: Json = {
        "apiKeys": {account.name: account.api_key for account in (seller, buyer)},
        "financeKey": with_role(buyer, "finance").api_key,
        "revokedKey": revoked_key["apiKey"],
        "service": service,
        "cards": cards,
        "approvals": approvals,
        "payouts": _payouts(hub, buyer),
        "people": {name: {"email": person.email, "cookies": person.cookies} for name, person in people.items()},
        "invitation": buyer.post("/v1/invitations", json={"role": "developer"}).ok()["url"],
        "oauth": {"clientId": application.client_id, "tokens": grant},
        "webhooks": {name: _webhook(buyer, f"{provider.url}/{name}") for name in ("up", "down")},
    }
    runaway = buyer.token(name="runaway", brake={"repeatsPerMinute": 1}, expiresInSeconds=fixture.TEN_YEARS_SECONDS)
    assert [runaway.call(service).outcome for _ in range(2)] == ["ok", "token_paused"]
    for webhook in expected["webhooks"].values():
        _await_attempt(buyer, webhook)

    hub.admin.assert_books_balance()
    expected["holdings"] = holdings(hub, expected["apiKeys"])
    return expected


def prolong(hub: Hub, postgres: Postgres) -> None:
    """The one change that the hub did not make itself: its short-lived records get ten years more."""
    later = f"(due_ms + {fixture.TEN_YEARS_SECONDS * 1000})"
    field = """'"expiresAtMs":'"""
    body = f"replace(body, {field} || due_ms, {field} || {later})"
    update = f"UPDATE records SET body = {body}, due_ms = {later} WHERE kind IN {EXPIRING_KINDS}"
    if url := hub.env.get("STALLAGE_DATABASE_URL"):
        postgres.query(url, update)
    else:
        with closing(sqlite3.connect(hub.data_dir / "hub.db", isolation_level=None)) as database:
            database.execute(update)
