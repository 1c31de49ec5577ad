"""The subset of Cypher in which shapes and conditions are written."""
