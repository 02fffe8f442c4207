"""The simulated fleet, benchmarks and the paper's experiments."""
