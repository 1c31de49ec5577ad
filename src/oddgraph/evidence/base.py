"""The interfaces of the package.

An `EvidenceSource` converts the user's options to `Evidence`: the `Statistic` that a search maximises, with the
`NullModel` that resamples it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

import numpy as np

from oddgraph.evidence.statistics import CountStatistic, PValueStatistic, Statistic
from oddgraph.graph import Graph
from oddgraph.options.search import EvidenceOptions, StatisticOptions
from oddgraph.query import Constraints, Shape

# The number of anomalous nodes that a goodness-of-fit test over the whole graph tolerates: they may be a true cluster.
TOLERATED_CLUSTER_SIZE = 8

Level = Literal["node", "edge"]


class NullModel(Protocol):
    """Samples evidence under a null hypothesis. Picklable, so that replicates can run on a cluster."""

    @property
    def name(self) -> str:
        """The name that results report, and that the option `null` takes."""

    def sample(self, rng: np.random.Generator) -> Statistic:
        """Return the statistic of one replicate."""


@dataclass(frozen=True, eq=False)
class FunctionNull:
    """A `NullModel` without state of its own. `sample` is a `functools.partial` of a module-level function."""

    name: str
    sample: Callable[[np.random.Generator], Statistic]


@dataclass(frozen=True, eq=False)
class Evidence:
    """The observed statistic, and its null model."""

    statistic: Statistic
    description: str  # such as "p-values from column 'p'"
    null_model: NullModel | None = None  # None if no null model controls the false positive rate
    notes: tuple[str, ...] = ()
    null_query: tuple[tuple[Shape, ...], Constraints] | None = None  # the query of a replicate, if it differs
    secondary_null: NullModel | None = None  # the conventional null model, if `null_model` had to replace it
    # Returns the evidence that `Match.p_value_overdispersed` tests. For a `CountStatistic`, None means that
    # `null_model` already allows for overdispersion.
    build_overdispersed: Callable[[], "Evidence"] | None = None


@dataclass(frozen=True, eq=False)
class EvidenceContext:
    """The input of an `EvidenceSource`. No permutation crosses a condition of `shapes` or a filter of `constraints`."""

    graph: Graph
    options: StatisticOptions  # the source supports its `statistic`, and its `null` unless that is None
    inputs: EvidenceOptions = field(default_factory=EvidenceOptions)
    shapes: Sequence[Shape] = ()
    constraints: Constraints = field(default_factory=Constraints)


@dataclass(frozen=True, eq=False)
class EvidenceSource:
    """One form of input that `find` can score. `builder.EVIDENCE_SOURCES` lists the instances.

    Attributes:
        name: The noun phrase for the source in error messages.
        option_names: The fields of `EvidenceOptions` that select the source. Error messages name the first.
        level: Whether the source has a value for each node or for each edge.
        statistics, nulls: The supported values of the options `statistic` and `null`.
        build_evidence: Reads and validates the data, and selects the null model if the option `null` is None.
        default_statistics: Maps a field of `EvidenceOptions` to the default statistic when that field is set.
        validate_inputs: Raises InputError for an invalid combination of fields. Runs even if the source is unselected.
    """

    name: str
    option_names: tuple[str, ...]
    level: Level
    statistics: tuple[str, ...]
    nulls: tuple[str, ...]
    build_evidence: Callable[[EvidenceContext], Evidence]
    default_statistics: Mapping[str, str] = field(default_factory=dict)
    validate_inputs: Callable[[EvidenceOptions], None] = lambda inputs: None


def make_pvalue_statistic(options: StatisticOptions, pvalues: np.ndarray, level: Level = "node") -> PValueStatistic:
    """Return the statistic `options.statistic` over `pvalues`, which has one entry for each node or each edge."""
    node_pvalues, edge_pvalues = (pvalues, None) if level == "node" else (None, pvalues)
    return PValueStatistic(str(options.statistic), node_pvalues, edge_pvalues, float(options.alpha_max))


def get_pvalues(statistic: Statistic) -> np.ndarray:
    """Return the p-values of a `PValueStatistic` that has them on exactly one level."""
    assert isinstance(statistic, PValueStatistic)
    return np.asarray(statistic.edge_pvalues if statistic.pvalues is None else statistic.pvalues)


def make_count_statistic(name: str, counts: np.ndarray, baselines: np.ndarray) -> CountStatistic:
    """Return the count statistic `name`. For "kulldorff", `baselines` is scaled to a non-zero total count."""
    needs_scaling = name == "kulldorff" and counts.any()
    return CountStatistic(
        name, counts=counts, baselines=scale_baselines(baselines, counts) if needs_scaling else baselines
    )


def scale_baselines(baselines: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return `baselines` scaled to the sum of `counts`."""
    return baselines * (counts.sum() / baselines.sum())
