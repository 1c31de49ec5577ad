"""Extracts node IDs from their columns, and factorises them to node indices.

IDs are kept as written, apart from padding and the artefacts of exporting programs. Normalisation is applied to the
distinct IDs rather than to every row.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from oddgraph._core import format_count, format_names, quote_value
from oddgraph.io.base import Table, find_first_row
from oddgraph.io.parsing.layout import intersect_masks
from oddgraph.io.parsing.numbers import PADDING_CHARACTERS
from oddgraph.io.schema.dtypes import find_confusable_values, normalise_dtype
from oddgraph.io.schema.factorisation import factorise_ids

_FLOAT_SUFFIX_PATTERN = r"^(-?[0-9]+)\.0+$"
_ROUNDED_PATTERN = r"^[0-9](?:[.,][0-9]+)?[Ee]\+[0-9]{2}$"  # a long number as a spreadsheet saves it
_EXACT_SCIENTIFIC_PATTERN = r"^[0-9](?:\.[0-9]{15,})?e\+[0-9]{2}$"
_PRINTED_IBAN_PATTERN = r"^[A-Z]{2}[0-9]{2}(?:\s[A-Z0-9]{4}){2,7}\s[A-Z0-9]{1,4}$"
_MIN_PRINTED_IBAN_LENGTH = 18
_ETHEREUM_PATTERN = r"^0x[0-9a-fA-F]{40}$"
_PLACEHOLDERS = ["NULL", "null", "N/A", "n/a", "#N/A", "NaN", "nan", "None", "-", "?", r"\N", "unknown", "UNKNOWN"]


@dataclass(frozen=True)
class IdColumn:
    """The ID in each row of `table`."""

    table: Table
    name: str  # the names of a composite ID's columns are joined by "/"
    ids: pl.Series  # Int64 or String, without nulls


def extract_ids(table: Table, names: Sequence[str]) -> IdColumn:
    """Return the IDs in the columns `names`: Int64 for one column of integers, and otherwise text joined by "/"."""
    columns = [_cast_id_column(table, name) for name in names]
    if len(columns) == 1:
        return IdColumn(table, names[0], columns[0])
    parts = [column.cast(pl.String).str.strip_chars(PADDING_CHARACTERS) for column in columns]
    for name, part in zip(names, parts, strict=True):
        _reject_missing_ids(table, name, part == "")
    escaped_parts = [strip_float_suffix(part).str.replace_many(["\\", "/"], ["\\\\", "\\/"]) for part in parts]
    return IdColumn(table, "/".join(names), pl.select(pl.concat_str(escaped_parts, separator="/")).to_series())


def omit_rows_without_ids(table: Table, names: Sequence[str]) -> None:
    """Omit the rows in which all of the ID columns `names` are empty or "-", as in a flow log's idle intervals."""
    columns = [table.columns[name] for name in names]
    if all(column.has_nulls() or column.dtype.is_float() or _has_empty_text(column) for column in columns):
        cells = (normalise_dtype(column).cast(pl.String).fill_null("").str.strip_chars() for column in columns)
        table.omit_rows(intersect_masks(text.is_in(["", "-"]) for text in cells), "without a source or a target")


def _has_empty_text(column: pl.Series) -> bool:
    return column.dtype == pl.String and ((column == "") | (column == "-")).any()


def swap_ids(first: IdColumn, second: IdColumn, mask: np.ndarray) -> tuple[IdColumn, IdColumn]:
    """Return `first` and `second` with their IDs exchanged in the rows of the Boolean `mask`."""
    dtype = pl.Int64 if first.ids.dtype == second.ids.dtype == pl.Int64 else pl.String
    first_ids, second_ids = first.ids.cast(dtype), second.ids.cast(dtype)
    for id_column in (first, second):  # Afterwards, an error could not name the column.
        if id_column.ids.dtype == pl.String and id_column.name in id_column.table.columns:
            ids = normalise_ids(id_column.ids, [])
            _reject_missing_ids(id_column.table, id_column.name, ids == "")
            _reject_rounded_ids(id_column.table, id_column.name, ids.str.contains(_ROUNDED_PATTERN))
    if dtype == pl.String:
        first_ids, second_ids = strip_float_suffix(first_ids), strip_float_suffix(second_ids)
    is_swapped = pl.Series(mask)
    return (
        replace(first, ids=second_ids.zip_with(is_swapped, first_ids)),
        replace(second, ids=first_ids.zip_with(is_swapped, second_ids)),
    )


def _cast_id_column(table: Table, name: str) -> pl.Series:
    exact_integer_limit = 2**24 if table.columns[name].dtype == pl.Float32 else 2**53
    column = normalise_dtype(table.columns[name])
    _reject_missing_ids(table, name, column.is_null())
    if column.dtype == pl.Float64:
        _reject_rounded_ids(table, name, column.abs() >= exact_integer_limit)
        if (column == column.round()).all():
            return column.cast(pl.Int64)
    return column if column.dtype == pl.Int64 else column.cast(pl.String)


def _reject_missing_ids(table: Table, name: str, is_missing: pl.Series) -> None:
    if (row := find_first_row(is_missing)) is not None:
        other_count = int(is_missing.sum()) - 1
        others = f" (as in {format_count(other_count, 'more row')})" if other_count else ""
        raise table.make_cell_error(
            row, name, f"the ID is missing{others}. Every row needs one: fill it in, or remove the row."
        )


def _reject_rounded_ids(table: Table, name: str, is_rounded: pl.Series) -> None:
    if (row := find_first_row(is_rounded)) is not None:
        raise table.make_cell_error(
            row,
            name,
            f"the ID {quote_value(table.columns[name][row])} was stored as a number and has lost digits. "
            "Export the column again as text.",
        )


