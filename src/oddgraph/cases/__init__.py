"""Expands the best matches of several shapes into the cases that `scan` reports."""
