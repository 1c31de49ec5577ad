"""Reads maps: node tables without edges, coordinates, polygons and the borders between them, and lists of cases."""
