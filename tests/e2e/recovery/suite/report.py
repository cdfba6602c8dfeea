"""Prints what the rounds came to."""

import statistics
from collections import Counter
from collections.abc import Iterable

from recovery.suite.evidence import Strike, Verdict

EXAMPLES_SHOWN = 3
FIGURES = (
    "calls",
    "charges",
    "wallet payments",
    "streams",
    "abandoned calls",
    "refunds",
    "refunds by the hub, unasked",
    "faults",
    "entries handed in",
    "seconds",
)
COLUMNS = ("times", "calls retried", "entries handed in", "most at once", "median s to serve again", "longest s")


def print_report(verdicts: list[Verdict], strikes: list[Strike], seconds: float) -> None:
    figures = sum((verdict.figures for verdict in verdicts), Counter[str]())
    figures["faults"] = len(strikes)
    figures["entries handed in"] = sum(strike.entries_handed_in for strike in strikes)
    figures["seconds"] = round(seconds)
    print("", *(f"{figures[name]:>9} {name}" for name in FIGURES), sep="\n")
    outcomes = sum((verdict.outcomes for verdict in verdicts), Counter[str]())
    print("\nanswers: " + ", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common()), end="\n\n")
    _print_row("fault", COLUMNS)
    for name in sorted({strike.name for strike in strikes}):
        _print_row(name, _cells([strike for strike in strikes if strike.name == name]))
    print()
    for number, verdict in enumerate(verdicts, 1):
        for rule, instances in verdict.violations.items():
            heading = f"VIOLATED in round {number}, {len(instances)} times: {rule}"
            print(heading, *instances[:EXAMPLES_SHOWN], sep="\n  ")


def _cells(strikes: list[Strike]) -> list[object]:
    lengths = [(strike.healed_ms - strike.began_ms) / 1000 for strike in strikes]
    return [
        len(strikes),
        sum(strike.interrupted_calls for strike in strikes),
        sum(strike.entries_handed_in for strike in strikes),
        max(strike.entries_handed_in for strike in strikes),
        f"{statistics.median(lengths):.1f}",
        f"{max(lengths):.1f}",
    ]


def _print_row(name: str, cells: Iterable[object]) -> None:
    padded = (f"{cell:>{len(column) + 2}}" for cell, column in zip(cells, COLUMNS, strict=True))
    print(f"{name:<28}" + "".join(padded))
