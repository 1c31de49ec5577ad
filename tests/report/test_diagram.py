"""The geometry of diagrams and charts."""

from itertools import combinations

import numpy as np
import polars as pl
import pytest

import oddgraph as og
from oddgraph.evaluation.metrics import evaluate
from oddgraph.query.parsing import parse_shape
from oddgraph.report.charts import build_evaluation_curves
from oddgraph.report.diagram import build_diagram
from oddgraph.results.matches import Match

SHAPE_NAMES = [
    *("cycle:2..14", "ring:40", "path:2..9", "star:3..20", "clique:3..9", "tree:3..20", "double-star:4..12"),
    *("chain:3..8", "fan-in:3..12", "fan-out:50", "scatter-gather:4..14", "bipartite:3x5", "bipartite:2x2"),
]


def make_match(shape, **edge_columns):
    """Return a match of a whole graph that equals `shape`."""
    edges = pl.DataFrame(
        [(f"account {tail}", f"account {head}") for tail, head, _ in shape.edges], ["from", "to"], orient="row"
    )
    graph = og.read_graph(edges.with_columns(**edge_columns))
    ids = tuple(f"account {node}" for node in range(shape.size))
    edge_indices, node_indices = tuple(range(len(shape.edges))), tuple(graph.locate(ids).tolist())
    return Match(shape.name, shape.family, ids, shape.roles, edge_indices, 1.0, None, graph, node_indices, shape.edges)


@pytest.mark.slow
@pytest.mark.parametrize("shape_name", SHAPE_NAMES)
def test_boxes_and_labels_do_not_overlap(shape_name):
    for shape in parse_shape(shape_name):
        diagram = build_diagram(make_match(shape, amount=12345.5))
        rectangles = [box.rectangle for box in diagram.boxes] + list(diagram.labels)
        assert len(diagram.boxes) == (shape.size if shape.size <= 40 else 24)
        assert not any(first.overlaps(second) for first, second in combinations(rectangles, 2)), shape.name


@pytest.mark.slow
@pytest.mark.parametrize("shape_name", ["cycle:3..14", "chain:3..8", "fan-in:3..12", "scatter-gather:4..14"])
def test_every_arrow_of_a_flow_shows_its_amount(shape_name):
    for shape in parse_shape(shape_name):
        labels = build_diagram(make_match(shape, amount=12345.5)).labels
        assert list(labels.values()) == ["12,345.50"] * len(shape.edges), shape.name


def test_amounts_show_their_currency():
    match = make_match(parse_shape("chain:3")[0], amount=10.0, currency=pl.Series(["EUR", "USD"]))
    assert list(build_diagram(match).labels.values()) == ["10 EUR", "10 USD"]


def test_downsampled_curves_keep_their_areas():
    rng = np.random.default_rng(0)
    labels = (rng.random(20_000) < 0.05).astype(np.int8)
    scores = rng.normal(labels)
    curves, metrics = build_evaluation_curves(labels, scores), evaluate(labels, scores)
    assert np.trapezoid(*curves.roc.T[::-1]) == pytest.approx(metrics.auroc, abs=0.002)
    assert np.trapezoid(*curves.precision_recall.T[::-1]) == pytest.approx(metrics.auprc, abs=0.005)


def test_a_large_match_is_drawn_as_its_largest_links():
    match = make_match(parse_shape("fan-out:50")[0], amount=pl.Series(np.arange(1.0, 50.0)))
    diagram = build_diagram(match)
    assert sorted(int(arrow.tooltip) for arrow in diagram.arrows) == list(range(27, 50))
    assert diagram.omitted_text.startswith(
        "26 more nodes and 26 more links. The picture has the largest links, with 71%"
    )


def make_large_match(rows, *, is_directed=True):
    """Return a match of the (tail, head, amount) `rows`, and of 50 small payments from node 0."""
    first_leaf = max(max(tail, head) for tail, head, _ in rows) + 1
    rows = [*rows, *((0, first_leaf + index, 1.0) for index in range(50))]
    shape = parse_shape("chain:3" if is_directed else "path:3")[0]
    graph = og.read_graph(pl.DataFrame(rows, ["from", "to", "amount"], orient="row"), undirected=not is_directed)
    ids, edge_indices = tuple(graph.ids), tuple(range(len(rows)))
    roles, node_indices = ("member",) * len(ids), tuple(range(len(ids)))
    return Match(shape.name, shape.family, ids, roles, edge_indices, 1.0, None, graph, node_indices, shape.edges)


def test_a_large_match_shows_separate_flows_to_their_ends():
    long_chain = [(node, node + 1, 500.0) for node in range(9)]
    shortcut, return_link, separate_flow = (1, 9, 400.0), (9, 0, 300.0), [(10, 11, 900.0), (11, 12, 900.0)]
    diagram = build_diagram(make_large_match([*long_chain, shortcut, return_link, *separate_flow]))
    assert sorted(text for text in diagram.labels.values() if text != "1") == ["300", "400", *["500"] * 9, "900", "900"]
    assert [box.node_id for box in diagram.boxes].count("9") == 2 and "has a box at each" in diagram.omitted_text
    assert "case are 900.00 at 12, 600.00 at 9, 1.00 at " in diagram.omitted_text
    assert not any(first.rectangle.overlaps(second.rectangle) for first, second in combinations(diagram.boxes, 2))


def test_arrows_between_wide_layers_pass_behind_no_box():
    branches = [(0, node, 90.0) for node in range(1, 6)] + [(node, 6, 80.0) for node in range(1, 6)]
    diagram = build_diagram(make_large_match([*branches, *((node, node + 1, 70.0) for node in range(6, 23))]))
    assert diagram.bounds.height > diagram.bounds.width
    for arrow in diagram.arrows:
        for x, y in np.linspace(arrow.start, arrow.end, 30):
            assert not any(
                abs(x - box.x) < box.width / 2 and abs(y - box.y) < box.height / 2 for box, *_ in diagram.boxes
            )


@pytest.mark.parametrize("is_directed", [True, False])
def test_a_large_dense_match_is_drawn_without_overlaps(is_directed):
    rng = np.random.default_rng(0)
    rows = [(tail, head, rng.lognormal(8)) for tail in range(14) for head in range(14) if rng.random() < 0.4]
    diagram = build_diagram(make_large_match(rows, is_directed=is_directed))
    assert 14 <= len(diagram.boxes) <= 24
    assert not any(first.rectangle.overlaps(second.rectangle) for first, second in combinations(diagram.boxes, 2))
