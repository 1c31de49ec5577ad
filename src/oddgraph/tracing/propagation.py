"""The kernel that applies rows in order, and moves traced funds by the proportional or the FIFO policy.

An account is *activated* when traced funds first reach it: it takes its balance from the index, and its later rows are
set in a bitset of pending rows. Only pending rows are read, so the cost follows the accounts that the funds reach.
"""

from typing import Any, NamedTuple

import numpy as np

from oddgraph._core.arrays import find_lower_bound
from oddgraph._core.jit import jit, jit_internal, jit_no_refcount
from oddgraph.tracing.index import RELATIVE_TOLERANCE, TransferIndex, Transfers, subtract_outflow

SOURCE, SINK = 1, 2  # node roles. A source's outflows are traced in full. Neither role forwards what it receives.
NO_HOP_LIMIT = 2**30
_WORD_BITS = 32

ACCOUNT_DTYPE = np.dtype(
    [
        ("balance", "f8"),
        ("traced_balance", "f8"),
        ("role", "i4"),
        ("hop_count", "i4"),  # the minimum so far, or NO_HOP_LIMIT before the first traced inflow
        ("outflow_count", "i4"),  # of the rows in `traced_out`
        ("account", "i4"),
        ("traced_in", "f8"),
        ("traced_out", "f8"),
        ("outflow_total", "f8"),  # the full amounts of the rows in `traced_out`
        ("injected", "f8"),  # the part of the outflows that starts the trace
        ("unfunded", "f8"),  # the part of the outflows, after the first traced inflow, that exceeded the balance
        ("below_min_amount", "f8"),  # left the account, and was not followed
        ("beyond_max_hops", "f8"),  # likewise
        ("queued", "f8"),  # FIFO: the part of `balance` up to the end of the last traced lot
        ("first_lot", "i4"),  # FIFO: the head of the linked list of traced lots, or -1
        ("last_lot", "i4"),
        ("search_block", "i4"),  # the last cycle block whose depth-first search visited the account
        ("search_parent", "i4"),
        ("search_cursor", "i8"),  # an index into `incident_rows`
    ],
    align=True,
)
# What remains of an inflow with traced funds. `gap` is the untraced amount between the previous lot and this one.
_LOT_DTYPE = np.dtype([("gap", "f8"), ("amount", "f8"), ("traced", "f8"), ("next", "i4")], align=True)


class Parameters(NamedTuple):
    start_row: int
    stop_row: int  # exclusive
    is_fifo: bool
    max_hops: int
    min_amount: float
    trace_unfunded: bool


class _State(NamedTuple):
    """The output arrays are allocated at full capacity and uninitialised, so unused pages are never touched."""

    account_node: np.ndarray  # (account count,) int32
    node_roles: np.ndarray  # (node count,) uint8
    is_seed: np.ndarray  # (row count,) bool: the rows that are traced in full
    pending: np.ndarray  # uint32 bitset of rows
    slots: np.ndarray  # (account count,) int32 indices into `accounts`, or -1 before activation
    accounts: np.ndarray  # ACCOUNT_DTYPE, in activation order
    traced_rows: np.ndarray  # int32
    traced_amounts: np.ndarray  # float64, parallel to `traced_rows`
    lots: np.ndarray  # _LOT_DTYPE, parallel to `traced_rows`; empty unless the policy is FIFO
    block_order: np.ndarray  # int64: the rows of the current cycle block, in the order in which they are applied
    counts: np.ndarray  # (2,) int64: the used lengths of `accounts` and `traced_rows`


class Propagation(NamedTuple):
    accounts: np.ndarray  # ACCOUNT_DTYPE: the sources, and each account that received or injected traced funds
    rows: np.ndarray  # int32: the rows with traced funds, in the order in which they were applied
    traced_amounts: np.ndarray  # float64, parallel to `rows`


