from collections.abc import Iterator

import pytest

from harness.hub import Hub
from harness.launcher import Launcher
from harness.market import Market
from harness.provider import MockProvider
from harness.redis import Redis
from recovery.resources import cap_memory, memory_mb

MEMORY_CAP_MB = 768


@pytest.fixture
def redis(launcher: Launcher) -> Redis:
    return launcher.redis()


@pytest.fixture
def redis_market(launcher: Launcher, redis: Redis, provider: MockProvider) -> Market:
    """On a hub, a Redis and a database of the test's own."""
    return Market.open(launcher.hub("redis", STALLAGE_REDIS_URL=redis.url), provider)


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
