"""`convert` and `revert`, for models and loaders."""
