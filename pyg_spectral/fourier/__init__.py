"""The graph Fourier transform: eigenbases, their solvers and their stored form."""
