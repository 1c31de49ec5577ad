"""Each test injects an outlier into a small graph, and checks its rank and its reason."""

import re
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import oddgraph as og
from oddgraph._core.durations import SECONDS_PER_DAY
from tests.features.tables import make_customer_columns, make_datetimes, make_graph, make_transfer_graph


def get_top_node_and_reason(graph, detector="contrast"):
    row = og.rank(graph, detector).to_frame(1).row(0, named=True)
    return row["node"], row["reason"]


def make_random_graph(nodes, node_count=400, **roles):
    source, target = np.random.default_rng(0).integers(node_count, size=(2, 4 * node_count))
    return make_graph(node_count, source, target, nodes, **roles)


def replace_value(nodes, column, value, node=7):
    return nodes | {column: pl.Series(nodes[column]).clone().scatter(node, value)}


def test_a_burst_of_incoming_transfers_ranks_first():
    burst = [(payer, 7, 55, 50 * SECONDS_PER_DAY + 3000 * payer) for payer in range(10, 51)]
    node, reason = get_top_node_and_reason(make_transfer_graph(extra_edges=burst))
    assert node == "n7"
    assert re.fullmatch(r"received 4\d transfers in 2 days; similar accounts receive \d+", reason)


def test_a_large_pass_through_amount_ranks_its_three_nodes_first():
    graph = make_transfer_graph(
        extra_edges=[(3, 7, 90_000, 20 * SECONDS_PER_DAY), (7, 9, 89_000, 20 * SECONDS_PER_DAY + 600)]
    )
    reasons = dict(og.rank(graph).to_frame(3).select("node", "reason").rows())
    assert reasons.keys() == {"n3", "n7", "n9"}
    assert all(re.search(r"(89|90),\d\d\d", reason) for reason in reasons.values())


def test_a_port_scan_ranks_first():
    rng = np.random.default_rng(0)
    source, target = (
        np.r_[rng.integers(20, 400, 8000), [77] * 30],
        np.r_[rng.integers(20, size=8000), np.arange(30) % 20],
    )
    edges = {
        "port": np.r_[rng.choice([22, 80, 443], 8000), 1000:1030],
        "t": make_datetimes(rng.integers(9 * SECONDS_PER_DAY, size=8030)),
    }
    node, reason = get_top_node_and_reason(make_graph(400, source, target, edges=edges, time="t"))
    assert node == "n77"
    assert re.search(r"30 edges with a rare port|33 different values of port", reason)


def test_a_feature_that_was_constant_in_the_fitted_graph_detects_a_later_outlier():
    graph = make_transfer_graph()
    is_non_loop = graph.source != graph.target
    graph = replace(
        graph,
        source=graph.source[is_non_loop],
        target=graph.target[is_non_loop],
        edge_table=graph.edge_table.filter(is_non_loop),
    )
    later_graph = make_transfer_graph(seed=1, extra_edges=[(7, 7, 50, day * SECONDS_PER_DAY) for day in range(60)])
    assert get_top_node_and_reason(later_graph, og.Contrast().fit(graph)) == (
        "n7",
        "sent 60 transfers to itself; similar accounts send 0",
    )


@pytest.mark.parametrize("hub_degree", [300, 5000])
def test_hubs_and_isolated_nodes_do_not_rank_high(hub_degree):
    rng = np.random.default_rng(1)
    endpoints = [(0, node) if rng.random() < 0.5 else (node, 0) for node in rng.integers(1, 1000, hub_degree)]
    graph = make_transfer_graph(
        1000, [(*pair, rng.lognormal(4, 0.7), rng.integers(100 * SECONDS_PER_DAY)) for pair in endpoints]
    )
    ranking = og.rank(replace(graph, ids=pl.Series("node", [f"n{node}" for node in range(1001)])))
    assert min(ranking.explain("n0").rank, ranking.explain("n1000").rank) > 10


@pytest.mark.parametrize(
    ("column", "value", "reason_pattern"),
    [
        ("income", 25e6, r"income is 25,000,000; the median is [\d,]+"),
        ("income", np.inf, r"income is inf; the median is [\d,]+"),
        (
            "opened",
            make_datetimes([-45_000 * SECONDS_PER_DAY])[0],
            r"opened is 1901-10-1\d; the median is 202\d-\d\d-\d\d",
        ),
    ],
)
def test_an_extreme_attribute_value_ranks_first(column, value, reason_pattern):
    node, reason = get_top_node_and_reason(make_random_graph(replace_value(make_customer_columns(), column, value)))
    assert node == "n7"
    assert re.fullmatch(reason_pattern, reason)


@pytest.mark.parametrize(("column", "value", "text"), [("country", "KP", "KP"), ("age", None, "empty")])
def test_a_rare_attribute_value_is_cited(column, value, text):
    explanation = og.rank(make_random_graph(replace_value(make_customer_columns(), column, value))).explain("n7")
    assert f"{column} is {text}, as for 0.25% of nodes" in explanation.parts["reason"].str.join()[0]


def test_a_multivariate_outlier_is_cited_for_its_residual():
    nodes = replace_value(replace_value(make_customer_columns(), "age", 21), "income", 75_000.0)
    node, reason = get_top_node_and_reason(
        make_random_graph({name: nodes[name] for name in ("age", "income", "opened")})
    )
    assert node == "n7"
    assert re.fullmatch("(age is 21|income is 75,000), which does not fit its other attributes", reason)


def test_attributes_are_compared_within_the_node_type():
    is_shop = np.arange(400) >= 388
    turnover = np.where(is_shop, 1e6, 1e3) * np.random.default_rng(0).lognormal(0, 0.3, 400)
    nodes = replace_value({"turnover": turnover, "type": np.where(is_shop, "shop", "person")}, "turnover", 9e5)
    frame = og.rank(make_random_graph(nodes, node_type="type")).to_frame(10)
    assert frame["node"][0] == "n7"
    assert re.fullmatch(r"turnover is 900,000; the median for its type is (9\d\d|10\d\d)(\.\d+)?", frame["reason"][0])
    assert frame["node"].is_in([f"n{node}" for node in range(388, 400)]).sum() <= 2


def test_a_frequent_level_is_cited_if_it_is_rare_in_the_node_type():
    node_types = np.where(np.arange(400) % 2, "shop", "person")
    nodes = replace_value(
        {"type": node_types, "plan": np.where(node_types == "shop", "business", "basic")}, "plan", "basic"
    )
    reasons = og.rank(make_random_graph(nodes, node_type="type")).explain("n7").parts["reason"].str.join()[0]
    assert reasons.startswith("plan is basic")


def test_an_explanation_lists_columns_and_anomalous_neighbours():
    explanation = og.rank(make_transfer_graph(extra_edges=[(3, 7, 90_000, 20 * SECONDS_PER_DAY)])).explain("n7")
    assert ("largest paid received", "90,000") in explanation.columns.select("column", "value").rows()
    assert explanation.neighbours.filter(part="behaviour")["node"][0] == "n3"


def test_a_low_score_does_not_cite_anomalous_neighbours():
    amounts = [100_000.0] * 4 + [3000.0, 800_000.0, 2_500_000.0]
    edges = pl.DataFrame({"source": "hub", "target": list("abcdefg"), "amount": amounts})
    low_reasons = og.rank(og.read_graph(edges)).to_frame().filter(pl.col("score") < 0)["reason"]
    assert len(low_reasons) >= 4 and not low_reasons.str.contains("deals with").any()
