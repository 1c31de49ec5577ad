import numpy as np
import pytest
import scipy.sparse as sp
import torch

from oddgraph import EGAE, Graph
from oddgraph.detectors.egae import losses, selection
from oddgraph.detectors.egae.network import AdjacencyFactors
from oddgraph.detectors.neural import operators
from oddgraph.detectors.neural.operators import SparseMatrix
from oddgraph.features.encoder import FeatureEncoder
from tests.detectors.egae.dense_reference import DenseEGAE, select_neighbourhoods

CPU = torch.device("cpu")
DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]
OPTION_VARIANTS = [
    {},
    {"hops": 2},
    {"enhancement": "centralised", "pooling": "max"},
    {"hops": 2, "pooling": "min"},
    {"enhancement": "none"},
    {"enhancement": "none", "similarity_view": False},
    {"structure_learning": False},
    {"neighbourhood_selection": False},
]


def make_matrices(attribute_type, node_count=40):
    """Return a dense adjacency and attribute matrix. Nodes 0 and 1 are isolated, and node 2 has zero attributes."""
    rng = np.random.default_rng(1)
    upper_triangle = np.triu(rng.random((node_count, node_count)) < 5 / node_count, 1)
    upper_triangle[:2] = False
    if attribute_type == "signed":
        attributes = rng.normal(size=(node_count, 6))
    else:
        attributes = rng.random((node_count, 120)) * (rng.random((node_count, 120)) < 0.1)
    attributes[2] = 0
    return (upper_triangle | upper_triangle.T).astype(np.float32), attributes.astype(np.float32)


def build_untrained_network(detector, graph):
    network, inputs, _ = detector._prepare_training(graph, FeatureEncoder.fit_encode(graph, raw=True)[1])
    return network, inputs


def assert_close(actual, expected):
    actual, expected = (torch.as_tensor(value).detach().cpu().double() for value in (actual, expected))
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4 * float(expected.abs().max()) + 1e-7)


def assert_matches_reference(detector, A, X, monkeypatch):
    """Compare the preprocessing, forward pass, loss, gradients and scores with `DenseEGAE`, at the trained weights."""
    monkeypatch.setattr(losses, "_SAMPLED_COLUMN_COUNT", len(A))
    graph = Graph.from_scipy(A, sp.csr_array(X))
    network, inputs = build_untrained_network(detector, graph)
    network.load_state_dict(detector.fit(graph)._network.state_dict())
    reference = DenseEGAE(A, X, detector, network)

    identity = torch.eye(len(A), device=detector.device)
    assert_close(inputs.enhanced_attributes[0 : len(A)], reference.X_hat)
    assert_close(inputs.normalised_adjacency @ identity, reference.A_tilde)
    if detector.similarity_view:
        assert_close(inputs.similarity @ identity, reference.S)

    Z, X_rec, A_rec = reference.forward()
    embeddings = network.encoder(inputs)
    factors = network.structure_decoder(embeddings, inputs)
    assert_close(embeddings, Z)
    assert_close(detector.embeddings_, Z)
    assert_close(network.attribute_decoder.output(network.attribute_decoder(embeddings, inputs)), X_rec)
    assert_close(factors.reconstruct_block(factors), A_rec)

    loss = losses.compute_loss(network, inputs, detector, np.random.default_rng(0))
    expected_loss = reference.compute_loss()
    assert_close(loss, expected_loss)
    loss.backward()
    expected_loss.backward()
    for name, parameter in network.named_parameters():
        assert_close(parameter.grad, reference.parameters[name].grad)
    assert_close(detector.decision_scores_, reference.compute_scores())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("attribute_type", ["sparse", "signed"])
@pytest.mark.parametrize("options", OPTION_VARIANTS, ids=str)
def test_paper_form_matches_the_reference(options, attribute_type, device, monkeypatch):
    detector = EGAE.paper("pubmed", alpha=0.6, dimension=8, epochs=3, device=device, **options)
    assert_matches_reference(detector, *make_matrices(attribute_type), monkeypatch)


@pytest.mark.parametrize("device", DEVICES)
def test_dominant_matches_the_reference(device, monkeypatch):
    assert_matches_reference(EGAE.dominant(dimension=8, epochs=3, device=device), *make_matrices("sparse"), monkeypatch)


