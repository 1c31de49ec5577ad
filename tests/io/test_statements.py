"""Statements in each layout give the transfers of the equivalent edge table."""

import numpy as np
import polars as pl
import pytest

import oddgraph as og
from oddgraph.evaluation.payments import simulate_payments

HEADER = "date,account,counterparty,amount\n"


def list_transfers(graph):
    return list(zip(graph.ids_of(graph.source), graph.ids_of(graph.target), graph.amounts.tolist(), strict=True))


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("account,counterparty,amount\nA,X,50\nA,Y,-20\n", {}),
        ("Account No;Counterparty;Paid out (EUR);Paid in (EUR);Balance\nA;X;;50,00;50\nA;Y;20,00;;30\n", {}),
        ("account,counterparty,debit,credit\nA,X,0,50\nA,Y,-20,0\nA,,,\n", {}),
        ("account,counterparty,D/C,amount\nA,X,CR,50\nA,Y,DR,20\n", {}),
        ("account,counterparty,type,amount\nA,X,Credit,50\nA,Y,Debit,-20\n", {}),
        ("Compte;Contrepartie;Débit;Crédit;Solde\nA;X;;50,00;50\nA;Y;20,00;;30\n", {}),
        ("IBAN/BBAN;Tegenrekening IBAN/BBAN;Bedrag\nA;X;+50,00\nA;Y;-20,00\n", {}),
        ("Cuenta;Beneficiario;Tipo;Importe\nA;X;Abono;50\nA;Y;Cargo;20\n", {"counterparty": "Beneficiario"}),
        ("account,counterparty,amount\nA,X,50.00 Cr\nA,Y,20.00 (Dr)\n", {}),
        ("a,b,t,amount\nA,X,P,50\nA,Y,V,20\n", {"account": "a", "counterparty": "b", "direction": "t", "inflow": "P"}),
    ],
)
def test_each_layout_gives_payer_payee_and_positive_amount(read_tables, text, options):
    graph = read_tables(text, **options)
    assert list_transfers(graph) == [("X", "A", 50), ("A", "Y", 20)]
    assert graph.is_external.tolist() == [True, False, True]
    assert graph.edge_table.width == 1
    assert graph.edges_frame([0]).columns == text.split("\n")[0].replace(";", ",").split(",")


def test_each_account_has_its_own_outside_node(read_tables):
    graph = read_tables("account,counterparty,amount\nA,,5\nB,ATM,-7\nA,(outside B),-1\n")
    assert list_transfers(graph) == [("((outside A))", "A", 5), ("B", "((outside B))", 7), ("A", "(outside B)", 1)]
    assert graph.is_outside.sum() == 2
    assert graph.is_external[graph.is_outside].all()


def test_mirrored_rows_count_once_and_keep_their_input_rows(read_tables):
    rows = ["03,B,A,10", "03,A,B,-10", "03,A,B,-10", "05,B,A,10", "20,B,A,10", "21,B,C,-3"]
    graph = read_tables(HEADER + "".join(f"2025-03-{row}\n" for row in rows))
    assert graph.input_rows.tolist() == [1, 2, 4, 5]
    assert graph.edges_frame(range(4))["amount"].to_list() == [-10, -10, 10, -3]


def test_reversed_debit_goes_back(read_tables):
    graph = read_tables("account,counterparty,debit,credit\nA,X,5,\nA,Y,6,\nA,X,-5,\n")
    assert list_transfers(graph) == [("A", "X", 5), ("A", "Y", 6), ("X", "A", 5)]


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("account,counterparty,amount\nA,X,50\nA,Y,20\n", {}, "--direction"),
        ("account,counterparty,t,amount\nA,X,P,50\nA,Y,V,20\n", {"direction": "t"}, "--inflow"),
        ("a,b,amount\nA,X,50\nA,Y,-20\n", {"account": "a"}, "--counterparty"),
        ("a,b,amount\nA,X,50\nA,Y,-20\n", {"account": "a", "target": "b"}, "Leave out --source"),
    ],
)
def test_ambiguous_statement_names_the_option(get_error_message, text, options, expected):
    assert expected in get_error_message(text, **options)


