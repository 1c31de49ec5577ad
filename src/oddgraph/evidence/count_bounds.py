"""An upper bound on the count statistics of a node set of which only some nodes are known.

The k nodes with the highest individual scores need not form the best set of size k, so the bound of Zhang et al.,
"AnomalyMaxQ" (arXiv 2108.07405), does not hold for counts. These inequalities do:

- The Poisson score is subadditive: that of a union is at most the sum of those of its parts.
- Kulldorff's score is at most the Poisson score plus the *excess*, count - baseline.
- Kulldorff's score is at most the Poisson score divided by (1 - count / total count).
"""

import numpy as np

from oddgraph._core.jit import jit_internal
from oddgraph.evidence.scores import POISSON, compute_kulldorff_score, compute_poisson_score


def compute_top_sums(values: np.ndarray, max_count: int) -> np.ndarray:
    """Return (max_count + 1,) float64, whose entry k is the sum of the k largest of the non-negative `values`."""
    largest = np.partition(np.append(values, np.zeros(max_count)), -max_count)[-max_count:]
    return np.append(0.0, np.cumsum(np.sort(largest)[::-1]))


@jit_internal
def compute_count_upper_bound(
    statistic_code: int,
    total_count: float,
    count: float,
    baseline: float,
    added_score: float,
    added_count: float,
    added_excess: float,
) -> float:
    """Bound the score of a set of known nodes after further nodes are added. Callable from Python and from kernels.

    Args:
        statistic_code: POISSON or KULLDORFF.
        total_count: The count of the whole graph.
        count, baseline: The sums over the known nodes.
        added_score: An upper bound on the sum of the added nodes' individual Poisson scores.
        added_count, added_excess: Upper bounds on the sums of their counts and of their positive excesses, both 0 if
            no node is added. POISSON ignores these and `total_count`.
    """
    poisson_bound = compute_poisson_score(count, baseline) + added_score
    if statistic_code == POISSON or total_count == 0:
        return poisson_bound
    count_fraction = (count + added_count) / total_count
    # Up to half of the total count, a node at or below its baseline can only lower Kulldorff's score.
    if added_count == 0 or (added_score == 0 and count_fraction <= 0.5):
        return compute_kulldorff_score(count, baseline, total_count)
    excess_bound = poisson_bound + max(count - baseline, 0.0) + added_excess if poisson_bound > 0 else 0.0
    return min(excess_bound, poisson_bound / (1 - count_fraction)) if count_fraction < 1 else excess_bound
