"""Scan statistics, the sources of evidence that they score, and the null models that resample it."""
