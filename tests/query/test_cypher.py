import random
from itertools import permutations

import numpy as np
import pytest

from oddgraph._core.errors import InputError
from oddgraph.query.clauses import evaluate_clause
from oddgraph.query.conditions import compile_conditions
from oddgraph.query.parsing import parse_shape
from oddgraph.query.shape import QueryEdge
from tests.query.sample_graph import compile_pattern, is_satisfied
from tests.search import cases
from tests.search.random_conditions import ConditionGenerator


def test_query_nodes_are_numbered_in_source_order():
    (shape,) = parse_shape("match p = (b)<-[x]-(a)--(), // a comment\n (a)<-->(c) MATCH (c)-->(b) RETURN a.id AS n, p;")
    assert shape.roles == ("b", "a", "node 3", "c")
    assert shape.edges == (QueryEdge(1, 0, True), QueryEdge(1, 2, False), QueryEdge(1, 3, False), QueryEdge(3, 0, True))


@pytest.mark.parametrize(
    ("pattern", "expected_nodes"),
    [
        ("(a:Company)", [0]),
        ("(a:Company|`Shell co`)", [0, 2]),
        ("(:Person)", [1]),
        ("(a) WHERE NOT a:Company", [1, 2]),
        ("(a {country: 'UK', closed: true})", [0]),
        ("(a WHERE a.Country <> 'UK')", [1, 2]),
        ("(a) WHERE a.country IS NULL", [3]),
        ("(a) WHERE NOT a.country = 'UK'", [1, 2]),
        ("(a) WHERE a.country NOT IN ['UK', \"FR\"]", [1]),
        ("(a) WHERE NOT a.country IN ['UK', null]", []),
        ("(a) WHERE NOT a.country IN []", [0, 1, 2, 3]),
        ("(a) WHERE a.country = 'FR' OR a.closed AND a.category = 'Person'", [2]),
        ("(a) WHERE a.closed OR a.id = 'C'", [0, 3]),
        ("(a) WHERE a.closed = 0", [1, 2]),
        ("(a) WHERE a.id = 007", [0]),
        ("(a) WHERE id(a) IN [7, 8]", [1]),
        ("(a) WHERE a.account = 'B' OR a.type = 'Person'", [1, 2]),
        (f"(a) WHERE a.card = {2**60 + 1}", [1]),
        (f"(a) WHERE a.card IN ['{2**60 + 1}']", [1]),
        ("(a) WHERE toLower(a.country) STARTS WITH 'uk' AND size(a.country) = 3", [1]),
        ("(a) WHERE a.country =~ 'U.|F'", [0]),
        ("(a) WHERE a.all_null > 3 OR a.all_null CONTAINS 'x' OR a.all_null IN [1]", []),
        ("(a) WHERE 1 + 2 * 3 = 7 AND 7 / 2 = 3 AND -7 % 3 = -1 AND 1 / 0 IS NULL", [0, 1, 2, 3]),
        ("(a) WHERE toLower(a.country) = toLower('Country')", []),
        ("(a) WHERE false", []),
    ],
)
def test_node_condition_selects_expected_nodes(pattern, expected_nodes):
    conditions = compile_pattern(pattern)
    assert [node for node in range(4) if is_satisfied(conditions, [node], [])] == expected_nodes


@pytest.mark.parametrize(
    ("condition", "expected_edges"),
    [
        ("x.`Amount Paid` > 90", [0, 2]),
        ("90 <= x.amount < 1e2", [1, 2]),
        ("x.amount IN [90, 95.0]", [1, 2]),
        ("x.port = 443", [0]),
        ("x.port < 1024", [0, 1]),
        ("x.port ENDS WITH 80", [1, 2]),
        ("type(x) = 'it\\'s'", [3]),
        ("x:cash|wire AND x.from <> 'B'", [0, 1]),
        ("x.time >= '2024-01-02'", [1, 2]),
        ("x.time > '2024-01-02 12:00'", [2]),
        ("x.time = '2024-01-02'", [1]),
        ("x.time <= '2024-01-02'", [0, 1]),
        ("x.time > '2024-01-02'", [2]),
        ("x.time IN ['2024-01-02', '2024-02-10']", [1, 2]),
        ("x.time = datetime('2024-01-02T14:00+02:00')", [1]),
        ("date(x.time) = date('2024-01-01')", [0]),
        ("x.timestamp.hour < 6 AND x.time.dayOfWeek = 1", [0]),
        ("x.time + duration({days: 1, hours: 9}) = '2024-01-02 12:00'", [0]),
        ("x.time - date('2024-01-01') > duration('P1DT11H')", [1, 2]),
    ],
)
def test_edge_condition_selects_expected_edges(condition, expected_edges):
    conditions = compile_pattern(f"(a)-[x]->(b) WHERE {condition}")
    assert [edge for edge in range(4) if is_satisfied(conditions, [0, 1], [edge])] == expected_edges


