"""Locates the header and the data rows of a text file or a sheet.

Titles, export metadata and comments may precede a table, and comments, repeated headers and footers may follow its
header. Every removal, except that of blank rows, is recorded in `Table.notes`.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from oddgraph._core import InputError, format_count, format_names
from oddgraph.io.base import ParseContext, Table, make_empty_table_error, make_unique_names, validate_column_count
from oddgraph.io.parsing import aliases
from oddgraph.io.parsing.numbers import NULL_SPELLINGS, parse_numbers

Row = list[str]

HEAD_ROWS = 200  # the data must start within this many rows
COMMENT_PATTERN = r"^\s*(?:[#%]|//)"
DECORATION_PATTERN = r"^\s*(?:```|[-=+|:]*(?:---|===)[-=+|: ]*$)"  # a code fence or a horizontal rule
_COMMENT_OR_DECORATION = re.compile(rf"{COMMENT_PATTERN}(?:\s|[#%])|{DECORATION_PATTERN}")
_NUMBER_OR_DATE = re.compile(r"[-+−(]?[$€£¥]? ?\.?\d[\d.,:/ TZ+\-eE]*[)%$€£¥]?")
_MAX_METADATA_ROWS = 10  # rows as wide as the table that may precede its header
FOOTER_PATTERN = (
    r"(?i)^\W*(?:(?:grand |sub ?-?)?totals?|sum|summe|gesamt\w*|totaal|totale|somme|suma|end of \w+|generated|exported"
    r"|printed|page [0-9]+|[0-9,.]+ (?:rows?|records?|transactions?|lines?)|(?:row|record) count)\b"
)
FOOTNOTE_PATTERN = r"(?i)^(?:(?:notes?|(?:data )?sources?|quelle): |[*†]+ ?\w+ \w+ \w)"
_AGGREGATE_PATTERN = r"(?i)(?:all|overall|statewide|national|insgesamt)\b|.* total$"
_MAX_FOOTER_ROWS = 20
_TOTAL_TOLERANCE = 0.006  # allows for rounding to two decimals


@dataclass(frozen=True)
class TableLayout:
    data_start: int  # the index of the first data row
    header: Row  # as written; empty strings if there is no header
    has_header: bool
    skipped_count: int  # the non-blank rows above the table


def is_comment_row(row: Row) -> bool:
    """Return whether `row`, above the table, is a comment. ``#python`` may be an ID, and ``#`` a column name."""
    return bool(row and _COMMENT_OR_DECORATION.match(row[0]))


def count_nonblank_cells(row: Row) -> int:
    return sum(map(bool, map(str.strip, row)))


def find_mode(counts: Iterable[int]) -> int:
    """Return the most frequent of `counts`, the largest if several tie, or 0 if there is none."""
    frequencies = Counter(counts)
    return max(frequencies, key=lambda count: (frequencies[count], count), default=0)


def count_column_names(row: Row, context: ParseContext) -> int:
    """Count the cells of `row` that are aliases or requested names. With a date or a decimal, only the first counts."""
    if (
        any(_is_number_or_date(cell) and not cell.strip().isdigit() for cell in row[2:50])
        and not context.options.header
    ):
        row = row[:1]
    cells = {cell.strip() for cell in row[:200] if not _is_number_or_date(cell.strip())}
    return sum(cell.lower() in context.requested_names or aliases.is_alias(cell) for cell in cells)


def detect_layout(
    rows: list[Row], source_name: str, context: ParseContext, comment_indices: Collection[int] = ()
) -> TableLayout:
    """Return the layout of a file whose first rows are `rows`. The rows at `comment_indices` are not data."""
    cell_counts = {
        index: count
        for index, row in enumerate(rows)
        if (count := count_nonblank_cells(row)) and not is_comment_row(row) and index not in comment_indices
    }
    if not cell_counts:
        raise make_empty_table_error(source_name)
    width = find_mode(len(rows[index]) for index in cell_counts)
    validate_column_count(width, source_name)
    modal_count = find_mode(cell_counts.values())
    candidates = [index for index, count in cell_counts.items() if count >= min(modal_count, 2)]
    first_index = candidates[0]

    def make_layout(index: int, has_header: bool) -> TableLayout:
        skipped_count = sum(bool(count_nonblank_cells(row)) for row in rows[:index])
        return TableLayout(index + has_header, rows[index] if has_header else [""] * width, has_header, skipped_count)

    # The option `header` describes the edge table. For the node table it only resolves an ambiguous first row.
    header_option = context.options.header if context.edge_table is None else None
    headerless = make_layout(first_index, False)
    if header_option is False:
        return headerless
    last_index = [index for index in candidates if cell_counts[index] >= modal_count][: _MAX_METADATA_ROWS + 1][-1]
    best_index = max(
        (index for index in candidates if index <= last_index),
        key=lambda index: (count_column_names(rows[index], context), cell_counts[index] >= modal_count),
    )
    if count_column_names(rows[best_index], context) >= 2 and (
        best_index == first_index or not _has_recurring_id(rows[best_index], rows[best_index:])
    ):
        return make_layout(best_index, True)
    if header := _find_commented_header(rows[:first_index], width, context):
        return TableLayout(first_index, header, True, headerless.skipped_count - 1)
    wide_indices = (
        index for index in candidates if len(rows[index]) >= width and cell_counts[index] >= modal_count - 1
    )
    wide_index = next(wide_indices, first_index)
    later_rows = [rows[index] for index in candidates if index > wide_index]
    if header_option or _is_header(rows[wide_index], later_rows, source_name, context):
        return make_layout(wide_index, True)
    return headerless


