"""Least-squares polynomials whose degree the data choose."""

import numpy as np

from eigenmef._types import FloatArray, Floats


def chebyshev_rows(places: FloatArray, factor: Floats, count: int) -> FloatArray:
    """The first ``count`` Chebyshev polynomials times ``factor``, a row each."""
    rows = np.empty((count, len(places)))
    rows[0], rows[1], twice = factor, factor * places, 2 * places
    for k in range(2, count):
        np.multiply(twice, rows[k - 1], out=rows[k])
        rows[k] -= rows[k - 2]
    return rows


def best_polynomial(
    gram: FloatArray, count: int, penalty: float, fewest: int = 2
) -> tuple[FloatArray, FloatArray]:
    """At least ``fewest`` coefficients, and a root of the full fit's covariance.

    ``gram`` holds the products of the basis and, last, the response over ``count``
    rows. Each further term must lower the deviance by ``penalty``.
    """
    losses = penalty * np.arange(len(gram)) - deviance_gains(gram, count)
    size = fewest + int(losses[fewest:].argmin())
    lower = _factor(gram)
    inverse = np.asarray(np.linalg.inv(lower[:-1, :-1]), float)
    return lower[-1, :size] @ inverse[:size, :size], inverse


def deviance_gains(gram: FloatArray, count: int) -> FloatArray:
    """How much the first 0, 1, 2, ... terms lower the deviance."""
    unexplained = np.cumsum(_factor(gram)[-1, ::-1] ** 2)[::-1]
    return count * np.log(unexplained[0] / unexplained)


def _factor(gram: FloatArray) -> FloatArray:
    # The ridge lets the factorisation pass where the states take few values.
    ridge = np.full(len(gram), 1e-13 * gram[0, 0] + 1e-200)
    ridge[-1] = 1e-13 * gram[-1, -1] + 1e-200
    return np.asarray(np.linalg.cholesky(gram + np.diag(ridge)), float)
