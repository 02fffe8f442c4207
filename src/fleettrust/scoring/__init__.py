"""Features, rule, Markov chain, base models, adapters and the decision: arrays in, arrays out."""
