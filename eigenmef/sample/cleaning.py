"""From the user's data to a Sample."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from eigenmef._types import BoolArray, FloatArray
from eigenmef.exceptions import DataError
from eigenmef.sample.clock import Clock, typical_gap
from eigenmef.sample.dates import is_undated, read_labels
from eigenmef.sample.fills import filled_closures, filled_holidays, filled_periods
from eigenmef.sample.frequency import clock_of
from eigenmef.sample.labels import quoted
from eigenmef.sample.misparsed import in_one_century, refuse_swapped, refuse_wrong_epoch
from eigenmef.sample.numbers import check_levels, read_numbers, refuse_missing_codes
from eigenmef.sample.ordering import (
    in_time_order,
    is_increasing,
    refuse_falling_numbers,
    unmoved,
)
from eigenmef.sample.record import (
    HOLE,
    MISSING,
    PARTIAL,
    REPEATED,
    STALE,
    PartialRows,
    Sample,
)
from eigenmef.sample.shapes import (
    Columns,
    matching_columns,
    several_columns_error,
    unpack,
)
from eigenmef.sample.stale import stale_quotes
from eigenmef.sample.units import checked_time, step_and_unit, step_as_fitted


def as_sample(
    data: Any,
    dt: float | None = None,
    *,
    repeats: str | None = None,
    time_unit: str | None = None,
    span: float | None = None,
) -> Sample:
    """Turn one or several series into levels, transitions and steps.

    Every call reads its data in this way, and takes the result in its place. So this
    is where to see what was guessed, and to overrule it.

    Parameters
    ----------
    data : Series, DataFrame, array_like or Sample
        Levels, in pandas, polars, Arrow or numpy. The index, or a column of dates,
        gives their order and spacing. Several series step between the rows that all
        have, on the clock of the rows that any has.
    dt : float, optional
        The step between typical neighbouring rows. By default dates give it in years.
    repeats : {"keep", "stale"}, optional
        Whether a value that repeats was observed, or is to be left out. By default
        the calendar and a test for stale quotes decide.
    time_unit : str, optional
        The unit of ``dt`` or of a float index, such as "seconds". Without ``dt``,
        dates and integer labels are counted in it.
    span : float, optional
        Undated data without ``dt`` is spread over ``[0, span]``. Without either, its
        time is counted in steps.

    Returns
    -------
    Sample

    Raises
    ------
    DataError
        If the data cannot be read in one way only. The message gives the cure.

    Examples
    --------
    >>> dates = ["2024-07-08", "2024-07-05", "2024-07-04", "2024-07-03"]
    >>> sample = as_sample(pd.Series(["5.23", "5.22", ".", "5.24"], index=dates))
    >>> sample.values
    array([5.24, 5.22, 5.23])
    >>> sample.steps == 1 / 252
    True
    """
    if not (isinstance(repeats, str | None) and repeats in (None, "keep", "stale")):
        needed = "'keep', 'stale' or None is needed"
        raise DataError(f"repeats is {quoted(repeats)}; {needed}.")
    if time_unit is not None and not (isinstance(time_unit, str) and time_unit.strip()):
        raise DataError(
            f"time_unit is {quoted(time_unit)}; a name is needed, such as "
            "`time_unit='seconds'`."
        )
    sample = _sample(data, dt, repeats, time_unit, several=True)
    return _spread(sample, checked_time(span, "span"))


def one_series(data: Any, dt: float | None = None, span: float | None = None) -> Sample:
    """`as_sample` for a call that takes one series."""
    return _spread(_sample(data, dt, None, None, several=False), span)


def several_series(
    data: Any,
    dt: float | None = None,
    span: float | None = None,
    states: Sequence[str] = (),
) -> Sample:
    """`as_sample` with a column for each of ``states``, or else with every column."""
    return _spread(_sample(data, dt, None, None, several=True, states=states), span)


def _spread(sample: Sample, span: float | None) -> Sample:
    if span is None or sample.has_clock:
        return sample
    lengths = sample.clock.lengths
    total = len(sample.values) - 1 if lengths is None else float(lengths.sum())
    return replace(sample, dt=span / total, time_unit=f"sample = [0, {span:g}]")


def on_clock_of(fitted: Sample, data: Any, dt: float | None = None) -> Sample:
    """New data, read as ``fitted`` was and timed in its unit."""
    old, several = fitted.clock, fitted.values.ndim > 1
    states = fitted.names if several else ()
    sample = _sample(data, None, fitted.repeats, None, several, old, states)
    new = sample.clock
    step = checked_time(dt, "dt") or sample.stated_dt
    if new.in_years and new.frequency == old.frequency:
        # A short stretch may not show the session or the week that the fit counted.
        new = replace(new, dt=old.dt * (new.spacing / old.spacing), session=old.session)
    is_alike = (new.frequency, new.spacing) == (old.frequency, old.spacing)
    is_shorter = is_alike and len(sample.index) < len(fitted.index)
    return replace(
        sample,
        dt=step or step_as_fitted(new, old, fitted.dt, fitted.stated_unit),
        clock=new,
        has_clock=True,
        time_unit=fitted.time_unit,
        sessions=fitted.index if is_shorter else None,
    )


def _sample(
    data: Any,
    dt: float | None,
    repeats: str | None,
    unit: str | None,
    several: bool,
    like: Clock | None = None,
    states: Sequence[str] = (),
) -> Sample:
    dt = checked_time(dt, "dt")
    if isinstance(data, Sample):
        if states:
            data = data.selected(*matching_columns(data.names, states))
        return _restated(data, dt, None if like else repeats, unit, several)
    columns = unpack(data, several)
    if states:
        places, names = matching_columns(list(map(str, columns.names)), states)
        levels = [columns.levels[k] for k in places]
        columns = columns._replace(levels=levels, names=list(names))
    try:
        rows, clock, stale_steps = _read(columns, repeats, like)
    except DataError as error:
        raise _with_first_step(error, data, columns.date_column) from None
    step, time_unit = step_and_unit(clock, dt, unit, _given_rows(rows))
    rows.values.flags.writeable = False
    sample = Sample(
        values=rows.values,
        index=rows.labels,
        names=tuple(map(str, columns.names)),
        dt=step,
        has_clock=bool(dt or unit) or clock.frequency != "undated",
        time_unit=time_unit,
        clock=clock,
        left_out=((HOLE, clock.holes),) if len(clock.holes) else (),
        removed=rows.removed,
        stale_steps=stale_steps,
        partial=rows.partial,
        repeats=repeats,
        stated_dt=dt,
        stated_unit=unit,
    )
    if len(clock.holes) == len(rows.values) - 1:
        sample.require(1, "any estimate")
    return sample


def _with_first_step(error: DataError, data: Any, date_column: Any) -> DataError:
    """Cures are written for pandas data that is indexed by its dates."""
    first = "data.to_pandas()" if hasattr(data, "to_pandas") else "pd.DataFrame(data)"
    if isinstance(data, pd.Series | pd.DataFrame):
        first = "data"
    if date_column is not None:
        first += f".set_index({date_column!r})"
    if first == "data" or "`data" not in str(error):
        return error
    return DataError(f"{error} Before that, take `data = {first}.squeeze()`.")


def _restated(
    sample: Sample,
    dt: float | None,
    repeats: str | None,
    unit: str | None,
    several: bool,
) -> Sample:
    """A sample with another step or unit."""
    if len(sample.names) > 1 and not several:
        cure = f"Select one from the Sample, as in `data[{sample.names[0]!r}]`."
        raise several_columns_error(list(sample.names), cure)
    if repeats not in (None, sample.repeats):
        raise DataError(
            "data is a Sample, whose repeats are already settled. Give repeats with "
            "the series itself."
        )
    if dt is None and unit is None:
        return sample
    dt, unit = dt or sample.stated_dt, unit or sample.stated_unit
    step, time_unit = step_and_unit(sample.clock, dt, unit, _given_rows(sample))
    timed = replace(sample, dt=step, time_unit=time_unit, has_clock=True)
    return replace(timed, stated_dt=dt, stated_unit=unit)


def _given_rows(rows: "_Rows | Sample") -> float:
    """How many rows were given for each on the clock, not counting duplicates."""
    gone = [len(labels) for reason, labels in rows.removed if reason != REPEATED]
    timed = [len(labels) for reason, labels in rows.removed if reason == PARTIAL]
    return (len(rows.values) + sum(gone)) / (len(rows.values) + sum(timed))


class _Rows(NamedTuple):
    """Levels and their labels, with the labels removed for each reason."""

    values: FloatArray
    labels: pd.Index
    removed: tuple[tuple[str, pd.Index], ...] = ()
    partial: PartialRows | None = None

    def without(self, mask: BoolArray, reason: str) -> "_Rows":
        if not np.count_nonzero(mask):
            return self
        kept, gone = ~mask, self.labels[mask]
        listed = (reason, gone.dropna() if gone.hasnans else gone)
        return _Rows(self.values[kept], self.labels[kept], (*self.removed, listed))


def _read(
    columns: Columns, repeats: str | None, like: Clock | None
) -> tuple[_Rows, Clock, int]:
    """The observed rows in time order, their clock, and the stale steps after them."""
    index = read_labels(columns.labels, columns.levels[0])
    # A fit can be applied to rows that do not move.
    may_rest = like is not None
    if len(columns.levels) == 1:
        values = read_numbers(columns.levels[0], index)
        rows = _with_values(_Rows(values, index), repeats == "keep", may_rest)
    else:
        series = [
            _one_of_several(*each, index, repeats == "keep", may_rest)
            for each in zip(columns.names, columns.levels, strict=True)
        ]
        # A series' values stay together in memory.
        values = np.array(series).T
        is_empty = np.logical_and.reduce(np.isnan(values), 1)
        rows = _Rows(values, index).without(is_empty, MISSING)
    rows = _in_order(rows)
    stride = None
    if rows.removed and is_undated(index) and is_increasing(index):
        # The step is that of the rows as given, with a value or not.
        stride = typical_gap(np.diff(index.to_numpy(np.int64)))
    clock = clock_of(rows.labels, stride, like)
    still = unmoved(rows.values)
    may_be_filled = repeats != "keep" and np.count_nonzero(still)
    if may_be_filled:
        rows, clock, still = _without_fills(rows, clock, still, like)
    if values.ndim > 1:
        return _complete_rows(rows, clock, repeats)
    if not may_be_filled:
        return rows, clock, 0
    stale = _stale(rows.values, still, clock, repeats == "stale")
    return _with_time_running(rows, clock, stale, rows.without(stale, STALE))


def _one_of_several(
    name: Any, column: pd.Series, index: pd.Index, are_observed: bool, may_rest: bool
) -> FloatArray:
    try:
        values = read_numbers(column, index)
        _with_values(_Rows(values, index), are_observed, may_rest)
    except DataError as error:
        raise DataError(
            f"data's column {quoted(name)} cannot be used, so select the others or "
            f"mend it. On its own, {error}"
        ) from None
    return values


def _with_values(rows: _Rows, are_observed: bool, may_rest: bool) -> _Rows:
    _require_two(rows)
    series = rows.values
    extremes = series.argmin(), series.argmax()
    low, high = series.item(extremes[0]), series.item(extremes[1])
    # The least of numbers with a NaN among them is that NaN.
    if math.isnan(low):
        rows = rows.without(np.isnan(series), MISSING)
        return _with_values(rows, are_observed, may_rest)
    if low < high or not (may_rest and math.isfinite(low)):
        check_levels(series, rows.labels, low, high)
    if not are_observed:
        refuse_missing_codes(series, rows.labels, extremes)
    return rows


def _require_two(rows: _Rows) -> None:
    if len(rows.values) < 2:
        rest = " and the rest are missing" if rows.removed else ""
        raise DataError(
            f"data is too short: it has {len(rows.values)} values{rest}, and one "
            "transition needs at least 2. Check the column and the dates chosen."
        )


def _in_order(rows: _Rows) -> _Rows:
    values, labels = rows.values, rows.labels
    is_dated = isinstance(labels, pd.DatetimeIndex)
    if not is_increasing(labels):
        if labels.dtype.kind in "fiu":
            refuse_falling_numbers(values, labels)
        if is_increasing(backwards := labels[::-1]):
            rows = _Rows(values[::-1].copy(), backwards, rows.removed)
        else:
            if is_dated:
                refuse_swapped(labels)
            values, labels, repeated = in_time_order(values, labels)
            rows = _Rows(values, labels, rows.removed).without(repeated, REPEATED)
            _require_two(rows)
    if is_dated:
        refuse_wrong_epoch(rows.labels)
        if (mended := in_one_century(rows.labels, is_rising=True)) is not rows.labels:
            return _in_order(_Rows(rows.values, mended, rows.removed))
    return rows


def _without_fills(
    rows: _Rows, clock: Clock, still: BoolArray, like: Clock | None
) -> tuple[_Rows, Clock, BoolArray]:
    """A fill's time did not pass, so the rows that remain give their own clock."""
    if (filled := filled_periods(still)) is not None:
        rows = rows.without(filled, STALE)
        # Row numbers are no calendar, so there the fills are all that shows the time.
        clock = clock_of(rows.labels) if clock.in_years else clock.between(~filled)
        still = unmoved(rows.values)
    week = None if like is None else like.open_days
    if (filled := filled_closures(rows.labels, clock, still, week)) is not None:
        rows = rows.without(filled, STALE)
        clock, still = clock_of(rows.labels, like=like), unmoved(rows.values)
    if (filled := filled_holidays(rows.values, rows.labels, clock, still)) is not None:
        rows = rows.without(filled, STALE)
        clock, still = clock_of(rows.labels), unmoved(rows.values)
    return rows, clock, still


