"""What a revoked token, a suspended provider and a removed owner can no longer do."""

import pytest

from books.actions import buy, refund, with_role
from console.people import Person
from harness.accounts import funds


def suspend_seller(market):
    market.hub.admin.post(f"/v1/accounts/{market.seller.name}/suspend").ok()


@pytest.mark.parametrize("options", [{}, {"maxPrice": "0"}], ids=["plain", "refused-for-its-price"])
def test_a_revoked_token_gets_no_stored_result(embedded_market, options):
    market = embedded_market
    market.token.call(market.service, idempotencyKey="key").ok()
    market.token.call(market.service, idempotencyKey="key", **options).ok()

    market.buyer.delete(f"/v1/tokens/{market.token.id}").ok()

    assert market.token.call(market.service, idempotencyKey="key", **options).outcome == "token_revoked"


def test_a_revoked_token_cannot_list_its_charges(embedded_market):
    token = embedded_market.token
    token.get("/v1/charges").ok()

    embedded_market.buyer.delete(f"/v1/tokens/{token.id}").ok()

    assert token.get("/v1/charges").error["code"] == "token_revoked"


def test_only_the_operator_refunds_a_suspended_providers_charge(market):
    charge_id = buy(market)
    suspend_seller(market)

    assert refund(market.seller, charge_id).error["code"] == "account_suspended"
    assert market.buyer.funds() == funds("9.99")
    refund(market.hub.admin, charge_id).ok()
    assert market.buyer.funds() == funds("10")


def test_a_suspended_provider_cannot_make_test_calls(embedded_market):
    market = embedded_market
    market.seller.post("/v1/services/mock/test", json={"tool": "echo"}).ok()

    suspend_seller(market)

    assert market.seller.post("/v1/services/mock/test", json={"tool": "echo"}).error["code"] == "account_suspended"
    assert len(market.provider.requests) == 1


def add_member(account, role):
    Person.invited_by(account, role)
    [member] = account.items("/v1/members")
    return f"/v1/members/{member['id']}"


def add_key(account, role):
    with_role(account, role)
    [key] = (key for key in account.items("/v1/keys") if key["name"] == f"{role} key")
    return f"/v1/keys/{key['id']}"


@pytest.mark.parametrize("add", [add_member, add_key], ids=["member", "key"])
@pytest.mark.parametrize(("role", "status"), [("owner", 404), ("developer", 200)])
def test_open_invitations_end_when_an_owner_is_removed(embedded_hub, add, role, status):
    account = embedded_hub.admin.account()
    leaving = add(account, role)
    link = account.post("/v1/invitations", json={"role": "owner"}).ok()["url"]
    assert Person(embedded_hub).get(link).status == 200

    account.delete(leaving).ok()

    assert Person(embedded_hub).get(link).status == status
