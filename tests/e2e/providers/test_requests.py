"""The exact bytes that imported tools send."""

import base64
from urllib.parse import parse_qsl, unquote

import pytest

from harness.provider import Reply
from providers import corpus
from providers.descriptions import in_query, with_body, with_parameters
from providers.shop import SECRET, parts

STYLES, STRIPE, PETSTORE, OLD_PETSTORE = (
    "readme-parameter-styles-3.1.yaml",
    "stripe-2023-09.yaml",
    "swagger-petstore-3.0.yaml",
    "readme-petstore-2.0.json",
)
VALUES = {"primitive": "blue", "array": ["a", "b"], "object": {"name": "x", "description": "y"}}
EVERY_BYTE = bytes(range(256)) + b"\r\n--\r\n"
FILE = base64.b64encode(EVERY_BYTE).decode()


def sent_in_style(shop, tool):
    service = shop.sell_file(STYLES, tool)
    return service.sent(tool, **{name: VALUES[name] for name in service.tools[tool]["input"]["properties"]})


@pytest.mark.parametrize(
    ("tool", "ending"),
    [
        ("paths_standard", "/blue/a,b/name,x,description,y"),
        ("paths_simple_exploded", "/blue/a,b/name=x,description=y"),
        ("paths_label_non_exploded", "/.blue/.a,b/.name,x,description,y"),
        ("paths_label_exploded", "/.blue/.a.b/.name=x.description=y"),
        ("paths_matrix_non_exploded", "/;primitive=blue/;array=a,b/;object=name,x,description,y"),
        ("paths_matrix_exploded", "/;primitive=blue/;array=a;array=b/;name=x;description=y"),
        ("query_standard", "?primitive=blue&array=a&array=b&name=x&description=y"),
        ("query_form_non_exploded", "?primitive=blue&array=a,b&object=name,x,description,y"),
        ("query_space_delimited_non_exploded", "?array=a%20b&object=name%20x%20description%20y"),
        ("query_pipe_delimited_non_exploded", "?array=a%7Cb&object=name%7Cx%7Cdescription%7Cy"),
        ("query_deep_object_non_exploded", "?object%5Bname%5D=x&object%5Bdescription%5D=y"),
    ],
)
def test_each_style_is_written_into_the_url(shop, tool, ending):
    assert sent_in_style(shop, tool).target.endswith(ending)


@pytest.mark.parametrize(
    ("tool", "headers"),
    [
        ("headers_standard", {"primitive": "blue", "array": "a,b", "object": "name,x,description,y"}),
        ("headers_simple_exploded", {"array": "a,b", "object": "name=x,description=y"}),
        ("cookies_form_non_exploded", {"cookie": "primitive=blue; array=a,b; object=name,x,description,y"}),
        ("cookies_form_exploded", {"cookie": "primitive=blue; array=a; array=b; name=x; description=y"}),
    ],
)
def test_each_style_is_written_into_headers(shop, tool, headers):
    request = sent_in_style(shop, tool)
    assert {name: request.headers[name] for name in headers} == headers


@pytest.mark.parametrize(
    ("tool", "name", "values"),
    [
        ("form_data_standard", "array", ["a", "b"]),
        ("form_data_standard", "object", ['{"name":"x","description":"y"}']),
        ("form_data_form_non_exploded", "array", ["a,b"]),
        ("form_data_form_non_exploded", "object", ["name,x,description,y"]),
        ("form_data_form_exploded", "description", ["y"]),
        ("form_data_space_delimited_non_exploded", "array", ["a b"]),
        ("form_data_pipe_delimited_non_exploded", "array", ["a|b"]),
        ("form_data_deep_object_exploded", "object[name]", ["x"]),
    ],
)
def test_each_style_is_written_into_a_multipart_body(shop, tool, name, values):
    sent = parts(sent_in_style(shop, tool))
    assert [part.get_payload(decode=True).decode() for own_name, part in sent if own_name == name] == values


