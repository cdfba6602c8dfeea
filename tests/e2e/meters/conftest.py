# ruff: noqa: E402

import pytest

pytest.register_assert_rewrite("meters.stall")

from harness.accounts import Account, Token
from harness.hub import Hub
from harness.provider import MockProvider
from meters.stall import ROUTES, Route, Stall, new_customer


@pytest.fixture(scope="module")
def regular_customer(embedded_hub: Hub) -> tuple[Account, Token]:
    return new_customer(embedded_hub)


@pytest.fixture
def stall(embedded_hub: Hub, provider: MockProvider, regular_customer: tuple[Account, Token]) -> Stall:
    """For behaviour that does not depend on the store. The seller is new, and the buyer is shared."""
    return Stall(embedded_hub, provider, regular_customer)


@pytest.fixture
def each_stall(hub: Hub, provider: MockProvider) -> Stall:
    """Runs the test on both stores, with a new buyer."""
    return Stall(hub, provider, new_customer(hub))


@pytest.fixture(params=ROUTES)
def route(request: pytest.FixtureRequest) -> Route:
    name: Route = request.param
    return name
