"""The views of `Matches`: data frames, the NetworkX graph, the verdict and the repr."""

from dataclasses import replace
from math import inf, log

import polars as pl
import pytest

import oddgraph as og

EDGES = {"from": ["007", "b", "c", "d"], "to": ["b", "c", "d", "e"], "memo": ["rent", "gift", None, "loan"]}
NODES = {"id": ["007", "b", "c", "d", "e"], "name": ["Al", "Bo", "Cy", "Di", None], "p": [0.1, 0.1, 0.9, 0.01, 0.01]}

LISTING_HINT = " To list the matches without scoring them, use --statistic none / statistic='none'."


def make_graph(**extra_edge_columns):
    return og.read_graph(pl.DataFrame(EDGES | extra_edge_columns), pl.DataFrame(NODES))


def find_pairs(graph=None, **options):
    default_options = {"pvalues": "p", "replicates": 0, "time_limit": None}
    return og.find(graph or make_graph(), "(x)-->(y)", **default_options | options)


@pytest.fixture(scope="module")
def matches():
    return find_pairs()


def test_frame_has_a_row_for_each_matched_node(matches):
    assert matches.to_frame().to_dict(as_series=False) == {
        "match": [1, 1, 2, 2],
        "node": ["d", "e", "007", "b"],
        "name": ["Di", None, "Al", "Bo"],
        "role": ["x", "y", "x", "y"],
        "score": pytest.approx([2 * log(100)] * 2 + [2 * log(10)] * 2),
        "p_value": [None] * 4,
        "shape": [matches[0].shape] * 4,
    }


def test_each_row_has_the_p_value_of_its_match():
    matches = find_pairs(replicates=19)
    assert matches[0].p_value < matches[1].p_value
    assert matches.to_frame()["p_value"].to_list() == [matches[0].p_value] * 2 + [matches[1].p_value] * 2


def test_edges_frame_keeps_the_input_columns(matches):
    assert matches.edges_frame().columns == ["match", "row", "from", "to", "memo"]
    assert matches.edges_frame().rows() == [(1, 3, "d", "e", "loan"), (2, 0, "007", "b", "rent")]
    assert matches[1].edges_frame().rows() == [("007", "b", "rent")]


def test_added_columns_get_a_prefix_on_a_name_collision():
    frame = find_pairs(make_graph(match=list("wxyz"), Row=list("klmn"))).edges_frame()
    assert frame.select("oddgraph_match", "oddgraph_row", "match", "Row").row(0) == (1, 3, "z", "n")


def test_count_evidence_adds_observed_expected_and_relative_risk():
    frame = find_pairs(pvalues=None, counts=[6, 6, 1, 1, 1], population=[10] * 5).to_frame()
    # The match has a count of 12 in a population of 20, and the other nodes have 3 in 30.
    assert frame.select("observed", "expected", "relative_risk").row(0) == pytest.approx((12, 6, 6))


def test_match_with_edits_lists_its_missing_edges():
    matches = og.find(make_graph(), "(x)-->(y)-->(z)-->(x)", pvalues="p", edits=1, top=1, replicates=0, time_limit=None)
    roles_by_id = dict(zip(matches[0].nodes, matches[0].roles, strict=True))
    assert sorted(matches[0].edge_rows) == [2, 3]
    assert matches.to_frame()["missing"].to_list() == [f"{roles_by_id['e']} - {roles_by_id['c']}"] * 3


def test_empty_result_has_the_same_schema(matches):
    empty_result = find_pairs(pvalues=[0.9] * 5)
    assert (len(empty_result), empty_result.to_frame().height, empty_result.edges_frame().height) == (0, 0, 0)
    assert empty_result.to_frame().schema == matches.to_frame().schema
    assert empty_result.edges_frame().schema == matches.edges_frame().schema
    assert len(empty_result.to_networkx()) == 0


def test_networkx_export_has_the_matched_nodes_and_edges(matches):
    network = matches.to_networkx()
    assert list(network.edges(keys=True, data="memo")) == [("d", "e", 3, "loan"), ("007", "b", 0, "rent")]
    assert network.nodes["b"] == {"match": 2, "role": "y", "name": "Bo", "p": 0.1}
    assert list(matches[0].to_networkx()) == ["d", "e"]


def test_networkx_export_gives_a_shared_node_the_attributes_of_its_best_match():
    matches = find_pairs(overlap=True)
    assert sum("d" in match.nodes for match in matches) == 2
    assert matches.to_networkx().nodes["d"] == {"match": 1, "role": "x", "name": "Di", "p": 0.01}


def test_networkx_export_keeps_an_input_column_named_role():
    graph = og.read_graph(
        pl.DataFrame(EDGES), pl.DataFrame(NODES | {"role": ["payer", "payee", "payer", "bank", None]})
    )
    assert dict(find_pairs(graph)[0].to_networkx().nodes(data="role")) == {"d": "bank", "e": "y"}


@pytest.mark.parametrize(
    ("field_values", "expected_suffix"),
    [
        ({}, "2 matches. The search is complete: no match scores more than the first."),
        ({"statistic": "none"}, "2 matches. The search is complete."),
        ({"complete": False, "upper_bound": 12.5}, "there may be better ones. No match scores more than 12.5."),
        ({"complete": False, "statistic": "none"}, "there may be more."),
        ({"complete": False, "upper_bound": inf, "matches": ()}, "the search is incomplete: there may be one."),
        ({"matches": ()}, "the shape occurs in the graph, but is nowhere anomalous by this evidence." + LISTING_HINT),
        ({"matches": (), "occurs": False}, "the shape does not occur in the graph."),
    ],
)
def test_verdict_states_what_the_search_proved(matches, field_values, expected_suffix):
    assert replace(matches, **field_values).verdict.endswith(expected_suffix)


def test_repr_lists_matches_and_notes_without_control_characters(matches):
    text = repr(replace(matches, notes=("a \x1b[2J note",)))
    assert "score 9.21034, nodes d, e" in text
    assert text.endswith("note")
    assert "\x1b" not in text