def test_stripe_filters_go_out_in_brackets(shop):
    request = shop.sell_file(STRIPE, "get_charges").sent("get_charges", created={"gte": 1}, expand=["data.customer"])
    assert (unquote(request.target), request.body) == ("/v1/charges?created[gte]=1&expand[0]=data.customer", b"")


def test_swagger_multi_repeats_the_key(shop):
    request = shop.sell_file(OLD_PETSTORE).sent("find_pets_by_status", status=["sold", "pending"])
    assert request.target == "/pet/findByStatus?status=sold&status=pending"


def test_reserved_characters_in_a_value_stay_data(shop):
    request = shop.sell_file("frankfurter-v2.json").sent("get_rate", base="a b?c", quote="é#", providers="x&y=z")
    assert request.target == "/rate/a%20b%3Fc/%C3%A9%23?providers=x%26y%3Dz"


def test_a_stripe_create_arrives_form_encoded(shop):
    service = shop.sell_file(STRIPE, "post_customers")
    request = service.sent("post_customers", name="A & B", address={"city": "Oslo"}, preferred_locales=["nb", "en"])
    assert request.headers["Content-Type"] == "application/x-www-form-urlencoded"
    assert parse_qsl(request.body.decode()) == [
        ("name", "A & B"),
        ("address[city]", "Oslo"),
        ("preferred_locales[0]", "nb"),
        ("preferred_locales[1]", "en"),
    ]


@pytest.mark.parametrize(
    ("file", "tool", "others"),
    [
        (OLD_PETSTORE, "upload_file", {"petId": 1}),
        (STRIPE, "post_files", {"purpose": "dispute_evidence"}),
        ("openai.yaml", "create_file", {"purpose": "batch"}),
    ],
)
def test_an_upload_arrives_as_multipart_with_its_exact_bytes(shop, file, tool, others):
    request = shop.sell_file(file, tool).sent(tool, file=f"data:image/png;name=cat.png;base64,{FILE}", **others)
    upload = dict(parts(request))["file"]
    assert (upload.get_filename(), upload.get_content_type()) == ("cat.png", "image/png")
    assert b"\r\n\r\n" + EVERY_BYTE + b"\r\n--" in request.body


def test_a_binary_body_arrives_as_it_is(shop):
    request = shop.sell_file(PETSTORE).sent("upload_file", petId=7, body=FILE)
    assert (request.headers["Content-Type"], request.body) == ("application/octet-stream", EVERY_BYTE)


def test_an_unsupported_media_type_is_listed_as_skipped(shop):
    document = with_body({}, "multipart/related")
    document["paths"] |= with_parameters()["paths"]
    imported = shop.try_import(document=document, url=shop.market.provider.url).ok()
    assert imported["skipped"] == [
        {"operation": "POST /send", "reason": "its body type multipart/related is not supported"}
    ]


@pytest.mark.parametrize("file", [PETSTORE, OLD_PETSTORE])
def test_a_field_named_like_a_parameter_and_an_array_body_both_arrive(shop, file):
    service = shop.sell_file(file)
    renamed = service.sent("update_user", username="old", body={"username": "new"})
    assert (renamed.target, renamed.json) == ("/user/old", {"username": "new"})
    assert service.sent("create_users_with_list_input", body=[{"id": 1}, {"id": 2}]).json == [{"id": 1}, {"id": 2}]


def test_names_that_clients_reject_get_aliases_and_go_out_as_written(shop):
    service = shop.sell_description(with_parameters(in_query("Sent<"), in_query("Sent>"), in_query("ids[]")))
    assert list(service.tools["find"]["input"]["properties"]) == ["Sent_lt", "Sent_gt", "ids"]
    assert service.sent("find", Sent_lt="1", Sent_gt="2", ids="3").query == {
        "Sent<": ["1"],
        "Sent>": ["2"],
        "ids[]": ["3"],
    }


def test_all_of_fields_are_all_arguments(shop):
    halves = [{"type": "object", "properties": {name: {"type": "integer"}}, "required": [name]} for name in "ab"]
    service = shop.sell_description(with_body({"allOf": halves}))
    assert service.tools["send"]["input"]["required"] == ["a", "b"]
    assert service.sent("send", a=1, b=2).json == {"a": 1, "b": 2}


