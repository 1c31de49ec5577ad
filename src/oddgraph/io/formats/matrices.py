"""Reads MATLAB and Matrix Market files, which store a graph as an adjacency matrix."""

from collections.abc import Collection
from dataclasses import fields
from pathlib import Path

import scipy.sparse as sp

from oddgraph._core import InputError, format_names, format_option, make_unknown_name_error
from oddgraph.graph import find_column
from oddgraph.io.base import GraphMatrices, ReadOptions, translate_parser_errors

_ADJACENCY_ALIASES = ("Network", "A", "adj", "adjacency", "net", "homo")
_ATTRIBUTE_ALIASES = ("Attributes", "X", "features", "feature", "attr", "feat")


def read_mat(path: Path, options: ReadOptions) -> GraphMatrices:
    """Read `path`. The options `label` and `ignore` name its variables."""
    from scipy.io import loadmat

    _reject_column_options(path, options, ("label", "ignore"))
    with translate_parser_errors(path, "a MATLAB file saved with -v7 or earlier"):
        variables = {name: value for name, value in loadmat(path, spmatrix=False).items() if not name.startswith("__")}
        for matrix in filter(sp.issparse, variables.values()):
            matrix.check_format(full_check=True)
    label_names, ignored_names = options.columns.get_names("label"), options.columns.get_names("ignore")
    for name in label_names + ignored_names:
        if find_column(name, variables) is None and not options.has_label_list:
            raise make_unknown_name_error(f"variable in {path.name} named", name, variables)
    label_name = find_column(label_names[0], variables) if label_names else None
    excluded_names = [label_name, *(find_column(name, variables) for name in ignored_names)]
    candidates = [name for name in variables if name not in excluded_names]
    adjacency_name, attribute_name = (
        next(filter(None, (find_column(alias, candidates) for alias in aliases)), None)
        for aliases in (_ADJACENCY_ALIASES, _ATTRIBUTE_ALIASES)
    )
    if adjacency_name is None:
        raise InputError(
            f"{path.name} has no adjacency matrix named {format_names(_ADJACENCY_ALIASES)}. "
            f"It has {format_names(variables)}."
        )
    unused_names = [name for name in variables if name not in (adjacency_name, attribute_name, label_name)]
    note = f"{path.name}: edges in {adjacency_name}" + (f"; attributes in {attribute_name}" if attribute_name else "")
    note += f"; left out: {format_names(unused_names)}." if unused_names else "."
    return GraphMatrices(variables[adjacency_name], variables.get(attribute_name), variables.get(label_name), (note,))


def read_matrix_market(path: Path, options: ReadOptions) -> GraphMatrices:
    """Read `path`, whose indices start at 1. A symmetric matrix is an undirected graph with each edge once."""
    from scipy.io import mminfo, mmread

    _reject_column_options(path, options)
    with translate_parser_errors(path, "a Matrix Market file"):
        matrix, is_symmetric = mmread(path, spmatrix=False), mminfo(path)[-1] == "symmetric"
        return GraphMatrices(sp.tril(matrix) if is_symmetric else matrix, first_id=1, is_undirected=is_symmetric)


def _reject_column_options(path: Path, options: ReadOptions, supported_options: Collection[str] = ()) -> None:
    """Raise an error if `rates`, or a column option not in `supported_options`, is set for the matrix file `path`."""
    for name in ("rates", "invert_rates"):
        if getattr(options.context.options, name) is not None:
            raise InputError(f"{path.name} holds matrices, which have no amounts. Leave out {format_option(name)}.")
    for option in fields(options.columns):
        if option.name not in supported_options and options.columns.get_names(option.name):
            raise InputError(
                f"{path.name} holds matrices, which have no named columns. Leave out {format_option(option.name)}."
            )
