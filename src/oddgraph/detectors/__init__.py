"""Detectors, which give each node an anomaly score: `base`, `registry`, model files, and a subpackage for each."""
