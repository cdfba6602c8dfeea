"""Publishing services: over REST, and from a folder at start."""

import json
import re

import pytest

from harness.hub import base_settings

MANIFEST = """\
name: weather
description: Forecasts by city
url: URL
price: "0.002"
tools:
  - name: forecast
    method: GET
    path: /forecast/{city}
    input: { type: object, properties: { city: { type: string } }, required: [city] }
"""


@pytest.fixture
def manifest(provider):
    return MANIFEST.replace("URL", provider.url)


def put_yaml(account, text):
    return account.put("/v1/services/weather", body=text, headers={"Content-Type": "application/yaml"})


@pytest.mark.parametrize(
    ("good", "bad", "field", "line"),
    [
        ('"0.002"', '"0.0000001"', "price", 4),
        ('"0.002"', '"-1"', "price", 4),
        ("price:", "prise:", "prise", 4),
        ("url: http", "url: ftp", "url", 3),
        ("name: weather", "name: other", "name", 1),
        ("method: GET", "method: FETCH", "method", 7),
        ("{city}\n", "{city\n", "path", 8),
        ("type: string", "type: text", "input", 9),
    ],
    ids=["decimals", "negative", "unknown-field", "scheme", "name", "method", "path", "schema"],
)
def test_a_broken_manifest_names_the_field_and_the_line(embedded_hub, manifest, good, bad, field, line):
    seller = embedded_hub.admin.account()

    error = put_yaml(seller, manifest.replace(good, bad)).error

    assert error["code"] == "invalid_arguments"
    assert field in error["message"]
    assert re.search(rf"[Ll]ine {line}\b", error["message"])
    assert seller.get("/v1/services/weather").status == 404


@pytest.mark.parametrize("body", [b"", b"\xff\xfe\x00", b"- a list", b"{", b"a: &a [*a]", b"[" * 5000], ids=range(6))
def test_what_is_no_manifest_at_all_is_refused(embedded_hub, body):
    assert put_yaml(embedded_hub.admin.account(), body).error["code"] == "invalid_arguments"


def test_the_version_counts_changes(hub, manifest):
    seller = hub.admin.account()

    published = [put_yaml(seller, text).ok() for text in [manifest, manifest, manifest.replace("by city", "by town")]]

    assert {service["id"] for service in published} == {f"{seller.name}_weather"}
    assert [service["version"] for service in published] == [1, 1, 2]


def test_a_private_address_needs_the_operators_leave(launcher, provider):
    seller = launcher.hub(STALLAGE_UPSTREAM_ALLOW="").admin.account()

    for host in ["127.0.0.1", "[::1]", "[::ffff:127.0.0.1]", "2130706433", "0x7f.1"]:
        error = seller.put_service(provider.manifest(url=f"http://{host}:{provider.port}")).error
        assert "STALLAGE_UPSTREAM_ALLOW" in error["message"]
    assert provider.connection_count == 0


def test_serve_publishes_a_folder_of_manifests(launcher, provider, manifest, tmp_path):
    (tmp_path / "weather.yaml").write_text(manifest)
    (tmp_path / "mock.json").write_text(json.dumps(provider.manifest()))
    (tmp_path / "notes.txt").write_text("Not a manifest.")
    hub = launcher.hub(STALLAGE_PROVIDERS_DIR=str(tmp_path))
    token = hub.admin.account("1.00").token()

    assert token.call("hub_weather", {"city": "Oslo"}, tool="forecast").ok()["amountUsdc"] == "0.002000"
    assert token.call("hub_mock").ok()["amountUsdc"] == "0.010000"

    (tmp_path / "weather.yaml").write_text(manifest.replace("0.002", "0.001"))
    hub.restart()

    assert token.call("hub_weather", {"city": "Oslo"}, tool="forecast").ok()["amountUsdc"] == "0.001000"


def test_a_broken_manifest_in_the_folder_stops_the_start(launcher, manifest, tmp_path):
    (tmp_path / "weather.yaml").write_text(manifest.replace("price:", "prise:"))

    message = launcher.unstarted_hub(base_settings() | {"STALLAGE_PROVIDERS_DIR": str(tmp_path)}).refusal_to_start()

    assert [word for word in ["weather.yaml", "prise", "line 4"] if word not in message.lower()] == []
