"""The trust management server and SSI manager."""
