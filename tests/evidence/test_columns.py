"""Reading evidence from columns, arrays and mappings."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import oddgraph as og
from tests.builders import make_evidence
from tests.evidence.graphs import make_path


@pytest.mark.parametrize(
    "argument",
    [
        [0.1, 0.2, None, 0.4],
        np.array([[0.1], [0.2], [np.nan], [0.4]]),
        np.ma.masked_equal([0.1, 0.2, 9, 0.4], 9),
        pl.Series([0.1, 0.2, None, 0.4]),
        pd.Series([0.1, 0.2, None, 0.4], dtype="Float64"),
        {"d": 0.4, "a": 0.1, "b": 0.2},
        pd.Series({"d": 0.4, "a": 0.1, "b": 0.2}),
    ],
)
def test_arrays_are_in_node_order_and_mappings_are_aligned_by_id(argument):
    assert make_evidence(make_path(), pvalues=argument).statistic.pvalues.tolist() == [0.1, 0.2, 1, 0.4]


def test_grouped_and_pivoted_frames_are_aligned_by_id():
    graph = og.read_graph(pl.DataFrame({"source": [30, 10], "target": [10, 20]}))
    rows = pd.DataFrame({"id": [10, 20, 30] * 2, "week": [1, 1, 1, 2, 2, 2], "n": [1, 2, 3, 4, 5, 6]})
    by_node = make_evidence(graph, counts=rows.groupby("id")["n"].sum(), baselines=[7, 7, 7])
    by_week = make_evidence(graph, history=rows.pivot(index="id", columns="week", values="n"), statistic="poisson")
    assert by_node.statistic.counts.tolist() == [9, 5, 7]
    assert (by_week.statistic.counts.tolist(), by_week.statistic.baselines.tolist()) == ([6, 4, 5], [3, 1, 2])


def test_suspected_label_column_is_evidence_if_requested():
    assert make_evidence(make_path(p_fraud=[0.1, 0.2, 0.3, 0.4]), pvalues="p_fraud").statistic.pvalues[0] == 0.1
