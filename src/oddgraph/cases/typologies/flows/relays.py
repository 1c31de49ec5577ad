"""Relays: money that enters an account and soon leaves it in nearly the same amount, whole, split or pooled.

A *batch* is one row, or consecutive rows of one pair, or of one side of an account, whose gaps are all shorter than the
gaps before and after them. A relay is an incoming and an outgoing batch of one account. With g the gap density of
`_core.gap_density`, its log likelihood ratio against unrelated rows is

    log_ratio = ln g(delay; resolution, _DELAY_SCALE) + ln(w * g(|ln(in / out)|; _MIN_FEE_SCALE, _MAX_FEE_SCALE))
                - ln(density of the outgoing amount) + the batch terms

w is `_INCREASE_PROBABILITY` if more leaves than came, and otherwise its complement. The density mixes the ledger's with
that of the account's other payments. A batch of several rows has the term -`_BATCH_COST`, and each partner after the
first adds min(ln g(span), 2) - 1. Each row is used by at most one relay at each end, which is selected greedily.
"""

from typing import NamedTuple

import numpy as np

from oddgraph._core.arrays import find_lower_bound, group_edges_by_node
from oddgraph._core.gap_density import compute_gap_density
from oddgraph._core.jit import jit, jit_internal
from oddgraph.cases.ledger import Ledger, RowIndex

_DELAY_SCALE, _MIN_DELAY_SCALE = 0.15, 3e-4  # on the clock
_MIN_FEE_SCALE, _MAX_FEE_SCALE = 0.02, 0.15  # in log amounts
_MAX_FEE, _MAX_INCREASE = 0.6, 0.1  # likewise
_INCREASE_PROBABILITY = 0.07
_BATCH_COST = 1.0
_MAX_BATCH_ROWS = 256
_MAX_CANDIDATE_BATCHES = 96  # evaluated for each incoming batch, which keeps the time linear at hubs
_MAX_SAMPLED_PAYMENTS = 32  # of an account, for the density of its amounts
_AMOUNT_BANDWIDTH = 0.35  # in log amounts
_MIN_GAIN = -1.0


class Batches(NamedTuple):
    """Parallel arrays with an entry for each batch. Its rows are ``members[start:stop]``."""

    start: np.ndarray  # int32
    stop: np.ndarray
    main_row: np.ndarray  # int32: the row with the largest amount
    log_total: np.ndarray  # float64
    first_clock: np.ndarray  # float64
    mean_clock: np.ndarray  # float64, weighted by amount
    span: np.ndarray  # float64, on the clock
    term: np.ndarray  # float64: the batch term
    pair_term: np.ndarray  # float64: how unusual its pairs are, which only guides the selection


class Relays(NamedTuple):
    """The selected relays. Unless noted, an array has an entry for each relay."""

    incoming_row: np.ndarray  # int32: the largest incoming row
    outgoing_row: np.ndarray
    log_ratio: np.ndarray  # float64
    delay: np.ndarray  # float64, on the clock
    relay_at_target: np.ndarray  # (row count,) int32: the relay that forwards each row, or -1
    relay_at_source: np.ndarray  # (row count,) int32: the relay that funds each row, or -1


def find_relays(ledger: Ledger) -> Relays:
    """Return the relays whose `log_ratio`, with half of the pair terms on each side, exceeds `_MIN_GAIN`."""
    pairs, clock = ledger.pairs, ledger.clock
    can_relay = (pairs.in_degree > 0) & (pairs.out_degree > 0)
    if ledger.graph.is_outside is not None:
        can_relay &= ~ledger.graph.is_outside
    indexes = ledger.by_pair, ledger.incoming, ledger.outgoing
    members = np.concatenate([index.rows for index in indexes])
    by_pair, by_target, by_source = (
        _find_batches(ledger, index, number * len(ledger), is_by_pair=index is ledger.by_pair)
        for number, index in enumerate(indexes)
    )
    incoming = _index_batches((by_pair, by_target), ledger.target, can_relay)
    outgoing = _index_batches((by_pair, by_source), ledger.source, can_relay)
    # The outgoing batches of each account are scanned in time order.
    first_rows = members[outgoing.start]
    order = group_edges_by_node(first_rows, np.arange(len(first_rows)), len(ledger))[1]
    offsets, order = group_edges_by_node(ledger.source[first_rows], order, ledger.graph.n_nodes)
    outgoing = Batches(*(column[order] for column in outgoing))
    columns = ledger.source, ledger.target, ledger.currency, ledger.amount_density, ledger.resolution
    log_amounts = np.log(ledger.amount, out=np.full(len(ledger), np.nan), where=ledger.amount > 0)

    count, capacity = len(clock), -1
    while count > capacity:
        capacity = count
        batches, values = np.empty((2, capacity), np.int32), np.empty((3, capacity))
        count = _score_relays(incoming, outgoing, offsets, ledger.outgoing, log_amounts, *columns, batches, values)
    (incoming_batch, outgoing_batch), (priority, log_ratio, delay) = batches[:, :count], values[:, :count]
    order = np.argsort(-priority, kind="stable")
    ranges = np.array(
        [
            column[batch[order]]
            for side, batch in ((incoming, incoming_batch), (outgoing, outgoing_batch))
            for column in side[:2]
        ]
    )
    relay_by_row = np.full((2, len(ledger)), -1, np.int32)
    selected = order[_select_disjoint_relays(members, ranges, relay_by_row)]
    main_rows = incoming.main_row[incoming_batch[selected]], outgoing.main_row[outgoing_batch[selected]]
    return Relays(*main_rows, log_ratio[selected], delay[selected], *relay_by_row)


