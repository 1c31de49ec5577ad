"""Lateral movement: a chain of new remote-access connections, each from the host that the previous one reached.

A *hop* is the first row of a channel that is not a habit. With d its delay after the previous hop, on the clock,

    evidence = -ln(ordinary hops like the first) + sum over the later hops of ln(c * f(d) / (rate + s * f(d)))

f is log-uniform, and c is the prior probability of continuing to a target of that class. The rate is the number of the
source's other hops to such targets, plus the share of all sources that have one. s is the share of ordinary hops
that follow another, as replies and forwarded messages do.
"""

import math
from typing import NamedTuple

import numpy as np

from oddgraph._core.jit import jit
from oddgraph.cases.keys import encode_keys
from oddgraph.cases.ledger import MIN_RESOLUTION, Ledger
from oddgraph.cases.scheme import Scheme
from oddgraph.cases.typologies.base import Candidates, TypologySearch
from oddgraph.cases.typologies.connections.channels import (
    DAY_SECONDS,
    HABIT_PERIOD_COUNT,
    PERIOD_COUNT,
    Channels,
    find_missing_log,
    format_port_clause,
    index_channels,
    limit_evidence,
    measure_span,
    shuffle_times,
)
from oddgraph.cases.typologies.connections.columns import Outcome, read_log_columns
from oddgraph.options.scan import ScanOptions
from oddgraph.query.families import FAMILIES

# The classes of targets are those with few, some and many sources on the port, and those with few that never connect
# to anything, such as external sites.
_POPULARITY_BOUNDS = (5, 25)
_CLASS_PRIORS = np.array([0.6, 0.15, 0.1, 0.15])
_PASSIVE_CLASS = 3
_CONTINUATION_PROBABILITY = 0.75
_MAX_DELAY_SECONDS = 2 * DAY_SECONDS
_MAX_PREDECESSORS = 16  # the latest hops into a host that a hop from it may continue
_MAX_HOP_COUNT = 32
_LOG_DELAY_RANGE = -math.log(MIN_RESOLUTION)  # f(d) = 1 / (d * _LOG_DELAY_RANGE)
_MAX_ATTACK_LINK_COUNT = 80  # the links of ten long chains, which do not make following ordinary
_STRONG_LINK_RATIO, _STRONG_LINK_SHARE = 4.0, 0.5  # about this share of prompted hops have this likelihood ratio
_MAX_NAMED_NODES = 8


class Hops(NamedTuple):
    """Arrays with an entry for each hop, in time order."""

    source: np.ndarray
    target: np.ndarray
    time: np.ndarray
    clock: np.ndarray
    resolution: np.ndarray
    start_score: np.ndarray  # the evidence of a chain of this hop alone
    prior: np.ndarray  # c
    rate: np.ndarray


def find_lateral_movement(ledger: Ledger, options: ScanOptions) -> Candidates:
    channels = index_channels(ledger)
    selected, hops = select_hops(ledger, channels)
    scores, predecessors = link_hops(ledger, hops, 0.0)
    if follow_share := _estimate_follow_share(scores, predecessors):
        scores, predecessors = link_hops(ledger, hops, follow_share)
    # A chain ends with a hop that adds evidence, unless a later one adds more.
    is_end = (predecessors >= 0) & (scores > scores[predecessors])
    is_end[predecessors[is_end]] = False
    ends = np.flatnonzero(is_end)

    def build_scheme(index: int) -> Scheme:
        chain = [int(ends[index])]
        while predecessors[chain[-1]] >= 0:
            chain.append(int(predecessors[chain[-1]]))
        return _build_scheme(ledger, channels, selected[chain[::-1]])

    return Candidates(limit_evidence(scores[ends], 2 * np.log(np.maximum(scores[ends] / 2, 1))), build_scheme)


def select_hops(ledger: Ledger, channels: Channels) -> tuple[np.ndarray, Hops]:
    """Return the channels that are hops, in the order of their first rows, and the arrays of those hops."""
    columns, (offsets, rows) = read_log_columns(ledger.graph), channels.by_channel
    outcomes = columns.outcome[ledger.edge[rows]]
    has_access = np.logical_or.reduceat(
        (outcomes != Outcome.REFUSED) & (outcomes != Outcome.LOGIN_FAILED), offsets[:-1]
    )
    periods = ((ledger.time[rows] - ledger.time[0]) / measure_span(ledger) * PERIOD_COUNT).astype(np.int64)
    period_counts = np.bitwise_count(np.bitwise_or.reduceat(1 << periods, offsets[:-1]))
    is_habit = (period_counts >= HABIT_PERIOD_COUNT) & (periods[offsets[:-1]] < HABIT_PERIOD_COUNT)
    selected = np.flatnonzero(columns.is_remote_access[ledger.edge[channels.first_row]] & has_access & ~is_habit)
    selected = selected[np.argsort(channels.first_row[selected])]

    services = encode_keys(channels.target, channels.port)
    classes = np.digitize(np.bincount(services)[services[selected]], _POPULARITY_BOUNDS)
    classes[(classes == 0) & (ledger.pairs.out_degree[channels.target[selected]] == 0)] = _PASSIVE_CLASS
    keys = encode_keys(channels.source[selected], classes)
    own_counts = np.bincount(keys)[keys]
    source_counts = np.bincount(classes, 1 / own_counts)[classes]
    rates = own_counts - 1 + source_counts / np.count_nonzero(ledger.pairs.out_degree)
    priors, first = _CLASS_PRIORS[classes], channels.first_row[selected]
    return selected, Hops(
        channels.source[selected],
        channels.target[selected],
        ledger.time[first],
        ledger.clock[first],
        ledger.resolution[first],
        np.log(priors / (source_counts * own_counts)),
        _CONTINUATION_PROBABILITY * priors,
        rates,
    )


