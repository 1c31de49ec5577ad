"""The default results of `find` on counts: node tables with periods, the null model, and overdispersion."""

import numpy as np
import polars as pl
import pytest

import oddgraph as og

DAILY_CASES = [[4, 5, 4], [5, 4, 5], [4, 40, 4], [5, 40, 5], [4, 5, 4], [5, 4, 5], [4, 5, 4], [5, 4, 5]]
ABSENT = "absent"


def make_daily_graph(cases=DAILY_CASES, **columns):
    """Return a path of districts with a row for each of three dates, except where `cases` is `ABSENT`."""
    columns = {"cases": cases, "population": [[5000] * 3] * len(cases)} | columns
    rows = [
        {"district": f"d{node}", "date": f"2026-01-0{day + 1}"} | {name: columns[name][node][day] for name in columns}
        for node, day in np.ndindex(len(cases), 3)
        if cases[node][day] != ABSENT
    ]
    ids = [f"d{node}" for node in range(len(cases))]
    return og.read_graph(pl.DataFrame({"from": ids[:-1], "to": ids[1:]}), pl.DataFrame(rows))


def make_grid(side_length):
    cells = np.arange(side_length**2).reshape(side_length, side_length)
    edges = {"source": np.r_[cells[:-1].flat, cells[:, :-1].flat], "target": np.r_[cells[1:].flat, cells[:, 1:].flat]}
    return og.read_graph(pl.DataFrame(edges), pl.DataFrame({"id": cells.ravel()}))


def find_best(graph, shape="connected:1..3", **options):
    matches = og.find(graph, shape, **{"top": 1, "time_limit": None, "threads": 1} | options)
    return matches[0], matches


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"population": "population"}, 179 / 4),
        ({"population": "population", "period": "date"}, 179 / 4),
        ({"population": [5000] * 8}, 179 / 4),
        ({"baselines": "expected"}, 2 * (4 + 5 + 6)),
        ({"baselines": [15] * 8}, 30),
    ],
)
def test_counts_are_totalled_over_periods(options, expected):
    graph = make_daily_graph(expected=[[4, 5, 6]] * 8)
    best, matches = find_best(graph, counts="cases", **options, replicates=0)
    assert (sorted(best.nodes), best.observed, best.expected) == (["d2", "d3"], 98, pytest.approx(expected))
    assert matches.evidence.endswith("totalled over 3 periods")
    assert ("person-time" in matches.notes[0]) == ("population" in options)


@pytest.mark.parametrize(
    ("cases", "population", "expected", "note"),
    [
        ([5, ABSENT, 5], [100] * 3, 70 * 3 / 5, "taken as unobserved"),
        ([1, ABSENT, 9], [100] * 3, 70 * 3 / 6, "taken as a count of 0"),
        ([0, ABSENT, 1], [100] * 3, 61 * 3 / 5, "taken as unobserved"),
        ([5, None, 5], [100] * 3, 70 * 3 / 5, "Left 1 row with an empty cell out"),
        ([5, 5, 5], [100, None, 300], 75 * 3 / 9, "mean for 1 empty cell"),
    ],
)
def test_person_time_covers_the_periods_that_were_counted(cases, population, expected, note):
    graph = make_daily_graph([[20] * 3, cases], population=[[100] * 3, population])
    best, matches = find_best(graph, "connected:1..2", counts="cases", population="population", replicates=0)
    assert (best.nodes, best.observed, best.expected) == (("d0",), 60, pytest.approx(expected))
    assert note in matches.notes[1]


def test_a_negative_count_in_an_earlier_period_is_rejected():
    with pytest.raises(og.InputError, match=r"node 'd1' in period 2026-01-01.* has -4"):
        find_best(make_daily_graph([[5, 5, 5], [-4, 9, 9]]), counts="cases", population="population")


@pytest.mark.parametrize("option", ["pvalues", "values"])
def test_pvalues_and_values_must_be_constant_over_periods(option):
    constant = [[0.9, 0.9, None]] + [[0.5] * 3] * 6 + [[0.01, None, None]]
    graph = make_daily_graph(varying=np.divide(DAILY_CASES, 100).tolist(), constant=constant)
    with pytest.raises(og.InputError, match=r"node 'd0' has a different one for each 'date'.*--history"):
        find_best(graph, **{option: "varying"})
    best, _ = find_best(graph, **{option: "constant"}, replicates=0)
    assert best.nodes == (("d7",) if option == "pvalues" else ("d0",))


def sample_counts(seed, node_count=100, sigma=0.0):
    """Return counts with log-normal relative risks whose logarithm has the standard deviation `sigma`, and means."""
    rng = np.random.default_rng(seed)
    means = rng.uniform(10, 50, node_count)
    return rng.poisson(means * rng.lognormal(0, sigma, node_count)), means


def test_kulldorff_defaults_to_the_multinomial_null_on_overdispersed_counts():
    counts, means = sample_counts(0, sigma=0.4)
    best, matches = find_best(make_grid(10), counts=counts, population=1000 * means)
    assert (matches.null, best.p_value, matches.notes) == ("multinomial", 0.01, ())
    assert best.p_value_overdispersed > 0.05


@pytest.mark.parametrize("statistic", ["kulldorff", "poisson"])
@pytest.mark.parametrize("null", [None, "poisson", "degree"])
def test_a_single_district_at_three_times_the_risk_is_significant(statistic, null):
    counts, means = sample_counts(1, sigma=0.1)
    counts[44], means[44] = 75, 25
    best, matches = find_best(make_grid(10), counts=counts, baselines=means, statistic=statistic, null=null, top=3)
    assert 44 in best.nodes
    assert [match.p_value_overdispersed <= 0.05 for match in matches] == [True, False, False]


@pytest.mark.slow
def test_the_overdispersed_pvalue_holds_its_level():
    graph, rejection_counts = make_grid(6), np.zeros(2, int)
    for seed in range(60):
        counts, means = sample_counts(seed, 36, sigma=0.4)
        best, _ = find_best(graph, counts=counts, population=1000 * means, replicates=19, seed=seed)
        rejection_counts += [best.p_value <= 0.05, best.p_value_overdispersed <= 0.05]
    assert rejection_counts[0] >= 50 and rejection_counts[1] <= 6


@pytest.mark.parametrize("unit", [0.001, 1000.37])
def test_non_integer_values_are_permuted_in_any_unit(unit):
    counts, means = sample_counts(0, sigma=0.4)
    options = {"counts": counts * unit, "population": 1e6 * means}
    best, matches = find_best(make_grid(10), **options)
    assert (matches.null, best.p_value_overdispersed) == ("degree", best.p_value)
    assert "are not integers" in matches.notes[0]
    assert find_best(make_grid(10), **options, null="multinomial")[0].p_value_overdispersed == best.p_value > 0.05


def test_a_history_has_the_overdispersed_pvalue_only_with_a_count_statistic():
    history = np.random.default_rng(0).poisson(10, (16, 9))
    best, _ = find_best(make_grid(4), history=history, statistic="poisson")
    assert best.p_value_overdispersed == best.p_value > 0
    assert find_best(make_grid(4), history=history, statistic="fisher")[0].p_value_overdispersed is None


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "counts", [[1, 0, 0, 0], [10**12, 0, 0, 0], [10**15 + 10**9] + [10**15] * 3, [7, 1, None, None]]
)
def test_extreme_counts_get_an_overdispersed_pvalue(counts):
    best, _ = find_best(make_grid(2), counts=counts, population=[1e16, 1e16, 1e16, 1e16], replicates=19)
    assert 0.05 <= best.p_value_overdispersed <= 1
