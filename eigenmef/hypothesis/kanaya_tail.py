"""The null law of Kanaya's second statistic: a weighted sum of chi-squares."""

import numpy as np

from eigenmef._types import FloatArray

_LOG_STEP = 0.125
_RAY = np.exp(np.arange(-36, 60, _LOG_STEP) + 1j * np.pi / 3)


def weighted_chi2_tail(value: float, weights: FloatArray) -> float:
    """``P(sum(weights * Z**2) > value)`` when a few weights dominate.

    Inverts the moment generating function along a ray that leaves the real axis near
    the saddle point. The integrand decays there without oscillating, so small
    probabilities keep their digits, which Imhof's formula loses.
    """
    largest = weights.max()
    value, weights = value / largest, weights[weights > 1e-10 * largest] / largest
    scale = 0.5 / (2 + value)
    start = 0.5 - scale if value > weights.sum() else scale
    points = start + scale * _RAY
    cumulants = -0.5 * np.log(1 - 2 * np.outer(points, weights)).sum(axis=1)
    integrand = np.exp(cumulants - points * value) / points * scale * _RAY
    return float(np.clip(integrand.imag.sum() * _LOG_STEP / np.pi, 0, 1))
