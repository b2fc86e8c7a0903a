"""`Estimator`: the path from ``fit`` to results, which every estimator shares.

``fit`` checks the options, reads the data, calls the estimator's ``solve``, puts the
sandwich covariance round that `Solution`, and returns `FitResults`.
"""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from copy import copy
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import singledispatch
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy.special import chdtr, chdtrc

from eigenmef._types import FloatArray, Floats
from eigenmef.estimation.observed.filter import Filter
from eigenmef.estimation.observed.kinds import (
    DOUBT_NOTE,
    EPS_OF_MEANS,
    NOISY,
    POINTS,
    apparent_kind,
    correction_note,
    failure_note,
    suspicion_note,
    with_noise,
    without_noise,
)
from eigenmef.estimation.plan import Plan, make_plan, plan_of, read_for
from eigenmef.estimation.problem import Problem
from eigenmef.exceptions import EpsMismatchWarning, EstimationError, ModelError
from eigenmef.inference.dependence import has_second_lag
from eigenmef.inference.sandwich import (
    CovarianceChoice,
    Equations,
    Sandwich,
    balanced_inverse,
    hat_diagonal,
    influential_rows,
    sandwich,
)
from eigenmef.laws import Residuals, density_name, log_density, state_residuals
from eigenmef.models.base import Model, Params
from eigenmef.models.linear_system import MultivariateOU
from eigenmef.models.multivariate import Multivariate
from eigenmef.models.system import as_fitted
from eigenmef.results.estimate import drift_gradient
from eigenmef.results.forecasting import ForecastOrigin
from eigenmef.results.likelihood_ratio import Maximiser
from eigenmef.results.linear_system import LinearSystemResults
from eigenmef.results.multivariate import MultivariateResults
from eigenmef.results.results import FitResults, check_support
from eigenmef.results.summary import mismatch_note
from eigenmef.results.transitions import (
    normal_log_density,
    normal_residuals,
    whitened_residuals,
)
from eigenmef.sample import Sample

# How often, on each side, a true eps is taken for a false one.
_MISMATCH_LEVEL = 5e-4


@dataclass(frozen=True, eq=False)
class Solution:
    """A root of estimating equations ``M = 0``, such as a likelihood's scores.

    There is an equation for each free parameter that is not ``at_bound``, in the
    model's order. Only the first three fields are needed.

    Attributes
    ----------
    point : ndarray
        Every parameter, then ``eps`` or the model's other ``noise_names``.
    jacobian : ndarray
        ``dM / d(parameters)``, a row an equation; for a likelihood, its Hessian.
    scores : ndarray
        The terms of ``M``: a row an equation, a column a transition.
    model_variance : ndarray, optional
        ``Var M`` as the model has it; for a likelihood, minus its Hessian. By default,
        the outer product of the scores.
    std_resid : ndarray, optional
        The standardized residuals, where the estimator has them at hand. A
        `Multivariate` model's have a row a series.
    leverage : ndarray, optional
        Each transition's share in its own fitted drift, likewise.
    at_bound : tuple of str
        The parameters whose estimate is an end of their range.
    notes : tuple of str
        Sentences for the summary.
    euler_weights : bool
        Whether a step weighs ``1 / sigma(x)**2``, which has no bound near a state
        where the volatility vanishes. The intervals then allow for that.
    mixing : ndarray, optional
        Maps these equations to the published ones, which `K` and `A` describe, where
        an equivalent set keeps more digits.
    scales : ndarray, optional
        The change in each parameter that ``jacobian`` counts as one unit, where
        derivatives per unit could overflow.
    choice : CovarianceChoice, optional
        The default covariance, where the usual one does not suit this solution.
    extras : dict
        Any further fields that the estimator's ``results_class`` has.
    """

    point: FloatArray
    jacobian: FloatArray
    scores: FloatArray
    _: KW_ONLY
    model_variance: FloatArray | None = None
    std_resid: FloatArray | None = None
    leverage: FloatArray | None = None
    at_bound: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    euler_weights: bool = False
    mixing: FloatArray | None = None
    scales: FloatArray | None = None
    choice: CovarianceChoice | None = None
    extras: Mapping[str, Any] = field(default_factory=dict)


