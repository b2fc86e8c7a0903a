"""A wandering volatility, for the bootstrap of the noise's statistic.

Stochastic volatility moves the mean size of the shocks from one slice of the sample to
the next, as a break does once. So where those means still persist after the split, the
bootstrap gives them a first-order autoregression besides their independent noise.
"""

from __future__ import annotations

import numpy as np

from eigenmef._types import FloatArray, IntArray

_PERSISTENCES = 1 - np.geomspace(1, 0.005, 16)


def wandering_levels(
    residuals: FloatArray, edges: IntArray, paths: int, rng: np.random.Generator
) -> FloatArray | None:
    """Draws of each slice's level, a column a path; None if nothing clusters.

    The persistence is the upper end of its 50% interval (Andrews 1993), since a short
    sample understates it.
    """
    from scipy.signal import lfilter

    count, rows = len(edges) - 1, np.diff(edges)
    means = np.add.reduceat(residuals, edges[:-1]) / rows
    variance, correlation = _moments(means)
    noise = np.mean(residuals.var() / rows)
    # Without clustering the log of this ratio has a variance of 6 / count.
    long_run = variance * (1 + correlation) / (1 - correlation) / noise
    if not np.log(long_run) > 1.645 * np.sqrt(6 / count):
        return None
    share = max(1 - (noise - variance / rows.mean()) / variance, correlation, 0)
    share, (shocks, white) = min(share, 1), rng.standard_normal((2, count, paths))
    for persistence in _PERSISTENCES[::-1]:
        first = shocks[:1] / np.sqrt(1 - persistence**2)
        levels = lfilter([1], [1, -persistence], np.vstack([first, shocks[1:]]), axis=0)
        levels *= np.sqrt(share / _moments(_less_best_split(levels))[0])
        drawn = _moments(_less_best_split(levels + np.sqrt(1 - share) * white))[1]
        if np.quantile(drawn, 0.25) <= correlation:
            break
    return np.sqrt(variance) * levels


def _moments(means: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The variance and the first autocorrelation of each column."""
    variance = np.mean(means**2, axis=0)
    return variance, np.mean(means[1:] * means[:-1], axis=0) / variance


def _less_best_split(means: FloatArray) -> FloatArray:
    """Each column less its mean on either side of its likeliest break."""
    count, centred = len(means), means - means.mean(axis=0)
    sums, before = centred.cumsum(axis=0)[:-1], np.arange(1, count)[:, None]
    best = (sums**2 / (before * (count - before))).argmax(axis=0) + 1
    total = sums[best - 1, np.arange(len(best))]
    is_before = np.arange(count)[:, None] < best
    return centred - total / np.where(is_before, best, best - count)
