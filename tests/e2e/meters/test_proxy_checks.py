"""`/proxy` checks arguments exactly as MCP does, however a tool sends them."""

import base64
from urllib.parse import quote, unquote

import pytest

from harness.provider import Reply
from meters.replies import JSON
from meters.stall import REFUSED, sold, takes

FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
SMALL = {"type": "integer", "maximum": 9}
TEXT = {"type": "string"}
# A schema, a value that fits it, and the text in a request that a wrong value replaces.
SHAPES = {
    "integer": (SMALL, 7, "7", "77"),
    "fraction": ({"type": "number", "maximum": 9}, 7.5, "7", "77"),
    "flag": ({"type": "boolean", "enum": [True, None]}, True, "true", "false"),
    "text": ({"type": "string", "pattern": "^7$"}, "7", "7", "77"),
    "choice": ({"enum": [7, 8]}, 7, "7", "77"),
    "nullable": ({"anyOf": [SMALL, {"type": "null"}]}, 7, "7", "77"),
    "list": ({"type": "array", "items": SMALL, "minItems": 2}, [1, 7], "7", "77"),
    "list-of-one": ({"type": "array", "items": SMALL}, [7], "7", "77"),
    "object": (takes(a=TEXT, b=SMALL) | {"required": ["a", "b"]}, {"a": "1", "b": 7}, "7", "77"),
}
STYLES = [
    *(("path", style, explode) for style in ["simple", "label", "matrix"] for explode in [False, True]),
    *(("query", "form", explode) for explode in [False, True]),
    *(("query", style, False) for style in ["spaceDelimited", "pipeDelimited", "tabDelimited", "json"]),
    ("query", "deepObject", True),
    *(("header", "simple", explode) for explode in [False, True]),
    ("header", "json", False),
    *(
        (media_type, style, style != "json")
        for media_type in [FORM, MULTIPART]
        for style in ["form", "deepObject", "json"]
    ),
    (FORM, "form", False),
    (JSON, None, None),
]


def tool_for(name, schema, place, style=None, explode=None):
    """Its argument `value` is required, and the provider knows it as `v`."""
    how = {"in": "body" if "/" in place else place, "name": "v", "style": style, "explode": explode}
    return {
        "name": name,
        "method": "POST" if "/" in place else "GET",
        "path": f"/{name}/{{v}}" if place == "path" else f"/{name}",
        "input": takes(value=schema) | {"required": ["value"]},
        "parameters": {"value": {key: value for key, value in how.items() if value is not None}},
        **({"body": {"type": place}} if "/" in place else {}),
    }


def replay(stall, request, old="", new=""):
    """Sends through `/proxy` what the hub sent to the provider, with the last `old` in the value changed."""

    def changed(text):
        return new.join(text.rsplit(old, 1)) if old else text

    headers = {name: request.headers[name] for name in ["Content-Type", "v"] if name in request.headers}
    target, body = request.target, request.body.decode()
    if "v" in headers:
        headers["v"] = changed(headers["v"])
    elif boundary := request.headers.get_boundary():
        body = changed(body.replace(boundary, "edge"))
        headers["Content-Type"] = f"{MULTIPART}; boundary=edge"
    elif body:
        body = changed(body)
    elif old:
        target = quote(changed(unquote(target)), safe="/?&=,;")
    return stall.proxy(target, request.method, body=body or None, headers=headers)


@pytest.mark.parametrize(("place", "style", "explode"), STYLES)
def test_each_style_passes_a_valid_value_and_refuses_a_wrong_one(stall, place, style, explode):
    stall.sell(tools=[tool_for(name, schema, place, style, explode) for name, (schema, *_) in SHAPES.items()])
    stall.provider.default = Reply(json={})
    bought = {}

    for name, (_, value, old, new) in SHAPES.items():
        stall.token.call(stall.service, {"value": value}, name).ok()
        request = stall.provider.requests[-1]
        bought[name] = (request.target, request.body, replay(stall, request), replay(stall, request, old, new))

    assert {name: seen for name, seen in bought.items() if seen[2:] != (sold("0.01"), REFUSED)} == {}


LIST = {"type": "array", "items": SMALL}
MAP = {"type": "object", "additionalProperties": SMALL}


