"""Null models, which sample evidence for the replicates of a significance test."""
