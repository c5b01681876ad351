"""The edges of a sampled batch, and the full graph's degrees that go with them."""
