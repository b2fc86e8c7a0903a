"""A sample's moves in units of their local volatility."""

from dataclasses import dataclass

import numpy as np

from eigenmef._types import FloatArray, Floats
from eigenmef.exceptions import DataError
from eigenmef.nonparametric.binning import blocks
from eigenmef.nonparametric.local_drift import remove_drift
from eigenmef.nonparametric.local_volatility import (
    RUN,
    Window,
    by_move,
    pilot_variances,
    tamed_squares,
)
from eigenmef.nonparametric.volatility_patterns import (
    daily_pattern,
    state_pattern,
    step_offset,
)
from eigenmef.sample import Sample

FEWEST_MOVES = 50
COARSE = 3.9  # a run's pilot variance, in squared ticks, below which rounding shows
DITHER_SEED = 2008


@dataclass(frozen=True, eq=False)
class StandardizedMoves:
    """``scores`` follow Student's law with ``window.dof`` if the path is continuous.

    ``patterns`` names what the volatility was found to follow besides time, and
    ``dithered`` counts the moves that got noise because their tick is coarse.
    """

    scores: FloatArray
    window: Window
    patterns: tuple[str, ...]
    dithered: int


def standardize(sample: Sample) -> StandardizedMoves:
    """Take the drift and the volatility out of each move."""
    sample.require(FEWEST_MOVES, "telling jumps from continuous moves")
    moves, ticks, unit = _residual_moves(sample)
    midpoints = sample.start + sample.end
    dithered = _dither(moves, midpoints, ticks, unit)
    patterns = []
    slots = sample.time_of_day
    if slots is not None and _divide(moves, daily_pattern(moves, slots)):
        patterns.append("time of day")
    if _divide(moves, state_pattern(moves, midpoints)):
        patterns.append("level")
    del midpoints
    squares = tamed_squares(moves)
    window = Window.chosen_for(squares)
    variances = window.variances(squares)
    moves /= np.sqrt(variances, out=variances)
    return StandardizedMoves(moves, window, tuple(patterns), dithered)


def _residual_moves(sample: Sample) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Moves less their drift and each run's tick, both over each move's unit."""
    moves = sample.end - sample.start
    typical = float(np.abs(moves).mean()) or 1.0
    moves /= typical
    roots: Floats = 1.0
    lengths: Floats = 1.0
    if isinstance(sample.steps, np.ndarray):
        lengths = sample.steps / sample.steps.mean()
        roots = np.sqrt(lengths + step_offset(moves, lengths))
        moves /= roots
        lengths /= roots
    ticks = np.spacing(np.abs(sample.start[::RUN]))
    np.maximum(ticks, sample.local_tick[::RUN], out=ticks)
    moves = remove_drift(sample.start, moves, lengths, (ticks / typical) ** 2 / 4)
    if not max(moves.max(), -moves.min()) > 1e-10:
        raise DataError(
            f"data has no noise: the level of {sample.name!r} fixes its next move "
            "exactly, so there is nothing to test. Pass the observed series, not a "
            "trend or an index."
        )
    return moves, ticks, np.broadcast_to(roots * typical, len(moves))


def _dither(
    moves: FloatArray, midpoints: FloatArray, ticks: FloatArray, unit: FloatArray
) -> int:
    """Add seeded noise in place where the tick is coarse, and count those moves.

    The noise is partly uniform, whose light tails offset the heavy ones of a quote
    that seldom moves. Midpoints get noise too, or they would tell which quotes moved.
    """
    is_coarse = pilot_variances(moves) < COARSE * (ticks / unit[::RUN]) ** 2
    if not is_coarse.any():
        return 0
    rng, count = np.random.default_rng(DITHER_SEED), 0
    for rows in blocks(len(moves)):
        tick = by_move(ticks * is_coarse, rows)
        noise = rng.uniform(-0.9, 0.9, len(tick)) + rng.normal(0, 0.6, len(tick))
        moves[rows] += tick * noise / unit[rows]
        midpoints[rows] += tick * rng.uniform(-1, 1, len(tick))
        count += int(np.count_nonzero(tick))
    return count


def _divide(moves: FloatArray, deviations: FloatArray | None) -> bool:
    if deviations is not None:
        moves /= deviations
    return deviations is not None
