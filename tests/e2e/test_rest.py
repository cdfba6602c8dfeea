"""What all REST routes have in common."""

import re

import pytest


def test_the_openapi_document_describes_routes_that_exist_and_are_guarded(embedded_hub):
    document = embedded_hub.get("/openapi.json").ok()
    routes = {
        (method.upper(), path) for path, item in document["paths"].items() for method in item if path.startswith("/v1/")
    }
    public = {("GET", "/v1/catalog"), ("GET", "/v1/catalog/{id}")}

    statuses = {
        (method, path): embedded_hub.request(method, re.sub(r"\{\w+\}", "some", path), json={"name": "some"}).status
        for method, path in routes - public
    }

    assert document["openapi"].startswith("3.")
    assert {("POST", "/v1/tokens"), ("PUT", "/v1/services/{name}"), ("GET", "/v1/audit")} < routes
    assert {route: status for route, status in statuses.items() if status not in [401, 403]} == {}


def test_lists_page_by_cursor(market):
    made = {market.token.id} | {market.buyer.token().id for _ in range(4)}
    charged = {market.token.call(market.service).ok()["chargeId"] for _ in range(5)}
    market.buyer.charges(at_least=5)

    for path, ids in [("/v1/tokens", made), ("/v1/charges", charged)]:
        assert len(market.buyer.get(f"{path}?limit=2").ok()["items"]) == 2
        assert sorted(item["id"] for item in market.buyer.items(path, limit=2)) == sorted(ids)


@pytest.mark.parametrize("name", ["a", "a" * 25, "Upper", "under_score", "sp ace", "émile", ""])
def test_an_account_name_must_fit_the_pattern(embedded_hub, name):
    assert embedded_hub.admin.post("/v1/accounts", json={"name": name}).error["code"] == "invalid_arguments"


def test_an_account_name_is_taken_once(hub):
    account = hub.admin.account()

    assert hub.admin.post("/v1/accounts", json={"name": account.name}).error["code"] == "conflict"
    assert account.get("/v1/account").status == 200


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("limit", "-1"),
        ("limit", None),
        ("perCall", "0.0000001"),
        ("perDya", "1"),
        ("expiresInSeconds", 0),
        ("services", 7),
    ],
)
def test_a_wrong_field_of_a_token_is_named(embedded_market, field, value):
    error = embedded_market.buyer.post("/v1/tokens", json={"limit": "1", field: value}).error

    assert error["code"] == "invalid_arguments"
    assert field in error["message"]


@pytest.mark.parametrize(
    ("method", "path", "body", "code"),
    [
        ("GET", "/v1/nothing", "", "not_found"),
        ("DELETE", "/v1/account", "", "method_not_allowed"),
        ("POST", "/v1/tokens", "{", "invalid_arguments"),
        ("GET", "/v1/charges?limit=many", "", "invalid_arguments"),
        ("GET", "/v1/charges/%00", "", "not_found"),
    ],
)
def test_every_refusal_has_the_one_error_shape(hub, method, path, body, code):
    error = hub.admin.account().request(method, path, body=body, headers={"Content-Type": "application/json"}).error

    assert (error["code"], error["retryable"]) == (code, False)
    assert error["message"]
