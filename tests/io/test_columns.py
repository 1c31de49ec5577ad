"""Column roles: labels, currencies and display names, and which columns are excluded from detectors."""

import pytest

import oddgraph as og

EDGES = "source,target,amount\na,b,1\nb,c,2\nc,d,3\n"
TRANSFERS = "tx_id,amount,from,to,currency,is_sar,memo\n01,10,a,b,EUR,1,x\n02,20,b,c,usd,0,y\n03,30,c,a,USD,0,z\n"


def test_labels_and_suspected_labels_are_excluded_from_the_tables(read_tables):
    nodes = "nodeid,known,balance,fraudStep,alert_id,cases,p\na,yes,1,5,7,3,0.5\nb,No,2,-1,,4,0.1\nc,,3,-1,,0,1\n"
    graph = read_tables(EDGES, nodes, label="Known", ignore=["balance", "amount"])
    assert graph.labels.tolist() == [1, 0, -1, -1]
    assert (graph.node_table.columns, graph.edge_table.columns, graph.amounts) == (["cases", "p"], [], None)
    assert any("Withheld" in note and "fraudStep, alert_id" in note for note in graph.notes)
    with pytest.raises(og.InputError, match="label, an ID or ignored"):
        graph.get_node_values("known")


def test_include_restores_a_withheld_column(read_tables):
    nodes = "id;fraud_score\na;0,5\nb;0,25\n"
    assert read_tables(EDGES, nodes).get_node_values("fraud_score")[:2].tolist() == [0.5, 0.25]
    assert read_tables(EDGES, nodes, include="fraud_score").node_table.columns == ["fraud_score"]


def test_text_in_an_evidence_column_is_rejected(read_tables):
    with pytest.raises(og.InputError, match="'low' in row 0"):
        read_tables(EDGES, "id,p\na,low\nb,high\n").get_node_values("p")


def test_edge_label_applies_to_both_endpoints(read_tables):
    assert read_tables(TRANSFERS, label="is_sar").labels.tolist() == [1, 1, 0]


@pytest.mark.parametrize("content", ["a,+1\nc,-1\nz,-1\n", "Who;What\naccount;status\na;1e0\nc;-1,0\ny;1\nTotal;1\n"])
def test_partial_label_list(read_tables, get_error_message, write_file, content):
    path = write_file(content, "labels.csv")
    assert "--positive" in get_error_message(EDGES, labels=path)
    assert "no label is '2'" in get_error_message(EDGES, labels=path, positive=2)
    assert read_tables(EDGES, labels=path, positive=-1).labels.tolist() == [0, 0, 1, 0]
    graph = read_tables(EDGES, labels=path, positive="-1", unlisted="unknown")
    assert graph.labels.tolist() == [0, -1, 1, -1]
    assert path.resolve() in graph.files


def test_list_of_ids_marks_the_anomalous_nodes(read_tables, get_error_message, write_file):
    for labels in (write_file("b\nd\n", "anomalous.txt"), ["b", "d"], {"b": True, "d": True, "a": False}):
        assert read_tables(EDGES, labels=labels).labels.tolist() == [0, 1, 0, 1]
    assert "None of the IDs" in get_error_message(EDGES, labels=["x"])
    assert "two labels" in get_error_message(EDGES, labels=write_file("a,1\na,0\n", "labels.csv"))


def test_currencies_stay_separate_without_rates(read_tables):
    assert read_tables(TRANSFERS).currencies.tolist() == [0, 1, 1]
    assert any("compared only within" in note for note in read_tables(TRANSFERS).notes)
    graph = read_tables("source,target,amount\na,b,€5\nb,c,6 USD\nc,a,EUR 7\n")
    assert (graph.amounts.tolist(), graph.currencies.tolist()) == ([5, 6, 7], [0, 1, 0])


@pytest.mark.parametrize("content", ["currency,rate\nEUR,1\nUSD,0.5\n", "eur;1\nUSD;0,5\n", None])
def test_rates_convert_amounts_and_keep_the_original_for_output(read_tables, write_file, content):
    graph = read_tables(
        TRANSFERS, rates=write_file(content, "rates.csv") if content else {"EUR": 1, "USD": 0.5}, ignore="memo"
    )
    assert (graph.amounts.tolist(), graph.currencies) == ([10, 10, 15], None)
    assert graph.edges_frame([2]).to_dicts()[0] == {
        **{"tx_id": "03", "amount": 30, "amount_converted": 15, "from": "c", "to": "a"},
        **{"currency": "usd", "is_sar": 0, "memo": "z"},
    }
    assert graph.edge_table.columns == ["tx_id", "amount", "currency"]


@pytest.mark.parametrize(
    ("edges", "rates", "expected_message"),
    [
        (TRANSFERS, {"EUR": 1}, "no rate for usd"),
        (TRANSFERS, {"EUR": 1, "USD": 0}, "above 0"),
        (TRANSFERS.replace("EUR", ""), {"USD": 1}, "line 2, column 'amount': the amount has no currency"),
        (EDGES, {"EUR": 1}, "--currency"),
    ],
)
def test_inapplicable_rates_are_rejected(get_error_message, edges, rates, expected_message):
    assert expected_message in get_error_message(edges, rates=rates)


def test_two_amount_aliases_are_ambiguous(get_error_message):
    assert "--amount" in get_error_message("source,target,Amount Paid,Amount Received\na,b,1,2\n")


def test_display_names_come_from_either_table(read_tables):
    assert read_tables(EDGES, "id,holder\nb,Bo\n", name="holder").get_names([0, 1]) == ["Bo", None]
    edges = "sender_id,sender_name,receiver_id,receiver_name\n1,Al,2,\n3,Cy,2,Bo\n"
    for options in ({}, {"name": ["sender_name", "receiver_name"]}):
        assert read_tables(edges, **options).get_names(range(3)) == ["Al", "Bo", "Cy"]


def test_requested_column_gets_no_other_role(read_tables):
    graph = read_tables("source,target,value,type\na,b,1,7\n", time="value")
    assert (graph.roles.time, graph.roles.amount, graph.edge_table["type"][0]) == ("value", None, "7")


def test_monetary_attributes_in_mixed_currencies_are_withheld(read_tables):
    graph = read_tables(EDGES, "id,balance,currency,age\na,100,JPY,1\nb,5,EUR,2\n")
    assert graph.node_table.columns == ["currency", "age"]


def test_second_endpoint_is_inferred_from_the_first(read_tables, get_error_message):
    assert read_tables("who,to,x\na,b,c\n", source="who").roles.target == "to"
    assert "--source" in get_error_message("source,target,x\na,b,c\n", ignore="source")


def test_option_for_one_table_does_not_reserve_a_column_of_the_other(read_tables):
    edges, nodes = "district,neighbour,type\n1,2,x\n2,3,y\n", "district,cases,type\n1,3,a\n2,1,b\n3,2,a\n"
    graph = read_tables(edges, nodes, source="district", target="neighbour", node_type="type")
    assert graph.node_ids.tolist() == ["1", "2", "3"]
    assert graph.node_table["cases"].to_list() == [3, 1, 2]
    assert (graph.roles.edge_type, graph.roles.node_type) == ("type", "type")
