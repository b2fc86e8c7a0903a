"""Long steps over which a typed system's moments are lost, which count as holes."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from eigenmef.estimation.problem import Problem
from eigenmef.estimation.solution import Solution
from eigenmef.exceptions import EstimationError
from eigenmef.models.system import Integrated

#: In ordinary steps. A shorter step is always kept.
_LONG = 5


def without_long_gaps(
    problem: Problem, solve: Callable[[Problem], Solution]
) -> Problem:
    """Drop a long step if a fit to the rest gives it more spread than the data's."""
    model, sample = problem.model, problem.sample
    if not isinstance(model, Integrated):
        return problem
    is_long = np.broadcast_to(sample.steps, sample.nobs) > _LONG * sample.dt
    if not 0 < is_long.mean() < 0.5:
        return problem
    reason = "gap too long for the model"
    with suppress(EstimationError):
        rest = replace(problem, sample=sample.without(is_long, reason))
        point = solve(rest).point if rest.free else model.point(rest.known)
        start, _, times, steps = problem.states
        variances = model.moments(point, start, times, steps)[1].diagonal(0, 1, 2)
        is_lost = ~(np.abs(variances) < np.ptp(sample.values, axis=0) ** 2).all(axis=1)
        return replace(problem, sample=sample.without(is_long & is_lost, reason))
    return problem
