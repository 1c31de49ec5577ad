"""The search for the best connected node sets. docs/connected.md gives the formulas.

Algorithm
---------
1. **Replicated stage.** A heuristic with a fixed effort, which is the same for the observed data and for each
   replicate: a narrow beam search for sets of limited size, and otherwise the parametric search.
2. **Further sets.** The heuristic is repeated without the nodes of the earlier sets, with more effort.
3. **Proof.** For each set in turn, a branch and bound proves that it is the best among the remaining nodes, or replaces
   it. It ends at a work budget or at the deadline.

Modules
-------
Entry point: `method` (`ConnectedSearch`). `problem` holds the arrays, the score and the penalty against sprawl.

Heuristics:
    `beam`             sets of limited size, one node at a time
    `parametric`       sets of any size, through the following
    `linearisation`    the statistic as a sum over nodes
    `spanning_forest`  the best subtree for such a sum
    `local_search`     adds and removes branches under the exact penalty

Proof:
    `proof`            the loop over subproblems, and the bound without a search
    `relaxations`      subproblems with a linear score that together contain every better set
    `branching`        the branch and bound for one subproblem
    `dual_ascent`      its bound from connectivity and size
    `subset_bound`     the bound that ignores connectivity
    `state`            the arrays that these share
"""

from oddgraph.search.connected.method import ConnectedSearch

__all__ = ["ConnectedSearch"]
