"""Names the rows of a network as a chain, a cycle, a scatter-gather or a layered flow, and states its claim."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from itertools import pairwise
from statistics import median

import numpy as np

from oddgraph.cases.ledger import Ledger
from oddgraph.cases.scheme import Scheme, Scope
from oddgraph.query import FAMILIES

Pair = tuple[int, int]
ScopeBuilder = Callable[[Iterable[Pair]], tuple[Scope, ...]]

_MIN_SHAPE_SHARE = 0.7  # of the pairs, for a simple shape to stand for a network
_MAX_SIMPLE_PAIRS = 200
_PERIOD_MARGIN = 0.5
_MIN_PARALLEL_RATIO, _MAX_PARALLEL_RATIO = 0.55, 1.05
_MAX_ARRIVAL_RATIO = 1.25  # if more arrives than was sent, the shape omits a source
_MIN_RELATIVE_TOTAL = 0.1  # a pair that carries less than this share of the median pair is incidental

_FANS = ("fan-in", "fan-out")
_CLOSING = " That took {all.rows} {all.period}."
_ARRIVAL = "{received.total}{received.share_of[sent]}"
_TEMPLATES = {  # %s is `_ARRIVAL`
    "chain": "{sent.total} left {sent.sources} along a chain through {relayed.targets}, and %s reached "
    "{received.targets}.",
    "cycle": "{sent.total} left {sent.sources} along a cycle through {relayed.targets}, and %s came back.",
    "scatter-gather": "{sent.sources} sent {sent.total} to {sent.targets}, which sent %s to {received.targets}.",
    "layered": "{sent.sources} sent {sent.total} into a network of {all.nodes}, in which %s reached "
    "{received.targets}.",
}


def describe_network(ledger: Ledger, rows: np.ndarray) -> Scheme:
    """Return the scheme of `rows`, which are ascending. It covers its pairs for the whole period of its rows."""
    rows = _add_unknown_amounts(ledger, rows)
    scheme = _describe_rows(ledger, rows)
    return scheme if scheme.typology in ("chain", "cycle") else _describe_rows(ledger, _add_parallel_rows(ledger, rows))


def _add_unknown_amounts(ledger: Ledger, rows: np.ndarray) -> np.ndarray:
    """Return `rows` with those of their pairs at about that time, if any of these has no amount to relay."""
    start, stop = ledger.find_surrounding_rows(rows, _PERIOD_MARGIN)
    nearby = np.concatenate([ledger.by_pair.get_rows(pair) for pair in np.unique(ledger.pair[rows])])
    nearby = nearby[(nearby >= start) & (nearby < stop)]
    return np.sort(nearby) if np.isnan(ledger.amount[nearby]).any() else rows


def _add_parallel_rows(ledger: Ledger, rows: np.ndarray) -> np.ndarray:
    """Return `rows` with the other rows among their accounts at about that time, and those through one more account.

    Such an account must pass on most of what it receives from the others.
    """
    start, stop = ledger.find_surrounding_rows(rows, _PERIOD_MARGIN)
    nodes, sides = np.union1d(ledger.source[rows], ledger.target[rows]), []
    for index, members in ((ledger.outgoing, ledger.source[rows]), (ledger.incoming, ledger.target[rows])):
        groups = (index.get_rows(node) for node in np.unique(members))
        nearby = np.concatenate([group[slice(*np.searchsorted(group, [start, stop]))] for group in groups])
        sides.append(nearby[ledger.currency[nearby] == ledger.currency[rows[0]]])
    outgoing, incoming = sides
    candidates = np.setdiff1d(np.intersect1d(ledger.target[outgoing], ledger.source[incoming]), nodes)
    added = [rows, outgoing[np.isin(ledger.target[outgoing], nodes)]]
    for node in candidates[:_MAX_SIMPLE_PAIRS]:
        receipts, payments = outgoing[ledger.target[outgoing] == node], incoming[ledger.source[incoming] == node]
        ratio = ledger.amount[payments].sum() / max(ledger.amount[receipts].sum(), 1e-300)
        is_in_order = ledger.time[receipts].min() <= ledger.time[payments].min()
        if is_in_order and _MIN_PARALLEL_RATIO <= ratio <= _MAX_PARALLEL_RATIO:
            added += [receipts, payments]
    return np.unique(np.concatenate(added))


def _describe_rows(ledger: Ledger, rows: np.ndarray) -> Scheme:
    rows = rows[np.lexsort((-ledger.amount[rows], ledger.time[rows]))]  # Money shrinks as it moves, which orders ties.
    totals: dict[Pair, float] = defaultdict(float)  # in the order of each pair's first row
    pairs = list(zip(ledger.source[rows].tolist(), ledger.target[rows].tolist(), strict=True))
    for pair, amount in zip(pairs, np.nan_to_num(ledger.amount[rows]).tolist(), strict=True):
        totals[pair] += amount

    def create_scope_builder(selected: Iterable[Pair]) -> ScopeBuilder:
        is_selected = set(selected)
        times = ledger.time[rows[[pair in is_selected for pair in pairs]]]
        return lambda pairs: tuple(Scope(*pair, times[0], times[-1]) for pair in pairs)

    min_total = _MIN_RELATIVE_TOTAL * median(totals.values())
    main_pairs = [pair for pair, total in totals.items() if total >= min_total]
    if len(totals) <= _MAX_SIMPLE_PAIRS:
        shapes = _find_scatter_gather(main_pairs), _find_walk(main_pairs), _find_parallel_cycles(main_pairs)
        typology, nodes, legs = max(shapes, key=_count_pairs)
        sent, received = (sum(totals[pair] for pair in legs[name]) for name in ("sent", "received"))
        is_dominant = _count_pairs((typology, nodes, legs)) >= _MIN_SHAPE_SHARE * len(main_pairs)
        is_funded = received <= _MAX_ARRIVAL_RATIO * sent or np.isnan(ledger.amount[rows]).any()
        if is_dominant and len(nodes) > 2 and is_funded:
            build_scopes = create_scope_builder(pair for leg in legs.values() for pair in leg)
            roles = dict(zip(nodes, FAMILIES[typology].build_layout(len(nodes))[0], strict=True))
            scopes = {name: build_scopes(leg) for name, leg in legs.items()}
            parts = _FANS if typology == "scatter-gather" else ()
            template = _TEMPLATES[typology] % _ARRIVAL + _CLOSING
            if typology == "cycle" and _count_pairs((typology, nodes, legs)) > len(nodes):
                template = template.replace("a cycle", "several cycles")
            return Scheme(typology, roles, scopes, template, parts=parts)
    return _describe_layers(totals, create_scope_builder(totals))


SimpleShape = tuple[str, list[int], dict[str, list[Pair]]]  # a typology, its nodes in order, and each leg's pairs


def _count_pairs(shape: SimpleShape) -> int:
    return len({pair for leg in shape[2].values() for pair in leg})


def _list_successors(pairs: list[Pair]) -> dict[int, list[int]]:
    successors = defaultdict(list)
    for source, target in pairs:
        successors[source].append(target)
    return successors


def _find_scatter_gather(pairs: list[Pair]) -> SimpleShape:
    """Return the scatter-gather with the most branches, which has no pairs unless there are two."""
    successors = _list_successors(pairs)
    branch_counts = Counter((source, sink) for source, node in pairs for sink in successors[node] if sink != source)
    if max(branch_counts.values(), default=0) < 2:
        return "scatter-gather", [], {}
    source, sink = max(branch_counts, key=branch_counts.__getitem__)
    nodes = [node for node in successors[source] if sink in successors[node]]
    legs = {"sent": [(source, node) for node in nodes], "received": [(node, sink) for node in nodes]}
    return "scatter-gather", [source, *nodes, sink], legs


def _find_walk(pairs: list[Pair]) -> SimpleShape:
    """Return the longest chain or cycle that a greedy walk finds. A cycle counts double."""
    successors = _list_successors(pairs)
    best_walk, best_length = list[int](), 0
    for first_pair in pairs:
        walk = list(first_pair)
        while not (len(walk) > 2 and walk[0] in successors[walk[-1]]):
            if not (candidates := [node for node in successors[walk[-1]] if node not in walk]):
                break
            walk.append(next((node for node in candidates if successors[node]), candidates[0]))
        else:
            walk.append(walk[0])
        if (length := len(walk) * (1 + (walk[0] == walk[-1]))) > best_length:
            best_walk, best_length = walk, length
    hops, is_cycle = list(pairwise(best_walk)), best_walk[0] == best_walk[-1]
    legs = {"sent": hops[:1], "relayed": hops[:-1], "received": hops[-1:]}
    return ("cycle", best_walk[:-1], legs) if is_cycle else ("chain", best_walk, legs)


def _find_parallel_cycles(pairs: list[Pair]) -> SimpleShape:
    """Return all of `pairs` as cycles if every route leads from the first payer back to it, and otherwise no pairs."""
    start, successors = pairs[0][0], _list_successors(pairs)
    onward = [pair for pair in pairs if pair[1] != start]
    nodes, in_degrees = [start], Counter(target for _, target in onward)
    for node in nodes:  # A topological sort, which appends to `nodes` and omits those of any other cycle.
        in_degrees.subtract(successors[node])
        nodes += [target for target in successors[node] if in_degrees[target] == 0]
    if set(nodes) != {node for pair in pairs for node in pair} or not all(successors[node] for node in nodes):
        return "cycle", [], {}
    sent, received = ([pair for pair in pairs if pair[side] == start] for side in (0, 1))
    return "cycle", nodes, {"sent": sent, "relayed": onward, "received": received}


def _describe_layers(totals: dict[Pair, float], build_scopes: ScopeBuilder) -> Scheme:
    """A *source* pays over twice what it receives, and a *sink* receives over twice what it pays."""
    paid, received = defaultdict[int, float](float), defaultdict[int, float](float)
    for (source, target), total in totals.items():
        paid[source] += total
        received[target] += total
    pairs = list(totals)
    sources = {node: paid[node] for node in list(paid) if paid[node] > 2 * received[node]} or {pairs[0][0]: 0}
    sinks = {node: received[node] for node in list(received) if received[node] > 2 * paid[node]} or {pairs[-1][1]: 0}
    sent = [pair for pair in pairs if pair[0] in sources and pair[1] not in sources] or pairs[:1]
    arrived = [pair for pair in pairs if pair[1] in sinks and pair[0] not in sinks] or pairs[-1:]
    roles = dict.fromkeys(sorted(sources, key=lambda node: -sources[node]), "source")
    roles |= {node: "relay" for pair in pairs for node in pair if node not in sources and node not in sinks}
    roles |= {node: "sink" for node in sorted(sinks, key=lambda node: -sinks[node]) if node not in roles}
    legs = {"sent": build_scopes(sent), "received": build_scopes(arrived), "network": build_scopes(pairs)}
    return Scheme("layered", roles, legs, _TEMPLATES["layered"] % _ARRIVAL + _CLOSING, parts=_FANS)
