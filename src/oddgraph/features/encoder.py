"""Encodes the nodes of a graph as a feature matrix.

There are three sources: the node table, the attribute matrix, and behaviour derived from the edge table. A wide
attribute matrix of low density is treated as a bag of words and stays sparse. Everything else becomes dense z-scores
(see `scaling`): attributes within the node's type, and behaviour within its activity stratum (see `peers`).
`FeatureEncoder` stores the selected columns and their transforms, so that a later graph is encoded identically.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from oddgraph._core import InputError, model_record
from oddgraph._core.resources import require_memory
from oddgraph.features.behaviour import (
    BehaviourFeatures,
    compute_behaviour_features,
    count_common_neighbours,
    get_display_nouns,
)
from oddgraph.features.columns import Column, select_columns, validate_columns
from oddgraph.features.edge_schema import EdgeSchema
from oddgraph.features.feature import Feature
from oddgraph.features.peers import ActivityStrata, NodeTypeEncoder, compute_exposure_adjustment
from oddgraph.features.scaling import NormalScoreTransform
from oddgraph.graph import Graph

_MAX_NARROW_WIDTH = 100  # a bag of words has more columns than this,
_MAX_SPARSE_DENSITY = 0.25  # and a smaller fraction of non-zero entries than this
_MAX_ONE_HOT_LEVELS = 8  # a category's most frequent levels get an indicator column each
_MIN_BEHAVIOUR_LOG_STD = 0.25  # behaviour is noisy, so a few percent is no outlier even among near-identical peers
_MAX_INDICATOR_SCORE = 3.5  # standard deviations
_MAX_RAW_VALUE = 1e15  # bounds unscaled attributes, so that their squares fit in float32


@dataclass(frozen=True, eq=False)
class NodeFeatures:
    """The encoded nodes of one graph."""

    dense_features: np.ndarray  # (nodes, len(features)) float32: `attribute_count` attributes, then behaviour
    sparse_features: sp.csr_array | None  # (nodes, attribute matrix width) float32, unscaled
    attribute_count: int
    features: list[Feature]  # one for each dense column, with its values in the units of the input
    node_types: np.ndarray  # (nodes,) int32 codes of `NodeTypeEncoder`
    has_missing_attribute: np.ndarray  # (nodes,) bool
    common_neighbour_counts: sp.csr_array | None  # from `count_common_neighbours`; None without behaviour features

    def to_matrix(self) -> np.ndarray | sp.csr_array:
        """Return the dense columns followed by the sparse ones. The result is sparse if there are sparse columns."""
        if self.sparse_features is None:
            return self.dense_features
        return sp.hstack([sp.csr_array(self.dense_features), self.sparse_features], format="csr")


class _FeatureBlock(NamedTuple):
    """Features that are transformed within the same peer groups."""

    features: list[Feature]
    values: np.ndarray  # (nodes, len(features))
    groups: np.ndarray  # (nodes,) int32
    members: list[np.ndarray]  # for each group, the nodes from which its transform is estimated
    is_behaviour: bool = False


@model_record("selected_columns", "transform")
@dataclass(frozen=True, eq=False)
class BlockScaler:
    """The columns of a `_FeatureBlock` that are neither constant nor duplicates, and their transform."""

    selected_columns: np.ndarray  # ascending int64 indices
    transform: NormalScoreTransform

    @classmethod
    def fit(cls, block: _FeatureBlock) -> Self:
        is_count = [
            block.is_behaviour and feature.unit == "count" and feature.growth != "fraction"
            for feature in block.features
        ]
        transform = NormalScoreTransform.fit(
            block.values,
            block.members,
            min_log_std=_MIN_BEHAVIOUR_LOG_STD if block.is_behaviour else 0.0,
            is_count=is_count,
        )
        is_variable = (transform.knots[:, :, 0] < transform.knots[:, :, -1]).any(axis=0)
        # Constant behaviour features are kept, since any other value in a later graph is highly anomalous.
        is_selected = np.where(is_variable, False, block.is_behaviour)
        selected_by_table: dict[bytes, list[np.ndarray]] = {}
        for column in np.flatnonzero(is_variable):
            table = transform.knots[:, column].tobytes() + transform.scores[:, column].tobytes()
            candidates = selected_by_table.setdefault(table, [])
            if not any(_are_columns_equal(block.values[:, column], candidate) for candidate in candidates):
                candidates.append(block.values[:, column])
                is_selected[column] = True
        selected_columns = np.flatnonzero(is_selected)
        return cls(selected_columns, transform.select_columns(selected_columns))


@model_record(
    "uses_raw_attributes",
    "columns",
    "exclusion_reasons",
    "null_fractions",
    "matrix_width",
    "is_matrix_sparse",
    "type_encoder",
    "edge_schema",
    "strata",
    "scalers",
)
@dataclass(frozen=True, eq=False)
class FeatureEncoder:
    """The columns that a detector reads, and their fitted transforms."""

    uses_raw_attributes: bool
    columns: list[Column]  # of the node table
    exclusion_reasons: dict[str, str]  # by the name of a node column
    null_fractions: dict[str, float]  # by the name of each column that had a missing value
    matrix_width: int  # of `Graph.attributes`; 0 if there is none
    is_matrix_sparse: bool  # whether that matrix is a bag of words
    type_encoder: NodeTypeEncoder
    edge_schema: EdgeSchema | None  # None if there are no behaviour features
    strata: tuple[ActivityStrata, ...] = ()  # one for each `BehaviourFeatures`
    scalers: tuple[BlockScaler, ...] = ()  # for the attributes unless raw, the edge count, and each `BehaviourFeatures`

    @classmethod
    def fit_encode(cls, graph: Graph, *, raw: bool = False, attributes_only: bool = False) -> tuple[Self, NodeFeatures]:
        """Fit an encoder to `graph`, and return it with the features of `graph`.

        With `raw`, attributes are not transformed, and behaviour is used only if there are no attributes. With
        `attributes_only`, behaviour is never used.
        """
        _require_nodes(graph)
        columns, exclusion_reasons = select_columns(graph.node_table, {graph.roles.node_type, graph.roles.name})
        edge_schema, width = EdgeSchema.fit(graph), _get_matrix_width(graph)
        # Beside an attribute matrix, the column "weight" of an adjacency matrix is usually just the edge multiplicity.
        has_informative_edges = edge_schema.role_descriptions or any(
            not width or column.name != "weight" for column in edge_schema.columns
        )
        uses_behaviour = not (columns or width) or (has_informative_edges and not raw)
        encoder = cls(
            uses_raw_attributes=raw,
            columns=columns,
            exclusion_reasons=exclusion_reasons,
            null_fractions={
                column.name: fraction
                for column in columns
                if (fraction := float(np.isnan(column.to_numeric(graph.node_table)).mean()))
            },
            matrix_width=width,
            is_matrix_sparse=width > _MAX_NARROW_WIDTH and _has_low_density(graph.attributes),
            type_encoder=NodeTypeEncoder.fit(graph),
            edge_schema=edge_schema if uses_behaviour and not attributes_only else None,
        )
        return encoder._encode_graph(graph, is_fitting=True)

    def encode(self, graph: Graph) -> NodeFeatures:
        """Encode `graph`, which has passed `validate_graph` or is a part of a graph that has, without refitting."""
        return self._encode_graph(graph, is_fitting=False)[1]

    def validate_graph(self, graph: Graph) -> None:
        """Raise `InputError` if the columns of `graph` differ from the fitted ones."""
        _require_nodes(graph)
        if (width := _get_matrix_width(graph)) != self.matrix_width:
            raise InputError(
                f"The detector was fitted on an attribute matrix of {self.matrix_width:,} columns, and this graph's "
                f"has {width:,}. Give it the same columns, or fit a new detector."
            )
        ignored_names = {
            graph.roles.node_type,
            graph.roles.name,
            self.type_encoder.column_name,
            *self.exclusion_reasons,
        }
        validate_columns(graph.node_table, self.columns, ignored_names, "node")
        if self.edge_schema is not None:
            self.edge_schema.validate_graph(graph)
        self.type_encoder.validate_graph(graph)

    @property
    def notes(self) -> tuple[str, ...]:
        """One note for each table with excluded columns, which gives the reason for each."""
        tables = {"Node": self.exclusion_reasons, "Edge": self.edge_schema and self.edge_schema.exclusion_reasons}
        return tuple(
            f"{table_name} columns left out of the ranking: "
            + ", ".join(f"{name} ({reason})" for name, reason in reasons.items())
            + "."
            for table_name, reasons in tables.items()
            if reasons
        )

    def _encode_graph(self, graph: Graph, *, is_fitting: bool) -> tuple[Self, NodeFeatures]:
        """Return the encoder, with `strata` and `scalers` estimated from `graph` if `is_fitting`, and the features."""
        node_types = self.type_encoder.encode_types(graph)
        type_members = self.type_encoder.list_members(node_types)
        attributes, attribute_values = self._read_attributes(graph)
        blocks = (
            [] if self.uses_raw_attributes else [_FeatureBlock(attributes, attribute_values, node_types, type_members)]
        )
        strata, common_neighbour_counts = self.strata, None
        if self.edge_schema is not None:
            common_neighbour_counts = count_common_neighbours(graph)
            behaviours = compute_behaviour_features(graph, self.edge_schema, common_neighbour_counts)
            if is_fitting:
                strata = tuple(ActivityStrata.fit(behaviour.activity, type_members) for behaviour in behaviours)
            edge_count = Feature(get_display_nouns(graph)[0], behaviours[0].activity, unit="count")
            blocks.append(_FeatureBlock([edge_count], edge_count.values[:, None], node_types, type_members))
            blocks += [
                _stratify_features(*pair, node_types, type_members) for pair in zip(behaviours, strata, strict=True)
            ]
        scalers = tuple(map(BlockScaler.fit, blocks)) if is_fitting else self.scalers

        features = list(attributes) if self.uses_raw_attributes else []
        width = len(features) + sum(len(scaler.selected_columns) for scaler in scalers)
        dense = np.empty((graph.n_nodes, width), np.float32)
        for scaler, block in zip(scalers, blocks, strict=True):
            selected = scaler.selected_columns
            columns = selected if len(selected) < len(block.features) else slice(None)  # a slice avoids a copy
            scaler.transform.write_scores(block.values, block.groups, dense, len(features), columns)
            features += [
                replace(block.features[column], peer_groups=block.groups, peer_quantiles=quantiles)
                for column, quantiles in zip(selected, scaler.transform.quantiles.swapaxes(0, 1), strict=True)
            ]
        if self.uses_raw_attributes:
            attribute_count = len(attributes)
            dense[:, :attribute_count] = _replace_non_finite(attribute_values)
        else:
            attribute_count = len(scalers[0].selected_columns)
            _clip_categorical_scores(dense, features[:attribute_count])
        sparse = sp.csr_array(graph.attributes, copy=True) if self.is_matrix_sparse else None
        if sparse is not None:
            sparse.data = _replace_non_finite(sparse.data)
        return replace(self, strata=strata, scalers=scalers), NodeFeatures(
            dense_features=dense,
            sparse_features=sparse,
            attribute_count=attribute_count,
            features=features,
            node_types=node_types,
            has_missing_attribute=np.isnan(attribute_values).any(axis=1),
            common_neighbour_counts=common_neighbour_counts,
        )

    def _read_attributes(self, graph: Graph) -> tuple[list[Feature], np.ndarray]:
        """Return the features of the node table and of a dense attribute matrix, and their (nodes, features) values."""
        features = [feature for column in self.columns for feature in self._generate_column_features(graph, column)]
        values = np.array([feature.values for feature in features], np.float64).reshape(-1, graph.n_nodes).T
        if self.is_matrix_sparse or not self.matrix_width:
            return features, values
        require_memory(12.0 * graph.n_nodes * self.matrix_width, "Scaling the attributes", "Use fewer columns.")
        matrix: Any = graph.attributes
        matrix = matrix.toarray() if sp.issparse(matrix) else matrix
        features += [self._make_numeric_feature(f"attribute {index}", column) for index, column in enumerate(matrix.T)]
        return features, np.hstack([values, matrix]) if values.size else matrix

    def _generate_column_features(self, graph: Graph, column: Column) -> Iterator[Feature]:
        name, values, series = column.name, column.to_numeric(graph.node_table), graph.node_table[column.name]
        node_noun = get_display_nouns(graph)[1]
        frequency_template = f"{name} is ", ", as for ", f" of {node_noun}"
        if column.data_type == "category":
            yield Feature(name, values, frequency_template, "rarity", 1, name, label=series)
            # A frequent level contributes to the embedding. It is outlier evidence only if it can be rare in a type.
            family = name if self.type_encoder.names else ""
            codes, template = column.encode_levels(graph.node_table), (f"{name} is ", "; most of its type have ")
            for code, level in enumerate(column.levels[:_MAX_ONE_HOT_LEVELS]):
                yield Feature(f"{name} = {level}", codes == code, template, "indicator", 1, family, label=series)
        elif column.data_type == "flag":
            yield Feature(name, values, (f"{name} is ", f"; for most {node_noun} it is "), "flag", family=name)
        else:
            unit = "date" if column.data_type == "date" else "precise"
            yield replace(self._make_numeric_feature(name, values, unit), to_local_time=graph.to_local_time)
        if null_fraction := self.null_fractions.get(name):
            surprisal = -np.log(np.where(np.isnan(values), null_fraction, 1 - null_fraction))
            yield Feature(f"{name} is empty", surprisal, frequency_template, "rarity", 1, "empty cells", label=series)

    def _make_numeric_feature(self, name: str, values: np.ndarray, unit: str = "precise") -> Feature:
        infix = "; the median for its type is " if self.type_encoder.names else "; the median is "
        return Feature(name, values, (f"{name} is ", infix), unit, family=name)


def _stratify_features(
    behaviour: BehaviourFeatures, strata: ActivityStrata, node_types: np.ndarray, type_members: list[np.ndarray]
) -> _FeatureBlock:
    """Adjust the features of `behaviour` for exposure, and assign each node to its stratum."""
    activity, exposure = behaviour.activity, strata.compute_exposure(behaviour.activity, node_types)
    get_adjustment = cache(lambda growth, fraction: compute_exposure_adjustment(growth, fraction, activity, exposure))
    features: list[Any] = [
        replace(feature, adjustment=get_adjustment(feature.growth, feature.window_fraction))
        for feature in behaviour.features
    ]
    return _FeatureBlock(
        features,
        values=np.array(
            [(feature.values - feature.adjustment.shift) / feature.adjustment.divisor for feature in features]
        ).T,
        groups=strata.assign_strata(activity, node_types),
        members=strata.list_members(activity, type_members),
        is_behaviour=True,
    )


def _clip_categorical_scores(dense: np.ndarray, features: list[Feature]) -> None:
    """Clip categorical columns of `dense` in place. They have no metric, so only low frequency makes an outlier."""
    for column, feature in enumerate(features):
        if feature.unit in ("rarity", "indicator", "flag"):
            maximum = np.sqrt(2 * np.nan_to_num(feature.values)) if feature.unit == "rarity" else _MAX_INDICATOR_SCORE
            dense[:, column] = dense[:, column].clip(-_MAX_INDICATOR_SCORE, maximum)


def _require_nodes(graph: Graph) -> None:
    if not graph.n_nodes:
        raise InputError("The graph has no nodes to rank.")


def _get_matrix_width(graph: Graph) -> int:
    return 0 if graph.attributes is None else graph.attributes.shape[1]


def _has_low_density(matrix: Any) -> bool:
    non_zero_count = np.count_nonzero(matrix.data if sp.issparse(matrix) else matrix)
    return bool(non_zero_count < _MAX_SPARSE_DENSITY * matrix.shape[0] * matrix.shape[1])


def _are_columns_equal(left: np.ndarray, right: np.ndarray) -> bool:
    """Compare the first 1,000 values before all of them, which rejects most unequal columns early."""
    return all(np.array_equal(left[:length], right[:length], equal_nan=True) for length in (1000, None))


def _replace_non_finite(values: np.ndarray) -> np.ndarray:
    """Return `values` as float32, with 0 for NaN, and twice the largest finite magnitude for infinity."""
    values = values.astype(np.float64)
    bound = 2 * min(np.abs(values).max(initial=0.5, where=np.isfinite(values)), _MAX_RAW_VALUE / 2)
    return np.nan_to_num(values.clip(-bound, bound)).astype(np.float32)
