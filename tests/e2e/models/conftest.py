import pytest

from harness.market import Market
from models.mock import ModelServer
from models.sdks import LANGUAGES
from models.stall import Stall


def _on_a_mock(market: Market) -> Stall:
    market.provider.default = ModelServer()
    return Stall.open(market)


@pytest.fixture
def stall(market: Market) -> Stall:
    """Two models on a mock server, on both stores."""
    return _on_a_mock(market)


@pytest.fixture
def embedded_stall(embedded_market: Market) -> Stall:
    return _on_a_mock(embedded_market)


@pytest.fixture(params=LANGUAGES)
def language(request: pytest.FixtureRequest) -> str:
    return str(request.param)
