"""The permutation null model: evidence is permuted among the nodes, or the edges, of one stratum.

Hubs are adjacent to each other, so evidence that only correlates with degree forms clusters that an unrestricted
permutation would report as significant. The null "degree" prevents that with strata, built in three steps:

1. Categorical covariates are never mixed: node type, missingness, and the mask of each filter and condition.
2. Each *primary* covariate (degree, and the baseline of a count) is split into log2 bins. Bins are merged until each
   stratum is large enough that a permutation is unlikely to reproduce a true cluster.
3. If the evidence correlates with any numeric covariate, the stratum is split along it, regardless of the resulting
   sizes, and each part is tested again. The most anomalous members are excluded from that test, so that a true cluster
   does not create its own stratum.

The null "permutation" is stratified only by missingness. A *member* is a node index or an edge index. Neither null
permutes the nodes of `find_ignored_members`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from oddgraph._core.jit import jit
from oddgraph.evidence.base import EvidenceContext, Level, get_pvalues
from oddgraph.evidence.statistics import CountStatistic, Statistic
from oddgraph.graph import find_isolated_nodes
from oddgraph.query import compile_conditions

PERMUTATION_NULLS = ("degree", "permutation")
_MIN_STRATUM_SIZE = 32
_MAX_EXCLUDED_MEMBERS = 12  # the most anomalous members, which the trend test excludes
_TREND_Z_THRESHOLD = 3.0
_MIN_LOG2_RANGE = 0.15  # a covariate with a smaller range within a stratum does not split it
_TREND_SAMPLE_SIZE = 50_000


class _Covariates(NamedTuple):
    """Arrays with one entry for each member."""

    categorical: list[np.ndarray | None]  # codes or masks
    primary: list[np.ndarray]  # non-negative; split in steps 2 and 3
    secondary: list[np.ndarray]  # non-negative; split only in step 3


@dataclass(frozen=True, eq=False)
class PermutationNull:
    """Permutes all arrays of `observed` together, so a count keeps its baseline.

    The strata are built at the first sample, so a search without replicates does not compute them.
    """

    name: str  # one of PERMUTATION_NULLS
    observed: Statistic  # with evidence on nodes or on edges, not both
    context: EvidenceContext
    is_missing: np.ndarray  # bool for each member
    baselines: np.ndarray | None = None  # float64 for each member: an additional primary covariate

    def sample(self, rng: np.random.Generator) -> Statistic:
        permutation = permute_groups(*self._strata, rng)
        permuted: dict[str, Any] = {
            name: value.take(permutation)
            for name, value in vars(self.observed).items()
            if isinstance(value, np.ndarray)
        }
        return replace(self.observed, **permuted)

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the strata instead of their inputs, so that cluster workers do not receive the user's tables."""
        return {**dict.fromkeys(vars(self)), "name": self.name, "observed": self.observed, "_strata": self._strata}

    @cached_property
    def _strata(self) -> tuple[np.ndarray, np.ndarray, int]:
        """The int64 CSR offsets of the strata, their members sorted by stratum, and the node count or edge count."""
        get_covariates = _get_edge_covariates if self.observed.has_edge_evidence else _get_node_covariates
        covariates = get_covariates(self.context) if self.name == "degree" else _Covariates([], [], [])
        primary, secondary = (
            [np.log2(np.maximum(values, 0.5), dtype=np.float32) for values in group]
            for group in (covariates.primary, covariates.secondary)
        )
        if self.name == "degree" and self.baselines is not None:
            min_baseline = self.baselines[self.baselines > 0].min()
            primary.append(np.log2(np.maximum(self.baselines, min_baseline)).astype(np.float32))
        level: Level = "edge" if self.observed.has_edge_evidence else "node"
        members = np.flatnonzero(~find_ignored_members(self.context, level, self.is_missing))
        strata = [members]
        for labels in {id(array): array for array in (self.is_missing, *covariates.categorical)}.values():
            if labels is not None:
                strata = [part for stratum in strata for part in split_by_label(stratum, labels[stratum])]
        weights = np.full(len(self.is_missing), np.nan)
        weights[members] = _compute_anomaly_weights(self.observed, members)
        strata = [part for stratum in strata for part in _split_stratum(stratum, weights, primary + secondary, primary)]
        return np.cumsum([0, *map(len, strata)]), np.concatenate(strata), len(self.is_missing)


def find_ignored_members(context: EvidenceContext, level: Level, is_missing: np.ndarray) -> np.ndarray:
    """Return a bool mask of the members that must not affect the p-values or the replicates of the others.

    These are the isolated nodes, except those that can be a match: nodes with a value, if a shape has a single node.
    """
    graph = context.graph
    if level == "edge" or not graph.n_edges:
        return np.zeros_like(is_missing)
    is_isolated = find_isolated_nodes(graph.source, graph.target, graph.n_nodes)
    return is_isolated & is_missing if any(shape.size == 1 for shape in context.shapes) else is_isolated


def _get_node_covariates(context: EvidenceContext) -> _Covariates:
    graph = context.graph
    masks = [mask for shape in context.shapes for mask in compile_conditions(graph, shape).node_masks]
    edge_counts = [np.bincount(endpoints, minlength=graph.n_nodes) for endpoints in (graph.source, graph.target)]
    return _Covariates([graph.node_types, context.constraints.usable_nodes, *masks], [graph.degree], edge_counts)


