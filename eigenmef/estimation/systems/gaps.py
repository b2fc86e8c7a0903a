"""Long steps over which a typed system's moments are lost, which count as holes."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from eigenmef.estimation.problem import Problem
from eigenmef.estimation.solution import Solution
from eigenmef.exceptions import EstimationError
from eigenmef.models.system import Integrated
from eigenmef.results.transitions import LONG_GAP, long_steps, without_lost_steps


def without_long_gaps(
    problem: Problem, solve: Callable[[Problem], Solution]
) -> Problem:
    """Drop a long step if a fit to the rest gives it more spread than the data's."""
    model, sample = problem.model, problem.sample
    if not isinstance(model, Integrated):
        return problem
    is_long = long_steps(sample)
    if not 0 < is_long.mean() < 0.5:
        return problem
    with suppress(EstimationError):
        rest = replace(problem, sample=sample.without(is_long, LONG_GAP))
        point = solve(rest).point if rest.free else model.point(rest.known)
        extent = np.ptp(sample.values, axis=0)
        return replace(problem, sample=without_lost_steps(model, sample, point, extent))
    return problem
