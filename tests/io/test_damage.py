"""Any file gives a consistent graph or an `InputError`, and oversized input is rejected before it is allocated."""

import gzip
import io
import re
import zipfile
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import polars as pl
import psutil
import pytest
import scipy.io
import xlsxwriter
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import oddgraph as og
from oddgraph._core import resources
from oddgraph._core.errors import InsufficientMemoryError

EDGES = b"source,target,amount,time,currency,size\na,b,1.5,2026-03-04 10:00,EUR,1\nb,007,2,2026-03-05 11:00,USD,2\n"
NODES = b"id,week,type,p,is_fraud\na,1,shop,0.5,1\na,2,shop,0.2,1\nb,1,firm,1e-3,0\n"
FRAGMENTS = [
    *(bytes([byte]) for byte in b',;\t| \n\r"#\0\xff\xe9-.(%09'),
    "€".encode(),
    b"Total",
    b"NA",
    b"{",
    b"\xef\xbb\xbf",
]
CELLS = ["", " ", "a", "b", "1", "1.0", "1,234", "inf", "1e400", "9" * 25, "-5", "€5", "$", "03/04/26", "2026-03-04"]
CELLS += ["2026-03-04T10:00+25:99", "10:00", "1773500640", "0000-00-00", "true", "Total", "#", "1 Mayhem 2026", "W1"]
CELLS += ['="1"', "1e+05", "31122025", "251231", "Note: x", "All", "EUR", "5 USD", "Sat Mar 14 16:04:00 CET 2026"]
NAMES = [
    "amount",
    "time",
    "date",
    "currency",
    "type",
    "name",
    "id",
    "label",
    "port",
    "from_bank",
    "week",
    "year",
    "day",
    "amount_usd",
    "x",
    "",
    "^.*$",
    "*",
]

byte_edits = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 6), st.sampled_from([b"", *FRAGMENTS])), max_size=5)
allow_fixture_reuse = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def corrupt_bytes(content, edits):
    for relative_offset, removed_count, fragment in edits:
        offset = int(relative_offset * len(content))
        content = content[:offset] + fragment + content[offset + removed_count :]
    return content


def check_graph_or_error(*arguments, **options):
    """Return whether `read_graph` accepts the input. Assert that the graph is consistent, or the error printable."""
    try:
        graph = og.read_graph(*arguments, **options)
    except og.InputError as error:
        assert str(error).endswith((".", "?")) and not re.search(r"[\x00-\x1f]", str(error))
        return False
    assert graph.ids.is_unique().all() and not graph.ids.has_nulls()
    assert graph.edges_frame(range(graph.n_edges)).height == graph.n_edges
    assert not graph.node_table.width or graph.node_table.height == graph.n_nodes
    assert all(values is None or not np.isinf(values).any() for values in (graph.amounts, graph.times))
    return True


@pytest.mark.slow
@allow_fixture_reuse
@given(byte_edits, byte_edits, st.sampled_from([b",", b";", b" "]))
@example([], [], b",")
@example([], [], b";")
@example([], [], b" ")
def test_corrupt_text(write_file, edge_edits, node_edits, separator):
    edges = write_file(corrupt_bytes(EDGES.replace(b" ", b"T").replace(b",", separator), edge_edits))
    nodes = write_file(corrupt_bytes(NODES, node_edits), "nodes.csv")
    assert check_graph_or_error(edges) or edge_edits
    assert check_graph_or_error(write_file(EDGES, "valid.csv"), nodes) or node_edits
    check_graph_or_error(edges, labels=nodes, rates=nodes)


@pytest.mark.slow
@allow_fixture_reuse
@given(
    st.lists(st.sampled_from(NAMES), min_size=2, max_size=2), st.lists(st.sampled_from(CELLS), min_size=6, max_size=6)
)
def test_arbitrary_cells(write_file, names, cells):
    rows = [names, cells[:2], cells[2:4], cells[4:]]
    endpoints = ["source\ttarget", "a\tb", "b\t1", "1\ta"]
    edges = write_file(
        "".join("\t".join([endpoint, *row]) + "\n" for endpoint, row in zip(endpoints, rows, strict=True))
    )
    nodes = write_file(
        "".join("\t".join([node_id, *row]) + "\n" for node_id, row in zip(["node", "a", "a", "b"], rows, strict=True)),
        "n.tsv",
    )
    check_graph_or_error(edges)
    check_graph_or_error(edges, nodes)


