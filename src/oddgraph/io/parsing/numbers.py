"""Parses formatted numbers: ``1,234.50``, ``1.234,50 €``, ``(12.00)``, ``12-`` and ``5%``.

A column is parsed once with a decimal point and once with a decimal comma, and the parse with fewer invalid cells is
used. If both are valid and their values differ, as for ``1,234``, the option `decimal` must choose.
"""

from typing import NamedTuple

import polars as pl

from oddgraph._core import format_option, quote_value
from oddgraph.io.base import Table, evaluate_in_parallel, find_first_row
from oddgraph.io.parsing import aliases

NULL_SPELLINGS = [
    *("", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "nat", "null", "(null)", "none", "nil", "missing"),
    *("(empty)", "(blank)", "unknown", r"\n", "-", "--", "–", "—", "?", "."),
]
PADDING_CHARACTERS = " \t\n\r\x0b\x0c\0\xa0\u2002\u2003\u2007\u2009\u200b\u200e\u200f\u202f\u3000\ufeff"

_CURRENCY_SYMBOL = r"(?:US|AU|CA|NZ|HK|MX|[ACRS])?\p{Sc}|zł|Kč|\bkr\.?"
_CURRENCY_SYMBOL_OR_CODE = _CURRENCY_SYMBOL + r"|[A-Z]{3}"
_CURRENCY_PLACEHOLDER = "¤"
_SAMPLE_ROWS = 5000
_EXPONENT_OR_INFINITY = r"(?:[eE][+-]?[0-9]+)?$|^[+-]?(?i:inf|infinity)$"
_NUMBER_PATTERNS = {  # by decimal separator
    ".": r"^[+-]?(?:[0-9]*|[1-9][0-9]{0,2}(?:[,' ][0-9]{3})+|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3})(?:\.[0-9]*)?"
    + _EXPONENT_OR_INFINITY,
    ",": r"^[+-]?(?:[0-9]*|[1-9][0-9]{0,2}(?:[.' ][0-9]{3})+)(?:,[0-9]*)?" + _EXPONENT_OR_INFINITY,
}


class ParsedNumbers(NamedTuple):
    """A parsed column. Each Series has one entry for each row."""

    values: pl.Series  # Int64 or Float64; null where the cell is empty or invalid
    is_invalid: pl.Series  # Boolean; true where the cell is neither a number nor empty
    currency_symbols: pl.Series | None  # String, the symbol or code in each cell; None if all cells are unformatted


def normalise_nulls(text: pl.Series) -> pl.Series:
    """Return `text` stripped of padding, with null for each of `NULL_SPELLINGS`."""
    stripped = pl.first().str.strip_chars(PADDING_CHARACTERS)
    return evaluate_in_parallel(text, pl.when(~stripped.str.to_lowercase().is_in(NULL_SPELLINGS)).then(stripped))


def parse_numbers(text: pl.Series, decimal_separator: str) -> pl.Series:
    """Return `text` as Float64, with null for each cell that is not a number."""
    return _cast_formatted(_strip_currency(text, _CURRENCY_SYMBOL), decimal_separator)


def parse_number_column(table: Table, name: str, decimal: str | None, is_amount: bool = False) -> ParsedNumbers:
    """Parse the text column `name`, inferring its decimal separator.

    Args:
        decimal: The user's decimal separator. It is used only if the cells allow both.
        is_amount: Whether a cell may hold a currency code. It may always hold a currency symbol.
    """
    text = table.columns[name]
    values = _cast_unformatted(text)
    # A point is a decimal separator unless the field separator suggests a locale in which it groups thousands.
    locale_separators = (";", "\t", "|") if is_amount or aliases.has_keyword(name, "count") else (";",)
    may_be_grouped = table.separator in locale_separators or decimal == ","
    if values is not None and (
        not may_be_grouped
        or values.dtype == pl.Int64
        or not text.head(_SAMPLE_ROWS).str.contains(_NUMBER_PATTERNS[","]).all()
    ):
        return ParsedNumbers(values, pl.repeat(False, len(text), eager=True), None)

    text = normalise_nulls(text)
    currency_pattern = _CURRENCY_SYMBOL_OR_CODE if is_amount else _CURRENCY_SYMBOL
    digits = _strip_currency(text, currency_pattern)
    point_values = _cast_formatted(digits, ".")
    may_use_comma = may_be_grouped or text.str.contains(r"[,€]|\.[0-9]{3}\.").any()
    comma_values = _cast_formatted(digits, ",") if may_use_comma else point_values
    decimal_separator = _select_decimal_separator(table, text, point_values, comma_values, decimal)
    values = point_values if decimal_separator == "." else comma_values
    is_integral = not digits.str.contains(rf"[{decimal_separator}eE%fF]").any() and (values.abs() < 2**53).all()
    return ParsedNumbers(
        values.cast(pl.Int64) if is_integral else values,
        values.is_null() & text.is_not_null(),
        evaluate_in_parallel(text, pl.first().str.extract(currency_pattern, 0)),
    )


