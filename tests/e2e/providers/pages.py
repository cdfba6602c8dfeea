"""Reads the pages under docs/, so that tests can hold them to the product."""

import re

from harness.paths import ROOT


def section(page: str, heading: str) -> str:
    """The text from a heading to the next one."""
    text = (ROOT / "docs" / page).read_text()
    return re.split(r"^##+ ", re.split(rf"^##+ {re.escape(heading)}\n", text, flags=re.M)[1], flags=re.M)[0]


def code_blocks(text: str, language: str) -> list[str]:
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S)


def row_names(text: str) -> list[str]:
    """The names in backticks in the first column of each table."""
    return [name for cell in re.findall(r"^\|([^|]*)\|", text, re.M) for name in re.findall(r"`(.+?)`", cell)]
