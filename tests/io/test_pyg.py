import numpy as np
import pytest
import scipy.sparse as sp

import oddgraph as og
from oddgraph.features.encoder import FeatureEncoder

torch = pytest.importorskip("torch")
pyg = pytest.importorskip("torch_geometric.data")
EDGE_INDEX = torch.tensor([[0, 1, 2], [1, 2, 0]])


def test_hetero_data():
    data = pyg.HeteroData()
    data["user"].x, data["user"].y = torch.tensor([[1.0, 2.0], [3.0, 4.0]]), torch.tensor([0, 1])
    data["shop"].x, data["device"].num_nodes = torch.tensor([[5.0]]), 1
    data["user", "pays", "shop"].edge_index = torch.tensor([[0, 1], [0, 0]])
    data["user", "pays", "shop"].time = torch.tensor([1767225600, 1767225660])
    data["user", "uses", "device"].edge_index = torch.tensor([[1], [0]])
    graph = og.Graph.from_pyg(data, label="y")
    assert list(graph.node_ids) == ["user/0", "user/1", "shop/0", "device/0"]
    assert (graph.source.tolist(), graph.target.tolist()) == ([0, 1, 1], [2, 2, 3])
    assert (graph.node_types.tolist(), graph.labels.tolist()) == ([2, 2, 1, 0], [0, 1, -1, -1])
    assert graph.edge_table[graph.roles.edge_type].to_list() == ["pays", "pays", "uses"]
    assert graph.attributes.tolist() == [[1, 2], [3, 4], [5, 0], [0, 0]]
    np.testing.assert_array_equal(graph.times, [1767225600, 1767225660, np.nan])


def test_temporal_data():
    data = pyg.TemporalData(*EDGE_INDEX, t=torch.tensor([5, 6, 9]), msg=torch.eye(3)[:, :2], y=torch.tensor([0, 1, 0]))
    graph = og.Graph.from_pyg(data, label="y")
    assert (graph.times.tolist(), graph.edge_table.columns) == ([5, 6, 9], ["time", "msg_0", "msg_1"])
    assert graph.labels.tolist() == [0, 1, 0]


@pytest.mark.filterwarnings("ignore::UserWarning")  # torch calls its CSR tensors a beta feature
def test_types_bfloat16_and_sparse_attributes():
    x = torch.eye(3, dtype=torch.bfloat16)
    types = torch.tensor([0, 1, 1])
    graph = og.Graph.from_pyg(pyg.Data(x, EDGE_INDEX, node_type=types, edge_type=types))
    assert (graph.attributes.tolist(), graph.node_types.tolist()) == (np.eye(3).tolist(), [0, 1, 1])
    assert graph.roles.edge_type == "edge_type"
    for sparse_x in (x.to_sparse(), x.float().to_sparse_csr()):
        attributes = og.Graph.from_pyg(pyg.Data(sparse_x, EDGE_INDEX)).attributes
        assert sp.issparse(attributes)
        assert attributes.toarray().tolist() == np.eye(3).tolist()


@pytest.mark.slow
def test_edge_attributes_count_beside_node_attributes():
    data = pyg.Data(torch.eye(3), EDGE_INDEX, torch.tensor([[1.0], [2.0], [7.0]]))
    encoder, _ = FeatureEncoder.fit_encode(og.Graph.from_pyg(data))
    assert [column.name for column in encoder.edge_schema.columns] == ["edge_attr"]


def test_more_than_two_labels_need_positive():
    data = pyg.Data(torch.eye(3), EDGE_INDEX, y=torch.tensor([0, 1, 2]))
    with pytest.raises(og.InputError, match="positive="):
        og.Graph.from_pyg(data, label="y")
    assert og.Graph.from_pyg(data, label="y", positive=1).labels.tolist() == [0, 1, 0]
    assert og.Graph.from_pyg(data, label="y", positive=[1, 2]).labels.tolist() == [0, 1, 1]
    data.y = torch.tensor([0, 1, -1])
    assert og.Graph.from_pyg(data, label="y").labels.tolist() == [0, 1, -1]


def test_unread_fields_are_noted():
    data = pyg.Data(x=torch.ones(3, 1), edge_index=EDGE_INDEX, rating=torch.ones(3), t=torch.arange(3), y=torch.ones(3))
    assert og.Graph.from_pyg(data).notes[-1].startswith("Left out 1 field: rating.")
