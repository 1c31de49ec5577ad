"""Builds constraints and evidence from the keyword arguments of `find`."""

from oddgraph.evidence.builder import build_evidence
from oddgraph.options.search import ConstraintOptions, EvidenceOptions, FilterOptions, StatisticOptions
from oddgraph.query.constraints import Constraints, build_constraints


def make_constraints(graph, shapes, **options):
    filter_options, constraint_options = (
        FilterOptions.from_arguments(options),
        ConstraintOptions.from_arguments(options),
    )
    return build_constraints(graph, shapes, filter_options, constraint_options)


def make_evidence(graph, shapes=(), constraints=None, **options):
    evidence_options, statistic_options = (
        EvidenceOptions.from_arguments(options),
        StatisticOptions.from_arguments(options),
    )
    return build_evidence(graph, shapes, constraints or Constraints(), evidence_options, statistic_options)
