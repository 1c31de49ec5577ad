"""Negative amounts and undirected edges are no flow, and `scan` reports what it did not search."""

import networkx as nx
import numpy as np
import polars as pl
import pytest

import oddgraph as og

pytestmark = pytest.mark.slow
OPTIONS = {"replicates": 0, "time_limit": None}
RING = [("R0", "R1", 50_000, 50.0), ("R1", "R2", 49_500, 50.1), ("R2", "R3", 49_000, 50.2), ("R3", "R0", 48_500, 50.3)]
FAN = [(f"F{index}", "HUB", 9_000 + index, 50 + index / 100) for index in range(8)]


def make_transfers(rows=(), background_count=2_000):
    """Return `rows`, each (source, target, amount, time), followed by random transfers among other accounts."""
    rng = np.random.default_rng(0)
    source = rng.integers(0, 300, background_count)
    target = (source + rng.integers(1, 300, background_count)) % 300
    amounts, times = rng.lognormal(5, 1, background_count).round(2), rng.uniform(0, 100, background_count)
    schema = {"source": pl.String, "target": pl.String, "amount": pl.Float64, "time": pl.Float64}
    background = pl.DataFrame(dict(zip(schema, (source, target, amounts, times), strict=True))).cast(schema)
    return pl.concat([pl.DataFrame(list(rows), schema, orient="row"), background])


def scan_graph(graph, **options):
    return og.scan(graph, **OPTIONS, **options)


def find_cycles(graph, **options):
    return og.find(graph, "cycle:4", chronological=True, **OPTIONS, **options)


def get_matched_rows(matches):
    return {row for match in matches for row in match.edge_rows}


def has_note(matches, text):
    return any(text in note for note in matches.notes)


@pytest.mark.parametrize("search", [scan_graph, find_cycles])
class TestNegativeAmounts:
    def test_a_negative_row_is_no_hop(self, search):
        assert search(og.read_graph(make_transfers(RING)))[0].edge_rows == (0, 1, 2, 3)
        matches = search(og.read_graph(make_transfers([RING[0], ("R1", "R2", -49_500, 50.1), *RING[2:]])))
        assert 1 not in get_matched_rows(matches)
        assert has_note(matches, "negative in 1 of 2,004 rows. Left out those, and 0 payments that")

    @pytest.mark.parametrize("where", [None, "amount > 100"])
    def test_a_reversed_payment_is_no_hop(self, search, where):
        matches = search(og.read_graph(make_transfers([*RING, ("R1", "R2", -49_500, 50.15)])), where=where)
        assert not {1, 4} & get_matched_rows(matches)
        assert has_note(matches, "negative in 1 of 2,005 rows. Left out those, and 1 payment that")

    def test_a_payment_that_is_sent_again_after_its_reversal_is_a_hop(self, search):
        rows = [*RING, ("R1", "R2", 49_500, 50.02), ("R1", "R2", -49_500, 50.05)]
        assert search(og.read_graph(make_transfers(rows)))[0].edge_rows == (0, 1, 2, 3)

    @pytest.mark.parametrize("layout", ["statement", "double entry"])
    def test_a_signed_export_is_rejected_unless_its_positive_rows_are_selected(self, search, layout):
        transfers = make_transfers(RING)
        negated = transfers.with_columns(-pl.col("amount"))
        graph = og.read_graph(
            pl.concat([transfers[:1_000], negated[1_000:]] if layout == "statement" else [transfers, negated])
        )
        with pytest.raises(og.InputError, match=r"the sign probably gives the direction.*--where 'amount > 0'"):
            search(graph)
        matches = search(graph, where="amount > 0")
        assert matches[0].edge_rows == (0, 1, 2, 3)
        assert has_note(matches, "rows, which were not searched")


def test_expansion_adds_no_negative_or_reversed_row():
    rows = [*FAN, ("F0", "HUB", -9_000, 50.1), ("F8", "HUB", -9_008, 50.04), ("HUB", "OUT", -63_000, 50.2)]
    assert scan_graph(og.read_graph(make_transfers(rows)))[0].edge_rows == tuple(range(1, 8))


def test_a_listed_ring_with_a_negative_hop_is_not_described_as_money_passed_on():
    graph = og.read_graph(make_transfers([RING[0], ("R1", "R2", -49_500, 50.1), *RING[2:]], background_count=0))
    (match,) = find_cycles(graph, statistic="none")
    assert match.summary.startswith("Transfers lead from R0")


def test_scan_of_an_undirected_graph_ignores_the_order_of_endpoints():
    network = nx.MultiGraph()
    for source, target, amount, time in make_transfers(RING).iter_rows():
        network.add_edge(source, target, amount=amount, time=time)
    graph = og.Graph.from_networkx(network)
    cases = scan_graph(graph)
    assert graph.times is not None
    assert [record.shape.split(":")[0] for record in cases.searches] == ["star", "clique", "bipartite", "ring"]
    assert has_note(cases, "The graph is undirected, so this scan did not follow money")


@pytest.mark.parametrize(
    ("columns", "phrases"),
    [
        (["amount", "time"], ["1 row with no time"]),
        (["time"], ["Without amounts, this scan cannot look for chain", "port-scan", "1 row with no time"]),
        (["amount"], ["The edges have no times", "did not look for cycles", "structuring", "beacons"]),
    ],
    ids=str,
)
def test_a_scan_without_cases_reports_what_it_did_not_search(columns, phrases):
    rows = [("A", "B", 10, 1.0), ("C", "B", 9, 2.0), ("A", "A", 5, 3.0), ("A", "B", 7, None)]
    cases = scan_graph(og.read_graph(make_transfers(rows, background_count=0).select("source", "target", *columns)))
    assert len(cases) == 0 and "Nothing else was searched" in cases.verdict
    for phrase in ("1 row from a node to itself", *phrases):
        assert has_note(cases, phrase), phrase


def test_an_untimed_scan_reports_a_constant_ranking():
    cases = scan_graph(og.Graph.from_networkx(nx.complete_graph(5)))
    assert len(cases) == 0
    assert has_note(cases, "had no evidence")
