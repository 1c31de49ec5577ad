"""Reads delimited text: detects the separator and the header from the first rows, then parses the body by blocks."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, takewhile

import polars as pl

from oddgraph._core import InputError, format_count
from oddgraph._core.output import unescape_formulas
from oddgraph.io.base import (
    ParseContext,
    Table,
    find_first_row,
    validate_column_count,
)
from oddgraph.io.formats.records import HEAD_BYTES, BodyParser, CsvDialect, parse_rows, split_records
from oddgraph.io.parsing import aliases
from oddgraph.io.parsing.layout import (
    COMMENT_PATTERN,
    HEAD_ROWS,
    Row,
    TableLayout,
    build_text_table,
    count_column_names,
    count_nonblank_cells,
    detect_layout,
    find_mode,
    is_comment_row,
)
from oddgraph.options.reading import TAB_SPELLINGS

_SEPARATORS = "\t;|,"  # in order of preference: the first is the rarest inside a field

_ParsedHead = tuple[CsvDialect, list[Row], pl.Series]


def parse_delimited(
    first_block: bytes, later_blocks: Iterator[bytes], source_name: str, context: ParseContext
) -> Table:
    """Parse the blocks of `read_text_blocks` to a table of String columns."""
    head = first_block[: first_block.find(b"\n", HEAD_BYTES) + 1 or None].decode()
    parser, layout = _parse_head(head, source_name, context)
    frame, line_numbers = parser.parse_blocks(chain([first_block.split(b"\n", parser.line_count)[-1]], later_blocks))
    for column in frame.get_columns()[len(layout.header) :]:  # A value here was shifted by an unquoted separator.
        if (row := find_first_row(column.str.strip_chars() != "")) is not None:
            raise parser.make_width_error(
                [cell or "" for cell in frame.row(row)], len(layout.header), line_numbers[row]
            )
    if any("'" in name for name in layout.header):
        layout = replace(layout, header=unescape_formulas(pl.Series(layout.header)).to_list())
    table = build_text_table(frame, line_numbers, layout, source_name, parser.dialect.separator)
    if parser.has_apostrophe:
        _unescape_cells(table)
    if parser.skipped_count:
        table.notes.append(f"skipped {format_count(parser.skipped_count, 'line')} of comment or footer")
    return table


def _unescape_cells(table: Table) -> None:
    """Remove the apostrophes with which `write_frame` and other programs escape spreadsheet formulas."""
    cell_count = 0
    for name, column in table.columns.items():
        if len(rows := column.str.contains("'", literal=True).arg_true()):
            cells = unescape_formulas(escaped_cells := column.gather(rows))
            if changed_count := int((cells != escaped_cells).sum()):
                table.columns[name] = column.scatter(rows, cells)
                cell_count += changed_count
    if cell_count:
        table.notes.append(f"removed the apostrophe before =, +, - or @ in {format_count(cell_count, 'cell')}")


def _parse_head(head: str, source_name: str, context: ParseContext) -> tuple[BodyParser, TableLayout]:
    """Detect the dialect and the layout from `head`, the first lines of a file. Return a parser for the body."""
    if re.match(r"\S+ \S+ \{'", head):
        raise InputError(
            f"{source_name} has Python dicts for edge data. Save it with write_graphml, or use from_networkx."
        )

    declaration = re.match(r'"?sep=([^\w"])"?\n', head, re.ASCII)  # Excel's separator declaration
    separator = "\t" if context.options.separator in TAB_SPELLINGS else context.options.separator
    separator = separator or (declaration[1] if declaration and declaration[1].isascii() else None)
    dialect, rows, records = (
        _parse_head_rows(head, CsvDialect(separator), source_name)
        if separator
        else _detect_dialect(head, source_name, context)
    )
    comment_indices = _find_comment_rows(rows, dialect.separator) | ({0} if declaration else set())
    layout = detect_layout(rows, source_name, context, comment_indices)
    data_rows = rows[layout.data_start :]
    if layout.has_header and dialect.separator != "," and _has_row_names(layout.header, data_rows):
        layout = replace(layout, header=["", *layout.header])
    width = len(layout.header)
    named_positions = (
        position for position, name in enumerate(layout.header, 1) if name.strip() or not layout.has_header
    )
    if layout.has_header and all(len(row) <= width or not row[-1].strip() for row in data_rows):
        width = max(width, find_mode(len(row) for row in data_rows if row))  # The rows may end in a separator.
    line_count = sum(record.count("\n") for record in records[: layout.data_start])
    return BodyParser(source_name, dialect, width, max(named_positions, default=1), line_count), layout


def _detect_dialect(head: str, source_name: str, context: ParseContext) -> _ParsedHead:
    """Return `head` parsed with the separator of the highest `_score_separator`."""
    present_separators = [separator for separator in _SEPARATORS if separator in head]
    # An absent tab stands for a table of one column.
    other_separators = ["\t"] * ("\t" not in head)
    other_separators += [" "] * (context.allows_space_separator and (" " in head or "\t" in head))
    candidates = []
    for separators in (present_separators, other_separators):
        for separator in separators:
            parsed = _parse_head_rows(head, CsvDialect(separator), source_name)
            candidates.append((_score_separator(separator, parsed[1], context), parsed))
        if any(score[:2] == (True, True) for score, _ in candidates):  # `other_separators` cannot score higher.
            break
    return max(candidates, key=lambda candidate: candidate[0])[1]


def _parse_head_rows(head: str, dialect: CsvDialect, source_name: str) -> _ParsedHead:
    """Return `dialect`, the first `HEAD_ROWS` rows of `head` under it, and their unparsed records."""
    if dialect.separator != " ":
        validate_column_count(head.count(dialect.separator, 0, head.find("\n")), source_name)
    lines = "\n".join([*head.split("\n", HEAD_ROWS)[:-1], ""])
    records = split_records(head if '"' in lines else lines, dialect).head(HEAD_ROWS)  # A quote may span lines.
    rows = parse_rows(records, dialect)
    if dialect.separator == " " and not lines.isascii():
        rows = _split_header_at_unicode_spaces(rows)
    return dialect, rows, records


def _split_header_at_unicode_spaces(rows: list[Row]) -> list[Row]:
    """Split the `rows` above the first of modal width at any space, such as U+00A0, if they then have that width."""
    width = find_mode(map(len, filter(None, rows)))
    head_rows = list(takewhile(lambda row: len(row) != width, rows))
    split_rows = [cells if len(cells := " ".join(row).split()) == width else row for row in head_rows]
    return split_rows + rows[len(head_rows) :]


def _has_row_names(header: Row, rows: list[Row]) -> bool:
    """Return whether `rows` are numbered in a first column that `header` omits, as in R's ``write.table``."""
    is_numbered = all(len(row) == len(header) + 1 and row[0] == str(number) for number, row in enumerate(rows, 1))
    return is_numbered and any(row[-1].strip() for row in rows)


