"""Markdown tables, on standard output."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from benches.load import Figures

Cell = str | float | None


def shown(cell: Cell) -> str:
    if cell is None or isinstance(cell, str):
        return cell or ""
    decimals = 0 if isinstance(cell, int) or cell == 0 or cell >= 100 else 1 if cell >= 10 else 2 if cell >= 0.2 else 3
    return f"{cell:,.{decimals}f}"


def print_table(title: str, columns: Sequence[str], rows: Sequence[Sequence[Cell]]) -> None:
    if not rows:
        return
    cells = [[shown(cell) for cell in row] for row in [columns, *rows]]
    first_width, *widths = (max(3, *map(len, column)) for column in zip(*cells, strict=True))
    lines = [[first.ljust(first_width), *map(str.rjust, rest, widths)] for first, *rest in cells]
    lines.insert(1, ["-" * first_width, *(":".rjust(width, "-") for width in widths)])
    print(f"\n### {title}\n", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)


def print_figures(title: str, rows: Mapping[str, Figures], **extra_columns: Mapping[str, Cell]) -> None:
    columns = ["", "CPU µs a call", "of it in stores", "calls/s", "p50 ms", "p99 ms", "peak MB"]
    columns += [name.replace("_", " ") for name in extra_columns]
    cells = [[name, *row, *(extra.get(name) for extra in extra_columns.values())] for name, row in rows.items()]
    print_table(title, columns, cells)


class Target(NamedTuple):
    name: str
    measured: float
    at_most: float


def print_targets(title: str, targets: Sequence[Target]) -> None:
    rows: list[list[Cell]] = [[*target, "met" if target.measured <= target.at_most else "MISSED"] for target in targets]
    print_table(title, ["", "measured", "at most", ""], rows)
