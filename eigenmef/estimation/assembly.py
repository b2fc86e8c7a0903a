"""From a `Solution` to results, by way of the sandwich covariance."""

from __future__ import annotations

import warnings

import numpy as np

from eigenmef.estimation.families import family_of
from eigenmef.estimation.observed.kinds import POINTS
from eigenmef.estimation.plan import Plan
from eigenmef.estimation.problem import Problem
from eigenmef.estimation.solution import Solution
from eigenmef.exceptions import EpsMismatchWarning, EstimationError
from eigenmef.inference.dependence import has_second_lag
from eigenmef.inference.sandwich import Sandwich, influential_rows, sandwich
from eigenmef.results.estimate import Method
from eigenmef.results.results import FitResults
from eigenmef.results.summary import mismatch_note


def assemble(
    estimator: Method, plan: Plan, problem: Problem, solution: Solution, *notes: str
) -> FitResults:
    """The solution with its sandwich covariance."""
    model, observed = estimator.model, estimator.observed
    family = family_of(model, observed)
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
            equations = family.equations(problem, solution)
            choice = plan.choice if plan.choice.cov_type else solution.choice
            errors = sandwich(equations, choice or plan.choice, is_given)
            leverage = equations.leverage
            is_serial = errors.is_serial
            if observed != POINTS and not is_serial:
                is_serial |= has_second_lag(equations.std_resid)
        mixing = np.eye(len(free)) if mixing is None else mixing
        per_eps = mixing / model.common_level(solution.point)
        jacobian = mixing @ (jacobian / scales)
        meat = per_eps @ errors.meat @ per_eps.T
    if not errors.is_usable:
        raise EstimationError(
            "The estimates have no usable standard errors on this data. Pass a "
            "longer series, or choose a simpler model."
        )
    solution.point.flags.writeable = False
    shows_noise = model.noise_names[0] in plan.names
    fit = family.results_class(
        estimator=estimator,
        sample=problem.sample,
        names=model.point_names if shows_noise else model.param_names,
        point=solution.point,
        free=free,
        at_bound=solution.at_bound,
        _known=plan.known,
        _tested=tuple(name for name in plan.tested if name in plan.known),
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
        warnings.warn(mismatch_note(fit), EpsMismatchWarning, 5)
    return fit