def _find_comment_rows(rows: list[Row], separator: str) -> set[int]:
    """Return the indices of the `rows` that start with a comment character and are not as wide as the data."""
    indices = {index for index, row in enumerate(rows) if row and re.match(COMMENT_PATTERN, row[0])}
    other_rows = [row for index, row in enumerate(rows) if row and index not in indices]
    width = find_mode(map(len, other_rows or rows))
    return {index for index in indices if separator == " " or len(rows[index]) != width}


def _score_separator(separator: str, rows: list[Row], context: ParseContext) -> tuple[float, ...]:
    """Return a sort key for `rows` split at `separator`: whether one has aliases, then the share of equal width."""
    comment_indices = _find_comment_rows(rows, separator)
    rows = [
        row
        for index, row in enumerate(rows)
        if count_nonblank_cells(row) and index not in comment_indices and not is_comment_row(row)
    ]
    width = find_mode(len(row) for row in rows if len(row) > 1)
    regular_rows = [row for row in rows if len(row) == width]
    if separator == " " and rows:
        is_one_column = (
            aliases.is_alias(rows[0][0]) if len(rows[0]) == 1 else context.is_in_edge_table(" ".join(rows[0]))
        )
        if is_one_column or len(regular_rows) * 2 < len(rows):
            return (-1,)
    if separator == "," and rows and all(re.fullmatch(r"\S+ \S+ -?\d+,\d+", ",".join(row)) for row in rows):
        return (-1,)  # The commas are decimal separators in space-separated rows.
    header_candidates = (row for row in rows[:30] if len(row) >= 2 and abs(len(row) - width) <= 1)
    has_names = any(count_column_names(row, context) >= 2 for row in header_candidates)
    if separator == " " and has_names:  # The words of a title or a note are not column names.
        has_names = len(regular_rows) > 1 and not any(other in "".join(regular_rows[0]) for other in _SEPARATORS)
    regular_share = len(regular_rows) / len(rows) if rows else 0
    return has_names, regular_share > 0.5 and separator != " ", regular_share, separator == "\t", width