@pytest.mark.parametrize(
    ("condition", "expected_pairs"),
    [
        ("a.card = b.card", [(0, 2), (2, 0)]),
        ("a.country STARTS WITH b.country", [(1, 0)]),
        ("a.country > b.country AND a <> b", [(0, 2), (1, 0), (1, 2)]),
        ("a.id IN [b.id, 'C'] AND b.closed", [(3, 0)]),
        ("y.time > x.time AND y.time - x.time < '2d'", [(0, 1)]),
        ("y.amount >= 0.8 * x.amount", [(0, 1), (1, 0)]),
        ("NOT y.amount > x.amount", [(0, 1)]),
        ("x.amount + y.amount > 150", [(0, 1), (1, 0)]),
        ("y.amount / x.amount < 1 OR y.currency = 'USD' AND x.amount = 90", [(0, 1), (1, 2)]),
    ],
)
def test_multi_variable_condition_selects_expected_pairs_within_one_currency(condition, expected_pairs):
    conditions = compile_pattern(f"(a)-[x]->(b)-[y]->(c) WHERE {condition}")
    assert [pair for pair in permutations(range(4), 2) if is_satisfied(conditions, [*pair, 0], pair)] == expected_pairs


def test_conditions_compile_to_masks_and_clauses_that_hold_for_edited_edges():
    conditions = compile_pattern(
        "(a:Person)-[x]->(b:Person)-[y]->(c) WHERE x.amount > 0 AND (c.closed AND y.time < x.time)"
    )
    assert conditions.node_masks[0] is conditions.node_masks[1] is not conditions.node_masks[2]
    assert (conditions.clause_nodes, conditions.clause_edges, conditions.edge_masks[1]) == (((),), ((0, 1),), None)
    nodes, stack = np.arange(3), np.empty(9)
    results = [evaluate_clause(conditions.clauses, 0, nodes, np.array([0, edge]), stack) for edge in (1, -1)]
    assert results == [False, True]


@pytest.mark.slow
def test_random_conditions_agree_with_reference_evaluator():
    expected_results = []
    for seed in range(300):
        rng = random.Random(seed)
        graph = cases.make_attributed_graph(rng, 8, [(0, 1)] * 8)
        text, reference = ConditionGenerator(rng, graph, 3, 2).generate_condition(depth=3)
        conditions = compile_conditions(graph, parse_shape(f"(n0)-[e0]->(n1)-[e1]->(n2) WHERE {text}")[0])
        for _ in range(20):
            nodes, edges = rng.sample(range(8), 3), rng.sample(range(8), 2)
            expected_results.append(reference.predicate(nodes, edges))
            assert is_satisfied(conditions, nodes, edges) == (expected_results[-1] is True), (seed, text, nodes, edges)
    assert min(map(expected_results.count, (True, False, None))) > 200


@pytest.mark.parametrize(
    ("before", "after", "hint"),
    [
        ("(a)-", ">(b)", "Write -->"),
        ("(a)<-", "(b)", "Write <--"),
        ("(a)-", "(b)", "Write --"),
        ("(a)-->", "b", "round brackets"),
        ("(a)-->", "", "round brackets"),
        ("(a)-->(b", "", r"closing \)"),
        ("(a)-[x", "->(b)", r"closing \]"),
        ("(a)-->(b)", ")", "closes nothing"),
        ("(a)-[", "*1..3]->(b)", "chain:2..5"),
        ("(a) ", "(b)", "comma"),
        ("(a {country ", "= 'UK'})", "name: value"),
        ("(a)-->(b) ", "WERE a.closed", "Did you mean WHERE"),
        ("(a)-->(b) ", "LIMIT 3", "--top"),
        ("(a)-->(b) RETURN a ", "ORDER BY a.card", "--top"),
        ("(a)-->(b) ", "OPTIONAL MATCH (b)-->(c)", "--edits"),
        ("(a)-", "->(a)", "two different nodes"),
        ("(a)-[x]->(b)-[", "x]->(c)", "name is taken"),
        ("(a)-[x]->(b), (", "x)", "belongs to an edge"),
        ("(a) WHERE a.card =", "= 1", "Write = "),
        ("(a) WHERE a.card ", "= null", "IS NULL"),
        ("(a) WHERE a.card >", "", "value is missing"),
        ("(a) WHERE a.card > 10", ",000", "without separators"),
        ("(a) WHERE a.closed ", "&& a.card > 1", "Write AND"),
        ("(a) WHERE a.country = ", "'UK", "never closed"),
        ("(a) WHERE a.country = ", "‘UK’", "straight quotes"),
        ("(a) WHERE a.country = ", "UK", "as in 'UK'"),
        ("(a) WHERE a.country IN ", "('UK')", "square brackets"),
        ("(a) WHERE a.country ", "LIKE 'U%'", "STARTS WITH"),
        ("(a) WHERE ", "lower(a.country) = 'uk'", "Did you mean 'toLower'"),
        ("(a)-[x]->(b) WHERE x.Amount ", "Paid > 1", "back quotes"),
        ("(a)-[x]->(b) WHERE x.time - x.time < ", "7d", "as in '7d'"),
        ("(a)-[x]->(b) WHERE ", "amount > 1", "as in x.amount"),
        ("(a)-[x]->(b) WHERE x.amount ", "≥ 1", "Write >="),
        ("(a)-[x]->(b) WHERE x.amount ", "^ 2", "Join conditions"),
        ("(a)-[x]->(b) WHERE x.amount > ", "10_000", "without separators"),
        ("(a)-[x]->(b) WHERE x.amount > 90% ", "* b.card", "0.9 for 90%"),
        ("(a)-[x]->(b) WHERE ", "hour(x.time) < 5", "time.hour"),
        ("(a)-[x]->(b) WHERE duration.between", "(x.time, x.time)", "Subtract the times"),
        ("(a)-->(b) WHERE NOT (b)--", ">(a)", "cannot test for an edge"),
        ("(a)-->(b) RETURN count(", "*)", "none are counted"),
        ("(a)-[x]->(b) RETURN ", "sum(x.amount)", "none are counted"),
        ("(a)-->(b) ", "WITH a, count(b) AS n", "only MATCH, WHERE and RETURN"),
        ("(a)-->", "{1,3}(b)", "chain:2..5"),
        ("(a:", "!Company)", "WHERE NOT a:Company"),
        ("(a:Company", ":Person)", "one type"),
        ("", "'(a)-->(b)'", "Leave out the quotes"),
        ("a", "->b->c", "round brackets"),
    ],
)
def test_syntax_error_shows_offset_and_hint(before, after, hint):
    with pytest.raises(InputError, match=hint) as error:
        parse_shape(before + after)
    assert str(error.value).splitlines()[1:3] == [f"  {before}{after}", f"  {' ' * len(before)}^"]


