"""`Estimator`: the path from ``fit`` to results, which every estimator shares.

``fit`` checks the options (`plan`), reads the data, and calls the estimator's
``solve``. `assembly` makes `FitResults` of that `Solution`. What depends on the kind of
model is in `families`.
"""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from eigenmef._types import FloatArray
from eigenmef.estimation.assembly import assemble
from eigenmef.estimation.families import Family, family_of
from eigenmef.estimation.given_eps import with_eps_tested
from eigenmef.estimation.observed.kinds import (
    DOUBT_NOTE,
    EPS_OF_MEANS,
    NOISY,
    POINTS,
    SEASON_CURE,
    correction_note,
    failure_note,
    refusal,
    suspicion_note,
    without_noise,
)
from eigenmef.estimation.observed.timed import TimedFilter
from eigenmef.estimation.plan import Plan, make_plan, plan_of, read_for
from eigenmef.estimation.problem import Problem
from eigenmef.estimation.solution import Solution
from eigenmef.estimation.systems.gaps import without_long_gaps
from eigenmef.exceptions import EigenMEFWarning, EstimationError, ModelError
from eigenmef.laws import Residuals
from eigenmef.models.base import Model, Params
from eigenmef.models.multivariate import Multivariate
from eigenmef.models.system import Integrated, Timed, as_fitted
from eigenmef.results.forecasting import ForecastOrigin
from eigenmef.results.likelihood_ratio import Maximiser
from eigenmef.results.results import FitResults, check_support
from eigenmef.sample import Sample


