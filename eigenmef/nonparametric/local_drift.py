"""Moves less their drift, which is a polynomial in the state of a fitted degree."""

import math

import numpy as np
from numpy.polynomial.chebyshev import chebval

from eigenmef._types import FloatArray, Floats
from eigenmef.nonparametric.binning import blocks
from eigenmef.nonparametric.local_volatility import (
    OUTLIER,
    RUN,
    by_move,
    pilot_variances,
)

FIRST_DEGREE, HIGHEST_DEGREE = 3, 16
MOST_ROUNDS = 12


def remove_drift(
    states: FloatArray, moves: FloatArray, exposure: Floats, floor: Floats
) -> FloatArray:
    """Residuals of ``moves`` from a robust fit of ``exposure * drift(states)``.

    Under small noise the first weights reflect the drift and not the noise, so the
    fit is repeated until they settle. ``floor`` is the least variance of each run.
    """
    low, high = float(states.min()), float(states.max())
    places = states - (low + high) / 2
    places /= (high - low) / 2 or 1.0
    exposure = np.broadcast_to(exposure, len(moves))
    residuals, pilot = moves, pilot_variances(moves) + floor
    for _ in range(MOST_ROUNDS):
        residuals = _refit(places, moves, exposure, residuals, pilot)
        previous, pilot = pilot, pilot_variances(residuals) + floor
        if (pilot > previous / 2).all():
            break
    return residuals


def _refit(
    places: FloatArray,
    moves: FloatArray,
    exposure: FloatArray,
    residuals: FloatArray,
    pilot: FloatArray,
) -> FloatArray:
    """One weighted least-squares fit that leaves out the outlying residuals."""
    weights, precision = np.empty(len(moves)), 1 / np.sqrt(pilot)
    for rows in blocks(len(moves)):
        variance = by_move(pilot, rows)
        is_usual = residuals[rows] ** 2 < OUTLIER * variance
        weights[rows] = is_usual * by_move(precision, rows)
    for degree in (FIRST_DEGREE, min(HIGHEST_DEGREE, len(moves) // 6)):
        gram = np.zeros((degree + 2, degree + 2))
        for rows in blocks(len(moves), 2**13):
            columns = _basis(places[rows], weights[rows] * exposure[rows], degree + 1)
            columns[-1] = weights[rows] * moves[rows]
            gram += columns @ columns.T
        coefficients, root_covariance = _best_polynomial(gram, len(moves))
        if len(coefficients) == 2:
            break
    left_out = np.flatnonzero(weights == 0)
    residuals = weights
    for rows in blocks(len(moves)):
        drift = chebval(places[rows], coefficients) * exposure[rows]
        residuals[rows] = moves[rows] - drift
    # A move that the fit did not see may lie where the drift is only extrapolated.
    basis = _basis(places[left_out], exposure[left_out], len(coefficients) - 1)
    error = ((root_covariance @ basis) ** 2).sum(axis=0)
    residuals[left_out] /= np.sqrt(1 + error / pilot[left_out // RUN])
    return residuals


def _basis(places: FloatArray, factor: FloatArray, degree: int) -> FloatArray:
    """Chebyshev polynomials times ``factor``, a row for each degree."""
    rows = np.empty((degree + 1, len(places)))
    rows[0], rows[1], twice = factor, factor * places, 2 * places
    for k in range(2, degree + 1):
        np.multiply(twice, rows[k - 1], out=rows[k])
        rows[k] -= rows[k - 2]
    return rows


def _best_polynomial(gram: FloatArray, count: int) -> tuple[FloatArray, FloatArray]:
    """Coefficients, at least linear, and a root of their covariance.

    The last row and column of ``gram`` are the response's. A further degree must
    gain twice what Schwarz's criterion asks.
    """
    ridge = 1e-13 * np.append(np.full(len(gram) - 1, gram[0, 0]), gram[-1, -1])
    lower = np.linalg.cholesky(gram + np.diag(ridge + 1e-200))
    unexplained = np.cumsum(lower[-1, ::-1] ** 2)[::-1]
    penalties = 2 * math.log(count) * np.arange(len(gram))
    size = 2 + int(np.argmin((count * np.log(unexplained) + penalties)[2:]))
    inverse = np.linalg.inv(lower[:size, :size])
    return lower[-1, :size] @ inverse, inverse
