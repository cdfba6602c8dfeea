"""Who may use each REST route, and a request that succeeds for them."""

from collections.abc import Callable
from dataclasses import dataclass

from books.tenant import DESCRIPTION, Tenant
from harness.accounts import unique_name
from harness.http import Json

OWNER, DEVELOPER, FINANCE, OPERATOR = {"owner"}, {"developer"}, {"finance"}, {"operator"}
TOKEN, PARENT = {"token"}, {"parent token"}
STRANGERS = {"other owner", "other token"}
BUILD, MONEY, READ, TOKENS = OWNER | DEVELOPER, OWNER | FINANCE, OWNER | DEVELOPER | FINANCE, TOKEN | PARENT
ANYONE = READ | TOKENS | OPERATOR | STRANGERS | {"anonymous"}


@dataclass(frozen=True)
class Access:
    allowed: set[str]
    target: Callable[[Tenant], str] | None = None
    """Makes a record of the tenant's, for the path."""
    body: Json = None
    """JSON, or a function of the tenant that gives it."""
    undo: str | None = None
    """The last segment of the route that lifts this stop."""
    refusal: str | None = None
    """What even an allowed caller gets, where the record would need a chain, or a month that has ended."""


def account(tenant: Tenant) -> str:
    return tenant.owner.name


