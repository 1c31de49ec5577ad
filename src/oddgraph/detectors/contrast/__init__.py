"""The default detector, which contrasts each node with its neighbourhood, its peers and negative samples."""
