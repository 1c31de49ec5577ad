"""Results do not read as an all-clear when they are not one, and outputs show only what they should."""

import time
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import oddgraph as og
from oddgraph.cli.main import main

NIGHT_CYCLE = "from,to,amount,time,customer_ssn\n" + "".join(
    f"{source},{target},100,2026-07-01 2{index}:30:00{{offset}},secret-{index}\n"
    for index, (source, target) in enumerate(["ab", "bc", "ca"])
)


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("edges.csv").write_text(NIGHT_CYCLE.format(offset=""))

    def run_main(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main(list(arguments))
        return exit_info.value.code, "".join(capsys.readouterr())

    return run_main


def make_ring(size):
    return og.read_graph(pl.DataFrame({"source": np.arange(size), "target": (np.arange(size) + 1) % size}))


def find_with_timeout_at(replicate_index, monkeypatch):
    """Find a strong cluster, with a clock that passes the time limit when the given replicate starts."""
    graph, pvalues = make_ring(200), np.r_[[1e-6] * 3, np.linspace(0.2, 1, 197)]
    default_rng, monotonic = np.random.default_rng, time.monotonic

    def expire_and_make_rng(seed=None):
        if isinstance(seed, list) and seed == [0, replicate_index]:
            monkeypatch.setattr(time, "monotonic", lambda: monotonic() + 1e6)
        return default_rng(seed)

    monkeypatch.setattr(np.random, "default_rng", expire_and_make_rng)
    return og.find(graph, "path:3", pvalues=pvalues, null="uniform", top=1, threads=1, time_limit=600)


def test_timed_out_replicates_are_not_exceedances(monkeypatch):
    matches = find_with_timeout_at(80, monkeypatch)
    assert matches[0].p_value <= 0.05
    assert matches[0].p_value == 1 / (1 + matches[0].replicate_count)
    assert f"Only {matches[0].replicate_count} of 99" in matches.notes[-1]


def test_too_few_replicates_are_shown_as_undecided(monkeypatch, tmp_path):
    matches = find_with_timeout_at(5, monkeypatch)
    assert matches[0].p_value is None
    og.write_report(matches, tmp_path / "report.html")
    assert "p = undecided" in repr(matches[0]) and "undecided" in matches.verdict
    assert "p-value <b>undecided</b>" in (tmp_path / "report.html").read_text("utf-8")


def test_an_empty_scan_says_what_was_and_was_not_searched():
    verdict = og.scan(og.read_graph(pl.DataFrame({"source": ["a"], "target": ["b"]}))).verdict
    assert "clique:3..5" in verdict and "Nothing else was searched" in verdict and "every shape" not in verdict


def test_a_shape_that_is_not_anomalous_names_the_option_that_lists_it():
    assert "--statistic none" in og.find(make_ring(3), "ring:3", pvalues=[0.9] * 3).verdict


@pytest.mark.parametrize(
    "flags",
    [
        ("--shape", "ring:3"),
        ("--where", "amount > 500", "--where", "amount > 5"),
        ("--top", "1", "--top", "2"),
        ("--header", "--no-header"),
    ],
)
def test_a_repeated_flag_with_different_values_is_rejected(run_command, flags):
    exit_code, output = run_command("find", "edges.csv", "--shape", "cycle:3", "--statistic", "none", *flags)
    assert exit_code == 2 and f"{flags[0]} takes one value" in output


def test_a_repeated_flag_with_one_value_and_a_zero_value_are_accepted(run_command):
    flags = "--shape", "cycle:3", "--values", "missing", "--statistic", "none", "--statistic", "none", "--edits", "0"
    assert run_command("find", "edges.csv", *flags)[0] == 0


def test_ignored_columns_are_not_in_the_report_or_the_notebook_view(run_command):
    flags = "--shape", "cycle:3", "--statistic", "none", "--ignore", "customer_ssn"
    assert run_command("find", "edges.csv", *flags, "--report", "report.html", "--out-edges", "rows.csv")[0] == 0
    assert "secret-" not in Path("report.html").read_text("utf-8")
    assert "secret-0" in Path("rows.csv").read_text("utf-8")
    match = og.find(og.read_graph("edges.csv", ignore="customer_ssn"), "cycle:3", statistic="none")[0]
    assert "secret-" not in match._repr_html_()


@pytest.mark.parametrize(("offset", "flags"), [("", ("--timezone", "Asia/Kolkata")), ("+05:30", ())])
def test_the_report_shows_local_times_with_their_zone(run_command, offset, flags):
    Path("edges.csv").write_text(NIGHT_CYCLE.format(offset=offset))
    outputs = "--report", "report.html", "--out-edges", "rows.csv"
    assert run_command("find", "edges.csv", "--shape", "cycle:3", "--statistic", "none", *flags, *outputs)[0] == 0
    assert "2026-07-01 20:30:00+05:30" in Path("report.html").read_text("utf-8")
    assert pl.read_csv("rows.csv", try_parse_dates=True)["time"].min() == datetime(2026, 7, 1, 15, tzinfo=UTC)


@pytest.mark.slow
def test_every_output_of_counts_has_both_pvalues_and_the_verdict_explains_a_disagreement(run_command):
    rng, ids = np.random.default_rng(0), np.arange(200)
    pl.DataFrame({"source": ids, "target": (ids + 1) % 200}).write_csv("edges.csv")
    pl.DataFrame({"id": ids, "cases": rng.poisson(rng.gamma(4, 2.5, 200)), "people": 500}).write_csv("nodes.csv")
    flags = "--nodes", "nodes.csv", "--shape", "path:3", "--counts", "cases", "--population", "people", "--top", "1"
    exit_code, output = run_command("find", "edges.csv", *flags, "--out", "out.csv", "--report", "report.html")
    best = pl.read_csv("out.csv").row(0, named=True)
    assert exit_code == 0 and best["p_value"] <= 0.05 < best["p_value_overdispersed"]
    assert "p-value  p overdispersed" in output and "not after allowing for overdispersion" in output
    assert "p overdispersed <b>" in Path("report.html").read_text("utf-8")
