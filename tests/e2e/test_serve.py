"""Starting, watching and stopping a hub."""

import json
import re
import signal
import stat
from pathlib import Path

import pytest

from harness import jws
from harness.accounts import Admin, funds
from harness.cli import Cli
from harness.hub import base_settings
from harness.market import Market
from harness.mcp import outcomes
from harness.waiting import wait_for


@pytest.mark.parametrize(
    ("setting", "value", "advice"),
    [
        ("STALLAGE_REDIS_ULR", "redis://127.0.0.1", "STALLAGE_REDIS_URL"),
        ("STALLAGE_FEE_BPS", "10001", "10000"),
        ("STALLAGE_RATE_LIMIT", "fast", "number"),
        ("STALLAGE_SECRET", "short", "32"),
        ("STALLAGE_ADMIN_KEY", "short", "32"),
        ("STALLAGE_UPSTREAM_ALLOW", "127.0.0.0/99", "127.0.0.0/99"),
        ("STALLAGE_SIGNUP", "ajar", "closed"),
    ],
)
def test_a_wrong_setting_stops_the_start_and_says_why(launcher, setting, value, advice):
    message = launcher.unstarted_hub({setting: value}).refusal_to_start()

    assert setting in message
    assert advice in message


def test_with_no_settings_the_hub_makes_private_secrets_and_keeps_them(launcher):
    hub = launcher.unstarted_hub({})
    hub.start()
    key_file = Path(wait_for(lambda: re.search(r"The admin key is in (.+)", hub.log), "the greeting")[1])
    admin_key = key_file.read_text().strip()
    token = Admin(hub.url, admin_key).account("1.00").token()

    hub.restart()

    assert token.remaining() == 1
    Admin(hub.url, admin_key).assert_books_balance()
    assert stat.S_IMODE(key_file.stat().st_mode) == 0o600
    assert admin_key not in hub.log


def test_the_environment_outranks_the_file_and_a_flag_outranks_both(launcher, provider, tmp_path):
    settings = tmp_path / "hub.toml"
    settings.write_text('fee_bps = 1000\nupstream_allow = ["127.0.0.2/32"]\n')
    hub = launcher.unstarted_hub(
        base_settings(), "serve", "--config", str(settings), "--data-dir", str(tmp_path / "flag")
    )
    hub.start()
    market = Market.open(hub, provider)

    market.token.call(market.service).ok()

    assert market.seller.funds() == funds(earned="0.009")
    assert (tmp_path / "flag").is_dir()
    assert not hub.data_dir.exists()


def test_a_misspelt_setting_in_the_file_names_the_nearest(tmp_path):
    (tmp_path / "hub.toml").write_text("fee_bsp = 100\n")

    assert "`fee_bps`" in Cli().failure("serve", "--config", tmp_path / "hub.toml")


def test_a_taken_port_stops_the_start(launcher, provider):
    address = provider.url.removeprefix("http://")

    assert address in launcher.unstarted_hub({"STALLAGE_LISTEN": address}).refusal_to_start()


def test_two_hubs_cannot_share_an_embedded_ledger(launcher, embedded_hub):
    twin = launcher.unstarted_hub(embedded_hub.replica_settings() | {"STALLAGE_DATA_DIR": str(embedded_hub.data_dir)})

    assert "STALLAGE_REDIS_URL" in twin.refusal_to_start()
    assert embedded_hub.ready


def test_replicas_on_one_machine_may_share_a_data_folder(launcher, provider):
    first = launcher.hub(STALLAGE_REDIS_URL=launcher.redis().url)
    second = launcher.hub(**first.replica_settings(), STALLAGE_DATA_DIR=str(first.data_dir))
    market = Market.open(first, provider)

    assert outcomes(market.token.via(hub).send_call(market.service) for hub in [first, second] * 10) == {"ok": 20}
    assert len(market.buyer.via(second).charges(at_least=20)) == 20
    second.admin.assert_books_balance()


def test_a_rotated_secret_keeps_tokens_receipts_and_provider_secrets_working(launcher, store, provider):
    market = Market.open(launcher.hub(store), provider, auth={"bearer": "provider-secret"})
    hub, before = market.hub, market.token.call(market.service)
    hub.env |= {"STALLAGE_PREVIOUS_SECRETS": hub.env["STALLAGE_SECRET"], "STALLAGE_SECRET": "n" * 64}

    hub.restart()

    receipts = [jws.receipt_of(paid.settlement) for paid in [before, market.token.call(market.service)]]
    keys = hub.get("/.well-known/jwks.json").ok()
    assert [jws.verified_claims(receipt, keys)["amount"] for receipt in receipts] == ["10000"] * 2
    assert len({jws.header(receipt)["kid"] for receipt in receipts}) == 2
    assert provider.requests[1].headers["Authorization"] == "Bearer provider-secret"


def test_shutdown_finishes_and_settles_the_calls_in_flight(launcher, store, provider):
    market = Market.open(launcher.hub(store), provider)

    with provider.stalled():
        abandoned, *awaited = [market.token.send_call(market.service) for _ in range(20)]
        provider.wait_for_requests(20)
        abandoned.http.reset()
        market.hub.send_signal(signal.SIGTERM)
        market.hub.wait_until(lambda: not market.hub.ready)

    assert outcomes(awaited) == {"ok": 19}
    assert market.hub.exit_code() == 0
    market.hub.start()
    market.assert_spent("0.20")


def test_metrics_count_calls_and_name_no_tenant(embedded_market):
    hub, charged = embedded_market.hub, 'stallage_calls_total{outcome="charged"}'
    before = hub.metric(charged)

    embedded_market.token.call(embedded_market.service).ok()

    wait_for(lambda: hub.metric(charged) > before, "the call to be counted")
    assert "acct-" not in hub.admin.get("/metrics").text
    assert hub.get("/metrics").status == 401


def test_each_charge_is_logged_as_a_line_of_json(embedded_market):
    charge_id = embedded_market.token.call(embedded_market.service).ok()["chargeId"]

    lines = wait_for(lambda: [line for line in embedded_market.hub.log.splitlines() if charge_id in line], "the log")

    assert {"timestamp", "level"} < json.loads(lines[0]).keys()
