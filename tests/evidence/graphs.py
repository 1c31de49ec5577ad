"""Small graphs and sampling functions for the tests of the evidence sources."""

import numpy as np
import polars as pl

import oddgraph as og

PATH_EDGES = {"source": list("abc"), "target": list("bcd")}
WEEKLY_COUNTS = {"w1": [1, 5, 0, 2], "w2": [2, 5, 0, 4], "w3": [3, 8, 0, 6], "w4": [9, 5, 2, 0]}


def make_path(edge_columns=None, **node_columns):
    """Return the path a - b - c - d."""
    nodes = pl.DataFrame({"id": list("abcd"), **node_columns}) if node_columns else None
    return og.read_graph(pl.DataFrame(PATH_EDGES | (edge_columns or {})), nodes)


def make_graph(source, target, **node_columns):
    """Return a graph whose node IDs equal the node indices."""
    nodes = pl.DataFrame({"id": np.arange(max(max(source), max(target)) + 1), **node_columns})
    return og.read_graph(pl.DataFrame({"source": source, "target": target}), nodes)


def make_ring(node_count, **node_columns):
    return make_graph(np.arange(node_count), (np.arange(node_count) + 1) % node_count, **node_columns)


def sample_replicates(evidence, replicate_count=20):
    return [evidence.null_model.sample(np.random.default_rng(seed)) for seed in range(replicate_count)]


def has_note(evidence, text):
    return any(text in note for note in evidence.notes)
