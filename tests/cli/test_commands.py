"""The commands, run in the test process."""

import inspect
import json
import math
from pathlib import Path

import polars as pl
import pytest

import oddgraph as og
from oddgraph.cli import flags
from oddgraph.options.hotspots import MapOptions

INPUT_ARGUMENTS = ("edges.csv", "--nodes", "nodes.csv")
FIND_RING_ARGUMENTS = ("find", *INPUT_ARGUMENTS, "--shape", "ring:3")


def test_find_prints_the_best_match_and_writes_it(run_cli):
    result = run_cli(*FIND_RING_ARGUMENTS, "--pvalues", "p", "--out", "matches.json", "--out-edges", "rows.csv")
    expected_score = 3 * math.log(100)
    assert result.exit_code == 0
    assert f"{expected_score:.4f}" in result.stdout and "d, e, f" in result.stdout and "complete" in result.stdout
    assert "Wrote matches.json" in result.stderr and "Wrote" not in result.stdout
    rows = json.loads(Path("matches.json").read_text())
    assert [row["node"] for row in rows] == ["d", "e", "f"]
    assert rows[0]["score"] == pytest.approx(expected_score)
    assert sorted(pl.read_csv("rows.csv")["weight"]) == [5, 6, 7]


def test_count_evidence_prints_observed_expected_and_relative_risk(run_cli):
    result = run_cli(*FIND_RING_ARGUMENTS, "--counts", "cases", "--population", "population")
    assert "relative risk" in result.stdout
    assert " 26 " in result.stdout and " 15 " in result.stdout


def test_empty_result_exits_with_0_and_suggests_edits(run_cli):
    result = run_cli("find", *INPUT_ARGUMENTS, "--shape", "clique:4", "--pvalues", "p")
    assert result.exit_code == 0
    assert "does not occur" in result.stdout and "--edits 1" in result.stdout
    assert "missing" in run_cli("find", *INPUT_ARGUMENTS, "--shape", "clique:4", "--pvalues", "p", "--edits", 2).stdout


def test_edits_are_suggested_by_query_type_and_not_by_shape_text(run_cli):
    Path("connected.csv").write_text("source,target\nw,x\nx,y\ny,z\nz,w\n")
    for shape, expects_hint in (("connected:7", False), ("connected.csv", True)):
        result = run_cli("find", *INPUT_ARGUMENTS, "--shape", shape, "--pvalues", "p")
        assert "does not occur" in result.stdout
        assert ("--edits 1" in result.stdout) == expects_hint


def test_shape_and_exclusions_are_read_from_files(run_cli):
    Path("shape.csv").write_text("source,target\nx,y\ny,z\nz,x\n")
    Path("excluded.txt").write_text("e\n")
    arguments = ("find", *INPUT_ARGUMENTS, "--shape", "shape.csv", "--statistic", "none", "--top", "all")
    assert "2 matches" in run_cli(*arguments).stdout
    for exclusions in (("excluded.txt",), ("e",), ("e", "--exclude", "f"), ("excluded.txt", "--exclude", "f")):
        result = run_cli(*arguments, "--exclude", *exclusions)
        assert "1 match." in result.stdout and "a, b, c" in result.stdout


def test_rank_prints_the_top_nodes_and_writes_every_node(run_cli):
    result = run_cli("rank", *INPUT_ARGUMENTS, "--label", "known", "--top", 2, "--out", "ranked.parquet")
    ranking_frame = pl.read_parquet("ranked.parquet")
    assert ranking_frame.equals(og.rank(og.read_graph("edges.csv", "nodes.csv", label="known")).to_frame())
    lines = result.stdout.splitlines()
    assert lines[0].split() == ["rank", "node", "score", "reason"]
    assert [line.split()[1] for line in lines[1:3]] == ranking_frame["node"][:2].to_list()
    assert lines[3] == "" and "AUROC" in lines[4]


def test_explain_prints_the_rank_of_the_node(run_cli):
    assert "Node d: rank" in run_cli("rank", *INPUT_ARGUMENTS, "--explain", "d").stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    "detector_flags", [(), ("--detector", "egae", "--epochs", 2), ("--detector", "dominant", "--epochs", 2)]
)
def test_saved_model_gives_the_same_ranking(run_cli, detector_flags):
    fit_result = run_cli("rank", *INPUT_ARGUMENTS, *detector_flags, "--save", "model.safetensors")
    assert fit_result.exit_code == 0
    assert run_cli("rank", *INPUT_ARGUMENTS, "--model", "model.safetensors").stdout == fit_result.stdout


