"""Reads one sheet of an Excel or OpenDocument workbook."""

import re
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import polars as pl

from oddgraph._core import InputError, format_names, format_option, make_unknown_name_error, quote_value
from oddgraph._core.resources import require_memory
from oddgraph.io.base import MEMORY_HINT, ParseContext, Table, translate_parser_errors
from oddgraph.io.parsing import aliases
from oddgraph.io.parsing.datetimes import SERIAL_DAY_RANGE
from oddgraph.io.parsing.layout import HEAD_ROWS, build_text_table, detect_layout

_BYTES_PER_SHEET_CELL = 64
_EPOCH_1904 = "1904-01-01 "
_DAYS_FROM_1900_TO_1904 = 1462


def read_sheet(path: Path, context: ParseContext) -> Table:
    """Read the sheet `context.sheet` of `path` as text, or the only sheet with a table if that is None."""
    import fastexcel

    with translate_parser_errors(path, "a workbook"):
        _check_workbook_memory(path)
        workbook: Any = fastexcel.read_excel(path)
        sheet_name = _select_sheet(workbook, path, context)
        source_name = path.name if len(workbook.sheet_names) == 1 else f"{path.name}, sheet {quote_value(sheet_name)}"
        frames = (
            workbook.load_sheet(sheet_name, header_row=None, skip_rows=0, dtypes=dtype).to_polars()
            for dtype in ("string", "float", "boolean")
        )
        cells = pl.DataFrame(
            [
                _restore_precision(text, numbers, booleans.is_not_null(), context.options.decimal)
                for text, numbers, booleans in zip(*frames, strict=True)
            ]
        )
        layout = detect_layout(list(map(list, cells.head(HEAD_ROWS).fill_null("").rows())), source_name, context)
        row_numbers = np.arange(layout.data_start, cells.height) + 1
        table = build_text_table(cells.slice(layout.data_start), row_numbers, layout, source_name)
        if _uses_1904_epoch(path):
            table.columns = {name: _convert_from_1904_epoch(column) for name, column in table.columns.items()}
        return replace(table, line_unit="row")


def _uses_1904_epoch(path: Path) -> bool:
    """Return whether `path` is an Office Open XML workbook whose day numbers count from 1904."""
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        has_workbook = "xl/workbook.xml" in archive.namelist()
        return has_workbook and bool(re.search(rb"date1904=.(?:1|true)", archive.read("xl/workbook.xml")))


def _convert_from_1904_epoch(column: pl.Series) -> pl.Series:
    """Return `column` as the 1900 date system stores it. fastexcel converts only the cells formatted as dates."""
    if column.str.starts_with(_EPOCH_1904).all():  # times of day
        return column.str.strip_prefix(_EPOCH_1904)
    if not aliases.has_keyword(column.name, "date"):
        return column
    days = column.cast(pl.Float64, strict=False) + _DAYS_FROM_1900_TO_1904
    return column.zip_with(~days.is_between(*SERIAL_DAY_RANGE).fill_null(False), days.cast(pl.String))


def _select_sheet(workbook: Any, path: Path, context: ParseContext) -> str:
    """Return the name of the sheet that `context.sheet` selects by name or by 1-based number."""
    names, sheet = workbook.sheet_names, context.sheet
    if sheet is None:
        if len(names) > 1:
            names = [name for name in names if workbook.load_sheet(name).width > 1] or names[:1]
        if len(names) > 1:
            option = context.sheet_option
            hint = f"Choose one with {format_option(option)}" if option else "Save the list in a file of its own"
            raise InputError(f"{path.name} has several sheets: {format_names(names)}. {hint}.")
        return names[0]
    if str(sheet) not in names and str(sheet).isdecimal() and 1 <= int(sheet) <= len(names):
        return names[int(sheet) - 1]
    if matches := [name for name in names if name.lower() == str(sheet).lower()]:
        return matches[0]
    raise make_unknown_name_error(f"sheet in {path.name} named", sheet, names)


def _restore_precision(text: pl.Series, numbers: pl.Series, is_numeric: pl.Series, decimal: str | None) -> pl.Series:
    """Return a column as text with full precision. fastexcel writes nine decimals, which rounds a small p-value to 0.

    A number too large to be exact is written with an exponent, so that it is rejected as an ID.

    Args:
        text, numbers: The column as fastexcel reads it with the dtypes "string" and "float".
        is_numeric: Whether each cell stores a number. fastexcel converts only those cells to "boolean".
        decimal: The user's decimal separator.
    """
    is_rounded = (text.cast(pl.Float64, strict=False) != numbers).fill_null(False)
    inexact_rows = (is_numeric & (numbers.abs() >= 1e15)).arg_true()
    text = text.zip_with(~is_rounded, numbers.cast(pl.String))
    if decimal == "," or text.str.contains("[,€]").any():  # A stored 1.234 must not be parsed as a grouped 1234.
        text = text.zip_with(~is_numeric, text.str.replace(r"^-?[0-9]{1,3}\.[0-9]{3}$", "${0}0"))
    scientific = pl.Series([f"{number:.16e}" for number in numbers.gather(inexact_rows)], dtype=pl.String)
    return text.scatter(inexact_rows, scientific)


def _check_workbook_memory(path: Path) -> None:
    """Check that each sheet fits in memory. fastexcel allocates a sheet's whole range, and aborts if it cannot."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            require_memory(2 * member.file_size, f"Reading {path.name}", MEMORY_HINT)
            if "worksheets/" in member.filename and member.filename.endswith(".xml"):
                with archive.open(member) as sheet_xml:
                    required_bytes = _count_range_cells(sheet_xml) * _BYTES_PER_SHEET_CELL
                hint = "Delete stray cells far from the table, or save it as CSV."
                require_memory(required_bytes, f"Reading {path.name}", hint)


def _count_range_cells(sheet_xml: IO[bytes]) -> int:
    """Return the size of a sheet's range: from ``dimension`` or, as streaming exports omit that, from its cells."""
    head = sheet_xml.read(4096)
    references = re.findall(rb'<dimension ref="\w+:([A-Z]{1,3})(\d+)"', head)
    references = references or re.findall(rb'c r="([A-Z]{1,3})(\d+)"', head + sheet_xml.read())
    column_numbers = (
        sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters)))
        for letters in {letters for letters, _ in references}
    )
    return max(column_numbers) * int(references[-1][1]) if references else 0
