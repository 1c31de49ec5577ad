from itertools import permutations

import numpy as np
import pytest
from sklearn import metrics as reference

from oddgraph._core.errors import InputError
from oddgraph.evaluation.metrics import evaluate, precision_recall_curve, roc_curve


@pytest.mark.parametrize("seed", range(10))
def test_metrics_match_scikit_learn_with_tied_scores(seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(-1, 2, 80)
    scores = rng.integers(8, size=80) + labels
    labelled_subset = labels[labels >= 0], scores[labels >= 0]
    metrics = evaluate(labels, scores)
    assert metrics.auroc == pytest.approx(reference.roc_auc_score(*labelled_subset))
    assert metrics.auprc == pytest.approx(reference.average_precision_score(*labelled_subset))
    expected_roc = reference.roc_curve(*labelled_subset, drop_intermediate=False)[:2]
    np.testing.assert_allclose(roc_curve(labels, scores), expected_roc)
    expected_precision_recall = np.array(reference.precision_recall_curve(*labelled_subset)[:2])
    np.testing.assert_allclose(precision_recall_curve(labels, scores), expected_precision_recall[:, -2::-1])


@pytest.mark.parametrize("k", [1, 2, 3, 5])
@pytest.mark.slow
def test_tie_at_rank_k_gives_mean_over_node_orders(k):
    labels, scores = np.array([1, 0, 1, 0, 0]), np.array([3, 2, 2, 2, 1])
    metrics_by_order = []
    for order in permutations(range(5)):
        is_in_top_k = np.isin(np.arange(5), np.lexsort((order, -scores))[:k])
        metrics_by_order.append((labels[is_in_top_k].mean(), reference.f1_score(labels, is_in_top_k, average="macro")))
    metrics = evaluate(labels, scores, k)
    assert (metrics.precision_at_k, metrics.macro_f1) == pytest.approx(np.mean(metrics_by_order, axis=0))


def test_summary_matches_manually_computed_values():
    assert str(evaluate([1, 0, 1, 0, -1], [4, 3, 2, 1, np.nan])) == (
        "AUROC 0.750, AUPRC 0.833, precision at 2 0.500, macro-F1 0.500 (2 anomalies among 4 labelled nodes)"
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((None, [1]), "--label"),
        (([0, 1], [1]), "2 labels for 1 scores"),
        (([0, 2], [1, 2]), "must be 1"),
        (([0, 0, -1], [1, 2, 3]), "both anomalous and ordinary"),
        (([0, 1], [1, np.nan]), "NaN"),
        (([0, 1], [1, 2], 3), "k must be"),
    ],
)
def test_invalid_input_is_rejected(arguments, message):
    with pytest.raises(InputError, match=message):
        evaluate(*arguments)
