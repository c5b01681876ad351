"""A graph's matrix: reading the edges, normalising them, and reusing the result."""
