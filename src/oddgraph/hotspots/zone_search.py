"""The exhaustive search of `Zones`, on the observed data and on replicates."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from oddgraph._core.cancellation import run_cancellable
from oddgraph._core.deadline import TIME_LIMIT_HINT
from oddgraph.evidence.statistics import CountStatistic, PValueStatistic, Statistic
from oddgraph.hotspots.clusters import Cluster, ClusterSearchResult, select_disjoint_clusters
from oddgraph.hotspots.long_chains import scan_long_chains
from oddgraph.hotspots.models import CountModel
from oddgraph.hotspots.zone_scores import STACK_ROWS, scan_counts, scan_pvalues
from oddgraph.hotspots.zones import Zones, get_zone_nodes
from oddgraph.query.families import make_connected_set

ANY_SIZE_SHAPES = (make_connected_set(1), make_connected_set(2))  # stands for a query whose size varies

_MAX_FLOAT32_TOTAL = 2**23  # float32 adds integers exactly below 2^24
_BLOCK_SIZE_RANGE = (8, 128)
_MAX_BLOCK_CELLS = 75_000_000  # of the cumulative counts of one block of replicates
_MAX_SAMPLED_CELLS = 1 << 20  # in one call of `CountModel.sample`


@dataclass(frozen=True, eq=False)
class ZoneSearch:
    """Scores every zone. A zone with a high rate needs a count of at least `min_count`."""

    zones: Zones
    node_count: int
    min_count: float = 0.0

    def find_clusters(
        self,
        get_statistic: Callable[[int], Statistic],
        window_count: int,
        top: int | None,
        get_deadline: Callable[[], float],
    ) -> ClusterSearchResult:
        """Return the best disjoint clusters. `get_statistic` takes the index of a time window."""

        def search_windows(stop_flag: np.ndarray) -> tuple[list[Cluster], bool]:
            def find_cluster(window: int, is_excluded: np.ndarray) -> Cluster | None:
                if stop_flag[0]:
                    return None
                score, entry = self.find_best_zone(get_statistic(window), is_excluded, stop_flag)
                return None if entry < 0 else Cluster(get_zone_nodes(self.zones, entry), window, score, score)

            return select_disjoint_clusters(find_cluster, window_count, self.node_count, top), not stop_flag[0]

        # With the stop flag set, this call only compiles the kernel, which does not count towards the deadline.
        no_nodes = np.zeros(self.node_count, bool)
        run_cancellable(lambda _: self.find_best_zone(get_statistic(0), no_nodes, np.ones(1, np.uint8)), "Compiling")
        clusters, is_complete = run_cancellable(search_windows, "Scanning", get_deadline())
        if is_complete:
            return ClusterSearchResult(clusters, True, clusters[0].score if clusters else 0.0)
        return ClusterSearchResult(clusters, False, np.inf, (f"The time ran out during the scan. {TIME_LIMIT_HINT}",))

    def rescore_clusters(
        self,
        clusters: Sequence[Cluster],
        get_statistic: Callable[[int], Statistic],
        get_new_statistic: Callable[[int], Statistic],
    ) -> list[float]:
        """Return the test score that each of `clusters`, found with `get_statistic`, has under `get_new_statistic`."""
        return [
            get_new_statistic(window).compute_score(nodes) * score / get_statistic(window).compute_score(nodes)
            for nodes, window, score, _ in clusters
        ]

    def find_best_score(
        self, statistic: Statistic, *, prune_below: float, stop_at: float, deadline: float, stop_flag: np.ndarray
    ) -> float | None:
        """As `SearchMethod.find_best_score`."""
        score, _ = self.find_best_zone(statistic, np.zeros(self.node_count, bool), stop_flag)
        return None if stop_flag[0] else score

    def find_best_zone(self, statistic: Statistic, is_excluded: np.ndarray, stop_flag: np.ndarray) -> tuple[float, int]:
        """Return the best score without the excluded nodes, and its entry, or (0, -1)."""
        if isinstance(statistic, PValueStatistic):
            pvalues = np.where(is_excluded, np.nan, np.asarray(statistic.pvalues))
            code = statistic.get_code(ANY_SIZE_SHAPES)
            return scan_pvalues(self.zones, pvalues, code, float(statistic.alpha_max), stop_flag)
        assert isinstance(statistic, CountStatistic)
        is_exact = statistic.total_count < _MAX_FLOAT32_TOTAL and not (statistic.counts % 1).any()
        counts = statistic.counts.astype(np.float32 if is_exact else np.float64).reshape(-1, 1)
        baselines, scores = np.where(is_excluded, np.nan, statistic.baselines), np.zeros(1)
        entries = _scan_lanes(
            self.zones, counts, baselines, statistic.score_parameters, self.min_count, scores, stop_flag
        )
        return float(scores[0]), int(entries[0])


@dataclass(frozen=True, eq=False)
class ZoneReplicates:
    """A `BlockTask` that scans a block of replicates of `model` in one pass over `zones`."""

    zones: Zones
    model: CountModel

    @property
    def block_size(self) -> int:
        return int(np.clip(_MAX_BLOCK_CELLS // self.model.counts.size // 32 * 32, *_BLOCK_SIZE_RANGE))

    def find_best_scores(
        self, seed: int, batch: range, *, prune_below: float, stop_at: float, deadline: float, stop_flag: np.ndarray
    ) -> list[float]:
        model, scores = self.model, list[float]()
        parameters = model.make_statistic(model.counts, 0).score_parameters
        for start in batch[:: self.block_size]:
            lane_count = min(self.block_size, batch.stop - start)
            cumulative = self._sample_cumulative_counts(np.random.default_rng([seed, start]), lane_count)
            floor = max(np.nextafter(prune_below, -np.inf), 0.0)
            best_scores = np.full(lane_count, floor)
            for first, stop in model.windows.tolist():
                if time.monotonic() >= deadline:
                    return scores
                counts = np.ascontiguousarray((cumulative[:, stop] - cumulative[:, first]).T)
                baselines = model.baselines[first:stop].sum(axis=0)
                _scan_lanes(self.zones, counts, baselines, parameters, model.min_count, best_scores, stop_flag)
                if stop_flag[0]:
                    return scores
            scores += best_scores.tolist()
        return scores

    def _sample_cumulative_counts(self, rng: np.random.Generator, lane_count: int) -> np.ndarray:
        """Return (`lane_count`, scanned period count + 1, node count): each node's count before each period."""
        model = self.model
        is_small = max(model.total_count, model.baselines.sum()) < _MAX_FLOAT32_TOTAL
        shape = lane_count, len(model.counts) + 1, model.counts.shape[1]
        cumulative = np.zeros(shape, np.float32 if is_small else np.float64)
        step = max(_MAX_SAMPLED_CELLS // model.counts.size, 1)
        for start in range(0, lane_count, step):
            cumulative[start : start + step, 1:] = model.sample(rng, min(step, lane_count - start))
        for period in range(2, shape[1]):
            cumulative[:, period] += cumulative[:, period - 1]
        return cumulative


def _scan_lanes(
    zones: Zones,
    counts: np.ndarray,
    baselines: np.ndarray,
    parameters: tuple[int, int, float, float],
    min_count: float,
    best_scores: np.ndarray,
    stop_flag: np.ndarray,
) -> np.ndarray:
    """Score every zone. Returns the best entry of each replicate, or -1 if its score did not rise."""
    entries, stack = np.full(len(best_scores), -1), np.zeros((STACK_ROWS + 1, len(best_scores)), counts.dtype)
    baseline_stack = np.zeros(STACK_ROWS)
    scan_counts(zones, counts, baselines, parameters, min_count, best_scores, entries, stack, baseline_stack, stop_flag)
    scan_long_chains(zones, counts, baselines, parameters, min_count, best_scores, entries, stop_flag)
    return entries
