"""The public functions `find`, `count_mappings`, `scan`, `rank` and `load_detector`."""
