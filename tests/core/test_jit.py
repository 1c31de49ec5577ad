"""The kernel decorators: cache invalidation, reference counting, and execution under ``NUMBA_DISABLE_JIT=1``.

Run as a script, this file prints the results of `SCENARIOS` as JSON.
"""

import json
import os
import subprocess
import sys
import traceback

import numpy as np
import polars as pl
import pytest

import oddgraph as og
from oddgraph.evaluation.payments import simulate_payments

pytestmark = pytest.mark.slow

KERNEL_HEADER = "import numpy as np\nfrom oddgraph._core.jit import *\n"
DECORATORS = ["jit", "jit_inline", "jit_fastmath", "jit_no_refcount", "jit_internal"]


def run_python(directory, *arguments, **environment):
    """Run Python in `directory` without numba's variables other than `environment`, and parse its output as JSON."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    process = subprocess.run(
        [sys.executable, "-B", *arguments], cwd=directory, env=inherited | environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


def write_kernel(directory, name, expression, decorator="jit", callee=None):
    """Write the module `name`, which defines ``compute_<name>(values)`` and imports the kernel of module `callee`."""
    callee_import = f"from {callee} import compute_{callee}\n" if callee else ""
    definition = f"@{decorator}\ndef compute_{name}(values):\n    return {expression}\n"
    (directory / f"{name}.py").write_text(KERNEL_HEADER + callee_import + definition)


def evaluate_expression(directory, expression, **environment):
    """Return the value of `expression` in a new process that has imported everything from the module ``caller``."""
    script = f"import json\nfrom caller import *\nvalues = np.ones(3)\nprint(json.dumps({expression}))"
    return run_python(directory, "-c", script, **environment)


def call_cached_kernel(directory):
    """Return the result of ``compute_caller``, and its number of cache hits."""
    return evaluate_expression(directory, "[compute_caller(values), sum(compute_caller.stats.cache_hits.values())]")


@pytest.mark.parametrize("decorator", ["jit", "jit_internal"])
def test_editing_an_imported_kernel_invalidates_the_cache(tmp_path, decorator):
    write_kernel(tmp_path, "leaf", "values[0]", decorator)
    write_kernel(tmp_path, "middle", "compute_leaf(values) + 10", decorator, callee="leaf")
    write_kernel(tmp_path, "caller", "compute_middle(values) + 100", callee="middle")
    assert call_cached_kernel(tmp_path) == [111, 0]
    assert call_cached_kernel(tmp_path) == [111, 1]

    write_kernel(tmp_path, "middle", "compute_leaf(values) + 20", decorator, callee="leaf")
    assert call_cached_kernel(tmp_path) == [121, 0]
    write_kernel(tmp_path, "leaf", "2 * values[0]", decorator)  # imported only transitively
    assert call_cached_kernel(tmp_path) == [122, 0]


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
@pytest.mark.parametrize("content", [b"", b"corrupt"])
def test_a_corrupt_cache_file_is_replaced(tmp_path, pattern, content):
    write_kernel(tmp_path, "caller", "values[0]")
    assert call_cached_kernel(tmp_path) == [1, 0]
    (cache_file,) = (tmp_path / "__pycache__").glob(pattern)
    cache_file.write_bytes(content)
    assert [call_cached_kernel(tmp_path) for _ in range(2)] == [[1, 0], [1, 1]]


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_an_unwritable_cache_file_is_skipped(tmp_path, pattern):
    write_kernel(tmp_path, "caller", "values[0]")
    call_cached_kernel(tmp_path)
    (cache_file,) = (tmp_path / "__pycache__").glob(pattern)
    cache_file.unlink()
    cache_file.mkdir()  # unlike permissions, a directory also blocks the superuser
    assert call_cached_kernel(tmp_path) == [1, 0]


def test_kernel_compiles_without_a_writable_cache_directory(tmp_path):
    write_kernel(tmp_path, "caller", "values[0]")
    regular_file = tmp_path / "__pycache__"  # unlike permissions, a file in the path also blocks the superuser
    regular_file.touch()
    environment = dict.fromkeys(["NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "HOME"], str(regular_file / "cache"))
    expression = "[compute_caller(values), compute_caller.stats.cache_path]"
    assert evaluate_expression(tmp_path, expression, **environment) == [1, None]


@pytest.mark.parametrize(("decorator", "expected"), [("jit", True), ("jit_no_refcount", False)])
def test_jit_no_refcount_emits_no_reference_counting(tmp_path, decorator, expected):
    write_kernel(tmp_path, "caller", "values[1:][0]", decorator)
    expression = "[compute_caller(values), 'NRT_decref' in str(compute_caller.inspect_llvm())]"
    assert evaluate_expression(tmp_path, expression) == [1, expected]


def test_jit_internal_cannot_allocate_even_if_its_caller_can(tmp_path):
    write_kernel(tmp_path, "leaf", "len(np.empty(len(values)))", "jit_internal")
    write_kernel(tmp_path, "caller", "compute_leaf(values)", callee="leaf")
    assert evaluate_expression(tmp_path, "compute_leaf(values)") == 3  # uncompiled
    with pytest.raises(AssertionError, match="Only accept returning of array passed into the function"):
        evaluate_expression(tmp_path, "compute_caller(values)")


def test_compile_seconds_count_compilation_and_not_cache_loads(tmp_path):
    write_kernel(tmp_path, "caller", "values[0]")
    expression = "[get_compile_seconds(), compute_caller(values), get_compile_seconds() > 0]"
    assert evaluate_expression(tmp_path, expression) == [0, 1, True]
    assert evaluate_expression(tmp_path, expression) == [0, 1, False]


@pytest.mark.parametrize("decorator", DECORATORS)
def test_decorator_returns_a_python_function_if_jit_is_disabled(tmp_path, decorator):
    write_kernel(tmp_path, "caller", "values[0]", decorator)
    expression = "[compute_caller(values), type(compute_caller).__name__]"
    assert evaluate_expression(tmp_path, expression, NUMBA_DISABLE_JIT="1") == [1, "function"]


def make_graph():
    """Return a random graph of 30 nodes, with a column for each source of evidence."""
    rng, node_count, edge_count = np.random.default_rng(0), 30, 90
    edges = {
        "source": rng.integers(node_count, size=edge_count),
        "target": rng.integers(node_count, size=edge_count),
        "time": rng.integers(20, size=edge_count),
        "amount": rng.integers(80, 100, edge_count),
        "edge_p": 1 - rng.random(edge_count),
    }
    nodes = {
        "id": np.arange(node_count),
        "p": (1 - rng.random(node_count)) ** 3,
        "reading": rng.normal(size=node_count),
        "cases": rng.poisson(5, node_count),
        "population": rng.integers(50, 150, node_count),
    }
    return og.read_graph(pl.DataFrame(edges), pl.DataFrame(nodes))


def make_payment_graph():
    payments = simulate_payments(
        100, 400, cases=1, seed=0, typologies=("cycle", "fan-in", "scatter-gather"), one_to_one=True, look_alikes=False
    )
    return og.read_graph(payments.transfers, payments.accounts)


def flatten_matches(matches):
    """Return the score, p-value (-1 for none) and node indices of all `matches` as one list."""
    return [value for match in matches for value in (match.score, match.p_value or -1, *match.node_numbers)]


def run_find(shape, make_input=make_graph, **options):
    return flatten_matches(og.find(make_input(), shape, top=2, replicates=3, time_limit=None, threads=1, **options))


HISTORY = np.random.default_rng(1).poisson(6, (30, 8))
SCENARIOS = {
    "pvalues": lambda: run_find("ring:4", pvalues="p"),
    "denoised pvalues": lambda: run_find("path:3", pvalues="p", denoise=True),
    "values": lambda: run_find("star:4", values="reading", statistic="higher-criticism"),
    "counts with baselines": lambda: run_find("path:3", counts="cases", baselines=np.full(30, 4.0)),
    "counts with population": lambda: run_find("connected:3", counts="cases", population="population"),
    "history": lambda: run_find("path:3", history=HISTORY),
    "history as counts": lambda: run_find("path:3", history=HISTORY, statistic="poisson"),
    "edge pvalues": lambda: run_find("chain:3", edge_pvalues="edge_p", chronological=True, within=8, keep=0.8),
    "edge values": lambda: run_find("ring:3", edge_values="amount", statistic="fisher", edits=1),
    "clause": lambda: run_find("(a)-[e]->(b)-[f]->(c) WHERE e.amount > f.amount", pvalues="p"),
    "default ranking": lambda: run_find("path:3"),
    "flow": lambda: run_find("cycle:3..5", make_payment_graph, chronological=True),
    "maxq": lambda: run_find("star:4", pvalues="p", method="maxq"),
    "count_mappings": lambda: [og.count_mappings(make_graph(), "double-star:5", threads=1)],
    "rank": lambda: og.rank(make_payment_graph()).scores.tolist(),
    "scan": lambda: flatten_matches(og.scan(make_payment_graph(), top=2, replicates=1, time_limit=None, threads=1)),
}


def run_scenario(name):
    """Return the result of a scenario, or its traceback, so that a failure does not affect the other scenarios."""
    try:
        return SCENARIOS[name]()
    except Exception:
        return traceback.format_exc()


@pytest.fixture(scope="module")
def interpreted_results(tmp_path_factory):
    return run_python(tmp_path_factory.mktemp("interpreted"), __file__, NUMBA_DISABLE_JIT="1")


@pytest.mark.parametrize("name", SCENARIOS)
def test_interpreted_kernels_give_the_compiled_results(name, interpreted_results):
    actual, expected = interpreted_results[name], SCENARIOS[name]()
    assert isinstance(actual, list), actual
    assert len(expected) > 0
    assert actual == pytest.approx(expected, rel=1e-4, abs=1e-4)


if __name__ == "__main__":
    print(json.dumps({name: run_scenario(name) for name in SCENARIOS}))
