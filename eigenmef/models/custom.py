"""A model typed in as bare functions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from eigenmef._types import FloatArray, Floats
from eigenmef.exceptions import ModelError
from eigenmef.models.base import Model, argument_names

UserFunction = Callable[..., Any]

MAX_PARAMETERS = 30
_EIGENPAIR_TOLERANCE = 1e-4


class Diffusion(Model):
    """A model of your own, ``dX = drift(X) dt + eps * volatility(X) dW``.

    Parameters
    ----------
    drift : callable
        ``drift(x, ...)``. The arguments after the state name the parameters; one
        with a default is a constant. It need not accept arrays.
    volatility : callable, optional
        ``volatility(x, ...)``, positive and without ``eps``. The default is 1.
    support : tuple of float
        The open state space.
    eigenfunction, eigenvalue : callable, optional
        ``eigenfunction(x, ...)`` and ``eigenvalue(...)``, of any parameters and
        ``eps``. Not needed; a pair that fails ``L phi = -lambda phi`` is refused.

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
        self._drift = _Elementwise("drift", drift)
        self._volatility = _Elementwise(
            "volatility", _one if volatility is None else volatility
        )
        self.drift_names = self._drift.names
        self.volatility_names = self._volatility.names
        if "eps" in self.param_names:
            raise ModelError(
                "eps is the noise level, which multiplies the volatility already. "
                "Take it out of the functions, or give that parameter another name."
            )
        if len(self.param_names) > MAX_PARAMETERS:
            raise ModelError(
                f"The model has {len(self.param_names)} parameters; the limit is "
                f"{MAX_PARAMETERS}."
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
        self._model = model
        self._function = _Elementwise("eigenfunction", function)
        rate = value if callable(value) else lambda: value
        self._rate_names = argument_names(rate)
        self._rate = _Elementwise("eigenvalue", lambda _, *theta: rate(*theta))
        used = self._function.names + self._rate_names
        if unknown := [name for name in used if name not in model.point_names]:
            raise ModelError(
                f"The eigenpair takes {unknown}, but may only take "
                f"{list(model.point_names)}."
            )

    def function(self, x: Floats, point: Floats) -> Floats:
        values = self._function(x, *self._model.pick(self._function.names, point))
        return np.broadcast_to(values, np.shape(x))

    def rate(self, point: Floats) -> float:
        return float(self._rate(0.0, *self._model.pick(self._rate_names, point)))

    def slope(self, x: FloatArray, point: FloatArray, step: Floats) -> FloatArray:
        return (self.function(x + step, point) - self.function(x - step, point)) / (
            2 * step
        )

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


class _Elementwise:
    """A user's function of the state, made to take arrays and to pickle."""

    def __init__(self, role: str, function: UserFunction) -> None:
        if not callable(function):
            raise ModelError(f"{role} must be a function of x, got {function!r}.")
        self.role, self.function = role, function
        names = argument_names(function)
        if not names:
            raise ModelError(
                f"{role} must take the state first and then each parameter by name, "
                "as in lambda x, a, b: a - b * x."
            )
        self.names = names[1:]
        self._takes_arrays: bool | None = None

    @property
    def call(self) -> str:
        return f"{self.role}({', '.join(('X', *self.names))})"

    def __call__(self, x: Floats, *theta: Floats) -> Floats:
        x = np.asarray(x, dtype=float).view()
        x.flags.writeable = False
        if self._takes_arrays is None and x.size > 1 and np.ptp(x) > 0:
            self._takes_arrays = self._agrees_on_arrays(x, theta)
        if self._takes_arrays:
            return self._value(x, *theta)
        return np.vectorize(self._scalar, otypes=[float])(x, *theta)

    def _agrees_on_arrays(self, x: FloatArray, theta: tuple[Floats, ...]) -> bool:
        # Generic parameters, since a zero may hide a term that is not elementwise.
        values = [np.float64(0.7 + j / 16) for j in range(len(theta))]
        probe = np.linspace(x.min(), x.max(), 3)
        with np.errstate(all="ignore"):
            each = [self._scalar(state, *values) for state in probe]
            probe.flags.writeable = False
            try:
                together = np.broadcast_to(self.function(probe, *values), 3)
                return np.allclose(together, each, rtol=1e-9, atol=0, equal_nan=True)
            except (TypeError, ValueError, ArithmeticError):
                return False

    def _scalar(self, *arguments: float) -> float:
        value = self._value(*map(np.float64, arguments))
        if value.size != 1:
            raise ModelError(f"{self.role} must return one number for one state.")
        return value.item()

    def _value(self, *arguments: Floats) -> FloatArray:
        try:
            value = self.function(*arguments)
        except (ValueError, ArithmeticError):
            # The math module raises where numpy gives NaN.
            return np.array(math.nan)
        except Exception as error:
            raise ModelError(f"{self.call} raised {error!r}.") from error
        if np.asarray(value).dtype.kind not in "fiub":
            raise ModelError(f"{self.role} must return real numbers, got {value!r}.")
        return np.asarray(value, dtype=float)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.role, _by_value(self.role, self.function))


def _by_value(role: str, function: UserFunction) -> bytes:
    import cloudpickle

    try:
        return cloudpickle.dumps(function)
    except TypeError as error:
        raise ModelError(
            f"The model cannot be pickled: its {role} refers to an object that "
            f"cannot ({error})."
        ) from error


def _restore(role: str, pickled: bytes) -> _Elementwise:
    import pickle

    return _Elementwise(role, pickle.loads(pickled))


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
