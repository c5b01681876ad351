"""Pictures of filters and signals. Each draws into `ax`, or a new figure, and returns it.

They need matplotlib, which the `plot` extra installs.
"""

from pyg_spectral.plot.curves import response, spectrum
from pyg_spectral.plot.drawings import eigenvector, impulse_response, signal

__all__ = ["eigenvector", "impulse_response", "response", "signal", "spectrum"]
