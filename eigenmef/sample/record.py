"""The clean sample that every estimator and test reads."""

from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral

import numpy as np
import pandas as pd

from eigenmef._types import BoolArray, FloatArray, IntArray
from eigenmef.exceptions import DataError
from eigenmef.sample import description
from eigenmef.sample.calendars import as_dates
from eigenmef.sample.clock import Clock
from eigenmef.sample.future import following
from eigenmef.sample.intraday import day_slots
from eigenmef.sample.labels import label_text
from eigenmef.sample.ticks import grid_tick, local_ticks

MOST_FUTURE_STEPS = 100_000


@dataclass(frozen=True, eq=False, repr=False)
class Sample:
    """Levels in time order, and the transitions between them that count.

    Made by `as_sample`. Anything costly is computed on first use.

    Attributes
    ----------
    values : ndarray
        The levels, read-only.
    index : Index
        Their labels.
    name : str
        The name of the series.
    dt : float
        The ordinary step.
    has_clock : bool
        False for undated data without ``dt``.
    time_unit : str
        The unit of `dt`, for summaries.

    Examples
    --------
    >>> from eigenmef.sample import as_sample
    >>> sample = as_sample([1.0, 1.2, None, 1.1, 1.4], dt=0.25)
    >>> sample.start, sample.end, sample.steps
    (array([1. , 1.1]), array([1.2, 1.4]), 0.25)
    >>> sample.dropped
                     reason
    2         missing value
    3  hole before this row
    """

    values: FloatArray
    index: pd.Index
    name: str
    dt: float
    has_clock: bool
    time_unit: str
    clock: Clock
    # By reason: the positions of unused transitions, and the labels of absent rows.
    left_out: tuple[tuple[str, IntArray], ...] = ()
    removed: tuple[tuple[str, pd.Index], ...] = ()

    def __repr__(self) -> str:
        return f"Sample({', '.join(f'{k}: {v}' for k, v in self.facts())})"

    @cached_property
    def _used(self) -> slice | BoolArray:
        if not self.left_out:
            return slice(None)
        used = np.ones(len(self.values) - 1, dtype=bool)
        for _, positions in self.left_out:
            used[positions] = False
        return used

    @cached_property
    def start(self) -> FloatArray:
        """The level at the start of each transition used."""
        return _read_only(self.values[:-1][self._used])

    @cached_property
    def end(self) -> FloatArray:
        """The level at the end of each transition used."""
        return _read_only(self.values[1:][self._used])

    @cached_property
    def nobs(self) -> int:
        """The number of transitions used."""
        return max(len(self.values) - 1, 0) - sum(len(k) for _, k in self.left_out)

    @cached_property
    def end_index(self) -> pd.Index:
        """The labels of `end`."""
        return self.index[1:][self._used]

    @cached_property
    def positions(self) -> IntArray:
        """The rows k for which ``start = values[k]`` and ``end = values[k + 1]``."""
        return _read_only(np.arange(len(self.values) - 1)[self._used])

    @cached_property
    def steps(self) -> float | FloatArray:
        """The length of each transition used; one float when all are equal."""
        if self.clock.lengths is None or not self.nobs:
            return self.dt
        lengths = self.clock.lengths[self._used]
        if np.ptp(lengths) <= 1e-9 * lengths[0]:
            return self.dt * float(lengths[0])
        return _read_only(self.dt * lengths)

    @cached_property
    def span(self) -> float:
        """The sum of the steps."""
        steps = self.steps
        return steps * self.nobs if isinstance(steps, float) else float(steps.sum())

    @property
    def dropped(self) -> pd.DataFrame:
        """What was left out, and why. A transition goes by the label of its end."""
        parts = self.dropped_labels
        labels = self.index[:0].append([labels for _, labels in parts])
        reasons = np.array([reason for reason, _ in parts], dtype=object)
        column = np.repeat(reasons, [len(labels) for _, labels in parts])
        frame = pd.DataFrame({"reason": column}, index=labels)
        return frame.sort_index(kind="stable")

    @property
    def dropped_labels(self) -> list[tuple[str, pd.Index]]:
        """The labels of `dropped`, grouped by reason."""
        ends = [(reason, self.index[k + 1]) for reason, k in self.left_out]
        return [part for part in (*self.removed, *ends) if len(part[1])]

    @cached_property
    def tick(self) -> float:
        """The step of the finest grid that the quotes lie on, or 0.0 without one."""
        return grid_tick(self.values)

    @cached_property
    def local_tick(self) -> FloatArray:
        """The tick around each transition used, for quotes whose tick changes."""
        return local_ticks(self.values, self.tick)[self._used]

    @cached_property
    def time_of_day(self) -> IntArray | None:
        """For intraday data, the slot of the day in which each transition starts."""
        if self.clock.frequency != "intraday":
            return None
        return day_slots(as_dates(self.index[:-1][self._used]), self.clock.spacing)

    def facts(self) -> list[tuple[str, str]]:
        """The lines that describe the data in a summary."""
        return description.facts(self)

    def notes(self) -> list[str]:
        """Sentences on what was assumed and what was left out."""
        return description.notes(self)

    def without(self, mask: BoolArray, reason: str) -> "Sample":
        """Leave out the transitions where ``mask``, of length `nobs`, is true."""
        positions = self.positions[np.asarray(mask, dtype=bool)]
        if not len(positions):
            return self
        return replace(self, left_out=(*self.left_out, (reason, positions)))

    def window(self, first: int, stop: int) -> "Sample":
        """The rows ``values[first:stop]``, on the whole sample's clock."""
        first, stop, _ = slice(first, stop).indices(len(self.values))
        index, last = self.index[first:stop], max(stop - 1, first)

        def inside(positions: IntArray) -> IntArray:
            low, high = positions.searchsorted((first, last))
            return positions[low:high] - first

        lengths = self.clock.lengths
        clock = replace(
            self.clock,
            lengths=None if lengths is None else lengths[first:last],
            holes=inside(self.clock.holes),
        )
        left_out = [(reason, inside(k)) for reason, k in self.left_out]
        removed = [
            (reason, labels[(labels >= index[0]) & (labels <= index[-1])])
            for reason, labels in (self.removed if len(index) else ())
        ]
        return replace(
            self,
            values=self.values[first:stop],
            index=index,
            clock=clock,
            left_out=tuple(part for part in left_out if len(part[1])),
            removed=tuple(removed),
        )

    def future_index(self, steps: int) -> pd.Index:
        """The labels of the next ``steps`` rows; holidays are not foreseen."""
        if not isinstance(steps, Integral) or not 1 <= steps <= MOST_FUTURE_STEPS:
            raise DataError(
                f"steps is {steps!r}; a whole number from 1 to "
                f"{MOST_FUTURE_STEPS:,} is needed."
            )
        frequency, spacing = self.clock.frequency, self.clock.spacing
        if frequency not in ("undated", "timed") and steps * self.clock.dt > 5000:
            raise DataError(
                f"steps is {steps:,}, which is {steps * self.clock.dt:,.0f} years "
                "ahead; dates run for at most 5,000. Ask for fewer steps."
            )
        return following(self.index, int(steps), frequency, spacing)

    def label(self, k: int) -> str:
        """Row k's date or label, for messages."""
        return label_text(self.index[k])

    def require(self, count: int, purpose: str) -> None:
        """Refuse a sample with fewer than ``count`` transitions."""
        if self.nobs >= count:
            return
        lost = description.losses(self)
        raise DataError(
            f"data is too short: it has {self.nobs:,} usable transitions, and "
            f"{purpose} needs at least {count:,}. Pass a longer series."
            + (f" Left out: {lost}." if lost else "")
        )


def _read_only(array: np.ndarray) -> np.ndarray:
    """Cached arrays are shared by every result, so none may write to them."""
    array.flags.writeable = False
    return array
