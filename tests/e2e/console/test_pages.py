"""What must hold on every page."""

from console.browser import NARROW, WIDE
from console.tour import OPEN_HUB, Tour

MARKUP = """"'></textarea></pre><b id=injected>bold</b><img src=x>"""
SPILLS = "document.documentElement.scrollWidth > innerWidth"


def test_every_page_passes_axe_fits_a_phone_and_shows_markup_as_text(launcher, provider, tab_of):
    tour = Tour(launcher.hub(**OPEN_HUB), provider, MARKUP)
    tab, faults, pages_with_markup = tab_of(tour.visitor), [], set()
    requested = []
    tab.page.on("request", lambda request: requested.append(request.url))

    for stop in tour.everything():
        tab.become(stop.person)
        tab.resize(WIDE)
        tab.open(stop.url)
        assert "/sign-in?" not in tab.page.url, stop.name
        assert tab.page.locator("#injected").count() == 0, stop.name
        if MARKUP in tab.main.inner_text():
            pages_with_markup.add(stop.name)
        faults += [f"{stop.name}: {violation}" for violation in tab.serious_violations()]
        tab.resize(NARROW)
        if tab.page.evaluate(SPILLS):
            faults.append(f"{stop.name}: wider than a phone")

    assert faults == []
    assert pages_with_markup >= {"full-visitor-catalog", "full-operator-reviews", "entry-consent", "publish-tools"}
    assert [url for url in requested if not url.startswith(tour.hub.url)] == []