@pytest.mark.parametrize(
    ("schema", "how", "value"),
    [
        (TEXT, ("query",), ""),
        (TEXT, ("query",), "a,b&c=d+e %f[g] 表"),
        (TEXT, ("path",), "a,b;c=d.e"),
        (TEXT, ("header",), "a, b"),
        ({"type": "array", "items": {"type": "number"}, "maxItems": 2}, ("query", "form", True), [1.5, 1.5]),
        (
            {"type": "array", "items": takes(a=SMALL, b=LIST)},
            (FORM, "deepObject", True),
            [{"a": 1, "b": [2]}, {"a": 3}],
        ),
        ({"type": "array", "items": takes(a=SMALL)}, ("query",), [{"a": 1}, {"a": 2}]),
        ({"type": "array", "items": LIST}, ("query",), [[1, 2], [3]]),
        (takes(a=takes(b=LIST)), ("query", "deepObject", True), {"a": {"b": [1, 2]}}),
        (MAP, ("query", "deepObject", True), {"0": 1, "x": 2}),
        ({"anyOf": [SMALL, {"enum": ["all"]}]}, ("query",), 7),
        ({"anyOf": [SMALL, {"enum": ["all"]}]}, ("query",), "all"),
        ({"anyOf": [LIST, {"enum": [""]}]}, (FORM, "deepObject", True), [1, 2]),
        ({"anyOf": [takes(a=SMALL), {"enum": [""]}]}, (FORM, "deepObject", True), {"a": 1}),
        ({"anyOf": [TEXT, {"type": "array", "items": TEXT}]}, ("query",), ["a", "b"]),
        ({"anyOf": [SMALL, LIST]}, ("query",), 7),
        ({"type": ["integer", "null"]}, ("query",), 7),
        ({"type": "integer", "minimum": 2**63}, ("query",), 2**63 + 1),
        ({}, ("query",), ["a", "b"]),
        (takes(a=SMALL), (MULTIPART,), {"a": 1}),
    ],
    ids=lambda value: "-".join(map(str, value)) if isinstance(value, tuple) else "",
)
def test_what_the_hub_sends_for_an_agent_a_program_may_send_too(stall, schema, how, value):
    stall.sell(tools=[tool_for("echo", schema, *how)])
    stall.provider.default = Reply(json={})
    stall.token.call(stall.service, {"value": value}).ok()
    [request] = stall.provider.requests

    assert replay(stall, request) == sold("0.01"), request.target
    assert stall.provider.requests[-1].target == request.target


