"""Two-sided tables, undirected tables, and links through shared values."""

import re

import numpy as np
import pytest

import oddgraph as og

COINCIDING_ROWS = "1,2\n2,3\n3,1\n4,4\n"


@pytest.mark.parametrize("header", ["client_id,account_id", "userId,movieId", "customer,merchant"])
def test_coinciding_numbers_need_the_option(read_tables, get_error_message, header):
    assert "--bipartite" in get_error_message(f"{header}\n{COINCIDING_ROWS}")
    assert read_tables(f"{header}\n{COINCIDING_ROWS}", bipartite=False).n_nodes == 4
    assert np.bincount(read_tables(f"{header}\n{COINCIDING_ROWS}", bipartite=True).node_types).tolist() == [4, 4]


@pytest.mark.parametrize("header", ["source,target", "user_id,friend_id", "rater_id,ratee_id", "from_id,to_id"])
def test_roles_of_one_entity_share_ids(read_tables, header):
    assert read_tables(f"{header}\n{COINCIDING_ROWS}").n_nodes == 4


def test_node_table_of_one_side(read_tables):
    graph = read_tables(f"client_id,account_id\n{COINCIDING_ROWS}", "account_id,age\n1,30\n2,40\n", bipartite=True)
    assert graph.node_table["age"].gather(graph.locate(["account:1", "client:1"])).to_list() == [30, None]


def test_disjoint_sides_are_node_types(read_tables):
    assert read_tables("user,item\nu1,i1\nu2,i1\n").node_table["type"].to_list() == ["user", "item", "user"]


def test_numbered_headings_are_undirected(read_tables):
    assert read_tables("node1,node2\na,b\n").undirected
    assert not read_tables("node1,node2\na,b\n", undirected=False).undirected
    assert not read_tables("node1,node2,amount\na,b,1\n").undirected


@pytest.mark.slow
def test_undirected_reasons_imply_no_direction():
    rng = np.random.default_rng(0)
    source, target, time = rng.integers(0, 200, (3, 1500))
    edges = {
        "source": source,
        "target": target,
        "time": time,
        "amount": rng.lognormal(size=1500),
        "w": rng.random(1500),
    }
    reasons = og.rank(og.read_graph(edges, undirected=True)).to_frame()["reason"]
    assert not re.search("sent|send|receiv|passed", " ".join(reasons))


@pytest.fixture
def linked_graph():
    ids = [f"n{index}" for index in range(200)]
    devices = ["D1", "d1 ", "D1", *["shared"] * 60, *["unknown"] * 3, *ids[66:]]
    edges = {"source": [*ids, "n2"], "target": [*ids[1:], "n0", "n9"], "amount": [5.0] * 201, "time": range(201)}
    return og.read_graph(edges, {"node": ids, "device": devices}, link_on="device")


def test_common_values_link_nobody(linked_graph):
    assert [(group.value, group.nodes.tolist()) for group in linked_graph.link_groups] == [("D1", [0, 1, 2])]
    assert linked_graph.n_edges == 201
    assert linked_graph.node_table["number of partners sharing its device"][:4].to_list() == [1, 2, 1, 0]


@pytest.mark.slow
def test_patterns_match_links_but_never_as_transfers(linked_graph):
    matches = og.find(linked_graph, "(a)-->(b)-->(c)-[:device]-(a)", replicates=0)
    assert [match.nodes for match in matches] == [("n0", "n1", "n2")]
    assert matches.edges_frame()["row"].to_list() == [0, 1, None]
    assert "2 transfers and 1 shared value" in matches[0].summary
    assert not og.find(linked_graph, "(a)-->(c)-[:device]-(b)<--(a)", statistic="none")
    assert not og.find(linked_graph, "cycle:3", statistic="none")
    assert og.count_mappings(linked_graph, "ring:3") == 6
    assert all("sharing its device" in reason for reason in matches.ranking.format_reasons([0, 1]))


@pytest.mark.slow
def test_detector_fitted_on_two_sides_ranks_a_log_without_them():
    sources, targets = [f"c{index % 20}" for index in range(60)], [f"s{index % 11}" for index in range(60)]
    two_sided = og.read_graph({"src_ip": sources, "dst_ip": targets})
    mixed = og.read_graph({"src_ip": [*sources, "s0"], "dst_ip": [*targets, "s1"]})
    assert (two_sided.roles.node_type, mixed.roles.node_type) == ("type", None)
    assert len(og.Contrast().fit(two_sided).decision_function(mixed)) == mixed.n_nodes
