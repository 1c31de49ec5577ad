"""The parameters of the behaviour features that are estimated from the fitted graph's edge table."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import polars as pl

from oddgraph._core import SECONDS_PER_DAY, SECONDS_PER_HOUR, InputError, format_option, model_record
from oddgraph.features.clock import WallClock
from oddgraph.features.columns import Column, factorise_values, select_columns, validate_columns
from oddgraph.features.relations import select_relations
from oddgraph.graph import Graph

NIGHT_HOURS = 6
MAX_ABS_EDGE_VALUE = 1e25  # replaces infinity, so that sums are finite
_WINDOW_FRACTIONS = (1 / 2000, 1 / 50)  # of the time span: the target lengths of the short and the long window
_ROUND_DURATIONS_SECONDS = np.r_[
    1, 10, 60, 600, np.multiply([1, 6], SECONDS_PER_HOUR), np.multiply([1, 2, 7, 30, 365], SECONDS_PER_DAY)
]


@model_record(
    "role_descriptions",
    "time_span",
    "windows",
    "night_start_hour",
    "clock",
    "nets_reversals",
    "median_amounts",
    "columns",
    "exclusion_reasons",
    "relations",
    "recent_window",
)
@dataclass(frozen=True)
class EdgeSchema:
    """Determines which behaviour features exist, and their units, so that a later graph gets the same ones."""

    role_descriptions: dict[str, str]  # for each of "time", "amount" and "currency" that the edges have
    time_span: float  # in the unit of `Graph.times`
    windows: list[float]  # ascending sliding-window lengths, in the same unit; empty without times
    night_start_hour: int | None  # the start of the `NIGHT_HOURS` with the fewest edges; None without a daily cycle
    clock: WallClock  # on which that hour was read
    nets_reversals: bool  # see `reversals`; false only in a model of format 1
    median_amounts: dict[str, float]  # by currency
    columns: list[Column]  # the informative columns without a role
    exclusion_reasons: dict[str, str]  # by column name
    relations: dict[str, list[str]] = field(default_factory=dict)  # from `select_relations`
    recent_window: float | None = None  # the length of the period that is compared with each node's own past

    @classmethod
    def fit(cls, graph: Graph) -> Self:
        times = np.empty(0) if graph.times is None else graph.times[np.isfinite(graph.times)]
        # Percentiles 1 and 99 keep an outlying timestamp from stretching the span.
        time_span = (float(np.ptp(np.quantile(times, [0.01, 0.99]))) if len(times) else 0) or 1.0
        schema = cls(
            _describe_roles(graph),
            time_span,
            [] if graph.times is None else _select_windows(times, time_span, graph.has_datetimes),
            _find_night_start_hour(graph),
            WallClock.fit(graph),
            True,
            compute_median_amounts(graph),
            *select_columns(graph.edge_table, _get_reserved_names(graph), graph.roles.port),
        )
        recent_window = max(schema.windows, default=None)
        return replace(schema, relations=select_relations(graph, schema.columns), recent_window=recent_window)

    def validate_graph(self, graph: Graph) -> None:
        """Raise `InputError` if the roles or the columns of the edges of `graph` differ from the fitted ones."""
        for role in ("time", "amount", "currency"):
            expected, actual = (
                roles.get(role, f"no {role}") for roles in (self.role_descriptions, _describe_roles(graph))
            )
            if actual != expected:
                raise InputError(
                    f"The detector was fitted on edges with {expected}, and this graph's have {actual}. "
                    f"Read both graphs with the same options ({format_option(role)}), or fit a new detector."
                )
        validate_columns(graph.edge_table, self.columns, {*_get_reserved_names(graph), *self.exclusion_reasons}, "edge")


def compute_hour_of_day(seconds: np.ndarray) -> np.ndarray:
    """Return the hour in [0, 24) of each epoch timestamp, as float64. NaN stays NaN."""
    hours = np.floor(seconds / SECONDS_PER_HOUR)
    return hours - 24 * np.floor(hours / 24)  # several times faster than % on floats


def factorise_currencies(graph: Graph) -> tuple[list[str], np.ndarray]:
    """Return the currency names, which are ``[""]`` without a currency column, and each edge's int32 index in them."""
    if graph.roles.currency is None or not graph.n_edges:
        return [""], np.zeros(graph.n_edges, np.int32)
    return factorise_values(graph.edge_table[graph.roles.currency])


def compute_median_amounts(graph: Graph) -> dict[str, float]:
    """Return the median of the positive finite amounts in each currency, or 1 if it has none."""
    if graph.amounts is None:
        return {}
    names, codes = factorise_currencies(graph)
    amounts = pl.DataFrame({"code": codes, "amount": graph.amounts})
    medians = dict(
        amounts.filter(pl.col("amount").is_between(1e-30, MAX_ABS_EDGE_VALUE)).group_by("code").median().rows()
    )
    return {name: medians.get(code, 1.0) for code, name in enumerate(names)}


def _get_reserved_names(graph: Graph) -> set[str | None]:
    return {graph.roles.time, graph.roles.amount, graph.roles.currency, graph.roles.edge_id}


def _describe_roles(graph: Graph) -> dict[str, str]:
    descriptions = {
        "time": "dates for times" if graph.has_datetimes else "numbers for times",
        "amount": "amounts",
        "currency": "currencies",
    }
    return {role: text for role, text in descriptions.items() if getattr(graph.roles, role) is not None}


def _select_windows(times: np.ndarray, time_span: float, has_datetimes: bool) -> list[float]:
    """Return the round lengths nearest, on a log scale, to `_WINDOW_FRACTIONS` of `time_span`."""
    candidates = _ROUND_DURATIONS_SECONDS if has_datetimes else np.outer(10.0 ** np.arange(-9, 19), [1, 2, 5]).ravel()
    # A window is no shorter than the time resolution, which is one day if there are only dates.
    times = times[np.abs(times) < 2**53]
    integer_times = times.astype(np.int64)
    resolution = np.gcd.reduce(integer_times - integer_times[:1]) if (integer_times == times).all() else 0
    targets = np.maximum(np.multiply(_WINDOW_FRACTIONS, time_span), resolution)
    return sorted({float(candidates[np.abs(np.log(candidates / target)).argmin()]) for target in targets})


def _find_night_start_hour(graph: Graph) -> int | None:
    """Return the start of the `NIGHT_HOURS` with the fewest edges, if those have under half of a uniform count."""
    if not graph.has_datetimes or graph.local_times is None:
        return None
    seconds = graph.local_times[np.isfinite(graph.local_times)]
    hourly_counts = np.bincount(compute_hour_of_day(seconds).astype(np.int64), minlength=24)
    window_counts = np.sum([np.roll(hourly_counts, -hour) for hour in range(NIGHT_HOURS)], axis=0)
    has_time_of_day = np.count_nonzero(hourly_counts) > 2  # local midnights that are written in UTC fall in two hours
    has_night = has_time_of_day and window_counts.min() < len(seconds) * NIGHT_HOURS / 48
    return int(window_counts.argmin()) if has_night else None
