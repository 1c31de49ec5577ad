"""Samples many replicates of one multinomial distribution, several times as fast as NumPy's chain of binomials.

Independent Poisson counts, given their total, are multinomial. So a replicate is drawn as Poisson counts whose expected
total is a little too low, is drawn again if its total is too high, and gets the missing cases one at a time. Both steps
draw from tables that all replicates share, by the alias method (Walker 1977). If there are few cases
for each category, all of them are drawn one at a time.
"""

import math
from typing import NamedTuple

import numpy as np

from oddgraph._core.jit import jit, jit_internal

_TAIL_DEVIATIONS, _TAIL_MARGIN = 9, 25  # a table omits a Poisson tail of less than 1e-17
_SHORTFALL_DEVIATIONS = 0.8  # of the Poisson total, which balances rejections against single draws
_MAX_SINGLE_DRAWS_PER_CATEGORY = 3
_MAX_TABLE_ENTRIES = 1 << 20  # larger tables miss the CPU cache, and gain little


class AliasTables(NamedTuple):
    """Concatenated alias tables. Table 0 selects a category, and table 1 + i the count of category i."""

    offsets: np.ndarray  # (table count + 1,) int64
    first_values: np.ndarray  # (table count,) int64: the value of each table's first entry
    thresholds: np.ndarray  # float64: the probability that an entry gives its own value
    aliases: np.ndarray  # int32: the entry of the same table whose value it gives otherwise


class MultinomialSampler:
    """Distributes `total_count` cases over categories in proportion to the non-negative `means`."""

    def __init__(self, means: np.ndarray, total_count: int) -> None:
        self.shares, self.total_count = means / means.sum(), total_count
        is_sparse = total_count <= _MAX_SINGLE_DRAWS_PER_CATEGORY * len(means)
        rates = self.shares[: 0 if is_sparse else None] * (total_count - _SHORTFALL_DEVIATIONS * math.sqrt(total_count))
        spreads = _TAIL_DEVIATIONS * np.sqrt(rates)
        first_values = np.maximum(rates - spreads, 0).astype(np.int64)
        sizes = (rates + spreads).astype(np.int64) + _TAIL_MARGIN - first_values
        self.tables = None
        if sizes.sum() <= _MAX_TABLE_ENTRIES:
            offsets = np.cumsum(np.concatenate([[0, len(means)], sizes]))
            thresholds, aliases = np.empty(offsets[-1]), np.empty(offsets[-1], np.int32)
            self.tables = AliasTables(offsets, np.append(0, first_values), thresholds, aliases)
            _fill_tables(self.tables, self.shares, rates)

    def sample(self, rng: np.random.Generator, size: int) -> np.ndarray:
        """Return (`size`, category count) int64 counts."""
        counts = np.zeros((size, len(self.shares)), np.int64)
        if self.tables is None:
            is_positive = self.shares > 0  # NumPy gives the last category the rounding error, even if its share is 0.
            counts[:, is_positive] = rng.multinomial(self.total_count, self.shares[is_positive], size)
        else:
            _sample_counts(self.tables, self.total_count, rng, counts)
        return counts


@jit
def _fill_tables(tables: AliasTables, shares: np.ndarray, rates: np.ndarray) -> None:
    """Write `tables.thresholds` and `tables.aliases`. `rates` holds the Poisson mean of each table after the first."""
    for table in range(len(tables.first_values)):
        entries = slice(tables.offsets[table], tables.offsets[table + 1])
        masses, total, mass = tables.thresholds[entries], 0.0, 1.0
        for index in range(len(masses)):
            masses[index] = shares[index] if table == 0 else mass
            total += masses[index]
            if table:
                mass *= rates[table - 1] / (tables.first_values[table] + index + 1)
        for index in range(len(masses)):
            masses[index] *= len(masses) / total
        _assign_aliases(masses, tables.aliases[entries])


@jit_internal
def _assign_aliases(masses: np.ndarray, aliases: np.ndarray) -> None:
    """Fill each of `masses`, whose mean is 1, up to 1 from a larger one, its alias. Its own mass is its threshold."""
    donor = 0
    for index in range(len(masses)):
        aliases[index] = index
    for start in range(len(masses)):
        index = start
        while index <= start and masses[index] < 1:  # A donor that falls below 1 is filled now, if it was passed.
            while donor < len(masses) and masses[donor] < 1:
                donor += 1
            if donor == len(masses):  # What is missing is rounding error.
                return
            aliases[index] = donor
            masses[donor] -= 1 - masses[index]
            index = donor


@jit
def _sample_counts(tables: AliasTables, total_count: int, rng: np.random.Generator, counts: np.ndarray) -> None:
    """Write a replicate to each row of the zeros `counts`."""
    for table in range(1, len(tables.first_values)):  # All rows use one table in turn, so it stays in the CPU cache.
        for row in range(len(counts)):
            counts[row, table - 1] = _draw_from_table(tables, table, rng.random())
    for row in range(len(counts)):
        total = counts[row].sum()
        while total > total_count:
            total = 0
            for table in range(1, len(tables.first_values)):
                counts[row, table - 1] = _draw_from_table(tables, table, rng.random())
                total += counts[row, table - 1]
        for _ in range(total_count - total):
            counts[row, _draw_from_table(tables, 0, rng.random())] += 1


@jit_internal
def _draw_from_table(tables: AliasTables, table: int, uniform: float) -> int:
    start = tables.offsets[table]
    position = uniform * (tables.offsets[table + 1] - start)
    index = int(position)
    alias = tables.aliases[start + index]
    return tables.first_values[table] + alias + (index - alias) * (position - index < tables.thresholds[start + index])
