"""How finely the scheme must cut a step, and why a step cannot be taken."""

from __future__ import annotations

import math

import numpy as np

from eigenmef._types import FloatArray
from eigenmef.exceptions import ModelError
from eigenmef.models.scheme import Scheme

MAX_SUBSTEPS = 4096
#: A sub-step's allowed error in its move, sd and bend, in standard deviations.
_TOLERANCES = np.array([[2e-4], [1e-3], [2e-3]])
_PROBES = 64
_SUBSTEPS_AT_END = 8


def count_substeps(
    scheme: Scheme, states: FloatArray, time: float, slack: float = 1
) -> int | None:
    """How many sub-steps make ``time`` accurate from most of the ``states``.

    None says that the most allowed fall far short. ``slack`` scales the tolerance.
    """
    states = states[:: len(states) // _PROBES | 1]
    tails = scheme.outcomes(states, scheme.step(states, time))[1:-1]
    states = np.append(states, tails[np.isfinite(tails)])
    count = 1
    while (excess := _excess_error(scheme, states, time, count) / slack) > 1:
        if count == MAX_SUBSTEPS:
            return count if excess < 100 else None
        count = min(math.ceil(1.1 * count * min(excess**0.4, 8)), MAX_SUBSTEPS)
    return count


def failure(scheme: Scheme, states: FloatArray, time: float) -> ModelError:
    """Why no step of length ``time`` can be taken from one of the ``states``."""
    name, short = scheme.model.name, time / MAX_SUBSTEPS
    errors = np.nan_to_num(_errors(scheme, states, short), nan=np.inf)
    x = states[[errors.argmax()]]
    sigma = scheme.coefficients(x)[1]
    reach = 2 * scheme.point[-1] * np.nan_to_num(sigma) * math.sqrt(time)
    for state in np.clip(x + reach * np.array([0, -1, 1]), *scheme.bounds):
        (drift,), (sigma,) = scheme.coefficients(np.array([state]))
        if abs(x[0]) < 1e30 and (np.isnan(drift) or not sigma > 0):
            return ModelError(
                f"{name} needs a drift that is a number and a positive "
                f"volatility, but at x = {state:.6g} they are {drift:.6g} and "
                f"{sigma:.6g}. Correct them, or give a support that leaves x out."
            )
    return ModelError(
        f"{name} explodes near x = {x[0]:.6g}, or moves too fast there for "
        f"{MAX_SUBSTEPS} sub-steps in a step of {time:.6g}. Check the signs of "
        "the parameters, or take a shorter step or horizon."
    )


def _excess_error(scheme: Scheme, states: FloatArray, time: float, count: int) -> float:
    errors = _errors(scheme, states, time / count)
    if count >= _SUBSTEPS_AT_END:
        # Beside an end the step looks the same at every scale, so more cannot help.
        step = scheme.step(states, time / count)
        errors[scheme.near_an_end(states, step, 5) & (step.growth > 0.95)] = 0
    worst = np.sort(errors)[int(0.9 * len(errors))]
    return math.inf if math.isnan(worst) else worst


def _errors(scheme: Scheme, x: FloatArray, time: float) -> FloatArray:
    """The gap between one step and two half steps, over the tolerance."""
    whole, halves = (
        np.array([step.move, np.sqrt(step.variance), step.bend])
        for step in (scheme.step(x, time), scheme.compose(x, time, 2))
    )
    # Rounding, and a hair of the move, bound what a tiny noise may ask for.
    scale = whole[1] + 1e-5 * np.abs(whole[0]) + 1e-11 * np.abs(x) + 1e-150
    return (np.abs(halves - whole) / _TOLERANCES).max(axis=0) / scale
