"""`scan` and flow searches end to end, on simulated payments and on a graph without times."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import scipy.sparse as sp

import oddgraph as og
from benchmarks.plants import ONE_TO_ONE_OPTIONS
from oddgraph.evaluation.payments import simulate_payments

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def payments():
    return simulate_payments(1_000, cases=6, seed=0, **ONE_TO_ONE_OPTIONS)


@pytest.fixture(scope="module")
def graph(payments):
    return og.read_graph(payments.transfers, payments.accounts)


@pytest.fixture(scope="module")
def cases(graph):
    return og.scan(graph, top=8, replicates=19, time_limit=None)


def get_planted_accounts(payments, family):
    return {frozenset(case.accounts) for case in payments.cases if case.typology == family}


def test_planted_cases_rank_first_complete_and_significant(payments, cases):
    for planted in payments.cases:
        (case,) = (case for case in cases[:6] if set(planted.rows) <= set(case.edge_rows))
        assert case.family == case.typology == planted.typology
        # A fan holds all of its window, which may include an ordinary payment.
        assert len(case.edge_rows) - len(planted.rows) <= (planted.typology == "fan-in")
        assert case.q_value <= case.p_value <= 0.05
    assert all(case.q_value > 0.05 for case in cases[6:])
    assert cases.verdict.startswith("8 cases: 6 significant (q <= 0.05), and 2 leads.")


def test_the_result_records_its_searches(graph, cases):
    assert cases.complete
    assert len(cases.searches) == 4
    assert cases.upper_bound == pytest.approx(cases[0].score)
    assert len(cases.ranking.scores) == graph.n_nodes
    assert [case.score for case in cases] == sorted((case.score for case in cases), reverse=True)
    assert cases.edges_frame()["transaction_id"].is_unique().all()
    for case in cases:
        assert case.nodes[0] in case.summary
        endpoints = [
            (case.node_numbers[query_edge.tail], case.node_numbers[query_edge.head]) for query_edge in case.links
        ]
        assert endpoints == [(graph.source[edge], graph.target[edge]) for edge in case.edge_rows]


def test_the_table_has_each_case_in_full(cases):
    row, case = cases.to_frame().row(0, named=True), cases[0]
    names = ("typology", "q_value", "total_amount", "start_time", "end_time", "summary")
    assert [row[name] for name in names] == [getattr(case, name) for name in names]
    assert (case.start_time, case.end_time) == tuple(case.edges_frame()["time"][[0, -1]])


def test_typologies_selects_the_searches_and_the_cases(graph):
    cases = og.scan(graph, typologies=["Cycle", "fan_in"], replicates=0)
    assert {case.typology for case in cases} == {"cycle", "fan-in"}
    assert [search.shape for search in cases.searches] == ["cycle", "fan-in"]
    with pytest.raises(og.InputError, match="structuring"):
        og.scan(graph, typologies="structured")


def test_a_typology_that_the_data_cannot_have_is_a_note_unless_it_is_the_only_one(graph):
    cases = og.scan(graph, typologies=["structuring", "beacon"], replicates=0)
    assert [search.shape for search in cases.searches] == ["structuring"]
    assert any(note.endswith("cannot look for beacon.") for note in cases.notes)
    with pytest.raises(og.InputError, match="cannot look for beacon"):
        og.scan(graph, typologies="beacon")


def test_known_accounts_raise_a_case_without_changing_its_significance(graph, cases):
    learned = og.scan(graph, top=8, replicates=19, known=dict.fromkeys(cases[5].nodes, True))
    (case,) = (case for case in learned if case.edge_rows == cases[5].edge_rows)
    assert case.score > cases[5].score and case.p_value == pytest.approx(cases[5].p_value)


def test_the_thread_count_does_not_affect_the_result(graph, cases):
    assert list(og.scan(graph, top=8, replicates=19, time_limit=None, threads=1)) == list(cases)


def test_case_expansion_respects_the_filters(payments, graph):
    excluded = [case.accounts[2] for case in payments.cases]
    cases = og.scan(graph, exclude=excluded, where="amount > 300", replicates=0, time_limit=None)
    assert cases[0].p_value is None
    assert not set(cases.to_frame()["node"]) & set(excluded)
    assert cases.edges_frame()["amount"].min() > 300


def test_background_traffic_has_no_significant_case():
    for seed, days in enumerate((90, 30, 90, 30)):
        background = simulate_payments(500, cases=0, seed=seed, days=days)
        assert og.scan(og.read_graph(background.transfers), top=1, replicates=19, time_limit=None)[0].p_value > 0.05


@pytest.mark.parametrize("keep", [None, 0.8])
def test_find_recovers_planted_cycles_with_or_without_keep(payments, graph, keep):
    matches = og.find(
        graph, "cycle:3..6", chronological=True, within="20d", keep=keep, top=2, replicates=19, time_limit=None
    )
    assert {frozenset(match.nodes) for match in matches} == get_planted_accounts(payments, "cycle")
    assert [match.p_value for match in matches] == [0.05, 0.05]


def test_a_cycle_of_the_only_low_degree_accounts_is_significant():
    rng, count = np.random.default_rng(0), 6_000
    source, target = rng.integers(0, 300, (2, count))
    amount, time = rng.lognormal(5, 1, count), rng.uniform(0, 100, count)
    source[:5], target[:5] = np.arange(300, 305), np.roll(np.arange(300, 305), -1)
    amount[:5], time[:5] = 900 * 0.97 ** np.arange(5), 50 + np.arange(5) / 2
    graph = og.read_graph(pl.DataFrame({"source": source, "target": target, "amount": amount, "time": time}))
    (match,) = og.find(graph, "cycle:5", chronological=True, top=1, replicates=19, time_limit=None)
    assert (match.edge_rows, match.p_value) == ((0, 1, 2, 3, 4), 0.05)


def test_times_without_amounts_reveal_a_rapid_chain_of_new_connections(payments):
    hosts = payments.accounts.filter(type="customer")["account"][100:109]
    start = payments.transfers["time"][5_000]
    hops = pl.DataFrame({"from": hosts[:-1], "to": hosts[1:]}).with_columns(
        time=start + pl.duration(minutes=pl.int_range(8))
    )
    cases = og.scan(og.read_graph(pl.concat([payments.transfers.select(hops.columns), hops])), replicates=0)
    assert [record.shape for record in cases.searches] == [
        "fan-in",
        "beacon",
        "host-sweep",
        "password-guessing",
        "lateral-movement",
    ]
    assert any(case.family == "chain" and set(hosts) <= set(case.nodes) for case in cases[:5])


class FixedScoreDetector:
    """A detector that returns the scores passed to its constructor."""

    def __init__(self, scores):
        self.scores = scores

    def fit(self, graph):
        self.graph = graph
        return self

    def ranking(self, graph=None):
        return og.Ranking(self.graph, "fixed", self.scores)


def test_untimed_cases_expand_to_the_planted_size():
    rng = np.random.default_rng(0)
    adjacency = sp.random_array((2_000, 2_000), density=0.001, rng=rng).tolil()
    adjacency[:9, :9] = adjacency[10:14, 14:20] = adjacency[30, 31:40] = 1
    scores = rng.random(2_000)
    scores[np.r_[:9, 10:20, 30:40]] += 1
    cases = og.scan(og.Graph.from_scipy(adjacency), top=3, detector=FixedScoreDetector(scores), time_limit=None)
    assert {frozenset(case.nodes): (case.family, len(case.edge_rows)) for case in cases} == {
        frozenset(range(9)): ("clique", 36),
        frozenset(range(10, 20)): ("bipartite", 24),
        frozenset(range(30, 40)): ("star", 9),
    }
    assert all(case.p_value is None for case in cases)


def test_a_graph_too_small_for_any_shape_has_no_cases(graph):
    two_edge_graph = replace(graph, source=graph.source[:2], target=graph.target[:2], edge_table=graph.edge_table[:2])
    cases = og.scan(two_edge_graph)
    assert (len(cases), cases.complete, cases.to_frame().height) == (0, True, 0)


@pytest.mark.parametrize(
    "options", [{"top": 0}, {"top": None}, {"replicates": -1}, {"time_limit": -1}, {"typologies": []}, {"threshold": 0}]
)
def test_invalid_options_are_rejected(graph, options):
    with pytest.raises(og.InputError, match=next(iter(options))):
        og.scan(graph, **options)
