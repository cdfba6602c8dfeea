"""Headless Chromium, used as a person would: by labels and by the words on buttons."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from playwright.sync_api import Browser, ConsoleMessage, Locator, expect, sync_playwright

from console.people import Person
from harness.paths import E2E
from harness.waiting import DEADLINE_SECONDS

# Without these Chromium calls outside hosts.
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
AXE = E2E / "node/node_modules/axe-core/axe.min.js"
SERIOUS_VIOLATIONS = """async (options) => (await axe.run({ resultTypes: ["violations"], ...options })).violations
    .filter(({ impact }) => impact === "serious" || impact === "critical")
    .map(({ id, nodes }) => `${id}: ${nodes[0].html} ${nodes[0].failureSummary}`)"""
WIDE, NARROW = 1280, 375


@contextmanager
def chromium() -> Iterator[Browser]:
    program = shutil.which("chromium")
    assert program, "chromium is not on the PATH: run scripts/install-tools"
    expect.set_options(timeout=DEADLINE_SECONDS * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=FLAGS)


class Tab:
    """A browser profile with one page. It confirms every question, and records every error."""

    def __init__(self, browser: Browser, person: Person) -> None:
        self.url = person.hub.url
        self.errors: list[str] = []
        self.context = browser.new_context(base_url=self.url, permissions=["clipboard-read", "clipboard-write"])
        self.context.set_default_timeout(DEADLINE_SECONDS * 1000)
        self.page = self.context.new_page()
        self.page.on("console", self._note)
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.page.on("dialog", lambda dialog: dialog.accept())
        self.main = self.page.get_by_role("main")
        self.become(person)
        self.resize(WIDE)

    def become(self, person: Person) -> None:
        self.context.clear_cookies()
        self.context.add_cookies([{"name": k, "value": v, "url": self.url} for k, v in person.cookies.items()])

    def resize(self, width: int) -> None:
        self.page.set_viewport_size({"width": width, "height": 800})

    def open(self, url: str) -> None:
        self.page.goto(url)

    def follow(self, link: str) -> None:
        self._leave_by(self.page.get_by_role("link", name=link).first)

    def press(self, button: str, within: Locator | None = None) -> None:
        self._leave_by((within or self.main).get_by_role("button", name=button, exact=True))

    def unfold(self, title: str) -> None:
        self.main.locator("details:not([open]) > summary", has_text=title).click()

    def field(self, label: str) -> Locator:
        return self.main.get_by_label(label, exact=True)

    def fill(self, typed: Mapping[str, str]) -> None:
        for label, text in typed.items():
            self.field(label).fill(text)

    def row(self, text: str) -> Locator:
        return self.main.get_by_role("row").filter(has_text=text)

    def section(self, title: str) -> Locator:
        return self.main.locator("section", has=self.page.get_by_role("heading", name=title, exact=True))

    def shown(self, title: str) -> str:
        """The text of a block that can be copied."""
        return self.section(title).locator("pre").inner_text()

    def sees(self, text: str) -> None:
        expect(self.main).to_contain_text(text)

    def serious_violations(self) -> list[str]:
        """What axe finds in light, with every form unfolded, and of contrast in dark."""
        self.page.evaluate("document.querySelectorAll('details').forEach((form) => { form.open = true })")
        self.page.evaluate(AXE.read_text())
        self.page.emulate_media(color_scheme="dark")
        dark: list[str] = self.page.evaluate(SERIOUS_VIOLATIONS, {"runOnly": ["color-contrast", "link-in-text-block"]})
        self.page.emulate_media(color_scheme="light")
        return [*self.page.evaluate(SERIOUS_VIOLATIONS, {}), *(f"in dark, {found}" for found in dark)]

    def _leave_by(self, control: Locator) -> None:
        with self.page.expect_event("load"):
            control.click()

    def _note(self, message: ConsoleMessage) -> None:
        if message.type in ("error", "warning"):
            self.errors.append(message.text)
