"""The HTTP side of a running server: the API, and the console that is built on it."""
