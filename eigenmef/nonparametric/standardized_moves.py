"""A sample's moves in units of their local volatility."""

from dataclasses import dataclass

import numpy as np

from eigenmef._blocks import blocks
from eigenmef._types import FloatArray, Floats, IntArray
from eigenmef.exceptions import DataError
from eigenmef.nonparametric.calendar_pattern import CalendarPattern
from eigenmef.nonparametric.local_drift import (
    is_transient,
    remove_state_drift,
    remove_trend,
)
from eigenmef.nonparametric.local_volatility import (
    RUN,
    Window,
    by_move,
    pilot_variances,
    without_outliers,
)
from eigenmef.nonparametric.rank_bins import RankBins
from eigenmef.nonparametric.volatility_patterns import (
    LevelPattern,
    remove_daily_pattern,
    remove_state_pattern,
    step_offset,
)
from eigenmef.sample import Sample

FEWEST_MOVES = 50
UNKNOWN_DRIFT = "absent day under a strong drift"
COARSE = 3.9  # a run's pilot variance, in squared ticks, below which rounding shows
# Both are in typical moves.
LEAST_NOISE, LEAST_TICK = 1e-9, 1e-11
# A move on a coarse grid is spread over itself and a tick either side, which take this
# share. The fourth cumulant of that, -0.08, offsets the most that rounding adds, 1/12.
SPREAD = 0.4


@dataclass(frozen=True, eq=False)
class EvenMoves:
    """Moves freed of their drift, and of the patterns in their volatility.

    A move ``m`` on a coarse grid has ``sqrt(m**2 + SPREAD * tick**2)`` for the size
    of its value. ``coarse`` lists those, and ``shares`` has ``|m|`` over that size.
    ``bins`` groups the moves by level, so that they are symmetric within each group.
    ``patterns`` names what the volatility was found to follow besides time, and
    ``detrended`` says whether a drift in time was taken out too. ``level`` is
    what the values were divided by at their midpoints, if anything. ``sample`` is
    without the moves that cannot be judged.
    """

    sample: Sample
    values: FloatArray
    coarse: IntArray
    shares: FloatArray
    bins: RankBins
    patterns: tuple[str, ...]
    detrended: bool
    level: LevelPattern | None

    @property
    def ticks(self) -> FloatArray:
        """The tick of each coarse move, over the size of its value."""
        return np.sqrt((1 - self.shares**2) / SPREAD)

    def mean_sizes(self) -> FloatArray:
        """The absolute moves; for a coarse one, the mean over its spread."""
        sizes = np.abs(self.values)
        excess = np.maximum(self.ticks - self.shares, 0)
        sizes[self.coarse] *= self.shares + SPREAD * excess
        return sizes


@dataclass(frozen=True, eq=False)
class StandardizedMoves:
    """``scores`` follow Student's law with ``window.dof`` if the path is continuous.

    ``ticks`` has the tick of each move in ``even.coarse``, in the unit of its score.
    """

    scores: FloatArray
    ticks: FloatArray
    window: Window
    even: EvenMoves


def standardize(sample: Sample) -> StandardizedMoves:
    """Take the drift and the volatility out of each move."""
    even = _even_moves(sample)
    squares = without_outliers(even.values)
    squares **= 2
    window, scores = Window.chosen_for(squares), even.values.copy()
    window.divide(scores, squares)
    ticks = np.abs(scores[even.coarse]) * even.ticks
    scores[even.coarse] *= even.shares
    return StandardizedMoves(scores, ticks, window, even)


def _even_moves(sample: Sample) -> EvenMoves:
    sample.require(FEWEST_MOVES, "telling jumps from continuous moves")
    moves, unit, exposure = _scaled_moves(sample)
    ticks = np.spacing(np.abs(sample.start[::RUN]))
    np.maximum(ticks, sample.local_tick[::RUN], out=ticks)
    np.maximum(ticks, LEAST_TICK * unit[::RUN], out=ticks)
    squared_ticks = (ticks / unit[::RUN]) ** 2
    floor, pilot = squared_ticks / 4, pilot_variances(moves)
    midpoints = (sample.start + sample.end) / 2
    calendar = CalendarPattern.of(sample)
    across_gaps = moves[calendar.gaps] if calendar else 0.0
    transient = is_transient(moves, midpoints, exposure, pilot + floor)
    if transient:
        # A longer step's mean drift is that of a state further along it.
        steps = sample.steps
        states = sample.start + (midpoints - sample.start) * (1 - np.min(steps) / steps)
        pilot = remove_state_drift(moves, states, exposure, pilot, floor)
        del states
        _require_noise(moves, sample.name)
    moved = sample.start != sample.end
    detrended = remove_trend(moves, moved, exposure)
    if calendar and (transient or detrended):
        # The dates do not say whether the drift ran on through a day without a row.
        gaps, is_unknown = calendar.gaps, np.zeros(len(moves), dtype=bool)
        doubt = (across_gaps - moves[gaps]) * calendar.absent
        is_unknown[gaps] = doubt**2 > (pilot_variances(moves) + floor)[gaps // RUN]
        if is_unknown.any():
            return _even_moves(sample.without(is_unknown, UNKNOWN_DRIFT))
    if calendar:
        calendar.remove_means(moves, pilot + floor)
    is_coarse = pilot < COARSE * squared_ticks
    coarse = np.flatnonzero(by_move(is_coarse, slice(0, len(moves))))
    shares = _spread(moves, coarse, ticks[coarse // RUN] / unit[coarse])
    del unit, exposure
    patterns = []
    if calendar:
        calendar.remove_deviations(moves)
        patterns.append("calendar")
    slots = sample.time_of_day
    if slots is not None and remove_daily_pattern(moves, slots):
        patterns.append("time of day")
    bins = RankBins.of(midpoints - midpoints.min())
    if level := remove_state_pattern(moves, midpoints, bins, moved):
        patterns.append("level")
    if transient:
        # What is left of a move is independent of its start, not of its midpoint.
        bins = RankBins.of(sample.start)
    return EvenMoves(
        sample, moves, coarse, shares, bins, tuple(patterns), detrended, level
    )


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


def _spread(moves: FloatArray, coarse: IntArray, ticks: FloatArray) -> FloatArray:
    """Give the coarse moves their root mean square in place; return their share."""
    own = moves[coarse]
    moves[coarse] = np.copysign(np.hypot(own, SPREAD**0.5 * ticks), own)
    return own / moves[coarse]
