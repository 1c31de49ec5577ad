"""Numeric node features for every detector, from node attributes and from edges."""
