"""Renders results as a self-contained HTML file, and as HTML fragments for notebooks."""
