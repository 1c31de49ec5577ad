"""`find_hotspots`."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING, Any, cast

from oddgraph._core.deadline import TimeLimit
from oddgraph._core.executors import start_executor
from oddgraph.evidence.statistics import CountStatistic
from oddgraph.graph import Graph, require_graph
from oddgraph.hotspots.clusters import Cluster
from oddgraph.hotspots.results import build_hotspots
from oddgraph.hotspots.scans import ScanData, build_scan_data
from oddgraph.hotspots.windows import WindowSearch, describe_limits, prepare_search, resolve_window_options
from oddgraph.io.maps.geography import attach_coordinates
from oddgraph.options.hotspots import (
    DEFAULT_REPLICATES,
    DEFAULT_TIME_LIMIT_SECONDS,
    HotspotTestOptions,
    MapOptions,
    WindowOptions,
)
from oddgraph.options.search import ExecutionOptions, SearchOptions, StatisticOptions
from oddgraph.results.hotspots import Hotspot, Hotspots
from oddgraph.results.matches import SearchRecord
from oddgraph.significance.monte_carlo import Significance, run_monte_carlo_test
from oddgraph.significance.replicates import BlockTask

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_WEIGHTED_SCORE_TOLERANCE = 1e-4  # replicates add weighted counts in float32, and a tie must count as an exceedance


def find_hotspots(
    graph: Graph,
    *,
    window: str | None = None,
    counts: str | ArrayLike | None = None,
    population: str | ArrayLike | None = None,
    baselines: str | ArrayLike | None = None,
    controls: str | ArrayLike | None = None,
    strata: Any = None,
    pvalues: str | ArrayLike | None = None,
    values: str | ArrayLike | None = None,
    max_population: float | None = WindowOptions.max_population,
    max_size: int | None = None,
    neighbour_count: int | None = None,
    penalty: bool | None = None,
    space_time: str | None = None,
    max_duration: int | None = None,
    period: str | float | timedelta | None = None,
    tail: str = HotspotTestOptions.tail,
    statistic: str | None = None,
    alpha_max: float = StatisticOptions.alpha_max,
    top: int | None = SearchOptions.top,
    replicates: int = DEFAULT_REPLICATES,
    null: str | None = None,
    overdispersion: bool = HotspotTestOptions.overdispersion,
    seed: int = ExecutionOptions.seed,
    time_limit: float | None = DEFAULT_TIME_LIMIT_SECONDS,
    threads: int | None = None,
    cluster: Any = None,
) -> Hotspots:
    """Find the regions with the most unusual rates, in space or in space and time, and test their significance.

    `window` is "circle", "ellipse", "flexible" or "connected". The default is "connected" if the graph has edges, and
    otherwise "circle". A cluster has at most the share `max_population` of the population and `max_size` nodes, and
    lies among the `neighbour_count` nodes nearest its centre. `penalty` turns the penalty on sprawl on or off.

    The data is `counts` with one of `population`, `baselines` (expected counts) and `controls`, or else `pvalues` or
    `values`. Each is a column's name or an array. `strata` adjusts for covariates: it names their columns, or is a
    table with a row for each node and stratum. `tail` is "high", "low" or "both".

    `space_time` is "prospective" or "retrospective", for clusters of up to `max_duration` periods. `period`, such as
    "7d", groups dates into periods. Timed cases without a population select the space-time permutation model.

    The `top` clusters (None for all) share no node. Each gets a p-value from `replicates` samples of the null model
    and, for counts, a second one that allows for `overdispersion`.
    """
    arguments = dict(locals())
    require_graph(graph, "find_hotspots")
    for options_class in (HotspotTestOptions, SearchOptions):
        options_class.from_arguments(arguments)
    execution, limit = ExecutionOptions.from_arguments(arguments), TimeLimit(time_limit)
    options, read_note_count = WindowOptions.from_arguments(arguments), len(graph.notes)
    if graph.geography is None:
        graph = attach_coordinates(graph, MapOptions())
    options = resolve_window_options(graph, options)
    window = str(options.window)
    data, start_time = build_scan_data(graph, arguments), time.monotonic()
    description = data.describe_scan()

    has_counts = isinstance(data.get_statistic(0), CountStatistic)
    search = prepare_search(graph, options, description.weights, description.min_count, has_counts)
    result = search.find_clusters(data.get_statistic, description.window_count, top, lambda: limit.deadline)
    seconds = time.monotonic() - start_time
    found = zip(build_hotspots(graph, result.clusters, window, data.get_statistic), result.clusters, strict=True)
    hotspots: Sequence[Hotspot] = [data.annotate_hotspot(hotspot, cluster.window) for hotspot, cluster in found]
    notes = (*(() if window == "connected" else graph.notes[read_note_count:]), *description.notes, *result.notes)

    null_name = description.null_name if replicates else None
    if hotspots and null_name is not None:
        scores = [cluster.test_score for cluster in result.clusters]
        significance = _test_scores(data, search, scores, execution, limit)
        hotspots, notes = cast(Sequence[Hotspot], significance.annotate_matches(hotspots)), notes + significance.notes
        if overdispersion and hotspots[0].observed is not None:
            second = _test_overdispersed(data, search, result.clusters, execution, limit)
            pairs = zip(hotspots, (second or significance).p_values, strict=True)
            hotspots = [replace(hotspot, p_value_overdispersed=p_value) for hotspot, p_value in pairs]
            notes += tuple(f"In the test for overdispersion: {note}" for note in (second.notes if second else ()))
    upper_bound = max([result.upper_bound, *(hotspot.score for hotspot in hotspots)])
    return Hotspots(
        graph,
        tuple(hotspots),
        complete=result.complete,
        upper_bound=upper_bound,
        statistic=data.get_statistic(0).name,
        evidence=description.evidence,
        null=null_name,
        searches=(SearchRecord(window, result.complete, upper_bound, seconds),),
        notes=notes,
        item_noun="cluster",
        window=window,
        space_time=space_time,
        limits=describe_limits(options, description.weight_noun),
    )


def _test_scores(
    data: ScanData, search: WindowSearch, scores: Sequence[float], options: ExecutionOptions, limit: TimeLimit
) -> Significance:
    """Test `scores`. Every replicate has the empty set, so a score of 0 or less has the p-value 1."""
    task, scores = data.make_replicate_task(search), [max(score, 0.0) for score in scores]
    block_size = task.block_size if isinstance(task, BlockTask) else 1
    with start_executor(task, deadline=limit.deadline, threads=options.threads, cluster=options.cluster) as executor:
        significance = run_monte_carlo_test(
            executor, scores, replicates=options.replicates, seed=options.seed, block_size=block_size
        )
    pairs = zip(scores, significance.p_values, strict=True)
    return replace(significance, p_values=tuple(p_value if score else 1.0 for score, p_value in pairs))


def _test_overdispersed(
    data: ScanData, search: WindowSearch, clusters: Sequence[Cluster], options: ExecutionOptions, limit: TimeLimit
) -> Significance | None:
    """Test the weighted scores of `clusters`. Returns None if the first test already allows for overdispersion."""
    if (weighted := data.build_overdispersed()) is None:
        return None
    scores = search.rescore_clusters(clusters, data.get_statistic, weighted.get_statistic)
    return _test_scores(weighted, search, [score * (1 - _WEIGHTED_SCORE_TOLERANCE) for score in scores], options, limit)
