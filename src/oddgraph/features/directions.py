"""The behaviour features of each node's outgoing, or incoming, edges."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from oddgraph._core import SECONDS_PER_DAY, SECONDS_PER_HOUR
from oddgraph._core.reversals import NetAmounts, net_reversals
from oddgraph.features.clock import format_zone_suffix
from oddgraph.features.columns import Column
from oddgraph.features.edge_schema import (
    MAX_ABS_EDGE_VALUE,
    NIGHT_HOURS,
    EdgeSchema,
    compute_hour_of_day,
    compute_median_amounts,
    factorise_currencies,
)
from oddgraph.features.feature import Feature, format_feature_values
from oddgraph.features.incidence import GroupedTransfers, IncidenceIndex, count_max_in_window
from oddgraph.features.wording import get_display_nouns, get_wording
from oddgraph.graph import Graph

make_count_feature = partial(Feature, unit="count", tail=1)


class NormalisedAmounts:
    """Edge amounts divided by the median of their currency. Amounts in different currencies are never added.

    Attributes:
        values, remaining_values: (edge count,) float64: the two arrays of `NetAmounts`.
        currencies: (edge count,) int32 indices into `medians` and `labels`.
        medians: (currency count,) float64. A currency that the fitted graph lacked uses the median in this graph.
        labels: The currency names, or None if there is no currency column.
    """

    def __init__(self, graph: Graph, amounts: np.ndarray, schema: EdgeSchema) -> None:
        (names, self.currencies), fitted_medians = factorise_currencies(graph), schema.median_amounts
        medians = (
            fitted_medians if set(names) <= set(fitted_medians) else compute_median_amounts(graph) | fitted_medians
        )
        self.medians = np.array([medians[name] for name in names])
        self.labels = None if graph.roles.currency is None else pl.Series(names).replace("", None).cast(pl.Categorical)
        values = amounts.clip(-MAX_ABS_EDGE_VALUE, MAX_ABS_EDGE_VALUE) / self.medians[self.currencies]
        net = (
            net_reversals(graph.source, graph.target, graph.times, values, self.currencies)
            if schema.nets_reversals
            else NetAmounts(values, values)
        )
        self.values, self.remaining_values = net.signed, net.remaining

    def make_feature(
        self, name: str, values: np.ndarray, template: tuple[str, str], node_currencies: np.ndarray, **kwargs: Any
    ) -> Feature:
        """Return a `Feature` with `kwargs` that formats each node's value in that node's currency."""
        label = None if self.labels is None else self.labels.gather(node_currencies)
        return Feature(name, values, template, label=label, unit_factor=self.medians[node_currencies], **kwargs)


class EdgeDirection:
    """The outgoing or the incoming edges of every node, without self-loops, and the features computed from them.

    `times`, `amount_values` and `currencies` are in the order of ``incidence.edges``, so in time order within a node.
    """

    def __init__(self, graph: Graph, edges: np.ndarray, amounts: Any, *, is_outgoing: bool) -> None:
        """`edges` are indices in time order, and `amounts` is `NormalisedAmounts` or None."""
        self.graph, self.amounts = graph, amounts
        self.edge_noun, self.node_noun = get_display_nouns(graph)
        self.past_verb, self.verb, self.preposition, self.suffix, *_ = self.wording = get_wording(graph, is_outgoing)
        endpoints, neighbours = (graph.source, graph.target) if is_outgoing else (graph.target, graph.source)
        self.incidence = IncidenceIndex(endpoints, edges, graph.n_nodes)
        self.pair_counts = self.incidence.count_codes(neighbours, graph.n_nodes)
        self.times = np.empty(0) if graph.times is None else graph.times[self.incidence.edges]
        if amounts is not None:
            self.amount_values = amounts.values[self.incidence.edges]
            self.currencies = amounts.currencies[self.incidence.edges] if len(amounts.medians) > 1 else None

    def make_edge_count_feature(
        self,
        name: str,
        counts: np.ndarray,
        qualifier: str,
        family: str,
        growth: str = "linear",
        window_fraction: float = 0.0,
    ) -> Feature:
        """Return the feature that counts the edges that `qualifier` describes, such as "in 2 days"."""
        return make_count_feature(
            f"{name}{self.suffix} {qualifier}",
            counts,
            (f"{self.past_verb} ", f" {self.edge_noun} {qualifier}; similar {self.node_noun} {self.verb} "),
            family=family,
            growth=growth,
            window_fraction=window_fraction,
        )

    def find_extreme_amounts(self, operation: np.ufunc) -> tuple[np.ndarray, np.ndarray]:
        """Return each node's minimum (`np.fmin`) or maximum (`np.fmax`) amount, and its int32 currency."""
        extremes = self.incidence.reduce_values(operation, self.amount_values)
        if self.currencies is None:
            return extremes, np.zeros(len(extremes), np.int32)
        candidates = np.where(self.amount_values == extremes.repeat(self.incidence.edge_counts), self.currencies, 0)
        return extremes, np.nan_to_num(self.incidence.reduce_values(np.maximum, candidates)).astype(np.int32)

    def mask_amounts(self, values: np.ndarray, node_currencies: np.ndarray) -> np.ndarray:
        """Return `values` with 0 for each edge whose currency is not its node's in `node_currencies`."""
        if self.currencies is None:
            return values
        return np.where(self.currencies == node_currencies.repeat(self.incidence.edge_counts), values, 0)

    def group_transfers(self, node_currencies: np.ndarray) -> GroupedTransfers:
        """Return the amounts that were not reversed, with 0 for a negative amount or another currency."""
        values = self.mask_amounts(self.amounts.remaining_values[self.incidence.edges], node_currencies)
        return GroupedTransfers(self.incidence.offsets, self.times, np.fmax(values, 0))

    def generate_neighbour_features(self) -> Iterator[Feature]:
        action, peer_action = self.wording.actions
        yield make_count_feature(
            f"{self.node_noun} {action}",
            np.diff(self.pair_counts.indptr),
            (f"{action} ", f" different {self.node_noun}; similar {self.node_noun} {peer_action} "),
            family=self.wording.neighbour_family,
            growth="fraction",
        )
        yield self.make_edge_count_feature(
            "most", self.pair_counts.max(axis=1).toarray(), f"{self.preposition} one partner", "repeats"
        )

    def generate_amount_features(self) -> Iterator[Feature]:
        for adjective, operation, tail in (("smallest", np.fmin, -1), ("largest", np.fmax, 1)):
            extremes, currencies = self.find_extreme_amounts(operation)
            name = f"{adjective} {self.graph.roles.amount}{self.suffix}"
            yield self.amounts.make_feature(
                name,
                extremes,
                self._make_value_template(name),
                currencies,
                tail=tail,
                family=adjective,
                growth="extremum",
            )
        yield self.amounts.make_feature(
            f"total {self.graph.roles.amount}{self.suffix}",
            # In the currency of the largest amount.
            self.incidence.sum_values(self.mask_amounts(self.amount_values, currencies)),
            (f"{self.past_verb} a total {self.graph.roles.amount} of ", f"; similar {self.node_noun} {self.verb} "),
            currencies,
            tail=1,
            family="largest",
            growth="linear",
        )

    def generate_time_features(self, schema: EdgeSchema) -> Iterator[Feature]:
        for window in schema.windows:
            yield self.make_edge_count_feature(
                "most",
                count_max_in_window(self.incidence.offsets, self.times, window),
                f"in {format_window(self.graph, window)}",
                family=f"bursts {self.wording.family}",
                growth="window_maximum",
                window_fraction=min(window / schema.time_span, 1),
            )
        if (start_hour := schema.night_start_hour) is not None:
            # Distinct nights are counted instead of edges, so that a single batch at night counts once.
            seconds = np.asarray(self.graph.local_times)[self.incidence.edges] - start_hour * SECONDS_PER_HOUR
            nights = np.where(compute_hour_of_day(seconds) < NIGHT_HOURS, np.floor(seconds / SECONDS_PER_DAY), np.nan)
            hours = f"{start_hour:02}:00-{(start_hour + NIGHT_HOURS) % 24:02}:00"
            period = f"nights ({hours}{format_zone_suffix(self.graph)})"
            yield make_count_feature(
                f"{period} it {self.past_verb} on" if self.suffix else period,
                self.incidence.count_runs(nights),
                (f"{self.past_verb} {self.edge_noun} on ", f" {period}; similar {self.node_noun} {self.verb} on "),
                family="night",
                growth="linear",
            )

    def generate_column_features(
        self, column: Column, values: np.ndarray, codes: np.ndarray | None
    ) -> Iterator[Feature]:
        """Yield the features of an edge column. `values` and `codes` are from `_read_edge_column`."""
        incidence, values = self.incidence, values[self.incidence.edges]
        family, subject = f"{column.name} {self.wording.family}", column.name + self.suffix
        if codes is not None:
            yield make_count_feature(
                f"values of {subject}",
                np.diff(incidence.count_codes(codes, int(codes.max(initial=0)) + 1).indptr),
                (
                    f"{self.past_verb} {self.edge_noun} with ",
                    f" different values of {column.name}; similar {self.node_noun} use ",
                ),
                family=family,
                growth="extremum",
            )
            yield self.make_edge_count_feature(
                self.edge_noun, incidence.sum_values(values), f"with a rare {column.name}", family
            )
        elif column.data_type == "flag":
            yield Feature(
                f"share of {subject}",
                incidence.average_values(values),
                (
                    f"{column.name} is true for ",
                    f" of the {self.edge_noun} it {self.past_verb}; for similar {self.node_noun} it is ",
                ),
                unit="fraction",
                family=family,
            )
        else:
            for name, statistic, tail, growth in (
                (f"mean {subject}", incidence.average_values(values), 0, "constant"),
                (f"lowest {subject}", incidence.reduce_values(np.fmin, values), -1, "extremum"),
                (f"highest {subject}", incidence.reduce_values(np.fmax, values), 1, "extremum"),
            ):
                feature = Feature(
                    name, statistic, self._make_value_template(name), column.data_type, tail, family, growth
                )
                yield replace(feature, to_local_time=self.graph.to_local_time)

    def _make_value_template(self, feature_name: str) -> tuple[str, str]:
        return f"its {feature_name} is ", f"; for similar {self.node_noun} it is "


def format_window(graph: Graph, window: float) -> str:
    if graph.has_datetimes:
        return format_feature_values(np.array([window]), "duration")[0]
    return f"{format_feature_values(np.array([window]))[0]} {graph.roles.time} unit{'' if window == 1 else 's'}"
