"""A Fabric network of plain processes on loopback, for trials and tests. Start at `network`."""