@pytest.mark.parametrize(
    "body", [{"labels": ["bug"]}, ["bug"], {"labels": [{"name": "bug"}]}, [{"name": "bug"}], "bug"]
)
def test_every_one_of_branch_is_callable_under_body(shop, body):
    service = shop.sell_file("github.json", "issues_add_labels")
    assert service.sent("issues_add_labels", owner="o", repo="r", issue_number=1, body=body).json == body


def test_a_nullable_enum_takes_null_and_an_undeclared_null_is_delivered(shop):
    state = {"type": "string", "enum": ["open"], "nullable": True}
    service = shop.sell_description(with_body({"type": "object", "properties": {"state": state}}, openapi="3.0.3"))
    shop.market.provider.script(Reply(json={"state": None}))
    assert shop.market.token.call(service.id, {"state": None}, "send").ok()["response"] == {"state": None}
    assert shop.market.provider.requests[-1].json == {"state": None}
    assert shop.market.token.call(service.id, {"state": "shut"}, "send").outcome == "invalid_arguments"
    shop.market.assert_spent("0.0001")


def test_a_cyclic_schema_takes_values_deeper_than_it_is_shown(shop):
    node = {"type": "object", "properties": {"next": {"$ref": "#/components/schemas/Node"}}}
    service = shop.sell_description(with_body(node["properties"]["next"], components={"schemas": {"Node": node}}))
    chain = {"next": {"next": {"next": {"next": {}}}}}
    assert service.sent("send", **chain).json == chain


@pytest.mark.parametrize(
    ("scheme", "expected"),
    [
        ({"type": "apiKey", "in": "header", "name": "X-Key"}, f"x-key: {SECRET}"),
        ({"type": "apiKey", "in": "query", "name": "key"}, f"/find?key={SECRET}"),
        ({"type": "apiKey", "in": "cookie", "name": "sid"}, f"cookie: sid={SECRET}"),
        ({"type": "http", "scheme": "Bearer"}, f"authorization: Bearer {SECRET}"),
        ({"type": "http", "scheme": "basic"}, f"Basic {base64.b64encode(f'{SECRET}:{SECRET}'.encode()).decode()}"),
        ({"type": "oauth2", "flows": {}}, f"authorization: Bearer {SECRET}"),
    ],
)
def test_a_security_scheme_becomes_auth_and_no_argument(shop, scheme, expected):
    repeated = [in_query(scheme["name"], **{"in": scheme["in"]})] if "in" in scheme else []
    secured = {"security": [{"main": []}], "components": {"securitySchemes": {"main": scheme}}}
    service = shop.sell_description(with_parameters(*repeated, **secured))
    assert service.tools["find"]["input"]["properties"] == {}
    assert expected in str(service.sent("find"))


def test_slack_token_parameters_are_hidden_from_agents():
    tools = corpus.imported("slack-web-2.0.json")["tools"]
    assert [tool["name"] for tool in tools if "token" in tool["input"]["properties"]] == []


def test_a_parameter_with_json_content_goes_out_as_json(shop):
    where = {"name": "where", "in": "query", "content": {"application/json": {"schema": {"type": "object"}}}}
    assert shop.sell_description(with_parameters(where)).sent("find", where={"a": 1}).query == {"where": ['{"a":1}']}


def test_openapi_3_2_query_operations_and_whole_query_strings(shop):
    form = {"application/x-www-form-urlencoded": {"schema": {"type": "object"}}}
    document = with_parameters({"name": "all", "in": "querystring", "content": form}, openapi="3.2.0")
    document["paths"]["/send"] = {"query": with_body({"type": "array"})["paths"]["/send"]["post"]}
    service = shop.sell_description(document)
    assert service.sent("find", all={"a": 1, "b": 2}).target == "/find?a=1&b=2"
    request = service.sent("send", body=[1])
    assert (request.method, request.json) == ("QUERY", [1])
