"""The conventions of scikit-learn and PyOD, for a detector that is a dataclass of its options."""

from abc import abstractmethod
from dataclasses import fields
from typing import Any, Self

import numpy as np

from oddgraph._core import make_unknown_name_error
from oddgraph.graph import Graph
from oddgraph.options.base import validate_options


class EstimatorMixin:
    """Does not inherit from scikit-learn's `BaseEstimator`, whose import takes longer than most rankings."""

    contamination: float

    @property
    @abstractmethod
    def is_fitted(self) -> bool: ...

    @property
    @abstractmethod
    def decision_scores_(self) -> np.ndarray: ...

    @abstractmethod
    def fit(self, graph: Graph, *, known: Any = None) -> Self: ...

    @abstractmethod
    def decision_function(self, graph: Graph) -> np.ndarray: ...

    def get_params(self: Any, deep: bool = True) -> dict[str, Any]:
        """Return the options by name. `deep` has no effect, since no option is an estimator."""
        return {option.name: getattr(self, option.name) for option in fields(self)}

    def set_params(self, **options: Any) -> Self:
        """Set `options`, and return the detector. `fit` validates their values."""
        if unknown_names := options.keys() - self.get_params().keys():
            raise make_unknown_name_error("option", min(unknown_names), self.get_params())
        vars(self).update(options)
        return self

    def clone(self) -> Self:
        """Return an unfitted detector with the same options, as `sklearn.base.clone` does."""
        return type(self)(**self.get_params())

    @property
    def threshold_(self) -> float:
        """The score that the fraction `contamination` of the fitted graph's nodes exceeds."""
        validate_options(self)
        return float(np.quantile(self.decision_scores_, 1 - self.contamination))

    @property
    def labels_(self) -> np.ndarray:
        """For each node of the fitted graph, 1 if its score exceeds `threshold_`, and otherwise 0."""
        return (self.decision_scores_ > self.threshold_).astype(np.int64)

    def predict(self, graph: Graph | None = None) -> np.ndarray:
        """Return 1 for each node of `graph`, or of the fitted graph, whose score exceeds `threshold_`, or else 0."""
        return self.labels_ if graph is None else (self.decision_function(graph) > self.threshold_).astype(np.int64)

    def fit_predict(self, graph: Graph, *, known: Any = None) -> np.ndarray:
        """Call `fit`, and return `labels_`."""
        return self.fit(graph, known=known).labels_

    def __sklearn_is_fitted__(self) -> bool:
        return self.is_fitted

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags

        return Tags(estimator_type=None, target_tags=TargetTags(required=False))
