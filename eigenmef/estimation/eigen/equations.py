"""The estimating equations ``M = sum(weights * martingale differences)``.

The first difference is ``r = phi(y) - E phi(y)``. The others are the powers of
``t = r / sd(r)``, less their means; the square estimates the noise.
"""

from __future__ import annotations

from dataclasses import dataclass
from math import comb
from typing import NamedTuple

import numpy as np

from eigenmef._blocks import blocks
from eigenmef._types import FloatArray, Floats
from eigenmef.estimation.eigen.innovations import Innovations
from eigenmef.estimation.problem import Problem

_NORMAL_MOMENTS = np.array([[1.0], [0.0], [1.0], [0.0], [3.0]])
# The relative change of the model over which differences are taken.
# A smaller one would let the order of BLAS sums reach an estimate's ninth digit.
_EFFECT = 1e-5


@dataclass(frozen=True, eq=False)
class Linearization:
    """The equations and their derivative at one point; see `Solution` for the fields.

    ``design`` is the drift's gradient in units of the noise. Its Gram matrix plus
    ``noise_information`` is the information of the Euler likelihood.
    """

    jacobian: FloatArray
    scores: FloatArray
    std_resid: FloatArray
    model_variance: FloatArray
    design: FloatArray
    noise_information: FloatArray
    residual_squares: float


def linearize(
    problem: Problem, innovations: Innovations, point: FloatArray
) -> Linearization:
    """One pass over the data."""
    size, count = problem.sample.nobs, len(problem.free)
    points, offsets = moved_points(problem, point)
    differences = innovations.at(points)
    jacobian, model_variance, noise_information = np.zeros((3, count, count))
    scores, standardized = np.empty((count, size)), np.empty(size)
    design, squares = np.empty((sum(problem.in_drift), size)), 0.0

    for rows in blocks(size, 2**13):
        x, y, steps = problem.transitions(rows)
        residuals, cumulants = differences(x, y, steps)
        squares += residuals[0] @ residuals[0]
        terms = Standardized.from_differences(residuals, cumulants, offsets)
        noise, d_drift, d_noise = gradients(problem, x, points, offsets)
        if problem.weights == "uchida":
            scale = terms.deviation / noise**2
            if innovations.coordinate.holds_weights:
                scale /= innovations.coordinate.slope(x)
            weights = [d_drift * scale, d_noise]
        else:
            weights = list(_optimal_weights(problem, terms))

        # Fitting the drift uses up some of the residuals' variance.
        scores[:, rows] = weights[1] * (1 - problem.residual_share)
        covariance = terms.covariance(len(weights))
        for j, weight in enumerate(weights):
            scores[:, rows] += weight * terms.term(j + 1)
            jacobian -= weight @ terms.slope(j + 1).T
            for other, between in zip(weights, covariance[j], strict=True):
                if between.any():
                    model_variance += weight * between @ other.T
        standardized[rows] = terms.t
        design[:, rows] = d_drift[problem.in_drift] * (np.sqrt(steps) / noise)
        noise_information += 2 * d_noise @ d_noise.T
    return Linearization(
        jacobian,
        scores,
        standardized,
        model_variance,
        design,
        noise_information,
        squares,
    )


def _optimal_weights(problem: Problem, terms: Standardized) -> Floats:
    """Godambe's weights on each power: its expected slope over the covariance."""
    if problem.order == 1:
        in_drift, in_noise = np.array([problem.in_drift, problem.in_noise])[..., None]
        return terms.d_mean * in_drift, terms.d_scale * in_noise
    slopes = np.array([terms.expected_slope(j + 1) for j in range(problem.order)])
    covariance = terms.covariance(problem.order)
    solved = np.linalg.solve(covariance.transpose(2, 0, 1), slopes.transpose(2, 0, 1))
    return np.ascontiguousarray(solved.transpose(1, 2, 0))


