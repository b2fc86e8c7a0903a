"""`MaximumLikelihood`: the estimator, and which fits are nested in its own."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from eigenmef.estimation.base import Estimator
from eigenmef.estimation.chart import Chart, curves_near, matching_point
from eigenmef.estimation.likelihood.latent import latent_solution
from eigenmef.estimation.likelihood.starts import highest_summit
from eigenmef.estimation.observed.kinds import AVERAGES, NOISY
from eigenmef.estimation.observed.solver import filtered_root
from eigenmef.estimation.problem import Problem
from eigenmef.estimation.solution import Solution
from eigenmef.exceptions import ModelError
from eigenmef.models.generic import generic_point
from eigenmef.models.latent import Latent
from eigenmef.results import FitResults


@dataclass(frozen=True)
class MaximumLikelihood(Estimator):
    """Maximum likelihood for any diffusion, given the first value.

    It maximises ``sum(log p(x[i + 1] | x[i]))``, with the exact transition density
    where the model has one and else a numerical one. It needs no start values or
    bounds. A parameter that ends at its bound is named in the results' ``at_bound``;
    a likelihood with no maximum raises `EstimationError`.

    Rows are points unless ``fit`` is told otherwise. Noisy and averaged rows get their
    exact likelihood under a Gaussian model, and are refused under any other.

    Parameters
    ----------
    model : Model
        A model from `eigenmef.models`.

    References
    ----------
    Ait-Sahalia, Y. (2008). Closed-form likelihood expansions for multivariate
    diffusions. Annals of Statistics 36.

    Ross, G. J. S. (1970). The efficient use of function minimization in non-linear
    maximum-likelihood estimation. Applied Statistics 19.

    Examples
    --------
    >>> from eigenmef.models import CKLS
    >>> truth = {"kappa": 1.0, "mu": 5.0, "gamma": 0.8, "eps": 0.4}
    >>> path = CKLS().simulate(truth, x0=5, nobs=5000, dt=1 / 52, rng=0)
    >>> float(MaximumLikelihood(CKLS()).fit(path).params["gamma"].round(1))
    0.8
    """

    title = "Maximum Likelihood Estimation"

    def solve(self, problem: Problem, start: Mapping[str, float]) -> Solution:
        """The highest maximum over the starts; see `Estimator.solve`."""
        if isinstance(self.model, Latent):
            return latent_solution(problem, start)
        best = highest_summit(problem, start)
        assert best.hessian is not None and best.scores is not None
        names, at_bound = self.model.point_names, set(problem.free) - set(best.free)
        return Solution(
            best.point,
            best.hessian,
            best.scores,
            model_variance=-best.hessian,
            scales=np.where(np.equal(best.free, len(names) - 1), best.point[-1], 1),
            at_bound=tuple(names[k] for k in sorted(at_bound)),
        )

    def solve_observed(self, problem: Problem, start: Mapping[str, float]) -> Solution:
        """The exact maximum for a Gaussian model; see `Estimator.solve_observed`."""
        if isinstance(self.model, Latent):
            raise ModelError(
                f"{self.model.name} takes the rows as points only. To allow for "
                f'observed="{self.observed}", fit {self.model.diffusion.name} by '
                "EigenMEF, which needs only the moments."
            )
        if not _is_gaussian(problem):
            return super().solve_observed(problem, start)
        return filtered_root(problem, self.observed, start)

    def bounds_met(self, fit: FitResults, other: FitResults) -> int | None:
        """On how many of ``fit``'s bounds ``other`` lies, for `FitResults.lr_test`.

        It is None if ``other`` is not nested, or only where a parameter has no effect.
        """
        model, count = self.model, 0
        # The parts that a model adds are matched by name, and the rest by its curves.
        added = getattr(model, "ranges", ())
        free = [k for k in fit._estimated if model.point_names[k] not in added]
        if not _has_parts_of(fit, other):
            return None
        if (fit.observed == AVERAGES) != (other.observed == AVERAGES):
            return None
        ours, theirs = (f.point[-2] if f.observed == NOISY else 0 for f in (fit, other))
        if fit.observed == NOISY and len(fit.point) - 2 in free:
            free.remove(len(fit.point) - 2)
            count = int(theirs == 0)
        elif ours != theirs:
            return None
        with np.errstate(all="ignore"):
            curves = curves_near(model, fit.sample, fit.point)
            target = curves(other.point, other.diffusion)
            if (point := matching_point(curves, target, fit.point, free)) is None:
                return None
            for k in Problem(model, fit.sample, fit.fixed).signs.keys() & free:
                edge, rest = point.copy(), [j for j in free if j != k]
                edge[k] = 0
                if matching_point(curves, target, edge, rest) is not None:
                    if Chart(curves, edge, free).idle:
                        return None
                    count += 1
        return count


def _has_parts_of(fit: FitResults, other: FitResults) -> bool:
    """Whether ``other``'s jumps and variance, or their absence, are open to ``fit``."""
    ours, theirs = (each.diffusion for each in (fit, other))
    for switch, kind in ("intensity", "sizes"), ("vol_eps", "variance_kind"):
        is_active = getattr(theirs, kind, None) and other.fixed.get(switch) != 0
        if is_active and getattr(ours, kind, None) != getattr(theirs, kind):
            return False
        names = ours.parts.get(switch, ()) if isinstance(ours, Latent) else ()
        held = other.fixed if is_active else {**fit.fixed, switch: 0}
        if any(held.get(name) != fit.fixed[name] for name in fit.fixed.keys() & names):
            return False
    return True


def _is_gaussian(problem: Problem) -> bool:
    """Whether the drift is a line and the volatility constant, whatever is free."""
    model, values = problem.model, problem.sample.values
    x = np.linspace(values.min(), values.max(), 9)
    point = generic_point(model.point_names, problem.known)
    with np.errstate(all="ignore"):
        drift, sigma = model.b(x, point) + 0 * x, model.sigma(x, point) + 0 * x
    is_line = np.abs(np.diff(drift, 2)).max() <= 1e-12 * np.abs(drift).max()
    return bool(is_line and np.ptp(sigma) == 0 and np.isinf(model.support).all())
