"""Unmodified MCP clients buy from a server that we did not write."""

import pytest

from harness import jws
from harness.accounts import funds
from harness.httpbin import Httpbin
from harness.official_clients import CLIENTS, run_client

MANIFEST = """\
name: httpbin
description: Reflects requests
url: {url}
auth: {{ username: stall, password: holder-of-the-key }}
price: "0.002"
tools:
  - name: reflect
    description: Shows the request that arrived
    method: GET
    path: /anything/{{topic}}
    input:
      type: object
      properties: {{ topic: {{ type: string }}, note: {{ type: string }} }}
      required: [topic]
  - name: status
    description: Answers with a chosen status
    method: GET
    path: /status/{{code}}
    input: {{ type: object, properties: {{ code: {{ type: integer }} }}, required: [code] }}
"""
NEW_GENERATION = {"typescript-2-auto", "python-2"}


@pytest.fixture(scope="module")
def httpbin(shared_launcher):
    server = shared_launcher.own(Httpbin(shared_launcher.folder("httpbin")))
    server.start()
    return server


@pytest.fixture
def service(embedded_hub, httpbin):
    manifest, headers = MANIFEST.format(url=httpbin.url), {"Content-Type": "application/yaml"}
    return embedded_hub.admin.account().put("/v1/services/httpbin", body=manifest, headers=headers).ok()["id"]


@pytest.mark.parametrize("client", CLIENTS)
def test_lists_pays_and_reads_the_receipt(embedded_hub, httpbin, service, client):
    buyer = embedded_hub.admin.account("1.00")
    arguments = {"topic": "pears", "note": "ripe & sweet"}

    seen = run_client(
        client,
        buyer.token("0.50", services=[service]),
        ("list_services", {"query": "reflects"}),
        ("call_service", {"serviceId": service, "tool": "reflect", "arguments": arguments}),
        ("call_service", {"serviceId": service, "tool": "status", "arguments": {"code": 500}}),
        ("check_balance", {}),
    )

    listed, paid, failed, balance = seen.results
    assert seen.protocol_version == ("2026-07-28" if client in NEW_GENERATION else "2025-11-25")
    assert {"list_services", "describe_service", "call_service", "check_balance"} < seen.tools.keys()
    assert service in [entry["id"] for entry in listed.ok()["services"]]
    assert paid.ok()["response"]["url"].startswith(f"{httpbin.url}/anything/pears?")
    assert paid.data["response"]["args"] == {"note": "ripe & sweet"}
    assert paid.data["x402Receipt"]["paymentIntentId"] == paid.settlement["transaction"] == paid.data["chargeId"]
    keys = embedded_hub.get("/.well-known/jwks.json").ok()
    assert jws.verified_claims(jws.receipt_of(paid.settlement), keys)["amount"] == "2000"
    assert failed.outcome == "upstream_error"
    assert balance.ok()["remainingUsdc"] == "0.498000"
    assert buyer.funds() == funds("0.998")


def test_the_challenge_reaches_the_client_that_checks_output_schemas(embedded_hub, service):
    storefront = embedded_hub.anonymous
    storefront.path = f"/mcp/services/{service}"

    seen = run_client("typescript-1", storefront, ("reflect", {"topic": "pears"}))

    assert "outputSchema" not in seen.tools["reflect"]
    (challenge,) = seen.results
    assert challenge.is_error
    assert challenge.data["accepts"][0]["amount"] == "2000"