def link_hops(ledger: Ledger, hops: Hops, follow_share: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the evidence of the best chain that ends with each hop, and its previous hop or -1.

    `follow_share` is the share of ordinary hops that are prompted by a hop into their source.
    """
    scores, predecessors = hops.start_score.copy(), np.full(len(hops.time), -1)
    latest, earlier = np.full(ledger.graph.n_nodes, -1), predecessors.copy()
    max_delay = _MAX_DELAY_SECONDS if ledger.graph.has_datetimes else math.inf
    _link_hops(hops, follow_share, max_delay, latest, earlier, scores, predecessors)
    return scores, predecessors


def _estimate_follow_share(scores: np.ndarray, predecessors: np.ndarray) -> float:
    """Return s from the result of `link_hops` with s = 0: the strong links beyond those of chance and of attacks."""
    strong_count = np.count_nonzero(
        (predecessors >= 0) & (scores - scores[predecessors] > math.log(_STRONG_LINK_RATIO))
    )
    chance_count = len(scores) * _CONTINUATION_PROBABILITY / (_STRONG_LINK_RATIO * _LOG_DELAY_RANGE)
    return max(int(strong_count) - chance_count - _MAX_ATTACK_LINK_COUNT, 0) / max(len(scores), 1) / _STRONG_LINK_SHARE


@jit
def _link_hops(
    hops: Hops,
    follow_share: float,
    max_delay: float,
    latest: np.ndarray,
    earlier: np.ndarray,
    scores: np.ndarray,
    predecessors: np.ndarray,
) -> None:
    """Find the best chain that ends with each hop and repeats no host, by dynamic programming.

    Args:
        hops: The hops.
        follow_share: As in `link_hops`.
        max_delay: The longest time between consecutive hops.
        latest: (node count,) of -1. With `earlier`, it becomes a linked list of the hops into each node.
        earlier: (hop count,) of -1.
        scores: A copy of `hops.start_score`. Receives the evidence of each hop's chain.
        predecessors: (hop count,) of -1. Receives the previous hop in that chain.
    """
    listed_count = 0
    for hop in range(len(scores)):
        while hops.time[listed_count] < hops.time[hop]:
            earlier[listed_count] = latest[hops.target[listed_count]]
            latest[hops.target[listed_count]] = listed_count
            listed_count += 1
        previous = latest[hops.source[hop]]
        for _ in range(_MAX_PREDECESSORS):
            if previous < 0 or hops.time[hop] - hops.time[previous] > max_delay:
                break
            delay = hops.clock[hop] - hops.clock[previous] + hops.resolution[hop]
            ordinary = hops.rate[hop] * delay * _LOG_DELAY_RANGE + follow_share
            score = scores[previous] + math.log(hops.prior[hop] / ordinary)
            if score > scores[hop]:
                ancestor, hop_count = previous, 1
                while ancestor >= 0 and hops.source[ancestor] != hops.target[hop]:
                    ancestor, hop_count = predecessors[ancestor], hop_count + 1
                if ancestor < 0 and hop_count <= _MAX_HOP_COUNT:
                    scores[hop], predecessors[hop] = score, previous
            previous = earlier[previous]


def _build_scheme(ledger: Ledger, channels: Channels, chain: np.ndarray) -> Scheme:
    scopes = tuple(channels.build_scope(ledger, channel) for channel in chain)
    nodes = [scopes[0].source, *(scope.target for scope in scopes)]
    roles = dict(zip(nodes, FAMILIES["chain"].build_layout(len(nodes))[0], strict=True))
    labels = [f"{{nodes[{index}]}}" for index in range(len(nodes))]
    template = f"{labels[0]} reached {labels[1]}, which then reached " + ", which reached ".join(
        labels[2:_MAX_NAMED_NODES]
    )
    if len(labels) > _MAX_NAMED_NODES:
        template += f", and so on to {labels[-1]}"
    template += ". The path has {all.nodes} and {all.rows}"
    template += format_port_clause(max(scope.port for scope in scopes)) + " {all.period}."
    return Scheme("lateral-movement", roles, {"hops": scopes}, template, family="chain")


LATERAL_MOVEMENT_SEARCH = TypologySearch(("lateral-movement",), find_lateral_movement, find_missing_log, shuffle_times)
