"""Anomaly injection, metrics and the payments simulator."""
