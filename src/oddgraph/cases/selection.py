"""From the candidates of all searches to distinct findings, and from those to the list of cases."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from oddgraph.cases.ledger import Ledger
from oddgraph.cases.scheme import Scheme
from oddgraph.cases.typologies.base import Candidates
from oddgraph.options.search import SIGNIFICANCE_LEVEL

_MAX_STRONG_CANDIDATES = 2_000  # built for each search, among those with positive evidence
# For each search and requested case, so many candidates are built whatever their evidence, and more if they are small.
_LEADS_PER_CASE, _SCOPES_PER_CASE = 2, 20
_MIN_SAME_ROWS_SHARE = 0.7  # of the larger of two findings, for both to describe the same rows
# A finding *extends* one of which it holds this share, if it has this many times the rows that they share.
_MIN_CONTAINED_SHARE, _MIN_EXTENSION_RATIO = 0.7, 1.4
# Evidence is net of the choice of an account, for which the extended finding has paid already. So it may be negative.
_MIN_WHOLE_EVIDENCE = -5.0  # of a finding that extends one of its `Scheme.parts`
_MIN_INDEPENDENT_EVIDENCE = 5.0  # of a finding that extends any other
_MAX_GROUP_ODDS = 1 / SIGNIFICANCE_LEVEL  # so that the ranking alone cannot outweigh significant evidence
_GROUP_P_VALUE = 0.02


@dataclass(frozen=True, eq=False)
class Finding:
    """A built candidate."""

    scheme: Scheme
    rows: dict[str, np.ndarray]  # the result of `Scheme.find_leg_rows`
    search_index: int
    evidence: float
    score: float  # `evidence` plus the log prior odds from its money and the ranking
    p_value: float | None = None
    q_value: float | None = None

    @property
    def is_significant(self) -> bool:
        return self.q_value is not None and self.q_value <= SIGNIFICANCE_LEVEL


class FindingBuilder:
    """Builds and scores the best candidates of a search.

    score = ln(exp(evidence + routine_discount) * money odds * ranking odds + group odds)

    money odds   = (1 + total of the first leg / mean amount in its currency) / 2
    ranking odds = (1 + 1 / (2 * sqrt(p))) / 2
    group odds   = _MAX_GROUP_ODDS / (1 + (p / _GROUP_P_VALUE) ** 2)

    p is the geometric mean of the principal nodes' p-values in the ranking. The group odds order the leads whose own
    rows are no evidence. None of the three affects a case's significance.
    """

    def __init__(self, ledger: Ledger, node_pvalues: np.ndarray | None, top: int) -> None:
        self.ledger, self.node_pvalues, self.top = ledger, node_pvalues, top
        amounts = np.where(ledger.amount_density > 0, ledger.amount, 0)
        counts = np.maximum(np.bincount(ledger.currency, amounts > 0), 1)
        mean_amounts = (np.bincount(ledger.currency, amounts) / counts)[ledger.currency]
        self.relative_amounts = np.divide(amounts, mean_amounts, out=np.zeros(len(ledger)), where=amounts > 0)

    def build_findings(self, candidates: Candidates, search_index: int) -> Iterable[Finding]:
        strong_count = min(int(np.count_nonzero(candidates.evidence > 0)), _MAX_STRONG_CANDIDATES)
        min_count, scope_count = max(strong_count, _LEADS_PER_CASE * self.top), 0
        scores = candidates.evidence + candidates.routine_discount
        order = np.argsort(np.where(candidates.evidence > 0, -1e9 - candidates.evidence, -scores), kind="stable")
        for built_count, index in enumerate(order):
            if built_count >= min_count and scope_count >= _SCOPES_PER_CASE * self.top:
                return
            scheme, evidence = candidates.build_scheme(int(index)), float(candidates.evidence[index])
            rows = scheme.find_leg_rows(self.ledger)
            scope_count += sum(map(len, scheme.legs.values()))
            yield Finding(scheme, rows, search_index, evidence, self._add_priors(float(scores[index]), scheme, rows))

    def _add_priors(self, score: float, scheme: Scheme, rows: dict[str, np.ndarray]) -> float:
        if self.ledger.graph.amounts is not None:
            score += np.log((1 + self.relative_amounts[next(iter(rows.values()))].sum()) / 2)
        if self.node_pvalues is not None:
            p_value = np.exp(np.log(self.node_pvalues[list(scheme.roles)]).mean())
            score += np.log((1 + 1 / (2 * np.sqrt(p_value))) / 2)
            score = np.logaddexp(score, np.log(_MAX_GROUP_ODDS / (1 + (p_value / _GROUP_P_VALUE) ** 2)))
        return float(score)


def remove_overlaps(findings: Iterable[Finding], row_count: int) -> list[Finding]:
    """Keep one finding for each scheme, best first.

    A finding is dropped if half of its rows are in better ones, unless it describes their scheme more fully or more
    specifically. It then replaces them, and takes over the score and evidence of the best.
    """
    owners = np.full(row_count, -1)  # for each row, the index in `kept` of the best finding that holds it
    kept: dict[int, Finding] = {}
    for index, finding in enumerate(sorted(findings, key=lambda finding: -finding.score)):
        rows = finding.rows["all"]
        shared_counts = Counter(owner for owner in owners[rows].tolist() if owner in kept)
        parts = [owner for owner, count in shared_counts.items() if _can_replace(finding, kept[owner], count)]
        if 2 * (shared_counts.total() - sum(shared_counts[owner] for owner in parts)) >= len(rows):
            continue
        if parts:
            best = kept[min(parts)]
            finding = replace(finding, score=best.score, evidence=best.evidence, search_index=best.search_index)
        for owner in parts:
            del kept[owner]
        kept[index] = finding
        owners[rows] = [owner if owner in kept else index for owner in owners[rows].tolist()]
    return sorted(kept.values(), key=lambda finding: -finding.score)


def _can_replace(finding: Finding, better: Finding, shared_count: int) -> bool:
    """Return whether `finding` is a fuller or more specific description of `better`, with which it shares rows."""
    row_count, better_row_count = len(finding.rows["all"]), len(better.rows["all"])
    if shared_count >= _MIN_SAME_ROWS_SHARE * max(row_count, better_row_count):
        if better.scheme.typology in finding.scheme.refines:
            return finding.evidence > 0
        if finding.scheme.typology in better.scheme.refines:
            return False
    is_extension = _MIN_CONTAINED_SHARE * better_row_count <= shared_count <= row_count / _MIN_EXTENSION_RATIO
    is_part = better.scheme.typology in finding.scheme.parts
    if is_extension and finding.evidence > (_MIN_WHOLE_EVIDENCE if is_part else _MIN_INDEPENDENT_EVIDENCE):
        return True
    return better_row_count < min(2 * shared_count, row_count) and 2 * finding.evidence >= better.evidence > 0


def select_cases(findings: Sequence[Finding], top: int) -> list[Finding]:
    """Return `top` of `findings`, which are in descending order of score: the significant ones, and then the leads.

    If too many are significant, the typologies take turns, so that none fills the list.
    """
    significant = [finding for finding in findings if finding.is_significant]
    counts: Counter[str] = Counter()
    turns = []
    for finding in significant:
        turns.append(counts[finding.scheme.typology])
        counts[finding.scheme.typology] += 1
    selected = [significant[index] for index in np.sort(np.argsort(turns, kind="stable")[:top])]
    return [*selected, *(finding for finding in findings if not finding.is_significant)][:top]
