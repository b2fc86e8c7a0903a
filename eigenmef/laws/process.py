"""What a law asks of a model."""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np

from eigenmef._arguments import as_number
from eigenmef._types import BoolArray, FloatArray, Floats
from eigenmef.exceptions import ModelError
from eigenmef.laws.coordinates import Coordinate
from eigenmef.laws.pearson import Pearson


class Process(Protocol):
    """``dX = b(X) dt + eps sigma(X) dW``; `eigenmef.models.Model` has the details."""

    @property
    def name(self) -> str: ...
    @property
    def support(self) -> tuple[float, float]: ...
    @property
    def coordinate(self) -> Coordinate: ...
    @property
    def absorbing(self) -> bool: ...
    @property
    def uses_time(self) -> bool: ...
    def b(self, x: Floats, point: Floats, t: Floats = None) -> Floats: ...
    def sigma(self, x: Floats, point: Floats, t: Floats = None) -> Floats: ...
    def pearson(self, point: Floats) -> Pearson | None: ...
    def reduction(self, point: Floats) -> tuple[Coordinate, Pearson | None]: ...
    def linear_drift(self, point: Floats) -> Pearson | None: ...


def as_state(model: Process, x0: Any, name: str = "x0") -> float:
    """``x0`` as a float in the model's state space."""
    state = as_number(name, x0)
    low, high = model.support
    if not low < state < high:
        raise ModelError(
            f"{name} must lie in {model.name}'s state space ({low:g}, {high:g}), "
            f"got {state:g}."
        )
    return state


def steps_at(steps: Floats, rows: Any) -> Floats:
    """Some rows of a value that each step has, where one number may stand for all."""
    return steps[rows] if np.ndim(steps) else steps


def coefficients(
    model: Process, point: FloatArray, x: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """The drift, and the volatility without ``eps``, each in the shape of ``x``."""
    drift, sigma = model.b(x, point), model.sigma(x, point)
    return _filled(drift, x), _filled(sigma, x)


def is_usable(drift: FloatArray, sigma: FloatArray) -> BoolArray:
    return ~np.isnan(drift) & (sigma > 0)


def undefined(model: Process, point: FloatArray, states: FloatArray) -> ModelError:
    """The error for the first of ``states`` at which the model is unusable."""
    drift, sigma = coefficients(model, point, states)
    k = (is_usable(drift, sigma) & np.isfinite(drift + sigma)).argmin()
    return ModelError(
        f"{model.name} needs a drift that is a number and a positive "
        f"volatility, but at x = {states[k]:.6g} they are {drift[k]:.6g} and "
        f"{sigma[k]:.6g}. Correct them, or give a support that leaves x out."
    )


def check_defined(model: Process, point: FloatArray, states: FloatArray) -> None:
    if not is_usable(*coefficients(model, point, states)).all():
        raise undefined(model, point, states)


def _filled(values: Floats, x: FloatArray) -> FloatArray:
    return values if np.ndim(values) else np.full(x.shape, values)
