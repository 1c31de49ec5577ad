"""Selects the evidence sources that the options of `find` name, validates the options, and builds one `Evidence`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from oddgraph._core import InputError, format_option, make_unknown_name_error
from oddgraph.evidence.base import Evidence, EvidenceContext, EvidenceSource, Level, get_pvalues
from oddgraph.evidence.denoising import denoise_evidence
from oddgraph.evidence.nulls.composite import join_evidence
from oddgraph.evidence.nulls.permutation import PERMUTATION_NULLS
from oddgraph.evidence.sources import columns, counts, history, pvalues
from oddgraph.evidence.statistics import COUNT_STATISTIC_CODES, PVALUE_STATISTIC_CODES, Statistic
from oddgraph.graph import Graph, find_column
from oddgraph.options.search import EvidenceOptions, StatisticOptions
from oddgraph.query import Constraints, Shape

PVALUE_STATISTICS = tuple(PVALUE_STATISTIC_CODES)
_ALL_STATISTICS = (*PVALUE_STATISTICS, *COUNT_STATISTIC_CODES)
_DEFAULT_STATISTIC = "berk-jones"
NO_RANKING_NULL_NOTE = (
    "No p-values: the ranking gives neighbours similar scores, which any permutation would mistake for a cluster."
)

_VALUE_SOURCE = EvidenceSource(
    name="ranked values",
    option_names=("values",),
    level="node",
    statistics=PVALUE_STATISTICS,
    nulls=PERMUTATION_NULLS,
    build_evidence=partial(pvalues.build_value_evidence, option_name="values"),
)
EVIDENCE_SOURCES = (
    EvidenceSource(
        name="p-values",
        option_names=("pvalues",),
        level="node",
        statistics=PVALUE_STATISTICS,
        nulls=("uniform", *PERMUTATION_NULLS),
        build_evidence=partial(pvalues.build_pvalue_evidence, option_name="pvalues"),
    ),
    _VALUE_SOURCE,
    EvidenceSource(
        name="counts",
        option_names=("counts",),
        level="node",
        statistics=_ALL_STATISTICS,
        nulls=("multinomial", "poisson", *PERMUTATION_NULLS),
        build_evidence=counts.build_count_evidence,
        default_statistics={"baselines": "poisson", "population": "kulldorff"},
        validate_inputs=counts.validate_count_inputs,
    ),
    EvidenceSource(
        name="a history",
        option_names=("history", "period"),
        level="node",
        statistics=_ALL_STATISTICS,
        nulls=("periods", *PERMUTATION_NULLS),
        build_evidence=history.build_history_evidence,
    ),
    EvidenceSource(
        name="p-values",
        option_names=("edge_pvalues",),
        level="edge",
        statistics=PVALUE_STATISTICS,
        nulls=("uniform", *PERMUTATION_NULLS),
        build_evidence=partial(pvalues.build_pvalue_evidence, option_name="edge_pvalues"),
    ),
    EvidenceSource(
        name="ranked values",
        option_names=("edge_values",),
        level="edge",
        statistics=PVALUE_STATISTICS,
        nulls=PERMUTATION_NULLS,
        build_evidence=partial(pvalues.build_value_evidence, option_name="edge_values"),
    ),
)


def build_evidence(
    graph: Graph, shapes: Sequence[Shape], constraints: Constraints, inputs: EvidenceOptions, options: StatisticOptions
) -> Evidence:
    """Return the evidence of the sources that `inputs` selects: at most one on nodes and one on edges.

    A permutation moves no evidence across the filters of `constraints` or the conditions of `shapes`.
    """
    if options.statistic == "none":
        return Evidence(Statistic(), "none")
    names_table_period = graph.roles.period is not None and find_column(inputs.period, [graph.roles.period])
    if names_table_period and any(column is not None for column in (inputs.counts, inputs.pvalues, inputs.values)):
        inputs = replace(inputs, period=None)  # It only identifies the node table's period column, not a history.
    sources = _select_sources(inputs, "node") + _select_sources(inputs, "edge")
    for source in EVIDENCE_SOURCES:
        source.validate_inputs(inputs)
    if not sources or (options.denoise and sources[0].level != "node"):
        subject = format_option("denoise") if options.denoise else "A search"
        raise InputError(f"{subject} needs evidence on nodes, such as {format_option('pvalues')}.")

    context = EvidenceContext(graph, _resolve_options(sources, inputs, options), inputs, shapes, constraints)
    evidence = sources[0].build_evidence(context)
    if options.denoise:
        if options.statistic == "fisher" and get_pvalues(evidence.statistic).min() > options.alpha_max:
            raise InputError(
                f"Denoising needs some p-values of {options.alpha_max:g} or less. Raise {format_option('alpha_max')}."
            )
        evidence = denoise_evidence(graph, evidence)
    if len(sources) == 1:
        return evidence
    # The edge source uses its default null model if it does not support that of the node source.
    edge_options = replace(context.options, null=options.null if options.null in sources[1].nulls else None)
    return join_evidence(evidence, sources[1].build_evidence(replace(context, options=edge_options)))


def build_ranking_evidence(graph: Graph, scores: np.ndarray, options: StatisticOptions) -> Evidence:
    """Return a detector's node `scores` as empirical p-values. There is no null model unless `options.null` is set.

    A detector compares each node with its neighbours, so adjacent scores are correlated even without an anomaly. A
    permutation removes that correlation, and the test would report it as a cluster.
    """
    if options.statistic == "none":
        return Evidence(Statistic(), "none")
    context = EvidenceContext(graph, _resolve_options([_VALUE_SOURCE], EvidenceOptions(), options))
    if np.ptp(scores) == 0:
        raise InputError(
            f"The ranking finds all nodes alike, so it is no evidence. Name some, as with {format_option('values')}, "
            "or list the matches with the statistic none."
        )
    evidence = pvalues.rank_column(context, columns.EvidenceColumn(graph, np.asarray(scores, float), "the ranking"))
    null_model = evidence.null_model if options.null else None
    bias_note = "The ranking gives neighbours similar scores, so p-values are too small."
    notes = (bias_note if options.null else NO_RANKING_NULL_NOTE,)
    evidence = Evidence(evidence.statistic, "the ranking of the nodes", null_model, notes)
    return denoise_evidence(graph, evidence) if options.denoise else evidence


def _select_sources(inputs: EvidenceOptions, level: Level) -> list[EvidenceSource]:
    """Return the source on `level` that `inputs` selects, as a list of at most one element."""
    sources = [
        source
        for source in EVIDENCE_SOURCES
        if source.level == level and any(getattr(inputs, name) is not None for name in source.option_names)
    ]
    columns.validate_exclusive_options([source.option_names[0] for source in sources])
    return sources


def _resolve_options(
    sources: Sequence[EvidenceSource], inputs: EvidenceOptions, options: StatisticOptions
) -> StatisticOptions:
    """Return `options` with `statistic` set. Validates it against all `sources`, and `null` against the first."""
    source = sources[0]
    # Denoising and joining operate on p-values.
    supported = PVALUE_STATISTICS if options.denoise or len(sources) > 1 else source.statistics
    defaults = (name for option, name in source.default_statistics.items() if getattr(inputs, option) is not None)
    statistic = options.statistic or next((name for name in defaults if name in supported), _DEFAULT_STATISTIC)
    if statistic not in _ALL_STATISTICS:
        raise make_unknown_name_error("statistic", statistic, (*_ALL_STATISTICS, "none"))
    if statistic not in supported:
        raise InputError(
            f"The statistic {statistic} needs {format_option('counts')} or {format_option('history')}, without "
            f"denoising or edge evidence. For p-values, choose from: {', '.join(supported)}."
        )
    null_names = dict.fromkeys([*PERMUTATION_NULLS, *(name for entry in EVIDENCE_SOURCES for name in entry.nulls)])
    if options.null not in (None, *null_names):
        raise make_unknown_name_error("null", options.null, null_names)
    if options.null not in (None, *source.nulls):
        raise InputError(
            f"The null {options.null!r} does not suit {source.name}. Choose from: {', '.join(source.nulls)}."
        )
    return replace(options, statistic=statistic)
