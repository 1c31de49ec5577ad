"""The HTML report in Chromium, and the notebook views."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import oddgraph as og
from oddgraph.evaluation.payments import simulate_payments
from oddgraph.report import html

pytestmark = pytest.mark.slow

MARKUP_ID = "</script><script>alert(1)</script>"
MARKUP_COLUMN_NAME = "<script>alert(2)</script>"

FIND_TEXT_OVERLAPS_SCRIPT = """() => [...document.querySelectorAll("svg")].flatMap((svg) => {
  const texts = [...svg.querySelectorAll("text")].map((text) => [text.textContent, text.getBoundingClientRect()]);
  return texts.flatMap(([firstText, a], index) => texts.slice(0, index)
    .filter(([, b]) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
                    && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 1.5)
    .map(([secondText]) => [firstText, secondText]));
})"""


@pytest.fixture(scope="module")
def payments():
    return simulate_payments(
        accounts=600,
        cases=3,
        seed=1,
        typologies=("cycle", "fan-in", "scatter-gather"),
        one_to_one=True,
        look_alikes=False,
    )


@pytest.fixture(scope="module")
def cases(payments):
    anomalous_ids = [account for case in payments.cases for account in case.accounts]
    accounts = payments.accounts.with_columns(known=pl.col("account").is_in(anomalous_ids))
    return og.scan(og.read_graph(payments.transfers, accounts, label="known"), replicates=19)


@pytest.fixture
def report_path(cases, tmp_path):
    og.write_report(cases, tmp_path / "cases.html", command="oddgraph scan transfers.csv")
    return tmp_path / "cases.html"


def get_visible_cells(page, column_number):
    return page.locator(f"#ranking-table tbody tr:visible td:nth-child({column_number})").all_text_contents()


def test_each_case_has_a_diagram_summary_edge_table_and_timeline(open_report, report_path, cases):
    page = open_report(report_path)
    assert page.locator("article.case").count() == len(cases) > 0
    article = page.locator("#case-1")
    assert article.locator(".node").count() == len(cases[0].nodes)
    assert cases[0].summary in article.text_content()
    assert article.locator(".timeline").count() == 1
    edges = cases[0].edges_frame().sort("time")
    row_texts = article.locator("table").first.locator("tbody tr").all_text_contents()
    assert all(edge_id in text for edge_id, text in zip(edges["transaction_id"], row_texts, strict=True))
    assert page.locator("#labels polyline").count() == 2
    assert page.locator("#run pre").text_content() == "oddgraph scan transfers.csv"


def test_ranking_table_sorts_and_filters(open_report, report_path, cases):
    page, ids = open_report(report_path), cases.ranking.to_frame()["node"].to_list()
    assert get_visible_cells(page, 1) == ids[:100]
    page.click("#show-all")
    assert get_visible_cells(page, 1) == ids
    page.locator("#ranking-table").get_by_role("button", name="rank").dblclick()
    assert get_visible_cells(page, 1) == ids[::-1]
    page.fill("#search", ids[3].lower())
    assert get_visible_cells(page, 1) == [ids[3]]


def test_a_case_opens_again_on_a_second_click(open_report, report_path):
    page = open_report(report_path)
    for _ in range(2):
        page.locator("[data-case='2']").click()
        assert abs(page.locator("#case-2").bounding_box()["y"]) < 2
        page.evaluate("scrollTo(0, 0)")


def test_lists_are_one_tab_stop_and_have_no_inner_scroller(open_report, report_path):
    page = open_report(report_path)
    assert page.locator("[tabindex='0']").count() == 2
    assert page.evaluate(
        "[...document.querySelectorAll('.scrollable')].every(e => e.scrollHeight <= e.clientHeight + 1)"
    )
    page.locator("#ranking-table [tabindex='0']").focus()
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    assert page.locator("#neighbourhood-description").text_content().startswith("Rank 2:")


def test_nodes_of_a_case_are_found_below_the_listed_ranks_and_every_partner_opens(open_report, tmp_path, monkeypatch):
    monkeypatch.setattr(html, "_MAX_ROWS", 2)
    ids = ["n10", "n11", "n1", "partner", "other"]
    edges = pl.DataFrame(
        {"from": ["n1", "n1", "partner"], "to": ["partner", "partner", "other"], "amount": [5.0, 7.5, 1.0]}
    )
    edges.extend(pl.DataFrame({"from": ["n10"], "to": ["n11"], "amount": [1.0]}))
    graph = og.read_graph(edges, pl.DataFrame({"id": ids, "name": [f"Name {letter}" for letter in "ABCDE"]}))
    matches = og.find(graph, "path:2", pvalues=np.array([1, 1, 0.01, 0.01, 1]), top=1, replicates=0)
    og.write_report(replace(matches, ranking=og.Ranking(graph, "test", -np.arange(5.0))), tmp_path / "case.html")
    page = open_report(tmp_path / "case.html")
    page.fill("#search", "n1")
    assert get_visible_cells(page, 1) == ["n1", "n10", "n11"]
    page.locator("#ranking-table tbody tr").first.click()
    assert page.locator(".partner div").all_text_contents() == ["partner\nName D, rank 4", "received 12.50 in 2"]
    page.locator(".partner").click()
    page.locator(".partner", has_text="other").click()
    assert page.locator("#neighbourhood-title").text_content() == "other (Name E)"
    assert page.locator(".partner div").all_text_contents() == ["partner\nName D, rank 4", "sent 1.00"]


@pytest.mark.parametrize("width", [1200, 380])
def test_labels_do_not_overlap_and_the_page_fits_the_viewport(open_report, report_path, width):
    page = open_report(report_path)
    page.set_viewport_size({"width": width, "height": 800})
    assert page.evaluate(FIND_TEXT_OVERLAPS_SCRIPT) == []
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert max(page.locator("td").evaluate_all("cells => cells.map(c => c.getBoundingClientRect().right)")) <= width


def test_markup_in_the_data_is_shown_as_text(open_report, tmp_path):
    edges = pl.DataFrame(
        {"source": [MARKUP_ID, "b", "c"], "target": ["b", "c", MARKUP_ID], MARKUP_COLUMN_NAME: [MARKUP_ID, "x", "y"]}
    )
    graph = og.read_graph(edges)
    matches = og.find(graph, "ring:3", pvalues=np.full(3, 0.01), replicates=0)
    for number, result in enumerate((matches, og.rank(graph))):
        og.write_report(result, tmp_path / f"{number}.html", command=MARKUP_ID)
        assert "<script" not in result._repr_html_()
    page = open_report(tmp_path / "0.html")
    assert (
        MARKUP_COLUMN_NAME in page.locator("th").all_text_contents()
        and MARKUP_ID in page.locator("td").all_text_contents()
    )
    assert page.locator("script").count() == 1
    page = open_report(tmp_path / "1.html")
    page.locator("#ranking-table tbody tr", has=page.get_by_role("cell", name=MARKUP_ID, exact=True)).click()
    assert page.locator("#neighbourhood-title").text_content() == MARKUP_ID
    assert page.locator("script").count() == 2


def test_report_of_an_empty_result_shows_the_verdict(open_report, tmp_path):
    graph = og.read_graph(pl.DataFrame({"source": ["a"], "target": ["b"]}))
    og.write_report(og.find(graph, "ring:3", statistic="none"), tmp_path / "none.html")
    assert "does not occur" in open_report(tmp_path / "none.html").locator("header").text_content()


def test_notebook_views_contain_diagrams(cases):
    assert cases[0]._repr_html_().count('class="node ') == len(cases[0].nodes)
    assert cases._repr_html_().count("<svg") == min(len(cases), 3)
