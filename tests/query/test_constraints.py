from dataclasses import replace
from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from oddgraph._core.errors import InputError
from oddgraph.api.arguments import resolve_exclusions
from oddgraph.graph import ColumnRoles
from oddgraph.io.read import read_graph
from oddgraph.options.search import FilterOptions
from oddgraph.query.constraints import Constraints
from oddgraph.query.parsing import parse_shape
from tests.builders import make_constraints
from tests.query.sample_graph import GRAPH


def resolve_options(shape="cycle:3", graph=GRAPH, **options):
    return make_constraints(graph, parse_shape(shape), **options)


def make_graph_with_times(*times):
    return replace(GRAPH, edge_table=pl.DataFrame({"step": times}), roles=ColumnRoles(time="step"))


@pytest.mark.parametrize(
    ("within", "expected_seconds"),
    [
        ("7d", 604800),
        ("1h30m", 5400),
        ("2 Weeks, 1 day", 15 * 86400),
        ("1.5H", 5400),
        ("PT5M", 300),
        ("250ms", 0.25),
        ("0s", 0),
        (timedelta(hours=1), 3600),
        (np.timedelta64(2, "m"), 120),
    ],
)
def test_within_is_in_seconds_for_datetimes(within, expected_seconds):
    assert resolve_options(within=within).within == expected_seconds


def test_within_is_in_column_units_for_numeric_times():
    graph = make_graph_with_times(1, 2, 3, 4)
    assert resolve_options(graph=graph, within="30").within == 30
    assert resolve_options(graph=graph, within=30).within == 30
    with pytest.raises(InputError, match="holds plain numbers"):
        resolve_options(graph=graph, within="7d")


@pytest.mark.parametrize(("ticks_per_second", "unit"), [(1, "as seconds"), (1000, "as milliseconds")])
def test_within_is_converted_to_detected_epoch_unit(ticks_per_second, unit):
    graph = make_graph_with_times(*[1_700_000_000 * ticks_per_second] * 3, None)
    constraints = resolve_options(graph=graph, within="1h")
    assert constraints.within == 3600 * ticks_per_second and unit in constraints.notes[-1]


def test_filters_intersect_and_note_removed_counts():
    constraints = resolve_options(
        where="port < 1024", node_where="category <> 'Person'", exclude=["B", "Z"], max_degree=2, through="007"
    )
    assert constraints.usable_edges.tolist() == [True, True, False, False]
    assert constraints.usable_nodes.tolist() == [True, False, False, False]
    assert constraints.through == (0,)
    assert constraints.notes == (
        "where removed 2 of 4 rows.",
        "node_where removed 2 of 4 nodes, and with them 4 rows.",
        "exclude names 1 ID that the graph lacks, such as 'Z'.",
        "exclude removed 1 of 4 nodes, and with them 2 rows.",
        "max_degree removed 0 of 4 nodes, and with them 0 rows.",
    )


@pytest.mark.parametrize(
    ("options", "note"),
    [
        (
            {"node_where": "category = 'company'"},
            "In the condition, category is never 'company'. Did you mean 'Company'?",
        ),
        ({"where": "channel NOT IN ['cash', 'card']"}, "In the condition, channel is never 'card'."),
        ({"shape": "(a)-->(b) WHERE a.country <> 'uk'"}, "a.country is never 'uk'. Did you mean 'UK'?"),
        ({"shape": "fan-in:3", "keep": 0.8}, "keep compares nothing here"),
        ({"shape": "fan-out:3", "chronological": True}, "chronological compares nothing here"),
        ({"exclude": ["B,C"]}, "repeat --exclude"),
    ],
)
def test_ineffective_option_adds_note(options, note):
    assert note in " ".join(resolve_options(**options).notes)


def test_effective_options_add_no_warning_note():
    notes = " ".join(resolve_options("chain:2..3", chronological=True, where="channel IN ['cash', 'wire']").notes)
    assert "never" not in notes and "nothing" not in notes


def test_filter_resolves_id_header_and_rejects_excluded_columns():
    edges = pl.DataFrame({"from": ["A", "B"], "to": ["B", "C"], "is_fraud": [0, 1], "memo": ["x", "y"]})
    nodes = pl.DataFrame({"Account": ["A", "B", "C"], "age": [30, 40, 50], "known": [0, 0, 1]})
    graph = read_graph(edges, nodes, ignore="memo", label="known")
    assert resolve_options(graph=graph, node_where="account <> 'B'").usable_nodes.tolist() == [True, False, True]
    for options, message in [
        ({"where": "is_fraud = 0"}, "--include"),
        ({"where": "memo = 'x'"}, "ignored"),
        ({"node_where": "known = 0"}, "a label"),
        ({"node_where": "number = 'B'"}, "Choose from: id, age"),
    ]:
        with pytest.raises(InputError, match=message):
            resolve_options(graph=graph, **options)


