"""The two forms of data that `find_hotspots` scans, behind the one interface `ScanData`.

`CountScan` has SaTScan's probability models. `EvidenceScan` has one of `find`'s evidence sources, such as p-values.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from oddgraph._core import InputError, format_option, make_unknown_name_error
from oddgraph.evidence.base import Evidence
from oddgraph.evidence.builder import PVALUE_STATISTICS, build_evidence
from oddgraph.evidence.nulls.permutation import PERMUTATION_NULLS
from oddgraph.evidence.sources.columns import validate_exclusive_options
from oddgraph.evidence.statistics import CountStatistic, Statistic
from oddgraph.graph import Graph
from oddgraph.hotspots.connected_search import ConnectedReplicates
from oddgraph.hotspots.models import CountModel, build_count_model, build_overdispersed_model
from oddgraph.hotspots.observations import Observations, build_observations
from oddgraph.hotspots.results import attach_observations
from oddgraph.hotspots.rows import select_rows
from oddgraph.hotspots.windows import WindowSearch
from oddgraph.hotspots.zone_search import ANY_SIZE_SHAPES, ZoneReplicates, ZoneSearch
from oddgraph.options.hotspots import TimeWindowOptions
from oddgraph.options.search import EvidenceOptions, StatisticOptions
from oddgraph.query import Constraints
from oddgraph.results.hotspots import Hotspot
from oddgraph.significance.replicates import BlockTask, NullSearch, ReplicateTask, SingleTask

# By the option that gives the exposure: the supported statistics, each with its null models. The first is the default.
_MODELS: dict[str | None, dict[str, tuple[str, ...]]] = {
    "population": {"kulldorff": ("multinomial",), "poisson": ("multinomial", "poisson")},
    "baselines": {"poisson": ("poisson", "multinomial"), "kulldorff": ("multinomial",)},
    "controls": {"bernoulli": ("hypergeometric",)},
    None: {"kulldorff": ("permutation",)},
}
_COUNT_OPTIONS = ("controls", "strata", "space_time", "period")  # these need a `CountScan`


class ScanDescription(NamedTuple):
    evidence: str
    null_name: str | None
    notes: tuple[str, ...]
    weights: np.ndarray  # (node count,): what `max_population` is a share of
    weight_noun: str
    window_count: int = 1
    min_count: float = 0.0


class ScanData(Protocol):
    """The observed statistic of each time window, and its null model."""

    def describe_scan(self) -> ScanDescription: ...

    def get_statistic(self, window: int) -> Statistic: ...

    def make_replicate_task(self, search: WindowSearch) -> BlockTask | SingleTask:
        """Return the task that repeats `search` on replicates."""

    def build_overdispersed(self) -> "ScanData | None":
        """Return the data of the second test, or None if there is none."""

    def annotate_hotspot(self, hotspot: Hotspot, window: int) -> Hotspot:
        """Return `hotspot` with the fields that only this form of data has."""


@dataclass(frozen=True, eq=False)
class CountScan:
    observations: Observations
    options: TimeWindowOptions
    model: CountModel

    def describe_scan(self) -> ScanDescription:
        data, model = self.observations, self.model
        weights = (data.baselines if data.populations is None else data.populations).sum(axis=0)
        noun = "population" if data.populations is not None else "cases" if data.strata else "expected cases"
        notes = data.notes
        if data.periods is not None and self.options.space_time is None:
            notes += (f"Counts are totals over all periods. To scan time too, give {format_option('space_time')}.",)
        return ScanDescription(
            data.description, model.null_name, notes, weights, noun, len(model.windows), model.min_count
        )

    def get_statistic(self, window: int) -> Statistic:
        return self.model.make_statistic(self.model.counts, window)

    def make_replicate_task(self, search: WindowSearch) -> BlockTask | SingleTask:
        if isinstance(search, ZoneSearch):
            return ZoneReplicates(search.zones, self.model)
        return ConnectedReplicates(search.replicated_search, self.model)

    def build_overdispersed(self) -> "CountScan":
        return replace(self, model=build_overdispersed_model(self.observations, self.options, self.model))

    def annotate_hotspot(self, hotspot: Hotspot, window: int) -> Hotspot:
        periods = slice(*(self.model.windows[window] + self.model.first_period).tolist())
        is_total = self.model.statistic_name == "bernoulli"
        return attach_observations(hotspot, self.observations, periods if self.options.space_time else None, is_total)


@dataclass(frozen=True, eq=False)
class EvidenceScan:
    evidence: Evidence
    node_count: int

    def describe_scan(self) -> ScanDescription:
        evidence = self.evidence
        null_name = None if evidence.null_model is None else evidence.null_model.name
        weights, noun = np.ones(self.node_count), "nodes"
        if isinstance(evidence.statistic, CountStatistic):
            weights, noun = evidence.statistic.baselines, "expected total"
        return ScanDescription(evidence.description, null_name, evidence.notes, weights, noun)

    def get_statistic(self, window: int) -> Statistic:
        return self.evidence.statistic

    def make_replicate_task(self, search: WindowSearch) -> BlockTask | SingleTask:
        assert self.evidence.null_model is not None
        method = search if isinstance(search, ZoneSearch) else search.replicated_search
        return ReplicateTask([NullSearch(method, self.evidence.null_model)])

    def build_overdispersed(self) -> "EvidenceScan | None":
        build: Callable[[], Evidence] | None = self.evidence.build_overdispersed
        return None if build is None else replace(self, evidence=build())

    def annotate_hotspot(self, hotspot: Hotspot, window: int) -> Hotspot:
        return hotspot


def build_scan_data(graph: Graph, arguments: Mapping[str, Any]) -> ScanData:
    """Return the data that `arguments`, the keyword arguments of `find_hotspots`, select."""
    options, statistic_options = TimeWindowOptions.from_arguments(arguments), StatisticOptions.from_arguments(arguments)
    if options.max_duration is not None and options.space_time is None:
        raise InputError(f"{format_option('max_duration')} needs {format_option('space_time')}.")
    validate_exclusive_options([name for name in ("counts", "pvalues", "values") if arguments[name] is not None])
    exposure_names = [name for name in _MODELS if name is not None and arguments[name] is not None]
    validate_exclusive_options(exposure_names)
    exposure_name = next(iter(exposure_names), None)
    if arguments["pvalues"] is not None or arguments["values"] is not None:
        return _build_evidence_scan(graph, arguments, "p-values or ranked values")
    if statistic_options.statistic in PVALUE_STATISTICS:
        return _build_evidence_scan(graph, arguments, f"the statistic {statistic_options.statistic}")
    is_kulldorff = statistic_options.statistic == "kulldorff" or (
        exposure_name == "population" and not statistic_options.statistic
    )
    if exposure_name is not None and statistic_options.null in (*PERMUTATION_NULLS, *["poisson"] * is_kulldorff):
        return _build_evidence_scan(graph, arguments, f"the null {statistic_options.null}")

    if exposure_name == "controls" and arguments["strata"] is not None:
        raise InputError(
            f"The Bernoulli model takes no {format_option('strata')}. Give each stratum's cases plus controls as "
            f"{format_option('population')}, which selects the Poisson model."
        )
    statistic_name, null_name = _resolve_model(exposure_name, statistic_options)
    value_arguments = [arguments[name] for name in ("counts", "population", "baselines", "controls")]
    rows = select_rows(graph, arguments["strata"], value_arguments, arguments["counts"])
    if rows.records.time_column is None and options.space_time is not None:
        raise InputError(
            f"{format_option('space_time')} needs a node table with a row for each node and period, or timed events. "
            f"Name the column of periods with {format_option('period')}, or give {format_option('events')}."
        )
    if exposure_name is None and options.space_time is None:
        raise InputError(
            f"Give {format_option('counts')} with {format_option('population')}, {format_option('baselines')} or "
            f"{format_option('controls')}, or give {format_option('pvalues')}. Timed cases alone need "
            f"{format_option('space_time')}."
        )
    exposure = None if exposure_name is None else (exposure_name, arguments[exposure_name])
    observations = build_observations(rows, arguments["counts"], exposure, options.period, statistic_name)
    if options.space_time is not None and len(observations.counts) < 2:
        raise InputError(f"The data has one period, and {format_option('space_time')} needs at least two.")
    if statistic_options.null is None and (np.abs(observations.counts - observations.counts.round()) > 1e-9).any():
        hint = f" To treat them as Poisson counts, choose {null_name} with {format_option('null')}."
        return _build_evidence_scan(graph, arguments, "counts that are not whole numbers", hint)
    model = build_count_model(observations, options, statistic_name, null_name, arguments["tail"])
    return CountScan(observations, options, model)


def _resolve_model(exposure_name: str | None, options: StatisticOptions) -> tuple[str, str]:
    """Return the names of the statistic and the null model."""
    subject = format_option(exposure_name) if exposure_name else "cases without a population"
    nulls_by_statistic = _MODELS[exposure_name]
    statistic_name = options.statistic or next(iter(nulls_by_statistic))
    if statistic_name not in nulls_by_statistic:
        raise make_unknown_name_error(f"statistic for {subject} named", statistic_name, nulls_by_statistic)
    null_names = nulls_by_statistic[statistic_name]
    if options.null not in (None, *null_names):
        raise make_unknown_name_error(f"null for {statistic_name} with {subject} named", options.null, null_names)
    return statistic_name, options.null or null_names[0]


def _build_evidence_scan(graph: Graph, arguments: Mapping[str, Any], cause: str, hint: str = "") -> EvidenceScan:
    """Return the evidence that `find` would score. Errors name `cause` as what excludes an option, and add `hint`."""
    unsupported = [name for name in _COUNT_OPTIONS if arguments[name] is not None]
    if unsupported := unsupported + ["tail"] * (arguments["tail"] != "high"):
        raise InputError(f"{format_option(unsupported[0])} does not work with {cause}.{hint}")
    options = StatisticOptions.from_arguments(arguments)
    if options.statistic == "none":
        raise InputError(f"A hotspot needs a score. Leave out {format_option('statistic')}.")
    evidence = build_evidence(graph, ANY_SIZE_SHAPES, Constraints(), EvidenceOptions.from_arguments(arguments), options)
    return EvidenceScan(evidence, graph.n_nodes)
