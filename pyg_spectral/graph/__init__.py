"""The operator: which graph, which normalisation, and its reuse between calls."""
