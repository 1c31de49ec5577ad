"""Spatial and space-time scan statistics: the parts of `find_hotspots`.

`periods` and `observations` arrange the user's rows as counts by period and node. `models` adds the time windows and
the null model. `zones` enumerates the circles, ellipses or flexible zones, and `zone_search` scores them.
`connected_search` runs the connected search on each time window, and `clusters` selects the disjoint best of either.
"""