@singledispatch
def solve_states(
    model: Model, problem: Problem, start: Mapping[str, float]
) -> Solution:
    """`Estimator.solve` for a `Multivariate` model; each class registers its own."""
    raise ModelError(f"No estimator fits {model.name}. Type it as a System.")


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

    def _solve_states(self, problem: Problem, start: Mapping[str, float]) -> Solution:
        return solve_states(self.model, self._weighted(problem), start)

    def _weighted(self, problem: Problem) -> Problem:
        return replace(problem, weights="likelihood")

    @property
    def results_class(self) -> type[FitResults]:
        """What `fit` returns for this model."""
        if isinstance(self.model, MultivariateOU):
            return LinearSystemResults
        return (
            MultivariateResults if isinstance(self.model, Multivariate) else FitResults
        )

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
        if isinstance(self.model, Multivariate):
            return normal_residuals(self.model, sample, point)
        if self.observed != POINTS:
            return Filter(self.model, self.observed, sample, point).residuals(point)
        transitions = sample.start, sample.end, sample.steps
        return state_residuals(self.model, point, *transitions)

    def forecast_origin(
        self, sample: Sample, point: FloatArray, rows: int | slice = -1
    ) -> ForecastOrigin:
        """What is known of the state at each of ``rows``, from the data up to it."""
        if self.observed == POINTS:
            return ForecastOrigin(sample.values[rows])
        filtered = Filter(self.model, self.observed, sample, point)
        return filtered.forecast_origin(point, rows)

    def log_density(self, sample: Sample, point: FloatArray) -> FloatArray:
        """Each transition's term in ``llf``."""
        if isinstance(self.model, Multivariate):
            return normal_log_density(self.model, sample, point)
        if self.observed != POINTS:
            return Filter(self.model, self.observed, sample, point).log_density(point)
        return log_density(self.model, point, sample.start, sample.end, sample.steps)

    def density_name(self, point: FloatArray) -> str:
        """What a summary calls `log_density`."""
        if isinstance(self.model, Multivariate):
            return self.model.density_name
        if self.observed != POINTS:
            return "normal, filtered"
        return density_name(self.model, point)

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
        if isinstance(self.model, Multivariate) and not self.model.states:
            data = read_for(self.model, data, dt)
            self, dt = self.bound_to(data), None
        if isinstance(fixed, pd.Series) and {*fixed.index} >= {*self.model.param_names}:
            observed = observed or fixed.attrs.get("observed")
        options = eps, cov_type, cov_kwds, start_params, fixed, observed
        plan = make_plan(self.model, *options)
        sample, told = plan.read(data, dt), self._observing(plan.observed or POINTS)
        problem, solution = told._solved(plan, sample)
        if told.observed != POINTS or isinstance(self.model, Multivariate):
            return told._results(plan, problem, solution)
        if (resid := solution.std_resid) is None:
            resid = told.residuals(sample, solution.point).standardized
            solution = replace(solution, std_resid=resid)
        kind, may_be_averages = apparent_kind(sample, resid)
        is_open = self.tells_observed and not plan.observed
        if (
            kind == POINTS
            and may_be_averages
            and is_open
            and "eps" in problem.free_names
        ):
            fit = told._results(plan, problem, solution, DOUBT_NOTE)
            return replace(fit, _eps_reach=EPS_OF_MEANS)
        if kind == POINTS:
            return told._results(plan, problem, solution)
        note = suspicion_note(kind, self.model, self.tells_observed)
        # With every parameter given there is no noise to estimate.
        if is_open and (problem.free or kind != NOISY):
            note, other = failure_note(kind), self._observing(kind)
            with suppress(EstimationError):
                found, root = other._solved(plan, sample)
                if set(root.at_bound) <= set(problem.model.point_names):
                    return other._results(plan, found, root, correction_note(kind))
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
        vars(other).update(model=self.model.with_states(names))
        return other

    def _observing(self, observed: str) -> Self:
        """The copy for such rows."""
        if observed == self.observed:
            return self
        other, model = copy(self), without_noise(self.model)
        model = with_noise(model) if observed == NOISY else model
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
        if not problem.free:
            point = np.array([plan.known[name] for name in self.model.point_names])
            return problem, Solution(point, np.empty((0, 0)), np.empty((0, 0)))
        solve = self.solve if self.observed == POINTS else self.solve_observed
        if isinstance(self.model, Multivariate):
            solve = self._solve_states
        if not (plan.eps_known and tests_eps):
            return problem, solve(problem, start)
        if len(sample.names) > 1:
            return self._with_noise_tested(problem, start)
        # A volatility's parameters would bend to hide a wrong eps.
        bends = self.learns_from_variance or self.observed != POINTS
        if not (bends or any(problem.in_noise)):
            with suppress(EstimationError):
                solution = solve(problem, start)
                resid = _equations(problem, solution).std_resid.ravel()
                degrees = len(resid) * problem.residual_share
                if eps_is_plausible(resid @ resid / degrees, degrees):
                    return problem, solution
        # This fails where the volatility has its own scale, or the data has no noise.
        with suppress(EstimationError):
            loose = problem.with_eps_free()
            solution = solve(loose, start)
            eps, bread = solution.point[-1], balanced_inverse(solution.jacobian)[-1]
            variance = bread @ _equations(loose, solution).model_variance @ bread
            ratio = (eps / plan.known["eps"]) ** 2
            eps /= 1 if solution.scales is None else solution.scales[-1]
            if not eps_is_plausible(ratio, eps**2 / (2 * variance)):
                return loose, solution
        return problem, solve(problem, start)

    def _with_noise_tested(
        self, problem: Problem, start: Mapping[str, float]
    ) -> tuple[Problem, Solution]:
        """For several series: what the residuals refute of the noise is estimated.

        The correlations go first, and the levels only if that is not enough.
        """
        model, known = self.model, problem.known
        correlations = model.noise_names[len(model.level_names) :]
        levels = {name: known[name] for name in known if name not in correlations}
        for each in problem, replace(problem, known=levels):
            with suppress(EstimationError):
                solution = self._solve_states(each, start)
                if _noise_is_plausible(each, solution.point):
                    return each, solution
        # This fails where the volatility has its own scale, or the data has no noise.
        with suppress(EstimationError):
            loose = problem.with_eps_free()
            return loose, self._solve_states(loose, start)
        return problem, self._solve_states(problem, start)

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
        """The solution with its sandwich covariance."""
        model = self.model
        is_given = problem.known.keys() >= set(model.level_names)
        if is_given and len(problem.known) < len(plan.known):
            plan = plan._replace(known=dict(problem.known), names=model.point_names)
            notes = (*notes, "The noises are correlated, so that is estimated.")
        free, empty = problem.free_less(solution.at_bound), np.empty((0, 0))
        errors, leverage = Sandwich(empty, empty, empty, empty), np.zeros(1)
        is_serial, jacobian, mixing = False, solution.jacobian, solution.mixing
        scales = np.ones(len(free)) if solution.scales is None else solution.scales
        with np.errstate(all="ignore"):
            if free:
                equations = _equations(problem, solution)
                choice = plan.choice if plan.choice.cov_type else solution.choice
                errors = sandwich(equations, choice or plan.choice, is_given)
                leverage = equations.leverage
                is_serial = errors.is_serial
                if self.observed != POINTS:
                    is_serial |= has_second_lag(equations.std_resid)
            mixing = np.eye(len(free)) if mixing is None else mixing
            per_eps = mixing / model.common_level(solution.point)
            jacobian, meat = (
                mixing @ (jacobian / scales),
                per_eps @ errors.meat @ per_eps.T,
            )
        if not errors.is_usable:
            raise EstimationError(
                "The estimates have no usable standard errors on this data. Pass a "
                "longer series, or choose a simpler model."
            )
        solution.point.flags.writeable = False
        fit = self.results_class(
            estimator=self._detached(),
            sample=problem.sample,
            names=model.point_names
            if model.noise_names[0] in plan.names
            else model.param_names,
            point=solution.point,
            free=free,
            at_bound=solution.at_bound,
            _known=plan.known,
            _choice=plan.choice,
            _jacobian=jacobian,
            _meat=meat,
            _sandwich=errors,
            _scales=scales,
            _mean_leverage=float(leverage @ leverage / max(leverage.sum(), 1)),
            _largest_leverage=float(leverage.max()),
            _influential=influential_rows(leverage),
            _euler_weights=solution.euler_weights,
            _is_serial=bool(is_serial) and not model.needs_likelihood,
            _notes=(*notes, *solution.notes),
            **solution.extras,
        )
        if fit.eps_contradicted:
            warnings.warn(mismatch_note(fit), EpsMismatchWarning, 3)
        return fit


