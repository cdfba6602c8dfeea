"""The fixtures. tests/README.md says which to pick."""

import resource
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from functools import cache

import pytest

pytest.register_assert_rewrite("harness")

from harness.crash import Crash
from harness.hub import Hub
from harness.launcher import STORES, Launcher, Store
from harness.market import Market
from harness.paths import BINARY
from harness.postgres import Postgres, postgres_cluster
from harness.provider import MockProvider

OPEN_FILES = 16384
LOG_TAIL_LINES = 25


def pytest_sessionstart() -> None:
    if not BINARY.is_file():
        raise pytest.UsageError(f"{BINARY} does not exist: run `cargo build`, or set STALLAGE_BIN")
    # Some tests keep thousands of connections open. The hubs inherit the limit.
    _, ceiling = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = OPEN_FILES if ceiling == resource.RLIM_INFINITY else min(OPEN_FILES, ceiling)
    resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, ceiling))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Function) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed:
        launchers = [value for value in item.funcargs.values() if isinstance(value, Launcher)]
        for process in (process for launcher in launchers for process in launcher.processes):
            report.sections.append((str(process.log_path), "\n".join(process.log.splitlines()[-LOG_TAIL_LINES:])))
    return report


@pytest.fixture(scope="session")
def postgres() -> Iterator[Callable[[], Postgres]]:
    """The run's one cluster, started on first use."""
    with ExitStack() as stack:
        yield cache(lambda: stack.enter_context(postgres_cluster()))


@pytest.fixture(scope="session")
def shared_launcher(tmp_path_factory: pytest.TempPathFactory, postgres: Callable[[], Postgres]) -> Iterator[Launcher]:
    with Launcher(tmp_path_factory.mktemp("shared"), postgres) as launcher:
        yield launcher


@pytest.fixture
def launcher(tmp_path_factory: pytest.TempPathFactory, postgres: Callable[[], Postgres]) -> Iterator[Launcher]:
    with Launcher(tmp_path_factory.mktemp("test"), postgres) as launcher:
        yield launcher


@pytest.fixture(scope="session")
def embedded_hub(shared_launcher: Launcher) -> Hub:
    return shared_launcher.hub("embedded")


@pytest.fixture(scope="session")
def redis_hub(shared_launcher: Launcher) -> Hub:
    return shared_launcher.hub("redis")


@pytest.fixture(scope="session")
def redis_replica(shared_launcher: Launcher, redis_hub: Hub) -> Hub:
    return shared_launcher.replica_of(redis_hub)


@pytest.fixture(params=STORES)
def store(request: pytest.FixtureRequest) -> Store:
    name: Store = request.param
    return name


@pytest.fixture
def hub(request: pytest.FixtureRequest, store: Store, shared_launcher: Launcher) -> Hub:
    shared: Hub = request.getfixturevalue(f"{store}_hub")
    return shared


@pytest.fixture
def replica(request: pytest.FixtureRequest, store: Store, hub: Hub) -> Hub:
    """A second process beside `hub`. The embedded store has no replicas, so there it is `hub` itself."""
    return request.getfixturevalue("redis_replica") if store == "redis" else hub


@pytest.fixture
def provider(launcher: Launcher) -> MockProvider:
    return launcher.provider()


@pytest.fixture
def market(hub: Hub, provider: MockProvider) -> Market:
    return Market.open(hub, provider)


@pytest.fixture
def embedded_market(embedded_hub: Hub, provider: MockProvider) -> Market:
    """For behaviour that does not depend on the store."""
    return Market.open(embedded_hub, provider)


@pytest.fixture(scope="session")
def crashes(shared_launcher: Launcher) -> dict[str, Crash]:
    """A killed and restarted hub on each store, and a "frozen" replica.

    Their holds take 20 seconds to expire, so all are staged together, once.
    """

    def stage(hub: Hub, victim: Hub, strike: Callable[[Hub], None]) -> Crash:
        return Crash.stage(Market.open(hub, shared_launcher.provider(), timeoutMs=5000), victim, strike)

    survivor = shared_launcher.hub("redis")
    staged = {"frozen": stage(survivor, shared_launcher.replica_of(survivor), Hub.freeze)}
    for store in STORES:
        hub = shared_launcher.hub(store)
        staged[store] = stage(hub, hub, Hub.kill)
        hub.start()
    return staged
