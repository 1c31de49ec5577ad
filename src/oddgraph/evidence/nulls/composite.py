"""Null models that wrap other null models, and the matching operations on `Evidence`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from oddgraph.evidence.base import Evidence, FunctionNull, NullModel
from oddgraph.evidence.statistics import PValueStatistic, Statistic


def transform_evidence(evidence: Evidence, transform: Callable[[Statistic], Statistic], description: str) -> Evidence:
    """Apply `transform` to the observed statistic and to each replicate. `transform` must be picklable.

    `secondary_null` and `build_overdispersed` are discarded.
    """
    base = evidence.null_model
    null_model = None if base is None else FunctionNull(base.name, partial(_sample_transformed, base, transform))
    return Evidence(transform(evidence.statistic), description, null_model, evidence.notes, evidence.null_query)


def join_evidence(node_evidence: Evidence, edge_evidence: Evidence) -> Evidence:
    """Return evidence with the node p-values of `node_evidence` and the edge p-values of `edge_evidence`."""
    node_null, edge_null = node_evidence.null_model, edge_evidence.null_model
    assert node_null is not None and edge_null is not None
    name = (
        node_null.name if node_null.name == edge_null.name else f"{node_null.name} on nodes, {edge_null.name} on edges"
    )
    return Evidence(
        _join_statistics(node_evidence.statistic, edge_evidence.statistic),
        f"on nodes, {node_evidence.description}; on edges, {edge_evidence.description}",
        FunctionNull(name, partial(_sample_joint, node_null, edge_null)),
        node_evidence.notes + edge_evidence.notes,
    )


def _sample_transformed(
    base: NullModel, transform: Callable[[Statistic], Statistic], rng: np.random.Generator
) -> Statistic:
    return transform(base.sample(rng))


def _sample_joint(node_null: NullModel, edge_null: NullModel, rng: np.random.Generator) -> Statistic:
    """Sample node p-values and then, independently, edge p-values."""
    return _join_statistics(node_null.sample(rng), edge_null.sample(rng))


def _join_statistics(node_statistic: Statistic, edge_statistic: Statistic) -> Statistic:
    assert isinstance(node_statistic, PValueStatistic) and isinstance(edge_statistic, PValueStatistic)
    return replace(node_statistic, edge_pvalues=edge_statistic.edge_pvalues)
