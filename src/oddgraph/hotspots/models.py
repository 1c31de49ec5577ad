"""The probability model of a scan over counts: its time windows, its statistic and its null model.

Only the *scanned* periods, which some time window contains, are stored and sampled. All others are one remainder.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from oddgraph._core import InputError, format_option
from oddgraph._core.jit import jit_no_refcount
from oddgraph.evidence.nulls.multinomial import MultinomialSampler
from oddgraph.evidence.statistics import CountStatistic
from oddgraph.hotspots.observations import Observations, Stratum
from oddgraph.options.hotspots import TimeWindowOptions

# Takes a generator and a replicate count, and returns (replicate count, scanned period count, node count) counts.
GridSampler = Callable[[np.random.Generator, int], np.ndarray]

_MAX_HYPERGEOMETRIC_TOTAL = 10**9 - 1  # NumPy's limit
_MAX_SAMPLED_TOTAL = 1e15
_MAX_WINDOW_COUNT = 5_000_000
_MAX_TABULATED_CELLS = 50_000  # beyond this, the tables of `MultinomialSampler` miss the CPU cache
_MAX_SORTED_CASES_PER_CELL = 4  # beyond this, a binomial draw for each cell is faster


@dataclass(frozen=True, eq=False, kw_only=True)
class WindowStatistic(CountStatistic):
    """The counts of one time window, which are scored against the total of all periods."""

    study_total: float

    @property
    def total_count(self) -> float:
        return self.study_total


@dataclass(frozen=True, eq=False)
class CountModel:
    """Counts and baselines in the scanned periods, both (scanned period count, node count) float64."""

    statistic_name: str  # "kulldorff", "poisson" or "bernoulli"
    tail: str
    counts: np.ndarray
    baselines: np.ndarray
    total_count: float  # of all periods
    total_population: float  # for "bernoulli", the cases and controls of all periods
    windows: np.ndarray  # (window count, 2) int64: the start and the exclusive stop, among the scanned periods
    first_period: int  # the index of the first scanned period among all periods
    min_count: float  # of a cluster with a high rate
    null_name: str
    sample: GridSampler

    def make_statistic(self, counts: np.ndarray, window: int) -> WindowStatistic:
        """Return the statistic of the time window with the index `window`. `counts` is `self.counts` or a sample."""
        periods = slice(*self.windows[window])
        return WindowStatistic(
            self.statistic_name,
            counts=counts[periods].sum(axis=0, dtype=np.float64),
            baselines=self.baselines[periods].sum(axis=0),
            tail=self.tail,
            total_population=self.total_population,
            study_total=self.total_count,
        )


def build_count_model(
    observations: Observations, options: TimeWindowOptions, statistic_name: str, null_name: str, tail: str
) -> CountModel:
    """Return the model of `observations`. Without `options.space_time`, the periods are totalled."""
    windows, first_period = _list_windows(len(observations.counts), options)
    counts, baselines = (_select_periods(grid, options, first_period) for grid in _get_grids(observations))
    total_count, total_population = float(observations.counts.sum()), 0.0
    if max(total_count, observations.baselines.sum()) > _MAX_SAMPLED_TOTAL:
        raise InputError(f"The counts total {total_count:.3g}, and at most {_MAX_SAMPLED_TOTAL:g} can be sampled.")
    sample: GridSampler
    if null_name == "hypergeometric":
        assert observations.populations is not None
        total_population = float(observations.populations.sum())
        if total_population > _MAX_HYPERGEOMETRIC_TOTAL:
            raise InputError(
                f"The Bernoulli model takes at most {_MAX_HYPERGEOMETRIC_TOTAL:,} cases and controls. "
                f"Give their sum as {format_option('population')}."
            )
        populations = _select_periods(observations.populations, options, first_period)
        sample = partial(_sample_hypergeometric, populations, round(total_population), round(total_count))
    elif null_name == "permutation":
        sample = partial(_sample_permutation, observations.strata, first_period)
    elif null_name == "poisson":
        sample = partial(_sample_poisson, baselines)
    else:
        remainder = float(observations.baselines[:first_period].sum())
        sample = _make_multinomial_sampler(baselines, remainder, round(total_count))
    min_count = 2.0  # SaTScan's default: a single case is no cluster
    fields = total_count, total_population, windows, first_period, min_count, null_name, sample
    return CountModel(statistic_name, tail, counts, baselines, *fields)


def build_overdispersed_model(observations: Observations, options: TimeWindowOptions, model: CountModel) -> CountModel:
    """Return the model of `Match.p_value_overdispersed`, in which each node has its own risk in each period.

    `nulls.overdispersion` describes the weights and the null model. Weighted counts have about the variance of Poisson
    counts, so the weighted remainder is sampled as one.
    """
    from oddgraph.evidence.nulls.overdispersion import fit_overdispersion  # imports scipy.special

    counts, baselines = (_select_periods(grid, options, 0) for grid in _get_grids(observations))
    dispersion = fit_overdispersion(counts.ravel(), baselines.ravel())
    weights, first_period = dispersion.weights.reshape(counts.shape), model.first_period
    weighted_counts, weighted_baselines = counts * weights, baselines * weights
    total_count, remainder = float(weighted_counts.sum()), float(weighted_baselines[:first_period].sum())
    is_conditional = model.statistic_name != "poisson"
    if is_conditional:
        weighted_baselines *= total_count / weighted_baselines.sum()
    scanned = replace(dispersion, log_sizes=dispersion.log_sizes[first_period * counts.shape[1] :])
    draw_count = max(round(model.counts.sum() + weighted_counts[:first_period].sum()), 1)
    return replace(
        model,
        statistic_name="kulldorff" if is_conditional else "poisson",
        counts=weighted_counts[first_period:],
        baselines=weighted_baselines[first_period:],
        total_count=total_count,
        min_count=0.0,
        null_name="poisson-lognormal",
        sample=partial(
            _sample_overdispersed,
            scanned.sample_risks,
            model.baselines,
            weights[first_period:],
            remainder,
            None if model.null_name == "poisson" else draw_count,
            total_count if is_conditional else None,
        ),
    )


def _get_grids(observations: Observations) -> tuple[np.ndarray, np.ndarray]:
    return observations.counts, observations.baselines


def _select_periods(grid: np.ndarray, options: TimeWindowOptions, first_period: int) -> np.ndarray:
    return grid[first_period:] if options.space_time else grid.sum(axis=0, keepdims=True)


def _list_windows(period_count: int, options: TimeWindowOptions) -> tuple[np.ndarray, int]:
    """Return `CountModel.windows`, shortest first, and `CountModel.first_period`."""
    if options.space_time is None:
        return np.array([[0, 1]]), 0
    max_duration = min(options.max_duration or max(period_count // 2, 1), period_count)
    if options.space_time == "prospective":
        starts = np.arange(max_duration)[::-1]
        return np.column_stack([starts, np.full(max_duration, max_duration)]), period_count - max_duration
    if period_count * max_duration > _MAX_WINDOW_COUNT:
        raise InputError(
            f"Clusters of up to {max_duration:,} of {period_count:,} periods have too many time windows. "
            f"Lower {format_option('max_duration')}, or give a longer {format_option('period')}."
        )
    durations, starts = np.nonzero(np.add.outer(np.arange(max_duration), np.arange(period_count)) < period_count)
    return np.column_stack([starts, starts + durations + 1]), 0


def _sample_poisson(baselines: np.ndarray, rng: np.random.Generator, size: int) -> np.ndarray:
    return rng.poisson(baselines, (size, *baselines.shape))


def _make_multinomial_sampler(baselines: np.ndarray, remainder: float, total_count: int) -> GridSampler:
    if baselines.size > _MAX_TABULATED_CELLS:
        return partial(_sample_large_multinomial, baselines, remainder, total_count)
    sampler = MultinomialSampler(np.append(baselines, remainder), total_count)
    return partial(_sample_multinomial, sampler, baselines.shape)


def _sample_large_multinomial(
    baselines: np.ndarray, remainder: float, total_count: int, rng: np.random.Generator, size: int
) -> np.ndarray:
    means = np.broadcast_to(baselines.ravel(), (size, baselines.size))
    return _distribute_cases(means, remainder, total_count, rng).reshape(size, *baselines.shape)


def _sample_multinomial(
    sampler: MultinomialSampler, shape: tuple[int, ...], rng: np.random.Generator, size: int
) -> np.ndarray:
    return sampler.sample(rng, size)[:, :-1].reshape(size, *shape)


def _distribute_cases(means: np.ndarray, remainder: float, total_count: int, rng: np.random.Generator) -> np.ndarray:
    """For each row of `means`, distribute `total_count` over its cells and `remainder`. Returns the cells' counts."""
    cell_count, mean_total = means.shape[1], means[0].sum()
    cases_per_cell = total_count * mean_total / (mean_total + remainder) / cell_count
    if cell_count > _MAX_TABULATED_CELLS and cases_per_cell < _MAX_SORTED_CASES_PER_CELL:
        return np.stack([_distribute_sorted_cases(row, remainder, total_count, rng) for row in means])
    # NumPy gives the last category the probability that the others leave, so rounding errors go to the remainder.
    shares = np.zeros((len(means), means.shape[1] + 1))
    np.divide(means, (means.sum(axis=1, keepdims=True) + remainder) * (1 + 1e-15), out=shares[:, :-1])
    return rng.multinomial(total_count, shares)[:, :-1]


