"""Pointwise bands for kernel estimates, from binned totals."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from eigenmef._types import FloatArray, Floats
from eigenmef.nonparametric.binning import (
    KERNEL_AREA,
    NODES_PER_BANDWIDTH,
    Lattice,
    Smoother,
    ratio,
)

FEWEST_EFFECTIVE_OBS = 5
PILOT_WIDTH = 2


class LocalLine(NamedTuple):
    """A local linear fit of a change per unit of time.

    Unlike a local mean, it is not pulled towards the side that holds more data.
    Every field is NaN where the data are too few to support a band.
    """

    level: FloatArray
    mean: FloatArray
    variance: FloatArray
    effective_obs: FloatArray


def line_weights(changes: FloatArray, steps: FloatArray | float) -> list:
    """What to bin for ``local_line``."""
    return [steps, changes, steps * steps, changes * steps, changes * changes]


def local_line(smoother: Smoother, totals: FloatArray, points: FloatArray) -> LocalLine:
    """The fit at each point, with its sandwich variance."""
    lattice = smoother.lattice
    nodes = np.arange(float(totals.shape[1]))
    with np.errstate(over="ignore"):
        at = np.clip(lattice.positions(points), 0, nodes[-1])

    def moments(rows: FloatArray, power: int) -> list[FloatArray]:
        """The sums of ``K**power`` times 1, u and u**2; u counts nodes from a point."""
        plain, first, second = (
            np.array(lattice.read(smoother.sums(rows * nodes**k, power), points))
            for k in range(3)
        )
        return [plain, first - at * plain, second - at * (2 * first - at * plain)]

    (time, change), (time_u, change_u), (time_uu, _) = moments(totals[:2], power=1)
    centre = ratio(time_u, time)
    # The floor is the binning's own spread, for a kernel that sees a single state.
    spread = np.maximum(ratio(time_uu, time) - centre**2, 1)
    # An observation at u gets the weight K(u) (flat + tilt u).
    tilt = ratio(-centre, spread * time)
    flat = ratio(np.ones_like(time), time) - tilt * centre
    level = flat * change + tilt * change_u
    plain, first, second = moments(totals[2:], power=2)
    times, cross, squares = flat**2 * plain + 2 * flat * tilt * first + tilt**2 * second
    variance = np.maximum(squares - 2 * level * cross + level**2 * times, 0)
    effective = ratio(np.ones_like(times), times)
    # Far from the data many observations share the weight, yet none is near.
    width = smoother.bandwidth_at(points) / lattice.spacing
    nearby = ratio(time**2, plain[0]) * (np.abs(centre) < 2 * width)
    enough = np.minimum(effective, nearby) >= FEWEST_EFFECTIVE_OBS
    fields = [level, ratio(change, time), variance, effective]
    return LocalLine(*np.where(enough, fields, np.nan))


def debiased_line(
    smoother: Smoother, totals: FloatArray, points: FloatArray
) -> LocalLine:
    """The local line, less the bias from curvature, by Richardson extrapolation.

    That bias grows as the bandwidth squared, so a wider fit tells it.
    """
    line = local_line(smoother, totals, points)
    wide = local_line(smoother.widened(PILOT_WIDTH), totals, points)
    weight = 1 / (PILOT_WIDTH**2 - 1)
    # The squared norm of the two normal kernels together, over that of one.
    overlap = math.sqrt(2 / (1 + PILOT_WIDTH**2))
    cost = (
        (1 + weight) ** 2
        - 2 * weight * (1 + weight) * overlap
        + weight**2 / PILOT_WIDTH
    )
    bias = np.nan_to_num(weight * (wide.level - line.level))
    return line._replace(level=line.level - bias, variance=line.variance * cost)


def clustering_factor(
    smoother: Smoother,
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
    sums = smoother.sums(totals[[0, 1, 4]])  # in the order of line_weights
    time, change, square = smoother.lattice.read(sums, states)
    widths = smoother.bandwidth_at(states)
    residuals = changes - change / time * steps
    residuals = np.nan_to_num(ratio(residuals, np.sqrt(square / time * steps)))
    running = np.cumsum(residuals)
    excess, near, far = 0.0, 0, 3
    while far < len(states) / 8:
        middle = math.isqrt((near + 1) * far)
        gaps = (states[middle : middle - far] - states[:-far]) / widths[:-far]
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
    """Bonett's interval, on the log scale, for the root of a mean square."""
    level, count = np.where(line.level > 0, line.level, np.nan), line.effective_obs
    # A line that falls to zero at the data's edge is no measure of the error's size.
    relative = ratio(line.variance, np.maximum(level, line.mean) ** 2)
    z = -ndtri(alpha / 2)
    small_sample = ratio(count, count - z)
    # Few observations understate the fourth moment, so it is at least the normal's.
    error = small_sample * np.sqrt(np.maximum(relative, 2 / count))
    with np.errstate(over="ignore"):
        return np.sqrt(small_sample * level * np.exp([-z * error, z * error]))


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
