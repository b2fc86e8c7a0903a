"""Volatility that follows the step's length, the time of day or the state.

Each pattern is used only where the data show it, because an estimated one adds noise.
"""

import math

import numpy as np
from scipy.special import chdtri

from eigenmef._types import FloatArray, IntArray
from eigenmef.nonparametric.binning import blocks
from eigenmef.nonparametric.local_volatility import RUN, TINY, tamed_squares

MOST_BINS = 64
MOST_SLOTS = 2048
FEWEST_DAYS = 3
STEP_OFFSETS = np.array([0, 0.003, 0.01, 0.03, 0.1, 0.2, 0.4, 0.8, 1.6, 4, 100])
PILOT_ROWS = 2**14


def rank_bins(values: FloatArray) -> IntArray:
    """Each value's bin, among up to 64 that hold about equally many, eight or more."""
    count = bin_count(len(values))
    ordered = np.sort(values[:: 1 + len(values) // PILOT_ROWS])
    edges = ordered[np.arange(1, count) * len(ordered) // count]
    # Quotes on a grid tie with the edges; rounding must not decide their side.
    edges += 1e-7 * (edges[-1] - edges[0])
    return edges.searchsorted(values)


def bin_count(nobs: int) -> int:
    return min(MOST_BINS, nobs // 8)


def step_offset(moves: FloatArray, lengths: FloatArray) -> float:
    """The ``c`` for which a move's variance is proportional to ``length + c``.

    It is zero for a diffusion seen exactly, and positive under noise in the quotes.
    ``lengths`` have a mean of one.
    """
    moves, lengths = np.abs(moves[:PILOT_ROWS]), lengths[:PILOT_ROWS]
    scales = (np.sqrt(lengths + offset) for offset in STEP_OFFSETS)
    losses = np.array([_profile_loss(moves, scale) for scale in scales])
    losses[1:] += 2
    return float(STEP_OFFSETS[losses.argmin()])


def state_pattern(moves: FloatArray, midpoints: FloatArray) -> FloatArray | None:
    """Each move's deviation by the rank of its midpoint, or None if it is no help.

    The midpoint, unlike the start, takes out the skew that Ito's formula gives a
    move whose volatility depends on the state.
    """
    bins, size = rank_bins(midpoints), bin_count(len(moves))
    counts = np.bincount(bins, minlength=size)
    squares = tamed_squares(moves)
    for rows in blocks(len(moves)):
        np.copysign(np.sqrt(squares[rows]), moves[rows], out=squares[rows])
    # Under fast reversion a move's mean depends on its midpoint.
    means = np.bincount(bins, squares, size) / np.maximum(counts, 1)
    for rows in blocks(len(moves)):
        squares[rows] = (squares[rows] - means[bins[rows]]) ** 2
    width = 0.25 * size * len(moves) ** -0.2
    weights = _smooth(np.maximum(counts - 1.0, 0), width) + 1e-30
    variances = _smooth(np.bincount(bins, squares, size), width) / weights + TINY
    gain = -(counts @ np.log(variances))
    for rows in blocks(len(moves)):
        gain += _profile(squares[rows]) - _profile(
            squares[rows] / variances[bins[rows]]
        )
    if gain < 3 * (counts / weights).sum():
        return None
    return np.sqrt(variances)[bins]


def daily_pattern(moves: FloatArray, slots: IntArray) -> FloatArray | None:
    """Each move's deviation by its time of day, or None with too few days.

    The pattern is smooth, but a slot that stands out day after day, as the hour of a
    news release does, keeps its own variance.
    """
    slots = slots // (1 + int(slots.max()) // MOST_SLOTS)
    counts = np.bincount(slots).astype(float)
    day = np.count_nonzero(counts)
    if len(moves) < FEWEST_DAYS * day:
        return None
    squares = _relative_to_day(moves, max(day, RUN))
    largest = np.zeros(len(counts))
    np.maximum.at(largest, slots, squares)
    totals = np.bincount(slots, squares)
    # A slot's largest move counts for little if it may be a jump.
    others = np.maximum(totals - largest, 0)
    typical = np.maximum(others / np.maximum(counts - 1, 1), np.median(squares[:999]))
    totals = others + np.minimum(largest, 16 * typical)
    smooth = _best_smooth(totals, counts)
    high = chdtri(np.maximum(counts - 1, 1), 0.02)
    stands_out = (others > high * smooth) & (counts >= FEWEST_DAYS)
    smooth = _best_smooth(totals * ~stands_out, counts * ~stands_out)
    own = totals / np.maximum(counts, 1)
    return np.sqrt(np.where(stands_out, own, smooth))[slots]


def _relative_to_day(moves: FloatArray, day: int) -> FloatArray:
    """Squared moves in units of the mean absolute move among about a day's."""
    sizes = np.abs(moves)
    firsts = np.arange(0, len(moves) - day + 1, day)
    lengths = np.diff(firsts, append=len(moves))
    sizes /= (np.add.reduceat(sizes, firsts) / lengths + TINY).repeat(lengths)
    return np.square(sizes, out=sizes)


def _best_smooth(totals: FloatArray, counts: FloatArray) -> FloatArray:
    """Smoothed variances, at the width with the best penalised likelihood."""
    fits = []
    for doubling in range(-1, len(counts).bit_length() + 1):
        weights = _smooth(counts, 2.0**doubling) + 1e-30
        variances = _smooth(totals, 2.0**doubling) / weights + 1e-6
        loss = counts @ (np.log(variances) + 4 / weights) + totals @ (1 / variances)
        fits.append((loss, variances))
    return min(fits, key=lambda fit: fit[0])[1]


def _smooth(totals: FloatArray, width: float) -> FloatArray:
    reach = min(math.ceil(4 * width), len(totals) - 1)
    kernel = np.exp(-((np.arange(-reach, reach + 1) / width) ** 2) / 2)
    return np.convolve(totals, kernel)[reach : reach + len(totals)]


def _profile(sizes: FloatArray) -> float:
    """Minus the log likelihood of ``sizes``, when each run has a scale of its own."""
    firsts = np.arange(0, len(sizes), RUN)
    lengths = np.minimum(len(sizes) - firsts, RUN)
    return float(lengths @ np.log(np.add.reduceat(sizes, firsts) + TINY))


def _profile_loss(sizes: FloatArray, scales: FloatArray) -> float:
    return _profile(sizes / scales) + float(np.log(scales).sum())
