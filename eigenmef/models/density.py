"""Transition densities and residuals, exact where the model's law is known."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from eigenmef._blocks import blocks
from eigenmef._types import FloatArray, Floats
from eigenmef.models.approximate_law import ApproximateLaw
from eigenmef.models.base import Model
from eigenmef.models.laws import ExactLaw, exact_law
from eigenmef.models.scheme import Scheme


def log_density(
    model: Model, point: FloatArray, start: FloatArray, end: FloatArray, steps: Floats
) -> FloatArray:
    """The log density of each ``end`` given its ``start``, in the unit of ``x``."""
    return _by_blocks(_law(model, point).log_density, start, end, steps)


def normal_scores(
    model: Model, point: FloatArray, start: FloatArray, end: FloatArray, steps: Floats
) -> FloatArray:
    """Residuals that are independent and standard normal under the model."""
    return _by_blocks(_law(model, point).normal_score, start, end, steps)


def density_method(model: Model, point: FloatArray) -> str:
    """Which density ``log_density`` uses, in words for a summary."""
    law = _law(model, point)
    return f"{'exact' if isinstance(law, ExactLaw) else 'approximate'} ({law.name})"


def _law(model: Model, point: FloatArray) -> ExactLaw | ApproximateLaw:
    return exact_law(model, point) or ApproximateLaw(Scheme(model, point))


def _by_blocks(
    formula: Callable[[FloatArray, FloatArray, Floats], FloatArray],
    start: FloatArray,
    end: FloatArray,
    steps: Floats,
) -> FloatArray:
    result = np.empty(len(start))
    with np.errstate(all="ignore"):
        for rows in blocks(len(start)):
            time = steps[rows] if np.ndim(steps) else steps
            result[rows] = formula(start[rows], end[rows], time)
    return result
