"""Each polynomial basis of a matrix, from its definition, in the widest type that NumPy has."""

import numpy as np

from pyg_spectral import filters

WIDE = np.longdouble


def three_terms(t, x, count, row):
    terms = [0 * x, x]
    for k in range(count - 1):
        a, b, c = row(k)
        terms.append(a * (t @ terms[-1]) + b * terms[-1] + c * terms[-2])
    return np.stack(terms[1:])


def chebyshev_row(k):
    return (2, 0, -1) if k else (1, 0, 0)


def jacobi_row(alpha, beta, k):
    n, s = WIDE(k + 1), 2 * WIDE(k + 1) + alpha + beta
    if k == 0:
        return s / 2, WIDE(alpha - beta) / 2, 0
    divisor = 2 * n * (n + alpha + beta) * (s - 2)
    row = (s - 1) * s * (s - 2), (s - 1) * (alpha**2 - beta**2)
    return *(r / divisor for r in row), -2 * (n + alpha - 1) * (n + beta - 1) * s / divisor


def polynomial(filter, lap, x):
    """`g(L) x` for a shared response, or a bank of them."""
    if isinstance(filter, filters.Bank):
        return np.concatenate([polynomial(member, lap, x) for member in filter.filters], axis=1)
    lap, x, theta = (
        t.detach().double().numpy().astype(WIDE) for t in (lap, x, filter.coefficients)
    )
    count, eye = len(theta), np.eye(len(lap), dtype=WIDE)
    u = lap / WIDE(filter.lambda_max or 2)
    if isinstance(filter, filters.Bernstein):  # de Casteljau
        points = theta[:, None, None] * x
        for _ in range(count - 1):
            points = points[:-1] + u @ (points[1:] - points[:-1])
        return points[0]
    if isinstance(filter, filters.ChebyshevInterpolant):
        angles = np.arccos(WIDE(-1)) * (count - 0.5 - np.arange(count)) / count
        theta = np.cos(np.arange(count)[:, None] * angles) @ theta * 2 / count
        theta[0] /= 2
    t, row = {
        filters.Monomial: (lap, lambda k: (1, 0, 0)),
        filters.GPR: (eye - 2 * u, lambda k: (1, 0, 0)),
        filters.Jacobi: (eye - 2 * u, lambda k: jacobi_row(filter.alpha, filter.beta, k)),
    }.get(type(filter), (2 * u - eye, chebyshev_row))
    return np.tensordot(theta, three_terms(t, x, count, row), 1)
