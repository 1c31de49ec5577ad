"""Selects the flow model for a query, and wraps it as `Evidence`."""

from dataclasses import replace
from functools import partial

import numpy as np

from oddgraph._core import InputError, format_option, make_unknown_name_error
from oddgraph.evidence.base import Evidence, get_pvalues
from oddgraph.evidence.builder import PVALUE_STATISTICS, build_ranking_evidence
from oddgraph.evidence.flow.models import BurstModel, FlowFeatures, FlowModel, PassThroughModel, build_flow_features
from oddgraph.evidence.nulls.composite import transform_evidence
from oddgraph.evidence.statistics import FlowStatistic, PValueStatistic, Statistic
from oddgraph.graph import Graph, find_isolated_nodes
from oddgraph.options.search import StatisticOptions
from oddgraph.query import Constraints, Shape


def build_flow_evidence(
    graph: Graph,
    shapes: tuple[Shape, ...],
    constraints: Constraints,
    options: StatisticOptions,
    node_scores: np.ndarray | None = None,
) -> Evidence:
    """Return the evidence in the times and amounts of the edges, and in the `node_scores` of a ranking.

    The default statistic, "flow", sums log likelihood ratios. A p-value statistic gets a p-value for each edge.
    `constraints` is the result of `exclude_reversals`, which the search must use too.
    """
    statistic_name = options.statistic or "flow"
    if statistic_name not in ("flow", *PVALUE_STATISTICS):
        raise make_unknown_name_error(
            "statistic for flow evidence", statistic_name, ("flow", *PVALUE_STATISTICS, "none")
        )
    if options.null is not None:
        raise InputError(
            f"Flow evidence has one null of its own. Leave out {format_option('null')}, or name other evidence."
        )
    if graph.times is None or np.isnan(graph.times).all():
        raise InputError(f"Flow evidence needs times. Name their column with {format_option('time')}.")
    node_pvalues = compute_node_pvalues(graph, node_scores, options)
    model = _fit_model(build_flow_features(graph, constraints, node_pvalues), shapes)
    description, notes = describe_flow_evidence(graph, node_pvalues)
    evidence = Evidence(model.observed, description, model, notes, relax_query(model, shapes, constraints))
    if statistic_name == "flow":
        return evidence
    node_statistic = PValueStatistic(statistic_name, node_pvalues, alpha_max=options.alpha_max)
    transform = partial(_convert_to_pvalues, node_statistic, np.sort(_compute_edge_scores(model.observed)))
    return transform_evidence(evidence, transform, description)


def compute_node_pvalues(
    graph: Graph, scores: np.ndarray | None, options: StatisticOptions | None = None
) -> np.ndarray | None:
    """Return the empirical p-values of a ranking's `scores`, denoised if `options` requests it.

    Returns None if all non-isolated nodes have the same score.
    """
    if scores is None:
        return None
    ranked_scores = scores[~find_isolated_nodes(graph.source, graph.target, graph.n_nodes)]
    if (ranked_scores == ranked_scores[:1]).all():
        return None
    options = replace(options or StatisticOptions(), statistic="fisher")
    return get_pvalues(build_ranking_evidence(graph, scores, options).statistic)


def relax_query(
    model: FlowModel, shapes: tuple[Shape, ...], constraints: Constraints
) -> tuple[tuple[Shape, ...], Constraints]:
    """Return the query that a replicate of `model` searches.

    A permuted pair no longer corresponds to the times and amounts of its edges, so the conditions and constraints on
    those are removed. That can only increase a replicate's best score, so the p-values are conservative.
    """
    within = constraints.within if isinstance(model, BurstModel) else None
    relaxed_shapes = tuple(replace(shape, conditions=()) for shape in shapes)
    return relaxed_shapes, replace(constraints, chronological=False, within=within, keep=None)


def describe_flow_evidence(graph: Graph, node_pvalues: np.ndarray | None) -> tuple[str, tuple[str, ...]]:
    """Return the `description` and the `notes` of flow evidence on `graph`."""
    inputs = "timing and new pairs" if graph.amounts is None else "timing, amounts and new pairs"
    description = f"flow ({inputs})" + ("" if node_pvalues is None else ", with the ranking of the nodes")
    currency_note = (
        "Amounts are compared only within one currency, so a change of currency is scored on its timing alone. "
        f"Convert them with {format_option('rates')}."
    )
    return description, () if graph.amounts is None or graph.currencies is None else (currency_note,)


def _fit_model(features: FlowFeatures, shapes: tuple[Shape, ...]) -> FlowModel:
    """Fit a `BurstModel` if in each shape all directed edges share a head, or a tail, and else a `PassThroughModel`."""
    edge_lists = [[(edge.tail, edge.head) for edge in shape.edges if edge.directed] for shape in shapes]
    for is_fan_in in (True, False):
        centres = [{head if is_fan_in else tail for tail, head in edges} for edges in edge_lists]
        if max(map(len, edge_lists)) > 1 and all(len(nodes) == 1 for nodes in centres):
            return BurstModel.fit(features, is_fan_in=is_fan_in)
    has_two_cycle = any((head, tail) in edges for edges in map(set, edge_lists) for tail, head in edges)
    return PassThroughModel.fit(features, allow_returns=has_two_cycle)


def _convert_to_pvalues(node_statistic: PValueStatistic, sorted_scores: np.ndarray, statistic: Statistic) -> Statistic:
    """Add a p-value for each edge to `node_statistic`: the fraction of `sorted_scores` at or above its score."""
    ranks = len(sorted_scores) - np.searchsorted(sorted_scores, _compute_edge_scores(statistic))
    edge_pvalues = np.maximum(ranks, 1) / len(sorted_scores)
    return replace(node_statistic, edge_pvalues=edge_pvalues, edge_times=statistic.edge_times)


def _compute_edge_scores(statistic: Statistic) -> np.ndarray:
    """Return each edge's term, plus half of the largest pair gain at each of its endpoints."""
    assert isinstance(statistic, FlowStatistic)
    terms = statistic.terms
    source_gains, target_gains = np.zeros((2, len(terms.edge)))
    np.maximum.at(source_gains, terms.pair_edges, terms.pair_gains)
    np.maximum.at(target_gains, np.repeat(np.arange(len(terms.edge)), np.diff(terms.pair_offsets)), terms.pair_gains)
    return terms.edge + (source_gains + target_gains) / 2