def _distribute_sorted_cases(
    means: np.ndarray, remainder: float, total_count: int, rng: np.random.Generator
) -> np.ndarray:
    """As `_distribute_cases` for one row. Cumulative sums of exponential variables are sorted uniform ones, scaled."""
    bounds = means.cumsum()
    gaps = rng.standard_exponential(rng.binomial(total_count, bounds[-1] / (bounds[-1] + remainder)) + 1)
    positions, counts = gaps.cumsum(out=gaps), np.zeros(len(means), np.int64)
    positions *= bounds[-1] / positions[-1]
    _count_positions(positions[:-1], bounds, counts)
    return counts


@jit_no_refcount
def _count_positions(positions: np.ndarray, bounds: np.ndarray, counts: np.ndarray) -> None:
    """Add to `counts` the histogram of `positions` in the cells that end at `bounds`. Both are ascending."""
    index = cell = 0
    while index < len(positions) and cell < len(bounds):
        is_inside = positions[index] <= bounds[cell]
        counts[cell] += is_inside
        index, cell = index + is_inside, cell + 1 - is_inside


def _sample_hypergeometric(
    populations: np.ndarray, total_population: int, total_count: int, rng: np.random.Generator, size: int
) -> np.ndarray:
    """Permute the labels case and control over all individuals."""
    group_sizes = np.append(populations, total_population - populations.sum()).astype(np.int64)
    return rng.multivariate_hypergeometric(group_sizes, total_count, size)[:, :-1].reshape(size, *populations.shape)


