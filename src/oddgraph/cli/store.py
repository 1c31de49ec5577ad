"""``oddgraph cases`` and ``oddgraph verdict``: list, export and decide the cases of a store."""

import sys
from pathlib import Path

import oddgraph as og
from oddgraph._core.formatting import format_table
from oddgraph._core.output import write_frame
from oddgraph.cli.terminal import get_terminal_width, print_notes, print_result


def run_cases(path: str, *, history: bool, out: str | None) -> None:
    store = _open_store(path)
    frame = store.get_history() if history else store.to_frame()
    if out is not None:
        write_frame(frame, out, (store.path,))
        print_notes([f"Wrote {out}."])
        return
    if not history:
        frame = frame.select("case_id", "status", "verdict", "note", "typology", "summary")
    print_result(*format_table(frame, width=get_terminal_width(sys.stdout)))


def run_verdict(path: str, item_id: str, verdict: str, *, note: str, is_node: bool) -> None:
    store = _open_store(path)
    (store.set_node_verdict if is_node else store.set_verdict)(item_id, verdict, note)
    print_result(f"{item_id} is {verdict}.")


def _open_store(path: str) -> "og.CaseStore":
    if not Path(path).expanduser().is_file():
        raise og.InputError(f"There is no case store {path}. Create one with: oddgraph scan EDGES --store {path}")
    return og.CaseStore(path)