def _get_edge_covariates(context: EvidenceContext) -> _Covariates:
    graph = context.graph
    masks = [mask for shape in context.shapes for mask in compile_conditions(graph, shape).edge_masks]
    pair_keys = graph.source.astype(np.int64) * graph.n_nodes + graph.target
    pair_indices = np.unique(pair_keys, return_inverse=True)[1]
    return _Covariates(
        [graph.source == graph.target, graph.currencies, context.constraints.usable_edges, *masks],
        [graph.degree[graph.source], graph.degree[graph.target]],
        [np.bincount(keys)[keys] for keys in (graph.source, graph.target, pair_indices)],
    )


def _compute_anomaly_weights(statistic: Statistic, members: np.ndarray) -> np.ndarray:
    """Return, for each of `members`, (the fraction of less anomalous ones) ** 4, or NaN if the trend test omits it."""
    if isinstance(statistic, CountStatistic):
        keys = (statistic.baselines - statistic.counts) / np.sqrt(
            np.where(statistic.baselines > 0, statistic.baselines, 1)
        )
    else:
        keys = get_pvalues(statistic)
    keys = keys[members]
    sample = np.sort(keys[:: 1 + len(keys) // _TREND_SAMPLE_SIZE])
    weights = (1 - np.searchsorted(sample, keys, side="right") / len(sample)) ** 4
    excluded_count = min(_MAX_EXCLUDED_MEMBERS, len(keys) // 4)
    return np.where(keys < np.partition(keys, excluded_count)[excluded_count], np.nan, weights)


def _split_stratum(
    members: np.ndarray, weights: np.ndarray, covariates: list[np.ndarray], pending: list[np.ndarray]
) -> Iterator[np.ndarray]:
    """Apply steps 2 and 3. `covariates` are log2 values, and `pending` the primary ones that step 2 has not split."""
    sample = members[:: 1 + len(members) // _TREND_SAMPLE_SIZE]
    sample = sample[~np.isnan(weights[sample])]
    z_scores = [_compute_trend_z_score(values[sample], weights[sample]) for values in covariates]
    if max(z_scores, default=0) > _TREND_Z_THRESHOLD:
        values = covariates[int(np.argmax(z_scores))][members]
        labels = np.floor(values) if np.ptp(values) > 1 else values > (values.min() + values.max()) / 2
    elif pending:
        labels, pending = _merge_log2_bins(pending[0][members]), pending[1:]
    else:
        yield members
        return
    for part in split_by_label(members, labels):
        yield from _split_stratum(part, weights, covariates, pending)


def _compute_trend_z_score(log2_values: np.ndarray, weights: np.ndarray) -> float:
    """Return the absolute Pearson correlation, divided by its standard error under independence."""
    if len(log2_values) < 2 or np.ptp(log2_values) < _MIN_LOG2_RANGE or np.ptp(weights) == 0:
        return 0.0
    return abs(np.corrcoef(log2_values, weights)[0, 1]) * (len(log2_values) - 1) ** 0.5


def _merge_log2_bins(log2_values: np.ndarray) -> np.ndarray:
    """Return an int16 label for each value. Bins merge in descending order; a remainder joins the last group."""
    bins = (np.floor(log2_values.max()) - np.floor(log2_values)).astype(np.int64)
    bin_labels, group_start = np.zeros(bins.max() + 1, np.int16), 0
    for index, assigned_count in enumerate(np.cumsum(np.bincount(bins))):
        if min(assigned_count - group_start, len(bins) - assigned_count) >= _MIN_STRATUM_SIZE:
            bin_labels[index + 1 :] += 1
            group_start = assigned_count
    return bin_labels[bins]


def split_by_label(members: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
    """Split `members` into groups of equal `labels`, in ascending label order. Preserves the order within a group."""
    order = np.argsort(labels, kind="stable")
    return np.split(members[order], np.flatnonzero(np.diff(labels[order])) + 1)


def permute_groups(
    offsets: np.ndarray, members: np.ndarray, size: int, rng: np.random.Generator, targets: np.ndarray | None = None
) -> np.ndarray:
    """Return a permutation of ``range(size)`` that maps each group onto its target group, uniformly at random.

    Args:
        offsets: (group count + 1,) int64 CSR offsets into `members`.
        members: Distinct integers below `size`. The result has their dtype, and all other integers are fixed points.
        targets: (group count,) int32: for each group, a group of equal size. Defaults to the group itself.
    """
    permutation = np.arange(size, dtype=members.dtype)
    targets = np.arange(len(offsets) - 1, dtype=np.int32) if targets is None else targets
    _shuffle_groups(offsets, members, targets, rng.random(len(members)), permutation)
    return permutation


@jit
def _shuffle_groups(
    offsets: np.ndarray, members: np.ndarray, targets: np.ndarray, uniforms: np.ndarray, permutation: np.ndarray
) -> None:
    """Fill `permutation` by the inside-out Fisher-Yates shuffle. `uniforms` is float64 in [0, 1) for each member."""
    for group in range(len(targets)):
        start, target_start = offsets[group], offsets[targets[group]]
        for index in range(offsets[group + 1] - start):
            swapped = members[start + int(uniforms[start + index] * (index + 1))]
            permutation[members[start + index]] = permutation[swapped]
            permutation[swapped] = members[target_start + index]
