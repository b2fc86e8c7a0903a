"""The sandwich covariance ``J^-1 Var(M) J^-T`` of a root of equations ``M = 0``.

Every formula also takes a stack of rolling windows. Its axis comes first in a matrix,
and just before time in a series.

References
----------
MacKinnon, J. G. and White, H. (1985). Some heteroskedasticity-consistent covariance
matrix estimators with improved finite sample properties. J. Econometrics 29.

Newey, W. K. and West, K. D. (1987). A simple, positive semi-definite,
heteroskedasticity and autocorrelation consistent covariance matrix. Econometrica 55.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from eigenmef._blocks import blocks
from eigenmef._types import BoolArray, FloatArray, Floats, IntArray
from eigenmef.inference.dependence import (
    SquaresLaw,
    autocovariances,
    correlation_inflations,
    is_serially_correlated,
    newey_west_lags,
    squares_law,
)

COV_TYPES = ("model", "robust", "HAC", "nonrobust", "HC0", "HC1", "HC2", "HC3")
_MODEL_BASED = ("model", "nonrobust")
# Squared residuals and the model count equally at this many effective observations.
_EVEN_TRUST = 20
_FEW_ROWS = 12


class CovarianceChoice(NamedTuple):
    """``cov_type`` and ``cov_kwds`` as the user gave them."""

    cov_type: str | None
    cov_kwds: Mapping[str, Any]


class Equations(NamedTuple):
    """What the covariance needs to know of the equations ``M = 0`` at their root.

    Attributes
    ----------
    jacobian : ndarray
        ``dM / d(free parameters)``.
    scores : ndarray
        The terms of ``M``, a column a transition. Only ``scores[..., rows]`` is read.
    model_variance : ndarray
        ``Var M`` as the model has it.
    std_resid : ndarray
        The standardized residuals. Several series have a row each.
    leverage : ndarray
        Each transition's share in its own fitted drift.
    in_noise : list of bool
        Whether each free parameter enters the volatility.
    by_series : ndarray, optional
        For several series, how far each free parameter measures the variance of each
        series, and then the correlation of each pair.
    """

    jacobian: FloatArray
    scores: FloatArray
    model_variance: FloatArray
    std_resid: FloatArray
    leverage: FloatArray
    in_noise: list[bool]
    by_series: FloatArray | None = None


class Sandwich(NamedTuple):
    """A covariance, and what the default intervals need to know of its making.

    Attributes
    ----------
    covariance, meat : ndarray
        The sandwich, and the estimate of ``Var M`` inside it.
    short_run, modelled : ndarray
        The sandwich without lags; and with the model's variance inside.
    is_usable : bool
        False where a variance is infinite, or zero but for rounding.
    is_hac : bool
        Whether there are lags, as asked for or as the residuals need.
    plain_type : str
        The ``cov_type`` otherwise.
    lags : int
        The number of those lags.
    is_serial : bool
        Whether the residuals are serially correlated, whatever the covariance.
    autocovariances : ndarray or None
        Those of the residuals, under HAC.
    squares : SquaresLaw
        The law of the squared residuals, with an entry for each of several series.
    beyond_lags : float
        The factor by which HAC's variances of the noise's parameters fall short,
        because the volatility clusters for longer than the lags reach.
    """

    covariance: FloatArray
    meat: FloatArray
    short_run: FloatArray
    modelled: FloatArray
    is_usable: Floats = True
    is_hac: Floats = False
    plain_type: str = "none"
    lags: int = 0
    is_serial: Floats = False
    autocovariances: FloatArray | None = None
    squares: SquaresLaw = SquaresLaw()
    beyond_lags: Floats = 1.0

    def shrunk(self, leverage: float) -> FloatArray:
        """`short_run`, shrunk to the model's where few transitions carry the weight.

        Their squared residuals then say little. ``leverage`` is the mean leverage, with
        each transition counted by its own; in a long, even sample nothing changes.
        """
        is_observed = self.is_hac or self.plain_type not in _MODEL_BASED
        if not (is_observed and self.modelled.diagonal().min() > 0):
            return self.short_run
        odds = _EVEN_TRUST * leverage
        share = max(odds - 0.05, 0.0) / (odds + 0.95)
        return self.short_run + share * (self.modelled - self.short_run)


def sandwich(
    equations: Equations, choice: CovarianceChoice, eps_known: bool
) -> Sandwich:
    """By default "model" if ``eps_known``, else "robust"; "HAC" where it is needed."""
    resid, in_noise = equations.std_resid, np.array(equations.in_noise)
    size = resid.shape[-1]
    dof = size - np.rint(equations.leverage.sum(axis=-1))
    cov_type = choice.cov_type or ("model" if eps_known else "robust")
    bread, by_series = balanced_inverse(equations.jacobian), equations.by_series
    series = tuple(range(resid.ndim - equations.leverage.ndim))
    is_serial = is_serially_correlated(resid).any(series)
    is_hac: Floats = np.bool_(cov_type == "HAC") if choice.cov_type else is_serial
    is_modelled, has_lags = cov_type in _MODEL_BASED, is_hac.any()

    modelled, squares = equations.model_variance, SquaresLaw()
    scores_of = partial(_corrected_scores, equations, cov_type, dof / size)
    meat = observed = modelled
    if has_lags or not is_modelled:
        meat = observed = newey_west(scores_of, size, 0)
        if in_noise.any():
            squares = squares_law(resid, dof)
            if by_series is None:
                meat = observed = _inflated(observed, in_noise, squares.inflation)
            else:
                factors = np.append(squares.inflation, [*correlation_inflations(resid)])
                excess = np.sqrt(by_series @ (factors - 1))
                mixing = equations.jacobian * excess @ bread
                meat = observed = observed + mixing @ observed @ mixing.T
    if cov_type == "nonrobust" and eps_known:
        # As in least squares, the scale is the residuals', whatever eps was given.
        scale = np.mean(np.vecdot(resid, resid), series) / dof
        meat = _inflated(modelled, ~in_noise, scale)
    elif is_modelled:
        meat = modelled

    lags, sums = 0, None
    beyond_lags: Floats = 1.0
    if has_lags:
        lags = choice.cov_kwds.get("maxlags", newey_west_lags(size))
        if order := min(lags, newey_west_lags(size), size // 8):
            sums = autocovariances(resid, order)
        kernel = newey_west(scores_of, size, lags)
        if by_series is None:
            shortfall = _shortfall(kernel, observed, in_noise)
        else:
            short, full = (bread @ each @ bread.T for each in (kernel, observed))
            in_variances = by_series[:, : len(resid)].sum(axis=1) > 0
            shortfall = _shortfall(short, full, in_variances)
        beyond_lags = np.where(is_hac, shortfall, 1.0)[()]
        meat = np.where(is_hac[..., None, None], kernel, meat)

    covariance = bread @ meat @ bread.mT
    short_run = bread @ observed @ bread.mT if has_lags else covariance
    modelled = bread @ modelled @ bread.mT
    # Residuals that vanish wherever they count would claim an error of zero.
    floor = 1e-10 * np.abs(modelled.diagonal(0, -2, -1))
    variances = covariance.diagonal(0, -2, -1)
    usable = ((floor < variances) & (variances < np.inf)).all(axis=-1)
    return Sandwich(
        covariance,
        meat,
        short_run,
        modelled,
        usable,
        is_hac,
        cov_type,
        lags,
        is_serial,
        sums,
        squares,
        beyond_lags,
    )


def _corrected_scores(
    equations: Equations, cov_type: str, dof_share: Floats, rows: slice
) -> FloatArray:
    """The scores, with MacKinnon and White's factor on those of the drift.

    HC3's, which is the default, makes each residual the one with its step left out.
    """
    scores = equations.scores[..., rows]
    if cov_type == "HC0":
        return scores
    if cov_type == "HC1":
        divisor = np.sqrt(dof_share)[..., None]
    else:
        divisor = 1 - equations.leverage[..., rows]
        divisor[divisor < 1e-8] = 1e-8
        divisor = np.sqrt(divisor) if cov_type == "HC2" else divisor
    corrected = np.empty_like(scores)
    for row, is_noise in enumerate(equations.in_noise):
        np.divide(scores[row], 1 if is_noise else divisor, out=corrected[row])
    return corrected


def newey_west(
    scores_of: Callable[[slice], FloatArray], size: int, lags: int
) -> FloatArray:
    """Bartlett's kernel sum, as the Gram matrix of moving sums, in linear time.

    ``scores_of`` gives the scores of some of the ``size`` transitions.
    """
    total: Floats = 0.0
    for ends in blocks(size + lags):
        moving = scores_of(slice(max(ends.start - lags, 0), ends.stop))
        if lags:
            sums = np.zeros((*moving.shape[:-1], ends.stop - ends.start + lags + 1))
            first = 1 + max(lags - ends.start, 0)
            last = first + moving.shape[-1]
            np.cumsum(moving, axis=-1, out=sums[..., first:last])
            sums[..., last:] = sums[..., last - 1, None]
            moving = sums[..., lags + 1 :] - sums[..., : -lags - 1]
        if moving.ndim == 2 and len(moving) > _FEW_ROWS:
            total += moving @ moving.T
            continue
        # For a few long rows, dot products are several times faster than matmul.
        gram = np.empty((len(moving), *moving.shape[:-1]))
        for k, row in enumerate(moving):
            gram[k, k:] = gram[k:, k] = np.vecdot(row, moving[k:])
        total += gram.T
    return total / (lags + 1)


def _shortfall(kernel: FloatArray, meat: FloatArray, in_noise: BoolArray) -> Floats:
    """``meat`` over ``kernel`` in the noise's rows, and at least one."""
    # A change of unit mixes these rows, which leaves a ratio of determinants.
    full, short = (
        np.linalg.slogdet(m[..., in_noise, :][..., in_noise])[1] for m in (meat, kernel)
    )
    return np.fmax(np.exp((full - short) / max(in_noise.sum(), 1)), 1)


