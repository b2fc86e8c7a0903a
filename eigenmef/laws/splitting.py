"""Paths and forecasts of a system, or of a model with ``t``, by Strang's splitting.

Runge-Kutta steps along the drift alternate with kicks of noise. The drift is thus
followed to order 4, as a small noise needs, and the law to weak order 2.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy.special import ndtri

from eigenmef._types import FloatArray, Floats
from eigenmef.exceptions import ModelError
from eigenmef.laws.closure import (
    MOST_SUBSTEPS,
    Dynamics,
    StepMoments,
    dynamics_of,
    runge_kutta,
)
from eigenmef.laws.gaussian import Chain
from eigenmef.laws.scheme import Scheme, inner_bounds

#: Takes the states of the paths to a standard normal draw for each.
Draw = Callable[[FloatArray], FloatArray]

#: A path takes this many sub-steps for each that the moments need.
_FINER = 3
_ROWS_BETWEEN_CHECKS = 32
_MOST_CUTS = 12
_SEED = 2008


def fill_paths(
    model: Any,
    point: FloatArray,
    values: FloatArray,
    times: FloatArray | None,
    steps: FloatArray,
    rng: np.random.Generator,
) -> None:
    """Draw the rows after the first of ``values``, shaped (rows, states, paths)."""

    def draw(x: FloatArray) -> FloatArray:
        return rng.standard_normal(x.shape)

    with np.errstate(all="ignore"):
        if chain := Chain.of(model, point, values[0], times, steps):
            values[1:, 0] = values[0] + chain.moves(draw(values[1:, 0]))
            _check_finite(model, values)
            return
        for k, x in enumerate(_walk(model, point, values[0], times, steps, draw, rng)):
            values[k + 1] = x


def forecast_law(
    model: Any,
    point: FloatArray,
    x0: FloatArray,
    times: FloatArray | None,
    steps: FloatArray,
    probabilities: Floats,
    paths: int,
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """The mean and variance (steps, states), and such quantiles for each probability.

    Unless the model is Gaussian they come from seeded paths. Those share out each
    kick evenly by their rank, which is far more exact than independent draws.

    References
    ----------
    L'Ecuyer, P., Lecot, C. and Tuffin, B. (2008). A randomized quasi-Monte Carlo
    simulation method for Markov chains. Operations Research 56.
    """
    if chain := Chain.of(model, point, x0, times, steps):
        mean, variance = x0 + chain.moves(), chain.variances()
        _check_finite(model, mean + variance)
        scores = ndtri(probabilities)[:, None, None]
        return mean, variance, mean + scores * np.sqrt(variance)
    if (tail := min(probabilities, default=1)) < 2 / paths:
        raise ModelError(
            f"{model.name}'s forecasts are simulated, and reach tail probabilities "
            f"down to {2 / paths:.2g}; got {tail:g}. Raise alpha."
        )
    rng, width = np.random.default_rng(_SEED), len(x0)
    # The continued fractions of these numbers are k, k, k, ...: the golden ratio first.
    k = np.array([1, 2, 3, *range(5, width + 2)])[:width, None]
    lattice = np.arange(paths) * (k + np.sqrt(k**2 + 4)) / 2

    def draw(x: FloatArray) -> FloatArray:
        shifted, normals = lattice + rng.random((width, 1)), np.empty_like(x)
        shares = (shifted - np.floor(shifted)).clip(1e-12)
        np.put_along_axis(normals, x.argsort(axis=1), ndtri(shares), axis=1)
        return normals

    start = np.repeat(x0[:, None], paths, axis=1)
    places = np.multiply(probabilities, paths) - 0.5, np.arange(paths)
    mean, variance = np.empty((2, len(steps), width))
    quantiles = np.empty((len(probabilities), *mean.shape))
    with np.errstate(all="ignore"):
        for row, x in enumerate(_walk(model, point, start, times, steps, draw, rng)):
            mean[row], variance[row] = x.mean(axis=1), x.var(axis=1)
            quantiles[:, row].T[:] = [np.interp(*places, each) for each in np.sort(x)]
    return mean, variance, quantiles


def _walk(
    model: Any,
    point: FloatArray,
    x: FloatArray,
    times: FloatArray | None,
    steps: FloatArray,
    draw: Draw,
    rng: np.random.Generator,
) -> Iterator[FloatArray]:
    """The states after each step.

    The sub-step is chosen before a step is drawn, so that no tame paths are selected:
    now and then, and whenever the paths or the step are unlike those seen so far. It
    must suit every time until the next check.
    """
    dynamics = dynamics_of(model, point)
    ahead = 1 if times is None else _ROWS_BETWEEN_CHECKS
    times = np.zeros((2, len(steps))) if times is None else times
    levels = np.sqrt(dynamics.covariance.diagonal())[:, None]
    sizes = levels + (levels == 0)
    values, vectors = np.linalg.eigh(dynamics.covariance / sizes / sizes.T)
    root = levels * (vectors * np.sqrt(values.clip(0)) @ vectors.T)
    bounds, is_bounded = inner_bounds(model.support), np.isfinite(model.support).any()
    kicked: Any = _kicked_inside if is_bounded else partial(_kicked, rng=rng)
    low, high, longest, length = x[:, :1], x[:, :1], 0.0, math.inf
    for row, (step, t, end) in enumerate(zip(steps, *times, strict=True)):
        is_due = row % _ROWS_BETWEEN_CHECKS == 0 or step > 1.5 * longest
        if is_due or ((x < low) | (x > high)).any():
            probes = x[:, np.unique([0, *x.argmin(axis=1), *x.argmax(axis=1)])]
            seen = np.hstack([probes, low, high])
            low, high = seen.min(axis=1, keepdims=True), seen.max(axis=1, keepdims=True)
            low, high = low - (high - low) / 32, high + (high - low) / 32
            coming = np.arange(row, min(row + ahead, len(steps)))
            rows = coming.repeat(probes.shape[1])
            starts = np.tile(probes, len(coming)).T
            law = StepMoments(model, point, starts, steps[rows], times[:, rows])
            if not (is_known := np.isfinite(law.substeps[rows == row])).all():
                raise _failure(model, probes[:, is_known.argmin()], row)
            needed = _FINER * np.fmin(law.substeps, MOST_SUBSTEPS) + 1e-9
            length = min((steps[rows] / needed).min(), length * (1 + is_due))
            longest = max(longest, step)
        count = math.ceil(step / length)
        before, h, lapse = x, step / count, (end - t) / count
        x = runge_kutta(dynamics.drift, x, h / 2, t, lapse / 2)
        for k in range(count):
            now, share = t + (k + 0.5) * lapse, 1 if k < count - 1 else 0.5
            x = kicked(dynamics, x, now, math.sqrt(h) * root, draw(x))
            x = runge_kutta(dynamics.drift, x, share * h, now, share * lapse)
            x = _reflected(x, *bounds) if is_bounded else x
        if not np.isfinite(x).all():
            raise _failure(model, before[:, np.isfinite(x).all(axis=0).argmin()], row)
        yield x


def _kicked(
    dynamics: Dynamics,
    x: FloatArray,
    t: float,
    root: FloatArray,
    normals: FloatArray,
    rng: np.random.Generator,
) -> FloatArray:
    """``x`` after the noise alone, with Milstein's terms by differences.

    A kick that would leave the volatility undefined, either way, is shortened until it
    does not. That keeps the mean.
    """
    noise = root @ normals
    if (volatility := dynamics.volatility) is None:
        return x + noise

    def times(sigma: FloatArray, vector: FloatArray) -> FloatArray:
        return sigma * vector if sigma.ndim == 2 else (sigma * vector).sum(axis=1)

    sigma = volatility(x, t)
    # Random signs stand for what the kick leaves open of the iterated integrals.
    other = root @ np.sign(rng.random(x.shape) - 0.5)
    kick, aside = times(sigma, noise), times(sigma, other)
    moves = np.stack([kick, -kick, aside, -aside, 4 * aside, -4 * aside], axis=1)
    beside = np.moveaxis(volatility(x[:, None] + moves, t), -2, 0)
    terms = times(beside[0] - beside[1] + beside[2] + beside[3] - 2 * sigma, noise)
    terms -= times(beside[2] - beside[3], other)
    if not np.isnan(beside).any():
        return x + kick + terms / 4
    is_near = np.isnan(beside).reshape(-1, x.shape[1]).any(axis=0)
    for _ in range(_MOST_CUTS):
        ends = volatility(x[:, None] + np.stack([kick, -kick], axis=1), t)
        if not (outside := np.isnan(ends).reshape(-1, x.shape[1]).any(axis=0)).any():
            break
        kick[:, outside] /= 4
    kick[:, outside] *= 0
    return x + kick + np.where(is_near, 0, terms / 4)


def _kicked_inside(
    dynamics: Dynamics, x: FloatArray, t: float, root: FloatArray, normals: FloatArray
) -> FloatArray:
    """The same for one state with a bounded support, whose ends `Scheme` knows."""
    volatility: Any = dynamics.volatility
    noise: Any = SimpleNamespace(
        support=dynamics.support,
        b=lambda x, _: 0.0,
        sigma=lambda x, _: volatility(x[None], t)[0],
    )
    return Scheme(noise, root[0]).advance(x[0], 1.0, normals[0])[None]


def _reflected(x: FloatArray, low: float, high: float) -> FloatArray:
    x = np.where(x < low, 2 * low - x, np.where(x > high, 2 * high - x, x))
    return x.clip(low, high)


def _check_finite(model: Any, rows: FloatArray) -> None:
    if not np.isfinite(rows).all():
        raise ModelError(
            f"{model.name} explodes: it overflows within these steps. Check the signs "
            "of the parameters, or take fewer steps."
        )


def _failure(model: Any, state: FloatArray, row: int) -> ModelError:
    return ModelError(
        f"{model.name} explodes, is undefined or moves too fast in step {row + 1}, "
        f"from x = {', '.join(f'{value:.6g}' for value in state)}. Check its functions "
        "and the signs of the parameters, or take shorter or fewer steps."
    )
