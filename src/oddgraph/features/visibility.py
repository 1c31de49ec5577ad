"""Removes the feature values that the input cannot show."""

from dataclasses import replace

import numpy as np

from oddgraph.features.feature import Feature
from oddgraph.graph import Graph

_MIN_LISTED_ACCOUNTS = 20  # fewer have too few peers, so that only their counterparties can be compared


def mask_external_nodes(graph: Graph, features: list[Feature], edge_counts: np.ndarray) -> list[Feature]:
    """Return the `features` of one edge direction with NaN for the external nodes that they do not describe.

    If a node's entry of `edge_counts` is 0, its edges of that direction are unseen, not absent. The edges of an outside
    node, or of an external node with one partner, are all rows of one listed account, and would count twice.
    """
    if graph.is_external is None or graph.is_outside is None or not graph.is_external.any():
        return features
    has_peers = np.count_nonzero(~graph.is_external) >= _MIN_LISTED_ACCOUNTS
    is_dependent = graph.is_external & (graph.degree <= 1) if has_peers else graph.is_outside
    is_masked = is_dependent | (graph.is_external & (edge_counts == 0))
    return [replace(feature, values=np.where(is_masked, np.nan, feature.values)) for feature in features]


def mask_unobserved_values(graph: Graph, feature: Feature) -> Feature:
    """Return `feature`, which relates a node's incoming and outgoing edges, with NaN where it has no meaning.

    Only some of an external node's edges are visible, and nothing is passed on along undirected edges.
    """
    if graph.undirected and feature.family == "passing":
        return replace(feature, values=np.full(graph.n_nodes, np.nan))
    if graph.is_external is None or not graph.is_external.any():
        return feature
    return replace(feature, values=np.where(graph.is_external, np.nan, feature.values))
