"""Monte Carlo p-values: exceedance counting on fixed replicate scores, and whole searches against a reference loop."""

import math
import time
from concurrent.futures import Future
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import oddgraph as og
from oddgraph._core.executors import TaskExecutor, start_executor
from oddgraph.significance.monte_carlo import run_monte_carlo_test
from tests.builders import make_evidence


def run_with_null_scores(null_scores, scores, threads=1, deadline=math.inf):
    """Test `scores` against replicates with the given `null_scores`. A replicate's first random number is its key."""
    scores_by_key = {
        np.random.default_rng([0, index]).random(): best_score for index, best_score in enumerate(null_scores)
    }

    def find_best_score(rng, *, prune_below, **unused):
        best_score = scores_by_key[rng.random()]
        return best_score if best_score is None or best_score >= prune_below else -math.inf

    with start_executor(
        SimpleNamespace(find_best_score=find_best_score), threads=threads, deadline=deadline
    ) as executor:
        return run_monte_carlo_test(executor, scores, replicates=len(null_scores), seed=0)


def test_a_pvalue_counts_the_replicates_that_score_as_much_and_the_data():
    significance = run_with_null_scores([1.0] * 15 + [4.0, 5.0, 7.0, 9.0], [10.0, 7.0, 3.0])
    assert significance.p_values == (1 / 20, 3 / 20, 5 / 20)
    assert significance.samples[2].scores == (-math.inf,) * 15 + (4, 5, 7, 9)
    assert significance.notes == ()


def test_a_tie_counts_despite_rounding_error():
    assert run_with_null_scores([0.3, 0.3 - 1e-6, 0.0], [0.1 + 0.2]).p_values == (2 / 4,)


def test_each_match_stops_at_its_own_tenth_exceedance():
    significance = run_with_null_scores([5.0, 2.0, 0.0] * 33, [9.0, 4.0, 1.0])
    assert significance.p_values == (1 / 100, 10 / 28, 10 / 14)
    assert [len(sample.scores) for sample in significance.samples] == [99, 28, 14]


def test_only_a_pvalue_above_a_tenth_stops_early():
    assert run_with_null_scores([5.0] * 99 + [0.0] * 900, [4.0]).p_values == (100 / 1000,)
    assert run_with_null_scores([5.0, 0.0] * 499 + [0.0], [4.0]).p_values == (100 / 199,)


@pytest.mark.parametrize("threads", [1, 3])
def test_only_the_replicates_before_the_first_undecided_one_are_used(threads):
    significance = run_with_null_scores([0.0] * 23 + [9.0, None] + [0.0] * 74, [20.0, 8.0], threads)
    assert significance.p_values == (1 / 25, 2 / 25)
    assert [len(sample.scores) for sample in significance.samples] == [24, 24]
    assert "Only 24 of 99 replicates were decided" in significance.notes[0]


def test_with_too_few_replicates_only_a_stopped_match_has_a_pvalue():
    significance = run_with_null_scores([9.0] * 18 + [None] * 81, [20.0, 8.0])
    assert significance.p_values == (None, 10 / 10)
    assert "undecided" in significance.notes[0]


def test_with_no_time_left_the_pvalue_is_undecided():
    significance = run_with_null_scores([0.0] * 99, [20.0], deadline=time.monotonic() - 1)
    assert significance.p_values == (None,)
    assert "Only 0 of 99" in significance.notes[0]


@pytest.mark.parametrize("threads", [2, 7])
def test_the_thread_count_does_not_affect_the_result(threads):
    null_scores, scores = np.random.default_rng(1).gumbel(size=499).tolist(), [7.0, 3.0, 1.5, 0.5, -1.0]
    assert run_with_null_scores(null_scores, scores, threads) == run_with_null_scores(null_scores, scores)


@pytest.mark.slow
def test_pvalues_hold_their_level_with_early_stopping():
    """Data and replicates are exchangeable: try each of 100 scores as the data."""
    scores = np.random.default_rng(2).permutation(100).astype(float).tolist()
    p_values = np.array(
        [
            run_with_null_scores(scores[index + 1 :] + scores[:index], [scores[index]]).p_values[0]
            for index in range(100)
        ]
    )
    assert [(p_values <= level).sum() for level in (0.01, 0.05, 0.1)] == [1, 5, 10]


