"""Equations 1-16 of Zhang and Jung (2025), transcribed with dense matrices, a loop over subgraphs and their symbols.

Additions to the paper: both errors are squared, the similarity matrix is row-normalised, an isolated node pools its own
attributes, and neighbourhood selection excludes the diagonal and divides selections equally among ties.
"""

import networkx as nx
import numpy as np
import torch
from torch.nn.functional import normalize, prelu, relu

POOLINGS = {"mean": np.mean, "min": np.min, "max": np.max}


def pool_subgraphs(A, X, k, pooling, centralise):
    """Return equation 1 if `centralise` is true, and otherwise equation 3."""
    graph, rows = nx.from_numpy_array(A), []
    for i in range(len(A)):
        V = sorted(nx.single_source_shortest_path_length(graph, i, k))
        A_i = A[np.ix_(V, V)] if len(V) > 1 else np.eye(1, dtype=A.dtype)
        X_i = X[V] - X[i] if centralise else X[V]
        rows.append(POOLINGS[pooling](np.diag(1 / A_i.sum(axis=1)) @ A_i @ X_i, axis=0))
    return np.array(rows)


def select_neighbourhoods(A, A_rec):
    """Return the matrix of section 3.6, which is 1 at the D_i largest values of each row of `A_rec`."""
    selected = np.zeros(A.shape)
    for i, D_i in enumerate(A.sum(axis=1).astype(int)):
        if D_i:
            row = np.where(np.arange(len(A)) == i, -np.inf, A_rec[i])
            threshold = np.sort(row)[-D_i]
            selected[i, row > threshold] = 1
            selected[i, row == threshold] = (D_i - np.sum(row > threshold)) / np.sum(row == threshold)
    return selected


class DenseEGAE:
    """The reference model. `parameters` is a copy of the parameters of `network`, under the same names."""

    def __init__(self, A, X, settings, network):
        self.settings = settings
        self.parameters = {
            name: parameter.detach().cpu().clone().requires_grad_() for name, parameter in network.named_parameters()
        }
        centralised = pool_subgraphs(A, X, settings.hops, settings.pooling, centralise=True)  # (1)
        X_hat = {"centralised": centralised, "concatenated": np.hstack([X, centralised]), "none": X}  # (2)
        X_prime = pool_subgraphs(A, X, settings.hops, settings.pooling, centralise=False)  # (3)
        self.A, self.X_hat = torch.tensor(A), torch.tensor(X_hat[settings.enhancement])
        left, right = normalize(torch.tensor(X)), normalize(torch.tensor(X_prime))
        S = left @ right.T  # (4)
        self.S = (S / (left.abs() @ right.abs().T).sum(dim=1, keepdim=True)).nan_to_num()
        A_hat = self.A + torch.eye(len(A))
        D = A_hat.sum(dim=1) ** -0.5
        self.A_tilde = D[:, None] * A_hat * D

    def apply_layer(self, name, H, propagation_matrix=None):
        values = H @ self.parameters[f"{name}.weight"]
        if propagation_matrix is not None:
            values = propagation_matrix @ values
        values = values + self.parameters[f"{name}.bias"]
        slope = self.parameters.get(f"{name}.activation.weight")
        return relu(values) if slope is None else prelu(values, slope)  # (8)

    def forward(self):
        """Return the embeddings, the reconstructed attributes and the reconstructed adjacency."""
        apply_layer, A_tilde, S, X_hat = self.apply_layer, self.A_tilde, self.S, self.X_hat
        Z = apply_layer("encoder.branches.0.1", apply_layer("encoder.branches.0.0", X_hat, A_tilde), A_tilde)  # (6)
        if self.settings.similarity_view:
            Z_sim = apply_layer("encoder.branches.1.1", apply_layer("encoder.branches.1.0", X_hat, S), S)  # (7)
            Z = torch.cat([Z, Z_sim], dim=1)
        if self.settings.form != "dominant":
            Z = apply_layer("encoder.fusion", Z)  # (9)
        H = apply_layer("attribute_decoder.hidden", Z, A_tilde)
        X_rec = apply_layer("attribute_decoder.output", A_tilde @ H)  # (10)
        if not self.settings.structure_learning:
            H = apply_layer("structure_decoder.layers.0", Z, A_tilde)
            return Z, X_rec, H @ H.T
        M_1 = apply_layer("structure_decoder.layers.0", Z)  # (11)
        M_2 = apply_layer("structure_decoder.layers.1", Z)  # (12)
        A_r = torch.sigmoid(M_1 @ M_2.T)  # (13)
        return Z, X_rec, (A_r + A_r.T) / 2  # (14)

    def compute_errors(self, X_rec, A_rec):
        R_S, R_A = (self.A - A_rec).square().sum(dim=1), (self.X_hat - X_rec).square().sum(dim=1)
        return (R_S.sqrt(), R_A.sqrt()) if self.settings.form == "dominant" else (R_S, R_A)

    def compute_loss(self):
        R_S, R_A = self.compute_errors(*self.forward()[1:])
        return (1 - self.settings.alpha) * R_S.sum() + self.settings.alpha * R_A.sum()  # (5), (15)

    @torch.no_grad()
    def compute_scores(self):
        _, X_rec, A_rec = self.forward()
        R_S, R_A = (errors.numpy() for errors in self.compute_errors(X_rec, A_rec))
        if self.settings.neighbourhood_selection:
            # The squared error of a binary row, averaged over all tie-breaking orders.
            R_S = np.abs(self.A.numpy() - select_neighbourhoods(self.A.numpy(), A_rec.numpy())).sum(axis=1)
        return (1 - self.settings.alpha) * R_S + self.settings.alpha * R_A  # (16)
