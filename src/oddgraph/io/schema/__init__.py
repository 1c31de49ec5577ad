"""Assigns a role and a dtype to each column, and resolves node IDs, labels and currencies."""
