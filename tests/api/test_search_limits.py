"""The time limit with very many matches, several IDs in `through`, negative amounts under `keep`, and Ctrl-C."""

import threading
import time

import networkx as nx
import numpy as np
import polars as pl
import pytest
from numba.core import dispatcher

import oddgraph as og
from oddgraph.cli.main import main

TWO_CYCLES = pl.DataFrame({"src": list("pqrrstu"), "dst": list("qrpstsp"), "p": [0.001] * 7})


@pytest.fixture
def frozen_clock(monkeypatch):
    """Stop the clock and the timers, so that only the amount of pending work can end a search."""
    now = time.monotonic()
    monkeypatch.setattr(time, "monotonic", lambda: now)
    monkeypatch.setattr(threading.Timer, "start", lambda timer: None)


def get_node_sets(matches):
    return sorted(sorted(match.nodes) for match in matches)


@pytest.mark.slow
@pytest.mark.usefixtures("frozen_clock")
@pytest.mark.parametrize("top", [None, 10**9])
@pytest.mark.parametrize(
    ("network", "shape", "options"),
    [
        (nx.complete_graph(13), "path:4", {"overlap": True, "statistic": "none"}),
        (nx.star_graph(40), "star:4", {"overlap": True, "statistic": "fisher"}),
        (nx.path_graph(12_000), "path:2", {"statistic": "none"}),
        (nx.path_graph(6000), "path:2", {"overlap": True, "statistic": "fisher", "method": "maxq"}),
    ],
    ids=["many roots", "one root", "disjoint", "maxq"],
)
def test_search_stops_when_its_matches_need_the_remaining_time(network, shape, options, top):
    pvalues = None if options["statistic"] == "none" else np.linspace(0.01, 0.9, len(network))
    graph = og.Graph.from_networkx(network)
    og.find(graph, shape, pvalues=pvalues, top=1, replicates=0, **options)  # compilation would extend the limit
    matches = og.find(graph, shape, pvalues=pvalues, top=top, time_limit=0.2, replicates=0, threads=1, **options)
    assert 1000 <= len(matches) <= 4000
    assert not matches.complete and "incomplete" in matches.verdict
    assert len({frozenset(match.edge_rows) for match in matches}) == len(matches)
    scores = [match.score for match in matches]
    assert scores == pytest.approx(sorted(scores, reverse=True)) and scores[0] <= matches.upper_bound + 1e-9


@pytest.mark.usefixtures("frozen_clock")
def test_parallel_rows_do_not_count_as_further_matches():
    rows = pl.DataFrame({"from": list("abc") * 20, "to": list("bcd") * 20, "time": [1, 2, 3] * 20})
    options = {"top": None, "overlap": True, "time_limit": 0.01, "statistic": "none"}
    matches = og.find(og.read_graph(rows), "(a)-[x]->(b)-[y]->(c)-[z]->(d) WHERE x.time < y.time + z.time", **options)
    assert matches.complete and len(matches) == 1


def test_repeated_through_flag_gives_both_cycles(tmp_path):
    TWO_CYCLES.write_csv(edges_path := tmp_path / "two-cycles.csv")
    output_path = tmp_path / "matches.csv"
    options = ["--edge-pvalues", "p", "--shape", "cycle:2..3", "--through", "p", "--through", "s", "--replicates", "0"]
    with pytest.raises(SystemExit, match="0"):
        main(["find", str(edges_path), *options, "--out", str(output_path)])
    assert sorted(pl.read_csv(output_path)["node"]) == list("pqrst")


@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize("method", ["exact", "maxq"])
@pytest.mark.parametrize("make_collection", [list, tuple, set, iter, np.array, pl.Series])
def test_match_with_several_required_nodes_is_listed_once(make_collection, method, overlap):
    options = {"statistic": "none", "method": method, "overlap": overlap}
    matches = og.find(og.read_graph(TWO_CYCLES), "cycle:2..3", through=make_collection(list("pqsp")), **options)
    assert get_node_sets(matches) == [list("pqr"), list("st")]


def test_tuple_that_is_a_node_is_one_id():
    graph = og.Graph.from_networkx(nx.Graph([((0, 1), "a"), (0, "b"), (1, "c")]))

    def find_neighbours(through):
        matches = og.find(graph, "path:2", statistic="none", through=through)
        return {node for match in matches for node in match.nodes if isinstance(node, str)}

    assert find_neighbours((0, 1)) == {"a"}
    assert find_neighbours([0, 1]) == find_neighbours((1, 0)) == {"b", "c"}
    assert find_neighbours([(0, 1), 1]) == {"a", "c"}


@pytest.mark.parametrize(("amounts", "expected_count"), [([200, -100, 95], 0), ([60, 40, 95], 1)])
def test_negative_amount_is_not_money_passed_on(amounts, expected_count):
    graph = og.read_graph(pl.DataFrame({"from": list("abc"), "to": list("ccd"), "amount": amounts}))
    matches = og.find(graph, "(a)-->(c), (b)-->(c), (c)-->(d)", keep=0.9, statistic="none")
    assert matches.complete and len(matches) == expected_count
    assert sum("negative" in note for note in matches.notes) == (not expected_count)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["exact", "maxq"])
def test_search_loads_no_kernel_on_the_main_thread(method, monkeypatch):
    """llvmlite can discard a KeyboardInterrupt that is raised while it loads a kernel."""
    graph, threads = og.read_graph(TWO_CYCLES), []

    def record_thread(kernel, *arguments, **keywords):
        threads.append(threading.current_thread())
        return dispatcher._DispatcherBase.__call__(kernel, *arguments, **keywords)

    monkeypatch.setattr(dispatcher.Dispatcher, "__call__", record_thread, raising=False)
    assert og.find(graph, "cycle:3", pvalues=np.full(6, 0.01), method=method, replicates=0)
    assert threads and threading.main_thread() not in threads
