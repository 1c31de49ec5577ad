"""Infers each column's dtype from its name, its role and its cells.

A column is numeric or temporal if most of its cells are. Any other cell in it is then an error, because reading the
column as text would hide a typing error and change every result.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from oddgraph._core import InputError, format_option, quote_value
from oddgraph._core.identifiers import is_category_name, is_identifier_name
from oddgraph.io.base import Table, evaluate_in_parallel, find_first_row
from oddgraph.io.parsing import aliases, datetimes, timezones
from oddgraph.io.parsing.numbers import (
    PADDING_CHARACTERS,
    ParsedNumbers,
    is_castable_to_float,
    normalise_nulls,
    parse_number_column,
    parse_numbers,
)
from oddgraph.options.reading import ParseOptions

# "NA" is omitted because it is the country code of Namibia.
_TEXT_NULL_SPELLINGS = ["", "-", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", r"\N", "(empty)"]
_INVALID_CELL_HINT = (
    f"Correct it, read the column as text with {format_option('categories')}, "
    f"or leave it out with {format_option('ignore')}."
)
_SAMPLE_ROWS = 200
# A column is text if its invalid cells exceed both limits.
_MAX_DISTINCT_INVALID_CELLS = 2
_MAX_INVALID_RATIO = 0.1


def normalise_dtype(column: pl.Series, timezone: str | None = None) -> pl.Series:
    """Cast `column` to the nearest dtype that a `Graph` holds: Datetime, Int64, Float64, Boolean or String.

    Datetimes are converted to UTC from their own zone, or else from `timezone`.
    """
    dtype = column.dtype
    if timezones.get_timezone(column):
        return column.dt.convert_time_zone("UTC").dt.replace_time_zone(None).cast(pl.Datetime("us"))
    if dtype in (pl.Date, pl.Datetime):
        return timezones.convert_to_utc(column.cast(pl.Datetime("us")), timezone)
    if dtype == pl.Duration:
        return column.dt.total_microseconds() / 1e6
    if dtype.is_integer() or (isinstance(dtype, pl.Decimal) and not dtype.scale):
        integers = column.cast(pl.Int64, strict=False)
        return integers if integers.null_count() == column.null_count() else column.cast(pl.String)
    if dtype.is_numeric():
        return widen_to_float64(column).fill_nan(None)
    return column if dtype == pl.Boolean else column.cast(pl.String)


def widen_to_float64(column: pl.Series) -> pl.Series:
    """Return the numeric `column` as Float64, through each value's shortest decimal representation.

    A plain cast turns the Float32 9999.99 into 9999.990234375, which fails the condition ``amount <= 9999.99``.
    """
    if column.dtype == pl.Float16:  # polars formats a Float16 as a Float32.
        column = column.cast(pl.Float32)
        values = column.drop_nulls().unique()
        widened = values.to_numpy().astype(np.float16).astype(str).astype(np.float64)
        return column.replace_strict(values, pl.Series(widened), default=None, return_dtype=pl.Float64)
    if column.dtype in (pl.Float32, pl.Decimal):
        return evaluate_in_parallel(column, pl.first().cast(pl.String).cast(pl.Float64))
    return column.cast(pl.Float64)


def cast_to_text(column: pl.Series) -> pl.Series:
    """Return `column` as stripped text, with null for an empty cell and "12" for the number 12.0."""
    column = normalise_dtype(timezones.strip_timezone(column))
    if column.dtype != pl.String:
        return column.cast(pl.String).str.strip_suffix(".0")
    stripped = pl.first().str.strip_chars(PADDING_CHARACTERS)
    return evaluate_in_parallel(column, pl.when(~stripped.is_in(_TEXT_NULL_SPELLINGS)).then(stripped))


def cast_to_categorical(column: pl.Series) -> pl.Series:
    return cast_to_text(column).str.replace(r"^([0-9]+)\.0$", "${1}").cast(pl.Categorical)


def find_confusable_values(values: pl.Series) -> str | None:
    """Quote the first two of the distinct `values` that differ only in case, a final point or Unicode variants."""
    is_ascii = (values.str.len_bytes() == values.str.len_chars()).all()
    has_mixed_case = values.str.contains("[a-z]").any() and values.str.contains("[A-Z]").any()
    if is_ascii and not has_mixed_case and not values.str.ends_with(".").any():
        return None
    folded = pl.first()
    if not is_ascii:
        folded = folded.str.normalize("NFKC").str.replace_many(list("‘’“”‐–—"), list("''\"\"---"))
    hashes = evaluate_in_parallel(values, folded.str.to_lowercase().str.strip_suffix(".").hash())
    sorted_hashes = np.sort(hashes.to_numpy())
    duplicates = sorted_hashes[1:][sorted_hashes[1:] == sorted_hashes[:-1]]
    if not len(duplicates):
        return None
    first_duplicate = hashes.filter(hashes.is_in(pl.Series(duplicates).implode()))[:1]
    return " and ".join(map(quote_value, values.filter(hashes == first_duplicate)[:2]))


def infer_column_type(table: Table, name: str, options: ParseOptions) -> pl.Series:
    """Return the column `name`, which has no role, with the dtype that its name and cells imply."""
    column = normalise_dtype(table.columns[name], options.timezone)
    if column.dtype == pl.Boolean:
        return column
    if table.columns[name].dtype in (pl.Categorical, pl.Enum) or is_category_name(name):
        return cast_to_categorical(table.columns[name])
    if is_identifier_name(name):
        return cast_to_text(table.columns[name])
    if column.dtype != pl.String:
        return column
    if is_castable_to_float(head := column.head(_SAMPLE_ROWS)) and head.count():
        return _parse_numeric_attribute(table, name, options)
    sample = _sample_cells(column)
    if sample.is_empty():
        return column.cast(pl.Float64, strict=False).clear(len(column))
    if sample.str.to_lowercase().is_in(["true", "false"]).all():
        lowercase = normalise_nulls(column).str.to_lowercase()
        if lowercase.drop_nulls().is_in(["true", "false"]).all():
            return lowercase == "true"
    if _has_datetime_majority(sample, is_strict=not aliases.has_keyword(name, "date")):
        return datetimes.parse_datetime_column(table, name, options, _INVALID_CELL_HINT)
    if is_castable_to_float(sample) or 3 * max(parse_numbers(sample, decimal).count() for decimal in ".,") >= len(
        sample
    ):
        return _parse_numeric_attribute(table, name, options)
    return cast_to_text(column)


def _parse_numeric_attribute(table: Table, name: str, options: ParseOptions) -> pl.Series:
    """Return the column `name` as numbers, or as text if it holds codes, much other text, or several currencies."""
    text = table.columns[name]
    values, is_invalid, currency_symbols = parse_number_column(table, name, options.decimal)
    may_hold_codes = values.dtype == pl.Int64 or (values.abs() >= 2**53).any()
    if may_hold_codes and text.str.contains(r"^\s*(?:0[0-9]+|[0-9]{19,})\s*$").any():
        return cast_to_text(text)
    if is_invalid.any():
        invalid_cells = text.filter(is_invalid)
        invalid_ratio_limit = _MAX_INVALID_RATIO if invalid_cells.n_unique() > _MAX_DISTINCT_INVALID_CELLS else 1
        if len(invalid_cells) > invalid_ratio_limit * values.count():
            return cast_to_text(text)
        raise _make_invalid_number_error(table, name, is_invalid, _INVALID_CELL_HINT)
    if currency_symbols is not None and currency_symbols.drop_nulls().n_unique() > 1:
        table.notes.append(f"kept {quote_value(name)} as text, because it mixes currencies")
        return cast_to_text(text)
    return values


def parse_finite_numbers(
    table: Table, name: str, options: ParseOptions, hint: str, is_amount: bool = False
) -> ParsedNumbers:
    """Parse the column `name`. A cell that is neither a finite number nor empty raises an error that ends in `hint`."""
    column = table.columns[name] = normalise_dtype(table.columns[name])
    if column.dtype == pl.String:
        parsed = parse_number_column(table, name, options.decimal, is_amount)
    else:
        parsed = ParsedNumbers(column, column.is_not_null() & (not column.dtype.is_numeric()), None)
    is_invalid = parsed.is_invalid
    if not is_invalid.any() and parsed.values.dtype == pl.Float64:
        is_invalid = parsed.values.is_infinite()
    if is_invalid.any():
        raise _make_invalid_number_error(table, name, is_invalid, hint)
    return parsed


def format_role_hint(role: str) -> str:
    """Return the hint for an invalid cell in the column that has `role`."""
    return (
        f"Correct it, name another column with {format_option(role)}, "
        f"or leave this one out with {format_option('ignore')}."
    )


def parse_time_column(table: Table, name: str, options: ParseOptions, time_of_day_name: str | None = None) -> pl.Series:
    """Return the column `name` as datetimes, or as numbers such as steps. `time_of_day_name` is added to its dates."""
    hint = format_role_hint("time")
    if time_of_day_name is not None:
        table.columns[name] = timezones.strip_timezone(table.columns[name])
        times = normalise_nulls(table.columns[time_of_day_name].cast(pl.String))
        times = times.str.replace(datetimes.TIME_OF_DAY_PATTERN, "${1}")
        dates = parse_time_column(table, name, ParseOptions(date_order=options.date_order))
        table.columns[name] = (dates.cast(pl.String).str.slice(0, 10) + (" " + times).fill_null("")).alias(name)
        return datetimes.parse_datetime_column(table, name, options, hint)
    column = table.columns[name] = normalise_dtype(table.columns[name], options.timezone)
    if column.dtype == pl.Datetime:
        return column
    if aliases.has_keyword(name, "date"):
        column = table.columns[name] = _insert_date_separators(column)
    if column.dtype == pl.String and _has_datetime_majority(_sample_cells(column)):
        return datetimes.parse_datetime_column(table, name, options, hint)
    numbers = parse_finite_numbers(table, name, options, f"Nor is it a date such as 2026-03-04 10:30. {hint}")
    return datetimes.convert_numeric_times(table, name, numbers.values.alias(name), options.timezone)


def _insert_date_separators(column: pl.Series) -> pl.Series:
    """Rewrite 31122025 as 31-12-2025 and 251231 as 25-12-31, which as numbers are misordered or unevenly spaced."""
    sample = _sample_cells(column.head(_SAMPLE_ROWS**2).cast(pl.String))
    if not sample.str.contains(r"^(?:19|20)[0-9]{2}(?:0[1-9]|1[0-2])(?:[0-9]{2})?$").all():  # not year first
        for width, pattern in ((8, r"^[0-9]{3,4}(?:19|20)[0-9]{2}$"), (6, r"^[0-9]{2}[0-3][0-9][0-9]{2}$")):
            if sample.str.contains(pattern).all():
                return normalise_nulls(column.cast(pl.String)).str.zfill(width).str.replace("^(..)(..)", "${1}-${2}-")
    return column


def parse_period_column(table: Table, name: str, options: ParseOptions, node_indices: np.ndarray) -> pl.Series:
    """Return the column `name` as values that sort chronologically. `node_indices`, (height,), has each row's node."""
    column = normalise_dtype(table.columns[name])
    year_names = [year_name for year_name in aliases.find_role_columns("year", table.columns) if year_name != name]
    if year_names and _restarts_each_year(column, table.columns[year_names[0]], node_indices):
        table.notes.append(f"read {quote_value(name)} within {quote_value(year_names[0])}")
        column = cast_to_text(table.columns[year_names[0]]) + "-" + cast_to_text(column)
    elif column.dtype != pl.String or is_castable_to_float(column) or _has_datetime_majority(_sample_cells(column)):
        return infer_column_type(table, name, options)
    text = cast_to_text(column)
    templates = text.str.replace_all("[0-9]+", "0")
    is_sortable = text.str.contains(r"^\D*(?:[0-9]{4}\D+)?[0-9]+$") & (templates == templates.drop_nulls().first())
    if (row := find_first_row(~is_sortable)) is not None:
        hint = "Write periods as numbers, as dates, or year first, as in 2026-03, 2026-Q1 or 2026-W09."
        raise table.make_cell_error(row, name, f"cannot put {quote_value(text[row])} in order of time. {hint}")
    # Zero-padding the last number makes week 9 sort before week 10.
    number = pl.first().str.extract("([0-9]+)$")
    padded = pl.first().str.replace("[0-9]+$", "") + number.str.zfill(number.str.len_bytes().max())
    return text.to_frame().select(padded).to_series()


