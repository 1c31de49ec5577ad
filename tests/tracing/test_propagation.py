"""Compares `trace` with a plain reference in exact arithmetic."""

from collections import defaultdict, deque
from fractions import Fraction

import networkx as nx
import numpy as np
import polars as pl
import pytest

import oddgraph as og
from oddgraph.graph import ColumnRoles
from oddgraph.tracing.ordering import order_tied_rows

pytestmark = pytest.mark.slow  # The first test compiles the kernels.

NODE_COUNT, ROW_COUNT = 12, 120
POLICIES_AND_DIRECTIONS = pytest.mark.parametrize(
    ("policy", "direction"),
    [(policy, direction) for policy in ("proportional", "fifo") for direction in ("forward", "backward")],
)


def generate_rows(rng, times):
    """Return (sender, receiver, time, cents, currency) tuples. The few amounts often empty an account exactly."""
    endpoints = (rng.choice(NODE_COUNT, 2, replace=False).tolist() for _ in times)
    return [
        (*pair, int(time), int(rng.choice([10, 20, 30, 70, 1999])), str(rng.choice(["EUR", "USD"], p=[0.8, 0.2])))
        for pair, time in zip(endpoints, times, strict=True)
    ]


def build_graph(rows):
    source, target, times, cents, currencies = map(np.array, zip(*rows, strict=True))
    return og.Graph(
        pl.int_range(NODE_COUNT, eager=True),
        source.astype(np.int32),
        target.astype(np.int32),
        edge_table=pl.DataFrame({"time": times, "amount": cents / 100, "currency": currencies}),
        roles=ColumnRoles(time="time", amount="amount", currency="currency"),
    )


def reference_order(rows, direction):
    """Yield (row index, sender, receiver) in time order, deferring a row while its sender awaits a tied inflow."""
    step = -1 if direction == "backward" else 1
    remaining = [(index, *rows[index][:2][::step]) for index in sorted(range(len(rows)), key=lambda i: rows[i][2])]
    remaining = remaining[::step]
    while remaining:
        tied = [row for row in remaining if rows[row[0]][2] == rows[remaining[0][0]][2]]
        awaiting = {(receiver, rows[index][4]) for index, _, receiver in tied}
        ready = next(row for row in tied if (row[1], rows[row[0]][4]) not in awaiting)
        remaining.remove(ready)
        yield ready


def withdraw_fifo(queue, amount):
    traced = 0
    while queue and amount:
        taken = min(queue[0][0], amount)
        traced, amount, queue[0][0] = traced + taken * queue[0][1], amount - taken, queue[0][0] - taken
        if not queue[0][0]:
            queue.popleft()
    return traced


def reference_trace(rows, sources, policy, direction, **options):
    """Return the traced amount of each row, the amount of each exit, and each receiver's hop count."""
    balance, held, exits, queues = defaultdict(int), defaultdict(int), defaultdict(int), defaultdict(deque)
    traced_rows, hop_counts, stop_at = {}, {}, options.get("stop_at", ())
    for index, sender_node, receiver_node in reference_order(rows, direction):
        time, amount, currency = rows[index][2], Fraction(rows[index][3], 100), rows[index][4]
        sender, receiver = (sender_node, currency), (receiver_node, currency)
        is_in_period = options.get("start_time", -np.inf) <= time <= options.get("end_time", np.inf)
        traced = withdraw_fifo(queues[sender], amount)
        if policy == "proportional":
            traced = held[sender] * amount / max(balance[sender], amount)
        can_forward = is_in_period and sender_node not in (*sources, *stop_at)
        traced, hop_count = traced * can_forward, hop_counts.get(sender, 0) + 1
        held[sender] -= traced
        if is_in_period and (sender_node in sources or index in options.get("from_rows", ())):
            traced, hop_count = amount, 1
        elif can_forward and options.get("trace_unfunded") and sender in hop_counts:
            traced += max(amount - balance[sender], 0)
        if hop_count > options.get("max_hops", np.inf):
            exits[*sender, "max_hops"], traced = exits[*sender, "max_hops"] + traced, 0
        elif traced < options.get("min_amount", 0):
            exits[*sender, "min_amount"], traced = exits[*sender, "min_amount"] + traced, 0
        if traced:
            traced_rows[index], hop_counts[receiver] = traced, min(hop_count, hop_counts.get(receiver, hop_count))
        balance[sender] = max(balance[sender] - amount, 0)
        balance[receiver], held[receiver] = balance[receiver] + amount, held[receiver] + traced
        queues[receiver].append([amount, traced / amount])
    for (node, currency), amount in held.items():
        exits[node, currency, "source" if node in sources else "stop_at" if node in stop_at else "balance"] += amount
    return traced_rows, {key: amount for key, amount in exits.items() if amount}, hop_counts


