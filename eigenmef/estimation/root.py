"""A root of the estimating equations, and the ways in which there may be none."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from eigenmef._types import FloatArray
from eigenmef.exceptions import EstimationError


@dataclass(frozen=True, eq=False)
class Root:
    """What the covariance needs to know of the equations ``M = 0`` at their root.

    Attributes
    ----------
    point : ndarray
        Every parameter, then ``eps``.
    free : tuple of int
        The estimated entries of ``point``; one equation each.
    jacobian : ndarray
        ``dM / d(free)``.
    scores : ndarray
        The terms of ``M``, a column a transition.
    shocks : ndarray
        The martingale differences over their standard deviation in the model.
    leverage : ndarray
        Each transition's share in its own fitted drift.
    model_variance : callable
        Gives ``Var M`` as the model has it.
    """

    point: FloatArray
    free: tuple[int, ...]
    jacobian: FloatArray
    scores: FloatArray
    shocks: FloatArray
    leverage: FloatArray
    model_variance: Callable[[], FloatArray]


def alternates(slope: float) -> EstimationError:
    return EstimationError(
        f"The data alternates: the slope of each value on the one before is "
        f"{slope:.3g}, and no diffusion has one at or below zero. The series is noise "
        "at this step; sample it more often, or fit levels rather than changes."
    )


def noiseless() -> EstimationError:
    return EstimationError(
        "The data follows the drift exactly, so there is no noise to estimate eps "
        "from. Pass observed data, or give eps."
    )


def unidentified(names: list[str], reason: str) -> EstimationError:
    cure = f"Hold {names[-1]} at a value with fixed={{{names[-1]!r}: ...}}"
    if names[-1] == "eps" and len(names) > 1:
        cure = (
            f"Hold {names[0]} at a value with fixed={{{names[0]!r}: ...}}, pass "
            "eps=1 if it is the volatility's scale"
        )
    verb = "is" if len(names) == 1 else "are"
    return EstimationError(
        f"{', '.join(names)} {verb} not identified by this data: {reason}. {cure}, "
        "or choose a simpler model."
    )
