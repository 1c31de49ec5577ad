"""A scan of timed edges: each typology's search, its null replicates, and the verified cases."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from oddgraph._core import InputError, format_count, format_option, show_progress
from oddgraph._core.cancellation import run_cancellable
from oddgraph._core.deadline import TIME_LIMIT_HINT, TimeLimit
from oddgraph._core.executors import start_executor
from oddgraph.cases.ledger import Ledger
from oddgraph.cases.selection import Finding, FindingBuilder, remove_overlaps
from oddgraph.cases.typologies.base import TypologySearch
from oddgraph.cases.typologies.registry import SEARCHES
from oddgraph.graph import Graph
from oddgraph.options.scan import CONNECTION_TYPOLOGIES, MONEY_TYPOLOGIES, ScanOptions
from oddgraph.options.search import ExecutionOptions
from oddgraph.results.matches import SearchRecord
from oddgraph.significance.false_discovery import TAIL_SIZE, convert_to_p_and_q, estimate_null_counts

NULL_NAME = "each typology's own"
_MIN_REPLICATES, _MAX_REPLICATES = 2, 9
_REPLICATE_ROW_COUNT = 200_000  # the default replicates hold about this many rows in all
_MIN_EXCLUDED_EVIDENCE = 5.0  # the rows of stronger findings are in no replicate, where they would hide weaker ones
_MAX_NULL_CANDIDATES = 10 * TAIL_SIZE  # returned for each replicate and search


def select_searches(graph: Graph, options: ScanOptions) -> tuple[list[TypologySearch], tuple[str, ...]]:
    """Return the searches for the requested typologies that suit `graph`, and a note on each that does not.

    Raises InputError if `options` names only typologies that the graph cannot have.
    """
    requested = options.get_typologies()
    searches = [search for search in SEARCHES if not set(search.typologies).isdisjoint(requested)]
    suitable = [search for search in searches if search.find_missing_input(graph) is None]
    covered = {name for search in suitable for name in search.typologies}
    if options.typologies is None:  # Payments are not searched for connection typologies, nor logs for money.
        irrelevant = CONNECTION_TYPOLOGIES if graph.amounts is not None else MONEY_TYPOLOGIES * bool(graph.roles.port)
        requested = tuple(name for name in requested if name not in (*irrelevant, "shared-identifier"))
    skipped: dict[str, list[str]] = {}  # the typologies, by the input that they need
    for search in searches:
        for name in search.typologies:
            if name in requested and name not in covered:
                skipped.setdefault(str(search.find_missing_input(graph)), []).append(name)
                covered.add(name)  # Two searches may lack the same typology.
    notes = tuple(
        f"Without {needed}, this scan cannot look for {', '.join(names)}." for needed, names in skipped.items()
    )
    if not suitable and options.typologies is not None:
        raise InputError(" ".join([*notes, f"Change {format_option('typologies')}."]))
    return suitable, notes


def find_findings(
    ledger: Ledger,
    searches: Sequence[TypologySearch],
    options: ScanOptions,
    node_pvalues: np.ndarray | None,
    limit: TimeLimit,
) -> tuple[list[Finding], list[SearchRecord]]:
    """Run `searches` until `limit` expires. Return the distinct findings, best first, and a record of each search."""
    builder, requested = FindingBuilder(ledger, node_pvalues, options.top), options.get_typologies()
    findings: list[Finding] = []
    records = []
    for index, search in enumerate(searches):
        start_time, is_complete, found = time.monotonic(), not limit.is_expired, list[Finding]()
        if is_complete and len(ledger):
            candidates = run_cancellable(lambda _: search.find_candidates(ledger, options), "Searching for cases")  # noqa: B023
            found = [item for item in builder.build_findings(candidates, index) if item.scheme.typology in requested]
        findings += found
        upper_bound = max((finding.score for finding in found), default=0.0) if is_complete else np.inf
        name = ", ".join(name for name in search.typologies if name in requested)
        records.append(SearchRecord(name, is_complete, upper_bound, time.monotonic() - start_time))
    return remove_overlaps(findings, len(ledger)), records


@dataclass(frozen=True, eq=False)
class NullTask:
    """What the replicates of a scan share."""

    ledger: Ledger
    searches: Sequence[TypologySearch]
    options: ScanOptions


def run_replicates(
    task: NullTask, findings: Sequence[Finding], execution: ExecutionOptions, limit: TimeLimit
) -> tuple[list[list[np.ndarray]], tuple[str, ...]]:
    """Return the strongest null evidence by replicate and search, and a note if `limit` stopped the replicates."""
    count = task.options.replicates
    if count is None:
        count = int(np.clip(_REPLICATE_ROW_COUNT // len(task.ledger), _MIN_REPLICATES, _MAX_REPLICATES))
        # Replicates can only raise the q-values of an empty null sample, so few are needed if none of those is small.
        best_cases = attach_significance(findings, [[np.empty(0)] * len(task.searches)])
        count = count if any(finding.is_significant for finding in best_cases) else _MIN_REPLICATES
    is_ordinary = np.ones(len(task.ledger), bool)
    for finding in findings:
        is_ordinary[finding.rows["all"]] &= finding.evidence <= _MIN_EXCLUDED_EVIDENCE
    task = replace(task, ledger=task.ledger.select_rows(is_ordinary))
    replicates: list[list[np.ndarray]] = []
    with (
        start_executor(task, deadline=limit.deadline, threads=execution.threads, cluster=execution.cluster) as executor,
        show_progress("Testing significance", count) as update_progress,
    ):
        for future in [executor.submit(_run_replicate, execution.seed, index) for index in range(count)]:
            if (evidence := executor.wait_for_result(future)) is None:
                break
            replicates.append(evidence)
            update_progress(len(replicates))
    consequence = "" if replicates else ", so it is undecided whether the cases could be chance"
    note = f"Only {len(replicates):,} of {format_count(count, 'replicate')} finished in time{consequence}."
    return replicates, () if len(replicates) == count else (f"{note} {TIME_LIMIT_HINT}",)


def attach_significance(findings: Sequence[Finding], replicates: Sequence[Sequence[np.ndarray]]) -> list[Finding]:
    """Return `findings` with their p-values and q-values. `replicates` is the result of `run_replicates`."""
    evidence = np.array([finding.evidence for finding in findings])
    search_indices = np.array([finding.search_index for finding in findings])
    null_counts = np.zeros(len(findings))
    for index, samples in enumerate(zip(*replicates, strict=True)):
        null_counts[search_indices == index] = estimate_null_counts(evidence[search_indices == index], samples)
    results = zip(findings, *convert_to_p_and_q(len(replicates[0]) * null_counts), strict=True)
    return [replace(finding, p_value=float(p), q_value=float(q)) for finding, p, q in results]


def _run_replicate(
    task: NullTask, seed: int, index: int, *, deadline: float, stop_flag: np.ndarray
) -> list[np.ndarray] | None:
    """Return each search's strongest evidence in the replicate `index`, or None if it was stopped."""
    rng, samples, results = np.random.default_rng([seed, index]), {}, []
    for search in task.searches:
        if stop_flag[0] or time.monotonic() >= deadline:
            return None
        evidence = np.empty(0)
        if len(task.ledger):
            if search.sample_null not in samples:
                samples[search.sample_null] = search.sample_null(task.ledger, rng)
            evidence = search.find_candidates(samples[search.sample_null], task.options).evidence
        results.append(np.sort(evidence)[-_MAX_NULL_CANDIDATES:])
    return results
