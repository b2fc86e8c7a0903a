"""Several states typed in as bare functions, and any typed model with ``t``."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from eigenmef._types import FloatArray, Floats
from eigenmef.exceptions import ModelError
from eigenmef.laws.closure import Dynamics, StepMoments, dynamics_of
from eigenmef.laws.gaussian import is_gaussian
from eigenmef.laws.splitting import fill_paths, forecast_law
from eigenmef.models.base import Model, argument_names
from eigenmef.models.custom import UserFunction, check_parameters
from eigenmef.models.generic import generic_point
from eigenmef.models.multivariate import Multivariate, checked_states
from eigenmef.models.user_functions import SystemFunction

#: For a forecast; and for the error that the estimates add to it.
_PATHS, _FEW_PATHS = 4096, 128


class Integrated(Multivariate):
    """A model whose law comes from integrating its `dynamics`."""

    forecast_reach = 0.5

    @abstractmethod
    def dynamics(self, point: FloatArray) -> Dynamics:
        """The drift, volatility and noise at a point, as `eigenmef.laws` takes them."""

    def moments(
        self, point: FloatArray, start: FloatArray, times: Any, steps: Floats
    ) -> tuple[FloatArray, FloatArray]:
        law = StepMoments(self, point, start, steps, times)
        return law.mean, law.covariance

    def paths(
        self,
        point: FloatArray,
        x0: FloatArray,
        times: FloatArray,
        steps: FloatArray,
        count: int,
        rng: np.random.Generator,
    ) -> FloatArray:
        values = np.empty((len(steps) + 1, count, len(x0)))
        values[0] = x0
        fill_paths(self, point, values.swapaxes(1, 2), times, steps, rng)
        return values

    def forecast_moments(
        self, point: FloatArray, x0: FloatArray, times: Any, steps: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        return forecast_law(self, point, x0, times, steps, [], _FEW_PATHS)[:2]

    def predictive(
        self,
        point: FloatArray,
        x0: FloatArray,
        times: Any,
        steps: FloatArray,
        probabilities: Sequence[float],
    ) -> tuple[FloatArray, FloatArray]:
        return forecast_law(self, point, x0, times, steps, probabilities, _PATHS)[::2]


class System(Integrated):
    """A system of your own, ``dX = drift(X) dt + volatility(X) dW``.

    Each state's noise has its own level, ``eps_x``, and each pair a correlation,
    ``corr_x_y``. A given ``eps`` is the level of all, and they are then independent.

    Parameters
    ----------
    drift : callable
        Takes the states and then the parameters, and returns a rate for each state.
        An argument ``t`` is time, and one with a default is a constant. It need not
        accept arrays.
    volatility : callable, optional
        Takes the same kinds of argument. It returns a factor for each state's noise,
        which may be 0, or a square matrix with a row for each state and a column for
        each noise. The default is 1.
    states : sequence of str
        Their names. A frame's columns are matched by name, or else by position.

    References
    ----------
    Ito, K. and Xiong, K. (2000). Gaussian filters for nonlinear filtering problems.
    IEEE Transactions on Automatic Control 45.

    Examples
    --------
    >>> model = System(lambda x, y, a: (y, a * (1 - x**2) * y - x), states=["x", "y"])
    >>> model.simulate({"a": 1}, eps=0.1, x0=[2, 0], nobs=20, dt=0.25).shape
    (21, 2)
    """

    def __init__(
        self,
        drift: UserFunction,
        volatility: UserFunction | None = None,
        *,
        states: Sequence[str],
    ) -> None:
        self.states = _named_states(states)
        if len(set(self.noise_names)) < len(self.noise_names):
            raise ModelError(
                f"The states {list(self.states)} give two correlations one name. "
                "Rename them without underscores."
            )
        self._drift = _Typed("drift", drift, self.states)
        self._volatility, noise = None, ""
        if volatility is not None:
            self._volatility = _Typed("volatility", volatility, self.states)
            noise = f"{self._volatility.call} "
        names = self._volatility.names if self._volatility else ()
        self._arguments = self._drift.names, names
        check_parameters(self)
        self.equation = f"dX = {self._drift.call} dt + eps {noise}dW"

    def drift(self, x: FloatArray, *arguments: Floats) -> FloatArray:
        return self._drift(x, *arguments)

    def dynamics(self, point: FloatArray) -> Dynamics:
        volatility = self._volatility and partial(self._field, self._volatility, point)
        drift = partial(self._field, self._drift, point)
        return Dynamics(drift, volatility, self.noise_covariance(point), self.support)

    def _field(
        self, function: _Typed, point: FloatArray, x: FloatArray, t: Floats
    ) -> FloatArray:
        if self.uses_time:
            return function(x, *self._with_time(function.names, point, t))
        return function(x, *self.pick(function.names, point))

    def b(self, x: Floats, point: Floats, t: Floats = None) -> Floats:
        return self._field(self._drift, point, x.T, t).T

    def sigma(self, x: Floats, point: Floats, t: Floats = None) -> Floats:
        if self._volatility is None:
            return 1.0
        sigma = self._field(self._volatility, point, x.T, t).T
        if sigma.ndim == x.ndim:
            return sigma
        # Of a matrix, the factor that takes each level to its state's volatility.
        noise = self.noise_covariance(point)
        variances = np.einsum("nai,ab,nbi->ni", sigma, noise, sigma)
        return np.sqrt(variances / noise.diagonal())


class _Typed:
    """A system's function, of stacked states and then of its other arguments."""

    def __init__(self, role: str, function: Any, states: tuple[str, ...]) -> None:
        self._function = SystemFunction(role, function)
        arguments = self._function.first, *self._function.names
        named = [name for name in states if name in arguments]
        if not named:
            named = [name for name in arguments if name != "t"][: len(states)]
        if len(named) < len(states):
            raise ModelError(
                f"{role} takes {list(arguments)}, but must take every state and then "
                f"its parameters, as in lambda {', '.join(states)}, a: ..."
            )
        self.names = tuple(name for name in arguments if name not in named)
        self._order = [(*named, *self.names).index(name) for name in arguments]
        self.call = f"{role}({', '.join((*states, *self.names))})"

    def __call__(self, x: FloatArray, *others: Floats) -> FloatArray:
        x = x.view()
        x.flags.writeable = False
        arguments = *x, *others
        values = self._function(*[arguments[k] for k in self._order])
        if values.shape == x.shape:
            return values
        returned = values.shape[: max(values.ndim - x.ndim + 1, 0)]
        is_drift = self._function.role == "drift"
        if not returned and (len(x) == 1 or not is_drift or np.isnan(values).all()):
            return np.full(x.shape, values)
        if returned == (len(x),) * 2 and not is_drift:
            return values
        raise ModelError(
            f"{self.call} must return a value for each of the {len(x)} states"
            f"{'' if is_drift else ', or a square matrix'}; got the shape {returned}."
        )