def propagate_funds(
    index: TransferIndex, node_roles: np.ndarray, seed_rows: np.ndarray, parameters: Parameters
) -> Propagation:
    """Trace the outflows of the nodes with the role `SOURCE`, and the int64 `seed_rows`."""
    row_count, account_count = len(index.edge), len(index.account_node)
    state = _State(
        account_node=index.account_node,
        node_roles=node_roles,
        is_seed=np.zeros(row_count, bool),
        pending=np.zeros(row_count // _WORD_BITS + 1, np.uint32),
        slots=np.full(account_count, -1, np.int32),
        accounts=np.empty(account_count, ACCOUNT_DTYPE),
        traced_rows=np.empty(row_count, np.int32),
        traced_amounts=np.empty(row_count),
        lots=np.empty(row_count if parameters.is_fifo else 0, _LOT_DTYPE),
        block_order=np.empty(row_count, np.int64),
        counts=np.zeros(2, np.int64),
    )
    state.is_seed[seed_rows] = True
    source_accounts = np.flatnonzero((node_roles == SOURCE)[index.account_node])
    initial_accounts = np.union1d(source_accounts, index.transfers.sender[seed_rows]).astype(np.int32)
    _apply_pending_rows(index.transfers, state, parameters, initial_accounts)
    accounts, traced_count = state.accounts[: state.counts[0]], state.counts[1]
    is_reached = (accounts["traced_in"] > 0) | (accounts["injected"] > 0) | (accounts["role"] == SOURCE)
    accounts = accounts if is_reached.all() else accounts.compress(is_reached)
    return Propagation(accounts, state.traced_rows[:traced_count], state.traced_amounts[:traced_count])


@jit_internal
def _find_incident_index(transfers: Transfers, account: int, row: int) -> int:
    """Return the index in `incident_rows` of the first row of `account` that is not before `row`."""
    return find_lower_bound(transfers.incident_rows, transfers.offsets[account], transfers.offsets[account + 1], row)


@jit_no_refcount
def _activate_account(transfers: Transfers, state: _State, account: int, row: int) -> None:
    """Create the record of `account` as it is before `row`, and mark its rows from there on as pending."""
    slot = state.counts[0]
    state.slots[account], state.counts[0] = slot, slot + 1
    start, stop = _find_incident_index(transfers, account, row), transfers.offsets[account + 1]
    record = state.accounts[slot]
    record["account"], record["role"] = account, state.node_roles[state.account_node[account]]
    record["balance"] = transfers.prior_balance[start] if start < stop else 0.0
    record["traced_balance"] = record["traced_in"] = record["traced_out"] = record["outflow_total"] = record[
        "unfunded"
    ] = 0.0
    record["injected"] = record["below_min_amount"] = record["beyond_max_hops"] = record["queued"] = 0.0
    record["hop_count"], record["outflow_count"] = NO_HOP_LIMIT, 0
    record["first_lot"] = record["search_block"] = -1
    for index in range(start, stop):
        later_row = np.uint32(transfers.incident_rows[index])
        state.pending[later_row // _WORD_BITS] |= 1 << (later_row % _WORD_BITS)


@jit_internal
def _append_lot(record: Any, lots: np.ndarray, lot_index: int, amount: float, traced: float) -> None:
    """Append an inflow to the FIFO queue of the account `record`, whose balance does not include it yet."""
    lot = lots[lot_index]
    lot["gap"] = max(record["balance"] - record["queued"], 0.0)
    lot["amount"], lot["traced"], lot["next"] = amount, traced, -1
    if record["first_lot"] < 0:
        record["first_lot"] = lot_index
    else:
        lots[record["last_lot"]]["next"] = lot_index
    record["last_lot"], record["queued"] = lot_index, record["balance"] + amount


@jit_internal
def _consume_lots(record: Any, lots: np.ndarray, amount: float) -> float:
    """Remove `amount` from the front of the FIFO queue of the account `record`, and return its traced part."""
    unmatched, traced, tolerance = amount, 0.0, RELATIVE_TOLERANCE * record["balance"]
    while record["first_lot"] >= 0:
        lot = lots[record["first_lot"]]
        if unmatched <= lot["gap"] + (tolerance if unmatched < amount or lot["gap"] > tolerance else 0.0):
            lot["gap"] = max(lot["gap"] - unmatched, 0.0)
            break
        unmatched -= lot["gap"]
        if unmatched < lot["amount"] - tolerance:
            part = lot["traced"] * (unmatched / lot["amount"])
            lot["gap"], lot["amount"], lot["traced"] = 0.0, lot["amount"] - unmatched, lot["traced"] - part
            traced += part
            break
        unmatched, traced = max(unmatched - lot["amount"], 0.0), traced + lot["traced"]
        record["first_lot"] = lot["next"]
    record["queued"] = max(record["queued"] - amount, 0.0) if record["first_lot"] >= 0 else 0.0
    return traced if record["first_lot"] >= 0 else record["traced_balance"]


@jit_internal
def _withdraw_funds(
    record: Any, lots: np.ndarray, parameters: Parameters, amount: float, is_seed: bool
) -> tuple[float, int]:
    """Apply an outflow to the account `record`. Return its traced amount, 0 if that is not followed, and its hop."""
    traced, hop_count = 0.0, record["hop_count"] + 1
    balance = subtract_outflow(record["balance"], amount)
    if record["traced_balance"] > 0 and record["role"] == 0:
        if parameters.is_fifo:
            traced = min(_consume_lots(record, lots, amount), record["traced_balance"])
        else:
            traced = record["traced_balance"] * (amount / record["balance"] if balance > 0 else 1.0)
        record["traced_balance"] -= traced
        traced = min(traced, amount)  # Only rounding error can exceed it.
    unfunded, record["balance"] = subtract_outflow(amount, record["balance"]), balance
    if is_seed or record["role"] == SOURCE:
        record["injected"] += amount - traced
        traced, hop_count = amount, 1
    elif unfunded > 0 and record["role"] == 0 and record["hop_count"] < NO_HOP_LIMIT:
        record["unfunded"] += unfunded
        traced = min(traced + unfunded, amount) if parameters.trace_unfunded else traced
    if hop_count > parameters.max_hops:
        record["beyond_max_hops"] += traced
    elif traced < parameters.min_amount:
        record["below_min_amount"] += traced
    elif traced > 0:
        record["traced_out"] += traced
        record["outflow_total"] += amount
        record["outflow_count"] += 1
        return traced, hop_count
    return 0.0, hop_count


@jit_internal
def _apply_row(transfers: Transfers, state: _State, parameters: Parameters, row: int) -> None:
    amount, sender_slot, receiver = transfers.amount[row], state.slots[transfers.sender[row]], transfers.receiver[row]
    traced, hop_count = 0.0, 0
    if sender_slot >= 0:
        sender_record = state.accounts[sender_slot]
        traced, hop_count = _withdraw_funds(sender_record, state.lots, parameters, amount, state.is_seed[row])
    if state.slots[receiver] < 0:
        if traced == 0:
            return
        _activate_account(transfers, state, receiver, row)
    record = state.accounts[state.slots[receiver]]
    if traced > 0:
        output_index = state.counts[1]
        state.traced_rows[output_index], state.traced_amounts[output_index] = row, traced
        state.counts[1] += 1
        record["traced_in"] += traced
        record["traced_balance"] += traced
        record["hop_count"] = min(record["hop_count"], hop_count)
        if parameters.is_fifo:
            _append_lot(record, state.lots, output_index, amount, traced)
    record["balance"] += amount


@jit_internal
def _select_block_root(transfers: Transfers, state: _State, start: int, stop: int) -> int:
    """Return the sender of the first row in [start, stop) that is traced in full.

    Without one, return the sender with the largest traced balance, or -1 if no sender can forward traced funds.
    """
    root, max_balance = -1, 0.0
    for row in range(start, stop):
        sender = transfers.sender[row]
        if state.slots[sender] >= 0:
            record = state.accounts[state.slots[sender]]
            if state.is_seed[row] or record["role"] == SOURCE:
                return sender
            if record["role"] == 0 and record["traced_balance"] > max_balance:
                root, max_balance = sender, record["traced_balance"]
    return root


@jit_no_refcount
def _order_cycle_block(transfers: Transfers, state: _State, start: int, stop: int) -> None:
    """Fill `block_order` with the rows [start, stop) of a cycle block, breaking its cycles where traced funds enter.

    The senders are in reverse postorder of a depth-first search from the root, so only a row that closes a cycle comes
    after its receiver's outflows. A block without traced funds keeps its order.
    """
    account, parent, write_index = _select_block_root(transfers, state, start, stop), -1, stop - start
    for row in range(start, stop):
        state.block_order[row - start] = row
        if account >= 0 and state.slots[transfers.sender[row]] < 0:
            _activate_account(transfers, state, transfers.sender[row], start)
    while account >= 0:
        record = state.accounts[state.slots[account]]
        if record["search_block"] != start:
            record["search_block"], record["search_parent"] = start, parent
            record["search_cursor"] = _find_incident_index(transfers, account, start)
        cursor = record["search_cursor"]
        if cursor < transfers.offsets[account + 1] and transfers.incident_rows[cursor] < stop:
            record["search_cursor"] += 1
            receiver = transfers.receiver[transfers.incident_rows[cursor]]
            if state.accounts[state.slots[receiver]]["search_block"] != start:
                account, parent = receiver, account
            continue
        for index in range(cursor - 1, _find_incident_index(transfers, account, start) - 1, -1):
            if transfers.sender[transfers.incident_rows[index]] == account:
                write_index -= 1
                state.block_order[write_index] = transfers.incident_rows[index]
        account = record["search_parent"]


@jit
def _apply_pending_rows(transfers: Transfers, state: _State, parameters: Parameters, initial: np.ndarray) -> None:
    """Activate the int32 accounts `initial`, and apply every pending row in the range of `parameters`."""
    row, blocks = parameters.start_row, transfers.cycle_block
    for account in initial:
        _activate_account(transfers, state, account, row)
    while row < parameters.stop_row:
        remaining_bits = np.int64(state.pending[row // _WORD_BITS]) >> (row % _WORD_BITS)
        if not remaining_bits & 1:
            row += 1 if remaining_bits else _WORD_BITS - row % _WORD_BITS
            continue
        start, stop = row, row + 1
        state.block_order[0] = row
        if blocks[row] >= 0:
            while start > 0 and blocks[start - 1] == blocks[row]:
                start -= 1
            while stop < len(blocks) and blocks[stop] == blocks[row]:
                stop += 1
            _order_cycle_block(transfers, state, start, stop)
        for index in range(stop - start):
            _apply_row(transfers, state, parameters, state.block_order[index])
        row = stop