def _find_commented_header(rows: list[Row], width: int, context: ParseContext) -> Row | None:
    """Return the `width` column names in the last comment of `rows` such as SNAP's ``# FromNodeId ToNodeId``."""
    for row in reversed(rows):
        if row and re.match(COMMENT_PATTERN, row[0]):
            cells = [row[0].lstrip("#%/ "), *row[1:]]
            for header in (cells, " ".join(cells).removeprefix("Fields:").split()):
                if len(header) == width and count_column_names(header, context) >= 2:
                    return header
    return None


def _is_header(row: Row, later_rows: list[Row], source_name: str, context: ParseContext) -> bool:
    """Return whether a first `row` with fewer than two aliases is a header, or raise an error if that is ambiguous."""
    if context.edge_table is None and _has_recurring_id(row, later_rows):
        return False
    if count_column_names(row[:1], context) or any(cell.strip().lower() in context.requested_names for cell in row):
        return True
    classify_row = _classify_edge_row if context.edge_table is None else _classify_node_row
    is_header = classify_row(row, later_rows, context)
    if is_header is None:
        raise InputError(
            f"Cannot tell whether the first row of {source_name} ({format_names(row)}) names its columns. "
            "Say so with --header or --no-header (header=True or False)."
        )
    return is_header


def _classify_edge_row(row: Row, later_rows: list[Row], context: ParseContext) -> bool | None:
    """Return whether `row` is the header of an edge table, or None if that is ambiguous."""
    if any(map(_is_number_or_date, row[:2])):
        return False
    for index, cell in enumerate(row):  # Text above a numeric column is its name.
        column = [later_row[index] for later_row in later_rows if index < len(later_row) and later_row[index].strip()]
        is_text = cell.strip().lower() not in NULL_SPELLINGS and not _is_number_or_date(cell)
        if is_text and column and all(map(_is_number_or_date, column)):
            return True
    if any(map(_is_number_or_date, row)):
        return False
    if count_column_names(row, context) or aliases.find_endpoint_pairs(row):
        return True
    return False if _matches_id_pattern(row[0], later_rows) else None


def _classify_node_row(row: Row, later_rows: list[Row], context: ParseContext) -> bool | None:
    """Return whether `row` is the header of a node table, whose column names may be years or dates, or None."""
    first_cell = row[0].strip()
    if (
        _is_number_or_date(first_cell)
        or context.is_in_edge_table(first_cell)
        or _matches_id_pattern(first_cell, later_rows)
    ):
        return False
    has_numeric_ids = later_rows and all(_is_number_or_date(later_row[0]) for later_row in later_rows)
    if not first_cell or not any(map(_is_number_or_date, row)) or has_numeric_ids:
        return True
    return context.options.header


def _is_number_or_date(cell: str) -> bool:
    return len(cell) < 50 and bool(_NUMBER_OR_DATE.fullmatch(cell.strip()))


def _has_recurring_id(row: Row, rows: list[Row]) -> bool:
    """Return whether one of the first two cells of `row` recurs in those columns of `rows`, as only an ID does."""
    ids = {cell.strip() for other_row in rows if other_row != row for cell in other_row[:2]}
    return any(cell.strip() in ids for cell in row[:2] if cell.strip())


def _matches_id_pattern(cell: str, rows: list[Row]) -> bool:
    """Return whether `cell` has digits, and differs only in them from the first cell of one of `rows`."""
    pattern = re.sub(r"\d+", "\0", cell)
    return pattern != cell and any(re.sub(r"\d+", "\0", row[0]) == pattern for row in rows)


def build_text_table(
    frame: pl.DataFrame, line_numbers: np.ndarray, layout: TableLayout, source_name: str, separator: str | None = None
) -> Table:
    """Build a table from `frame`, the String cells below the header. Unnamed blank columns are dropped.

    Args:
        line_numbers: (frame.height,) integers, as in `Table`.
    """
    header = layout.header + [""] * (frame.width - len(layout.header))
    indices = [
        index
        for index, column in enumerate(frame)
        if header[index].strip() or not _is_blank(column.head(HEAD_ROWS)) or not _is_blank(column)
    ]
    # Without a header, the dropped columns are not counted in names such as column_3.
    names = make_unique_names(header if layout.has_header else [""] * len(header))
    names = [names[index] for index in indices] if layout.has_header else names[: len(indices)]
    columns = {name: frame.to_series(index).alias(name) for name, index in zip(names, indices, strict=True)}
    table = Table(columns, source_name, line_numbers, has_header=layout.has_header, separator=separator)
    if layout.skipped_count:
        table.notes.append(f"skipped {format_count(layout.skipped_count, 'line')} above the table")
    if columns:
        _drop_non_data_rows(table, [header[index] for index in indices])
    return table