@pytest.mark.parametrize(
    ("schema", "query"),
    [
        (LIST, "v[]=1&v[]=2"),
        (LIST, "v%5B0%5D=1&v%5B1%5D=2"),
        ({"type": "boolean"}, "v=True"),
        (TEXT, "v=a+b&unknown=1&unknown=2"),
        (TEXT, "v"),
        (SMALL, "&v=7&"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_query_as_common_libraries_write_it_passes_unchanged(stall, schema, query):
    stall.sell(tools=[tool_for("echo", schema, "query")])
    assert stall.proxy(f"/echo?{query}", "GET") == sold("0.01")
    assert stall.provider.requests[-1].target == f"/echo?{query}"


def test_a_list_in_a_header_may_have_spaces(stall):
    stall.sell(tools=[tool_for("echo", {"type": "array", "items": {"enum": ["a", "b"]}}, "header")])
    assert stall.proxy("/echo", "GET", headers={"V": "a, b"}) == sold("0.01")


@pytest.mark.parametrize("place", ["query", "header", JSON, FORM, MULTIPART])
def test_a_required_argument_cannot_be_left_out(stall, place):
    tool = tool_for("echo", TEXT, place)
    stall.sell(tools=[tool])
    assert [stall.proxy("/echo", tool["method"]), stall.call()] == [REFUSED] * 2
    assert stall.provider.requests == []


def test_a_tool_with_parameters_still_has_its_body_checked(stall, route):
    schema = takes(model={"const": "small"}, trace=TEXT) | {"required": ["model"]}
    stall.sell_tool(input=schema, parameters={"trace": {"in": "header", "name": "X-Trace"}})
    bought = [stall.buy(route), stall.buy(route, model="large"), stall.buy(route, model="small")]
    assert bought == [REFUSED, REFUSED, sold("0.01")]


def multipart(*parts):
    body = b"".join(b"--edge\r\nContent-Disposition: form-data; %b\r\n\r\n%b\r\n" % part for part in parts)
    return {"body": body + b"--edge--\r\n", "headers": {"Content-Type": f'{MULTIPART}; boundary="edge"'}}


SOUND = bytes(range(256))
FILE, SMALL_MODEL = (b'name="file"; filename="a b.wav"\r\nContent-Type: audio/wav', SOUND), (b'name="model"', b"small")
UPLOAD = {
    "body": {"type": MULTIPART},
    "parameters": {"file": {"in": "body", "file": True}},
    "input": takes(file=TEXT, model=TEXT) | {"required": ["file"]},
}
BY_MODEL = {"argument": "model", "prices": {"small": "0.02", "large": "0.20"}}


def test_an_upload_is_checked_priced_and_passed_on_unchanged(stall):
    stall.sell_tool(**UPLOAD, priceBy=BY_MODEL)
    stall.provider.default = Reply(json={})
    upload = multipart(FILE, SMALL_MODEL)

    assert stall.proxy(**upload) == sold("0.02")
    assert stall.provider.requests[-1].body == upload["body"]
    assert stall.proxy(**multipart((b"name=model", b"large"), FILE)) == sold("0.20")
    assert stall.call({"file": base64.b64encode(SOUND).decode(), "model": "large"}) == sold("0.20")


def test_an_upload_that_hides_or_lacks_an_argument_is_refused(stall):
    stall.sell_tool(**UPLOAD, priceBy=BY_MODEL)
    stall.provider.default = Reply(json={})
    uploads = {
        "no file": multipart(SMALL_MODEL),
        "twice": multipart(FILE, (b'name="model"', b"large"), SMALL_MODEL),
        "other case": multipart(FILE, (b'name="MODEL"', b"large")),
        "as a file": multipart(FILE, (b'name="model"; filename="m"', b"large")),
        "extended name": multipart(FILE, (b"name*=utf-8''model", b"large")),
        "name in capitals": multipart(FILE, (b'NAME="model"', b"large")),
        "unended": multipart(FILE, SMALL_MODEL) | {"body": multipart(FILE, SMALL_MODEL)["body"][:-12]},
    }

    bought = {name: stall.proxy(**upload) for name, upload in uploads.items()}

    assert {name: one for name, one in bought.items() if one not in [REFUSED, sold("0.20")]} == {}


def test_a_fixed_field_joins_an_upload_and_leaves_the_file_whole(stall):
    stall.sell_tool(**UPLOAD, fixed={"model": "small"})
    stall.provider.default = Reply(json={})

    assert stall.proxy(**multipart(FILE)) == sold("0.01")

    [request] = stall.provider.requests
    assert all(part in request.body for part in [SOUND, b'filename="a b.wav"', b"audio/wav", b"\r\n\r\nsmall\r\n"])


def test_a_fixed_field_joins_a_form_and_leaves_repeated_fields_whole(stall):
    stall.sell_tool(body={"type": FORM}, fixed={"model": "small"})
    stall.provider.default = Reply(json={})

    assert stall.proxy(body="text=a%26b&tag=1&tag=2", headers={"Content-Type": FORM}) == sold("0.01")

    assert sorted(stall.provider.requests[-1].body.split(b"&")) == [b"model=small", b"tag=1", b"tag=2", b"text=a%26b"]


@pytest.mark.parametrize(
    ("media_type", "schema", "valid", "wrong"),
    [
        ("text/plain", TEXT | {"maxLength": 5}, "{ærø}", "too long"),
        ("image/png", TEXT | {"maxLength": 8}, b"\x89PNG", b"\x89PNG and more"),
        (JSON, LIST, "[1, 2]", "[1, 77]"),
        (FORM, takes(a=SMALL), "a=7", "a=77"),
    ],
    ids=["text", "binary", "list", "form"],
)
def test_a_body_that_is_one_argument_is_checked(stall, media_type, schema, valid, wrong):
    stall.sell_tool(body={"type": media_type, "argument": "body"}, input=takes(body=schema) | {"required": ["body"]})
    stall.provider.default = Reply(json={})
    bought = [stall.proxy(body=body, headers={"Content-Type": media_type}) for body in [valid, wrong, ""]]
    assert bought == [sold("0.01"), REFUSED, REFUSED]


def test_a_cookie_that_a_price_follows_is_not_passed_on_unpriced(stall):
    stall.sell_tool(input=takes(model=TEXT), parameters={"model": {"in": "cookie"}}, priceBy=BY_MODEL)
    bought = stall.proxy(json={}, headers={"Cookie": "model=large"})
    assert bought == sold("0.20") or "large" not in "".join(map(str, stall.provider.requests))
