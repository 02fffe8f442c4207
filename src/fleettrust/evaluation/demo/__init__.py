"""The demo: a stage, and the scenes that play on it."""
