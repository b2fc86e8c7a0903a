"""What differs between families of models: the solver, residuals, density, results.

A new family is a subclass of `Family`, and a line in `family_of`.
"""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Protocol

import numpy as np

from eigenmef._types import FloatArray
from eigenmef.estimation.observed.filter import Filter
from eigenmef.estimation.observed.kinds import (
    AVERAGES,
    NOISY,
    POINTS,
    SEASON_CURE,
    apparent_kind,
    with_noise,
    without_noise,
)
from eigenmef.estimation.observed.solver import filter_of, filtered_root
from eigenmef.estimation.observed.timed import period_note
from eigenmef.estimation.problem import Problem
from eigenmef.estimation.solution import Solution, solve_states
from eigenmef.estimation.systems.start import plainest
from eigenmef.exceptions import ModelError
from eigenmef.inference.dependence import is_serially_correlated
from eigenmef.inference.sandwich import (
    Equations,
    hat_diagonal,
)
from eigenmef.laws import Residuals, density_name, log_density, state_residuals
from eigenmef.laws.gaussian import Chain
from eigenmef.models.base import Model
from eigenmef.models.latent import Latent
from eigenmef.models.linear_system import MultivariateOU, OneColumn
from eigenmef.models.multivariate import Multivariate
from eigenmef.models.system import Timed
from eigenmef.results.estimate import drift_gradient
from eigenmef.results.forecasting import ForecastOrigin
from eigenmef.results.latent import LatentResults
from eigenmef.results.latent.rows import latent_log_density, latent_residuals
from eigenmef.results.linear_system import LinearSystemResults, OneModeResults
from eigenmef.results.multivariate import FilteredResults, MultivariateResults
from eigenmef.results.results import FitResults
from eigenmef.results.transitions import (
    has_known_law,
    normal_log_density,
    normal_residuals,
)
from eigenmef.sample import Sample


class Solver(Protocol):
    """What a family asks of an `Estimator`."""

    tells_observed: ClassVar[bool]

    def solve(self, problem: Problem, start: Mapping[str, float]) -> Solution: ...

    def solve_observed(
        self, problem: Problem, start: Mapping[str, float]
    ) -> Solution: ...

    def _weighted(self, problem: Problem) -> Problem: ...


def family_of(model: Model, observed: str = POINTS) -> Family:
    if isinstance(model, Latent):
        return Hidden(model, observed)
    if isinstance(model, MultivariateOU):
        return LinearSystems(model, observed)
    if isinstance(model, Timed):
        return (InTime if observed == POINTS else FilteredInTime)(model, observed)
    if isinstance(model, Multivariate):
        return Systems(model, observed)
    if isinstance(model, OneColumn):
        return (OneMode if observed == POINTS else FilteredMode)(model, observed)
    return (Family if observed == POINTS else Filtered)(model, observed)


