"""Follows funds through a graph in time order: the index, the propagation kernel, and the notes of a trace."""