def test_syntax_error_truncates_and_sanitises_long_line():
    with pytest.raises(InputError, match="line 2, column 2005") as error:
        parse_shape("(a)-->(b),\n" + "()-->" * 400 + "(b)->(\x1b[31m)" + "-->()" * 99)
    assert len(str(error.value)) < 350 and "\x1b" not in str(error.value)


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("(a:Compny)", "Did you mean 'Company'"),
        ("(a) WHERE a.contry = 'UK'", "Did you mean 'country'"),
        ("(a) WHERE a.port = 80", "column of the edges"),
        ("(a) WHERE a.country > 3", "a.country is text where a number is needed"),
        ("(a) WHERE a.card", "true or false is needed"),
        ("(a) WHERE a.country =~ '('", "not a regular expression"),
        ("(a)-[x]->(b) WHERE x.time > 2024-01-31", "'2024-01-31'"),
        ("(a)-[x]->(b) WHERE x.time > '31/01/2024'", "as a date"),
        ("(a)-[x]->(b) WHERE x.time + 7 > x.time", "'7d'"),
        ("(a)-->(b), (c)", "nothing joins 'a' to 'c'"),
        pytest.param("-->".join(["()"] * 513), "from 1 to 512", id="nodes"),
        pytest.param("(a)" + " " * 65536, "64 KiB", id="bytes"),
        pytest.param("(a) WHERE " + "NOT " * 2000 + "a.closed", "nested too deeply", id="negations"),
        pytest.param("(a) WHERE a.card" + "+1" * 2000 + " > 0", "nested too deeply", id="sums"),
        pytest.param("(a) WHERE a.card" + ".hour" * 2000, "nested too deeply", id="fields"),
        pytest.param("(a) WHERE " + "0 < (" * 40 + "a.card" + ") < 1" * 40, "nested too deeply", id="chains"),
        pytest.param("(a) WHERE " + "(" * 5000, "value is missing", id="brackets"),
    ],
)
def test_invalid_pattern_is_rejected(pattern, message):
    with pytest.raises(InputError, match=message):
        compile_pattern(pattern)


@pytest.mark.slow
def test_long_and_deep_conditions_within_limits_are_evaluated():
    assert is_satisfied(compile_pattern("(a) WHERE " + "(" * 3000 + "a.closed" + ")" * 3000), [0], [])
    assert is_satisfied(compile_pattern("(a)--(b) WHERE " + " OR ".join(["a.closed", "b.closed"] * 500)), [1, 0], [0])
    assert is_satisfied(compile_pattern(f"(a) WHERE a.id IN {list(range(3000))}"), [1], [])


def test_exponential_program_from_nested_lists_is_rejected():
    with pytest.raises(InputError, match="nested too deeply"):
        compile_pattern("(a)--(b) WHERE " + "(" * 40 + "a.card = b.card" + ") IN [true, false]" * 40)