def _select_decimal_separator(
    table: Table, text: pl.Series, point_values: pl.Series, comma_values: pl.Series, decimal: str | None
) -> str:
    """Return the separator whose parse of `text` has fewer nulls, or `decimal` if both are valid and they differ."""
    if point_values.null_count() != comma_values.null_count():
        separator = "." if point_values.null_count() < comma_values.null_count() else ","
        if decimal not in (None, separator):
            table.notes.append(
                f"read {quote_value(text.name)} with the decimal mark {quote_value(separator)}, as its cells show"
            )
        return separator
    row = find_first_row(point_values != comma_values)
    if row is None or point_values.null_count() != text.null_count():
        return "."
    if decimal is None:
        raise table.make_cell_error(
            row,
            text.name,
            f"{quote_value(text[row])} could be {point_values[row]:g} or {comma_values[row]:g}, and no other row "
            f"settles it. Name the decimal mark with {format_option('decimal', '.')} or "
            f"{format_option('decimal', ',')}.",
        )
    return decimal


def is_castable_to_float(text: pl.Series) -> bool:
    """Return whether every non-null cell of `text` is an unformatted number."""
    return text.cast(pl.Float64, strict=False).null_count() == text.null_count()


def _cast_unformatted(text: pl.Series) -> pl.Series | None:
    """Return `text` as Int64 or Float64, or None if a cell needs more than a cast. A prefix is tried first."""
    head = text.head(_SAMPLE_ROWS)
    for dtype in (pl.Int64, pl.Float64):
        values = head.cast(dtype, strict=False)
        if len(text) > len(head) and values.null_count() == head.null_count():
            values = evaluate_in_parallel(text, pl.first().cast(dtype, strict=False))
        if (len(values), values.null_count()) == (len(text), text.null_count()):
            return values.fill_nan(None) if dtype == pl.Float64 else values
    return None


def _strip_currency(text: pl.Series, currency_pattern: str) -> pl.Series:
    """Remove `currency_pattern` from each cell, and rewrite parentheses and a trailing minus as a leading minus."""
    cell = pl.first()
    if text.str.contains(r"[^\x00-\x7f\p{Sc}]").any():
        # NFKC converts full-width digits and no-break spaces. A superscript is masked so that it stays invalid.
        cell = cell.str.replace_all(r"\p{No}", "?").str.normalize("NFKC")
        cell = cell.str.replace_many(["−", "–", "’"], ["-", "-", "'"])
    cell = cell.str.replace(rf"\s*(?:{currency_pattern})\s*", _CURRENCY_PLACEHOLDER)
    stripped = evaluate_in_parallel(text, cell.str.strip_chars(_CURRENCY_PLACEHOLDER + " "))
    # Capture groups are slow, so they are applied only to the cells that need them.
    rows = stripped.str.contains(f"{_CURRENCY_PLACEHOLDER}|[-)]$").arg_true()
    sign_beside_currency = f"^([-+(]){_CURRENCY_PLACEHOLDER}|{_CURRENCY_PLACEHOLDER}([-)])$"
    signed = stripped.gather(rows).str.replace(sign_beside_currency, "${1}${2}")
    return stripped.scatter(rows, signed.str.replace(r"^\(\s*([^()]*?)\s*\)$|^([0-9.,' ]*[0-9]) ?-$", "-${1}${2}"))


def _cast_formatted(text: pl.Series, decimal_separator: str) -> pl.Series:
    """Return `text`, which may have thousands separators and a percent sign, as Float64. Invalid cells become null."""
    cell = pl.first()
    digits = cell.str.strip_suffix("%").str.strip_chars_end()
    thousands_separator = "," if decimal_separator == "." else "."
    ungrouped = digits.str.replace_many([thousands_separator, "'", " ", decimal_separator], ["", "", "", "."])
    values = ungrouped.cast(pl.Float64, strict=False) / pl.when(cell.str.ends_with("%")).then(100).otherwise(1)
    return evaluate_in_parallel(text, pl.when(digits.str.contains(_NUMBER_PATTERNS[decimal_separator])).then(values))
