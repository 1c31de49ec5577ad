"""Converts files, data frames and other libraries' objects to a `Graph`.

Each layer imports only those below it:

- `read`: the entry points for files and data frames.
- `pyg`, `objects`: the entry points for PyTorch Geometric's graphs, and for matrices and NetworkX graphs.
- `graph_builder`: builds a `Graph` from tables.
- `statements`, `entities`, `links`: statements as transfers; two-sided and undirected tables; shared values.
- `sources`, `uniform_files`: expands lists, directories and patterns to files, and concatenates their tables.
- `schema`: assigns roles and dtypes to columns, and resolves IDs, labels and currencies.
- `formats`: a reader for each file format, and the table that dispatches to them.
- `parsing`: detects headers, and parses numbers and datetimes.
- `base`: the records that the layers exchange.
"""

from oddgraph.io.objects import from_networkx, from_scipy
from oddgraph.io.pyg import from_pyg
from oddgraph.io.read import read_graph, read_ids
from oddgraph.io.schema.flow import require_flow_columns

__all__ = ["from_networkx", "from_pyg", "from_scipy", "read_graph", "read_ids", "require_flow_columns"]
