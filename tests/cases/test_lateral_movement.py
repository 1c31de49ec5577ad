"""The lateral-movement typology."""

import math
from itertools import pairwise

import numpy as np
import pytest

from oddgraph.cases.ledger import MIN_RESOLUTION, build_ledger
from oddgraph.cases.typologies.connections.channels import index_channels
from oddgraph.cases.typologies.connections.lateral_movement import LATERAL_MOVEMENT_SEARCH, link_hops, select_hops
from tests.cases.connection_logs import SIGNIFICANT_EVIDENCE, build_graph, find_cases, make_background


def make_chain(hosts, *, start=3_600, delay=600, port=3389, state="SF"):
    hops = enumerate(pairwise(hosts))
    return [(start + delay * index, f"w{source}", f"w{target}", port, state) for index, (source, target) in hops]


def find_chains(rows, **options):
    return find_cases(LATERAL_MOVEMENT_SEARCH, make_background() + rows, **options)


def test_sentence_and_roles_follow_the_path():
    (case,) = find_chains(make_chain([3, 1, 4, 2]))
    assert case.summary == (
        "w3 reached w1, which then reached w4, which reached w2. "
        "The path has 4 hosts and 3 connections on port 3389 on 2025-03-03 between 01:00 and 01:20."
    )
    assert (case.family, case.roles) == ("chain", ("start", "hop 1", "hop 2", "end"))


@pytest.mark.parametrize("columns", [("port",), ()])
def test_longer_chains_score_more(columns):
    scores = [find_chains(make_chain(range(count)), columns=columns)[0].score for count in (4, 6, 12)]
    assert np.all(np.diff(scores) > 0)
    assert scores[1] > SIGNIFICANT_EVIDENCE


def test_hops_hours_apart_and_a_second_round_are_in_one_case():
    rows = make_chain(range(6), delay=7_200)
    (once,), (twice,) = find_chains(rows), find_chains(rows + make_chain(range(6), start=45_000, delay=7_200))
    assert (len(once.edge_rows), len(twice.edge_rows)) == (5, 10)
    assert twice.score == pytest.approx(once.score, abs=0.05)


@pytest.mark.parametrize("options", [{"delay": -600}, {"delay": 0}, {"state": "REJ"}, {"port": 443}])
def test_hops_need_order_and_remote_access(options):
    assert not find_chains(make_chain(range(6), **options))


def test_habitual_path_is_not_a_case():
    assert not find_chains([row for start in range(0, 80_000, 7_000) for row in make_chain(range(6), start=start)])


def test_chains_are_ordinary_where_most_hops_follow_another():
    chains = [make_chain(range(6 * index, 6 * index + 6), start=400 * index, delay=20) for index in range(200)]
    assert len(find_chains([row for rows in chains[:10] for row in rows])) == 10
    assert not find_chains([row for rows in chains for row in rows])


def test_scores_match_enumeration_of_all_chains():
    rng = np.random.default_rng(0)
    pairs = [sorted(rng.choice(14, 2, replace=False)) for _ in range(45)]  # acyclic, so every walk is a path
    graph = build_graph([(rng.uniform(0, 9_000), f"w{low}", f"w{high}", 22, "SF") for low, high in pairs])
    ledger = build_ledger(graph, np.ones(graph.n_edges, bool))
    _, hops = select_hops(ledger, index_channels(ledger))
    hops = hops._replace(rate=hops.rate / 1_000)

    def compute_best_score(hop):
        scores = [hops.start_score[hop]]
        for previous in np.flatnonzero((hops.target == hops.source[hop]) & (hops.time < hops.time[hop])):
            density = 1 / (hops.clock[hop] - hops.clock[previous] + hops.resolution[hop]) / -math.log(MIN_RESOLUTION)
            ratio = hops.prior[hop] * density / (hops.rate[hop] + 0.01 * density)
            scores.append(compute_best_score(previous) + math.log(ratio))
        return max(scores)

    scores, predecessors = link_hops(ledger, hops, 0.01)
    assert np.count_nonzero(predecessors >= 0) > 5
    np.testing.assert_allclose(scores, [compute_best_score(hop) for hop in range(len(scores))])