@dataclass(frozen=True)
class Estimator(ABC):
    """A way to fit a model. A subclass writes `solve`, and may override the rest.

    Parameters
    ----------
    model : Model
        A model from `eigenmef.models`.
    """

    model: Model
    #: What the rows are. Only the copy that a fit keeps says anything but "points".
    observed: str = field(default=POINTS, init=False, repr=False)

    #: Whether ``observed=None`` follows the data, or takes points.
    tells_observed: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if not isinstance(self.model, Model):
            raise ModelError(
                f"model must be an instance such as CIR(), with the parentheses, or "
                f"Diffusion(drift); got {self.model!r}."
            )
        if self.model.needs_likelihood and not isinstance(self, Maximiser):
            raise ModelError(
                f"{type(self).__name__} fits diffusions, and {self.model.name} is "
                "none. Call MaximumLikelihood(model).fit(data)."
            )
        object.__setattr__(self, "model", as_fitted(without_noise(self.model)))

    @abstractmethod
    def solve(self, problem: Problem, start: Mapping[str, float]) -> Solution:
        """Estimate the free parameters, or raise `EstimationError`.

        Parameters
        ----------
        problem : Problem
            The model, a clean sample inside its state space, and the parameters held.
            At least one is free.
        start : dict
            The user's starting values, for any of the parameters or none.
        """

    def solve_observed(self, problem: Problem, start: Mapping[str, float]) -> Solution:
        """`solve`, for rows that are noisy or averages, as ``self.observed`` says.

        Parameters
        ----------
        problem : Problem
            As in `solve`. For noisy rows its model has the parameter ``noise`` too.
        start : dict
            As in `solve`.
        """
        raise ModelError(
            f"{type(self).__name__} cannot fit {self.model.name} with observed="
            f'"{self.observed}". Call EigenMEF(model).fit(data, '
            f'observed="{self.observed}"), which needs only the moments.'
        )

    def _weighted(self, problem: Problem) -> Problem:
        return replace(problem, weights="likelihood")

    @property
    def _family(self) -> Family:
        return family_of(self.model, self.observed)

    @property
    def title(self) -> str:
        """The title of a summary."""
        return type(self).__name__

    @property
    def label(self) -> str:
        """The name of a row in `compare`."""
        return self.model.name

    @property
    def learns_from_variance(self) -> bool:
        """Whether the drift's estimates would bend to hide a wrong ``eps``."""
        return True

    def facts(self) -> list[tuple[str, Any]]:
        """The estimator's own lines in a summary's header."""
        if self.observed == POINTS:
            return []
        return [("Observed", f"{self.observed} (corrected)")]

    def residuals(self, sample: Sample, point: FloatArray) -> Residuals:
        """Each row less its mean given the earlier ones."""
        return self._family.residuals(sample, point)

    def forecast_origin(
        self, sample: Sample, point: FloatArray, rows: int | slice = -1
    ) -> ForecastOrigin:
        """What is known of the state at each of ``rows``, from the data up to it."""
        return self._family.forecast_origin(sample, point, rows)

    def _row_forecasts(
        self, sample: Sample, origins: slice | None, horizon: int, x0: float | None
    ) -> Callable[[FloatArray], tuple[FloatArray, FloatArray]]:
        """For `FilteredResults`: `TimedFilter.forecasts`, as a function of a point."""
        ahead = horizon if origins is None else 1
        rows = TimedFilter(self.model, self.observed, sample, ahead, x0)
        return partial(rows.forecasts, origins=origins, horizon=horizon)

    def log_density(self, sample: Sample, point: FloatArray) -> FloatArray:
        """Each transition's term in ``llf``."""
        return self._family.log_density(sample, point)

    def density_name(self, point: FloatArray) -> str:
        """What a summary calls `log_density`."""
        return self._family.density_name(point)

    def fit(
        self,
        data: Any,
        eps: float | None = None,
        *,
        dt: float | None = None,
        cov_type: str | None = None,
        cov_kwds: Mapping[str, Any] | None = None,
        start_params: Params | None = None,
        fixed: Mapping[str, float] | None = None,
        observed: str | None = None,
    ) -> FitResults:
        """Estimate the parameters, and their sandwich covariance.

        The estimates solve ``M = 0`` for the estimator's sum ``M`` over transitions.
        Their covariance is ``J^-1 Var(M) J^-T``, with ``J = dM / dtheta``.

        Parameters
        ----------
        data : Series, DataFrame or array_like
            The observed levels; for a model of several series, a column each.
        eps : float, optional
            The noise level, if known. By default it is estimated. Several series
            then share it, with independent noises unless the data refute that.
            Whatever ``fixed`` says of their noises stands.
        dt : float, optional
            The ordinary step. By default the dates give it, in years; undated data
            with ``eps`` is spread over [0, 1].
        cov_type : {"model", "robust", "HAC", "nonrobust", "HC0", ..., "HC3"}, optional
            By default "model" if ``eps`` is given and "robust" if not; "HAC" where
            the residuals are serially correlated. statsmodels' "nonrobust" and "HC0"
            to "HC3" have their meaning there; "robust" is "HC3".
        cov_kwds : dict, optional
            ``{"maxlags": ...}`` for "HAC".
        start_params : dict or sequence, optional
            Where the search starts, for any of the parameters. Seldom needed.
        fixed : dict, optional
            Parameters to hold at given values. With all of them, as in
            ``fixed=fit.params``, nothing is estimated.
        observed : {"points", "noisy", "averages"}, optional
            Whether each row is the state itself, the state plus an independent error
            (whose deviation is the parameter ``noise``), or its period's mean. By
            default `EigenMEF` tells from the residuals, and others take points.

        Returns
        -------
        FitResults

        References
        ----------
        MacKinnon, J. G. and White, H. (1985). Some heteroskedasticity-consistent
        covariance matrix estimators with improved finite sample properties. Journal
        of Econometrics 29.

        Newey, W. K. and West, K. D. (1987). A simple, positive semi-definite,
        heteroskedasticity and autocorrelation consistent covariance matrix.
        Econometrica 55.
        """
        labels = data.columns if isinstance(data, pd.DataFrame) else ()
        if isinstance(self.model, Multivariate) and not self.model.states:
            data = read_for(self.model, data, dt)
            self, dt = self.bound_to(data), None
        if isinstance(fixed, pd.Series) and {*fixed.index} >= {*self.model.param_names}:
            observed = observed or fixed.attrs.get("observed")
        options = eps, cov_type, cov_kwds, start_params, fixed, observed
        plan = make_plan(self.model, *options)
        fit = self._fitted(plan, plan.read(data, dt))
        numbers = {str(label): label for label in labels if isinstance(label, Real)}
        return replace(fit, _numbers=numbers) if numbers else fit

    def _fitted(self, plan: Plan, sample: Sample) -> FitResults:
        """The fit to the rows as what they are said to be, or else seem to be."""
        told = self._observing(plan.observed or POINTS, sample)
        problem, solution = told._solved(plan, sample)
        sample = problem.sample
        if told.observed != POINTS:
            return told._results(plan, problem, solution)
        if (resid := solution.std_resid) is None:
            resid = told.residuals(sample, solution.point).standardized.T
            solution = replace(solution, std_resid=resid)
        kind, may_be_averages = told._family.apparent_kind(
            sample, solution.point, resid
        )
        is_open = self.tells_observed and not plan.observed
        if kind == POINTS:
            if not (may_be_averages and is_open and "eps" in problem.free_names):
                return told._results(plan, problem, solution)
            fit = told._results(plan, problem, solution, DOUBT_NOTE)
            return replace(fit, _eps_reach=EPS_OF_MEANS)
        # Of several series, only some may be means.
        is_served = told._family.can_correct(kind, sample)
        note = failure_note(kind)
        if not is_served or (kind != NOISY and not may_be_averages):
            note += SEASON_CURE * (self.model.uses_time and not is_served)
        # With every parameter given there is no noise to estimate.
        elif not is_open or (kind == NOISY and not problem.free):
            note = suspicion_note(kind, self.model, self.tells_observed)
        else:
            other = self._observing(kind, sample)
            with suppress(EstimationError):
                found, root = other._solved(plan, sample)
                if set(root.at_bound) <= set(problem.model.point_names):
                    return other._results(plan, found, root, correction_note(kind))
        if is_open and problem.free and isinstance(self.model, Integrated):
            if isinstance(self.model, Timed):
                raise EstimationError(refusal(kind, is_served))
            warnings.warn(note, EigenMEFWarning, 3)
        return told._results(plan, problem, solution, note)

    def bound_to(self, data: Any) -> Self:
        """The copy whose model has the data's columns, if they name its parameters.

        Parameters
        ----------
        data : DataFrame, array_like or Sample
            As in `fit`.
        """
        if not isinstance(self.model, Multivariate) or self.model.states:
            return self
        other, names = copy(self), read_for(self.model, data, None).names
        vars(other).update(model=self.model.for_columns(names))
        return other

    def _observing(self, observed: str, sample: Sample) -> Self:
        """The copy for such rows."""
        if observed == self.observed:
            return self
        other, model = copy(self), family_of(self.model, observed).model_for(sample)
        vars(other).update(model=model, observed=observed)
        return other

    def refit(
        self, fit: FitResults, sample: Sample, fixed: Mapping[str, float]
    ) -> FitResults:
        """What `FitResults.refit_on` returns."""
        plan, held = plan_of(fit), self.model.named_values(fixed, "fixed")
        plan = plan._replace(known=plan.known | held)
        tests_eps = held.keys().isdisjoint(self.model.noise_names)
        return self._results(plan, *self._solved(plan, sample, tests_eps))

    def one_step(self, fit: FitResults, order: int) -> FitResults:
        """What `FitResults.one_step` returns."""
        raise ModelError(
            f"one_step improves on EigenMEF's estimates, and these are "
            f"{type(self).__name__}'s. Call EigenMEF(model).fit(data).one_step()."
        )

    def _solved(
        self, plan: Plan, sample: Sample, tests_eps: bool = True
    ) -> tuple[Problem, Solution]:
        """The problem and its root, with ``eps`` free if the data contradict it."""
        problem, start = Problem(self.model, sample, plan.known), plan.start
        fewest = plan._replace(model=self.model).fewest
        sample.require(fewest, f"a fit of {self.model.name}")
        check_support(self.model, sample)
        solve = partial(self._family.solve, self, start=start)
        problem = without_long_gaps(problem, solve)
        if not problem.free:
            point = np.array([plan.known[name] for name in self.model.point_names])
            return problem, Solution(point, np.empty((0, 0)), np.empty((0, 0)))
        if not (plan.tested and tests_eps):
            return problem, solve(problem)
        bends = self.learns_from_variance or self.observed != POINTS
        return with_eps_tested(self._family, problem, plan.tested, solve, bends)

    def _detached(self) -> Estimator:
        """With its own copy of a user's subclass, whose attributes may change later."""
        if type(self.model).__module__.startswith("eigenmef."):
            return self
        detached = copy(self)
        object.__setattr__(detached, "model", copy(self.model))
        return detached

    def _results(
        self, plan: Plan, problem: Problem, solution: Solution, *notes: str
    ) -> FitResults:
        return assemble(self._detached(), plan, problem, solution, *notes)
