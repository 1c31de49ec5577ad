"""The identity of cases across runs, and verdicts."""

from dataclasses import replace
from itertools import pairwise

import polars as pl
import pytest

import oddgraph as og
from oddgraph.cases.matches import build_case_match
from oddgraph.cli.main import main
from tests.cases.scanning import ConstantDetector, read_input


def make_chain(nodes, time=0, amount=100.0):
    return [(source, target, time + hop, amount) for hop, (source, target) in enumerate(pairwise(nodes))]


def make_cases(*row_groups, typology="chain"):
    """Return a case for each list of (source, target, time, amount) rows."""
    rows = [row for group in row_groups for row in group]
    graph = og.read_graph(pl.DataFrame(rows, ["source", "target", "time", "amount"], orient="row"))
    cases, start = [], 0
    for group in row_groups:
        roles = dict.fromkeys(graph.locate([node for row in group for node in row[:2]]).tolist(), "hop")
        case = build_case_match(graph, typology, roles, range(start, start + len(group)), 1.0, None, is_directed=True)
        cases.append(replace(case, sentence="A sentence.", total_amount=sum(row[3] for row in group)))
        start += len(group)
    return cases


@pytest.fixture
def store(tmp_path):
    return og.CaseStore(tmp_path / "cases #1?.db")


def record_groups(store, *row_groups, **options):
    return store.record_run(make_cases(*row_groups, **options)).rows()


def test_ids_survive_another_order_of_rows_and_cases(store):
    first, second = make_chain("abcde"), make_chain("vwxyz")
    assert record_groups(store, first, second) == [("C1", "new", "open"), ("C2", "new", "open")]
    assert record_groups(store, second[::-1], first) == [("C2", "unchanged", "open"), ("C1", "unchanged", "open")]


def test_an_id_survives_growth_a_moving_window_and_an_absence(store):
    rounds = [make_chain("abcde", time) for time in (0, 10, 20)]
    record_groups(store, rounds[0])
    assert record_groups(store, rounds[0] + rounds[1] + make_chain("ef", 15)) == [("C1", "changed", "open")]
    assert record_groups(store, rounds[1]) == [("C1", "unchanged", "open")]
    assert store.record_run([]).is_empty()
    assert record_groups(store, rounds[2]) == [("C1", "changed", "open")]


def test_a_merge_keeps_the_confirmed_id_and_a_split_restores_both(store):
    left, right = make_chain("abcd"), make_chain("defgh", 5)
    record_groups(store, left, right)
    store.set_verdict("C1", "confirmed")
    store.set_verdict("C2", "dismissed", note="rent")
    assert record_groups(store, left + right) == [("C1", "changed", "confirmed")]
    assert store.to_frame().select("verdict", "note", "merged_into").row(1) == ("dismissed", "rent", "C1")
    assert record_groups(store, right, left) == [("C2", "unchanged", "dismissed"), ("C1", "unchanged", "confirmed")]


def test_the_smaller_part_of_a_split_inherits_the_verdict(store):
    left, right = make_chain("abc"), make_chain("cdefgh", 5)
    record_groups(store, left + right)
    store.set_verdict("c1", "confirmed")
    assert record_groups(store, left, right) == [("C2", "new", "confirmed"), ("C1", "unchanged", "confirmed")]
    assert store.get_history("C2")["note"].to_list() == ["Split from C1."]


@pytest.mark.parametrize(
    ("rows", "is_hidden"),
    [
        (make_chain("abcde", 30, amount=110.0), True),
        (make_chain("abcde") + make_chain("abcde", 30), False),
        (make_chain("abcxy"), False),
        (make_chain("apqrs"), False),
    ],
    ids=["next month", "twice the money", "new accounts", "another case of one account"],
)
def test_a_dismissed_case_is_hidden_until_it_changes_materially(store, rows, is_hidden):
    record_groups(store, make_chain("abcde"))
    store.set_verdict("C1", "dismissed")
    for _ in range(2):  # recording a change does not make it the dismissed state
        assert store.find_hidden_cases(make_cases(rows)) == [is_hidden]
        case_id = record_groups(store, rows)[0][0]
    store.set_verdict(case_id, "dismissed")
    assert store.find_hidden_cases(make_cases(rows)) == [True]


def test_another_typology_on_the_same_pairs_is_another_case(store):
    record_groups(store, make_chain("ab"), typology="beacon")
    assert record_groups(store, make_chain("ab", 9), typology="port-scan") == [("C2", "new", "open")]


def test_the_target_of_an_attack_takes_no_label(store):
    cases = make_cases(make_chain("ab"), typology="port-scan")
    store.set_verdict(store.record_run(cases)["case_id"][0], "confirmed")
    assert store.get_known(cases[0].graph) == {"a": True}


def test_verdicts_keep_their_history_and_label_nodes(store):
    cases = make_cases(make_chain("abc"), make_chain("cde"), make_chain("xyz"))
    store.record_run(cases)
    for arguments in (("C1", "dismissed", "'); DROP TABLE cases; --"), ("C1", "confirmed"), ("C2", "dismissed")):
        store.set_verdict(*arguments)
    store.set_node_verdict("a", "dismissed", "the victim")
    store.set_node_verdict("closed account", "confirmed")
    reopened = og.CaseStore(store.path)
    assert reopened.get_history("C1").drop("time").rows() == [
        ("dismissed", "'); DROP TABLE cases; --"),
        ("confirmed", ""),
    ]
    assert reopened.get_node_history("a")["note"].to_list() == ["the victim"]
    assert reopened.get_known(cases[0].graph) == {"a": False, "b": True, "c": True, "d": False, "e": False}


@pytest.mark.parametrize(("arguments", "message"), [(("C9", "open"), "no case 'C9'"), (("C1", "dismiss"), "dismissed")])
def test_an_unknown_case_or_verdict_is_rejected(store, arguments, message):
    record_groups(store, make_chain("abc"))
    with pytest.raises(og.InputError, match=message):
        store.set_verdict(*arguments)
    assert store.get_history().is_empty()


@pytest.mark.slow
def test_scan_replaces_a_dismissed_case_by_the_next(store):
    graph = og.read_graph(pl.concat(map(read_input, ("background.csv.gz", "repeated-cycle.csv", "split-chain.csv"))))
    options = {"store": store, "top": 1, "replicates": 0, "detector": ConstantDetector()}
    (first,) = og.scan(graph, **options)
    store.set_verdict(first.case_id, "dismissed")
    cases = og.scan(graph, **options)
    assert cases.to_frame().select("case_id", "status", "verdict").unique().rows() == [("C2", "new", "open")]
    assert any(note.startswith("Left out 1 dismissed case") for note in cases.notes)
    assert [case.verdict for case in og.scan(graph, include_dismissed=True, **options)] == ["dismissed", "open"]


def test_the_command_line_sets_and_exports_verdicts(store, tmp_path, capsys):
    def run_command(*arguments):
        with pytest.raises(SystemExit) as result:
            main(list(map(str, arguments)))
        return result.value.code

    record_groups(store, make_chain("abc"))
    assert run_command("verdict", store.path, "C1", "dismissed", "--note", "=payroll") == 0
    assert run_command("cases", store.path, "--history", "--out", tmp_path / "verdicts.csv") == 0
    assert pl.read_csv(tmp_path / "verdicts.csv").select("case_id", "note").rows() == [("C1", "'=payroll")]
    assert run_command("cases", store.path) == 0
    assert "C1       new     dismissed  =payroll" in capsys.readouterr().out
    assert run_command("cases", tmp_path / "missing.db") == 2
    assert not (tmp_path / "missing.db").exists()
