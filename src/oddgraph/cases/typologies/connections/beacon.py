"""A beacon: one host calls another at regular intervals, with jitter and missed beats, for a long time.

With L the log likelihood ratio of a channel's gaps, N the number of channels tested, n its beats (fewer if it is
short-lived), and m the number of channels that share its routine, itself included,

    evidence = min(L - ln N, 2 ln n, 5 + ln n) / m - ln m

NTP, update checks and monitoring are just as regular, but many hosts share a server, or one server polls many hosts.
"""

import math
from typing import NamedTuple

import numpy as np
import polars as pl

from oddgraph.cases.keys import encode_keys
from oddgraph.cases.ledger import Ledger
from oddgraph.cases.scheme import Scheme
from oddgraph.cases.typologies.base import Candidates, TypologySearch
from oddgraph.cases.typologies.connections.channels import (
    DAY_SECONDS,
    HOUR_SECONDS,
    Channels,
    find_missing_log,
    format_port_clause,
    index_channels,
    limit_evidence,
    measure_resolution,
    measure_span,
    shuffle_times,
)
from oddgraph.cases.typologies.connections.columns import read_log_columns
from oddgraph.options.scan import ScanOptions

_MIN_GAP_COUNT = 4
_SAME_BEAT_SHARE = 0.02  # of a channel's ninth decile of gaps: a shorter gap is a retry within one beat
# Each model is a standard deviation as a share of the period, and the quantile of the gaps that estimates the period.
_JITTER_MODELS = ((0.01, 0.35), (0.05, 0.35), (0.15, 0.5), (0.3, 0.5))
_MISS_PROBABILITY, _OUTLIER_PROBABILITY = 0.2, 0.1
_LASTING_SHARE, _LASTING_SECONDS = 0.25, 6 * HOUR_SECONDS  # either this share of the log or this duration is lasting
_MIN_PERIOD_SECONDS = 15.0  # at most one beat counts in this time
_CALENDAR_SECONDS = 0.9 * DAY_SECONDS  # a period this long is a daily or weekly job
_SIMILAR_PERIOD_RATIO = 1.1
_SCHEDULED_SHARING_COUNT = 4  # added to m on a port that is periodic by design, whose other clients the log may lack
_SIZE_TOLERANCE, _CONSTANT_SIZE_FACTOR = 0.1, 2.0  # a beat counts double if half of the sizes are this near the median


class Rhythms(NamedTuple):
    """Arrays with an entry for each channel that has enough gaps."""

    channel: np.ndarray
    log_ratio: np.ndarray  # of its gaps, under the best of `_JITTER_MODELS`
    period: np.ndarray  # the median gap between beats
    beat_count: np.ndarray


def find_beacons(ledger: Ledger, options: ScanOptions) -> Candidates:
    channels = index_channels(ledger)
    rhythms = fit_rhythms(ledger, channels)
    log_channel_count = math.log(max(len(rhythms.channel), 1))
    is_regular = rhythms.log_ratio > 0
    if ledger.graph.has_datetimes:
        is_regular &= rhythms.period < _CALENDAR_SECONDS
    regular, log_ratio, period, beat_count = (array[is_regular] for array in rhythms)

    duration = period * beat_count
    size_factor = np.where(_has_constant_size(ledger, channels, regular), _CONSTANT_SIZE_FACTOR, 1)
    log_size = np.log(_count_effective_beats(ledger, beat_count, duration) * size_factor)
    strength = limit_evidence(np.minimum(log_ratio - log_channel_count, 2 * log_size), log_size)
    is_scheduled = read_log_columns(ledger.graph).is_scheduled[ledger.edge[channels.first_row[regular]]]
    sharing_count = _count_sharing(channels, regular, period, duration) + _SCHEDULED_SHARING_COUNT * is_scheduled
    evidence = np.minimum(strength, strength / sharing_count) - np.log(sharing_count)
    return Candidates(evidence, lambda index: _build_scheme(ledger, channels, regular[index], beat_count[index]))


def fit_rhythms(ledger: Ledger, channels: Channels) -> Rhythms:
    """Compare each channel's gaps with multiples of its period."""
    rows = channels.by_channel.rows
    channel, gap = channels.of_row[rows], pl.col("gap")
    is_usable = (np.diff(channel) == 0) & (np.diff(channels.by_channel.offsets) > _MIN_GAP_COUNT)[channel[1:]]
    table = (
        pl.DataFrame({"channel": channel[1:][is_usable], "gap": np.diff(ledger.time[rows])[is_usable]})
        .set_sorted("channel")
        .filter(gap > _SAME_BEAT_SHARE * gap.quantile(0.9, "lower").over("channel"))
        .filter(pl.len().over("channel") >= _MIN_GAP_COUNT)
    )
    quantiles = {str(level): gap.quantile(level, "lower") for level in {level for _, level in _JITTER_MODELS}}
    summary = table.group_by("channel", maintain_order=True).agg(pl.len(), **quantiles)
    gaps, counts, resolution = (
        table["gap"].to_numpy(),
        summary["len"].to_numpy().astype(np.int64),
        measure_resolution(ledger),
    )
    owners, log_ratio = np.repeat(np.arange(len(counts)), counts), np.full(len(counts), -np.inf)
    for jitter, level in _JITTER_MODELS:
        periods = summary[str(level)].to_numpy()
        jitters = np.maximum(jitter, resolution / periods)
        sums = np.bincount(owners, compute_gap_log_ratios(gaps / periods[owners], jitters[owners]), len(counts))
        # The period is one of the gaps, whose perfect fit is no evidence.
        log_ratio = np.maximum(log_ratio, sums - np.maximum(compute_gap_log_ratios(np.ones(len(counts)), jitters), 0))
    return Rhythms(
        summary["channel"].to_numpy(), log_ratio - math.log(len(_JITTER_MODELS)), summary["0.5"].to_numpy(), counts + 1
    )


