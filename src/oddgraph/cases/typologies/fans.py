"""`fan-in`, `fan-out` and `gather-scatter`: one account and a burst of new partners, on one side or on both.

    fan evidence            = ln(burst Bayes factor) + repetition + balancing transfer - ln(accounts)
    gather-scatter evidence = both bursts and their repetitions + ln(delay ratio * amount ratio) - ln(accounts)

The modules in `bursts` give each term, and the discount for bursts that are common in the ledger.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from oddgraph.cases.ledger import Ledger
from oddgraph.cases.scheme import Scheme
from oddgraph.cases.typologies.base import Candidates, TypologySearch, find_missing_amounts
from oddgraph.cases.typologies.bursts.balancing import (
    NO_BALANCE,
    Balance,
    compute_cut_density,
    compute_delay_density,
    find_balance,
)
from oddgraph.cases.typologies.bursts.expansion import Fan, expand_burst
from oddgraph.cases.typologies.bursts.partners import Leads, find_leads, find_partner_bursts
from oddgraph.cases.typologies.bursts.routines import (
    compute_repeat_log_ratio,
    estimate_discount,
    rescale_overdispersed,
    sample_null_without_deviations,
)
from oddgraph.cases.typologies.bursts.schedules import is_possible_payroll, list_scheduled_batches
from oddgraph.cases.typologies.bursts.sides import Side, get_window
from oddgraph.cases.typologies.bursts.windows import MIN_BURST_SIZE
from oddgraph.graph import Graph
from oddgraph.options.scan import ScanOptions

_MIN_EXPANDED_EVIDENCE = -12.0  # the further terms rarely make a weaker burst significant
_MAX_WEAK_COUNT, _MAX_STRONG_COUNT = 150, 2_000  # expanded for each typology, with negative and positive evidence
_MIN_BATCH_EVIDENCE, _MIN_BATCH_LOG_RATIO = -5.0, 2.0  # of a burst that is a peer of others; few are chance
_UNRELATED_TOTAL_PROBABILITY = 0.1  # that a gather-scatter's totals do not agree
_ORDINARY_CUT_DENSITY = 0.3  # of ln(total in / total out) near 0, for unrelated totals
_FULL_REFUND_EVIDENCE = 5.0  # from which the score keeps all of `Leads.frequency_cost`; below 0 it keeps none


class _Candidate(NamedTuple):
    evidence: float
    build_scheme: Callable[[], Scheme]
    frequency_cost: float


class _FanSearch:
    """The bursts on one side, with their `evidence` before expansion. An index refers to `accounts`."""

    def __init__(self, side: Side, leads: Leads) -> None:
        ledger, bursts = side.ledger, find_partner_bursts(side, leads)
        self.side, self.accounts, self._bursts, self._leads = side, bursts.accounts, bursts, leads
        repeat_log_ratio = compute_repeat_log_ratio(ledger)
        self.expand = cache(lambda index: expand_burst(side, bursts.get_rounds(index), repeat_log_ratio))
        self.get_candidate = cache(self._build_candidate)
        log_account_count = math.log(ledger.pairs.active_node_count)
        self._raw_evidence = bursts.log_ratio - log_account_count
        coarse = find_partner_bursts(side, leads, is_coarse=True)
        is_batch = coarse.log_ratio > max(log_account_count + _MIN_BATCH_EVIDENCE, _MIN_BATCH_LOG_RATIO)
        peer_sets = coarse.profiles.select_bursts(is_batch), list_scheduled_batches(side)
        self._discount = estimate_discount(ledger, self._raw_evidence, bursts.profiles, *peer_sets)
        for index in np.flatnonzero(self._raw_evidence > 0).tolist():
            if is_possible_payroll(side, np.concatenate(bursts.get_rounds(index))):
                self._discount.weight[index] = 1
        self._discounted = self._discount.discount_evidence(self._raw_evidence)
        self.evidence = rescale_overdispersed(ledger, self._discounted)

    def add_gain(self, index: int, gain: float) -> float:
        """Return the evidence of the burst `index` with the further log ratio `gain`, which is discounted likewise."""
        evidence = float(self._discount.select_candidates(index).discount_evidence(self._raw_evidence[index] + gain))
        return evidence if self.evidence[index] == self._discounted[index] else min(evidence, self.evidence[index])

    def iterate_candidates(self, top: int) -> Iterator[_Candidate]:
        return map(self.get_candidate, _select_strongest(self.evidence, top))

    def _build_candidate(self, index: int) -> _Candidate:
        fan = self.expand(index)
        rounds = [rows for rows in fan.rounds if len(rows) >= MIN_BURST_SIZE]  # a shorter round pools nothing
        balance = (
            find_balance(self.side, rounds) if rounds and self.side.ledger.graph.amounts is not None else NO_BALANCE
        )
        if balance.rounds and _is_alternating(self.side.ledger, fan.rows, np.concatenate(balance.rounds)):
            balance = NO_BALANCE
        evidence = self.add_gain(index, fan.repetition_log_ratio + balance.log_ratio)
        leads = np.searchsorted(self._leads.rows, np.concatenate(self._bursts.get_rounds(index)))
        return _Candidate(evidence, partial(_build_fan_scheme, fan, balance), self._leads.frequency_cost[leads].sum())


def find_fan_candidates(ledger: Ledger, options: ScanOptions) -> Candidates:
    """Return the candidates of the requested typologies. Without amounts, only `fan-in` is searched."""
    requested = {"fan-in"} if ledger.graph.amounts is None else set(options.get_typologies())
    leads = find_leads(ledger)
    get_search = cache(lambda is_incoming: _FanSearch(Side(ledger, is_incoming), leads))
    candidates: list[_Candidate] = []
    for typology, is_incoming in (("fan-in", True), ("fan-out", False)):
        if typology in requested:
            candidates += get_search(is_incoming).iterate_candidates(options.top)
    if "gather-scatter" in requested:
        candidates += _iterate_gather_scatters(get_search(True), get_search(False), options.top)
    evidence = np.array([candidate.evidence for candidate in candidates], float)
    # Many rounds make a fan's pairs frequent. That may lower its significance, but not its score.
    refunds = np.clip(evidence / _FULL_REFUND_EVIDENCE, 0, 1) * [candidate.frequency_cost for candidate in candidates]
    return Candidates(evidence, lambda index: candidates[index].build_scheme(), refunds)


def _select_strongest(evidence: np.ndarray, top: int) -> list[int]:
    """Return the indices of the bursts that are worth expanding."""
    strong_count = int(np.count_nonzero(evidence > 0))
    weak_count = int(np.count_nonzero(evidence > _MIN_EXPANDED_EVIDENCE)) - strong_count
    count = max(min(strong_count, _MAX_STRONG_COUNT) + min(weak_count, _MAX_WEAK_COUNT), top)
    return np.argsort(-evidence, kind="stable")[:count].tolist()


def _iterate_gather_scatters(gathers: _FanSearch, scatters: _FanSearch, top: int) -> Iterator[_Candidate]:
    """Yield the accounts whose two bursts are stronger evidence together than either fan is."""
    ledger = gathers.side.ledger
    _, in_indices, out_indices = np.intersect1d(gathers.accounts, scatters.accounts, return_indices=True)
    evidence = gathers.evidence[in_indices] + scatters.evidence[out_indices] + math.log(ledger.pairs.active_node_count)
    for index in _select_strongest(evidence, top):
        in_index, out_index = int(in_indices[index]), int(out_indices[index])
        gather, scatter = gathers.expand(in_index), scatters.expand(out_index)
        ratio = _compute_link_ratio(ledger, gather.rows, scatter.rows)
        if min(len(gather.rounds), len(scatter.rounds)) > 1 and not _is_alternating(ledger, gather.rows, scatter.rows):
            ratio = max(ratio, _compute_round_link_ratio(ledger, gather, scatter))
        if ratio > 0:
            gain = gather.repetition_log_ratio + scatter.repetition_log_ratio + math.log(ratio)
            # The gain counts only as far as neither side is a routine.
            sides = (gathers, in_index), (scatters, out_index)
            gain = min(search.add_gain(burst, gain) - search.evidence[burst] for search, burst in sides)
            fans = [search.get_candidate(burst) for search, burst in sides]
            if all(evidence[index] + gain > fan.evidence for fan in fans):
                build_scheme = partial(_build_gather_scatter_scheme, gather, scatter)
                yield _Candidate(evidence[index] + gain, build_scheme, sum(fan.frequency_cost for fan in fans))


def _is_alternating(ledger: Ledger, rows: np.ndarray, other_rows: np.ndarray) -> bool:
    """Return whether `other_rows` interrupt `rows` after every row or two: money is passed through, and not pooled."""
    run_count = len(np.unique(np.searchsorted(np.sort(ledger.time[other_rows]), ledger.time[rows])))
    return run_count >= MIN_BURST_SIZE and 2 * run_count > len(rows)


def _compute_link_ratio(ledger: Ledger, in_rows: np.ndarray, out_rows: np.ndarray) -> float:
    """Return the likelihood ratio that `out_rows` pass on `in_rows`, or 0 if their times rule that out."""
    gather, scatter = get_window(ledger, in_rows), get_window(ledger, out_rows)
    if ledger.clock[out_rows].mean() < ledger.clock[in_rows].mean() or _is_alternating(ledger, in_rows, out_rows):
        return 0.0
    delay_ratio = compute_delay_density(np.array(scatter.start - gather.end), max(gather.width, scatter.width))
    total_in, total_out = (float(np.nansum(ledger.amount[rows])) for rows in (in_rows, out_rows))
    is_comparable = np.ptp(ledger.currency[np.r_[in_rows, out_rows]]) == 0 and total_in > 0 and total_out > 0
    if not is_comparable or not math.isfinite(total_in + total_out):
        return float(delay_ratio)
    amount_ratio = compute_cut_density(np.log(total_in / total_out)) / _ORDINARY_CUT_DENSITY
    return float(delay_ratio * (_UNRELATED_TOTAL_PROBABILITY + (1 - _UNRELATED_TOTAL_PROBABILITY) * amount_ratio))


def _compute_round_link_ratio(ledger: Ledger, gather: Fan, scatter: Fan) -> float:
    """Return the best link ratio of a round of `gather` and the next of `scatter`, which more rounds cannot lower."""
    starts = ledger.time[[rows[0] for rows in gather.rounds]]
    indices = np.searchsorted(ledger.time[[rows[-1] for rows in scatter.rounds]], starts).tolist()
    links = [
        (rows, scatter.rounds[index])
        for rows, index in zip(gather.rounds, indices, strict=True)
        if index < len(scatter.rounds)
    ]
    return max(
        (_compute_link_ratio(ledger, *link) for link in links if min(map(len, link)) >= MIN_BURST_SIZE), default=0.0
    )


def _number_partners(fan: Fan, role: str) -> dict[int, str]:
    partners = dict.fromkeys(fan.side.partner[fan.rows].tolist())
    return {partner: f"{role} {number}" for number, partner in enumerate(partners, 1)}


def _describe_fan(fan: Fan, subject: str) -> str:
    """Return the template of the sentences on `fan`, whose leg is named "received" or "sent"."""
    leg, partners = ("received", "from {leg.sources}") if fan.side.is_incoming else ("sent", "to {leg.targets}")
    if len(fan.rounds) > 1:
        timing = f"in {len(fan.rounds)} rounds {{leg.period}}"
    else:  # Rows with one timestamp, which may be a whole day, have no known duration.
        timing = "within {leg.duration}, {leg.period}" if np.ptp(fan.side.ledger.time[fan.rows]) else "{leg.period}"
    if fan.side.ledger.graph.amounts is None:
        template = f"{subject} {leg} {{leg.rows}} {partners} {timing}."
    else:
        template = f"{subject} {leg} {{leg.total}} {partners} {timing}, in {{leg.rows}} of {{leg.amounts}}."
    exclusions = ["outside that range of amounts"] * fan.is_amount_bounded + ["between rounds"] * (len(fan.rounds) > 1)
    if exclusions:
        template += f" Anything {leg} {' or '.join(exclusions)} is not counted."
    return template.replace("{leg.", f"{{{leg}.")


def _build_fan_scheme(fan: Fan, balance: Balance) -> Scheme:
    account, template = int(fan.side.account[fan.rounds[0][0]]), _describe_fan(fan, "{nodes[0]}")
    if fan.side.is_incoming:
        typology, leg, roles = "fan-in", "received", {account: "collector"} | _number_partners(fan, "sender")
    else:
        typology, leg, roles = "fan-out", "sent", {account: "distributor"} | _number_partners(fan, "receiver")
    legs, balance_template = balance.build_claim(fan.side, leg)
    return Scheme(typology, roles, {leg: fan.build_scopes()} | legs, template + balance_template)


def _build_gather_scatter_scheme(gather: Fan, scatter: Fan) -> Scheme:
    roles = {int(gather.side.account[gather.rounds[0][0]]): "collector"} | _number_partners(gather, "sender")
    roles |= {node: role for node, role in _number_partners(scatter, "receiver").items() if node not in roles}
    sent = _describe_fan(scatter, "It").replace("{sent.total}", "{sent.total}{sent.share_of[received]}")
    legs = {"received": gather.build_scopes(), "sent": scatter.build_scopes()}
    return Scheme("gather-scatter", roles, legs, f"{_describe_fan(gather, '{nodes[0]}')} {sent}")


def _find_missing_event_input(graph: Graph) -> str | None:
    """Times alone suffice for `fan-in`, except in a connection log, where many clients of one server are ordinary."""
    return None if graph.amounts is None and graph.roles.port is None else "amounts"


FAN_SEARCH = TypologySearch(
    ("fan-in", "fan-out", "gather-scatter"), find_fan_candidates, find_missing_amounts, sample_null_without_deviations
)
EVENT_FAN_SEARCH = TypologySearch(("fan-in",), find_fan_candidates, _find_missing_event_input)
