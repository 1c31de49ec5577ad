"""Lists, directories and glob patterns are read as one table."""

from datetime import datetime

import polars as pl
import pytest

import oddgraph as og
from oddgraph.cli.main import run_command_line


def test_columns_are_matched_by_name(write_file, tmp_path):
    paths = [
        write_file("from_id,to_id,amount\na,b,1\nb,c,2\nTotal,,3\n", "log[1] 2:00.csv"),
        write_file("Amount;To ID;From ID;fee\n4;d;c;9\n", "log[1] 10:00.csv"),
        write_file("from_id,to_id,amount\n", "log[1] 11:00.csv"),
    ]
    write_file("", "_SUCCESS")
    for source in (paths, tmp_path, str(tmp_path / "*.csv")):
        graph = og.read_graph(source)
        assert graph.edges_frame(range(graph.n_edges)).rows() == [
            ("a", "b", 1, None),
            ("b", "c", 2, None),
            ("c", "d", 4, 9),
        ]
        assert len(graph.files) == 3
    assert og.read_graph(str(paths[1])).n_edges == 1


def test_uniform_files_keep_their_line_numbers_and_footers(write_file):
    paths = [
        write_file(f"src,dst,amount\n{rows}", f"{index}.csv")
        for index, rows in enumerate(["a,b,1\nTotal,,1\n", "", "\nb,c,2"])
    ]
    assert og.read_graph(paths).amounts.tolist() == [1, 2]
    with pytest.raises(og.InputError, match=r"last\.csv, line 3"):
        og.read_graph([*paths, write_file("src,dst,amount\nc,d,3\nd,e,x\n", "last.csv")])


def test_typed_and_text_files_are_combined(write_file, tmp_path):
    pl.DataFrame({"src": [1], "dst": [2], "amount": [1.5], "time": [datetime(2025, 1, 1)]}).write_parquet(
        tmp_path / "a.pq"
    )
    write_file("src,dst,amount,time\n2,3,4,2025-01-02 00:00:00\n", "b.csv")
    graph = og.read_graph(tmp_path)
    assert (graph.n_nodes, graph.amounts.tolist(), graph.times[1] - graph.times[0]) == (3, [1.5, 4], 86_400)


def test_partition_keys_become_columns(tmp_path):
    frame = pl.DataFrame({"src": ["a", "b"], "dst": ["b", "c"], "ts": [1, 2], "date": ["2025-01-01", "2025-01-02"]})
    for (date,), part in frame.partition_by("date", as_dict=True, include_key=False).items():
        (directory := tmp_path / "country=a%20b" / f"date={date}").mkdir(parents=True)
        part.write_parquet(directory / "part-0.parquet")
    graph = og.read_graph(tmp_path)
    assert graph.roles.time == "ts"
    assert graph.edges_frame([0, 1]).equals(frame.insert_column(3, pl.Series("country", ["a b"] * 2)))


@pytest.mark.parametrize(
    ("text", "expected"), [("src,dst,amount\nc,d,x\n", "b.csv, line 2"), ("node,age\nc,3\n", "b.csv has no IDs")]
)
def test_error_names_the_file(write_file, text, expected):
    with pytest.raises(og.InputError, match=expected):
        og.read_graph([write_file("src,dst,amount\na,b,1\n", "a.csv"), write_file(text, "b.csv")])


def test_output_replaces_no_input(write_file, tmp_path):
    paths = [str(write_file("src,dst\na,b\n", name)) for name in ("a.csv", "b.csv")]
    for inputs in (paths, [str(tmp_path)], [str(tmp_path / "*.csv")]):
        with pytest.raises(og.InputError, match="one of the input files"):
            run_command_line(["rank", *inputs, "--out", paths[1]])