def _restarts_each_year(periods: pl.Series, years: pl.Series, node_indices: np.ndarray) -> bool:
    """Return whether `periods` such as 9, W9 or Q1 are numbered within each of `years`."""
    numbers = cast_to_text(periods).str.extract(r"^\D*([0-9]{1,3})$").cast(pl.Int64)
    rows = pl.DataFrame({"node": node_indices, "year": cast_to_text(years), "period": numbers}).drop_nulls()
    if rows.n_unique(["node", "year"]) == rows["node"].n_unique():  # The year is a node attribute, such as birth year.
        return False
    ranges = rows.group_by("year").agg(first=pl.min("period"), last=pl.max("period")).sort("year")
    return bool((ranges["first"] <= ranges["last"].shift()).any())


def is_time_of_day_column(column: pl.Series) -> bool:
    """Return whether `column` holds times of day without a date."""
    sample = _sample_cells(column.cast(pl.String))
    return len(sample) > 0 and sample.str.contains(datetimes.TIME_OF_DAY_PATTERN).all()


def is_datetime_column(column: pl.Series) -> bool:
    """Return whether `column` is text of which most cells are dates. ``03.04.25`` counts only if its name says so."""
    is_strict = not aliases.has_keyword(column.name, "date")
    return column.dtype == pl.String and _has_datetime_majority(_sample_cells(column), is_strict)


