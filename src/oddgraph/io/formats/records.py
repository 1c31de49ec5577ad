"""Parses the records of delimited text whose dialect and width are known.

The parser is `polars.read_csv`.
polars pads a short row with nulls without reporting it, has no line numbers, and does not accept a space before an
opening quote (``"a", "b"``) or a quote inside an unquoted field (``5" pipe``). Text with any of these is first split
into records, whose fields can be counted, and the affected records are quoted again as RFC 4180 requires.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
import polars as pl

from oddgraph._core import InputError, format_count, format_option, quote_value
from oddgraph._core.resources import require_memory
from oddgraph.io.base import (
    BYTES_PER_CELL,
    MEMORY_HINT,
    find_first_row,
    validate_row_count,
)
from oddgraph.io.formats.blocks import BLOCK_BYTES
from oddgraph.io.parsing.layout import (
    COMMENT_PATTERN,
    DECORATION_PATTERN,
    FOOTER_PATTERN,
    FOOTNOTE_PATTERN,
    Row,
    count_nonblank_cells,
)

_QUOTED_PREFIX = '"(?:[^"]|"")*'  # an opening quote and the content after it
HEAD_BYTES = 1 << 18


@dataclass(frozen=True)
class CsvDialect:
    """The syntax of a record, with regular expressions for its parts."""

    separator: str
    has_quoting: bool = True

    @property
    def escaped_separator(self) -> str:
        return rf"\x{ord(self.separator):02x}"

    @property
    def field_pattern(self) -> str:
        """Matches any field. Text may follow its closing quote, and an unclosed quote extends to the end."""
        quoted = rf' *(?:{_QUOTED_PREFIX}(?:"|\z))?' if self.has_quoting else " *"
        return rf"{quoted}[^{self.escaped_separator}\n]*"

    @property
    def terminated_field_pattern(self) -> str:
        return rf"{self.field_pattern}(?:[{self.escaped_separator}\n]|\z)"

    @property
    def valid_prefix_pattern(self) -> str:
        """Matches the leading fields of a record in which every closing quote is followed by a terminator."""
        terminators = rf"{self.escaped_separator}\n"
        field = (
            rf'{_QUOTED_PREFIX}"|(?:[^" {terminators}][^{terminators}]*)?' if self.has_quoting else f"[^{terminators}]*"
        )
        return rf"\A(?: *(?:{field})[{terminators}])*"

    def is_well_formed(self, records: pl.Series) -> pl.Series:
        return records.str.contains(self.valid_prefix_pattern + r"\z")

    def has_unclosed_quote(self, records: pl.Series) -> pl.Series:
        return records.str.contains(rf"{self.valid_prefix_pattern} *{_QUOTED_PREFIX}\z") & self.has_quoting


def _parse_regular_block(block: bytes, dialect: CsvDialect, width: int) -> pl.DataFrame | None:
    """Return `block` as `width` String columns, or None unless each line is one RFC 4180 record of `width` fields."""
    separator = dialect.separator
    has_quotes = dialect.has_quoting and b'"' in block
    if separator == " " and not has_quotes and b"  " in block:  # Aligned columns are regular without their padding.
        block = b"\n".join(b" ".join(filter(None, line.split(b" "))) for line in block.split(b"\n"))
    if block.startswith(b"\n") or (separator == " " and b"\t" in block):
        return None
    terminators = rf"{dialect.escaped_separator}\n"
    regular_pattern = rf'\A(?:(?:"(?:[^"\n]|"")*"|[^"{terminators}]*)[{terminators}])*\z'
    if has_quotes and not pl.Series([block.decode()]).str.contains(regular_pattern).item():
        return None
    try:
        frame = _read_csv(block, separator, width, has_quotes)
    except pl.exceptions.PolarsError:  # A row is too long.
        return None
    if separator == " " and any(column.has_nulls() for column in frame):
        return None
    if frame[:, -1].has_nulls():  # The separator count distinguishes empty fields from short rows.
        quoted_count = (
            sum(column.str.count_matches(separator, literal=True).sum() for column in frame) if has_quotes else 0
        )
        if block.count(separator.encode()) - quoted_count != frame.height * (width - 1):
            return None
    return frame


def split_records(text: str, dialect: CsvDialect) -> pl.Series:
    """Split `text` at the line feeds outside quotes. Each record keeps its line feed."""
    series = pl.Series([text])
    if dialect.separator == " ":
        series = series.str.replace_all("\t", " ", literal=True).str.replace_all("(?m)^ +| +$", "")
    field = dialect.field_pattern
    records = series.str.extract_all(rf"{field}(?:{dialect.escaped_separator}{field})*(?:\n|\z)")[0]
    return records.filter(records != "")


def _parse_records(records: pl.Series, dialect: CsvDialect, width: int) -> pl.DataFrame:
    """Return `records`, of 1 to `width` fields each, as `width` String columns. Empty and absent fields are null."""
    rows = records.str.contains(f'"|(?:^|{dialect.escaped_separator}) ').arg_true()
    quoted_records = _quote_fields(records.gather(rows), dialect).list.join(dialect.separator) + "\n"
    frame = _read_records(records.clone().scatter(rows, quoted_records), dialect.separator, width)
    return frame.select(pl.all().replace("", None))


def parse_rows(records: pl.Series, dialect: CsvDialect) -> list[Row]:
    """Return the fields of each of `records`, which may have any width. An empty line has no field."""
    fields = records.str.extract_all(dialect.terminated_field_pattern).to_list()
    values: Iterator[str] = (field[:-1].lstrip(" ") for field in chain.from_iterable(fields))
    if records.str.contains('"').any():
        values = iter(_read_records(_quote_fields(records, dialect).list.join("\n") + "\n", ",", 1).to_series())
    rows = [list(islice(values, len(record_fields))) for record_fields in fields]
    return [[] if record == "\n" else row for record, row in zip(records, rows, strict=True)]


def _quote_fields(records: pl.Series, dialect: CsvDialect) -> pl.Series:
    """Return the fields of `records` as List(String), each without leading spaces and quoted as RFC 4180 requires."""
    field = pl.element().str.head(-1).str.strip_chars_start(" ")
    # Text after a closing quote is part of the value.
    field = field.str.replace(f'^({_QUOTED_PREFIX})"([^"]+)$', '${1}${2}"') if dialect.has_quoting else field
    is_quoted = field.str.contains(f'^{_QUOTED_PREFIX}"$') & dialect.has_quoting
    quoted_field = pl.when(is_quoted).then(field).otherwise('"' + field.str.replace_all('"', '""', literal=True) + '"')
    return records.str.extract_all(dialect.terminated_field_pattern).list.eval(quoted_field)


def _read_records(records: pl.Series, separator: str, width: int) -> pl.DataFrame:
    """Parse RFC 4180 `records`. A full first row is prepended, because polars takes the width from that row."""
    text = separator.join(['""'] * width) + "\n" + records.str.join("").item()
    return _read_csv(text.encode(), separator, width, has_quotes=True).slice(1)


def _read_csv(text: bytes, separator: str, width: int, has_quotes: bool) -> pl.DataFrame:
    schema = {f"column_{position}": pl.String for position in range(1, width + 1)}
    return pl.read_csv(
        text,
        has_header=False,
        separator=separator,
        quote_char='"' if has_quotes else None,
        schema=schema,
        raise_if_empty=False,
    )


@dataclass
class BodyParser:
    """Parses the blocks below the header, in order.

    Attributes:
        width: The maximum number of fields in a data row.
        min_width: The minimum number. Later columns have no name.
        line_count: The number of lines of the file that have been consumed.
        skipped_count: The number of comment and footer lines among them.
        remainder: A record whose quoted field continues in the next block.
        has_apostrophe: Whether any block had one, which may escape a spreadsheet formula.
    """

    source_name: str
    dialect: CsvDialect
    width: int
    min_width: int
    line_count: int
    skipped_count: int = 0
    remainder: bytes = b""
    has_apostrophe: bool = False

    def parse_blocks(self, blocks: Iterator[bytes]) -> tuple[pl.DataFrame, np.ndarray]:
        """Return the data rows of `blocks` as `width` String columns, and the line number of each row."""
        frames, line_numbers = [], []
        for block in blocks:
            block, self.remainder = self.remainder + block, b""
            self.has_apostrophe = self.has_apostrophe or b"'" in block
            required_bytes = block.count(b"\n", 0, HEAD_BYTES) * self.width * BYTES_PER_CELL
            require_memory(required_bytes, f"Reading {self.source_name}", MEMORY_HINT)
            if (frame := _parse_regular_block(block, self.dialect, self.width)) is not None:
                block_line_numbers = np.arange(frame.height) + self.line_count + 1
                self.line_count += frame.height
            else:
                frame, block_line_numbers = self._parse_irregular_block(block)
            validate_row_count(self.line_count, self.source_name)
            frames.append(frame)
            line_numbers.append(block_line_numbers.astype(np.uint32))
            if len(self.remainder) > BLOCK_BYTES:
                break
        if self.remainder:
            raise InputError(
                f"{self.source_name}, line {self.line_count + 1}: a quote is opened and never closed. "
                "Close it or remove it."
            )
        return pl.concat(frames), np.concatenate(line_numbers)

    def _parse_irregular_block(self, block: bytes) -> tuple[pl.DataFrame, np.ndarray]:
        """Parse a block that may have blank lines, comments, multi-line fields or invalid rows."""
        records = split_records(block.decode(), self.dialect)
        if self.dialect.has_unclosed_quote(records[-1:]).any():
            records, self.remainder = records[:-1], records[-1].encode()
        line_counts = records.str.count_matches("\n", literal=True).cast(pl.Int64)
        line_numbers = line_counts.cum_sum() - line_counts + self.line_count + 1
        self.line_count += int(line_counts.sum())

        malformed_index = find_first_row(~self.dialect.is_well_formed(records))
        records = records[:malformed_index]  # An invalid row above the malformed record is reported first.
        field_counts = records.str.count_matches(self.dialect.terminated_field_pattern)
        is_empty_line = records == "\n"
        is_data = field_counts.is_between(self.min_width, self.width) & ~is_empty_line
        other_indices = (~is_data & ~is_empty_line).arg_true()
        for index, row in zip(other_indices, parse_rows(records.gather(other_indices), self.dialect), strict=True):
            if self._is_comment_or_footer(row):
                self.skipped_count += 1
            elif count_nonblank_cells(row):
                raise self.make_width_error(row, self.width, line_numbers[index])
        if malformed_index is not None:
            raise InputError(
                f"{self.source_name}, line {line_numbers[malformed_index]}: a cell that starts with a quote does not "
                "end with one. Close the quote, and write a quote inside a cell twice."
            )
        return _parse_records(records.filter(is_data), self.dialect, self.width), line_numbers.filter(
            is_data
        ).to_numpy()

    def _is_comment_or_footer(self, row: Row) -> bool:
        patterns = [COMMENT_PATTERN, DECORATION_PATTERN]
        if len(row) < self.width or self.dialect.separator == " ":
            patterns += [FOOTER_PATTERN, FOOTNOTE_PATTERN]
        return any(re.match(pattern, " ".join(row).strip()) for pattern in patterns)

    def make_width_error(self, row: Row, width: int, line_number: int) -> InputError:
        """Return the error for a `row` that does not have `width` fields."""
        separator = self.dialect.separator
        hint = "Complete the row or remove it" if len(row) < width else "Put quotes around a cell that holds one"
        return InputError(
            f"{self.source_name}, line {line_number}: {format_count(len(row), 'cell')} where the table has {width}, "
            f"with {quote_value(separator)} as the separator: {quote_value(separator.join(row))}. "
            f"{hint}, or name another separator with {format_option('separator')}."
        )
