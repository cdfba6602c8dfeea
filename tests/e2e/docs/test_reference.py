"""The reference pages say what the binary says."""

import re

from harness.cli import Cli
from harness.paths import E2E, ROOT
from providers.pages import row_names, section


def rows(text):
    """The cells of each table row that starts with a name in backticks, without the backticks."""
    lines = re.findall(r"^\| (`.*) \|$", text, re.M)
    return [[cell.strip() for cell in line.replace("`", "").split("|")] for line in lines]


def test_the_settings_page_has_every_setting_with_its_default_and_meaning():
    settings = Cli().json("settings")["items"]

    assert rows(section("reference/settings.md", "The hub")) == [
        [setting["name"], setting["default"], setting["meaning"].replace("`", "")] for setting in settings
    ]


def test_the_settings_page_has_the_clients_variables():
    in_help = re.findall(r"^  (STALLAGE_\w+)", Cli().output("--help"), re.M)

    assert row_names(section("reference/settings.md", "The client commands")) == in_help != []


def test_the_errors_page_has_every_code_with_its_status_and_meaning(embedded_hub):
    schema = embedded_hub.get("/openapi.json").ok()["components"]["schemas"]["Error"]
    codes = schema["properties"]["error"]["properties"]["code"]["oneOf"]

    assert rows(section("reference/errors.md", "Codes")) == [
        [
            code["const"],
            str(code["x-status"]),
            "yes" if code["x-retryable"] else "no",
            code["description"].replace("`", ""),
        ]
        for code in codes
    ]


def test_the_calls_page_has_every_tool_and_argument(embedded_market):
    schemas = {name: tool["inputSchema"] for name, tool in embedded_market.buyer.token(delegate=True).tools().items()}
    listed = {
        name: [set(re.findall(r"\w+", cell)) for cell in (required, optional)]
        for name, required, optional, _ in rows(section("reference/calls.md", "Tools"))
    }

    assert listed == {
        name: [required := set(schema.get("required", [])), set(schema["properties"]) - required]
        for name, schema in schemas.items()
    }


def test_the_promises_page_names_each_promises_test():
    named = re.findall(r"^Test: `(test_\w+)`", (ROOT / "docs/promises.md").read_text(), re.M)

    assert named == re.findall(r"^def (test_\w+)", (E2E / "test_promises.py").read_text(), re.M)
