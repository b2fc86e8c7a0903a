"""A line's rate and errors when its shocks are serially correlated.

The plain regression then mistakes the shocks' memory for the level's. Adding lagged
moves to it, as Said and Dickey (1984) do, parts the two, and the rate so found has the
law that it has under independent shocks (Stock 1991).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from eigenmef._blocks import blocks
from eigenmef._types import FloatArray
from eigenmef.inference.dependence import long_run_ratio, newey_west_lags
from eigenmef.inference.sandwich import Sandwich


class Augmented(NamedTuple):
    """The coefficient of the level, and the factors on two variances.

    Those are the coefficient's own and that of the mean move.
    """

    slope: float
    slope_factor: float
    mean_factor: float


def augmented_regression(moves: FloatArray, design: FloatArray) -> Augmented | None:
    """With the lags that Akaike's criterion picks; None where no sum of them decays.

    ``design`` has a row a regressor, the level first. All are in units of the shocks.
    """
    count, most = len(design), min(newey_west_lags(len(moves)), len(moves) // 8)
    windows, design = sliding_window_view(moves, most + 1), design[:, most:]
    size, gram = len(windows), np.zeros((count + most + 1,) * 2)
    for rows in blocks(size):
        columns = np.vstack([design[:, rows], np.roll(windows[rows].T[::-1], -1, 0)])
        gram += columns @ columns.T
    try:
        factor = np.linalg.cholesky(gram)
    except np.linalg.LinAlgError:
        return None
    # The last row holds what each regressor in turn explains of the moves.
    squares = np.cumsum(factor[-1, ::-1] ** 2)[::-1][count:]
    lags = int(np.argmin(size * np.log(squares) + 2 * np.arange(most + 1)))
    root = np.linalg.inv(factor[: count + lags, : count + lags])
    coefficients = factor[-1, : count + lags] @ root
    if not (left := 1 - coefficients[count:].sum()) > 0:
        return None
    slope, long_run = coefficients[0] / left, squares[lags] / squares[0] / left**2
    gradient = np.concatenate([np.eye(count)[0], np.full(lags, slope)])
    growth = np.sum((root @ gradient) ** 2) / np.sum(root[:count, 0] ** 2)
    return Augmented(float(slope), float(long_run * growth), float(long_run))


def vector_lag_order(start: FloatArray, end: FloatArray, most: int) -> int:
    """How many earlier moves Akaike's criterion adds to several series' levels."""
    moves, size = end - start, end.shape[1]
    count, gram = len(moves) - most, np.zeros((size * (most + 2) + 1,) * 2)
    centre, order = start.mean(axis=0), [*range(most - 1, -1, -1), most]
    for rows in blocks(count):
        levels = start[most:][rows] - centre
        parts = [np.ones((len(levels), 1)), levels]
        columns = np.hstack(parts + [moves[k : k + count][rows] for k in order])
        gram += columns.T @ columns
    try:
        # The last rows hold what each regressor in turn explains of the moves.
        last = np.linalg.cholesky(gram)[-size:, size + 1 :]
    except np.linalg.LinAlgError:
        return 0
    left = [last[:, size * k :] @ last[:, size * k :].T for k in range(most + 1)]
    penalties = 2 * size**2 * np.arange(most + 1)
    return int(np.argmin(count * np.linalg.slogdet(left)[1] + penalties))


def lag_inflation(errors: Sandwich, rows: list[int]) -> float:
    """What HAC's lags add to the variances of these rows, where they add."""
    ratios = errors.covariance.diagonal() / errors.short_run.diagonal()
    return float(np.fmax.reduce(ratios[rows], initial=1.0))


def serial_inflation(errors: Sandwich, rows: list[int]) -> float:
    """The factor on the short-run variances of a drift that is no line.

    A positive correlation adds to its error. A negative one steepens the fitted drift
    by the inverse of the residuals' long-run ratio, and its error with it.
    """
    sums = errors.autocovariances
    ratio = 1.0 if sums is None else long_run_ratio(sums)
    return max(np.max(ratio), 1 / np.min(ratio), lag_inflation(errors, rows))
