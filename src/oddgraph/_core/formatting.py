"""Formats values and tables for the terminal, reprs and the report."""

import math
import textwrap
from datetime import datetime

import polars as pl
from rich.cells import cell_len

from oddgraph._core.durations import SECONDS_PER_UNIT
from oddgraph._core.text import escape_control_characters

_MIN_WRAP_WIDTH_CELLS = 24
_COLUMN_SEPARATOR = "  "


def format_value(value: object, *, exact: bool = False) -> str:
    """Return `value` as text. A float has three significant digits, or all of them if `exact`, as input data needs."""
    if isinstance(value, float):
        if exact:
            return f"{value:,.2f}" if round(value, 2) == value and abs(value) < 1e15 else f"{value:,.15g}"
        return f"{value:,.0f}" if 999.5 <= abs(value) < 1e15 else f"{value:.3g}"
    if isinstance(value, datetime):
        return value.isoformat(" ", "seconds").removesuffix(" 00:00:00")
    return "" if value is None else str(value)


def format_amount(amount: float) -> str:
    """Return a sum of money with two decimals, or with three significant digits if it is below 1."""
    return f"{amount:,.2f}" if abs(amount) >= 1 else f"{amount:.3g}"


def format_duration(duration: float, is_seconds: bool, *, round_up: bool = True) -> str:
    """Return text such as "3 days". Unless `is_seconds`, `duration` is in the time column's own units."""
    unit, count = "time unit", duration
    if is_seconds:
        unit = next((unit for unit, seconds in reversed(SECONDS_PER_UNIT.items()) if duration >= 2 * seconds), "second")
        count = duration / SECONDS_PER_UNIT[unit]
    is_rounded_up = round_up and (is_seconds or not 0 < count < 100)
    text = f"{max(math.ceil(count), 1):,}" if is_rounded_up else format_value(float(count))
    return f"{text} {unit}{'' if text == '1' else 's'}"


# Not rich.table.Table: it renders every cell separately, which makes `oddgraph rank --top all` on 20,000 nodes
# 3.7 times as slow (7.1 s against 1.9 s). Rich supplies only the display width of text.
def format_table(table: pl.DataFrame, *, width: int | None = None) -> list[str]:
    """Return the header and rows of `table` as aligned lines, with control characters escaped.

    The last column wraps to fit `width` terminal cells. Without `width`, each row is one line.
    """
    rows = [
        [escape_control_characters(format_value(value)) for value in row] for row in (table.columns, *table.iter_rows())
    ]
    column_widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    is_numeric = [dtype.is_numeric() for dtype in table.dtypes]
    indent = sum(column_width + len(_COLUMN_SEPARATOR) for column_width in column_widths[:-1])
    lines = []
    for row in rows:
        cells, continuation_lines = list(map(_pad_cell, row, column_widths, is_numeric)), list[str]()
        if width is not None and indent + cell_len(row[-1]) > width >= indent + _MIN_WRAP_WIDTH_CELLS:
            cells[-1], *continuation_lines = textwrap.wrap(row[-1], width - indent, break_on_hyphens=False) or [""]
        lines += [_COLUMN_SEPARATOR.join(cells).rstrip(), *(" " * indent + line for line in continuation_lines)]
    return lines


def _pad_cell(text: str, width: int, is_right_aligned: bool) -> str:
    padding = " " * (width - cell_len(text))
    return padding + text if is_right_aligned else text + padding
