"""Every real description imports, registers, and sends what it describes."""

import json
import re
from urllib.parse import parse_qs, unquote

import pytest

from harness.cli import Cli
from providers import corpus
from providers.samples import Sampler
from providers.shop import SECRET, filled, parts

COUNTS = corpus.operation_counts()
NOTHING_TO_SELL, EXTERNAL_REFS = "oai-webhook-only-3.1.json", "oai-petstore-external-refs-2.0.json"
WHOLE = [file for file in COUNTS if file not in (NOTHING_TO_SELL, EXTERNAL_REFS)]
# Parameters that are the provider's credential, which no buyer sets.
CREDENTIALS = {"token", "api_key", "Authorization", "authorization"}


def outer_names(names):
    return {name.split("[")[0] for name in names}


def body_names(request):
    match request.headers.get_content_type():
        case "application/x-www-form-urlencoded":
            return outer_names(parse_qs(request.body.decode(), keep_blank_values=True))
        case "multipart/form-data":
            return outer_names(name for name, _ in parts(request))
    return set(request.json)


def assert_follows(request, operation, arguments):
    def goes_by_name(parameter):
        """An exploded object goes out as its fields."""
        is_exploded = parameter.get("style", "form") == "form" and parameter.get("explode", True)
        return not (is_exploded and isinstance(arguments.get(parameter["name"]), dict))

    def declared(place):
        return outer_names(one["name"] for one in operation.parameters(place) if goes_by_name(one)) - CREDENTIALS

    path, _, fixed_query = operation.path.split("#")[0].partition("?")
    assert request.method == operation.method.upper()
    assert re.fullmatch("[^/]+".join(map(re.escape, re.split(r"\{.*?\}", path))), request.path)
    assert parse_qs(fixed_query).items() <= request.query.items()
    assert declared("query") <= outer_names(request.query)
    assert {name.lower() for name in declared("header")} <= {name.lower() for name in request.headers}
    assert all(f"{name}=" in request.headers["Cookie"] for name in declared("cookie"))
    if request.body:
        schema = operation.bodies["*/*" if "*/*" in operation.bodies else request.headers.get_content_type()]
        fields = outer_names(operation.field_names(schema)) - CREDENTIALS
        exploded = {name for name in operation.exploded_fields() if isinstance(arguments.get(name), dict)}
        assert not fields or fields - exploded <= body_names(request)
    else:
        assert not any(operation.field_names(schema) - CREDENTIALS for schema in operation.bodies.values())


@pytest.mark.parametrize("file", WHOLE)
def test_every_operation_reaches_the_upstream_as_described(shop, file):
    service = shop.sell_file(file)
    assert len(service.tools) == COUNTS[file]
    faults = {}
    for tool, operation in zip(service.tools.values(), corpus.operations(file), strict=True):
        sampler = Sampler()
        arguments = sampler.value(tool["input"])
        try:
            request = service.sent(tool["name"], **arguments)
            assert_follows(request, operation, arguments)
            seen = unquote(str(request))
            assert [mark for mark in sampler.marks if mark not in seen] == []
            assert (SECRET in seen) == ("auth" in service.manifest)
        except AssertionError as fault:
            faults[tool["name"]] = str(fault)[:400]
    assert not faults, json.dumps(faults, indent=1)


@pytest.mark.parametrize("file", WHOLE)
def test_the_yaml_manifest_registers_as_the_same_service_as_the_json_one(shop, file):
    seller, manifest = shop.market.seller, corpus.imported(file)
    as_yaml = filled(Cli().output(*corpus.import_arguments(file)))
    as_json = filled(json.dumps(manifest))
    # Private, and never called: these still name the description's own servers.
    first = seller.put("/v1/services/api", body=as_yaml + "\nvisibility: private\n").ok()
    second = seller.put_service(json.loads(as_json) | {"visibility": "private"}).ok()
    assert (first["toolCount"], second["changed"]) == (COUNTS[file], False)


def test_a_description_with_only_a_webhook_has_nothing_to_sell():
    assert "nothing to sell" in Cli().failure(*corpus.import_arguments(NOTHING_TO_SELL))


def test_operations_with_an_external_ref_are_skipped_by_name():
    skipped = Cli().run(*corpus.import_arguments(EXTERNAL_REFS)).stderr
    assert "GET /pets: it has an external $ref to `parameters.json" in skipped
    assert "POST /pets: it has an external $ref to `NewPet.json`" in skipped


@pytest.mark.parametrize("file", WHOLE)
def test_every_schema_is_small_self_contained_and_plain(file):
    for tool in corpus.imported(file)["tools"]:
        schema, written = tool["input"], json.dumps(tool["input"], separators=(",", ":"), ensure_ascii=False)
        assert len(written) <= 24 << 10, tool["name"]
        assert not re.search(r'"\$(ref|recursiveRef|dynamicRef)":', written), tool["name"]
        assert schema["type"] == "object"
        assert set(schema) <= {"type", "properties", "required", "additionalProperties"}
        assert all(re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", name) for name in schema["properties"]), tool["name"]


def test_a_bound_outside_i64_does_not_stop_the_import():
    assert b"9223372036854776000" in corpus.location("openai.yaml").read_bytes()
    assert len(corpus.imported("openai.yaml")["tools"]) == 288
