import networkx as nx
import numpy as np
import polars as pl
import pytest

import oddgraph as og
from tests.features.tables import make_bank_graph


def test_a_new_instance_is_fitted_and_a_fitted_one_is_not():
    detector, january, february = og.Contrast(), make_bank_graph(seed=0), make_bank_graph(seed=1)
    january_scores = og.rank(january, detector).scores
    february_ranking = og.rank(february, detector)
    np.testing.assert_array_equal(january_scores, og.rank(january).scores)
    np.testing.assert_array_equal(january_scores, detector.decision_scores_)
    np.testing.assert_array_equal(february_ranking.scores, detector.decision_function(february))
    assert february_ranking.graph is february
    assert not np.allclose(february_ranking.scores, og.rank(february).scores)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"detector": "contrst"}, "Did you mean 'contrast'"),
        ({"detector": og.Contrast}, "an instance"),
        ({"detector": 3}, "an instance"),
        ({"seed": -1}, "seed= must be"),
        ({"graph": "edges.csv"}, "read_graph"),
    ],
)
def test_invalid_arguments_are_rejected(options, message):
    with pytest.raises(og.InputError, match=message):
        og.rank(**{"graph": make_bank_graph()} | options)


def test_the_order_of_an_undirected_edges_endpoints_has_no_effect():
    assert np.ptp(og.rank(og.Graph.from_networkx(nx.cycle_graph(200))).scores) < 1e-6
    network = nx.watts_strogatz_graph(300, 6, 0.1, seed=1)
    nx.set_edge_attributes(network, {edge: float(sum(edge) % 7) for edge in network.edges}, "weight")
    backward = nx.Graph()
    backward.add_nodes_from(reversed(list(network)))
    backward.add_edges_from(network.edges(data=True))
    forward_scores, backward_scores = (og.rank(og.Graph.from_networkx(graph)).scores for graph in (network, backward))
    assert np.corrcoef(forward_scores, backward_scores[::-1])[0, 1] > 0.99


def make_accounts(**overrides):
    rng = np.random.default_rng(0)
    columns = {"country": rng.choice(["DE", "FR", "US"], 400).tolist(), "income": rng.normal(50, 5, 400).tolist()}
    for name, values in overrides.items():
        columns[name][: len(values)] = values
    edges = pl.DataFrame(rng.integers(400, size=(2000, 2)), ["source", "target"], orient="row")
    return og.read_graph(edges, pl.DataFrame({"id": range(400)} | columns, schema_overrides={"income": pl.Float64}))


def test_a_rare_category_ranks_high_but_below_an_extreme_number():
    changed = make_accounts(country=["NL"], income=[50.0, 5000.0])
    for detector in (og.Contrast(), og.Contrast().fit(make_accounts())):
        order = og.rank(changed, detector).order.tolist()
        assert order[0] == 1 and order.index(0) < 20


def test_a_new_category_that_is_common_is_not_anomalous():
    order = og.rank(make_accounts(country=["KP"] * 130), og.Contrast().fit(make_accounts())).order
    assert (order[:40] < 130).sum() < 25


def test_a_column_that_has_become_empty_is_rejected():
    with pytest.raises(og.InputError, match="'income' is empty"):
        og.Contrast().fit(make_accounts()).decision_function(make_accounts(income=[None] * 400))