@dataclass(frozen=True)
class Family:
    """One series of points from a diffusion; the others override what differs."""

    model: Any
    observed: str

    results_class: ClassVar[type[FitResults]] = FitResults
    #: The rows other than points that it can fit.
    corrects: ClassVar[tuple[str, ...]] = (NOISY, AVERAGES)

    def can_correct(self, kind: str, sample: Sample) -> bool:
        return kind in self.corrects

    def model_for(self, sample: Sample) -> Model:
        """The model of this sample's rows."""
        model = without_noise(self.model)
        return with_noise(model) if self.observed == NOISY else model

    def apparent_kind(
        self, sample: Sample, point: FloatArray, std_resid: FloatArray
    ) -> tuple[str, bool]:
        found, x = apparent_kind(sample, std_resid), sample.start
        if (
            found[0] == POINTS
            or self.model.needs_likelihood
            or not np.ptp(self.model.sigma(x, point))
        ):
            return found
        # A misfitted line adds a curve to residuals whose deviation changes with the
        # level, and that passes for a correlation.
        raw, standardized = self.residuals(sample, point)
        weights = np.divide(standardized, raw, out=np.zeros_like(raw), where=raw != 0)
        design = np.column_stack([weights, weights * (x - x.mean()) / x.std()])
        if not np.isfinite(design).all():
            return found
        return apparent_kind(
            sample, std_resid - design @ np.linalg.lstsq(design, std_resid)[0]
        )

    def solve(
        self, solver: Solver, problem: Problem, start: Mapping[str, float]
    ) -> Solution:
        solve = solver.solve if self.observed == POINTS else solver.solve_observed
        return solve(problem, start)

    def residuals(self, sample: Sample, point: FloatArray) -> Residuals:
        transitions = sample.start, sample.end, sample.steps
        return state_residuals(self.model, point, *transitions)

    def log_density(self, sample: Sample, point: FloatArray) -> FloatArray:
        return log_density(self.model, point, sample.start, sample.end, sample.steps)

    def density_name(self, point: FloatArray) -> str:
        return density_name(self.model, point)

    def forecast_origin(
        self, sample: Sample, point: FloatArray, rows: int | slice
    ) -> ForecastOrigin:
        return ForecastOrigin(sample.values[rows])

    def leverage(
        self, problem: Problem, point: FloatArray, free: tuple[int, ...]
    ) -> FloatArray:
        """Each transition's share in its own fitted drift."""
        model, x, steps = self.model, problem.sample.start, problem.sample.steps
        drift = [k for k in free if k < len(model.drift_names)]
        offsets = 1e-6 * np.where(point == 0, 1, point)[drift]
        design = drift_gradient(model, point, x, drift, offsets)
        design = design[design.any(axis=1)]
        return hat_diagonal(design * np.sqrt(steps) / model.sigma(x, point))

    def equations(self, problem: Problem, solution: Solution) -> Equations:
        """The solution's arrays, with a default for each that it leaves out."""
        point, scores = solution.point, solution.scores
        free = problem.free_less(solution.at_bound)
        variance, resid = solution.model_variance, solution.std_resid
        if variance is None:
            variance = scores @ scores.T
        if resid is None:
            resid = self.residuals(problem.sample, point).standardized.T
        if (leverage := solution.leverage) is None:
            leverage = self.leverage(problem, point, free)
        in_noise = [problem.in_noise[problem.free.index(k)] for k in free]
        return Equations(solution.jacobian, scores, variance, resid, leverage, in_noise)


class Filtered(Family):
    """One series of noisy or averaged rows."""

    def _filter(self, sample: Sample, point: FloatArray) -> Filter:
        return filter_of(self.model, self.observed, sample, point)

    def residuals(self, sample: Sample, point: FloatArray) -> Residuals:
        return self._filter(sample, point).residuals(point)

    def log_density(self, sample: Sample, point: FloatArray) -> FloatArray:
        return self._filter(sample, point).log_density(point)

    def density_name(self, point: FloatArray) -> str:
        return "normal, filtered"

    def forecast_origin(
        self, sample: Sample, point: FloatArray, rows: int | slice
    ) -> ForecastOrigin:
        return self._filter(sample, point).forecast_origin(point, rows)


class OneMode(Family):
    """`MultivariateOU` on one column."""

    results_class: ClassVar[type[FitResults]] = OneModeResults


class FilteredMode(Filtered, OneMode):
    """The same, where the rows are noisy or averages."""


class Hidden(Family):
    """A diffusion with jumps or stochastic volatility."""

    results_class = LatentResults

    def residuals(self, sample: Sample, point: FloatArray) -> Residuals:
        return latent_residuals(self.model, sample, point)

    def log_density(self, sample: Sample, point: FloatArray) -> FloatArray:
        return latent_log_density(self.model, sample, point)

    def density_name(self, point: FloatArray) -> str:
        return "grid filter" if self.model.variance_kind else "Poisson mixture"

    def equations(self, problem: Problem, solution: Solution) -> Equations:
        found = super().equations(problem, solution)
        # Its scores are no functions of squared residuals, as those rows' must be.
        return found._replace(in_noise=[False] * len(found.in_noise))


