"""Sources, filters, servers and names of an import, and input that cannot be imported."""

import json
import re

import pytest

from harness.cli import Cli
from harness.provider import Reply
from providers import corpus
from providers.descriptions import description
from providers.shop import SECRET

PETSTORE = "swagger-petstore-3.0.yaml"
FROM_STDIN = ("import", "-", "--name", "api", "--price", "0.01", "--url", "https://api.example.com")
PING = {"/ping": {"get": {"operationId": "ping"}}}


def names(manifest):
    return [tool["name"] for tool in manifest["tools"]]


@pytest.mark.parametrize(
    ("choice", "kept"),
    [
        (["--tag", "store"], ["get_inventory", "place_order", "get_order_by_id", "delete_order"]),
        (["--path", "/store/order"], ["place_order", "get_order_by_id", "delete_order"]),
        (["--operation", "getPetById,login_user"], ["get_pet_by_id", "login_user"]),
    ],
)
def test_operations_are_chosen_by_tag_path_or_name(choice, kept):
    assert names(Cli().json(*corpus.import_arguments(PETSTORE), *choice)) == kept


def test_a_filter_that_matches_nothing_says_so():
    assert "No operation has that tag" in Cli().failure(*corpus.import_arguments(PETSTORE), "--tag", "nope")


def test_rest_and_the_cli_make_the_same_manifest(shop):
    imported = shop.try_import(document=corpus.location("swagger-petstore-3.0.yaml").read_text()).ok()
    assert imported["manifest"] == corpus.imported("swagger-petstore-3.0.yaml")


def test_a_url_is_fetched_and_a_relative_server_is_resolved_against_it(shop, provider):
    provider.default = Reply(json=description(PING, servers=[{"url": "/v2"}]))
    source = f"{provider.url}/docs/openapi.json"
    by_cli = Cli().json("import", source, "--name", "api", "--price", "0.0001")
    assert by_cli == shop.try_import(source=source).ok()["manifest"]
    assert by_cli["url"] == f"{provider.url}/v2"


def test_the_hub_fetches_no_description_from_an_address_that_is_not_allowed(launcher, provider):
    seller = launcher.hub(STALLAGE_UPSTREAM_ALLOW="").admin.account()
    refusal = seller.post("/v1/imports", json={"name": "api", "price": "1", "source": provider.url})
    assert (refusal.error["code"], provider.connection_count) == ("invalid_arguments", 0)


def test_an_external_ref_is_named_and_never_read(provider, tmp_path):
    sibling = tmp_path / "parameter.json"
    sibling.write_text(json.dumps({"name": "from_the_sibling", "in": "query"}))
    for reference in (f"{provider.url}/parameter.json", sibling.as_uri(), str(sibling), sibling.name):
        file = tmp_path / "api.json"
        file.write_text(json.dumps(description({"/a": {"get": {"parameters": [{"$ref": reference}]}}})))
        assert f"external $ref to `{reference}`" in Cli().failure("import", file, *FROM_STDIN[2:])
    assert provider.connection_count == 0


def test_a_description_of_16_mb_is_refused_from_every_source(shop, provider, tmp_path):
    written = json.dumps(description(PING)).ljust(16 << 20)
    (file := tmp_path / "large.json").write_text(written)
    provider.default = Reply(body=written.encode())
    assert "16 MB" in Cli().failure("import", file, *FROM_STDIN[2:])
    assert "16 MB" in shop.try_import(source=provider.url).error["message"]


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ("", "empty"),
        ("<html><body>Docs</body></html>", "not a Swagger 2.0 or OpenAPI 3"),
        ("openapi: 3.0.0\npaths:\n  /a: [\n", "line"),
        ("openapi: 3.0.0\npaths: {}\n", "nothing to sell"),
        ("openapi: 3.0.0\npaths: {/a: {$ref: '#/paths/~1a'}}\n", "circle"),
        ("openapi: 3.0.0\npaths: {/a: {get: {parameters: [$ref: '#/gone']}}}\n", "points to nothing"),
    ],
)
def test_what_cannot_be_imported_gets_its_cause(written, cause):
    assert cause in Cli().failure(*FROM_STDIN, stdin=written)


def test_names_are_unique_legal_and_stable(shop):
    whole = names(corpus.imported("github.json"))
    assert len(set(whole)) == len(whole)
    assert all(re.fullmatch(r"[a-z0-9_]{1,40}", name) for name in whole)
    assert set(names(Cli().json(*corpus.import_arguments("github.json"), "--tag", "actions"))) < set(whole)


def test_two_providers_of_search_keep_their_names_when_a_third_comes(shop):
    market, search = shop.market, [{"name": "search", "path": "/search"}]
    services = [market.publish(name, tools=search) for name in ("one", "x" * 32, "three")]
    before, after = (market.buyer.token(services=services[:count]) for count in (2, 3))
    own = set(before.tools()) - set(market.token.tools())
    assert len(own) == 2
    assert own < set(after.tools())
    for name in own:
        assert re.fullmatch(r"[A-Za-z0-9_-]{1,40}", name)
        assert after.tool(name).outcome == "ok"


def test_an_operation_keeps_its_own_server():
    def servers(file):
        return {tool["name"]: tool["url"] for tool in corpus.imported(file)["tools"] if "url" in tool}

    assert servers("github.json") == {"repos_upload_release_asset": "https://uploads.github.com"}
    assert servers("readme-server-variables-3.0.json") == {
        "post_operation": "https://httpbin.com/anything/demo",
        "put_path": "https://httpbin.com/anything/common/demo",
        "put_combo": "https://httpbin.com/anything/demo",
    }


def test_variables_are_the_providers_and_no_arguments():
    manifest = Cli().json(*corpus.import_arguments("readme-server-variables-3.0.json"), "--variable", "name=eu")
    assert manifest["url"] == "https://eu.example.com/v2"
    assert all(tool["input"]["properties"] == {} for tool in manifest["tools"])


def test_another_host_gets_the_credential_only_once_it_is_named(embedded_market, launcher):
    market, uploads = embedded_market, launcher.provider()
    fields = {"tools": [{"name": "upload", "path": "/upload", "url": uploads.url}], "auth": {"bearer": SECRET}}
    for hosts, expected in [([], None), ([uploads.url.removeprefix("http://")], f"Bearer {SECRET}")]:
        market.token.call(market.publish("files", authHosts=hosts, **fields), tool="upload").ok()
        assert uploads.requests[-1].headers["Authorization"] == expected
