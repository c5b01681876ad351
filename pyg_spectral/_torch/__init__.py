"""What the package needs of torch and PyG beyond their public calls on tensors.

Every private name of theirs stands in this folder. tests/test_compat.py says which one has moved.
"""
