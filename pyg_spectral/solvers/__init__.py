"""The sparse factorisation, conjugate gradients and the eigensolver."""