@pytest.mark.parametrize("device", DEVICES)
def test_several_row_blocks_match_the_reference(device, monkeypatch):
    monkeypatch.setitem(operators._VALUES_PER_BLOCK, device, 1)
    detector = EGAE.paper("cora", dimension=8, epochs=2, device=device)
    assert_matches_reference(detector, *make_matrices("sparse", 300), monkeypatch)


@pytest.mark.parametrize("attribute_type", ["sparse", "signed"])
@pytest.mark.slow
def test_training_matches_adam_on_the_reference(attribute_type):
    A, X = make_matrices(attribute_type)
    graph, detector = Graph.from_scipy(A, X), EGAE.paper("acm", alpha=0.6, dimension=8, epochs=6, device="cpu")
    reference = DenseEGAE(A, X, detector, build_untrained_network(detector, graph)[0])
    optimiser = torch.optim.Adam(reference.parameters.values(), detector.learning_rate)
    detector.fit(graph)
    assert len(detector.losses_) == 6
    for loss in detector.losses_:
        optimiser.zero_grad()
        expected_loss = reference.compute_loss()
        expected_loss.backward()
        optimiser.step()
        assert_close(loss, expected_loss)
    assert_close(detector.embeddings_, reference.forward()[0])


def test_sampled_structure_loss_is_unbiased():
    """Over all samples of two columns, the mean loss and the mean gradient equal the exact values."""
    A = make_matrices("signed", 9)[0]
    parameters = torch.randn((2, 9, 4), generator=torch.Generator().manual_seed(0), requires_grad=True)
    A_r = torch.sigmoid(parameters[0] @ parameters[1].T)
    exact_loss = (torch.tensor(A) - (A_r + A_r.T) / 2).square().sum()
    factors = AdjacencyFactors(*parameters, apply_sigmoid=True)
    adjacency, samples = SparseMatrix(sp.csr_array(A), CPU, is_symmetric=True), torch.combinations(torch.arange(9))
    estimates = torch.stack([losses.estimate_structure_loss(factors, adjacency, columns) for columns in samples])
    assert estimates.std() > 0.1
    assert_close(estimates.mean(), exact_loss)
    assert_close(*(torch.autograd.grad(loss, parameters)[0] for loss in (estimates.mean(), exact_loss)))


@pytest.mark.parametrize("seed", range(5))
def test_selection_is_divided_equally_among_ties(seed):
    A = make_matrices("signed")[0]
    factor = np.random.default_rng(seed).integers(2, size=(len(A), 3)).astype(np.float32)
    factors = AdjacencyFactors(torch.tensor(factor), torch.tensor(factor), apply_sigmoid=False)
    missed_counts = selection.count_missed_edges(factors, SparseMatrix(sp.csr_array(A), CPU), seed=0)
    assert (missed_counts % 1 > 0).any()
    assert_close(missed_counts, (A * (1 - select_neighbourhoods(A, factor @ factor.T))).sum(axis=1))


@pytest.mark.parametrize(
    ("compute_errors", "apply_sigmoid", "sample_size"),
    # Without the sigmoid, `compute_row_errors` is exact and samples no columns.
    [(selection.count_missed_edges, False, 512), (selection.compute_row_errors, True, 1024)],
)
def test_sampled_candidate_columns_approximate_all_columns(compute_errors, apply_sigmoid, sample_size, monkeypatch):
    monkeypatch.setattr(selection, "_SAMPLED_COLUMN_COUNT", sample_size)
    rng = np.random.default_rng(0)
    group = np.arange(2400) // 20
    A = sp.csr_array(np.triu((group[:, None] == group) & (rng.random((2400, 2400)) < 0.8), 1), dtype=np.float32)
    factor = torch.tensor(rng.normal(size=(120, 16))[group] + rng.normal(size=(2400, 16)) * rng.random((2400, 1)))
    factors = AdjacencyFactors(factor.float(), factor.float(), apply_sigmoid)
    adjacency = SparseMatrix(A + A.T, CPU, is_symmetric=True)
    exact, sampled = compute_errors(factors, adjacency, 0), compute_errors(factors, adjacency, 0, max_exact_nodes=0)
    assert not np.array_equal(exact, sampled)
    assert np.corrcoef(exact, sampled)[0, 1] > 0.95
    assert sampled.mean() == pytest.approx(exact.mean(), rel=0.05)
