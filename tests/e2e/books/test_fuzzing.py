"""schemathesis against /openapi.json. FUZZ_EXAMPLES and FUZZ_SEED give a longer or another run."""

import json
import os
import subprocess

import pytest

from books.access import OPERATOR, OWNER, ROUTES
from books.tenant import Tenant
from harness.paths import E2E, TOOLS
from harness.process import child_environment

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
# Boundary values do not depend on the store; random text, with its NUL bytes, is hardest on PostgreSQL.
SHORT_RUN = {"embedded": "coverage", "redis": "fuzzing"}


@pytest.mark.timeout(1800)
def test_schemathesis_finds_no_server_error_or_mismatch(launcher, store, provider, stripe, tmp_path):
    hub = launcher.hub(store, STALLAGE_SIGNUP="open", STALLAGE_UPSTREAM_ALLOW="127.0.0.1/32", **stripe.settings)
    tenant = Tenant(hub, provider)
    scene = {"mock": provider.url, "service": tenant.service, "ids": tenant.ids | {"catalog": tenant.service}}
    env = {"SCHEMATHESIS_HOOKS": str(E2E / "python/schemathesis_hooks.py"), "FUZZ_SCENE": json.dumps(scene)}
    # Each route is tried with one credential that it serves.
    lines = []
    for route, access in ROUTES.items():
        caller = tenant.owner if access.allowed >= OWNER else hub.admin if access.allowed >= OPERATOR else tenant.token
        lines += ["[[operations]]", f'include-name = "{route}"', f'headers.Authorization = "Bearer {caller.bearer}"']
    (tmp_path / "schemathesis.toml").write_text("\n".join(lines))
    options = {
        "checks": CHECKS,
        "phases": "coverage,fuzzing" if "FUZZ_EXAMPLES" in os.environ else SHORT_RUN[store],
        "max-examples": os.environ.get("FUZZ_EXAMPLES", "5"),
        "seed": os.environ.get("FUZZ_SEED", "1"),
        "generation-database": "none",
        "generation-with-security-parameters": "false",
        "max-redirects": "0",
        "request-timeout": "60",
        "suppress-health-check": "all",
    }
    command = [TOOLS / "schemathesis/bin/schemathesis", "run", f"{hub.url}/openapi.json", "--no-shrink"]
    command += [f"--{name}={value}" for name, value in options.items()]

    run = subprocess.run(command, cwd=tmp_path, env=child_environment(env), capture_output=True, text=True)

    assert run.returncode == 0, run.stdout + run.stderr
    assert f"Tested: {len(ROUTES)}" in run.stdout
    tenant.owner.get("/v1/account").ok()
    hub.admin.assert_books_balance()
