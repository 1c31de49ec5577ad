"""P-values and q-values of cases, from the candidates that each search finds in a few null samples.

With E(s) the expected number of a search's null candidates with evidence s or more, and F searches,

    p = 1 - exp(-F * E(s))                             the chance that any search yields as strong a case
    q = min over weaker cases of F * E(s) / rank       Benjamini and Hochberg (1995), with the ranks of E(s)

E(s) counts the null candidates that reach s. Beyond the few strongest, it follows an exponential tail that is fitted
to them, as in SaTScan's Gumbel approximation (Abrams, Kleinman and Kulldorff 2010). Evidence is a log likelihood ratio
less the log of the number of opportunities, so in theory E(s) <= exp(-s). A null sample lacks the routines of real
traffic, and may be weaker than that. So E(s) is never below exp(-s), and the tail never falls faster.
"""

from collections.abc import Sequence

import numpy as np

TAIL_SIZE = 30  # the null candidates to which the tail is fitted
_MIN_P_VALUE = 1e-6  # the tail is an extrapolation, which does not support a smaller figure
_MAX_LOG_COUNT = 50.0


def estimate_null_counts(evidence: np.ndarray, null_samples: Sequence[np.ndarray]) -> np.ndarray:
    """Return E(s) for each of `evidence`. Each of `null_samples` is the evidence of one replicate's candidates."""
    null = np.sort(np.concatenate(null_samples))
    counts = (len(null) - np.searchsorted(null, evidence)).astype(float)
    # Candidates far below 0 say nothing about the tail: a search with few candidates has only those.
    tail = null[null > -np.log(TAIL_SIZE)][-TAIL_SIZE - 1 :]
    if len(tail) > 1:
        # The largest value is censored at the next, so that one remnant of a real scheme does not set the scale.
        scale = max(float(np.sum(np.minimum(tail, tail[-2]) - tail[0])) / max(len(tail) - 2, 1), 1.0)
        excess = np.maximum(evidence - tail[0], 0)
        counts = np.maximum(counts, (len(tail) - 1) * np.exp(-excess / scale))
    return np.maximum(counts / len(null_samples), np.exp(np.minimum(-evidence, _MAX_LOG_COUNT)))


def convert_to_p_and_q(null_counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the p-value and q-value of each case, from `null_counts`, which holds F * E(s) for every case."""
    order = np.argsort(null_counts, kind="stable")
    rates = null_counts[order] / np.arange(1, len(order) + 1)
    q_values = np.empty(len(order))
    q_values[order] = np.minimum.accumulate(rates[::-1])[::-1]
    return np.clip(-np.expm1(-null_counts), _MIN_P_VALUE, 1), np.clip(q_values, _MIN_P_VALUE, 1)
