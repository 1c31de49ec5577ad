"""The burst model, schedules and routines that the fan, structuring, round-trip and identifier searches share."""

import math
from dataclasses import replace
from itertools import combinations

import numpy as np
import polars as pl
import pytest

import oddgraph as og
from oddgraph.cases.typologies.bursts.routines import compute_habit_log_ratios, rescale_overdispersed
from oddgraph.cases.typologies.bursts.schedules import find_scheduled_rows
from oddgraph.cases.typologies.bursts.windows import Items, find_bursts
from oddgraph.cases.typologies.fans import FAN_SEARCH
from oddgraph.cases.typologies.round_trip import ROUND_TRIP_SEARCH
from oddgraph.cases.typologies.structuring import STRUCTURING_SEARCH
from oddgraph.graph import LinkGroup
from tests.cases.scanning import ConstantDetector, make_ledger, make_random_graph
from tests.cases.transfers import BACKGROUND_ROW_COUNT, append_to_background, list_candidates

SEARCHES = [FAN_SEARCH, STRUCTURING_SEARCH, ROUND_TRIP_SEARCH]
TYPOLOGIES = ["fan-in", "fan-out", "gather-scatter", "structuring", "round-trip", "shared-identifier"]


def compute_reference_log_ratio(clock, weights, size):
    """Return the best window's log ratio by the formula of the module, for a uniform distribution of sizes."""
    ratios = []
    for first, last in combinations(range(len(clock)), 2):
        if (count := last - first + 1) >= 3:
            width = clock[last] - clock[first] + 0.001
            time_ratio = max(0.1, 0.9 * width ** (1 - count) / (count * (count - 1) * math.log(1e4)))
            prior = 3 / (count * (count + 1)) / math.comb(size, count)
            ratios.append(math.log(prior * time_ratio) + weights[first : last + 1].sum())
    return max(ratios)


@pytest.mark.parametrize("seed", range(20))
def test_the_best_window_equals_the_formula(seed):
    rng = np.random.default_rng(seed)
    count = rng.integers(3, 6)  # too few items for a second round
    clock, weights = np.sort(rng.random(count) ** 4 * 0.99), rng.normal(size=count)
    items = Items(np.zeros(count, int), clock, np.full(count, 0.001), weights)
    # P never increases, so it is uniform if all groups have the largest size.
    sizes = np.full(100, 5)
    bursts = find_bursts(items, sizes, np.zeros(len(sizes), int), 0, 1e-4)
    assert bursts.log_ratio[0] == pytest.approx(compute_reference_log_ratio(clock, weights, 5))
    assert np.isneginf(bursts.log_ratio[1:]).all()


def test_rounds_in_a_large_group_are_found_whole():
    rng = np.random.default_rng(0)
    clock = np.sort(np.r_[rng.random(2_000), 0.3 + rng.random(777) * 1e-4, 0.6 + rng.random(333) * 1e-4])
    items = Items(np.zeros(len(clock), int), clock, np.zeros(len(clock)), np.zeros(len(clock)))
    rounds = find_bursts(items, np.array([len(clock)]), np.zeros(1, int), 100, 1e-4).get_rounds(0)
    assert [len(items) for items in rounds] == pytest.approx([777, 333], abs=2)


@pytest.mark.parametrize(
    ("amounts", "days", "is_scheduled"),
    [
        ([1_800, 1_830], [0, 31], True),
        ([40, 95, 60], [-20, 9, 41], True),
        ([50] * 13, range(-26, 65, 7), True),
        ([50] * 4, range(0, 28, 7), False),
        ([40, 95], [0, 31], False),
        ([900, 910, 920, 930], [0, 1, 2, 31], False),
    ],
)
def test_scheduled_rows(amounts, days, is_scheduled):
    rows = [("X", "Y", amount, 24 * day) for amount, day in zip(amounts, days, strict=True)]
    ledger = make_ledger(og.read_graph(append_to_background(rows)))
    assert find_scheduled_rows(ledger)[ledger.edge >= BACKGROUND_ROW_COUNT].tolist() == [is_scheduled] * len(rows)


def test_breaking_a_habit_is_evidence_only_where_senders_keep_habits():
    rows = [(sender, (sender + step) % 500, 100 + sender, 10 * step) for sender in range(500) for step in range(1, 5)]
    table = pl.DataFrame([*rows, (0, 9, 77, 45)], ["source", "target", "amount", "time"], orient="row")
    strict = make_ledger(og.read_graph(table))
    log_ratios = compute_habit_log_ratios(strict, np.arange(len(strict)))
    assert log_ratios[-1] > 1
    assert log_ratios[:-1].max() < 0
    varied = make_ledger(og.read_graph(append_to_background([("X", "Y", 1, 0)])))
    assert np.abs(compute_habit_log_ratios(varied, np.arange(len(varied)))).max() < 0.1


def test_only_implausibly_many_positive_candidates_are_rescaled():
    ledger, evidence = make_ledger(make_random_graph(0)), np.random.default_rng(0).exponential(10, 2_000)
    assert (rescale_overdispersed(ledger, evidence[:40]) == evidence[:40]).all()
    assert np.count_nonzero(rescale_overdispersed(ledger, evidence) > 2) <= 1


@pytest.mark.slow
@pytest.mark.parametrize(("node_count", "row_count"), [(2, 3), (3, 40), (8, 120), (30, 300)])
@pytest.mark.parametrize("seed", range(2))
def test_cases_of_irregular_graphs_pass_verification(seed, node_count, row_count):
    graph = make_random_graph(seed, node_count, row_count)
    graph = replace(graph, link_groups=(LinkGroup("device", "{d}", np.arange(min(graph.n_nodes, 4), dtype=np.int32)),))
    cases = og.scan(graph, typologies=TYPOLOGIES, detector=ConstantDetector(), replicates=2, time_limit=None)
    assert cases.complete
    assert all(case.typology in TYPOLOGIES and case.edge_rows for case in cases)


@pytest.mark.slow
@pytest.mark.parametrize("search", SEARCHES)
def test_evidence_does_not_depend_on_row_order_or_ids(search):
    table = og.simulate_payments(1_000, cases=6, typologies=TYPOLOGIES[:5]).transfers.drop("transaction_id")
    shuffled = table.sample(fraction=1, shuffle=True, seed=0).with_columns(pl.col("from", "to").str.reverse())
    expected, actual = (list_candidates(search, og.read_graph(rows)) for rows in (table, shuffled))
    assert expected
    assert [candidate[0] for candidate in actual] == pytest.approx([candidate[0] for candidate in expected])


@pytest.mark.slow
@pytest.mark.parametrize("days", [30, 90])
@pytest.mark.parametrize("seed", range(2))
def test_payroll_standing_orders_and_cash_businesses_are_not_significant(seed, days):
    graph = og.read_graph(og.simulate_payments(2_000, cases=0, seed=seed, days=days).transfers)
    assert [list_candidates(search, graph, 5) for search in SEARCHES] == [[], [], []]
