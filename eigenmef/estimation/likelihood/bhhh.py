"""The method of scoring, for a likelihood too costly for a Hessian at every step.

The outer product of the scores stands for the information (Berndt, Hall, Hall and
Hausman 1974). Near the maximum, BFGS updates make up for what it misses where the
model is wrong.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from eigenmef._types import BoolArray, FloatArray

_MOST_STEPS, _MOST_HALVINGS, _MEMORY = 60, 5, 8
# Twice the gain that a step is expected to bring: the last, and one near the maximum.
_TOLERANCE, _NEAR = 1e-3, 30


class Height(NamedTuple):
    """The log-likelihood at some coordinates, and each row's scores in them.

    ``floor`` is information that each coordinate has beyond its scores. One that a
    single row informs has scores of zero at the maximum, however sharp that is.
    """

    coordinates: FloatArray
    llf: float
    scores: FloatArray
    floor: FloatArray


class Box(NamedTuple):
    """The coordinates' bounds, and the most that one step may change each."""

    low: FloatArray
    high: FloatArray
    reach: FloatArray

    def holds(self, coordinates: FloatArray) -> BoolArray:
        """Whether each is at a bound."""
        return np.minimum(coordinates - self.low, self.high - coordinates) < 1e-9


def climb(height_at: Callable[[FloatArray], Height], start: Height, box: Box) -> Height:
    """The highest point that the steps reach from ``start``."""
    from scipy.optimize import lsq_linear

    here, secants = start, list[tuple[FloatArray, FloatArray]]()
    for _ in range(_MOST_STEPS):
        gradient = here.scores.sum(axis=1)
        root = np.linalg.cholesky(_information(here, secants[-_MEMORY:]))
        bounds = (
            np.maximum(box.low - here.coordinates, -box.reach),
            np.minimum(box.high - here.coordinates, box.reach),
        )
        target = np.linalg.solve(root, gradient)
        step = lsq_linear(root.T, target, bounds, "bvls").x
        if (gain := gradient @ step) < _TOLERANCE:
            break
        for _ in range(_MOST_HALVINGS):
            trial = height_at((here.coordinates + step).clip(box.low, box.high))
            if trial.llf > here.llf:
                break
            step = step / 3
        else:
            if not secants:
                break
            secants.clear()
            continue
        change = gradient - trial.scores.sum(axis=1)
        if gain < _NEAR or trial.llf - here.llf > 0.9 * gain:
            secants.append((step, change))
        here = trial
    return here


def _information(
    height: Height, secants: list[tuple[FloatArray, FloatArray]]
) -> FloatArray:
    information = height.scores @ height.scores.T
    information += np.diag(height.floor + 1e-12 * information.diagonal())
    for step, change in secants:
        expected = information @ step
        curvature, actual = step @ expected, step @ change
        # Powell's damping keeps the matrix positive.
        if actual < 0.2 * curvature:
            share = 0.8 * curvature / (curvature - actual)
            change = share * change + (1 - share) * expected
        information += np.outer(change, change) / (step @ change)
        information -= np.outer(expected, expected) / curvature
    return information
