"""`find` from the evidence to the matches, with scores in closed form."""

import time
from dataclasses import replace
from math import log, sqrt

import numpy as np
import polars as pl
import pytest

import oddgraph as og
from oddgraph.api.pipeline import Pipeline


def make_ring(size):
    return og.read_graph(pl.DataFrame({"source": np.arange(size), "target": (np.arange(size) + 1) % size}))


def make_values(size, background, anomalies, offset=4):
    """Return `size` copies of `background`, with `anomalies` written at `offset`."""
    values = np.full(size, float(background))
    values[offset : offset + len(anomalies)] = anomalies
    return values


PVALUES = make_values(20, 0.5, [0.01, 0.02])
COUNTS = make_values(20, 2, [10, 14])  # 60 in all
HISTORY = np.column_stack([np.full(20, 2)] * 9 + [COUNTS])


@pytest.mark.parametrize(
    ("options", "score"),
    [
        ({"pvalues": PVALUES}, 2 * log(1 / 0.02)),
        ({"pvalues": PVALUES, "statistic": "higher-criticism"}, (2 - 0.04) / sqrt(0.04 * 0.98)),
        ({"pvalues": PVALUES, "statistic": "fisher"}, log(100) + log(50)),
        ({"values": COUNTS}, 2 * log(20 / 2)),
        ({"counts": COUNTS, "baselines": np.full(20, 2)}, 24 * log(24 / 4) + 4 - 24),
        ({"counts": COUNTS, "population": np.full(20, 500)}, 24 * log(24 / 6) + 36 * log(36 / 54)),
        ({"history": HISTORY}, 2 * log(10)),
        ({"history": HISTORY, "statistic": "poisson"}, 24 * log(24 / 4) + 4 - 24),
        ({"edge_pvalues": make_values(20, 0.5, [0.01])}, log(100)),
        ({"edge_values": make_values(20, 1, [9])}, log(20)),
        ({"pvalues": PVALUES, "edge_pvalues": make_values(20, 0.5, [0.04])}, 3 * log(1 / 0.04)),
    ],
)
def test_each_evidence_source_finds_the_anomalous_pair(options, score):
    matches = og.find(make_ring(20), "path:2", **options, top=1, replicates=9, time_limit=None)
    assert (sorted(matches[0].nodes), matches[0].edge_rows, matches.complete) == ([4, 5], (4,), True)
    assert matches[0].score == pytest.approx(score) == matches.upper_bound
    assert 0.1 <= matches[0].p_value <= 1


def test_relative_risk_is_against_the_baseline_or_the_rest():
    def get_best_counts(**options):
        match = og.find(make_ring(20), "path:2", **options, replicates=0, time_limit=None)[0]
        return match.observed, match.expected, match.relative_risk

    assert get_best_counts(counts=COUNTS, baselines=np.full(20, 2)) == (24, 4, 6)
    assert get_best_counts(counts=COUNTS, population=np.full(20, 500)) == pytest.approx((24, 6, (24 / 2) / (36 / 18)))
    assert get_best_counts(counts=make_values(20, 0, [3, 3]), population=np.full(20, 500))[2] == np.inf


def test_no_replicates_give_no_pvalue_and_no_null():
    matches = og.find(make_ring(20), "path:2", pvalues=PVALUES, replicates=0, time_limit=None)
    assert (matches[0].p_value, matches.null) == (None, None)


def test_an_empty_result_reports_whether_the_shape_occurs():
    assert og.find(make_ring(20), "path:2", pvalues=np.full(20, 0.5), time_limit=None).occurs is True
    assert og.find(make_ring(20), "ring:3", pvalues=PVALUES, time_limit=None).occurs is False


def test_the_default_evidence_is_the_ranking_without_pvalues():
    rng = np.random.default_rng(0)
    edges = pl.DataFrame({"source": rng.integers(80, size=200), "target": rng.integers(80, size=200)})
    graph = og.read_graph(edges)
    matches = og.find(graph, "path:3", time_limit=None)
    explicit = og.find(graph, "path:3", values=matches.ranking.scores, replicates=0, time_limit=None)
    assert len(matches) > 0
    assert list(matches) == list(explicit)
    assert any(note.startswith("No p-values") for note in matches.notes)


def test_a_single_extreme_node_is_also_tested_under_the_secondary_null():
    """Every permutation keeps the extreme p-value, so the default null cannot call it significant."""
    pvalues = np.random.default_rng(0).random(200)
    pvalues[7] = 1e-30
    matches = og.find(make_ring(200), "path:3", pvalues=pvalues, top=1, time_limit=None)
    assert (matches.null, matches[0].p_value) == ("degree", 1)
    assert matches.notes == ("Under the null uniform, the best match would have p = 0.01.",)


def test_the_overdispersed_test_leaves_half_of_the_time_to_the_main_test(monkeypatch):
    remaining_seconds, test_scores = [], Pipeline.test_scores

    def record_deadline(pipeline, executor, scores):
        remaining_seconds.append(executor.deadline - time.monotonic())
        return test_scores(pipeline, executor, scores)

    monkeypatch.setattr(Pipeline, "test_scores", record_deadline)
    og.find(make_ring(20), "path:2", counts=COUNTS, population=np.full(20, 500), replicates=9, time_limit=1e6)
    assert remaining_seconds == pytest.approx([5e5, 1e6], rel=0.01)


def test_undecided_pvalues_stay_none(monkeypatch):
    test_scores = Pipeline.test_scores

    def discard_pvalues(pipeline, executor, scores):
        significance = test_scores(pipeline, executor, scores)
        return replace(significance, p_values=(None,) * len(scores), notes=("Too few replicates.",))

    monkeypatch.setattr(Pipeline, "test_scores", discard_pvalues)
    matches = og.find(make_ring(20), "path:2", counts=COUNTS, population=np.full(20, 500), replicates=9)
    assert (matches[0].p_value, matches[0].p_value_overdispersed) == (None, None)
    assert matches.notes == ("Too few replicates.", "For the overdispersed p-values: too few replicates.")


def test_the_heuristic_also_gets_pvalues():
    pvalues = make_values(200, 0.5, [0.001] * 4)
    matches, multithreaded = (
        og.find(
            make_ring(200), "path:4", pvalues=pvalues, method="maxq", replicates=19, threads=threads, time_limit=None
        )
        for threads in (1, 2)
    )
    assert (sorted(matches[0].nodes), matches[0].p_value, matches.complete) == ([4, 5, 6, 7], 0.05, False)
    assert list(multithreaded) == list(matches)


def test_the_users_arrays_are_not_modified():
    pvalues = make_values(20, 0.5, [0, np.nan])
    og.find(make_ring(20), "path:2", pvalues=pvalues, denoise=True, replicates=9, time_limit=None)
    np.testing.assert_array_equal(pvalues, make_values(20, 0.5, [0, np.nan]))


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("top", 0),
        ("top", 1.5),
        ("replicates", -1),
        ("replicates", None),
        ("seed", -1),
        ("threads", 0),
        ("threads", "2"),
        ("time_limit", 0),
        ("time_limit", float("nan")),
        ("time_limit", "60"),
        ("method", "greedy"),
    ],
)
def test_the_error_for_an_invalid_option_names_it(option, value):
    with pytest.raises(og.InputError, match=option):
        og.find(make_ring(20), "path:2", pvalues=PVALUES, **{option: value})
