"""The test of a given ``eps``: what the data refute of it is estimated."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress

import numpy as np
from scipy.special import chdtr, chdtrc

from eigenmef._types import Floats
from eigenmef.estimation.families import Family
from eigenmef.estimation.problem import Problem
from eigenmef.estimation.solution import Solution
from eigenmef.exceptions import EstimationError
from eigenmef.inference.sandwich import balanced_inverse
from eigenmef.results.transitions import whitened_residuals

# How often, on each side, a true eps is taken for a false one.
_MISMATCH_LEVEL = 5e-4


def with_eps_tested(
    family: Family,
    problem: Problem,
    tested: tuple[str, ...],
    solve: Callable[[Problem], Solution],
    drift_hides_eps: bool,
) -> tuple[Problem, Solution]:
    """The problem that the data allow, and its root.

    Of the entries ``tested``, correlations go first, and levels only if need be.
    ``drift_hides_eps`` if the drift's estimates would make up for a wrong ``eps``.
    """
    levels = [name for name in tested if name in problem.model.level_names]
    correlations = tuple(name for name in tested if name not in levels)
    given = {name: problem.known[name] for name in levels}
    # A volatility's parameters would hide it too.
    is_hidden = drift_hides_eps or any(problem.in_noise)
    if len(problem.sample.names) > 1 or not is_hidden:
        for released in dict.fromkeys([(), correlations]):
            with suppress(EstimationError):
                solution = solve(each := problem.releasing(released))
                if _residuals_agree(family, each, solution):
                    return each, solution
                problem = each
    # This fails where the volatility has its own scale, or the data has no noise.
    with suppress(EstimationError):
        solution = solve(loose := problem.releasing(tested))
        if not _estimates_agree(family, loose, solution, given):
            return loose, solution
    return problem, solve(problem)


def eps_is_plausible(variance_ratio: Floats, degrees: Floats) -> Floats:
    """Whether the data's ``eps**2`` over the given one is within chance of 1."""
    share = chdtr(degrees, degrees * variance_ratio)
    return np.abs(share - 0.5) < 0.5 - _MISMATCH_LEVEL


def _residuals_agree(family: Family, problem: Problem, solution: Solution) -> bool:
    """The chi-square test of a known variance; for a matrix, Bartlett's form of it."""
    size, count = len(problem.sample.names), problem.sample.nobs
    degrees = count * problem.residual_share
    if size == 1:
        resid = family.equations(problem, solution).std_resid
        return bool(eps_is_plausible(resid @ resid / degrees, degrees))
    shocks = whitened_residuals(family.model, problem.sample, solution.point)[0]
    ratio = shocks.T @ shocks / degrees
    distance = np.trace(ratio) - np.linalg.slogdet(ratio)[1] - size
    statistic = (degrees - (2 * size + 1 - 2 / (size + 1)) / 6) * distance
    return bool(chdtrc(size * (size + 1) / 2, statistic) > 2 * _MISMATCH_LEVEL)


def _estimates_agree(
    family: Family, loose: Problem, solution: Solution, given: Mapping[str, float]
) -> bool:
    """That test for each level, with the degrees of freedom that its error implies."""
    if given.keys() & solution.at_bound:
        return False
    names, free = loose.model.point_names, loose.free_less(solution.at_bound)
    rows = [free.index(names.index(name)) for name in given]
    eps, bread = solution.point[list(free)], balanced_inverse(solution.jacobian)[rows]
    variance = family.equations(loose, solution).model_variance
    ratio = (eps[rows] / list(given.values())) ** 2
    eps /= 1 if solution.scales is None else solution.scales
    degrees = eps[rows] ** 2 / (2 * np.vecdot(bread @ variance, bread))
    return bool(eps_is_plausible(ratio, degrees).all())
