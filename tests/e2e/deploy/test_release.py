"""The binary and Redis, started with the arguments and settings that the chart renders."""

import json
import signal

import pytest

from deploy.chart import render
from deploy.release import Release, metrics_listener
from harness.market import Market
from harness.mcp import outcomes
from harness.provider import Reply
from harness.waiting import wait_for

# After the longest call, the hub takes up to 45 s to settle it and 5 s to answer.
SETTLEMENT_SECONDS = 50
MOCKS_ALLOWED = {"upstream_allow": ["127.0.0.1/32"]}


def started(release):
    release.start_redis()
    return release.start_hub()


def assert_passes_helm_test(release):
    finished = release.helm_test()
    assert (finished.returncode, finished.stderr) == (0, ""), finished.stdout
    assert "Charged 0.000001 as chg_" in finished.stdout


@pytest.mark.parametrize("signup", ["closed", "open"])
def test_two_replicas_pass_the_charts_own_test_again_and_again(release_with, signup):
    release = release_with(settings={"signup": signup, "fee_bps": 250})
    hub = started(release)
    release.start_hub()

    assert_passes_helm_test(release)
    assert_passes_helm_test(release)

    assert len(list(hub.admin.items("/v1/charges"))) == 2
    account = hub.admin.get("/v1/accounts/helm-test").ok()
    assert (account["balance"], account["earned"]) == ("0.001000", "0.000000")
    assert hub.get("/v1/catalog").ok()["items"] == []
    assert "/join/" not in hub.log
    assert not hub.data_dir.exists(), "the container's root is read-only"
    hub.admin.assert_books_balance()


def test_the_charts_test_fails_when_nothing_is_sold(release_with, provider):
    release = release_with(settings=MOCKS_ALLOWED, tests={"upstreamUrl": f"{provider.url}/status/now"})
    started(release)
    provider.script(Reply(500))

    finished = release.helm_test()

    assert finished.returncode == 1
    assert "tests.upstreamUrl" in finished.stderr
    assert [request.path for request in provider.requests] == ["/status/now"]


def test_manifests_given_as_values_are_sold_by_every_replica(release_with, provider):
    fields = provider.manifest(auth={"bearer": "${UPSTREAM_KEY}"}, timeoutMs=5000)
    del fields["name"]
    manifests = {"mapped": fields, "text": json.dumps(provider.manifest(name="text"))}
    release = release_with(manifests=manifests, settings={**MOCKS_ALLOWED, "rate_limit": 1_000_000})
    release.secret["UPSTREAM_KEY"] = "from-the-secret"
    first, second = started(release), release.start_hub()
    token = first.admin.account("1.00").token()

    token.call("hub_mapped").ok()
    token.via(second).call("hub_text").ok()
    first.admin.delete("/v1/services/hub_text").ok()

    assert token.via(second).call("hub_text").outcome == "unknown_service"
    assert provider.requests[0].headers["Authorization"] == "Bearer from-the-secret"
    assert "stallage_calls_total" in metrics_listener(second).get("/metrics").text
    assert metrics_listener(second).get("/v1/catalog").status == 404


def test_the_bundled_redis_wants_its_password_and_keeps_every_write(release_with):
    release = release_with()
    redis = release.start_redis()
    wanted = {"appendonly": "yes", "appendfsync": "always", "maxmemory-policy": "noeviction"}

    words = release.redis_cli("CONFIG", "GET", *wanted, env=redis.env).stdout.split()

    assert dict(zip(words[::2], words[1::2], strict=True)) == wanted
    assert "NOAUTH" in release.redis_cli("PING", env={}).stdout


def test_external_stores_work(launcher, postgres):
    rendered = render(redis={"enabled": False}, postgresql={"enabled": False})
    redis, database_url = launcher.redis(), postgres().create_database()
    release = Release(launcher, rendered, "", STALLAGE_REDIS_URL=redis.url, STALLAGE_DATABASE_URL=database_url)
    del release.secret["REDIS_PASSWORD"], release.secret["POSTGRES_PASSWORD"]

    release.start_hub()

    assert_passes_helm_test(release)
    assert int(redis.execute("DBSIZE")) > 0
    assert "StatefulSet" not in rendered.text


def test_without_redis_a_replica_is_alive_and_unready_and_then_serves_again(release_with, provider):
    release = release_with(settings=MOCKS_ALLOWED)
    redis, hub = release.start_redis(), release.start_hub()
    market = Market.open(hub, provider)

    redis.kill()
    wait_for(lambda: release.probe(hub, "readiness") == 503, "readiness to fail")
    assert (release.probe(hub, "liveness"), release.probe(hub, "startup")) == (200, 200)
    wait_for(lambda: "stallage_store_up 0" in metrics_listener(hub).get("/metrics").text, "the alert's metric")

    redis.spawn()
    hub.wait_until(lambda: release.probe(hub, "readiness") == 200)
    hub.wait_until(lambda: market.token.call(market.service, idempotencyKey="once").outcome == "ok")
    market.assert_spent("0.01")


def test_a_stopping_replica_fails_readiness_and_settles_every_call(release_with, provider):
    release = release_with(settings=MOCKS_ALLOWED, shutdownDelaySeconds=1)
    leaving, staying = started(release), release.start_hub()
    market = Market.open(staying, provider)

    with provider.stalled():
        calls = [market.token.via(leaving).send_call(market.service) for _ in range(20)]
        provider.wait_for_requests(20)
        calls.pop().http.reset()
        leaving.send_signal(signal.SIGTERM)
        wait_for(lambda: release.probe(leaving, "readiness") == 503, "readiness to fail")
        assert release.probe(leaving, "liveness") == 200

    assert outcomes(calls) == {"ok": 19}
    assert leaving.exit_code() == 0
    market.assert_spent("0.20")


@pytest.mark.parametrize("delay_seconds", [0, 300])
def test_the_grace_period_exceeds_the_longest_call_and_its_settlement(embedded_market, provider, delay_seconds):
    grace_seconds = render(shutdownDelaySeconds=delay_seconds).pod()["spec"]["terminationGracePeriodSeconds"]
    too_long = provider.manifest(timeoutMs=(grace_seconds - delay_seconds - SETTLEMENT_SECONDS) * 1000)

    assert too_long["timeoutMs"] > 0
    assert "timeoutMs" in embedded_market.seller.put_service(too_long).error["message"]
