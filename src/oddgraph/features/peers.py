"""Partitions nodes into peer groups, within which features are compared: by node type, then by edge count."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from oddgraph._core import InputError, format_option, model_record
from oddgraph._core.identifiers import normalise_name
from oddgraph.features.columns import encode_values
from oddgraph.graph import Graph

_MIN_TYPE_SIZE = 5  # nodes
_MAX_TYPE_COUNT = 100
_MIN_STRATUM_SIZE = 100  # nodes
_MIN_STRATUM_RATIO = 1.5  # of a stratum's upper bound to its minimum activity


@model_record("names", "column_name")
@dataclass(frozen=True)
class NodeTypeEncoder:
    """Maps node types to codes. Code ``i + 1`` is ``names[i]``, and code 0 is any unknown or rare type."""

    names: list[str]
    column_name: str | None

    @classmethod
    def fit(cls, graph: Graph) -> Self:
        if (names := _get_type_names(graph, graph.roles.node_type)) is None:
            return cls([], None)
        counts = names.alias("type").value_counts().filter(pl.col("count") >= _MIN_TYPE_SIZE)
        frequent = counts.sort("count", "type", descending=[True, False]).head(_MAX_TYPE_COUNT)
        return cls(frequent["type"].to_list(), graph.roles.node_type)

    def validate_graph(self, graph: Graph) -> None:
        """Raise `InputError` if the fitted graph had node types and `graph` has none.

        Types that are named after the endpoint columns are exempt: one day's log may have two sides, and the next not.
        """
        headings = (*map(normalise_name, (graph.roles.source, graph.roles.target)), "source", "target")
        are_sides = self.names and all(any(heading.startswith(name) for heading in headings) for name in self.names)
        if self.column_name is not None and graph.roles.node_type is None and not are_sides:
            raise InputError(
                f"The detector was fitted with node types from {self.column_name!r}, and this graph has none. "
                f"Name their column with {format_option('node_type')}."
            )

    def encode_types(self, graph: Graph) -> np.ndarray:
        """Return the (node count,) int32 type codes."""
        names = _get_type_names(graph, self.column_name and graph.roles.node_type, has_types=bool(self.names))
        if names is None:
            return np.zeros(graph.n_nodes, np.int32)
        return (encode_values(names, self.names) + 1) % (len(self.names) + 1)

    def list_members(self, node_types: np.ndarray) -> list[np.ndarray]:
        """Return, for each code, the nodes from which its parameters are estimated. For code 0 these are all nodes."""
        return [np.flatnonzero((node_types == code) | (code == 0)) for code in range(len(self.names) + 1)]


def _get_type_names(graph: Graph, column_name: str | None, has_types: bool = False) -> pl.Series | None:
    """Return each node's type, or None if all have one type and not `has_types`.

    The external and the outside nodes of a statement have types of their own, since only a part of them is visible.
    """
    has_external_nodes = graph.is_external is not None and graph.is_external.any()
    if not (column_name or has_external_nodes or has_types):
        return None
    names = graph.node_table[column_name] if column_name else pl.Series(dtype=pl.String).clear(graph.n_nodes)
    names = names.cast(pl.String).fill_null("")
    if has_external_nodes:
        names = (names + " (external)").zip_with(pl.Series(graph.is_external), names)
    return names if graph.is_outside is None else names.set(pl.Series(graph.is_outside), "(outside)")


@model_record("lower_bounds", "top_medians")
@dataclass(frozen=True)
class ActivityStrata:
    """Strata of similar activity (edge count) within each node type, numbered consecutively across the types.

    In every method, `activity` and `node_types` are (node count,), and `type_members` is from `list_members` of
    `NodeTypeEncoder`.
    """

    lower_bounds: list[list[float]]  # for each type, the minimum activity of each stratum, ascending from 0
    top_medians: list[float]  # for each type, the median activity of its last stratum, and at least 1

    @classmethod
    def fit(cls, activity: np.ndarray, type_members: list[np.ndarray]) -> Self:
        strata = cls([], [])
        for nodes in type_members:
            remaining, bounds = np.sort(activity[nodes]), [0.0]
            while len(remaining) >= 2 * _MIN_STRATUM_SIZE:
                bound = float(max(remaining[_MIN_STRATUM_SIZE - 1] + 1, remaining[0] * _MIN_STRATUM_RATIO))
                if remaining[-_MIN_STRATUM_SIZE] < bound:  # the next stratum would be too small
                    break
                bounds.append(bound)
                remaining = remaining[remaining.searchsorted(bound) :]
            strata.lower_bounds.append(bounds)
            strata.top_medians.append(max(float(np.median(remaining)), 1.0))
        return strata

    def assign_strata(self, activity: np.ndarray, node_types: np.ndarray) -> np.ndarray:
        """Return the (node count,) int32 stratum indices."""
        strata, offsets = np.empty(len(activity), np.int32), np.cumsum([0, *map(len, self.lower_bounds)])
        for node_type, bounds in enumerate(self.lower_bounds):
            has_type = node_types == node_type
            strata[has_type] = offsets[node_type] + np.searchsorted(bounds, activity[has_type], "right") - 1
        return strata

    def list_members(self, activity: np.ndarray, type_members: list[np.ndarray]) -> list[np.ndarray]:
        """Return, for each stratum, the nodes from which its parameters are estimated."""
        return [
            nodes[(activity[nodes] >= lower) & (activity[nodes] < upper)]
            for nodes, bounds in zip(type_members, self.lower_bounds, strict=True)
            for lower, upper in pairwise([*bounds, np.inf])
        ]

    def compute_exposure(self, activity: np.ndarray, node_types: np.ndarray) -> np.ndarray:
        """Return ``max(activity / top median, 1)``. The last stratum is unbounded, so hubs need this correction."""
        return np.maximum(activity / np.array(self.top_medians)[node_types], 1)


class ExposureAdjustment(NamedTuple):
    """Makes ``(value - shift) / divisor`` comparable within a stratum. Every array is (node count,)."""

    divisor: np.ndarray
    shift: np.ndarray
    trial_ratio: np.ndarray | None = None  # for an extremum: the node's number of trials, relative to its peers'


def compute_exposure_adjustment(
    growth: str, window_fraction: float, activity: np.ndarray, exposure: np.ndarray
) -> ExposureAdjustment:
    """Return the adjustment for a feature whose expected value depends on `activity` as `growth` says.

    - "constant": none.
    - "linear" and "quadratic": divide by `exposure` or by its square.
    - "fraction": divide by `activity`.
    - "extremum": the value is unchanged, but had `exposure` times as many trials.
    - "window_maximum": the extremum of an overdispersed Poisson count with mean ``m = window_fraction * activity``
      and variance ``1 + m + m**2 / 2``. It is mapped to the mean and variance at ``activity / exposure``.
    """
    zeros, ones = (np.broadcast_to(value, len(activity)) for value in (0.0, 1.0))
    if growth == "window_maximum":
        means = window_fraction * np.array([activity, activity / exposure])
        node_std, peer_std = np.sqrt(1 + means + means**2 / 2)
        return ExposureAdjustment(node_std / peer_std, means[0] - means[1] * node_std / peer_std, exposure)
    divisors = {"linear": exposure, "quadratic": exposure**2, "fraction": np.maximum(activity, 1)}
    return ExposureAdjustment(divisors.get(growth, ones), zeros, exposure if growth == "extremum" else None)
