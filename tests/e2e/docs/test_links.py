"""Every relative link leads to a file, and to a heading if it names one."""

import re
from urllib.parse import unquote, urlsplit

import pytest

from harness.paths import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def anchors(page):
    """As GitHub derives them from headings."""
    headings = re.findall(r"^#+ (.*)$", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def resolves(page, link):
    target = page.parent / unquote(link.path) if link.path else page
    return target.exists() and (not link.fragment or link.fragment in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_relative_links_resolve(page):
    links = map(urlsplit, re.findall(r"\]\(([^)\s]+)", re.sub(r"`[^`\n]*`", "", prose(page))))

    assert [link.geturl() for link in links if not link.scheme and not resolves(page, link)] == []