def _sample_permutation(
    strata: tuple[Stratum, ...], first_period: int, rng: np.random.Generator, size: int
) -> np.ndarray:
    """Permute the periods of the cases within each stratum, which preserves both of its margins."""
    period_count, node_count = len(strata[0].period_totals) - first_period, len(strata[0].node_totals)
    samples = np.zeros((size, period_count, node_count), np.int64)
    for node_totals, period_totals in strata:
        period_totals = period_totals[first_period:]
        if node_totals.sum() < 4 * samples[0].size:
            nodes = np.repeat(np.arange(node_count), node_totals)
            offsets = np.repeat(np.arange(period_count) * node_count, period_totals)
            for sample in samples:
                np.add.at(sample.reshape(-1), offsets + rng.choice(nodes, len(offsets), replace=False), 1)
            continue
        for sample in samples:  # With many cases in each cell, drawing each period's counts is faster.
            remaining = node_totals.copy()
            for period in np.flatnonzero(period_totals):
                drawn = rng.multivariate_hypergeometric(remaining, period_totals[period])
                sample[period] += drawn
                remaining -= drawn
    return samples


def _sample_overdispersed(
    sample_risks: Callable[[np.random.Generator, int], np.ndarray],
    baselines: np.ndarray,
    weights: np.ndarray,
    remainder: float,
    draw_count: int | None,
    weighted_total: float | None,
    rng: np.random.Generator,
    size: int,
) -> np.ndarray:
    """Sample `draw_count` cases, or independent counts if it is None, and weight them.

    If `weighted_total` is set, each replicate is scaled to it, so that all replicates share their baselines.
    """
    means = baselines.ravel() * sample_risks(rng, size)
    if draw_count is None:
        counts, remaining_counts = rng.poisson(np.minimum(means, _MAX_SAMPLED_TOTAL)), rng.poisson(remainder, size)
    else:
        counts = _distribute_cases(means, remainder, draw_count, rng)
        remaining_counts = draw_count - counts.sum(axis=1)
    weighted = counts * weights.ravel()
    if weighted_total is not None:
        weighted *= weighted_total / np.maximum(weighted.sum(axis=1) + remaining_counts, 1e-300)[:, None]
    return weighted.reshape(size, *baselines.shape)
