"""Uchida's root as one weighted regression: Vasicek, CIR and their transforms."""

from __future__ import annotations

import numpy as np

from eigenmef._types import FloatArray, Floats
from eigenmef.estimation.problem import Problem
from eigenmef.estimation.root import Root, alternates, noiseless, unidentified
from eigenmef.exceptions import EstimationError
from eigenmef.models.pearson import Pearson, decayed_time

_COMPLEX_STEP = 1e-100


def regression_shape(problem: Problem) -> Pearson | None:
    """The structure at ``eps = 1``, if a regression solves this problem."""
    model = problem.model
    if (
        problem.weights != "uchida"
        or len(model.param_names) != 2
        or sum(problem.in_drift) != 2
        or not isinstance(problem.sample.steps, float)
        or model.from_linear(1.0, 1.0, 1.0, 1.0) is None
    ):
        return None
    shape = model.pearson((1.0, 1.0, 1.0))
    return shape if shape is not None and shape.c2 == 0 else None


def regression_weight(shape: Pearson, z: FloatArray) -> FloatArray:
    return 1 / (shape.c0 + shape.c1 * z) if shape.c1 else np.ones_like(z)


def implied_law(
    shape: Pearson, centre: Floats, mean_change: Floats, slope: Floats, step: float
) -> Pearson:
    """The structure, at ``eps = 1``, whose mean over a step is the fitted line."""
    rate = -np.log1p(slope) / step
    push = mean_change / decayed_time(rate, step)
    return shape._replace(rate=rate, level=centre, push=push)


def regression_root(problem: Problem, shape: Pearson) -> Root:
    """Regress the change of ``Z`` on ``Z``, with weights ``1 / sigma**2``."""
    model, sample = problem.model, problem.sample
    step, z = float(sample.steps), model.coordinate.value(sample.start)
    residual = model.coordinate.value(sample.end) - z
    weight = regression_weight(shape, z)
    total = weight.sum()
    centre, mean_change = weight @ z / total, weight @ residual / total
    offset = z - centre
    lever = weight * offset
    spread = lever @ offset
    if not spread > 0:
        raise unidentified(["kappa"], "every transition starts from the same value")
    residual -= mean_change
    slope = lever @ residual / spread
    if not slope > -1:
        raise alternates(1 + slope)
    residual -= slope * offset

    law = implied_law(shape, centre, mean_change, slope, step)
    # Mean and variance are straight lines in Z, which two states pin down.
    width = np.sqrt(spread / total)
    states = np.array([centre, centre + width])
    width = states[1] - centre
    unit = law.variance(states, step)
    variance = unit[0] + (unit[1] - unit[0]) / width * offset if shape.c1 else unit[0]
    shocks = residual / np.sqrt(variance)
    eps = _noise_level(problem, shocks, np.hypot(mean_change, width) / np.sqrt(unit[0]))
    if abs(law.rate) * sample.span < 1e-11:
        raise unidentified(["mu"], "it shows no mean reversion at all")
    shocks /= eps
    point = np.array([*model.from_linear(law.rate, centre, law.push, eps), eps])

    count = len(problem.free)
    probe = model.pearson(point[:, None] + 1j * _COMPLEX_STEP * np.eye(3))
    assert probe is not None
    d_drift, d_mean, d_variance = (
        _line(values, width)[:count]
        for values in (
            probe.drift(states[:, None]),
            probe.mean_change(states[:, None], step),
            probe.variance(states[:, None], step),
        )
    )
    # The regression's own two equations stay well conditioned as kappa nears zero.
    mixing = np.eye(count)
    mixing[:2, :2] = d_drift[:2, ::-1]
    scores, jacobian = np.empty((count, len(z))), np.empty((count, count))
    np.multiply(lever, residual, out=scores[0])
    np.multiply(weight, residual, out=scores[1])
    jacobian[:2] = -spread * d_mean[:, 1], -total * d_mean[:, 0]
    if count == 3:
        squares = np.square(shocks, out=scores[2])
        exposure = squares / variance
        jacobian[2] = d_variance @ (exposure.sum(), exposure @ offset) / -eps
        if shape.c1:
            pull = residual / variance
            jacobian[2] -= 2 / eps * d_mean @ (pull.sum(), pull @ offset)
        squares -= problem.residual_share
        squares *= eps

    def model_variance() -> FloatArray:
        loadings = np.array([lever, weight])
        matrix = np.diag([0, 0, 2.0 * len(z)])
        matrix[:2, :2] = loadings * variance @ loadings.T
        return eps**2 * matrix[:count, :count]

    leverage = weight / total + lever * offset / spread
    return Root(
        point,
        problem.free,
        jacobian,
        scores,
        shocks,
        leverage,
        model_variance,
        problem.in_noise,
        mixing,
    )


def _noise_level(problem: Problem, unit_shocks: FloatArray, signal: float) -> float:
    size = np.sqrt(
        unit_shocks @ unit_shocks / len(unit_shocks) / problem.residual_share
    )
    if not np.isfinite(size):
        raise EstimationError(
            f"The root lies outside {problem.model.name}'s parameter space: its drift "
            "would carry the series out of the state space. Fit Vasicek() instead."
        )
    if "eps" in problem.known:
        return problem.known["eps"]
    if size <= 1e-13 * signal:
        raise noiseless()
    return float(size)


def _line(values: Floats, width: float) -> FloatArray:
    """Each parameter's derivative of a line in Z, as intercept and slope."""
    first, second = values.imag / _COMPLEX_STEP
    return np.array([first, (second - first) / width]).T