def is_constant(column: pl.Series) -> bool:
    """Return whether the non-null cells of `column` are all equal."""
    return all(cells.drop_nulls().n_unique() <= 1 for cells in (column.head(_SAMPLE_ROWS), column))


def find_varying_role_columns(role: str, table: Table, candidates: Sequence[str]) -> list[str]:
    """Return the `candidates` in the first tier of the aliases of `role` that has a column that is not constant."""
    while names := aliases.find_role_columns(role, candidates):
        if varying_names := [name for name in names if not is_constant(table.columns[name])]:
            return varying_names
        candidates = [name for name in candidates if name not in names]
    return []


def has_only_numbers(column: pl.Series) -> bool:
    """Return whether a sample of the non-empty cells of `column` are all numbers, with or without a currency."""
    return column.dtype.is_numeric() or _compute_numeric_share(column) == 1


def is_mostly_numeric(column: pl.Series) -> bool:
    return _compute_numeric_share(column) > 0.5


def _compute_numeric_share(column: pl.Series) -> float:
    sample = _sample_cells(column.cast(pl.String)).str.replace(r"^[A-Z]{3} ?| ?[A-Z]{3}$", "")
    return max(parse_numbers(sample, decimal).count() for decimal in ".,") / max(len(sample), 1)


def _sample_cells(text: pl.Series) -> pl.Series:
    """Return up to `_SAMPLE_ROWS` evenly spaced, non-empty cells of `text`."""
    sample = normalise_nulls(text.gather_every(len(text) // _SAMPLE_ROWS + 1)).drop_nulls()
    if 4 * len(sample) < min(len(text), _SAMPLE_ROWS):
        cells = normalise_nulls(text).drop_nulls()
        return cells.gather_every(len(cells) // _SAMPLE_ROWS + 1)
    return sample


def _has_datetime_majority(sample: pl.Series, is_strict: bool = False) -> bool:
    if not sample.str.contains("[0-9][^0-9]+[0-9]").any() or is_castable_to_float(sample):  # A date has two numbers.
        return False
    cells = datetimes.normalise_datetimes(sample).drop_nulls()
    return 2 * sum(datetimes.is_datetime_text(cell, is_strict) for cell in cells) >= max(len(cells), 1)


def _make_invalid_number_error(table: Table, name: str, is_invalid: pl.Series, hint: str) -> InputError:
    row, count = is_invalid.arg_true()[0], int(is_invalid.sum())
    others = f" (as with {count - 1:,} more below it)" if count > 1 else ""
    cell = table.columns[name][row]
    has_other_decimal = isinstance(cell, str) and any(
        parse_numbers(pl.Series([cell]), decimal).is_finite().any() for decimal in ".,"
    )
    expected = "a number with the decimal mark of the other rows" if has_other_decimal else "a number"
    return table.make_cell_error(row, name, f"{quote_value(cell)} is not {expected}{others}. {hint}")
