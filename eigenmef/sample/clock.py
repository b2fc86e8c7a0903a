"""The time between rows, and how numbers as labels give it."""

from dataclasses import dataclass, field, replace

import numpy as np

from eigenmef._types import BoolArray, FloatArray, IntArray
from eigenmef.sample.calendars import spread_sample

# Random arrivals leave a gap of twenty medians about once in a million.
IRREGULAR_HOLE = 20
# Equal steps come back this uneven from a file's few decimals, or from late stamps.
JITTER = 0.03
# Rows lost at random seldom make this many holes running.
_ERA = 10


@dataclass(frozen=True, eq=False)
class Clock:
    """How time passes over the transitions between consecutive rows."""

    frequency: str
    # The ordinary step, in years if the labels are dates or durations.
    dt: float
    # The same in the labels' own terms: days, or trading days, for dates.
    spacing: float = 1.0
    # Each transition in ordinary steps; None when all but the holes are one step.
    lengths: FloatArray | None = None
    holes: IntArray = field(default_factory=lambda: np.empty(0, np.intp))
    # For daily data, the days of the week that count.
    open_days: BoolArray | None = None
    # The part of a day that counts.
    session: float = 1.0

    @property
    def in_years(self) -> bool:
        return self.frequency not in ("undated", "timed")

    def between(self, kept: BoolArray) -> "Clock":
        """The clock of the kept rows, each transition as long as those it joins."""
        rows = np.flatnonzero(kept)
        if self.lengths is None:
            lengths = np.diff(rows).astype(float)
        else:
            lengths = np.add.reduceat(self.lengths[: rows[-1]], rows[:-1])
        across = np.diff(np.searchsorted(self.holes, rows)) > 0
        return replace(self, lengths=lengths, holes=np.flatnonzero(across))


def typical_gap(gaps: np.ndarray) -> float:
    """The shortest gap, if it is common and the rest are multiples; else the median.

    So rows lost at random leave it as it was, however many they are.
    """
    usual = np.sort(spread_sample(gaps)).astype(float)
    ratios = usual / usual[len(usual) // 50]
    multiples, counts = np.unique(np.rint(ratios), return_counts=True)
    is_lattice = np.mean(np.abs(ratios - np.rint(ratios)) <= 0.1) >= 0.9
    if is_lattice and 2 * counts[multiples == 1][0] >= counts.max():
        usual = usual[np.rint(ratios) == 1]
    return float(usual[(len(usual) - 1) // 2])


def find_holes(lengths: np.ndarray, longest: float = 1) -> IntArray:
    """The steps over ``longest``, unless skipping is the rule.

    Where over a third of the steps skip, only extreme ones are holes. Nor is an era of
    slower rows a string of holes.
    """
    if 3 * np.count_nonzero(lengths > 1) > len(lengths):
        longest = max(longest, IRREGULAR_HOLE * float(np.median(lengths)))
    holes = np.flatnonzero(lengths > longest)
    if len(holes) < _ERA:
        return holes
    strings = holes - np.arange(len(holes))
    _, era, sizes = np.unique(strings, return_inverse=True, return_counts=True)
    return holes[sizes[era] < _ERA]


def elapsed_clock(times: np.ndarray) -> Clock:
    """The clock of labels that are time itself."""
    gaps = np.subtract(times[1:], times[:-1], dtype=float)
    first, last = float(times[0]), float(times[-1])
    step = (last - first) / len(gaps)
    noise = JITTER * step + 2 * float(np.spacing(np.abs(times[[0, -1]]).max()))
    if gaps.max() - gaps.min() <= min(noise, 0.5 * step):
        if abs(gaps[0] - step) < 1e-12 * step:
            step = float(gaps[0])
        return Clock("timed", step, step)
    step = typical_gap(gaps)
    return Clock("timed", step, step, gaps / step)
