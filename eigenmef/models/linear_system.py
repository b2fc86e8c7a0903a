"""`MultivariateOU`: several series that pull on each other linearly."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from eigenmef._types import FloatArray, Floats, Seed
from eigenmef.exceptions import ModelError
from eigenmef.laws.linear_system import linear_paths, step_integrals, times_rows
from eigenmef.models.base import Model, Params
from eigenmef.models.linear import Vasicek
from eigenmef.models.multivariate import Multivariate

#: The variance of a move between means over that between points (Gloter 2006).
MEANS_SHARE = 2 / 3


class MultivariateOU(Multivariate):
    """The Ornstein-Uhlenbeck system ``dX = K (mu - X) dt + S dW`` of a frame's columns.

    For columns ``a`` and ``b``, ``kappa_a_b`` is the entry of ``K`` by which ``b``'s
    distance from ``mu_b`` moves ``a``. The noises have the levels ``eps_a`` and
    ``eps_b`` and the correlation ``corr_a_b``. One column is fitted as `Vasicek`.
    `simulate` also takes the matrices, as ``{"K": ..., "mu": ..., "S": ...}``.

    The eigenfunctions are ``w @ (X - mu)``, for the left eigenvectors ``w`` of ``K``.
    The results add ``drift_matrix``, ``noise_covariance`` and ``modes()``.

    References
    ----------
    Phillips, P. C. B. (1973). The problem of identification in finite parameter
    continuous time models. Journal of Econometrics 1.

    Examples
    --------
    >>> from eigenmef import EigenMEF
    >>> truth = {"K": [[2, -4], [0, 0]], "mu": [0, 0], "S": [[1, 0], [0, 1]]}
    >>> start = {"a": 0, "b": 0}
    >>> pair = MultivariateOU().simulate(truth, x0=start, nobs=5000, dt=0.1, rng=0)
    >>> modes = EigenMEF(MultivariateOU()).fit(pair).modes()
    >>> modes.loc[1, ["rate", "a", "b"]].round().tolist()
    [2.0, 1.0, -2.0]
    """

    equation = "dX = K (mu - X) dt + S dW"
    density_name = "exact"
    uses_time = False
    volatility_names = ()
    #: The time over which each row is a mean. Only a fit's copy has any.
    period = 0.0

    def for_columns(self, names: Sequence[str]) -> Model:
        return OneColumn() if len(names) == 1 else self.with_states(names)

    def drift(self, x: FloatArray, K: FloatArray, mu: FloatArray) -> FloatArray:
        """The drift at rows of states.

        Parameters
        ----------
        x, K, mu : ndarray
            As in the equation.
        """
        return (mu - x) @ K.T

    @cached_property
    def drift_names(self) -> tuple[str, ...]:
        rates = (self._named("kappa", *pair) for pair in product(self.states, repeat=2))
        return (*rates, *(self._named("mu", state) for state in self.states))

    def matrices(self, point: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """``K``, ``mu`` and ``S S'``, at a point or at each of a stack."""
        size = len(self.states)
        rates = point[..., : size**2].reshape(*point.shape[:-1], size, size)
        return rates, point[..., size**2 : size**2 + size], self.noise_covariance(point)

    def b(self, x: Floats, point: Floats, t: Floats = None) -> Floats:
        return self.drift(x, *self.matrices(point)[:2])

    def sigma(self, x: Floats, point: Floats, t: Floats = None) -> Floats:
        return 1.0

    def moments(
        self, point: FloatArray, start: FloatArray, times: Any, steps: Floats
    ) -> tuple[FloatArray, FloatArray]:
        rates, mu, noise = self.matrices(point)
        gain, covariance = step_integrals(rates, noise, steps)
        if self.period:
            own = step_integrals(rates, noise, np.minimum(steps, self.period))[1]
            covariance = covariance - (1 - MEANS_SHARE) * own
        return start + times_rows(gain, self.drift(start, rates, mu)), covariance

    def paths(
        self,
        point: FloatArray,
        x0: FloatArray,
        times: Any,
        steps: FloatArray,
        count: int,
        rng: np.random.Generator,
    ) -> FloatArray:
        rates, mu, noise = self.matrices(point)
        values = linear_paths(rates, rates @ (mu - x0), noise, steps, count, rng)
        if not np.isfinite(values[-1]).all():
            raise ModelError(
                "The paths overflow, because K has a negative rate. Take fewer or "
                "shorter steps, or check the sign of K."
            )
        values += x0
        return values

    def named_values(self, params: Params, argument: str) -> dict[str, float]:
        """As for any system; ``K``, ``mu`` and ``S`` stand for all their entries."""
        if not isinstance(params, Mapping):
            return super().named_values(params, argument)
        given, size = dict(params), len(self.states)
        whole: dict[str, Any] = {}
        if "K" in given:
            rates = self._square(given.pop("K"), "K")
            whole |= zip(self.drift_names, rates.ravel(), strict=False)
        if "mu" in given:
            mu = self.by_state(given.pop("mu"), "mu")
            whole |= zip(self.drift_names[size**2 :], mu, strict=True)
        if "S" in given:
            root = self._square(given.pop("S"), "S")
            with np.errstate(all="ignore"):
                noise = self.noise_point(root @ root.T)
            whole |= zip(self.noise_names, noise, strict=True)
        return super().named_values(whole | given, argument)

    def _square(self, matrix: Any, argument: str) -> FloatArray:
        size = len(self.states)
        if isinstance(matrix, pd.DataFrame):
            labelled = matrix.rename(index=str, columns=str)
            if {*labelled.index} == {*labelled.columns} == {*self.states}:
                matrix = labelled.loc[list(self.states), list(self.states)]
        try:
            return np.asarray(matrix, dtype=float).reshape(size, size)
        except (TypeError, ValueError):
            raise ModelError(
                f"{argument} must be a {size} by {size} matrix of numbers, with a row "
                f"for each of {list(self.states)}."
            ) from None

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
        """Simulate from the exact law. ``params`` or ``x0`` names the series.

        Parameters
        ----------
        params : dict or Series
            Such as ``fit.params``, or ``{"K": matrix, "mu": vector, "S": matrix}``.
        x0, nobs, dt, eps, paths, rng, t0
            As in `Multivariate.simulate`.

        Returns
        -------
        DataFrame
        """
        model = self if self.states else self.with_states(_series_named(params, x0))
        return model.simulated(model.point(params, eps), x0, nobs, dt, paths, rng, t0)


class OneColumn(Vasicek):
    """`MultivariateOU` as it is fitted to one series."""

    name = "MultivariateOU"

    def named_values(self, params: Params, argument: str) -> dict[str, float]:
        if isinstance(params, Mapping) and params.keys() & {"K", "S"}:
            params = MultivariateOU().with_states(["x"]).named_values(params, argument)
        return super().named_values(params, argument)


def _series_named(params: Params, x0: Any) -> list[str]:
    keys = map(str, params.keys()) if isinstance(params, Mapping | pd.Series) else ()
    if names := [key.removeprefix("mu_") for key in keys if key.startswith("mu_")]:
        return names
    if isinstance(x0, Mapping | pd.Series):
        return [str(name) for name, _ in x0.items()]
    return [str(k) for k in range(max(np.size(x0), 1))]
