"""PyGOD's DOMINANT with its default settings: the baseline for the detectors' speed and accuracy.

PyGOD's detector class needs a compiled neighbour sampler even for one full batch, so this trains the same network, with
the same loss and optimiser, on the whole graph. It holds dense n x n matrices: about 5 GiB for 11,000 nodes.
"""

import time
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from oddgraph.graph import Graph

EPOCHS = 100
# With an edge list, message passing allocates one row of attributes per edge. Above this many values, as on
# BlogCatalog, that exceeds 24 GiB, so the same edges are passed as a sparse matrix, which is also faster.
_MAX_MESSAGE_VALUES = 10**9


class PeerRun(NamedTuple):
    scores: np.ndarray  # (node count,) float32, from the last epoch, as PyGOD returns them
    seconds: float  # from tensors in memory to scores
    epoch_seconds: list[float]


def run_dominant(graph: Graph, epochs: int = EPOCHS, seed: int = 0) -> PeerRun:
    """Train on `graph`, which needs an attribute matrix, and return the scores and timings."""
    import torch
    from pygod.nn import DOMINANTBase
    from torch_geometric.utils import to_dense_adj

    attribute_matrix = graph.attributes
    attributes = torch.tensor(
        attribute_matrix.toarray() if sp.issparse(attribute_matrix) else attribute_matrix, dtype=torch.float32
    )
    edges = torch.tensor(np.array(graph.adjacency.nonzero()), dtype=torch.int64)
    torch.manual_seed(seed)

    start_time = time.perf_counter()
    adjacency = to_dense_adj(edges, max_num_nodes=graph.n_nodes)[0]
    if edges.shape[1] * attributes.shape[1] > _MAX_MESSAGE_VALUES:
        edges = adjacency.to_sparse_csr()
    model = DOMINANTBase(in_dim=attributes.shape[1])
    optimiser = torch.optim.Adam(model.parameters(), lr=4e-3)
    timestamps = [time.perf_counter()]
    for _ in range(epochs):
        reconstructed_attributes, reconstructed_adjacency = model(attributes, edges)
        scores = model.loss_func(attributes, reconstructed_attributes, adjacency, reconstructed_adjacency, 0.5)
        optimiser.zero_grad()
        scores.mean().backward()
        optimiser.step()
        timestamps.append(time.perf_counter())
    return PeerRun(scores.detach().numpy(), timestamps[-1] - start_time, np.diff(timestamps).tolist())
