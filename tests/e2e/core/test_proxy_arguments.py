"""A tool's schema binds a proxied request wherever the request puts an argument."""

import pytest

from harness.market import Market
from harness.provider import ECHO_TOOL, Reply

SMALL_ONLY = ECHO_TOOL | {"input": {"type": "object", "properties": {"model": {"enum": ["small"]}}}}
AS_JSON = '{"model": "MODEL"}'


@pytest.mark.parametrize(
    ("query", "media_type", "body"),
    [
        ("", "application/json", AS_JSON),
        ("?model=small", "application/json", AS_JSON),
        ("?model=MODEL", "application/json", '{"model": "small"}'),
        ("?model=MODEL&model=small", "application/json", "{}"),
        ("", "text/plain", AS_JSON),
        ("", "application/x-www-form-urlencoded", AS_JSON),
        ("", "application/x-www-form-urlencoded", "model=MODEL"),
    ],
    ids=["body", "body-beside-query", "query-beside-body", "twice-in-query", "json-as-text", "json-as-form", "form"],
)
def test_only_an_allowed_value_reaches_the_provider(embedded_hub, provider, query, media_type, body):
    market = Market.open(embedded_hub, provider, tools=[SMALL_ONLY])

    def ask_for(model):
        path, headers = "/echo" + query.replace("MODEL", model), {"Content-Type": media_type}
        return market.token.proxy(market.service, path, body=body.replace("MODEL", model), headers=headers)

    assert ask_for("huge").error["code"] == "invalid_arguments"
    assert provider.requests == []
    provider.script(Reply(json={}))
    ask_for("small").ok()
    market.assert_spent("0.01")
