"""The per-edge statistics that the context, links and collusion components share."""

import numpy as np
import scipy.sparse as sp

from oddgraph._core.sparse import compute_dense_dots, compute_sparse_dots, filter_entries, repeat_per_entry
from oddgraph.detectors.contrast.negative_sampling import HashedNodeOrder
from oddgraph.detectors.embedding import Embedder, compute_tfidf

# A hub has more neighbours than this. A hub is weak evidence as a common neighbour, and excluding hubs from the counts
# of common neighbours keeps their cost linear in the edge count.
HUB_DEGREE = 1000


class EdgeFeatures:
    """The node embeddings of a graph, and the similarity of the endpoints of each edge.

    Attributes:
        adjacency: (nodes, nodes), symmetric and binary, with sorted indices.
        degree: (nodes,) integers.
        tfidf: (nodes, sparse columns) float32 with rows of unit norm. It may have no columns.
        embeddings: (nodes, dimension) float32.
        edges: `adjacency` without the edges of hubs.
        common_neighbour_counts: (edges.nnz,) float32, in the order of the stored entries of `edges`.
        embedding_similarity: The dot product of the endpoints' embeddings, in the same layout.
        tfidf_similarity: The cosine of the endpoints' `tfidf` rows, in the same layout.
    """

    def __init__(
        self,
        adjacency: sp.csr_array,
        dense: np.ndarray,
        sparse: sp.csr_array,
        node_order: HashedNodeOrder,
        embedder: Embedder,
    ) -> None:
        self.adjacency, self.node_order, self.mean_tfidf = adjacency, node_order, embedder.mean_tfidf
        self.degree = np.diff(adjacency.indptr)
        self.tfidf = compute_tfidf(sparse, embedder.idf)
        self.embeddings = embedder.embed_nodes(dense, self.tfidf, node_order.node_types)
        self.edges = edges = self.remove_hub_edges(adjacency, slice(None))
        self.common_neighbour_counts = compute_sparse_dots(edges, edges)
        self.embedding_similarity = compute_dense_dots(edges, self.embeddings, self.embeddings)
        self.tfidf_similarity = (
            compute_sparse_dots(edges, self.tfidf) if sparse.nnz else np.zeros(edges.nnz, np.float32)
        )

    def remove_hub_edges(self, neighbours: sp.csr_array, nodes: np.ndarray | slice) -> sp.csr_array:
        """Return `neighbours`, which has a row for each of `nodes`, without the entries that have a hub endpoint."""
        is_non_hub = self.degree <= HUB_DEGREE
        if is_non_hub.all():
            return neighbours
        return filter_entries(
            neighbours, repeat_per_entry(neighbours, is_non_hub[nodes]) & is_non_hub[neighbours.indices]
        )
