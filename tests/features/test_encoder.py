from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import scipy.sparse as sp

from oddgraph._core.errors import InputError
from oddgraph.features.encoder import FeatureEncoder
from oddgraph.graph import ColumnRoles
from tests.features.tables import make_bank_graph, make_customer_columns, make_graph, make_transfer_graph


def get_attribute_names(graph):
    encoded = FeatureEncoder.fit_encode(graph)[1]
    assert np.isfinite(encoded.dense_features).all()
    return [feature.name for feature in encoded.features[: encoded.attribute_count]]


def test_columns_of_every_data_type_are_encoded():
    assert get_attribute_names(make_graph(400, nodes=make_customer_columns())) == [
        *("age", "income", "balance", "balance is empty", "country", "country = NO", "country = SE", "country = DK"),
        *("verified", "opened"),
    ]


def test_uninformative_columns_are_excluded_with_a_note():
    rng = np.random.default_rng(0)
    size = rng.random(100)
    nodes = {
        "size": size,
        "duplicate": size,
        "fixed": [7] * 100,
        "nulls": pl.Series([None] * 100, dtype=pl.String),
        "nans": [np.nan] * 100,
        "iban": [f"NO{number}" for number in range(100)],
        "customerId": rng.choice(10**9, 100, replace=False),
        "row": rng.permutation(100),
        "remark": [f"called about invoice {number}" for number in range(100)],
    }
    graph = make_graph(100, nodes=nodes)
    assert get_attribute_names(graph) == ["size"]
    assert FeatureEncoder.fit_encode(graph)[0].notes == (
        "Node columns left out of the ranking: duplicate (a copy of size), fixed (constant), nulls (empty), "
        "nans (empty), iban (an identifier), customerId (an identifier), row (an identifier), remark (free text).",
    )


def test_integer_codes_are_categorical_and_counts_are_numeric():
    values = np.arange(90) % 3
    assert get_attribute_names(make_graph(90, nodes={"zip_code": values, "number_of_cards": values[::-1] * 2}))[:4] == [
        *("zip_code = 0", "zip_code = 1", "zip_code = 2", "number_of_cards")
    ]


def test_constant_and_duplicate_matrix_columns_are_dropped():
    column = np.r_[np.inf, -np.inf, np.nan, np.arange(47.0)]
    matrix = np.column_stack([column, np.ones(50), column, column[::-1]])
    assert get_attribute_names(make_graph(50, attributes=matrix)) == ["attribute 0", "attribute 3"]


@pytest.mark.parametrize("convert_matrix", [sp.csr_array, np.asarray])
def test_width_and_density_determine_sparse_features_in_any_storage_format(convert_matrix):
    matrix = (np.random.default_rng(0).random((30, 200)) < 0.05).astype(float)
    wide, narrow = (
        FeatureEncoder.fit_encode(make_graph(30, attributes=convert_matrix(columns)))[1]
        for columns in (matrix, matrix[:, :20])
    )
    assert sp.issparse(wide.to_matrix()) and (wide.to_matrix().toarray() == matrix).all()
    assert narrow.sparse_features is None and narrow.attribute_count > 10


def test_raw_attributes_are_not_transformed():
    matrix = np.array([[1, 5, np.nan], [2, 5, 300]])
    assert FeatureEncoder.fit_encode(make_graph(2, attributes=matrix), raw=True)[1].to_matrix().tolist() == [
        [1, 5, 0],
        [2, 5, 300],
    ]


def test_a_later_graph_uses_the_fitted_transform_in_any_column_order():
    graph = make_graph(400, nodes=make_customer_columns())
    encoder, fitted_features = FeatureEncoder.fit_encode(graph)
    country = pl.when(pl.int_range(400) == 0).then(pl.lit("unseen level")).otherwise(pl.col("country").cast(pl.String))
    table = graph.node_table.with_columns(pl.col("income") * 100, country=country)
    later_scores = encoder.encode(replace(graph, node_table=table.select(reversed(table.columns)))).dense_features
    assert (later_scores[:, 0] == fitted_features.dense_features[:, 0]).all()
    assert later_scores[:, 1].min() > 3 and later_scores[0, 4] > 3


@pytest.mark.parametrize(
    ("get_changes", "message"),
    [
        (lambda graph: {"node_table": graph.node_table.drop("age")}, "needs the node column 'age'"),
        (lambda graph: {"node_table": graph.node_table.cast({"age": pl.String})}, "held numbers .* holds text"),
        (lambda graph: {"node_table": graph.node_table.with_columns(new=pl.col("age") * 2)}, "without .* 'new'"),
        (lambda graph: {"attributes": np.ones((graph.n_nodes, 2))}, "matrix of 0 columns, and this graph's has 2"),
        (lambda graph: {"roles": replace(graph.roles, amount=None)}, "with amounts, and this graph's have no amount"),
        (lambda graph: {"edge_table": graph.edge_table.cast({"when": pl.Int64})}, "dates for times.*numbers for"),
        (lambda graph: {"roles": replace(graph.roles, node_type=None)}, "node types from 'kind'"),
    ],
)
def test_a_graph_with_other_columns_is_rejected(get_changes, message):
    graph = make_bank_graph()
    with pytest.raises(InputError, match=message):
        FeatureEncoder.fit_encode(graph)[0].validate_graph(replace(graph, **get_changes(graph)))


def test_behaviour_is_used_if_edges_are_informative_or_attributes_are_absent():
    def has_behaviour_features(graph):
        encoded = FeatureEncoder.fit_encode(graph)[1]
        return len(encoded.features) > encoded.attribute_count

    graph = make_transfer_graph(50, nodes=make_customer_columns(50))
    structure_only = replace(graph, edge_table=pl.DataFrame(), roles=ColumnRoles())
    assert has_behaviour_features(graph)
    assert not has_behaviour_features(structure_only)
    assert has_behaviour_features(replace(structure_only, node_table=pl.DataFrame()))
    weighted = replace(structure_only, edge_table=graph.edge_table.select(weight="paid"))
    assert has_behaviour_features(weighted)
    assert not has_behaviour_features(replace(weighted, attributes=np.eye(50)))
