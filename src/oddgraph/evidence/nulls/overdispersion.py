"""The test behind `Match.p_value_overdispersed`: a Poisson-lognormal null model with estimated dispersion.

Each node has an independent log-normal relative risk, with the mean 1 and the variance

    (exp(scale ** 2) - 1) * (mean count of the node / geometric mean of the mean counts) ** -exponent

The exponent 0 gives counts an excess variance that is quadratic in the mean, and 1 one that is linear. The log-normal
distribution has a heavier upper tail than the gamma distribution, so the test is conservative for negative binomial
counts. Each replicate samples (scale, exponent) from the posterior on a grid, which allows for the estimation error.
The likelihood has a mixture component for nodes of elevated risk, so that a true cluster does not inflate the estimate.

Under this model the nodes with the largest means would dominate the maximum score. So each count and its baseline are
divided by the node's ratio of variance to mean, as in quasi-likelihood, in the observed data and in every replicate.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import kl_div, softmax, wrightomega

from oddgraph.evidence.base import Evidence, FunctionNull, make_count_statistic, scale_baselines
from oddgraph.evidence.statistics import CountStatistic, Statistic

# Takes the means and a generator, and returns float64 counts.
CountSampler = Callable[[np.ndarray, np.random.Generator], np.ndarray]

_EXPONENTS = np.array([0.0, 0.5, 1.0])
_EXPONENT_PRIOR = np.array([0.6, 0.2, 0.2])
_MAX_SCALE = 4.0
_LOG_SCALE_STEP_RANGE = (0.03, 0.2)  # bounds on the grid step, which follows the posterior's standard deviation
_MAX_COARSE_STEP = 0.39  # of the log scale, in the first pass over the grid
_NEGLIGIBLE_LOG_RATIO = 15.0  # the second pass omits scales whose neighbours are this far below the mode
_MIN_EXCESS_DISPERSION = 0.02  # of the largest mean, at the smallest scale
_MIN_LAPLACE_MEAN = 1.0  # below this median, Laplace's method finds a large scale even in Poisson counts
_QUADRATURE_POINTS, _QUADRATURE_WEIGHTS = np.polynomial.hermite_e.hermegauss(12)
_MAX_FITTED_NODES = 2000  # those with the largest means, which have the most information on the dispersion
# The least prior odds that a node is in a cluster, and the mean and variance that this adds to its log risk.
_CLUSTER_PRIOR, _CLUSTER_LOG_RISK, _CLUSTER_LOG_VARIANCE = 0.02, 1.0, 0.5


@dataclass(frozen=True, eq=False)
class Overdispersion:
    """The posterior of (log scale, exponent), and its consequences for each node."""

    parameters: np.ndarray  # (grid size, 2)
    posterior: np.ndarray  # (grid size,)
    log_sizes: np.ndarray  # (node count,): the log of each mean count over the geometric mean
    weights: np.ndarray  # (node count,): each count's ratio of mean to variance

    def sample_risks(self, rng: np.random.Generator, size: int) -> np.ndarray:
        """Return (`size`, node count) relative risks. Each row has its own sample of the parameters."""
        indices, inverse = np.unique(rng.choice(len(self.posterior), size, p=self.posterior), return_inverse=True)
        variances = _compute_variances(self.parameters[indices], self.log_sizes)
        log_risks = np.sqrt(variances)[inverse] * rng.standard_normal((size, len(self.log_sizes)))
        return np.exp(log_risks - variances[inverse] / 2)


def fit_overdispersion(counts: np.ndarray, baselines: np.ndarray) -> Overdispersion:
    """Estimate how much the risks behind `counts` vary. Both arrays are (node count,) float64."""
    means = scale_baselines(baselines, counts)
    fitted = np.argsort(-means, kind="stable")[: min(_MAX_FITTED_NODES, np.count_nonzero(means))]
    log_sizes = np.log(means, out=np.zeros(len(means)), where=means > 0)
    log_sizes -= log_sizes[fitted].mean()
    parameters, posterior = _compute_posterior(counts[fitted], means[fitted], log_sizes[fitted])
    weights = 1 / (1 + means * np.expm1(_compute_variances(posterior @ parameters, log_sizes)))
    return Overdispersion(parameters, posterior, log_sizes, weights)


def build_overdispersed_evidence(observed: CountStatistic, sample_counts: CountSampler) -> Evidence:
    """Return the weighted statistic of `observed`, with a null model that calls `sample_counts` on perturbed means."""
    dispersion = fit_overdispersion(observed.counts, observed.baselines)
    sample, weights = partial(_sample_overdispersed, observed, sample_counts, dispersion), dispersion.weights
    statistic = make_count_statistic(observed.name, observed.counts * weights, observed.baselines * weights)
    return Evidence(statistic, "counts weighted by their dispersion", FunctionNull("poisson-lognormal", sample))


def _sample_overdispersed(
    observed: CountStatistic, sample_counts: CountSampler, dispersion: Overdispersion, rng: np.random.Generator
) -> Statistic:
    counts = sample_counts(observed.baselines * dispersion.sample_risks(rng, 1)[0], rng)
    return make_count_statistic(observed.name, counts * dispersion.weights, observed.baselines * dispersion.weights)


def _compute_variances(parameters: np.ndarray, log_sizes: np.ndarray) -> np.ndarray:
    """Return the variance of each node's log risk. The last axis of `parameters` is (log scale, exponent)."""
    risk_variances = np.expm1(np.exp(2 * parameters[..., :1])) * np.exp(-parameters[..., 1:] * log_sizes)
    return np.log1p(risk_variances)


