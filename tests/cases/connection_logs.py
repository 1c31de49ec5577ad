"""Small connection logs for the tests of the connection typologies. A row is (seconds, source, target, port, state)."""

from dataclasses import replace

import numpy as np
import polars as pl

import oddgraph as og
from oddgraph.cases.ledger import build_ledger
from oddgraph.cases.matches import convert_finding
from oddgraph.cases.selection import Finding
from oddgraph.cases.verification import CaseVerifier
from oddgraph.options.scan import ScanOptions

DAY = 86_400
SIGNIFICANT_EVIDENCE = 5.5
_START_SECONDS = 1_740_960_000  # 2025-03-03 00:00


def make_background(day_count=1):
    """Return the rows of 40 workstations that use 8 servers at random times."""
    rng, count = np.random.default_rng(0), 2_000
    columns = rng.uniform(0, day_count * DAY, count), rng.integers(40, size=count), rng.integers(8, size=count)
    return [(time, f"w{host}", f"s{server}", 443, "SF") for time, host, server in zip(*columns, strict=True)]


def build_graph(rows, *, columns=("port", "state"), has_datetimes=True):
    """Return the graph of `rows` with only the optional `columns`."""
    schema = {"time": pl.Float64, "source": pl.String, "target": pl.String, "port": pl.Int64, "state": pl.String}
    table = pl.DataFrame(rows, schema, orient="row")
    if has_datetimes:
        table = table.with_columns(((pl.col("time") + _START_SECONDS) * 1e6).cast(pl.Int64).cast(pl.Datetime("us")))
    graph = og.read_graph(table.select("time", "source", "target"))
    roles = replace(graph.roles, port="port" if "port" in columns else None)
    return replace(graph, edge_table=graph.edge_table.hstack([table[name] for name in columns]), roles=roles)


def find_cases(search, rows, **graph_options):
    """Return the verified matches of `search` with positive evidence, best first. Their scores are their evidence."""
    graph = build_graph(rows, **graph_options)
    is_usable = np.ones(graph.n_edges, bool)
    ledger, verifier = build_ledger(graph, is_usable), CaseVerifier(graph, is_usable)
    candidates, cases = search.find_candidates(ledger, ScanOptions()), []
    assert np.isfinite(candidates.evidence).all()
    for index in np.argsort(-candidates.evidence):
        scheme, evidence = candidates.build_scheme(index), candidates.evidence[index]
        finding = Finding(scheme, scheme.find_leg_rows(ledger), 0, evidence, evidence)
        if evidence <= 0:
            break
        cases.append(convert_finding(finding, ledger, verifier, None))
    return cases
