"""Every form of the option `known` gives the same labels, or an error that names the cause."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import oddgraph as og
from oddgraph.io.known import read_known_labels, resolve_known_labels

GRAPH = og.read_graph(pl.DataFrame({"source": ["007", "b", "c"], "target": ["b", "c", "d"]}))
EXPECTED = {"007": 1, "b": 0, "c": -1, "d": -1}


def resolve_by_id(known):
    labels = resolve_known_labels(GRAPH, known)
    assert labels.dtype == np.int8
    return dict(zip(GRAPH.ids, labels.tolist(), strict=True))


@pytest.mark.parametrize(
    "known",
    [
        {"007": True, "b": False},
        {"007": np.True_, "b": 0.0, "c": None, "d": float("nan")},
        {"007": "Confirmed", "b": "dismissed", "c": "open"},
        pl.DataFrame({"node": ["007", "b", "c"], "label": [True, False, None]}),
        pd.DataFrame({"account": ["007", "b"], "is_fraud": [1, 0]}),
        pd.Series({"007": True, "b": False}),
        np.array([EXPECTED[node_id] for node_id in GRAPH.ids]),
    ],
)
def test_objects_are_resolved(known):
    assert resolve_by_id(known) == EXPECTED


@pytest.mark.parametrize(
    "text",
    [
        "node,label\n007,1\nb,0\n",
        "007,true\nb,false\n007,true\n",
        "\ufeffAccount;Verdict;Note\r\n007;confirmed;mule\r\nb;dismissed;payroll\r\nc;open;\r\n",
        "account,outcome of review,analyst\n007,yes,Kim\nb,no,Ola\n",
    ],
)
def test_files_are_resolved(text, tmp_path):
    (tmp_path / "known.csv").write_text(text, encoding="utf-8")
    assert resolve_by_id(tmp_path / "known.csv") == EXPECTED


def test_ids_alone_are_anomalous(tmp_path):
    (tmp_path / "known.txt").write_text("007\nd\n")
    for known in (str(tmp_path / "known.txt"), ["007", "d"], {"007", "d"}, pd.Series(["007", "d"])):
        assert resolve_by_id(known) == {"007": 1, "b": -1, "c": -1, "d": 1}


@pytest.mark.parametrize("text", ["", "node,label\n"])
def test_known_may_be_empty(text, tmp_path):
    (tmp_path / "known.csv").write_text(text)
    for known in (tmp_path / "known.csv", None, {}, [], pl.DataFrame({"node": [], "label": []})):
        assert set(resolve_by_id(known).values()) == {-1}


def test_skipped_rows_are_counted():
    assert read_known_labels(GRAPH, {"b": True, "x": True, "y": False, "c": None}).notes == (
        "Left out of the known labels: 2 IDs not in the graph (x, y).",
        "Left out of the known labels: 1 ID without a label (c).",
    )


@pytest.mark.parametrize(
    ("known", "message"),
    [
        ({"x": True}, "None of the IDs"),
        ({"b": -1, "c": 1}, "needs 1, true or confirmed"),
        (pl.DataFrame({"node": ["b", "b"], "label": [1, 0]}), "'b' is both anomalous and normal"),
        (pl.DataFrame({"node": ["b", "c"], "first": [1, 0], "second": [0, 1]}), "could be in first, second"),
        ([True, False, True, False], "labels without IDs"),
        ([0, 1, 0, 0], "labels without IDs"),
        (np.array([0, 1, 1]), "each of the 4 nodes"),
        (3, "known must be a mapping"),
        ("absent.csv", "absent.csv"),
    ],
)
def test_invalid_labels_are_rejected(known, message):
    with pytest.raises(og.InputError, match=message):
        resolve_known_labels(GRAPH, known)
