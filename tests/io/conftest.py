import pytest

import oddgraph as og


@pytest.fixture
def write_file(tmp_path):
    """Return a function that writes text or bytes to a file without newline translation."""

    def write_file(content, name="edges.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_file


@pytest.fixture
def read_tables(write_file):
    """Return a function that reads a graph from the text of its tables."""

    def read_tables(edges, nodes=None, **options):
        return og.read_graph(write_file(edges), nodes and write_file(nodes, "nodes.csv"), **options)

    return read_tables


@pytest.fixture
def get_error_message(read_tables):
    """Return a function that gives the message of the `InputError` that reading the tables raises."""

    def get_error_message(edges, nodes=None, **options):
        with pytest.raises(og.InputError) as error_info:
            read_tables(edges, nodes, **options)
        return str(error_info.value)

    return get_error_message