ROUTES = {
    "GET /v1/catalog": Access(ANYONE),
    "GET /v1/catalog/{id}": Access(ANYONE, lambda tenant: tenant.service),
    "POST /v1/accounts": Access(ANYONE, body=lambda _: {"name": unique_name("new")}),
    "GET /v1/account": Access(READ),
    "POST /v1/account/stop": Access(OWNER, undo="resume"),
    "POST /v1/account/resume": Access(OWNER),
    "POST /v1/account/checkouts": Access(MONEY, body={"amount": "5"}),
    "GET /v1/changes": Access(READ | OPERATOR),
    "GET /v1/keys": Access(OWNER),
    "POST /v1/keys": Access(OWNER, body={"role": "owner"}),
    "POST /v1/keys/{id}/rotate": Access(OWNER | OPERATOR, Tenant.new_key),
    "DELETE /v1/keys/{id}": Access(OWNER | OPERATOR, Tenant.new_key),
    "GET /v1/members": Access(OWNER | OPERATOR),
    "DELETE /v1/members/{id}": Access(OWNER | OPERATOR, Tenant.new_member),
    "POST /v1/invitations": Access(OWNER | OPERATOR),
    "GET /v1/webhooks": Access(OWNER),
    "POST /v1/webhooks": Access(OWNER, body=lambda tenant: {"url": tenant.provider.url}),
    "DELETE /v1/webhooks/{id}": Access(OWNER | OPERATOR, Tenant.new_webhook),
    "GET /v1/webhooks/{id}/deliveries": Access(OWNER | OPERATOR, Tenant.new_webhook),
    "GET /v1/balance": Access(TOKENS),
    "GET /v1/tokens": Access(READ | TOKENS),
    "POST /v1/tokens": Access(BUILD | PARENT, body={"limit": "0.10"}),
    "GET /v1/tokens/{id}": Access(READ | PARENT, Tenant.new_child),
    "PATCH /v1/tokens/{id}": Access(BUILD | PARENT, Tenant.new_child, {"limit": "0.05"}),
    "DELETE /v1/tokens/{id}": Access(BUILD | PARENT, Tenant.new_child),
    "POST /v1/tokens/{id}/pause": Access(BUILD | PARENT, Tenant.new_child),
    "POST /v1/tokens/{id}/resume": Access(BUILD | PARENT, Tenant.new_paused_child),
    "GET /v1/approvals": Access(READ),
    "POST /v1/approvals/{id}/approve": Access(OWNER, Tenant.new_approval),
    "POST /v1/approvals/{id}/reject": Access(OWNER, Tenant.new_approval),
    "POST /v1/imports": Access(
        BUILD, body=lambda tenant: {"document": DESCRIPTION, "name": "new", "price": "1", "url": tenant.provider.url}
    ),
    "GET /v1/services": Access(READ | OPERATOR),
    "GET /v1/services/{name}": Access(READ | OPERATOR, lambda tenant: tenant.service),
    "GET /v1/services/{name}/days": Access(READ | OPERATOR, lambda tenant: tenant.service),
    "PUT /v1/services/{name}": Access(BUILD, body=lambda tenant: tenant.manifest("named")),
    "DELETE /v1/services/{name}": Access(BUILD | OPERATOR, Tenant.new_service),
    "POST /v1/services/{name}/pause": Access(BUILD | OPERATOR, Tenant.new_service),
    "POST /v1/services/{name}/resume": Access(BUILD | OPERATOR, lambda tenant: tenant.service),
    "PUT /v1/services/{name}/secret": Access(BUILD, lambda tenant: tenant.service, {"secret": "another"}),
    "POST /v1/services/{name}/signing-secret": Access(BUILD, lambda tenant: tenant.service),
    "POST /v1/services/{name}/test": Access(BUILD, lambda tenant: tenant.service, {"tool": "echo"}),
    "GET /v1/charges": Access(READ | OPERATOR | TOKENS),
    "GET /v1/charges/{id}": Access(READ | OPERATOR | TOKEN, Tenant.new_charge),
    "GET /v1/charges/{id}/result": Access(READ | TOKEN, Tenant.new_kept_result),
    "POST /v1/charges/{id}/refunds": Access(MONEY | OPERATOR, Tenant.new_charge),
    "GET /v1/statement": Access(READ | OPERATOR),
    "GET /v1/statement/signed": Access(MONEY | OPERATOR),
    "GET /v1/statement/export": Access(MONEY | OPERATOR),
    "GET /v1/payouts": Access(READ | OPERATOR),
    "GET /v1/payouts/available": Access(READ),
    "POST /v1/payouts": Access(MONEY, body={"source": "balance", "amount": "1"}),
    "GET /v1/payouts/{id}": Access(READ | OPERATOR, Tenant.new_payout),
    "GET /v1/accounts": Access(OPERATOR),
    "GET /v1/accounts/{name}": Access(OPERATOR, account),
    "PATCH /v1/accounts/{name}": Access(OPERATOR, account, {"feeBps": 100}),
    "POST /v1/accounts/{name}/credits": Access(OPERATOR, account, {"amount": "1"}),
    "POST /v1/accounts/{name}/corrections": Access(OPERATOR, account, {"amount": "0.01", "reason": "a typo"}),
    "POST /v1/accounts/{name}/payouts": Access(
        OPERATOR, account, {"amount": "0.01", "source": "balance", "reference": "wire 8"}
    ),
    "POST /v1/accounts/{name}/keys": Access(OPERATOR, account),
    "POST /v1/accounts/{name}/suspend": Access(OPERATOR, account, undo="resume"),
    "POST /v1/accounts/{name}/resume": Access(OPERATOR, account),
    "GET /v1/reviews": Access(OPERATOR),
    "POST /v1/reviews/{id}/approve": Access(OPERATOR, Tenant.new_review, {"version": 1}),
    "POST /v1/reviews/{id}/reject": Access(OPERATOR, Tenant.new_review, {"version": 1}),
    "POST /v1/payouts/{id}/approve": Access(OPERATOR, Tenant.new_payout),
    "POST /v1/payouts/{id}/reject": Access(OPERATOR, Tenant.new_payout),
    "POST /v1/payouts/{id}/paid": Access(OPERATOR, Tenant.new_payout, {"reference": "wire 7"}),
    "GET /v1/settlements": Access(OPERATOR),
    "POST /v1/settlements/{id}/resolve": Access(OPERATOR, Tenant.new_charge, {"paid": False}, refusal="not_found"),
    "GET /v1/hub": Access(OPERATOR),
    "POST /v1/hub/stop": Access(OPERATOR, undo="resume"),
    "POST /v1/hub/resume": Access(OPERATOR),
    "GET /v1/audit": Access(OPERATOR),
    "GET /v1/history": Access(OPERATOR),
    "GET /v1/history/{id}": Access(OPERATOR, lambda _: "2001-01", refusal="not_found"),
    "POST /v1/history/{id}/move-out": Access(OPERATOR, lambda _: "2001-01", {"signature": "x"}, refusal="not_found"),
}
