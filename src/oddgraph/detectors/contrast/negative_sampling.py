"""Random choices for negative samples, and the classifier that separates those from real nodes.

A negative sample is a real node with another node's attributes, or with edges rewired to random nodes. A classifier
trained on real and negative samples of equal total weight estimates their log likelihood ratio (noise-contrastive
estimation, Gutmann and Hyvärinen 2010). A feature that does not separate them in this graph gets no weight.

Every random choice is a hash of the seed and of a node's attributes and neighbourhood, so node order has no effect.
"""

import numpy as np
import scipy.sparse as sp

from oddgraph._core.sparse import repeat_per_entry, sum_rows

_MAX_HASHED_COLUMNS = 8
_RIDGE_PENALTY = 5.0  # on the weights of standardised features
_MAX_NEWTON_STEPS = 12
_NEWTON_TOLERANCE = 0.02  # on the largest change of a weight


class HashedNodeOrder:
    """A random permutation of the nodes that is independent of their input order, and contiguous for each node type.

    Nodes are sorted by a two-round Weisfeiler-Lehman hash, so nodes that tie are equivalent within two hops.

    Attributes:
        order: (nodes,) int32 node indices.
        ranks: (nodes,) int32, the inverse of `order`.
        node_types: (nodes,) int32 codes below the type count.
        type_offsets: (type count + 1,) int64. Type ``t`` is ``order[type_offsets[t]:type_offsets[t + 1]]``.
    """

    def __init__(
        self,
        adjacency: sp.csr_array,
        dense: np.ndarray,
        sparse: sp.csr_array,
        node_types: np.ndarray,
        type_count: int,
        seed: int,
    ) -> None:
        """`dense` and `sparse` are the nodes' attributes. Either may have no columns."""
        key = _hash_uint32(np.diff(adjacency.indptr).astype(np.uint32) + np.random.SeedSequence(seed).generate_state(1))
        key += sum_rows(sparse, _hash_uint32(sparse.indices.astype(np.uint32)))
        for column in np.ascontiguousarray(dense[:, :: dense.shape[1] // _MAX_HASHED_COLUMNS + 1].T):
            key = _hash_uint32(key) + np.rint(column * 64).astype(np.int32).view(np.uint32)
        one_hop_key = _hash_uint32(_hash_uint32(key) + sum_rows(adjacency, _hash_uint32(~key)[adjacency.indices]))
        two_hop_key = _hash_uint32(_hash_uint32(one_hop_key) + sum_rows(adjacency, one_hop_key[adjacency.indices]))
        sort_key = node_types.astype(np.uint64) << 56 | two_hop_key.astype(np.uint64) << 24 | one_hop_key >> 8
        self.order = np.argsort(sort_key).astype(np.int32)
        self.ranks = np.empty_like(self.order)
        self.ranks[self.order] = np.arange(len(self.order))
        self.node_types = node_types
        self.type_offsets = np.r_[0, np.bincount(node_types, minlength=type_count).cumsum()]

    def sample_by_type(self, max_count: int, is_eligible: np.ndarray | None = None) -> list[np.ndarray]:
        """Return, for each node type, up to `max_count` random nodes for which `is_eligible` is true."""
        members = np.split(self.order, self.type_offsets[1:-1])
        return [(nodes if is_eligible is None else nodes[is_eligible[nodes]])[:max_count] for nodes in members]

    def generate_uniforms(self, neighbours: sp.csr_array, nodes: np.ndarray, salts: np.ndarray) -> np.ndarray:
        """Hash each stored entry of `neighbours` to a float in [0, 1). Row ``i`` has ``nodes[i]`` and ``salts[i]``."""
        row_keys = _hash_uint32(self.ranks[nodes].view(np.uint32) + _hash_uint32(salts.astype(np.uint32)))
        entry_keys = repeat_per_entry(neighbours, row_keys) + self.ranks[neighbours.indices].view(np.uint32)
        return _hash_uint32(entry_keys) / 2**32

    def sample_random_nodes(self, nodes: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
        """Return, for each of `nodes`, the node of the same type that its value in `uniforms` selects."""
        types = self.node_types[nodes]
        return self.order[self.type_offsets[types] + (uniforms * np.diff(self.type_offsets)[types]).astype(np.int64)]


def fit_logistic_regression(real_samples: np.ndarray, negative_samples: np.ndarray) -> np.ndarray:
    """Fit the log odds that a sample is negative, by class-balanced ridge logistic regression with Newton's method.

    Both arguments are (samples, features). Returns (features + 1,) float32: the weights, then the intercept. They are
    zero if either class is empty.
    """
    if not len(real_samples) or not len(negative_samples):
        return np.zeros(real_samples.shape[1] + 1, np.float32)
    features = np.vstack([real_samples, negative_samples]).astype(np.float64)
    mean, std = features.mean(axis=0), features.std(axis=0) + 1e-3
    design = np.vstack([((features - mean) / std).T, np.ones(len(features))])
    is_negative = np.arange(len(features)) >= len(real_samples)
    sample_weights = np.where(is_negative, len(real_samples) / len(negative_samples), 1)
    coefficients, penalty = np.zeros(len(design)), _RIDGE_PENALTY * np.eye(len(design))
    for _ in range(_MAX_NEWTON_STEPS):
        probabilities = 0.5 + 0.5 * np.tanh(coefficients @ design / 2)
        hessian = design * (sample_weights * probabilities * (1 - probabilities)) @ design.T + penalty
        step = np.linalg.solve(
            hessian, design @ (sample_weights * (is_negative - probabilities)) - penalty @ coefficients
        )
        coefficients += step
        if np.abs(step).max() < _NEWTON_TOLERANCE:
            break
    weights = coefficients[:-1] / std
    return np.append(weights, coefficients[-1] - weights @ mean).astype(np.float32)


def _hash_uint32(values: np.ndarray) -> np.ndarray:
    """Hash each uint32 with a variant of MurmurHash3's finaliser."""
    values = (values ^ values >> 16) * np.uint32(0x85EBCA6B) + np.uint32(0x9E3779B9)
    values = (values ^ values >> 13) * np.uint32(0xC2B2AE35)
    return values ^ values >> 16
