"""Prints what the rounds came to."""

import statistics
from collections import Counter

from recovery.suite.checker import Strike, Verdict

EXAMPLES_SHOWN = 3


def print_report(verdicts: list[Verdict], strikes: list[Strike], seconds: float) -> None:
    calls, charges = sum(verdict.calls for verdict in verdicts), sum(verdict.charges for verdict in verdicts)
    print(f"\n{calls} keyed calls, {charges} charges and {len(strikes)} faults in {seconds:.0f} s")
    outcomes = sum((verdict.outcomes for verdict in verdicts), Counter[str]())
    print("answers: " + ", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common()))
    columns = ["times", "median s", "longest s", "retried", "lost charges", "most at once", "oldest ms", "lost replies"]
    print(f"\n{'fault':<28}" + "".join(f"{column:>{len(column) + 2}}" for column in columns))
    for name in sorted({strike.name for strike in strikes}):
        same = [strike for strike in strikes if strike.name == name]
        lengths = [(strike.healed_ms - strike.began_ms) / 1000 for strike in same]
        row = [
            len(same),
            f"{statistics.median(lengths):.1f}",
            f"{max(lengths):.1f}",
            sum(strike.interrupted_calls for strike in same),
            sum(strike.lost_charges for strike in same),
            max(strike.lost_charges for strike in same),
            round(max(strike.lost_span_ms for strike in same)),
            sum(strike.lost_replies for strike in same),
        ]
        print(f"{name:<28}" + "".join(f"{cell:>{len(column) + 2}}" for cell, column in zip(row, columns, strict=True)))
    print()
    for number, verdict in enumerate(verdicts, 1):
        for rule, instances in verdict.violations.items():
            print(
                f"VIOLATED in round {number}, {len(instances)} times: {rule}", *instances[:EXAMPLES_SHOWN], sep="\n  "
            )
