"""Source selection, ranking evidence, and the validation of values and options."""

import pickle
from itertools import product

import numpy as np
import pandas as pd
import pytest

import oddgraph as og
from oddgraph.evidence.builder import EVIDENCE_SOURCES, build_ranking_evidence
from oddgraph.options.search import StatisticOptions
from tests.builders import make_evidence
from tests.evidence.graphs import (
    WEEKLY_COUNTS,
    has_note,
    make_path,
    sample_replicates,
)

VALID_PVALUES = [0.1, 0.2, 0.3, 0.4]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pvalues": [0.1, 1.5, -0.1, 0.2]}, "node 'b' has 1.5, and 1 other is wrong too. A p-value lies between"),
        ({"edge_pvalues": [0.1, 0.2, 7]}, r"data row 3 \('c' to 'd'\) has 7.*--edge-values"),
        ({"values": [1, np.inf, 2, 3]}, "node 'b' has inf.*finite"),
        ({"pvalues": "text"}, "holds text where numbers are needed: 'high'"),
        ({"pvalues": ["0.1", "high", "0.2", "0.3"]}, "array of numbers"),
        ({"pvalues": [0.1, 0.2]}, "each of the 4 nodes"),
        ({"pvalues": {"a": 0.1, "z": 0.2}}, "'z', which is not a node"),
        ({"pvalues": pd.Series([0.1, 0.2], index=["a", "a"])}, "several entries for node 'a'"),
        ({"pvalues": "w11"}, "Did you mean 'w1'"),
        ({"values": "Cost"}, "column of the edge table.*--edge-values"),
        ({"edge_pvalues": "w1"}, "column of the node table.*--pvalues"),
        ({"counts": [1, -1, 1, 1], "baselines": VALID_PVALUES}, "node 'b' has -1. A count cannot be negative"),
        ({"counts": [1, 1, 1, 1], "population": [9, 9, -9, 9]}, "node 'c' has -9. A population cannot be negative"),
        ({"counts": [0, 1, 1, 1], "baselines": [0, 1, 1, 0]}, "node 'd' has 0. A baseline of 0 under a positive"),
        ({"counts": [1e19] * 4, "baselines": [1e19] * 4}, "too large for the null multinomial"),
        ({"history": [[1, 2], [1, -2], [1, 2], [1, 2]], "statistic": "poisson"}, "node 'b' has -2"),
        ({"history": [[1, 2], [1, 2], [np.inf, 2], [1, 2]]}, "node 'c' has inf"),
        ({"history": "w1"}, "two or more node columns"),
        ({"history": "cost"}, "needs --period"),
        ({"period": "7d"}, "the edges have no times"),
        ({"counts": "w1"}, "goes with either"),
        ({"population": "w1"}, "goes with either"),
        ({"pvalues": VALID_PVALUES, "values": VALID_PVALUES}, "not both"),
        ({"edge_values": "cost", "denoise": True}, "needs evidence on nodes"),
        ({"pvalues": VALID_PVALUES, "statistic": "poisson"}, "needs --counts"),
        ({"pvalues": VALID_PVALUES, "statistic": "fischer"}, "Did you mean 'fisher'"),
        ({"pvalues": VALID_PVALUES, "null": "multinomial"}, "does not suit p-values"),
        ({"pvalues": VALID_PVALUES, "null": "degrees"}, "Did you mean 'degree'"),
        ({"pvalues": VALID_PVALUES, "alpha_max": 1}, "between 0 and 1"),
        ({"pvalues": VALID_PVALUES, "alpha_max": "0.1"}, "between 0 and 1"),
    ],
)
def test_invalid_values_and_options_are_identified(options, message):
    graph = make_path({"cost": [1, 2, 3]}, text=["0.1", "high", "low", "none"], **WEEKLY_COUNTS)
    with pytest.raises(og.InputError, match=message):
        make_evidence(graph, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pvalues": [None] * 4}, "every cell is empty"),
        ({"values": [3, 3, 3, 3]}, "are the same"),
        ({"values": [1, 2, 3, 4]}, "no p-value can fall below 0.25"),
        ({"counts": [0, 0, 0, 0], "population": [9, 9, 9, 9]}, "nothing can score"),
        ({"counts": [30, 1, 2, 1], "baselines": [900, 800, 700, 600]}, "give them as --population"),
        ({"history": "w*"}, "only 4 periods: no p-value can fall below 0.25"),
        ({"history": "w*", "statistic": "fisher", "denoise": True}, "Denoising needs"),
        ({"history": np.zeros((4, 9))}, "Every value .* is 0"),
        ({"history": [[1, None]] * 4}, "No node has both"),
    ],
)
def test_evidence_that_cannot_score_is_rejected(options, message):
    with pytest.raises(og.InputError, match=message):
        og.find(make_path(**WEEKLY_COUNTS), "path:2", **options)


def test_ranking_has_null_model_only_if_requested():
    scores = np.array([0.0, 3.0, 2.0, 1.0])
    evidence = build_ranking_evidence(make_path(), scores, StatisticOptions(statistic="fisher"))
    assert evidence.statistic.pvalues.tolist() == [1, 1 / 4, 2 / 4, 3 / 4]
    assert evidence.null_model is None
    assert has_note(evidence, "No p-values")
    with_null = build_ranking_evidence(make_path(), scores, StatisticOptions(statistic="fisher", null="degree"))
    assert sorted(sample_replicates(with_null)[0].pvalues) == [1 / 4, 2 / 4, 3 / 4, 1]
    assert has_note(with_null, "too small")
    with pytest.raises(og.InputError, match="all nodes alike"):
        build_ranking_evidence(make_path(), np.ones(4), StatisticOptions())


SOURCE_INPUTS = {
    "pvalues": {"pvalues": VALID_PVALUES},
    "values": {"values": [1, 2, 3, 4]},
    "counts": {"counts": [1, 2, 3, 4], "baselines": [2, 2, 3, 3]},
    "history": {"history": "w*"},
    "edge_pvalues": {"edge_pvalues": [0.1, 0.2, 0.3]},
    "edge_values": {"edge_values": [1, 2, 3]},
}


@pytest.mark.parametrize("source", EVIDENCE_SOURCES, ids=lambda source: source.option_names[0])
def test_source_supports_its_declared_statistics_and_nulls(source):
    graph, inputs = make_path(**WEEKLY_COUNTS), SOURCE_INPUTS[source.option_names[0]]
    assert source.statistics and source.nulls
    for statistic_name, null_name in product(source.statistics, source.nulls):
        evidence = make_evidence(graph, **inputs, statistic=statistic_name, null=null_name, alpha_max=0.5)
        null_model = pickle.loads(pickle.dumps(evidence.null_model))
        assert null_model.name == null_name
        for statistic in (evidence.statistic, null_model.sample(np.random.default_rng(0))):
            assert (statistic.name, statistic.has_edge_evidence) == (statistic_name, source.level == "edge")


def test_edge_source_uses_its_default_null_if_requested_null_is_unsupported():
    options = {"pvalues": VALID_PVALUES, "statistic": "fisher", "null": "uniform"}
    assert make_evidence(make_path(), **options, edge_pvalues=[0.1, 0.2, 0.3]).null_model.name == "uniform"
    evidence = make_evidence(make_path(), **options, edge_values=[1, 2, 3])
    assert evidence.null_model.name == "uniform on nodes, degree on edges"
