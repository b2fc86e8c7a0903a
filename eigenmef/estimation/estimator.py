"""`EigenMEF`: the arguments of a fit, checked."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from eigenmef.estimation.covariance import COV_TYPES
from eigenmef.estimation.fitting import CovarianceChoice, find_root
from eigenmef.estimation.noiseless import noiseless_covariance
from eigenmef.estimation.problem import Problem, check_weights
from eigenmef.estimation.results import EigenMEFResults
from eigenmef.exceptions import DataError, ModelError
from eigenmef.models.base import Model, Params, as_number
from eigenmef.sample import as_sample


@dataclass(frozen=True)
class EigenMEF:
    """Uchida's martingale estimating function, for any one-dimensional diffusion.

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

    Examples
    --------
    >>> from eigenmef.models import Tan
    >>> path = Tan().simulate({"theta": 2.0}, eps=0.01, x0=0.5, nobs=10, dt=0.1, rng=0)
    >>> EigenMEF(Tan()).fit(path, 0.01).bse.round(2)
    theta    0.04
    dtype: float64
    """

    model: Model
    _: KW_ONLY
    weights: str = "uchida"
    order: int = 1

    def __post_init__(self) -> None:
        if not isinstance(self.model, Model):
            raise ModelError(
                f"model must be an instance such as CIR(), with the parentheses, or "
                f"Diffusion(drift); got {self.model!r}."
            )
        check_weights(self.weights, self.order)

    def fit(
        self,
        data: Any,
        eps: float | None = None,
        *,
        dt: float | None = None,
        cov_type: str | None = None,
        cov_kwds: Mapping[str, Any] | None = None,
        start_params: Params | None = None,
        fixed: Mapping[str, float] | None = None,
    ) -> EigenMEFResults:
        """Estimate the parameters.

        Parameters
        ----------
        data : Series, DataFrame or array_like
            The observed levels.
        eps : float, optional
            The noise level, if known. By default it is estimated.
        dt : float, optional
            The ordinary step. By default the dates give it, in years; undated data
            with ``eps`` is spread over [0, 1].
        cov_type : {"model", "robust", "HAC"}, optional
            By default "model" if ``eps`` is given and "robust" if not; "HAC" where
            the residuals are serially correlated.
        cov_kwds : dict, optional
            ``{"maxlags": ...}`` for "HAC".
        start_params : dict or sequence, optional
            Where the search starts, for any of the parameters. Seldom needed.
        fixed : dict, optional
            Parameters to hold at given values.

        Returns
        -------
        EigenMEFResults
        """
        choice = _covariance_choice(cov_type, cov_kwds or {})
        if not isinstance(fixed, Mapping | None) and not hasattr(fixed, "items"):
            raise ModelError(f"fixed must be a dict by name, got {fixed!r}.")
        known = {} if fixed is None else self.model.named_values(fixed, "fixed")
        if eps is not None:
            known["eps"] = as_number("eps", eps, positive=True)
        start = {}
        if start_params is not None:
            start = self.model.named_values(start_params, "start_params")
        sample = as_sample(data, dt, span=1.0 if "eps" in known else None)
        if not sample.has_clock and "eps" not in known:
            raise DataError(
                "The data has no dates, so its time step is unknown. Pass the step, "
                "as in fit(data, dt=1/252), or pass eps, as in fit(data, eps=0.05), "
                "to spread the data over [0, 1]."
            )
        problem = Problem(self.model, sample, known, self.weights, self.order)
        return EigenMEFResults.from_root(problem, find_root(problem, start), choice)

    def noiseless_cov(
        self, params: Params, eps: float | None = None, *, x0: float, span: float = 1.0
    ) -> pd.DataFrame:
        """The covariance of the drift's estimates as ``eps`` and the step go to 0.

        It is Uchida's ``eps**2 K^-1 A K^-T``, with both integrals taken along the
        noiseless path from ``x0`` over ``[0, span]``, so it needs no data.

        Examples
        --------
        >>> from eigenmef.models import Tan
        >>> EigenMEF(Tan()).noiseless_cov({"theta": 2.0}, 1.0, x0=0.5).pow(0.5).round(4)
                theta
        theta  3.9482
        """
        point, names = self.model.point(params, eps), list(self.model.drift_names)
        if not names:
            raise ModelError("The drift has no parameters, so there is no covariance.")
        x0, span = as_number("x0", x0), as_number("span", span, positive=True)
        with np.errstate(all="ignore"):
            matrix = noiseless_covariance(self.model, point, x0, span, self.weights)
        return pd.DataFrame(matrix, names, names)


def _covariance_choice(cov_type: Any, cov_kwds: Mapping[str, Any]) -> CovarianceChoice:
    if cov_type is not None:
        spellings = {name.lower(): name for name in COV_TYPES}
        if str(cov_type).lower() not in spellings:
            raise ValueError(f"cov_type must be one of {COV_TYPES}, got {cov_type!r}.")
        cov_type = spellings[cov_type.lower()]
    if cov_kwds:
        lags = cov_kwds.get("maxlags")
        if cov_type != "HAC" or len(cov_kwds) > 1 or not isinstance(lags, Integral):
            raise ValueError(
                f'cov_kwds takes only {{"maxlags": a whole number}}, with '
                f'cov_type="HAC"; got {dict(cov_kwds)} with {cov_type!r}.'
            )
        if not 0 <= int(lags) <= 10_000:
            raise ValueError(f"maxlags must be from 0 to 10,000, got {lags}.")
    return CovarianceChoice(cov_type, dict(cov_kwds))