class Standardized(NamedTuple):
    """``t = (phi(y) - m) / s`` for a block of transitions.

    Gradients have a row for each free parameter. ``moments[j]`` is ``E t**j``; with
    only a mean and a variance at hand, the higher ones are the normal law's.
    """

    t: FloatArray
    deviation: FloatArray
    d_mean: FloatArray  # of m, over s
    d_scale: FloatArray  # of log s
    moments: FloatArray
    d_moments: Floats

    @classmethod
    def from_differences(
        cls, residuals: FloatArray, cumulants: FloatArray, offsets: FloatArray
    ) -> Standardized:
        """From values at a point (the first row) and at each parameter's offset."""
        variances, per_offset = cumulants[:, 0], 1 / offsets[:, None]
        deviation = np.sqrt(variances[0])
        d_mean = (residuals[0] - residuals[1:]) * per_offset / deviation
        d_scale = (variances[1:] - variances[0]) * (per_offset / 2) / variances[0]
        moments, d_moments = _NORMAL_MOMENTS, None
        if cumulants.shape[1] > 1:
            every = _standard_moments(cumulants)
            moments, d_moments = every[:, 0], (every[:, 1:] - every[:, :1]) * per_offset
        return cls(
            residuals[0] / deviation, deviation, d_mean, d_scale, moments, d_moments
        )

    def term(self, power: int) -> FloatArray:
        return self.t if power == 1 else self.t**power - self.moments[power]

    def slope(self, power: int) -> FloatArray:
        """Minus the gradient of ``term``; the first's ``s`` counts as a weight."""
        if power == 1:
            return self.d_mean
        return self._slope(power, self.t ** (power - 1), self.t**power)

    def expected_slope(self, power: int) -> FloatArray:
        return self._slope(power, self.moments[power - 1], self.moments[power])

    def _slope(self, power: int, lower: FloatArray, same: FloatArray) -> FloatArray:
        slope = power * lower * self.d_mean + power * same * self.d_scale
        return slope + self.d_moments[power] if power > 2 else slope

    def covariance(self, size: int) -> FloatArray:
        """``Cov(t**i, t**j)`` up to the power ``size``, a transition a column."""
        powers = np.arange(1, size + 1)
        means = self.moments[powers]
        return self.moments[powers[:, None] + powers] - means[:, None] * means


def _standard_moments(cumulants: FloatArray) -> FloatArray:
    """``E t**j`` from j = 0 on, shaped (powers, points, transitions)."""
    highest, deviations = cumulants.shape[1] + 1, np.sqrt(cumulants[:, 0])
    scaled = {j: cumulants[:, j - 2] / deviations**j for j in range(2, highest + 1)}
    moments = np.zeros((highest + 1, *deviations.shape))
    moments[0] = 1
    for r in range(2, highest + 1):
        for j in range(2, r + 1):
            moments[r] += comb(r - 1, j - 1) * scaled[j] * moments[r - j]
    return moments


def units_of(problem: Problem, point: FloatArray) -> FloatArray:
    """The change in each free parameter that derivatives count as one unit.

    That of ``eps`` is ``eps``, which an exponent in the volatility can make 1e200.
    """
    return np.array([point[-1] if name == "eps" else 1 for name in problem.free_names])


def moved_points(problem: Problem, point: FloatArray) -> tuple[FloatArray, FloatArray]:
    """``point``, then a row with each free parameter moved; and the offsets.

    A parameter's own size says little (``mu`` may be 0, or 1e9 with a spread of 1),
    so each offset is scaled by its effect on the model.
    """
    model, sample = problem.model, problem.sample
    x = sample.start[:: 1 + sample.nobs // 64]
    values = np.abs(point[list(problem.free)])
    values /= units_of(problem, point)
    offsets = _EFFECT * np.where(values == 0, 1, values)
    for _ in range(3):
        noise, d_drift, d_noise = gradients(
            problem, x, *_moved(problem, point, offsets)
        )
        detectable = 1 / np.sqrt(sample.span)
        drift_size = np.max(np.abs(model.b(x, point) / noise)) + detectable
        effects = np.max(np.abs(d_drift / noise) / drift_size + np.abs(d_noise), axis=1)
        if effects.all():
            break
        offsets[effects == 0] *= 1e10
    offsets = np.where(effects > 0, _EFFECT / effects, offsets)
    return _moved(problem, point, np.maximum(offsets, 1e-14 * values))


def _moved(
    problem: Problem, point: FloatArray, offsets: FloatArray
) -> tuple[FloatArray, FloatArray]:
    points = point + np.zeros((len(offsets) + 1, 1))
    units = units_of(problem, point)
    points[range(1, len(points)), problem.free] += offsets * units
    return points, (points[1:] - point).sum(axis=1) / units


def gradients(
    problem: Problem, x: FloatArray, points: FloatArray, offsets: FloatArray
) -> tuple[Floats, FloatArray, FloatArray]:
    """``eps * sigma``, and the gradients of ``b`` and of ``log(eps * sigma)``."""
    model, point = problem.model, points[0]
    drift, sigma = model.b(x, point), model.sigma(x, point)
    d_drift, d_noise = np.zeros((2, len(offsets), len(x)))
    for row, name in enumerate(problem.free_names):
        moved = points[row + 1]
        if name in model.drift_names:
            d_drift[row] = (model.b(x, moved) - drift) / offsets[row]
        if name in model.volatility_names:
            d_noise[row] = np.log(model.sigma(x, moved) / sigma) / offsets[row]
        if name == "eps":
            d_noise[row] = 1
    return point[-1] * sigma if np.min(sigma) > 0 else np.nan, d_drift, d_noise