def test_file_without_the_counterparty_column_is_rejected(write_file):
    texts = {"a.csv": "account,counterparty,amount\nA,X,-5\n", "b.csv": "account,to whom,amount\nA,Y,5\n"}
    with pytest.raises(og.InputError, match="Only some files"):
        og.read_graph([write_file(text, name) for name, text in texts.items()])


def test_row_without_parties_is_counted(read_tables):
    graph = read_tables("From,To,amount\nA,B,20\n,,70\nC,A,90\n")
    assert graph.input_rows.tolist() == [0, 2]
    assert "left out 1 row without a source or a target" in graph.notes[1]


def test_statement_without_a_recognised_counterparty_names_the_option(get_error_message):
    text = "Sort Code,Account Number,Description,Debit Amount,Credit Amount\n30-00-00,1234,SHOP,12.50,\n"
    assert "Pass --counterparty" in get_error_message(text)
    assert "--counterparty" in get_error_message("Sort Code,Account Number,Memo,Amount\n30-00-00,1234,SHOP,-5\n")


def test_unnamed_account_is_noted(read_tables):
    assert any("--account" in note for note in read_tables("counterparty,amount\nX,5\nY,-2\n").notes)


def test_german_statement_has_its_time_and_currencies(read_tables):
    header = "Auftragskonto;Buchungsdatum;Valutadatum;Gegenkonto;Betrag;Waehrung\n"
    graph = read_tables(header + "A;03.03.25;03.03.25;X;2.500,00;EUR\nA;14.03.25;15.03.25;Y;-9,00;CHF\n")
    assert (graph.roles.time, graph.roles.currency, graph.has_datetimes) == ("Buchungsdatum", "Waehrung", True)


def test_balances_and_totals_are_not_transfers(read_tables):
    rows = "A,,,1000,Opening balance\nA,Total,10,,fuel\nA,C,,20,Closing balance\nA,Balance b/f,,5,\nA,,10,1020,Total\n"
    graph = read_tables("account,counterparty,debit,credit,text\n" + rows)
    assert list_transfers(graph) == [("A", "Total", 10), ("C", "A", 20)]
    assert "left out 3 rows with a balance or a total" in graph.notes[1]


@pytest.mark.parametrize(("heading", "expected_rows"), [("balance", [0, 1, 2, 4]), ("memo", [0, 1, 2, 3, 4])])
def test_overlapping_exports_count_identified_rows_once(write_file, heading, expected_rows):
    texts = {"1.csv": "A,X,5,5\nA,X,5,5\nA,Y,-2,3\n", "2.csv": "A,Y,-2,3\nA,Y,-2,1\n"}
    paths = [write_file(f"account,counterparty,amount,{heading}\n{rows}", name) for name, rows in texts.items()]
    graph = og.read_graph(paths)
    assert graph.get_input_rows(np.arange(graph.n_edges)).to_list() == expected_rows


@pytest.mark.parametrize(
    ("rows", "expected_count"),
    [
        ("2025-03-03,A,B,-100,1\n2025-03-04,B,A,98,1\n", 1),  # less a fee
        ("2025-03-03,A,B,-100,1\n2025-04-03,B,A,100,1\n", 1),
        ("2025-03-03,A,B,-100,1\n2025-04-03,B,A,777,1\n", 2),
        ("2025-03-03,A,B,-100,1\n2025-03-03,B,A,777,1\n2025-03-03,C,X,5,1\n", 3),
    ],
)
def test_line_numbers_do_not_pair_different_transfers(read_tables, rows, expected_count):
    assert read_tables("date,account,counterparty,amount,id\n" + rows).n_edges == expected_count


def test_counterparties_that_pandas_wrote_as_floats_are_the_accounts(read_tables):
    graph = read_tables("account,counterparty,amount\n10,11.0,5\n11,10.0,-5\n11,,-7\n11,0.0,-1\n")
    assert list_transfers(graph) == [("11", "10", 5), ("11", "(outside 11)", 7), ("11", "(outside 11)", 1)]


def test_printed_iban_is_the_same_account(read_tables):
    rows = "DE89 3704 0044 0532 0130 00,B,-5\nB,DE89370400440532013000,5\n"
    assert list_transfers(read_tables("iban,counterparty,amount\n" + rows)) == [("DE89 3704 0044 0532 0130 00", "B", 5)]