class Systems(Family):
    """Several states, or one with ``t``. Each class of model has its own solver."""

    results_class: ClassVar[type[FitResults]] = MultivariateResults
    corrects: ClassVar[tuple[str, ...]] = ()

    def apparent_kind(
        self, sample: Sample, point: FloatArray, std_resid: FloatArray
    ) -> tuple[str, bool]:
        """What some column shows, and whether all may be averages."""
        if len(sample.names) > 1 and not is_serially_correlated(std_resid).any():
            return POINTS, False
        columns = zip(sample.names, np.atleast_2d(std_resid), strict=True)
        kinds, likelier = zip(
            *(apparent_kind(sample[n], r) for n, r in columns), strict=True
        )
        shown = [kind for kind in (AVERAGES, NOISY) if kind in kinds]
        return (shown[0], all(likelier)) if shown else (POINTS, False)

    def solve(
        self, solver: Solver, problem: Problem, start: Mapping[str, float]
    ) -> Solution:
        return solve_states(self.model, solver._weighted(problem), start)

    def residuals(self, sample: Sample, point: FloatArray) -> Residuals:
        return normal_residuals(self.model, sample, point)

    def log_density(self, sample: Sample, point: FloatArray) -> FloatArray:
        return normal_log_density(self.model, sample, point)

    def density_name(self, point: FloatArray) -> str:
        return str(self.model.density_name)

    def leverage(
        self, problem: Problem, point: FloatArray, free: tuple[int, ...]
    ) -> FloatArray:
        return np.full(problem.sample.nobs, 1 - problem.residual_share)

    def equations(self, problem: Problem, solution: Solution) -> Equations:
        model, found = self.model, super().equations(problem, solution)
        if (size := len(model.states)) == 1:
            return found._replace(std_resid=found.std_resid.ravel())
        by_series = np.eye(len(solution.point))[:, model.levels.start :]
        shapes = [name in model.volatility_names for name in model.point_names]
        by_series[shapes, :size] = 1 / size
        free = list(problem.free_less(solution.at_bound))
        return found._replace(by_series=by_series[free])


class InTime(Systems):
    """One state with ``t``. Only a Gaussian model takes rows other than points."""

    corrects = (NOISY, AVERAGES)

    def can_correct(self, kind: str, sample: Sample) -> bool:
        return has_known_law(self.model, sample)

    def model_for(self, sample: Sample) -> Model:
        if self.observed != POINTS and not self.can_correct(self.observed, sample):
            raise ModelError(
                f'{self.model.name} cannot take observed="{self.observed}".'
                + SEASON_CURE
            )
        return super().model_for(sample)

    def apparent_kind(
        self, sample: Sample, point: FloatArray, std_resid: FloatArray
    ) -> tuple[str, bool]:
        steps, resid = np.broadcast_to(sample.steps, sample.nobs), std_resid.ravel()
        chain = Chain.of(self.model, point, sample.start[:1], sample.times, steps)
        if chain is None:
            return super().apparent_kind(sample, point, std_resid)
        lapses = np.diff(sample.times, axis=0)[0]
        if np.ptp(lapses) > lapses.mean() / 100:
            # Means over unequal periods lag a season unequally, which looks like noise.
            slope, shift, variance = (each[:, 0] for each in chain)
            move = (slope - 1) * (sample.start - sample.start[0]) + shift
            speed, excess = move / steps / variance**0.5, lapses - lapses.mean()
            design = np.column_stack([speed * np.roll(excess, k) for k in (-1, 0, 1)])
            resid = resid - design @ np.linalg.lstsq(design, resid)[0]
        # The rate is fitted to the distances from the noiseless path.
        distances = chain._replace(shift=0 * chain.shift).moves(resid[:, None])
        return apparent_kind(sample, resid, np.append(0, distances[:-1]))


class FilteredInTime(Filtered, InTime):
    """The same, where the rows are noisy or averages."""

    results_class = FilteredResults

    def solve(
        self, solver: Solver, problem: Problem, start: Mapping[str, float]
    ) -> Solution:
        root = filtered_root(problem, self.observed, start)
        if (plain := plainest(problem, root.point, start)) is not root.point:
            start = dict(zip(self.model.param_names, plain, strict=False))
            root = filtered_root(problem, self.observed, start)
        if self.observed == NOISY:
            return root
        return replace(root, notes=(period_note(problem.sample),))


class LinearSystems(Systems):
    """`MultivariateOU`."""

    results_class = LinearSystemResults
    corrects = (AVERAGES,)

    def model_for(self, sample: Sample) -> Model:
        model = copy(self.model)
        model.period = sample.dt * (self.observed == AVERAGES)
        return model

    def solve(
        self, solver: Solver, problem: Problem, start: Mapping[str, float]
    ) -> Solution:
        if self.observed != POINTS and not solver.tells_observed:
            raise ModelError(
                f"{self.model.name} has no likelihood for means. Call "
                'EigenMEF(model).fit(data, observed="averages").'
            )
        return super().solve(solver, problem, start)

    def density_name(self, point: FloatArray) -> str:
        return "exact" if self.observed == POINTS else "normal, given the last row"
