"""`shared-identifier`."""

from dataclasses import replace

import numpy as np
import pytest

import oddgraph as og
from oddgraph.cases.typologies.shared_identifier import SHARED_IDENTIFIER_SEARCH
from oddgraph.graph import LinkGroup
from tests.cases.scanning import ConstantDetector, make_random_graph
from tests.cases.transfers import BACKGROUND_ROW_COUNT, append_to_background, list_candidates

pytestmark = pytest.mark.slow


def build_graph(rows, *groups):
    """Return the background and `rows`, with 200 households of two to four accounts, and `groups` of IDs."""
    graph, rng = og.read_graph(append_to_background(rows)), np.random.default_rng(0)
    indices = {name: index for index, name in enumerate(graph.ids_of(range(graph.n_nodes)))}
    ordinary = rng.permutation([index for name, index in indices.items() if name.startswith("A")])
    households = np.split(ordinary, rng.choice([2, 2, 2, 3, 4], 200).cumsum())[:-1]
    members = [*([indices[name] for name in group] for group in groups), *households]
    link_groups = (
        LinkGroup("device", f"{{D{index}}}", np.array(nodes, np.int32)) for index, nodes in enumerate(members)
    )
    return replace(graph, link_groups=tuple(link_groups))


def make_ring(prefix, size):
    names = [f"{prefix}{index}" for index in range(size)]
    return [(name, names[index - 2], 300 + 170 * index, 3 * index) for index, name in enumerate(names)], names


def test_members_that_pay_one_counterparty_are_a_case():
    names = [f"M{index}" for index in range(6)]
    rows = [(name, "SINK", 500, 100 * index) for index, name in enumerate(names)]
    graph = build_graph([*rows, ("M0", "SHOP", 20, 1)], names)
    case = og.scan(graph, typologies="shared-identifier", detector=ConstantDetector(), replicates=2)[0]
    assert case.summary == (
        "M0 and 5 other accounts share the device {D0}. Of these, 6 accounts sent 3,000.00 in 6 transfers to SINK "
        "between 2025-02-03 09:00 and 2025-02-24 05:00."
    )
    assert (case.nodes, case.roles[0]) == ((*names, "SINK"), "member 1")
    assert case.q_value <= 0.05


def test_households_are_not_cases_and_ten_rings_do_not_hide_each_other():
    rings = [make_ring(f"R{index}-", 7) for index in range(10)]
    graph = build_graph([row for rows, _ in rings for row in rows], *(names for _, names in rings))
    candidates = list_candidates(SHARED_IDENTIFIER_SEARCH, graph, 3)
    expected = np.arange(BACKGROUND_ROW_COUNT, BACKGROUND_ROW_COUNT + 70).reshape(10, 7).tolist()
    assert sorted(edges for _, _, edges in candidates) == expected


def test_a_larger_ring_has_more_evidence():
    graphs = (build_graph(*make_ring("R", size)) for size in (5, 7, 11, 21))
    evidence = [list_candidates(SHARED_IDENTIFIER_SEARCH, graph)[0][0] for graph in graphs]
    assert evidence == sorted(evidence)


def test_the_typology_needs_link_groups():
    with pytest.raises(og.InputError, match="link_on"):
        og.scan(make_random_graph(0), typologies="shared-identifier", detector=ConstantDetector())
