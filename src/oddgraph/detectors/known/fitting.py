"""Fits `KnownModel` by weighted logistic regression, from any number of labels of either class.

Both classes have the total weight ``m = positive count + _PRIOR_WEIGHT``:

- Positives: the known anomalous nodes, and the top of the label-free ranking with the total weight `_PRIOR_WEIGHT`.
- Negatives: the known normal nodes, and a sample of unlabelled nodes, since most nodes are normal.

The ridge penalty is constant, so the learned term grows from 0 with the labels while the label-free weight decays. A
column is penalised less if its class means differ by many standard errors (an adaptive ridge), and more if it describes
the neighbours or is a magnitude.
"""

import numpy as np
from sklearn.linear_model import LogisticRegression

from oddgraph._core.resources import require_memory
from oddgraph.detectors.known.features import HOP_COUNT, CodedNodes, NodeCoder, sample_evenly
from oddgraph.detectors.known.model import TERM_COUNT, KnownCases, KnownModel, expand_basis

_INVERSE_PENALTY = 0.04  # scikit-learn's C
_PRIOR_WEIGHT = 0.3  # in known anomalous nodes
_PRIOR_FRACTION = 0.02  # of the label-free ranking
_PRIOR_SAMPLE_SIZE = 40
_UNLABELLED_SAMPLE_SIZE = 500
_MAX_KNOWN_NEGATIVE_FRACTION = 0.5  # of the weight of the negatives
_NEGATIVE_DECAY = 0.1  # in the decay of the label-free weight, a known normal node counts as this many anomalous ones
_NEIGHBOUR_SCALE = 0.5  # the prior standard deviation of a coefficient, relative to that of an own z-score
_MAGNITUDE_SCALE = 0.7  # likewise, for |z|
_DISTANCE_SCALE = 1.0  # likewise, for |z - m|
_ADAPTIVE_EXPONENT = 1.5  # the prior standard deviation grows with this power of the t-statistic
_STRATUM_PSEUDO_COUNT = 2.0
_MIN_STD = 0.1  # of a column, in its standard error


def fit_known_model(coder: NodeCoder, nodes: CodedNodes, cases: KnownCases, unlabelled: np.ndarray) -> KnownModel:
    """Fit a model to `cases`. `unlabelled` has at least one node index, by descending label-free score."""
    stratum_count, is_positive = coder.stratum_count, cases.labels == 1
    unlabelled_strata = nodes.strata[unlabelled]
    population = (np.bincount(unlabelled_strata, minlength=stratum_count) + 1e-3) / len(unlabelled)
    positive_counts, negative_counts = (
        np.bincount(cases.strata[mask], minlength=stratum_count) for mask in (is_positive, ~is_positive)
    )
    # Unlabelled nodes are sampled from the strata in proportion to the labels: providers are contrasted with providers.
    node_weights = ((positive_counts + negative_counts) / population + 1)[unlabelled_strata].cumsum()
    quantiles = (np.arange(_UNLABELLED_SAMPLE_SIZE) + 0.5) / _UNLABELLED_SAMPLE_SIZE
    weak_negatives = unlabelled[node_weights.searchsorted(quantiles * node_weights[-1])]
    top_count = node_weights.searchsorted(_PRIOR_FRACTION * node_weights[-1]) + 1
    quantiles = sample_evenly(quantiles, _PRIOR_SAMPLE_SIZE)
    weak_positives = unlabelled[node_weights.searchsorted(quantiles * node_weights[top_count - 1])]

    positive_count, negative_count = int(positive_counts.sum()), int(negative_counts.sum())
    class_weight = positive_count + _PRIOR_WEIGHT
    negative_weight = min(1, _MAX_KNOWN_NEGATIVE_FRACTION * class_weight / max(negative_count, 1))
    signed_weights = np.r_[
        np.where(is_positive, 1, -negative_weight),
        np.full(len(weak_positives), _PRIOR_WEIGHT / len(weak_positives)),
        np.full(len(weak_negatives), (negative_weight * negative_count - class_weight) / len(weak_negatives)),
    ]
    sample = np.r_[weak_positives, weak_negatives]
    codes, strata = np.r_[cases.codes, nodes.codes[sample]], np.r_[cases.strata, nodes.strata[sample]]
    require_memory(40.0 * codes.size, "Learning from known labels", "Pass fewer known labels.")
    centres = (np.maximum(signed_weights, 0) @ codes / class_weight).astype(np.float32)
    basis_means = np.zeros((stratum_count, TERM_COUNT * len(centres)), np.float32)
    for stratum, members in nodes.stratum_samples.items():
        basis_means[stratum] = expand_basis(nodes.codes[members], centres).mean(axis=0)
    basis = expand_basis(codes, centres) - basis_means[strata]
    return KnownModel(
        coder,
        cases,
        centres,
        basis_means,
        coefficients=_fit_coefficients(basis, signed_weights, class_weight),
        stratum_offsets=_compute_stratum_offsets(positive_counts, negative_counts, population),
        label_free_weight=1 / (1 + positive_count + _NEGATIVE_DECAY * negative_count),
    )


def _fit_coefficients(basis: np.ndarray, signed_weights: np.ndarray, class_weight: float) -> np.ndarray:
    """Fit the adaptive ridge. The sign of a row's weight is its class, and the last rows are the unlabelled sample."""
    stds = np.maximum(basis[-_UNLABELLED_SAMPLE_SIZE:].std(axis=0), _MIN_STD)
    t_statistics = signed_weights.astype(np.float32) @ basis / stds / np.sqrt(class_weight)
    scales = (1 + t_statistics**2) ** (_ADAPTIVE_EXPONENT / 2)
    scales /= np.sqrt(np.mean(scales[stds > _MIN_STD] ** 2)) if (stds > _MIN_STD).any() else 1
    block_scales = np.outer([1, _MAGNITUDE_SCALE, _DISTANCE_SCALE], [1, *[_NEIGHBOUR_SCALE] * HOP_COUNT]).ravel()
    scales *= block_scales.repeat(len(scales) // len(block_scales))
    regression = LogisticRegression(C=_INVERSE_PENALTY, tol=3e-4, max_iter=1000)
    regression.fit(basis * scales.astype(np.float64), signed_weights > 0, np.abs(signed_weights))
    return (scales * regression.coef_[0]).astype(np.float32)


def _compute_stratum_offsets(
    positive_counts: np.ndarray, negative_counts: np.ndarray, population: np.ndarray
) -> np.ndarray:
    """Return the log ratio of each stratum's frequency among the positives and among the negatives.

    The known normal nodes count as half of the negatives, and `population`, the frequencies of the strata, as the rest.
    """
    positives = positive_counts + _STRATUM_PSEUDO_COUNT * population
    negatives = negative_counts + (negative_counts.sum() + _STRATUM_PSEUDO_COUNT) * population
    return np.log(positives / positives.sum()) - np.log(negatives / negatives.sum())
