"""Runs the manual's examples and checks their output.

In a page, ``python`` blocks run in one namespace, and so does each ``oddgraph`` line of an ``sh`` block. A ``text``
block shows output of the example before it: its lines must be printed in that order, with ``...`` for any text.
"""

import inspect
import io
import re
import shlex
import shutil
from contextlib import chdir, redirect_stderr, redirect_stdout
from dataclasses import fields
from pathlib import Path
from types import SimpleNamespace

import networkx as nx
import numpy as np
import polars as pl
import pytest
import typer

import oddgraph as og
from oddgraph.cli import flags
from oddgraph.cli.main import app, run_command_line
from oddgraph.query.families import FAMILIES

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", "CONTRIBUTING.md", *sorted(f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def read_page(page):
    return (ROOT / page).read_text(encoding="utf-8")


def capture_output(action, *arguments):
    stream = io.TextIOWrapper(buffer := io.BytesIO(), encoding="utf-8", write_through=True)
    with redirect_stdout(stream), redirect_stderr(stream):
        try:
            action(*arguments)
        except SystemExit as exit_info:
            assert not exit_info.code, buffer.getvalue().decode()
    return buffer.getvalue().decode()


def parse_commands(block):
    lines = (shlex.split(line, comments=True) for line in block.replace("\\\n", " ").splitlines())
    return [tokens[1:] for tokens in lines if tokens and Path(tokens[0]).name == "oddgraph"]


def assert_output_contains(block, output):
    pieces = [" ".join(piece.split()) for line in block.splitlines() for piece in line.split("...")]
    remaining_output = " ".join(output.split())
    for piece in filter(None, pieces):
        _, separator, remaining_output = remaining_output.partition(piece)
        assert separator, f"The page shows {piece!r}, and the example printed:\n{output}"


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """`oddgraph demo` is the slowest example, so the pages that begin with it share one run."""
    directory = tmp_path_factory.mktemp("demo")
    with chdir(directory):
        return SimpleNamespace(directory=directory, output=capture_output(run_command_line, ["demo"]))


@pytest.fixture
def run_doc_examples(request, tmp_path, monkeypatch):
    """Runs a page in an empty directory, and returns its variables and the number of examples that ran."""
    monkeypatch.chdir(tmp_path)

    def run_command(arguments):
        if arguments != ["demo"]:
            return capture_output(run_command_line, arguments)
        demo = request.getfixturevalue("demo")
        shutil.copytree(demo.directory, tmp_path, dirs_exist_ok=True)
        return demo.output

    def run_page(page, **names):
        outputs = []
        for language, block in BLOCK.findall(read_page(page)):
            if language == "python":
                outputs.append(capture_output(exec, compile(block, page, "exec"), names))
            elif language == "sh" and (commands := parse_commands(block)):
                outputs.append("".join(map(run_command, commands)))
            elif language == "text":
                assert_output_contains(block, outputs[-1])
        return SimpleNamespace(**names, examples=len(outputs))

    return run_page


def read_groups(path, by, members):
    table = pl.read_csv(path).group_by(by, maintain_order=True).agg(members)
    return [frozenset(group) for group in table[members]]


@pytest.mark.slow
def test_the_readme_runs(run_doc_examples):
    assert run_doc_examples("README.md").examples > 0


@pytest.mark.slow
def test_the_analyst_finds_what_was_planted(run_doc_examples):
    page = run_doc_examples("docs/analyst.md")
    planted = read_groups("oddgraph-demo/planted.csv", "case", "account")
    families = pl.read_csv("oddgraph-demo/planted.csv").unique("case", maintain_order=True)["kind"]

    assert set(read_groups("cases.csv", "match", "node")[:6]) == set(planted)
    q_values = pl.read_csv("cases.csv").unique("match", maintain_order=True)["q_value"]
    assert (q_values <= 0.05).to_list() == [True] * 6 + [False] * 4
    assert pl.read_csv("rows.csv").columns == ["match", "row", "transaction_id", "from", "to", "amount", "time"]
    assert "A0833" in Path("cases.html").read_text(encoding="utf-8")

    cycles = {case for case, family in zip(planted, families, strict=True) if family == "cycle"}
    assert set(read_groups("cycles.csv", "match", "node")[:2]) == cycles
    transfers = pl.read_csv("oddgraph-demo/transfers.csv", try_parse_dates=True)
    assert read_groups("burst.csv", "match", "node") == [{"A0833", *transfers.filter(to="A0833")["from"]}]

    customers = pl.read_csv("oddgraph-demo/accounts.csv").filter(type="customer")["account"]
    incoming = transfers.filter(pl.col("amount") > 2000, pl.col("to").is_in(customers.implode()))
    pass_through_pairs = incoming.join(transfers, left_on="to", right_on="from", suffix="_on").filter(
        (pl.col("time_on") - pl.col("time")).dt.total_seconds().is_between(0, 86_400),
        (pl.col("amount_on") / pl.col("amount")).is_between(0.9, 1),
        pl.col("from") != pl.col("to_on"),
    )
    listed = pl.read_csv("passed-on.csv").group_by("match").agg(pl.first("from"), pl.first("to"), on=pl.last("to"))
    assert set(listed.drop("match").rows()) == set(pass_through_pairs.select("from", "to", "to_on").rows()) != set()

    assert list(page.found[0].nodes) == page.hops and page.found[0].is_significant


