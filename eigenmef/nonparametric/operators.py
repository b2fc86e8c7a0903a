"""A user's function on the data, and what it gains over each step by Ito's formula."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.polynomial.polynomial import polyfit

from eigenmef._types import FloatArray, Floats

Function: TypeAlias = Callable[[Floats], Floats]

_STENCIL = np.arange(5.0)


def taylor_changes(
    f: Function,
    start: FloatArray,
    end: FloatArray,
    first: FloatArray,
    second: FloatArray,
) -> FloatArray:
    """``f' first + f'' second / 2`` at the start of each step.

    With the moves and their squares, these are the terms of Kanaya's (17). The
    derivatives come from a quartic through points on the step itself, so they need no
    scale and never leave the function's domain.
    """
    # A step that does not move lends itself a way towards the others.
    moves = np.where(end == start, (start.mean() - start) / 64, end - start)
    # A stride must span many floating-point numbers, even round a huge level.
    resolved = np.maximum(np.abs(moves) / 256, 1e6 * np.spacing(np.abs(start)))
    strides = np.copysign(np.minimum(resolved, np.abs(moves) / 4), moves)
    strides = (start + strides) - start
    heights = np.array([evaluate(f, start + k * strides) for k in _STENCIL])
    _, slope, half_curvature, *_ = polyfit(_STENCIL, heights - heights[0], 4)
    per_stride = np.divide(1, strides, out=np.zeros_like(moves), where=strides != 0)
    return (slope * first + half_curvature * (second * per_stride)) * per_stride


def evaluate(f: Function, states: FloatArray) -> FloatArray:
    """``f`` at the states, or a refusal that says what is wrong with it."""
    if not callable(f):
        raise ValueError(
            f"f={f!r:.60} is not callable. Pass the function first, then x."
        )
    try:
        with np.errstate(all="ignore"):
            values = np.broadcast_to(np.asarray(f(states.copy()), float), states.shape)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"f={f!r} must map an array of states to as many numbers, but failed with "
            f"{error!r}. Write it with numpy's functions, or pass numpy.vectorize(f)."
        ) from error
    if not np.isfinite(values).all():
        first = np.isfinite(values).argmin()
        raise ValueError(
            f"f({states[first]:.6g}) is {values[first]}. Give an f that is finite over "
            "the whole range of the data."
        )
    return values