def compute_gap_log_ratios(gaps: np.ndarray, jitters: np.ndarray) -> np.ndarray:
    """Return the log likelihood ratio of each of `gaps`, in periods, given its standard deviation in `jitters`.

    A beacon's gap is normal around a geometric number of periods, or an outlier. The alternative is the exponential
    distribution that suits this gap best, with density 1 / (e * gap), so that a changing rate is no evidence.
    """
    multiples = np.maximum(np.rint(gaps), 1)
    variances = jitters**2 * multiples
    exponents = (multiples - 1) * math.log(_MISS_PROBABILITY) - (gaps - multiples) ** 2 / (2 * variances)
    densities = (1 - _MISS_PROBABILITY) * np.exp(np.maximum(exponents, -50)) / np.sqrt(2 * math.pi * variances)
    return np.log(_OUTLIER_PROBABILITY + (1 - _OUTLIER_PROBABILITY) * densities * math.e * gaps)


def _count_effective_beats(ledger: Ledger, beat_count: np.ndarray, duration: np.ndarray) -> np.ndarray:
    """Return `beat_count`, reduced where the beats cover a short `duration`, or come as fast as a loop's requests."""
    lasting_duration = _LASTING_SHARE * measure_span(ledger)
    if ledger.graph.has_datetimes:
        lasting_duration = min(lasting_duration, _LASTING_SECONDS)
        beat_count = np.minimum(beat_count, duration / _MIN_PERIOD_SECONDS)
    return beat_count * np.minimum(duration / lasting_duration, 1)


def _has_constant_size(ledger: Ledger, channels: Channels, selected: np.ndarray) -> np.ndarray:
    """Return, for each of the ascending channels `selected`, whether most of its rows have about the same size."""
    rows, size = np.flatnonzero(np.isin(channels.of_row, selected, kind="table")), pl.col("size")
    table = pl.DataFrame(
        {"channel": channels.of_row[rows], "size": read_log_columns(ledger.graph).size[ledger.edge[rows]]}
    )
    is_constant = (size - size.median()).abs().median() < _SIZE_TOLERANCE * size.median()
    summary = table.fill_nan(None).group_by("channel").agg(is_constant.fill_null(False)).sort("channel")
    return summary["size"].to_numpy()


def _count_sharing(channels: Channels, regular: np.ndarray, period: np.ndarray, duration: np.ndarray) -> np.ndarray:
    """Return m for each of the channels `regular`. Another channel counts less if its beats cover less time."""
    keys = encode_keys(np.append(channels.source, channels.target), np.tile(channels.port, 2))
    clients, services = np.split(keys, 2)  # the codes of each channel's source with its port, and target with its port
    peer_weights = [
        _sum_similar_periods(channels.source[regular], period, duration),
        _sum_similar_periods(services[regular], period, duration),
        _sum_prevailing(clients, regular, duration),
        _sum_prevailing(services, regular, duration),
    ]
    # A source that is itself called regularly relays a routine, as a time server does. One caller may be a monitor.
    counts, totals = (
        np.bincount(codes, minlength=len(keys))[clients[regular]] for codes in (services[regular], services)
    )
    caller_counts = np.maximum(counts - 1, 0) * counts / np.maximum(totals, 1)
    return 1 + np.max(peer_weights, axis=0) + caller_counts


def _sum_similar_periods(keys: np.ndarray, period: np.ndarray, duration: np.ndarray) -> np.ndarray:
    """Return, for each regular channel, the weight of the others with the same code in `keys` and a similar period."""
    log_period = np.log(period) / math.log(_SIMILAR_PERIOD_RATIO)
    coordinates = keys * (2 * np.abs(log_period).max(initial=0) + 3) + log_period
    order = np.argsort(coordinates)
    cumulative = np.append(0, np.cumsum(duration[order]))
    start, stop = (np.searchsorted(coordinates[order], coordinates + offset) for offset in (-1, 1))
    return np.minimum((cumulative[stop] - cumulative[start]) / duration, stop - start) - 1


def _sum_prevailing(keys: np.ndarray, regular: np.ndarray, duration: np.ndarray) -> np.ndarray:
    """Return, for each of `regular`, the weight of the others with its code, times their share of all with that code.

    `keys` has a code for every channel.
    """
    codes = keys[regular]
    counts = np.bincount(codes)[codes]
    weights = np.minimum(np.bincount(codes, duration)[codes] / duration, counts) - 1
    return weights * (counts - 1) / np.maximum(np.bincount(keys)[codes] - 1, 1)


def _build_scheme(ledger: Ledger, channels: Channels, channel: int, beat_count: int) -> Scheme:
    scope = channels.build_scope(ledger, channel)
    has_retries = len(channels.by_channel.get_rows(channel)) > 1.5 * beat_count
    template = "{nodes[0]} reached {nodes[1]}" + format_port_clause(scope.port)
    template += " in regular bursts" if has_retries else " about every {all.interval}"
    template += ", with {all.rows} {all.period}."
    return Scheme("beacon", {scope.source: "client", scope.target: "server"}, {"beats": (scope,)}, template)


BEACON_SEARCH = TypologySearch(("beacon",), find_beacons, find_missing_log, shuffle_times)