@pytest.fixture(scope="module")
def demo_payments():
    typologies = ("cycle", "fan-in", "scatter-gather")
    return simulate_payments(seed=0, typologies=typologies, one_to_one=True, look_alikes=False)


@pytest.fixture(scope="module")
def demo_graph(demo_payments):
    return og.read_graph(demo_payments.transfers, nodes=demo_payments.accounts)


def list_cases(graph):
    return [(case.typology, case.nodes, list(case.edge_rows), case.score) for case in og.scan(graph, replicates=0)]


@pytest.fixture(scope="module")
def demo_cases(demo_graph):
    return list_cases(demo_graph)


def convert_to_statement(transfers, roles, layout):
    """Return a debit row for each of `transfers`, and then a credit row for each."""
    sides = ((roles.source, roles.target, "D"), (roles.target, roles.source, "C"))
    rows = pl.concat(
        (
            transfers.rename({account: "account", other: "counterparty"}).with_columns(direction=pl.lit(direction))
            for account, other, direction in sides
        ),
        how="diagonal",
    )
    amount, is_credit = pl.col(roles.amount), pl.col("direction") == "C"
    if layout == "signed":
        return rows.with_columns(amount * (2 * is_credit - 1)).drop("direction")
    if layout == "debit and credit":
        rows = rows.with_columns(debit=pl.when(~is_credit).then(amount), credit=pl.when(is_credit).then(amount))
        return rows.drop("direction", roles.amount)
    return rows


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["signed", "debit and credit", "direction"])
def test_demo_as_statements_gives_the_same_graph_and_cases(tmp_path, demo_payments, demo_graph, demo_cases, layout):
    convert_to_statement(demo_payments.transfers, demo_graph.roles, layout).write_csv(path := tmp_path / "rows.csv")
    graph = og.read_graph(path, nodes=demo_payments.accounts)
    assert graph.ids.equals(demo_graph.ids)
    assert list_transfers(graph) == list_transfers(demo_graph)
    assert graph.edge_table.select(demo_graph.edge_table.columns).equals(demo_graph.edge_table)
    assert graph.edge_table.width == demo_graph.edge_table.width
    assert not graph.is_external.any()
    assert len(demo_cases) > 0
    assert list_cases(graph) == demo_cases


@pytest.mark.slow
def test_one_sided_nodes_do_not_lead_the_ranking():
    rng = np.random.default_rng(0)
    accounts, others = rng.integers(0, 100, (2, 3000))
    counterparties = [None if other < 20 else f"X{other}" if other < 24 else f"A{other}" for other in others]
    signs = np.where((others >= 20) & (others < 24), -1, rng.choice([-1, 1], 3000))
    amounts = rng.lognormal(4, 1, 3000) * signs
    graph = og.read_graph({"account": [f"A{n}" for n in accounts], "counterparty": counterparties, "amount": amounts})
    ranking = og.rank(graph)
    assert (ranking.scores[graph.is_outside] == ranking.scores.min()).all()
    reasons = ranking.format_reasons(np.flatnonzero(graph.is_external & ~graph.is_outside))
    assert not any("as active" in reason or "both ways" in reason for reason in reasons)


@pytest.mark.slow
def test_large_payment_from_an_external_account_ranks_the_listed_account():
    rng = np.random.default_rng(0)
    accounts = np.arange(100).repeat(20)
    amounts = rng.lognormal(4, 0.3, 2000) * np.tile([1, -1], 1000)
    amounts[[0, 21]] *= 1000  # from the only payer of A0, and from A1 to no counterparty
    counterparties = [f"X{account}" if amount > 0 else None for account, amount in zip(accounts, amounts, strict=True)]
    graph = og.read_graph({"account": [f"A{n}" for n in accounts], "counterparty": counterparties, "amount": amounts})
    top = og.rank(graph).to_frame().head(2)
    assert set(top["node"]) == {"A0", "A1"}
    assert not top["reason"].str.contains("deals with").any()


@pytest.mark.slow
def test_only_external_payee_is_not_compared_with_payers(read_tables):
    rows = "".join(f"A,X{index},{50 + index}\n" for index in range(8)) + "A,Y,-55\n"
    graph = read_tables("account,counterparty,amount\n" + rows)
    assert not any("receive 0" in reason for reason in og.rank(graph).to_frame()["reason"])
