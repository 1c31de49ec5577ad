"""Behaviour features that compare a node's recent edges with its own earlier ones.

An account that is taken over can stay ordinary among its peers, and still differ from its own past.
"""

from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from oddgraph.features.feature import Feature
from oddgraph.features.incidence import IncidenceIndex
from oddgraph.graph import Graph

_MIN_EARLIER_EDGES = 3  # a node with fewer has no past to compare with
_MIN_EXCESS_STDS = 4
_MIN_AMOUNT = 1e-30  # in medians; keeps a ratio finite
_END_QUANTILE = 0.99


class EdgeDirection(Protocol):
    """The outgoing or the incoming edges of every node, as in `behaviour`. Arrays follow ``incidence.edges``."""

    graph: Graph
    incidence: IncidenceIndex
    times: np.ndarray  # ascending within a node, with NaN last
    amounts: Any  # if None, the next two attributes are not set
    amount_values: np.ndarray
    currencies: Any  # None if there is one currency
    edge_noun: str
    node_noun: str
    past_verb: str

    def find_extreme_amounts(self, operation: np.ufunc) -> tuple[np.ndarray, np.ndarray]: ...
    def mask_amounts(self, values: np.ndarray, node_currencies: np.ndarray) -> np.ndarray: ...


def find_recent_start(sorted_times: np.ndarray, window: float) -> float:
    """Return the start of the last `window` of the ascending `sorted_times`, in which NaN is last.

    The end is the last time within one `window` of the quantile `_END_QUANTILE`, which ignores an outlying time.
    """
    if not (count := int(np.searchsorted(sorted_times, np.inf))):
        return np.nan
    limit = sorted_times[int(_END_QUANTILE * (count - 1))] + window
    return float(sorted_times[np.searchsorted(sorted_times, limit, "right") - 1] - window)


def generate_history_features(
    direction: EdgeDirection, start: float, window: float, window_text: str
) -> Iterator[Feature]:
    """Yield each node's excess of edges after `start`, and the ratio of its largest amount then to the one before.

    The expected count is the node's rate from its first edge to `start`, over at least one `window`, times `window`.
    An excess that is ordinary for an overdispersed Poisson count is 0. Amounts count only in the currency of the node's
    largest one.
    """
    incidence, times, past_verb = direction.incidence, direction.times, direction.past_verb
    node_count, is_earlier = len(incidence.edge_counts), times <= start
    # Few edges are recent, so the features are computed for their nodes only.
    recent_edges = np.flatnonzero(~is_earlier & (times <= start + window))
    owners = incidence.offsets.searchsorted(recent_edges, "right") - 1
    nodes, first_indices, recent_counts = np.unique(owners, return_index=True, return_counts=True)
    first_edges = incidence.offsets[nodes]
    earlier_counts = recent_edges[first_indices] - first_edges
    has_past = earlier_counts >= _MIN_EARLIER_EDGES

    expected = earlier_counts * window / np.maximum(start - times[first_edges], window)
    is_significant = has_past & (recent_counts - expected > _MIN_EXCESS_STDS * np.sqrt(1 + expected + expected**2 / 2))
    excess = np.zeros(node_count)
    excess[nodes] = is_significant * (recent_counts - expected).round()
    period, peers = f"in the last {window_text}", f"; for similar {direction.node_noun} it is "
    yield Feature(
        f"{direction.edge_noun} {past_verb} {period} above its earlier rate",
        excess,
        (f"the number of {direction.edge_noun} it {past_verb} {period} exceeds its own earlier rate by ", peers),
        unit="count",
        tail=1,
        family=f"bursts {past_verb}",
        growth="linear",
    )
    if direction.amounts is None:
        return
    amounts, ratios = direction.amount_values, np.full(node_count, np.nan)
    if direction.currencies is not None:
        amounts = direction.mask_amounts(amounts, direction.find_extreme_amounts(np.fmax)[1])
    recent_maxima = np.fmax.reduceat(amounts[recent_edges], first_indices)
    earlier_maxima = np.fmax.reduceat(amounts, np.column_stack([first_edges, first_edges + earlier_counts]).ravel())[
        ::2
    ]
    is_comparable = has_past & (earlier_maxima > _MIN_AMOUNT) & (recent_maxima > 0)
    ratios[nodes[is_comparable]] = recent_maxima[is_comparable] / earlier_maxima[is_comparable]
    name = f"largest {direction.graph.roles.amount} {past_verb} {period}"
    template = f"its {name} is ", f" times its own earlier largest{peers}"
    yield Feature(f"{name} over its earlier largest", ratios, template, tail=1, family="largest")
