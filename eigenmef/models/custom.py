"""A model typed in as bare functions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from eigenmef._types import FloatArray, Floats
from eigenmef.exceptions import ModelError
from eigenmef.models.base import Model
from eigenmef.models.user_functions import Snapshot, StateFunction, by_position

UserFunction = Callable[..., Any]

MAX_PARAMETERS = 30
_EIGENPAIR_TOLERANCE = 1e-4


class Diffusion(Model):
    """A model of your own, ``dX = drift(X) dt + eps * volatility(X) dW``.

    Parameters
    ----------
    drift : callable
        ``drift(x, ...)``. The arguments after the state name the parameters; one
        with a default is a constant, and ``t`` is time. It need not accept arrays.
    volatility : callable, optional
        ``volatility(x, ...)``, positive and without ``eps``. The default is 1.
    support : tuple of float
        The open state space.
    eigenfunction, eigenvalue : callable, optional
        ``eigenfunction(x, ...)`` and ``eigenvalue(...)``, of any parameters and
        ``eps``. Not needed; a pair that fails ``L phi = -lambda phi`` is refused.

    Notes
    -----
    The functions are copied with the values that they read from your script, so a
    later change to those does not change the model.

    References
    ----------
    Kessler, M. and Sorensen, M. (1999). Estimating equations based on eigenfunctions
    for a discretely observed diffusion process. Bernoulli 5, 299-314.

    Examples
    --------
    >>> Diffusion(lambda x, a, b: a * x - b * x**3).param_names
    ('a', 'b')
    """

    def __init__(
        self,
        drift: UserFunction,
        volatility: UserFunction | None = None,
        *,
        support: tuple[float, float] = (-math.inf, math.inf),
        eigenfunction: UserFunction | None = None,
        eigenvalue: UserFunction | None = None,
    ) -> None:
        self.support = _checked_support(support)
        self._drift = StateFunction("drift", drift)
        sigma = _one if volatility is None else volatility
        self._volatility = StateFunction("volatility", sigma)
        self._arguments = self._drift.names, self._volatility.names
        check_parameters(self)
        typed = [self._drift] if volatility is None else [self._drift, self._volatility]
        is_other = self.uses_time or any("x" in (f.first, *f.names) for f in typed)
        if is_other and (roles := [f.role for f in typed if f.first == "t"]):
            raise ModelError(
                f"{roles[0]} takes t, which is time, in the place of the state. Put "
                "the state first, even if it is not used, as in lambda x, t, a: ..."
            )
        noise = "" if volatility is None else f"{self._volatility.call} "
        self.equation = f"dX = {self._drift.call} dt + eps {noise}dW"
        self.eigenpair = None
        if eigenfunction is not None or eigenvalue is not None:
            self.eigenpair = UserEigenpair(self, eigenfunction, eigenvalue)

    def drift(self, x: Floats, *theta: float) -> Floats:
        return self._drift(x, *theta)

    def volatility(self, x: Floats, *theta: float) -> Floats:
        return self._volatility(x, *theta)


class UserEigenpair:
    """An eigenfunction and its eigenvalue, as a user wrote them."""

    def __init__(self, model: Model, function: Any, value: Any) -> None:
        if function is None or value is None:
            raise ModelError("Give both eigenfunction and eigenvalue, or neither.")
        if model.uses_time:
            raise ModelError("A model that takes t has no eigenpair: leave it out.")
        self._model = model
        self._function = StateFunction("eigenfunction", function)
        given = value if callable(value) else lambda: value
        names, rate = by_position("eigenvalue", Snapshot(given).function)
        self._rate = StateFunction("eigenvalue", lambda _, *theta: rate(*theta), names)
        used = self._function.names + self._rate.names
        if unknown := [name for name in used if name not in model.point_names]:
            raise ModelError(
                f"The eigenpair takes {unknown}, but may only take "
                f"{list(model.point_names)}."
            )

    def function(self, x: Floats, point: Floats) -> Floats:
        values = self._function(x, *self._model.pick(self._function.names, point))
        return np.broadcast_to(values, np.shape(x))

    def rate(self, point: Floats) -> float:
        return float(self._rate(0.0, *self._model.pick(self._rate.names, point)))

    def slope(self, x: FloatArray, point: FloatArray, step: Floats) -> FloatArray:
        rise = self.function(x + step, point) - self.function(x - step, point)
        return rise / (2 * step)

    def check(self, states: FloatArray, point: FloatArray) -> None:
        """Refuse the pair unless ``L phi = -lambda phi`` between the ``states``."""
        x, step = (states[1:] + states[:-1]) / 2, np.diff(states) / 200
        phi = self.function(x, point)
        after, before = (self.slope(at, point, step) for at in (x + step, x - step))
        model = self._model
        half_variance = (point[-1] * model.sigma(x, point)) ** 2 / 2
        terms = np.array(
            [
                model.b(x, point) * (after + before) / 2,
                half_variance * (after - before) / (2 * step),
                self.rate(point) * phi,
            ]
        )
        error = np.abs(terms.sum(axis=0)).sum() / np.abs(terms).sum()
        if not np.ptp(phi) > 0:
            raise ModelError(
                "The eigenfunction must be finite and vary with the state."
            )
        if not error < _EIGENPAIR_TOLERANCE:
            at = dict(zip(model.point_names, point.round(6).tolist(), strict=True))
            raise ModelError(
                f"The eigenpair does not satisfy L phi = -lambda phi: the relative "
                f"error is {error:.2g} at {at}. Correct it, or leave out "
                "eigenfunction and eigenvalue, which are not needed."
            )


def check_parameters(model: Model) -> None:
    """Refuse a parameter that is named as one of the noise's, or too many."""
    names = model.param_names
    if taken := [name for name in names if name in ("eps", *model.noise_names)]:
        raise ModelError(
            f"{taken[0]} is the noise level, which multiplies the volatility already. "
            "Take it out of the functions, or give that parameter another name."
        )
    if len(names) > (most := MAX_PARAMETERS):
        raise ModelError(f"The model has {len(names)} parameters; the limit is {most}.")


def _one(x: Floats) -> float:
    return 1.0


def _checked_support(support: Any) -> tuple[float, float]:
    try:
        low, high = map(float, support)
    except (TypeError, ValueError):
        low = high = math.nan
    if not low < high:
        raise ModelError(
            f"support must be (low, high) with low < high, got {support!r}."
        )
    return low, high