def assert_conserved(trace):
    edges = trace.edges_frame()
    assert (edges["traced_amount"] <= edges["amount"]).all() and edges["row"].is_unique().all()
    for frame, column in ((trace.exits_frame(), "amount"), (trace.to_frame(), "traced_balance")):
        sums = frame.filter(pl.col(column) != 0).group_by("currency").agg(pl.sum(column))
        assert dict(sums.rows()) == pytest.approx(trace.totals)
    for column in ("traced_in", "traced_out"):
        assert trace.to_frame()[column].sum() == pytest.approx(edges["traced_amount"].sum())


def assert_matches_reference(rows, sources, policy, direction, **options):
    trace = og.trace(build_graph(rows), sources, policy=policy, direction=direction, **options)
    traced_rows, exits, hop_counts = reference_trace(rows, sources, policy, direction, **options)
    actual_rows = dict(trace.edges_frame().select("row", "traced_amount").rows())
    assert actual_rows == pytest.approx({row: float(amount) for row, amount in traced_rows.items()})
    actual_exits = {
        row[:3]: row[3] for row in trace.exits_frame().select("node", "currency", "reason", "amount").rows()
    }
    assert actual_exits == pytest.approx({key: float(amount) for key, amount in exits.items()})
    for node, currency, hop_count in trace.to_frame().select("node", "currency", "hop_count").rows():
        assert hop_count in (0, hop_counts.get((node, currency))) and (hop_count == 0 or node not in sources)
    assert_conserved(trace)


@POLICIES_AND_DIRECTIONS
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_hops": 2, "min_amount": 0.0371, "stop_at": [5, 6]},
        {"start_time": 30, "end_time": 90},
        {"from_rows": [3, 40, 41, 77], "max_hops": 3},
        {"trace_unfunded": True, "stop_at": [5], "min_amount": 0.0371},
    ],
)
def test_a_trace_equals_the_reference(policy, direction, options):
    for seed in range(12):
        rng = np.random.default_rng(seed)
        sources = [0, 1][: seed % 2 + ("from_rows" not in options)]
        assert_matches_reference(generate_rows(rng, rng.permutation(ROW_COUNT)), sources, policy, direction, **options)


@POLICIES_AND_DIRECTIONS
def test_tied_inflows_precede_outflows(policy, direction):
    for seed in range(15):
        rng = np.random.default_rng(seed)
        ranks = [rng.permutation(NODE_COUNT) for _ in range(6)]  # a topological order for each timestamp
        rows = [
            (*sorted(row[:2], key=ranks[row[2]].__getitem__), *row[2:])
            for row in generate_rows(rng, rng.integers(6, size=ROW_COUNT))
        ]
        if policy == "fifo":  # The order among tied inflows matters, and is defined only if the file order is valid.
            rows.sort(key=lambda row: ranks[row[2]][row[0]])
        assert_matches_reference(rows, [0], policy, direction)


@POLICIES_AND_DIRECTIONS
def test_tied_cycles_conserve_the_amount(policy, direction):
    for seed in range(15):
        rng = np.random.default_rng(seed)
        rows = generate_rows(rng, rng.integers(5, size=ROW_COUNT))
        trace = og.trace(build_graph(rows), [0], policy=policy, direction=direction, stop_at=[3])
        assert_conserved(trace)
        expected_cents = sum(row[3] for row in rows if row[direction == "backward"] == 0)
        assert sum(trace.totals.values()) == pytest.approx(expected_cents / 100)


@pytest.mark.parametrize("policy", ["proportional", "fifo"])
def test_a_tied_cycle_starts_where_the_money_enters_in_any_row_order(policy):
    pairs = [(0, 1), (1, 2), (2, 3), (3, 1), (1, 4), (4, 5), (5, 6), (6, 4), (4, 7)]
    for seed in range(20):
        rows = [(*pairs[index], 0, 100, "EUR") for index in np.random.default_rng(seed).permutation(len(pairs))]
        trace = og.trace(build_graph(rows), [0], policy=policy)
        assert trace.exits_frame().select("node", "amount").rows() == [(7, 1.0)]
        assert any("The order of 6 traced rows is unknown" in note for note in trace.notes)


def test_only_a_cycle_puts_a_tied_outflow_before_an_inflow():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        rows = generate_rows(rng, np.sort(rng.integers(10, size=ROW_COUNT)))
        sender, receiver, times = (np.array(column, np.int32) for column in list(zip(*rows, strict=True))[:3])
        order, blocks = order_tied_rows(times.astype(float), sender, receiver, NODE_COUNT)
        assert sorted(order) == list(range(ROW_COUNT)) and (times[order] == times).all()
        network = nx.DiGraph([((time, tail), (time, head)) for tail, head, time, *_ in rows])
        for index, row in enumerate(order):
            tail, head = (times[row], sender[row]), (times[row], receiver[row])
            assert (blocks[index] >= 0) == nx.has_path(network, head, tail)
            for later_index in np.flatnonzero((times == times[row]) & (receiver[order] == sender[row])):
                assert later_index < index or blocks[later_index] == blocks[index] >= 0
