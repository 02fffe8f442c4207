"""Roots of trust behind one signer interface."""
