"""Searches for the highest-scoring matches of a query: the `SearchMethod` protocol, and a subpackage for each."""
