"""A vector autoregression, and the linear diffusion that it is a step of, if any.

References
----------
Culver, W. J. (1966). On the existence and uniqueness of the real logarithm of a matrix.
Proceedings of the AMS 17.

Hansen, L. P. and Sargent, T. J. (1983). The dimensionality of the aliasing problem in
models with rational spectral densities. Econometrica 51.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from eigenmef._blocks import blocks
from eigenmef._types import FloatArray, Floats
from eigenmef.exceptions import DataError, EstimationError

# With these shares of its parts' variance, a combination is lost in the fit's rounding.
_LEAST_SPREAD, _LEAST_NOISE = 1e-11, 2e-8
# A mode that keeps this share of itself over a step lacks rows, not a shorter step.
_REMEMBERS = 0.3


class Regression(NamedTuple):
    """The moves per unit of time on the centred states and a constant."""

    coefficients: FloatArray
    #: The sums of products of the states, and the mean products of the residuals.
    gram: FloatArray
    variance: FloatArray
    #: The share of itself that each mode keeps over a step; and its weights, by row.
    factors: FloatArray
    modes: FloatArray


def regress(
    design: FloatArray, moves: FloatArray, steps: Floats, names: Sequence[str]
) -> Regression:
    """Least squares, with time on the last axis and a mean step of one."""
    if np.ndim(steps):
        design, moves = design * np.sqrt(steps), moves / np.sqrt(steps)
    gram = np.vecdot(design[:, None], design)
    _refuse_collinear(
        gram[:-1, :-1], gram.diagonal()[:-1], _LEAST_SPREAD, names, "is constant"
    )
    coefficients = np.linalg.solve(gram, np.vecdot(design[:, None], moves)).T
    variance = np.zeros((len(moves),) * 2)
    for rows in blocks(moves.shape[1]):
        resid = moves[:, rows] - coefficients @ design[:, rows]
        variance += np.vecdot(resid[:, None], resid)
    _refuse_collinear(
        variance, np.vecdot(moves, moves), _LEAST_NOISE, names, "moves without noise"
    )
    changes, modes = np.linalg.eig(coefficients[:, :-1].T)
    variance /= moves.shape[1]
    return Regression(coefficients, gram[:-1, :-1], variance, 1 + changes, modes.T)


def _refuse_collinear(
    products: FloatArray,
    squares: FloatArray,
    least: float,
    names: Sequence[str],
    fault: str,
) -> None:
    # A trend swells the squares, and under a small noise hides little else.
    own = products.diagonal()
    sizes = np.sqrt(np.where(own > 1e-22 * squares, own, np.inf))
    variances, axes = np.linalg.eigh(products / sizes / sizes[:, None])
    if variances[0] > least:
        return
    parts = _parts(axes[:, 0], names, 1e-3)
    subject = f"The columns {parts} are collinear: a combination of them"
    raise DataError(
        f"{subject if len(parts) > 1 else f'The column {parts[0]!r}'} {fault}, so K "
        f"has no estimate. Leave one out, as in `data.drop(columns={parts[-1]!r})`."
    )


def _parts(weights: FloatArray, names: Sequence[str], share: float) -> list[str]:
    sizes = np.abs(weights)
    return [names[k] for k in np.flatnonzero(sizes > share * sizes.max()).tolist()]


def check_rates_show(regression: Regression, names: Sequence[str]) -> None:
    """Refuse a transition matrix that has no real logarithm, or any number of them."""
    _, gram, variance, factors, modes = regression
    if factors.real.min() > 0.9:
        return
    noise, spread = (np.vecdot(modes, modes @ each).real for each in (variance, gram))
    # The eigenvalues of pure noise fill a disc whose radius grows as this root.
    doubt = np.fmin((1 + len(names) ** 0.5) * np.sqrt(noise / spread), _REMEMBERS)
    is_lost, is_negative = np.abs(factors) < doubt, factors.real <= 0
    flips = is_negative & (factors.imag == 0)
    aliased = is_negative & ~flips & (np.abs(factors.imag) < doubt)
    if not (flips.any() or aliased.any() or is_lost.sum() > 1):
        return
    k = factors.real.argmin()
    subject = f"a combination of {_parts(modes[k], names, 0.2)}"
    cure = (
        "Pass levels, not changes; leave out a series that the others determine but "
        "for rounding; or use"
    )
    if is_lost.sum() > 1 and is_lost[k]:
        raise EstimationError(
            f"The step is too long to tell the rates apart: {is_lost.sum()} modes, "
            f"among them {subject}, forget their past within it, so any faster rates "
            f"fit as well. {cure} more frequent rows."
        )
    if not flips.any():
        raise EstimationError(
            f"The step is too long to tell the rates apart: {subject} turns half a "
            "cycle in it, as faster cycles do too (aliasing), and the transition "
            "matrix may have no real logarithm. Use more frequent rows."
        )
    cause = (
        "forgets its past within a step, too fast for its rate to be told"
        if is_lost[k]
        else "changes sign at each step, which no rate explains"
    )
    raise EstimationError(
        f"The transition matrix has the eigenvalue {factors[flips].real.min():.3g}, "
        f"and so no real logarithm: {subject} {cause}. {cure} "
        + ("more frequent rows." if is_lost[k] else "every other row, `data[::2]`.")
    )


def continuous_form(
    regression: Regression, share: float
) -> tuple[FloatArray, FloatArray, FloatArray, bool]:
    """``K``, the drift at the centre, and ``S S'``; and whether they are exact.

    Without a real logarithm they are Euler's. The residuals have the ``share`` of a
    step's variance. ``S S'`` need not be positive definite.
    """
    coefficients, _, variance, factors, modes = regression
    euler = -coefficients[:, :-1], coefficients[:, -1], variance / share, False
    if ((factors.imag == 0) & (factors.real <= 0)).any():
        return euler

    def stretch(rates: FloatArray) -> FloatArray:
        return np.where(rates == 0, 1, -rates / np.expm1(-rates))

    rates, back = -np.log(factors), np.linalg.inv(modes)
    drift = (back @ (stretch(rates)[:, None] * modes) @ coefficients).real
    turned = modes @ variance @ modes.T * stretch(rates + rates[:, None])
    noise = (back @ turned @ back.T).real / share
    return -drift[:, :-1], drift[:, -1], noise, True
