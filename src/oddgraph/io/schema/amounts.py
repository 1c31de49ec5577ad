"""Finds the amount column from its words and values."""

import re
from collections.abc import Sequence

import polars as pl

from oddgraph._core import format_option
from oddgraph._core.identifiers import normalise_name
from oddgraph.io.base import Table
from oddgraph.io.parsing import aliases
from oddgraph.io.schema import dtypes
from oddgraph.io.schema.metadata import find_port_column
from oddgraph.io.schema.roles import make_ambiguity_error
from oddgraph.options.reading import ParseOptions

_SAMPLE_ROWS = 1000
_MIN_SIGNED_ROWS = 5
_DIRECTION_WORD = re.compile(r"(?i)(?<![a-z])(?:in|out)(?![a-z])|(?-i:(?<=[a-z])(?:In|Out)(?![a-z]))")


def infer_amount_columns(table: Table, candidates: Sequence[str]) -> list[str]:
    """Return no column, the amount column, or two such as ``Value_IN`` and ``Value_OUT``, whose sum is the amount.

    Aliases take precedence over words, and a constant column is the last choice.
    """
    main_names = [name for name in candidates if not aliases.has_keyword(name, "other_amount")]
    names = dtypes.find_varying_role_columns("amount", table, main_names)
    if not names:
        word_names = [name for name in main_names if aliases.is_amount_name(name)]
        word_names = [name for name in word_names if dtypes.has_only_numbers(table.columns[name])]
        if word_names and find_port_column(table, candidates):  # The quantities of a connection are not money.
            word_names = []
        if pair := _find_direction_pair(word_names):
            return pair
        varying_names = _prefer_total([name for name in word_names if not dtypes.is_constant(table.columns[name])])
        names = (
            (varying_names if len(varying_names) == 1 else [])  # `require_flow_columns` reports several.
            or aliases.find_role_columns("amount", main_names)
            or aliases.find_role_columns("amount", candidates)
            or (word_names if len(word_names) == 1 else [])
        )
    if len(names := _prefer_total(names)) > 1:
        raise make_ambiguity_error(table, "the amount", names, format_option("amount"))
    return names


def _prefer_total(names: list[str]) -> list[str]:
    return [name for name in names if "total" in normalise_name(name).split()] or names


def _find_direction_pair(names: list[str]) -> list[str]:
    """Return the two `names` that differ only in the words "in" and "out", if there is one such pair."""
    stems = {name: get_direction_stem(name) for name in names if _DIRECTION_WORD.search(name)}
    pair = [name for name, stem in stems.items() if list(stems.values()).count(stem) == 2]
    return pair if len(pair) == 2 else []


def get_direction_stem(name: str) -> str:
    """Return `name` without the word "in" or "out": ``Value(ETH)`` for ``Value_IN(ETH)``."""
    return re.sub(r"[ _-]+\0|\0[ _-]*", "", _DIRECTION_WORD.sub("\0", name, count=1))


def sum_direction_pair(table: Table, names: list[str], options: ParseOptions) -> pl.Series | None:
    """Return the one non-zero value of the two columns `names` in each row, or None if a row has two."""
    hint = dtypes.format_role_hint("amount")
    first, second = (dtypes.parse_finite_numbers(table, name, options, hint, is_amount=True) for name in names)
    symbols = [part.currency_symbols for part in (first, second) if part.currency_symbols is not None]
    has_several_currencies = bool(symbols) and pl.concat(symbols).drop_nulls().n_unique() > 1
    if has_several_currencies or ((first.values != 0) & (second.values != 0)).any():
        return None
    parts = [part.values.cast(pl.Float64).abs() for part in (first, second)]
    return parts[1].zip_with((parts[1] != 0).fill_null(False), parts[0])


def has_plus_sign(column: pl.Series) -> bool:
    """Return whether one of the first cells of the unparsed `column` is written with a plus sign."""
    return column.dtype == pl.String and column.head(_SAMPLE_ROWS).str.contains(r"^[^0-9]*\+").any()


def find_sign_owner(amounts: pl.Series, sources: pl.Series, targets: pl.Series, has_plus: bool) -> str | None:
    """Return the ID that sends every negative amount and receives every positive one, as in a wallet's export.

    A few rows fit that by chance, and so count only if `has_plus`: if positive amounts are written with their sign.
    """
    for row_count in (_SAMPLE_ROWS, len(amounts)):
        head = amounts.head(row_count)
        sides = sources.head(row_count).filter(head < 0), targets.head(row_count).filter(head > 0)
        owners = pl.concat(map(dtypes.cast_to_text, sides)).drop_nulls()
        if not dtypes.is_constant(owners):
            return None
    return owners[0] if len(owners) >= (1 if has_plus else _MIN_SIGNED_ROWS) else None