def _inflated(meat: FloatArray, rows: BoolArray, factor: Floats) -> FloatArray:
    """``meat`` with the variance of these rows times ``factor``."""
    scale = np.where(rows, np.sqrt(factor)[..., None], 1.0)
    return meat * scale[..., None, :] * scale[..., None]


def balanced_inverse(matrix: FloatArray) -> FloatArray:
    """The inverse, whatever units the rows and columns are in; NaN if it has none."""
    sizes = np.abs(matrix.diagonal(0, -2, -1))
    scale = 1 / np.sqrt(sizes + (sizes == 0))
    scales = scale[..., None, :] * scale[..., None]
    try:
        return np.linalg.inv(matrix * scales) * scales
    except np.linalg.LinAlgError:
        return np.full_like(matrix, np.nan)


def influential_rows(leverage: FloatArray) -> IntArray:
    """Up to three transitions that carry most of the weight, if so few do."""
    size, highest = len(leverage), leverage.max()
    if not (size >= 100 and highest > max(0.1, 50 / size)):
        return np.empty(0, np.intp)
    largest = np.argpartition(leverage, -3)[-3:]
    return largest[leverage[largest] >= highest / 3]


def hat_diagonal(design: FloatArray) -> FloatArray:
    """Each column's leverage in a regression on the rows, which are rescaled."""
    design /= np.sqrt(np.vecdot(design, design))[:, None]
    hat = np.linalg.pinv(design @ design.T, hermitian=True)
    leverage = np.empty(design.shape[1])
    for rows in blocks(len(leverage)):
        leverage[rows] = np.einsum("pn,pn->n", hat @ design[:, rows], design[:, rows])
    return leverage