def _find_batches(ledger: Ledger, index: RowIndex, offset: int, *, is_by_pair: bool) -> Batches:
    """Return the batches of `index`, whose rows start at `offset` in `members`.

    An index by pair also yields the single rows, and one by node only the batches with several partners.
    """
    capacity = (1 + is_by_pair) * len(ledger)
    batches = Batches(*np.empty((3, capacity), np.int32), *np.empty((6, capacity)))
    pair_sizes = np.diff(ledger.by_pair.offsets)
    columns = ledger.pair, ledger.currency, ledger.amount, ledger.clock, ledger.resolution
    count = _fill_batches(
        index, is_by_pair, *columns, ledger.pairs.log_ratio, np.log(np.maximum(pair_sizes, 1)), batches
    )
    batches.start[:count] += offset
    batches.stop[:count] += offset
    return Batches(*(column[:count] for column in batches))


def _index_batches(parts: tuple[Batches, Batches], node: np.ndarray, can_relay: np.ndarray) -> Batches:
    """Concatenate those batches of `parts` whose account, given by row in `node`, can relay."""
    masks = [can_relay[node[part.main_row]] for part in parts]
    return Batches(*(np.concatenate([first[masks[0]], second[masks[1]]]) for first, second in zip(*parts, strict=True)))


@jit
def _fill_batches(
    index: RowIndex,
    is_by_pair: bool,
    pair: np.ndarray,
    currency: np.ndarray,
    amount: np.ndarray,
    clock: np.ndarray,
    resolution: np.ndarray,
    pair_log_ratio: np.ndarray,
    pair_log_size: np.ndarray,
    batches: Batches,
) -> int:
    """Store the batches of `index` that have positive amounts in one currency, and return their number.

    Each gap defines the batch in which it is the first longest gap.
    """
    rows, count = index.rows, 0
    last_seen, visit = np.zeros(len(pair_log_ratio), np.int64), 0  # the last `visit` that met each pair
    for key in range(len(index.offsets) - 1):
        low, high = index.offsets[key], index.offsets[key + 1]
        for slot in range(2 * low, 2 * high - 1):  # an even slot is a row, and an odd one the gap after it
            start, stop = slot // 2, slot // 2 + 1 + slot % 2
            if slot % 2:
                gap = clock[rows[start + 1]] - clock[rows[start]]
                while (
                    start > low
                    and clock[rows[start]] - clock[rows[start - 1]] < gap
                    and stop - start <= _MAX_BATCH_ROWS
                ):
                    start -= 1
                if start > low and clock[rows[start]] - clock[rows[start - 1]] == gap:
                    continue
                while (
                    stop < high and clock[rows[stop]] - clock[rows[stop - 1]] <= gap and stop - start <= _MAX_BATCH_ROWS
                ):
                    stop += 1
            elif not is_by_pair:
                continue
            visit += 1
            main_row, partner_count, total, moment, pair_term = rows[start], 0, 0.0, 0.0, 0.0
            for row in rows[start:stop]:
                total += amount[row] if amount[row] > 0 and currency[row] == currency[main_row] else np.nan
                moment += amount[row] * clock[row]
                main_row = row if amount[row] > amount[main_row] else main_row
                if last_seen[pair[row]] != visit:
                    last_seen[pair[row]] = visit
                    partner_count += 1
                    pair_term += pair_log_ratio[pair[row]] - pair_log_size[pair[row]]
            if not total < np.inf or stop - start > _MAX_BATCH_ROWS or (partner_count == 1) != is_by_pair:
                continue
            span, term = clock[rows[stop - 1]] - clock[rows[start]], 0.0
            if stop - start > 1:
                density = compute_gap_density(span, resolution[main_row] + _MIN_DELAY_SCALE, _DELAY_SCALE)
                term = (partner_count - 1) * (min(np.log(density), 2.0) - 1) - _BATCH_COST
                pair_term += np.log((stop - start) / partner_count) * partner_count
            batches.start[count], batches.stop[count], batches.main_row[count] = start, stop, main_row
            batches.log_total[count], batches.first_clock[count] = np.log(total), clock[rows[start]]
            batches.mean_clock[count] = moment / total if span > 0 else clock[main_row]
            batches.span[count], batches.term[count], batches.pair_term[count] = span, term, pair_term
            count += 1
    return count


