"""Redis with TLS and an ACL user, and PostgreSQL with TLS."""

import re
import shutil
import signal

import pytest

from harness.hub import base_settings
from harness.market import Market
from harness.paths import ROOT
from harness.ports import LOOPBACK, reserve_port
from harness.postgres import postgres_cluster
from harness.waiting import wait_for
from recovery.certificates import make_certificates
from recovery.steps import buy

PASSWORD = "ledger-password"


def add_documented_user(redis):
    [rule] = re.findall(r"^ACL SETUSER .*?(?=\n```)", (ROOT / "docs/operations/stores.md").read_text(), re.M | re.S)
    redis.execute(*rule.replace("PASSWORD", PASSWORD).split())


def test_redis_with_tls_and_the_documented_acl_serves_and_rebuilds(launcher, provider):
    files, port = make_certificates(launcher.folder("tls")), reserve_port()
    tls = {"port": port, "cert-file": files.certificate, "key-file": files.key, "auth-clients": "no"}
    redis = launcher.redis(*(word for name, value in tls.items() for word in (f"--tls-{name}", str(value))))
    add_documented_user(redis)
    url = f"rediss://stallage:{PASSWORD}@{LOOPBACK}:{port}"
    hub = launcher.hub("redis", STALLAGE_REDIS_URL=url, STALLAGE_REDIS_CA_FILE=str(files.authority))
    market = Market.open(hub, provider)
    buy(market, "before").ok()
    market.buyer.charges(at_least=1)
    redis.execute("FLUSHALL")
    redis.execute("SCRIPT", "FLUSH")
    buy(market, "after").ok()
    market.assert_spent("0.02")
    hub.admin.assert_books_balance()
    assert redis.execute("ACL", "LOG") == ""

    # A start would wait ten seconds for Redis to change its mind, so these two are tried on a running hub.
    redis.execute("ACL", "SETUSER", "stallage", "resetpass", ">another")
    redis.execute("CLIENT", "KILL", "USER", "stallage")
    hub.wait_until(lambda: "WRONGPASS" in hub.get("/readyz").text)
    stranger = make_certificates(launcher.folder("tls"))
    redis.execute("CONFIG", "SET", "tls-cert-file", str(stranger.certificate), "tls-key-file", str(stranger.key))
    hub.wait_until(lambda: "certificate" in hub.get("/readyz").text)
    assert PASSWORD not in hub.flushed_log()


@pytest.mark.parametrize("command", ["hdel", "set"])
def test_a_permission_that_is_withdrawn_during_a_call_charges_once(launcher, redis, provider, command):
    add_documented_user(redis)
    url = redis.url.replace("//", f"//stallage:{PASSWORD}@")
    market = Market.open(launcher.hub("redis", STALLAGE_REDIS_URL=url), provider)
    with provider.stalled():
        call = market.token.send_call(market.service, idempotencyKey="once")
        provider.wait_for_requests(1)
        redis.execute("ACL", "SETUSER", "stallage", f"-{command}")
        redis.execute("CONFIG", "RESETSTAT")
    wait_for(lambda: re.search(r"errorstat_\w+:count=([3-9]|\d\d)", redis.execute("INFO", "errorstats")), "refusals")
    redis.execute("ACL", "SETUSER", "stallage", f"+{command}")
    call.wait()
    buy(market, "once").ok()
    market.assert_spent("0.01")
    market.hub.admin.assert_books_balance()


def test_postgres_with_tls_is_verified(launcher, provider):
    with postgres_cluster() as postgres:
        data = postgres.log_path.with_name("data")
        files, url = make_certificates(data), postgres.create_database()
        shutil.chown(files.key, data.owner())
        postgres.query(url, "ALTER SYSTEM SET ssl = on")
        postgres.stop(signal.SIGINT)
        (data / "pg_hba.conf").write_text(f"hostssl all all {LOOPBACK}/32 trust\n")
        postgres.start()

        def trusting(authority):
            return {"STALLAGE_DATABASE_URL": f"{url}?sslmode=verify-full&sslrootcert={authority}"}

        market = Market.open(launcher.hub("redis", **trusting(files.authority)), provider)
        charge = buy(market, "paid").ok()["chargeId"]
        assert [listed["id"] for listed in market.buyer.charges(at_least=1)] == [charge]
        stranger = make_certificates(launcher.folder("tls")).authority
        assert "certificate" in launcher.unstarted_hub(base_settings() | trusting(stranger)).refusal_to_start()
