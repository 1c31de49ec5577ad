"""Aggregates one currency of a trace into the few groups and flows of a Sankey diagram.

Column 0 holds the sources, each further column the accounts at one hop count that passed money on, and the last column
the exits. In each column the largest accounts are groups of their own, and the others share one.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import polars as pl

from oddgraph._core import format_count
from oddgraph.results.trace import Trace

_MAX_SINGLE_ACCOUNTS = 3  # in each column but the last
_MAX_SINGLE_EXITS = 8
_MIN_ACCOUNT_SHARE = 0.08  # of the traced total, for an account to be drawn singly
_MIN_EXIT_SHARE = 0.02  # likewise for an exit
_MAX_LATERAL_SHARE = 0.1  # of a single account's amount, in flows that lead to no later column
_POOLED_REASONS = ("max_hops", "min_amount")  # Such money is not at the account, so the account is not named.


class Group(NamedTuple):
    column: int
    node_index: int  # or -1 for the accounts that are not drawn singly
    reason: str = ""  # of an exit


class FlowGraph(NamedTuple):
    headings: list[str]  # one for each column
    labels: dict[Group, str]  # for the groups of several accounts
    flows: dict[tuple[Group, Group], float]  # each leads to a later column
    lateral_amount: float  # the sum of the flows between groups that lead to no later column


def aggregate_flows(trace: Trace, currency_code: int, max_hop_columns: int) -> FlowGraph:
    """Return the groups and flows, with at most `max_hop_columns` columns between the sources and the exits."""
    accounts = trace.accounts.filter(currency_code=currency_code).sort("node_index")
    nodes, hop_counts = accounts["node_index"].to_numpy(), accounts["hop_count"].to_numpy()
    sent = (
        accounts.select(pl.sum_horizontal("traced_out", "below_min_amount", "beyond_max_hops")).to_series().to_numpy()
    )
    edges, amounts = trace.select_transfers(currency_code)
    endpoints = [trace.graph.source[edges], trace.graph.target[edges]][:: -1 if trace.is_backward else 1]
    account_indices = np.empty(trace.graph.n_nodes, np.int32)
    account_indices[nodes] = np.arange(len(nodes))
    sender, receiver = (account_indices[side] for side in endpoints)
    max_hop_count = int(hop_counts[sent > 0].max())
    exit_column = min(max_hop_count, max_hop_columns) + 1
    columns = np.minimum(hop_counts, exit_column - 1)
    is_terminal = (sent == 0) | np.isin(nodes, trace.source_nodes)  # Inflows of these lead directly to their exit.

    is_lateral = ~is_terminal[receiver] & (columns[receiver] <= columns[sender])
    lateral = sum(np.bincount(side[is_lateral], amounts[is_lateral], len(nodes)) for side in (sender, receiver))
    is_eligible = (sent >= _MIN_ACCOUNT_SHARE * accounts["injected"].to_numpy().sum()) & (
        lateral <= _MAX_LATERAL_SHARE * sent
    )
    groups: list[Group] = []
    labels: dict[Group, str] = {}
    account_groups = np.full(len(nodes), -1)
    for column in range(exit_column):
        members = np.flatnonzero((columns == column) & (sent > 0))
        members = members[np.argsort(-sent[members], kind="stable")]
        singles = _select_singles(members, is_eligible[members], _MAX_SINGLE_ACCOUNTS)
        account_groups[members] = len(groups)
        account_groups[singles] = len(groups) + 1 + np.arange(len(singles))
        groups += [Group(column, -1), *(Group(column, int(node)) for node in nodes[singles])]
        labels[Group(column, -1)] = _format_pool(len(members) - len(singles), has_singles=len(singles) > 0)

    exits = trace.exits.filter(currency_code=currency_code)
    exit_groups = _group_exits(exits, exit_column, groups, labels)
    exit_accounts = account_indices[exits["node_index"].to_numpy()]
    is_direct = is_terminal[exit_accounts] & ~exits["reason"].is_in(_POOLED_REASONS).to_numpy()
    inflow_groups = account_groups.copy()
    inflow_groups[exit_accounts[is_direct]] = exit_groups[is_direct]
    table = pl.DataFrame(
        {
            "tail": account_groups[np.concatenate([sender, exit_accounts[~is_direct]])],
            "head": np.concatenate([inflow_groups[receiver], exit_groups[~is_direct]]),
            "amount": np.concatenate([amounts, exits["amount"].to_numpy()[~is_direct]]),
        }
    )
    flows: dict[tuple[Group, Group], float] = defaultdict(float)
    lateral_amount = 0.0
    for tail, head, amount in table.group_by("tail", "head").sum().sort("tail", "head").iter_rows():
        if groups[head].column > groups[tail].column:
            flows[groups[tail], groups[head]] += amount
        elif tail != head:
            lateral_amount += amount
    headings = [
        "Start",
        *(f"Hop {column}" for column in range(1, exit_column)),
        "Origin" if trace.is_backward else "End",
    ]
    if max_hop_count >= exit_column:
        headings[-2] = f"Hops {exit_column - 1} to {max_hop_count}"
    return FlowGraph(headings, labels, dict(flows), lateral_amount)


def _select_singles(members: np.ndarray, is_eligible: np.ndarray, max_count: int) -> np.ndarray:
    """Return the first `max_count` eligible `members`, or all `members` if only one would remain."""
    singles = members[is_eligible][:max_count]
    return members if len(members) - len(singles) == 1 else singles


def _format_pool(account_count: int, has_singles: bool) -> str:
    return format_count(account_count, "other account" if has_singles else "account")


def _group_exits(exits: pl.DataFrame, column: int, groups: list[Group], labels: dict[Group, str]) -> np.ndarray:
    """Append the groups of `exits` to `groups` and `labels`, and return each exit's index in `groups`."""
    exit_groups = np.empty(exits.height, np.int64)
    is_eligible = (
        (exits["share"] >= _MIN_EXIT_SHARE) & ~exits["reason"].is_in((*_POOLED_REASONS, "source"))
    ).to_numpy()
    is_eligible = is_eligible & (np.cumsum(is_eligible) <= _MAX_SINGLE_EXITS)
    for reason in exits["reason"].unique(maintain_order=True):
        members = np.flatnonzero((exits["reason"] == reason).to_numpy())
        is_pooled = reason in _POOLED_REASONS
        singles = members[:0] if is_pooled else _select_singles(members, is_eligible[members], _MAX_SINGLE_EXITS)
        exit_groups[members] = len(groups)
        exit_groups[singles] = len(groups) + 1 + np.arange(len(singles))
        pool = Group(column, -1, reason)
        groups += [pool, *(Group(column, node, reason) for node in exits["node_index"].gather(singles))]
        labels[pool] = "Not followed" if is_pooled else _format_pool(len(members) - len(singles), len(singles) > 0)
    return exit_groups
