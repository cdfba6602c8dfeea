"""A fake of the one Stripe route that the hub calls, and the events that Stripe would send back."""

import json
from urllib.parse import parse_qsl

from harness.accounts import Account, unique_name
from harness.http import Client, Json, Response
from harness.paths import E2E
from harness.process import output_of
from harness.provider import MockProvider, Received, Reply

SECRET_KEY = "fake-stripe-key"
WEBHOOK_SECRET = "fake-endpoint-secret"


def official_package(job: str, given: Json) -> Json:
    return json.loads(output_of(["node", E2E / "node/stripe.js", job], stdin=json.dumps(given)))


def form_of(request: Received) -> dict[str, str]:
    return dict(parse_qsl(request.body.decode(), strict_parsing=True))


def event(kind: str, subject: Json) -> str:
    # Stripe indents, so a hub that checked anything but the raw bytes would fail.
    return json.dumps(
        {"id": unique_name("evt"), "object": "event", "type": kind, "data": {"object": subject}}, indent=2
    )


def thin_event(kind: str, subject: Json) -> str:
    """What an endpoint gets that was set up for thin events: it only names its subject."""
    related = {"id": subject["id"], "type": subject["object"], "url": f"/v1/objects/{subject['id']}"}
    notice = {"id": unique_name("evt"), "object": "v2.core.event", "type": f"v1.{kind}", "related_object": related}
    return json.dumps(notice, indent=2)


def sign(*events: str, **options: Json) -> list[tuple[str, str]]:
    """Each event with the official package's `Stripe-Signature` for it."""
    headers = official_package(
        "sign", [{"payload": payload, "secret": WEBHOOK_SECRET, **options} for payload in events]
    )
    return list(zip(events, headers, strict=True))


def deliver(hub: Client, signed: tuple[str, str]) -> Response:
    payload, signature = signed
    headers = {"Stripe-Signature": signature, "Content-Type": "application/json; charset=utf-8"}
    return hub.post("/webhooks/stripe", body=payload, headers=headers)


def reversal(session: Json, kind: str, cents: int) -> Json:
    """A dispute or a refund of the session's payment."""
    payment = session["payment_intent"]
    return {"id": unique_name(kind), "object": kind, "amount": cents, "currency": "usd", "payment_intent": payment}


class FakeStripe:
    def __init__(self, server: MockProvider) -> None:
        self.server = server
        self.settings = {
            "STALLAGE_STRIPE_URL": server.url,
            "STALLAGE_STRIPE_KEY": SECRET_KEY,
            "STALLAGE_STRIPE_WEBHOOK_SECRET": WEBHOOK_SECRET,
        }
        self._forms: dict[str, dict[str, str]] = {}
        server.default = self._create_session

    def _create_session(self, request: Received) -> Reply:
        key, form = request.headers["Idempotency-Key"], form_of(request)
        if self._forms.setdefault(key, form) != form:
            return Reply(400, {"error": {"type": "idempotency_error"}})
        return Reply(json={"id": f"cs_{key}", "object": "checkout.session", "url": f"{self.server.url}/pay/{key}"})

    def paid_session(self, account: Account, amount: str) -> Json:
        """Opens a checkout through the hub, and returns it as Stripe would report it once it is paid."""
        url = account.post("/v1/account/checkouts", json={"amount": amount}).ok()["url"]
        key = url.rpartition("/")[2]
        form = self._forms[key]
        return {
            "id": f"cs_{key}",
            "object": "checkout.session",
            "amount_total": int(form["line_items[0][price_data][unit_amount]"]) * int(form["line_items[0][quantity]"]),
            "currency": form["line_items[0][price_data][currency]"],
            "client_reference_id": form["client_reference_id"],
            "metadata": {name[9:-1]: value for name, value in form.items() if name.startswith("metadata[")},
            "payment_intent": f"pi_{key}",
            "payment_status": "paid",
        }
