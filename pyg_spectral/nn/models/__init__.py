"""Whole models, and the parts that they are built from."""
