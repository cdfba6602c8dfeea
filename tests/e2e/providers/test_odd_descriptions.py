"""Habits of real descriptions that the specification does not foresee."""

import pytest

from providers.descriptions import in_query, with_body, with_parameters
from providers.shop import SECRET

TEXT = {"type": "string"}


def test_a_body_field_named_like_the_api_key_is_still_an_argument(shop):
    schemes = {"securitySchemes": {"main": {"type": "apiKey", "in": "query", "name": "key"}}}
    entry = {"type": "object", "properties": {"key": {"type": "string"}}, "required": ["key"]}
    request = shop.sell_description(with_body(entry, components=schemes)).sent("send", key="colour")
    assert (request.query, request.json) == ({"key": [SECRET]}, {"key": "colour"})


def test_a_query_written_into_the_path_takes_its_argument(shop):
    service = shop.sell_description(with_parameters(in_query("q"), path="/find?q={q}&format=json"))
    assert service.sent("find", q="a").query == {"q": ["a"], "format": ["json"]}


def test_a_path_written_with_a_colon_takes_its_argument(shop):
    service = shop.sell_description(with_parameters(in_query("id", **{"in": "path"}), path="/users/:id"))
    assert service.sent("find", id="7").target == "/users/7"


def test_a_required_authorization_parameter_becomes_the_credential(shop):
    service = shop.sell_description(with_parameters(in_query("Authorization", required=True, **{"in": "header"})))
    assert SECRET in service.sent("find").headers["Authorization"]


def test_a_read_only_field_is_not_required_by_another_part_of_all_of(shop):
    halves = [{"properties": {"id": TEXT | {"readOnly": True}, "name": TEXT}}, {"required": ["id", "name"]}]
    service = shop.sell_description(with_body({"properties": {"user": {"allOf": halves}}}))
    assert service.sent("send", user={"name": "a"}).json == {"user": {"name": "a"}}


def test_a_required_field_with_no_schema_can_be_sent(shop):
    service = shop.sell_description(with_body({"properties": {"a": TEXT}, "required": ["a", "b"]}))
    assert service.sent("send", a="1", b=2).json == {"a": "1", "b": 2}


@pytest.mark.parametrize("pattern", ["/^[a-z]+$/", "^(?!admin)[a-z]+$"])
def test_a_pattern_that_the_hub_cannot_use_is_left_to_the_provider(shop, pattern):
    service = shop.sell_description(with_parameters(in_query("q", schema=TEXT | {"pattern": pattern})))
    assert service.sent("find", q="abc").query == {"q": ["abc"]}


def test_a_key_written_twice_does_not_stop_the_import(shop):
    written = "openapi: 3.0.0\npaths:\n  /a:\n    get:\n      summary: First\n      summary: Second\n"
    assert shop.sell_description(written).sent("get_a").target == "/a"


@pytest.mark.parametrize("host", ["api.example.com", "api.example.com/", "https://api.example.com"])
def test_a_swagger_host_may_come_with_a_scheme_or_a_slash(shop, host):
    document = {"swagger": "2.0", "host": host, "basePath": "/v1", "paths": {"/a": {"get": {}}}}
    assert shop.try_import(document=document).ok()["manifest"]["url"] == "https://api.example.com/v1"