def eps_is_plausible(variance_ratio: Floats, degrees: Floats) -> Floats:
    """Whether the data's ``eps**2`` over the given one is within chance of 1."""
    share = chdtr(degrees, degrees * variance_ratio)
    return np.abs(share - 0.5) < 0.5 - _MISMATCH_LEVEL


def _noise_is_plausible(problem: Problem, point: FloatArray) -> bool:
    """The likelihood-ratio test of a known covariance, with Bartlett's factor."""
    assert isinstance(problem.model, Multivariate)
    shocks = whitened_residuals(problem.model, problem.sample, point)[0]
    size, degrees = shocks.shape[1], len(shocks) * problem.residual_share
    ratio = shocks.T @ shocks / degrees
    distance = np.trace(ratio) - np.linalg.slogdet(ratio)[1] - size
    statistic = (degrees - (2 * size + 1 - 2 / (size + 1)) / 6) * distance
    return bool(chdtrc(size * (size + 1) / 2, statistic) > 2 * _MISMATCH_LEVEL)


def _equations(problem: Problem, solution: Solution) -> Equations:
    """The solution's arrays, with a default for each that it leaves out."""
    model, point, scores = problem.model, solution.point, solution.scores
    free = problem.free_less(solution.at_bound)
    variance, resid = solution.model_variance, solution.std_resid
    if variance is None:
        variance = scores @ scores.T
    leverage = solution.leverage
    if isinstance(model, Multivariate):
        if resid is None:
            resid = normal_residuals(model, problem.sample, point).standardized.T
        resid = resid if len(model.states) > 1 else resid.ravel()
        if leverage is None:
            leverage = np.full(problem.sample.nobs, 1 - problem.residual_share)
    if resid is None:
        transitions = problem.transitions(slice(None))
        resid = state_residuals(model, point, *transitions).standardized
    if leverage is None:
        x, steps = problem.sample.start, problem.sample.steps
        drift = [k for k in free if k < len(model.drift_names)]
        offsets = 1e-6 * np.where(point == 0, 1, point)[drift]
        design = drift_gradient(model, point, x, drift, offsets)
        design = design[design.any(axis=1)]
        leverage = hat_diagonal(design * np.sqrt(steps) / model.sigma(x, point))
    in_noise = [problem.in_noise[problem.free.index(k)] for k in free]
    if model.needs_likelihood:
        # Its scores are no functions of squared residuals, as these rows' must be.
        in_noise = [False] * len(free)
    by_series = None
    if (size := len(model.level_names)) > 1:
        by_series = np.eye(len(point))[:, len(model.param_names) :]
        shapes = [name in model.volatility_names for name in model.point_names]
        by_series[shapes, :size] = 1 / size
        by_series = by_series[list(free)]
    return Equations(
        solution.jacobian, scores, variance, resid, leverage, in_noise, by_series
    )
