"""Infers the data type of each column of a node or edge table, and converts columns to numbers."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from oddgraph._core import InputError, format_option, model_record
from oddgraph._core.identifiers import is_code_name, is_range_permutation

_LOW_CARDINALITY = 20  # up to this many distinct values are a category, unless almost all of them are singletons
_MAX_LEVELS = 1000  # less frequent values of a category are not stored
_MIN_FREE_TEXT_WORDS = 6  # mean words per value


@model_record("name", "data_type", "levels", "frequencies", "other_frequency", "non_null_fraction")
@dataclass(frozen=True)
class Column:
    """A table column that features are computed from, as it was in the fitted graph."""

    name: str
    data_type: str  # "number", "date", "flag" or "category"
    levels: list[str] = field(default_factory=list)  # a category's values, by descending frequency
    frequencies: list[float] = field(default_factory=list)  # the relative frequency of each level
    other_frequency: float = 0.0  # the relative frequency assumed for a value outside `levels`
    non_null_fraction: float = 1.0

    def to_numeric(self, table: pl.DataFrame) -> np.ndarray:
        """Return (row count,) float64, NaN for null. Dates are epoch seconds, and categories -log(frequency)."""
        series = table[self.name]
        if self.data_type != "category":
            return (series.dt.epoch("ms") / 1000 if series.dtype == pl.Datetime else series).cast(pl.Float64).to_numpy()
        codes = self.encode_levels(table)
        surprisal = -np.log([*self.frequencies, self.other_frequency, np.nan])[codes]
        # A value outside `levels` gets `other_frequency`, unless it is more frequent than that in `table`.
        is_unseen = codes == len(self.levels)
        frequencies = count_occurrences(series.filter(is_unseen)) / max(len(series), 0.5 / self.other_frequency)
        surprisal[is_unseen] = -np.log(np.clip(frequencies, self.other_frequency, self.frequencies[0]))
        return surprisal

    def encode_levels(self, table: pl.DataFrame) -> np.ndarray:
        """Return each value's index in `levels`: ``len(levels)`` for any other value, and -1 for null."""
        return np.where(table[self.name].is_null().to_numpy(), -1, encode_values(table[self.name], self.levels))


def count_occurrences(series: pl.Series) -> np.ndarray:
    """Return, for each element of `series`, the number of elements that equal it."""
    return series.to_frame("value").select(pl.len().over("value")).to_series().to_numpy()


def factorise_values(series: pl.Series) -> tuple[list[str], np.ndarray]:
    """Return the sorted distinct values of `series` as text, with "" for null, and each element's index in them."""
    levels = series.unique().cast(pl.String).fill_null("").unique().sort().to_list()
    return levels, encode_values(series, levels)


def encode_values(series: pl.Series, levels: list[str]) -> np.ndarray:
    """Return each element's int32 index in `levels`, or ``len(levels)`` if it is absent. Null is looked up as ""."""
    codes = series.cast(pl.String).fill_null("").cast(pl.Enum(levels), strict=False).to_physical()
    return codes.cast(pl.Int32).fill_null(len(levels)).to_numpy()


def select_columns(
    table: pl.DataFrame, reserved_names: Collection[str | None], port_name: str | None = None
) -> tuple[list[Column], dict[str, str]]:
    """Return the informative columns outside `reserved_names`, and the reason for excluding each other one, by name."""
    selected: list[Column] = []
    exclusion_reasons = {}
    selected_by_prefix_hash: dict[bytes, list[pl.Series]] = {}
    for series in (series for series in table if series.name not in reserved_names):
        candidates = selected_by_prefix_hash.setdefault(series.head(_MAX_LEVELS).hash().to_numpy().tobytes(), [])
        original_name = next((candidate.name for candidate in candidates if series.equals(candidate)), None)
        inferred = f"a copy of {original_name}" if original_name else _infer_column(series, series.name == port_name)
        if isinstance(inferred, Column):
            selected.append(replace(inferred, non_null_fraction=series.count() / len(series)))
            candidates.append(series)
        else:
            exclusion_reasons[series.name] = inferred
    return selected, exclusion_reasons


