"""Compares reported cases with planted ones, and plants one-to-one cases in a table with numeric times."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from oddgraph import Match
from oddgraph.evaluation.planting import PlantedCase
from oddgraph.evaluation.schemes import SchemeStyle, merge_schemes, sample_schemes

SIGNIFICANCE_LEVEL = 0.05
ONE_TO_ONE_OPTIONS = {"typologies": ("cycle", "fan-in", "scatter-gather"), "one_to_one": True, "look_alikes": False}


class CaseOutcome(NamedTuple):
    """What `scan` reported of one planted case."""

    typology: str  # of the planted case
    case_index: int | None  # of the first reported case that finds it, or None
    is_significant: bool
    has_expected_typology: bool
    row_share: float  # the fraction of the planted rows in that case; if there is none, the maximum over all cases

    @property
    def is_found(self) -> bool:
        return self.case_index is not None


def is_significant(case: Match) -> bool:
    return case.q_value is not None and case.q_value <= SIGNIFICANCE_LEVEL


def compute_planted_shares(planted_cases: Iterable[PlantedCase], cases: Iterable[Match]) -> list[float]:
    """Return the fraction of each reported case's rows that are planted."""
    planted_rows = {row for planted in planted_cases for row in planted.rows}
    return [len(planted_rows.intersection(case.edge_rows)) / max(len(case.edge_rows), 1) for case in cases]


def match_planted_cases(planted_cases: Sequence[PlantedCase], cases: Sequence[Match]) -> list[CaseOutcome]:
    """Return the outcome of each planted case.

    A reported case finds it if that case holds at least half of its rows, and at least half of that case's rows are
    planted.
    """
    planted_shares, outcomes = compute_planted_shares(planted_cases, cases), []
    for planted in planted_cases:
        row_shares = [len(set(planted.rows).intersection(case.edge_rows)) / len(planted.rows) for case in cases]
        indices = [index for index, share in enumerate(row_shares) if min(share, planted_shares[index]) >= 0.5]
        if indices:
            index, case = indices[0], cases[indices[0]]
            has_expected_typology = case.typology == planted.typology
            outcome = (index, is_significant(case), has_expected_typology, row_shares[index])
        else:
            outcome = (None, False, False, max(row_shares, default=0.0))
        outcomes.append(CaseOutcome(planted.typology, *outcome))
    return outcomes


def compute_detection_mask(cases: Iterable[Sequence[str]], matches: Iterable[Match]) -> np.ndarray:
    """Return, for the account IDs of each case, whether their Jaccard index with some match is at least 0.5."""
    node_sets = [set(match.nodes) for match in matches]
    return np.array(
        [any(2 * len(nodes & case) >= len(nodes | case) for nodes in node_sets) for case in map(set, cases)]
    )


def make_one_to_one_style(time_scale_seconds: float, delay_range: tuple[float, float], **overrides) -> SchemeStyle:
    """Return a style with no split or pooled payments, whose delays are `delay_range` times `time_scale_seconds`."""
    style = SchemeStyle(
        time_scale_range=(time_scale_seconds, time_scale_seconds),
        delay_range=delay_range,
        amount_quantile_range=(0, 1),
        split_probability=0,
        round_counts=(1,),
        pooled_hop_probability=0,
    )
    return style._replace(**overrides)


def plant_on_accounts(
    transfers: pl.DataFrame, account_ids: Sequence[str], typologies: Sequence[str], style: SchemeStyle, seed: int
) -> tuple[pl.DataFrame, list[tuple[str, ...]]]:
    """Return `transfers` with one case for each of `typologies` on `account_ids`, and the account IDs of each case."""
    rng = np.random.default_rng(seed)
    schemes = sample_schemes(transfers, typologies, rng, host_accounts=account_ids, style=style)
    return merge_schemes(transfers, schemes, rng)[0], [scheme.accounts for scheme in schemes]
