"""Evidence from the times and amounts of edges, for directed shapes.

Every term is a log likelihood ratio of "part of a case" to "normal traffic". Each module states its formulas in its
docstring and declares their parameters directly below it. numba compiles a constant into a kernel, and would not
invalidate its cache if the constant changed in another module.

    transfers       time quantiles, the density of amounts, and the gap density that the other terms share
    edge_terms      the terms of a single edge: the type of its node pair, and its amount
    pass_through    the term of an incoming edge that is paired with a later outgoing edge
    bursts          the term of an edge in a fan
    models          the node term, the sum of all terms, and its null models
"""
