"""Abbreviated IDs, totals and timelines."""

import numpy as np
import polars as pl
from hypothesis import given
from hypothesis import strategies as st

import oddgraph as og
from oddgraph.report.identifiers import abbreviate_ids, split_long_ids
from oddgraph.report.timeline import build_timeline
from oddgraph.report.totals import format_total


@given(st.sets(st.text("ab", max_size=30).map(lambda middle: f"0x0000000000{middle}ffffff")))
def test_abbreviated_ids_are_distinct_and_their_segments_are_complete(ids):
    assert len(set(abbreviate_ids(ids))) == len(ids)
    assert all("".join(segments) == text for text, segments in split_long_ids(ids).items())


def test_ids_that_differ_only_in_the_middle_show_the_difference():
    ids = [f"customer-account-of-the-{region}-region-0000001" for region in ("north", "south")]
    assert abbreviate_ids(ids) == ["customer-a…-north…000001", "customer-a…-south…000001"]


def test_totals_and_timelines_do_not_add_currencies():
    columns = {"amount": [1.5, 2.0, 4.0, None], "currency": ["EUR", "EUR", "USD", "USD"], "time": [0, 0, 5, 9]}
    graph = og.read_graph(pl.DataFrame({"from": list("abab"), "to": list("baba"), **columns}))
    assert format_total(graph, np.arange(4)) == "3.50 EUR and 4.00 USD in 3 rows, and 1 without an amount"
    assert build_timeline(graph, np.arange(2)).scale_text == "3.50 EUR"
    timeline = build_timeline(graph, np.arange(3), np.array([False, False, True]))
    assert [(bar.height, bar.is_outgoing) for bar in timeline.bars] == [(1, False), (0.5, True)]
    assert timeline.scale_text == "2 rows"