@jit
def _score_relays(
    incoming: Batches,
    outgoing: Batches,
    offsets: np.ndarray,
    payments: RowIndex,
    log_amount: np.ndarray,
    source: np.ndarray,
    target: np.ndarray,
    currency: np.ndarray,
    amount_density: np.ndarray,
    resolution: np.ndarray,
    batches: np.ndarray,
    values: np.ndarray,
) -> int:
    """Return the number of relays whose gain exceeds `_MIN_GAIN`, and store those that fit.

    Args:
        offsets: The CSR offsets of each account into `outgoing`, whose batches are in the order of `first_clock`.
        payments: The outgoing rows of each account.
        batches: Output, (2, capacity) int32: the incoming and the outgoing batch.
        values: Output, (3, capacity) float64: the priority in the selection, `log_ratio` and the delay.
    """
    count = 0
    for first in range(len(incoming.start)):
        in_row = incoming.main_row[first]
        node = target[in_row]
        start = find_lower_bound(outgoing.first_clock, offsets[node], offsets[node + 1], incoming.first_clock[first])
        for second in range(start, min(start + _MAX_CANDIDATE_BATCHES, offsets[node + 1])):
            fee = incoming.log_total[first] - outgoing.log_total[second]
            if fee > _MAX_FEE or fee < -_MAX_INCREASE:
                continue
            out_row, delay = outgoing.main_row[second], outgoing.mean_clock[second] - incoming.mean_clock[first]
            if delay < 0 or target[out_row] == source[in_row] or currency[out_row] != currency[in_row]:
                continue
            delay += (incoming.span[first] + outgoing.span[second]) / 4
            ratio = compute_gap_density(delay, resolution[in_row] + _MIN_DELAY_SCALE, _DELAY_SCALE)
            ratio *= compute_gap_density(abs(fee), _MIN_FEE_SCALE, _MAX_FEE_SCALE)
            ratio *= _INCREASE_PROBABILITY if fee < -1e-9 else 1 - _INCREASE_PROBABILITY
            log_ratio = np.log(ratio / amount_density[out_row]) + incoming.term[first] + outgoing.term[second]
            pair_term = (incoming.pair_term[first] + outgoing.pair_term[second]) / 2
            if log_ratio + pair_term < _MIN_GAIN:
                continue
            log_ratio -= _compute_log_habit(payments, log_amount, target, node, out_row, amount_density[out_row])
            if log_ratio + pair_term < _MIN_GAIN:
                continue
            if count < batches.shape[1]:
                row_count = (
                    incoming.stop[first] - incoming.start[first] + outgoing.stop[second] - outgoing.start[second]
                )
                batches[0, count], batches[1, count] = first, second
                # A whole split payment goes before a chance match of two parts, and one round before several at once.
                overlaps = incoming.first_clock[first] + incoming.span[first] > outgoing.first_clock[second] + 1e-12
                values[0, count] = log_ratio + pair_term + (-1 if overlaps else 1) * np.log(row_count)
                values[1, count], values[2, count] = log_ratio, delay
            count += 1
    return count


@jit_internal
def _compute_log_habit(
    payments: RowIndex, log_amount: np.ndarray, target: np.ndarray, node: int, row: int, density: float
) -> float:
    """Return how much the payments of `node` to other payees raise the log of `density` at the amount of `row`."""
    low, high = payments.offsets[node], payments.offsets[node + 1]
    other_count, similar_count = 0, 0
    for index in range(low, high, 1 + (high - low) // _MAX_SAMPLED_PAYMENTS):
        other_row = payments.rows[index]
        if target[other_row] != target[row]:
            other_count += 1
            similar_count += abs(log_amount[other_row] - log_amount[row]) < _AMOUNT_BANDWIDTH
    prior_count = 3 + other_count / 2
    own_density = similar_count / (2 * _AMOUNT_BANDWIDTH)
    return max(np.log((prior_count + own_density / density) / (prior_count + other_count)), 0.0)


@jit
def _select_disjoint_relays(members: np.ndarray, ranges: np.ndarray, relay_by_row: np.ndarray) -> np.ndarray:
    """Return the mask of the relays that share no row with an earlier selected one, and fill `relay_by_row`.

    `ranges` is (4, relay count): the start and stop in `members` of the incoming batch, and those of the outgoing one.
    """
    is_selected, count = np.ones(ranges.shape[1], np.bool_), 0
    for relay in range(ranges.shape[1]):
        for side in range(2):
            for index in range(ranges[2 * side, relay], ranges[2 * side + 1, relay]):
                is_selected[relay] &= relay_by_row[side, members[index]] < 0
        if is_selected[relay]:
            for side in range(2):
                for index in range(ranges[2 * side, relay], ranges[2 * side + 1, relay]):
                    relay_by_row[side, members[index]] = count
            count += 1
    return is_selected
