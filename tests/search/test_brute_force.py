"""The exact search compared with brute force, on small seeded cases that cover every option."""

import math
import random
from itertools import count

import pytest

from oddgraph.api.find import count_mappings
from oddgraph.evidence.statistics import Statistic
from oddgraph.query.constraints import Constraints
from oddgraph.query.families import FAMILIES
from oddgraph.query.shape import ConnectedSet
from oddgraph.search.exact import method, scheduler, solutions
from oddgraph.search.exact.method import ExactSearch
from oddgraph.search.exact.worker import SearchWorker
from oddgraph.search.verification import verify_mappings
from tests.search import cases, naive

pytestmark = pytest.mark.slow

SEED_COUNTS = dict.fromkeys(cases.SCENARIOS, 100) | {"named": 1000, "hubs": 40, "long": 40}


def make_method(case):
    return ExactSearch(case.graph, case.shapes, case.constraints, top=case.top, overlap=case.overlap)


def minimise_budgets(monkeypatch):
    """Make a small search defer roots, share them between threads and check occurrence, as a large search does."""
    monkeypatch.setattr(scheduler, "_INITIAL_BUDGET_STEPS", 1)
    monkeypatch.setattr(scheduler, "_INITIAL_BATCH_SIZE", 1)
    monkeypatch.setattr(scheduler, "_SOLUTION_CHUNK_SIZE", 2)
    monkeypatch.setattr(solutions, "_SMALL_POOL_SIZE", 0)
    monkeypatch.setattr(method, "_OCCURRENCE_CHECK_STEPS", 0)


def find_equal_matches(mapping, matches):
    """Return the brute-force `matches` that equal `mapping`. A connected set may have any spanning tree."""
    if isinstance(mapping.shape, ConnectedSet):
        return [match for match in matches if match.members == tuple(sorted(mapping.nodes))]
    return [match for match in matches if match[:3] == (mapping.shape, mapping.nodes, mapping.edges)]


def assert_valid(case, result):
    verify_mappings(case.graph, case.shapes, result.mappings, case.constraints, case.statistic, overlap=case.overlap)


def assert_optimal(case, result):
    assert_valid(case, result)
    assert result.complete and result.occurs == bool(case.reference_matches), case
    remaining = naive.select_reportable(case.reference_matches, case.statistic)
    assert naive.is_close(result.upper_bound, max((match.score for match in remaining), default=0.0)), case
    for mapping in result.mappings:
        assert remaining, f"{mapping} is unexpected in {case}"
        best_matches = naive.select_best(remaining)
        equal_matches = find_equal_matches(mapping, best_matches)
        assert equal_matches, f"Expected {best_matches[0]}, got {mapping} in {case}"
        assert naive.is_close(mapping.score, best_matches[0].score), case
        remaining = naive.select_remaining(remaining, equal_matches[0], case.overlap)
    assert len(result.mappings) == case.top or not remaining, f"{remaining[0]} is missing in {case}"


@pytest.mark.parametrize("scenario", cases.SCENARIOS)
def test_find_matches_equals_brute_force(scenario, monkeypatch):
    nonempty_cases = []
    for seed in range(SEED_COUNTS[scenario]):
        case = cases.generate_case(scenario, seed)
        search = make_method(case)
        result = search.find_matches(case.statistic, threads=1)
        assert_optimal(case, result)
        with monkeypatch.context() as patch:
            minimise_budgets(patch)
            assert search.find_matches(case.statistic, threads=3) == result, case
        if result.mappings:
            nonempty_cases.append(case)
    assert len(nonempty_cases) >= 0.4 * SEED_COUNTS[scenario]
    if scenario == "named":
        combinations = {(case.shapes[0].family, case.statistic.name) for case in nonempty_cases}
        assert len(combinations) == (len(FAMILIES) - 1) * len(cases.NODE_STATISTICS)


@pytest.mark.parametrize("scenario", cases.SCENARIOS)
def test_find_best_score_equals_brute_force(scenario):
    nonempty_count = 0
    for seed in range(40):
        case = cases.generate_case(scenario, seed)
        search, statistic = make_method(case), case.statistic
        scores = sorted({match.score for match in naive.select_reportable(case.reference_matches, statistic)})
        optimum = max(scores, default=-math.inf)
        assert naive.is_close(search.find_best_score(statistic), optimum), case
        if not scores:
            continue
        nonempty_count += 1
        threshold = random.Random(seed).choice(scores) - 1e-6
        assert naive.is_close(search.find_best_score(statistic, prune_below=threshold), optimum), case
        assert search.find_best_score(statistic, prune_below=optimum + 1e-3 * (1 + optimum)) == -math.inf, case
        early_score = search.find_best_score(statistic, prune_below=threshold, stop_at=threshold)
        assert early_score >= threshold and any(naive.is_close(early_score, score) for score in scores), case
    assert nonempty_count >= 10


def run_interrupted_search(case, job_limit, monkeypatch):
    """Return the result of a search whose stop flag is set after `job_limit` jobs."""
    run_job, job_counter = SearchWorker.run_job, count()

    def run_job_until_limit(worker, job, incumbent):
        if next(job_counter) >= job_limit:
            worker.workspace.stop_flags[0].fill(1)
        return run_job(worker, job, incumbent)

    with monkeypatch.context() as patch:
        patch.setattr(SearchWorker, "run_job", run_job_until_limit)
        minimise_budgets(patch)
        return make_method(case).find_matches(case.statistic, threads=1)


@pytest.mark.parametrize("scenario", cases.SCENARIOS)
def test_upper_bound_is_valid_at_any_interruption(scenario, monkeypatch):
    has_partial_result = False
    for seed in range(20):
        case = cases.generate_case(scenario, seed)
        optimum = max((match.score for match in case.reference_matches), default=0.0)
        for job_limit in (0, 1, 2, 5):
            result = run_interrupted_search(case, job_limit, monkeypatch)
            assert_valid(case, result)
            assert result.upper_bound >= optimum - 1e-8 * (1 + abs(optimum)), case
            assert result.occurs in (None, bool(case.reference_matches)), case
            if result.complete and result.occurs is not None:
                assert_optimal(case, result)
            has_partial_result |= bool(result.mappings) and not result.complete
    assert has_partial_result


@pytest.mark.parametrize("scenario", ["named", "patterns"])
def test_count_mappings_equals_brute_force(scenario):
    nonzero_count = 0
    for seed in range(100):
        case = cases.generate_case(scenario, seed)
        matches = naive.enumerate_matches(case.graph, case.shapes, Constraints(), Statistic(), case.conditions)
        expected_count = len({(match.shape, match.nodes) for match in matches})
        assert count_mappings(case.graph, case.text, threads=2) == expected_count, case
        nonzero_count += expected_count > 0
    assert nonzero_count > 50
