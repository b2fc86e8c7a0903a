"""A step of the base diffusion, as a shock that any volatility can scale.

The mean follows the drift's local linearisation (Shoji and Ozaki 1998). The move from
there is measured in Lamperti's scale, where the noise is normal. This is exact for
Vasicek's model and for Brownian motion, plain or geometric, and right to first order
in the step for the rest.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from eigenmef._types import FloatArray, Floats
from eigenmef.laws.coordinates import Stretch
from eigenmef.laws.pearson import decayed_time
from eigenmef.laws.process import Process

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(3)
# The reversion over one part of a step, and the most parts.
_SHORT, _MOST_PARTS = 0.25, 16


class Step(NamedTuple):
    """The law of each step when ``V`` is one and nothing jumps.

    Attributes
    ----------
    mean : ndarray
        Where the drift takes the state.
    sd : ndarray
        The deviation in Lamperti's scale, the integral of ``1 / sigma``.
    ito : ndarray
        In such deviations, how far below ``mean`` the median lies.
    sigma : ndarray
        ``sigma`` at ``mean``.
    fading : ndarray
        The rate at which a jump fades, times the step.
    time : ndarray or None
        ``t`` in the middle of the step, if the model has it.
    """

    mean: FloatArray
    sd: Floats
    ito: Floats
    sigma: Floats
    fading: Floats
    time: FloatArray | None


def step_law(
    model: Process,
    point: FloatArray,
    start: FloatArray,
    steps: Floats,
    times: FloatArray | None,
    parts: int,
) -> Step:
    """From each ``start``; ``times`` holds ``t`` at both ends of each step."""
    (low, high), stretch = model.support, Stretch.central(*model.support)
    x, part, t = start, steps / parts, None
    variance: Floats = 0.0
    fading: Floats = 0.0
    for k in range(parts):
        if times is not None:
            t = times[0] + (times[1] - times[0]) * (k + 0.5) / parts
        before = model.sigma(x, point, t)
        sides = _sides(model, x, point[-1] * before * np.sqrt(part / 2))
        drifts = np.broadcast_to(model.b(sides, point, t), sides.shape)
        rate = (drifts[0] - drifts[1]) / (sides[1] - sides[0])
        moved = x + (drifts[0] + drifts[1]) / 2 * decayed_time(rate, part)
        if stretch.has_end:
            # A drift that points out of the state space stops short of its end.
            moved = moved.clip(*(0.99 * end + 0.01 * x for end in (low, high)))
            pulls, levels = drifts * stretch.slope(sides), stretch.value(sides)
            fading += (pulls[0] - pulls[1]) / (levels[1] - levels[0]) * part
        else:
            fading += rate * part
        x, sigma = moved, model.sigma(moved, point, t)
        decay = shared(2 * (rate * part + np.log(sigma / before))) / part
        variance = variance * np.exp(-decay * part) + decayed_time(decay, part)
    sd = point[-1] * np.sqrt(variance)
    ito: Floats = 0.0
    if np.ndim(sigma):
        sides = _sides(model, x, sd * sigma)
        below, above = np.broadcast_to(model.sigma(sides, point, t), sides.shape)
        ito = sd / 2 * (above - below) / (sides[1] - sides[0])
    return Step(x, sd, ito, sigma, shared(fading), t)


def lamperti_shock(
    model: Process, point: FloatArray, step: Step, end: FloatArray
) -> FloatArray:
    """How far ``end`` lies above the step's mean, in its deviations."""
    if not np.ndim(step.sigma):
        return (end - step.mean) / (step.sigma * step.sd)
    stretch = Stretch.central(*model.support)
    first, total = stretch.value(step.mean), 0.0
    half = (stretch.value(end) - first) / 2
    for node, weight in zip(_NODES, _WEIGHTS, strict=True):
        x = stretch.inverse(first + half * (1 + node))
        total += weight / (model.sigma(x, point, step.time) * stretch.slope(x))
    return half * total / step.sd


def count_parts(step: Step) -> int:
    """Into how many parts to cut steps whose law, in one part, is ``step``."""
    rates = np.sort(np.abs(step.fading), axis=None)
    reversion = rates[9 * len(rates) // 10]
    return math.ceil(min(reversion / _SHORT, _MOST_PARTS)) if reversion > 0 else 1


def shared(values: Floats, unit: Floats = 1.0) -> Floats:
    """One number for all the rows, if they differ by rounding alone: it saves work."""
    if np.ndim(values) and np.ptp(values) < 1e-11 * unit:
        return values.mean()
    return values


def _sides(model: Process, x: FloatArray, reach: Floats) -> FloatArray:
    """A state on each side of ``x``, inside the state space."""
    low, high = model.support
    reach = np.minimum(reach + 1e-9 * np.abs(x), np.minimum(x - low, high - x) / 2)
    return np.array([x - reach, x + reach])
