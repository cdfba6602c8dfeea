from collections.abc import Callable, Iterator

import pytest

from harness.fault_proxy import FaultProxy
from harness.hub import Hub
from harness.launcher import Launcher
from harness.market import Market
from harness.postgres import Postgres
from harness.provider import MockProvider
from harness.redis import Redis
from recovery.redis_servers import restore_snapshot, take_snapshot
from recovery.resources import cap_memory, memory_mb

MEMORY_CAP_MB = 768


@pytest.fixture
def redis(launcher: Launcher) -> Redis:
    return launcher.redis()


@pytest.fixture
def redis_market(launcher: Launcher, redis: Redis, provider: MockProvider) -> Market:
    """On a hub, a Redis and a database of the test's own."""
    return Market.open(launcher.hub("redis", STALLAGE_REDIS_URL=redis.url), provider)


@pytest.fixture
def database_link(launcher: Launcher, postgres: Callable[[], Postgres]) -> FaultProxy:
    link = FaultProxy(postgres().port)
    launcher.callback(link.close)
    return link


@pytest.fixture
def linked_stores(postgres: Callable[[], Postgres], redis: Redis, database_link: FaultProxy) -> dict[str, str]:
    """Settings for a hub that reaches its database through `database_link`."""
    url = postgres().create_database().replace(f":{postgres().port}/", f":{database_link.port}/")
    return {"STALLAGE_REDIS_URL": redis.url, "STALLAGE_DATABASE_URL": url}


@pytest.fixture
def linked_market(launcher: Launcher, linked_stores: dict[str, str], provider: MockProvider) -> Market:
    return Market.open(launcher.hub("redis", **linked_stores), provider)


@pytest.fixture(params=["flushed", "rolled back"])
def prepare_loss(request: pytest.FixtureRequest, redis: Redis) -> Callable[[], Callable[[], object]]:
    """Call it at the moment to go back to. It returns the function that goes back."""

    def prepare() -> Callable[[], object]:
        if request.param == "flushed":
            return lambda: redis.execute("FLUSHALL")
        snapshot = take_snapshot(redis)
        return lambda: restore_snapshot(redis, snapshot)

    return prepare


@pytest.fixture(scope="module")
def capped_hub(shared_launcher: Launcher) -> Iterator[Hub]:
    hub = shared_launcher.hub(STALLAGE_WORKERS="2")
    cap_memory(hub, MEMORY_CAP_MB)
    yield hub
    hub.kill()


@pytest.fixture
def capped(capped_hub: Hub, provider: MockProvider) -> Iterator[Market]:
    yield Market.open(capped_hub, provider)
    assert memory_mb(capped_hub, "VmHWM") < MEMORY_CAP_MB
