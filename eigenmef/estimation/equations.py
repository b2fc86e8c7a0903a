"""The estimating equations ``M = sum(weights * martingale differences)``.

The first difference is ``r = phi(y) - E phi(y)``. The others are the powers of
``t = r / sd(r)``, less their means; the square estimates the noise.
"""

from __future__ import annotations

from dataclasses import dataclass
from math import comb

import numpy as np

from eigenmef._blocks import blocks
from eigenmef._types import FloatArray, Floats
from eigenmef.estimation.innovations import Innovations
from eigenmef.estimation.problem import Problem


@dataclass(frozen=True, eq=False)
class System:
    """The equations and their derivative at one point; see `Root` for the fields.

    ``design`` is the drift's gradient in units of the noise. Its Gram matrix plus
    ``noise_information`` is the information of the Euler likelihood.
    """

    jacobian: FloatArray
    scores: FloatArray
    shocks: FloatArray
    model_variance: FloatArray
    design: FloatArray
    noise_information: FloatArray


def linearize(
    problem: Problem, innovations: Innovations, point: FloatArray, offsets: FloatArray
) -> System:
    """One pass over the data, at ``point`` and at each free parameter's offset."""
    sample, count = problem.sample, len(problem.free)
    points = np.tile(point, (count + 1, 1))
    points[range(1, count + 1), problem.free] += offsets
    offsets = (points[1:] - point).sum(axis=1)
    differences = innovations.at(points)
    jacobian, model_variance, noise_information = np.zeros((3, count, count))
    scores, shocks = np.empty((count, sample.nobs)), np.empty(sample.nobs)
    design = np.empty((sum(problem.in_drift), sample.nobs))

    for rows in blocks(sample.nobs, 2**13):
        x, y, steps = problem.transitions(rows)
        residuals, cumulants = differences(x, y, steps)
        deviations = np.sqrt(cumulants[:, 0])
        moments = _standard_moments(cumulants, deviations)
        terms = _terms(problem, residuals, deviations, moments)
        sigma, d_drift, d_noise = _gradients(problem, x, points, offsets)
        if problem.weights == "uchida":
            weights = np.stack([d_drift / sigma**2, point[-1] ** 2 * d_noise], axis=1)
            if innovations.coordinate.holds_weights:
                weights[:, 0] /= innovations.coordinate.slope(x)
        else:
            weights = _optimal_weights(problem, residuals, deviations, moments, offsets)
            weights *= point[-1] ** 2

        flat = weights.reshape(count, -1)
        scores[:, rows] = np.einsum("pkn,kn->pn", weights, terms[0])
        jacobian += flat @ (terms[1:] - terms[0]).reshape(count, -1).T / offsets
        shocks[rows] = residuals[0] / deviations[0]
        design[:, rows] = d_drift[problem.in_drift] * (
            np.sqrt(steps) / sigma / point[-1]
        )
        noise_information += 2 * d_noise @ d_noise.T
        weights[:, 0] *= deviations[0]
        model_variance += _model_variance(weights, moments)
    return System(jacobian, scores, shocks, model_variance, design, noise_information)


def _gradients(
    problem: Problem, x: FloatArray, points: FloatArray, offsets: FloatArray
) -> tuple[Floats, FloatArray, FloatArray]:
    """``sigma``, and the gradients of ``b`` and of ``log(eps * sigma)``."""
    model, point = problem.model, points[0]
    drift, sigma = model.b(x, point), model.sigma(x, point)
    d_drift, d_noise = np.zeros((2, len(offsets), len(x)))
    for row, (name, moved) in enumerate(
        zip(problem.free_names, points[1:], strict=True)
    ):
        if name in model.drift_names:
            d_drift[row] = (model.b(x, moved) - drift) / offsets[row]
        if name in model.volatility_names:
            d_noise[row] = np.log(model.sigma(x, moved) / sigma) / offsets[row]
        if name == "eps":
            d_noise[row] = 1 / point[-1]
    return sigma if np.min(sigma) > 0 else np.nan, d_drift, d_noise


def _standard_moments(cumulants: FloatArray, deviations: FloatArray) -> list[Floats]:
    """``E t**j`` from j = 0 on. Without higher cumulants, the normal law's."""
    if cumulants.shape[1] == 1:
        return [1.0, 0.0, 1.0, 0.0, 3.0]
    highest = cumulants.shape[1] + 1
    scaled = {j: cumulants[:, j - 2] / deviations**j for j in range(2, highest + 1)}
    moments: list[Floats] = [np.ones_like(deviations), np.zeros_like(deviations)]
    for r in range(2, highest + 1):
        parts = (
            comb(r - 1, j - 1) * scaled[j] * moments[r - j] for j in range(2, r + 1)
        )
        moments.append(sum(parts))
    return moments


def _terms(
    problem: Problem,
    residuals: FloatArray,
    deviations: FloatArray,
    moments: list[Floats],
) -> FloatArray:
    """The martingale differences, shaped (points, powers, transitions)."""
    shocks = residuals / deviations
    higher = (shocks**j - moments[j] for j in range(3, problem.order + 1))
    return np.stack([residuals, shocks**2 - problem.residual_share, *higher], axis=1)


def _term_covariance(moments: list[Floats], size: int) -> FloatArray:
    """``Cov(t**i, t**j)`` at the first point, shaped (transitions, size, size)."""
    at_first = np.array([moment[0] for moment in moments]).T
    powers = np.arange(1, size + 1)
    means = at_first[:, powers]
    return at_first[:, powers[:, None] + powers] - means[:, :, None] * means[:, None]


def _optimal_weights(
    problem: Problem,
    residuals: FloatArray,
    deviations: FloatArray,
    moments: list[Floats],
    offsets: FloatArray,
) -> FloatArray:
    """Godambe's weights: the terms' expected gradient over their covariance."""
    per_offset = 1 / offsets[:, None]
    d_mean = (residuals[0] - residuals[1:]) * per_offset / deviations[0]
    d_scale = np.log(deviations[1:] / deviations[0]) * per_offset
    if problem.order == 1:
        d_mean[np.logical_not(problem.in_drift)] = 0
        d_scale[np.logical_not(problem.in_noise)] = 0
        weights = np.stack([d_mean, d_scale], axis=1)
    else:
        gradient = [
            j * (moments[j - 1][0] * d_mean + moments[j][0] * d_scale)
            + (moments[j][1:] - moments[j][0]) * per_offset
            for j in range(1, problem.order + 1)
        ]
        covariance = _term_covariance(moments, problem.order)
        solved = np.linalg.solve(covariance, np.transpose(gradient, (2, 0, 1)))
        weights = np.ascontiguousarray(solved.T)
    weights[:, 0] /= deviations[0]
    return weights


def _model_variance(weights: FloatArray, moments: list[Floats]) -> FloatArray:
    """``Var M``, from weights on the powers of ``t``."""
    count, size, _ = weights.shape
    if np.ndim(moments[0]) == 0:
        loaded = weights * [[1.0], [2.0]]
    else:
        loaded = np.einsum("pkn,nkl->pln", weights, _term_covariance(moments, size))
    return loaded.reshape(count, -1) @ weights.reshape(count, -1).T
