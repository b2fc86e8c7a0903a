"""From a problem to its estimates: the root, a check of ``eps``, the sandwich."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtr

from eigenmef._types import Floats
from eigenmef.estimation.covariance import balanced_inverse, sandwich
from eigenmef.estimation.problem import Problem, check_support
from eigenmef.estimation.root import Root
from eigenmef.estimation.solver import solve
from eigenmef.exceptions import EpsMismatchWarning, EstimationError

# How often, on each side, a true eps is taken for a false one.
_MISMATCH_LEVEL = 5e-4


class CovarianceChoice(NamedTuple):
    """``cov_type`` and ``cov_kwds`` as the user gave them."""

    cov_type: str | None
    cov_kwds: Mapping[str, Any]


def find_root(problem: Problem, start: Mapping[str, float]) -> Root:
    """The problem's root, or that with ``eps`` free if the data contradict it."""
    if not problem.free:
        raise EstimationError(
            "Every parameter is fixed and eps is given, so nothing is left to "
            "estimate. Leave out eps, or one of the fixed parameters."
        )
    problem.sample.require(len(problem.free) + 1, f"a fit of {problem.model.name}")
    check_support(problem.model, problem.sample)
    if "eps" not in problem.known:
        return solve(problem, start)
    # A volatility's parameters, or higher orders, would bend to hide a wrong eps.
    if problem.order == 1 and not any(problem.in_noise):
        with suppress(EstimationError):
            root = solve(problem, start)
            degrees = len(root.shocks) * problem.residual_share
            if eps_is_plausible(root.shocks @ root.shocks / degrees, degrees):
                return root
    # This fails where the volatility has its own scale, or the data has no noise.
    with suppress(EstimationError):
        loose = solve(problem.with_eps_free(), start)
        eps, bread = loose.point[-1], balanced_inverse(loose.jacobian)[-1]
        degrees = eps**2 / (2 * bread @ loose.model_variance @ bread)
        if not eps_is_plausible((eps / problem.known["eps"]) ** 2, degrees):
            return loose
    return solve(problem, start)


def eps_is_plausible(variance_ratio: Floats, degrees: Floats) -> Floats:
    """Whether the data's ``eps**2`` over the given one is within chance of 1."""
    share = chdtr(degrees, degrees * variance_ratio)
    return np.abs(share - 0.5) < 0.5 - _MISMATCH_LEVEL


def is_contradicted(problem: Problem, free: tuple[int, ...]) -> bool:
    return len(free) > len(problem.free)


def estimate_fields(
    problem: Problem, root: Root, choice: CovarianceChoice
) -> dict[str, Any]:
    """The fields of an `Estimate`, with a warning if ``eps`` was contradicted."""
    contradicted = is_contradicted(problem, root.free)
    if contradicted:
        warnings.warn(mismatch_note(problem, root.point[-1]), EpsMismatchWarning, 4)
    eps_known = "eps" in problem.known and not contradicted
    with np.errstate(all="ignore"):
        covariance = sandwich(root, *choice, eps_known)
    variances = covariance.covariance.diagonal()
    # Residuals that vanish wherever they count would claim an error of zero.
    floor = 1e-10 * np.abs(covariance.calibration.covariance.diagonal())
    if not ((floor < variances) & (variances < np.inf)).all():
        raise EstimationError(
            "The estimates have no usable standard errors on this data. Pass a longer "
            "series, or choose a simpler model."
        )
    jacobian, meat = root.jacobian, covariance.meat
    if root.mixing is not None:
        jacobian, meat = root.mixing @ jacobian, root.mixing @ meat @ root.mixing.T
    return {
        **covariance._asdict(),
        "problem": problem,
        "point": root.point,
        "free": root.free,
        "jacobian": jacobian,
        "meat": meat,
    }


def mismatch_note(problem: Problem, shown: float) -> str:
    sample = problem.sample
    return (
        f"The data contradict eps = {problem.known['eps']:.4g}: with dt = "
        f"{sample.dt:.4g} ({sample.time_unit}) they show eps = {shown:.4g}. The "
        "errors and forecasts use the data's eps. Check the unit of the data, and dt."
    )
