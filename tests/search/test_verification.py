import random
from collections import Counter
from dataclasses import replace

import pytest

from oddgraph.query.constraints import Constraints
from oddgraph.search.base import QueryMapping
from oddgraph.search.verification import verify_mappings
from tests.search import cases, naive


def is_accepted(case, *mappings, **options):
    try:
        verify_mappings(case.graph, case.shapes, mappings, case.constraints, case.statistic, **options)
    except RuntimeError:
        return False
    return True


@pytest.mark.slow
@pytest.mark.parametrize(
    "scenario", ["patterns", "filters", "several through", "negative amounts", "edits", "time", "flow", "everything"]
)
def test_verifier_accepts_exactly_the_reference_matches(scenario):
    """The candidates are the shape's matches without constraints, some with one node or edge index mutated."""
    result_counts, rng = Counter(), random.Random(0)
    for seed in range(30):
        case = cases.generate_case(scenario, seed)
        reference_scores = {match[:3]: match.score for match in case.reference_matches}
        relaxed_constraints = Constraints(edits=case.constraints.edits)
        try:
            candidates = naive.enumerate_matches(
                case.graph, case.shapes, relaxed_constraints, case.statistic, max_mappings=1500
            )
        except naive.MappingLimitError:
            continue
        for shape, nodes, edges, score, _ in rng.sample(candidates, min(len(candidates), 15)):
            if rng.random() < 0.3:
                indices = [*nodes, *edges]
                indices[rng.randrange(len(indices))] = rng.randrange(-1, case.graph.n_nodes)
                nodes, edges = tuple(indices[: shape.size]), tuple(indices[shape.size :])
            is_valid = (shape, nodes, edges) in reference_scores
            mapping = QueryMapping(shape, nodes, edges, reference_scores.get((shape, nodes, edges), score))
            assert is_accepted(case, mapping) == is_valid, case
            result_counts[is_valid] += 1
    assert min(result_counts[True], result_counts[False]) > 30


def test_verifier_rejects_wrong_score_shared_node_and_unrequested_shape():
    case = next(case for seed in range(9) if (case := cases.generate_case("named", seed)).reference_matches)
    mapping = QueryMapping(*case.reference_matches[0][:4])
    assert is_accepted(case, mapping) and is_accepted(case, mapping, mapping, overlap=True)
    assert not is_accepted(case, replace(mapping, score=mapping.score + 0.01))
    assert not is_accepted(case, mapping, mapping)
    assert not is_accepted(replace(case, shapes=()), mapping)
