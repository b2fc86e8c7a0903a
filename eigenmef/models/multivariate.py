"""The class that models of several series, or with time in them, extend."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import combinations
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import ndtri

from eigenmef._arguments import as_count, as_number
from eigenmef._types import FloatArray, Floats, Seed
from eigenmef.exceptions import ModelError
from eigenmef.laws.simulation import checked_steps, fast_generator, within_memory
from eigenmef.models.base import Model, Params

#: A linear model of this many has 630 parameters.
MOST_SERIES = 20


class Multivariate(Model):
    """A diffusion of the series ``states``, known by the moments of its steps.

    A point holds the parameters, then a noise level for each state (``eps_x``), then
    the correlation of each pair of noises (``corr_x_y``). One state has only ``eps``.

    A subclass writes `moments` and `paths`. Wherever they take ``times``, that is
    ``t`` at the start and at the end of each step, shaped ``(2, n)``, or None unless
    the model ``uses_time``.
    """

    #: Empty for a model that takes them from the data's columns.
    states: tuple[str, ...] = ()
    #: What a summary calls the normal law with these moments.
    density_name = "normal approximation"
    #: The differences that give a forecast's error span this many standard errors.
    forecast_reach = 1e-4

    @abstractmethod
    def moments(
        self, point: FloatArray, start: FloatArray, times: Any, steps: Floats
    ) -> tuple[FloatArray, FloatArray]:
        """The mean ``(n, d)`` and covariance ``(n or 1, d, d)`` after each step."""

    @abstractmethod
    def paths(
        self,
        point: FloatArray,
        x0: FloatArray,
        times: Any,
        steps: FloatArray,
        count: int,
        rng: np.random.Generator,
    ) -> FloatArray:
        """Paths from ``x0``, shaped ``(len(steps) + 1, count, d)``."""

    def forecast_moments(
        self, point: FloatArray, x0: FloatArray, times: Any, steps: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Each series' mean and variance after each of consecutive steps."""
        if times is not None:
            times = np.array([np.full(len(steps), times[0, 0]), times[1]])
        start = np.tile(x0, (len(steps), 1))
        mean, covariance = self.moments(point, start, times, steps.cumsum())
        return mean, covariance.diagonal(0, 1, 2)

    def predictive(
        self,
        point: FloatArray,
        x0: FloatArray,
        times: Any,
        steps: FloatArray,
        probabilities: Sequence[float],
    ) -> tuple[FloatArray, FloatArray]:
        """That mean, and the quantiles with a first axis for ``probabilities``."""
        mean, variance = self.forecast_moments(point, x0, times, steps)
        return mean, mean + ndtri(probabilities)[:, None, None] * np.sqrt(variance)

    def with_states(self, states: Sequence[str]) -> Self:
        """The model of these series, for a class that takes them from the data."""
        bound = type(self)()
        bound.states = checked_states(states)
        names = (*bound.drift_names, *bound.noise_names)
        if len(set(names)) < len(names):
            raise ModelError(
                f"The series {list(states)} give two parameters one name. Rename them, "
                "each differently and without underscores."
            )
        return bound

    def for_columns(self, names: Sequence[str]) -> Model:
        """The model that is fitted to data with these columns."""
        return self.with_states(names)

    def _named(self, stem: str, *states: str) -> str:
        return "_".join([stem, *states]) if len(self.states) > 1 else stem

    @cached_property
    def level_names(self) -> tuple[str, ...]:
        return tuple(self._named("eps", state) for state in self.states)

    @cached_property
    def noise_names(self) -> tuple[str, ...]:
        pairs = combinations(self.states, 2)
        return (*self.level_names, *(self._named("corr", *pair) for pair in pairs))

    @cached_property
    def levels(self) -> slice:
        """Where the noise levels stand in a point."""
        return slice(len(self.param_names), len(self.param_names) + len(self.states))

    @cached_property
    def correlations(self) -> slice:
        """Where the correlations stand in a point."""
        return slice(self.levels.stop, len(self.point_names))

    def noise_covariance(self, point: FloatArray) -> FloatArray:
        """The covariance of the noises over a unit of time; points may be stacked."""
        (i, j), levels = self.pairs, point[..., self.levels]
        correlation = np.ones((*levels.shape, len(self.states)), point.dtype)
        correlation[..., i, j] = correlation[..., j, i] = point[..., self.correlations]
        return correlation * levels[..., None, :] * levels[..., None]

    def noise_point(self, covariance: FloatArray) -> FloatArray:
        """The end of the point that has this `noise_covariance`."""
        levels = np.sqrt(covariance.diagonal())
        sizes = levels + (levels == 0)
        return np.append(levels, (covariance / sizes / sizes[:, None])[self.pairs])

    @cached_property
    def pairs(self) -> tuple[Any, ...]:
        """The row and the column of each correlation."""
        return np.nonzero(~np.tri(len(self.states), dtype=bool))

    def named_values(self, params: Params, argument: str) -> dict[str, float]:
        """As for one series; the name ``eps`` stands for every level."""
        if isinstance(params, Mapping | pd.Series):
            params = dict(params.items())
            if "eps" in params:
                params = dict.fromkeys(self.level_names, params.pop("eps")) | params
        elif np.size(params) == len(self.point_names):
            params = dict(zip(self.point_names, np.ravel(params), strict=True))
        elif np.size(params) == len(self.param_names) + 1:
            names = (*self.param_names, "eps")
            given = dict(zip(names, np.ravel(params), strict=True))
            return self.named_values(given, argument)
        values = super().named_values(params, argument)
        levels = [values.get(name, 1) for name in self.level_names]
        if min(levels, default=1) < 0 or max(levels, default=1) == 0:
            raise ModelError(
                f"{list(self.level_names)} must be zero or more, and one of them "
                f"positive; got {[values.get(name) for name in self.level_names]}."
            )
        for name in self.point_names[self.correlations]:
            if abs(values.get(name, 0)) >= 1:
                raise ModelError(
                    f"{name} must lie between -1 and 1, got {values[name]:g}."
                )
        return values

    def point(self, params: Params, eps: Any = None) -> FloatArray:
        """Check a user's parameters. Correlations that are not given are zero."""
        values = dict.fromkeys(self.point_names[self.correlations], 0.0)
        values |= self.named_values(params, "params")
        if eps is not None:
            levels = [eps] * len(self.states) if np.isscalar(eps) else eps
            values |= zip(self.level_names, self.by_state(levels, "eps"), strict=True)
        if missing := [name for name in self.level_names if name not in values]:
            raise ModelError(
                f"{self.name} needs a value for {missing}: add it to params or pass "
                "eps=."
            )
        return super().point(values)

    def violations(self, point: Floats) -> list[str]:
        correlated = np.array(point, dtype=float)
        correlated[self.levels] = 1
        is_possible = np.linalg.eigvalsh(self.noise_covariance(correlated))[0] > 0
        needs = [] if is_possible else ["correlations with a positive definite matrix"]
        return super().violations(point) + needs

    def by_state(self, values: Any, argument: str) -> FloatArray:
        """A number for each state: by name where all are named, and else in order."""
        if isinstance(values, Mapping | pd.Series):
            named = {str(name): value for name, value in values.items()}
            if named.keys() >= set(self.states):
                values = [named[state] for state in self.states]
            else:
                # Some of the names, and not the others, are a slip.
                values = [*named.values()] * named.keys().isdisjoint(self.states)
        values = np.ravel(np.array(values, dtype=object))
        if len(values) != len(self.states):
            raise ModelError(
                f"{argument} needs a number for each of {list(self.states)}, in that "
                "order or by name."
            )
        return np.array([as_number(argument, value) for value in values])

    def as_state(self, x0: Any) -> FloatArray:
        """``x0`` as a vector in the state space."""
        state, (low, high) = self.by_state(x0, "x0"), self.support
        if not low < state.min() <= state.max() < high:
            raise ModelError(
                f"x0 must lie in {self.name}'s state space ({low:g}, {high:g}), "
                f"got {state.tolist()}."
            )
        return state

    def simulate(
        self,
        params: Params,
        *,
        x0: Any,
        nobs: int,
        dt: float | Sequence[float] | FloatArray,
        eps: Any = None,
        paths: int | None = None,
        rng: Seed = None,
        t0: float = 0.0,
    ) -> Any:
        """Simulate every series.

        Parameters
        ----------
        params : dict, Series or sequence
            The parameters, such as ``fit.params``. It may hold the noise's.
        x0 : sequence, dict or Series
            The state at time ``t0``.
        nobs : int
            The number of steps.
        dt : float or array_like
            The length of every step, or of each.
        eps : float or sequence, optional
            The noise level of every series, or of each. It overrides ``params``.
        paths : int, optional
            The number of paths.
        rng : int or numpy.random.Generator, optional
            The seed or source of the random numbers.
        t0 : float
            The time of the first row.

        Returns
        -------
        DataFrame
            ``nobs + 1`` rows indexed by time, and a column a series. With ``paths``,
            ``frame[series]`` has a column a path. One state gives what a
            one-dimensional model does.
        """
        return self.simulated(self.point(params, eps), x0, nobs, dt, paths, rng, t0)

    def simulated(
        self,
        point: FloatArray,
        x0: Any,
        nobs: int,
        dt: Any,
        paths: int | None,
        rng: Seed,
        t0: float,
        t_rate: float = 1.0,
    ) -> Any:
        """`simulate` at a point, where ``t`` gains ``t_rate`` in a unit of time."""
        nobs, x0, t0 = as_count("nobs", nobs), self.as_state(x0), as_number("t0", t0)
        count = 1 if paths is None else as_count("paths", paths)
        with within_memory(nobs + 1, count * len(x0)), np.errstate(all="ignore"):
            step = checked_steps(dt, nobs)
            steps = np.full(nobs, step)
            elapsed = (
                np.append(0, steps.cumsum())
                if np.ndim(step)
                else step * np.arange(nobs + 1.0)
            )
            t = t0 + t_rate * elapsed
            times = np.array([t[:-1], t[1:]]) if self.uses_time else None
            values = self.paths(point, x0, times, steps, count, fast_generator(rng))
        index, numbers = pd.Index(t, name="time"), pd.RangeIndex(count, name="path")
        values = values.mT.reshape(nobs + 1, -1)
        if len(x0) == 1 and paths is None:
            return pd.Series(values[:, 0], index, name=self.name)
        if len(x0) == 1 or paths is None:
            return pd.DataFrame(values, index, numbers if paths else list(self.states))
        columns = pd.MultiIndex.from_product([self.states, numbers])
        return pd.DataFrame(values, index, columns)

    def eigenvalues(self, *args: Any, **kwargs: Any) -> FloatArray:
        """Refused: it is for one series."""
        raise one_state_error(self, "eigenvalues")

    def eigenfunctions(self, *args: Any, **kwargs: Any) -> FloatArray:
        """Refused: it is for one series."""
        raise one_state_error(self, "eigenfunctions")


def checked_states(states: Sequence[str]) -> tuple[str, ...]:
    if len(states) > MOST_SERIES:
        raise ModelError(
            f"There are {len(states)} series, and the limit is {MOST_SERIES}, since "
            "the parameters grow as the square of their number. Select fewer, fit "
            "their leading principal components, or fit each alone with by_column."
        )
    return tuple(states)


def one_state_error(model: Model, call: str) -> ModelError:
    if model.uses_time:
        return ModelError(
            f"{call} is for a model that does not change with time, and {model.name} "
            "takes t. Fit the series less its seasonal part, with a model without t."
        )
    return ModelError(
        f"{call} is for a one-dimensional model, and {model.name} is a system. Fit one "
        "series, or a combination such as the spread that modes() gives, with a model "
        "such as Vasicek()."
    )


def require_one_state(model: Model, call: str) -> None:
    """Refuse a system, for a ``call`` that is one-dimensional by nature."""
    if isinstance(model, Multivariate):
        raise one_state_error(model, call)
