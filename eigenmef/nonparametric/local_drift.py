"""Taking the drift out of moves, in place. Under small noise it is most of a move."""

import math
from collections.abc import Callable

import numpy as np

from eigenmef._blocks import blocks
from eigenmef._types import FloatArray, Floats
from eigenmef.nonparametric.local_volatility import (
    OUTLIER,
    RUN,
    by_move,
    pilot_variances,
    run_deviance,
    tamed_moves,
)
from eigenmef.nonparametric.polynomials import best_polynomial, chebyshev_rows

FIRST_DEGREE, HIGHEST_DEGREE = 3, 16
MOST_ROUNDS = 12
TREND_REACHES = (8, 2, 2, 2)


def remove_state_drift(
    moves: FloatArray, states: FloatArray, exposure: Floats, floor: FloatArray
) -> FloatArray:
    """Subtract ``exposure`` times a robust polynomial in the state.

    Under small noise the first weights reflect the drift and not the noise, so the
    fit is repeated until they settle. ``floor`` is the least variance of each run.
    Returns the residuals' pilot variances.
    """
    low, high = float(states.min()), float(states.max())
    middle, radius = (low + high) / 2, (high - low) / 2 or 1.0
    exposure = np.broadcast_to(exposure, len(moves))

    def basis(rows: Floats, size: int, weights: Floats = 1.0) -> FloatArray:
        places = (states[rows] - middle) / radius
        return chebyshev_rows(places, weights * exposure[rows], size)

    pilot, terms = pilot_variances(moves), 2
    for _ in range(MOST_ROUNDS):
        variances = pilot + floor
        coefficients, root, left_out = _fit(moves, basis, variances, terms)
        terms = len(coefficients)
        for rows in blocks(len(moves)):
            moves[rows] -= coefficients @ basis(rows, terms)
        pilot = pilot_variances(moves)
        if (pilot + floor > variances / 2).all():
            break
    # A move that the fit did not see may lie where the drift is only extrapolated.
    root = root[:2, :2] if terms == 2 else root
    error = ((root @ basis(left_out, len(root))) ** 2).sum(axis=0)
    moves[left_out] /= np.sqrt(1 + error / variances[left_out // RUN])
    if terms > 2:
        # Beyond the fitted states a curve says nothing, so such a move is not judged.
        seen, unseen = np.delete(states, left_out), states[left_out]
        moves[left_out[(unseen < seen.min()) | (unseen > seen.max())]] = 0
    return pilot


def _fit(
    moves: FloatArray, basis: Callable[..., FloatArray], pilot: FloatArray, fewest: int
) -> tuple[FloatArray, FloatArray, Floats]:
    """Weighted least squares: coefficients, a root of their covariance, outliers.

    High degrees are tried only if a line does worse than a cubic.
    """
    count, precision = len(moves), 1 / np.sqrt(pilot)
    most = min(HIGHEST_DEGREE, count // 6) + 2
    for size in (FIRST_DEGREE + 2, most) if fewest == 2 else (most,):
        gram, outliers = np.zeros((size, size)), []
        for rows in blocks(count, 2**13):
            weights = by_move(precision, rows)
            scores = weights * moves[rows]
            large = np.flatnonzero(scores**2 > OUTLIER)
            weights[large] = scores[large] = 0
            columns = basis(rows, size, weights)
            columns[-1] = scores
            gram += columns @ columns.T
            outliers.append(rows.start + large)
        coefficients, root = best_polynomial(gram, count, 2 * math.log(count), fewest)
        if len(coefficients) == 2:
            break
    return coefficients, root, np.concatenate(outliers)


def remove_trend(moves: FloatArray) -> bool:
    """Subtract the mean of each move's neighbours, if that predicts it.

    This takes the drift that no polynomial in the state follows, such as a season's.
    """
    rises = moves > 0
    agreement = np.count_nonzero(rises[1:] == rises[:-1]) / len(moves)
    if agreement < 0.51 + len(moves) ** -0.5:
        return False
    removed, penalty = False, 4 * math.log(len(moves))
    for reach in TREND_REACHES:
        tamed = tamed_moves(moves)
        kernel = (np.arange(-reach, reach + 1) != 0) / (2 * reach)
        padded = np.pad(tamed, reach, "reflect", reflect_type="odd")
        trend = np.convolve(padded, kernel, "valid")
        before = run_deviance(np.square(tamed, out=padded[: len(moves)]))
        tamed -= trend
        if run_deviance(np.square(tamed, out=tamed)) < before - penalty:
            moves -= trend
            removed = True
    return removed
