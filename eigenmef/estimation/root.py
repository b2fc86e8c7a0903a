"""A root of the estimating equations, and the ways in which there may be none."""

from __future__ import annotations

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
    model_variance : ndarray
        ``Var M`` as the model has it.
    in_noise : list of bool
        Whether each free parameter enters ``eps * sigma``.
    mixing : ndarray, optional
        Maps these equations to Uchida's, where an equivalent set keeps more digits.
    """

    point: FloatArray
    free: tuple[int, ...]
    jacobian: FloatArray
    scores: FloatArray
    shocks: FloatArray
    leverage: FloatArray
    model_variance: FloatArray
    in_noise: list[bool]
    mixing: FloatArray | None = None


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
    held = [name for name in names if name != "eps"][-1:]
    cures = [f"hold {name} at a value with fixed={{{name!r}: ...}}" for name in held]
    if "eps" in names:
        cures.append("give eps (eps=1 if the volatility has a scale of its own)")
    verb = "is" if len(names) == 1 else "are"
    return EstimationError(
        f"{', '.join(names)} {verb} not identified by this data: {reason}. Choose "
        f"a simpler model, or {', or '.join(cures)}."
    )