@pytest.mark.parametrize(
    ("nodes_csv", "arguments", "expected_text"),
    [
        (None, ("rank", "absent.csv"), "absent.csv"),
        (None, (*FIND_RING_ARGUMENTS, "--pvalues", "q"), "'q'"),
        (None, ("find", *INPUT_ARGUMENTS, "--shape", "rnig:3"), "ring"),
        (None, ("find", *INPUT_ARGUMENTS, "--shape", "absent.csv"), "absent.csv"),
        (None, ("rank", *INPUT_ARGUMENTS, "--top", "0"), "--top"),
        (None, ("rank", *INPUT_ARGUMENTS, "--detector", "forest"), "contrast"),
        (None, ("rank", *INPUT_ARGUMENTS, "--epochs", "3"), "--detector egae"),
        (None, ("rank", *INPUT_ARGUMENTS, "--explain", "z"), "'z'"),
        (None, ("rank", *INPUT_ARGUMENTS, "--model", "edges.csv"), "edges.csv"),
        (None, ("rank", *INPUT_ARGUMENTS, "--out", "ranked.docx"), ".csv"),
        (None, ("rank", *INPUT_ARGUMENTS, "--out", "absent/ranked.csv"), "absent/ranked.csv: there is no"),
        (None, ("rank", *INPUT_ARGUMENTS, "--report", "ranked.csv"), ".html"),
        (None, (*FIND_RING_ARGUMENTS, "--out", "a.csv", "--out-edges", "./a.csv"), "own name"),
        (None, (*FIND_RING_ARGUMENTS, "--pvalues", "p", "--time-limit", "-1"), "time"),
        (None, (*FIND_RING_ARGUMENTS, "--pvalues", "p", "--exclude", "absent.txt"), "absent.txt"),
        ("id,p\na,0.1\nb,oops\nc,0.2\nd,0.3\ne,0.3\nf,0.3\n", (*FIND_RING_ARGUMENTS, "--pvalues", "p"), "oops"),
        ("id,p\na,0.1\nb,1.5\nc,0.2\nd,0.3\ne,0.3\nf,0.3\n", (*FIND_RING_ARGUMENTS, "--pvalues", "p"), "1.5"),
        (
            "id,c,b\na,-1,1\nb,1,1\nc,1,1\nd,1,1\ne,1,1\nf,1,1\n",
            (*FIND_RING_ARGUMENTS, "--counts", "c", "--baselines", "b"),
            "-1",
        ),
        (
            "id,c,b\na,2,0\nb,1,1\nc,1,1\nd,1,1\ne,1,1\nf,1,1\n",
            (*FIND_RING_ARGUMENTS, "--counts", "c", "--baselines", "b"),
            "'a'",
        ),
        ("", ("rank", "nodes.csv"), "empty"),
        ("source,target\n", ("rank", "nodes.csv"), "no "),
    ],
)
def test_invalid_input_prints_one_error_and_exits_with_2(run_cli, nodes_csv, arguments, expected_text):
    if nodes_csv is not None:
        Path("nodes.csv").write_text(nodes_csv)
    result = run_cli(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert result.stderr.count("Error: ") == 1
    assert expected_text in result.stderr.partition("Error: ")[2]


@pytest.mark.parametrize("input_name", ["edges.csv", "nodes.csv", "shape.csv", "excluded.csv"])
def test_no_output_replaces_an_input(run_cli, input_name):
    Path("shape.csv").write_text("source,target\nx,y\n")
    Path("excluded.csv").write_text("e\n")
    original_bytes = Path(input_name).read_bytes()
    result = run_cli("find", *INPUT_ARGUMENTS, "--shape", "shape.csv", "--exclude", "excluded.csv", "--out", input_name)
    assert result.exit_code == 2 and Path(input_name).read_bytes() == original_bytes


def test_ids_are_printed_as_literal_escaped_text(run_cli):
    markup_id = "[bold]\x1b[2J\u202e"
    Path("escapes.csv").write_text(f"source,target\n{markup_id},b\nb,c\nc,{markup_id}\n")
    for arguments in (
        ("rank",),
        ("rank", "--explain", markup_id),
        ("find", "--shape", "ring:3", "--statistic", "none"),
    ):
        result = run_cli(*arguments, "escapes.csv")
        assert "[bold]\\x1b[2J\\u202e" in result.stdout
        assert not {"\x1b", "\u202e"} & set(result.stdout + result.stderr)


def test_every_python_option_has_a_flag():
    for function, panels in (
        (og.find, flags.FIND_PANELS),
        (og.scan, flags.SCAN_PANELS),
        (og.read_graph, flags.RANK_PANELS),
    ):
        flag_names = {flag.name for panel_flags in panels.values() for flag in panel_flags}
        assert set(inspect.signature(function).parameters) - {"graph", "edges", *vars(MapOptions())} <= flag_names


def test_demo_does_not_replace_an_existing_file(run_cli):
    Path("transfers.csv").write_text("mine")
    assert run_cli("demo", ".").exit_code == 2
    assert Path("transfers.csv").read_text() == "mine" and not Path("accounts.csv").exists()
