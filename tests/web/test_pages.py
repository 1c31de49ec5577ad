"""The views, through Flask's test client."""

import re

import numpy as np
import polars as pl
import pytest

import oddgraph as og
from oddgraph.web.access import HOST
from oddgraph.web.server import create_app, open_listener
from oddgraph.web.workspace import Workspace
from tests.web.transfers import make_transfers

pytestmark = pytest.mark.slow

ORIGIN = "http://localhost"


def create_client(edges, store_path, nodes=None, **options):
    graph, store = og.read_graph(edges, nodes), og.CaseStore(store_path)
    cases = og.scan(graph, store=store, include_dismissed=True, top=2, replicates=0, **options)
    workspace = Workspace(cases, store, command="oddgraph", file_hashes={})
    client = create_app(workspace, "secret").test_client()
    assert client.get("/?token=secret").location == "/"
    return client


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    return create_client(make_transfers(), tmp_path_factory.mktemp("store") / "cases.db")


def get_case_ids(client, query=""):
    return re.findall(r'<tr id="(C\d+)"', client.get(f"/?{query}").text)


def post_verdict(client, case_id, verdict, origin=ORIGIN):
    return client.post(
        f"/cases/{case_id}/verdict", data={"verdict": verdict}, headers={"Origin": origin} if origin else {}
    )


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("", ["C1", "C2"]),
        ("typology=cycle", ["C2"]),
        ("status=unchanged", []),
        ("min_amount=5000.01", ["C1"]),
        ("min_amount=5000&max_amount=5000", ["C2"]),
        ("start=2025-02-11", ["C2"]),
        ("end=2025-01-11", ["C1"]),
        ("text=RING0", ["C2"]),
        ("text=mule3", ["C1"]),
    ],
)
def test_queue_filters(client, query, expected):
    assert get_case_ids(client, query) == expected


@pytest.mark.parametrize(
    ("path", "status", "text"),
    [
        ("/?min_amount=1,000", 400, "must be a number"),
        ("/?start=1/2/2025", 400, "YYYY-MM-DD"),
        ("/cases/C99", 404, "no case"),
        ("/node?id=missing", 404, "no node"),
        ("/node/trace?id=a1&policy=lifo", 400, "lifo"),
        ("/node/trace?id=a1&max_hops=1.5", 400, "a whole number"),
        ("/node/trace?id=a1&stop_at=ids.csv", 404, "no node"),
        ("/node/trace?id=ring0&stop_at=ring2&stop_at=&start_time=2025-02-01&min_amount=1", 200, "4,960.00"),
        ("/ranking?list=all&page=999", 200, "of 212"),
        ("/ranking?page=x", 200, "1–50"),
        ("/search?q=zzz", 200, "0 accounts"),
    ],
)
def test_invalid_parameters_are_explained_or_clamped(client, path, status, text):
    response = client.get(path)
    assert response.status_code == status and text in response.text


def test_other_hosts_and_origins_are_rejected(client):
    assert client.get("/?token=secret", headers={"Host": "other.invalid"}).status_code == 403
    assert client.get("/", headers={"Origin": "http://other.invalid"}).status_code == 403
    for origin in ("http://other.invalid", "http://localhost:1", "null", None):
        assert post_verdict(client, "C1", "dismissed", origin).status_code == 403
    assert post_verdict(client, "C1", "unknown").status_code == 400
    assert get_case_ids(client, "verdict=open") == ["C1", "C2"]


def test_a_dismissed_case_returns_when_it_grows_and_a_missing_case_stays_readable(tmp_path):
    post_verdict(create_client(make_transfers(), tmp_path / "cases.db"), "C1", "dismissed")
    client = create_client(make_transfers(mule_count=9), tmp_path / "cases.db", typologies="scatter-gather")
    assert "C1" in get_case_ids(client) and "has grown since" in client.get("/cases/C1").text
    post_verdict(client, "C1", "dismissed")
    assert "C1" not in get_case_ids(client)
    assert get_case_ids(client, "status=earlier&start=2025-02-01") == ["C2"]
    assert "ring0" in client.get("/cases/C2").text and client.get("/cases/C2/export").status_code == 404
    assert client.get("/search?q=c2").location == "/cases/C2"


def test_an_untimed_queue_names_members_and_says_that_cases_are_untested(tmp_path):
    clique = pl.DataFrame([(f"k{a}", f"k{b}") for a in range(7) for b in range(a)], ["from", "to"], orient="row")
    text = create_client(pl.concat([make_transfers()["from", "to"], clique]), tmp_path / "cases.db").get("/").text
    assert re.search(r"k\d, k\d", text) and "no p-values" in text and "A lead" not in text


def test_the_ranking_has_the_same_columns_on_every_page(tmp_path):
    nodes = pl.DataFrame({"id": ["a1", "a2"], "name": ["Acme", "Bolt"]})
    client = create_client(make_transfers(), tmp_path / "cases.db", nodes)
    assert all("<th>Name</th>" in client.get(f"/ranking?page={number}").text for number in range(1, 6))


def test_a_counterparty_of_a_statement_is_marked_as_partly_visible(tmp_path):
    statement = make_transfers()[:6].select("time", account=pl.lit("ours"), counterparty="to", amount=-pl.col("amount"))
    client = create_client(statement.vstack(statement.with_columns(pl.col("amount") * -2)), tmp_path / "cases.db")
    assert "no statement" in client.get(f"/node?id={statement['counterparty'][0]}").text
    assert "no statement" not in client.get("/node?id=ours").text


@pytest.mark.parametrize("columns", [(), ("time",), ("time", "amount", "currency")])
def test_every_page_renders_with_any_columns_and_integer_ids(tmp_path, columns):
    ids = {node_id: index for index, node_id in enumerate(np.unique(make_transfers()["from", "to"].to_numpy()))}
    edges = make_transfers().with_columns(
        pl.col("from", "to").replace_strict(ids),
        time=pl.when(pl.int_range(pl.len()) > 5).then(pl.col("time").dt.epoch("d") - 20_000),
        currency=pl.when(pl.col("amount") > 100).then(pl.lit("EUR")).otherwise(pl.lit("USD")),
    )
    client = create_client(edges.select("from", "to", *columns), tmp_path / "cases.db")
    paths = ["/", "/?start=3", "/run", "/ranking", "/search?q=1", "/node?id=1&with=2", "/node/neighbours?id=0"]
    for case_id in get_case_ids(client):
        paths += [f"/cases/{case_id}", f"/cases/{case_id}/export"]
    assert [client.get(path).status_code for path in paths] == [200] * len(paths)


def test_a_port_in_use_is_an_error_only_if_it_was_requested():
    with open_listener(0, 0) as first:
        port = first.getsockname()[1]
        with open_listener(None, port) as second:
            assert second.getsockname()[0] == HOST and second.getsockname()[1] != port
        with pytest.raises(og.InputError, match="--http-port"), open_listener(port, 0):
            pass
