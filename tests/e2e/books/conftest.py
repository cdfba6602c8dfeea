"""Hubs that take a fee and cards, and pay out at once."""

import time
from collections.abc import Callable
from functools import cache

import pytest

from books.stripe import FakeStripe
from harness.hub import Hub
from harness.launcher import Launcher, Store
from harness.market import Market
from harness.provider import MockProvider
from harness.waiting import wait_for

DAY_SECONDS = 86_400
PAYING_HUB = {
    "STALLAGE_FEE_BPS": "250",
    "STALLAGE_PAYOUT_DELAY_SECONDS": "0",
    "STALLAGE_PAYOUT_MINIMUM": "0.10",
}


@pytest.fixture(autouse=True)
def _clear_of_midnight() -> None:
    """Caps and statements go by the UTC day, which must not end within a test."""
    wait_for(lambda: time.time() % DAY_SECONDS < DAY_SECONDS - 45, "the next UTC day")


@pytest.fixture(scope="session")
def stripe(shared_launcher: Launcher) -> FakeStripe:
    return FakeStripe(shared_launcher.provider())


@pytest.fixture(scope="session")
def paying_hubs(shared_launcher: Launcher, stripe: FakeStripe) -> Callable[[Store], Hub]:
    return cache(lambda store: shared_launcher.hub(store, **PAYING_HUB, **stripe.settings))


@pytest.fixture
def shop(
    paying_hubs: Callable[[Store], Hub], store: Store, provider: MockProvider, shared_launcher: Launcher
) -> Market:
    """As `market`, but the price is 0.20, of which the operator takes 0.005."""
    return Market.open(paying_hubs(store), provider, price="0.20")