def validate_columns(
    table: pl.DataFrame, fitted_columns: Sequence[Column], ignored_names: Collection[str | None], table_name: str
) -> None:
    """Raise `InputError` unless, outside `ignored_names`, the informative columns of `table` are `fitted_columns`."""
    hint = "Give it the columns that the detector was fitted on, or fit a new detector."
    for column in fitted_columns:
        description = f"{table_name} column {column.name!r}"
        if column.name not in table.columns:
            raise InputError(f"The detector needs the {description}, which this graph lacks. {hint}")
        series = table[column.name]
        if not series.count() and column.non_null_fraction * len(series) >= _LOW_CARDINALITY:
            raise InputError(f"The {description} is empty in this graph. {hint}")
        expected, actual = (
            {"date": "dates", "category": "text"}.get(data_type, "numbers")
            for data_type in (column.data_type, _get_data_type(series))
        )
        if column.data_type != "category" and series.count() and actual != expected:
            raise InputError(
                f"The {description} held {expected} when the detector was fitted, and holds {actual} in this graph. "
                + hint
            )
    if new_columns := select_columns(table, {*ignored_names, *(column.name for column in fitted_columns)})[0]:
        raise InputError(
            f"The detector was fitted without the {table_name} column {new_columns[0].name!r}. "
            f"Exclude it with {format_option('ignore')}, or fit a new detector."
        )


def _infer_column(series: pl.Series, is_port: bool) -> Column | str:
    """Return the `Column` that describes `series`, or the reason for excluding it."""
    values: Any = (series.drop_nans() if series.dtype.is_float() else series).drop_nulls()
    if not len(values):
        return "empty"
    if len(values) == len(series) and (values == values[0]).all():
        return "constant"
    is_integer = series.dtype.is_integer()
    if _get_data_type(series) == "category" or (is_integer and is_code_name(series.name)):
        return _infer_category(values, is_port)
    if is_integer and len(values) > _LOW_CARDINALITY and is_range_permutation(values):
        return "an identifier"
    return Column(series.name, _get_data_type(series))


def _infer_category(values: Any, is_port: bool) -> Column | str:
    """Return the categorical `Column` of the non-null series `values`, or the reason for excluding it."""
    if len(values) > 100 * _MAX_LEVELS and values.hash().approx_n_unique() > 0.9 * len(values):
        return _classify_unique_text(values.head(_MAX_LEVELS))  # avoids counting millions of transaction IDs
    counts = values.rename("level").value_counts().cast({"level": pl.String})
    levels, level_counts = counts.sort("count", "level", descending=[True, False]).head(_MAX_LEVELS)
    # Ports that occur once are a port scan, not identifiers.
    if not is_port and (counts["count"] == 1).sum() > len(values) * (0.5 if counts.height > _LOW_CARDINALITY else 0.9):
        return _classify_unique_text(levels)
    if counts.height > _LOW_CARDINALITY and _compute_mean_word_count(levels) >= _MIN_FREE_TEXT_WORDS:
        return "free text"
    frequencies = (level_counts / len(values)).to_list()
    other_frequency = frequencies[-1] if counts.height > _MAX_LEVELS else 0.5 / len(values)
    return Column(values.name, "category", levels.to_list(), frequencies, other_frequency)


def _classify_unique_text(sample: pl.Series) -> str:
    return "free text" if _compute_mean_word_count(sample) > 1.5 else "an identifier"


def _compute_mean_word_count(series: pl.Series) -> float:
    return 1 + float(series.cast(pl.String).str.count_matches(" ", literal=True).to_numpy().mean())


def _get_data_type(series: pl.Series) -> str:
    if series.dtype.is_numeric():
        return "number"
    return {pl.Datetime: "date", pl.Boolean: "flag"}.get(type(series.dtype), "category")
