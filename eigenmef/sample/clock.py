"""The time between rows: the ordinary step, other lengths, and holes."""

from dataclasses import dataclass, field, replace

import numpy as np

from eigenmef._types import BoolArray, FloatArray, IntArray

# Stale quotes for longer than this many steps, a trading week, are a hole.
LONGEST_STALE_SPELL = 5


def _no_holes() -> IntArray:
    return np.empty(0, dtype=np.intp)


@dataclass(frozen=True, eq=False)
class Clock:
    """How time passes over the transitions between consecutive rows."""

    frequency: str
    dt: float
    # The ordinary step in the labels' own terms: days for dates.
    spacing: float = 1.0
    # Each transition in ordinary steps; None when all but the holes are one step.
    lengths: FloatArray | None = None
    holes: IntArray = field(default_factory=_no_holes)
    note: str = ""

    def between(self, kept: BoolArray) -> "Clock":
        """The clock of the kept rows, each transition as long as those it joins."""
        rows = np.flatnonzero(kept)
        joined = np.diff(rows)
        if self.lengths is None:
            lengths = joined.astype(float)
        else:
            lengths = np.add.reduceat(self.lengths[: rows[-1]], rows[:-1])
        across = np.diff(np.searchsorted(self.holes, rows)) > 0
        too_long = joined > LONGEST_STALE_SPELL * np.median(joined)
        return replace(self, lengths=lengths, holes=np.flatnonzero(across | too_long))


def row_clock(present: BoolArray | None) -> Clock:
    """Undated rows are one step apart, and a missing row is a hole."""
    if present is None:
        return Clock("undated", 1.0)
    lengths = np.diff(np.flatnonzero(present)).astype(float)
    return Clock("undated", 1.0, 1.0, lengths, np.flatnonzero(lengths > 1))


def elapsed_clock(times: np.ndarray) -> Clock:
    """The clock of labels that are time itself."""
    gaps = np.subtract(times[1:], times[:-1], dtype=float)
    first, last = float(times[0]), float(times[-1])
    step = (last - first) / len(gaps)
    # Equal steps come back uneven from arithmetic, or from a file's few decimals.
    noise = 0.03 * step + 2 * float(np.spacing(np.abs(times[[0, -1]]).max()))
    if gaps.max() - gaps.min() <= min(noise, 0.5 * step):
        if abs(gaps[0] - step) < 1e-12 * step:
            step = float(gaps[0])
        return Clock("timed", step, step)
    middle = (len(gaps) - 1) // 2
    step = float(np.partition(gaps, middle)[middle])
    return Clock("timed", step, step, gaps / step)


def duration_clock(days: FloatArray) -> Clock:
    """The clock of labels that are durations, at 365 days a year."""
    clock = elapsed_clock(days)
    return replace(clock, frequency="elapsed", dt=clock.dt / 365)