def _stale(
    values: FloatArray, still: BoolArray, clock: Clock, is_stated: bool
) -> BoolArray:
    """Which of one series' rows only repeat an old quote."""
    if is_stated or not np.count_nonzero(still):
        return np.append(False, still)
    # A quote that stands for a quarter of a year, or five rows if more, is pegged.
    longest = min(max(0.25 / clock.dt, 5), 63) if clock.in_years else 63
    found = stale_quotes(values, still, longest)
    return np.zeros(len(values), dtype=bool) if found is None else found


def _complete_rows(
    rows: _Rows, clock: Clock, repeats: str | None
) -> tuple[_Rows, Clock, int]:
    """Of several series, the rows on which each has a fresh value."""
    lacks = np.isnan(rows.values)
    is_partial = np.logical_or.reduce(lacks, 1)
    for series, lack in zip(rows.values.T, lacks.T, strict=True):
        seen = np.flatnonzero(~lack) if lack.any() else slice(None)
        if repeats != "keep" and np.count_nonzero(still := unmoved(series[seen])):
            # One of several series may be slower than the rest.
            filled = None if repeats else filled_periods(still)
            if filled is None:
                filled = _stale(series[seen], still, clock, repeats == "stale")
            lack[seen] = filled
    if not (gone := np.logical_or.reduce(lacks, 1)).any():
        return rows, clock, 0
    if len(gone) - np.count_nonzero(gone) < 2:
        raise DataError(
            "data has fewer than two rows on which every series has a value. Give the "
            "series the same dates, as with `data.resample('ME').last()`."
        )
    kept = rows.without(is_partial, PARTIAL).without(gone[~is_partial], STALE)
    lengths = np.ones(len(gone) - 1) if clock.lengths is None else clock.lengths
    elapsed, after = np.append(0, lengths.cumsum()), (~gone).cumsum() - 1
    some = gone & ~lacks.all(axis=1) & (after >= 0)
    partial = PartialRows(
        np.where(lacks[some], np.nan, rows.values[some]),
        rows.labels[some],
        after[some],
        elapsed[some] - elapsed[~gone][after[some]],
    )
    return _with_time_running(rows, clock, gone, kept._replace(partial=partial))


def _with_time_running(
    rows: _Rows, clock: Clock, gone: BoolArray, kept: _Rows
) -> tuple[_Rows, Clock, int]:
    """Time ran on under the rows that are gone, so the next move has its length."""
    if kept is rows:
        return rows, clock, 0
    last = len(gone) - 1 - int(gone[::-1].argmin())
    after = gone[last + 1 :] if clock.lengths is None else clock.lengths[last:]
    _require_two(kept)
    return kept, clock.between(~gone), round(after.sum())
