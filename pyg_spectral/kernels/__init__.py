"""One fused step of a recurrence, on raw arrays. Nothing here records gradients."""
