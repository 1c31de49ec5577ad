"""The graphs and detectors of the format-1 model files in this directory.

The files and ``scores.json`` were written by running this module with oddgraph 0.1.0 (commit 1d1b408). It uses only
the public API. Never regenerate them with a later version: they stand for files that users have saved.
"""

import json
from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl
import scipy.sparse as sp

import oddgraph as og

DIRECTORY = Path(__file__).parent
NODE_COUNT = 120


def make_table_graph(seed):
    """Typed accounts with a column of every dtype, and timed transfers in two currencies."""
    rng = np.random.default_rng(seed)
    edge_count = 8 * NODE_COUNT
    ids = pl.Series([f"n{index}" for index in range(NODE_COUNT)])
    start_time = np.datetime64(datetime(2025, 1, 1), "us")
    edges = {
        "source": ids.gather(rng.integers(NODE_COUNT, size=edge_count)),
        "target": ids.gather(rng.integers(NODE_COUNT, size=edge_count)),
        "amount": rng.lognormal(4, 0.7, edge_count).round(2),
        "currency": rng.choice(["EUR", "USD"], edge_count, p=[0.8, 0.2]),
        "time": start_time + rng.integers(100 * 86_400, size=edge_count).astype("timedelta64[s]"),
        "channel": rng.choice(["web", "branch", "app"], edge_count),
        "fee": rng.gamma(2, 1, edge_count).round(2),
    }
    balance = np.where(rng.random(NODE_COUNT) < 0.1, np.nan, rng.lognormal(6, 1.5, NODE_COUNT))
    nodes = {
        "id": ids,
        "type": np.where(np.arange(NODE_COUNT) % 3, "person", "shop"),
        "age": rng.integers(20, 70, NODE_COUNT),
        "balance": pl.Series(balance).fill_nan(None),
        "country": rng.choice(["NO", "SE", "DK"], NODE_COUNT, p=[0.6, 0.3, 0.1]),
        "verified": rng.random(NODE_COUNT) < 0.7,
        "opened": start_time - rng.integers(2000, size=NODE_COUNT).astype("timedelta64[D]"),
        "constant": np.ones(NODE_COUNT),
    }
    return og.read_graph(pl.DataFrame(edges), pl.DataFrame(nodes))


def make_sparse_graph(seed):
    """Three communities with sparse binary attributes."""
    rng = np.random.default_rng(seed)
    community = np.arange(NODE_COUNT) % 3
    adjacency = np.triu(rng.random((NODE_COUNT, NODE_COUNT)) < np.where(community[:, None] == community, 0.15, 0.01), 1)
    attributes = rng.random((NODE_COUNT, 300)) < np.where(community[:, None] == np.arange(300) % 3, 0.1, 0.005)
    return og.Graph.from_scipy(sp.csr_array(adjacency + adjacency.T), sp.csr_array(attributes.astype(np.float32)))


GRAPHS = {"tables": make_table_graph, "sparse": make_sparse_graph}
SMALL_NETWORK = {"epochs": 5, "dimension": 8, "seed": 3, "device": "cpu"}
DETECTORS = {
    "contrast": lambda: og.Contrast(seed=3),
    "egae": lambda: og.EGAE(**SMALL_NETWORK),
    "paper": lambda: og.EGAE.paper("cora", **SMALL_NETWORK),
    "dominant": lambda: og.EGAE.dominant(**SMALL_NETWORK),
}


def write_fixtures():
    """Fit each detector on the graph of seed 0, save it, and record its scores on the graph of seed 1."""
    scores = {}
    for detector_name, make_detector in DETECTORS.items():
        for graph_name, make_graph in GRAPHS.items():
            name = f"{detector_name}-{graph_name}"
            make_detector().fit(make_graph(0)).save(DIRECTORY / f"{name}.safetensors")
            detector = og.load_detector(DIRECTORY / f"{name}.safetensors")
            scores[name] = detector.decision_function(make_graph(1)).round(6).tolist()
    lines = ",\n".join(f" {json.dumps(name)}: {json.dumps(values)}" for name, values in scores.items())
    (DIRECTORY / "scores.json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    write_fixtures()
