"""One named node feature, and the formatting of its values for reasons."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from oddgraph._core import SECONDS_PER_UNIT
from oddgraph.features.columns import count_occurrences
from oddgraph.features.peers import ExposureAdjustment

_MAX_EXACT_EXPONENT = 22  # of the largest power of ten that float64 represents exactly


@dataclass(frozen=True, eq=False)
class Feature:
    """A value for each node, such as a column of the node table or the amount received. Arrays are (node count,)."""

    name: str
    values: np.ndarray  # NaN where missing
    # The text before the node's value, the text before the typical value, and optionally the text after that.
    message_template: tuple[str, ...] = ("", "")
    # A unit of `format_feature_values`. For a category, "rarity" (-log frequency) or "indicator" (one-hot).
    unit: str = "number"
    tail: int = 0  # 1 if only high values are anomalous, -1 if only low values are, 0 if both are
    family: str = ""  # correlated features share a family and count once as evidence; "" is not evidence
    growth: str = "constant"  # the dependence on the edge count: see `compute_exposure_adjustment`
    window_fraction: float = 0.0  # for the growth "window_maximum": the window length over the time span
    label: pl.Series | None = None  # each value's currency, or a category's original column
    unit_factor: np.ndarray | None = None  # converts `values` to the units of the input
    to_local_time: Callable[[pl.Series], pl.Series] | None = None  # for the unit "date": `Graph.to_local_time`
    adjustment: ExposureAdjustment | None = None
    peer_groups: Any = None  # int32; set by `FeatureEncoder`
    peer_quantiles: Any = None  # (group count, 3): percentiles 1, 50 and 99 of the adjusted values; set likewise

    def format_comparisons(self, nodes: np.ndarray) -> pl.Series:
        """Return `message_template` filled in for each of `nodes`."""
        prefix, infix, *suffix = self.message_template
        singular_infix = re.sub(r"s\b", "", infix, count=1) if self.unit == "count" else infix
        infixes = pl.Series([infix, singular_infix]).gather((self.values[nodes] == 1).astype(np.uint32))
        return prefix + self.format_node_values(nodes) + infixes + self.format_typical_values(nodes) + "".join(suffix)

    def format_node_values(self, nodes: np.ndarray) -> pl.Series:
        """Return the values of `nodes` as text. A category is shown by its original value."""
        if self.unit in ("rarity", "indicator") and self.label is not None:
            return self.label.gather(nodes).cast(pl.String).fill_null("empty")
        return self.format_values(nodes, self.values[nodes])

    def format_typical_values(self, nodes: np.ndarray) -> pl.Series:
        """Return the median of each node's peers at the node's own exposure, or the frequency of its category."""
        if self.unit == "indicator":
            return pl.repeat("another", len(nodes), eager=True)
        if self.unit == "rarity" and self.label is not None:
            return format_feature_values(count_occurrences(self.label)[nodes] / len(self.label), "fraction")
        medians = self.peer_quantiles[self.peer_groups[nodes], 1]
        if self.adjustment is not None:
            medians = medians * self.adjustment.divisor[nodes] + self.adjustment.shift[nodes]
        return self.format_values(nodes, medians)

    def format_values(self, nodes: np.ndarray, values: np.ndarray) -> pl.Series:
        """Format `values`, one for each of `nodes`, in the unit and currency of that node."""
        if self.unit == "indicator":
            return format_feature_values(values, "flag")
        text = format_feature_values(
            values if self.unit_factor is None else values * self.unit_factor[nodes], self.unit, self.to_local_time
        )
        return text if self.label is None else text + (" " + self.label.gather(nodes).cast(pl.String)).fill_null("")


def format_feature_values(
    values: np.ndarray, unit: str = "number", to_local_time: Callable[[pl.Series], pl.Series] | None = None
) -> pl.Series:
    """Format `values` for a reason, with "empty" for NaN.

    `unit` is "number" (3 significant digits), "precise" (5), "count", "fraction" (shown as a percentage), "flag",
    "date" (from epoch seconds, converted by `to_local_time`) or "duration" (from seconds).
    """
    numbers = np.asarray(values, np.float64)
    if unit == "date":
        times = pl.Series(numbers * 1000).cast(pl.Int64, strict=False).cast(pl.Datetime("ms"))
        text = (to_local_time(times) if to_local_time else times).dt.to_string("%Y-%m-%d")
    elif unit == "duration":
        unit_seconds = np.array(list(SECONDS_PER_UNIT.values()))
        unit_indices = np.searchsorted(unit_seconds[1:], numbers, "right")
        counts = _round_significant(numbers / unit_seconds[unit_indices], 2)
        unit_names = pl.Series([f" {name}{ending}" for name in SECONDS_PER_UNIT for ending in ("", "s")])
        text = _format_numbers(counts) + unit_names.gather(2 * unit_indices + (counts != 1))
    elif unit == "flag":
        text = pl.Series(numbers > 0.5).cast(pl.String)
    elif unit == "precise":
        text = _format_numbers(_round_significant(numbers, 5), min_grouped_value=10_000)  # a year has no separator
    elif unit == "fraction":
        text = _format_numbers(_round_significant(100 * numbers, 2)) + "%"
    else:
        text = _format_numbers(numbers.round() if unit == "count" else _round_significant(numbers, 3))
    return text.scatter(np.flatnonzero(np.isnan(numbers)), "empty")


def _round_significant(numbers: np.ndarray, digit_count: int) -> np.ndarray:
    """Round to `digit_count` significant digits, but keep every digit of the integer part."""
    decimals = np.maximum(digit_count - 1 - np.floor(np.log10(np.abs(numbers) + (numbers == 0))), 0)
    powers = 10 ** np.minimum(decimals, _MAX_EXACT_EXPONENT)
    rounded, is_inexact = (numbers * powers).round() / powers, decimals > _MAX_EXACT_EXPONENT
    rounded[is_inexact] = [float(f"{number:.{digit_count}g}") for number in numbers[is_inexact]]
    return rounded


def _format_numbers(numbers: np.ndarray, min_grouped_value: int = 1000) -> pl.Series:
    """Return the shortest decimal text, with thousands separators from `min_grouped_value` up to 1e15."""
    text = pl.Series(numbers + 0.0).cast(pl.String).str.strip_suffix(".0")  # adding 0 converts -0 to 0
    indices = np.flatnonzero((np.abs(numbers) >= min_grouped_value) & (np.abs(numbers) < 1e15))
    return text.scatter(indices, text.gather(indices).str.reverse().str.replace_all(r"\d{3}\B", "${0},").str.reverse())
