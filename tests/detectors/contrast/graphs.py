"""Builds small homophilous attributed graphs, and their `EdgeFeatures`."""

import numpy as np
import scipy.sparse as sp

from oddgraph.detectors.contrast.edge_features import EdgeFeatures
from oddgraph.detectors.contrast.negative_sampling import HashedNodeOrder
from oddgraph.detectors.embedding import Embedder
from tests.features.tables import make_graph

COMMUNITY_COUNT = 8


def make_community_graph(node_count=800, *, is_sparse=False, out_degree=4, seed=0):
    """Node ``i`` is in community ``i % 8``, which determines its attributes and contains 97% of its edges."""
    rng = np.random.default_rng(seed)
    source = np.repeat(np.arange(node_count), out_degree)
    target = (source + COMMUNITY_COUNT * rng.integers(1, node_count // COMMUNITY_COUNT, size=len(source))) % node_count
    target = np.where(rng.random(len(source)) < 0.03, rng.integers(node_count, size=len(source)), target)
    community = np.arange(node_count) % COMMUNITY_COUNT
    if is_sparse:
        probabilities = np.where(np.arange(240) % COMMUNITY_COUNT == community[:, None], 0.4, 0.01)
        attributes = sp.csr_array(rng.random(probabilities.shape) < probabilities, dtype=np.float32)
    else:
        means = np.random.default_rng(0).normal(size=(COMMUNITY_COUNT, 12))
        attributes = means[community] + rng.normal(0, 0.4, (node_count, 12))
    return make_graph(node_count, source, target, attributes=attributes)


def build_edge_features(graph, node_types=None, seed=0):
    """Return the `EdgeFeatures` of the unscaled attribute matrix of `graph`."""
    node_count, is_sparse = graph.n_nodes, sp.issparse(graph.attributes)
    dense = np.zeros((node_count, 0), np.float32) if is_sparse else graph.attributes.astype(np.float32)
    sparse = graph.attributes if is_sparse else sp.csr_array((node_count, 0), dtype=np.float32)
    node_types = np.zeros(node_count, np.int32) if node_types is None else node_types
    node_order = HashedNodeOrder(graph.adjacency, dense, sparse, node_types, node_types.max() + 1, seed)
    embedder = Embedder.fit(dense, sparse, node_order.sample_by_type(node_count))
    return EdgeFeatures(graph.adjacency, dense, sparse, node_order, embedder)