def test_past_the_deadline_a_result_is_returned_only_if_it_is_ready():
    executor, completed_future = TaskExecutor(None, 1, 0.01, time.monotonic() - 60), Future()
    completed_future.set_result(3)
    assert (executor.wait_for_result(completed_future), executor.wait_for_result(Future())) == (3, None)


def test_an_error_in_a_replicate_reaches_the_caller():
    def find_best_score(rng, **unused):
        raise TimeoutError("from the task")

    with (
        pytest.raises(TimeoutError, match="from the task"),
        start_executor(SimpleNamespace(find_best_score=find_best_score)) as executor,
    ):
        run_monte_carlo_test(executor, [1.0], replicates=9, seed=0)


def test_closing_an_executor_sets_the_stop_flag():
    with start_executor(None, threads=1) as executor:
        stop_flag = executor.wait_for_result(executor.submit(lambda shared_state, deadline, stop_flag: stop_flag))
        assert not stop_flag[0]
    assert stop_flag[0]


NODE_COUNT = 60


@pytest.fixture(scope="module")
def ring():
    return og.read_graph(
        pl.DataFrame({"source": np.arange(NODE_COUNT), "target": (np.arange(NODE_COUNT) + 1) % NODE_COUNT})
    )


def reference_best_score(statistic):
    """Return the best score of three consecutive nodes on the ring."""

    def sum_windows(values):
        return values + np.roll(values, 1) + np.roll(values, 2)

    if statistic.name == "fisher":
        return sum_windows(-np.log(statistic.pvalues)).max()
    pairs = zip(sum_windows(statistic.counts), sum_windows(statistic.baselines), strict=True)
    return max(count * math.log(count / baseline) + baseline - count for count, baseline in pairs if count > baseline)


def make_evidence_options(scenario):
    rng = np.random.default_rng(3)
    is_anomalous = np.isin(np.arange(NODE_COUNT), [20, 21, 22])
    table = rng.poisson(8.0, (NODE_COUNT, 9)) + np.outer(5 * is_anomalous, np.arange(9) == 8)
    pvalues = {"pvalues": np.where(is_anomalous, 0.03, rng.random(NODE_COUNT)), "statistic": "fisher"}
    return {
        "permuted": pvalues,
        "uniform": pvalues | {"null": "uniform"},
        "denoised": pvalues | {"denoise": True},
        "counts": {"counts": table[:, -1], "baselines": np.full(NODE_COUNT, 8.0)},
        "history": {"history": table, "statistic": "poisson"},
    }[scenario]


@pytest.mark.parametrize("scenario", ["permuted", "uniform", "denoised", "counts", "history"])
def test_find_agrees_with_a_reference_loop_on_any_number_of_threads(ring, scenario):
    sample_null = make_evidence(ring, **make_evidence_options(scenario)).null_model.sample
    null_scores = np.array(
        [reference_best_score(sample_null(np.random.default_rng([5, index]))) for index in range(99)]
    )
    matches, multithreaded = (
        og.find(ring, "path:3", **make_evidence_options(scenario), top=4, seed=5, threads=threads, time_limit=None)
        for threads in (1, 3)
    )
    assert len(matches) == 4
    for match in matches:
        exceedance_counts = np.flatnonzero(null_scores >= match.score * (1 - 1e-9)) + 1
        assert match.p_value == (
            10 / exceedance_counts[9] if len(exceedance_counts) >= 10 else (1 + len(exceedance_counts)) / 100
        )
    assert list(multithreaded) == list(matches)


def test_the_seed_changes_the_pvalues_and_nothing_else(ring):
    first_result, second_result = (
        og.find(ring, "path:3", **make_evidence_options("permuted"), seed=seed, time_limit=None) for seed in (0, 1)
    )
    assert [match.p_value for match in first_result] != [match.p_value for match in second_result]
    assert (
        len(
            {
                tuple(replace(match, p_value=None, null_sample=None) for match in matches)
                for matches in (first_result, second_result)
            }
        )
        == 1
    )
