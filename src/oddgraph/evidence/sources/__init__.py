"""Sources of evidence: p-values, values, counts and histories."""
