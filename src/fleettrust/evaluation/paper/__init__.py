"""The experiments of Politis et al. (2025), run with the product's own code."""