class Timed(Integrated):
    """A one-dimensional model with ``t``, as the system of one state that is fitted."""

    states = ("x",)
    uses_time = True

    def __init__(self, model: Model) -> None:
        self._model, self.support, self.equation = model, model.support, model.equation
        self._arguments = model.drift_names, model.volatility_names

    @property
    def name(self) -> str:
        return self._model.name

    @property
    def density_name(self) -> str:  # type: ignore[override]
        point, t = generic_point(self.point_names), np.geomspace(0.1, 3e3)
        is_exact = is_gaussian(self, point, np.ones(1), t[None])
        return "exact" if is_exact else super().density_name

    def drift(self, *arguments: Floats) -> Floats:
        return self._model.drift(*arguments)

    def dynamics(self, point: FloatArray) -> Dynamics:
        return dynamics_of(self._model, point)

    def b(self, x: Floats, point: Floats, t: Floats = None) -> Floats:
        return np.full(x.T.shape, self._model.b(x.T, point, t)).T

    def sigma(self, x: Floats, point: Floats, t: Floats = None) -> Floats:
        return np.full(x.T.shape, self._model.sigma(x.T, point, t)).T

    def violations(self, point: Floats) -> list[str]:
        # A point for noisy rows has one more entry, before eps.
        count = len(self._model.param_names)
        return self._model.violations(np.append(point[:count], point[-1]))


def as_fitted(model: Model) -> Model:
    """The form in which an estimator takes a model of one state.

    Time makes it a system. Without time, a system gets the one-dimensional laws.
    """
    if "x" in model.param_names and argument_names(model.drift)[:1] == ("t",):
        raise ModelError("drift takes t, which is time, before the state. Put x first.")
    if isinstance(model, System) and len(model.states) == 1:
        model = _Single(model)
    is_plain = not (isinstance(model, Multivariate) or model.needs_likelihood)
    return Timed(model) if is_plain and model.uses_time else model


class _Single(Model):
    """A system of one state, as a one-dimensional model."""

    name = "System"

    def __init__(self, system: System) -> None:
        self._drift, self._volatility = system._drift, system._volatility
        self._arguments, self.equation = system._arguments, system.equation

    def drift(self, x: Floats, *theta: Floats) -> Floats:
        return self._drift(np.asarray(x, dtype=float)[None], *theta)[0]

    def volatility(self, x: Floats, *theta: Floats) -> Floats:
        if self._volatility is None:
            return 1.0
        x = np.asarray(x, dtype=float)
        return self._volatility(x[None], *theta).reshape(x.shape)


def _named_states(states: Any) -> tuple[str, ...]:
    names = () if isinstance(states, str) or not np.iterable(states) else tuple(states)
    if not names or len({n for n in names if isinstance(n, str)}) < len(names):
        raise ModelError(
            f'states must be a list of different names, such as ["x", "y"]; got '
            f"{states!r}."
        )
    return checked_states(names)