def test_dotted_column_name_needs_no_quotes():
    graph = replace(GRAPH, edge_table=GRAPH.edge_table.rename({"port": "id.resp_p", "timestamp": "event.start"}))
    graph = replace(graph, roles=replace(graph.roles, time="event.start"))
    assert resolve_options(graph=graph, where="id.resp_p IN [22, 80]").usable_edges.tolist() == [
        False,
        True,
        False,
        False,
    ]
    assert resolve_options(graph=graph, where="event.start.hour = 3").usable_edges.tolist() == [
        True,
        False,
        False,
        False,
    ]


@pytest.mark.parametrize(("exclude", "expected"), [("007", [False, True, True, True]), (7, [True, False, True, True])])
def test_exclude_accepts_single_id(exclude, expected):
    ids = resolve_exclusions(GRAPH, FilterOptions(exclude=exclude)).exclude
    assert resolve_options(exclude=ids).usable_nodes.tolist() == expected


@pytest.mark.parametrize(
    ("masks", "expected"),
    [
        ({}, [True, False, True, True]),
        ({"usable_edges": np.array([False, True, True, True])}, [False, False, True, True]),
        ({"usable_nodes": np.array([True, True, True, False])}, [True, False, False, False]),
    ],
)
def test_edge_mask_excludes_self_loops_and_filtered_edges(masks, expected):
    graph = replace(GRAPH, target=np.array([1, 1, 3, 0], np.int32))
    assert Constraints(**masks).get_edge_mask(graph).tolist() == expected


def test_notes_report_missing_values_and_mixed_currencies():
    notes = " ".join(
        resolve_options("(a)-[x]->(b)-[y]->(c) WHERE y.amount < x.amount", chronological=True, keep=0.8).notes
    )
    for fragment in ("1 row with no time", "1 row with no amount", "Conditions compare amounts only", "keep compares"):
        assert fragment in notes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"within": 7}, "needs a unit: 7d"),
        ({"within": "1M"}, "length of time"),
        ({"within": "3 months"}, "length of time"),
        ({"within": "P1M"}, "length of time"),
        ({"within": -1}, "0 or more"),
        ({"within": "nan"}, "0 or more"),
        ({"keep": 80}, "0.8 for 80%"),
        ({"keep": 0}, "above 0"),
        ({"edits": -1}, "--edits / edits="),
        ({"edits": 1.5}, "whole number"),
        ({"max_degree": -1}, "--max-degree / max_degree="),
        ({"through": "Z"}, "graph lacks"),
        ({"through": ["B", "Z"]}, "'Z', which the graph lacks"),
        ({"through": "B,007"}, "repeat --through"),
        ({"through": []}, "at least one ID"),
        ({"through": ["007", "B"], "exclude": ["B"]}, "'B', which --exclude"),
        ({"through": "B", "exclude": ["B"]}, "--exclude / exclude= removes"),
        ({"where": "x.amount > 1"}, "write amount alone"),
        ({"where": "country = 'UK'"}, "--node-where"),
        ({"where": "channel = wire"}, "as in 'wire'"),
        ({"where": "\"channel\" = 'wire'"}, "back quotes: `channel`"),
        ({"where": '"Amount Paid" > 90'}, "back quotes: `Amount Paid`"),
        ({"where": "amount >"}, "value is missing"),
        ({"where": 3}, "A filter is text"),
        ({"shape": "(a) WHERE a.nothing"}, "no node column 'nothing'"),
        ({"shape": "ring:3", "chronological": True}, "follows direction"),
        ({"shape": "ring:3", "keep": 0.8}, "follows direction"),
        ({"shape": "connected:3", "edits": 1}, "names none"),
        ({"graph": replace(GRAPH, roles=ColumnRoles()), "within": 3}, "--time / time="),
        ({"graph": replace(GRAPH, roles=ColumnRoles()), "keep": 0.8}, "--amount / amount="),
        ({"graph": replace(GRAPH, roles=ColumnRoles()), "shape": "(a:Company)"}, "--node-type / node_type="),
    ],
)
def test_invalid_option_is_rejected_with_hint(options, message):
    with pytest.raises(InputError, match=message):
        resolve_options(**options)
