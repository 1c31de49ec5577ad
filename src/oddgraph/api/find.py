"""`find` and `count_mappings`."""

from __future__ import annotations

import time
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any

from oddgraph._core.executors import TaskExecutor
from oddgraph.api.arguments import resolve_exclusions, resolve_shapes
from oddgraph.api.matches import build_matches
from oddgraph.api.pipeline import Pipeline, SearchTask
from oddgraph.evidence.base import Evidence
from oddgraph.evidence.builder import build_evidence, build_ranking_evidence
from oddgraph.evidence.statistics import CountStatistic
from oddgraph.graph import Graph, require_graph
from oddgraph.options.search import (
    SIGNIFICANCE_LEVEL,
    ConstraintOptions,
    EvidenceOptions,
    ExecutionOptions,
    FilterOptions,
    SearchOptions,
    StatisticOptions,
)
from oddgraph.query import Constraints, Shape, build_constraints
from oddgraph.results.matches import Match, Matches, SearchRecord
from oddgraph.search.base import SearchMethod
from oddgraph.search.connected import ConnectedSearch
from oddgraph.search.exact.counting import count_shape_mappings
from oddgraph.search.registry import get_search_method, select_search_method
from oddgraph.significance.monte_carlo import Significance
from oddgraph.significance.replicates import NullSearch, ReplicateTask

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from oddgraph.results.ranking import Ranking


def find(
    graph: Graph,
    shape: Any,
    *,
    pvalues: str | ArrayLike | None = None,
    values: str | ArrayLike | None = None,
    counts: str | ArrayLike | None = None,
    baselines: str | ArrayLike | None = None,
    population: str | ArrayLike | None = None,
    history: str | Sequence[str] | ArrayLike | None = None,
    period: str | float | None = None,
    edge_pvalues: str | ArrayLike | None = None,
    edge_values: str | ArrayLike | None = None,
    chronological: bool = ConstraintOptions.chronological,
    within: str | float | timedelta | None = None,
    keep: float | None = None,
    where: str | None = None,
    node_where: str | None = None,
    through: Iterable[Hashable] | Hashable | None = None,
    exclude: Iterable[Hashable] | Hashable | None = None,
    max_degree: int | None = None,
    edits: int = ConstraintOptions.edits,
    directed_shape: bool = False,
    statistic: str | None = None,
    alpha_max: float = StatisticOptions.alpha_max,
    top: int | None = SearchOptions.top,
    overlap: bool = SearchOptions.overlap,
    denoise: bool = StatisticOptions.denoise,
    method: str = SearchOptions.method,
    time_limit: float | None = ExecutionOptions.time_limit,
    replicates: int = ExecutionOptions.replicates,
    null: str | None = None,
    seed: int = ExecutionOptions.seed,
    threads: int | None = None,
    cluster: Any = None,
) -> Matches:
    """Find the most anomalous subgraphs of a shape, prove them the best, and test their significance.

    `shape` is a name such as ``"ring:4"`` or ``"cycle:3..6"``, a Cypher-style pattern, a NetworkX graph, or the path
    of an edge list, which follows direction if `directed_shape`.

    Evidence is a column's name or an array: `pvalues`, `values`, `counts` with `baselines` or `population`, `history`
    with `period`, `edge_pvalues` or `edge_values`. With none, it is the default ranking, combined with flow evidence
    where the shape is directed and edges have times.

    `chronological`, `within` and `keep` constrain the matched edges' times and amounts. `where`, `node_where`,
    `exclude` (IDs or a file of them) and `max_degree` keep edges and nodes out of matches. Every match contains at
    least one node of `through` (an ID or a list), and `edits` is how many of the shape's edges may be absent.

    The `top` matches (None for all) share no node unless `overlap`. Each gets a p-value from `replicates` samples of a
    null model that suits the evidence, and for a count statistic a second one that allows for overdispersion. At
    `time_limit` seconds the best so far are returned with ``complete=False``.
    """
    arguments = dict(locals())
    require_graph(graph, "find")
    search_options, statistic_options = (
        SearchOptions.from_arguments(arguments),
        StatisticOptions.from_arguments(arguments),
    )
    method_class = get_search_method(method)
    pipeline = Pipeline(graph, ExecutionOptions.from_arguments(arguments))
    shapes = resolve_shapes(shape, directed_shape, graph.undirected)
    filters = resolve_exclusions(graph, FilterOptions.from_arguments(arguments))
    evidence_options, ranking = EvidenceOptions.from_arguments(arguments), None
    uses_ranking = statistic != "none" and evidence_options.is_empty
    is_temporal = graph.times is not None and any(query.directed for query in shapes)
    uses_flow = uses_ranking and is_temporal and method_class.supports_edge_evidence
    constraints = build_constraints(graph, shapes, filters, ConstraintOptions.from_arguments(arguments), uses_flow)

    if not uses_ranking:
        evidence = build_evidence(graph, shapes, constraints, evidence_options, statistic_options)
    else:
        from oddgraph.api.rank import rank

        ranking = rank(graph, seed=seed)
        if pipeline.limit.is_expired:
            return pipeline.make_timeout_result(ranking)
        if uses_flow:
            from oddgraph.evidence.flow.evidence import build_flow_evidence

            evidence = build_flow_evidence(graph, shapes, constraints, statistic_options, ranking.scores)
        else:
            evidence = build_ranking_evidence(graph, ranking.scores, statistic_options)
    return _search_and_test(pipeline, shapes, constraints, evidence, search_options, ranking)


