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
from eigenmef.inference.sandwich import (
    balanced_inverse,
)
from eigenmef.results.transitions import (
    whitened_residuals,
)

# How often, on each side, a true eps is taken for a false one.
_MISMATCH_LEVEL = 5e-4


def with_eps_tested(
    family: Family, problem: Problem, solve: Callable[[Problem], Solution], bends: bool
) -> tuple[Problem, Solution]:
    """The problem that the data allow, and its root.

    Correlations are released first, and the levels only if that is not enough.
    ``bends`` says whether the drift's estimates would hide a wrong ``eps``.
    """
    model, is_several = problem.model, len(problem.sample.names) > 1
    # A volatility's parameters would hide it too.
    if is_several or not (bends or any(problem.in_noise)):
        correlations = model.noise_names[len(model.level_names) :]
        for released in dict.fromkeys([(), correlations]):
            with suppress(EstimationError):
                solution = solve(each := problem.releasing(released))
                if _residuals_agree(family, each, solution):
                    return each, solution
    # This fails where the volatility has its own scale, or the data has no noise.
    with suppress(EstimationError):
        solution = solve(loose := problem.releasing(model.noise_names))
        if is_several or not _estimate_agrees(family, loose, solution, problem.known):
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


def _estimate_agrees(
    family: Family, loose: Problem, solution: Solution, known: Mapping[str, float]
) -> bool:
    """The same test, with the degrees of freedom that the estimate's error implies."""
    eps, bread = solution.point[-1], balanced_inverse(solution.jacobian)[-1]
    variance = bread @ family.equations(loose, solution).model_variance @ bread
    ratio = (eps / known["eps"]) ** 2
    eps /= 1 if solution.scales is None else solution.scales[-1]
    return bool(eps_is_plausible(ratio, eps**2 / (2 * variance)))
