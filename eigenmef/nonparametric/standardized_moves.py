"""A sample's moves in units of their local volatility."""

from dataclasses import dataclass

import numpy as np

from eigenmef._blocks import blocks
from eigenmef._types import FloatArray, Floats
from eigenmef.exceptions import DataError
from eigenmef.nonparametric.local_drift import (
    is_travelling,
    remove_state_drift,
    remove_trend,
)
from eigenmef.nonparametric.local_volatility import (
    RUN,
    Window,
    by_move,
    pilot_variances,
    tamed_moves,
)
from eigenmef.nonparametric.rank_bins import RankBins
from eigenmef.nonparametric.volatility_patterns import (
    remove_daily_pattern,
    remove_state_pattern,
    step_offset,
)
from eigenmef.sample import Sample

FEWEST_MOVES = 50
COARSE = 3.9  # a run's pilot variance, in squared ticks, below which rounding shows
LEAST_NOISE = 1e-9
DITHER_SEED = 2008


@dataclass(frozen=True, eq=False)
class StandardizedMoves:
    """``scores`` follow Student's law with ``window.dof`` if the path is continuous.

    ``bins`` groups them by level, so that they are symmetric within each group.
    ``patterns`` names what the volatility was found to follow besides time, and
    ``dithered`` counts the moves that got noise because their tick is coarse.
    ``detrended`` says whether a drift in time was taken out too.
    """

    scores: FloatArray
    bins: RankBins
    window: Window
    patterns: tuple[str, ...]
    dithered: int
    detrended: bool


def standardize(sample: Sample) -> StandardizedMoves:
    """Take the drift and the volatility out of each move."""
    sample.require(FEWEST_MOVES, "telling jumps from continuous moves")
    moves, unit, exposure = _scaled_moves(sample)
    ticks = np.spacing(np.abs(sample.start[::RUN]))
    np.maximum(ticks, sample.local_tick[::RUN], out=ticks)
    squared_ticks = (ticks / unit[::RUN]) ** 2
    floor, pilot = squared_ticks / 4, pilot_variances(moves)
    midpoints = sample.start + sample.end  # twice them, which has the same ranks
    travels = is_travelling(moves, midpoints, exposure, pilot + floor)
    if travels:
        pilot = remove_state_drift(moves, sample.start, exposure, pilot, floor)
        _require_noise(moves, sample.name)
    dithered = _dither(moves, midpoints, ticks * (pilot < COARSE * squared_ticks), unit)
    del unit, exposure
    detrended = remove_trend(moves)
    patterns = []
    slots = sample.time_of_day
    if slots is not None and remove_daily_pattern(moves, slots):
        patterns.append("time of day")
    midpoints -= midpoints.min()
    bins = RankBins.of(midpoints)
    if remove_state_pattern(moves, midpoints, bins):
        patterns.append("level")
    squares = tamed_moves(moves, out=midpoints)
    squares **= 2
    window = Window.chosen_for(squares)
    window.divide(moves, squares)
    if travels:
        # What is left of a move is independent of its start, not of its midpoint.
        bins = RankBins.of(sample.start)
    return StandardizedMoves(moves, bins, window, tuple(patterns), dithered, detrended)


def _scaled_moves(sample: Sample) -> tuple[FloatArray, FloatArray, Floats]:
    """Moves over a unit that evens out their steps, the unit, and the drift's share."""
    moves = sample.end - sample.start
    unit: Floats = sum(np.abs(moves[rows]).sum() for rows in blocks(len(moves)))
    unit = unit / len(moves) or 1.0
    exposure: Floats = 1.0
    if isinstance(sample.steps, np.ndarray):
        exposure = sample.steps / sample.steps.mean()
        roots = np.sqrt(exposure + step_offset(moves, exposure))
        exposure /= roots
        unit = np.multiply(roots, unit, out=roots)
    moves /= unit
    return moves, np.broadcast_to(unit, len(moves)), exposure


def _require_noise(residuals: FloatArray, name: str) -> None:
    if not max(residuals.max(), -residuals.min()) > LEAST_NOISE:
        raise DataError(
            f"data has no noise: each level of {name!r} fixes the next to within "
            f"{LEAST_NOISE:g} of a typical move, so there is nothing to test. Pass "
            "the observed series, not a trend or an index."
        )


def _dither(
    moves: FloatArray, midpoints: FloatArray, ticks: FloatArray, unit: FloatArray
) -> int:
    """Add seeded noise in place in the runs given a tick, and count those moves.

    The noise is partly uniform, whose light tails offset the heavy ones of a quote
    that seldom moves. Midpoints get noise too, or they would tell which quotes moved.
    """
    if not ticks.any():
        return 0
    rng, count = np.random.default_rng(DITHER_SEED), 0
    for rows in blocks(len(moves)):
        tick = by_move(ticks, rows)
        noise = rng.uniform(-0.9, 0.9, len(tick)) + rng.normal(0, 0.6, len(tick))
        moves[rows] += tick * noise / unit[rows]
        midpoints[rows] += tick * rng.uniform(-1, 1, len(tick))
        count += int(np.count_nonzero(tick))
    return count