def count_mappings(graph: Graph, shape: Any, *, directed_shape: bool = False, threads: int | None = None) -> int:
    """Count the injective maps from a shape's nodes to the graph's nodes under which every shape edge has a graph edge.

    Automorphisms count separately: a triangle has six mappings of ``ring:3``. Parallel edges add none, and the mapped
    nodes may have further edges among them. `shape` is anything that `find` takes, and a size range gives the total.
    """
    require_graph(graph, "count_mappings")
    shapes = resolve_shapes(shape, directed_shape, graph.undirected)
    return count_shape_mappings(graph, shapes, ExecutionOptions(threads=threads).threads)


def _search_and_test(
    pipeline: Pipeline,
    shapes: tuple[Shape, ...],
    constraints: Constraints,
    evidence: Evidence,
    options: SearchOptions,
    ranking: Ranking | None,
) -> Matches:
    """Return the best matches, with p-values if `evidence` has a null model and replicates were requested."""
    graph, limit, start_time = pipeline.graph, pipeline.limit, time.monotonic()
    method_class = select_search_method(options.method, shapes, evidence.statistic, options.overlap)
    create_method = partial(method_class, graph, top=options.top, overlap=options.overlap)
    method = None if limit.is_expired else create_method(shapes, constraints)
    if method is None or limit.is_expired:
        return pipeline.make_timeout_result(ranking)
    method.compile_kernels(evidence.statistic)
    null_model, null_searches = evidence.null_model if pipeline.options.replicates else None, []
    if null_model is not None:
        null_searches.append(
            NullSearch(create_method(*evidence.null_query) if evidence.null_query else method, null_model)
        )

    task = SearchTask(null_searches, method, evidence.statistic)
    with pipeline.start_executor(task) as executor:
        deadline = limit.deadline - (pipeline.get_reserved_seconds() if null_searches else 0)
        result = pipeline.run_search(task, shapes, constraints, deadline, overlap=options.overlap, executor=executor)
        seconds = time.monotonic() - start_time
        matches = build_matches(graph, result.mappings, evidence.statistic)
        notes = constraints.notes + evidence.notes + (() if result.complete else (method.incomplete_note,))
        notes += result.notes
        if null_searches and matches:
            matches, test_notes = _test_matches(pipeline, executor, method, evidence, matches, result.test_scores)
            notes += test_notes
    if null_searches and matches and method.is_exact:
        notes += _test_secondary_null(pipeline, method, evidence, matches[0], result.test_scores[0])

    name = shapes[0].name if len(shapes) == 1 else f"{shapes[0].name} to {shapes[-1].name}"
    return Matches(
        graph,
        matches,
        complete=result.complete,
        upper_bound=result.upper_bound,
        statistic=evidence.statistic.name,
        evidence=evidence.description,
        null=None if null_model is None else null_model.name,
        occurs=result.occurs,
        searches=(SearchRecord(name, result.complete, result.upper_bound, seconds),),
        notes=notes,
        ranking=ranking,
        is_filtered=constraints.is_restrictive,
    )


def _test_matches(
    pipeline: Pipeline,
    executor: TaskExecutor,
    method: SearchMethod,
    evidence: Evidence,
    matches: tuple[Match, ...],
    scores: list[float],
) -> tuple[tuple[Match, ...], tuple[str, ...]]:
    """Return `matches` with the p-values of `scores`, and notes. `executor` runs the replicates of the null model."""
    overdispersed, notes = None, []
    if evidence.build_overdispersed is not None:
        overdispersed = _test_overdispersed(pipeline, method, evidence.build_overdispersed(), matches)
        notes = [f"For the overdispersed p-values: {note[0].lower()}{note[1:]}" for note in overdispersed.notes]
    significance = pipeline.test_scores(executor, scores)
    matches = significance.annotate_matches(matches)
    if isinstance(evidence.statistic, CountStatistic):
        results = zip(matches, (overdispersed or significance).p_values, strict=True)
        matches = tuple(replace(match, p_value_overdispersed=p_value) for match, p_value in results)
    return matches, (*significance.notes, *notes)


def _test_overdispersed(
    pipeline: Pipeline, method: SearchMethod, evidence: Evidence, matches: Sequence[Match]
) -> Significance:
    """Test the scores of `matches` under `evidence`, in at most half of the remaining time."""
    assert evidence.null_model is not None
    scores = [evidence.statistic.compute_score(match.node_numbers) for match in matches]
    if isinstance(method, ConnectedSearch):  # A replicate gets less effort than the search that found `matches`.
        replicated_score = method.find_best_score(evidence.statistic, deadline=pipeline.limit.deadline) or 0.0
        scores = [min(score, max(replicated_score, 0.0)) for score in scores]
    with pipeline.start_executor(ReplicateTask([NullSearch(method, evidence.null_model)])) as executor:
        return pipeline.test_scores(replace(executor, deadline=(time.monotonic() + executor.deadline) / 2), scores)


def _test_secondary_null(
    pipeline: Pipeline, method: SearchMethod, evidence: Evidence, best: Match, score: float
) -> tuple[str, ...]:
    """Return a note with the p-value of `score` under the secondary null model, if `best` is not significant."""
    if (null_model := evidence.secondary_null) is None or (best.p_value or 0) <= SIGNIFICANCE_LEVEL:
        return ()
    significance = pipeline.test_scores_against([NullSearch(method, null_model)], [score])
    if significance.notes or (p_value := significance.p_values[0]) is None:
        return ()
    return (f"Under the null {null_model.name}, the best match would have p = {p_value:.3g}.",)
