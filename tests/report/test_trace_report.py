import re
from collections import Counter

import numpy as np
import polars as pl
import pytest

import oddgraph as og
from oddgraph.report.trace import render_trace
from oddgraph.report.trace_flows import aggregate_flows

pytestmark = pytest.mark.slow

MARKUP_ID = "<script>alert(1)</script>"
FIND_LABEL_FAULTS = """svg => {
  const frame = svg.getBoundingClientRect();
  const boxes = [...svg.querySelectorAll('text')].map(text => [text.textContent, text.getBoundingClientRect()]);
  const overlaps = (a, b) => a.left < b.right && b.left < a.right && a.top + 3 < b.bottom && b.top + 3 < a.bottom;
  return boxes.filter(([, box]) => box.left < frame.left - 2 || box.right > frame.right + 2
    || boxes.some(([, other]) => other !== box && overlaps(box, other))).map(([text]) => text);
}"""


@pytest.fixture(scope="module")
def graph():
    """500 accounts with long IDs, in which each transfer leads to a later account."""
    rng = np.random.default_rng(0)
    ids = pl.Series([MARKUP_ID, *(f"0x{rng.bytes(20).hex()}" for _ in range(499))])
    source = np.sort((rng.random(3000) ** 2 * 450).astype(int))
    target = source + rng.integers(1, 50, 3000)
    columns = {"from": ids[source], "to": ids[target], "amount": rng.lognormal(11, 1, 3000), "time": np.arange(3000)}
    return og.read_graph(pl.DataFrame(columns))


@pytest.mark.parametrize("options", [{}, {"max_hops": 2, "min_amount": 500}])
def test_the_diagram_has_few_groups_and_accounts_for_the_total(graph, options):
    trace = og.trace(graph, MARKUP_ID, **options)
    flow_graph, totals = aggregate_flows(trace, 0, 4), Counter()
    for (_, head), amount in flow_graph.flows.items():
        totals[head.reason] += amount
    del totals[""]
    assert totals == pytest.approx(dict(trace.exits_frame().group_by("reason").agg(pl.sum("amount")).rows()))
    assert len({group for pair in flow_graph.flows for group in pair}) < 35


def test_the_fragment_has_no_script_or_style(graph):
    fragment = render_trace(og.trace(graph, MARKUP_ID))
    assert not re.search(r"<script|<style|\sstyle=", fragment) and "&lt;script&gt;" in fragment


@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_labels_fit_wide_and_narrow(graph, direction, open_report, tmp_path):
    source = MARKUP_ID if direction == "forward" else graph.ids_of([graph.target[-200]])
    og.write_report(og.trace(graph, source, direction=direction, min_amount=1), tmp_path / "trace.html")
    page = open_report(tmp_path / "trace.html")
    for width in (1100, 390):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.locator("svg:visible").evaluate(FIND_LABEL_FAULTS) == []
        assert page.evaluate("document.documentElement.scrollWidth") <= width
