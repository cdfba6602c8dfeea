"""A browser, and a hub where anyone may sign up."""

from collections.abc import Callable, Iterator

import pytest
from playwright.sync_api import Browser

from console.browser import Tab, chromium
from console.people import Person
from console.tour import OPEN_HUB
from harness.hub import Hub
from harness.launcher import Launcher
from harness.market import Market


# Playwright keeps an event loop running on this thread, so it must end before other folders' tests begin.
@pytest.fixture(scope="package")
def browser() -> Iterator[Browser]:
    with chromium() as launched:
        yield launched


@pytest.fixture
def tab_of(browser: Browser) -> Iterator[Callable[[Person], Tab]]:
    """Opens a tab with that person's cookies. An error in its console fails the test."""
    tabs: list[Tab] = []

    def open_tab(person: Person) -> Tab:
        tabs.append(Tab(browser, person))
        return tabs[-1]

    yield open_tab
    for tab in tabs:
        tab.context.close()
    assert [error for tab in tabs for error in tab.errors] == []


@pytest.fixture(scope="package")
def open_hub(shared_launcher: Launcher) -> Hub:
    return shared_launcher.hub("embedded", **OPEN_HUB)


@pytest.fixture
def owner(embedded_market: Market) -> Person:
    """The signed-in owner of the buyer's account."""
    return Person.invited_by(embedded_market.buyer)
