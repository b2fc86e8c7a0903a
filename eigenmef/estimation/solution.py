"""`Solution`: what an estimator's ``solve`` returns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import singledispatch
from typing import Any

from eigenmef._types import FloatArray
from eigenmef.estimation.problem import Problem
from eigenmef.exceptions import ModelError
from eigenmef.inference.sandwich import CovarianceChoice
from eigenmef.models.base import Model


@dataclass(frozen=True, eq=False)
class Solution:
    """A root of estimating equations ``M = 0``, such as a likelihood's scores.

    There is an equation for each free parameter that is not ``at_bound``, in the
    model's order. Only the first three fields are needed.

    Attributes
    ----------
    point : ndarray
        Every parameter, then ``eps`` or the model's other ``noise_names``.
    jacobian : ndarray
        ``dM / d(parameters)``, a row an equation; for a likelihood, its Hessian.
    scores : ndarray
        The terms of ``M``: a row an equation, a column a transition.
    model_variance : ndarray, optional
        ``Var M`` as the model has it; for a likelihood, minus its Hessian. By default,
        the outer product of the scores.
    std_resid : ndarray, optional
        The standardized residuals, where the estimator has them at hand. A
        `Multivariate` model's have a row a series.
    leverage : ndarray, optional
        Each transition's share in its own fitted drift, likewise.
    at_bound : tuple of str
        The parameters whose estimate is an end of their range.
    notes : tuple of str
        Sentences for the summary.
    euler_weights : bool
        Whether a step weighs ``1 / sigma(x)**2``, which has no bound near a state
        where the volatility vanishes. The intervals then allow for that.
    mixing : ndarray, optional
        Maps these equations to the published ones, which `K` and `A` describe, where
        an equivalent set keeps more digits.
    scales : ndarray, optional
        The change in each parameter that ``jacobian`` counts as one unit, where
        derivatives per unit could overflow.
    choice : CovarianceChoice, optional
        The default covariance, where the usual one does not suit this solution.
    extras : dict
        Any further fields that the family's ``results_class`` has.
    """

    point: FloatArray
    jacobian: FloatArray
    scores: FloatArray
    _: KW_ONLY
    model_variance: FloatArray | None = None
    std_resid: FloatArray | None = None
    leverage: FloatArray | None = None
    at_bound: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    euler_weights: bool = False
    mixing: FloatArray | None = None
    scales: FloatArray | None = None
    choice: CovarianceChoice | None = None
    extras: Mapping[str, Any] = field(default_factory=dict)


@singledispatch
def solve_states(
    model: Model, problem: Problem, start: Mapping[str, float]
) -> Solution:
    """`Estimator.solve` for a `Multivariate` model; each class registers its own."""
    raise ModelError(f"No estimator fits {model.name}. Type it as a System.")
