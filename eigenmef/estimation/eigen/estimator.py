"""`EigenMEF`: Uchida's estimator, and one Newton step beyond it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from eigenmef._arguments import as_number
from eigenmef.estimation.base import Estimator
from eigenmef.estimation.eigen.noiseless import noiseless_covariance
from eigenmef.estimation.eigen.solver import one_step_root, root_within_bounds
from eigenmef.estimation.observed.kinds import POINTS
from eigenmef.estimation.observed.solver import filtered_root
from eigenmef.estimation.plan import plan_of
from eigenmef.estimation.problem import Problem
from eigenmef.estimation.solution import Solution
from eigenmef.exceptions import ModelError
from eigenmef.models.base import Params
from eigenmef.models.multivariate import require_one_state
from eigenmef.models.system import Integrated
from eigenmef.results import FitResults
from eigenmef.sample import Sample

# Beyond this the weights rest on moments past the eighth, and gain nothing.
MOST_EIGENFUNCTIONS = 4


@dataclass(frozen=True)
class EigenMEF(Estimator):
    """Uchida's martingale estimating function, for any diffusion.

    The drift's parameters solve ``sum(w(x) * (phi(y) - E[phi(y) | x])) = 0`` over the
    transitions from ``x`` to ``y``, where ``phi`` is an eigenfunction of the generator.
    The squared terms estimate ``eps`` and the volatility's parameters.

    Where the rows are noisy or averages, which by default it tells from the residuals,
    the mean is that given all earlier rows, and the weights are a normal likelihood's.

    Parameters
    ----------
    model : Model
        A model from `eigenmef.models`.
    weights : {"uchida", "optimal"}
        Uchida's ``d b / d theta / sigma**2``, or Kessler and Sørensen's.
    order : int
        How many eigenfunctions the optimal weights combine, at most 4.

    References
    ----------
    Uchida, M. (2006). Martingale estimating functions based on eigenfunctions for
    discretely observed small diffusions. Bulletin of Informatics and Cybernetics 38.

    Kessler, M. and Sørensen, M. (1999). Estimating equations based on
    eigenfunctions for a discretely observed diffusion process. Bernoulli 5.

    Examples
    --------
    >>> from eigenmef.models import Tan
    >>> path = Tan().simulate({"theta": 2.0}, eps=0.01, x0=0.5, nobs=10, dt=0.1, rng=0)
    >>> EigenMEF(Tan()).fit(path, 0.01).bse.round(2)
    theta    0.04
    dtype: float64
    """

    _: KW_ONLY
    weights: str = "uchida"
    order: int = 1

    title = "Eigenfunction Martingale Estimation"
    tells_observed = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_weights(self.weights, self.order)
        if self.order > 1 and isinstance(self.model, Integrated):
            require_one_state(self.model, f"order={self.order}")

    @property
    def label(self) -> str:
        if self.weights == "uchida":
            return self.model.name
        return f"{self.model.name} ({self.weights}, order {self.order})"

    @property
    def learns_from_variance(self) -> bool:
        return self.order > 1

    def facts(self) -> list[tuple[str, Any]]:
        weights = self._weights_name
        if self.observed != POINTS:
            is_lagged = len(self.model.level_names) > 1
            weights = f"{weights}, a step earlier" if is_lagged else "quasi-likelihood"
        return [*super().facts(), ("Weights", weights)]

    @property
    def _weights_name(self) -> str:
        if isinstance(self.model, Integrated):
            return "optimal, order 1"
        return "Uchida" if self.weights == "uchida" else f"optimal, order {self.order}"

    def solve(self, problem: Problem, start: Mapping[str, float]) -> Solution:
        """The root of the estimating equations; see `Estimator.solve`."""
        return root_within_bounds(self._weighted(problem), start)

    def solve_observed(self, problem: Problem, start: Mapping[str, float]) -> Solution:
        """The root of the filter's scores; see `Estimator.solve_observed`."""
        return filtered_root(problem, self.observed, start)

    def one_step(self, fit: FitResults, order: int) -> FitResults:
        require_one_state(self.model, "one_step")
        stepper = OneStep(self.model, weights="optimal", order=order)
        problem = Problem(self.model, fit.sample, fit.fixed)
        # The filter's weights are the optimal ones already.
        if not fit.free or fit.observed != POINTS:
            return fit
        if fit.eps_contradicted:
            problem = problem.releasing(("eps",))
        held = replace(
            problem, known={**problem.known, **fit.params[list(fit.at_bound)]}
        )
        solution = one_step_root(stepper._weighted(held), fit.point)
        solution = replace(solution, at_bound=fit.at_bound)
        return stepper._results(plan_of(fit), problem, solution)

    def _weighted(self, problem: Problem) -> Problem:
        return replace(problem, weights=self.weights, order=self.order)

    def noiseless_cov(
        self, params: Params, eps: float | None = None, *, x0: float, span: float = 1.0
    ) -> pd.DataFrame:
        """The covariance of the drift's estimates as ``eps`` and the step go to 0.

        It is Uchida's ``eps**2 K^-1 A K^-T``, with both integrals taken along the
        noiseless path from ``x0`` over ``[0, span]``, so it needs no data.

        Parameters
        ----------
        params : dict, Series or sequence
            The parameters. It may hold ``eps``.
        eps : float, optional
            The noise level. It overrides the one in ``params``.
        x0 : float
            The state at time 0.
        span : float
            The length of the planned sample, in time.

        Returns
        -------
        DataFrame

        References
        ----------
        Uchida, M. (2006). Martingale estimating functions based on eigenfunctions for
        discretely observed small diffusions. Bulletin of Informatics and Cybernetics
        38.

        Examples
        --------
        >>> from eigenmef.models import Tan
        >>> EigenMEF(Tan()).noiseless_cov({"theta": 2.0}, 1.0, x0=0.5).pow(0.5).round(4)
                theta
        theta  3.9482
        """
        require_one_state(self.model, "noiseless_cov")
        point, names = self.model.point(params, eps), list(self.model.drift_names)
        if not names:
            raise ModelError("The drift has no parameters, so there is no covariance.")
        x0, span = as_number("x0", x0), as_number("span", span, positive=True)
        with np.errstate(all="ignore"):
            matrix = noiseless_covariance(self.model, point, x0, span, self.weights)
        return pd.DataFrame(matrix, names, names)


class OneStep(EigenMEF):
    """One Newton step on the optimal estimating function, from Uchida's root."""

    @property
    def _weights_name(self) -> str:
        return f"one-step optimal, order {self.order}"

    def refit(
        self, fit: FitResults, sample: Sample, fixed: Mapping[str, float]
    ) -> FitResults:
        return EigenMEF(self.model).refit(fit, sample, fixed).one_step(self.order)


def check_weights(weights: str, order: int) -> None:
    if weights not in ("uchida", "optimal"):
        raise ValueError(f'weights must be "uchida" or "optimal", got {weights!r}.')
    if not isinstance(order, Integral) or not 1 <= order <= MOST_EIGENFUNCTIONS:
        raise ValueError(
            f"order must be a whole number from 1 to {MOST_EIGENFUNCTIONS}, "
            f"got {order!r}."
        )
    if order > 1 and weights != "optimal":
        raise ValueError(f'order={order} needs weights="optimal".')