def make_containers():
    frame = pl.read_csv(EDGES)
    buffers = {name: io.BytesIO() for name in ("parquet", "jsonl", "xlsx", "mat")}
    frame.write_parquet(buffers["parquet"])
    frame.write_ndjson(buffers["jsonl"])
    frame.write_excel(buffers["xlsx"])
    scipy.io.savemat(buffers["mat"], {"Network": np.eye(3)}, do_compression=True)
    graphml = b'<graphml><graph><node id="a"/><node id="b"/><edge source="a" target="b"/></graph></graphml>'
    files = {name: content.getvalue() for name, content in buffers.items()}
    return files | {"csv.gz": gzip.compress(EDGES, mtime=0), "graphml": graphml, "graph": b"v 0 1\nv 1 1\ne 0 1\n"}


CONTAINERS = make_containers()


@pytest.mark.slow
@allow_fixture_reuse
@given(st.sampled_from(sorted(CONTAINERS)), byte_edits)
def test_corrupt_containers(write_file, suffix, edits):
    check_graph_or_error(write_file(corrupt_bytes(CONTAINERS[suffix], edits), f"edges.{suffix}"))


@pytest.mark.parametrize("suffix", CONTAINERS)
def test_uncorrupted_containers_are_accepted(write_file, suffix):
    assert check_graph_or_error(write_file(CONTAINERS[suffix], f"edges.{suffix}"))


@pytest.mark.parametrize(("suffix", "reader_name"), [("csv.gz", "read_csv"), ("parquet", "scan_parquet")])
def test_memory_error_becomes_insufficient_memory_error(write_file, monkeypatch, suffix, reader_name):
    monkeypatch.setattr(pl, reader_name, Mock(side_effect=MemoryError))
    with pytest.raises(InsufficientMemoryError):
        og.read_graph(write_file(CONTAINERS[suffix], f"edges.{suffix}"))


@pytest.fixture
def limit_memory(monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=2**28))


def test_line_length_and_column_count_limits(get_error_message):
    assert "a line of more than 8 MiB" in get_error_message(gzip.compress(b"a" * 2**25, 1))
    assert "more than 100,000 columns" in get_error_message("source,target" + ",x" * 100_000 + "\n")


def test_oversized_file_is_rejected_at_its_first_block(get_error_message, limit_memory):
    assert "GiB is free" in get_error_message(gzip.compress(b"1,2\n" * 2**20) * 2000)


@pytest.mark.parametrize(
    ("name", "row", "copy_count"),
    [("short.csv", b"1,2\n", 64), ("edges.graphml", b'<edge source="a" target="b"/>', 1000)],
)
def test_memory_estimate_covers_short_cells_and_markup(write_file, limit_memory, name, row, copy_count):
    with pytest.raises(InsufficientMemoryError, match="GiB is free"):
        og.read_graph(write_file(gzip.compress(row * 2**18) * copy_count, name))


def test_json_with_too_many_keys_is_rejected(get_error_message, limit_memory):
    records = [f'{{"source": 1, "target": 2, "k{index}": 1}}\n' for index in range(100_001)]
    assert "GiB is free" in get_error_message("".join(records[:10_000]))
    assert "more than 100,000 columns" in get_error_message("".join(records))


def test_cgroup_memory_limit_is_applied(monkeypatch, write_file):
    monkeypatch.setattr(resources, "_CGROUP_MEMORY_LIMIT", write_file("max\n", "memory.max"))
    resources.require_memory(2**20, "This", "")
    write_file(f"{2**20}\n", "memory.max")
    with pytest.raises(InsufficientMemoryError, match="GiB is free"):
        resources.require_memory(2**20, "This", "")


def test_oversized_parquet_file_is_rejected_from_its_metadata(tmp_path, limit_memory):
    pl.select(source=pl.repeat(True, 10**7), target=False).write_parquet(path := tmp_path / "edges.parquet")
    with pytest.raises(InsufficientMemoryError, match="GiB is free"):
        og.read_graph(path)


def test_sheet_with_an_oversized_range_is_rejected(tmp_path, limit_memory):
    with xlsxwriter.Workbook(path := tmp_path / "edges.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write("A1", "source")
        sheet.write("XFD1048576", "x")
    with (
        zipfile.ZipFile(path) as original,
        zipfile.ZipFile(path_without_dimension := tmp_path / "sizeless.xlsx", "w") as copy,
    ):
        for name in original.namelist():
            copy.writestr(name, re.sub(rb"<dimension[^>]*>", b"", original.read(name)))
    for workbook_path in (path, path_without_dimension):
        with pytest.raises(og.InputError, match="stray cells"):
            og.read_graph(workbook_path)
