"""Responses `g(λ)`, fixed or learnable. A filter knows nothing of any graph."""

from pyg_spectral.filters.bank import Bank, Wavelets
from pyg_spectral.filters.base import Filter
from pyg_spectral.filters.closed_form import PPR, BandPass, Function, Heat, Tikhonov
from pyg_spectral.filters.free import Free
from pyg_spectral.filters.learned_bases import Cayley, Favard
from pyg_spectral.filters.local_bases import Bernstein, ChebyshevInterpolant, Spline
from pyg_spectral.filters.recurrent import GPR, Chebyshev, Jacobi, Monomial

__all__ = [
    "GPR",
    "PPR",
    "BandPass",
    "Bank",
    "Bernstein",
    "Cayley",
    "Chebyshev",
    "ChebyshevInterpolant",
    "Favard",
    "Filter",
    "Free",
    "Function",
    "Heat",
    "Jacobi",
    "Monomial",
    "Spline",
    "Tikhonov",
    "Wavelets",
]
