"""Pointwise bands for kernel estimates, from binned totals."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, ndtri, stdtrit

from eigenmef._types import FloatArray, Floats
from eigenmef.nonparametric.binning import (
    KERNEL_AREA,
    NODES_PER_BANDWIDTH,
    Lattice,
    ratio,
    smooth,
)

FEWEST_EFFECTIVE_OBS = 5


class LocalLine(NamedTuple):
    """A local linear fit of a change per unit of time.

    Unlike a local mean, it is not pulled towards the side that holds more data.
    Every field is NaN where the data are too few to support a band.
    """

    level: FloatArray
    variance: FloatArray
    effective_obs: FloatArray


def line_weights(changes: FloatArray, steps: FloatArray | float) -> list:
    """What to bin for ``local_line``."""
    return [steps, changes, steps * steps, changes * steps, changes * changes]


def local_line(lattice: Lattice, totals: FloatArray, points: FloatArray) -> LocalLine:
    """The fit at each point, with its sandwich variance."""

    def moments(rows: slice, power: int) -> list[FloatArray]:
        sums = (smooth(totals[rows], power, moment) for moment in range(3))
        return [np.array(lattice.read(each, points)) for each in sums]

    (time, change), (time_u, change_u), (time_uu, _) = moments(slice(2), power=1)
    centre = ratio(time_u, time)
    # The floor is the binning's own spread, for a kernel that sees a single state.
    spread = np.maximum(ratio(time_uu, time) - centre**2, NODES_PER_BANDWIDTH**-2)
    # An observation at u gets the weight K(u) (flat + tilt u).
    tilt = ratio(-centre, spread * time)
    flat = ratio(np.ones_like(time), time) - tilt * centre
    level = flat * change + tilt * change_u
    plain, first, second = moments(slice(2, None), power=2)
    times, cross, squares = flat**2 * plain + 2 * flat * tilt * first + tilt**2 * second
    variance = np.maximum(squares - 2 * level * cross + level**2 * times, 0)
    effective = ratio(np.ones_like(times), times)
    # Far from the data many observations share the weight, yet none is near.
    nearby = ratio(time**2, plain[0]) * (np.abs(centre) < 2)
    enough = np.minimum(effective, nearby) >= FEWEST_EFFECTIVE_OBS
    return LocalLine(*np.where(enough, [level, variance, effective], np.nan))


def clustering_factor(
    lattice: Lattice,
    totals: FloatArray,
    states: FloatArray,
    changes: FloatArray,
    steps: Floats,
) -> float:
    """How many times serial dependence multiplies the variance of a kernel estimate.

    Volatility that clusters in time makes successive squared moves alike. Two
    residuals enter one estimate to the extent that their kernels overlap, so their
    product is weighted by that overlap. Lags are taken in doubling ranges, up to the
    first range that adds nothing.
    """
    sums = smooth(totals[[0, 1, 4]])  # in the order of line_weights
    time, change, square = lattice.read(sums, states)
    residuals = changes - change / time * steps
    residuals = np.nan_to_num(ratio(residuals, np.sqrt(square / time * steps)))
    running = np.cumsum(residuals)
    excess, near, far = 0.0, 0, 3
    while far < len(states) / 8:
        middle = (near + far + 1) // 2
        gaps = (states[middle : middle - far] - states[:-far]) / lattice.bandwidth
        later = running[far:] - running[near : near - far]
        term = (residuals[:-far] * np.exp(-(gaps**2) / 4)) @ later
        if term <= 0:
            break
        excess += 2 * term / (residuals @ residuals)
        near, far = far, 2 * far
    return 1 + excess


def mean_band(line: LocalLine, alpha: float) -> FloatArray:
    """Student's interval, as rows of lower and upper ends."""
    freedom = line.effective_obs - 1
    variance = line.variance * line.effective_obs / freedom
    half = -stdtrit(freedom, alpha / 2) * np.sqrt(variance)
    return np.array([line.level - half, line.level + half])


def root_band(line: LocalLine, alpha: float) -> FloatArray:
    """Satterthwaite's interval for the root of a mean square."""
    level = np.where(line.level > 0, line.level, np.nan)
    # Few observations understate the fourth moment, so it is at least the normal's.
    freedom = np.fmin(ratio(2 * level**2, line.variance), line.effective_obs)
    quantiles = np.array([chdtri(freedom, alpha / 2), chdtri(freedom, 1 - alpha / 2)])
    return np.sqrt(ratio(level * freedom, np.maximum(quantiles, 1e-100)))


def density_factors(
    lattice: Lattice, sums: FloatArray, count: int, points: FloatArray, alpha: float
) -> FloatArray:
    """The band of the density, as multiples of its estimate.

    ``sums`` holds the kernel sums of time and of squared moves. A diffusion's
    observations are far from independent: its occupation density has the relative
    variance ``4 / T * integral of (1{y > x} - F(y))**2 / (sigma**2 pi)(y)``. The
    variance of an independent sample is added, and rules when the steps are long.
    """
    time, squares = sums
    below = (np.cumsum(time) - time / 2) / time.sum()
    slowness = np.nan_to_num(ratio(np.full_like(time, lattice.bandwidth), squares))
    slowness *= 4 * KERNEL_AREA * lattice.spacing
    left = np.cumsum(below**2 * slowness)
    right = np.cumsum(((1 - below) ** 2 * slowness)[::-1])[::-1]
    occupation, near = lattice.read(np.array([left + right, time]), points)
    effective = (
        np.sqrt(2) * near * count * KERNEL_AREA * NODES_PER_BANDWIDTH / time.sum()
    )
    effective[effective < FEWEST_EFFECTIVE_OBS] = np.nan
    half = -ndtri(alpha / 2) * np.sqrt(occupation + 1 / effective) / 2
    # Time spent near a state is skewed like a chi-square, and its root nearly normal.
    return np.maximum([1 - half, 1 + half], 0) ** 2
