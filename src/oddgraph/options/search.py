"""The options of `find` and `scan`."""

from dataclasses import dataclass, fields
from datetime import timedelta
from typing import Any

from oddgraph.options.base import (
    OptionGroup,
    declare_option,
    declare_seed,
    make_integer_validator,
    make_number_validator,
)

SIGNIFICANCE_LEVEL = 0.05  # at or below this, a p-value is called significant


@dataclass(frozen=True, kw_only=True, eq=False)
class EvidenceOptions(OptionGroup):
    """The data that a search scores. Each is a column name or an array, except `period`."""

    pvalues: Any = declare_option(None, "COLUMN", "A p-value for each node.")
    values: Any = declare_option(None, "COLUMN", "Any number for each node; higher is more anomalous.")
    counts: Any = declare_option(None, "COLUMN", "Cases at each node, with --baselines or --population.")
    baselines: Any = declare_option(None, "COLUMN", "The expected counts.")
    population: Any = declare_option(None, "COLUMN", "The population at risk.")
    history: Any = declare_option(
        None,
        "COLUMN",
        "Compare each node's latest period with its earlier ones. For a column a period, give 'w1,w2,w3' or 'w*'.",
    )
    period: Any = declare_option(
        None, "PERIOD", "For --history: the node table's period column, or a length such as 7d for the edges' times."
    )
    edge_pvalues: Any = declare_option(None, "COLUMN", "A p-value for each edge.")
    edge_values: Any = declare_option(None, "COLUMN", "Any number for each edge; higher is more anomalous.")

    @property
    def is_empty(self) -> bool:
        return all(getattr(self, option.name) is None for option in fields(self))


@dataclass(frozen=True, kw_only=True, eq=False)
class StatisticOptions(OptionGroup):
    """How the evidence is scored, and against which null model."""

    statistic: str | None = declare_option(
        None, "NAME", "berk-jones, higher-criticism, fisher, poisson, kulldorff, flow or none."
    )
    null: str | None = declare_option(None, "NAME", "How replicates are sampled. The default suits the evidence.")
    denoise: bool = declare_option(False, None, "Denoise node evidence with that of its neighbours.", bool)
    alpha_max: float = declare_option(
        0.15,
        "P",
        "The largest p-value that counts as significant. Default {default}.",
        float,
        validate=make_number_validator(lambda value: 0 < value < 1, "between 0 and 1"),
    )


@dataclass(frozen=True, kw_only=True, eq=False)
class FilterOptions(OptionGroup):
    """The nodes and edges that matches may use."""

    where: str | None = declare_option(None, "CONDITION", 'Match only these rows, such as "amount > 1000".')
    node_where: str | None = declare_option(None, "CONDITION", "Match only these nodes.")
    exclude: Any = declare_option(None, "ID|FILE", "Keep these nodes out of matches. Repeat it for several.", list[str])
    max_degree: int | None = declare_option(
        None, "N", "Keep nodes with more neighbours than this out of matches.", int, validate=make_integer_validator(0)
    )


@dataclass(frozen=True, kw_only=True, eq=False)
class ConstraintOptions(OptionGroup):
    """What a match must satisfy in addition to its shape."""

    chronological: bool = declare_option(
        False, None, "What leaves a node does so no earlier than what entered it.", bool
    )
    within: str | float | timedelta | None = declare_option(
        None, "TIME", "The longest time from a match's first edge to its last, such as 7d."
    )
    keep: float | None = declare_option(
        None,
        "SHARE",
        "Each node passes on at least this share of what it received, such as 0.8.",
        float,
        validate=make_number_validator(lambda value: 0 < value <= 1, "above 0 and at most 1, such as 0.8 for 80%"),
    )
    through: Any = declare_option(
        None, "ID", "Only matches that contain this node. Repeat it for any of several.", list[str]
    )
    edits: int = declare_option(
        0, "N", "Allow this many of the shape's edges to be absent.", int, validate=make_integer_validator(0)
    )


@dataclass(frozen=True, kw_only=True, eq=False)
class SearchOptions(OptionGroup):
    """Which matches `find` returns, and by which search method."""

    top: int | None = declare_option(
        10, "N|all", "How many matches. Default {default}.", validate=make_integer_validator(1), nullable=True
    )
    overlap: bool = declare_option(False, None, "Let matches share nodes.", bool)
    method: str = declare_option("exact", "NAME", "{default} (the default), or maxq for AnomalyMaxQ's heuristic.")


@dataclass(frozen=True, kw_only=True, eq=False)
class ExecutionOptions(OptionGroup):
    """The time, replicates and hardware of one call."""

    time_limit: float | None = declare_option(
        60,
        "SECONDS",
        "Then report the best found so far. Default {default}.",
        float,
        validate=make_number_validator(lambda value: value > 0, "a number of seconds above 0"),
        nullable=True,
    )
    replicates: int = declare_option(
        99,
        "N",
        "Null replicates for the p-values; 0 for none. Default {default}.",
        int,
        validate=make_integer_validator(0),
    )
    seed: int = declare_seed()
    threads: int | None = declare_option(None, "N", "Default: every core.", int, validate=make_integer_validator(1))
    cluster: Any = declare_option(None, "ADDRESS", "Run on the workers of this Dask scheduler.")
