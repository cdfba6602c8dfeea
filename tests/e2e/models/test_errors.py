"""Refusals and failures, as the official SDKs see them."""

from harness.provider import Reply
from models.mock import ANSWER, USED
from models.sdks import Call, run_sdk

TOO_LONG = {"error": {"message": "Too long", "code": "context_length_exceeded", "param": "messages"}}


def summary(error):
    return error["raised"], error["status"], error["type"], error["code"]


def test_each_sdk_raises_its_own_error_for_a_refusal(embedded_stall, language):
    stall, market = embedded_stall, embedded_stall.market
    poor, narrow = market.buyer.token("0.0001").jwt, market.buyer.token(services=[market.service]).jwt
    cases = [
        ("not-a-token", {}),
        (poor, {}),
        (narrow, {}),
        (None, {"model": "gpt-4"}),
        (None, {"service_tier": "scale"}),
    ]
    calls = [Call(api, stall.request(api, **fields), token) for api in ("chat", "messages") for token, fields in cases]

    errors = run_sdk(language, market.token, *calls)

    other = {"python": "APIStatusError", "typescript": "APIError"}[language]
    assert list(map(summary, errors)) == [
        ("AuthenticationError", 401, "authentication_error", "unauthorized"),
        (other, 402, "insufficient_quota", "budget_exceeded"),
        ("PermissionDeniedError", 403, "permission_error", "service_not_allowed"),
        ("NotFoundError", 404, "invalid_request_error", "unknown_service"),
        ("BadRequestError", 400, "invalid_request_error", "invalid_arguments"),
        ("AuthenticationError", 401, "authentication_error", "unauthorized"),
        ("PaymentRequiredError", 402, "billing_error", "budget_exceeded"),
        ("PermissionDeniedError", 403, "permission_error", "service_not_allowed"),
        ("NotFoundError", 404, "not_found_error", "unknown_service"),
        ("BadRequestError", 400, "invalid_request_error", "invalid_arguments"),
    ]
    assert not market.provider.requests


def test_an_sdk_retries_a_server_that_is_busy_and_not_one_that_refuses(embedded_stall, language):
    stall, provider = embedded_stall, embedded_stall.market.provider
    provider.script(Reply(400, TOO_LONG), Reply(503), provider.default, Reply(429, headers={"Retry-After": "1"}))
    calls = [Call(api, stall.request(api)) for api in ("chat", "chat", "messages")]

    refusal, *answers = run_sdk(language, stall.market.token, *calls)

    assert summary(refusal) == ("BadRequestError", 400, "invalid_request_error", "context_length_exceeded")
    assert (refusal["param"], "Too long" in refusal["message"]) == ("messages", True)
    assert (answers, len(provider.requests)) == ([ANSWER, ANSWER], 5)
    stall.assert_charged(USED, USED)


def test_an_sdk_does_not_retry_a_server_that_reports_no_usage(embedded_stall, language):
    stall, provider = embedded_stall, embedded_stall.market.provider
    provider.default = Reply(json={"choices": []})

    errors = run_sdk(language, stall.market.token, *(Call(api, stall.request(api)) for api in ("chat", "messages")))

    assert list(map(summary, errors)) == [
        ("InternalServerError", 502, "server_error", "upstream_error"),
        ("InternalServerError", 502, "api_error", "upstream_error"),
    ]
    assert len(provider.requests) == 2


def test_a_server_that_refuses_the_providers_key_is_not_the_buyers_fault(embedded_stall):
    embedded_stall.market.provider.script(Reply(401, {"error": {"message": "Incorrect API key sk-12...89"}}))
    failure = embedded_stall.ask("chat")
    assert (failure.status, "sk-12" in failure.text) == (502, False)
    embedded_stall.assert_charged()


def test_a_route_that_is_not_sold_is_refused_in_the_shape_of_the_sdk_that_asks(embedded_stall):
    token = embedded_stall.market.token
    openai = token.post("/llm/v1/images/generations", json={})
    anthropic = token.post("/llm/v1/messages/batches", json={}, headers={"anthropic-version": "2023-06-01"})
    assert (openai.status, list(openai.json)) == (404, ["error"])
    assert (anthropic.status, anthropic.json["type"], anthropic.error["type"]) == (404, "error", "not_found_error")
