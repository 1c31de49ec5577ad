"""The views of `Ranking`, on two stub score components."""

import numpy as np
import polars as pl
import pytest

from oddgraph._core.errors import InputError
from oddgraph.graph import ColumnRoles, Graph
from oddgraph.results.ranking import Ranking, ScoreComponent


@pytest.fixture
def formatted_nodes():
    """Every node index that a component of `ranking` has formatted a reason for."""
    return []


@pytest.fixture
def ranking(formatted_nodes):
    def make_formatter(prefix):
        def format_reasons(node_indices):
            formatted_nodes.extend(node_indices.tolist())
            return pl.Series([f"{prefix} {index}" for index in node_indices])

        return format_reasons

    graph = Graph(
        pl.Series(["n0", "n1", "n2", "n3"]),
        *np.empty((2, 0), np.int32),
        node_table=pl.DataFrame({"holder": ["Ann", "Bo\x1b[31m", None, "Di"]}),
        roles=ColumnRoles(name="holder"),
    )
    size_component = ScoreComponent(
        "size",
        np.array([0.0, 5, 1, 0]),
        make_formatter("big"),
        explain_columns=lambda node_index: pl.DataFrame({"column": ["x"]}),
        min_notable_value=1,
    )
    neighbour_component = ScoreComponent(
        "ties",
        np.array([-1.0, 2, 3, 3]),
        make_formatter("tied"),
        explain_neighbours=lambda node_index: pl.DataFrame({"node": [3]}),
    )
    return Ranking(graph, "test", np.array([0.0, 5, 3, 3]), (size_component, neighbour_component))


def test_frame_is_sorted_by_score_with_the_reason_of_the_largest_component(ranking):
    assert ranking.to_frame().columns == ["node", "name", "rank", "score", "reason"]
    assert ranking.to_frame().rows() == [
        ("n1", "Bo\x1b[31m", 1, 5, "big 1"),
        ("n2", None, 2, 3, "tied 2"),
        ("n3", "Di", 3, 3, "tied 3"),
        ("n0", "Ann", 4, 0, "not enough for a high score: big 0"),
    ]


def test_reasons_are_formatted_only_for_the_requested_nodes(ranking, formatted_nodes):
    assert ranking.to_frame(2).height == 2
    assert sorted(formatted_nodes) == [1, 2]
    assert ranking.format_reasons([3, 1, 3]).to_list() == ["tied 3", "big 1", "tied 3"]
    assert ranking.format_reasons([]).to_list() == []


def test_explanation_lists_components_columns_and_neighbours(ranking):
    explanation = ranking.explain("n2")
    assert (explanation.node, explanation.rank, explanation.score, explanation.reason) == ("n2", 2, 3, "tied 2")
    assert explanation.parts.rows() == [("ties", 3, "tied 2"), ("size", 1, "big 2")]
    assert explanation.columns.rows() == [("size", "x")]
    assert explanation.neighbours.rows() == [("ties", "n3", "Di")]


def test_reprs_escape_control_characters(ranking):
    for text in (str(ranking.explain("n1")), repr(ranking)):
        assert "big 1" in text and "Bo" in text and "\x1b" not in text


def test_invalid_arguments_raise_input_error(ranking):
    with pytest.raises(InputError, match=r"no node 'n9'.*such as 'n1'"):
        ranking.explain("n9")
    with pytest.raises(InputError, match="at least 1"):
        ranking.to_frame(0)
