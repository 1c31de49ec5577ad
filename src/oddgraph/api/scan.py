"""`scan`: from a graph to a short list of cases, without a query.

On timed edges it searches each typology that suits the data, and tests the cases. Without times it searches dense
shapes among the nodes that rank as anomalous, and so generates the queries that Zhang et al. (AnomalyMaxQ) leave to
future work.
"""

import math
import time
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np

from oddgraph._core import InputError, format_count, format_option, show_progress
from oddgraph._core.deadline import TIME_LIMIT_HINT
from oddgraph.api.arguments import resolve_exclusions
from oddgraph.api.pipeline import Pipeline, SearchTask
from oddgraph.api.rank import rank
from oddgraph.api.recording import count_dismissed_cases, record_cases
from oddgraph.cases import timed, untimed
from oddgraph.cases.ledger import build_ledger
from oddgraph.cases.matches import convert_finding
from oddgraph.cases.selection import select_cases
from oddgraph.cases.verification import CaseVerifier
from oddgraph.detectors.base import BaseDetector, Detector
from oddgraph.detectors.registry import DEFAULT_DETECTOR
from oddgraph.evidence.flow.evidence import compute_node_pvalues
from oddgraph.evidence.statistics import PValueStatistic
from oddgraph.graph import Graph, require_graph
from oddgraph.io import require_flow_columns
from oddgraph.io.known import read_known_labels
from oddgraph.options.scan import ScanOptions
from oddgraph.options.search import ConstraintOptions, ExecutionOptions, FilterOptions, SearchOptions
from oddgraph.query import Constraints, build_constraints, parse_shape
from oddgraph.results.matches import Matches, NullSample, SearchRecord
from oddgraph.search.base import SearchResult
from oddgraph.search.registry import get_search_method
from oddgraph.store import CaseStore

_MATCHES_PER_CASE = 2  # searched for each requested case, since several matches often expand into one case


def scan(
    graph: Graph,
    *,
    top: int = ScanOptions.top,
    typologies: str | Sequence[str] | None = None,
    threshold: float | None = None,
    detector: str | Detector = DEFAULT_DETECTOR,
    known: Any = None,
    store: CaseStore | str | PathLike[str] | None = None,
    include_dismissed: bool = False,
    where: str | None = None,
    node_where: str | None = None,
    exclude: Iterable[Hashable] | Hashable | None = None,
    max_degree: int | None = None,
    time_limit: float | None = ExecutionOptions.time_limit,
    replicates: int | None = None,
    seed: int = ExecutionOptions.seed,
    threads: int | None = None,
    cluster: Any = None,
) -> Matches:
    """Find the `top` cases in a graph: the significant ones, best first, and then the best leads.

    With times and amounts, cases are money-laundering schemes. With times alone they are attacks in a connection log.
    `typologies` selects some of either, and `threshold` is the amount that structuring stays below. Without times, or
    in an undirected graph, cases are rings, stars, cliques and bipartite blocks of anomalous nodes. The result's
    `notes` say what was not searched.

    `detector` and `known` rank the nodes, as in `rank`. `where`, `node_where`, `exclude` and `max_degree` are as in
    `find`.

    With a `store`, each case gets its `case_id`, `status` and `verdict`. Dismissed cases that have not changed
    materially are left out, unless `include_dismissed`, and do not count towards `top`. The verdicts add to `known`.

    On timed edges each case gets a family-wise `p_value` and a false discovery rate, `q_value`, from `replicates` null
    samples. All steps share one `time_limit` in seconds, at which the cases so far are returned with
    ``complete=False``.
    """
    arguments = dict(locals())
    require_graph(graph, "scan")
    require_flow_columns(graph)
    options = ScanOptions.from_arguments(arguments)
    pipeline = Pipeline(graph, ExecutionOptions.from_arguments(arguments | {"replicates": replicates or 0}))
    filters = resolve_exclusions(graph, FilterOptions.from_arguments(arguments))
    missing_flow = untimed.explain_missing_flow(graph)
    constraints = build_constraints(
        graph, parse_shape("path:2"), filters, ConstraintOptions(), uses_flow=not missing_flow
    )
    if missing_flow and (typologies is not None or threshold is not None):
        option = format_option("threshold" if typologies is None else "typologies")
        raise InputError(f"{missing_flow}, so a scan cannot follow money or events. Leave out {option}.")
    if store is not None:
        store = store if isinstance(store, CaseStore) else CaseStore(store)
        if isinstance(detector, str | BaseDetector):
            known = _add_verdicts(graph, known, store, uses_dismissed=not missing_flow)
    searched_count = top if store is None else top + count_dismissed_cases(store)
    ranking = rank(graph, detector, known=known, seed=seed)
    if pipeline.limit.is_expired:
        return pipeline.make_timeout_result(ranking)
    node_pvalues = compute_node_pvalues(graph, ranking.scores)
    scan_edges = _scan_untimed_edges if missing_flow else _scan_timed_edges
    cases = scan_edges(pipeline, constraints, replace(options, top=searched_count, store=None), node_pvalues)
    if store is not None:
        cases = record_cases(cases, store, top, include_dismissed)
    self_loop_notes = _describe_unusable_rows(graph.source == graph.target, "from a node to itself")
    notes = (*self_loop_notes, *cases.notes, *_describe_timeouts(cases.searches))
    if omitted_count := cases.significant_count - sum(case.is_significant for case in cases):
        notes += (f"{format_count(omitted_count, 'more significant case')} did not fit in {format_option('top')}.",)
    return replace(cases, ranking=ranking, notes=notes, item_noun="case")