def _compute_posterior(counts: np.ndarray, means: np.ndarray, log_sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a (grid size, 2) array of (log scale, exponent), and the posterior probability of each row.

    The scale has Jeffreys' prior. The common log rate is integrated out by Laplace's method. Its mode is tracked with
    one Newton step for each scale, in descending order, so that it converges to the rate outside a cluster.
    A first pass evaluates a coarse grid, and a second the scales between its points where they have any mass.
    """
    min_log_scale = min(np.log(_MIN_EXCESS_DISPERSION / means.max()) / 2, -2)
    log_scales = np.arange(
        np.log(_MAX_SCALE), min_log_scale, -np.clip(1.4 / len(counts) ** 0.5, *_LOG_SCALE_STEP_RANGE)
    )
    log_cluster_prior = np.log(max(_CLUSTER_PRIOR, 1 / len(counts)))
    grid = np.stack(np.meshgrid(log_scales, _EXPONENTS, indexing="ij"), axis=-1)
    log_posterior, log_means = np.full(grid.shape[:2], -np.inf), np.log(means)
    approximate = _integrate_likelihood if np.median(means) < _MIN_LAPLACE_MEAN else _approximate_likelihood

    def evaluate_scale(index: int, log_rates: np.ndarray) -> np.ndarray:
        """Write ``log_posterior[index]``, and return `log_rates` after the Newton step."""
        variances = _compute_variances(grid[index], log_sizes)
        log_medians = log_means + log_rates - variances / 2
        normal, gradients, information = approximate(counts, log_medians, variances)
        elevated, elevated_gradients, elevated_information = approximate(
            counts, log_medians + _CLUSTER_LOG_RISK, variances + _CLUSTER_LOG_VARIANCE
        )
        mixture = np.logaddexp(normal, elevated + log_cluster_prior)
        is_normal = np.exp(normal - mixture)  # a probability
        gradient = (is_normal * gradients + (1 - is_normal) * elevated_gradients).sum(axis=1)
        curvature = (is_normal * information + (1 - is_normal) * elevated_information).sum(axis=1)
        step = np.clip(gradient / curvature, -1, 1)
        log_prior = np.log(_EXPONENT_PRIOR * np.linalg.norm(variances * information, axis=1))
        log_posterior[index] = mixture.sum(axis=1) + (step * gradient - np.log(curvature)) / 2 + log_prior
        return log_rates + step[:, None]

    stride, coarse_rates = int(_MAX_COARSE_STEP / (log_scales[0] - log_scales[1])), [np.zeros((len(_EXPONENTS), 1))]
    for index in range(0, len(grid), stride):
        coarse_rates.append(evaluate_scale(index, coarse_rates[-1]))
    has_mass = log_posterior[::stride].max(axis=1) > log_posterior.max() - _NEGLIGIBLE_LOG_RATIO
    for interval in np.flatnonzero(has_mass | np.append(has_mass[1:], False)).tolist():
        log_rates = coarse_rates[interval + 1]
        for index in range(interval * stride + 1, min((interval + 1) * stride, len(grid))):
            log_rates = evaluate_scale(index, log_rates)
    return grid.reshape(-1, 2), softmax(log_posterior).ravel()


def _approximate_likelihood(
    counts: np.ndarray, log_medians: np.ndarray, variances: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return Laplace's approximation of each count's Poisson-lognormal log likelihood, up to a function of the count.

    Also returns its derivative with respect to `log_medians`, and the information on them.
    """
    scaled_modes = wrightomega(np.log(variances) + log_medians + variances * counts)
    modes = scaled_modes / variances  # of the posterior of the Poisson mean
    log_risks, dispersions = np.log(modes) - log_medians, 1 + scaled_modes
    log_likelihoods = -kl_div(counts, modes) - log_risks**2 / (2 * variances) - np.log(dispersions) / 2
    return log_likelihoods, log_risks / variances - scaled_modes / (2 * dispersions**2), modes / dispersions


def _integrate_likelihood(
    counts: np.ndarray, log_medians: np.ndarray, variances: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `_approximate_likelihood`, by Gauss-Hermite quadrature around each mode, which small counts need."""
    log_likelihoods, _, information = _approximate_likelihood(counts, log_medians, variances)
    modes = information / (1 - information * variances)
    offsets = np.multiply.outer(_QUADRATURE_POINTS, np.sqrt(variances / (1 + modes * variances)))
    growths = np.expm1(offsets)
    terms = _QUADRATURE_WEIGHTS[:, None, None] * np.exp(-modes * (growths - offsets - offsets**2 / 2))
    totals = terms.sum(axis=0)
    gradients = counts - modes * (1 + (terms * growths).sum(axis=0) / totals)
    return log_likelihoods + np.log(totals / _QUADRATURE_WEIGHTS.sum()), gradients, information
