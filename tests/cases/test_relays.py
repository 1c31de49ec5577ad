"""The relay kernels against a plain transcription of their definition."""

import math
from itertools import combinations_with_replacement, pairwise

import numpy as np
import pytest

from oddgraph.cases.typologies.flows.relays import find_relays
from tests.cases.scanning import make_ledger, make_random_graph

pytestmark = pytest.mark.slow


def compute_density(gap, min_scale, max_scale):
    return (1 / (gap + min_scale) - 1 / (gap + min_scale + max_scale)) / math.log(1 + max_scale / min_scale)


def list_runs(ledger, rows):
    """Yield each slice of `rows` whose gaps are all shorter than the gaps around it, and each single row."""
    gaps = [math.inf, *(ledger.clock[later] - ledger.clock[earlier] for earlier, later in pairwise(rows)), math.inf]
    for first, last in combinations_with_replacement(range(len(rows)), 2):
        if first == last or max(gaps[first + 1 : last + 1]) < min(gaps[first], gaps[last + 1]):
            yield tuple(rows[first : last + 1])


def list_batches(ledger, rows):
    batches = {run for run in list_runs(ledger, rows) if len(set(ledger.pair[list(run)])) > 1}
    for pair in set(ledger.pair[rows]):
        batches.update(list_runs(ledger, [row for row in rows if ledger.pair[row] == pair]))
    return [
        list(batch)
        for batch in batches
        if (ledger.amount[list(batch)] > 0).all() and len(set(ledger.currency[list(batch)])) == 1
    ]


def compute_log_ratio(ledger, incoming, outgoing):
    in_row, out_row = (rows[np.argmax(ledger.amount[rows])] for rows in (incoming, outgoing))
    fee = math.log(ledger.amount[incoming].sum() / ledger.amount[outgoing].sum())
    means = [np.average(ledger.clock[rows], weights=ledger.amount[rows]) for rows in (incoming, outgoing)]
    spans = [np.ptp(ledger.clock[rows]) for rows in (incoming, outgoing)]
    ratio = compute_density(means[1] - means[0] + sum(spans) / 4, ledger.resolution[in_row] + 3e-4, 0.15)
    ratio *= compute_density(abs(fee), 0.02, 0.15) * (0.07 if fee < -1e-9 else 0.93)
    others = ledger.amount[(ledger.source == ledger.source[out_row]) & (ledger.target != ledger.target[out_row])]
    similar_count = sum(amount > 0 and abs(math.log(amount / ledger.amount[out_row])) < 0.35 for amount in others)
    density, prior_count = ledger.amount_density[out_row], 3 + len(others) / 2
    own_density = (prior_count * density + similar_count / 0.7) / (prior_count + len(others))
    log_ratio = math.log(ratio / max(density, own_density))
    for rows, main_row, span in zip((incoming, outgoing), (in_row, out_row), spans, strict=True):
        if len(rows) > 1:
            log_density = math.log(compute_density(span, ledger.resolution[main_row] + 3e-4, 0.15))
            log_ratio += (len(set(ledger.pair[rows])) - 1) * (min(log_density, 2) - 1) - 1
    return log_ratio


@pytest.mark.parametrize("seed", range(12))
def test_each_relay_is_two_batches_with_the_reference_log_ratio(seed):
    ledger = make_ledger(make_random_graph(seed, node_count=25))
    relays = find_relays(ledger)
    assert len(relays.log_ratio) > 3
    for relay, log_ratio in enumerate(relays.log_ratio):
        incoming = np.flatnonzero(relays.relay_at_target == relay).tolist()
        outgoing = np.flatnonzero(relays.relay_at_source == relay).tolist()
        node = ledger.target[incoming[0]]
        assert incoming in list_batches(ledger, np.flatnonzero(ledger.target == node).tolist())
        assert outgoing in list_batches(ledger, np.flatnonzero(ledger.source == node).tolist())
        assert ledger.time[incoming[0]] <= ledger.time[outgoing[0]]
        assert len(set(ledger.currency[incoming + outgoing])) == 1
        assert log_ratio == pytest.approx(compute_log_ratio(ledger, incoming, outgoing))


@pytest.mark.parametrize("seed", range(12))
def test_no_strong_relay_remains_among_the_unused_rows(seed):
    ledger = make_ledger(make_random_graph(seed, node_count=25))
    relays, checked_count = find_relays(ledger), 0
    pair_terms = ledger.pairs.log_ratio[ledger.pair] - np.log(np.bincount(ledger.pair))[ledger.pair]
    for node in range(ledger.graph.n_nodes):
        for incoming in list_batches(ledger, np.flatnonzero(ledger.target == node).tolist()):
            for outgoing in list_batches(ledger, np.flatnonzero(ledger.source == node).tolist()):
                in_row, out_row = (rows[np.argmax(ledger.amount[rows])] for rows in (incoming, outgoing))
                fee = math.log(ledger.amount[incoming].sum() / ledger.amount[outgoing].sum())
                is_feasible = (
                    -0.1 <= fee <= 0.6
                    and ledger.time[incoming[-1]] <= ledger.time[outgoing[0]]
                    and ledger.source[in_row] != ledger.target[out_row]
                    and ledger.currency[in_row] == ledger.currency[out_row]
                )
                if (
                    is_feasible
                    and compute_log_ratio(ledger, incoming, outgoing) + pair_terms[incoming + outgoing].sum() / 2 > -0.9
                ):
                    checked_count += 1
                    assert max(*relays.relay_at_target[incoming], *relays.relay_at_source[outgoing]) >= 0
    assert checked_count
