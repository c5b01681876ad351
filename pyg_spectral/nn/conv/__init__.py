"""The layers, one in each file."""
