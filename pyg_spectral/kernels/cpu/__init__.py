"""The CPU kernel: vector code that Numba compiles at first use, run on torch's threads."""
