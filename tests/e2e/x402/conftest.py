"""The chain, and hubs on it. Tests share them, and keep apart by using new wallets and accounts."""

# ruff: noqa: E402

from collections.abc import Callable
from functools import cache

import pytest

pytest.register_assert_rewrite("x402.chain", "x402.shop", "x402.spending")

from harness.launcher import Launcher, Store
from harness.paths import E2E, TOOLS
from harness.ports import reserve_port
from harness.provider import MockProvider
from x402.chain import Chain, Wallet, serve
from x402.shop import Shop, Site


@pytest.fixture(scope="session")
def chain(shared_launcher: Launcher) -> Chain:
    return Chain(shared_launcher)


@pytest.fixture(scope="session")
def sites(shared_launcher: Launcher, chain: Chain) -> Callable[[Store], Site]:
    return cache(lambda store: Site(shared_launcher, chain, store))


@pytest.fixture
def site(sites: Callable[[Store], Site]) -> Site:
    """Two replicas on Redis."""
    return sites("redis")


@pytest.fixture(scope="session")
def site_without_node(shared_launcher: Launcher, chain: Chain) -> Site:
    return Site(shared_launcher, chain, STALLAGE_X402_RPC_URL="", STALLAGE_X402_WALLET_KEY="")


@pytest.fixture
def shop(site: Site, provider: MockProvider) -> Shop:
    return Shop.open(site, provider)


@pytest.fixture
def each_shop(sites: Callable[[Store], Site], store: Store, provider: MockProvider) -> Shop:
    """Runs the test on both stores."""
    return Shop.open(sites(store), provider)


@pytest.fixture(scope="session")
def mcp_seller(shared_launcher: Launcher, chain: Chain) -> tuple[str, Wallet]:
    """The URL of a paid MCP server on the official Python package, and the wallet that it is paid to."""
    port, payee = reserve_port(), chain.wallet()
    script = E2E / "python/x402_mcp_seller.py"
    command = [str(TOOLS / "x402/bin/python"), str(script), str(port), chain.facilitator_url, payee.address]
    return f"{serve(shared_launcher, port, command).url}/mcp", payee
