"""The sandwich ``K^-1 A K^-T`` in its three forms."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from eigenmef._types import FloatArray
from eigenmef.estimation.root import Root

COV_TYPES = ("model", "robust", "HAC")
# The normal quantile beyond which residuals count as serially correlated (1%).
_SERIAL_THRESHOLD = 2.576


class Sandwich(NamedTuple):
    """``covariance = J^-1 meat J^-T`` over the free parameters."""

    covariance: FloatArray
    meat: FloatArray
    cov_type: str
    lags: int


def sandwich(
    root: Root, cov_type: str | None, cov_kwds: Mapping[str, Any], eps_known: bool
) -> Sandwich:
    """``cov_type=None`` picks the default from ``eps_known`` and the residuals."""
    if cov_type is None:
        cov_type = "model" if eps_known else "robust"
        if is_serially_correlated(root.shocks):
            cov_type = "HAC"
    lags = 0
    if cov_type == "model":
        meat = root.model_variance()
    else:
        scores = root.scores / np.maximum(1 - root.leverage, 1e-8)
        if cov_type == "HAC":
            from statsmodels.stats.sandwich_covariance import S_hac_simple

            lags = cov_kwds.get("maxlags", int(4 * (len(root.shocks) / 100) ** (2 / 9)))
            meat = S_hac_simple(scores.T, nlags=lags)
        else:
            meat = scores @ scores.T
    bread = balanced_inverse(root.jacobian)
    return Sandwich(bread @ meat @ bread.T, meat, cov_type, lags)


def is_serially_correlated(shocks: FloatArray) -> bool:
    """A test of the first autocorrelation that allows for clustered volatility."""
    products = shocks[1:] * shocks[:-1]
    return bool(abs(products.sum()) > _SERIAL_THRESHOLD * np.sqrt(products @ products))


def balanced_inverse(matrix: FloatArray) -> FloatArray:
    """The inverse, whatever units the rows and columns are in."""
    scale = 1 / np.sqrt(np.abs(np.diag(matrix)))
    return np.linalg.inv(matrix * scale * scale[:, None]) * scale * scale[:, None]
