"""Scopes, figures, sentences and their verification."""

from dataclasses import replace
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest

import oddgraph as og
from oddgraph.cases.figures import compute_figures
from oddgraph.cases.ledger import build_ledger
from oddgraph.cases.matches import convert_finding
from oddgraph.cases.scheme import ANY, Scheme, Scope
from oddgraph.cases.selection import Finding
from oddgraph.cases.sentences import _format_share
from oddgraph.cases.typologies.registry import SEARCHES
from oddgraph.cases.verification import CaseVerifier
from oddgraph.options.scan import ScanOptions
from tests.cases.scanning import ConstantDetector, make_ledger, make_random_graph


def convert_fan(template, is_usable=None, read_options=None, **columns):
    """Return the match of all rows that the first of three payments' sender makes."""
    columns = {"from": ["{a}"] * 3, "to": ["b", "c", "c"], "time": [1, 2, 5], "amount": [1.5, 2, 4]} | columns
    graph = og.read_graph(pl.DataFrame(columns), **read_options or {})
    is_usable = np.ones(3, bool) if is_usable is None else np.array(is_usable)
    ledger, node = build_ledger(graph, is_usable), int(graph.source[0])
    scheme = Scheme("fan-out", {node: "distributor"}, {"sent": (Scope(node, ANY, -np.inf, np.inf),)}, template)
    finding = Finding(scheme, scheme.find_leg_rows(ledger), 0, 1.0, 1.0)
    return convert_finding(finding, ledger, CaseVerifier(graph, is_usable), None)


@pytest.mark.parametrize(
    ("columns", "expected_summary", "expected_total"),
    [
        ({}, "{a} sent 7.50 to 2 accounts", (7.5, None)),
        ({"currency": ["EUR"] * 3}, "{a} sent 7.50 EUR to 2 accounts", (7.5, "EUR")),
        ({"currency": ["EUR", "USD", "EUR"]}, "{a} sent 5.50 EUR and 2.00 USD to 2 accounts", (None, None)),
        ({"currency": ["EUR", "GBP", "USD"]}, "{a} sent 1.50 EUR, 2.00 GBP and 4.00 USD to 2 accounts", (None, None)),
        ({"amount": [1.5, None, 4]}, "{a} sent at least 5.50 to 2 accounts", (None, None)),
    ],
)
def test_totals_are_complete_and_never_mix_currencies(columns, expected_summary, expected_total):
    match = convert_fan("{nodes[0]} sent {sent.total} to {sent.targets}", **columns)
    assert (match.summary, (match.total_amount, match.currency)) == (expected_summary, expected_total)


@pytest.mark.parametrize(
    ("times", "expected_period"),
    [
        ([1, 2, 5], "between times 1 and 5"),
        (["2025-03-03", "2025-03-04", "2025-03-09"], "between 2025-03-03 and 2025-03-09"),
        (["2025-03-03 09:00", "2025-03-03 09:01", "2025-03-03 09:06"], "on 2025-03-03 between 09:00 and 09:06"),
        (["2025-03-03 09:00:01"] * 3, "on 2025-03-03 at 09:00:01"),
        ([f"2025-03-03T23:0{minute}:00-05:00" for minute in range(3)], "on 2025-03-03 between 23:00 and 23:02"),
    ],
)
def test_the_period_is_in_the_time_that_the_user_wrote(times, expected_period):
    assert convert_fan("{all.period}", time=times).summary == expected_period


def test_times_carry_the_named_zone():
    times = ["2025-03-03 09:00", "2025-03-03 09:01", "2025-03-03 09:06"]
    match = convert_fan("{all.period}", read_options={"timezone": "Asia/Tokyo"}, time=times)
    assert match.summary == "on 2025-03-03 between 09:00 and 09:06 (Asia/Tokyo)"
    assert match.start_time == datetime(2025, 3, 3, 9, tzinfo=ZoneInfo("Asia/Tokyo"))


def test_a_sentence_counts_the_rows_that_a_filter_removed_from_its_scope():
    match = convert_fan("{sent.total}.", is_usable=[True, False, True])
    assert match.summary == "5.50. This leaves out 1 filtered or reversed row in that scope."


