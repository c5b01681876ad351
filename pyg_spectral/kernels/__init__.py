"""Sparse times dense, with its gradients."""
