import pytest

from harness.market import Market
from harness.provider import MockProvider
from providers.mcp_server import GENERATIONS, McpServer
from providers.shop import Shop


@pytest.fixture
def shop(embedded_market: Market) -> Shop:
    return Shop(embedded_market)


@pytest.fixture(params=GENERATIONS)
def server(request: pytest.FixtureRequest, provider: MockProvider) -> McpServer:
    return McpServer(provider, request.param)


@pytest.fixture
def session_server(provider: MockProvider) -> McpServer:
    return McpServer(provider, "2025-11-25")
