"""Builds schemes as rows, and runs one search on them without null samples."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl

import oddgraph as og
from oddgraph.options.scan import ScanOptions
from tests.cases.scanning import make_ledger, read_input

START = datetime(2025, 2, 3, 9)
BACKGROUND_ROW_COUNT = 20_000


def make_transfers(rows):
    """Return the table of (source, target, amount, hours after `START`) tuples."""
    rows = [(source, target, float(amount), START + timedelta(hours=hours)) for source, target, amount, hours in rows]
    return pl.DataFrame(rows, ["from", "to", "amount", "time"], orient="row")


def append_to_background(rows):
    return pl.concat([read_input("background.csv.gz"), make_transfers(rows)])


def list_candidates(search, graph, min_evidence=0, **options):
    """Return the (evidence, typology, edge indices) of the candidates above `min_evidence`, strongest first."""
    ledger = make_ledger(graph)
    candidates = search.find_candidates(ledger, ScanOptions(**options))
    evidence, build_scheme = candidates.evidence, candidates.build_scheme
    schemes = [
        (evidence[index], build_scheme(index)) for index in np.argsort(-evidence) if evidence[index] > min_evidence
    ]
    return [
        (value, scheme.typology, sorted(ledger.edge[scheme.find_leg_rows(ledger)["all"]].tolist()))
        for value, scheme in schemes
    ]


def search_with_background(search, rows, min_evidence=0, **options):
    """Return the candidates that hold any of `rows`, with indices into `rows`. Background rows have negative ones."""
    candidates = list_candidates(search, og.read_graph(append_to_background(rows)), min_evidence, **options)
    return [
        (evidence, typology, [edge - BACKGROUND_ROW_COUNT for edge in edges])
        for evidence, typology, edges in candidates
        if edges[-1] >= BACKGROUND_ROW_COUNT
    ]
