"""Stores that are reached over TLS, with certificates from a private authority."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness.hub import base_settings
from harness.market import Market
from harness.paths import ROOT
from harness.ports import LOOPBACK, reserve_port
from harness.postgres import postgres_cluster
from harness.process import output_of
from harness.waiting import wait_for

ACL_RULES = "~{stallage}:* +@all -@dangerous +info"


@dataclass(frozen=True)
class Certificates:
    authority: Path
    other_authority: Path
    server: Path
    server_key: Path


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    folder = tmp_path_factory.mktemp("certificates")

    def issue(name, *options):
        certificate, key = folder / f"{name}.crt", folder / f"{name}.key"
        new_key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", key]
        output_of(["openssl", "req", "-x509", *new_key, "-subj", f"/CN={name}", "-out", certificate, *options])
        return certificate, key

    (authority, authority_key), (other, _) = issue("authority"), issue("other")
    leaf = ["-addext", f"subjectAltName=IP:{LOOPBACK}", "-addext", "basicConstraints=CA:FALSE"]
    return Certificates(authority, other, *issue("server", "-CA", authority, "-CAkey", authority_key, *leaf))


@pytest.fixture
def redis_url(launcher, certificates):
    port = reserve_port()
    files = ["--tls-cert-file", str(certificates.server), "--tls-key-file", str(certificates.server_key)]
    redis = launcher.redis("--tls-port", str(port), "--tls-auth-clients", "no", *files)
    redis.execute("ACL", "SETUSER", "hub", "on", ">p@ss", *ACL_RULES.split())
    redis.execute("ACL", "SETUSER", "default", "off")
    return f"rediss://hub:p%40ss@{LOOPBACK}:{port}"


@pytest.fixture(scope="module")
def tls_postgres(certificates):
    with postgres_cluster() as cluster:
        data, url = cluster.log_path.with_name("data"), cluster.url("postgres")
        for path in (certificates.server, certificates.server_key):
            shutil.chown(shutil.copy(path, data), data.owner())
        cluster.query(url, "ALTER SYSTEM SET ssl = on")
        (data / "pg_hba.conf").write_text("hostssl all all all trust\n")
        cluster.query(url, "SELECT pg_reload_conf()")
        wait_for(lambda: "received SIGHUP" in cluster.log, "PostgreSQL to turn TLS on")
        yield cluster


def verified_by(authority, url):
    return f"{url}?sslmode=verify-full&sslrootcert={authority}"


def test_a_hub_sells_on_both_stores_over_tls_as_a_redis_acl_user(
    launcher, provider, certificates, redis_url, tls_postgres
):
    hub = launcher.hub(
        STALLAGE_REDIS_URL=redis_url,
        STALLAGE_REDIS_CA_FILE=str(certificates.authority),
        STALLAGE_DATABASE_URL=verified_by(certificates.authority, tls_postgres.create_database()),
    )
    market = Market.open(hub, provider)

    market.token.call(market.service, idempotencyKey="once").ok()

    market.assert_spent("0.01")
    hub.admin.assert_books_balance()
    assert ACL_RULES in (ROOT / "docs/kubernetes.md").read_text()


def test_a_store_that_another_authority_signed_is_refused(launcher, certificates, redis_url, tls_postgres):
    wrong = certificates.other_authority
    settings = [
        {"STALLAGE_REDIS_URL": redis_url, "STALLAGE_REDIS_CA_FILE": str(wrong)},
        {"STALLAGE_DATABASE_URL": verified_by(wrong, tls_postgres.create_database())},
    ]

    for each in settings:
        refusal = launcher.unstarted_hub(base_settings() | each).refusal_to_start()
        assert "certificate" in refusal
        assert "p%40ss" not in refusal
