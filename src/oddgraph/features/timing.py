"""Features of the intervals between edges. Neither tail is anomalous in itself, so only known labels give them weight.

Simultaneous edges count as one event, so that the order of the rows has no effect.
"""

from collections.abc import Iterator

import numpy as np

from oddgraph.features.feature import Feature
from oddgraph.features.incidence import IncidenceIndex
from oddgraph.features.wording import get_display_nouns
from oddgraph.graph import Graph


def generate_timing_features(graph: Graph) -> Iterator[Feature]:
    """Yield, for each direction, the intervals between a node's edges and around them at its neighbours.

    An undirected `graph` must list each edge in both directions.
    """
    if graph.times is None:
        return
    source, target, times = graph.source, graph.target, graph.times
    edges = np.flatnonzero((source != target) & (np.abs(times) < 2**63)).astype(np.int32)
    edges = edges[np.argsort(times[edges])]
    outgoing, incoming = (IncidenceIndex(endpoints, edges, graph.n_nodes) for endpoints in (source, target))
    sent, received = _compute_log_intervals(outgoing, times), _compute_log_intervals(incoming, times)
    end = np.quantile(times[edges], 0.99) if len(edges) else 0.0
    edge_noun, unit = get_display_nouns(graph)[0][:-1], "duration" if graph.has_datetimes else "number"
    directions = [
        (outgoing, sent[1], received, " sent", "receiver"),
        (incoming, received[1], sent, " received", "sender"),
    ]
    if graph.undirected:
        directions = [(outgoing, sent[1], received, "", "partner")]
    for incidence, own, (before, after), suffix, neighbour in directions:
        own = own[incidence.edges]
        mean = incidence.average_values(own)
        for name, log_intervals in (
            (f"between {edge_noun}s{suffix}", mean),
            (f"since the {neighbour}'s previous {edge_noun}", incidence.average_values(before[incidence.edges])),
            (f"until the {neighbour}'s next {edge_noun}", incidence.average_values(after[incidence.edges])),
        ):
            yield Feature(f"typical time {name}", np.exp(log_intervals), unit=unit)
        variance = incidence.average_values((own - mean.repeat(incidence.edge_counts)) ** 2)
        yield Feature(f"irregularity of the time between {edge_noun}s{suffix}", np.sqrt(variance).round(6))
        for adjective, operation in (("first", np.fmin), ("last", np.fmax)):
            ages = np.maximum(end - incidence.reduce_values(operation, times[incidence.edges]), 0)
            yield Feature(f"time since the {adjective} {edge_noun}{suffix}", ages, unit=unit)


def _compute_log_intervals(incidence: IncidenceIndex, times: np.ndarray) -> np.ndarray:
    """Return (2, len(times)) float32: the log of the time from each edge to its node's previous and next distinct time.

    It is NaN where there is none. The edges of `incidence` must be in time order.
    """
    sorted_times, intervals = times[incidence.edges], np.full((2, len(times)), np.nan, np.float32)
    steps = np.diff(sorted_times, prepend=np.nan)
    steps[incidence.offsets[:-1][incidence.edge_counts > 0]] = np.nan
    is_new_event = steps != 0
    event_indices, log_steps = np.cumsum(is_new_event) - 1, np.log(np.r_[steps[is_new_event], np.nan])
    intervals[:, incidence.edges] = log_steps[event_indices], log_steps[event_indices + 1]
    return intervals
