"""Monte Carlo significance tests for the scores of matches and cases."""
