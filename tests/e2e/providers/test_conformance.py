"""The official MCP conformance suite, against a service's own endpoint. BASELINE says what must pass."""

import json
import re
from fnmatch import fnmatch

import pytest

from harness.process import run
from providers import pages
from providers.mcp_server import GENERATIONS, PNG_BASE64, McpServer, reports_progress, text
from providers.node import NODE, PACKAGES

BASELINE = "reference/conformance.md"
IMAGE = {"type": "image", "data": PNG_BASE64, "mimeType": "image/png"}
RESOURCE = {"type": "resource", "resource": {"uri": "test://note", "mimeType": "text/plain", "text": "A note"}}
# The suite calls tools by these names.
RESULTS = {
    "test_simple_text": {"content": [text("Some text")]},
    "test_image_content": {"content": [IMAGE]},
    "test_audio_content": {"content": [{"type": "audio", "data": "UklGRg==", "mimeType": "audio/wav"}]},
    "test_embedded_resource": {"content": [RESOURCE]},
    "test_multiple_content_types": {"content": [text("Three kinds"), IMAGE, RESOURCE]},
    "test_error_handling": {"content": [text("It failed")], "isError": True},
    "test_logging_tool": {"content": [text("Nothing was logged")]},
    "test_streaming_elicitation": {"content": [text("Nothing was asked")]},
}
RICH_SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {"address": {"$anchor": "addressDef", "type": "object"}},
    "properties": {"home": {"$ref": "#/$defs/address"}, "phone": {"type": "string"}, "email": {"type": "string"}},
    "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
    "if": {"required": ["home"]},
    "then": {"required": ["phone"]},
    "else": {"required": ["email"]},
    "additionalProperties": False,
}


def run_suite(url, revision, folder):
    """The checks of each scenario."""
    suite = [NODE, PACKAGES / "conformance/dist/index.js", "server", "--url", url, "--suite", "all"]
    finished = run([*suite, "--spec-version", revision, "--output-dir", folder])
    assert "SUMMARY" in finished.stdout, finished
    return {
        re.fullmatch(r"server-(.+)-\d{4}-\d\d-\d\dT.+", file.parent.name)[1]: json.loads(file.read_text())
        for file in folder.glob("*/checks.json")
    }


@pytest.mark.parametrize("revision", GENERATIONS)
def test_every_scenario_for_a_server_of_tools_passes(shop, provider, revision, tmp_path):
    server = McpServer(provider, revision)
    for name, result in RESULTS.items():
        server.add(name, lambda _call, result=result: result)
    server.add("test_tool_with_progress", reports_progress)
    server.add("json_schema_2020_12_tool", lambda _call: {"content": []}, inputSchema=RICH_SCHEMA)
    service = shop.sell_server(server.url, price="0").id
    scenarios = run_suite(f"{shop.market.hub.url}/mcp/services/{service}", revision, tmp_path)

    passing = pages.row_names(pages.section(BASELINE, "Both revisions") + pages.section(BASELINE, revision))
    excused = pages.row_names(pages.section(BASELINE, "What does not apply"))
    assert [name for name in scenarios if name not in passing and not any(fnmatch(name, row) for row in excused)] == []
    for name in passing:
        checks = [check for check in scenarios[name] if f"{name}:{check['id']}" not in excused]
        assert [check for check in checks if check["status"] in ("FAILURE", "WARNING")] == []
        assert any(check["status"] == "SUCCESS" for check in checks), name