def test_the_verifier_rejects_a_missing_row_and_a_wrong_figure():
    graph = make_random_graph(0)
    ledger, verifier = make_ledger(graph), CaseVerifier(graph, np.ones(graph.n_edges, bool))
    scheme = Scheme("fan-out", {0: "distributor"}, {"sent": (Scope(0, ANY, 10, 50, 60, 160),)}, "")
    rows = scheme.find_leg_rows(ledger)
    figures, edges = {name: compute_figures(ledger, leg) for name, leg in rows.items()}, ledger.edge[rows["all"]]
    assert verifier.verify_case(scheme, edges.tolist(), figures) == 0
    with pytest.raises(AssertionError, match="differ from the rows within its scope"):
        verifier.verify_case(scheme, edges[1:].tolist(), figures)
    with pytest.raises(AssertionError, match="for 'sent'"):
        verifier.verify_case(scheme, edges.tolist(), figures | {"sent": figures["sent"]._replace(totals=((0, 1.0),))})


@pytest.mark.slow
@pytest.mark.parametrize("has_amounts", [True, False])
@pytest.mark.parametrize("seed", range(15))
def test_every_candidate_of_an_irregular_graph_is_a_verified_case(seed, has_amounts):
    graph = make_random_graph(seed, node_count=2 + seed, row_count=3 + 15 * seed)
    graph = graph if has_amounts else replace(graph, roles=replace(graph.roles, amount=None))
    ledger, verifier = make_ledger(graph), CaseVerifier(graph, np.ones(graph.n_edges, bool))
    for search in (search for search in SEARCHES if len(ledger) and search.find_missing_input(graph) is None):
        candidates = search.find_candidates(ledger, ScanOptions())
        assert np.isfinite(candidates.evidence).all()
        for scheme in map(candidates.build_scheme, range(len(candidates.evidence))):
            case = convert_finding(Finding(scheme, scheme.find_leg_rows(ledger), 0, 0.0, 0.0), ledger, verifier, None)
            assert case.typology in search.typologies and "{" not in case.summary and "nan" not in case.summary


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_irregular_graphs_give_verified_cases_whatever_the_row_order(seed):
    graph = make_random_graph(seed, node_count=4 + seed, row_count=3 + 10 * seed)
    graph = replace(
        graph, edge_table=graph.edge_table.with_columns(pl.col("amount") * np.linspace(1, 1.01, graph.n_edges))
    )
    frame = graph.edges_frame(range(graph.n_edges))

    def scan_frame(frame):
        cases = og.scan(og.read_graph(frame), detector=ConstantDetector(), replicates=1, top=5)
        return [(case.typology, set(case.nodes), pytest.approx(case.score)) for case in cases]

    assert scan_frame(frame.reverse()) == scan_frame(frame)


@pytest.mark.parametrize(
    ("template", "columns", "expected_text"),
    [
        ("{sent.total}. {sent.total}", {"amount": [1.5, None, 4]}, "At least 5.50. At least 5.50"),
        ("{sent.amounts}", {"amount": [1.5, None, 4]}, "1.50 to 4.00 or an unknown amount"),
        ("{sent.total}", {"currency": ["EUR", None, "EUR"]}, "2.00 in an unknown currency"),
        ("{sent.duration}", {"time": ["2025-03-03", "2025-03-03", "2025-03-04"]}, "1 day"),
    ],
)
def test_a_sentence_claims_no_more_than_its_rows_show(template, columns, expected_text):
    assert expected_text in convert_fan(template, **columns).summary


@pytest.mark.parametrize(
    ("total", "expected_text"),
    [
        (1, " (under 1%)"),
        (890, " (89%)"),
        (997, " (99.7%)"),
        (1_000, " (100%)"),
        (15_000, " (15.0 times as much, so it includes other money)"),
    ],
)
def test_a_share_is_not_rounded_to_nothing_or_everything(total, expected_text):
    figures = compute_figures(make_ledger(make_random_graph(0)), np.array([0]))._replace(unknown_amount_count=0)
    assert _format_share(*(figures._replace(totals=((0, value),)) for value in (total, 1_000))) == expected_text