def encode_ids(id_columns: Sequence[IdColumn], notes: list[str]) -> tuple[pl.Series, list[np.ndarray]]:
    """Normalise, validate and factorise `id_columns`, which are the arguments of `factorise_ids`. Extends `notes`."""
    columns = [id_column.ids for id_column in id_columns]
    if all(column.dtype == pl.Int64 for column in columns):
        return factorise_ids(*columns)
    columns = [column.cast(pl.String) for column in columns]
    raw_ids, indices = factorise_ids(*columns)

    if (
        raw_ids.str.contains(".0", literal=True).any()
        and raw_ids.str.strip_chars(PADDING_CHARACTERS).str.contains(_FLOAT_SUFFIX_PATTERN).any()
    ):
        columns = [column.str.strip_chars(PADDING_CHARACTERS) for column in columns]
        integer_columns = [strip_float_suffix(column) for column in columns]
        has_integers = any(column.str.contains(r"^-?[0-9]+$").any() for column in columns)
        if has_integers and not all(map(pl.Series.equals, integer_columns, columns)):
            notes.append("Read IDs like 12.0, as a spreadsheet writes them, as 12.")
            raw_ids, indices = factorise_ids(*integer_columns)
    ids = normalise_ids(raw_ids, notes)
    keys = _make_identity_keys(ids, notes)
    if not keys.equals(raw_ids):
        _, (_, _, merged_indices) = factorise_ids(keys.clear(), keys.clear(), keys)
        ids = ids.filter(keys.is_first_distinct())
        indices = [merged_indices[column_indices] for column_indices in indices]
    _validate_ids(ids, id_columns, indices, notes)
    return ids, indices


def _make_identity_keys(ids: pl.Series, notes: list[str]) -> pl.Series:
    """Return text that is equal for the spellings of one ID. Extends `notes` if IBANs or addresses have several.

    An accent may be composed or not (macOS stores the latter), an IBAN may be printed in groups of four, and the letter
    case of an Ethereum address is only a checksum.
    """
    lengths = ids.str.len_bytes()
    keys = ids.str.normalize("NFC") if (lengths != ids.str.len_chars()).any() else ids
    if not (lengths >= _MIN_PRINTED_IBAN_LENGTH).any():
        return keys
    is_iban, is_address = (keys.str.contains(pattern) for pattern in (_PRINTED_IBAN_PATTERN, _ETHEREUM_PATTERN))
    if not is_iban.any() and not (is_address.any() and keys.str.contains("[A-F]").any()):
        return keys
    merged_keys = keys.str.replace_all(r"\s", "").zip_with(is_iban, keys.str.to_lowercase().zip_with(is_address, keys))
    if (row := find_first_row(keys.is_first_distinct() & ~merged_keys.is_first_distinct())) is None:
        return keys
    first_spelling = keys.filter(merged_keys == merged_keys[row])[0]
    notes.append(f"Read IDs like {quote_value(first_spelling)} and {quote_value(keys[row])} as one node.")
    return merged_keys


def normalise_ids(ids: pl.Series, notes: list[str]) -> pl.Series:
    """Strip padding, and rewrite Excel's ``="007"`` as 007, and R's ``1e+05`` or NumPy's ``1.000...e+05`` as 100000."""
    ids = ids.str.strip_chars(PADDING_CHARACTERS)
    rows = (ids.str.starts_with('="') | ids.str.contains("e+", literal=True)).arg_true()
    if rows.is_empty():
        return ids
    cells = ids.gather(rows)
    numbers = cells.cast(pl.Float64, strict=False)
    is_exact = cells.str.contains(_EXACT_SCIENTIFIC_PATTERN) & (numbers < 1e15) & (numbers == numbers.round())
    integers = numbers.cast(pl.Int64, strict=False).cast(pl.String)
    normalised = integers.zip_with(is_exact.fill_null(False), cells.str.replace(r'^="([^"]*)"$', "${1}"))
    if (index := find_first_row(normalised != cells)) is not None:
        notes.append(f"Read IDs like {quote_value(cells[index])} as {quote_value(normalised[index])}.")
    return ids.scatter(rows, normalised)


def strip_float_suffix(text: pl.Series) -> pl.Series:
    """Rewrite 12.0 as 12 if every number in `text` has that form. In a column with 12 or 12.5, it is a distinct ID."""
    has_suffix = text.str.contains(_FLOAT_SUFFIX_PATTERN)
    if not has_suffix.any() or (text.str.contains(r"^-?[0-9]+(?:\.[0-9]+)?$") & ~has_suffix).any():
        return text
    return text.str.replace(_FLOAT_SUFFIX_PATTERN, "${1}")


def _validate_ids(ids: pl.Series, id_columns: Sequence[IdColumn], indices: list[np.ndarray], notes: list[str]) -> None:
    """Reject empty and rounded `ids`, and append placeholders and confusable pairs to `notes`."""
    is_empty, is_rounded = ids == "", ids.str.contains(_ROUNDED_PATTERN)
    if is_empty.any() or is_rounded.any():
        for id_column, node_indices in zip(id_columns, indices, strict=True):
            _reject_missing_ids(id_column.table, id_column.name, is_empty.gather(node_indices))
            _reject_rounded_ids(id_column.table, id_column.name, is_rounded.gather(node_indices))
    if placeholders := ids.filter(ids.is_in(_PLACEHOLDERS)).to_list():
        notes.append(f"Read {format_names(placeholders)} as the ID of a node. If it means unknown, remove its rows.")
    if confusable_ids := find_confusable_values(ids):
        notes.append(f"The IDs {confusable_ids} look alike, and are two nodes. If they are one, use one spelling.")
