"""The exact search: a branch and bound that finds the best matches of a shape, and proves that they are the best.

Algorithm
---------
A match assigns a distinct graph node to each *query node* of the shape, and a graph edge to each *query edge*. Matches
are compared by their *key*: the higher score, then fewer edits, then the higher Fisher score, then node indices. The
*incumbent* is the key that a new match must beat, which is that of the k-th best match known.

1. **Priorities.** The evidence gives each node, or each edge, a priority, which is higher for a more anomalous one.
   Every candidate list is in *priority order*: descending priority, then ascending index.
2. **Plans.** Each match has one *root*: its first node in priority order or, under edge evidence, an edge. A plan fixes
   which query node or query edge takes the root, and which query edges the edits remove. Of the plans that an
   automorphism of the shape makes equivalent, only one is searched. With `through`, the roots are its nodes, and a
   match is in the subtree of each that it contains.
3. **Roots.** The roots of a plan are taken in priority order. The upper bound never increases with a root's *rank* in
   that order, so a plan is finished at the first root whose bound does not beat the incumbent.
4. **Branching.** In the subtree of a root, a depth-first search assigns next the query node with the fewest candidates
   and the most assigned neighbours (fail first). It assigns edges only if the score or a constraint depends on them.
5. **Bounding.** Each unassigned query node and query edge is credited with its best remaining candidate, regardless of
   the others. The search backtracks if the resulting key does not beat the incumbent.
6. **Scheduling.** Each subtree has a step budget. One that exceeds it is restarted later with a larger budget and a
   better incumbent. Threads share the roots and the incumbent, and the shards of a cluster partition the roots.
7. **Selection.** One *pass* over the roots gives the best match of each. Disjoint matches are accepted best first, and
   a root whose match contains an accepted node is searched again.

The bound extends that of Zhang et al., "AnomalyMaxQ" (arXiv 2108.07405). docs/search.md states the guarantees.

Modules
-------
Entry points: `method` (`ExactSearch`) and `counting`.

Prepared once for a graph and a query:
    `problem`            holds the following
    `adjacency`          CSR adjacency, k-core and bipartiteness
    `temporal_index`     edges by node and time
    `variants`           the query after edits, with a cycle's origin chosen
    `symmetry`           twins and other automorphisms
    `plans`              rooted variants as arrays, each with its kernel

Prepared for each statistic:
    `prepared_evidence`  priorities, the order of roots, and their upper bounds
    `path_bounds`        dynamic programming along directed paths, for edge evidence

Kernels, which allocate nothing and release the GIL:
    `state`              the arrays and records that they share
    `backtracking`       the depth-first search for a shape
    `connected`          the depth-first search for a `ConnectedSet`
    `branching`          variable ordering, and the candidate list of each stack frame
    `candidates`         neighbour lists in priority order
    `feasibility`        whether a node or an edge can extend a partial match
    `bounds`             the upper bound of a partial match

Around the kernels:
    `scheduler`          one pass over the roots, under step budgets
    `worker`             one thread's workspace and kernel calls
    `solutions`          the top-k matches and the incumbent
"""