@pytest.mark.slow
def test_the_researcher_measures_detectors_and_recovers_a_ring(run_doc_examples):
    page = run_doc_examples("docs/researcher.md")
    for other in (page.from_pyg, page.from_networkx):
        assert (other.adjacency != page.graph.adjacency).nnz == 0
    assert page.graph.n_edges == page.from_pyg.n_edges == 2 * page.network.number_of_edges()

    assert page.auroc["usual", "degree"] > 0.7 and page.auroc["subtle", "degree"] < 0.55
    assert min(page.auroc["subtle", "contrast"], page.auroc["subtle", "egae"]) > 0.9
    np.testing.assert_allclose(page.again, page.published.decision_scores_, rtol=1e-5)
    assert not np.allclose(page.ablated.decision_scores_, page.published.decision_scores_)
    assert pl.read_csv("scores.csv").height == page.graph.n_nodes

    for matches in (page.exact, page.heuristic):
        assert set(matches[0].nodes) == set(page.ring) and matches[0].p_value == 0.01
        assert [match.score > 0 and match.p_value > 0.05 for match in matches[1:]] == [True, True]
    assert page.exact.complete and not page.heuristic.complete
    assert page.triangles == sum(nx.triangles(page.network).values()) // 3


@pytest.mark.slow
def test_the_epidemiologist_finds_the_river_and_no_false_cluster(run_doc_examples):
    page = run_doc_examples("docs/epidemiologist.md")
    assert read_groups("clusters.csv", "match", "node")[0] == set(page.river)

    inside = np.isin(list(page.grid), page.river)
    observed = np.array([page.cases[inside].sum(), page.cases[~inside].sum()])
    shares = np.array([page.population[inside].sum(), page.population[~inside].sum()]) / page.population.sum()
    ratios = observed / (shares * observed.sum())
    best = pl.read_csv("clusters.csv").row(0, named=True)
    assert best["score"] == pytest.approx(observed @ np.log(ratios))
    assert best["relative_risk"] == pytest.approx(ratios[0] / ratios[1])

    assert best["p_value"] <= 0.05 and best["p_value_overdispersed"] <= 0.05
    assert page.chance.null == "multinomial"
    assert page.chance[0].p_value <= 0.05 < page.chance[0].p_value_overdispersed


@pytest.mark.slow
def test_the_examples_of_shapes_run(run_doc_examples):
    payments = og.simulate_payments(200, cases=1)
    graph = og.read_graph(payments.transfers, payments.accounts)
    assert run_doc_examples("docs/shapes.md", og=og, graph=graph).examples == 2


@pytest.mark.slow
def test_the_examples_of_trace_run(run_doc_examples):
    assert run_doc_examples("docs/trace.md").examples == 2


@pytest.mark.slow
def test_the_examples_of_known_cases_run(run_doc_examples):
    assert run_doc_examples("docs/known.md").examples == 2


def test_each_named_shape_is_listed_with_its_smallest_size():
    listed = re.findall(r"^\| `([a-z-]+):(?:N|AxB)` \| (\d)", read_page("docs/shapes.md"), re.MULTILINE)
    assert {name: int(size) for name, size in listed} == {name: family.min_size for name, family in FAMILIES.items()}


def test_the_reference_has_every_flag_and_no_other():
    commands = typer.main.get_command(app).commands.values()
    spellings = {name for command in commands for flag in command.params for name in flag.opts if name[:2] == "--"}
    listed = set(re.findall(r"--[a-z]+(?:-[a-z]+)*", read_page("docs/commands.md")))
    assert listed - {"--help", "--version", "--no", "--no-header"} == spellings


def test_the_reference_has_every_public_name():
    page = read_page("docs/api.md")
    assert [name for name in og.__all__ if not re.search(rf"`(og\.)?{name}\b", page)] == []
    assert [name for name in og.__all__ if getattr(og, name).__name__ != name] == []


@pytest.mark.parametrize("name", ["Graph", "Ranking", "Matches", "Match"])
def test_the_reference_lists_only_members_that_exist(name):
    section = read_page("docs/api.md").partition(f"\n## {name}\n")[2].partition("\n## ")[0]
    first_cells = " ".join(re.findall(r"^\| (`.*?) \|", section, re.MULTILINE))
    listed, public_class = set(re.findall(r"`(\w+)", first_cells)), getattr(og, name)
    assert listed and listed <= {*dir(public_class), *(field.name for field in fields(public_class))}


def test_each_option_of_find_and_scan_is_a_flag():
    for function, command in ((og.find, flags.FIND_PANELS), (og.scan, flags.SCAN_PANELS)):
        names = {flag.name for group in command.values() for flag in group}
        assert set(inspect.signature(function).parameters) - names == {"graph"}


def collect_anchors(text):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", text), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_every_relative_link_resolves(page):
    broken = []
    for link in re.findall(r"\]\((?![a-z]+:)([^)\s]+)\)", BLOCK.sub("", read_page(page))):
        name, _, anchor = link.partition("#")
        target = (ROOT / page).parent / name if name else ROOT / page
        if not target.exists() or (anchor and anchor not in collect_anchors(read_page(target))):
            broken.append(link)
    assert broken == []
