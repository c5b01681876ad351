"""The sparse and the dense product, with their derivatives and their registration for compilers."""