def _drop_non_data_rows(table: Table, header: list[str]) -> None:
    """Remove blank rows, comments, horizontal rules and repetitions of `header`."""
    # Prefix comparisons are much faster than a regular expression, and select every row that may not be data.
    first_column = next(iter(table.columns.values()))
    rows = (
        (first_column < "0") | first_column.is_null() | (first_column == header[0]) | first_column.str.starts_with("`")
    ).arg_true()
    if rows.is_empty():
        return
    columns = [column.gather(rows).fill_null("").str.strip_chars() for column in table.columns.values()]
    has_one_cell = intersect_masks([pl.repeat(True, len(rows), eager=True), *(column == "" for column in columns[1:])])
    is_blank = has_one_cell & (columns[0] == "")
    is_non_data = (
        intersect_masks(column == name.strip() for column, name in zip(columns, header, strict=True))
        | intersect_masks(column.str.contains(f"^$|{DECORATION_PATTERN}") for column in columns)
        | (has_one_cell | (table.separator == " ")) & columns[0].str.contains(COMMENT_PATTERN)
    )
    if not table.has_header or aliases.is_alias(header[0]):  # In a column of free text, "# 12" is data.
        is_non_data |= columns[0].str.contains(r"^#\s")
    if skipped_count := (is_non_data & ~is_blank).sum():
        table.notes.append(f"skipped {format_count(int(skipped_count), 'line')} of comment or repeated header")
    if hash_count := (columns[0].str.starts_with("#") & ~is_non_data).sum():
        table.notes.append(f"read {format_count(int(hash_count), 'line')} starting with # as data")
    table.drop_rows(rows.filter(is_non_data).to_numpy())


def intersect_masks(masks: Iterable[pl.Series]) -> pl.Series:
    """Return the element-wise conjunction of one or more Boolean `masks`."""
    return pl.select(pl.all_horizontal(*masks)).to_series()


def _is_blank(column: pl.Series) -> bool:
    return bool((column.drop_nulls().str.strip_chars() == "").all())


def may_have_footer(table: Table) -> bool:
    """Return False for a data frame, JSON, and the formats that declare types."""
    is_text = all(column.dtype == pl.String for column in table.columns.values())
    return is_text and table.line_numbers is not None and table.line_unit != "record"


def drop_footer_rows(table: Table, id_columns: Sequence[str], endpoint_ids: pl.Series | None = None) -> None:
    """Remove the totals and footnotes at the end of a text file or a sheet.

    A company may be named Total, so a row is removed only if it also lacks a value in `id_columns`, holds the sum of
    the rows above it, or is absent from `endpoint_ids`, the IDs in the edge table.
    """
    if not may_have_footer(table):
        return
    stop = table.height
    while stop > max(table.height - _MAX_FOOTER_ROWS, 0) and _is_footer_row(table, stop - 1, id_columns, endpoint_ids):
        stop -= 1
    if stop < table.height:
        if not stop:
            raise make_empty_table_error(table.source_name)
        table.notes.append(f"skipped the totals or footer from {table.format_row(stop)}")
        table.drop_rows(np.arange(stop, table.height))


def _is_footer_row(table: Table, row: int, id_columns: Sequence[str], endpoint_ids: pl.Series | None) -> bool:
    cells = [cell for column in table.columns.values() if (cell := (column[row] or "").strip())]
    ids = [table.columns[name][row] or "" for name in id_columns]
    is_id_missing = [not node_id.strip() for node_id in ids]
    has_footer_word = any(re.match(FOOTER_PATTERN, cell) for cell in cells[:1] + ids)

    def is_unknown_id(pattern: str) -> bool:
        """Return whether the first non-blank cell matches `pattern` and is absent from `endpoint_ids`."""
        return (
            endpoint_ids is not None and bool(re.match(pattern, cells[0])) and not endpoint_ids.is_in(cells[:1]).any()
        )

    if has_footer_word and (any(is_id_missing) or is_unknown_id(FOOTER_PATTERN + r"\W*\Z")):
        return True
    if len(cells) == 1 and re.match(FOOTNOTE_PATTERN, cells[0]) and (endpoint_ids is None or is_unknown_id("")):
        return True
    return (has_footer_word or all(is_id_missing) or is_unknown_id(_AGGREGATE_PATTERN)) and _is_total_row(table, row)


def _is_total_row(table: Table, row: int) -> bool:
    """Return whether `row` holds the sum of a column above it or, in a two-column table, the row count."""
    return row > 1 and any(
        abs(total - parse_numbers(column.head(row), decimal_separator).sum()) < _TOTAL_TOLERANCE
        or (total == row and len(table.columns) == 2)
        for column in table.columns.values()
        for decimal_separator in ".,"
        if (total := parse_numbers(column.slice(row, 1), decimal_separator)[0])
    )
