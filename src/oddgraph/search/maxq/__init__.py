"""AnomalyMaxQ, the heuristic of Zhang, Wu, Zhen and Wang (arXiv 2108.07405).

Line numbers are those printed in the paper's listings, which count blank lines. Its prose calls lines 2, 6-12 and 14 of
Algorithm 1 lines 1, 3-6 and 7. docs/anomalymaxq.md gives our reading wherever the paper is ambiguous.

=============================  ==========================================
Equations 1 and 3 (problem)    `search.MaxQSearch.find_matches`
Equation 2 (priority order)    `ranked_graph.build_ranked_graph`
Score function F               `iteration._compute_score`
Algorithm 1, line 2            `ranked_graph.build_ranked_graph`
Algorithm 1, lines 4-18        `iteration.iterate_bounds`
Algorithm 1, line 14           `iteration._assemble_from_root`
Algorithm 2, input (stars)     `stars.decompose_into_stars`
Algorithm 2, lines 3-5         `iteration._assemble_from_root`
Algorithm 2, lines 6-9         `assembly.assemble_mapping`
=============================  ==========================================
"""
