"""From a request's bytes to its signed reply. `pipeline.process` reads top to bottom."""
