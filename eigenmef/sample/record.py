"""The clean sample that every estimator and test reads."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import NamedTuple

import numpy as np
import pandas as pd

from eigenmef._types import BoolArray, FloatArray, IntArray
from eigenmef.exceptions import DataError
from eigenmef.sample.calendars import as_dates, units_per_day
from eigenmef.sample.clock import Clock
from eigenmef.sample.future import following
from eigenmef.sample.intraday import day_slots
from eigenmef.sample.labels import label_text
from eigenmef.sample.ordering import unmoved
from eigenmef.sample.stale import run_lengths
from eigenmef.sample.ticks import grid_tick, local_ticks
from eigenmef.sample.units import days_a_year, readable

MOST_FUTURE_STEPS = 100_000

MISSING = "missing value"
PARTIAL = "missing in some series"
REPEATED = "repeated row"
STALE = "stale or filled quote"
HOLE = "hole before this row"
_PLURALS = {HOLE: "transitions across holes", STALE: "stale or filled quotes"}
# A quote that stands for this many rows is worth a note.
_LONG_RUN = 20
_A_YEAR = np.timedelta64(1, "Y")


class PartialRows(NamedTuple):
    """The rows on which only some of several series have a value; NaN for the rest."""

    values: FloatArray
    labels: pd.Index
    #: The complete row that each follows, and by how many ordinary steps.
    after: IntArray
    offsets: FloatArray

    def following(self, first: int, stop: int) -> "PartialRows":
        """Those after the complete rows ``first:stop``, counted from ``first``."""
        rows = slice(*self.after.searchsorted((first, stop)))
        after = self.after[rows] - first
        return PartialRows(
            self.values[rows], self.labels[rows], after, self.offsets[rows]
        )


@dataclass(frozen=True, eq=False, repr=False)
class Sample:
    """Levels in time order, and the transitions between them that count.

    Made by `as_sample`. Anything costly is computed on first use.

    Attributes
    ----------
    values : ndarray
        The levels, read-only: a vector for one series, and rows by series for several.
    index : Index
        Their labels.
    names : tuple of str
        The name of each series. ``sample[name]`` is that series alone.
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
    >>> [sample.values[rows] for rows in sample.segments]
    [array([1. , 1.2]), array([1.1, 1.4])]
    """

    values: FloatArray
    index: pd.Index
    names: tuple[str, ...]
    dt: float
    has_clock: bool
    time_unit: str
    clock: Clock
    # By reason: the positions of unused transitions, and the labels of absent rows.
    left_out: tuple[tuple[str, IntArray], ...] = ()
    removed: tuple[tuple[str, pd.Index], ...] = ()
    # The ordinary steps of stale quotes that follow the last row kept.
    stale_steps: int = 0
    partial: PartialRows | None = None
    # What the user stated, which holds for another dt and for new data too.
    repeats: str | None = None
    stated_dt: float | None = None
    stated_unit: str | None = None
    # Labels that show the trading hours better than the sample's own.
    sessions: pd.Index | None = None

    def __repr__(self) -> str:
        return f"Sample({', '.join(f'{k}: {v}' for k, v in self.facts())})"

    def __getitem__(self, name: str) -> "Sample":
        if name not in self.names:
            raise KeyError(f"{name!r} is none of the series {list(self.names)}.")
        return self.selected([self.names.index(name)], (name,))

    def selected(self, places: list[int], names: tuple[str, ...]) -> "Sample":
        """The series in these places, under these names."""
        if names == self.names:
            return self
        values, partial = self.values.reshape(len(self.values), -1)[:, places], None
        if len(places) == 1:
            values = np.ascontiguousarray(values[:, 0])
        elif self.partial is not None:
            partial = self.partial._replace(values=self.partial.values[:, places])
        return replace(self, values=_read_only(values), names=names, partial=partial)

    @property
    def ragged_end(self) -> PartialRows | None:
        """The partial rows that come after the last complete one, if any do."""
        if self.partial is None:
            return None
        rows = self.partial.following(len(self.values) - 1, len(self.values))
        return rows if len(rows.values) else None

    @property
    def name(self) -> str:
        """The name of the series, or the names of several."""
        return ", ".join(self.names)

    @cached_property
    def segments(self) -> tuple[slice, ...]:
        """The stretches of rows in which every transition is used, in order."""
        used = np.zeros(len(self.values) + 1, dtype=bool)
        used[1:-1][self._used] = True
        edges = np.flatnonzero(used[1:] != used[:-1]).reshape(-1, 2).tolist()
        return tuple(slice(first, last + 1) for first, last in edges)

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
        return grid_tick(self._one_series())

    @cached_property
    def local_tick(self) -> FloatArray:
        """The tick around each transition used, for quotes whose tick changes."""
        return local_ticks(self._one_series(), self.tick)[self._used]

    def _one_series(self) -> FloatArray:
        if self.values.ndim > 1:
            raise DataError(
                f"Each series has its own tick: ask sample[{self.names[0]!r}]."
            )
        return self.values

    @cached_property
    def time_of_day(self) -> IntArray | None:
        """For intraday data, the slot of the day in which each transition starts."""
        if self.clock.frequency != "intraday":
            return None
        return day_slots(as_dates(self.index[:-1][self._used]), self.clock.spacing)

    def readable(self, time: float) -> tuple[float, str]:
        """The factor to a unit that suits the duration ``time``, and that unit."""
        return readable(time, self.time_unit, self.dt, self.clock)

    def duration(self, time: float) -> str:
        """A duration in words, such as "14.4 trading days"."""
        factor, unit = self.readable(time)
        return f"{factor * time:.3g} {unit}"

    def facts(self) -> list[tuple[str, str]]:
        """The lines that describe the data in a summary."""
        rows = "rows " if self.clock.frequency == "undated" else ""
        return [
            ("Series", self.name),
            ("Sample", f"{rows}{self.label(0)} to {self.label(-1)}"),
            ("Transitions", f"{self.nobs:,}"),
            ("Step", self._step_text()),
            ("Time unit", self.time_unit),
        ]

    def _step_text(self) -> str:
        is_even = isinstance(self.steps, float)
        if is_even and self.steps != self.dt:
            return f"{self.steps:.4g}"
        per_unit = 1 / self.dt
        is_fraction = 1.5 < per_unit < 1e9 and abs(per_unit - round(per_unit)) < 1e-6
        step = f"1/{round(per_unit)}" if is_fraction else f"{self.dt:.4g}"
        return step if is_even else f"{step}, uneven"

    def notes(self) -> list[str]:
        """Sentences on what was assumed and what was left out."""
        found, clock = [], self.clock
        if not self.has_clock:
            assumed = (
                "time is counted in steps"
                if self.time_unit == "steps"
                else f"it is spread over {self.time_unit.removeprefix('sample = ')}"
            )
            found.append(f"The data is undated and no dt was given, so {assumed}.")
        if clock.frequency == "intraday" and self.dt == clock.dt:
            found.append(
                f"Intraday time: a session of {24 * clock.session:.3g} hours counts as "
                f"1/{days_a_year(clock):.0f} of a year."
            )
        is_even = isinstance(self.steps, float)
        if not is_even:
            found.append(
                f"The steps are uneven, from {np.min(self.steps):.3g} to "
                f"{np.max(self.steps):.3g}; each transition has its own length."
            )
        skips = len(clock.holes) or not is_even
        if clock.frequency == "undated" and skips and not self.removed:
            found.append(
                "The labels skip, which is taken for missing rows. If none is "
                "missing, pass data.reset_index(drop=True)."
            )
        if lost := self._losses():
            found.append(f"Left out, and listed in .dropped: {lost}.")
        return found + self._standstill()

    def _standstill(self) -> list[str]:
        repeats = unmoved(self.values)
        if self.repeats or b"\x01" * _LONG_RUN not in repeats.tobytes():
            return []
        lengths = run_lengths(repeats)
        longest = int(lengths.argmax())
        last = int(lengths[: longest + 1].sum()) + longest
        return [
            f"The quote stands still from {self.label(last - lengths[longest])} to "
            f"{self.label(last)}, which is taken as observed. If such rows were "
            "filled in, pass as_sample(data, repeats='stale')."
        ]

    def _losses(self) -> str:
        """How many rows or transitions were left out for each reason."""
        counts: Counter[str] = Counter()
        for reason, labels in self.dropped_labels:
            counts[_PLURALS.get(reason, reason)] += len(labels)
        return "; ".join(f"{reason}: {count:,}" for reason, count in counts.items())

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
        is_last = stop == len(self.values)
        return replace(
            self,
            values=self.values[first:stop],
            index=index,
            clock=clock,
            left_out=tuple(part for part in left_out if len(part[1])),
            removed=tuple(removed),
            stale_steps=self.stale_steps * is_last,
            partial=self.partial and self.partial.following(first, last + is_last),
        )

    def future_index(self, steps: int) -> pd.Index:
        """The labels of the next ``steps`` rows; holidays are not foreseen."""
        if not isinstance(steps, Integral) or not 1 <= steps <= MOST_FUTURE_STEPS:
            raise DataError(
                f"steps is {steps!r}; a whole number from 1 to "
                f"{MOST_FUTURE_STEPS:,} is needed."
            )
        if self.clock.in_years and steps * self.clock.dt > 5000:
            raise DataError(
                f"steps is {steps:,}, which is {steps * self.clock.dt:,.0f} years "
                "ahead; dates run for at most 5,000. Ask for fewer steps."
            )
        sessions = self.index if self.sessions is None else self.sessions
        index, stale = self.index, self.stale_steps
        if ragged := self.ragged_end:
            index = index.append(ragged.labels)
            stale -= round(ragged.offsets[-1])
        return following(index, stale + int(steps), self.clock, sessions)[stale:]

    def horizons(self, steps: int) -> FloatArray:
        """The time from the last level to each label of `future_index`."""
        return self.dt * (self.stale_steps + np.arange(1.0, steps + 1))

    @property
    def is_dated(self) -> bool:
        """Whether the labels are dates or periods."""
        return isinstance(self.index, pd.DatetimeIndex | pd.PeriodIndex)

    def time_of(self, labels: pd.Index) -> FloatArray:
        """A model's ``t``: for dates the year with its fraction, whatever `dt` is."""
        if self.is_dated:
            wall = as_dates(labels).tz_localize(None).to_numpy().astype("M8[us]")
            year = wall.astype("M8[Y]")
            first, after = (each.astype("M8[us]") for each in (year, year + _A_YEAR))
            return 1970 + year.astype(float) + (wall - first) / (after - first)
        if labels.dtype.kind == "f":
            return labels.to_numpy(float)
        if isinstance(labels, pd.TimedeltaIndex):
            labels = pd.Index(labels.asi8 / units_per_day(labels))
        # Day numbers that skip weekends still keep the calendar.
        week = 1 if self.clock.open_days is None else self.clock.open_days.mean()
        return labels.to_numpy(float) * (week * self.dt / self.clock.spacing)

    @cached_property
    def times(self) -> FloatArray:
        """``t`` at the start of each transition used; in a second row, at its end."""
        t = self.time_of(self.index)
        return _read_only(np.array([t[:-1][self._used], t[1:][self._used]]))

    def future_times(self, steps: int) -> FloatArray:
        """`times` for the steps from the last row to each label of `future_index`."""
        last = ragged.labels if (ragged := self.ragged_end) else self.index
        t = np.append(self.time_of(last[-1:]), self.time_of(self.future_index(steps)))
        return np.array([t[:-1], t[1:]])

    def label(self, k: int) -> str:
        """Row k's date or label, for messages."""
        return label_text(self.index[k])

    def require(self, count: int, purpose: str) -> None:
        """Refuse a sample with fewer than ``count`` transitions."""
        if self.nobs >= count:
            return
        lost = self._losses()
        raise DataError(
            f"data is too short: it has {self.nobs:,} usable transitions, and "
            f"{purpose} needs at least {count:,}. Pass a longer series."
            + (f" Left out: {lost}." if lost else "")
        )


def _read_only(array: np.ndarray) -> np.ndarray:
    """Cached arrays are shared by every result, so none may write to them."""
    array.flags.writeable = False
    return array