def _add_verdicts(graph: Graph, known: Any, store: CaseStore, *, uses_dismissed: bool) -> Any:
    """Return `known` with the verdicts of `store` on the nodes that it does not label.

    Without times the ranking is the only evidence, so a dismissed node's low rank would hide its other cases.
    """
    verdicts = {node: label for node, label in store.get_known(graph).items() if label or uses_dismissed}
    if not verdicts:
        return known
    labels, stored_labels = read_known_labels(graph, known), read_known_labels(graph, verdicts)
    return labels._replace(values=np.where(labels.values >= 0, labels.values, stored_labels.values))


def _scan_timed_edges(
    pipeline: Pipeline, constraints: Constraints, options: ScanOptions, node_pvalues: np.ndarray | None
) -> Matches:
    graph = pipeline.graph
    assert graph.times is not None
    searches, scope_notes = timed.select_searches(graph, options)
    is_usable = constraints.get_edge_mask(graph)
    ledger = build_ledger(graph, is_usable)
    findings, records = timed.find_findings(ledger, searches, options, node_pvalues, pipeline.limit)
    notes = (*constraints.notes, *_describe_unusable_rows(np.isnan(graph.times), "with no time"), *scope_notes)
    if graph.amounts is not None and graph.currencies is not None:
        notes += (f"Money is not followed across a change of currency. Convert it with {format_option('rates')}.",)
    is_tested, replicates = bool(findings) and options.replicates != 0, list[list[np.ndarray]]()
    if is_tested:
        task = timed.NullTask(ledger, searches, options)
        replicates, replicate_notes = timed.run_replicates(task, findings, pipeline.options, pipeline.limit)
        notes += replicate_notes
    if replicates:
        findings = timed.attach_significance(findings, replicates)

    selected, verifier = select_cases(findings, options.top), CaseVerifier(graph, is_usable)
    best_evidence = np.array([np.concatenate(replicate).max(initial=-np.inf) for replicate in replicates])
    matches = []
    for finding in selected:
        sample = NullSample(tuple((best_evidence + finding.score - finding.evidence).tolist()), -math.inf, math.inf)
        match = convert_finding(finding, ledger, verifier, node_pvalues)
        matches.append(replace(match, null_sample=sample if is_tested else None))
    return Matches(
        graph,
        tuple(matches),
        complete=all(record.complete for record in records),
        upper_bound=max(record.upper_bound for record in records),
        statistic="log odds",
        evidence="timing and new pairs" if graph.amounts is None else "timing, amounts and new pairs",
        null=timed.NULL_NAME if is_tested else None,
        occurs=bool(matches) or (False if all(record.complete for record in records) else None),
        searches=tuple(records),
        notes=notes,
        significant_count=sum(finding.is_significant for finding in findings),
    )


def _scan_untimed_edges(
    pipeline: Pipeline, constraints: Constraints, options: ScanOptions, node_pvalues: np.ndarray | None
) -> Matches:
    graph = pipeline.graph
    pvalues = np.ones(graph.n_nodes) if node_pvalues is None else node_pvalues
    statistic = PValueStatistic("fisher", pvalues)
    results, records = _run_queries(pipeline, constraints, statistic, _MATCHES_PER_CASE * options.top)
    seed_matches = [mapping for result in results for mapping in result.mappings]
    cases = untimed.build_cases(graph, constraints, node_pvalues, seed_matches, options.top)
    is_complete, occurs = all(result.complete for result in results), {result.occurs for result in results}
    return Matches(
        graph,
        cases,
        complete=is_complete,
        # The bounds in `results` apply to seed matches, whose scores are not comparable with those of `cases`.
        upper_bound=max((case.score for case in cases), default=0.0) if is_complete else math.inf,
        statistic="log odds",
        evidence="the ranking of the nodes",
        occurs=True if True in occurs else None if None in occurs else False,
        searches=tuple(records),
        notes=(
            *constraints.notes,
            *untimed.describe_scope(graph, node_pvalues),
            *(note for result in results for note in result.notes),
        ),
    )


def _run_queries(
    pipeline: Pipeline, constraints: Constraints, statistic: PValueStatistic, top: int
) -> tuple[list[SearchResult], list[SearchRecord]]:
    """Search each seed shape in an equal part of the remaining time, so that a slow one cannot starve the others."""
    results, records = [], []
    reserved_seconds, shape_count = pipeline.get_reserved_seconds(), len(untimed.SEED_SHAPES)
    with show_progress("Searching for cases", shape_count) as update_progress:
        for index, shape_name in enumerate(untimed.SEED_SHAPES):
            result, start_time = SearchResult((), complete=False, upper_bound=math.inf, occurs=None), time.monotonic()
            if not pipeline.limit.is_expired:
                shapes = parse_shape(shape_name)
                method_class = get_search_method(SearchOptions.method)
                method = method_class(pipeline.graph, shapes, constraints, top=top, overlap=False)
                method.compile_kernels(statistic)
                now = time.monotonic()
                deadline = now + (pipeline.limit.deadline - reserved_seconds - now) / (shape_count - index)
                result = pipeline.run_search(SearchTask((), method, statistic), shapes, constraints, deadline)
            results.append(result)
            records.append(SearchRecord(shape_name, result.complete, result.upper_bound, time.monotonic() - start_time))
            update_progress(index + 1)
    return results, records


def _describe_timeouts(records: Sequence[SearchRecord]) -> tuple[str, ...]:
    shape_names = ", ".join(record.shape for record in records if not record.complete)
    hint = f"{TIME_LIMIT_HINT} Or exclude hubs with {format_option('max_degree')}."
    return (f"The time ran out while searching {shape_names}. {hint}",) if shape_names else ()


def _describe_unusable_rows(is_unusable: np.ndarray, qualifier: str) -> tuple[str, ...]:
    row_count = int(is_unusable.sum())
    return (f"{format_count(row_count, 'row')} {qualifier} cannot be in a case.",) if row_count else ()
